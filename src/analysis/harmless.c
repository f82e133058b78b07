#include "analysis/harmless.h"

#include "analysis/index.h"

static bool can_take_step(tw_ir *ir, const tw_expr *expr, tw_spare_loads loads) {
    if (expr->op == TW_LOAD && expr->buffer->space == TW_GLOBAL)
        return loads >= TW_CHECKED_LOADS && tw_is_checked(expr->buffer);
    if (expr->op == TW_LOAD)
        return loads == TW_INNER_LOADS && tw_is_constant(tw_in_bounds(ir, expr->buffer, expr->args), true);
    return expr->op < TW_FLOOR_DIV || expr->op > TW_TRUNC_MOD || tw_bounds(expr->args[1]).min > 0;
}

bool tw_is_harmless(tw_ir *ir, const tw_expr *expr, tw_spare_loads loads) {
    for (int i = 0; i < expr->count; i++)
        if (!tw_is_harmless(ir, expr->args[i], loads))
            return false;
    return can_take_step(ir, expr, loads);
}

bool tw_is_harmless_step(tw_ir *ir, const tw_expr *expr) { return can_take_step(ir, expr, TW_INNER_LOADS); }
