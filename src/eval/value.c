/* A float operation is done in double and rounded once to its type, which for + - * / and sqrt is the correctly
 * rounded result. What the IR leaves open is given a value here too, so that nothing traps: a float outside an integer
 * type saturates, NaN becomes zero, and a shift by the width or more shifts everything out. */
#include "eval/value.h"

#include <math.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a value's low bytes come first, as on every device");

static tw_value from_bits(tw_dtype dtype, uint64_t bits) {
    if (!tw_is_float(dtype))
        return tw_wrap_integer(dtype, (int64_t)bits);
    return (tw_value)(bits & UINT64_MAX >> (64 - 8 * tw_bytes(dtype)));
}

/* Sizes that the compiler can see make each copy one instruction. */
static inline void copy_bytes(void *to, const void *from, int bytes) {
    switch (bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8);
    }
}

tw_value tw_read_value(tw_dtype dtype, const void *address) {
    tw_value value = 0;
    copy_bytes(&value, address, tw_bytes(dtype));
    return tw_is_float(dtype) ? value : tw_wrap_integer(dtype, value);
}

void tw_write_value(tw_dtype dtype, void *address, tw_value value) { copy_bytes(address, &value, tw_bytes(dtype)); }

static tw_value integer_to_float(tw_dtype to, tw_dtype from, tw_value value) {
    bool negative = tw_is_signed(from) && value < 0;
    uint64_t magnitude = negative ? -(uint64_t)value : (uint64_t)value;
    /* The bits that a double would round away are kept as one, so that the value is rounded only once. */
    if (to != TW_F64 && magnitude >> 53)
        magnitude = (magnitude >> 11 | ((magnitude & 2047) != 0)) << 11;
    return tw_real_as_value(to, negative ? -(double)magnitude : (double)magnitude);
}

static tw_value real_to_integer(tw_dtype to, double real) {
    if (to == TW_BOOL)
        return real != 0;
    if (isnan(real))
        return 0;
    if (real <= (double)tw_integer_min(to))
        return tw_integer_min(to);
    if (to == TW_U64)
        return (tw_value)(real >= 0x1p64 ? UINT64_MAX : (uint64_t)real);
    return real >= (double)tw_integer_max(to) ? tw_integer_max(to) : (tw_value)real;
}

tw_value tw_convert(tw_dtype to, tw_dtype from, tw_value value) {
    if (to == from)
        return value;
    if (!tw_is_float(from))
        return tw_is_float(to) ? integer_to_float(to, from, value) : tw_wrap_integer(to, value);
    double real = tw_value_as_real(from, value);
    return tw_is_float(to) ? tw_real_as_value(to, real) : real_to_integer(to, real);
}

static double reciprocal_sqrt(double x) { return 1 / sqrt(x); }

static double (*const functions[TW_OPERATOR_COUNT])(double) = {
    [TW_ABS] = fabs,  [TW_EXP] = exp,     [TW_EXP2] = exp2,       [TW_LOG] = log,
    [TW_LOG2] = log2, [TW_SQRT] = sqrt,   [TW_TANH] = tanh,       [TW_RSQRT] = reciprocal_sqrt,
    [TW_SIN] = sin,   [TW_COS] = cos,     [TW_ERF] = erf,         [TW_FLOOR] = floor,
    [TW_CEIL] = ceil, [TW_TRUNC] = trunc, [TW_ROUND] = nearbyint,
};

static tw_value apply_to_floats(tw_operator op, tw_dtype dtype, tw_value left, tw_value right) {
    double a = tw_value_as_real(dtype, left), b = tw_value_as_real(dtype, right);
    switch (op) {
    case TW_ADD: return tw_real_as_value(dtype, a + b);
    case TW_SUB: return tw_real_as_value(dtype, a - b);
    case TW_MUL: return tw_real_as_value(dtype, a * b);
    case TW_DIV: return tw_real_as_value(dtype, a / b);
    case TW_POW: return tw_real_as_value(dtype, pow(a, b));
    case TW_NEG: return tw_real_as_value(dtype, -a);
    case TW_MIN: return tw_real_as_value(dtype, isnan(b) || a < b || (a == b && signbit(a)) ? a : b);
    case TW_MAX: return tw_real_as_value(dtype, isnan(b) || a > b || (a == b && signbit(b)) ? a : b);
    case TW_EQ: return a == b;
    case TW_NE: return a != b;
    case TW_LT: return a < b;
    case TW_LE: return a <= b;
    default: return tw_real_as_value(dtype, functions[op](a));
    }
}

static bool is_division(tw_operator op) {
    return op == TW_FLOOR_DIV || op == TW_FLOOR_MOD || op == TW_TRUNC_DIV || op == TW_TRUNC_MOD;
}

static uint64_t divide(tw_operator op, tw_dtype dtype, tw_value a, tw_value b) {
    uint64_t quotient = dtype == TW_U64 ? (uint64_t)a / (uint64_t)b : b == -1 ? -(uint64_t)a : (uint64_t)(a / b);
    bool is_inexact = quotient * (uint64_t)b != (uint64_t)a;
    if ((op == TW_FLOOR_DIV || op == TW_FLOOR_MOD) && tw_is_signed(dtype) && is_inexact && (a < 0) != (b < 0))
        quotient--;
    return op == TW_FLOOR_DIV || op == TW_TRUNC_DIV ? quotient : (uint64_t)a - quotient * (uint64_t)b;
}

