/* See passes.h. */
#include "analysis/taint.h"
#include "lower/passes.h"

typedef struct {
    tw_ir *ir;
    tw_engine engine;
    tw_taint varying, bound;
} assigner;

static bool needs_engine(assigner *a, tw_stmt *stmt) {
    if (stmt->op == TW_LET)
        return tw_is_tainted(&a->bound, tw_use(a->ir, stmt->vars[0]));
    if (stmt->op == TW_STORE)
        return stmt->regions[0].buffer->space != TW_LOCAL || a->bound.buffers[stmt->regions[0].buffer->id];
    if (stmt->op == TW_MEET || stmt->op == TW_EXTERN || stmt->op == TW_MMA || stmt->op == TW_SHUFFLE)
        return a->engine == TW_THREADS;
    return stmt->op == TW_ATOMIC || stmt->op == TW_ASSERT || stmt->op == TW_PRINT || tw_ops[stmt->op].is_tile_op;
}

static void assign(assigner *a, tw_stmt **link) {
    while (*link) {
        tw_stmt *stmt = *link;
        a->ir->here = stmt->position;
        bool varies = tw_has_tainted_operand(&a->varying, stmt);
        if (varies && tw_ops[stmt->op].is_tile_op)
            tw_fail(a->ir->context, stmt->position,
                    "all threads share this operation, but its operands differ between them"
                    "\twrite it as a loop, or take the thread index out of its operands");
        if (stmt->op == TW_BARRIER && stmt->engine == TW_CONTROL) {
            *link = stmt->next; /* the author's; the scheduler places those that are needed */
            continue;
        }
        if (stmt->engine == TW_CONTROL && (tw_is_loop(stmt) || stmt->op == TW_IF) && !varies) {
            assign(a, &stmt->body);
            assign(a, &stmt->otherwise);
        } else if (stmt->engine == TW_CONTROL && (tw_is_loop(stmt) || stmt->op == TW_IF || needs_engine(a, stmt))) {
            stmt->engine = a->engine;
        }
        link = &stmt->next;
    }
}

void tw_assign_scalars(tw_compilation *compilation, tw_engine engine) {
    tw_ir *ir = compilation->ir;
    tw_hoist_control_operands(ir);
    tw_converge_threads(ir);
    assign(&(assigner){ir, engine, tw_find_varying(ir), tw_find_stream_bound(ir)}, &ir->body);
}
