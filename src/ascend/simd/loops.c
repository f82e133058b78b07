/* A parallel loop becomes a nest of serial ones, of which one steps a register at a time. An atomic is a reduction: its
 * operands gather in a register for as long as its element stays the same, and reach memory once. */
#include "ascend/simd/coder.h"
#include "ascend/vector.h"
#include "base/integer.h"

enum { MOST_UNROLLED = 4, SCATTERED_COST = 4, MOST_INLINED = 32, MOST_TRIPS = 65535 };

typedef struct {
    const tw_stmt *atomic;
    int position;                 /* in the order of axes, from which on its element stays the same */
    bool crosses_lanes, may_meet; /* two of its elements may be one */
    int level;
    tw_vector sum; /* no register: nothing yet */
    bool is_variable;
} accumulator;

typedef struct {
    tw_coder *c;
    tw_stmt *loop;
    int lane_axis, order[TW_MAX_RANK];
    tw_expr *indices[TW_MAX_RANK];
    tw_var *lanes[2]; /* of a whole register, and of the last */
    TW_LIST(accumulator) accumulators;
    int next_accumulator;
} nest;

/* ---- Choosing the axes ---- */

static bool stride_along(tw_ir *ir, const tw_region *element, const tw_var *var, int64_t *stride) {
    *stride = 0;
    return element->buffer->space == TW_LOCAL ||
           tw_stride_of(ir, tw_offset_of(ir, element->buffer, element->start), var, stride);
}

/* Rows of a tile in blocks are as good as straight ones. */
static bool is_cheap_along(tw_ir *ir, const tw_region *element, const tw_var *var) {
    int64_t stride;
    if (stride_along(ir, element, var, &stride))
        return stride == 0 || stride == 1;
    return tw_linear_in(ir, element->start[element->buffer->rank - 1], var, &stride) && stride == 1;
}

static int64_t cost_along(tw_ir *ir, tw_stmt *loop, int axis) {
    tw_accesses accesses = tw_accesses_of(ir, loop);
    int64_t registers = 1, cost = 0;
    for (int i = 0; i < loop->var_count; i++)
        registers *= tw_ceil_quotient(loop->args[i]->integer, i == axis ? TW_REPEAT_BYTES / TW_WIDEST_SLOT : 1);
    TW_EACH (access, accesses)
        cost += is_cheap_along(ir, &access->region, loop->vars[axis]) ? 1 : SCATTERED_COST;
    return registers * cost;
}

/* The loop with its last two axes as one. */
static tw_stmt *joined(tw_ir *ir, const tw_stmt *loop) {
    tw_stmt *flat = tw_clone_stmt(ir, loop);
    int last = --flat->var_count;
    int64_t width = flat->args[last]->integer;
    flat->arg_count--;
    flat->args[last - 1] = tw_index(ir, flat->args[last - 1]->integer * width);
    tw_var *old[] = {flat->vars[last - 1], flat->vars[last]};
    flat->vars[last - 1] = tw_new_var(ir, "i", TW_I32);
    tw_learn(ir, flat);
    tw_expr *index = tw_use(ir, flat->vars[last - 1]),
            *parts[] = {tw_over(ir, index, width), tw_modulo(ir, index, width)};
    tw_rewrite_block(ir, flat->body, tw_substitution_rule, &(tw_substitution){2, old, parts});
    return flat;
}

static bool is_straight(tw_ir *ir, tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(ir, loop);
    int64_t stride;
    TW_EACH (access, accesses)
        if (!stride_along(ir, &access->region, loop->vars[loop->var_count - 1], &stride) || stride < 0 || stride > 1)
            return false;
    return true;
}

static bool moves_with(const tw_region *element, const tw_var *var) {
    for (int axis = 0; axis < element->buffer->rank; axis++)
        if (tw_depends_on(element->start[axis], var))
            return true;
    return false;
}

/* Whether some index tells this axis of the loop by itself. */
static bool tells_apart(const nest *n, const tw_region *element, int axis) {
    for (int i = 0; i < element->buffer->rank; i++) {
        int64_t factor;
        bool tells = tw_linear_in(n->c->ir, element->start[i], n->loop->vars[axis], &factor) && factor;
        for (int other = 0; other < n->loop->var_count; other++)
            tells &= other == axis || !tw_depends_on(element->start[i], n->loop->vars[other]);
        if (tells)
            return true;
    }
    return false;
}

