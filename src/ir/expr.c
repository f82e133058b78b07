#include "ir/expr.h"

#include "ir/stmt.h"

#include "base/integer.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

tw_var *tw_new_var(tw_ir *ir, const char *name, tw_dtype dtype) {
    tw_var *var = TW_NEW(ir->context, tw_var);
    *var = (tw_var){.id = ir->vars.count,
                    .name = tw_format(ir->context, "%s", name),
                    .dtype = dtype,
                    .min = -TW_INFINITE,
                    .max = TW_INFINITE,
                    .multiple = 1};
    TW_PUSH(ir->context, ir->vars, var);
    return var;
}

static uint32_t mix(uint32_t hash, uint64_t value) {
    return (uint32_t)(((value ^ hash) + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

/* `identity` stands for whatever the caller then stores beside the operands. */
static tw_expr *node(tw_ir *ir, tw_operator op, tw_dtype dtype, uint64_t identity, int count, tw_expr *const *args) {
    tw_expr *expr = tw_allocate(ir->context, 1, sizeof(tw_expr) + (size_t)count * sizeof(tw_expr *));
    expr->op = op;
    expr->dtype = dtype;
    expr->position = ir->here;
    expr->hash = mix(mix(op, dtype), identity);
    expr->reads_memory = op == TW_LOAD;
    expr->count = count;
    expr->size = 1;
    for (int i = 0; i < count; i++) {
        expr->args[i] = args[i];
        expr->hash = mix(expr->hash, args[i]->hash);
        expr->reads_memory |= args[i]->reads_memory;
        expr->size = (int)tw_smaller((int64_t)expr->size + args[i]->size, INT32_MAX);
        expr->depth = (int)tw_larger(expr->depth, args[i]->depth + 1);
    }
    if (expr->depth > TW_MAX_EXPR_DEPTH)
        tw_fail(ir->context, ir->here, "this expression nests more than %d deep\tgive names to parts of it",
                TW_MAX_EXPR_DEPTH);
    return expr;
}

tw_expr *tw_integer(tw_ir *ir, tw_dtype dtype, int64_t value) {
    value = tw_wrap_integer(dtype, value);
    tw_expr *expr = node(ir, TW_INT, dtype, (uint64_t)value, 0, NULL);
    expr->integer = value;
    return expr;
}

tw_expr *tw_real(tw_ir *ir, tw_dtype dtype, double value) {
    value = tw_round_float(dtype, value);
    uint64_t bits = tw_float_to_bits(TW_F64, value);
    tw_expr *expr = node(ir, TW_FLOAT, dtype, bits, 0, NULL);
    expr->real = value;
    return expr;
}

tw_expr *tw_constant(tw_ir *ir, tw_dtype dtype, int64_t value) {
    return tw_is_float(dtype) ? tw_real(ir, dtype, (double)value) : tw_integer(ir, dtype, value);
}

tw_expr *tw_index(tw_ir *ir, int64_t value) {
    return tw_integer(ir, value >= INT32_MIN && value <= INT32_MAX ? TW_I32 : TW_I64, value);
}

tw_expr *tw_bool(tw_ir *ir, bool value) { return tw_integer(ir, TW_BOOL, value); }

tw_expr *tw_use(tw_ir *ir, tw_var *var) {
    tw_expr *expr = node(ir, TW_VAR, var->dtype, (uint64_t)var->id, 0, NULL);
    expr->var = var;
    return expr;
}

static tw_expr *access(tw_ir *ir, tw_operator op, tw_buffer *buffer, int count, tw_expr *const *indices) {
    tw_expr *expr = node(ir, op, op == TW_LOAD ? buffer->dtype : TW_U64, (uint64_t)buffer->id, count, indices);
    expr->buffer = buffer;
    return expr;
}

tw_expr *tw_load(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices) {
    return access(ir, TW_LOAD, buffer, tw_index_count(buffer), indices);
}

tw_expr *tw_address(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices) {
    return access(ir, TW_ADDRESS, buffer, tw_index_count(buffer), indices);
}

tw_expr *tw_primitive(tw_ir *ir, tw_dtype dtype, const char *name, int count, tw_expr *const *args) {
    tw_expr *expr = node(ir, TW_PRIMITIVE, dtype, strlen(name), count, args);
    expr->name = name;
    return expr;
}

tw_expr *tw_symbol(tw_ir *ir, tw_dtype dtype, const char *name) {
    tw_expr *expr = tw_primitive(ir, dtype, name, 0, NULL);
    expr->integer = 1;
    return expr;
}

tw_expr *tw_cast(tw_ir *ir, tw_dtype dtype, tw_expr *value) {
    if (value->dtype == dtype)
        return value;
    /* A larger integer would be rounded twice on its way through a double. */
    bool is_exact = value->op == TW_INT && value->integer > -(INT64_C(1) << 53) && value->integer < INT64_C(1) << 53 &&
                    (value->dtype != TW_U64 || value->integer >= 0);
    if (value->op == TW_INT && (is_exact || !tw_is_float(dtype)))
        return tw_constant(ir, dtype, value->integer);
    if (value->op == TW_FLOAT && tw_is_float(dtype))
        return tw_real(ir, dtype, value->real);
    return node(ir, TW_CAST, dtype, 0, 1, &value);
}

tw_expr *tw_bitcast(tw_ir *ir, tw_dtype dtype, tw_expr *value) {
    return value->dtype == dtype ? value : node(ir, TW_BITCAST, dtype, 0, 1, &value);
}

static void widen_indices(tw_ir *ir, tw_expr **a, tw_expr **b) {
    if ((*a)->dtype == TW_I32 && (*b)->dtype == TW_I64)
        *a = tw_cast(ir, TW_I64, *a);
    if ((*a)->dtype == TW_I64 && (*b)->dtype == TW_I32)
        *b = tw_cast(ir, TW_I64, *b);
}

tw_expr *tw_select(tw_ir *ir, tw_expr *condition, tw_expr *then, tw_expr *otherwise) {
    widen_indices(ir, &then, &otherwise);
    if (condition->op == TW_INT)
        return condition->integer ? then : otherwise;
    return node(ir, TW_SELECT, then->dtype, 0, 3, (tw_expr *[]){condition, then, otherwise});
}

tw_expr *tw_unary(tw_ir *ir, tw_operator op, tw_expr *a) {
    if (a->op == TW_INT && op == TW_NOT)
        return tw_integer(ir, a->dtype, a->dtype == TW_BOOL ? !a->integer : ~a->integer);
    if (a->op == TW_INT && op == TW_NEG)
        return tw_integer(ir, a->dtype, (int64_t)(0 - (uint64_t)a->integer));
    if (a->op == TW_FLOAT && op == TW_NEG)
        return tw_real(ir, a->dtype, -a->real);
    if (a->op == TW_NOT && op == TW_NOT)
        return a->args[0];
    return node(ir, op, a->dtype, 0, 1, &a);
}

/* False for what is better left to run time: division by anything but a positive number, and overlong shifts. */
static bool fold(tw_operator op, tw_dtype dtype, int64_t a, int64_t b, int64_t *result) {
    if (dtype == TW_U64 && (a < 0 || b < 0))
        return false;
    bool shifts = b >= 0 && b < 8 * (int64_t)tw_bytes(dtype);
    switch (op) {
    case TW_ADD: *result = (int64_t)((uint64_t)a + (uint64_t)b); return true;
    case TW_SUB: *result = (int64_t)((uint64_t)a - (uint64_t)b); return true;
    case TW_MUL: *result = (int64_t)((uint64_t)a * (uint64_t)b); return true;
    case TW_FLOOR_DIV: *result = b > 0 ? tw_floor_quotient(a, b) : 0; return b > 0;
    case TW_FLOOR_MOD: *result = b > 0 ? tw_floor_remainder(a, b) : 0; return b > 0;
    case TW_TRUNC_DIV: *result = b > 0 ? a / b : 0; return b > 0;
    case TW_TRUNC_MOD: *result = b > 0 ? a % b : 0; return b > 0;
    case TW_MIN: *result = tw_smaller(a, b); return true;
    case TW_MAX: *result = tw_larger(a, b); return true;
    case TW_AND: *result = a & b; return true;
    case TW_OR: *result = a | b; return true;
    case TW_XOR: *result = a ^ b; return true;
    case TW_SHIFT_LEFT: *result = shifts ? (int64_t)((uint64_t)a << b) : 0; return shifts;
    case TW_SHIFT_RIGHT: *result = shifts ? a >> b : 0; return shifts;
    case TW_EQ: *result = a == b; return true;
    case TW_NE: *result = a != b; return true;
    case TW_LT: *result = a < b; return true;
    case TW_LE: *result = a <= b; return true;
    default: return false;
    }
}

/* What `other` combined with the constant comes to, where that needs no arithmetic; else NULL. */
static tw_expr *shortcut(tw_ir *ir, tw_operator op, tw_expr *other, tw_expr *constant, bool is_right) {
    int64_t value = constant->integer;
    bool is_bool = constant->dtype == TW_BOOL;
    switch (op) {
    case TW_ADD:
    case TW_XOR: return value == 0 ? other : NULL;
    case TW_SUB:
    case TW_SHIFT_LEFT:
    case TW_SHIFT_RIGHT: return is_right && value == 0 ? other : NULL;
    case TW_MUL: return value == 1 ? other : value == 0 ? constant : NULL;
    case TW_FLOOR_DIV:
    case TW_TRUNC_DIV: return is_right && value == 1 ? other : NULL;
    case TW_FLOOR_MOD:
    case TW_TRUNC_MOD: return is_right && value == 1 ? tw_integer(ir, other->dtype, 0) : NULL;
    case TW_AND: return value == 0 ? constant : is_bool ? other : NULL;
    case TW_OR: return value == 0 ? other : is_bool ? constant : NULL;
    default: return NULL;
    }
}

tw_expr *tw_binary(tw_ir *ir, tw_operator op, tw_expr *a, tw_expr *b) {
    widen_indices(ir, &a, &b);
    tw_dtype dtype = tw_operators[op].compares ? TW_BOOL : a->dtype;
    tw_expr *simple = NULL;
    int64_t value;
    if (a->dtype != b->dtype)
        ; /* left for the verifier to report */
    else if (a->op == TW_INT && b->op == TW_INT)
        simple = fold(op, a->dtype, a->integer, b->integer, &value) ? tw_integer(ir, dtype, value) : NULL;
    else if (a->op == TW_INT || b->op == TW_INT)
        simple = b->op == TW_INT ? shortcut(ir, op, a, b, true) : shortcut(ir, op, b, a, false);
    return simple ? simple : node(ir, op, dtype, 0, 2, (tw_expr *[]){a, b});
}

tw_expr *tw_with_args(tw_ir *ir, tw_expr *model, tw_expr *const *args) {
    if (model->count == 0 || !memcmp(model->args, args, (size_t)model->count * sizeof(tw_expr *)))
        return model;
    tw_position here = ir->here;
    ir->here = model->position;
    tw_expr *made;
    switch (model->op) {
    case TW_LOAD:
    case TW_ADDRESS: made = access(ir, model->op, model->buffer, model->count, args); break;
    case TW_PRIMITIVE: made = tw_primitive(ir, model->dtype, model->name, model->count, args); break;
    case TW_CAST: made = tw_cast(ir, model->dtype, args[0]); break;
    case TW_BITCAST: made = tw_bitcast(ir, model->dtype, args[0]); break;
    case TW_SELECT: made = tw_select(ir, args[0], args[1], args[2]); break;
    default: made = model->count == 1 ? tw_unary(ir, model->op, args[0]) : tw_binary(ir, model->op, args[0], args[1]);
    }
    ir->here = here;
    return made;
}

static tw_expr *with_constant(tw_ir *ir, tw_operator op, tw_expr *a, int64_t b) {
    return tw_binary(ir, op, a, a->dtype == TW_I32 ? tw_index(ir, b) : tw_integer(ir, a->dtype, b));
}

tw_expr *tw_plus(tw_ir *ir, tw_expr *a, int64_t b) {
    return b < 0 && b > INT64_MIN ? with_constant(ir, TW_SUB, a, -b) : with_constant(ir, TW_ADD, a, b);
}
tw_expr *tw_times(tw_ir *ir, tw_expr *a, int64_t b) { return with_constant(ir, TW_MUL, a, b); }
tw_expr *tw_over(tw_ir *ir, tw_expr *a, int64_t b) { return with_constant(ir, TW_FLOOR_DIV, a, b); }
tw_expr *tw_modulo(tw_ir *ir, tw_expr *a, int64_t b) { return with_constant(ir, TW_FLOOR_MOD, a, b); }
tw_expr *tw_below(tw_ir *ir, tw_expr *a, int64_t b) { return with_constant(ir, TW_LT, a, b); }
tw_expr *tw_equals(tw_ir *ir, tw_expr *a, int64_t b) { return with_constant(ir, TW_EQ, a, b); }

tw_expr *tw_identity(tw_ir *ir, tw_combine combine, tw_dtype dtype) {
    if (tw_is_float(dtype))
        return tw_real(ir, dtype, combine == TW_MAXIMUM ? -INFINITY : combine == TW_MINIMUM ? INFINITY : 0.0);
    if (combine == TW_BIT_AND || (combine == TW_MINIMUM && !tw_is_signed(dtype)))
        return tw_integer(ir, dtype, -1);
    return tw_integer(ir, dtype,
                      combine == TW_MAXIMUM   ? tw_integer_min(dtype)
                      : combine == TW_MINIMUM ? tw_integer_max(dtype)
                                              : 0);
}

tw_expr *tw_combined(tw_ir *ir, tw_combine combine, tw_expr *a, tw_expr *b) {
    static const tw_operator on_numbers[] = {TW_ADD, TW_MAX, TW_MIN, TW_AND, TW_OR, TW_XOR};
    static const tw_operator on_bools[] = {TW_OR, TW_OR, TW_AND, TW_AND, TW_OR, TW_XOR};
    return tw_binary(ir, (a->dtype == TW_BOOL ? on_bools : on_numbers)[combine], a, b);
}

bool tw_is_zero(const tw_expr *expr) {
    return tw_is_constant(expr, 0) || (expr->op == TW_FLOAT && expr->real == 0 && !signbit(expr->real));
}

bool tw_same(const tw_expr *a, const tw_expr *b) {
    if (a == b)
        return true;
    if (a->hash != b->hash || a->op != b->op || a->dtype != b->dtype || a->count != b->count ||
        a->integer != b->integer)
        return false;
    if (a->op == TW_FLOAT)
        return tw_float_to_bits(TW_F64, a->real) == tw_float_to_bits(TW_F64, b->real);
    if (a->op == TW_PRIMITIVE ? strcmp(a->name, b->name) != 0
        : a->op == TW_VAR     ? a->var != b->var
                              : a->buffer != b->buffer)
        return false;
    for (int i = 0; i < a->count; i++)
        if (!tw_same(a->args[i], b->args[i]))
            return false;
    return true;
}

bool tw_mentions(const tw_expr *expr, const tw_var *var) {
    for (int i = 0; i < expr->count; i++)
        if (tw_mentions(expr->args[i], var))
            return true;
    return tw_is_var(expr, var);
}

tw_expr *tw_rewrite(tw_ir *ir, tw_expr *expr, tw_rule *rule, void *data) {
    tw_expr *few[3];
    tw_expr **args = expr->count <= TW_COUNT(few) ? few : TW_NEW_ARRAY(ir->context, tw_expr *, expr->count);
    for (int i = 0; i < expr->count; i++)
        args[i] = tw_rewrite(ir, expr->args[i], rule, data);
    /* If the node folds to one of its operands, the rule has seen that one already. */
    tw_expr *rebuilt = tw_with_args(ir, expr, args);
    for (int i = 0; i < expr->count; i++)
        if (rebuilt == args[i])
            return rebuilt;
    return rule(ir, rebuilt, data);
}

tw_expr *tw_substitution_rule(tw_ir *ir, tw_expr *expr, void *substitution) {
    const tw_substitution *map = substitution;
    if (expr->op == TW_VAR)
        for (int i = 0; i < map->count; i++)
            if (expr->var == map->vars[i])
                return tw_cast(ir, expr->dtype, map->values[i]);
    return expr;
}

tw_expr *tw_substitute(tw_ir *ir, tw_expr *expr, tw_var *var, tw_expr *value) {
    return tw_rewrite(ir, expr, tw_substitution_rule, &(tw_substitution){1, &var, &value});
}