/* Before it is wrapped to its type. */
static uint64_t apply_to_integers(tw_operator op, tw_dtype dtype, tw_value left, tw_value right) {
    uint64_t a = (uint64_t)left, b = (uint64_t)right;
    bool is_less = dtype == TW_U64 ? a < b : left < right, is_negative = tw_is_signed(dtype) && left < 0;
    switch (op) {
    case TW_ADD: return a + b;
    case TW_SUB: return a - b;
    case TW_MUL: return a * b;
    case TW_MIN: return is_less ? a : b;
    case TW_MAX: return is_less ? b : a;
    case TW_AND: return a & b;
    case TW_OR: return a | b;
    case TW_XOR: return a ^ b;
    case TW_SHIFT_LEFT: return b < 64 ? a << b : 0;
    case TW_SHIFT_RIGHT: return b >= 64 ? -(uint64_t)is_negative : is_negative ? ~(~a >> b) : a >> b;
    case TW_EQ: return a == b;
    case TW_NE: return a != b;
    case TW_LT: return is_less;
    case TW_LE: return is_less || a == b;
    case TW_NOT: return dtype == TW_BOOL ? !a : ~a;
    case TW_NEG: return -a;
    case TW_ABS: return is_negative ? -a : a;
    default: return divide(op, dtype, left, right);
    }
}

static tw_value apply(tw_operator op, tw_dtype dtype, tw_value a, tw_value b) {
    return tw_is_float(dtype) ? apply_to_floats(op, dtype, a, b)
                              : tw_wrap_integer(dtype, (int64_t)apply_to_integers(op, dtype, a, b));
}

bool tw_apply(const tw_expr *expr, tw_value a, tw_value b, tw_value *result) {
    tw_dtype from = expr->args[0]->dtype;
    if (is_division(expr->op) && b == 0)
        return false;
    if (expr->op == TW_CAST)
        *result = tw_convert(expr->dtype, from, a);
    else if (expr->op == TW_BITCAST)
        *result = from_bits(expr->dtype, (uint64_t)a);
    else
        *result = apply(expr->op, from, a, b);
    return true;
}

tw_value tw_combine_values(tw_combine combine, tw_dtype dtype, tw_value a, tw_value b) {
    static const tw_operator operators[TW_COMBINE_COUNT] = {
        [TW_SUM] = TW_ADD,     [TW_MAXIMUM] = TW_MAX, [TW_MINIMUM] = TW_MIN,
        [TW_BIT_AND] = TW_AND, [TW_BIT_OR] = TW_OR,   [TW_BIT_XOR] = TW_XOR};
    return apply(operators[combine], dtype, a, b);
}

tw_value tw_identity_value(tw_combine combine, tw_dtype dtype) {
    if (combine != TW_MAXIMUM && combine != TW_MINIMUM)
        return combine == TW_BIT_AND ? tw_wrap_integer(dtype, -1) : 0;
    if (dtype == TW_BOOL)
        return combine == TW_MINIMUM;
    return tw_convert(dtype, TW_F64, tw_real_as_value(TW_F64, combine == TW_MINIMUM ? INFINITY : -INFINITY));
}

/* ---- Sizes ---- */

static bool overflows(const tw_expr *expr, tw_value a, tw_value b, tw_value wrapped) {
    int64_t exact = 0;
    if (!tw_is_signed(expr->dtype))
        return false;
    switch (expr->op) {
    case TW_ADD: return __builtin_add_overflow(a, b, &exact) || exact != wrapped;
    case TW_SUB: return __builtin_sub_overflow(a, b, &exact) || exact != wrapped;
    case TW_MUL: return __builtin_mul_overflow(a, b, &exact) || exact != wrapped;
    case TW_CAST: return tw_is_signed(expr->args[0]->dtype) && a != wrapped;
    default: return false;
    }
}

bool tw_evaluate_size(const tw_expr *expr, const tw_value *scalars, int64_t *size) {
    tw_value a = 0, b = 0;
    switch (expr->op) {
    case TW_INT: *size = expr->integer; return true;
    case TW_FLOAT: *size = tw_real_as_value(expr->dtype, expr->real); return true;
    case TW_VAR: *size = scalars[expr->var->id]; return true;
    case TW_LOAD:
    case TW_ADDRESS:
    case TW_PRIMITIVE: return false;
    case TW_SELECT:
        return tw_evaluate_size(expr->args[0], scalars, &a) && tw_evaluate_size(expr->args[a ? 1 : 2], scalars, size);
    default:
        if (!tw_evaluate_size(expr->args[0], scalars, &a))
            return false;
        if (expr->count > 1 && !tw_is_decided(expr, a) && !tw_evaluate_size(expr->args[1], scalars, &b))
            return false;
        return tw_apply(expr, a, b, size) && !overflows(expr, a, b, *size);
    }
}
