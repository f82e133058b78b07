/* Two boxes miss each other if they do on some axis. On an axis, a start splits into a part that both accesses see
 * alike and a part that may differ between them, of which only the bounds are used. */
#include "analysis/dependence.h"

#include "analysis/coverage.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "ir/advice.h"

#include <stdlib.h>

enum { MOST_SLOTS = 8, MOST_TRIED = 16 };

static void set_depth(tw_ir *ir, tw_map *depths, int id, int depth) {
    *(int *)tw_map_at(ir->context, depths, (uint64_t)id, sizeof depth) = depth;
}

static void record_depths(tw_ir *ir, tw_stmt *block, int depth, tw_map *depths) {
    TW_EACH_STMT (stmt, block) {
        for (int i = 0; i < stmt->var_count; i++)
            set_depth(ir, depths, stmt->vars[i]->id, depth + (tw_ops[stmt->op].bodies > 0));
        record_depths(ir, stmt->body, depth + 1, depths);
        record_depths(ir, stmt->otherwise, depth + 1, depths);
    }
}

tw_scope tw_scope_of(tw_ir *ir, tw_stmt *block) {
    tw_scope scope = {.var_count = ir->vars.count};
    record_depths(ir, block, 0, &scope.binding_depths);
    return scope;
}

tw_scope tw_top_scope(tw_ir *ir) {
    tw_scope scope = tw_scope_of(ir, ir->body);
    /* What differs between threads never has one value. */
    tw_taint varying = tw_find_varying(ir);
    for (int id = 0; id < ir->vars.count; id++)
        if (varying.vars[id])
            set_depth(ir, &scope.binding_depths, id, INT32_MAX);
    return scope;
}

static bool may_repeat(const tw_stmt *stmt) {
    return stmt->op == TW_WHILE || (stmt->op == TW_FOR && stmt->vars[0]->min < stmt->vars[0]->max);
}

tw_scope tw_inner_scope(const tw_scope *outer, const tw_stmt *owner) {
    return (tw_scope){
        outer, owner, outer->depth + 1, outer->repeats || may_repeat(owner), outer->binding_depths, outer->var_count};
}

bool tw_carries_value(tw_ir *ir, const tw_stmt *loop, const tw_buffer *buffer) {
    return !(loop->op == TW_FOR && loop->loop.independent == TW_IN_ALL_MEMORY) &&
           tw_reads_old_value(ir, loop->body, buffer) && !tw_reads_what_it_wrote(ir, loop->body, buffer);
}

tw_expr *tw_version_at(tw_ir *ir, tw_var *clock, int lag, int versions) {
    return tw_modulo(ir, tw_plus(ir, tw_use(ir, clock), tw_floor_remainder(-lag, versions)), versions);
}

static bool is_fixed(const tw_scope *scope, const tw_expr *expr, int depth) {
    if (expr->op == TW_VAR) {
        const int *bound_at = tw_map_get(&scope->binding_depths, (uint64_t)expr->var->id);
        return expr->var->id < scope->var_count && (bound_at ? *bound_at : 0) <= depth;
    }
    for (int i = 0; i < expr->count; i++)
        if (!is_fixed(scope, expr->args[i], depth))
            return false;
    return !expr->reads_memory;
}

typedef struct {
    tw_affine fixed;
    tw_interval reach; /* of the rest of the start, and the extent */
    int64_t step;      /* the factor of the loop index */
    int64_t period;    /* divides the terms that `reach` leaves out; 0 if there are none */
} span;

