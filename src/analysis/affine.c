/* Affine forms and the simplifier built on them. Most of the work is on digits, (x // weight) % radix, because layouts
 * take thread numbers apart and put addresses together. With lane in 0..31 and j in 0..1:
 *
 *     (lane // 4 + j * 8) // 8 % 2  =>  j          lane // 4 * 4 + lane % 4  =>  lane */
#include "analysis/index.h"

#include "base/integer.h"

#include <stdlib.h>

/* Factors stay this small, so that no product of two overflows. */
#define LARGEST_FACTOR (INT64_C(1) << 61)
enum { DEEPEST_POLYNOMIAL = 12 };

static bool is_index(const tw_expr *expr) { return expr->dtype == TW_I32 || expr->dtype == TW_I64; }

bool tw_is_polynomial(const tw_expr *expr) {
    bool is_ring = expr->op == TW_ADD || expr->op == TW_SUB || expr->op == TW_MUL || expr->op == TW_NEG ||
                   (expr->op == TW_CAST && expr->dtype == TW_I64) || expr->op == TW_INT || expr->op == TW_VAR;
    if (!is_ring || !is_index(expr) || expr->depth > DEEPEST_POLYNOMIAL)
        return false;
    for (int i = 0; i < expr->count; i++)
        if (!tw_is_polynomial(expr->args[i]))
            return false;
    return true;
}

static int64_t checked(tw_ir *ir, int64_t value) {
    if (value > LARGEST_FACTOR || value < -LARGEST_FACTOR)
        tw_fail(ir->context, ir->here, "this index arithmetic does not fit in 64 bits");
    return value;
}

void tw_add_term(tw_ir *ir, tw_affine *sum, tw_expr *atom, int64_t factor) {
    TW_EACH (term, sum->terms)
        if (tw_same(term->atom, atom)) {
            term->factor = checked(ir, term->factor + factor);
            if (term->factor == 0)
                *term = sum->terms.items[--sum->terms.count];
            return;
        }
    if (factor)
        TW_PUSH(ir->context, sum->terms, (tw_term){atom, factor});
}

static void add_constant(tw_ir *ir, tw_affine *sum, int64_t value, int64_t factor) {
    sum->constant = checked(ir, sum->constant + checked(ir, tw_saturating_multiply(value, factor)));
}

void tw_add_affine(tw_ir *ir, tw_affine *sum, const tw_affine *part, int64_t factor) {
    add_constant(ir, sum, part->constant, factor);
    TW_EACH (term, part->terms)
        tw_add_term(ir, sum, term->atom, checked(ir, tw_saturating_multiply(term->factor, factor)));
}

static bool has_positive_divisor(const tw_expr *expr, tw_operator op) {
    return expr->op == op && expr->args[1]->op == TW_INT && expr->args[1]->integer > 0 &&
           expr->args[1]->integer <= LARGEST_FACTOR;
}

tw_digit_view tw_as_digit(tw_expr *atom) {
    tw_digit_view digit = {atom, 1, 0};
    if (has_positive_divisor(digit.of, TW_FLOOR_MOD))
        digit = (tw_digit_view){digit.of->args[0], 1, digit.of->args[1]->integer};
    if (has_positive_divisor(digit.of, TW_FLOOR_DIV))
        digit = (tw_digit_view){digit.of->args[0], digit.of->args[1]->integer, digit.radix};
    return digit;
}

static tw_dtype type_of(const tw_affine *affine) {
    tw_interval bounds = tw_affine_bounds(affine);
    bool is_wide = (bounds.max > INT32_MAX && !tw_is_infinite(bounds.max)) ||
                   (bounds.min < INT32_MIN && !tw_is_infinite(bounds.min));
    TW_EACH (term, affine->terms)
        is_wide |= term->atom->dtype == TW_I64;
    return is_wide ? TW_I64 : TW_I32;
}

static tw_affine divide(tw_ir *ir, tw_affine value, int64_t divisor, tw_dtype dtype, bool wants_remainder);