/* Whether, along this axis, each atomic has one element for all lanes or another for each. */
static bool keeps_lanes_apart(const nest *n, int axis) {
    tw_accesses accesses = tw_accesses_of(n->c->ir, n->loop);
    TW_EACH (access, accesses)
        if (access->mode == TW_UPDATES && moves_with(&access->region, n->loop->vars[axis]) &&
            !tells_apart(n, &access->region, axis))
            return false;
    return true;
}

static void choose_lanes(nest *n) {
    tw_ir *ir = n->c->ir;
    while (n->loop->var_count > 1 && n->loop->args[n->loop->var_count - 1]->integer % TW_REPEAT_BYTES) {
        tw_stmt *flat = joined(ir, n->loop);
        if (!is_straight(ir, flat) || !keeps_lanes_apart(&(nest){n->c, flat}, flat->var_count - 1) ||
            cost_along(ir, flat, flat->var_count - 1) >= cost_along(ir, n->loop, flat->var_count))
            break;
        n->loop = flat;
    }
    n->lane_axis = n->loop->var_count - 1;
    int64_t least = n->lane_axis ? cost_along(ir, n->loop, n->lane_axis) : 0;
    for (int axis = n->lane_axis - 1; axis >= 0; axis--) {
        int64_t cost = keeps_lanes_apart(n, axis) ? cost_along(ir, n->loop, axis) : TW_INFINITE;
        n->lane_axis = cost < least ? axis : n->lane_axis;
        least = tw_smaller(cost, least);
    }
}

static bool list_accumulator(tw_stmt *stmt, void *data) {
    nest *n = data;
    if (stmt->op == TW_ATOMIC)
        TW_PUSH(n->c->ir->context, n->accumulators, (accumulator){stmt});
    return true;
}

static void place_accumulator(nest *n, accumulator *a) {
    const tw_region *element = &a->atomic->regions[0];
    bool is_known =
        !a->atomic->var_count && tw_is_constant(tw_in_bounds(n->c->ir, element->buffer, element->start), true);
    for (int axis = 0; axis < element->buffer->rank; axis++) {
        tw_expr *index = element->start[axis];
        for (int i = 0; i < n->loop->var_count; i++)
            index = tw_substitute(n->c->ir, index, n->loop->vars[i], tw_integer(n->c->ir, n->loop->vars[i]->dtype, 0));
        is_known &= !index->reads_memory && !tw_varies_in(n->loop, index);
    }
    for (int position = 0; position < n->loop->var_count; position++)
        if (moves_with(element, n->loop->vars[n->order[position]]))
            a->position = position + 1;
    for (int position = 0; position < a->position; position++)
        a->may_meet |= !tells_apart(n, element, n->order[position]);
    TW_EACH (access, n->c->accesses) {
        is_known &= access->region.buffer != element->buffer || access->stmt->op == TW_ATOMIC;
        a->may_meet |= access->region.buffer == element->buffer && access->region.start != element->start;
    }
    a->crosses_lanes = !moves_with(element, n->loop->vars[n->lane_axis]);
    if (!is_known || (!a->crosses_lanes && !tells_apart(n, element, n->lane_axis)))
        tw_refuse(n->c, "two lanes may update one element");
    if (a->crosses_lanes &&
        (a->atomic->fold.combine > TW_MINIMUM || tw_bytes(element->buffer->dtype) != TW_WIDEST_SLOT))
        tw_refuse(n->c, "the Vector unit has no such reduction");
}

/* Lanes go innermost, but for the axes that the first reduction sums over along its lanes. */
static void choose_order(nest *n) {
    tw_walk(n->loop->body, list_accumulator, n);
    const tw_region *element = n->accumulators.count ? &n->accumulators.items[0].atomic->regions[0] : NULL;
    bool keeps_lanes = element && moves_with(element, n->loop->vars[n->lane_axis]);
    int count = 0;
    for (int rank = 0; rank < 4; rank++)
        for (int axis = 0; axis < n->loop->var_count; axis++) {
            bool is_summed = element && !moves_with(element, n->loop->vars[axis]);
            if (rank == (axis == n->lane_axis ? (keeps_lanes ? 1 : 3) : is_summed ? 2 : 0))
                n->order[count++] = axis;
        }
    TW_EACH (a, n->accumulators)
        place_accumulator(n, a);
}

/* ---- Reductions ---- */

static tw_expr *identity_of(tw_ir *ir, const accumulator *a) {
    return tw_identity(ir, (tw_combine)a->atomic->fold.combine, a->atomic->regions[0].buffer->dtype);
}

