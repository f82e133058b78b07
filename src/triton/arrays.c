/* Values, their shapes, and the nodes behind them. An axis of extent 1 never appears in an element, so broadcasting
 * along it changes only the shape. */
#include "triton/triton.h"

#include "base/integer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_LANES = 1 << 20, LARGE_SCALAR = 24, LARGE_DATA = 64, LARGE_INDEX = 400 };

/* ---- Shapes ---- */

int64_t tw_lane_count(const tw_shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count = tw_saturating_multiply(count, shape->extents[axis]);
    return count;
}

bool tw_same_shape(const tw_shape *a, const tw_shape *b) {
    return a->rank == b->rank && memcmp(a->extents, b->extents, (size_t)a->rank * sizeof *a->extents) == 0;
}

const char *tw_spell_shape(tw_triton *t, const tw_shape *shape) {
    tw_text text = {.context = t->ir->context};
    tw_append(&text, "[");
    for (int axis = 0; axis < shape->rank; axis++)
        tw_appendf(&text, "%s%" PRId64, axis ? ", " : "", shape->extents[axis]);
    tw_append(&text, "]");
    return tw_string(&text);
}

static void check_size(tw_triton *t, const tw_shape *shape) {
    if (tw_lane_count(shape) > MOST_LANES)
        TW_OBJECT(t, "a tile of shape %s has more than %d elements\tLoop over smaller tiles.", tw_spell_shape(t, shape),
                  MOST_LANES);
}

