#include "analysis/subscript.h"

#include "base/integer.h"

/* Lets can share subtrees exponentially often, so only small values are closed. */
enum { LARGEST_CLOSED = 96 };

typedef struct {
    bool is_opaque;  /* may differ between iterations in a way that no expression below restates */
    bool is_inner;   /* the index of a serial loop in the body */
    tw_expr *closed; /* of a let: its value, in terms of nothing that the body binds or writes but inner indices */
} binding;

static binding binding_of(const tw_loop_view *view, const tw_var *var) {
    const binding *found = tw_map_get(&view->bindings, (uint64_t)var->id);
    return found ? *found : (binding){0};
}

bool tw_is_inner_index(const tw_loop_view *view, const tw_var *var) { return binding_of(view, var).is_inner; }

bool tw_loop_writes(const tw_loop_view *view, const tw_buffer *buffer) {
    TW_EACH (access, view->accesses) {
        const tw_buffer *written = access->mode & TW_WRITES ? access->region.buffer : NULL;
        if (written && (written == buffer || (written->may_overlap && buffer->may_overlap)))
            return true;
    }
    return false;
}

static bool has_stable_parts(const tw_loop_view *view, const tw_expr *expr, bool allows_inner) {
    if (expr->op == TW_VAR) {
        binding known = binding_of(view, expr->var);
        return !known.is_opaque && (allows_inner || !known.is_inner);
    }
    for (int i = 0; i < expr->count; i++)
        if (!has_stable_parts(view, expr->args[i], allows_inner))
            return false;
    return expr->op != TW_LOAD || !tw_loop_writes(view, expr->buffer);
}

bool tw_is_stable(const tw_loop_view *view, const tw_expr *expr) { return has_stable_parts(view, expr, false); }

static tw_expr *close_var(tw_ir *ir, tw_expr *expr, void *data) {
    (void)ir;
    tw_expr *closed = expr->op == TW_VAR ? binding_of(data, expr->var).closed : NULL;
    return closed ? closed : expr;
}

tw_expr *tw_close_over(const tw_loop_view *view, tw_expr *expr) {
    return tw_rewrite(view->ir, expr, close_var, (void *)view);
}

static bool learn_binding(tw_stmt *stmt, void *data) {
    tw_loop_view *view = data;
    if (!stmt->var_count)
        return true;
    binding *known = tw_map_at(view->ir->context, &view->bindings, (uint64_t)stmt->vars[0]->id, sizeof *known);
    tw_expr *value = stmt->op == TW_LET ? tw_close_over(view, stmt->args[0]) : NULL;
    if (value && value->size <= LARGEST_CLOSED && has_stable_parts(view, value, true))
        known->closed = value;
    else if (stmt->op == TW_FOR && stmt->args[0]->op == TW_INT && stmt->args[1]->op == TW_INT)
        known->is_inner = true;
    else
        known->is_opaque = true;
    return true;
}

tw_loop_view tw_view_loop(tw_ir *ir, tw_stmt *loop) {
    tw_loop_view view = {ir, loop, tw_block_accesses(ir, loop->body)};
    tw_walk(loop->body, learn_binding, &view);
    return view;
}

static int loop_axis_of(const tw_stmt *loop, const tw_expr *expr) {
    for (int i = 0; i < loop->var_count; i++)
        if (tw_is_var(expr, loop->vars[i]))
            return i;
    return -1;
}

static unsigned axes_in(const tw_loop_view *view, const tw_expr *atom) {
    unsigned axes = has_stable_parts(view, atom, true) ? 0 : ~0U;
    for (int i = 0; i < view->loop->var_count; i++)
        axes |= (unsigned)tw_mentions(atom, view->loop->vars[i]) << i;
    return axes;
}

/* The subscript is lower + factor * (digit + higher). The digit shows through it if `lower` never carries. */
static int64_t modulus_of(tw_ir *ir, const tw_affine *subscript, const tw_term *own) {
    tw_affine lower = {.constant = tw_floor_remainder(subscript->constant, own->factor)};
    int64_t modulus = tw_gcd(tw_floor_quotient(subscript->constant, own->factor), 0);
    TW_EACH (term, subscript->terms) {
        if (term == own)
            continue;
        if (term->factor % own->factor == 0)
            modulus = tw_gcd(modulus, term->factor / own->factor);
        else
            tw_add_term(ir, &lower, term->atom, term->factor);
    }
    tw_interval bounds = tw_affine_bounds(&lower);
    return bounds.min >= 0 && bounds.max < own->factor ? modulus : 1;
}

tw_subscripts tw_subscripts_of(const tw_loop_view *view, tw_buffer *buffer, tw_expr *const *indices) {
    tw_ir *ir = view->ir;
    tw_subscripts result = {buffer};
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_affine subscript = tw_affine_of(ir, tw_close_over(view, indices[axis]));
        int64_t multiple = tw_gcd(subscript.constant, 0);
        TW_EACH (term, subscript.terms) {
            tw_digit_view digit = tw_as_digit(term->atom);
            int loop_axis = loop_axis_of(view->loop, digit.of);
            if (loop_axis >= 0 && term->factor > 0) {
                TW_PUSH(ir->context, result.terms,
                        (tw_subscript_term){axis, loop_axis, term->factor, digit.weight, digit.radix,
                                            modulus_of(ir, &subscript, term)});
                continue;
            }
            int64_t step = tw_saturating_multiply(term->factor, tw_divisor(term->atom));
            multiple = tw_gcd(multiple, tw_is_infinite(step) ? term->factor : step);
            result.tangled |= axes_in(view, term->atom);
            TW_PUSH(ir->context, result.rest, term->atom);
        }
        result.multiple[axis] = multiple;
    }
    return result;
}

unsigned tw_axes_used(const tw_subscripts *subscripts) {
    unsigned axes = subscripts->tangled;
    TW_EACH (term, subscripts->terms)
        axes |= 1U << term->loop_axis;
    return axes;
}
