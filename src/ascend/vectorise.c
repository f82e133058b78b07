/* Evaluates a loop's body once, on whole tiles (see steps.h). That is its meaning, as iterations are unordered. Both
 * sides of a branch are evaluated, and the results are merged through a mask, bit by bit. The chip's own select needs
 * two barriers for every repeat, so it is used only where floats are compared. */
#include "analysis/access.h"
#include "ascend/steps.h"
#include "base/integer.h"
#include "base/text.h"

#include <string.h>

#define OF(dtype) (1u << (dtype))
#define FLOATS (OF(TW_F16) | OF(TW_F32))
#define NUMBERS (FLOATS | OF(TW_I16) | OF(TW_I32))
#define WORDS (OF(TW_I16) | OF(TW_U16) | OF(TW_I32) | OF(TW_U32))

static const struct {
    unsigned dtypes;
    const char *name, *with_scalar;
    bool commutes;
} instructions[TW_OPERATOR_COUNT] = {
    [TW_ADD] = {NUMBERS, "asc_add", "asc_add_scalar", true},
    [TW_SUB] = {NUMBERS, "asc_sub"},
    [TW_MUL] = {NUMBERS, "asc_mul", "asc_mul_scalar", true},
    [TW_DIV] = {FLOATS, "asc_div"},
    [TW_MIN] = {NUMBERS, "asc_min", "asc_min_scalar", true},
    [TW_MAX] = {NUMBERS, "asc_max", "asc_max_scalar", true},
    [TW_AND] = {WORDS, "asc_and"},
    [TW_OR] = {WORDS, "asc_or"},
    [TW_NOT] = {WORDS, "asc_not"},
    [TW_SHIFT_LEFT] = {WORDS, NULL, "asc_shiftleft"},
    [TW_SHIFT_RIGHT] = {WORDS, NULL, "asc_shiftright"},
    [TW_EQ] = {0, "asc_eq"},
    [TW_NE] = {0, "asc_ne"},
    [TW_LT] = {0, "asc_lt"},
    [TW_LE] = {0, "asc_le"},
    [TW_ABS] = {FLOATS, "asc_abs"},
    [TW_EXP] = {FLOATS, "asc_exp"},
    [TW_LOG] = {FLOATS, "asc_log"},
    [TW_SQRT] = {FLOATS, "asc_sqrt"},
    [TW_FLOOR] = {OF(TW_F32), "asc_float2float_rd"},
    [TW_CEIL] = {OF(TW_F32), "asc_float2float_ru"},
    [TW_ROUND] = {OF(TW_F32), "asc_float2float_rn"},
    [TW_TRUNC] = {OF(TW_F32), "asc_float2float_rz"},
};

/* The first row that fits takes a value one step on. Only exact steps come before the last. */
static const struct {
    tw_dtype from;
    unsigned towards;
    tw_dtype to;
    const char *name;
} conversions[] = {
    {TW_I8, ~OF(TW_U8), TW_F16, "asc_int82half"},
    {TW_U8, ~OF(TW_I8), TW_F16, "asc_uint82half"},
    {TW_I16, OF(TW_F16), TW_F16, "asc_int162half"},
    {TW_I16, OF(TW_F32) | OF(TW_BF16) | OF(TW_I32), TW_F32, "asc_int162float"},
    {TW_I32, FLOATS, TW_F32, "asc_int322float_rn"},
    {TW_BF16, ~0u, TW_F32, "asc_bfloat162float"},
    {TW_F16, OF(TW_I8), TW_I8, "asc_half2int8_rz"},
    {TW_F16, OF(TW_U8), TW_U8, "asc_half2uint8_rz"},
    {TW_F16, ~0u, TW_F32, "asc_half2float"},
    {TW_F32, OF(TW_F16), TW_F16, "asc_float2half_rn"},
    {TW_F32, OF(TW_BF16), TW_BF16, "asc_float2bfloat16_rn"},
    {TW_F32, OF(TW_I16), TW_I16, "asc_float2int16_rz"},
    {TW_F32, OF(TW_I32), TW_I32, "asc_float2int32_rz"},
};

/* Wraps a mask, so that it can stand in an expression where a bool is wanted. */
static const char mask_marker[] = "mask";

