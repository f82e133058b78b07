/* Constant bounds and divisors of expressions, and the facts about variables that they start from.
 *
 * A scalar parameter has infinite bounds, which stand for "unknown, and small enough that indices do not overflow".
 * Finite bounds that pass the ends of their type mean that the value may really wrap, and then nothing is known. */
#include "analysis/index.h"

#include "base/integer.h"

enum { LARGE = 1 << 28, LARGEST_ODD_STRIDE = 1 << 18 };

static tw_interval range_of(tw_dtype dtype) {
    return (tw_interval){dtype == TW_I64 ? -TW_INFINITE : tw_integer_min(dtype), tw_integer_max(dtype)};
}

static tw_interval within_type(tw_interval value, tw_dtype dtype) {
    tw_interval range = range_of(dtype);
    bool is_index = dtype == TW_I32 || dtype == TW_I64;
    bool too_low = value.min < range.min && !(is_index && tw_is_infinite(value.min));
    bool too_high = value.max > range.max && !(is_index && tw_is_infinite(value.max));
    return too_low || too_high ? range : value;
}

static tw_interval negated(tw_interval a) { return (tw_interval){-a.max, -a.min}; }

static tw_interval sum(tw_interval a, tw_interval b) {
    return (tw_interval){tw_saturating_add(a.min, b.min), tw_saturating_add(a.max, b.max)};
}

static tw_interval hull(tw_interval a, tw_interval b) {
    return (tw_interval){tw_smaller(a.min, b.min), tw_larger(a.max, b.max)};
}

static tw_interval scaled(tw_interval a, int64_t factor) {
    int64_t low = tw_saturating_multiply(a.min, factor), high = tw_saturating_multiply(a.max, factor);
    return (tw_interval){tw_smaller(low, high), tw_larger(low, high)};
}

static tw_interval quotient(tw_interval a, int64_t b) {
    return (tw_interval){tw_is_infinite(a.min) ? a.min : tw_floor_quotient(a.min, b),
                         tw_is_infinite(a.max) ? a.max : tw_floor_quotient(a.max, b)};
}

/* No stride is both large and odd, and a hash's multiplier is. */
static tw_interval as_factor(tw_interval a) {
    return a.min == a.max && a.min > LARGEST_ODD_STRIDE && a.min % 2 ? (tw_interval){LARGE, LARGE} : a;
}

/* Beside loaded data or a hash's constant, an unknown i32 is no longer sure to be small enough. */
static tw_interval beside(tw_interval a, tw_interval other, tw_dtype dtype) {
    bool is_large =
        (other.max >= LARGE && !tw_is_infinite(other.max)) || (other.min <= -LARGE && !tw_is_infinite(other.min));
    return is_large && dtype == TW_I32 ? (tw_interval){tw_larger(a.min, INT32_MIN), tw_smaller(a.max, INT32_MAX)} : a;
}

static tw_interval bounds_of_choice(const tw_expr *select) {
    tw_interval a = tw_bounds(select->args[1]), b = tw_bounds(select->args[2]);
    return hull(beside(a, b, select->dtype), beside(b, a, select->dtype));
}

