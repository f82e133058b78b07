#include "ascend/tiles.h"

#include "base/integer.h"
#include "base/text.h"

bool tw_may_alias(const tw_buffer *a, const tw_buffer *b) { return a == b || (a->may_overlap && b->may_overlap); }

int tw_lane_axis(const tw_buffer *buffer) {
    for (int axis = buffer->rank - 1; axis >= 0; axis--)
        if (tw_extent(buffer, axis) > 1)
            return axis;
    return buffer->rank - 1;
}

void tw_lay_out_rows(tw_ir *ir, tw_buffer *buffer) {
    tw_layout layout = {0};
    int lanes = tw_lane_axis(buffer);
    for (int axis = lanes; axis >= 0; axis--) {
        int64_t multiple = axis == lanes ? tw_per_block(buffer->dtype) : 1;
        tw_layout_push(ir, &layout, axis, tw_round_up(tw_extent(buffer, axis), multiple), TW_IN_OFFSET);
    }
    buffer->layout = tw_layout_finish(ir, &layout);
    buffer->alignment = TW_BLOCK_BYTES;
}

tw_buffer *tw_emit_tile(tw_ir *ir, tw_block *block, const char *name, tw_dtype dtype, int rank, const int64_t *shape) {
    tw_buffer *buffer = tw_new_buffer(ir, name, TW_UB, dtype, rank, shape);
    tw_lay_out_rows(ir, buffer);
    tw_emit(block, tw_alloc(ir, buffer));
    return buffer;
}

/* A spare row keeps the blocks of one row in different banks. */
tw_buffer *tw_new_tile_in_nz(tw_ir *ir, const tw_buffer *operand, const int64_t *shape) {
    tw_buffer *tile =
        tw_new_buffer(ir, tw_format(ir->context, "%s_nz", operand->name), TW_UB, operand->dtype, 2, shape);
    tw_layout layout = {0};
    tw_layout_push(ir, &layout, 1, tw_per_block(operand->dtype), TW_IN_OFFSET);
    tw_layout_push(ir, &layout, 0, shape[0] | 1, TW_IN_OFFSET);
    tw_layout_push(ir, &layout, 1, shape[1] / tw_per_block(operand->dtype), TW_IN_OFFSET);
    tile->layout = tw_layout_finish(ir, &layout);
    tile->alignment = TW_BLOCK_BYTES;
    return tile;
}

void tw_lay_out_fractals(tw_ir *ir, tw_buffer *buffer, int block_axis, int next_axis) {
    int both = 2 * buffer->rank - 3; /* the sum of the last two axes */
    int64_t width = buffer->space == TW_L0C ? TW_FRACTAL_ROWS : tw_per_block(buffer->dtype);
    tw_layout layout = {0};
    tw_layout_push(ir, &layout, block_axis, width, TW_IN_OFFSET);
    tw_layout_push(ir, &layout, both - block_axis, TW_FRACTAL_ROWS, TW_IN_OFFSET);
    for (int i = 0, axis = next_axis; i < 2; i++, axis = both - axis) {
        int64_t fractals = tw_extent(buffer, axis) / (axis == block_axis ? width : TW_FRACTAL_ROWS);
        tw_layout_push(ir, &layout, axis, fractals, TW_IN_OFFSET);
    }
    for (int axis = buffer->rank - 3; axis >= 0; axis--)
        tw_layout_push(ir, &layout, axis, tw_extent(buffer, axis), TW_IN_OFFSET);
    buffer->layout = tw_layout_finish(ir, &layout);
    buffer->alignment = (int)(width * TW_FRACTAL_ROWS * tw_bytes(buffer->dtype));
}

int64_t tw_distance(const tw_buffer *buffer, int axis, int64_t step) {
    int64_t distance = 0;
    for (int i = 0; i < buffer->layout->count; i++) {
        const tw_digit *digit = &buffer->layout->digits[i];
        if (digit->axis == axis)
            distance += step / digit->weight % digit->radix * digit->stride;
    }
    return distance;
}

tw_expr *tw_pitch(tw_ir *ir, const tw_buffer *buffer, int axis) {
    if (buffer->space == TW_GLOBAL)
        return buffer->strides[axis];
    int64_t pitch = 1;
    for (int inner = axis + 1; inner < buffer->rank; inner++)
        pitch *= tw_extent(buffer, inner);
    return tw_index(ir, pitch);
}

bool tw_is_contiguous(tw_ir *ir, const tw_region *region, int axis) {
    return region->extent[axis] == 1 || tw_is_constant(tw_pitch(ir, region->buffer, axis), 1);
}

bool tw_enters_on_a_block(tw_ir *ir, const tw_region *region, int axis) {
    tw_expr *start = region->start[axis];
    return region->extent[axis] == 1 || tw_divisor(start) % tw_per_block(region->buffer->dtype) == 0 ||
           tw_prove(ir, tw_binary(ir, TW_LE, tw_index(ir, 0), start));
}

bool tw_has_aligned_rows(tw_ir *ir, const tw_region *region) {
    int lanes = tw_lane_axis(region->buffer);
    return lanes >= 0 && (region->extent[lanes] > 1 || tw_region_size(region) == 1) && tw_is_inside(ir, region) &&
           tw_divisor(region->start[lanes]) % tw_per_block(region->buffer->dtype) == 0;
}

bool tw_is_same_box(const tw_region *a, const tw_region *b) {
    for (int axis = 0; a->buffer == b->buffer && axis < a->buffer->rank; axis++)
        if (!tw_same(a->start[axis], b->start[axis]) || a->extent[axis] != b->extent[axis])
            return false;
    return a->buffer == b->buffer && !a->valid && !b->valid;
}

void tw_limit_region(tw_ir *ir, tw_region *region, int axis, tw_expr *limit) {
    if (!region->valid)
        region->valid = TW_NEW_ARRAY(ir->context, tw_expr *, region->buffer->rank);
    region->valid[axis] = region->valid[axis] ? tw_binary(ir, TW_MIN, region->valid[axis], limit) : limit;
}

void tw_slice_region(tw_ir *ir, tw_region *region, int axis, tw_expr *offset, int64_t extent) {
    *region = tw_clone_region(ir, region);
    region->start[axis] = tw_add(ir, region->start[axis], offset);
    region->extent[axis] = extent;
    if (region->valid && region->valid[axis])
        region->valid[axis] = tw_sub(ir, region->valid[axis], offset);
}
