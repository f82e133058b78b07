/* The Vector unit has exp, log, sqrt and rounding, and the prelude gives the scalar unit the same. Everything else is
 * built from those, in f32. Its own reciprocal square root is good to only three digits, and is not used. */
#include "ascend/naming.h"
#include "ascend/passes.h"

#include <math.h>

static tw_expr *real(tw_ir *ir, double value) { return tw_real(ir, TW_F32, value); }
static tw_expr *plus(tw_ir *ir, tw_expr *x, double value) { return tw_add(ir, x, real(ir, value)); }
static tw_expr *times(tw_ir *ir, tw_expr *x, double value) { return tw_mul(ir, x, real(ir, value)); }
static tw_expr *over(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_DIV, a, b); }
static tw_expr *below(tw_ir *ir, tw_expr *x, double value) { return tw_binary(ir, TW_LT, x, real(ir, value)); }

/* The coefficients start with the highest power. */
static tw_expr *polynomial(tw_ir *ir, tw_expr *x, int count, const double *coefficients) {
    tw_expr *sum = plus(ir, times(ir, x, coefficients[0]), coefficients[1]);
    for (int i = 2; i < count; i++)
        sum = plus(ir, tw_mul(ir, sum, x), coefficients[i]);
    return sum;
}
#define POLYNOMIAL(ir, x, ...) polynomial(ir, x, TW_COUNT(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})

/* The form with exp cancels near zero, so there the Taylor series stands in. */
static tw_expr *hyperbolic_tangent(tw_ir *ir, tw_expr *x) {
    tw_expr *far = plus(ir, over(ir, real(ir, -2), plus(ir, tw_unary(ir, TW_EXP, times(ir, x, 2)), 1)), 1);
    tw_expr *near = POLYNOMIAL(ir, tw_mul(ir, x, x), 62.0 / 2835, -17.0 / 315, 2.0 / 15, -1.0 / 3, 1);
    return tw_select(ir, below(ir, tw_unary(ir, TW_ABS, x), 0.25), tw_mul(ir, near, x), far);
}

/* Abramowitz and Stegun's 7.1.26, whose error is below 1.5e-7, and near zero the Taylor series. */
static tw_expr *error_function(tw_ir *ir, tw_expr *x) {
    tw_expr *size = tw_unary(ir, TW_ABS, x), *square = tw_mul(ir, x, x);
    tw_expr *t = over(ir, real(ir, 1), plus(ir, times(ir, size, 0.3275911), 1));
    tw_expr *tail =
        tw_mul(ir, POLYNOMIAL(ir, t, -1.061405429, 1.453152027, -1.421413741, 0.284496736, -0.254829592), t);
    tw_expr *far = plus(ir, tw_mul(ir, tail, tw_unary(ir, TW_EXP, times(ir, square, -1))), 1);
    tw_expr *near = POLYNOMIAL(ir, square, -1.0 / 1320, 1.0 / 216, -1.0 / 42, 1.0 / 10, -1.0 / 3, 1);
    return tw_select(ir, below(ir, size, 0.5), tw_mul(ir, times(ir, near, 2 / sqrt(acos(-1))), x),
                     tw_mul(ir, far, tw_select(ir, below(ir, x, 0), real(ir, -1), real(ir, 1))));
}

/* x less its whole turns, to 2e-7, for |x| from 128 up to 2^top. Each 24 bits of x are a whole number, which is
 * multiplied by the fraction of a turn that its unit is worth. In 32-bit integers the whole turns overflow and are
 * gone; the rest of the fraction is small enough for a float. */
static tw_expr *within_a_turn(tw_namer *namer, tw_expr *x, int top) {
    enum { LOWEST = -16, WIDTH = 24 };
    /* The first 64 bits of the fraction of 2^(LOWEST + WIDTH i) / (2 pi). */
    static const uint64_t turns[] = {0x000028be60db9391, 0xbe60db9391054a7f, 0x9391054a7f09d5f4,
                                     0x4a7f09d5f47d4d37, 0xd5f47d4d377036d8, 0x4d377036d8a5664f};
    tw_ir *ir = namer->ir;
    tw_expr *above = NULL, *coarse = tw_index(ir, 0), *fine = NULL;
    for (int i = (top - 1 - LOWEST) / WIDTH; i >= 0; i--) {
        /* The lowest part is scaled last, so that it cannot overflow. */
        tw_expr *whole = i ? tw_unary(ir, TW_TRUNC, times(ir, x, ldexp(1, -LOWEST - WIDTH * i))) : x;
        tw_expr *part = above ? tw_add(ir, whole, times(ir, above, -ldexp(1, WIDTH + (i ? 0 : LOWEST)))) : whole;
        part = tw_named(namer, "digits", i ? part : times(ir, part, ldexp(1, -LOWEST)));
        coarse = tw_add(ir, coarse,
                        tw_mul(ir, tw_cast(ir, TW_I32, part), tw_integer(ir, TW_I32, (int64_t)(turns[i] >> 32))));
        tw_expr *rest = times(ir, part, ldexp((uint32_t)turns[i], -32));
        fine = fine ? tw_add(ir, fine, rest) : rest;
        above = whole;
    }
    return times(ir, tw_add(ir, tw_cast(ir, TW_F32, coarse), fine), ldexp(acos(-1), -31));
}

