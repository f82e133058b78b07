/* Addresses multiply run-time strides by run-time indices, which an affine form keeps as atoms. Multiplied out, with
 * the factors of each product in one order, equal terms cancel and a stride can be divided out:
 *
 *     (first + axis0) * pitch + k * 64    =    first * pitch  +  axis0 * pitch  +  64 k */
#include "triton/triton.h"

#include "base/integer.h"

#include <stdlib.h>

enum { MOST_FACTORS = 8, MOST_TERMS = 64, MOST_STEPS = 4000, LARGEST_EXPANSION = 400, DEEPEST_PROOF = 8 };
#define LARGEST_COEFFICIENT (INT64_C(1) << 50)

typedef struct {
    int count;
    tw_expr *items[2 * MOST_FACTORS];
} factors;

/* A product here is made by from_factors. One that could not be multiplied out hides behind a cast. */
static void add_factors(factors *list, tw_expr *atom) {
    if (atom && atom->op == TW_MUL) {
        add_factors(list, atom->args[0]);
        add_factors(list, atom->args[1]);
    } else if (atom && list->count < TW_COUNT(list->items)) {
        bool is_widened = atom->op == TW_CAST && atom->dtype == TW_I64 && atom->args[0]->dtype == TW_I32;
        if (is_widened)
            add_factors(list, atom->args[0]);
        else
            list->items[list->count++] = atom;
    }
}

static void add_monomial(tw_triton *t, tw_affine *sum, factors *list, int64_t coefficient) {
    tw_expr *product = NULL;
    for (int done = 0; done < list->count; done++) {
        for (int i = done + 1; i < list->count; i++)
            if (list->items[i]->hash < list->items[done]->hash) {
                tw_expr *first = list->items[i];
                list->items[i] = list->items[done];
                list->items[done] = first;
            }
        product = product ? tw_mul(t->ir, product, list->items[done]) : list->items[done];
    }
    if (product)
        tw_add_term(t->ir, sum, product, coefficient);
    else
        sum->constant += coefficient;
}

/* The constant is the last term, and has no atom. */
static tw_term term_of(const tw_affine *sum, int i) {
    return i < sum->terms.count ? sum->terms.items[i] : (tw_term){NULL, sum->constant};
}

tw_affine tw_product(tw_triton *t, const tw_affine *a, const tw_affine *b) {
    tw_affine result = {0};
    for (int i = 0; i <= a->terms.count; i++)
        for (int j = 0; j <= b->terms.count; j++) {
            factors list = {0};
            add_factors(&list, term_of(a, i).atom);
            add_factors(&list, term_of(b, j).atom);
            add_monomial(t, &result, &list, tw_saturating_multiply(term_of(a, i).factor, term_of(b, j).factor));
        }
    return result;
}

tw_affine tw_sum(tw_triton *t, const tw_affine *a, const tw_affine *b, int64_t factor_of_b) {
    tw_affine result = {0};
    tw_add_affine(t->ir, &result, a, 1);
    tw_add_affine(t->ir, &result, b, factor_of_b);
    return result;
}

static bool can_multiply(const tw_affine *a, const tw_affine *b) {
    int64_t largest[2] = {0};
    int degrees[2] = {0};
    for (int side = 0; side < 2; side++)
        for (int i = 0; i <= (side ? b : a)->terms.count; i++) {
            factors list = {0};
            add_factors(&list, term_of(side ? b : a, i).atom);
            degrees[side] = (int)tw_larger(degrees[side], list.count);
            largest[side] = tw_larger(largest[side], llabs(term_of(side ? b : a, i).factor));
        }
    return (a->terms.count + 1) * (b->terms.count + 1) <= MOST_TERMS && degrees[0] + degrees[1] <= MOST_FACTORS &&
           tw_saturating_multiply(largest[0], largest[1]) <= LARGEST_COEFFICIENT;
}

static tw_affine atom_of(tw_triton *t, tw_expr *expr, tw_dtype dtype) {
    tw_ir *ir = t->ir;
    if (expr->op == TW_MUL)
        expr = tw_cast(ir, expr->dtype, tw_cast(ir, expr->dtype == TW_I32 ? TW_U32 : TW_U64, expr));
    tw_affine result = {0};
    tw_add_term(ir, &result, dtype == TW_I32 ? tw_cast(ir, TW_I32, expr) : expr, 1);
    return result;
}

static bool is_index(const tw_expr *expr) { return expr->dtype == TW_I32 || expr->dtype == TW_I64; }

