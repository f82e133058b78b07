/* The operations that are not elementwise. Each checks its operands, and makes a node. */
#include "triton/triton.h"

#include <inttypes.h>

enum { MOST_PRINTED = 32 };

/* ---- Memory ---- */

static tw_array pointers_of(tw_triton *t, tw_operand operand) {
    tw_array array = tw_array_of(t, operand);
    if (!array.memory)
        TW_OBJECT(t, "memory is reached through a pointer, not through a %s",
                  tw_dtypes[array.element->dtype].long_name);
    return array;
}

static tw_array mask_of(tw_triton *t, tw_operand operand) {
    return operand.kind == TW_OPERAND_NONE ? tw_scalar_array(tw_bool(t->ir, true)) : tw_array_as(t, operand, TW_BOOL);
}

/* Lanes that all do the same are one lane. */
static void drop_repeats(tw_triton *t, int count, tw_array *operands) {
    for (int axis = 0; axis < operands[0].shape.rank; axis++) {
        bool varies = false;
        for (int i = 0; i < count; i++)
            varies |= tw_mentions(operands[i].element, t->axes[axis]);
        for (int i = 0; i < count && !varies; i++)
            operands[i].shape.extents[axis] = 1;
    }
}

/* The node's result in a shape that repeats it. */
static tw_array spread(tw_triton *t, tw_node *node, const tw_shape *own, tw_dtype dtype, const tw_shape *shape) {
    return tw_computed(t, shape, tw_result_of(t, node, own, dtype).element);
}

static tw_array loaded(tw_triton *t, const tw_array parts[2], const tw_shape *shape) {
    tw_dtype dtype = parts[0].memory->dtype;
    tw_run run;
    bool is_run = tw_find_run(t, &parts[0], &parts[1], &run);
    tw_node *load = tw_add_node(t, TW_NODE_LOAD, 2, is_run ? (tw_array[]){run.pointers, run.mask} : parts);
    if (!is_run)
        return spread(t, load, &parts[0].shape, dtype, shape);
    tw_array whole = tw_result_of(t, load, &run.pointers.shape, dtype), rows = {parts[0].shape};
    rows.element = tw_select(t->ir, run.exists, tw_element_at(t, &whole, &run.position), tw_constant(t->ir, dtype, 0));
    return spread(t, tw_add_node(t, TW_NODE_MAP, 1, &rows), &rows.shape, dtype, shape);
}

tw_operand tw_triton_load(tw_triton *t, const tw_operand *in) {
    tw_array parts[3] = {pointers_of(t, in[0]), mask_of(t, in[1])};
    tw_dtype dtype = parts[0].memory->dtype;
    parts[2] =
        in[2].kind == TW_OPERAND_NONE ? tw_scalar_array(tw_constant(t->ir, dtype, 0)) : tw_array_as(t, in[2], dtype);
    tw_broadcast_all(t, 3, parts);
    tw_shape shape = parts[0].shape;
    drop_repeats(t, 2, parts);
    tw_array result = loaded(t, parts, &shape);
    if (!tw_is_zero(parts[2].element))
        result = tw_computed(t, &shape, tw_select(t->ir, parts[1].element, result.element, parts[2].element));
    return tw_give_array(t, result);
}

tw_operand tw_triton_store(tw_triton *t, const tw_operand *in) {
    tw_array parts[3] = {pointers_of(t, in[0]), mask_of(t, in[2])};
    parts[2] = tw_array_as(t, in[1], parts[0].memory->dtype);
    if (!parts[0].shape.rank && tw_lane_count(&parts[2].shape) > 1)
        TW_OBJECT(t, "a tile of shape %s cannot be stored through one pointer", tw_spell_shape(t, &parts[2].shape));
    tw_broadcast_all(t, 3, parts);
    drop_repeats(t, 3, parts);
    tw_run run;
    if (tw_find_run(t, &parts[0], &parts[1], &run))
        tw_add_node(t, TW_NODE_STORE, 3,
                    (tw_array[]){run.pointers, run.mask, {run.pointers.shape, tw_element_at(t, &parts[2], run.lane)}});
    else
        tw_add_node(t, TW_NODE_STORE, 3, parts);
    return TW_NOTHING;
}