/* Tries value = unit * high + low, with 0 <= low < unit and unit dividing the divisor, for the largest such unit. */
static bool divide_in_units(tw_ir *ir, const tw_affine *value, int64_t divisor, tw_dtype dtype, bool wants_remainder,
                            tw_affine *result) {
    int64_t best = 1;
    tw_affine best_high = {0}, best_low = {0};
    TW_EACH (candidate, value->terms) {
        int64_t unit = tw_gcd(candidate->factor, divisor);
        if (unit <= best)
            continue;
        tw_affine high = {.constant = tw_floor_quotient(value->constant, unit)};
        tw_affine low = {.constant = tw_floor_remainder(value->constant, unit)};
        TW_EACH (term, value->terms) {
            bool is_high = term->factor % unit == 0;
            tw_add_term(ir, is_high ? &high : &low, term->atom, is_high ? term->factor / unit : term->factor);
        }
        tw_interval bounds = tw_affine_bounds(&low);
        if (bounds.min >= 0 && bounds.max < unit) {
            best = unit;
            best_high = high;
            best_low = low;
        }
    }
    if (best == 1)
        return false;
    tw_affine part = divide(ir, best_high, divisor / best, dtype, wants_remainder);
    tw_add_affine(ir, result, &part, wants_remainder ? best : 1);
    if (wants_remainder)
        tw_add_affine(ir, result, &best_low, 1);
    return true;
}

/* A digit of a digit is a digit. */
static bool divide_digit(tw_ir *ir, tw_expr *atom, int64_t divisor, bool wants_remainder, tw_affine *result) {
    tw_digit_view digit = tw_as_digit(atom);
    if (digit.radix % divisor != 0 || digit.of == atom || (wants_remainder && !digit.radix) || tw_may_wrap(digit.of))
        return false;
    int64_t weight = wants_remainder ? digit.weight : checked(ir, tw_saturating_multiply(digit.weight, divisor));
    int64_t radix = wants_remainder ? divisor : digit.radix / divisor;
    tw_affine part = divide(ir, tw_affine_of(ir, digit.of), weight, digit.of->dtype, false);
    if (radix)
        part = divide(ir, part, radix, digit.of->dtype, true);
    tw_add_affine(ir, result, &part, 1);
    return true;
}

static tw_affine divide(tw_ir *ir, tw_affine value, int64_t divisor, tw_dtype dtype, bool wants_remainder) {
    tw_affine result = {0}, rest = {.constant = tw_floor_remainder(value.constant, divisor)};
    if (!wants_remainder)
        result.constant = tw_floor_quotient(value.constant, divisor);
    TW_EACH (term, value.terms) {
        int64_t step = tw_saturating_multiply(term->factor, tw_divisor(term->atom));
        bool is_multiple = !tw_is_infinite(step) && step % divisor == 0;
        if (term->factor % divisor == 0 && !wants_remainder)
            tw_add_term(ir, &result, term->atom, term->factor / divisor);
        else if (term->factor % divisor != 0 && !(is_multiple && wants_remainder))
            tw_add_term(ir, &rest, term->atom, term->factor);
    }
    tw_interval bounds = tw_affine_bounds(&rest);
    int64_t bucket = tw_floor_quotient(bounds.min, divisor);
    if (!tw_is_infinite(bounds.min) && bucket == tw_floor_quotient(bounds.max, divisor)) {
        add_constant(ir, &result, bucket, wants_remainder ? -divisor : 1);
        tw_add_affine(ir, &result, &rest, wants_remainder);
        return result;
    }
    bool is_lone = rest.terms.count == 1 && rest.terms.items[0].factor == 1 && rest.constant == 0;
    if (is_lone ? divide_digit(ir, rest.terms.items[0].atom, divisor, wants_remainder, &result)
                : divide_in_units(ir, &rest, divisor, dtype, wants_remainder, &result))
        return result;
    /* A lone i32 keeps its type, so that its digits compare equal wherever they appear. A sum widens if it must. */
    tw_expr *dividend = tw_affine_expr(ir, &rest, is_lone || dtype == TW_I32 ? type_of(&rest) : dtype);
    tw_add_term(ir, &result, wants_remainder ? tw_modulo(ir, dividend, divisor) : tw_over(ir, dividend, divisor), 1);
    return result;
}

static void accumulate(tw_ir *ir, tw_affine *sum, tw_expr *expr, int64_t factor);

