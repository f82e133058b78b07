/* How tiles lie in the chip's memories.
 *
 * In UB a tile is row-major, and its rows are padded to whole blocks. The Cube's memories hold fractals of 16 rows of
 * one block each; matrices there are padded with zeros to whole squares, which is what a transposing load turns. */
#ifndef TW_ASCEND_TILES_H
#define TW_ASCEND_TILES_H

#include "analysis/layout.h"

enum { TW_BLOCK_BYTES = 32, TW_REPEAT_BYTES = 256, TW_FRACTAL_ROWS = 16, TW_FRACTAL_BYTES = 512 };
enum { TW_LINE_BYTES = 512 }; /* in which global memory is moved */

static inline int64_t tw_per_block(tw_dtype dtype) { return TW_BLOCK_BYTES / tw_bytes(dtype); }
/* The side of a square of operands, or of the sums that they give. */
static inline int64_t tw_square(tw_dtype dtype) { return tw_bytes(dtype) == 1 || dtype == TW_I32 ? 32 : 16; }
static inline bool tw_is_off_chip(const tw_buffer *buffer) {
    return buffer->space == TW_GLOBAL || buffer->space == TW_WORKSPACE;
}
bool tw_may_alias(const tw_buffer *a, const tw_buffer *b);

/* The axis whose elements are neighbours in UB: the last that is longer than 1. */
int tw_lane_axis(const tw_buffer *buffer);
void tw_lay_out_rows(tw_ir *ir, tw_buffer *buffer);
/* Appends the allocation of a new tile in UB. */
tw_buffer *tw_emit_tile(tw_ir *ir, tw_block *block, const char *name, tw_dtype dtype, int rank, const int64_t *shape);

/* A tile in UB that is in Nz, for one transfer to take to `operand` in L1. The caller allocates it. */
tw_buffer *tw_new_tile_in_nz(tw_ir *ir, const tw_buffer *operand, const int64_t *shape);

/* Lays out the last two axes in fractals whose blocks run along `block_axis`. Neighbouring fractals are neighbours
 * along `next_axis`. So Nz is (columns, rows), Zz is (columns, columns) and Zn is (rows, columns). */
void tw_lay_out_fractals(tw_ir *ir, tw_buffer *buffer, int block_axis, int next_axis);
/* How many elements of memory lie between coordinate 0 and coordinate `step` of an axis. */
int64_t tw_distance(const tw_buffer *buffer, int axis, int64_t step);

/* The elements between neighbours along an axis, off chip. */
tw_expr *tw_pitch(tw_ir *ir, const tw_buffer *buffer, int axis);
/* Whether a region off chip has elements that are neighbours in memory along this axis. */
bool tw_is_contiguous(tw_ir *ir, const tw_region *region, int axis);
/* Whether the part of an axis that lies before the buffer's start is always a whole number of blocks. */
bool tw_enters_on_a_block(tw_ir *ir, const tw_region *region, int axis);
/* Whether the rows of a region in UB run along its buffer's lanes and start on blocks. */
bool tw_has_aligned_rows(tw_ir *ir, const tw_region *region);

bool tw_is_same_box(const tw_region *a, const tw_region *b);
/* Lowers the region's valid extent on one axis to `limit`. */
void tw_limit_region(tw_ir *ir, tw_region *region, int axis, tw_expr *limit);
/* Narrows one axis to `extent` elements, from `offset` on. */
void tw_slice_region(tw_ir *ir, tw_region *region, int axis, tw_expr *offset, int64_t extent);

static inline tw_stmt *tw_on(tw_engine engine, tw_stmt *stmt) {
    stmt->engine = engine;
    return stmt;
}

#endif