static span span_of(tw_ir *ir, const tw_scope *scope, const tw_region *region, int axis, int depth, const tw_var *index,
                    bool wraps) {
    tw_affine start = tw_affine_of(ir, region->start[axis]), rest = {.constant = start.constant};
    span result = {0};
    TW_EACH (term, start.terms)
        if (index && tw_is_var(term->atom, index))
            result.step = term->factor;
    TW_EACH (term, start.terms) {
        if (index && tw_is_var(term->atom, index))
            continue;
        if (is_fixed(scope, term->atom, depth))
            tw_add_term(ir, &result.fixed, term->atom, term->factor);
        else if (wraps && llabs(term->factor) > llabs(result.step))
            result.period = tw_gcd(result.period, llabs(term->factor));
        else
            tw_add_term(ir, &rest, term->atom, term->factor);
    }
    result.reach = tw_affine_bounds(&rest);
    result.reach.max = tw_saturating_add(result.reach.max, region->extent ? region->extent[axis] - 1 : 0);
    return result;
}

/* Where there is a period, as in a[8 * thread + i], all the loop's steps must fit within it. */
static bool miss_on_axis(tw_ir *ir, span x, span y, const tw_var *index) {
    if (x.step != y.step)
        return false;
    tw_add_affine(ir, &x.fixed, &y.fixed, -1);
    tw_interval apart = tw_affine_bounds(&x.fixed);
    int64_t least = tw_saturating_add(apart.min, tw_saturating_add(x.reach.min, -y.reach.max));
    int64_t most = tw_saturating_add(apart.max, tw_saturating_add(x.reach.max, -y.reach.min));
    int64_t step = llabs(x.step), period = tw_gcd(x.period, y.period);
    if (period && (!step || tw_saturating_add(index->max, -index->min) >= period / step))
        return false;
    return step ? least > -step && most < step : least > 0 || most < 0;
}

/* With the variables bound down to `depth` equal for both, and `index`, if there is one, different. */
static bool always_miss(tw_ir *ir, const tw_scope *scope, const tw_region *a, const tw_region *b, int depth,
                        const tw_var *index) {
    /* A tensor that may overlap others may also overlap itself. */
    if (a->buffer != b->buffer || a->buffer->may_overlap || tw_is_whole(a) || tw_is_whole(b))
        return false;
    for (int axis = 0; axis < a->buffer->rank; axis++)
        if (miss_on_axis(ir, span_of(ir, scope, a, axis, depth, index, false),
                         span_of(ir, scope, b, axis, depth, index, false), index) ||
            (index && miss_on_axis(ir, span_of(ir, scope, a, axis, depth, index, true),
                                   span_of(ir, scope, b, axis, depth, index, true), index)))
            return true;
    return false;
}

/* What the author says of two accesses in one iteration of the innermost loop around a block, or in two. */
static tw_verdict said_of(const tw_ir *ir, const tw_scope *scope, const tw_access *a, const tw_access *b, bool across) {
    while (scope->owner && !tw_is_loop(scope->owner))
        scope = scope->outer;
    return tw_said_of(ir, (tw_toucher){a->stmt, a->region.buffer}, (tw_toucher){b->stmt, b->region.buffer},
                      scope->owner, across);
}

static bool share_bytes(const tw_buffer *a, const tw_buffer *b) {
    if (a == b || (a->may_overlap && b->may_overlap))
        return true;
    const tw_buffer *low = a->address < b->address ? a : b, *high = low == a ? b : a;
    return a->space == b->space && low->address >= 0 &&
           high->address < low->address + tw_version_bytes(low) * low->versions;
}

/* In one run of the scope's block, or else in two iterations of the loop whose body is `level`. */
static bool are_apart(tw_ir *ir, const tw_scope *scope, const tw_scope *level, const tw_access *a, const tw_access *b) {
    tw_verdict said = said_of(ir, level ? level : scope, a, b, level != NULL);
    if (said != TW_UNSAID)
        return said == TW_SAID_APART;
    const tw_var *index = level && level->owner->op == TW_FOR ? level->owner->vars[0] : NULL;
    return !share_bytes(a->region.buffer, b->region.buffer) ||
           always_miss(ir, scope, &a->region, &b->region, level ? level->depth - 1 : scope->depth, index);
}

