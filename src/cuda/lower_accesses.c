/* Takes accesses out of a batch's body, as vectors. One that moves takes along the conditions on its path. Those that
 * cannot differ within a vector are tested once. Those that can only switch once, such as a bound, choose between the
 * vector and its elements one by one. */
#include "analysis/harmless.h"
#include "base/integer.h"
#include "base/text.h"
#include "cuda/batch.h"
#include "cuda/tile_writes.h"

/* ---- Moving one access ---- */

typedef struct {
    tw_buffer *memory;
    tw_expr *indices[TW_MAX_RANK + 1];
    bool is_store, adds;
    bool keeps_path; /* its registers must stay as they are where the path does not lead */
    tw_var *lane;    /* the counter along the vector; NULL if the width is 1 */
    int64_t width;
    tw_conditions once, each; /* tested for the vector; for its two ends, or else for every element */
    tw_nest nest;
    tw_buffer *registers;
    tw_expr *place[TW_MAX_RANK]; /* in `registers` */
} move;

typedef enum { CANNOT_DIFFER, SWITCHES_ONCE, MAY_DIFFER } variation;

static variation variation_of(tw_ir *ir, tw_expr *condition, const move *m) {
    if (!m->lane || !tw_mentions(condition, m->lane))
        return CANNOT_DIFFER;
    if (condition->op == TW_NOT)
        return variation_of(ir, condition->args[0], m);
    tw_dtype dtype = condition->count ? condition->args[0]->dtype : TW_BOOL;
    if ((condition->op != TW_LT && condition->op != TW_LE) || (dtype != TW_I32 && dtype != TW_I64))
        return MAY_DIFFER;
    /* As factor * lane + rest < 0. */
    tw_expr *gap = tw_plus(ir, tw_sub(ir, condition->args[0], condition->args[1]), -(condition->op == TW_LE));
    int64_t factor;
    if (tw_may_wrap(gap) || !tw_linear_in(ir, gap, m->lane, &factor))
        return MAY_DIFFER;
    tw_expr *rest = tw_simplify(ir, tw_plus(ir, tw_substitute(ir, gap, m->lane, tw_index(ir, 0)), factor < 0));
    return !factor || (factor * factor == 1 && tw_divisor(rest) % m->width == 0) ? CANNOT_DIFFER : SWITCHES_ONCE;
}

void tw_add_conjuncts(tw_ir *ir, tw_conditions *list, tw_expr *condition) {
    if (condition->op == TW_AND) {
        tw_add_conjuncts(ir, list, condition->args[0]);
        tw_add_conjuncts(ir, list, condition->args[1]);
    } else if (!tw_is_constant(condition, true)) {
        TW_PUSH(ir->context, *list, condition);
    }
}

static bool has_harmless_indices(tw_ir *ir, const move *m) {
    for (int i = 0; i < tw_index_count(m->memory); i++)
        if (!tw_is_harmless(ir, m->indices[i], TW_CHECKED_LOADS))
            return false;
    return true;
}

static unsigned counters_in(const tw_batcher *v, const tw_expr *expr) {
    unsigned counters = 0;
    for (int i = 0; i < v->batch.count; i++)
        counters |= (unsigned)tw_mentions(expr, v->batch.vars[i]) << i;
    return counters;
}

/* Whether the access makes this very test by itself. */
static bool is_a_bound(tw_ir *ir, const move *m, const tw_expr *condition) {
    tw_conditions bounds = {0};
    if (m->memory->space == TW_GLOBAL && !m->memory->unchecked)
        tw_add_conjuncts(ir, &bounds, tw_in_bounds(ir, m->memory, m->indices));
    TW_EACH (bound, bounds)
        if (tw_same(*bound, condition))
            return true;
    return false;
}

/* A load from a tensor that nothing writes may also happen where it is not needed, and so can do without a condition.
 */
