#include "analysis/layout.h"

#include "base/integer.h"

#include <string.h>

void tw_layout_add(tw_ir *ir, tw_layout *layout, tw_digit digit) {
    if (digit.radix == 1)
        return;
    if (layout->count == TW_MAX_DIGITS)
        tw_fail(ir->context, ir->here, "this tile's layout needs more than %d digits\tuse fewer axes", TW_MAX_DIGITS);
    layout->digits[layout->count++] = digit;
}

void tw_layout_push(tw_ir *ir, tw_layout *layout, int axis, int64_t radix, tw_place place) {
    tw_layout_add(ir, layout,
                  (tw_digit){axis, place, radix, tw_layout_span(layout, axis), tw_layout_size(layout, place)});
}

void tw_layout_merge(tw_layout *layout) {
    tw_digit sorted[TW_MAX_DIGITS];
    for (int i = 0; i < layout->count; i++) {
        const tw_digit *digit = &layout->digits[i];
        int at = i;
        for (; at > 0 && (sorted[at - 1].place != digit->place ? sorted[at - 1].place > digit->place
                                                               : sorted[at - 1].stride > digit->stride);
             at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = *digit;
    }
    int count = layout->count;
    layout->count = 0;
    for (int i = 0; i < count; i++) {
        tw_digit digit = sorted[i], *last = &layout->digits[layout->count ? layout->count - 1 : 0];
        if (digit.axis == TW_REPLICA)
            digit.weight = tw_layout_span(layout, TW_REPLICA);
        if (layout->count && last->axis == digit.axis && last->place == digit.place &&
            last->weight * last->radix == digit.weight && last->stride * last->radix == digit.stride)
            last->radix *= digit.radix;
        else if (digit.radix != 1)
            layout->digits[layout->count++] = digit;
    }
}

const tw_layout *tw_layout_finish(tw_ir *ir, const tw_layout *layout) {
    tw_layout *result = TW_NEW(ir->context, tw_layout);
    *result = *layout;
    tw_layout_merge(result);
    return result;
}

const tw_layout *tw_row_major(tw_ir *ir, int rank, const int64_t *shape, int64_t row_multiple) {
    tw_layout layout = {0};
    for (int axis = rank - 1; axis >= 0; axis--)
        tw_layout_push(ir, &layout, axis, tw_round_up(shape[axis], axis == rank - 1 ? row_multiple : 1), TW_IN_OFFSET);
    return tw_layout_finish(ir, &layout);
}

int64_t tw_layout_span(const tw_layout *layout, int axis) {
    int64_t span = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == axis)
            span = tw_saturating_multiply(span, layout->digits[i].radix);
    return span;
}

bool tw_layout_equal(const tw_layout *a, const tw_layout *b) {
    return a->count == b->count && !memcmp(a->digits, b->digits, (size_t)a->count * sizeof(tw_digit)) &&
           !memcmp(&a->swizzle, &b->swizzle, sizeof a->swizzle);
}

/* The top digit of an axis takes no remainder, as coordinates lie inside the tile. */
static tw_expr *digit_of_coordinate(tw_ir *ir, const tw_layout *layout, const tw_digit *digit, tw_expr *coordinate) {
    tw_expr *value = tw_over(ir, coordinate, digit->weight);
    bool is_top = tw_saturating_multiply(digit->weight, digit->radix) >= tw_layout_span(layout, digit->axis);
    return is_top ? value : tw_modulo(ir, value, digit->radix);
}

tw_expr *tw_digit_at(tw_ir *ir, const tw_digit *digit, tw_expr *place) {
    return tw_modulo(ir, tw_over(ir, place, digit->stride), digit->radix);
}

static tw_expr *swizzled(tw_ir *ir, const tw_layout *layout, tw_expr *offset) {
    int64_t unit = INT64_C(1) << layout->swizzle.base, choices = INT64_C(1) << layout->swizzle.bits;
    /* Taken apart before the XOR, which the simplifier cannot see through. */
    tw_expr *field = tw_modulo(ir, tw_over(ir, offset, unit), choices);
    tw_expr *key = tw_modulo(ir, tw_over(ir, offset, unit << layout->swizzle.shift), choices);
    tw_expr *high = tw_times(ir, tw_over(ir, offset, unit * choices), unit * choices);
    tw_expr *middle = tw_times(ir, tw_binary(ir, TW_XOR, field, key), unit);
    return tw_simplify(ir, tw_add(ir, tw_add(ir, high, middle), tw_modulo(ir, offset, unit)));
}