typedef struct {
    tw_steps steps;
    tw_ir *ir;
    const tw_staging *staging;
    tw_ramp ramp;
    TW_LIST(tw_known) known;    /* what has been computed since the last store */
    TW_LIST(tw_known) bindings; /* of lets and of the iteration's own scalars */
    int guesses;                /* how many conditions the expression in hand lies under */
    tw_stmt *tasks;
} vectoriser;

#define GIVE_UP(v, ...) tw_fail((v)->ir->context, (v)->ir->here, __VA_ARGS__)

static tw_expr *evaluate(vectoriser *v, tw_expr *expr);
static tw_expr *apply(vectoriser *v, tw_operator op, tw_expr *a, tw_expr *b);

static bool is_scalar(const vectoriser *v, const tw_expr *expr) { return !tw_axes_of(&v->steps, expr); }

/* ---- Arithmetic ---- */

static tw_expr *convert(vectoriser *v, tw_dtype dtype, tw_expr *value) {
    tw_ir *ir = v->ir;
    if (value->dtype == dtype || is_scalar(v, value))
        return tw_cast(ir, dtype, value);
    if (tw_is_integer(value->dtype) && tw_is_integer(dtype) && tw_bytes(dtype) == tw_bytes(value->dtype))
        return tw_bitcast(ir, dtype, value);
    if (value->dtype == TW_U16)
        return convert(v, dtype,
                       apply(v, TW_AND, convert(v, TW_I32, tw_bitcast(ir, TW_I16, value)), tw_index(ir, 0xffff)));
    if (tw_is_integer(value->dtype) && tw_is_integer(dtype) && tw_bytes(dtype) < tw_bytes(value->dtype)) {
        /* Wrapped first, the value passes through f32 exactly. */
        tw_expr *shift = tw_index(ir, 32 - 8 * (int64_t)tw_bytes(dtype));
        value = apply(v, TW_SHIFT_RIGHT, apply(v, TW_SHIFT_LEFT, convert(v, TW_I32, value), shift), shift);
        return tw_bitcast(ir, dtype, convert(v, tw_bytes(dtype) == 1 ? TW_I8 : TW_I16, convert(v, TW_F32, value)));
    }
    if (dtype == TW_U32 && tw_is_integer(value->dtype))
        return tw_bitcast(ir, dtype, convert(v, TW_I32, value));
    if (value->dtype == TW_F32 && dtype == TW_U16)
        return convert(v, dtype, convert(v, TW_I32, value));
    if (value->dtype == TW_F32 && tw_bytes(dtype) == 1)
        return convert(v, dtype, convert(v, TW_F16, convert(v, TW_I16, value)));
    for (int i = 0; i < TW_COUNT(conversions); i++)
        if (conversions[i].from == value->dtype && conversions[i].towards & OF(dtype))
            return convert(v, dtype, tw_instruct(&v->steps, conversions[i].to, conversions[i].name, 1, 1, &value));
    GIVE_UP(v, "no instruction converts %s to %s", tw_dtypes[value->dtype].long_name, tw_dtypes[dtype].long_name);
}

/* A small dividend that is not negative is divided exactly by multiplying and shifting. NULL for any other. */
static tw_expr *quotient(tw_ir *ir, tw_expr *a, const tw_expr *b) {
    tw_interval range = tw_bounds(a);
    if (b->op != TW_INT || b->integer < 1 || range.min < 0 || range.max > INT32_MAX || tw_bytes(a->dtype) > 4)
        return NULL;
    for (int shift = 0; shift < 31; shift++) {
        int64_t one = INT64_C(1) << shift, factor = tw_ceil_quotient(one, b->integer);
        if (factor * range.max <= INT32_MAX && (factor * b->integer - one) * range.max < one)
            return tw_cast(
                ir, a->dtype,
                tw_binary(ir, TW_SHIFT_RIGHT, tw_times(ir, tw_cast(ir, TW_I32, a), factor), tw_index(ir, shift)));
    }
    return NULL;
}

