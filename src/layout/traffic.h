/* What a parallel loop's accesses to memory cost: how wide they can be, and how the lanes of a warp get on. */
#ifndef TW_LAYOUT_TRAFFIC_H
#define TW_LAYOUT_TRAFFIC_H

#include "layout/spread.h"
#include "machine/chip.h"

/* The most iterations along a loop axis, a power of two, that one aligned access can serve. `memory` is the layout of
 * an on-chip buffer, and unused for a global one. */
int64_t tw_vector_width(const tw_subscripts *subscripts, const tw_layout *memory, int loop_axis);

/* The slot digit of the loop along which the access is widest, with that width; NULL and 1 if it is scalar. */
const tw_digit *tw_vector_digit(const tw_subscripts *subscripts, const tw_layout *memory, const tw_layout *loop,
                                int64_t *width);

/* A parallel loop, or a tile operation seen as one, laid out on a block. */
typedef struct {
    const tw_layout *layout;
    int rank;
    const int64_t *extents;
    int64_t threads;
    const tw_chip *chip;
} tw_iteration_space;

/* In cycles of one multiprocessor, for the whole loop. */
double tw_access_cost(const tw_iteration_space *space, const tw_subscripts *subscripts, const tw_layout *memory,
                      tw_mode mode);

enum { TW_MOST_SHARED_LAYOUTS = 9 };

typedef struct {
    int count;
    const tw_layout *items[TW_MOST_SHARED_LAYOUTS];
} tw_shared_layouts;

/* The layouts worth trying for a tile in shared memory, plainest first. `whole_vectors` keeps to those that never split
 * 16 aligned bytes of a row. */
tw_shared_layouts tw_shared_layouts_for(tw_ir *ir, const tw_buffer *tile, bool whole_vectors, bool may_pad);

#endif
