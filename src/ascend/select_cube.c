/* A load from L1 moves a line of fractals, or of squares if it transposes. Strides come from the two layouts. */
#include "ascend/select_950.h"
#include "base/integer.h"
#include "base/text.h"

static void load_operand(tw_calls *calls, const tw_move *move) {
    tw_ir *ir = calls->ir;
    tw_region to = tw_clone_region(ir, &move->to), from = move->from;
    tw_pad_region(ir, &from, false);
    tw_dtype dtype = to.buffer->dtype;
    /* The axes of the two buffers that the source's rows and columns are. */
    int first = from.buffer->rank - 2, last = to.buffer->rank - 1;
    int to_axes[2] = {last - !move->transposes, last - move->transposes};
    bool turns = tw_turns_fractals(move);
    int64_t fractal = TW_FRACTAL_BYTES / tw_bytes(dtype), square = tw_square(dtype);
    int64_t steps[2] = {turns ? square : TW_FRACTAL_ROWS, turns ? square : tw_per_block(dtype)};
    int64_t counts[2] = {from.extent[first] / steps[0], from.extent[first + 1] / steps[1]};
    int along = counts[1] >= counts[0];
    tw_expr *repeats = tw_index(ir, counts[along]);
    tw_expr *source_stride =
        tw_index(ir, tw_distance(from.buffer, first + along, steps[along]) / (steps[0] * steps[1]));
    tw_expr *gap = tw_index(ir, tw_larger(tw_distance(to.buffer, to_axes[along], steps[along]) / fractal - 1, 0));

    tw_nest lines = tw_nest_loop(calls, "line", tw_index(ir, counts[!along]));
    tw_expr *offset = tw_times(ir, lines.index, steps[!along]), *zero = tw_index(ir, 0);
    to.start[to_axes[!along]] = tw_add(ir, to.start[to_axes[!along]], offset);
    from.start[first + !along] = tw_add(ir, from.start[first + !along], offset);
    tw_expr *target = tw_address(ir, to.buffer, to.start), *source = tw_address(ir, from.buffer, from.start);
    const char *name =
        tw_format(ir->context, "asc_copy_l12%s%s", tw_space_names[to.buffer->space], turns ? "_trans" : "");
    if (turns) {
        /* A turned square is two fractals, one above the other for 8 bits and side by side for 32. */
        int64_t apart = tw_bytes(dtype) == 1   ? tw_distance(to.buffer, to_axes[1], TW_FRACTAL_ROWS)
                        : tw_bytes(dtype) == 4 ? tw_distance(to.buffer, to_axes[0], tw_per_block(dtype))
                                               : fractal;
        TW_CALL(calls, name, target, source, zero, repeats, source_stride, gap, tw_bool(ir, false),
                tw_index(ir, apart / fractal - 1));
    } else {
        TW_CALL(calls, name, target, source, zero, repeats, source_stride, gap);
    }
    tw_close_nest(calls, lines);
}

static void clear_operand(tw_calls *calls, const tw_region *region) {
    tw_ir *ir = calls->ir;
    int64_t fractals = tw_region_size(region) * tw_bytes(region->buffer->dtype) / TW_FRACTAL_BYTES;
    tw_expr *config =
        tw_primitive(ir, TW_U64, "tw_fill_config", TW_ARGS(tw_index(ir, 1), tw_index(ir, fractals), tw_index(ir, 0)));
    TW_CALL(calls, region->buffer->space == TW_L0A ? "asc_fill_l0a" : "asc_fill_l0b",
            tw_pointer(ir, TW_F16, region->buffer, region->start), tw_integer(ir, TW_U32, 0), config);
}

static void multiply(tw_calls *calls, const tw_stmt *gemm) {
    tw_ir *ir = calls->ir;
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    tw_expr *operands[3], *no = tw_bool(ir, false);
    for (int i = 0; i < 3; i++)
        operands[i] = tw_address(ir, gemm->regions[i].buffer, gemm->regions[i].start);
    tw_expr *unit = tw_index(ir, 0);
    if (gemm->arg_count > 1)
        unit = tw_select(ir, tw_simplify(ir, gemm->args[1]), tw_index(ir, TW_UNIT_FLIPS), tw_index(ir, TW_UNIT_WAITS));
    bool rounds = gemm->gemm.hf32 && gemm->gemm.hf32 != TW_TF32 && gemm->regions[1].buffer->dtype == TW_F32;
    if (rounds) {
        tw_emit(&calls->out, tw_call(ir, "asc_enable_hf32", 0, NULL));
        TW_CALL(calls, "asc_enable_hf32_trans", tw_index(ir, gemm->gemm.hf32 == TW_HF32_TIES_DOWN));
    }
    for (int i = 1; i < 3 && tw_numbers_per_element(gemm) > 1; i++) {
        const char *cast =
            tw_format(ir->context, "(%s fp4x2_e2m1_t *)", tw_ascend_qualifiers[gemm->regions[i].buffer->space]);
        operands[i] = tw_primitive(ir, TW_U64, cast, 1, &operands[i]);
    }
    TW_CALL(calls, tw_is_scaled(gemm) ? "asc_mmad_mx" : "asc_mmad", operands[0], operands[1], operands[2],
            tw_index(ir, shape.m), tw_index(ir, shape.k * tw_numbers_per_element(gemm)), tw_index(ir, shape.n), unit,
            no, no, tw_simplify(ir, gemm->args[0]));
    if (rounds)
        tw_emit(&calls->out, tw_call(ir, "asc_set_fp32_mode", 0, NULL));
}

/* In Nz, a block holds one pair of scales for each of 16 rows of the operand. In L0 they lie at a sixteenth of its
 * address. */
static void load_scales(tw_calls *calls, const tw_region *operand, const tw_region *scales) {
    tw_ir *ir = calls->ir;
    tw_expr *address = tw_primitive(ir, TW_U64, "(uint64_t)", TW_ARGS(tw_address(ir, operand->buffer, operand->start)));
    tw_expr *source =
        tw_primitive(ir, TW_U64, "(__cbuf__ fp8_e8m0_t *)", TW_ARGS(tw_address(ir, scales->buffer, scales->start)));
    tw_expr *zero = tw_index(ir, 0), *pairs = tw_index(ir, scales->extent[0]);
    TW_CALL(calls, tw_format(ir->context, "asc_copy_l12%s_mx", tw_space_names[operand->buffer->space]),
            tw_binary(ir, TW_SHIFT_RIGHT, address, tw_integer(ir, TW_U64, 4)), source, zero, zero,
            tw_index(ir, scales->extent[1] / TW_FRACTAL_ROWS), pairs, scales->buffer->shape[0], pairs);
}

void tw_select_cube(tw_calls *calls, const tw_stmt *stmt) {
    tw_move move;
    if (stmt->op == TW_COPY && stmt->region_count > 2)
        load_scales(calls, &stmt->regions[0], &stmt->regions[2]);
    if (tw_as_move(calls->ir, stmt, &move))
        (calls->chip->architecture == TW_ARCH_3510 ? tw_load_operand_on_950 : load_operand)(calls, &move);
    else if (stmt->op == TW_GEMM)
        multiply(calls, stmt);
    else
        clear_operand(calls, &stmt->regions[0]);
}
