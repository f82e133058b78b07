/* Which scalars depend on something, through data or through control. */
#ifndef TW_ANALYSIS_TAINT_H
#define TW_ANALYSIS_TAINT_H

#include "ir/stmt.h"

/* By id. Variables and buffers made later count as clean. */
typedef struct {
    bool *vars, *buffers;
    int var_count, buffer_count;
} tw_taint;

tw_taint tw_no_taint(tw_ir *ir);
/* The scalars that differ from thread to thread: the thread indices, the indices of parallel loops, the results of
 * atomics in a kernel that uses its thread index, and the lets and local buffers that follow from them. */
tw_taint tw_find_varying(tw_ir *ir);
/* The scalars that only one stream can work out: those above, and all that follow from reading memory that the kernel
 * writes. Every other scalar can be computed again anywhere. */
tw_taint tw_find_stream_bound(tw_ir *ir);

/* The scalars that follow from one variable. */
tw_taint tw_find_dependent(tw_ir *ir, const tw_var *var);

bool tw_is_tainted(const tw_taint *taint, const tw_expr *expr);
/* Whether any of the statement's own operands is. */
bool tw_has_tainted_operand(const tw_taint *taint, tw_stmt *stmt);
bool tw_uses_thread_index(tw_ir *ir);

#endif