tw_expr *tw_layout_offset(tw_ir *ir, const tw_layout *layout, tw_expr *const *coordinates) {
    tw_expr *offset = tw_index(ir, 0);
    TW_EACH_DIGIT (digit, layout)
        if (digit->place == TW_IN_OFFSET && digit->axis != TW_REPLICA) {
            tw_expr *value = digit_of_coordinate(ir, layout, digit, coordinates[digit->axis]);
            offset = tw_add(ir, offset, tw_times(ir, value, digit->stride));
        }
    offset = tw_simplify(ir, tw_cast(ir, TW_I32, offset));
    return layout->swizzle.bits ? swizzled(ir, layout, offset) : offset;
}

int64_t tw_layout_offset_of(const tw_layout *layout, const int64_t *coordinates) {
    int64_t offset = 0;
    TW_EACH_DIGIT (digit, layout)
        if (digit->place == TW_IN_OFFSET && digit->axis != TW_REPLICA)
            offset += coordinates[digit->axis] / digit->weight % digit->radix * digit->stride;
    int64_t mask = ((INT64_C(1) << layout->swizzle.bits) - 1) << layout->swizzle.base;
    return offset ^ (offset >> layout->swizzle.shift & mask);
}

void tw_layout_element_of(const tw_layout *layout, int64_t thread, int64_t slot, int64_t coordinates[TW_MAX_RANK]) {
    memset(coordinates, 0, TW_MAX_RANK * sizeof *coordinates);
    TW_EACH_DIGIT (digit, layout)
        if (digit->axis != TW_REPLICA)
            coordinates[digit->axis] +=
                (digit->place == TW_IN_THREAD ? thread : slot) / digit->stride % digit->radix * digit->weight;
}

void tw_layout_element(tw_ir *ir, const tw_layout *layout, int rank, tw_expr *thread, tw_expr *slot,
                       tw_expr **coordinates) {
    for (int axis = 0; axis < rank; axis++) {
        tw_expr *sum = tw_index(ir, 0);
        TW_EACH_DIGIT (digit, layout)
            if (digit->axis == axis) {
                tw_expr *value = tw_digit_at(ir, digit, digit->place == TW_IN_THREAD ? thread : slot);
                sum = tw_add(ir, sum, tw_times(ir, value, digit->weight));
            }
        coordinates[axis] = tw_simplify(ir, sum);
    }
}

tw_expr *tw_layout_is_valid(tw_ir *ir, int rank, const int64_t *shape, tw_expr *const *coordinates) {
    tw_expr *valid = tw_bool(ir, true);
    for (int axis = 0; axis < rank; axis++)
        valid = tw_and(ir, valid, tw_below(ir, coordinates[axis], shape[axis]));
    return tw_simplify(ir, valid);
}

tw_expr *tw_layout_is_first_replica(tw_ir *ir, const tw_layout *layout, tw_expr *thread) {
    tw_expr *first = tw_bool(ir, true);
    TW_EACH_DIGIT (digit, layout)
        if (digit->axis == TW_REPLICA)
            first = tw_and(ir, first, tw_equals(ir, tw_digit_at(ir, digit, thread), 0));
    return tw_simplify(ir, first);
}

static bool offsets_fit_i32(const tw_buffer *buffer) {
    if (buffer->rank == 1 && tw_is_constant(buffer->strides[0], 1))
        return true; /* the offset is the index, whatever its type */
    int64_t reach = 0;
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_interval stride = tw_bounds(buffer->strides[axis]);
        int64_t step = tw_larger(stride.max, -stride.min);
        reach = tw_saturating_add(reach, tw_saturating_multiply(tw_bounds(buffer->shape[axis]).max, step));
    }
    /* With room for the tail of a tile, whose address may be formed and never used. */
    return reach <= INT32_MAX / 2;
}

tw_expr *tw_buffer_offset(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices) {
    tw_expr *offset = tw_index(ir, 0);
    if (buffer->space == TW_GLOBAL) {
        tw_dtype dtype = offsets_fit_i32(buffer) ? TW_I32 : TW_I64;
        for (int axis = 0; axis < buffer->rank; axis++) {
            tw_expr *index = dtype == TW_I64 ? tw_cast(ir, dtype, indices[axis]) : indices[axis];
            offset = tw_add(ir, offset, tw_mul(ir, index, buffer->strides[axis]));
        }
        return tw_simplify(ir, offset);
    }
    if (buffer->layout)
        offset = tw_layout_offset(ir, buffer->layout, indices);
    else
        for (int axis = 0; axis < buffer->rank; axis++)
            offset = tw_add(ir, tw_times(ir, offset, tw_extent(buffer, axis)), indices[axis]);
    if (buffer->versions > 1)
        offset =
            tw_add(ir, tw_times(ir, indices[buffer->rank], tw_version_bytes(buffer) / tw_bytes(buffer->dtype)), offset);
    return buffer->layout && buffer->versions == 1 ? offset : tw_simplify(ir, offset);
}