/* Takes the multiples of the divisor out of what all lanes share, so that a small dividend is left. NULL if none is. */
static tw_expr *divided(const vectoriser *v, const tw_expr *expr, bool rounds_down) {
    tw_ir *ir = v->ir;
    tw_expr *a = expr->args[0], *b = expr->args[1], *shared = tw_constant(ir, a->dtype, 0), *whole = quotient(ir, a, b);
    if (!whole && rounds_down && b->op == TW_INT && b->integer > 0 && a->dtype == TW_I32) {
        tw_affine all = tw_affine_of(ir, a), same = {.constant = all.constant}, own = {0};
        TW_EACH (term, all.terms)
            tw_add_term(ir, is_scalar(v, term->atom) ? &same : &own, term->atom, term->factor);
        shared = tw_affine_expr(ir, &same, TW_I32);
        a = tw_add(ir, tw_affine_expr(ir, &own, TW_I32), tw_binary(ir, TW_FLOOR_MOD, shared, b));
        whole = quotient(ir, a, b);
    }
    if (!whole)
        return NULL;
    return expr->op == TW_FLOOR_DIV || expr->op == TW_TRUNC_DIV
               ? tw_add(ir, whole, tw_binary(ir, TW_FLOOR_DIV, shared, b))
               : tw_sub(ir, a, tw_mul(ir, whole, b));
}

/* An i32 that is in the same order among others as the value is. */
static tw_expr *in_order(tw_ir *ir, tw_expr *value) {
    return tw_binary(ir, TW_XOR, tw_cast(ir, TW_I32, value), tw_index(ir, INT32_MIN));
}

/* The same value by way of other operators or types, or NULL. */
static tw_expr *restated(vectoriser *v, tw_expr *expr) {
    tw_ir *ir = v->ir;
    tw_dtype dtype = expr->dtype;
    tw_expr *a = expr->args[0], *b = expr->args[expr->count - 1];
    bool by_power_of_two = b->op == TW_INT && tw_is_power_of_two(b->integer);
    bool rounds_down = expr->op == TW_FLOOR_DIV || expr->op == TW_FLOOR_MOD || tw_bounds(a).min >= 0;
    if (dtype == TW_BF16 || (dtype == TW_F16 && expr->op >= TW_FLOOR))
        return tw_cast(ir, dtype,
                       tw_with_args(ir, expr, (tw_expr *[]){tw_cast(ir, TW_F32, a), tw_cast(ir, TW_F32, b)}));
    bool chooses = expr->op == TW_MIN || expr->op == TW_MAX;
    if (dtype == TW_I8 || dtype == TW_U8 || (dtype == TW_U16 && chooses))
        return tw_cast(ir, dtype,
                       tw_with_args(ir, expr, (tw_expr *[]){tw_cast(ir, TW_I32, a), tw_cast(ir, TW_I32, b)}));
    if (dtype == TW_U32 && chooses)
        return tw_cast(ir, dtype, in_order(ir, tw_binary(ir, expr->op, in_order(ir, a), in_order(ir, b))));
    if ((dtype == TW_U16 || dtype == TW_U32) && expr->op >= TW_ADD && expr->op <= TW_MUL) {
        tw_dtype twin = dtype == TW_U16 ? TW_I16 : TW_I32;
        return tw_cast(ir, dtype, tw_binary(ir, expr->op, tw_cast(ir, twin, a), tw_cast(ir, twin, b)));
    }
    switch (expr->op) {
    case TW_NEG: return tw_mul(ir, a, tw_constant(ir, dtype, -1));
    case TW_SUB: return is_scalar(v, b) ? tw_add(ir, a, tw_unary(ir, TW_NEG, b)) : NULL;
    case TW_ABS: return tw_is_signed(dtype) ? tw_binary(ir, TW_MAX, a, tw_unary(ir, TW_NEG, a)) : NULL;
    case TW_XOR: return tw_and(ir, tw_binary(ir, TW_OR, a, b), tw_unary(ir, TW_NOT, tw_and(ir, a, b)));
    case TW_FLOOR_DIV:
    case TW_TRUNC_DIV:
        return by_power_of_two && rounds_down
                   ? tw_binary(ir, TW_SHIFT_RIGHT, a, tw_integer(ir, dtype, tw_log2(b->integer)))
                   : divided(v, expr, rounds_down);
    case TW_FLOOR_MOD:
    case TW_TRUNC_MOD:
        return by_power_of_two && rounds_down ? tw_and(ir, a, tw_integer(ir, dtype, b->integer - 1))
                                              : divided(v, expr, rounds_down);
    default: return NULL;
    }
}

