/* See passes.h. A comparison of indices that is linear in a loop's own holds throughout if it does in one corner. */
#include "analysis/subscript.h"
#include "lower/passes.h"

typedef struct {
    tw_stmt *loop;
    tw_expr *assumption;
    tw_loop_view view;
} unmasker;

typedef struct {
    const tw_expr *expr;
    bool found;
} search;

static bool look_for_binding(tw_stmt *stmt, void *data) {
    search *s = data;
    for (int i = 0; i < stmt->var_count; i++)
        s->found |= tw_mentions(s->expr, stmt->vars[i]);
    return true;
}

tw_expr *tw_holds_throughout(tw_ir *ir, tw_stmt *loop, tw_expr *condition) {
    if (condition->op == TW_AND) {
        tw_expr *first = tw_holds_throughout(ir, loop, condition->args[0]);
        tw_expr *second = tw_holds_throughout(ir, loop, condition->args[1]);
        return first && second ? tw_and(ir, first, second) : NULL;
    }
    if ((condition->op != TW_LT && condition->op != TW_LE) || condition->args[0]->dtype != TW_I32 ||
        !tw_is_polynomial(condition->args[0]) || !tw_is_polynomial(condition->args[1]))
        return NULL;
    tw_expr *excess = tw_sub(ir, condition->args[0], condition->args[1]);
    for (int axis = 0; axis < loop->var_count; axis++) {
        int64_t factor;
        if (tw_may_wrap(excess) || !tw_linear_in(ir, excess, loop->vars[axis], &factor))
            return NULL;
        tw_expr *worst = tw_index(ir, factor > 0 ? loop->args[axis]->integer - 1 : 0);
        condition = tw_substitute(ir, condition, loop->vars[axis], worst);
    }
    search s = {condition};
    tw_walk(loop->body, look_for_binding, &s);
    return s.found ? NULL : tw_simplify(ir, condition);
}

static tw_expr *unmask(tw_ir *ir, tw_expr *expr, void *data) {
    unmasker *u = data;
    tw_expr *test =
        expr->op == TW_SELECT ? tw_holds_throughout(ir, u->loop, tw_close_over(&u->view, expr->args[0])) : NULL;
    if (!test || tw_is_constant(test, false))
        return expr;
    u->assumption = tw_and(ir, u->assumption, test);
    return expr->args[1];
}

tw_stmt *tw_without_masks(tw_ir *ir, const tw_stmt *loop, tw_expr **assumption) {
    unmasker u = {tw_clone_stmt(ir, loop), tw_bool(ir, true)};
    tw_learn_block(ir, u.loop);
    u.view = tw_view_loop(ir, u.loop);
    tw_rewrite_block(ir, u.loop->body, unmask, &u);
    *assumption = u.assumption;
    return u.loop;
}

static bool stays_on_chip(tw_ir *ir, tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses)
        if (access->region.buffer->space == TW_GLOBAL)
            return false;
    return true;
}

static tw_stmt *skip_masks(tw_ir *ir, tw_stmt *loop, void *unused) {
    (void)unused;
    if (loop->op != TW_PARALLEL || loop->parallel.is_implied || loop->guard || !stays_on_chip(ir, loop))
        return loop;
    tw_expr *assumption;
    tw_stmt *plain = tw_without_masks(ir, loop, &assumption);
    return tw_is_constant(assumption, true) ? loop : tw_if(ir, assumption, plain, loop);
}

void tw_skip_idle_masks(tw_compilation *compilation) {
    tw_expand(compilation->ir, &compilation->ir->body, skip_masks, NULL);
}