static tw_stmt *folding(tw_triton *t, tw_op op, tw_operand combine, tw_dtype dtype) {
    tw_stmt *stmt = tw_new_stmt(t->ir, op, 0, 0, 0);
    stmt->fold.combine = tw_choice_of(t->builder, combine, tw_ops[op].attributes[0].values, "a combine");
    if (stmt->fold.combine >= TW_BIT_AND && stmt->fold.combine <= TW_BIT_XOR && tw_is_float(dtype))
        TW_OBJECT(t, "`%s` takes integers, and is given the unexpected type %s", combine.text,
                  tw_dtypes[dtype].long_name);
    return stmt;
}

tw_operand tw_triton_atomic(tw_triton *t, const tw_operand *in) {
    tw_array parts[4] = {pointers_of(t, in[1]), mask_of(t, in[4])};
    tw_dtype dtype = parts[0].memory->dtype;
    int count = in[3].kind == TW_OPERAND_NONE ? 3 : 4;
    for (int i = 2; i < count; i++)
        parts[i] = tw_array_as(t, in[i], dtype);
    tw_broadcast_all(t, count, parts);
    tw_stmt *stmt = folding(t, TW_ATOMIC, in[0], dtype);
    stmt->fold.ordered = tw_flag_of(t->builder, in[5], "an order");
    tw_node *node = tw_add_node(t, TW_NODE_ATOMIC, count, parts);
    node->stmt = stmt;
    return tw_give_array(t, spread(t, node, &parts[0].shape, dtype, &parts[0].shape));
}

/* ---- Tiles ---- */

tw_operand tw_triton_dot(tw_triton *t, const tw_operand *in) {
    tw_array parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = tw_numbers_of(t, in[i], "an operand of `dot`");
        if (parts[i].shape.rank != 2)
            TW_OBJECT(t, "`dot` takes matrices, not a tile of shape %s", tw_spell_shape(t, &parts[i].shape));
    }
    const int64_t *a = parts[0].shape.extents, *b = parts[1].shape.extents, *c = parts[2].shape.extents;
    if (a[1] != b[0] || c[0] != a[0] || c[1] != b[1])
        TW_OBJECT(t, "`dot` cannot multiply %s by %s into %s", tw_spell_shape(t, &parts[0].shape),
                  tw_spell_shape(t, &parts[1].shape), tw_spell_shape(t, &parts[2].shape));
    tw_dtype left = parts[0].element->dtype, right = parts[1].element->dtype, sum = parts[2].element->dtype;
    bool are_fp8 = tw_is_float(left) && tw_is_float(right) && tw_bytes(left) + tw_bytes(right) == 2;
    if ((left != right && !are_fp8) || left == TW_BOOL || tw_is_float(left) != tw_is_float(sum))
        TW_OBJECT(t, "`dot` cannot multiply %s by %s into %s\tGive both operands one type.", tw_dtypes[left].long_name,
                  tw_dtypes[right].long_name, tw_dtypes[sum].long_name);
    tw_node *dot = tw_add_node(t, TW_NODE_DOT, 3, parts);
    dot->stmt = tw_new_stmt(t->ir, TW_GEMM, 3, 1, 0);
    dot->stmt->gemm.hf32 = left == TW_F32 && in[3].integer ? TW_TF32 : TW_NO_HF32;
    return tw_give_array(t, tw_result_of(t, dot, &parts[2].shape, sum));
}

static tw_operand fold(tw_triton *t, tw_op op, const tw_operand *in, bool reverse) {
    tw_array array = tw_numbers_of(t, in[1], "what is reduced or scanned");
    tw_stmt *stmt = folding(t, op, in[0], array.element->dtype);
    int axis = (int)tw_number_of(t->builder, in[2], 0, array.shape.rank - 1, "the axis");
    if (array.shape.extents[axis] == 1)
        return tw_give_array(t, array);
    tw_node *node = tw_add_node(t, TW_NODE_FOLD, 1, &array);
    node->stmt = stmt;
    stmt->fold.axis = axis;
    stmt->fold.reverse = reverse;
    if (op == TW_REDUCE)
        array.shape.extents[axis] = 1;
    /* A total of narrow floats is rounded once. */
    tw_dtype dtype = array.element->dtype;
    bool is_widened = op == TW_REDUCE && stmt->fold.combine == TW_SUM && tw_is_narrow_float(dtype);
    tw_expr *result = spread(t, node, &array.shape, is_widened ? TW_F32 : dtype, &array.shape).element;
    return tw_give_array(t, tw_computed(t, &array.shape, tw_cast(t->ir, dtype, result)));
}

