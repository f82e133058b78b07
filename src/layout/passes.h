/* Laying a kernel out on the threads of a block. These run in order, after a target has chosen its instructions. */
#ifndef TW_LAYOUT_PASSES_H
#define TW_LAYOUT_PASSES_H

#include "ir/stmt.h"
#include "machine/compilation.h"

/* A fragment that scalar code touches is copied into every thread if it is small and all threads touch it alike, and
 * otherwise moves to shared memory. A parallel loop that passes a value between iterations in a variable runs in order.
 */
void tw_settle_scalars(tw_compilation *compilation);

/* Makes one region of a tile operation a whole new buffer of that extent, with copies around the operation. */
void tw_stage_operand(tw_ir *ir, tw_stmt *stmt, int region, tw_buffer *stage, tw_block *before, tw_block *after);

/* Leaves three kinds of statement that touch fragments: parallel loops, which now include the copies and fills that
 * have no engine; products; and reductions and scans, whose operands are whole fragments of a size
 * that registers can hold.
 *
 *     reduce s[0:4], A[0:4, 0:64]   =>   parallel { a[i, j] = A[i, j] }; reduce t, a; parallel { s[i] = t[i] } */
void tw_expand_tile_ops(tw_compilation *compilation);

/* One way to deal a product's accumulator to the warps: its thread digits, and the cycles that the product then takes.
 */
typedef struct {
    tw_layout threads;
    double cycles;
} tw_product_split;
typedef TW_LIST(tw_product_split) tw_product_splits;
typedef tw_product_splits tw_split_lister(tw_compilation *compilation, const tw_stmt *gemm);

/* Gives every fragment and parallel loop a layout, by a bounded search. Where uses of a fragment disagree it inserts a
 * conversion: a copy between fragments if each warp can do it alone, else a trip through shared memory. A reduction or
 * scan across warps gets its scratch buffer. */
void tw_choose_layouts(tw_compilation *compilation, tw_split_lister *list_splits);

/* Gives each shared buffer that has no layout the padding or swizzle under which its loops run fastest. */
void tw_choose_swizzles(tw_compilation *compilation);

/* Checks, by evaluating layouts and subscripts at sample points, that each element has its holders, that every access
 * finds its element in its own thread, and that a write reaches every holder. It shares no reasoning with the search.
 */
void tw_check_ownership(tw_compilation *compilation);

#endif
