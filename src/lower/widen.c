/* See passes.h. Exact for + - * / and sqrt, as f32 has more than twice the precision of any narrow type.
 *
 *     a + b : f16    =>    f16(f32(a) + f32(b)) */
#include "lower/passes.h"

static tw_expr *widen(tw_ir *ir, tw_expr *expr, void *unused) {
    (void)unused;
    if (expr->op == TW_CAST) {
        tw_expr *value = expr->args[0];
        bool involves_narrow = tw_is_narrow_float(expr->dtype) || tw_is_narrow_float(value->dtype);
        return involves_narrow ? tw_cast(ir, expr->dtype, tw_cast(ir, TW_F32, value)) : expr;
    }
    if (expr->op < TW_ADD || !tw_is_narrow_float(expr->args[0]->dtype))
        return expr;
    tw_expr *args[2];
    for (int i = 0; i < expr->count; i++)
        args[i] = tw_cast(ir, TW_F32, expr->args[i]);
    return tw_cast(ir, expr->dtype, tw_with_args(ir, expr, args));
}

void tw_widen_floats(tw_compilation *compilation) {
    tw_rewrite_block(compilation->ir, compilation->ir->body, widen, NULL);
}
