#include "analysis/mistakes.h"

#include "analysis/subscript.h"
#include "base/integer.h"

/* ---- Updates that race ---- */

/* What depends on one index of a loop, or on one element, through the lets of the loop's body. */
typedef struct {
    tw_ir *ir;
    const tw_var *index;
    const tw_region *element;
    tw_map names; /* by variable id */
} source;

static bool is_element(const tw_expr *expr, const tw_region *element) {
    bool is_same = element && expr->op == TW_LOAD && expr->buffer == element->buffer;
    for (int axis = 0; is_same && axis < expr->count; axis++)
        is_same = tw_same(expr->args[axis], element->start[axis]);
    return is_same;
}

/* A local scalar may hold any index. */
static bool follows(const source *s, const tw_expr *expr) {
    if (expr->op == TW_VAR)
        return expr->var == s->index || tw_map_get(&s->names, (uint64_t)expr->var->id);
    bool found = is_element(expr, s->element) || (s->index && expr->op == TW_LOAD && expr->buffer->space == TW_LOCAL);
    for (int i = 0; i < expr->count && !found; i++)
        found = follows(s, expr->args[i]);
    return found;
}

static bool any_follows(const source *s, tw_expr *const *exprs, int count) {
    return count && (follows(s, exprs[0]) || any_follows(s, exprs + 1, count - 1));
}

static bool learn_names(tw_stmt *stmt, void *data) {
    source *s = data;
    bool is_unknown = s->index && stmt->op != TW_LET && !tw_ops[stmt->op].bodies;
    for (int i = 0; i < stmt->var_count && (is_unknown || any_follows(s, stmt->args, stmt->arg_count)); i++)
        tw_map_at(s->ir->context, &s->names, (uint64_t)stmt->vars[i]->id, 1);
    return true;
}

static bool is_update(tw_ir *ir, tw_stmt *loop, const tw_stmt *store) {
    source old = {ir, .element = &store->regions[0]};
    if (!(tw_mode_of(ir, loop, old.element->buffer) & TW_READS))
        return false;
    tw_walk(loop->body, learn_names, &old);
    return follows(&old, store->args[0]);
}

/* Looks at what runs alike for each value of the index. */
static void refuse_races(const source *s, tw_stmt *loop, const tw_stmt *block) {
    for (const tw_stmt *stmt = block; stmt && !stmt->guard; stmt = stmt->next) {
        const tw_region *element = &stmt->regions[0];
        if (stmt->op == TW_STORE && element->buffer->space != TW_LOCAL &&
            !any_follows(s, element->start, element->buffer->rank) && is_update(s->ir, loop, stmt))
            tw_fail(s->ir->context, stmt->position,
                    "iterations that differ in %s update the same element of %s, in no order"
                    "\tUse T.reduce_sum, T.alloc_reducer or T.atomic_add.",
                    s->index->name, element->buffer->name);
        if (!any_follows(s, stmt->args, stmt->arg_count)) {
            refuse_races(s, loop, stmt->body);
            refuse_races(s, loop, stmt->otherwise);
        }
    }
}

/* ---- Indices that leave a tile ---- */

typedef struct {
    tw_loop_view view;
    tw_position position;
} ranger;

/* Whether it is a sum of multiples of the loop's indices, and so takes both of the values that bound it. */
static bool find_reach(const ranger *r, tw_expr *subscript, tw_interval *reach) {
    const tw_stmt *loop = r->view.loop;
    tw_affine sum = tw_affine_of(r->view.ir, tw_close_over(&r->view, subscript));
    *reach = (tw_interval){sum.constant, sum.constant};
    TW_EACH (term, sum.terms) {
        int axis = 0;
        while (axis < loop->var_count && !tw_is_var(term->atom, loop->vars[axis]))
            axis++;
        if (axis == loop->var_count)
            return false;
        int64_t *end = term->factor > 0 ? &reach->max : &reach->min;
        *end = tw_saturating_add(*end, tw_saturating_multiply(term->factor, loop->args[axis]->integer - 1));
    }
    return true;
}

static void refuse_element(const ranger *r, const tw_buffer *tile, tw_expr *const *subscripts) {
    tw_interval reach;
    for (int axis = 0; tile->space != TW_GLOBAL && axis < tile->rank; axis++)
        if (tile->shape[axis]->op == TW_INT && find_reach(r, subscripts[axis], &reach) &&
            (reach.min < 0 || reach.max >= tw_extent(tile, axis)))
            tw_fail(r->view.ir->context, r->position, "index %lld is outside axis %d of %s, whose extent is %lld",
                    (long long)(reach.min < 0 ? reach.min : reach.max), axis, tile->name,
                    (long long)tw_extent(tile, axis));
}

static void refuse_loads(tw_expr **operand, void *r) {
    tw_expr *expr = *operand;
    bool may_skip = expr->op == TW_SELECT || expr->op == TW_AND || expr->op == TW_OR;
    for (int i = 0; expr->reads_memory && i < (may_skip ? 1 : expr->count); i++)
        refuse_loads(&expr->args[i], r);
    if (expr->op == TW_LOAD)
        refuse_element(r, expr->buffer, expr->args);
}

static void refuse_strays(tw_ir *ir, tw_stmt *loop) {
    ranger r = {tw_view_loop(ir, loop)};
    for (tw_stmt *stmt = loop->body; stmt && !stmt->guard; stmt = stmt->next) {
        r.position = stmt->position;
        tw_each_operand(stmt, refuse_loads, &r);
        if (stmt->op == TW_STORE || stmt->op == TW_ATOMIC)
            refuse_element(&r, stmt->regions[0].buffer, stmt->regions[0].start);
    }
}

static bool refuse_in_loop(tw_stmt *loop, void *ir) {
    bool runs_whole = loop->op == TW_PARALLEL && !tw_contains(loop->body, TW_CONTINUE);
    for (int axis = 0; runs_whole && axis < loop->var_count; axis++)
        runs_whole = loop->args[axis]->op == TW_INT && loop->args[axis]->integer > 0;
    for (int axis = 0; runs_whole && axis < loop->var_count; axis++) {
        source s = {ir, loop->vars[axis]};
        tw_walk(loop->body, learn_names, &s);
        refuse_races(&s, loop, loop->args[axis]->integer > 1 ? loop->body : NULL);
    }
    if (runs_whole)
        refuse_strays(ir, loop);
    return true;
}

void tw_refuse_mistakes(tw_ir *ir) { tw_walk(ir->body, refuse_in_loop, ir); }
