/* The passes that only Ascend needs, in the order in which they run. */
#ifndef TW_ASCEND_PASSES_H
#define TW_ASCEND_PASSES_H

#include "ir/stmt.h"
#include "machine/compilation.h"

/* Refuses what the chip cannot do at all. */
void tw_check_for_ascend(tw_compilation *compilation);

/* The Vector unit's minimum and maximum of a NaN are NaN, so it is given none.
 *
 *     max(x, 0.0)    =>    max(select(x != x, 0.0, x), 0.0) */
void tw_pass_over_nans(tw_compilation *compilation);

/* Takes over streams that the author wrote: binds the number of the Vector core, renumbers flags, and marks the buffers
 * that those order. Later passes do not split such a kernel. */
void tw_adopt_streams(tw_compilation *compilation);
/* What tw_route_cube_data does for such a kernel: checks the Cube's work, and gives it engines. */
void tw_route_cube_stream(tw_compilation *compilation);
/* Its first step, for tiles that one stream writes in the other's memory. */
void tw_adopt_shared_tiles(tw_compilation *compilation, tw_stmt *kernel);
/* The let that gives `var` the number of the Vector core, 0 or 1. */
tw_stmt *tw_bind_core(tw_ir *ir, tw_var *var);
/* Such a variable; NULL if one Vector core does all. */
tw_var *tw_find_core(tw_ir *ir);

/* Waits, at the end of a block, for the author's signals that nothing else has waited for.
 *
 *     signal 0; for k { wait 0; signal 0 }    =>    signal 0; for k { wait 0; signal 0 }; wait 0 */
void tw_take_leftover_flags(tw_compilation *compilation);

/* If the chip lacks one of the kernel's atomics, starts a single core, on which a load and a store do as well.
 *
 *     atomic old = A[i], 1    =>    let old = A[i]; A[i] = old + 1 */
void tw_serialise_atomics(tw_compilation *compilation);

/* Lets a product read a tile in place where the author first copied it, as from L1 to L0. That move is made anyway,
 * and also does any transposing that a load from a tensor asked for.
 *
 *     copy x, a[:, k +: 64]; gemm c, x, b    =>    gemm c, a[:, k +: 64], b */
void tw_forward_operands(tw_compilation *compilation);

/* Where the author deals an accumulator's iterations out to slots, keeps one slot and asks for that many versions.
 *
 *     for t { gemm c[t % 2], a, b, true; copy C, c[t % 2] }    =>    for t { gemm c[0], a, b, true; copy C, c[0] } */
void tw_fold_slots(tw_compilation *compilation);

/* Joins neighbouring iterations of a plain loop over K, so that each row that it loads fills a line of memory, or
 * halves them if the rows are far longer.
 *
 *     for k = 0, 8 { copy a, A[:, 64 k +: 64]; ... }    =>    for k = 0, 2 { copy a, A[:, 256 k +: 256]; ... } */
void tw_widen_loads(tw_compilation *compilation);

/* Makes the grid a loop on each core, in an order that shares out long and short blocks evenly. */
void tw_loop_over_grid(tw_compilation *compilation);

/* Moves each run of products on one accumulator into L0C, and hands the result over once, after the run.
 *
 *     fill c, 0.0; for k { gemm c, a, b }    =>    fill p, 0.0; for k { gemm p, a, b }; copy c, p
 *     gemm c, a, b                           =>    fill p, 0.0; gemm p, a, b; copy t, p; parallel { c += t } */
void tw_place_accumulators(tw_compilation *compilation);

/* Puts the operands of products in L1, gives every Cube task its engine, and takes a copy for which the chip has no
 * route through a workspace. What has no engine afterwards is Vector work, and its tiles are in UB.
 *
 *     copy c, p; ...; gemm q, c, b    =>    copy w, p; copy c, w; ...; copy v, c; copy c_l1, v; gemm q, c_l1, b */
void tw_route_cube_data(tw_compilation *compilation);

