/* See passes.h. Two loops become one where the first can move down to the second, or the second up to the first. */
#include "analysis/access.h"
#include "ascend/simd/coder.h"
#include "ascend/simd/passes.h"
#include "ascend/tiles.h"

#include <stdlib.h>

enum { MOST_DISTANCE = 24 };

/* The blocks around the statement in hand, from the inside out. */
typedef struct surroundings {
    tw_stmt *owner;
    const struct surroundings *outer;
} surroundings;

static bool is_loop(const tw_stmt *stmt) { return stmt->op == TW_PARALLEL && stmt->engine == TW_VECTOR_V; }

static bool same_element(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *a, tw_expr *const *b) {
    for (int axis = 0; axis < buffer->rank; axis++)
        if (a[axis]->reads_memory || !(tw_same(a[axis], b[axis]) || tw_prove_equal(ir, a[axis], b[axis])))
            return false;
    return true;
}

/* ---- Joining ---- */

static bool ends_before(tw_ir *ir, const tw_region *a, const tw_region *b, int axis) {
    tw_expr *end = tw_plus(ir, a->start[axis], tw_region_extent(a, axis));
    return !end->reads_memory && !b->start[axis]->reads_memory &&
           tw_prove(ir, tw_binary(ir, TW_LE, end, b->start[axis]));
}

/* Two plain accesses to one buffer, in any two iterations of their loops. */
static bool never_meet(tw_ir *ir, const tw_access *a, const tw_access *b) {
    if (a->mode == TW_UPDATES || b->mode == TW_UPDATES)
        return false;
    for (int axis = 0; axis < a->region.buffer->rank; axis++)
        if (ends_before(ir, &a->region, &b->region, axis) || ends_before(ir, &b->region, &a->region, axis))
            return true;
    return false;
}

static bool commute(tw_ir *ir, tw_accesses first, tw_stmt *second) {
    tw_accesses accesses = tw_accesses_of(ir, second);
    TW_EACH (a, first) {
        if (second->op == TW_ALLOC && a->region.buffer == second->regions[0].buffer)
            return false;
        TW_EACH (b, accesses)
            if (a->region.buffer == b->region.buffer && (a->mode | b->mode) & TW_WRITES && !never_meet(ir, a, b))
                return false;
    }
    return true;
}

/* Marks the indices that can be told from the value of `position`: each steps over all that the lesser ones span. */
static void tell_indices(tw_ir *ir, const tw_stmt *loop, tw_expr *position, bool *is_told) {
    int64_t steps[TW_MAX_RANK];
    for (int i = 0; i < loop->var_count; i++)
        if (position->reads_memory || !tw_linear_in(ir, position, loop->vars[i], &steps[i]))
            return;
    for (int i = 0; i < loop->var_count; i++) {
        int64_t span = 0;
        for (int j = 0; j < loop->var_count; j++)
            span += j != i && llabs(steps[j]) <= llabs(steps[i]) ? llabs(steps[j]) * (loop->args[j]->integer - 1) : 0;
        if (steps[i] && llabs(steps[i]) <= span)
            return;
    }
    for (int i = 0; i < loop->var_count; i++)
        is_told[i] |= steps[i] != 0;
}

static bool is_one_iterations_own(tw_ir *ir, const tw_stmt *loop, const tw_region *element) {
    bool is_told[TW_MAX_RANK] = {0};
    for (int axis = 0; axis < element->buffer->rank; axis++)
        tell_indices(ir, loop, element->start[axis], is_told);
    tell_indices(ir, loop, tw_offset_of(ir, element->buffer, element->start), is_told);
    for (int i = 0; i < loop->var_count; i++)
        if (!is_told[i] && loop->args[i]->integer > 1)
            return false;
    return true;
}

/* The body of `second` on the indices of `first`, if they share a tile and meet only within an iteration. */
static tw_stmt *body_to_join(tw_ir *ir, tw_stmt *first, tw_accesses accesses, tw_stmt *second) {
    tw_expr *indices[TW_MAX_RANK];
    if (first->var_count != second->var_count)
        return NULL;
    for (int axis = 0; axis < first->var_count; axis++) {
        if (!tw_same(first->args[axis], second->args[axis]) || first->vars[axis]->dtype != second->vars[axis]->dtype)
            return NULL;
        indices[axis] = tw_use(ir, first->vars[axis]);
    }
    tw_stmt *body = tw_clone_block(ir, second->body);
    tw_rewrite_block(ir, body, tw_substitution_rule, &(tw_substitution){second->var_count, second->vars, indices});
    tw_learn_block(ir, body);
    tw_accesses others = tw_block_accesses(ir, body), apart = tw_block_accesses(ir, second->body);
    bool shares = false;
    TW_EACH (a, accesses)
        TW_EACH (b, others) {
            if (a->region.buffer != b->region.buffer || a->region.buffer->space != TW_UB)
                continue;
            if (apart.count == others.count && never_meet(ir, a, &apart.items[b - others.items]))
                continue;
            if ((a->mode | b->mode) & TW_WRITES &&
                (a->mode == TW_UPDATES || b->mode == TW_UPDATES || !is_one_iterations_own(ir, first, &a->region) ||
                 !same_element(ir, a->region.buffer, a->region.start, b->region.start)))
                return NULL;
            shares = true;
        }
    return shares ? body : NULL;
}

