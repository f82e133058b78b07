/* Parallel loops. A thread counts through the slot digits of the loop's layout, a batch at a time. Iterations are
 * independent, so a batch can be split in three: all its loads, as vectors; the body, on registers; all its stores.
 *
 *     for step { for v { B[j] = 2 * A[j] } }   =>   for step { load<4>(a, &A[j]); for v { b[v] = 2 * a[v] };
 * store<4>(&B[j], b) }
 *
 * An access that moves takes along the conditions on its path. Those that cannot differ within a vector are tested
 * once. Those that can only switch once, such as a bound, choose between the vector and its elements one by one. */
#include "analysis/subscript.h"
#include "base/integer.h"
#include "base/text.h"
#include "cuda/lower.h"
#include "layout/traffic.h"

enum { BATCH_BYTES = 256, LARGEST_BATCH = 32, MOST_UNROLLED_STEPS = 4 };

typedef TW_LIST(tw_expr *) conditions;

typedef struct {
    const tw_lowering *lowering;
    tw_ir *ir;
    tw_stmt *loop;
    tw_loop_view view;
    tw_nest steps, batch;
    tw_var *lanes[TW_MAX_RANK]; /* the batch's counter of weight 1 on each axis */
    tw_expr *in_slots[TW_MAX_RANK], *coordinates[TW_MAX_RANK];
    conditions path;
    int visited;      /* how many of view.accesses lie before the statement in hand */
    bool is_repeated; /* in a serial loop */
    tw_block registers, loads, stores;
    int64_t vector_bytes;
} vectoriser;

/* ---- From the loop's indices to counters ---- */

static tw_expr *with_indices(const vectoriser *v, tw_expr *expr, tw_expr *const *values) {
    return tw_rewrite(v->ir, expr, tw_substitution_rule, &(tw_substitution){v->loop->var_count, v->loop->vars, values});
}

/* A slot does not depend on the thread, so any thread's coordinates give it. */
static void name_slot(const vectoriser *v, const tw_buffer *fragment, tw_expr *const *indices, tw_expr **result) {
    for (int axis = 0; axis < fragment->rank; axis++)
        result[axis] = with_indices(v, tw_close_over(&v->view, indices[axis]), v->in_slots);
}

static tw_expr *slot_rule(tw_ir *ir, tw_expr *expr, void *v) {
    if (expr->op != TW_LOAD || expr->buffer->space != TW_FRAGMENT)
        return expr;
    tw_expr *indices[TW_MAX_RANK];
    name_slot(v, expr->buffer, expr->args, indices);
    return tw_load(ir, expr->buffer, indices);
}

static tw_expr *placed(const vectoriser *v, tw_expr *expr) {
    return with_indices(v, tw_rewrite(v->ir, expr, slot_rule, (void *)v), v->coordinates);
}

static bool place_stmt(tw_stmt *stmt, void *data) {
    const vectoriser *v = data;
    if (stmt->op != TW_ALLOC && stmt->region_count && stmt->regions[0].buffer->space == TW_FRAGMENT)
        name_slot(v, stmt->regions[0].buffer, stmt->regions[0].start, stmt->regions[0].start);
    tw_rewrite_operands(v->ir, stmt, slot_rule, data);
    tw_rewrite_operands(v->ir, stmt, tw_substitution_rule,
                        &(tw_substitution){v->loop->var_count, v->loop->vars, v->coordinates});
    return true;
}

/* ---- Moving one access ---- */