/* Makes a serial loop over the rows of tiles one more axis of the operations in it.
 *
 *     for h { let s = m[h]; parallel j { x[h, j] -= s } }    =>    parallel h, j { x[h, j] -= m[h] } */
void tw_fuse_rows(tw_compilation *compilation);

/* Moves work on a tile down to where its result is first needed, if that is past the arrival of a product. The Vector
 * cores can then go on with the next iteration while the Cube works.
 *
 *     parallel { c *= f }; gemm p, a, b; copy t, p; parallel { c += t }    =>    gemm p, a, b; ...; c *= f; c += t */
void tw_delay_updates(tw_compilation *compilation);

/* Where L0C is too small to overlap a fresh product with the copy of its result, does both a strip at a time.
 *
 *     gemm p, a, b, true; copy w, p    =>    for s stages=2 { gemm q, a, b[:, s], true; copy w[:, s], q } */
void tw_cut_results(tw_compilation *compilation);

/* Cuts each product along K into steps whose operands fit twice in L0A and L0B.
 *
 *     gemm p, a, b, clear    =>    for s stages=2 { copy x, a[:, s]; copy y, b[s, :]; gemm p, x, y, clear & s == 0 } */
void tw_cut_products(tw_compilation *compilation);

/* Hands sums that L0C cannot hold twice to their copy piece by piece, with no signal, by telling each product whether
 * it is the last.
 *
 *     for k = 0, 8 { gemm p, a, b, k == 0 }; copy C, p    =>    for k = 0, 8 { gemm p, a, b, k == 0, k == 7 }; copy C,
 * p */
void tw_use_unit_flags(tw_compilation *compilation);

/* In a kernel that uses the Cube, gives each of a group's two Vector cores half of every tile that can be halved. Both
 * work out the rest, and the first alone writes it to global memory. If nothing is split, one core is enough.
 *
 *     copy t, w[0 +: 128]; copy Y[r +: 128], t    =>    copy t, w[64 core +: 64]; copy Y[r + 64 core +: 64], t */
void tw_split_vector_work(tw_compilation *compilation);

/* Takes the workspace out of a hand-over for which the chip has a path. An operand is first put in Nz, in UB.
 *
 *     copy w, p; copy t, w[64 core +: 64]    =>    copy t, p[64 core +: 64] on cube_fix */
void tw_shorten_routes(tw_compilation *compilation);

/* Turns a run of Vector work whose tiles would crowd UB into a loop over sub-tiles. Tiles that still have
 * plan.tile_bytes[TW_WORKSPACE] or more then move to the workspace. */
void tw_cut_vector_work(tw_compilation *compilation);

/* Writes the functions that the chip lacks in terms of those that it has.
 *
 *     exp2(x)    =>    exp(x * 0.693147) */
void tw_compose_functions(tw_compilation *compilation);

/* Turns reductions and scans into parallel loops, and the instruction that reduces one repeat.
 *
 *     reduce r, x[:, 128]    =>    parallel { t[i, j] = x[i, j] + x[i, j + 64] }; r[i] = asc_repeat_reduce_sum(t[i, j])
 */
void tw_expand_folds(tw_compilation *compilation);

/* Turns all Vector work into transfers, single vector instructions and, where nothing else serves, scalar loops. An
 * instruction is a parallel loop of one store, whose value is a primitive that names it. */
void tw_lower_vector_work(tw_compilation *compilation);

/* Gives scalar work to the core whose stream it is in, or else to the Vector cores, and joins the streams. */
void tw_assign_ascend_scalars(tw_compilation *compilation);

/* Sets the versions that the options ask for, on buffers whose author asked for none. */
void tw_steer_versions(tw_compilation *compilation);

/* After scheduling: turns each task and event into calls of the vendor's API. */
void tw_select_ascend_calls(tw_compilation *compilation);

/* Prints the source, and fills in how to launch it. */
void tw_emit_ascend(tw_compilation *compilation);

#endif
