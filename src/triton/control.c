/* Branches and loops. A value that passes through one needs a variable, and an address in a variable can no longer be
 * taken apart. So as little as possible goes there:
 *
 *     for k in range(n): p += 64        p is first + 64 k, and nothing is carried
 *     for k in range(n): p += 8 * d[k]  p is first + 8 s, and the scalar s is carried
 *     if c: p += n                      p is first + select(c, n, 0) */
#include "triton/triton.h"

#include "base/integer.h"

typedef enum { UNCHANGED, LINEAR, SHIFTED, GENERAL } change;

typedef struct {
    tw_array first, stand_in;
    change change;
    tw_expr *step; /* LINEAR */
    int64_t unit;  /* SHIFTED: what the variable counts in */
    tw_node *variable;
    tw_expr *read; /* of the variable */
} carried;

typedef struct tw_carrying {
    int count;
    carried *values;
    tw_expr *done, *trips; /* of a for loop: the trips before this one, and all of them */
    int head;              /* how many nodes of the body belong to the loop itself */
    bool is_tried;
} tw_carrying;

static bool is_index(const tw_expr *expr) { return expr->dtype == TW_I32 || expr->dtype == TW_I64; }

/* ---- Blocks and variables ---- */

static tw_node *open_block(tw_triton *t, tw_op op, int count, const tw_array *operands) {
    tw_node *block = tw_add_node(t, TW_NODE_BLOCK, count, operands);
    block->stmt = tw_new_stmt(t->ir, op, 0, op == TW_FOR ? 2 : 1, op == TW_FOR);
    t->block = block;
    t->side = 0;
    return block;
}

static tw_node *open_one(tw_triton *t, bool is_loop) {
    if (t->block == &t->kernel || tw_is_loop(t->block->stmt) != is_loop)
        TW_OBJECT(t, "no %s is open", is_loop ? "loop" : "branch");
    return t->block;
}

static void go_to(tw_triton *t, tw_node *block, int side) {
    t->block = block;
    t->side = side;
}

/* What is made between these two calls comes before the block, which is the last node around it. */
static void step_before(tw_triton *t, const tw_node *block) {
    go_to(t, block->parent, block->side);
    t->block->sides[t->side].count--;
}

static void step_after(tw_triton *t, tw_node *block) {
    go_to(t, block->parent, block->side);
    TW_PUSH(t->ir->context, t->block->sides[t->side], block);
}

static tw_node *new_variable(tw_triton *t, const tw_shape *shape, tw_dtype dtype, tw_expr **read) {
    tw_node *variable = tw_add_node(t, TW_NODE_VARIABLE, 0, NULL);
    *read = tw_result_of(t, variable, shape, dtype).element;
    return variable;
}

static void assign(tw_triton *t, tw_node *variable, tw_array value) {
    tw_node *assignment = tw_add_node(t, TW_NODE_ASSIGN, 1, &value);
    assignment->target = variable;
    TW_PUSH(t->ir->context, variable->assignments, assignment);
}

static tw_array value_of_variable(tw_triton *t, const tw_array *model, tw_expr *read) {
    return (tw_array){model->shape, tw_computed(t, &model->shape, read).element, model->memory};
}

static const char *spell_type(tw_triton *t, const tw_array *array) {
    return tw_format(t->ir->context, "%s%s%s", array->memory ? "pointer to " : "",
                     tw_dtypes[array->memory ? array->memory->dtype : array->element->dtype].long_name,
                     array->shape.rank ? tw_spell_shape(t, &array->shape) : "");
}

static void check_alike(tw_triton *t, const tw_array *a, const tw_array *b) {
    bool has_one_type = a->memory && b->memory ? a->memory->dtype == b->memory->dtype
                                               : !a->memory && !b->memory && a->element->dtype == b->element->dtype;
    if (!has_one_type || !tw_same_shape(&a->shape, &b->shape))
        TW_OBJECT(t, "a value is a %s on one path and a %s on another\tGive both one type and shape.", spell_type(t, a),
                  spell_type(t, b));
}