static bool take_path(const tw_batcher *v, move *m, bool may_speculate, unsigned *counters) {
    tw_ir *ir = v->ir;
    bool has_dropped = false, may_rely_on_bounds = has_harmless_indices(ir, m);
    TW_EACH (each, v->path) {
        tw_expr *closed = tw_close_over(&v->view, *each), *condition = tw_simplify(ir, tw_placed(v, closed));
        if (tw_is_constant(condition, true))
            continue;
        if (may_rely_on_bounds && tw_is_stable(&v->view, closed) && is_a_bound(ir, m, condition)) {
            has_dropped = true;
            continue;
        }
        variation how = tw_is_stable(&v->view, closed) ? variation_of(ir, condition, m) : MAY_DIFFER;
        bool is_out_of_turn = (has_dropped || m->each.count) && !tw_is_harmless(ir, condition, TW_CHECKED_LOADS);
        if (may_speculate && (how != CANNOT_DIFFER || is_out_of_turn || (counters_in(v, condition) & ~*counters))) {
            has_dropped = true;
            continue;
        }
        if (how == MAY_DIFFER || is_out_of_turn)
            return false;
        *counters |= counters_in(v, condition);
        tw_add_conjuncts(ir, how == CANNOT_DIFFER ? &m->once : &m->each, condition);
    }
    return true;
}

static bool plan_move(tw_batcher *v, move *m, tw_expr *const *indices) {
    tw_ir *ir = v->ir;
    tw_buffer *memory = m->memory;
    if (v->is_repeated || tw_is_in_registers(memory))
        return false;
    bool may_speculate = !m->keeps_path && tw_is_checked(memory) && !(v->lowering->modes[memory->id] & TW_WRITES);
    unsigned counters = 0;
    for (int i = 0; i < tw_index_count(memory); i++) {
        tw_expr *closed = tw_close_over(&v->view, indices[i]);
        if (!tw_is_stable(&v->view, closed))
            return false;
        may_speculate &= tw_is_harmless(ir, closed, TW_CHECKED_LOADS);
        m->indices[i] = tw_simplify(ir, tw_placed(v, closed));
        counters |= counters_in(v, m->indices[i]);
    }
    tw_subscripts subscripts = tw_subscripts_of(&v->view, memory, indices);
    const tw_digit *digit = tw_vector_digit(&subscripts, memory->layout, v->loop->layout, &m->width);
    m->lane = digit ? v->lanes[digit->axis] : NULL;
    m->width = m->lane ? tw_gcd(m->width, m->lane->max + 1) : 1;
    /* A scalar in global memory still gains: loads are in flight together, and bounds no longer break up the body. */
    bool gains = m->width > 1 || (memory->space == TW_GLOBAL && counters && !m->adds);
    if (!gains || !take_path(v, m, may_speculate, &counters))
        return false;
    /* Every iteration adds, even where two have one address. */
    counters |= m->adds ? ~0u : 0;
    for (int i = 0; i < v->batch.count; i++)
        if ((counters >> i & 1) && v->batch.vars[i] != m->lane)
            m->nest.vars[m->nest.count++] = v->batch.vars[i];
    v->vector_bytes = tw_larger(v->vector_bytes, m->width * tw_bytes(memory->dtype));
    return true;
}

static void give_registers(tw_batcher *v, move *m, tw_dtype dtype) {
    tw_ir *ir = v->ir;
    int64_t count = m->lane ? m->lane->max + 1 : 1;
    m->place[0] = m->lane ? tw_use(ir, m->lane) : tw_index(ir, 0);
    for (int i = m->nest.count - 1; i >= 0; count *= m->nest.vars[i--]->max + 1)
        m->place[0] = tw_add(ir, tw_times(ir, tw_use(ir, m->nest.vars[i]), count), m->place[0]);
    const char *name = tw_format(ir->context, m->is_store ? "%s_out" : "%s_in", m->memory->name);
    m->registers = tw_registers(ir, &v->registers, name, dtype, count);
}

tw_expr *tw_all_of(tw_ir *ir, tw_conditions list) {
    tw_expr *all = tw_bool(ir, true);
    TW_EACH (condition, list)
        all = tw_and(ir, all, *condition);
    return all;
}

static tw_stmt *move_element(tw_ir *ir, const move *m) {
    tw_stmt *stmt = m->is_store ? tw_store(ir, m->memory, m->indices, tw_load(ir, m->registers, m->place))
                                : tw_store(ir, m->registers, m->place, tw_load(ir, m->memory, m->indices));
    stmt->op = m->adds ? TW_ATOMIC : TW_STORE;
    return tw_when(ir, tw_all_of(ir, m->each), stmt);
}