/* One operator on values. */
static tw_expr *apply(vectoriser *v, tw_operator op, tw_expr *a, tw_expr *b) {
    tw_dtype dtype = a->dtype;
    if (is_scalar(v, a) && (!b || is_scalar(v, b)))
        return b ? tw_binary(v->ir, op, a, b) : tw_unary(v->ir, op, a);
    if (b && instructions[op].commutes && is_scalar(v, a))
        return apply(v, op, b, a);
    bool with_scalar = b && instructions[op].with_scalar && is_scalar(v, b);
    const char *name = with_scalar ? instructions[op].with_scalar : instructions[op].name;
    if (!name || !(instructions[op].dtypes & OF(dtype)))
        GIVE_UP(v, "no instruction does this %s on %s", tw_operators[op].name, tw_dtypes[dtype].long_name);
    int count = b ? 2 : 1;
    return tw_instruct(&v->steps, dtype, name, count - with_scalar, count, (tw_expr *[]){a, b});
}

/* ---- Masks ---- */

static tw_expr *mask_of(vectoriser *v, tw_expr *condition) {
    tw_expr *value = evaluate(v, condition);
    return value->dtype == TW_BOOL ? tw_unary(v->ir, TW_NEG, tw_cast(v->ir, TW_I32, value)) : value;
}

static tw_expr *sign_mask(vectoriser *v, tw_expr *value) {
    return apply(v, TW_SHIFT_RIGHT, value, tw_index(v->ir, 31));
}

static tw_expr *compare_floats(vectoriser *v, const tw_expr *comparison, tw_expr *then, tw_expr *otherwise) {
    tw_expr *operands[] = {evaluate(v, tw_cast(v->ir, TW_F32, comparison->args[0])),
                           evaluate(v, tw_cast(v->ir, TW_F32, comparison->args[1])), tw_bitcast(v->ir, TW_F32, then),
                           tw_bitcast(v->ir, TW_F32, otherwise)};
    return tw_bitcast(v->ir, TW_I32, tw_instruct(&v->steps, TW_F32, instructions[comparison->op].name, 4, 4, operands));
}

static tw_expr *high_half(tw_ir *ir, tw_expr *value) {
    tw_dtype dtype = tw_is_signed(value->dtype) ? TW_I32 : TW_U32;
    if (value->op == TW_CAST && tw_is_integer(value->args[0]->dtype) && tw_bytes(value->args[0]->dtype) <= 4)
        return tw_is_signed(value->args[0]->dtype)
                   ? tw_cast(ir, dtype,
                             tw_binary(ir, TW_SHIFT_RIGHT, tw_cast(ir, TW_I32, value->args[0]), tw_index(ir, 31)))
                   : tw_integer(ir, dtype, 0);
    return tw_cast(ir, dtype, tw_binary(ir, TW_SHIFT_RIGHT, value, tw_integer(ir, value->dtype, 32)));
}

/* A comparison of 64-bit integers. */
static tw_expr *by_halves(tw_ir *ir, const tw_expr *expr) {
    tw_expr *a = high_half(ir, expr->args[0]), *b = high_half(ir, expr->args[1]);
    tw_expr *low = tw_binary(ir, expr->op, tw_cast(ir, TW_U32, expr->args[0]), tw_cast(ir, TW_U32, expr->args[1]));
    tw_expr *tied = tw_and(ir, tw_binary(ir, TW_EQ, a, b), low);
    return expr->op == TW_EQ ? tied
                             : tw_binary(ir, TW_OR, tw_binary(ir, expr->op == TW_NE ? TW_NE : TW_LT, a, b), tied);
}

static bool is_nan_test(const tw_expr *expr) {
    return expr->op == TW_NE && tw_is_float(expr->args[0]->dtype) && tw_same(expr->args[0], expr->args[1]);
}