typedef struct {
    tw_buffer *memory;
    tw_expr *indices[TW_MAX_RANK + 1];
    bool is_store;
    tw_var *lane; /* the counter along the vector; NULL if the width is 1 */
    int64_t width;
    conditions once, each; /* tested for the vector; for its two ends, or else for every element */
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

static void add_conjuncts(tw_ir *ir, conditions *list, tw_expr *condition) {
    if (condition->op == TW_AND) {
        add_conjuncts(ir, list, condition->args[0]);
        add_conjuncts(ir, list, condition->args[1]);
    } else if (!tw_is_constant(condition, true)) {
        TW_PUSH(ir->context, *list, condition);
    }
}

/* Whether it can be worked out where the program would not have. */
static bool is_harmless(const tw_expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (!is_harmless(expr->args[i]))
            return false;
    bool divides = expr->op >= TW_FLOOR_DIV && expr->op <= TW_TRUNC_MOD && expr->args[1]->op != TW_INT;
    return !divides && (expr->op != TW_LOAD || expr->buffer->space == TW_GLOBAL);
}

static unsigned counters_in(const vectoriser *v, const tw_expr *expr) {
    unsigned counters = 0;
    for (int i = 0; i < v->batch.count; i++)
        counters |= (unsigned)tw_mentions(expr, v->batch.vars[i]) << i;
    return counters;
}

/* Whether the access makes this very test by itself. */
static bool is_a_bound(tw_ir *ir, const move *m, const tw_expr *condition) {
    conditions bounds = {0};
    if (m->memory->space == TW_GLOBAL && !m->memory->unchecked)
        add_conjuncts(ir, &bounds, tw_in_bounds(ir, m->memory, m->indices));
    TW_EACH (bound, bounds)
        if (tw_same(*bound, condition))
            return true;
    return false;
}

/* A load from a tensor that nothing writes may also happen where it is not needed, and so can do without a condition.
 */
static bool take_path(const vectoriser *v, move *m, bool may_speculate, unsigned *counters) {
    tw_ir *ir = v->ir;
    bool has_dropped = false, may_rely_on_bounds = true;
    for (int i = 0; i < m->memory->rank; i++)
        may_rely_on_bounds &= is_harmless(m->indices[i]);
    TW_EACH (each, v->path) {
        tw_expr *closed = tw_close_over(&v->view, *each), *condition = tw_simplify(ir, placed(v, closed));
        if (tw_is_constant(condition, true))
            continue;
        if (may_rely_on_bounds && tw_is_stable(&v->view, closed) && is_a_bound(ir, m, condition)) {
            has_dropped = true;
            continue;
        }
        variation how = tw_is_stable(&v->view, closed) ? variation_of(ir, condition, m) : MAY_DIFFER;
        bool is_out_of_turn = (has_dropped || m->each.count) && !is_harmless(condition);
        if (may_speculate && (how != CANNOT_DIFFER || is_out_of_turn || (counters_in(v, condition) & ~*counters))) {
            has_dropped = true;
            continue;
        }
        if (how == MAY_DIFFER || is_out_of_turn)
            return false;
        *counters |= counters_in(v, condition);
        add_conjuncts(ir, how == CANNOT_DIFFER ? &m->once : &m->each, condition);
    }
    return true;
}

static bool plan_move(vectoriser *v, move *m, tw_expr *const *indices) {
    tw_ir *ir = v->ir;
    tw_buffer *memory = m->memory;
    if (v->is_repeated || tw_is_in_registers(memory))
        return false;
    bool may_speculate = memory->space == TW_GLOBAL && !(v->lowering->modes[memory->id] & TW_WRITES);
    unsigned counters = 0;
    for (int i = 0; i < tw_index_count(memory); i++) {
        tw_expr *closed = tw_close_over(&v->view, indices[i]);
        if (!tw_is_stable(&v->view, closed))
            return false;
        may_speculate &= is_harmless(closed);
        m->indices[i] = tw_simplify(ir, placed(v, closed));
        counters |= counters_in(v, m->indices[i]);
    }
    tw_subscripts subscripts = tw_subscripts_of(&v->view, memory, indices);
    const tw_digit *digit = tw_vector_digit(&subscripts, memory->layout, v->loop->layout, &m->width);
    m->lane = digit ? v->lanes[digit->axis] : NULL;
    m->width = m->lane ? tw_gcd(m->width, m->lane->max + 1) : 1;
    /* A scalar in global memory still gains: loads are in flight together, and bounds no longer break up the body. */
    bool gains = m->width > 1 || (memory->space == TW_GLOBAL && counters);
    if (!gains || !take_path(v, m, may_speculate, &counters))
        return false;
    for (int i = 0; i < v->batch.count; i++)
        if ((counters >> i & 1) && v->batch.vars[i] != m->lane)
            m->nest.vars[m->nest.count++] = v->batch.vars[i];
    v->vector_bytes = tw_larger(v->vector_bytes, m->width * tw_bytes(memory->dtype));
    return true;
}

static void give_registers(vectoriser *v, move *m, tw_dtype dtype) {
    tw_ir *ir = v->ir;
    int64_t count = m->lane ? m->lane->max + 1 : 1;
    m->place[0] = m->lane ? tw_use(ir, m->lane) : tw_index(ir, 0);
    for (int i = m->nest.count - 1; i >= 0; count *= m->nest.vars[i--]->max + 1)
        m->place[0] = tw_add(ir, tw_times(ir, tw_use(ir, m->nest.vars[i]), count), m->place[0]);
    const char *name = tw_format(ir->context, m->is_store ? "%s_out" : "%s_in", m->memory->name);
    m->registers = tw_registers(ir, &v->registers, name, dtype, count);
}

static tw_expr *all_of(tw_ir *ir, conditions list) {
    tw_expr *all = tw_bool(ir, true);
    TW_EACH (condition, list)
        all = tw_and(ir, all, *condition);
    return all;
}

static tw_stmt *move_element(tw_ir *ir, const move *m) {
    return tw_when(ir, all_of(ir, m->each),
                   m->is_store ? tw_store(ir, m->memory, m->indices, tw_load(ir, m->registers, m->place))
                               : tw_store(ir, m->registers, m->place, tw_load(ir, m->memory, m->indices)));
}

static tw_stmt *move_vector(tw_ir *ir, const move *m) {
    tw_block block = {0};
    tw_expr *registers = tw_address(ir, m->registers, m->place), *memory = tw_address(ir, m->memory, m->indices);
    if (m->registers->dtype != m->memory->dtype) {
        tw_buffer *packed = tw_registers(ir, &block, "packed", m->memory->dtype, m->width);
        tw_expr *wide = registers;
        registers = tw_address(ir, packed, (tw_expr *[]){tw_index(ir, 0)});
        tw_emit(&block, tw_call(ir, tw_format(ir->context, "tw_narrow<%d>", (int)m->width), TW_ARGS(registers, wide)));
    }
    const char *name = tw_format(ir->context, m->is_store ? "tw_store<%d>" : "tw_load<%d>", (int)m->width);
    tw_emit(&block, tw_call(ir, name, TW_ARGS(m->is_store ? memory : registers, m->is_store ? registers : memory)));
    return block.first;
}

static tw_stmt *at_lane(tw_ir *ir, const move *m, tw_stmt *block, tw_expr *value) {
    tw_rewrite_block(ir, block, tw_substitution_rule, &(tw_substitution){1, &m->lane, &value});
    return block;
}

static tw_stmt *vector_or_elements(tw_ir *ir, const move *m, tw_expr *first) {
    conditions tests = {0};
    add_conjuncts(ir, &tests, all_of(ir, m->each));
    if (m->memory->space == TW_GLOBAL && !m->memory->unchecked)
        add_conjuncts(ir, &tests, tw_in_bounds(ir, m->memory, m->indices));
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
    tw_stmt *vector = at_lane(ir, m, move_vector(ir, m), first);
    if (tw_is_constant(is_whole, true) || (m->is_store && !can_be_cut))
        return tw_when(ir, is_whole, vector);
    tw_nest nest = {0};
    tw_expr *lane = tw_add(ir, first, tw_count_to(ir, &nest, "lane", m->width));
    tw_stmt *element =
        can_be_cut ? move_element(ir, m) : tw_store(ir, m->registers, m->place, tw_constant(ir, m->memory->dtype, 0));
    return tw_if(ir, is_whole, vector, tw_in_nest(ir, &nest, at_lane(ir, m, element, lane)));
}

static void emit_move(vectoriser *v, move *m) {
    tw_ir *ir = v->ir;
    tw_expr *once = all_of(ir, m->once);
    tw_stmt *body;
    if (m->lane) {
        tw_expr *first = tw_times(ir, tw_count_to(ir, &m->nest, "vector", (m->lane->max + 1) / m->width), m->width);
        once = tw_simplify(ir, tw_substitute(ir, once, m->lane, first));
        body = vector_or_elements(ir, m, first);
    } else {
        body = move_element(ir, m);
    }
    /* The copy gets counters of its own. */
    tw_emit(m->is_store ? &v->stores : &v->loads,
            tw_clone_block(ir, tw_in_nest(ir, &m->nest, tw_when(ir, once, body))));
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
static bool is_blocked(const vectoriser *v, int first, int last, tw_mode by, const tw_buffer *buffer,
                       tw_expr *const *indices) {
    for (const tw_access *other = v->view.accesses.items + first; other < v->view.accesses.items + last; other++)
        if ((other->mode & by) && may_meet(v->ir, &other->region, buffer, indices))
            return true;
    return false;
}

static tw_expr *hoist_loads(vectoriser *v, tw_expr *expr) {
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
            add_conjuncts(ir, &v->path,
                          i == 2 || expr->op == TW_OR ? tw_unary(ir, TW_NOT, expr->args[0]) : expr->args[0]);
        args[i] = hoist_loads(v, expr->args[i]);
    }
    return tw_with_args(ir, expr, args);
}

/* Two floats are rounded to a storage type by one instruction. */
static tw_expr *before_narrowing(tw_expr *value) {
    bool narrows = value->op == TW_CAST && tw_is_narrow_float(value->dtype) && value->args[0]->dtype == TW_F32;
    return narrows ? value->args[0] : value;
}

static void sink_store(vectoriser *v, tw_stmt *store) {
    move m = {store->regions[0].buffer, .is_store = true};
    tw_expr **indices = store->regions[0].start;
    if (is_blocked(v, v->visited, v->view.accesses.count, TW_UPDATES, m.memory, indices) || !plan_move(v, &m, indices))
        return;
    store->args[0] = m.lane ? before_narrowing(store->args[0]) : store->args[0];
    give_registers(v, &m, store->args[0]->dtype);
    emit_move(v, &m);
    store->regions[0] = tw_element(v->ir, m.registers, m.place);
}

static void move_accesses(vectoriser *v, tw_stmt *block) {
    tw_ir *ir = v->ir;
    TW_EACH_STMT (stmt, block) {
        int own = tw_own_accesses(ir, stmt).count, depth = v->path.count;
        bool was_repeated = v->is_repeated;
        tw_expr *condition = stmt->op == TW_IF ? stmt->args[0] : NULL;
        v->is_repeated |= tw_is_loop(stmt);
        for (int i = 0; i < stmt->arg_count; i++)
            stmt->args[i] = hoist_loads(v, stmt->args[i]);
        v->visited += own;
        if (stmt->op == TW_STORE)
            sink_store(v, stmt);
        for (int side = 0; side < 2; side++, v->path.count = depth) {
            if (condition)
                add_conjuncts(ir, &v->path, side ? tw_unary(ir, TW_NOT, condition) : condition);
            move_accesses(v, side ? stmt->otherwise : stmt->body);
        }
        v->is_repeated = was_repeated;
    }
}

/* A loop that only moves a fragment to or from memory needs no registers of its own. */
static bool is_plain_move(const vectoriser *v, move *m, tw_expr *const **indices, tw_expr *const **element) {
    const tw_stmt *store = v->loop->body;
    if (!store || store->next || store->op != TW_STORE)
        return false;
    tw_buffer *target = store->regions[0].buffer;
    *m = (move){.is_store = target->space != TW_FRAGMENT};
    const tw_expr *source = m->is_store ? before_narrowing(store->args[0]) : store->args[0];
    if (source->op != TW_LOAD || (source->buffer->space == TW_FRAGMENT) != m->is_store)
        return false;
    m->memory = m->is_store ? target : source->buffer;
    m->registers = m->is_store ? source->buffer : target;
    *indices = m->is_store ? store->regions[0].start : source->args;
    *element = m->is_store ? source->args : store->regions[0].start;
    return m->is_store || tw_overwrites(v->ir, v->loop, target);
}

static bool move_fragment(vectoriser *v, move *m, tw_expr *const *indices, tw_expr *const *element) {
    int64_t step = 1;
    name_slot(v, m->registers, element, m->place);
    if (!plan_move(v, m, indices) ||
        (m->lane && !tw_linear_in(v->ir, tw_buffer_offset(v->ir, m->registers, m->place), m->lane, &step)) || step != 1)
        return false;
    m->nest.count = 0;
    for (int i = 0; i < v->batch.count; i++)
        if (v->batch.vars[i] != m->lane)
            m->nest.vars[m->nest.count++] = v->batch.vars[i];
    emit_move(v, m);
    return true;
}

/* ---- The loop ---- */

/* How much of each slot digit goes in the batch: whole vectors, and then what the registers allow. */
static void cut_digits(const vectoriser *v, bool is_unlimited, int64_t *batched) {
    const tw_layout *layout = v->loop->layout;
    int64_t bytes = 0, size = 1;
    for (int i = 0; i < layout->count; i++)
        batched[i] = 1;
    TW_EACH (access, v->view.accesses) {
        tw_buffer *buffer = access->region.buffer;
        if (tw_is_in_registers(buffer))
            continue;
        int64_t width;
        tw_subscripts subscripts = tw_subscripts_of(&v->view, buffer, access->region.start);
        const tw_digit *digit = tw_vector_digit(&subscripts, buffer->layout, layout, &width);
        if (digit)
            batched[digit - layout->digits] = tw_larger(batched[digit - layout->digits], width);
        bytes += tw_bytes(buffer->dtype);
    }
    for (int i = 0; i < layout->count; i++)
        size *= batched[i];
    int64_t limit = is_unlimited || !bytes ? TW_INFINITE : tw_smaller(LARGEST_BATCH, BATCH_BYTES / bytes);
    for (int i = 0; i < layout->count; i++) {
        int64_t rest = layout->digits[i].place == TW_IN_OFFSET ? layout->digits[i].radix / batched[i] : 1;
        int64_t more = rest <= tw_saturating_multiply(limit / size, 3) / 2 ? rest : tw_larger(limit / size, 1);
        while (rest % more)
            more--;
        batched[i] *= more;
        size *= more;
    }
}

static void count_through(vectoriser *v, bool is_unlimited, tw_block *out) {
    tw_ir *ir = v->ir;
    const tw_layout *layout = v->loop->layout;
    int64_t batched[TW_MAX_DIGITS];
    cut_digits(v, is_unlimited, batched);
    tw_emit_thread_parts(v->lowering, out, layout, v->loop->var_count, v->loop->vars, v->coordinates);
    for (int axis = 0; axis < v->loop->var_count; axis++)
        v->in_slots[axis] = tw_index(ir, 0);
    for (int i = layout->count - 1; i >= 0 && layout->digits[i].place == TW_IN_OFFSET; i--) {
        const tw_digit *digit = &layout->digits[i];
        const char *name = v->loop->vars[digit->axis]->name;
        tw_expr *step = tw_count_to(ir, &v->steps, tw_format(ir->context, "%s_step", name), digit->radix / batched[i]);
        tw_expr *inner = tw_count_to(
            ir, &v->batch, tw_format(ir->context, digit->weight == 1 ? "%s_lane" : "%s_slot", name), batched[i]);
        if (digit->weight == 1 && batched[i] > 1)
            v->lanes[digit->axis] = inner->var;
        tw_expr *value = tw_times(ir, tw_add(ir, tw_times(ir, step, batched[i]), inner), digit->weight);
        v->in_slots[digit->axis] = tw_add(ir, v->in_slots[digit->axis], value);
    }
    for (int axis = 0; axis < v->loop->var_count; axis++) {
        tw_dtype dtype = v->loop->vars[axis]->dtype;
        v->coordinates[axis] = tw_cast(ir, dtype, tw_add(ir, v->coordinates[axis], v->in_slots[axis]));
        v->in_slots[axis] = tw_cast(ir, dtype, v->in_slots[axis]);
    }
}

/* Replicas fill their own registers, and leave all other effects to the first. */
static tw_stmt *keep_effects_once(tw_ir *ir, tw_stmt *stmt, void *is_first) {
    bool is_effect = (stmt->op == TW_STORE || stmt->op == TW_ATOMIC) && !tw_is_in_registers(stmt->regions[0].buffer);
    return is_effect ? tw_when(ir, is_first, stmt) : stmt;
}

static void report(const vectoriser *v, bool replicas_run) {
    int64_t active = 0, bytes = v->vector_bytes;
    const tw_layout *layout = v->loop->layout;
    for (int64_t thread = tw_layout_size(layout, TW_IN_THREAD) - 1; thread >= 0; thread--) {
        int64_t first[TW_MAX_RANK];
        tw_layout_element_of(layout, thread, 0, first);
        bool has_work = true;
        for (int axis = 0; axis < v->loop->var_count; axis++)
            has_work &= first[axis] < v->loop->args[axis]->integer;
        active += has_work;
    }
    TW_EACH (access, v->view.accesses)
        if (!tw_is_in_registers(access->region.buffer))
            bytes = tw_larger(bytes, tw_bytes(access->region.buffer->dtype));
    TW_PUSH(v->ir->context, v->lowering->compilation->program->loops,
            (tw_loop_report){v->loop->position.line, v->lowering->threads,
                             replicas_run ? active : active / tw_layout_span(layout, TW_REPLICA), bytes});
}

tw_stmt *tw_lower_loop(const tw_lowering *lowering, tw_stmt *loop) {
    tw_ir *ir = lowering->ir;
    tw_expr *takes_part = tw_is_active(lowering, loop->layout);
    tw_expr *is_first = tw_layout_is_first_replica(ir, loop->layout, lowering->thread);
    tw_mode on_fragments = 0;
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses)
        on_fragments |= access->region.buffer->space == TW_FRAGMENT ? access->mode : 0;
    if (on_fragments & TW_WRITES)
        tw_expand_all(ir, &loop->body, keep_effects_once, is_first);
    else
        takes_part = tw_and(ir, takes_part, is_first);
    ir->here = loop->position;

    vectoriser v = {lowering, ir, loop, tw_view_loop(ir, loop)};
    move whole;
    tw_expr *const *indices, *const *element;
    bool is_move = is_plain_move(&v, &whole, &indices, &element);
    tw_block out = {0}, step = {0};
    count_through(&v, is_move, &out);
    for (int axis = 0; axis < loop->var_count; axis++) {
        /* The index is known to lie within its extent, which is the very thing to test. */
        tw_expr *exists = tw_simplify(ir, tw_below(ir, v.coordinates[axis], loop->args[axis]->integer));
        add_conjuncts(ir, &v.path, exists);
    }
    if (!is_move || !move_fragment(&v, &whole, indices, element)) {
        move_accesses(&v, loop->body);
        tw_walk(loop->body, place_stmt, &v);
        tw_emit(&step, tw_in_nest(ir, &v.batch, tw_when(ir, all_of(ir, v.path), loop->body)));
    }
    tw_emit(&v.registers, v.loads.first);
    tw_emit(&v.registers, step.first);
    tw_emit(&v.registers, v.stores.first);
    tw_stmt *steps = tw_in_nest(ir, &v.steps, v.registers.first);
    tw_stmt *level = steps;
    for (int i = 0; i < v.steps.count && !on_fragments; i++, level = level->body)
        level->loop.unroll = v.steps.count == 1 && v.steps.vars[i]->max < MOST_UNROLLED_STEPS;
    tw_emit(&out, steps);
    if (!loop->parallel.is_implied)
        report(&v, on_fragments & TW_WRITES);
    return tw_when(ir, takes_part, out.first);
}