static bool can_be_passed(const tw_stmt *stmt) {
    return stmt->op == TW_ALLOC || stmt->op == TW_LET || stmt->engine == TW_VECTOR_V ||
           (stmt->op == TW_COPY && stmt->engine == TW_VECTOR_MTE2);
}

typedef TW_LIST(tw_stmt *) sequence;

/* The first loop, with what lies between the two moved before it, or else after it. Empty if something must stay. */
static sequence order_for_joining(tw_ir *ir, tw_stmt *first, tw_stmt *second) {
    sequence before = {0}, after = {0};
    tw_accesses held = tw_accesses_of(ir, first), waiting = tw_accesses_of(ir, second);
    for (tw_stmt *stmt = first->next; stmt != second; stmt = stmt->next) {
        if (commute(ir, held, stmt)) {
            TW_PUSH(ir->context, before, stmt);
            continue;
        }
        if (stmt->op == TW_LET || !commute(ir, waiting, stmt))
            return (sequence){0};
        TW_PUSH(ir->context, after, stmt);
        tw_accesses own = tw_accesses_of(ir, stmt);
        TW_EACH (access, own)
            TW_PUSH(ir->context, held, *access);
    }
    TW_PUSH(ir->context, before, first);
    TW_EACH (stmt, after)
        TW_PUSH(ir->context, before, *stmt);
    return before;
}

static bool join_next(tw_ir *ir, tw_stmt **link) {
    tw_stmt *first = *link, *second = first->next;
    tw_accesses accesses = tw_accesses_of(ir, first);
    for (int distance = 0; second && distance < MOST_DISTANCE && can_be_passed(second); second = second->next) {
        distance += second->op != TW_ALLOC;
        tw_stmt *body = is_loop(second) ? body_to_join(ir, first, accesses, second) : NULL;
        sequence moved = body ? order_for_joining(ir, first, second) : (sequence){0};
        if (!moved.count)
            continue;
        /* Each may want its lanes along another axis. */
        tw_stmt trial = *first;
        tw_block both = {0};
        tw_emit(&both, tw_clone_block(ir, first->body));
        tw_emit(&both, body);
        trial.body = both.first;
        if (tw_contains(trial.body, TW_ATOMIC) && !tw_suits_registers(ir, &trial, &(const char *){NULL}))
            continue;
        TW_EACH (stmt, moved) {
            *link = *stmt;
            link = &(*stmt)->next;
        }
        *link = second->next;
        first->body = trial.body;
        tw_learn_block(ir, first->body);
        return true;
    }
    return false;
}

/* ---- Forwarding ---- */

typedef struct {
    const tw_region *element;
    tw_expr *value;
} forwarder;

static tw_expr *forward(tw_ir *ir, tw_expr *expr, void *data) {
    const forwarder *f = data;
    bool is_it = expr->op == TW_LOAD && expr->buffer == f->element->buffer &&
                 same_element(ir, expr->buffer, expr->args, f->element->start);
    return is_it ? f->value : expr;
}

static void forward_stores(tw_ir *ir, tw_stmt **link) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *store = *link;
        if (store->op != TW_STORE || store->regions[0].buffer->space != TW_UB)
            continue;
        tw_buffer *buffer = store->regions[0].buffer;
        if (!tw_reads_old_value(ir, store->next, buffer))
            continue;
        tw_block let = {0};
        ir->here = store->position;
        forwarder f = {&store->regions[0], tw_emit_let(ir, &let, buffer->name, store->args[0])};
        store->args[0] = f.value;
        link = tw_insert(link, let.first);
        for (tw_stmt *stmt = store->next; stmt; stmt = stmt->next) {
            bool writes = tw_mode_of(ir, stmt, buffer) & TW_WRITES;
            (writes ? tw_rewrite_operands : tw_rewrite_stmt)(ir, stmt, forward, &f);
            if (writes)
                break;
        }
    }
}

