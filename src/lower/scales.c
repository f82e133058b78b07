/* See passes.h. Exact, as a bfloat16 has the exponent of a float32 and more fraction than these operands. */
#include "base/text.h"
#include "lower/passes.h"

/* Two bits of exponent and one of fraction are a float16's lowest and highest, but for the bias. */
static tw_expr *from_four_bits(tw_ir *ir, tw_expr *code) {
    tw_expr *bits =
        tw_add(ir, tw_times(ir, tw_modulo(ir, code, 8), 1 << 9), tw_times(ir, tw_over(ir, code, 8), 1 << 15));
    return tw_mul(ir, tw_cast(ir, TW_F32, tw_bitcast(ir, TW_F16, tw_cast(ir, TW_U16, bits))),
                  tw_real(ir, TW_F32, 1 << 14));
}

/* The least is subnormal, and the greatest a NaN. */
static tw_expr *power_of_two(tw_ir *ir, tw_expr *exponent) {
    tw_expr *is_extreme = tw_equals(ir, tw_binary(ir, TW_AND, tw_plus(ir, exponent, 1), tw_index(ir, 254)), 0);
    tw_expr *bits = tw_add(ir, tw_times(ir, exponent, 1 << 23), tw_times(ir, tw_cast(ir, TW_I32, is_extreme), 1 << 22));
    return tw_bitcast(ir, TW_F32, bits);
}

static tw_expr *element_of(tw_ir *ir, const tw_region *matrix, tw_expr *row, tw_expr *column) {
    int axes[2];
    tw_matrix_axes(matrix, axes);
    tw_region element = tw_clone_region(ir, matrix);
    element.start[axes[0]] = tw_add(ir, element.start[axes[0]], row);
    element.start[axes[1]] = tw_add(ir, element.start[axes[1]], column);
    return tw_load(ir, matrix->buffer, element.start);
}

/* The field of `width` bits that has this number, modulo 2. */
static tw_expr *half_of(tw_ir *ir, tw_expr *value, tw_expr *number, int width) {
    tw_expr *shifted =
        tw_binary(ir, TW_SHIFT_RIGHT, tw_cast(ir, TW_I32, value), tw_times(ir, tw_modulo(ir, number, 2), width));
    return tw_binary(ir, TW_AND, shifted, tw_index(ir, (1 << width) - 1));
}

tw_stmt *tw_apply_scales(tw_ir *ir, tw_stmt *gemm) {
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    int per = tw_numbers_per_element(gemm);
    tw_block block = {0};
    for (int side = 1; side < 3; side++) {
        tw_region *operand = &gemm->regions[side];
        int k_axis = side == 1 ? !gemm->gemm.transpose_a : gemm->gemm.transpose_b;
        int64_t extents[2];
        extents[k_axis] = shape.k * per;
        extents[!k_axis] = side == 1 ? shape.m : shape.n;
        tw_stmt *loop = tw_parallel(ir, 2, extents);
        tw_expr *indices[] = {tw_use(ir, loop->vars[0]), tw_use(ir, loop->vars[1])}, *stored[2];
        tw_expr *k = indices[k_axis], *run = tw_over(ir, k, TW_SCALED_RUN);
        stored[k_axis] = tw_over(ir, k, per);
        stored[!k_axis] = indices[!k_axis];
        tw_expr *value = element_of(ir, operand, stored[0], stored[1]);
        value = per > 1 ? from_four_bits(ir, half_of(ir, value, k, 4)) : tw_cast(ir, TW_F32, value);
        tw_expr *pair = element_of(ir, &gemm->regions[2 + side], tw_over(ir, run, 2), indices[!k_axis]);
        const char *name = tw_format(ir->context, "%s_scaled", operand->buffer->name);
        tw_buffer *scaled = tw_new_buffer(ir, name, TW_SHARED, TW_BF16, 2, extents);
        loop->body = tw_store(ir, scaled, indices, tw_mul(ir, value, power_of_two(ir, half_of(ir, pair, run, 8))));
        tw_emit(&block, tw_alloc(ir, scaled));
        tw_emit(&block, loop);
        *operand = tw_whole(ir, scaled);
    }
    gemm->region_count = 3;
    tw_emit(&block, gemm);
    return block.first;
}
