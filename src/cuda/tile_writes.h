/* Parallel loops that do nothing but write one element of a box in each iteration. A warp can hand such results to
 * stmatrix and TMA, 16 rows at a time. */
#ifndef TW_CUDA_TILE_WRITES_H
#define TW_CUDA_TILE_WRITES_H

#include "analysis/subscript.h"
#include "analysis/taint.h"

typedef struct {
    tw_stmt *loop, *write; /* the second is a store, or an atomic sum that nothing observes */
    tw_region box;
    bool is_transposed;   /* the loop's first index runs along the rows of the box */
    tw_expr *is_unmasked; /* the loop's branches then let every iteration write, and the box starts inside its buffer */
} tw_tile_write;

bool tw_find_tile_write(tw_ir *ir, const tw_taint *varying, tw_stmt *loop, tw_tile_write *found);
/* Whether TMA may make it. Nothing waits for the data to arrive, so nothing else in the kernel may depend on it.
 * `repeats`: a block makes it more than once. */
bool tw_suits_bulk_store(tw_ir *ir, const tw_tile_write *found, bool repeats);
/* A sum that is neither ordered nor read back. */
bool tw_is_blind_sum(const tw_stmt *stmt);

#endif