static void assign(tw_coder *c, int level, tw_vector to, tw_vector from) {
    tw_vector all = tw_all_lanes(c);
    TW_INSTRUCT(c, level, "asc_copy", tw_operand_of(c, to), tw_operand_of(c, from), tw_operand_of(c, all));
}

static void accumulate(tw_coder *c, accumulator *a, tw_expr *operand) {
    tw_ir *ir = c->ir;
    tw_combine combine = (tw_combine)a->atomic->fold.combine;
    tw_expr *value = tw_name_of(c, tw_vector_of(c, operand));
    bool lacks_lanes = a->crosses_lanes && (c->lane->max + 1) * c->slot < TW_REPEAT_BYTES;
    if (lacks_lanes || !tw_is_constant(c->condition, true))
        value = tw_select(ir, tw_name_of(c, tw_active_lanes(c)), value, identity_of(ir, a));
    if (c->depth > a->level && !a->is_variable) {
        tw_vector first = a->sum.reg ? a->sum : tw_vector_of(c, identity_of(ir, a));
        a->sum = tw_new_vector(c, value->dtype, a->level);
        a->is_variable = true;
        assign(c, a->level, a->sum, first);
    }
    if (!a->is_variable) {
        a->sum = tw_vector_of(c, a->sum.reg ? tw_combined(ir, combine, tw_name_of(c, a->sum), value) : value);
        return;
    }
    tw_update(c, a->sum, tw_combined(ir, combine, value, value)->op, tw_vector_of(c, value));
}

static void finish(nest *n, accumulator *a) {
    static const char *const reductions[] = {
        [TW_SUM] = "asc_reduce_sum", [TW_MAXIMUM] = "asc_reduce_max", [TW_MINIMUM] = "asc_reduce_min"};
    tw_coder *c = n->c;
    tw_ir *ir = c->ir;
    if (c->reason)
        return;
    ir->here = a->atomic->position;
    tw_region element = tw_clone_region(ir, &a->atomic->regions[0]);
    for (int axis = 0; axis < element.buffer->rank; axis++)
        element.start[axis] = tw_rewrite(ir, element.start[axis], tw_substitution_rule,
                                         &(tw_substitution){n->loop->var_count, n->loop->vars, n->indices});
    tw_vector sum = a->sum, all = tw_all_lanes(c);
    if (a->crosses_lanes)
        sum = tw_instruction(c, sum.dtype, reductions[a->atomic->fold.combine], 1, &sum, NULL, &all);
    tw_expr *old = tw_load(ir, element.buffer, element.start);
    c->touches.count = 0;
    if (!tw_holds(c, &element, identity_of(ir, a)))
        sum = tw_vector_of(c, tw_combined(ir, a->atomic->fold.combine, old, tw_name_of(c, sum)));
    tw_store_vector(c, &element, sum);
    if (a->may_meet && element.buffer->space == TW_UB)
        tw_emit(&c->levels[c->depth].code, tw_memory_barrier(ir));
}

/* ---- The body ---- */

static void code_block(nest *n, tw_stmt *block);

static void code_branch(nest *n, tw_stmt *branch) {
    tw_coder *c = n->c;
    tw_expr *outer = c->condition, *test = tw_simplify(c->ir, branch->args[0]);
    if (test->op != TW_INT)
        test = tw_name_of(c, tw_vector_of(c, branch->args[0]));
    for (int side = 0; side < 2; side++) {
        c->condition = tw_and(c->ir, outer, side ? tw_unary(c->ir, TW_NOT, test) : test);
        code_block(n, side ? branch->otherwise : branch->body);
    }
    c->condition = outer;
}

/* Each part in turn takes the low bytes of what those after it have made room for. */
static tw_vector join_parts(tw_coder *c, const tw_expr *parts) {
    tw_ir *ir = c->ir;
    int bytes = tw_bytes(parts->dtype);
    tw_dtype narrow = tw_unsigned_of(bytes), wide = tw_unsigned_of(c->slot);
    tw_vector all = tw_all_lanes(c), whole = tw_vector_of(c, parts->args[parts->count - 1]);
    for (int i = parts->count - 2; i >= 0; i--) {
        whole = tw_instruction(c, wide, "asc_shiftleft_scalar", TW_VECTORS(tw_viewed_as(whole, wide)),
                               tw_index(ir, 8 * (int64_t)bytes), &all);
        tw_vector part = tw_viewed_as(tw_vector_of(c, parts->args[i]), narrow);
        whole = tw_instruction(c, narrow, "asc_select", TW_VECTORS(part, tw_viewed_as(whole, narrow)), NULL, &all);
    }
    return tw_viewed_as(whole, wide);
}

