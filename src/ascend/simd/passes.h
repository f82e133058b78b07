/* The passes for a chip whose Vector unit computes in registers, as the 950's does. They take the place of cutting each
 * loop into instructions on UB: a loop stays whole, joins its neighbours, and is coded last. On other chips they do
 * nothing. */
#ifndef TW_ASCEND_SIMD_PASSES_H
#define TW_ASCEND_SIMD_PASSES_H

#include "ir/stmt.h"
#include "machine/compilation.h"

/* Writes each reduction as a loop, so that it can fuse with the loop that makes its operand.
 *
 *     reduce r, x    =>    fill r, 0.0; parallel i, j { atomic r[i], x[i, j] } */
void tw_open_reductions(tw_compilation *compilation);

/* Gives the Vector unit each loop, copy and fill that stays in UB and suits registers, and each store that reads UB
 * between such work. A let that reads UB for such work alone is written out in it. */
void tw_claim_vector_work(tw_compilation *compilation);

/* Whether a parallel loop can run in registers, or a serial loop around such. If not, says why. */
bool tw_suits_registers(tw_ir *ir, tw_stmt *stmt, const char **reason);

/* Joins loops of one shape that meet only within an iteration, and passes values between them in lets. A store that
 * nothing reads any more goes, and with it many a tile.
 *
 *     parallel i { t[i] = x[i] * 2.0 }; parallel i { y[i] = t[i] + 1.0 }    =>    parallel i { y[i] = x[i] * 2.0 + 1.0
 * }
 */
void tw_fuse_vector_loops(tw_compilation *compilation);

/* Its first step. A tile that only moves another's elements between lanes is written out where it is read, which often
 * undoes the move. One of which only the first element is read gets only that.
 *
 *     parallel i { t[i] = select(i % 2 == 0, f16(x[i // 2]), 0.0) }; parallel i { y[i] = t[2 i] }    =>    y[i] =
 * f16(x[i]) */
void tw_inline_shuffles(tw_ir *ir);

/* Makes one task, a function, of each run of such loops. Small tiles that only it uses become fragments. */
void tw_form_functions(tw_compilation *compilation);

/* After scheduling: turns the body of each function into calls on registers, with the barriers that UB needs. A
 * register is a local array of 256 bytes, or of 256 bools. */
void tw_select_registers(tw_compilation *compilation);
/* The same for a loop that clears rows of a tile: returns the function, after the scalars that it takes. */
tw_stmt *tw_as_function(tw_ir *ir, tw_stmt *clear);

#endif
