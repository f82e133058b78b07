/* The layout algebra. One type serves register fragments, parallel loops, shared memory and Ascend's fractals.
 *
 * Write each coordinate in mixed radix, and give every digit a place (the thread number, or the offset in registers
 * or memory) and a stride there. The 16 x 8 accumulator of mma.sync, as axis:radix*weight -> place*stride:
 *
 *     column: 2*1 -> offset*1    column: 4*2 -> thread*1    row: 8*1 -> thread*4    row: 2*8 -> offset*2
 *
 * Element (9, 5) has row digits (1, 1) and column digits (1, 2), so it is in thread 4 + 2 = 6, at slot 2 + 1 = 3.
 * A replica digit belongs to no axis: threads that differ only there hold the same element. The digits of an axis may
 * span more than its extent; the surplus is padding, which tw_layout_is_valid tells apart. Radices need not be powers
 * of two. Last, an offset in memory may be swizzled by XOR. */
#ifndef TW_ANALYSIS_LAYOUT_H
#define TW_ANALYSIS_LAYOUT_H

#include "analysis/index.h"

enum { TW_WARP = 32, TW_VECTOR_BYTES = 16 };

#define TW_EACH_DIGIT(digit, layout)                                                                                   \
    for (const tw_digit *digit = (layout)->digits; digit < (layout)->digits + (layout)->count; digit++)

/* ---- Building. Start from a zeroed layout. ---- */

/* Adds a digit above those that the axis and the place already have. A radix of 1 adds nothing. */
void tw_layout_push(tw_ir *ir, tw_layout *layout, int axis, int64_t radix, tw_place place);
/* Adds a digit as given. */
void tw_layout_add(tw_ir *ir, tw_layout *layout, tw_digit digit);
/* Merges neighbouring digits and sorts them by place and stride, so that equal maps compare equal. */
void tw_layout_merge(tw_layout *layout);
/* A merged copy in the arena. */
const tw_layout *tw_layout_finish(tw_ir *ir, const tw_layout *layout);
/* Rows padded to a multiple of `row_multiple` elements. */
const tw_layout *tw_row_major(tw_ir *ir, int rank, const int64_t *shape, int64_t row_multiple);

/* ---- Asking ---- */

/* How many coordinates the digits of an axis cover; for TW_REPLICA, how many copies there are. */
int64_t tw_layout_span(const tw_layout *layout, int axis);
bool tw_layout_equal(const tw_layout *a, const tw_layout *b);

/* ---- Applying ---- */

/* The offset of an element, in elements. */
tw_expr *tw_layout_offset(tw_ir *ir, const tw_layout *layout, tw_expr *const *coordinates);
/* The element that a thread holds in a slot, which may be padding. */
void tw_layout_element(tw_ir *ir, const tw_layout *layout, int rank, tw_expr *thread, tw_expr *slot,
                       tw_expr **coordinates);
/* The same two, on numbers. */
int64_t tw_layout_offset_of(const tw_layout *layout, const int64_t *coordinates);
void tw_layout_element_of(const tw_layout *layout, int64_t thread, int64_t slot, int64_t coordinates[TW_MAX_RANK]);
/* The value of one digit in a thread number or an offset. */
tw_expr *tw_digit_at(tw_ir *ir, const tw_digit *digit, tw_expr *place);
tw_expr *tw_layout_is_valid(tw_ir *ir, int rank, const int64_t *shape, tw_expr *const *coordinates);
/* Whether a thread is the first of those that hold the same elements. */
tw_expr *tw_layout_is_first_replica(tw_ir *ir, const tw_layout *layout, tw_expr *thread);

/* ---- Buffers ---- */

static inline bool tw_is_in_registers(const tw_buffer *buffer) {
    return buffer->space == TW_FRAGMENT || buffer->space == TW_LOCAL;
}
/* Whether it is in memory, and the compiler's to lay out. */
static inline bool tw_is_tile_memory(const tw_buffer *buffer) {
    return !tw_is_in_registers(buffer) && buffer->space != TW_GLOBAL;
}

/* The offset of an element from the buffer's start, through strides or layout and version. It is an i64 unless every
 * element's offset is proved to fit an i32. */
tw_expr *tw_buffer_offset(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices);

#endif
