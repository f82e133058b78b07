/* Views whose elements are wider or narrower than those they are made of. Low bits come first, as in memory.
 *
 *     bytes[5]      ->    u8(words[1] >> 8)
 *     words[1]      ->    u32(bytes[4]) | u32(bytes[5]) << 8 | ... */
#include "analysis/access.h"
#include "capture/builder.h"

tw_view *tw_recut(tw_view *view, tw_view *base) {
    view->buffer = base->buffer;
    view->base = base;
    return view;
}

static tw_dtype bits_type(tw_dtype dtype) {
    static const tw_dtype by_bytes[] = {[1] = TW_U8, [2] = TW_U16, [4] = TW_U32, [8] = TW_U64};
    return dtype == TW_BOOL ? dtype : by_bytes[tw_bytes(dtype)];
}

static int width_of(tw_dtype dtype) { return dtype == TW_BOOL ? 1 : 8 * tw_bytes(dtype); }

static tw_expr *position_of(tw_ir *ir, const tw_view *view, tw_expr *const *indices) {
    tw_expr *position = tw_index(ir, 0);
    for (int axis = 0; axis < view->rank; axis++)
        position = tw_add(ir, tw_mul(ir, position, view->shape[axis]), indices[axis]);
    return position;
}

static tw_tile base_element(tw_builder *builder, const tw_view *view, tw_expr *position) {
    return tw_flat_element(builder, tw_whole_tile(builder, view->base), position);
}

static tw_expr *read_bits(tw_builder *builder, tw_tile element) {
    return tw_bitcast(builder->ir, bits_type(element.view->dtype), tw_read(builder, element.view, element.start));
}

static void write_bits(tw_builder *builder, tw_tile element, tw_expr *bits) {
    tw_ir *ir = builder->ir;
    tw_dtype dtype = element.view->dtype;
    tw_expr *value = dtype == TW_BOOL && bits->dtype != TW_BOOL
                         ? tw_binary(ir, TW_NE, tw_binary(ir, TW_AND, bits, tw_integer(ir, bits->dtype, 1)),
                                     tw_integer(ir, bits->dtype, 0))
                         : tw_bitcast(ir, dtype, tw_cast(ir, bits_type(dtype), bits));
    tw_write(builder, element.view, element.start, value, -1);
}

static tw_expr *shifted(tw_ir *ir, tw_operator op, tw_expr *bits, tw_expr *count) {
    return tw_is_constant(count, 0) ? bits : tw_binary(ir, op, bits, tw_cast(ir, bits->dtype, count));
}

tw_expr *tw_read_recut(tw_builder *builder, const tw_view *view, tw_expr *const *indices) {
    tw_ir *ir = builder->ir;
    int own = width_of(view->dtype), part = width_of(view->base->dtype);
    tw_expr *position = position_of(ir, view, indices), *bits = NULL;
    if (own < part) {
        bits = read_bits(builder, base_element(builder, view, tw_over(ir, position, part / own)));
        bits = shifted(ir, TW_SHIFT_RIGHT, bits, tw_times(ir, tw_modulo(ir, position, part / own), own));
    }
    for (int i = 0; i < own / part; i++) {
        tw_expr *piece =
            read_bits(builder, base_element(builder, view, tw_plus(ir, tw_times(ir, position, own / part), i)));
        piece = shifted(ir, TW_SHIFT_LEFT, tw_cast(ir, bits_type(view->dtype), piece), tw_index(ir, i * part));
        bits = i ? tw_binary(ir, TW_OR, bits, piece) : piece;
    }
    return tw_bitcast(ir, view->dtype, tw_cast(ir, bits_type(view->dtype), bits));
}

void tw_write_recut(tw_builder *builder, const tw_view *view, tw_expr *const *indices, tw_expr *value) {
    tw_ir *ir = builder->ir;
    int own = width_of(view->dtype), part = width_of(view->base->dtype);
    tw_expr *position = tw_hold(builder, position_of(ir, view, indices));
    tw_expr *bits = tw_hold(builder, tw_bitcast(ir, bits_type(view->dtype), value));
    for (int i = 0; i < own / part; i++)
        write_bits(builder, base_element(builder, view, tw_plus(ir, tw_times(ir, position, own / part), i)),
                   shifted(ir, TW_SHIFT_RIGHT, bits, tw_index(ir, i * part)));
    if (own >= part)
        return;
    /* Neighbours share an element of the base, which each must read and write back. */
    if (view->buffer->space == TW_GLOBAL)
        TW_REFUSE(builder, "a narrower view of the tensor `%s` cannot be written\tPass the tensor in the narrow type.",
                  view->buffer->name);
    if (tw_parallel_scope(builder) && view->buffer->space != TW_LOCAL)
        tw_parallel_scope(builder)->in_order = true;
    TW_PUSH(ir->context, builder->written_in_parts, view->buffer);
    tw_tile element = base_element(builder, view, tw_over(ir, position, part / own));
    tw_expr *old = read_bits(builder, element), *shift = tw_times(ir, tw_modulo(ir, position, part / own), own);
    tw_expr *mask = shifted(ir, TW_SHIFT_LEFT, tw_integer(ir, old->dtype, (INT64_C(1) << own) - 1), shift);
    old = tw_binary(ir, TW_AND, old, tw_unary(ir, TW_NOT, mask));
    write_bits(builder, element,
               tw_binary(ir, TW_OR, old, shifted(ir, TW_SHIFT_LEFT, tw_cast(ir, old->dtype, bits), shift)));
}

static bool clear_if_needed(tw_stmt *stmt, void *data) {
    const tw_builder *builder = data;
    tw_ir *ir = builder->ir;
    tw_buffer *tile = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
    TW_EACH (each, builder->written_in_parts)
        if (*each == tile && tw_reads_old_value(ir, stmt->next, tile)) {
            ir->here = stmt->position;
            tw_insert(&stmt->next, tw_fill(ir, tw_whole(ir, tile), tw_constant(ir, tile->dtype, 0)));
        }
    return true;
}

void tw_clear_recut_tiles(tw_builder *builder) { tw_walk(builder->ir->body, clear_if_needed, builder); }