static tw_expr *compare(vectoriser *v, tw_expr *expr) {
    tw_ir *ir = v->ir;
    tw_expr *a = expr->args[0], *b = expr->args[1];
    /* Only a NaN's bits carry into the sign. That needs none of the barriers that a comparison of floats does. */
    if (is_nan_test(expr)) {
        tw_expr *size = tw_bitcast(ir, TW_I32, evaluate(v, tw_unary(ir, TW_ABS, tw_cast(ir, TW_F32, a))));
        return sign_mask(v, apply(v, TW_ADD, size, tw_index(ir, 0x7fffff)));
    }
    if (tw_is_float(a->dtype))
        return compare_floats(v, expr, tw_index(ir, -1), tw_index(ir, 0));
    if (tw_bytes(a->dtype) > 4)
        return mask_of(v, by_halves(ir, expr));
    bool is_unsigned = a->dtype == TW_U32 && expr->op >= TW_LT;
    a = is_unsigned ? in_order(ir, a) : tw_cast(ir, TW_I32, a);
    b = is_unsigned ? in_order(ir, b) : tw_cast(ir, TW_I32, b);
    /* The difference of two indices does not overflow, so its sign is the answer. */
    if (expr->op >= TW_LT && !expr->reads_memory && !tw_may_wrap(tw_sub(ir, a, b)))
        return sign_mask(v, evaluate(v, tw_sub(ir, a, tw_plus(ir, b, expr->op == TW_LE))));
    /* a < b if the smaller is not b, and a <= b if it is a. */
    tw_expr *smaller = tw_binary(ir, TW_MIN, a, b);
    tw_expr *gap = evaluate(v, expr->op >= TW_LT ? tw_sub(ir, smaller, expr->op == TW_LT ? b : a) : tw_sub(ir, a, b));
    tw_expr *differs = sign_mask(v, apply(v, TW_OR, gap, apply(v, TW_MUL, gap, tw_index(ir, -1))));
    return expr->op == TW_NE || expr->op == TW_LT ? differs : apply(v, TW_NOT, differs, NULL);
}

static tw_expr *guess(vectoriser *v, tw_expr *expr) {
    v->guesses++;
    tw_expr *value = expr->dtype == TW_BOOL ? mask_of(v, expr) : evaluate(v, expr);
    v->guesses--;
    return value;
}

static tw_expr *merge(vectoriser *v, tw_expr *expr) {
    tw_ir *ir = v->ir;
    tw_dtype dtype = expr->dtype == TW_BOOL ? TW_I32 : expr->dtype, wide = tw_bytes(dtype) < 4 ? TW_F32 : dtype;
    tw_expr *condition = expr->args[0], *sides[2];
    if (tw_bytes(dtype) > 4)
        GIVE_UP(v, "no instruction chooses between values of %s", tw_dtypes[dtype].long_name);
    for (int i = 0; i < 2; i++) {
        sides[i] = convert(v, wide, guess(v, expr->args[1 + i]));
        sides[i] = tw_is_zero(sides[i]) ? tw_index(ir, 0) : tw_bitcast(ir, TW_I32, sides[i]);
    }
    tw_expr *bits;
    if (tw_operators[condition->op].compares && tw_is_float(condition->args[0]->dtype) && !is_nan_test(condition) &&
        tw_axes_of(&v->steps, condition) == tw_axes_of(&v->steps, expr)) {
        bits = compare_floats(v, condition, sides[0], sides[1]);
    } else {
        tw_expr *mask = mask_of(v, condition);
        bits = tw_is_zero(sides[0]) ? NULL : apply(v, TW_AND, sides[0], mask);
        if (!tw_is_zero(sides[1]) || !bits) {
            tw_expr *rest = apply(v, TW_AND, apply(v, TW_NOT, mask, NULL), sides[1]);
            bits = bits ? apply(v, TW_OR, bits, rest) : rest;
        }
    }
    return convert(v, dtype, tw_bitcast(ir, wide, bits));
}

/* ---- Expressions ---- */

/* The value of type `dtype` that starts `skip` bytes into each element. */
static tw_expr *gather(vectoriser *v, tw_expr *expr, tw_dtype dtype, int skip) {
    tw_ir *ir = v->ir;
    tw_buffer *buffer = expr->buffer;
    if (buffer->space != TW_UB)
        GIVE_UP(v, "it reads elements of '%s' that no transfer can fetch together", buffer->name);
    if (tw_bytes(dtype) > 4)
        GIVE_UP(v, "no instruction takes %s", tw_dtypes[dtype].long_name);
    if (tw_bytes(dtype) == 1)
        GIVE_UP(v, "it gathers single bytes from '%s'", buffer->name);
    tw_expr *offset = tw_index(ir, skip);
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_expr *index = expr->args[axis]->reads_memory ? expr->args[axis] : tw_simplify(ir, expr->args[axis]);
        offset = tw_add(ir, offset, tw_times(ir, index, tw_distance(buffer, axis, 1) * tw_bytes(expr->dtype)));
    }
    if (is_scalar(v, offset))
        GIVE_UP(v, "it reads one element of '%s' in every lane", buffer->name);
    return tw_gather(&v->steps, dtype, expr, evaluate(v, offset));
}