/* sin(x + shift * pi). Takes off the nearest multiple of pi in four parts, the first three short enough that their
 * products are exact while |x| is below 10^4, and sums the Taylor series of what is left. */
static tw_expr *sine(tw_namer *namer, tw_expr *x, double shift, tw_dtype dtype) {
    static const double parts[] = {3.140625, 9.67502593994140625e-4, 1.509906724095344543e-7, 5.126688136514179e-12};
    tw_ir *ir = namer->ir;
    tw_expr *reduced = within_a_turn(namer, x, 1 << (tw_dtypes[dtype].exponent_bits - 1));
    x = tw_named(namer, "angle", tw_select(ir, below(ir, tw_unary(ir, TW_ABS, x), 8192), x, reduced));
    tw_expr *turns = tw_unary(ir, TW_ROUND, plus(ir, times(ir, x, 1 / acos(-1)), shift));
    for (int i = 0; i < TW_COUNT(parts); i++)
        x = tw_add(ir, x, times(ir, plus(ir, turns, -shift), -parts[i]));
    x = tw_named(namer, "rest", x);
    tw_expr *odd = tw_add(ir, turns, times(ir, tw_unary(ir, TW_FLOOR, times(ir, turns, 0.5)), -2));
    tw_expr *series = POLYNOMIAL(ir, tw_mul(ir, x, x), 1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                 1.0 / 120, -1.0 / 6, 1);
    return tw_mul(ir, tw_mul(ir, series, x), plus(ir, times(ir, odd, -2), 1));
}

static tw_expr *power(tw_ir *ir, tw_expr *x, tw_expr *y) {
    if (y->op == TW_FLOAT && y->real >= 1 && y->real <= 8 && y->real == floor(y->real))
        return y->real == 1 ? x : tw_mul(ir, power(ir, x, real(ir, y->real - 1)), x);
    tw_expr *size = tw_unary(ir, TW_ABS, x), *half = times(ir, y, 0.5);
    tw_expr *result = tw_unary(ir, TW_EXP, tw_mul(ir, y, tw_unary(ir, TW_LOG, size)));
    tw_expr *is_whole = tw_binary(ir, TW_EQ, tw_unary(ir, TW_FLOOR, y), y);
    tw_expr *is_even = tw_binary(ir, TW_EQ, tw_unary(ir, TW_FLOOR, half), half);
    tw_expr *has_sign = tw_binary(ir, TW_LT, tw_bitcast(ir, TW_I32, x), tw_index(ir, 0));
    tw_expr *is_odd = tw_and(ir, is_whole, tw_unary(ir, TW_NOT, is_even));
    tw_expr *is_negative = tw_and(ir, below(ir, x, 0), below(ir, size, INFINITY));
    result = tw_mul(ir, result, tw_select(ir, tw_and(ir, has_sign, is_odd), real(ir, -1), real(ir, 1)));
    result = tw_select(ir, tw_and(ir, is_negative, tw_unary(ir, TW_NOT, is_whole)), real(ir, NAN), result);
    tw_expr *is_one = tw_binary(ir, TW_EQ, tw_select(ir, is_even, size, x), real(ir, 1));
    return tw_select(ir, tw_binary(ir, TW_OR, tw_binary(ir, TW_EQ, y, real(ir, 0)), is_one), real(ir, 1), result);
}

static tw_expr *compose(tw_namer *namer, const tw_expr *old, tw_expr *expr) {
    (void)old;
    tw_ir *ir = namer->ir;
    if (tw_operators[expr->op].domain != TW_TAKES_FLOATS)
        return expr;
    ir->here = expr->position;
    tw_expr *x = tw_cast(ir, TW_F32, expr->args[0]);
    if ((expr->op >= TW_TANH && expr->op <= TW_ERF) || expr->op == TW_POW)
        x = tw_named(namer, "operand", x);
    switch (expr->op) {
    case TW_EXP2: x = tw_unary(ir, TW_EXP, times(ir, x, log(2))); break;
    case TW_LOG2: x = times(ir, tw_unary(ir, TW_LOG, x), 1 / log(2)); break;
    case TW_RSQRT: x = over(ir, real(ir, 1), tw_unary(ir, TW_SQRT, x)); break;
    case TW_TANH: x = hyperbolic_tangent(ir, x); break;
    case TW_ERF: x = error_function(ir, x); break;
    case TW_SIN: x = sine(namer, x, 0, expr->dtype); break;
    case TW_COS: x = sine(namer, x, 0.5, expr->dtype); break;
    case TW_POW: x = power(ir, x, tw_named(namer, "exponent", tw_cast(ir, TW_F32, expr->args[1]))); break;
    default: return expr;
    }
    return tw_cast(ir, expr->dtype, x);
}

static tw_stmt *compose_operands(tw_ir *ir, tw_stmt *stmt, void *unused) {
    tw_block out = tw_rewrite_with_lets(ir, stmt, compose, unused);
    tw_emit(&out, stmt);
    return out.first;
}

void tw_compose_functions(tw_compilation *compilation) {
    tw_expand_all(compilation->ir, &compilation->ir->body, compose_operands, NULL);
}