static tw_interval bounds_of_binary(const tw_expr *expr) {
    tw_interval left = tw_bounds(expr->args[0]), right = tw_bounds(expr->args[1]), unknown = range_of(expr->dtype);
    tw_interval a = beside(left, expr->op == TW_MUL ? as_factor(right) : right, expr->dtype);
    tw_interval b = beside(right, expr->op == TW_MUL ? as_factor(left) : left, expr->dtype);
    bool is_plain = a.min >= 0 && b.min >= 0, is_shift = b.min == b.max && b.min >= 0 && b.min < 31;
    /* A divisor that is not negative is positive, or the program has no meaning. */
    tw_interval divisor = {tw_larger(b.min, 1), tw_larger(b.max, 1)};
    switch (expr->op) {
    case TW_ADD: return sum(a, b);
    case TW_SUB: return sum(a, negated(b));
    case TW_MUL: return hull(scaled(a, b.min), scaled(a, b.max));
    case TW_TRUNC_DIV:
    case TW_FLOOR_DIV:
        if (b.min < 0 || (expr->op == TW_TRUNC_DIV && a.min < 0))
            return unknown;
        return hull(quotient(a, divisor.min), quotient(a, divisor.max));
    case TW_TRUNC_MOD:
    case TW_FLOOR_MOD:
        if (b.min < 0 || (expr->op == TW_TRUNC_MOD && a.min < 0))
            return unknown;
        return (tw_interval){0, tw_smaller(tw_saturating_add(divisor.max, -1), a.min >= 0 ? a.max : TW_INFINITE)};
    case TW_MIN: return (tw_interval){tw_smaller(a.min, b.min), tw_smaller(a.max, b.max)};
    case TW_MAX: return (tw_interval){tw_larger(a.min, b.min), tw_larger(a.max, b.max)};
    case TW_AND:
        if (a.min < 0 && b.min < 0)
            return unknown;
        return (tw_interval){0, tw_smaller(a.min >= 0 ? a.max : TW_INFINITE, b.min >= 0 ? b.max : TW_INFINITE)};
    case TW_OR:
    case TW_XOR: return is_plain ? (tw_interval){0, TW_INFINITE >> (62 - tw_log2(a.max | b.max | 1))} : unknown;
    case TW_SHIFT_LEFT: return is_shift ? scaled(a, INT64_C(1) << b.min) : unknown;
    case TW_SHIFT_RIGHT: return is_shift ? quotient(a, INT64_C(1) << b.min) : unknown;
    default: return unknown;
    }
}

tw_interval tw_bounds(const tw_expr *expr) {
    if (tw_is_float(expr->dtype) || expr->dtype == TW_U64)
        return (tw_interval){-TW_INFINITE, TW_INFINITE};
    tw_interval value = range_of(expr->dtype);
    if (expr->op == TW_INT)
        return expr->integer == INT64_MIN ? value : (tw_interval){expr->integer, expr->integer};
    if (expr->op == TW_VAR)
        value = (tw_interval){expr->var->min, expr->var->max};
    else if (expr->op == TW_CAST && expr->dtype != TW_BOOL && !tw_is_float(expr->args[0]->dtype))
        value = tw_bounds(expr->args[0]);
    else if (expr->op == TW_SELECT)
        value = bounds_of_choice(expr);
    else if (expr->op == TW_NEG)
        value = negated(tw_bounds(expr->args[0]));
    else if (tw_operators[expr->op].arity == 2 && expr->dtype != TW_BOOL)
        value = bounds_of_binary(expr);
    return within_type(value, expr->dtype);
}

bool tw_may_wrap(const tw_expr *expr) {
    if (expr->op == TW_VAR)
        return expr->var->definition && tw_is_polynomial(expr->var->definition) && tw_may_wrap(expr->var->definition);
    if (expr->op != TW_ADD && expr->op != TW_SUB && expr->op != TW_MUL && expr->op != TW_NEG)
        return false;
    tw_interval bounds = tw_bounds(expr);
    return expr->dtype == TW_I32 && bounds.min == INT32_MIN && bounds.max == INT32_MAX;
}

tw_interval tw_affine_bounds(const tw_affine *affine) {
    tw_interval total = {affine->constant, affine->constant};
    TW_EACH (term, affine->terms)
        total = sum(total, scaled(tw_bounds(term->atom), term->factor));
    return total;
}

static int64_t divisor_unless_wrapped(const tw_expr *expr) {
    if (expr->dtype != TW_I32 && expr->dtype != TW_I64)
        return 1;
    if (expr->op == TW_INT)
        return tw_gcd(expr->integer, 0);
    if (expr->op == TW_VAR)
        return expr->var->multiple;
    if (expr->op == TW_NEG || (expr->op == TW_CAST && expr->dtype == TW_I64))
        return tw_divisor(expr->args[0]);
    if (expr->op == TW_SELECT)
        return tw_gcd(tw_divisor(expr->args[1]), tw_divisor(expr->args[2]));
    if (tw_operators[expr->op].arity != 2)
        return 1;
    int64_t a = tw_divisor(expr->args[0]), b = tw_divisor(expr->args[1]), common = tw_gcd(a, b);
    switch (expr->op) {
    case TW_ADD:
    case TW_SUB:
    case TW_MIN:
    case TW_MAX:
    case TW_FLOOR_MOD:
    case TW_TRUNC_MOD: return common;
    case TW_MUL: return tw_is_infinite(tw_saturating_multiply(a, b)) ? a : a * b;
    case TW_FLOOR_DIV:
    case TW_TRUNC_DIV: return expr->args[1]->op == TW_INT && b > 0 && a % b == 0 ? a / b : 1;
    case TW_AND:
    case TW_OR:
    case TW_XOR: return common & -common;
    default: return 1;
    }
}

