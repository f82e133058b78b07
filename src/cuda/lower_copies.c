/* cp.async and TMA. */
#include "base/integer.h"
#include "base/text.h"
#include "cuda/lower.h"
#include "cuda/tiles.h"
#include "lower/passes.h"

#include <string.h>

enum { MOST_UNROLLED = 32 };

static tw_stmt *async_copy(tw_ir *ir, int64_t width, tw_expr *to, tw_expr *from, tw_expr *exists) {
    return tw_call(ir, tw_format(ir->context, "tw_async_copy<%d>", (int)width * tw_bytes(to->buffer->dtype)),
                   TW_ARGS(to, from, exists));
}

static tw_expr *nth_element(tw_ir *ir, const tw_region *band, tw_expr *number, tw_expr **indices) {
    int64_t columns = band->extent[band->buffer->rank - 1];
    tw_region_element(ir, band, (tw_expr *[]){tw_over(ir, number, columns), tw_modulo(ir, number, columns)}, indices);
    return tw_in_bounds(ir, band->buffer, indices);
}

/* An address may run past the end of its row. */
static tw_expr *nth_address(tw_ir *ir, const tw_region *band, tw_expr *number) {
    tw_expr *indices[TW_MAX_RANK + 1];
    tw_region_element(ir, band, (tw_expr *[]){tw_index(ir, 0), number}, indices);
    return tw_address(ir, band->buffer, indices);
}

/* Of the band that tw_stage_rows made. A vector that crosses the tensor's edge goes element by element. */
static tw_stmt *copy_across_rows(tw_ir *ir, const tw_stmt *copy, int64_t width, tw_expr *vector) {
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    tw_expr *first = tw_times(ir, vector, width), *target[TW_MAX_RANK + 1], *source[TW_MAX_RANK + 1];
    tw_stmt *whole = async_copy(ir, width, nth_address(ir, to, first), nth_address(ir, from, first), tw_bool(ir, true));
    if (tw_is_inside(ir, from))
        return whole;
    tw_expr *is_whole =
        tw_and(ir, nth_element(ir, from, first, source), nth_element(ir, from, tw_plus(ir, first, width - 1), source));
    tw_nest lanes = {0};
    tw_expr *each = tw_add(ir, first, tw_count_to(ir, &lanes, "lane", width));
    nth_element(ir, to, each, target);
    nth_element(ir, from, each, source);
    tw_stmt *elements = tw_in_nest(ir, &lanes, tw_store(ir, to->buffer, target, tw_load(ir, from->buffer, source)));
    elements->loop.unroll = TW_KEEP_ROLLED;
    return tw_if(ir, is_whole, whole, elements);
}

static tw_stmt *copy_within_row(tw_ir *ir, const tw_stmt *copy, int64_t width, tw_expr *vector) {
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    int64_t weight = 1;
    int axes[TW_MAX_RANK], rank = tw_long_axes(to, axes);
    tw_expr *steps[TW_MAX_RANK], *target[TW_MAX_RANK + 1], *source[TW_MAX_RANK + 1];
    for (int i = rank - 1; i >= 0; i--) {
        int64_t unit = i == rank - 1 ? width : 1, count = to->extent[axes[i]] / unit;
        steps[i] = tw_simplify(ir, tw_times(ir, tw_modulo(ir, tw_over(ir, vector, weight), count), unit));
        weight *= count;
    }
    tw_expr *is_wanted = tw_region_element(ir, to, steps, target), *exists = tw_region_element(ir, from, steps, source);
    exists = tw_simplify(ir, tw_and(ir, exists, tw_in_bounds(ir, from->buffer, source)));
    return tw_when(
        ir, tw_simplify(ir, is_wanted),
        async_copy(ir, width, tw_address(ir, to->buffer, target), tw_address(ir, from->buffer, source), exists));
}

/* Vectors are dealt to the threads in row-major order. */
tw_stmt *tw_lower_async_copy(const tw_lowering *lowering, const tw_stmt *copy) {
    tw_ir *ir = lowering->ir;
    int64_t width = copy->copy.vector;
    bool in_row = copy->regions[0].extent[copy->regions[0].buffer->rank - 1] % width == 0;
    int64_t vectors = tw_region_size(copy->regions) / width, turns = tw_ceil_quotient(vectors, lowering->threads);
    tw_nest nest = {0};
    tw_expr *vector =
        tw_add(ir, tw_times(ir, tw_count_to(ir, &nest, "turn", turns), lowering->threads), lowering->thread);
    tw_stmt *one = (in_row ? copy_within_row : copy_across_rows)(ir, copy, width, vector);
    tw_stmt *loop = tw_in_nest(ir, &nest, tw_when(ir, tw_simplify(ir, tw_below(ir, vector, vectors)), one));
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
static tw_stmt *copy_boxes(const tw_lowering *lowering, const char *name, const tw_region *tile,
                           const tw_region *tensor, tw_expr *event) {
    tw_ir *ir = lowering->ir;
    int axes[TW_MAX_RANK], rank = tw_long_axes(tensor, axes);
    tw_entry_argument map = {TW_PASS_TENSOR_MAP};
    for (int axis = 0; axis < tensor->buffer->rank; axis++)
        map.box[axis] = 1;
    if (rank > 1) {
        map.box[axes[rank - 1]] = tw_panel_width(tile->buffer);
        map.swizzle_bytes = (int)tw_panel_width(tile->buffer) * tw_bytes(tile->buffer->dtype);
    }
    int along = axes[rank > 1 ? rank - 2 : 0];
    for (map.box[along] = tw_smaller(tensor->extent[along], TW_LARGEST_BOX); tensor->extent[along] % map.box[along];)
        map.box[along] -= TW_TILE_ROWS;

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
    return tw_in_nest(ir, &nest, tw_call(ir, name, count, args));
}

tw_stmt *tw_lower_bulk_load(const tw_lowering *lowering, const tw_stmt *copy, tw_expr *event) {
    tw_ir *ir = lowering->ir;
    tw_region ends[] = {tw_clone_region(ir, &copy->regions[0]), tw_clone_region(ir, &copy->regions[1])};
    for (int end = 0; end < 2 && copy->copy.multicast; end++) {
        int axes[TW_MAX_RANK], rank = tw_long_axes(&ends[end], axes);
        int axis = axes[rank - ends[0].buffer->rank + tw_axis_to_halve(copy->regions)];
        ends[end].extent[axis] /= 2;
        ends[end].start[axis] =
            tw_add(ir, ends[end].start[axis], tw_times(ir, tw_rank_in_pair(ir), ends[end].extent[axis]));
    }
    return copy_boxes(lowering, copy->copy.multicast ? "tw_bulk_load<true>" : "tw_bulk_load", &ends[0], &ends[1],
                      event);
}

tw_stmt *tw_lower_bulk_store(const tw_lowering *lowering, const tw_region *to, const tw_region *from, bool adds) {
    return copy_boxes(lowering, adds ? "tw_bulk_store<true>" : "tw_bulk_store", from, to, NULL);
}
