/* See cores.h. Statements on which all threads agree happen once anyway. */
#include "analysis/taint.h"
#include "capture/cores.h"
#include "capture/teams.h"
#include "ir/advice.h"

/* The result outlives the branch in a scalar. */
static tw_stmt *atomic_if(tw_ir *ir, tw_expr *condition, tw_stmt *atomic) {
    tw_var *old = atomic->vars[0];
    tw_buffer *held = tw_new_buffer(ir, old->name, TW_LOCAL, old->dtype, 0, NULL);
    atomic->vars[0] = tw_new_var(ir, old->name, old->dtype);
    atomic->next = tw_store(ir, held, NULL, tw_use(ir, atomic->vars[0]));
    tw_block block = {0};
    tw_emit(&block, tw_alloc(ir, held));
    tw_emit(&block, tw_store(ir, held, NULL, tw_constant(ir, old->dtype, 0)));
    tw_emit(&block, tw_if(ir, condition, atomic, NULL));
    tw_emit(&block, tw_let(ir, old, tw_load(ir, held, NULL)));
    return block.first;
}

static bool can_fail(const tw_expr *expr) {
    bool fails = expr->op == TW_LOAD || expr->op == TW_PRIMITIVE ||
                 (expr->op >= TW_FLOOR_DIV && expr->op <= TW_TRUNC_MOD && expr->args[1]->op != TW_INT);
    for (int i = 0; i < expr->count; i++)
        fails = fails || can_fail(expr->args[i]);
    return fails;
}

tw_stmt *tw_only_if(tw_ir *ir, tw_expr *condition, tw_stmt *stmt) {
    if (stmt->op == TW_LET && can_fail(stmt->args[0]))
        stmt->args[0] = tw_select(ir, condition, stmt->args[0], tw_constant(ir, stmt->vars[0]->dtype, 0));
    if (stmt->op == TW_LET || stmt->op == TW_ALLOC || tw_is_constant(condition, true))
        return stmt;
    return (stmt->op == TW_ATOMIC && stmt->var_count ? atomic_if : tw_when)(ir, condition, stmt);
}

static void idle_in(tw_ir *ir, const tw_taint *varying, tw_stmt **link) {
    while (*link) {
        tw_stmt *stmt = *link, *rest = stmt->next;
        int count = tw_advice_at(ir, stmt->position).threads;
        bool gives_old = stmt->op == TW_ATOMIC && stmt->var_count;
        if (!count || count >= tw_thread_count(ir) || !(gives_old || tw_has_tainted_operand(varying, stmt))) {
            if (stmt->op != TW_PARALLEL)
                idle_in(ir, varying, &stmt->body);
            idle_in(ir, varying, &stmt->otherwise);
            link = &stmt->next;
            continue;
        }
        ir->here = stmt->position;
        tw_expr *is_active = tw_below(ir, tw_use(ir, ir->threads[0].var), count);
        *link = rest;
        stmt->next = NULL;
        link = tw_insert(link, tw_only_if(ir, is_active, stmt));
    }
}

void tw_idle_spare_threads(tw_ir *ir) {
    tw_derive_facts(ir);
    tw_taint varying = tw_find_varying(ir);
    idle_in(ir, &varying, &ir->body);
}
