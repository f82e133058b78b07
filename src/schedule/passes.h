/* The scheduler, shared by every chip. It takes one sequential program whose tasks have engines and whose buffers have
 * spaces and layouts, and runs these four passes in order. Until the last, the result is still one sequential program,
 * in which every signal comes before its wait; each stream runs a part of that order, so none can deadlock. */
#ifndef TW_SCHEDULE_PASSES_H
#define TW_SCHEDULE_PASSES_H

#include "machine/compilation.h"

/* Modulo-schedules each loop with stages >= 2, and gives versions to the buffers that pass between engines in it. A
 * task moved to a later stage gets a guard, and the loop gains steps to drain.
 *
 *     for k = 0, n stages=2 { copy a, A[k] on async_copy; gemm c, a, b on threads }
 *  => for s = 0, n + 1 { clock t; copy a{t % 2}, A[s] if s < n; gemm c, a{(t + 1) % 2}, b if 1 <= s } */
void tw_pipeline_loops(tw_compilation *compilation);

/* Gives each buffer an address. Buffers whose values are never live together may share bytes; the next pass then sees
 * that they depend on each other. Fails with a list of the buffers, and sets `overflowed`, if a memory is too small. */
void tw_plan_memory(tw_compilation *compilation);

/* Orders every pair of tasks that touch the same bytes, with the signals, waits, awaits and barriers that the chip has
 * and that no other already implies. Events that must start set are signalled at the start and waited for at the end.
 * A TW_BY_TRANSFER task is followed directly by the signal that it carries. */
void tw_insert_sync(tw_compilation *compilation);
/* A signal, or a wait for phase 0. */
tw_stmt *tw_new_event(tw_ir *ir, tw_op op, tw_engine from, tw_engine to, tw_expr *id);

/* Makes the body the allocations followed by one stream per role in use, each with its own tasks and a copy of the
 * control around them. A signal goes to the stream of `from`, a wait to that of `to`. A barrier that drains a whole
 * stream has no engine from here on. Sets program->uses_role. */
void tw_split_streams(tw_compilation *compilation);

#endif
