#include "cuda/tiles.h"

#include "base/integer.h"

enum { NARROWEST_PANEL = 32, WIDEST_PANEL = 128 };

int64_t tw_panel_width(const tw_buffer *tile) {
    int64_t bytes = tw_bytes(tile->dtype);
    return tw_gcd(tw_round_up(tw_extent(tile, tile->rank - 1) * bytes, NARROWEST_PANEL), WIDEST_PANEL) / bytes;
}

void tw_give_panels(tw_compilation *compilation, tw_buffer *tile) {
    tw_ir *ir = compilation->ir;
    int last = tile->rank - 1;
    int64_t width = tw_panel_width(tile), chunk = TW_VECTOR_BYTES / tw_bytes(tile->dtype);
    tw_layout panels = {.swizzle = {tw_log2(width / chunk), tw_log2(chunk), tw_log2(TW_TILE_ROWS)}};
    tw_layout_push(ir, &panels, last, width, TW_IN_OFFSET);
    tw_layout_push(ir, &panels, last - 1, tw_round_up(tw_extent(tile, last - 1), TW_TILE_ROWS), TW_IN_OFFSET);
    tw_layout_push(ir, &panels, last, tw_ceil_quotient(tw_extent(tile, last), width), TW_IN_OFFSET);
    for (int axis = last - 2; axis >= 0; axis--)
        tw_layout_push(ir, &panels, axis, tw_extent(tile, axis), TW_IN_OFFSET);
    const tw_layout *layout = tw_layout_finish(ir, &panels);
    if (tile->layout && !tw_layout_equal(tile->layout, layout))
        tw_note_fallback(compilation, tile->position, "tensor cores or TMA use this tile, so it has their layout");
    tile->layout = layout;
    tile->alignment = (int)(TW_TILE_ROWS * width * tw_bytes(tile->dtype));
}

bool tw_is_aligned_tile(tw_ir *ir, const tw_region *region, int64_t columns) {
    int last = region->buffer->rank - 1;
    return region->buffer->space == TW_SHARED && last > 0 && region->extent[last] > 1 && region->extent[last - 1] > 1 &&
           tw_divisor(region->start[last]) % columns == 0 && tw_divisor(region->start[last - 1]) % TW_TILE_ROWS == 0 &&
           tw_is_inside(ir, region);
}