/* The factors of a hash would outgrow any type, so its products are not multiplied out. */
static bool can_scale(const tw_affine *affine, int64_t scale, tw_dtype dtype) {
    int64_t largest = llabs(affine->constant);
    TW_EACH (term, affine->terms)
        largest = tw_larger(largest, llabs(term->factor));
    return tw_saturating_multiply(largest, llabs(scale)) <= (dtype == TW_I32 ? INT32_MAX : LARGEST_FACTOR >> 8);
}

static void accumulate_product(tw_ir *ir, tw_affine *sum, tw_expr *expr, int64_t factor) {
    tw_affine a = tw_affine_of(ir, expr->args[0]), b = tw_affine_of(ir, expr->args[1]);
    const tw_affine *varying = a.terms.count ? &a : &b, *scale = a.terms.count ? &b : &a;
    if (!scale->terms.count && can_scale(varying, scale->constant, expr->dtype)) {
        tw_add_affine(ir, sum, varying, checked(ir, tw_saturating_multiply(scale->constant, factor)));
        return;
    }
    tw_add_term(ir, sum, tw_mul(ir, tw_affine_expr(ir, &a, expr->dtype), tw_affine_expr(ir, &b, expr->dtype)), factor);
}

static void accumulate_atom(tw_ir *ir, tw_affine *sum, tw_expr *expr, int64_t factor) {
    tw_expr *atom = expr;
    if (expr->count && (expr->op != TW_CAST || is_index(expr->args[0]))) {
        tw_expr **args = TW_NEW_ARRAY(ir->context, tw_expr *, expr->count);
        for (int i = 0; i < expr->count; i++)
            args[i] = tw_simplify(ir, expr->args[i]);
        atom = tw_with_args(ir, expr, args);
    }
    bool is_new = atom->op != expr->op;
    for (int side = 0; side < 2 && !is_new && (atom->op == TW_MIN || atom->op == TW_MAX); side++)
        if ((is_new = tw_prove(ir, tw_binary(ir, TW_LE, atom->args[side], atom->args[!side]))))
            atom = atom->args[atom->op == TW_MIN ? side : !side];
    tw_interval bounds = tw_bounds(atom);
    if (bounds.min == bounds.max && !tw_is_infinite(bounds.min))
        add_constant(ir, sum, bounds.min, factor);
    else if (is_new && !tw_may_wrap(atom))
        accumulate(ir, sum, atom, factor);
    else
        tw_add_term(ir, sum, atom, factor);
}

static void accumulate(tw_ir *ir, tw_affine *sum, tw_expr *expr, int64_t factor) {
    bool truncates_like_floor =
        (has_positive_divisor(expr, TW_TRUNC_DIV) || has_positive_divisor(expr, TW_TRUNC_MOD)) &&
        tw_bounds(expr->args[0]).min >= 0;
    if (!is_index(expr)) {
        tw_add_term(ir, sum, tw_cast(ir, expr->dtype == TW_U32 || expr->dtype == TW_U64 ? TW_I64 : TW_I32, expr),
                    factor);
    } else if (expr->op == TW_INT && !tw_is_infinite(tw_saturating_multiply(expr->integer, 4))) {
        add_constant(ir, sum, expr->integer, factor);
    } else if (expr->op == TW_VAR && expr->var->definition && tw_is_polynomial(expr->var->definition)) {
        accumulate(ir, sum, expr->var->definition, factor);
    } else if (expr->op == TW_ADD || expr->op == TW_SUB) {
        accumulate(ir, sum, expr->args[0], factor);
        accumulate(ir, sum, expr->args[1], expr->op == TW_ADD ? factor : -factor);
    } else if (expr->op == TW_NEG) {
        accumulate(ir, sum, expr->args[0], -factor);
    } else if (expr->op == TW_CAST && expr->args[0]->dtype == TW_I32 && !tw_may_wrap(expr->args[0])) {
        accumulate(ir, sum, expr->args[0], factor);
    } else if (expr->op == TW_MUL) {
        accumulate_product(ir, sum, expr, factor);
    } else if ((has_positive_divisor(expr, TW_FLOOR_DIV) || has_positive_divisor(expr, TW_FLOOR_MOD) ||
                truncates_like_floor) &&
               !tw_may_wrap(expr->args[0])) {
        bool wants_remainder = expr->op == TW_FLOOR_MOD || expr->op == TW_TRUNC_MOD;
        tw_affine part =
            divide(ir, tw_affine_of(ir, expr->args[0]), expr->args[1]->integer, expr->dtype, wants_remainder);
        tw_add_affine(ir, sum, &part, factor);
    } else if (expr->op == TW_INT) {
        tw_add_term(ir, sum, expr, factor);
    } else {
        accumulate_atom(ir, sum, expr, factor);
    }
}