/* ---- Branches ---- */

tw_operand tw_triton_if(tw_triton *t, const tw_operand *in) {
    tw_array condition = tw_array_as(t, in[0], TW_BOOL);
    if (tw_lane_count(&condition.shape) > 1)
        TW_OBJECT(t, "a condition must be a scalar, not a tile of shape %s\tUse tl.where.",
                  tw_spell_shape(t, &condition.shape));
    open_block(t, TW_IF, 1, (tw_array[]){tw_scalar_array(tw_bind_scalar(t, condition.element))});
    return TW_NOTHING;
}

tw_operand tw_triton_else(tw_triton *t, const tw_operand *in) {
    (void)in;
    go_to(t, open_one(t, false), 1);
    return TW_NOTHING;
}

/* A variable that each side sets. One whose value is known beforehand sets it there, where it may cost no copy. */
static tw_expr *decided_by(tw_triton *t, tw_node *branch, const tw_array sides[2]) {
    tw_expr *read;
    step_before(t, branch);
    tw_node *variable = new_variable(t, &sides[0].shape, sides[0].element->dtype, &read);
    int early = tw_outside(t, sides[1].element, branch) == sides[1].element   ? 1
                : tw_outside(t, sides[0].element, branch) == sides[0].element ? 0
                                                                              : -1;
    if (early >= 0)
        assign(t, variable, sides[early]);
    step_after(t, branch);
    for (int side = 0; side < 2; side++) {
        go_to(t, branch, side);
        if (side != early)
            assign(t, variable, sides[side]);
    }
    go_to(t, branch->parent, branch->side);
    return read;
}

static tw_expr *merged_scalar(tw_triton *t, tw_node *branch, tw_expr *a, tw_expr *b) {
    tw_ir *ir = t->ir;
    tw_expr *then = tw_outside(t, a, branch), *otherwise = tw_outside(t, b, branch);
    if (then && otherwise)
        return tw_bind_scalar(
            t, tw_same(then, otherwise) ? then : tw_select(ir, branch->operands.items[0].element, then, otherwise));
    int64_t unit = is_index(a) ? tw_larger(tw_gcd(tw_divisor(a), tw_divisor(b)), 1) : 1;
    tw_array counts[] = {tw_scalar_array(unit > 1 ? tw_over(ir, a, unit) : a),
                         tw_scalar_array(unit > 1 ? tw_over(ir, b, unit) : b)};
    tw_expr *count = tw_bind_scalar(t, decided_by(t, branch, counts));
    return unit > 1 ? tw_times(ir, count, unit) : count;
}

static tw_array merged(tw_triton *t, tw_node *branch, tw_array sides[2]) {
    check_alike(t, &sides[0], &sides[1]);
    bool are_related = sides[0].memory == sides[1].memory;
    for (int side = 0; side < 2 && !are_related; side++)
        sides[side] = tw_as_absolute(t, sides[side]);
    tw_array result = sides[0];
    tw_expr *a = sides[0].element, *b = sides[1].element;
    if (!tw_has_lanes(t, a) && !tw_has_lanes(t, b)) {
        result.element = merged_scalar(t, branch, a, b);
        return result;
    }
    if (is_index(a)) {
        tw_affine first = tw_expanded(t, a, a->dtype), second = tw_expanded(t, b, a->dtype);
        tw_affine lanes = tw_take_lanes(t, &first), others = tw_take_lanes(t, &second);
        tw_affine difference = tw_sum(t, &lanes, &others, -1);
        tw_expr *common = tw_outside(t, tw_written(t, &lanes, a->dtype), branch);
        if (common && tw_is_nothing(&difference)) {
            tw_expr *rest = merged_scalar(t, branch, tw_written(t, &first, a->dtype), tw_written(t, &second, a->dtype));
            result.element = tw_add(t->ir, rest, common);
            return result;
        }
    }
    result.element = decided_by(t, branch, sides);
    return result;
}

