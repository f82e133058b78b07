/* The passes that every target shares, in the order in which they run. */
#ifndef TW_LOWER_PASSES_H
#define TW_LOWER_PASSES_H

#include "ir/stmt.h"
#include "machine/compilation.h"

/* Refuses what only lowering may put in a kernel, such as engines and calls, and drops layouts that are not one to one.
 */
void tw_admit(tw_compilation *compilation);

/* Leaves a form that later passes rely on:
 *   - no guard, break or continue, and no parallel loop directly or deeply inside another;
 *   - every parallel loop has constant extents;
 *   - a product has scales only if the chip's own can take them;
 *   - no copy overwrites an element that it has yet to read;
 *   - outside parallel loops, the operands of loops, branches and tile operations read no memory (a let before
 *     them does), and a while tests only a local scalar;
 *   - every buffer but a local one is allocated at the start of the kernel. */
void tw_normalise(tw_compilation *compilation);

/* The loops that scale a product's operands into bfloat16, followed by the plain product. */
tw_stmt *tw_apply_scales(tw_ir *ir, tw_stmt *gemm);

/* Gives each value of a fragment a buffer of its own, so that each can get its own layout or memory. A write of the
 * whole tile starts a new value; values that meet at a loop's head or after a branch are one. The same goes for a
 * shared tile that a pipelined loop fills, as only a buffer that one loop has to itself can get versions.
 *
 *     fill t, 0.0; copy A, t; copy t, B; copy C, t    =>    fill t, 0.0; copy A, t; copy t_1, B; copy C, t_1 */
void tw_split_values(tw_compilation *compilation);

/* Folds a clear into the product that follows it, where that product is sure to run.
 *
 *     fill c, 0.0; for k = 0, 8 { gemm c, a, b, false }    =>    for k = 0, 8 { gemm c, a, b, k == 0 } */
void tw_fold_clears(tw_compilation *compilation);

/* Makes the grid one-dimensional, in an order that keeps neighbouring blocks' operands in cache. If `persistent`, the
 * body becomes an independent loop, with the given cap on stages, over the blocks that this one stands for. */
void tw_order_grid(tw_compilation *compilation, bool persistent, int stages);

/* Gives every statement that has no engine yet, and that only one stream may run, to `engine`: effects on memory that
 * is not local, asserts, and scalars that are bound to a stream (analysis/taint.h). A loop or branch on which threads
 * disagree becomes a single task. */
void tw_assign_scalars(tw_compilation *compilation, tw_engine engine);

/* Makes every place where threads pass data to each other one that all of them reach, so that a barrier can stand
 * there. Fails if a tile operation is under a condition that differs between them. */
void tw_converge_threads(tw_ir *ir);

/* Gives a let to each load in the operands of a loop or branch outside tasks, as one has them again once a parallel
 * loop is made serial. Only a task's reads are ordered. Those of local buffers need no order, and stay. */
void tw_hoist_control_operands(tw_ir *ir);

/* Moves the allocation of every buffer but a local one to the start of the kernel. A pass may leave its own in a loop,
 * to say that no value passes from one iteration to the next; tw_plan_memory moves those. */
void tw_hoist_allocations(tw_ir *ir);

/* The indices of the element that lies `steps` along the region's long axes. Returns the test that it exists, apart
 * from the bounds of a global buffer, which every access has anyway. */
tw_expr *tw_region_element(tw_ir *ir, const tw_region *region, tw_expr *const *steps, tw_expr **indices);
/* The parallel loop that a copy or a fill stands for. */
tw_stmt *tw_as_parallel(tw_ir *ir, const tw_stmt *stmt);
/* A parallel loop's body in a nest of serial ones. */
tw_stmt *tw_as_serial(tw_ir *ir, tw_stmt *loop, bool unroll);

/* A mask on indices, such as a causal one, often hides nothing in most tiles. Those get a version of the loop without
 * it.
 *
 *     parallel j { s[j] = select(b + j < n, x[j], 0.0) }    =>    if b + 63 < n { parallel j { s[j] = x[j] } } else {
 * ... } */
void tw_skip_idle_masks(tw_compilation *compilation);
/* The test that a condition holds in every iteration of a parallel loop; NULL if there is none. */
tw_expr *tw_holds_throughout(tw_ir *ir, tw_stmt *loop, tw_expr *condition);
/* That version of one loop, and the condition under which it will do. */
tw_stmt *tw_without_masks(tw_ir *ir, const tw_stmt *loop, tw_expr **assumption);

/* ---- After scheduling and a target's choice of instructions ---- */

/* Does arithmetic on 8- and 16-bit floats in f32, rounding after each step, as C has no such types. */
void tw_widen_floats(tw_compilation *compilation);

/* Turns guards into branches, tests the bounds of global accesses, and gives every buffer one
 * axis and every access one offset. What is left maps line for line onto C. */
void tw_flatten(tw_compilation *compilation);

/* Removes lets, local stores, allocations, loops and branches that nothing needs, and branches that are decided. */
void tw_remove_dead_code(tw_compilation *compilation);

#endif
