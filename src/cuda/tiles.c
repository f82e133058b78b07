#include "cuda/tiles.h"

#include "base/integer.h"

enum { MOST_MAP_RANK = 5, ROW_LANES = 4 };

int64_t tw_panel_width(const tw_buffer *tile) {
    int64_t bytes = tw_bytes(tile->dtype);
    return tw_gcd(tw_round_up(tw_extent(tile, tile->rank - 1) * bytes, TW_NARROWEST_PANEL), TW_WIDEST_PANEL) / bytes;
}

static const tw_layout *panels_of(tw_ir *ir, const tw_buffer *tile) {
    int last = tile->rank - 1;
    if (!last)
        return tw_row_major(ir, 1, (int64_t[]){tw_extent(tile, 0)}, 1);
    int64_t width = tw_panel_width(tile), chunk = TW_VECTOR_BYTES / tw_bytes(tile->dtype);
    tw_layout panels = {.swizzle = {tw_log2(width / chunk), tw_log2(chunk), tw_log2(TW_TILE_ROWS)}};
    tw_layout_push(ir, &panels, last, width, TW_IN_OFFSET);
    tw_layout_push(ir, &panels, last - 1, tw_round_up(tw_extent(tile, last - 1), TW_TILE_ROWS), TW_IN_OFFSET);
    tw_layout_push(ir, &panels, last, tw_ceil_quotient(tw_extent(tile, last), width), TW_IN_OFFSET);
    for (int axis = last - 2; axis >= 0; axis--)
        tw_layout_push(ir, &panels, axis, tw_extent(tile, axis), TW_IN_OFFSET);
    return tw_layout_finish(ir, &panels);
}

void tw_give_panels(tw_compilation *compilation, tw_buffer *tile) {
    const tw_layout *layout = panels_of(compilation->ir, tile);
    if (tile->layout && !tw_layout_equal(tile->layout, layout))
        tw_note_fallback(compilation, tile->position, "tensor cores or TMA use this tile, so it has their layout");
    tile->layout = layout;
    tile->alignment =
        tile->rank > 1 ? (int)(TW_TILE_ROWS * tw_panel_width(tile) * tw_bytes(tile->dtype)) : TW_WIDEST_PANEL;
}

bool tw_is_aligned_tile(tw_ir *ir, const tw_region *region, int64_t columns) {
    int last = region->buffer->rank - 1;
    return region->buffer->space == TW_SHARED && last > 0 && region->extent[last] > 1 && region->extent[last - 1] > 1 &&
           tw_divisor(region->start[last]) % columns == 0 && tw_divisor(region->start[last - 1]) % TW_TILE_ROWS == 0 &&
           tw_is_inside(ir, region);
}

int64_t tw_row_alignment(const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    int last = buffer->rank - 1;
    int64_t width = tw_gcd(TW_VECTOR_BYTES / tw_bytes(buffer->dtype), tw_divisor(region->start[last]));
    if (region->valid && region->valid[last])
        width = tw_gcd(width, tw_divisor(region->valid[last]));
    if (buffer->space != TW_GLOBAL)
        return tw_gcd(width, region->extent[last]);
    width = tw_gcd(width, tw_is_constant(buffer->strides[last], 1) ? buffer->alignment / tw_bytes(buffer->dtype) : 1);
    for (int axis = 0; axis < last; axis++)
        width = tw_gcd(width, tw_divisor(buffer->strides[axis]));
    return buffer->alignment ? tw_gcd(width, region->extent[last]) : 1;
}

bool tw_suits_tensor_map(const tw_region *region) {
    const tw_buffer *tensor = region->buffer;
    if (tensor->space != TW_GLOBAL || tensor->rank < 1 || tensor->rank > MOST_MAP_RANK || region->valid ||
        tw_row_alignment(region) * tw_bytes(tensor->dtype) < TW_VECTOR_BYTES)
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const tw_expr *stride = tensor->strides[axis], *shape = tensor->shape[axis];
        if (region->start[axis]->dtype != TW_I32 || (stride->op == TW_INT && stride->integer <= 0) ||
            (shape->op == TW_INT ? shape->integer > INT32_MAX || !shape->integer : shape->dtype != TW_I32))
            return false;
    }
    return true;
}

/* It writes whole 16-byte pieces, so rows must end on one. */
bool tw_tma_can_store(const tw_region *region) {
    const tw_buffer *tensor = region->buffer;
    return tw_suits_tensor_map(region) && !tensor->may_overlap &&
           tw_divisor(tensor->shape[tensor->rank - 1]) * tw_bytes(tensor->dtype) % TW_VECTOR_BYTES == 0;
}

int tw_axis_to_halve(const tw_region *tile) {
    int last = tile->buffer->rank - 1;
    if (last < 1)
        return -1;
    return tile->extent[last] % (2 * tw_panel_width(tile->buffer)) == 0 ? last
           : tile->extent[last - 1] % (INT64_C(2) * TW_TILE_ROWS) == 0  ? last - 1
                                                                        : -1;
}

/* Both instructions hold an accumulator alike: a warp has 16 rows, and a lane has 2 columns of every 8 in rows lane / 4
 * and lane / 4 + 8. */
tw_layout tw_product_threads(tw_ir *ir, int64_t columns, int64_t down, int64_t across) {
    tw_layout threads = {0};
    tw_layout_add(ir, &threads, (tw_digit){1, TW_IN_THREAD, ROW_LANES, 2, 1});
    tw_layout_add(ir, &threads, (tw_digit){0, TW_IN_THREAD, TW_WARP / ROW_LANES, 1, ROW_LANES});
    tw_layout_add(ir, &threads, (tw_digit){0, TW_IN_THREAD, down, TW_MMA_ROWS, TW_WARP});
    tw_layout_add(ir, &threads, (tw_digit){1, TW_IN_THREAD, across, columns / across, TW_WARP * down});
    return threads;
}

void tw_count_warps(const tw_layout *layout, int64_t *down, int64_t *across) {
    int64_t counts[2] = {1, 1};
    TW_EACH_DIGIT (digit, layout)
        if (digit->axis != TW_REPLICA && digit->place == TW_IN_THREAD)
            counts[digit->axis] *= digit->radix;
    *down = counts[0] / (TW_WARP / ROW_LANES);
    *across = counts[1] / ROW_LANES;
}
