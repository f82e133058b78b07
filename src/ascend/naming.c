#include "ascend/naming.h"

#include "analysis/harmless.h"

enum { SHORT_VALUE = 8 };

tw_expr *tw_named(tw_namer *namer, const char *name, tw_expr *value) {
    tw_ir *ir = namer->ir;
    if (value->size <= SHORT_VALUE)
        return value;
    if (!tw_is_harmless(ir, value, TW_INNER_LOADS))
        value = tw_select(ir, namer->reached, value, tw_constant(ir, value->dtype, 0));
    return tw_emit_let(ir, &namer->lets, name, value);
}

typedef struct {
    tw_namer namer;
    tw_naming_rule *rule;
} rewriter;

static tw_expr *rewritten(rewriter *r, tw_expr *expr) {
    tw_ir *ir = r->namer.ir;
    if (!expr->count)
        return expr;
    bool is_lazy = expr->op == TW_SELECT || ((expr->op == TW_AND || expr->op == TW_OR) && expr->dtype == TW_BOOL);
    tw_expr *reached = r->namer.reached, **args = TW_NEW_ARRAY(ir->context, tw_expr *, expr->count);
    for (int i = 0; i < expr->count; i++) {
        if (is_lazy && i)
            r->namer.reached =
                tw_and(ir, reached, i == 2 || expr->op == TW_OR ? tw_unary(ir, TW_NOT, args[0]) : args[0]);
        args[i] = rewritten(r, expr->args[i]);
    }
    r->namer.reached = reached;
    return r->rule(&r->namer, expr, tw_with_args(ir, expr, args));
}

static void rewrite_operand(tw_expr **operand, void *r) { *operand = rewritten(r, *operand); }

tw_block tw_rewrite_with_lets(tw_ir *ir, tw_stmt *stmt, tw_naming_rule *rule, void *data) {
    rewriter r = {{ir, .reached = tw_bool(ir, true), .data = data}, rule};
    tw_each_operand(stmt, rewrite_operand, &r);
    return r.namer.lets;
}
