/* A spread is the part of a layout that says which threads hold an element: its thread digits, each of prime radix and
 * in order of stride. Two uses of a fragment agree exactly if their spreads do, as a thread may order its own slots in
 * any way. With prime radices, a digit lies either wholly inside a range of coordinates or wholly outside it. */
#ifndef TW_LAYOUT_SPREAD_H
#define TW_LAYOUT_SPREAD_H

#include "analysis/layout.h"
#include "analysis/subscript.h"

/* Drops the offset digits, and splits the others. */
void tw_make_spread(tw_layout *layout);

/* Adds slots for all that the threads leave of each axis. `is_accumulator` orders them as tensor cores do, else vectors
 * along the last axis come first. False if the thread digits leave gaps that no digit can fill. */
bool tw_add_slots(tw_ir *ir, tw_layout *spread, int rank, const int64_t *shape, bool is_accumulator);

/* The spread that a fragment needs if each iteration is to find its element in its own thread. A digit of the loop that
 * the subscripts ignore becomes a replica, and sets *is_shared. False if there is none. */
bool tw_project(const tw_layout *loop, const tw_subscripts *subscripts, tw_layout *fragment, bool *is_shared);
/* The other way: the digits that a loop needs to follow a fragment. */
bool tw_lift(const tw_layout *fragment, const tw_subscripts *subscripts, tw_layout *loop);

/* How a warp turns one spread into another by itself. */
typedef struct {
    bool shuffles;
    tw_layout picked; /* the new thread digits that were slots: each thread picks among that many registers */
} tw_exchange;

/* False if values must cross between warps. */
bool tw_plan_exchange(const tw_layout *from, const tw_layout *to, tw_exchange *exchange);
/* Whether threads that differ only in this digit are lanes of one warp, one bit apart. */
static inline bool tw_is_lane_bit(const tw_digit *digit) {
    return digit->radix == 2 && digit->stride < TW_WARP && TW_WARP % digit->stride == 0;
}

#endif