static tw_stmt *move_vector(tw_ir *ir, const move *m) {
    tw_block block = {0};
    tw_expr *registers = tw_address(ir, m->registers, m->place), *memory = tw_address(ir, m->memory, m->indices);
    registers = tw_emit_narrowed(ir, &block, registers, m->memory->dtype, m->width);
    const char *name = tw_format(ir->context,
                                 m->adds       ? "tw_add_vector<%d>"
                                 : m->is_store ? "tw_store<%d>"
                                               : "tw_load<%d>",
                                 (int)m->width);
    tw_emit(&block, tw_call(ir, name, TW_ARGS(m->is_store ? memory : registers, m->is_store ? registers : memory)));
    return block.first;
}

static tw_stmt *at_lane(tw_ir *ir, const move *m, tw_stmt *block, tw_expr *value) {
    tw_rewrite_block(ir, block, tw_substitution_rule, &(tw_substitution){1, &m->lane, &value});
    return block;
}

static tw_stmt *vector_or_elements(tw_ir *ir, const move *m, tw_expr *once, tw_expr *first) {
    tw_conditions tests = {0};
    tw_add_conjuncts(ir, &tests, tw_all_of(ir, m->each));
    if (m->memory->space == TW_GLOBAL && !m->memory->unchecked)
        tw_add_conjuncts(ir, &tests, tw_in_bounds(ir, m->memory, m->indices));
    tw_expr *is_whole = tw_bool(ir, true);
    bool can_be_cut = false;
    TW_EACH (test, tests) {
        bool switches = variation_of(ir, *test, m) != CANNOT_DIFFER;
        for (int end = 0; end <= switches; end++)
            is_whole =
                tw_and(ir, is_whole, tw_substitute(ir, *test, m->lane, tw_plus(ir, first, end * (m->width - 1))));
        can_be_cut |= switches;
    }
    is_whole = tw_simplify(ir, is_whole);
    /* Inside a branch, narrow elements would be unpacked at once, and the next load would wait for this one. */
    tw_expr *loads = tw_and(ir, once, is_whole);
    if (!m->is_store && !can_be_cut && !tw_is_constant(loads, true) && has_harmless_indices(ir, m)) {
        const char *name = tw_format(ir->context, "tw_load_or_clear<%d>", (int)m->width);
        tw_expr *registers = tw_address(ir, m->registers, m->place), *memory = tw_address(ir, m->memory, m->indices);
        return at_lane(ir, m, tw_call(ir, name, TW_ARGS(registers, memory, loads)), first);
    }
    tw_stmt *vector = at_lane(ir, m, move_vector(ir, m), first);
    if (tw_is_constant(is_whole, true) || (m->is_store && !can_be_cut))
        return tw_when(ir, once, tw_when(ir, is_whole, vector));
    tw_nest nest = {0};
    tw_expr *lane = tw_add(ir, first, tw_count_to(ir, &nest, "lane", m->width));
    tw_stmt *element =
        can_be_cut ? move_element(ir, m) : tw_store(ir, m->registers, m->place, tw_constant(ir, m->memory->dtype, 0));
    return tw_when(ir, once, tw_if(ir, is_whole, vector, tw_in_nest(ir, &nest, at_lane(ir, m, element, lane))));
}

static void emit_move(tw_batcher *v, move *m) {
    tw_ir *ir = v->ir;
    tw_expr *once = tw_all_of(ir, m->once);
    tw_stmt *body;
    if (m->lane) {
        tw_expr *first = tw_times(ir, tw_count_to(ir, &m->nest, "vector", (m->lane->max + 1) / m->width), m->width);
        once = tw_simplify(ir, tw_substitute(ir, once, m->lane, first));
        body = vector_or_elements(ir, m, once, first);
    } else {
        body = tw_when(ir, once, move_element(ir, m));
    }
    /* The copy gets counters of its own. */
    tw_emit(m->is_store ? &v->stores : &v->loads, tw_clone_block(ir, tw_in_nest(ir, &m->nest, body)));
}

/* ---- Finding the accesses ---- */

static bool may_meet(tw_ir *ir, const tw_region *a, const tw_buffer *buffer, tw_expr *const *indices) {
    if (a->buffer != buffer)
        return a->buffer->may_overlap && buffer->may_overlap;
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_affine gap = tw_affine_of(ir, tw_sub(ir, a->start[axis], indices[axis]));
        if (!gap.terms.count && gap.constant && !indices[axis]->reads_memory)
            return false;
    }
    return true;
}

