/* What the Vector unit lacks, in terms of what it has. Each rule takes one step, and the coder asks again. */
#include "ascend/simd/coder.h"
#include "base/integer.h"

static tw_expr *with(tw_ir *ir, tw_operator op, tw_expr *a, int64_t b) {
    return tw_binary(ir, op, a, tw_constant(ir, a->dtype, b));
}

static tw_expr *restated_cast(tw_ir *ir, tw_dtype to, tw_expr *x) {
    if (x->dtype == TW_BOOL)
        return tw_select(ir, x, tw_constant(ir, to, 1), tw_constant(ir, to, 0));
    if (to == TW_BOOL)
        return with(ir, TW_NE, x, 0);
    if (x->dtype == TW_U32 && to == TW_F32) {
        /* Both halves are exact, so the sum rounds once. */
        tw_expr *high = tw_cast(ir, TW_F32, tw_bitcast(ir, TW_I32, with(ir, TW_SHIFT_RIGHT, x, 16)));
        return tw_add(ir, with(ir, TW_MUL, high, 1 << 16),
                      tw_cast(ir, TW_F32, tw_bitcast(ir, TW_I32, with(ir, TW_AND, x, 0xffff))));
    }
    if (x->dtype == TW_F32 && to == TW_U32) {
        tw_expr *wrapped =
            tw_select(ir, with(ir, TW_LT, x, INT64_C(1) << 31), x, with(ir, TW_SUB, x, INT64_C(1) << 32));
        return tw_bitcast(ir, to, tw_cast(ir, TW_I32, wrapped));
    }
    bool is_short_integer = tw_is_integer(x->dtype) && tw_bytes(x->dtype) < 4;
    tw_dtype between = is_short_integer || x->dtype == TW_F32 ? TW_I32 : TW_F32;
    return tw_bytes(x->dtype) > TW_WIDEST_SLOT ? NULL : tw_cast(ir, to, tw_cast(ir, between, x));
}

static tw_expr *restated_division(tw_ir *ir, tw_expr *expr) {
    tw_expr *a = expr->args[0], *b = expr->args[1];
    bool rounds_down = expr->op == TW_FLOOR_DIV || expr->op == TW_FLOOR_MOD;
    bool is_quotient = expr->op == TW_FLOOR_DIV || expr->op == TW_TRUNC_DIV;
    if (rounds_down && b->op == TW_INT && tw_is_power_of_two(b->integer))
        return is_quotient ? with(ir, TW_SHIFT_RIGHT, a, tw_log2(b->integer)) : with(ir, TW_AND, a, b->integer - 1);
    if (!is_quotient)
        return tw_sub(ir, a, tw_mul(ir, tw_binary(ir, rounds_down ? TW_FLOOR_DIV : TW_TRUNC_DIV, a, b), b));
    tw_expr *quotient = tw_binary(ir, TW_TRUNC_DIV, a, b);
    if (!tw_is_signed(a->dtype) || (tw_bounds(a).min >= 0 && tw_bounds(b).min >= 0))
        return quotient;
    tw_expr *is_inexact = tw_binary(ir, TW_NE, tw_mul(ir, quotient, b), a);
    tw_expr *is_negative = with(ir, TW_LT, tw_binary(ir, TW_XOR, a, b), 0);
    return tw_select(ir, tw_and(ir, is_inexact, is_negative), with(ir, TW_ADD, quotient, -1), quotient);
}

tw_expr *tw_restated(tw_ir *ir, tw_expr *expr) {
    tw_expr *a = expr->args[0];
    if (expr->op == TW_CAST)
        return restated_cast(ir, expr->dtype, a);
    if (tw_bytes(a->dtype) > TW_WIDEST_SLOT)
        return NULL;
    if (expr->op == TW_SHIFT_LEFT) {
        tw_dtype bits = tw_unsigned_of(tw_bytes(a->dtype));
        return tw_cast(ir, a->dtype,
                       tw_binary(ir, TW_SHIFT_LEFT, tw_cast(ir, bits, a), tw_cast(ir, bits, expr->args[1])));
    }
    if (tw_is_integer(a->dtype) && (expr->op == TW_ABS || expr->op == TW_NEG))
        return expr->op == TW_ABS ? a : with(ir, TW_ADD, tw_unary(ir, TW_NOT, a), 1);
    if (tw_bytes(a->dtype) > 1 && expr->op >= TW_FLOOR_DIV && expr->op <= TW_TRUNC_MOD)
        return restated_division(ir, expr);
    if (tw_bytes(a->dtype) == TW_WIDEST_SLOT)
        return NULL;
    tw_expr *wide[2];
    for (int i = 0; i < expr->count; i++)
        wide[i] = tw_cast(ir, tw_is_float(a->dtype) ? TW_F32 : TW_I32, expr->args[i]);
    return tw_cast(ir, expr->dtype, tw_with_args(ir, expr, wide));
}
