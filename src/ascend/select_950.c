/* The 950's transfers. Most have the A2's names, but take strides where those take gaps. */
#include "ascend/select_950.h"

#include "base/integer.h"
#include "base/text.h"

enum { SPLITS_ROWS = 1, SPLITS_COLUMNS = 2, NOT_ALLOCATING = 4 };

void tw_move_rows_on_950(tw_calls *calls, const tw_rows *rows, bool loads, tw_expr *left, tw_expr *right) {
    tw_ir *ir = calls->ir;
    tw_expr *policy = tw_symbol(ir, TW_I32,
                                rows->passes_l2 ? "asc_load_l2_cache_mode::NOTALLOC_KEEP"
                                : loads         ? "asc_load_l2_cache_mode::NORMAL_FIRST_VICTIM"
                                                : "asc_store_l2_cache_mode::NORMAL_FIRST_VICTIM");
    if (loads)
        TW_CALL(calls, "asc_copy_gm2ub_align", rows->near, rows->far, rows->count, rows->length, left, right,
                tw_bool(ir, true), policy, rows->far_pitch, rows->near_pitch);
    else
        TW_CALL(calls, "asc_copy_ub2gm_align", rows->far, rows->near, rows->count, rows->length, policy,
                rows->far_pitch, rows->near_pitch);
}

void tw_load_l1_on_950(tw_calls *calls, const tw_rows *rows) {
    tw_ir *ir = calls->ir;
    tw_expr *zero = tw_index(ir, 0);
    /* One matrix, whose rows are one block apart. */
    TW_CALL(calls, "asc_set_gm2l1_nz_para", tw_integer(ir, TW_U64, rows->near_pitch->integer << 32 | 1 << 16 | 1));
    TW_CALL(calls, "asc_copy_gm2l1_nd2nz", rows->near, rows->far, rows->far_pitch,
            tw_index(ir, rows->passes_l2 ? NOT_ALLOCATING : 0), rows->count, rows->length, zero, tw_bool(ir, false));
}

/* The arguments after `quant_pre` and `relu_pre`, all off but the change from Nz to rows. */
#define TO_ROWS(ir, no, zero) no, tw_bool(ir, true), zero, zero, no, zero, no, no, no, no

void tw_store_sums_on_950(tw_calls *calls, const tw_rows *rows, tw_expr *unit, tw_expr *mode, bool rectifies) {
    tw_ir *ir = calls->ir;
    tw_expr *zero = tw_index(ir, 0), *no = tw_bool(ir, false);
    TW_CALL(calls, "asc_copy_l0c2gm", rows->far, rows->near, rows->length, rows->count, rows->far_pitch,
            rows->near_pitch, zero, zero, unit, mode, tw_index(ir, rectifies), TO_ROWS(ir, no, zero));
}

void tw_load_operand_on_950(tw_calls *calls, const tw_move *move) {
    tw_ir *ir = calls->ir;
    tw_region to = move->to, from = move->from;
    tw_pad_region(ir, &from, false);
    int rows = from.buffer->rank - 2, last = to.buffer->rank - 1;
    bool turns = tw_turns_fractals(move);
    int64_t block = tw_per_block(to.buffer->dtype), fractal = TW_FRACTAL_ROWS * block;
    int64_t apart = tw_distance(to.buffer, last - (turns != move->transposes), block) / fractal;
    tw_expr *zero = tw_index(ir, 0);
    TW_CALL(calls,
            tw_format(ir->context, "asc_copy_l12%s%s", tw_space_names[to.buffer->space], turns ? "_transpose" : ""),
            tw_address(ir, to.buffer, to.start), tw_address(ir, from.buffer, from.start), zero, zero,
            tw_index(ir, from.extent[rows] / TW_FRACTAL_ROWS), tw_index(ir, from.extent[rows + 1] / block),
            tw_index(ir, tw_larger(tw_distance(from.buffer, rows + 1, block) / fractal, 1)),
            tw_index(ir, tw_larger(apart, 1)));
}

/* ---- Between the cores ---- */

void tw_hand_over_sums(tw_calls *calls, const tw_stmt *copy, bool has_two_cores, tw_expr *unit) {
    tw_ir *ir = calls->ir;
    const tw_region *to = &copy->regions[0];
    tw_region sums = tw_clone_region(ir, &copy->regions[1]);
    int split = 0, axes[2];
    int64_t extent[2] = {sums.extent[0], sums.extent[1]};
    for (int axis = 0; axis < 2; axis++)
        if (sums.start[axis]->op != TW_INT) {
            split = axis ? SPLITS_COLUMNS : SPLITS_ROWS;
            extent[axis] *= TW_VECTOR_CORES;
            sums.start[axis] = tw_index(ir, 0);
        }
    tw_matrix_axes(to, axes);
    tw_expr *zero = tw_index(ir, 0), *no = tw_bool(ir, false);
    int copies = has_two_cores && !split ? TW_VECTOR_CORES : 1;
    tw_expr *early_unit = tw_is_constant(unit, 0) ? unit : tw_index(ir, TW_UNIT_WAITS);
    for (int number = 0; number < copies; number++)
        TW_CALL(calls, "asc_copy_l0c2ub", tw_address(ir, to->buffer, to->start),
                tw_address(ir, sums.buffer, sums.start), tw_index(ir, extent[1]), tw_index(ir, extent[0]),
                tw_index(ir, tw_distance(to->buffer, axes[0], 1)), sums.buffer->shape[0], tw_index(ir, split),
                tw_bool(ir, number), zero, number == copies - 1 ? unit : early_unit,
                tw_symbol(ir, TW_U64, "QuantMode_t::NoQuant"), zero, TO_ROWS(ir, no, zero));
}

void tw_hand_over_operand(tw_calls *calls, const tw_stmt *copy) {
    tw_ir *ir = calls->ir;
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    int64_t block = tw_per_block(to->buffer->dtype), rows = from->extent[0], columns = from->extent[1] / block;
    tw_expr *gaps[2];
    for (int i = 0; i < 2; i++)
        gaps[i] = tw_index(
            ir, columns > 1
                    ? tw_distance(copy->regions[i].buffer, copy->regions[i].buffer->rank - 1, block) / block - rows
                    : 0);
    TW_CALL(calls, "asc_copy_ub2l1", tw_address(ir, to->buffer, to->start), tw_address(ir, from->buffer, from->start),
            tw_index(ir, columns), tw_index(ir, rows), gaps[1], gaps[0]);
}