static tw_expr *load(vectoriser *v, tw_expr *expr) {
    bool is_direct = expr->buffer->space == TW_UB && tw_bytes(expr->dtype) <= 4 && tw_is_direct(&v->steps, expr);
    return is_direct ? expr : gather(v, expr, expr->dtype, 0);
}

/* The low half of a 64-bit integer, if it can be had without the other. */
static tw_expr *low_half(vectoriser *v, tw_expr *value) {
    tw_ir *ir = v->ir;
    tw_operator op = value->op;
    bool is_high = op == TW_SHIFT_RIGHT && tw_is_constant(value->args[1], 32);
    tw_expr *element = is_high ? value->args[0] : value;
    if (element->op == TW_LOAD && (!v->guesses || tw_is_harmless_step(ir, element)))
        return gather(v, element, TW_I32, is_high ? tw_bytes(TW_I32) : 0);
    if (op == TW_CAST && !tw_is_float(value->args[0]->dtype))
        return evaluate(v, tw_cast(ir, TW_I32, value->args[0]));
    if (op != TW_ADD && op != TW_SUB && op != TW_MUL && op != TW_AND && op != TW_OR && op != TW_XOR)
        GIVE_UP(v, "no instruction takes %s", tw_dtypes[value->dtype].long_name);
    return evaluate(v, tw_binary(ir, op, tw_cast(ir, TW_I32, value->args[0]), tw_cast(ir, TW_I32, value->args[1])));
}

static tw_expr *count_up(vectoriser *v, tw_expr *index) {
    int64_t extent = v->steps.loop->args[index->var == v->steps.lane ? v->steps.loop->var_count - 1 : 0]->integer;
    if (index->dtype != TW_I32)
        GIVE_UP(v, "no instruction takes %s", tw_dtypes[index->dtype].long_name);
    v->ramp.length = tw_larger(v->ramp.length, extent);
    return tw_load(v->ir, v->ramp.buffer, &index);
}

/* Adds up the terms of an index from the lowest rank to the highest, so that few additions take the whole tile. */
static tw_expr *add_up(vectoriser *v, tw_expr *index) {
    tw_affine all = tw_affine_of(v->ir, index), scalars = {.constant = all.constant};
    TW_EACH (term, all.terms)
        if (is_scalar(v, term->atom))
            tw_add_term(v->ir, &scalars, term->atom, term->factor);
    tw_expr *sum = evaluate(v, tw_affine_expr(v->ir, &scalars, TW_I32));
    for (int axes = TW_ON_LANES; axes <= (TW_ON_LANES | TW_ON_ROWS); axes++)
        TW_EACH (term, all.terms) {
            if (tw_axes_of(&v->steps, term->atom) != axes)
                continue;
            bool subtracts = term->factor < 0 && !is_scalar(v, sum);
            tw_expr *part = evaluate(v, tw_times(v->ir, term->atom, subtracts ? -term->factor : term->factor));
            sum = tw_is_constant(sum, 0) ? part : apply(v, subtracts ? TW_SUB : TW_ADD, sum, part);
        }
    return sum;
}

static tw_expr *cast(vectoriser *v, tw_dtype dtype, tw_expr *from) {
    tw_ir *ir = v->ir;
    if (dtype == TW_BOOL)
        return compare(v, tw_binary(ir, TW_NE, from, tw_constant(ir, from->dtype, 0)));
    if (from->dtype == TW_BOOL)
        return merge(v, tw_select(ir, from, tw_constant(ir, dtype, 1), tw_constant(ir, dtype, 0)));
    if (tw_bytes(from->dtype) > 4 && tw_is_integer(dtype) && tw_bytes(dtype) <= 4 && !is_scalar(v, from))
        return convert(v, dtype, low_half(v, from));
    return convert(v, dtype, evaluate(v, from));
}