/* The body of the innermost loop in two of whose iterations they may meet; NULL if there is none. */
static const tw_scope *carrier_of(tw_ir *ir, const tw_scope *scope, const tw_access *a, const tw_access *b) {
    for (const tw_scope *level = scope; level->owner; level = level->outer) {
        const tw_stmt *loop = level->owner;
        if (!may_repeat(loop) || (loop->op == TW_FOR && loop->loop.independent && a->region.buffer->space == TW_GLOBAL))
            continue;
        if (!are_apart(ir, scope, level, a, b))
            return level;
    }
    return NULL;
}

static bool has_loop_below(const tw_scope *scope, const tw_scope *outer) {
    return scope != outer && (tw_is_loop(scope->owner) || has_loop_below(scope->outer, outer));
}

/* c in (clock + c) % versions, if the clock is this block's; else -1. */
static int64_t version_offset(const tw_scope *scope, const tw_region *region) {
    const tw_expr *version = region->start[region->buffer->rank];
    if (version->op != TW_FLOOR_MOD || !tw_is_constant(version->args[1], region->buffer->versions))
        return -1;
    const tw_expr *sum = version->args[0], *clock = sum->op == TW_ADD ? sum->args[0] : sum;
    const tw_stmt *first = scope->owner ? scope->owner->body : NULL;
    if (!first || first->op != TW_CLOCK || !tw_is_var(clock, first->vars[0]))
        return -1;
    return sum == clock ? 0 : sum->args[1]->op == TW_INT ? sum->args[1]->integer : -1;
}

typedef struct {
    tw_ir *ir;
    const tw_scope *scope;
    tw_dependences found;
    int first_in_hand; /* where those begin that a new one may repeat */
} finder;

static bool is_known(const finder *f, const tw_dependence *d) {
    for (const tw_dependence *known = f->found.items + f->first_in_hand; known < f->found.items + f->found.count;
         known++)
        if (known->from == d->from && known->to == d->to && known->distance <= d->distance &&
            known->from_engine == d->from_engine && known->to_engine == d->to_engine &&
            known->from_mode == d->from_mode && known->buffer == d->buffer && known->to_buffer == d->to_buffer &&
            known->depth == d->depth)
            return true;
    return false;
}

/* An axis along which an author's own ring of slots turns with a loop, as in a[(k + 1) % 2]. */
static bool as_slot(tw_ir *ir, const tw_stmt *loop, const tw_region *region, int axis, int64_t *offset,
                    int64_t *slots) {
    tw_affine start = tw_affine_of(ir, region->start[axis]);
    if (start.terms.count != 1 || start.constant || start.terms.items[0].factor != 1 ||
        (region->extent && region->extent[axis] > 1))
        return false;
    tw_digit_view digit = tw_as_digit(start.terms.items[0].atom);
    tw_affine turn = tw_affine_of(ir, digit.of);
    *offset = turn.constant;
    *slots = digit.radix;
    return digit.weight == 1 && digit.radix > 1 && digit.radix <= MOST_SLOTS && turn.terms.count == 1 &&
           turn.terms.items[0].factor == 1 && tw_is_var(turn.terms.items[0].atom, loop->vars[0]);
}

typedef struct {
    int distance;
    bool is_ring;
    bool restarts; /* the loop may start again on any slot */
} meeting;

/* The least distance from `least` on at which two accesses use one version or slot, if the scope's runs pick them. */
static meeting next_meeting(tw_ir *ir, const tw_scope *scope, const tw_region *a, const tw_region *b, int least) {
    const tw_buffer *buffer = a->buffer;
    const tw_stmt *loop = scope->owner;
    if (buffer != b->buffer)
        return (meeting){least};
    if (buffer->versions > 1) {
        int64_t first = version_offset(scope, a), second = version_offset(scope, b);
        bool is_ring = first >= 0 && second >= 0;
        return (meeting){least + (is_ring ? (int)tw_floor_remainder(first - second - least, buffer->versions) : 0),
                         is_ring};
    }
    bool may_turn = loop && loop->op == TW_FOR && buffer->space >= TW_UB && !buffer->hand_ordered;
    for (int axis = 0; may_turn && axis < buffer->rank; axis++) {
        int64_t first, second, slots, other_slots;
        if (a->start[axis]->op != TW_INT && as_slot(ir, loop, a, axis, &first, &slots) &&
            as_slot(ir, loop, b, axis, &second, &other_slots) && slots == other_slots)
            return (meeting){least + (int)tw_floor_remainder(first - second - least, slots), true,
                             loop->args[0]->op != TW_INT || tw_divisor(tw_trip_count(ir, loop)) % slots};
    }
    return (meeting){least};
}

