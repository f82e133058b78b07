/* See passes.h. No barrier can stand where only some threads go, so a branch on which they disagree, and inside which
 * they pass data to each other, is first taken apart:
 *
 *     if t < 64 { s[t] = x; y[t] = s[63 - t] }    =>    s[t] = x if t < 64; y[t] = s[63 - t] if t < 64 */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "lower/passes.h"

typedef struct {
    tw_ir *ir;
    tw_engine engine;
    tw_taint varying, bound;
} assigner;

static bool refuse_collective(tw_stmt *stmt, void *ir) {
    if (tw_ops[stmt->op].is_tile_op || stmt->op == TW_BARRIER)
        tw_fail(((tw_ir *)ir)->context, stmt->position,
                "all threads must reach this operation together, but it is under a condition that differs between them"
                "\tmove it out of the condition or loop that depends on the thread index");
    return true;
}

static bool passes_data(tw_ir *ir, tw_stmt *branch) {
    tw_accesses accesses = tw_accesses_of(ir, branch);
    TW_EACH (write, accesses)
        TW_EACH (other, accesses)
            if ((write->mode & TW_WRITES) && write->region.buffer->space != TW_LOCAL && other->stmt != write->stmt &&
                other->region.buffer == write->region.buffer)
                return true;
    return false;
}

/* `condition` reads no memory. */
static void emit_guarded(assigner *a, tw_block *out, tw_stmt *block, tw_expr *condition) {
    for (tw_stmt *stmt = block, *next; stmt; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        if (stmt->op == TW_IF) {
            emit_guarded(a, out, stmt->body, tw_and(a->ir, condition, stmt->args[0]));
            emit_guarded(a, out, stmt->otherwise, tw_and(a->ir, condition, tw_unary(a->ir, TW_NOT, stmt->args[0])));
            continue;
        }
        if (stmt->op != TW_ALLOC) {
            stmt->guard = condition;
            stmt->engine = a->engine;
        }
        tw_emit(out, stmt);
    }
}

static bool needs_engine(assigner *a, tw_stmt *stmt) {
    if (stmt->op == TW_LET)
        return tw_is_tainted(&a->bound, tw_use(a->ir, stmt->vars[0]));
    if (stmt->op == TW_STORE)
        return stmt->regions[0].buffer->space != TW_LOCAL || a->bound.buffers[stmt->regions[0].buffer->id];
    return stmt->op == TW_ATOMIC || stmt->op == TW_ASSERT || tw_ops[stmt->op].is_tile_op;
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
        } else if (stmt->engine == TW_CONTROL && (tw_is_loop(stmt) || stmt->op == TW_IF)) {
            tw_walk(stmt->body, refuse_collective, a->ir);
            tw_walk(stmt->otherwise, refuse_collective, a->ir);
            if (stmt->op == TW_IF && passes_data(a->ir, stmt)) {
                tw_block guarded = {0};
                *link = stmt->next;
                stmt->next = NULL;
                emit_guarded(a, &guarded, stmt, tw_bool(a->ir, true));
                link = tw_insert(link, guarded.first);
                continue;
            }
            stmt->engine = a->engine;
        } else if (stmt->engine == TW_CONTROL && needs_engine(a, stmt)) {
            stmt->engine = a->engine;
        }
        link = &stmt->next;
    }
}

void tw_assign_scalars(tw_compilation *compilation, tw_engine engine) {
    tw_ir *ir = compilation->ir;
    tw_hoist_control_operands(ir);
    assign(&(assigner){ir, engine, tw_find_varying(ir), tw_find_stream_bound(ir)}, &ir->body);
}