static tw_expr *compute(vectoriser *v, tw_expr *expr) {
    tw_ir *ir = v->ir;
    switch (expr->op) {
    case TW_VAR: return count_up(v, expr);
    case TW_LOAD:
        if (expr->dtype != TW_BOOL)
            return load(v, expr);
        return apply(v, TW_MUL, convert(v, TW_I32, tw_bitcast(ir, TW_U8, load(v, expr))), tw_index(ir, -1));
    case TW_PRIMITIVE: return expr->args[0]; /* the mask marker */
    case TW_CAST: return cast(v, expr->dtype, expr->args[0]);
    case TW_BITCAST: return tw_bitcast(ir, expr->dtype, evaluate(v, expr->args[0]));
    case TW_SELECT: return merge(v, expr);
    default: break;
    }
    if (tw_operators[expr->op].compares)
        return compare(v, expr);
    if ((expr->op == TW_ADD || expr->op == TW_SUB) && expr->dtype == TW_I32 && tw_is_polynomial(expr) &&
        !tw_may_wrap(expr))
        return add_up(v, expr);
    tw_expr *other = restated(v, expr);
    if (other)
        return evaluate(v, other);
    if (expr->dtype == TW_BOOL) {
        tw_expr *first = mask_of(v, expr->args[0]);
        return apply(v, expr->op, first, expr->count > 1 ? guess(v, expr->args[1]) : NULL);
    }
    tw_expr *first = evaluate(v, expr->args[0]);
    return apply(v, expr->op, first, expr->count > 1 ? evaluate(v, expr->args[1]) : NULL);
}

static void check_scalar(vectoriser *v, const tw_expr *expr) {
    if (expr->op == TW_LOAD)
        GIVE_UP(v, "every lane reads one element of '%s', which may change or not be there", expr->buffer->name);
    if (v->guesses && !tw_is_harmless_step(v->ir, expr))
        GIVE_UP(v, "a condition guards a division");
    for (int i = 0; i < expr->count; i++)
        check_scalar(v, expr->args[i]);
}

/* Lanes whose condition is false read some element that exists. */
static tw_expr *kept_inside(tw_ir *ir, tw_expr *load) {
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < load->count; axis++) {
        tw_expr *index = load->args[axis], *last = tw_plus(ir, load->buffer->shape[axis], -1);
        if (tw_bounds(index).min < 0)
            index = tw_binary(ir, TW_MAX, index, tw_constant(ir, index->dtype, 0));
        if (!tw_prove(ir, tw_binary(ir, TW_LE, index, last)))
            index = tw_binary(ir, TW_MIN, index, last);
        indices[axis] = index;
    }
    return tw_with_args(ir, load, indices);
}

static tw_expr *evaluate(vectoriser *v, tw_expr *expr) {
    if (is_scalar(v, expr)) {
        check_scalar(v, expr);
        return expr;
    }
    TW_EACH (known, v->known)
        if (tw_same(known->expr, expr))
            return known->value;
    bool is_guarded = v->guesses && expr->op == TW_LOAD && expr->buffer != v->ramp.buffer;
    tw_expr *value = compute(v, is_guarded && !tw_is_harmless_step(v->ir, expr) ? kept_inside(v->ir, expr) : expr);
    TW_PUSH(v->ir->context, v->known, (tw_known){expr, value});
    return value;
}

/* ---- Statements ---- */

static tw_known *binding_of(vectoriser *v, const tw_expr *name) {
    TW_EACH (binding, v->bindings)
        if (tw_same(binding->expr, name))
            return binding;
    return NULL;
}

static tw_expr *look_up(tw_ir *ir, tw_expr *expr, void *v) {
    (void)ir;
    const tw_known *binding = expr->op == TW_VAR || expr->op == TW_LOAD ? binding_of(v, expr) : NULL;
    return binding ? binding->value : expr;
}

/* An expression for the value that `expr` has now, whatever is stored later. */
static tw_expr *snapshot(vectoriser *v, tw_expr *expr) {
    if (!expr->reads_memory && (expr->dtype == TW_BOOL || is_scalar(v, expr)))
        return expr;
    tw_expr *value = evaluate(v, expr);
    const tw_buffer *buffer = tw_without_bitcasts(value)->buffer;
    if (!is_scalar(v, value) && buffer->id < v->steps.first_temporary &&
        tw_mode_of(v->ir, (tw_stmt *)v->steps.loop, buffer) & TW_WRITES)
        value = tw_bytes(value->dtype) == 1 ? convert(v, value->dtype, convert(v, TW_F16, value))
                                            : tw_assign(&v->steps, NULL, value);
    return value->dtype == expr->dtype ? value : tw_primitive(v->ir, TW_BOOL, mask_marker, 1, &value);
}