tw_operand tw_triton_merge(tw_triton *t, const tw_operand *in) {
    tw_node *branch = open_one(t, false);
    const tw_operand *then = tw_items_of(t->builder, in[0], 0, INT32_MAX, "the values of a side");
    const tw_operand *otherwise = tw_items_of(t->builder, in[1], in[0].count, in[0].count, "the values of a side");
    tw_array *results = TW_NEW_ARRAY(t->ir->context, tw_array, in[0].count);
    /* Lets that follow the branch are kept aside meanwhile, as it must stay the last node. */
    tw_nodes *around = &branch->parent->sides[branch->side], later = {0};
    for (int i = 0; i < in[0].count; i++) {
        go_to(t, branch->parent, branch->side);
        results[i] = merged(t, branch, (tw_array[]){tw_array_of(t, then[i]), tw_array_of(t, otherwise[i])});
        int end = around->count;
        while (around->items[around->count - 1] != branch)
            around->count--;
        for (int at = around->count; at < end; at++)
            TW_PUSH(t->ir->context, later, around->items[at]);
    }
    go_to(t, branch->parent, branch->side);
    TW_EACH (node, later)
        TW_PUSH(t->ir->context, *around, *node);
    return tw_give_arrays(t, in[0].count, results);
}

/* ---- Loops ---- */

static tw_node *open_loop(tw_triton *t, tw_op op, int count, const tw_array *operands) {
    tw_node *loop = open_block(t, op, count, operands);
    loop->carrying = TW_NEW(t->ir->context, tw_carrying);
    return loop;
}

static tw_expr *steps_within(tw_ir *ir, tw_expr *distance, tw_expr *step) {
    tw_expr *padded = tw_add(ir, tw_binary(ir, TW_MAX, distance, tw_index(ir, 0)), tw_plus(ir, step, -1));
    return tw_binary(ir, TW_FLOOR_DIV, padded, tw_binary(ir, TW_MAX, step, tw_index(ir, 1)));
}

static tw_expr *trips_of(tw_ir *ir, tw_expr *start, tw_expr *stop, tw_expr *step) {
    tw_expr *up = steps_within(ir, tw_sub(ir, stop, start), step);
    tw_expr *down = steps_within(ir, tw_sub(ir, start, stop), tw_unary(ir, TW_NEG, step));
    tw_expr *rises = tw_simplify(ir, tw_binary(ir, TW_LE, tw_index(ir, 0), step));
    return tw_simplify(ir, tw_select(ir, rises, up, down));
}

tw_operand tw_triton_for(tw_triton *t, const tw_operand *in) {
    tw_ir *ir = t->ir;
    tw_expr *bounds[3];
    tw_dtype dtype = TW_I32;
    for (int i = 0; i < 3; i++) {
        tw_array bound = tw_integers_of(t, in[i], "a bound of a loop");
        if (tw_lane_count(&bound.shape) > 1)
            TW_OBJECT(t, "a bound of a loop must be a scalar");
        bounds[i] = bound.element;
        dtype = bound.element->dtype == TW_I64 ? TW_I64 : dtype;
    }
    if (tw_is_constant(bounds[2], 0))
        TW_OBJECT(t, "a loop's step cannot be zero");
    for (int i = 0; i < 3; i++)
        bounds[i] = tw_bind_scalar(t, tw_cast(ir, dtype, bounds[i]));
    tw_expr *trips = tw_bind_scalar(t, tw_cast(ir, TW_I32, trips_of(ir, bounds[0], bounds[1], bounds[2])));
    if (trips->op == TW_VAR && tw_maker_of(t, trips) && !tw_maker_of(t, trips)->name)
        trips->var->name = "trips";
    tw_node *loop = open_loop(t, TW_FOR, 2, (tw_array[]){tw_scalar_array(tw_index(ir, 0)), tw_scalar_array(trips)});
    loop->var = tw_new_var(ir, "trip", TW_I32);
    loop->stmt = tw_for(ir, loop->var, tw_index(ir, 0), trips, NULL);
    loop->stmt->loop.stages =
        in[3].kind == TW_OPERAND_NONE ? -1 : (int)tw_number_of(t->builder, in[3], 0, 64, "`num_stages`");
    loop->stmt->loop.unroll = tw_flag_of(t->builder, in[4], "whether to unroll") && trips->op == TW_INT;
    loop->stmt->loop.sub_blocks = tw_flag_of(t->builder, in[5], "`bind_sub_block`");
    tw_learn(ir, loop->stmt);
    tw_file_node(t, &t->of_var, loop->var->id, loop);

    tw_expr *done = tw_use(ir, loop->var);
    tw_expr *index = tw_bind_scalar(t, tw_add(ir, bounds[0], tw_mul(ir, tw_cast(ir, dtype, done), bounds[2])));
    *loop->carrying = (tw_carrying){.done = done, .trips = trips, .head = loop->sides[0].count};
    return tw_give_array(t, tw_scalar_array(index));
}

