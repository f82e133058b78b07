/* See passes.h. Where threads diverge they pass no data (tw_converge_threads), so such a statement is taken whole, as
 * is a thread's share of a parallel loop. */
#include "analysis/access.h"
#include "ascend/simt/passes.h"
#include "ascend/tiles.h"
#include "ascend/vector.h"

typedef struct {
    tw_ir *ir;
    const tw_stmt *threads; /* the function's parallel loop */
    bool is_global;
} orderer;

typedef struct {
    int64_t factor;  /* of the thread index */
    tw_affine fixed; /* the same throughout the function */
    tw_affine moving;
} parts;

static parts parts_of(const orderer *o, tw_expr *index, const tw_var *thread) {
    tw_affine all = tw_affine_of(o->ir, index);
    parts p = {.moving.constant = all.constant};
    TW_EACH (term, all.terms) {
        if (tw_is_var(term->atom, thread))
            p.factor = term->factor;
        else if (term->atom->reads_memory || tw_varies_in(o->threads, term->atom))
            tw_add_term(o->ir, &p.moving, term->atom, term->factor);
        else
            tw_add_term(o->ir, &p.fixed, term->atom, term->factor);
    }
    return p;
}

/* Whether two indices are equal only if this thread index is: each thread has a block of its own, or every n-th. */
static bool tells_thread(const orderer *o, tw_expr *first, tw_expr *second, int axis) {
    tw_ir *ir = o->ir;
    parts a = parts_of(o, first, o->threads->vars[axis]), b = parts_of(o, second, o->threads->vars[axis]);
    tw_add_affine(ir, &a.fixed, &b.fixed, -1);
    if (!a.factor || a.factor != b.factor || !tw_is_constant(tw_affine_expr(ir, &a.fixed, first->dtype), 0))
        return false;
    int64_t step = a.factor < 0 ? -a.factor : a.factor, period = step * o->threads->args[axis]->integer;
    tw_interval x = tw_affine_bounds(&a.moving), y = tw_affine_bounds(&b.moving);
    if (x.min > -INT32_MAX && x.max < INT32_MAX && y.min > x.max - step && y.max < x.min + step)
        return true;
    bool is_periodic = (a.moving.constant - b.moving.constant) % period == 0;
    for (int side = 0; side < 2; side++)
        TW_EACH (term, (side ? &b : &a)->moving.terms)
            is_periodic &= term->factor % period == 0;
    return is_periodic;
}

static bool may_be_of_two_threads(const orderer *o, const tw_region *a, const tw_region *b) {
    if (a->buffer != b->buffer)
        return true;
    for (int i = 0; i < a->buffer->rank; i++) {
        tw_interval x = tw_bounds(a->start[i]), y = tw_bounds(b->start[i]);
        if (x.max < y.min || y.max < x.min)
            return false;
    }
    for (int axis = 0; axis < o->threads->var_count; axis++) {
        bool is_told = o->threads->args[axis]->integer == 1;
        for (int i = 0; i < a->buffer->rank && !is_told; i++)
            is_told = tells_thread(o, a->start[i], b->start[i], axis);
        if (!is_told)
            return true;
    }
    return false;
}

static bool commute(const tw_access *a, const tw_access *b) {
    return a->mode == TW_UPDATES && b->mode == TW_UPDATES && a->stmt->fold.combine == b->stmt->fold.combine &&
           !a->stmt->var_count && !b->stmt->var_count;
}

static bool must_wait(const orderer *o, tw_accesses earlier, tw_accesses later) {
    TW_EACH (a, earlier) {
        const tw_buffer *buffer = a->region.buffer;
        if (buffer->space == TW_LOCAL || tw_is_off_chip(buffer) != o->is_global)
            continue;
        TW_EACH (b, later)
            if ((a->mode | b->mode) & TW_WRITES && tw_may_alias(buffer, b->region.buffer) && !commute(a, b) &&
                may_be_of_two_threads(o, &a->region, &b->region))
                return true;
    }
    return false;
}

static tw_accesses joined(tw_ir *ir, tw_accesses a, tw_accesses b) {
    tw_accesses both = {0};
    TW_EACH (access, a)
        TW_PUSH(ir->context, both, *access);
    TW_EACH (access, b) {
        bool is_new = true;
        TW_EACH (known, a)
            is_new &= known->stmt != access->stmt;
        if (is_new)
            TW_PUSH(ir->context, both, *access);
    }
    return both;
}

/* Takes the accesses since the last barrier before a block, and returns those after it. */
static tw_accesses order_block(const orderer *o, tw_stmt **link, tw_accesses open) {
    tw_ir *ir = o->ir;
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link;
        ir->here = stmt->position;
        if (stmt->op == TW_BARRIER) {
            open = (tw_accesses){0};
        } else if (!stmt->body || tw_is_task(stmt)) {
            tw_accesses own = tw_accesses_of(ir, stmt);
            if (must_wait(o, open, own)) {
                link = tw_insert(link, tw_new_stmt(ir, TW_BARRIER, 0, 0, 0));
                open = (tw_accesses){0};
            }
            open = joined(ir, open, own);
        } else {
            tw_accesses after = order_block(o, &stmt->body, open);
            if (tw_is_loop(stmt))
                after = order_block(o, &stmt->body, joined(ir, open, after));
            open = joined(ir, after, order_block(o, &stmt->otherwise, open));
        }
    }
    return open;
}

static bool order_function(tw_stmt *stmt, void *data) {
    orderer *o = data;
    if (!tw_has_threads(stmt))
        return true;
    o->threads = stmt->body;
    /* An author's own loop has no order between its iterations. */
    if (stmt->body->parallel.is_implied)
        order_block(o, &stmt->body->body, (tw_accesses){0});
    return false;
}

void tw_order_threads_in_ub(tw_compilation *compilation) {
    tw_walk(compilation->ir->body, order_function, &(orderer){compilation->ir});
}

void tw_order_threads_in_global_memory(tw_compilation *compilation) {
    tw_walk(compilation->ir->body, order_function, &(orderer){compilation->ir, .is_global = true});
}
