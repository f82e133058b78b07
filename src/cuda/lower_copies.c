/* cp.async and TMA. */
#include "base/integer.h"
#include "base/text.h"
#include "cuda/lower.h"
#include "cuda/tiles.h"
#include "lower/passes.h"

#include <string.h>

enum { LARGEST_BOX = 256, MOST_UNROLLED = 32 };

/* Vectors are dealt to the threads in row-major order. */
tw_stmt *tw_lower_async_copy(const tw_lowering *lowering, const tw_stmt *copy) {
    tw_ir *ir = lowering->ir;
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    int64_t width = tw_async_width(ir, copy), vectors = tw_region_size(to) / width;
    int64_t turns = tw_ceil_quotient(vectors, lowering->threads), weight = 1;
    tw_nest nest = {0};
    tw_expr *vector =
        tw_add(ir, tw_times(ir, tw_count_to(ir, &nest, "turn", turns), lowering->threads), lowering->thread);
    int axes[TW_MAX_RANK], rank = tw_long_axes(to, axes);
    tw_expr *steps[TW_MAX_RANK], *target[TW_MAX_RANK + 1], *source[TW_MAX_RANK + 1];
    for (int i = rank - 1; i >= 0; i--) {
        int64_t unit = i == rank - 1 ? width : 1, count = to->extent[axes[i]] / unit;
        steps[i] = tw_simplify(ir, tw_times(ir, tw_modulo(ir, tw_over(ir, vector, weight), count), unit));
        weight *= count;
    }
    tw_expr *is_wanted = tw_and(ir, tw_below(ir, vector, vectors), tw_region_element(ir, to, steps, target));
    tw_expr *exists = tw_region_element(ir, from, steps, source);
    exists = tw_simplify(ir, tw_and(ir, exists, tw_in_bounds(ir, from->buffer, source)));
    tw_stmt *call = tw_call(ir, tw_format(ir->context, "tw_async_copy<%d>", (int)width * tw_bytes(to->buffer->dtype)),
                            TW_ARGS(tw_address(ir, to->buffer, target), tw_address(ir, from->buffer, source), exists));
    tw_stmt *loop = tw_in_nest(ir, &nest, tw_when(ir, tw_simplify(ir, is_wanted), call));
    if (turns > MOST_UNROLLED)
        loop->loop.unroll = 0;
    return loop;
}

static tw_expr *tensor_map(const tw_lowering *lowering, const tw_buffer *tensor, tw_entry_argument map) {
    tw_ir *ir = lowering->ir;
    tw_program *program = lowering->compilation->program;
    while (ir->parameters.items[map.parameter].buffer != tensor)
        map.parameter++;
    int index = 0;
    for (const tw_entry_argument *known = program->arguments.items; index < program->arguments.count; index++, known++)
        if (known->kind == map.kind && known->parameter == map.parameter && known->swizzle_bytes == map.swizzle_bytes &&
            !memcmp(known->box, map.box, sizeof map.box))
            break;
    if (index == program->arguments.count)
        TW_PUSH(ir->context, program->arguments, map);
    return tw_symbol(ir, TW_U64, tw_format(ir->context, "tw_map_%d", index - ir->parameters.count));
}

/* One box for each panel, and for each 256 rows of it. */
tw_stmt *tw_lower_bulk_copy(const tw_lowering *lowering, const tw_stmt *copy, tw_expr *event) {
    tw_ir *ir = lowering->ir;
    const tw_region *tile = &copy->regions[!event], *tensor = &copy->regions[!!event];
    int axes[TW_MAX_RANK], rank = tw_long_axes(tensor, axes);
    int64_t width = tw_panel_width(tile->buffer), rows = tensor->extent[axes[rank - 2]];
    tw_entry_argument map = {TW_PASS_TENSOR_MAP, .swizzle_bytes = (int)width * tw_bytes(tile->buffer->dtype)};
    for (int axis = 0; axis < tensor->buffer->rank; axis++)
        map.box[axis] = 1;
    map.box[axes[rank - 1]] = width;
    int64_t *box_rows = &map.box[axes[rank - 2]];
    for (*box_rows = tw_smaller(rows, LARGEST_BOX); rows % *box_rows;)
        *box_rows -= TW_TILE_ROWS;

    tw_nest nest = {0};
    tw_expr *steps[TW_MAX_RANK], *in_tile[TW_MAX_RANK + 1], *in_tensor[TW_MAX_RANK + 1];
    for (int i = 0; i < rank; i++) {
        int64_t box = map.box[axes[i]];
        steps[i] =
            tw_times(ir, tw_count_to(ir, &nest, i == rank - 1 ? "panel" : "box", tensor->extent[axes[i]] / box), box);
    }
    tw_region_element(ir, tile, steps, in_tile);
    tw_region_element(ir, tensor, steps, in_tensor);
    tw_expr *address = tw_address(ir, tile->buffer, in_tile), *descriptor = tensor_map(lowering, tensor->buffer, map);
    tw_expr *args[TW_MAX_RANK + 3] = {event ? address : descriptor, event ? descriptor : address, event};
    int count = event ? 3 : 2;
    for (int axis = tensor->buffer->rank - 1; axis >= 0; axis--)
        args[count++] = in_tensor[axis];
    return tw_in_nest(ir, &nest, tw_call(ir, event ? "tw_bulk_load" : "tw_bulk_store", count, args));
}
