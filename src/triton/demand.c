/* Which lanes matter. A kernel often keeps rows past the end of a matrix harmless by wrapping them around, and masks
 * them only when it stores the result:
 *
 *     a = tl.load(A + (rows % M)[:, None] * K + ...)      ...      tl.store(C + ..., c, mask=rows[:, None] < M)
 *
 * Following those rows through every use shows that none reaches memory, so the load may as well give zero for them. */
#include "triton/triton.h"

enum { LARGEST_TEST = 1000 };

static int axis_named(const tw_triton *t, const tw_expr *expr) {
    for (int axis = 0; axis < TW_MAX_RANK; axis++)
        if (tw_is_var(expr, t->axes[axis]))
            return axis;
    return -1;
}

static bool is_index(const tw_expr *expr) { return expr->dtype == TW_I32 || expr->dtype == TW_I64; }

/* Reads a sum as a multiple of one coordinate, which it returns, plus `limit`. 0 if it is no such thing. */
static int64_t read_line(tw_triton *t, tw_affine sum, tw_prefix *line) {
    tw_affine lanes = tw_take_lanes(t, &sum);
    *line = (tw_prefix){lanes.terms.count == 1 ? axis_named(t, lanes.terms.items[0].atom) : -1, sum};
    return line->axis < 0 ? 0 : lanes.terms.items[0].factor;
}

bool tw_read_shift(tw_triton *t, tw_expr *index, tw_prefix *shift) {
    return is_index(index) && read_line(t, tw_expanded(t, index, TW_I64), shift) == 1;
}

tw_bound_kind tw_read_bound(tw_triton *t, tw_expr *condition, tw_prefix *bound) {
    bool is_negated = condition->op == TW_NOT;
    condition = is_negated ? condition->args[0] : condition;
    if ((condition->op != TW_LT && condition->op != TW_LE) || !is_index(condition->args[0]))
        return TW_NO_BOUND;
    tw_affine low = tw_expanded(t, condition->args[is_negated], TW_I64);
    tw_affine high = tw_expanded(t, condition->args[!is_negated], TW_I64);
    tw_affine slack = tw_sum(t, &high, &low, -1);
    slack.constant -= (condition->op == TW_LT) != is_negated;
    int64_t factor = read_line(t, slack, bound);
    if (!factor)
        return TW_NO_BOUND;
    if (factor > 1 || factor < -1) {
        tw_expr *rest = tw_written(t, &bound->limit, tw_type_for_limit(t, &bound->limit));
        bound->limit = tw_expanded(t, tw_simplify(t->ir, tw_over(t->ir, rest, factor < 0 ? -factor : factor)), TW_I64);
    }
    bound->limit.constant += factor < 0;
    return factor < 0 ? TW_UPPER_BOUND : TW_LOWER_BOUND;
}

bool tw_confines(tw_triton *t, tw_expr *mask, const tw_prefix *prefix) {
    if (mask->op == TW_AND)
        return tw_confines(t, mask->args[0], prefix) || tw_confines(t, mask->args[1], prefix);
    tw_prefix bound;
    if (tw_read_bound(t, mask, &bound) != TW_UPPER_BOUND || bound.axis != prefix->axis)
        return false;
    tw_affine spare = tw_sum(t, &prefix->limit, &bound.limit, -1);
    return !spare.terms.count && spare.constant >= 0;
}

static bool needs_only(tw_triton *t, tw_node *node, const tw_prefix *prefix);

/* A variable outlives a trip of its loop, so the limit must be the same in all of them. */
static bool passes_to_variable(tw_triton *t, const tw_node *assignment, const tw_prefix *prefix) {
    const tw_node *block = assignment;
    while (block->parent != assignment->target->parent)
        block = block->parent;
    return tw_outside(t, tw_written(t, &prefix->limit, TW_I64), block) && needs_only(t, assignment->target, prefix);
}

/* `prefix` is of the lanes of one operand. */
static bool user_needs_only(tw_triton *t, tw_node *user, int operand, const tw_prefix *prefix) {
    switch (user->kind) {
    case TW_NODE_MAP: return needs_only(t, user, prefix);
    case TW_NODE_DOT: return (operand == 2 || operand == prefix->axis) && needs_only(t, user, prefix);
    case TW_NODE_FOLD: return prefix->axis != user->stmt->fold.axis && needs_only(t, user, prefix);
    case TW_NODE_ASSIGN: return passes_to_variable(t, user, prefix);
    case TW_NODE_LOAD:
    case TW_NODE_STORE:
    case TW_NODE_ATOMIC: return tw_confines(t, user->operands.items[1].element, prefix);
    default: return false;
    }
}

static bool needs_only(tw_triton *t, tw_node *node, const tw_prefix *prefix) {
    if (node->visit == t->visit) {
        tw_affine difference = tw_sum(t, &prefix->limit, &node->needed->limit, -1);
        return prefix->axis == node->needed->axis && tw_is_nothing(&difference);
    }
    node->visit = t->visit;
    node->needed = TW_NEW(t->ir->context, tw_prefix);
    *node->needed = *prefix;
    TW_EACH (user, node->users)
        for (int i = 0; (*user)->is_live && i < (*user)->operands.count; i++) {
            tw_exprs reads = {0};
            tw_find_reads(t, (*user)->operands.items[i].element, &reads);
            TW_EACH (read, reads) {
                tw_prefix moved;
                if (tw_maker_of(t, *read) != node)
                    continue;
                if (!tw_read_shift(t, (*read)->args[prefix->axis], &moved))
                    return false;
                moved.limit = tw_sum(t, &prefix->limit, &moved.limit, -1);
                if (!user_needs_only(t, *user, i, &moved))
                    return false;
            }
        }
    return true;
}

bool tw_needs_only(tw_triton *t, tw_node *node, const tw_prefix *prefix) {
    t->visit++;
    return needs_only(t, node, prefix);
}

/* ---- Programs that do nothing, as at the end of a grid that is too large ---- */

static tw_expr *when_empty(tw_triton *t, tw_expr *mask) {
    tw_ir *ir = t->ir;
    tw_prefix bound;
    tw_expr *test = NULL;
    if (mask->op == TW_AND)
        return tw_binary(ir, TW_OR, when_empty(t, mask->args[0]), when_empty(t, mask->args[1]));
    if (!tw_has_lanes(t, mask))
        test = tw_unary(ir, TW_NOT, mask);
    else if (tw_read_bound(t, mask, &bound) == TW_UPPER_BOUND)
        test = tw_binary(ir, TW_LE, tw_written(t, &bound.limit, tw_type_for_limit(t, &bound.limit)), tw_index(ir, 0));
    test = test ? tw_at_start(t, test) : NULL;
    return test ? test : tw_bool(ir, false);
}

static tw_expr *when_idle(tw_triton *t, const tw_node *node) {
    tw_expr *test = tw_bool(t->ir, node->kind != TW_NODE_EFFECT);
    if (node->kind == TW_NODE_STORE || node->kind == TW_NODE_ATOMIC)
        return when_empty(t, node->operands.items[1].element);
    for (int side = 0; side < 2; side++)
        TW_EACH (inner, node->sides[side])
            test = test->size > LARGEST_TEST ? tw_bool(t->ir, false) : tw_and(t->ir, test, when_idle(t, *inner));
    return test;
}

tw_expr *tw_is_idle(tw_triton *t) { return when_idle(t, &t->kernel); }