static void code_store(tw_coder *c, tw_stmt *store) {
    tw_buffer *buffer = store->regions[0].buffer;
    tw_expr *local = buffer->space == TW_LOCAL && !buffer->rank ? tw_load(c->ir, buffer, NULL) : NULL;
    if (!local || tw_is_scalar(c, local)) {
        tw_expr *value = store->args[0];
        bool has_parts = value->op == TW_PRIMITIVE && value->count > 1;
        tw_store_vector(c, &store->regions[0], has_parts ? join_parts(c, value) : tw_vector_of(c, value));
        if (value->op == TW_INT || value->op == TW_FLOAT)
            tw_note_constant(c, value);
        return;
    }
    tw_bind(c, local, tw_vector_of(c, tw_select(c->ir, c->condition, store->args[0], local)));
    tw_forget_loads(c, buffer);
}

static void code_let(tw_coder *c, tw_stmt *let) {
    tw_expr *value = let->args[0];
    /* An index must be seen through. */
    if (!value->reads_memory && ((!tw_is_float(value->dtype) && value->size < MOST_INLINED) || tw_is_scalar(c, value)))
        tw_rewrite_block(c->ir, let->next, tw_substitution_rule, &(tw_substitution){1, let->vars, &value});
    else
        tw_bind(c, tw_use(c->ir, let->vars[0]), tw_vector_of(c, value));
}

static bool skip_atomic(tw_stmt *stmt, void *data) {
    nest *n = data;
    if (stmt->op == TW_ATOMIC)
        accumulate(n->c, &n->accumulators.items[n->next_accumulator++], tw_constant(n->c->ir, stmt->args[0]->dtype, 0));
    return true;
}

static void code_block(nest *n, tw_stmt *block) {
    tw_coder *c = n->c;
    if (tw_is_constant(c->condition, false)) {
        tw_walk(block, skip_atomic, n);
        return;
    }
    for (tw_stmt *stmt = block; stmt && !c->reason; stmt = stmt->next) {
        c->ir->here = stmt->position;
        tw_buffer *buffer = stmt->region_count ? stmt->regions[0].buffer : NULL;
        if (stmt->op == TW_LET) {
            code_let(c, stmt);
        } else if (stmt->op == TW_STORE) {
            code_store(c, stmt);
        } else if (stmt->op == TW_ATOMIC) {
            accumulate(c, &n->accumulators.items[n->next_accumulator++], stmt->args[0]);
        } else if (stmt->op == TW_IF) {
            code_branch(n, stmt);
        } else if (stmt->op == TW_ALLOC && !buffer->rank) {
            tw_bind(c, tw_load(c->ir, buffer, NULL), tw_vector_of(c, tw_constant(c->ir, buffer->dtype, 0)));
            tw_forget_loads(c, buffer);
        } else {
            tw_refuse(c, tw_is_loop(stmt) ? "a loop inside it differs from lane to lane" : "it does more than compute");
        }
    }
}

/* ---- The nest ---- */

static void code_from(nest *n, int position);

/* Codes the rest of the nest `count` times, with this axis at `first`, `first` + `step`, and so on. */
static void code_steps(nest *n, int position, tw_expr *first, int64_t step, int64_t count, bool unrolls) {
    tw_coder *c = n->c;
    tw_ir *ir = c->ir;
    int axis = n->order[position];
    for (int64_t i = 0; i < count && unrolls; i++) {
        n->indices[axis] = tw_cast(ir, n->loop->vars[axis]->dtype, tw_plus(ir, first, i * step));
        code_from(n, position + 1);
    }
    if (unrolls)
        return;
    if (count > MOST_TRIPS)
        tw_refuse(c, "it is too long");
    tw_var *counter = tw_new_index(ir, n->loop->vars[axis]->name, count);
    n->indices[axis] =
        tw_cast(ir, n->loop->vars[axis]->dtype, tw_add(ir, tw_times(ir, tw_use(ir, counter), step), first));
    c->levels[++c->depth] = (tw_level){counter};
    code_from(n, position + 1);
    tw_stmt *body = tw_close_level(c, c->depth--);
    ir->here = n->loop->position;
    tw_emit(&c->levels[c->depth].code, tw_for(ir, counter, tw_index(ir, 0), tw_index(ir, count), body));
}

