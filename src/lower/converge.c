/* See passes.h. Threads run in lockstep by the IR's meaning, but no barrier can stand inside a statement, or where only
 * some threads go. So wherever they pass data to each other, all take the same path, and guards choose who acts:
 *
 *     if t < 64 { s[t] = s[63 - t] }    =>    let value = s[63 - t] if t < 64; s[t] = value if t < 64
 *     for i = t, n { S }                =>    for trip = 0, <the most of any thread> { let i = ...; S if i < n } */
#include "analysis/access.h"
#include "analysis/harmless.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "lower/passes.h"

#include <stdlib.h>

typedef struct {
    tw_ir *ir;
    tw_taint varying;
} converger;

static bool may_alias(const tw_buffer *a, const tw_buffer *b) {
    return a->space != TW_LOCAL && (a == b || (a->may_overlap && b->may_overlap));
}

static bool is_same_element(const tw_region *a, const tw_region *b) {
    bool is_same = a->buffer == b->buffer;
    for (int axis = 0; axis < a->buffer->rank && is_same; axis++)
        is_same = tw_same(a->start[axis], b->start[axis]);
    return is_same;
}

/* ---- Within a statement ---- */

static tw_stmt *read_first(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op != TW_STORE && stmt->op != TW_ATOMIC)
        return stmt;
    tw_region *target = &stmt->regions[0];
    tw_accesses accesses = tw_own_accesses(ir, stmt);
    bool reads_another = false;
    TW_EACH (access, accesses)
        reads_another |= may_alias(access->region.buffer, target->buffer) && !is_same_element(&access->region, target);
    tw_block out = {0};
    for (int i = 0; i <= target->buffer->rank && reads_another; i++) {
        tw_expr **operand = i ? &target->start[i - 1] : &stmt->args[0];
        *operand = (*operand)->reads_memory ? tw_emit_let(ir, &out, i ? "index" : "value", *operand) : *operand;
    }
    tw_emit(&out, stmt);
    return out.first;
}

/* ---- Which branches and loops must be taken apart ---- */

/* Whether each trip steps over all that the threads span, as in s[t + k * 64], or the subscript is the thread's own. */
static bool keeps_threads_apart(const converger *c, const tw_stmt *loop, tw_expr *subscript) {
    const tw_var *thread = c->ir->threads[0].var;
    if (thread && tw_is_var(subscript, thread) && thread->max + 1 == tw_thread_count(c->ir))
        return true;
    tw_affine sum = tw_affine_of(c->ir, subscript), rest = {0};
    int64_t step = 0;
    TW_EACH (term, sum.terms)
        if (tw_is_var(term->atom, loop->vars[0]))
            step = llabs(term->factor);
        else if (term->atom->reads_memory || tw_is_tainted(&c->varying, term->atom))
            tw_add_term(c->ir, &rest, term->atom, term->factor);
    tw_interval span = tw_affine_bounds(&rest);
    return !tw_is_tainted(&c->varying, loop->args[0]) && tw_saturating_add(span.max, -span.min) < step;
}

/* Whether an element moves with a loop's index, and so may pass to another thread. */
static bool moves_in(const converger *c, const tw_stmt *stmt, const tw_region *element) {
    bool moves = false, stays_apart = false;
    for (int axis = 0; axis < element->buffer->rank && stmt->op == TW_FOR; axis++) {
        moves |= tw_depends_on(element->start[axis], stmt->vars[0]);
        stays_apart |= c->varying.vars[stmt->vars[0]->id] && keeps_threads_apart(c, stmt, element->start[axis]);
    }
    if (moves && !stays_apart)
        return true;
    for (int side = 0; side < 2; side++)
        TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body)
            if (moves_in(c, inner, element))
                return true;
    return false;
}

static bool passes_data(const converger *c, tw_stmt *stmt) {
    tw_accesses accesses = tw_accesses_of(c->ir, stmt);
    TW_EACH (write, accesses)
        TW_EACH (other, accesses)
            if ((write->mode & TW_WRITES) && (other != write || write->stmt->op == TW_STORE) &&
                may_alias(write->region.buffer, other->region.buffer) &&
                (!is_same_element(&write->region, &other->region) || moves_in(c, stmt, &write->region)))
                return true;
    return tw_contains(stmt->body, TW_BARRIER) || tw_contains(stmt->otherwise, TW_BARRIER) ||
           tw_contains(stmt->body, TW_SHUFFLE) || tw_contains(stmt->otherwise, TW_SHUFFLE);
}

static bool refuse_collective(tw_stmt *stmt, void *ir) {
    if (tw_ops[stmt->op].is_tile_op || stmt->op == TW_MEET)
        tw_fail(((tw_ir *)ir)->context, stmt->position,
                "all threads must reach this operation together, but it is under a condition that differs between them"
                "\tmove it out of the condition or loop that depends on the thread index");
    return true;
}

/* ---- Taking them apart. A condition reads no memory, and is the constant true where all threads act. ---- */

static tw_stmt *converge(converger *c, tw_stmt *block, tw_expr *condition);