/* What a ring that starts again does not order, the loop around it must. */
static void add_restart(finder *f, const tw_scope *ring, meeting m, tw_dependence found, const tw_access *a,
                        const tw_access *b) {
    const tw_scope *carrier = m.restarts && m.distance > 1 ? carrier_of(f->ir, ring->outer, a, b) : NULL;
    found.distance = 1;
    found.depth = carrier ? carrier->depth : 0;
    if (carrier && !(f->found.count && is_known(f, &found)))
        TW_PUSH(f->ir->context, f->found, found);
}

static void find_from(finder *f, int from, const tw_access *a, int to, const tw_access *b) {
    const tw_scope *scope = f->scope;
    meeting m = next_meeting(f->ir, scope, &a->region, &b->region, from >= to);
    tw_dependence found = {
        from, to, m.distance, a->engine, b->engine, a->mode, a->region.buffer, b->region.buffer, scope->depth};
    if (f->found.count && !m.restarts && is_known(f, &found))
        return;
    if (m.distance == 0 && are_apart(f->ir, scope, NULL, a, b))
        m = next_meeting(f->ir, scope, &a->region, &b->region, 1);
    found.distance = m.distance;
    const tw_scope *carrier = found.distance ? carrier_of(f->ir, scope, a, b) : scope;
    if (!carrier)
        return;
    add_restart(f, scope, m, found, a, b);
    if (!m.is_ring && carrier != scope) {
        m = next_meeting(f->ir, carrier, &a->region, &b->region, 1);
        add_restart(f, carrier, m, found, a, b);
        /* A branch may be rare, so events stay inside it unless versions make them wait for less outside. */
        if (m.is_ring || a->engine == b->engine || has_loop_below(scope, carrier)) {
            found.distance = m.distance;
            found.depth = carrier->depth;
        }
    }
    TW_PUSH(f->ir->context, f->found, found);
}

static bool commute(const tw_stmt *a, const tw_stmt *b) {
    return a->op == TW_ATOMIC && b->op == TW_ATOMIC && a->fold.combine == b->fold.combine && !a->var_count &&
           !b->var_count;
}

static bool may_conflict(const tw_access *a, const tw_access *b) {
    bool both_atomic = a->mode == TW_UPDATES && b->mode == TW_UPDATES && commute(a->stmt, b->stmt);
    return (a->mode | b->mode) & TW_WRITES && !both_atomic &&
           (share_bytes(a->region.buffer, b->region.buffer) || (a->region.buffer->labels && b->region.buffer->labels));
}

static void find_between(finder *f, int first, tw_accesses first_accesses, int second, tw_accesses second_accesses) {
    f->first_in_hand = f->found.count;
    TW_EACH (a, first_accesses)
        TW_EACH (b, second_accesses)
            if (may_conflict(a, b)) {
                find_from(f, first, a, second, b);
                find_from(f, second, b, first, a);
            }
}

static void find_within(finder *f, int at, tw_stmt *node, tw_accesses accesses) {
    if (f->scope->repeats && tw_is_task(node))
        find_between(f, at, accesses, at, accesses);
    else if (f->scope->repeats && node->otherwise)
        find_between(f, at, tw_block_accesses(f->ir, node->body), at, tw_block_accesses(f->ir, node->otherwise));
}

/* ---- The clamps that keep a stage's index in range while its guard is false ---- */