static tw_shape shape_from(tw_triton *t, tw_operand operand) {
    const tw_operand *extents = tw_items_of(t->builder, operand, 0, TW_MAX_RANK, "a shape");
    tw_shape shape = {operand.count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = tw_number_of(t->builder, extents[axis], 1, INT32_MAX, "an extent of a tile");
    check_size(t, &shape);
    return shape;
}

static tw_expr *axis_of(tw_triton *t, const tw_shape *shape, int axis) {
    return shape->extents[axis] == 1 ? tw_index(t->ir, 0) : tw_use(t->ir, t->axes[axis]);
}

void tw_limit_axes(tw_triton *t, const tw_shape *shape) {
    for (int axis = 0; axis < TW_MAX_RANK; axis++)
        t->axes[axis]->max = shape && axis < shape->rank ? shape->extents[axis] - 1 : TW_INFINITE;
}

bool tw_has_lanes(const tw_triton *t, const tw_expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (tw_has_lanes(t, expr->args[i]))
            return true;
    return expr->op == TW_VAR && expr->var->id >= t->axes[0]->id && expr->var->id <= t->axes[TW_MAX_RANK - 1]->id;
}

tw_expr *tw_element_at(tw_triton *t, const tw_array *array, tw_expr *const *at) {
    return tw_rewrite(t->ir, array->element, tw_substitution_rule, &(tw_substitution){array->shape.rank, t->axes, at});
}

/* ---- Nodes ---- */

tw_node *tw_add_node(tw_triton *t, tw_node_kind kind, int count, const tw_array *operands) {
    tw_node *node = TW_NEW(t->ir->context, tw_node);
    *node = (tw_node){.kind = kind, .position = t->ir->here, .parent = t->block, .side = t->side};
    for (int i = 0; i < count; i++)
        TW_PUSH(t->ir->context, node->operands, operands[i]);
    TW_PUSH(t->ir->context, t->block->sides[t->side], node);
    return node;
}

void tw_file_node(tw_triton *t, tw_nodes *table, int id, tw_node *node) {
    while (table->count <= id)
        TW_PUSH(t->ir->context, *table, NULL);
    table->items[id] = node;
}

tw_node *tw_maker_of(const tw_triton *t, const tw_expr *expr) {
    if (expr->op == TW_VAR)
        return expr->var->id < t->of_var.count ? t->of_var.items[expr->var->id] : NULL;
    return expr->op == TW_LOAD && expr->buffer->id < t->of_tile.count ? t->of_tile.items[expr->buffer->id] : NULL;
}

tw_node *tw_plain_node(tw_triton *t, const tw_array *array) {
    tw_node *node = array->element->op == TW_LOAD ? tw_maker_of(t, array->element) : NULL;
    if (!node || !tw_same_shape(&node->shape, &array->shape))
        return NULL;
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (!tw_same(array->element->args[axis], axis_of(t, &array->shape, axis)))
            return NULL;
    return node;
}

bool tw_lies_within(const tw_node *node, const tw_node *block) {
    while (node && node != block)
        node = node->parent;
    return node;
}

tw_expr *tw_bind_scalar(tw_triton *t, tw_expr *value) {
    if (value->op == TW_INT || value->op == TW_FLOAT || value->op == TW_VAR)
        return value;
    tw_node *node = tw_add_node(t, TW_NODE_LET, 1, (tw_array[]){tw_scalar_array(value)});
    node->var = tw_new_var(t->ir, "value", value->dtype);
    node->stmt = tw_let(t->ir, node->var, value);
    tw_learn(t->ir, node->stmt);
    tw_file_node(t, &t->of_var, node->var->id, node);
    return tw_use(t->ir, node->var);
}

tw_array tw_result_of(tw_triton *t, tw_node *node, const tw_shape *shape, tw_dtype dtype) {
    tw_expr *at[TW_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        at[axis] = axis_of(t, shape, axis);
    node->shape = *shape;
    node->tile = tw_new_buffer(t->ir, "tile", TW_FRAGMENT, dtype, shape->rank, shape->extents);
    tw_file_node(t, &t->of_tile, node->tile->id, node);
    return (tw_array){*shape, tw_load(t->ir, node->tile, at)};
}

static bool is_index_type(tw_dtype dtype) { return dtype == TW_I32 || dtype == TW_I64 || dtype == TW_BOOL; }

static bool is_index_arithmetic(const tw_expr *expr) {
    bool is_scramble = expr->op >= TW_AND && expr->op <= TW_POW && expr->dtype != TW_BOOL;
    return is_index_type(expr->dtype) && (!expr->count || is_index_type(expr->args[0]->dtype)) &&
           expr->size <= (expr->reads_memory ? LARGE_DATA : LARGE_INDEX) / (is_scramble ? 8 : 1);
}

tw_array tw_computed(tw_triton *t, const tw_shape *shape, tw_expr *element) {
    if (!tw_has_lanes(t, element)) {
        /* A quotient is an atom of the addresses that use it, and is better computed once. */
        bool divides = element->op >= TW_FLOOR_DIV && element->op <= TW_TRUNC_MOD;
        bool is_bound = divides || element->reads_memory || element->size > LARGE_SCALAR || shape->rank;
        return (tw_array){*shape, is_bound ? tw_bind_scalar(t, element) : element};
    }
    if (element->op == TW_LOAD || is_index_arithmetic(element))
        return (tw_array){*shape, element};
    /* Work that is the same all along an axis is done once. */
    tw_array own = {*shape, element};
    for (int axis = 0; axis < shape->rank; axis++)
        own.shape.extents[axis] = tw_mentions(element, t->axes[axis]) ? shape->extents[axis] : 1;
    tw_array result = tw_result_of(t, tw_add_node(t, TW_NODE_MAP, 1, &own), &own.shape, element->dtype);
    return (tw_array){*shape, result.element};
}

/* ---- Operands ---- */

tw_array tw_array_of(tw_triton *t, tw_operand operand) {
    tw_ir *ir = t->ir;
    int64_t number = operand.integer;
    switch (operand.kind) {
    case TW_OPERAND_BOOL: return tw_scalar_array(tw_bool(ir, number));
    case TW_OPERAND_UNSIGNED: return tw_scalar_array(tw_integer(ir, TW_U64, number));
    case TW_OPERAND_INTEGER:
        return tw_scalar_array(number > INT32_MAX && number <= UINT32_MAX ? tw_integer(ir, TW_U32, number)
                                                                          : tw_index(ir, number));
    case TW_OPERAND_REAL: {
        double size = fabs(operand.real);
        bool is_wide = isfinite(size) && size != 0 && (size > FLT_MAX || size < FLT_MIN);
        return tw_scalar_array(tw_real(ir, is_wide ? TW_F64 : TW_F32, operand.real));
    }
    case TW_OPERAND_TILE:
        if (number >= 0 && number < t->values.count)
            return t->values.items[number];
        TW_OBJECT(t, "this is no handle of this builder's");
    default:
        TW_OBJECT(t, "a tensor or a number is needed here, not %s",
                  operand.kind == TW_OPERAND_NONE   ? "None"
                  : operand.kind == TW_OPERAND_TEXT ? "a string"
                                                    : "a sequence");
    }
}

tw_operand tw_give_array(tw_triton *t, tw_array array) {
    const tw_expr *element = array.element;
    tw_operand extents[TW_MAX_RANK];
    for (int axis = 0; axis < array.shape.rank; axis++)
        extents[axis] = (tw_operand){.kind = TW_OPERAND_INTEGER, .integer = array.shape.extents[axis]};
    bool is_known = element->op == TW_INT && !array.memory && (element->dtype != TW_U64 || element->integer >= 0);
    tw_operand parts[] = {{.kind = TW_OPERAND_TILE, .integer = t->values.count},
                          tw_give_text(tw_dtypes[array.memory ? array.memory->dtype : element->dtype].long_name),
                          {.kind = TW_OPERAND_BOOL, .integer = array.memory != NULL},
                          tw_give_list(t->builder, array.shape.rank, extents),
                          {.kind = is_known ? TW_OPERAND_INTEGER : TW_OPERAND_NONE, .integer = element->integer}};
    TW_PUSH(t->ir->context, t->values, array);
    return tw_give_list(t->builder, TW_COUNT(parts), parts);
}

tw_operand tw_give_arrays(tw_triton *t, int count, const tw_array *arrays) {
    tw_operand *items = TW_NEW_ARRAY(t->ir->context, tw_operand, count);
    for (int i = 0; i < count; i++)
        items[i] = tw_give_array(t, arrays[i]);
    return tw_give_list(t->builder, count, items);
}

/* ---- Rearranging ---- */

static tw_array broadcast_to(tw_triton *t, tw_array array, const tw_shape *shape) {
    int added = shape->rank - array.shape.rank;
    tw_expr *at[TW_MAX_RANK];
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < array.shape.rank; axis++) {
        fits = array.shape.extents[axis] == 1 || array.shape.extents[axis] == shape->extents[axis + added];
        at[axis] = axis_of(t, shape, axis + added);
    }
    if (!fits)
        TW_OBJECT(t, "a tile of shape %s cannot be broadcast to %s", tw_spell_shape(t, &array.shape),
                  tw_spell_shape(t, shape));
    if (added)
        array.element = array.shape.rank ? tw_element_at(t, &array, at) : tw_bind_scalar(t, array.element);
    array.shape = *shape;
    return array;
}

void tw_broadcast_all(tw_triton *t, int count, tw_array *arrays) {
    tw_shape shape = {0};
    for (int i = 0; i < count; i++)
        shape.rank = (int)tw_larger(shape.rank, arrays[i].shape.rank);
    for (int i = 0; i < count; i++) {
        const tw_shape *own = &arrays[i].shape;
        for (int axis = 0; axis < own->rank; axis++) {
            int64_t *extent = &shape.extents[shape.rank - own->rank + axis];
            *extent = *extent > 1 ? *extent : own->extents[axis];
        }
    }
    check_size(t, &shape);
    for (int i = 0; i < count; i++)
        arrays[i] = broadcast_to(t, arrays[i], &shape);
}

/* An element that no longer differs between lanes is a scalar, and one that reads a tile is read now. */
static tw_operand give_moved(tw_triton *t, tw_array array, const tw_shape *shape, tw_expr *const *at) {
    tw_expr *element = tw_element_at(t, &array, at);
    if (element->reads_memory && (!tw_has_lanes(t, element) || element->size > LARGE_INDEX))
        element = tw_computed(t, shape, element).element;
    return tw_give_array(t, (tw_array){*shape, element, array.memory});
}

tw_operand tw_triton_broadcast(tw_triton *t, const tw_operand *in) {
    tw_shape shape = shape_from(t, in[1]);
    return tw_give_array(t, broadcast_to(t, tw_array_of(t, in[0]), &shape));
}

tw_operand tw_triton_full(tw_triton *t, const tw_operand *in) {
    tw_shape shape = shape_from(t, in[0]);
    tw_array value =
        in[2].kind == TW_OPERAND_NONE ? tw_array_of(t, in[1]) : tw_array_as(t, in[1], tw_dtype_of(t->builder, in[2]));
    if (tw_lane_count(&value.shape) > 1)
        TW_OBJECT(t, "a tile is filled with a scalar, not with a tile of shape %s", tw_spell_shape(t, &value.shape));
    value.shape.rank = 0;
    return tw_give_array(t, broadcast_to(t, value, &shape));
}

tw_operand tw_triton_arange(tw_triton *t, const tw_operand *in) {
    int64_t start = tw_number_of(t->builder, in[0], INT32_MIN, INT32_MAX - 1, "the start of `arange`");
    tw_shape shape = {1, {tw_number_of(t->builder, in[1], start + 1, INT32_MAX, "the end of `arange`") - start}};
    check_size(t, &shape);
    return tw_give_array(t, (tw_array){shape, tw_plus(t->ir, axis_of(t, &shape, 0), start)});
}

tw_operand tw_triton_reshape(tw_triton *t, const tw_operand *in) {
    tw_ir *ir = t->ir;
    tw_array array = tw_array_of(t, in[0]);
    tw_shape shape = shape_from(t, in[1]);
    int64_t weight = tw_lane_count(&shape);
    if (weight != tw_lane_count(&array.shape))
        TW_OBJECT(t, "a tile of shape %s cannot be reshaped to %s", tw_spell_shape(t, &array.shape),
                  tw_spell_shape(t, &shape));
    if (!array.shape.rank)
        return tw_give_array(t, broadcast_to(t, array, &shape));
    tw_expr *position = tw_index(ir, 0), *at[TW_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        position = tw_add(ir, tw_times(ir, position, shape.extents[axis]), axis_of(t, &shape, axis));
    tw_limit_axes(t, &shape);
    for (int axis = 0; axis < array.shape.rank; axis++) {
        weight /= array.shape.extents[axis];
        at[axis] = tw_simplify(ir, tw_modulo(ir, tw_over(ir, position, weight), array.shape.extents[axis]));
    }
    tw_limit_axes(t, NULL);
    return give_moved(t, array, &shape, at);
}

tw_operand tw_triton_permute(tw_triton *t, const tw_operand *in) {
    tw_array array = tw_array_of(t, in[0]);
    tw_shape shape = {array.shape.rank};
    const tw_operand *order = tw_items_of(t->builder, in[1], shape.rank, shape.rank, "the order of the axes");
    tw_expr *at[TW_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t from = tw_number_of(t->builder, order[axis], 0, shape.rank - 1, "an axis");
        if (at[from])
            TW_OBJECT(t, "the order names axis %d twice", (int)from);
        shape.extents[axis] = array.shape.extents[from];
        at[from] = axis_of(t, &shape, axis);
    }
    return give_moved(t, array, &shape, at);
}

tw_operand tw_triton_take(tw_triton *t, const tw_operand *in) {
    tw_array array = tw_array_of(t, in[0]), indices[TW_MAX_RANK] = {0};
    int rank = array.shape.rank;
    const tw_operand *given = tw_items_of(t->builder, in[1], rank, rank, "the indices");
    tw_expr *at[TW_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        indices[axis] = tw_integers_of(t, given[axis], "an index");
    tw_broadcast_all(t, rank, indices);
    for (int axis = 0; axis < rank; axis++) {
        at[axis] = tw_cast(t->ir, TW_I32, indices[axis].element);
        if (at[axis]->op == TW_INT && (at[axis]->integer < 0 || at[axis]->integer >= array.shape.extents[axis]))
            TW_OBJECT(t, "index %" PRId64 " is outside axis %d of a tile of shape %s", at[axis]->integer, axis,
                      tw_spell_shape(t, &array.shape));
    }
    return give_moved(t, array, &indices[0].shape, at);
}

tw_operand tw_triton_name(tw_triton *t, const tw_operand *in) {
    tw_array array = tw_array_of(t, in[0]);
    const char *name = tw_text_of(t->builder, in[1], "a name");
    if (!array.shape.rank)
        array.element = tw_bind_scalar(t, array.element);
    tw_node *node = tw_maker_of(t, array.element);
    if (node && !node->name && node != &t->kernel) {
        node->name = tw_format(t->ir->context, array.memory ? "%s_offset" : "%s", name);
        if (node->var)
            node->var->name = node->name;
    }
    return tw_give_array(t, array);
}