static bool is_ring(const tw_expr *expr, tw_dtype dtype) {
    if (expr->op == TW_CAST)
        return is_index(expr->args[0]) && (dtype == TW_I32 || (expr->dtype == TW_I64 && !tw_may_wrap(expr->args[0])));
    if (expr->op == TW_VAR)
        return expr->var->definition && is_ring(expr->var->definition, dtype);
    return expr->op == TW_ADD || expr->op == TW_SUB || expr->op == TW_MUL || expr->op == TW_NEG;
}

static tw_affine expand(tw_triton *t, tw_expr *expr, tw_dtype dtype, int *steps) {
    if (expr->op == TW_INT && expr->integer >= -LARGEST_COEFFICIENT && expr->integer <= LARGEST_COEFFICIENT)
        return (tw_affine){.constant = expr->integer};
    if (!is_ring(expr, dtype) || --*steps < 0)
        return atom_of(t, expr, dtype);
    tw_affine a = expand(t, expr->op == TW_VAR ? expr->var->definition : expr->args[0], dtype, steps);
    if (expr->count < 2)
        return expr->op == TW_NEG ? tw_sum(t, &(tw_affine){0}, &a, -1) : a;
    tw_affine b = expand(t, expr->args[1], dtype, steps);
    if (expr->op != TW_MUL)
        return tw_sum(t, &a, &b, expr->op == TW_ADD ? 1 : -1);
    return can_multiply(&a, &b) ? tw_product(t, &a, &b) : atom_of(t, expr, dtype);
}

tw_affine tw_expanded(tw_triton *t, tw_expr *expr, tw_dtype dtype) {
    return expand(t, expr, dtype, &(int){MOST_STEPS});
}

tw_expr *tw_written(tw_triton *t, const tw_affine *sum, tw_dtype dtype) {
    /* In 64 bits, the factors are widened and not the product. */
    tw_affine typed = {.constant = dtype == TW_I32 ? tw_wrap_integer(TW_I32, sum->constant) : sum->constant};
    TW_EACH (term, sum->terms) {
        factors list = {0};
        add_factors(&list, term->atom);
        for (int i = 0; i < list.count; i++)
            list.items[i] = tw_cast(t->ir, dtype, list.items[i]);
        add_monomial(t, &typed, &list, dtype == TW_I32 ? tw_wrap_integer(TW_I32, term->factor) : term->factor);
    }
    return tw_affine_expr(t->ir, &typed, dtype);
}

tw_dtype tw_type_for(const tw_triton *t, const tw_affine *sum) {
    bool is_wide = t->is_wide || llabs(sum->constant) > INT32_MAX;
    TW_EACH (term, sum->terms)
        is_wide |= term->atom->dtype == TW_I64 || llabs(term->factor) > INT32_MAX;
    return is_wide ? TW_I64 : TW_I32;
}

/* The end of the type often stands for "no limit", in a parameter or in loaded data. A product may have been widened.
 */
tw_dtype tw_type_for_limit(const tw_triton *t, const tw_affine *limit) {
    bool is_alone = limit->terms.count == 1 && limit->terms.items[0].factor == 1 && !limit->constant;
    TW_EACH (term, limit->terms) {
        tw_interval range = tw_bounds(term->atom);
        bool is_data = range.min == INT32_MIN && range.max == INT32_MAX;
        if (term->atom->op == TW_MUL || llabs(term->factor) > UINT16_MAX)
            return TW_I64;
        if (!is_alone && (is_data || (term->factor == 1 && tw_is_infinite(range.max) && limit->constant > 0)))
            return TW_I64;
    }
    return tw_type_for(t, limit);
}

static bool remove_factor(factors *list, const tw_expr *factor) {
    for (int i = 0; i < list->count; i++)
        if (tw_same(list->items[i], factor)) {
            list->items[i] = list->items[--list->count];
            return true;
        }
    return false;
}

tw_affine tw_take_multiples(tw_triton *t, tw_affine *sum, const tw_affine *divisor) {
    tw_affine quotient = {0};
    tw_term unit = term_of(divisor, 0);
    if (divisor->terms.count + (divisor->constant != 0) != 1)
        return quotient;
    factors wanted = {0};
    add_factors(&wanted, unit.atom);
    for (int i = 0; i <= sum->terms.count; i++) {
        factors list = {0};
        add_factors(&list, term_of(sum, i).atom);
        bool divides = term_of(sum, i).factor % unit.factor == 0;
        for (int j = 0; j < wanted.count; j++)
            divides = divides && remove_factor(&list, wanted.items[j]);
        if (divides)
            add_monomial(t, &quotient, &list, term_of(sum, i).factor / unit.factor);
    }
    tw_affine taken = tw_product(t, &quotient, divisor);
    *sum = tw_sum(t, sum, &taken, -1);
    return quotient;
}