static bool is_output(const vectoriser *v, const tw_buffer *buffer) {
    TW_EACH (output, v->staging->outputs)
        if (*output == buffer)
            return true;
    return false;
}

static void store(vectoriser *v, tw_expr *to, tw_expr *expr, tw_expr *condition) {
    tw_ir *ir = v->ir;
    int axes = v->steps.row ? TW_ON_LANES | TW_ON_ROWS : TW_ON_LANES;
    if (to->buffer->space != TW_UB)
        GIVE_UP(v, "it writes elements of '%s' that no transfer can store together", to->buffer->name);
    if (tw_axes_of(&v->steps, to) != axes || !tw_is_direct(&v->steps, to) || tw_bytes(to->dtype) > 4)
        GIVE_UP(v, "it does not write '%s' in rows of up to 32-bit elements that start on 32 bytes", to->buffer->name);
    if (!is_output(v, to->buffer))
        expr = tw_select(ir, condition, expr, to);
    if (tw_bytes(to->dtype) > 1) {
        tw_assign(&v->steps, to, evaluate(v, expr));
    } else {
        /* Only conversions write bytes, and those do not broadcast. */
        tw_expr *wide = evaluate(v, tw_cast(ir, TW_F16, expr));
        tw_expr *whole = tw_assign(&v->steps, tw_new_temporary(&v->steps, TW_F16, axes), wide);
        convert(v, to->dtype == TW_I8 ? TW_I8 : TW_U8, whole);
        v->steps.steps.items[v->steps.steps.count - 1].to = to;
    }
    v->known.count = v->steps.spreads.count = 0;
}

static void run_block(vectoriser *v, const tw_stmt *block, tw_expr *condition) {
    tw_ir *ir = v->ir;
    for (const tw_stmt *stmt = block; stmt; stmt = stmt->next) {
        ir->here = stmt->position;
        tw_expr *expr = stmt->arg_count ? tw_rewrite(ir, stmt->args[0], look_up, v) : NULL;
        tw_expr *element = stmt->region_count ? tw_load(ir, stmt->regions[0].buffer, stmt->regions[0].start) : NULL;
        tw_known *own = element ? binding_of(v, element) : NULL;
        if (stmt->op == TW_LET) {
            tw_expr *value = snapshot(v, expr);
            TW_PUSH(ir->context, v->bindings, (tw_known){tw_use(ir, stmt->vars[0]), value});
        } else if (stmt->op == TW_ALLOC && !element->count) {
            TW_PUSH(ir->context, v->bindings, (tw_known){element, tw_constant(ir, element->dtype, 0)});
        } else if (stmt->op == TW_STORE && own) {
            own->value = snapshot(v, tw_select(ir, condition, expr, own->value));
        } else if (stmt->op == TW_STORE) {
            store(v, tw_rewrite(ir, element, look_up, v), expr, condition);
        } else if (stmt->op == TW_IF) {
            expr = snapshot(v, expr);
            v->guesses++;
            run_block(v, stmt->body, tw_and(ir, condition, expr));
            run_block(v, stmt->otherwise, tw_and(ir, condition, tw_unary(ir, TW_NOT, expr)));
            v->guesses--;
        } else {
            GIVE_UP(v, "no instruction does this %s lane by lane", tw_ops[stmt->op].name);
        }
    }
}

static void run(void *data) {
    vectoriser *v = data;
    run_block(v, v->steps.loop->body, tw_bool(v->ir, true));
    v->tasks = tw_finish_steps(&v->steps);
}

bool tw_vectorise(tw_ir *ir, const tw_stmt *loop, const tw_staging *staging, tw_ramp *ramp, tw_block *out,
                  const char **reason) {
    if (!ramp->buffer) {
        ramp->buffer = tw_new_buffer(ir, "ramp", TW_UB, TW_I32, 1, (int64_t[]){TW_REPEAT_BYTES});
        tw_lay_out_rows(ir, ramp->buffer);
    }
    tw_steps steps = {ir, loop, loop->var_count > 1 ? loop->vars[0] : NULL, loop->vars[loop->var_count - 1],
                      ir->buffers.count};
    vectoriser v = {steps, ir, staging, *ramp};
    if (!tw_try(ir->context, run, &v)) {
        *reason = tw_format(ir->context, "%s", ir->context->error.cause);
        return false;
    }
    *ramp = v.ramp;
    tw_emit(out, v.tasks);
    return true;
}