/* Whether an access from view.accesses[first] up to [last] stands in the way of moving this one across it. */
static bool is_blocked(const tw_batcher *v, int first, int last, tw_mode by, const tw_buffer *buffer,
                       tw_expr *const *indices) {
    for (const tw_access *other = v->view.accesses.items + first; other < v->view.accesses.items + last; other++)
        if ((other->mode & by) && may_meet(v->ir, &other->region, buffer, indices))
            return true;
    return false;
}

static tw_expr *hoist_loads(tw_batcher *v, tw_expr *expr) {
    tw_ir *ir = v->ir;
    if (!expr->reads_memory)
        return expr;
    move m = {expr->op == TW_LOAD ? expr->buffer : NULL};
    if (m.memory && !is_blocked(v, 0, v->visited, TW_WRITES, m.memory, expr->args) && plan_move(v, &m, expr->args)) {
        give_registers(v, &m, m.memory->dtype);
        emit_move(v, &m);
        return tw_load(ir, m.registers, m.place);
    }
    if (m.memory)
        return expr;
    bool is_lazy = expr->op == TW_SELECT || (expr->dtype == TW_BOOL && (expr->op == TW_AND || expr->op == TW_OR));
    tw_expr **args = TW_NEW_ARRAY(ir->context, tw_expr *, expr->count);
    for (int i = 0, depth = v->path.count; i < expr->count; i++, v->path.count = depth) {
        if (i && is_lazy)
            tw_add_conjuncts(ir, &v->path,
                             i == 2 || expr->op == TW_OR ? tw_unary(ir, TW_NOT, expr->args[0]) : expr->args[0]);
        args[i] = hoist_loads(v, expr->args[i]);
    }
    return tw_with_args(ir, expr, args);
}

static void sink_store(tw_batcher *v, tw_stmt *store) {
    move m = {store->regions[0].buffer, .is_store = true, .adds = store->op == TW_ATOMIC};
    tw_expr **indices = store->regions[0].start;
    if (is_blocked(v, v->visited, v->view.accesses.count, TW_UPDATES, m.memory, indices) || !plan_move(v, &m, indices))
        return;
    store->args[0] = m.lane ? tw_before_narrowing(store->args[0]) : store->args[0];
    give_registers(v, &m, store->args[0]->dtype);
    emit_move(v, &m);
    store->regions[0] = tw_element(v->ir, m.registers, m.place);
    store->op = TW_STORE;
}

/* Hopper adds a vector of floats to global memory at once. */
static bool adds_as_vector(const tw_batcher *v, const tw_stmt *stmt) {
    const tw_buffer *to = stmt->regions[0].buffer;
    return tw_is_blind_sum(stmt) && v->lowering->compilation->chip->engines[TW_BULK_STORE].exists &&
           to->space == TW_GLOBAL && (to->dtype == TW_F32 || to->dtype == TW_F16 || to->dtype == TW_BF16);
}

void tw_move_accesses(tw_batcher *v, tw_stmt *block) {
    tw_ir *ir = v->ir;
    TW_EACH_STMT (stmt, block) {
        int own = tw_own_accesses(ir, stmt).count, depth = v->path.count;
        bool was_repeated = v->is_repeated;
        tw_expr *condition = stmt->op == TW_IF ? stmt->args[0] : NULL;
        v->is_repeated |= tw_is_loop(stmt);
        for (int i = 0; i < stmt->arg_count; i++)
            stmt->args[i] = hoist_loads(v, stmt->args[i]);
        v->visited += own;
        if (stmt->op == TW_STORE || adds_as_vector(v, stmt))
            sink_store(v, stmt);
        for (int side = 0; side < 2; side++, v->path.count = depth) {
            if (condition)
                tw_add_conjuncts(ir, &v->path, side ? tw_unary(ir, TW_NOT, condition) : condition);
            tw_move_accesses(v, side ? stmt->otherwise : stmt->body);
        }
        v->is_repeated = was_repeated;
    }
}

/* ---- Whole fragments ---- */

/* The two ends of a body that is one store of one load, the fragment's first. A load may give zero under a mask. */
static bool find_ends(const tw_batcher *v, tw_region ends[2], bool *is_store, tw_expr **mask) {
    const tw_stmt *store = v->loop->body;
    if (!store || store->next || store->op != TW_STORE)
        return false;
    *is_store = store->regions[0].buffer->space != TW_FRAGMENT;
    tw_expr *source = *is_store ? tw_before_narrowing(store->args[0]) : store->args[0];
    *mask = !*is_store && source->op == TW_SELECT && tw_is_zero(source->args[2]) ? source->args[0] : NULL;
    source = *mask ? source->args[1] : source;
    if (source->op != TW_LOAD || (source->buffer->space == TW_FRAGMENT) != *is_store)
        return false;
    ends[*is_store] = store->regions[0];
    ends[!*is_store] = (tw_region){source->buffer, source->args};
    return *is_store || tw_overwrites(v->ir, v->loop, ends[0].buffer);
}

