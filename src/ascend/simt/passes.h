/* The passes for a chip whose Vector unit can also run threads, as the 950's can. Threads reach global memory and may
 * diverge, but they are slower than registers and their cache takes part of UB, so they get only what needs them. On
 * other chips these passes do nothing.
 *
 * Until tw_select_threads, a function with threads holds one parallel loop. If that is implied, its iterations are the
 * threads; in it, a statement that they do not go through together is a task. */
#ifndef TW_ASCEND_SIMT_PASSES_H
#define TW_ASCEND_SIMT_PASSES_H

#include "ir/stmt.h"
#include "machine/compilation.h"

/* Makes a function of each stretch of code over which a thread has values of its own, and of each atomic that no
 * transfer can do, with its parallel loop. The tile operations in a stretch are shared among its threads.
 *
 *     let x = s[t]; s[63 - t] = x    =>    function threads=64 { parallel t = 64 { let x = s[t]; s[63 - t] = x } } */
void tw_form_thread_functions(tw_compilation *compilation);

/* The function that runs a parallel loop; NULL if threads cannot, or would not pay. */
tw_stmt *tw_offer_to_threads(tw_compilation *compilation, tw_stmt *loop);

/* Put a barrier wherever one thread may touch what another has, in UB and in global memory. */
void tw_order_threads_in_ub(tw_compilation *compilation);
void tw_order_threads_in_global_memory(tw_compilation *compilation);

/* Deals out each function's iterations, and chooses the calls for its atomics, fresh loads and arithmetic. */
void tw_select_threads(tw_compilation *compilation);

/* ---- Shared by these passes ---- */

/* What thread number `thread` of `count` does of a parallel loop. Neighbours take neighbouring iterations. */
tw_stmt *tw_share_of_loop(tw_ir *ir, tw_stmt *loop, tw_expr *thread, int64_t count);
bool tw_threads_have_atomic(const tw_stmt *atomic);
static inline bool tw_transfers_have_atomic(const tw_stmt *atomic) {
    tw_dtype dtype = atomic->regions[0].buffer->dtype;
    return atomic->fold.combine <= TW_MINIMUM && tw_bytes(dtype) <= 4 && (tw_is_float(dtype) || tw_is_signed(dtype));
}
static inline bool tw_has_threads(const tw_stmt *stmt) { return stmt->op == TW_FUNCTION && stmt->function.threads; }

#endif
