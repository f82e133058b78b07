/* See passes.h. A statement is needed if it has an effect beyond the thread's own scalars, or gives a value to one
 * that is needed, or controls one. */
#include "analysis/index.h"
#include "lower/passes.h"

typedef struct {
    tw_ir *ir;
    bool *needs_var, *needs_buffer;
    bool changed;
} marker;

static void need(marker *m, bool *flag) {
    m->changed |= !*flag;
    *flag = true;
}

static void need_operand(tw_expr **operand, void *data) {
    marker *m = data;
    tw_expr *expr = *operand;
    if (expr->op == TW_VAR)
        need(m, &m->needs_var[expr->var->id]);
    else if (expr->op == TW_LOAD || expr->op == TW_ADDRESS)
        need(m, &m->needs_buffer[expr->buffer->id]);
    for (int i = 0; i < expr->count; i++)
        need_operand(&expr->args[i], m);
}

static bool is_needed_itself(const marker *m, const tw_stmt *stmt) {
    if (stmt->op == TW_LET || stmt->op == TW_CLOCK)
        return m->needs_var[stmt->vars[0]->id];
    if (stmt->op == TW_ALLOC || (stmt->op == TW_STORE && stmt->regions[0].buffer->space == TW_LOCAL))
        return m->needs_buffer[stmt->regions[0].buffer->id];
    return tw_ops[stmt->op].bodies == 0;
}

static tw_stmt *reversed(tw_stmt *block) {
    tw_stmt *result = NULL;
    for (tw_stmt *next; block; block = next) {
        next = block->next;
        block->next = result;
        result = block;
    }
    return result;
}

/* Backwards, so that a chain of lets is marked in one go. Returns whether anything in the block is needed. */
static bool mark(marker *m, tw_stmt *block) {
    bool any = false;
    tw_stmt *last = reversed(block);
    TW_EACH_STMT (stmt, last) {
        bool controls = mark(m, stmt->body);
        if (!mark(m, stmt->otherwise) && !controls && !is_needed_itself(m, stmt))
            continue;
        any |= stmt->op != TW_ALLOC;
        tw_each_operand(stmt, need_operand, m);
        for (int r = 0; r < stmt->region_count; r++)
            need(m, &m->needs_buffer[stmt->regions[r].buffer->id]);
    }
    reversed(last);
    return any;
}

static tw_stmt *sweep(tw_ir *ir, tw_stmt *stmt, void *m) {
    if (stmt->op == TW_IF && !stmt->body && stmt->otherwise) {
        stmt->args[0] = tw_unary(ir, TW_NOT, stmt->args[0]);
        stmt->body = stmt->otherwise;
        stmt->otherwise = NULL;
    }
    return stmt->body || is_needed_itself(m, stmt) ? stmt : NULL;
}

static tw_stmt *decide(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op == TW_IF) {
        stmt->args[0] = tw_simplify(ir, stmt->args[0]);
        bool holds = tw_is_constant(stmt->args[0], true);
        if (stmt->args[0]->op == TW_INT && !stmt->guard && stmt->engine == TW_CONTROL)
            return holds ? stmt->body : stmt->otherwise;
    }
    for (int i = 0; i < stmt->arg_count && stmt->op == TW_FOR; i++)
        stmt->args[i] = tw_simplify(ir, stmt->args[i]);
    if (stmt->op != TW_FOR || stmt->args[0]->op != TW_INT || stmt->args[1]->op != TW_INT)
        return stmt;
    if (stmt->args[0]->integer >= stmt->args[1]->integer)
        return NULL;
    if (stmt->args[0]->integer + 1 < stmt->args[1]->integer || stmt->guard || stmt->engine != TW_CONTROL)
        return stmt;
    tw_rewrite_block(ir, stmt->body, tw_substitution_rule, &(tw_substitution){1, stmt->vars, stmt->args});
    return stmt->body;
}

void tw_remove_dead_code(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_expand_all(ir, &ir->body, decide, NULL);
    marker m = {ir, TW_NEW_ARRAY(ir->context, bool, ir->vars.count), TW_NEW_ARRAY(ir->context, bool, ir->buffers.count),
                true};
    while (m.changed) {
        m.changed = false;
        mark(&m, ir->body);
    }
    tw_expand_all(ir, &ir->body, sweep, &m);
}