static bool implies_order(tw_ir *ir, tw_expr *guard, tw_expr *low, tw_expr *high) {
    if (guard->op == TW_AND)
        return implies_order(ir, guard->args[0], low, high) || implies_order(ir, guard->args[1], low, high);
    if ((guard->op != TW_LT && guard->op != TW_LE) || guard->reads_memory || !tw_is_signed(guard->args[0]->dtype))
        return false;
    tw_affine slack = tw_affine_of(ir, tw_sub(ir, tw_sub(ir, high, low), tw_sub(ir, guard->args[1], guard->args[0])));
    return !slack.terms.count && slack.constant + (guard->op == TW_LT) >= 0;
}

static bool is_clamp(const tw_expr *expr) {
    return expr->op == TW_MIN || expr->op == TW_MAX || (expr->op == TW_ADD && is_clamp(expr->args[0]));
}

static tw_expr *without_clamp(tw_ir *ir, tw_expr *expr, void *guard) {
    if (expr->op == TW_VAR && expr->var->definition && is_clamp(expr->var->definition)) {
        tw_expr *bare = tw_rewrite(ir, expr->var->definition, without_clamp, guard);
        return tw_same(bare, expr->var->definition) ? expr : bare;
    }
    for (int side = 0; side < 2 && (expr->op == TW_MIN || expr->op == TW_MAX) && tw_is_signed(expr->dtype); side++)
        if (implies_order(ir, guard, expr->args[side], expr->args[!side]))
            return expr->args[expr->op == TW_MIN ? side : !side];
    return expr;
}

static tw_accesses accesses_when_run(tw_ir *ir, const tw_scope *scope, tw_stmt *node) {
    tw_accesses accesses = tw_accesses_of(ir, node);
    tw_expr *guard = node->guard;
    for (; scope->owner; scope = scope->outer)
        if (scope->owner->guard)
            guard = guard ? tw_and(ir, guard, scope->owner->guard) : scope->owner->guard;
    for (int i = 0; guard && i < accesses.count; i++) {
        tw_region *region = &accesses.items[i].region;
        if (region->buffer->space == TW_GLOBAL || region->buffer->space == TW_FRAGMENT || tw_is_whole(region))
            continue;
        *region = tw_clone_region(ir, region);
        for (int axis = 0; axis < region->buffer->rank; axis++)
            region->start[axis] = tw_rewrite(ir, region->start[axis], without_clamp, guard);
    }
    return accesses;
}

tw_dependences tw_find_dependences(tw_ir *ir, const tw_scope *scope, tw_stmt *const *nodes, int count) {
    finder f = {ir, scope};
    tw_accesses *accesses = TW_NEW_ARRAY(ir->context, tw_accesses, count);
    for (int second = 0; second < count; second++) {
        accesses[second] = accesses_when_run(ir, scope, nodes[second]);
        for (int first = 0; first < second; first++)
            find_between(&f, first, accesses[first], second, accesses[second]);
        find_within(&f, second, nodes[second], accesses[second]);
    }
    return f.found;
}

/* ---- Only the nearest ----
 *
 * An engine starts its tasks in the order of the text. So once the first read below waits for the copy, the second
 * needs no dependence of its own, whatever it reads:
 *
 *     copy s, A on async_copy;  copy f, s[0] on threads;  copy g, s[1] on threads */

typedef struct {
    int node;
    const tw_access *access;
} use;

/* Accesses by one engine, in the order of the text. */
typedef struct {
    TW_LIST(use) uses;
    int later; /* the first that lies beyond the node in hand */
} lane;

typedef struct {
    lane writes[TW_ENGINE_COUNT], all[TW_ENGINE_COUNT];
} lanes;

typedef struct {
    finder finder;
    int node_count;
    tw_is_final *is_final;
    void *data;
    bool has_labels; /* through which an author may order any two buffers */
    tw_map lanes;
} walker;