tw_operand tw_triton_while(tw_triton *t, const tw_operand *in) {
    (void)in;
    open_loop(t, TW_WHILE, 0, NULL);
    return TW_NOTHING;
}

tw_operand tw_triton_enter(tw_triton *t, const tw_operand *in) {
    tw_carrying *carrying = open_one(t, true)->carrying;
    const tw_operand *given = tw_items_of(t->builder, in[0], 0, INT32_MAX, "the carried values");
    carrying->count = in[0].count;
    carrying->values = TW_NEW_ARRAY(t->ir->context, carried, carrying->count);
    tw_array *stand_ins = TW_NEW_ARRAY(t->ir->context, tw_array, carrying->count);
    for (int i = 0; i < carrying->count; i++) {
        carried *value = &carrying->values[i];
        value->first = tw_array_of(t, given[i]);
        new_variable(t, &value->first.shape, value->first.element->dtype, &value->read);
        stand_ins[i] = value->stand_in = value_of_variable(t, &value->first, value->read);
    }
    return tw_give_arrays(t, carrying->count, stand_ins);
}

static tw_affine difference_of(tw_triton *t, tw_expr *a, tw_expr *b) {
    tw_affine first = tw_expanded(t, a, a->dtype), second = tw_expanded(t, b, a->dtype);
    return tw_sum(t, &first, &second, -1);
}

static change change_of(tw_triton *t, const tw_node *loop, carried *value, const tw_array *next) {
    check_alike(t, &value->first, next);
    if (next->memory != value->first.memory) {
        value->first = tw_as_absolute(t, value->first);
        return GENERAL;
    }
    if (tw_same(next->element, value->stand_in.element))
        return UNCHANGED;
    if (!is_index(next->element))
        return GENERAL;
    tw_affine difference = difference_of(t, next->element, value->stand_in.element);
    tw_expr *step = tw_written(t, &difference, next->element->dtype);
    value->step = tw_outside(t, step, loop);
    if (value->step && loop->carrying->done)
        return LINEAR;
    value->unit = tw_larger(tw_divisor(step), 1);
    value->unit &= -value->unit;
    bool is_scaled = value->first.shape.rank || value->unit > 1;
    return !tw_has_lanes(t, step) && is_scaled && !tw_mentions(step, tw_maker_of(t, value->stand_in.element)->var)
               ? SHIFTED
               : GENERAL;
}

/* The value once so many trips are done. */
static tw_array value_after(tw_triton *t, const carried *value, tw_expr *trips) {
    tw_ir *ir = t->ir;
    tw_array result = value->first;
    if (value->change == LINEAR)
        result.element = tw_add(ir, result.element, tw_mul(ir, tw_cast(ir, value->step->dtype, trips), value->step));
    else if (value->change == SHIFTED)
        result.element = tw_add(ir, result.element, tw_times(ir, tw_bind_scalar(t, value->read), value->unit));
    else if (value->change == GENERAL)
        result = value_of_variable(t, &result, value->read);
    return result;
}

static tw_operand give_values_after(tw_triton *t, const tw_carrying *carrying, tw_expr *trips) {
    tw_array *results = TW_NEW_ARRAY(t->ir->context, tw_array, carrying->count);
    for (int i = 0; i < carrying->count; i++)
        results[i] = value_after(t, &carrying->values[i], trips);
    return tw_give_arrays(t, carrying->count, results);
}