/* Joins one pair of neighbouring digits of the same number. */
static bool join_digits(tw_ir *ir, tw_affine *sum) {
    TW_EACH (low, sum->terms) {
        tw_digit_view a = tw_as_digit(low->atom);
        if (!a.radix)
            continue;
        TW_EACH (high, sum->terms) {
            tw_digit_view b = tw_as_digit(high->atom);
            if (high == low || high->factor != tw_saturating_multiply(low->factor, a.radix) ||
                b.weight != tw_saturating_multiply(a.weight, a.radix) || !tw_same(a.of, b.of) ||
                tw_saturating_multiply(a.radix, b.radix) > LARGEST_FACTOR)
                continue;
            tw_term parts[] = {*low, *high};
            tw_expr *joined = tw_over(ir, a.of, a.weight);
            for (int i = 0; i < 2; i++)
                tw_add_term(ir, sum, parts[i].atom, -parts[i].factor);
            accumulate(ir, sum, b.radix ? tw_modulo(ir, joined, a.radix * b.radix) : joined, parts[0].factor);
            return true;
        }
    }
    return false;
}

static bool comes_before(const tw_term *a, const tw_term *b) {
    if (a->factor != b->factor)
        return a->factor > b->factor;
    return a->atom->hash < b->atom->hash;
}

tw_affine tw_affine_of(tw_ir *ir, tw_expr *expr) {
    tw_affine sum = {0};
    accumulate(ir, &sum, expr, 1);
    for (int joins = sum.terms.count; joins > 1 && join_digits(ir, &sum);)
        joins--;
    return sum;
}

tw_expr *tw_affine_expr(tw_ir *ir, const tw_affine *affine, tw_dtype dtype) {
    /* Sorted, so that equal sums give equal trees. */
    tw_term *terms = TW_NEW_ARRAY(ir->context, tw_term, affine->terms.count);
    tw_dtype wide = dtype;
    for (int i = 0; i < affine->terms.count; i++) {
        int at = i;
        for (; at > 0 && comes_before(&affine->terms.items[i], &terms[at - 1]); at--)
            terms[at] = terms[at - 1];
        terms[at] = affine->terms.items[i];
        if (terms[at].atom->dtype == TW_I64)
            wide = TW_I64;
    }
    bool leads_with_constant = !affine->terms.count || terms[0].factor < 0;
    tw_expr *sum = tw_cast(ir, wide, tw_index(ir, leads_with_constant ? affine->constant : 0));
    for (int i = 0; i < affine->terms.count; i++) {
        int64_t factor = terms[i].factor;
        tw_expr *term = tw_times(ir, tw_cast(ir, wide, terms[i].atom), factor < 0 ? -factor : factor);
        sum = tw_binary(ir, factor < 0 ? TW_SUB : TW_ADD, sum, term);
    }
    return tw_cast(ir, dtype, tw_plus(ir, sum, leads_with_constant ? 0 : affine->constant));
}

tw_expr *tw_simplify(tw_ir *ir, tw_expr *expr) {
    if (is_index(expr)) {
        tw_affine affine = tw_affine_of(ir, expr);
        return tw_affine_expr(ir, &affine, expr->dtype);
    }
    if (expr->dtype != TW_BOOL || expr->op == TW_INT)
        return expr;
    if (expr->op == TW_AND || expr->op == TW_OR)
        return tw_binary(ir, expr->op, tw_simplify(ir, expr->args[0]), tw_simplify(ir, expr->args[1]));
    if (expr->op == TW_NOT)
        return tw_unary(ir, TW_NOT, tw_simplify(ir, expr->args[0]));
    if (tw_prove(ir, expr))
        return tw_bool(ir, true);
    if (tw_prove(ir, tw_unary(ir, TW_NOT, expr)))
        return tw_bool(ir, false);
    if (tw_operators[expr->op].compares && is_index(expr->args[0]))
        return tw_binary(ir, expr->op, tw_simplify(ir, expr->args[0]), tw_simplify(ir, expr->args[1]));
    return expr;
}