static void code_axis(nest *n, int position) {
    tw_coder *c = n->c;
    tw_ir *ir = c->ir;
    int64_t extent = n->loop->args[n->order[position]]->integer, lanes = TW_REPEAT_BYTES / c->slot;
    if (n->order[position] != n->lane_axis) {
        code_steps(n, position, tw_index(ir, 0), 1, extent, extent == 1);
        return;
    }
    for (int is_tail = 0; is_tail < 2; is_tail++) {
        int64_t count = is_tail ? extent % lanes > 0 : extent / lanes;
        c->lane = n->lanes[is_tail];
        code_steps(n, position, tw_plus(ir, tw_use(ir, c->lane), is_tail ? extent / lanes * lanes : 0), lanes, count,
                   count <= MOST_UNROLLED);
    }
}

static void code_from(nest *n, int position) {
    tw_coder *c = n->c;
    TW_EACH (a, n->accumulators)
        if (a->position == position) {
            a->level = c->depth;
            a->sum.reg = NULL;
            a->is_variable = false;
        }
    if (position < n->loop->var_count) {
        code_axis(n, position);
    } else {
        tw_stmt *body = tw_clone_block(c->ir, n->loop->body);
        tw_rewrite_block(c->ir, body, tw_substitution_rule,
                         &(tw_substitution){n->loop->var_count, n->loop->vars, n->indices});
        n->next_accumulator = c->touches.count = 0;
        code_block(n, body);
        TW_EACH (access, c->accesses)
            if (access->mode & TW_WRITES)
                tw_forget_loads(c, access->region.buffer);
    }
    TW_EACH (a, n->accumulators)
        if (a->position == position)
            finish(n, a);
}

static tw_stmt *code_in_slots(nest *n, int slot) {
    tw_coder *c = n->c;
    int64_t lanes = TW_REPEAT_BYTES / slot, rest = n->loop->args[n->lane_axis]->integer % lanes;
    c->slot = slot;
    c->needs_wider_slots = false;
    c->bound.count = 0;
    c->condition = tw_bool(c->ir, true);
    n->lanes[0] = tw_new_index(c->ir, "lane", lanes);
    n->lanes[1] = tw_new_index(c->ir, "lane", tw_larger(rest, 1));
    for (int axis = 0; axis < n->loop->var_count; axis++)
        n->indices[axis] = tw_use(c->ir, n->loop->vars[axis]);
    code_from(n, 0);
    return tw_close_level(c, TW_IN_BLOCK);
}

tw_stmt *tw_code_loop(tw_coder *c, tw_stmt *loop) {
    c->ir->here = loop->position;
    tw_learn(c->ir, loop);
    tw_stmt *by_slots = tw_by_whole_slots(c->ir, loop);
    nest n = {c, by_slots ? by_slots : loop};
    if (by_slots)
        n.lane_axis = by_slots->var_count - 1;
    else
        choose_lanes(&n);
    c->accesses = tw_accesses_of(c->ir, n.loop);
    choose_order(&n);
    if (c->reason)
        return NULL;
    int slot = by_slots ? TW_WIDEST_SLOT : 1;
    TW_EACH (access, c->accesses)
        if (access->region.buffer->space != TW_LOCAL)
            slot = (int)tw_smaller(tw_larger(slot, tw_bytes(access->region.buffer->dtype)), TW_WIDEST_SLOT);
    tw_holdings held = {0};
    TW_EACH (each, c->held)
        TW_PUSH(c->ir->context, held, *each);
    int spilled = c->spilled.count, known = c->known.count;
    tw_level outer = c->levels[TW_IN_FUNCTION];
    c->levels[TW_IN_FUNCTION] = (tw_level){0};
    tw_stmt *code = code_in_slots(&n, slot);
    if (c->needs_wider_slots && slot < TW_WIDEST_SLOT) {
        c->reason = NULL;
        c->held = held;
        c->spilled.count = spilled;
        c->known.count = known;
        c->levels[TW_IN_FUNCTION] = (tw_level){0};
        code = code_in_slots(&n, TW_WIDEST_SLOT);
    }
    for (int dtype = 0; dtype < TW_DTYPE_COUNT; dtype++)
        tw_emit(&outer.registers[dtype], c->levels[TW_IN_FUNCTION].registers[dtype].first);
    tw_emit(&outer.code, c->levels[TW_IN_FUNCTION].code.first);
    c->levels[TW_IN_FUNCTION] = outer;
    return code;
}