static const tw_operand *next_values(tw_triton *t, const tw_carrying *carrying, tw_operand operand) {
    return tw_items_of(t->builder, operand, carrying->count, carrying->count, "the carried values");
}

tw_operand tw_triton_again(tw_triton *t, const tw_operand *in) {
    tw_node *loop = open_one(t, true);
    tw_carrying *carrying = loop->carrying;
    const tw_operand *given = next_values(t, carrying, in[0]);
    for (int i = 0; i < carrying->count; i++) {
        tw_array next = tw_array_of(t, given[i]);
        carrying->values[i].change = change_of(t, loop, &carrying->values[i], &next);
    }
    loop->sides[0].count = carrying->head;
    carrying->is_tried = true;
    if (!carrying->done) {
        if (!carrying->count || carrying->values[0].first.element->dtype != TW_BOOL ||
            carrying->values[0].first.shape.rank)
            TW_OBJECT(t, "the condition of a `while` must be a scalar");
        carrying->values[0].change = GENERAL;
    }

    step_before(t, loop);
    for (carried *value = carrying->values; value < carrying->values + carrying->count; value++) {
        if (value->change < SHIFTED)
            continue;
        tw_dtype dtype = value->first.element->dtype;
        tw_array first = value->change == SHIFTED ? tw_scalar_array(tw_constant(t->ir, dtype, 0)) : value->first;
        value->variable = new_variable(t, &first.shape, dtype, &value->read);
        assign(t, value->variable, first);
        /* One trip then depends on another. */
        loop->stmt->loop.sub_blocks = false;
    }
    step_after(t, loop);
    go_to(t, loop, 0);
    if (!carrying->done)
        TW_PUSH(t->ir->context, loop->operands, tw_scalar_array(carrying->values[0].read));
    return give_values_after(t, carrying, carrying->done);
}

/* A value that stays as it is while the variables change. */
static tw_array settled(tw_triton *t, tw_array value) {
    if (!value.element->reads_memory)
        return value;
    tw_node *node = tw_plain_node(t, &value);
    if (!node || node->kind == TW_NODE_VARIABLE) {
        node = tw_add_node(t, TW_NODE_MAP, 1, &value);
        value = tw_result_of(t, node, &value.shape, value.element->dtype);
    }
    node->is_pinned = true;
    return value;
}

tw_operand tw_triton_leave(tw_triton *t, const tw_operand *in) {
    tw_node *loop = open_one(t, true);
    tw_carrying *carrying = loop->carrying;
    const tw_operand *given = next_values(t, carrying, in[0]);
    if (!carrying->is_tried && (carrying->count || !carrying->done))
        TW_OBJECT(t, "a loop that carries values needs a trial");
    tw_array *nexts = TW_NEW_ARRAY(t->ir->context, tw_array, carrying->count);
    for (int i = 0; i < carrying->count; i++) {
        const carried *value = &carrying->values[i];
        tw_array next = tw_array_of(t, given[i]);
        check_alike(t, &value->first, &next);
        next = next.memory != value->first.memory ? tw_as_absolute(t, next) : next;
        if (value->change == SHIFTED) {
            tw_affine shift = difference_of(t, next.element, value->first.element);
            next = (tw_array){.element = tw_over(t->ir, tw_written(t, &shift, next.element->dtype), value->unit),
                              .memory = next.memory};
        }
        if (next.memory != value->first.memory || (value->change == SHIFTED && tw_has_lanes(t, next.element)))
            TW_OBJECT(t, "the pointers that this loop carries cannot be followed\tCarry offsets instead.");
        nexts[i] = value->variable ? settled(t, next) : next;
    }
    for (int i = 0; i < carrying->count; i++)
        if (carrying->values[i].variable)
            assign(t, carrying->values[i].variable, nexts[i]);
    go_to(t, loop->parent, loop->side);
    return give_values_after(t, carrying, carrying->trips);
}