/* The axis stays, with an extent of 1. */
tw_operand tw_triton_reduce(tw_triton *t, const tw_operand *in) { return fold(t, TW_REDUCE, in, false); }

tw_operand tw_triton_scan(tw_triton *t, const tw_operand *in) {
    return fold(t, TW_SCAN, in, tw_flag_of(t->builder, in[3], "`reverse`"));
}

tw_operand tw_triton_insert(tw_triton *t, const tw_operand *in) {
    tw_array parts[2 + TW_MAX_RANK] = {tw_numbers_of(t, in[0], "a tile to insert into")};
    const tw_shape *whole = &parts[0].shape, *part = &parts[1].shape;
    parts[1] = tw_array_as(t, in[1], parts[0].element->dtype);
    if (part->rank != whole->rank || !whole->rank)
        TW_OBJECT(t, "a tile of shape %s cannot be a slice of %s", tw_spell_shape(t, part), tw_spell_shape(t, whole));
    const tw_operand *starts = tw_items_of(t->builder, in[2], whole->rank, whole->rank, "the offsets");
    const tw_operand *strides = tw_items_of(t->builder, in[3], whole->rank, whole->rank, "the strides");
    int64_t steps[TW_MAX_RANK];
    for (int axis = 0; axis < whole->rank; axis++) {
        tw_array given = tw_integers_of(t, starts[axis], "an offset");
        if (tw_lane_count(&given.shape) > 1)
            TW_OBJECT(t, "an offset must be a scalar");
        tw_expr *start = tw_cast(t->ir, TW_I32, given.element);
        steps[axis] = tw_number_of(t->builder, strides[axis], part->extents[axis] > 1, INT32_MAX, "a stride");
        int64_t first = start->op == TW_INT ? start->integer : 0;
        if (first < 0 || first + (part->extents[axis] - 1) * steps[axis] >= whole->extents[axis])
            TW_OBJECT(t, "on axis %d, a slice of shape %s from %" PRId64 " does not fit in %s", axis,
                      tw_spell_shape(t, part), first, tw_spell_shape(t, whole));
        parts[2 + axis] = tw_scalar_array(start);
    }
    if (tw_same_shape(whole, part))
        return tw_give_array(t, parts[1]);
    tw_node *node = tw_add_node(t, TW_NODE_INSERT, 2 + whole->rank, parts);
    for (int axis = 0; axis < whole->rank; axis++)
        node->strides[axis] = steps[axis];
    return tw_give_array(t, tw_result_of(t, node, whole, parts[0].element->dtype));
}

/* ---- Other effects, which each lane has for itself ---- */

static tw_stmt *add_effect(tw_triton *t, tw_op op, int count, tw_array *arguments, const char *text) {
    tw_broadcast_all(t, count, arguments);
    tw_node *node = tw_add_node(t, TW_NODE_EFFECT, count, arguments);
    node->stmt = tw_new_stmt(t->ir, op, 0, count, 0);
    node->stmt->text = text ? tw_format(t->ir->context, "%s", text) : NULL;
    return node->stmt;
}

tw_operand tw_triton_assert(tw_triton *t, const tw_operand *in) {
    add_effect(t, TW_ASSERT, 1, (tw_array[]){tw_array_as(t, in[0], TW_BOOL)},
               tw_text_of(t->builder, in[1], "a message"));
    return TW_NOTHING;
}

tw_operand tw_triton_print(tw_triton *t, const tw_operand *in) {
    const tw_operand *given = tw_items_of(t->builder, in[1], 0, MOST_PRINTED, "what is printed");
    tw_array values[MOST_PRINTED];
    for (int i = 0; i < in[1].count; i++)
        values[i] = tw_numbers_of(t, given[i], "what is printed");
    add_effect(t, TW_PRINT, in[1].count, values, tw_text_of(t->builder, in[0], "a format"));
    return TW_NOTHING;
}

tw_operand tw_triton_meet(tw_triton *t, const tw_operand *in) {
    int among = tw_choice_of(t->builder, in[0], tw_ops[TW_MEET].attributes[0].values, "those who meet");
    add_effect(t, TW_MEET, 0, NULL, NULL)->meet.among = among;
    return TW_NOTHING;
}
