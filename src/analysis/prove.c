/* Proofs about indices. To show that a sum is not negative, try constant bounds; failing that, replace one atom by the
 * expression that bounds it (a loop's limit, a side of a min) and try again, a few times at most. */
#include "analysis/index.h"

#include "base/integer.h"

enum { MOST_REPLACEMENTS = 3, MOST_STEPS = 10000 };

static bool is_not_negative(tw_ir *ir, const tw_affine *sum, int replacements);

/* With `term` replaced by factor * bound + slack. */
static bool holds_with(tw_ir *ir, const tw_affine *sum, tw_term term, tw_expr *bound, int64_t factor, int64_t slack,
                       int replacements) {
    if (tw_may_wrap(bound))
        return false;
    tw_affine relaxed = {.constant = slack}, part = tw_affine_of(ir, bound);
    tw_add_affine(ir, &relaxed, sum, 1);
    tw_add_term(ir, &relaxed, term.atom, -term.factor);
    tw_add_affine(ir, &relaxed, &part, factor);
    return is_not_negative(ir, &relaxed, replacements - 1);
}

static bool holds_by_relaxing(tw_ir *ir, const tw_affine *sum, tw_term term, int replacements) {
    tw_expr *atom = term.atom;
    int64_t factor = term.factor;
    if (atom->op == TW_VAR) {
        const tw_var *var = atom->var;
        tw_expr *bound = var->definition ? var->definition : factor > 0 ? var->low : var->limit;
        return bound && bound->op != TW_INT &&
               holds_with(ir, sum, term, bound, factor, bound == var->limit ? -factor : 0, replacements);
    }
    if (atom->op == TW_MIN || atom->op == TW_MAX) {
        bool either_suffices = (atom->op == TW_MAX) == (factor > 0);
        if (holds_with(ir, sum, term, atom->args[0], factor, 0, replacements) == either_suffices)
            return either_suffices;
        return holds_with(ir, sum, term, atom->args[1], factor, 0, replacements);
    }
    if (atom->op == TW_FLOOR_MOD && factor < 0 && atom->args[1]->op != TW_INT && tw_bounds(atom->args[1]).min >= 0)
        return holds_with(ir, sum, term, atom->args[1], factor, -factor, replacements);
    tw_digit_view digit = tw_as_digit(atom);
    if (digit.weight > 1 && !digit.radix && factor % digit.weight == 0 && !tw_may_wrap(digit.of)) {
        /* x - (weight - 1) <= weight * (x // weight) <= x */
        int64_t each = factor / digit.weight;
        return holds_with(ir, sum, term, digit.of, each, factor > 0 ? each - factor : 0, replacements);
    }
    return false;
}

static bool is_not_negative(tw_ir *ir, const tw_affine *sum, int replacements) {
    tw_interval bounds = tw_affine_bounds(sum);
    if (bounds.min >= 0 || bounds.max < 0 || replacements == 0)
        return bounds.min >= 0;
    TW_EACH (term, sum->terms)
        if (holds_by_relaxing(ir, sum, *term, replacements))
            return true;
    return false;
}

/* a + gap <= b */
static bool is_ordered(tw_ir *ir, tw_expr *a, tw_expr *b, int64_t gap) {
    tw_interval left = tw_bounds(a), right = tw_bounds(b);
    if (!tw_is_infinite(left.max) && !tw_is_infinite(right.min) && left.max + gap <= right.min)
        return true;
    if (tw_may_wrap(a) || tw_may_wrap(b))
        return false;
    /* Simplifying a min or a max asks for proofs in turn, which would nest exponentially if those relaxed too. */
    bool is_nested = ir->is_proving;
    ir->is_proving = true;
    tw_affine difference = tw_affine_of(ir, b), lower = tw_affine_of(ir, a);
    tw_add_affine(ir, &difference, &lower, -1);
    difference.constant -= gap;
    bool holds = is_not_negative(ir, &difference, is_nested ? 0 : MOST_REPLACEMENTS);
    ir->is_proving = is_nested;
    return holds;
}