/* Over the threads that meet the condition, and zero. */
static tw_expr *emit_maximum(tw_ir *ir, tw_block *out, tw_expr *condition, tw_expr *value) {
    tw_buffer *most = tw_new_buffer(ir, "most", TW_SHARED, value->dtype, 1, (int64_t[]){1});
    tw_expr *first = tw_index(ir, 0);
    tw_stmt *raise = tw_store(ir, most, &first, value);
    raise->op = TW_ATOMIC;
    raise->fold.combine = TW_MAXIMUM;
    raise->guard = tw_is_constant(condition, true) ? NULL : condition;
    tw_emit(out, tw_alloc(ir, most));
    tw_emit(out, tw_store(ir, most, &first, tw_constant(ir, value->dtype, 0)));
    tw_emit(out, raise);
    return tw_load(ir, most, &first);
}

static void converge_for(converger *c, tw_block *out, tw_stmt *loop, tw_expr *condition) {
    tw_ir *ir = c->ir;
    tw_var *index = loop->vars[0], *trip = tw_new_var(ir, "trip", index->dtype);
    tw_expr *trips = tw_trip_count(ir, loop), *value = tw_add(ir, loop->args[0], tw_use(ir, trip));
    tw_expr *most = tw_emit_let(ir, out, "trips", emit_maximum(ir, out, condition, trips));
    tw_stmt *body = tw_let(ir, index, value);
    body->next = converge(c, loop->body, tw_and(ir, condition, tw_binary(ir, TW_LT, value, loop->args[1])));
    ir->here = loop->position;
    tw_emit(out, tw_for(ir, trip, tw_integer(ir, trip->dtype, 0), most, body));
}

static void converge_while(converger *c, tw_block *out, tw_stmt *loop, tw_expr *condition) {
    tw_ir *ir = c->ir;
    tw_expr *test = tw_and(ir, condition, loop->args[0]), *vote = tw_cast(ir, TW_I32, test),
            *always = tw_bool(ir, true);
    tw_buffer *any = tw_new_buffer(ir, "any", TW_LOCAL, TW_BOOL, 0, NULL);
    tw_block body = {0};
    tw_emit(out, tw_alloc(ir, any));
    tw_emit(out, tw_store(ir, any, NULL, emit_maximum(ir, out, always, vote)));
    tw_expr *is_active = tw_emit_let(ir, &body, "active", test);
    tw_emit(&body, converge(c, loop->body, is_active));
    ir->here = loop->position;
    tw_emit(&body, tw_store(ir, any, NULL, emit_maximum(ir, &body, always, vote)));
    loop->args[0] = tw_load(ir, any, NULL);
    loop->body = body.first;
    tw_emit(out, loop);
}

static void emit_guarded(converger *c, tw_block *out, tw_stmt *stmt, tw_expr *condition, bool varies) {
    bool is_free = stmt->op == TW_ALLOC || stmt->op == TW_BARRIER ||
                   (stmt->op == TW_LET && !varies && tw_is_harmless(c->ir, stmt->args[0], TW_NO_LOADS));
    if (!is_free && !tw_is_constant(condition, true)) {
        stmt->guard = condition;
        for (int i = 0; i < stmt->var_count; i++)
            c->varying.vars[stmt->vars[i]->id] = true;
    }
    tw_emit(out, stmt);
}

static tw_stmt *converge(converger *c, tw_stmt *block, tw_expr *condition) {
    tw_ir *ir = c->ir;
    tw_block out = {0};
    for (tw_stmt *stmt = block, *next; stmt; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        ir->here = stmt->position;
        bool varies = tw_has_tainted_operand(&c->varying, stmt), is_whole = !varies && tw_is_constant(condition, true);
        bool is_control = tw_ops[stmt->op].bodies && !tw_is_task(stmt);
        if (is_control && !is_whole)
            tw_walk(stmt, refuse_collective, ir);
        if (!is_control || (!is_whole && !passes_data(c, stmt))) {
            emit_guarded(c, &out, stmt, condition, varies);
        } else if (is_whole || (stmt->op == TW_FOR && !varies)) {
            stmt->body = converge(c, stmt->body, condition);
            stmt->otherwise = converge(c, stmt->otherwise, condition);
            tw_emit(&out, stmt);
        } else if (stmt->op == TW_IF) {
            tw_emit(&out, converge(c, stmt->body, tw_and(ir, condition, stmt->args[0])));
            tw_emit(&out, converge(c, stmt->otherwise, tw_and(ir, condition, tw_unary(ir, TW_NOT, stmt->args[0]))));
        } else {
            (stmt->op == TW_FOR ? converge_for : converge_while)(c, &out, stmt, condition);
        }
    }
    return out.first;
}

void tw_converge_threads(tw_ir *ir) {
    if (!tw_uses_thread_index(ir))
        return;
    tw_expand(ir, &ir->body, read_first, NULL);
    ir->body = converge(&(converger){ir, tw_find_varying(ir)}, ir->body, tw_bool(ir, true));
}