/* Accesses that may conflict are in the same lanes: those of their memory, or of a buffer that shares no bytes. */
static lanes *lanes_of(walker *w, const tw_buffer *buffer) {
    bool is_alone = buffer->address < 0 && !buffer->may_overlap;
    int key = w->has_labels ? 0 : is_alone ? TW_SPACE_COUNT + buffer->id : (int)buffer->space;
    return tw_map_at(w->finder.ir->context, &w->lanes, (uint64_t)key, sizeof(lanes));
}

static int64_t position_of(const walker *w, int distance, int node) { return (int64_t)distance * w->node_count + node; }

/* Takes two accesses to meet as soon as they could, unless that would undo a ring or what their author arranged. */
static bool assume(walker *w, use source, use target) {
    finder *f = &w->finder;
    const tw_access *a = source.access, *b = target.access;
    const tw_buffer *buffer = a->region.buffer;
    meeting m = next_meeting(f->ir, f->scope, &a->region, &b->region, source.node > target.node);
    tw_dependence d = {source.node, target.node, m.distance,       a->engine,       b->engine,
                       a->mode,     buffer,      b->region.buffer, f->scope->depth, .is_assumed = true};
    if (m.is_ring || buffer->hand_ordered || buffer->labels || !w->is_final(&d, w->data))
        return false;
    TW_PUSH(f->ir->context, f->found, d);
    return true;
}

/* Follows a lane from a source to the end of the block, and then from the start of its next run. */
static void find_along(walker *w, use source, const lane *targets) {
    finder *f = &w->finder;
    int64_t settled = INT64_MAX;
    int tried = 0, latest = -1, length = targets->uses.count;
    f->first_in_hand = f->found.count;
    for (int i = targets->later; i < length + (f->scope->repeats ? targets->later : 0); i++) {
        use target = targets->uses.items[i < length ? i : i - length];
        if (target.node == source.node || position_of(w, i >= length, target.node) > settled)
            return;
        if (!may_conflict(source.access, target.access))
            continue;
        tried += target.node != latest;
        latest = target.node;
        if (tried > MOST_TRIED && assume(w, source, target))
            return;
        int known = f->found.count;
        find_from(f, source.node, source.access, target.node, target.access);
        for (; known < f->found.count; known++) {
            const tw_dependence *d = &f->found.items[known];
            if (d->depth == f->scope->depth && w->is_final(d, w->data))
                settled = tw_smaller(settled, position_of(w, d->distance, d->to));
        }
    }
}

tw_dependences tw_nearest_dependences(tw_ir *ir, const tw_scope *scope, tw_stmt *const *nodes, int count,
                                      tw_is_final *is_final, void *data) {
    walker w = {{ir, scope}, count, is_final, data};
    tw_accesses *accesses = TW_NEW_ARRAY(ir->context, tw_accesses, count);
    for (int node = 0; node < count; node++) {
        accesses[node] = accesses_when_run(ir, scope, nodes[node]);
        TW_EACH (access, accesses[node])
            w.has_labels |= access->region.buffer->labels != 0;
    }
    for (int node = 0; node < count; node++)
        TW_EACH (access, accesses[node]) {
            lanes *own = lanes_of(&w, access->region.buffer);
            TW_PUSH(ir->context, own->all[access->engine].uses, (use){node, access});
            if (access->mode & TW_WRITES)
                TW_PUSH(ir->context, own->writes[access->engine].uses, (use){node, access});
        }
    for (int node = 0; node < count; node++) {
        find_within(&w.finder, node, nodes[node], accesses[node]);
        TW_EACH (access, accesses[node]) {
            lanes *own = lanes_of(&w, access->region.buffer);
            for (int engine = 0; engine < TW_ENGINE_COUNT; engine++) {
                lane *targets = access->mode & TW_WRITES ? &own->all[engine] : &own->writes[engine];
                while (targets->later < targets->uses.count && targets->uses.items[targets->later].node <= node)
                    targets->later++;
                find_along(&w, (use){node, access}, targets);
            }
        }
    }
    return w.finder.found;
}