bool tw_is_plain_move(const tw_batcher *v) {
    return find_ends(v, (tw_region[2]){{0}}, &(bool){false}, &(tw_expr *){NULL});
}

static bool runs_along_slots(tw_ir *ir, const tw_buffer *fragment, tw_expr *const *place, const tw_var *lane) {
    int64_t step;
    return tw_linear_in(ir, tw_buffer_offset(ir, fragment, place), lane, &step) && step == 1;
}

/* Rounds one fragment into another in pairs. ptxas would move single conversions of an accumulator ahead of their
 * await, and then run the products one at a time. */
static bool narrow_fragment(tw_batcher *v) {
    tw_ir *ir = v->ir;
    const tw_stmt *store = v->loop->body;
    if (!store || store->next || store->op != TW_STORE || v->path.count)
        return false;
    tw_expr *source = tw_before_narrowing(store->args[0]), *places[2][TW_MAX_RANK], *addresses[2];
    move m = {.lane = v->lanes[v->loop->var_count - 1]};
    if (source == store->args[0] || source->op != TW_LOAD || !m.lane || m.lane->max % 2 == 0)
        return false;
    for (int end = 0; end < 2; end++) {
        tw_buffer *fragment = end ? source->buffer : store->regions[0].buffer;
        if (fragment->space != TW_FRAGMENT)
            return false;
        tw_name_slot(v, fragment, end ? source->args : store->regions[0].start, places[end]);
        if (!runs_along_slots(ir, fragment, places[end], m.lane))
            return false;
        addresses[end] = tw_address(ir, fragment, places[end]);
    }
    for (int i = 0; i < v->batch.count; i++)
        if (v->batch.vars[i] != m.lane)
            m.nest.vars[m.nest.count++] = v->batch.vars[i];
    tw_stmt *call = tw_call(ir, tw_format(ir->context, "tw_narrow<%d>", (int)m.lane->max + 1), 2, addresses);
    tw_emit(&v->stores, tw_in_nest(ir, &m.nest, at_lane(ir, &m, call, tw_index(ir, 0))));
    return true;
}

bool tw_move_fragment(tw_batcher *v) {
    tw_ir *ir = v->ir;
    tw_region ends[2];
    tw_expr *mask;
    move m = {0};
    if (!find_ends(v, ends, &m.is_store, &mask))
        return narrow_fragment(v);
    m.registers = ends[0].buffer;
    m.memory = ends[1].buffer;
    m.keeps_path = mask;
    tw_name_slot(v, m.registers, ends[0].start, m.place);
    int depth = v->path.count;
    if (mask)
        tw_add_conjuncts(ir, &v->path, mask);
    bool can_move = plan_move(v, &m, ends[1].start);
    v->path.count = depth;
    if (!can_move || (m.lane && !runs_along_slots(ir, m.registers, m.place, m.lane)))
        return false;
    if (mask) {
        tw_stmt *clear = tw_store(ir, m.registers, m.place, tw_constant(ir, m.registers->dtype, 0));
        tw_emit(&v->loads, tw_clone_block(ir, tw_in_nest(ir, &v->batch, clear)));
    }
    m.nest.count = 0;
    for (int i = 0; i < v->batch.count; i++)
        if (v->batch.vars[i] != m.lane)
            m.nest.vars[m.nest.count++] = v->batch.vars[i];
    emit_move(v, &m);
    return true;
}

tw_expr *tw_test_once_a_vector(tw_ir *ir, tw_expr *expr, void *batcher) {
    const tw_batcher *v = batcher;
    for (int axis = 0; axis < v->loop->var_count && (expr->op == TW_LT || expr->op == TW_LE); axis++) {
        tw_var *lane = v->lanes[axis];
        if (lane && !expr->reads_memory && tw_mentions(expr, lane) &&
            variation_of(ir, expr, &(move){.lane = lane, .width = lane->max + 1}) == CANNOT_DIFFER)
            expr = tw_substitute(ir, expr, lane, tw_index(ir, 0));
    }
    return expr;
}