tw_affine tw_take_lanes(tw_triton *t, tw_affine *sum) {
    tw_affine lanes = {0};
    TW_EACH (term, sum->terms)
        if (tw_has_lanes(t, term->atom))
            tw_add_term(t->ir, &lanes, term->atom, term->factor);
    *sum = tw_sum(t, sum, &lanes, -1);
    return lanes;
}

typedef struct {
    tw_triton *t;
    const tw_node *block;
    int steps;
    bool keeps_ids; /* of the program, though they lie within the kernel */
} lifter;

static tw_expr *lift(tw_ir *ir, tw_expr *expr, void *data) {
    lifter *l = data;
    const tw_node *maker = tw_maker_of(l->t, expr);
    if (!tw_lies_within(maker, l->block) || l->steps < 0 || (l->keeps_ids && maker == &l->t->kernel))
        return expr;
    if (expr->op != TW_VAR || !expr->var->definition) {
        l->steps = -1;
        return expr;
    }
    l->steps -= expr->var->definition->size;
    return tw_rewrite(ir, expr->var->definition, lift, l);
}

static tw_expr *lifted(lifter l, tw_expr *expr) {
    expr = tw_rewrite(l.t->ir, expr, lift, &l);
    return l.steps < 0 ? NULL : expr;
}

tw_expr *tw_outside(tw_triton *t, tw_expr *expr, const tw_node *block) {
    return lifted((lifter){t, block, LARGEST_EXPANSION}, expr);
}

tw_expr *tw_at_start(tw_triton *t, tw_expr *expr) {
    return lifted((lifter){t, &t->kernel, LARGEST_EXPANSION, true}, expr);
}

/* ---- Signs ---- */

static bool is_natural_sum(tw_triton *t, const tw_affine *sum, int depth);

static bool is_natural_value(tw_triton *t, tw_expr *expr, int depth) {
    tw_affine sum = tw_expanded(t, expr, TW_I64);
    return tw_bounds(expr).min >= 0 || (depth && is_natural_sum(t, &sum, depth - 1));
}

/* A program id is split by dividing it, and nothing shows that the divisor is positive. So the kernel checks. */
static bool check_quotient(tw_triton *t, tw_expr *named) {
    tw_node *let = named->op == TW_VAR ? tw_maker_of(t, named) : NULL;
    TW_EACH (known, t->doubted)
        if (*known == let)
            return true;
    if (let)
        TW_PUSH(t->ir->context, t->doubted, let);
    return let;
}

static bool is_natural_atom(tw_triton *t, tw_expr *atom, int depth) {
    tw_expr *value = atom;
    while (value->op == TW_VAR && value->var->definition)
        value = value->var->definition;
    if (tw_bounds(atom).min >= 0)
        return true;
    if (value->op == TW_VAR)
        return value->var->low && is_natural_value(t, value->var->low, depth);
    switch (value->op) {
    case TW_TRUNC_MOD: return is_natural_value(t, value->args[0], depth);
    case TW_TRUNC_DIV:
        return is_natural_value(t, value->args[0], depth) &&
               (is_natural_value(t, value->args[1], depth) ||
                (value->args[1]->op != TW_INT && !tw_outside(t, value->args[1], &t->kernel) &&
                 check_quotient(t, atom)));
    case TW_MIN: return is_natural_value(t, value->args[0], depth) && is_natural_value(t, value->args[1], depth);
    case TW_MAX: return is_natural_value(t, value->args[0], depth) || is_natural_value(t, value->args[1], depth);
    default: return false;
    }
}

static bool is_natural_sum(tw_triton *t, const tw_affine *sum, int depth) {
    if (tw_affine_bounds(sum).min >= 0)
        return true;
    TW_EACH (term, sum->terms) {
        factors list = {0};
        add_factors(&list, term->atom);
        for (int i = 0; i < list.count; i++)
            if (term->factor < 0 || !is_natural_atom(t, list.items[i], depth))
                return false;
    }
    return sum->constant >= 0;
}

bool tw_is_natural(tw_triton *t, const tw_affine *sum) { return is_natural_sum(t, sum, DEEPEST_PROOF); }