static void fuse_in(tw_ir *ir, tw_stmt **link) {
    while (*link) {
        tw_stmt *stmt = *link;
        if (is_loop(stmt) && join_next(ir, link))
            continue;
        if (is_loop(stmt)) {
            forward_stores(ir, &stmt->body);
        } else if (!tw_is_task(stmt)) {
            fuse_in(ir, &stmt->body);
            fuse_in(ir, &stmt->otherwise);
        }
        link = &stmt->next;
    }
}

/* ---- Dead stores ---- */

/* 1 if the block may read what the tile holds, 0 if it cannot before it is overwritten, and -1 if it leaves it. */
static int fate_in(tw_ir *ir, tw_stmt *block, const tw_buffer *tile) {
    if (tw_reads_old_value(ir, block, tile))
        return 1;
    TW_EACH_STMT (stmt, block)
        if (tw_overwrites(ir, stmt, tile))
            return 0;
    return -1;
}

static bool is_read_after(tw_ir *ir, const surroundings *place, const tw_buffer *tile) {
    for (; place; place = place->outer) {
        tw_stmt *owner = place->owner;
        if (tw_is_loop(owner) && tw_reads_old_value(ir, owner->body, tile))
            return true;
        int fate = fate_in(ir, owner->next, tile);
        if (fate >= 0)
            return fate;
    }
    return false;
}

typedef struct {
    tw_ir *ir;
    const bool *is_read; /* anywhere, by buffer id, other than to update it */
    bool changed;
} sweeper;

static bool is_dead(sweeper *s, tw_stmt *stmt, const surroundings *loop) {
    if (stmt->op == TW_LET) {
        TW_EACH_STMT (later, stmt->next)
            if (tw_uses_var(later, stmt->vars[0]))
                return false;
        return true;
    }
    const tw_region *element = &stmt->regions[0];
    if ((stmt->op != TW_STORE && stmt->op != TW_ATOMIC) || element->buffer->space != TW_UB ||
        element->buffer->hand_ordered)
        return stmt->op == TW_IF && !stmt->body && !stmt->otherwise;
    if (!s->is_read[element->buffer->id])
        return true;
    if (stmt->op == TW_ATOMIC || !loop)
        return false;
    TW_EACH_STMT (later, stmt->next) {
        if (tw_mode_of(s->ir, later, element->buffer) & TW_READS)
            return false;
        if (later->op == TW_STORE && later->regions[0].buffer == element->buffer &&
            same_element(s->ir, element->buffer, element->start, later->regions[0].start))
            return true;
    }
    return !is_read_after(s->ir, loop, element->buffer);
}

/* From the end, so that what only a dead statement used goes too. `loop` is NULL under a branch. */
static void sweep_body(sweeper *s, tw_stmt **link, const surroundings *loop) {
    tw_stmt *stmt = *link;
    if (!stmt)
        return;
    sweep_body(s, &stmt->next, loop);
    sweep_body(s, &stmt->body, NULL);
    sweep_body(s, &stmt->otherwise, NULL);
    if (is_dead(s, stmt, loop)) {
        *link = stmt->next;
        s->changed = true;
    }
}

static void sweep(sweeper *s, tw_stmt **link, const surroundings *outer) {
    while (*link) {
        tw_stmt *stmt = *link;
        surroundings place = {stmt, outer};
        if (is_loop(stmt)) {
            sweep_body(s, &stmt->body, &place);
        } else if (!tw_is_task(stmt)) {
            sweep(s, &stmt->body, &place);
            sweep(s, &stmt->otherwise, &place);
        }
        link = is_loop(stmt) && !stmt->body ? tw_replace(link, NULL) : &stmt->next;
    }
}

/* An atomic that gives no value is no read, where the sweep can remove it. */
static void note_reads(tw_ir *ir, tw_stmt *block, bool *is_read) {
    TW_EACH_STMT (stmt, block) {
        bool is_whole = is_loop(stmt) || tw_is_task(stmt);
        tw_accesses accesses = (is_whole ? tw_accesses_of : tw_own_accesses)(ir, stmt);
        TW_EACH (access, accesses)
            is_read[access->region.buffer->id] |=
                access->mode == TW_READS || (access->mode == TW_UPDATES && (!is_loop(stmt) || access->stmt->var_count ||
                                                                            access->stmt->op != TW_ATOMIC));
        if (!is_whole) {
            note_reads(ir, stmt->body, is_read);
            note_reads(ir, stmt->otherwise, is_read);
        }
    }
}

void tw_fuse_vector_loops(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (!compilation->chip->has_vector_registers)
        return;
    tw_inline_shuffles(ir);
    fuse_in(ir, &ir->body);
    for (sweeper s = {ir, .changed = true}; s.changed;) {
        bool *is_read = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
        note_reads(ir, ir->body, is_read);
        s = (sweeper){ir, is_read};
        sweep(&s, &ir->body, NULL);
    }
}