/* Wrapping keeps only powers of two. */
int64_t tw_divisor(const tw_expr *expr) {
    int64_t divisor = divisor_unless_wrapped(expr), power = divisor & -divisor;
    return divisor != power && tw_may_wrap(expr) ? power : divisor;
}

static void learn_range(tw_var *var, tw_expr *low, tw_expr *limit) {
    var->definition = NULL;
    var->low = low->reads_memory ? NULL : low;
    var->limit = limit->reads_memory ? NULL : limit;
    var->min = tw_bounds(low).min;
    var->max = tw_larger(var->min, tw_saturating_add(tw_bounds(limit).max, -1));
    var->multiple = 1;
}

static void learn_value(tw_ir *ir, tw_var *var, const tw_stmt *let) {
    tw_expr *value = let->args[0];
    tw_interval bounds = tw_bounds(value);
    if (let->guard)
        bounds = hull(bounds, (tw_interval){0, 0});
    var->low = var->limit = NULL;
    var->min = bounds.min;
    var->max = bounds.max;
    var->multiple = tw_divisor(value);
    var->definition = value->reads_memory || let->guard ? NULL : value;
    /* Stored expanded, so that a chain of lets is not walked again at every use. */
    if (var->definition && tw_is_polynomial(value))
        var->definition = tw_simplify(ir, value);
}

void tw_learn(tw_ir *ir, const tw_stmt *stmt) {
    for (int i = 0; i < stmt->var_count; i++) {
        tw_var *var = stmt->vars[i];
        if (stmt->op == TW_LET)
            learn_value(ir, var, stmt);
        else if (stmt->op == TW_FOR)
            learn_range(var, stmt->args[0], stmt->args[1]);
        else if (stmt->op == TW_PARALLEL)
            learn_range(var, tw_index(ir, 0), stmt->args[i]);
        else if (stmt->op == TW_STREAM)
            learn_range(var, tw_index(ir, 0), tw_index(ir, TW_VECTOR_CORES));
        else if (stmt->op == TW_CLOCK)
            learn_range(var, tw_index(ir, 0), tw_index(ir, stmt->clock.period));
    }
}

tw_var *tw_new_index(tw_ir *ir, const char *name, int64_t extent) {
    tw_var *var = tw_new_var(ir, name, TW_I32);
    var->min = 0;
    var->max = extent - 1;
    return var;
}

tw_expr *tw_emit_index(tw_ir *ir, tw_block *block, const char *name, tw_expr *value) {
    const tw_stmt *before = block->last;
    tw_expr *use = tw_emit_let(ir, block, name, tw_simplify(ir, value));
    if (block->last != before)
        tw_learn(ir, block->last);
    return use;
}

static bool learn_each(tw_stmt *stmt, void *ir) {
    tw_learn(ir, stmt);
    return true;
}

void tw_learn_block(tw_ir *ir, tw_stmt *block) { tw_walk(block, learn_each, ir); }

void tw_derive_facts(tw_ir *ir) {
    TW_EACH (parameter, ir->parameters)
        if (parameter->var) {
            parameter->var->multiple = tw_larger(parameter->multiple, 1);
            parameter->var->min = parameter->is_positive                        ? parameter->var->multiple
                                  : parameter->is_size || parameter->is_natural ? 0
                                                                                : -TW_INFINITE;
        }
    for (int axis = 0; axis < 3; axis++) {
        if (ir->grid[axis].var)
            learn_range(ir->grid[axis].var, tw_index(ir, 0), ir->grid[axis].extent);
        if (ir->threads[axis].var)
            learn_range(ir->threads[axis].var, tw_index(ir, 0), ir->threads[axis].extent);
    }
    if (ir->block_count) {
        ir->block_count->min = 1;
        ir->block_count->max = tw_larger(1, tw_bounds(ir->grid[0].extent).max);
    }
    tw_learn_block(ir, ir->body);
}