static bool prove(tw_ir *ir, tw_expr *condition, bool truth, int lets) {
    if (condition->op == TW_INT)
        return (condition->integer != 0) == truth;
    if (condition->op == TW_VAR)
        return lets > 0 && condition->var->definition && prove(ir, condition->var->definition, truth, lets - 1);
    if (condition->op == TW_NOT)
        return prove(ir, condition->args[0], !truth, lets);
    if (condition->op == TW_AND || condition->op == TW_OR) {
        bool needs_both = (condition->op == TW_AND) == truth;
        if (prove(ir, condition->args[0], truth, lets) != needs_both)
            return !needs_both;
        return prove(ir, condition->args[1], truth, lets);
    }
    if (!tw_operators[condition->op].compares)
        return false;
    tw_expr *a = condition->args[0], *b = condition->args[1];
    if (a->dtype != TW_I32 && a->dtype != TW_I64)
        return false;
    if (condition->op == TW_LT || condition->op == TW_LE) {
        bool is_strict = condition->op == TW_LT;
        return truth ? is_ordered(ir, a, b, is_strict) : is_ordered(ir, b, a, !is_strict);
    }
    if ((condition->op == TW_EQ) == truth)
        return tw_same(a, b) || (is_ordered(ir, a, b, 0) && is_ordered(ir, b, a, 0));
    return is_ordered(ir, a, b, 1) || is_ordered(ir, b, a, 1);
}

bool tw_prove(tw_ir *ir, tw_expr *condition) { return prove(ir, condition, true, MOST_REPLACEMENTS); }

bool tw_prove_equal(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_prove(ir, tw_binary(ir, TW_EQ, a, b)); }

/* Lets can share subtrees exponentially often, so the search has a budget, and running out of it means yes. */
static bool depends_on(const tw_expr *expr, const tw_var *var, int *budget) {
    if (expr->op == TW_VAR)
        return expr->var == var ||
               (expr->var->definition && (--*budget < 0 || depends_on(expr->var->definition, var, budget)));
    for (int i = 0; i < expr->count; i++)
        if (depends_on(expr->args[i], var, budget))
            return true;
    return false;
}

bool tw_depends_on(const tw_expr *expr, const tw_var *var) { return depends_on(expr, var, &(int){MOST_STEPS}); }

bool tw_linear_in(tw_ir *ir, tw_expr *expr, const tw_var *var, int64_t *factor) {
    *factor = 0;
    if (!tw_depends_on(expr, var))
        return true;
    tw_affine affine = tw_affine_of(ir, expr);
    TW_EACH (term, affine.terms) {
        if (tw_is_var(term->atom, var))
            *factor = term->factor;
        else if (tw_depends_on(term->atom, var))
            return false;
    }
    return true;
}

tw_expr *tw_trip_count(tw_ir *ir, const tw_stmt *loop) {
    return tw_simplify(ir, tw_binary(ir, TW_MAX, tw_sub(ir, loop->args[1], loop->args[0]), tw_index(ir, 0)));
}

tw_expr *tw_in_bounds(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices) {
    tw_expr *inside = tw_bool(ir, true);
    for (int axis = 0; axis < buffer->rank; axis++) {
        inside = tw_and(ir, inside, tw_binary(ir, TW_LE, tw_index(ir, 0), indices[axis]));
        inside = tw_and(ir, inside, tw_binary(ir, TW_LT, indices[axis], buffer->shape[axis]));
    }
    return tw_simplify(ir, inside);
}

bool tw_is_inside(tw_ir *ir, const tw_region *region) {
    for (int axis = 0; axis < region->buffer->rank; axis++) {
        tw_expr *start = region->start[axis], *end = tw_plus(ir, start, region->extent[axis]);
        if ((region->valid && region->valid[axis]) || !tw_prove(ir, tw_binary(ir, TW_LE, tw_index(ir, 0), start)) ||
            !tw_prove(ir, tw_binary(ir, TW_LE, end, region->buffer->shape[axis])))
            return false;
    }
    return true;
}
