/* What the Cube's transfers can do, for the passes that give them work and the one that writes their calls. */
#ifndef TW_ASCEND_CUBE_MOVES_H
#define TW_ASCEND_CUBE_MOVES_H

#include "ascend/tiles.h"
#include "machine/chip.h"

/* A copy, and what a transfer can do on the way. As a statement, any but a plain one is a parallel loop. */
typedef struct {
    tw_region to, from;
    bool transposes, rectifies;
    const tw_stmt *atomic; /* or NULL */
} tw_move;

/* Whether a statement is such a copy.
 *
 *     parallel i, j { b[i, j] = a[j, i] }        parallel i, j { C[r + i, j] = f16(max(c[i, j], 0.0)) } */
bool tw_as_move(tw_ir *ir, const tw_stmt *stmt, tw_move *move);

/* Whether the blocks of an operand in L0 run across those that it had in L1. */
static inline bool tw_turns_fractals(const tw_move *load) {
    return tw_distance(load->to.buffer, load->to.buffer->rank - 2 + load->transposes, 1) == 1;
}

/* The type in which the Cube takes the operand in region `side`. Fails if there is none. */
tw_dtype tw_operand_dtype(tw_ir *ir, const tw_stmt *gemm, int side);
bool tw_converts_on_the_way_out(tw_dtype sums, tw_dtype to);
/* Whether a region of a tensor is the same matrix as `other`, with rows that a transfer can take. */
bool tw_is_plain_matrix(tw_ir *ir, const tw_region *region, const tw_region *other);
/* Whether one transfer can take sums from L0C to a tensor. */
bool tw_can_store_sums(tw_ir *ir, const tw_region *to, const tw_region *sums);
/* Whether a region is a matrix on the last two axes that shares no square with its neighbours. */
bool tw_is_on_squares(const tw_region *region);

/* Grows a matrix to whole squares. If `with_zeros`, what it gains reads as zero. */
void tw_pad_region(tw_ir *ir, tw_region *region, bool with_zeros);
/* A task that copies to or from the Cube's memories. A load of L1 also clears the rest of its squares. */
tw_stmt *tw_cube_copy(tw_ir *ir, const tw_chip *chip, tw_region to, tw_region from);

#endif
