/* Triton's rules for elementwise work. A literal takes the type of the tensor beside it unless it is of a higher kind
 * (bool, integer, float), integer division rounds toward zero, and a pointer is an offset within some memory. */
#include "triton/triton.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Where the address space starts for a pointer made from a number, as no tensor can start at zero. */
enum { FIRST_ADDRESS = 256, ADDRESS_BITS = 47 };

static const char *type_name(tw_dtype dtype) { return tw_dtypes[dtype].long_name; }

static bool is_literal(tw_operand operand) { return operand.kind != TW_OPERAND_TILE; }

tw_array tw_numbers_of(tw_triton *t, tw_operand operand, const char *what) {
    tw_array array = tw_array_of(t, operand);
    if (array.memory)
        TW_OBJECT(t, "%s cannot be a pointer\tLoad from it first.", what);
    return array;
}

tw_array tw_integers_of(tw_triton *t, tw_operand operand, const char *what) {
    tw_array array = tw_numbers_of(t, operand, what);
    tw_dtype dtype = array.element->dtype;
    if (tw_is_float(dtype))
        TW_OBJECT(t, "%s must be an integer, not a %s", what, type_name(dtype));
    array.element = tw_cast(t->ir, tw_bytes(dtype) == 8 || dtype == TW_U32 ? TW_I64 : TW_I32, array.element);
    return array;
}

/* A constant that is out of range goes to the nearest end, so that `other=-inf` suits a tile of integers too. */
static int64_t as_integer(double value, tw_dtype dtype) {
    if (dtype == TW_BOOL || isnan(value))
        return dtype == TW_BOOL && value != 0;
    if (dtype == TW_U64 && value >= 0x1p63)
        return value >= 0x1p64 ? -1 : (int64_t)(uint64_t)value;
    if (value <= (double)tw_integer_min(dtype))
        return tw_integer_min(dtype);
    return value >= (double)tw_integer_max(dtype) ? tw_integer_max(dtype) : (int64_t)value;
}

static tw_expr *converted(tw_ir *ir, tw_expr *value, tw_dtype dtype) {
    if (value->op == TW_FLOAT && !tw_is_float(dtype))
        return tw_integer(ir, dtype, as_integer(value->real, dtype));
    if (dtype == TW_BOOL && value->dtype != TW_BOOL)
        return tw_binary(ir, TW_NE, value, tw_constant(ir, value->dtype, 0));
    return tw_cast(ir, dtype, value);
}

static tw_array cast(tw_triton *t, tw_array array, tw_dtype dtype) {
    return array.element->dtype == dtype ? array : tw_computed(t, &array.shape, converted(t->ir, array.element, dtype));
}

tw_array tw_array_as(tw_triton *t, tw_operand operand, tw_dtype dtype) {
    if (operand.kind == TW_OPERAND_REAL)
        return cast(t, tw_scalar_array(tw_real(t->ir, TW_F64, operand.real)), dtype);
    return cast(t, tw_numbers_of(t, operand, "this value"), dtype);
}

/* ---- Pointers ---- */

static tw_allocation *memory_as(tw_triton *t, tw_allocation *original, tw_dtype dtype) {
    tw_ir *ir = t->ir;
    TW_EACH (known, t->memories)
        if ((*known)->original == original && (*known)->dtype == dtype)
            return *known;
    tw_allocation *memory = TW_NEW(ir->context, tw_allocation);
    int64_t bytes = tw_bytes(dtype);
    if (original) {
        *memory = *original;
        memory->index = bytes < tw_bytes(original->dtype) ? TW_I64 : original->index;
        tw_expr *size = tw_times(ir, tw_cast(ir, TW_I64, original->size), tw_bytes(original->dtype));
        memory->size = tw_cast(ir, memory->index, tw_over(ir, size, bytes));
    } else {
        tw_expr *size = tw_index(ir, (INT64_C(1) << ADDRESS_BITS) / bytes);
        *memory = (tw_allocation){.name = "memory", .argument = -1, .index = TW_I64, .size = size};
    }
    memory->dtype = dtype;
    TW_PUSH(ir->context, t->memories, memory);
    return memory;
}

static tw_expr *address_of(tw_triton *t, const tw_array *pointers) {
    tw_ir *ir = t->ir;
    tw_allocation *original = pointers->memory->original;
    if (original && !original->address) {
        original->address = tw_new_var(ir, tw_format(ir->context, "%s_address", original->name), TW_I64);
        tw_add_parameter(t, (tw_parameter){.var = original->address}, (tw_origin){original->argument, "address"});
    }
    tw_expr *offset = tw_times(ir, tw_cast(ir, TW_I64, pointers->element), tw_bytes(pointers->memory->dtype));
    return tw_add(ir, original ? tw_use(ir, original->address) : tw_index(ir, FIRST_ADDRESS), offset);
}

static tw_array pointers_at(tw_triton *t, const tw_shape *shape, tw_expr *address, tw_dtype dtype) {
    tw_expr *offset = tw_over(t->ir, tw_plus(t->ir, tw_cast(t->ir, TW_I64, address), -FIRST_ADDRESS), tw_bytes(dtype));
    return (tw_array){*shape, offset, memory_as(t, NULL, dtype)};
}

tw_array tw_as_absolute(tw_triton *t, tw_array pointers) {
    if (!pointers.memory->original)
        return pointers;
    return pointers_at(t, &pointers.shape, address_of(t, &pointers), pointers.memory->dtype);
}

static tw_array retyped(tw_triton *t, tw_array pointers, tw_dtype dtype) {
    tw_ir *ir = t->ir;
    tw_allocation *memory = memory_as(t, pointers.memory->original, dtype);
    int64_t from = tw_bytes(pointers.memory->dtype), to = tw_bytes(dtype);
    tw_expr *offset = from < to ? tw_over(ir, pointers.element, to / from)
                                : tw_times(ir, tw_cast(ir, memory->index, pointers.element), from / to);
    return (tw_array){pointers.shape, tw_cast(ir, memory->index, offset), memory};
}

static tw_operand move_pointers(tw_triton *t, tw_operator op, tw_operand pointers, tw_operand distance) {
    tw_array sides[] = {tw_array_of(t, pointers), tw_integers_of(t, distance, "what is added to a pointer")};
    tw_broadcast_all(t, 2, sides);
    tw_allocation *memory = sides[0].memory;
    tw_expr *offset = tw_binary(t->ir, op, sides[0].element, tw_cast(t->ir, memory->index, sides[1].element));
    /* An address stays one expression for as long as it can, so that it may be taken apart. */
    if (offset->size > TW_MAX_EXPR_DEPTH / 2)
        offset = tw_computed(t, &sides[0].shape, offset).element;
    return tw_give_array(t, (tw_array){sides[0].shape, offset, memory});
}

tw_operand tw_triton_cast(tw_triton *t, const tw_operand *in) {
    tw_array array = tw_array_of(t, in[0]);
    tw_dtype dtype = tw_dtype_of(t->builder, in[1]), from = array.element->dtype;
    bool to_pointer = tw_flag_of(t->builder, in[2], "a kind of type"),
         of_bits = tw_flag_of(t->builder, in[3], "`bitcast`");
    if (to_pointer && array.memory)
        return tw_give_array(t, retyped(t, array, dtype));
    if (to_pointer)
        return tw_give_array(t, pointers_at(t, &array.shape, tw_integers_of(t, in[0], "an address").element, dtype));
    if (array.memory && (tw_is_float(dtype) || (tw_bytes(dtype) != 8 && dtype != TW_BOOL)))
        TW_OBJECT(t, "a pointer cannot be converted to %s\tUse tl.int64.", type_name(dtype));
    if (array.memory)
        return tw_give_array(t, cast(t, tw_computed(t, &array.shape, address_of(t, &array)), dtype));
    if (!of_bits || from == dtype)
        return tw_give_array(t, cast(t, array, dtype));
    if (tw_bytes(from) != tw_bytes(dtype) || from == TW_BOOL || dtype == TW_BOOL)
        TW_OBJECT(t, "the bits of %s cannot be read as %s, which differs in size", type_name(from), type_name(dtype));
    bool is_plain = !tw_is_float(from) && !tw_is_float(dtype);
    return tw_give_array(t,
                         tw_computed(t, &array.shape, (is_plain ? tw_cast : tw_bitcast)(t->ir, dtype, array.element)));
}

/* ---- Promotion ---- */

static int kind_of(tw_dtype dtype) { return dtype == TW_BOOL ? 0 : tw_is_float(dtype) ? 2 : 1; }
static int bits_of(tw_dtype dtype) { return dtype == TW_BOOL ? 1 : 8 * tw_bytes(dtype); }

static tw_dtype promoted(tw_triton *t, tw_dtype a, tw_dtype b) {
    static const tw_dtype by_rank[] = {TW_F64, TW_F32, TW_F16};
    if (a == b)
        return a;
    for (int i = 0; i < TW_COUNT(by_rank); i++)
        if (a == by_rank[i] || b == by_rank[i])
            return by_rank[i];
    if (a == TW_BF16 || b == TW_BF16)
        return TW_F32;
    if (tw_is_float(a) != tw_is_float(b))
        TW_OBJECT(t, "%s and %s have no common type\tConvert one of them.", type_name(a), type_name(b));
    if (tw_is_float(a))
        return TW_F16;
    if (bits_of(a) != bits_of(b))
        return bits_of(a) > bits_of(b) ? a : b;
    return tw_is_signed(a) ? b : a;
}

static tw_dtype common_type(tw_triton *t, const tw_operand *in, bool literals_yield, bool divides) {
    tw_dtype types[2];
    for (int i = 0; i < 2; i++)
        types[i] = tw_numbers_of(t, in[i], "an operand of this operation").element->dtype;
    for (int i = 0; i < 2 && literals_yield; i++) {
        tw_dtype other = types[!i];
        if (!is_literal(in[i]) || is_literal(in[!i]) || kind_of(types[i]) > kind_of(other))
            continue;
        if (in[i].kind == TW_OPERAND_INTEGER && tw_is_integer(other) &&
            (in[i].integer < tw_integer_min(other) || in[i].integer > tw_integer_max(other)))
            TW_OBJECT(t, "%" PRId64 " does not fit the %s beside it\tConvert that to a wider type.", in[i].integer,
                      type_name(other));
        types[i] = other;
    }
    tw_dtype dtype = promoted(t, types[0], types[1]);
    if (divides && !tw_is_float(dtype) && tw_is_signed(types[0]) != tw_is_signed(types[1]))
        TW_OBJECT(t, "%s cannot be divided by %s, as only one is signed\tConvert one of them.", type_name(types[0]),
                  type_name(types[1]));
    return divides && tw_is_narrow_float(dtype) ? TW_F32 : dtype;
}

/* ---- Operators ---- */

static tw_operator operator_of(tw_triton *t, tw_operand operand, int arity) {
    const char *name = tw_text_of(t->builder, operand, "an operator");
    for (int op = TW_ADD; op < TW_OPERATOR_COUNT; op++)
        if (tw_operators[op].arity == arity && strcmp(tw_operators[op].name, name) == 0)
            return (tw_operator)op;
    TW_OBJECT(t, "no operator `%s` takes %d operands", name, arity);
}

/* Rounding down is easier to reason about, and is the same where nothing is negative. */
static tw_expr *truncating(tw_triton *t, tw_operator op, tw_expr *a, tw_expr *b) {
    if (tw_bounds(a).min >= 0 && tw_bounds(b).min >= 0)
        op = op == TW_TRUNC_DIV ? TW_FLOOR_DIV : TW_FLOOR_MOD;
    return tw_binary(t->ir, op, a, b);
}

static tw_expr *on_bools(tw_ir *ir, tw_operator op, tw_expr *a, tw_expr *b) {
    switch (op) {
    case TW_ADD:
    case TW_SUB:
    case TW_XOR: return tw_binary(ir, TW_XOR, a, b);
    case TW_MUL:
    case TW_MIN:
    case TW_AND: return tw_and(ir, a, b);
    case TW_MAX:
    case TW_OR: return tw_binary(ir, TW_OR, a, b);
    default: return converted(ir, tw_binary(ir, op, tw_cast(ir, TW_I32, a), tw_cast(ir, TW_I32, b)), TW_BOOL);
    }
}

static tw_expr *applied(tw_triton *t, tw_operator op, tw_expr *a, tw_expr *b) {
    tw_ir *ir = t->ir;
    if (op == TW_TRUNC_DIV || op == TW_TRUNC_MOD) {
        /* A lane that is masked off may hold zero, and dividing by it must not stop the kernel. */
        const tw_node *let = b->op == TW_VAR ? tw_maker_of(t, b) : NULL;
        bool is_data = b->reads_memory || (let && let->kind == TW_NODE_LET && !b->var->definition);
        if ((is_data || tw_has_lanes(t, b)) && tw_bounds(b).min <= 0)
            b = tw_select(ir, converted(ir, b, TW_BOOL), b, tw_constant(ir, b->dtype, 1));
        return a->dtype == TW_BOOL ? on_bools(ir, op, a, b) : truncating(t, op, a, b);
    }
    if (a->op == TW_FLOAT && b->op == TW_FLOAT && op >= TW_ADD && op <= TW_DIV) {
        double results[] = {a->real + b->real, a->real - b->real, a->real * b->real, a->real / b->real};
        return tw_real(ir, a->dtype, results[op - TW_ADD]);
    }
    return a->dtype == TW_BOOL ? on_bools(ir, op, a, b) : tw_binary(ir, op, a, b);
}

static tw_operand on_pointers(tw_triton *t, tw_operator op, const tw_operand *in) {
    tw_array sides[] = {tw_array_of(t, in[0]), tw_array_of(t, in[1])};
    if (!(sides[0].memory && sides[1].memory) && (op == TW_ADD || (op == TW_SUB && sides[0].memory)))
        return move_pointers(t, op, in[!sides[0].memory], in[!!sides[0].memory]);
    if (!tw_operators[op].compares)
        TW_OBJECT(t, "pointers take no `%s`\tOnly an integer can be added to one.", tw_operators[op].name);
    bool are_related = sides[0].memory == sides[1].memory;
    for (int i = 0; i < 2 && !are_related; i++)
        sides[i].element = sides[i].memory ? address_of(t, &sides[i]) : tw_integers_of(t, in[i], "an address").element;
    tw_broadcast_all(t, 2, sides);
    return tw_give_array(t, tw_computed(t, &sides[0].shape, tw_binary(t->ir, op, sides[0].element, sides[1].element)));
}

tw_operand tw_triton_binary(tw_triton *t, const tw_operand *in) {
    tw_operator op = operator_of(t, in[0], 2);
    const tw_operator_info *info = &tw_operators[op];
    if (tw_array_of(t, in[1]).memory || tw_array_of(t, in[2]).memory)
        return on_pointers(t, op, in + 1);
    bool chooses = op == TW_MIN || op == TW_MAX;
    tw_dtype dtype = common_type(t, in + 1, !info->compares && !chooses, op >= TW_DIV && op <= TW_TRUNC_MOD);
    if ((info->domain == TW_TAKES_FLOATS && !tw_is_float(dtype)) || (chooses && dtype == TW_BF16))
        dtype = TW_F32;
    if (tw_is_float(dtype) && (info->domain == TW_TAKES_INTEGERS || info->domain == TW_TAKES_BITS))
        TW_OBJECT(t, "`%s` takes integers, and is given the unexpected type %s",
                  op == TW_TRUNC_DIV ? "//"
                  : info->symbol     ? info->symbol
                                     : info->name,
                  type_name(dtype));
    /* A shift keeps the sign of what is shifted, even where the result's type has none. */
    bool keeps_sign = op == TW_SHIFT_RIGHT && !is_literal(in[1]) &&
                      tw_is_signed(tw_array_of(t, in[1]).element->dtype) && !tw_is_signed(dtype);
    tw_dtype working = keeps_sign ? (tw_dtype)(dtype - TW_U8 + TW_I8) : dtype;
    tw_array sides[] = {tw_array_as(t, in[1], working), tw_array_as(t, in[2], working)};
    tw_broadcast_all(t, 2, sides);
    tw_limit_axes(t, &sides[0].shape);
    tw_expr *result = applied(t, op, sides[0].element, sides[1].element);
    tw_limit_axes(t, NULL);
    return tw_give_array(t, tw_computed(t, &sides[0].shape, keeps_sign ? tw_cast(t->ir, dtype, result) : result));
}

tw_operand tw_triton_unary(tw_triton *t, const tw_operand *in) {
    tw_operator op = operator_of(t, in[0], 1);
    tw_array array = tw_numbers_of(t, in[1], "the operand of this operation");
    tw_dtype dtype = array.element->dtype;
    bool is_idle = (op >= TW_FLOOR && !tw_is_float(dtype)) || (op == TW_NEG && dtype == TW_BOOL) ||
                   (op == TW_ABS && !tw_is_float(dtype) && !tw_is_signed(dtype));
    if (is_idle)
        return tw_give_array(t, array);
    if (op == TW_NOT && tw_is_float(dtype))
        TW_OBJECT(t, "`~` takes integers, and is given the unexpected type %s", type_name(dtype));
    if (tw_operators[op].domain == TW_TAKES_FLOATS && !tw_is_float(dtype))
        TW_OBJECT(t, "`%s` does not take %s\tExpected dtype: a float, such as x.to(tl.float32) gives.",
                  tw_operators[op].name, type_name(dtype));
    return tw_give_array(t, tw_computed(t, &array.shape, tw_unary(t->ir, op, array.element)));
}

tw_operand tw_triton_select(tw_triton *t, const tw_operand *in) {
    tw_array parts[] = {tw_array_as(t, in[0], TW_BOOL), tw_array_of(t, in[1]), tw_array_of(t, in[2])};
    bool are_pointers = parts[1].memory && parts[2].memory && parts[1].memory->dtype == parts[2].memory->dtype;
    bool are_related = parts[1].memory == parts[2].memory;
    for (int i = 1; i < 3; i++)
        parts[i] = !are_pointers ? tw_array_as(t, in[i], common_type(t, in + 1, true, false))
                   : are_related ? parts[i]
                                 : tw_as_absolute(t, parts[i]);
    tw_broadcast_all(t, 3, parts);
    tw_expr *chosen = tw_select(t->ir, parts[0].element, parts[1].element, parts[2].element);
    tw_array result = tw_computed(t, &parts[0].shape, chosen);
    result.memory = parts[1].memory;
    return tw_give_array(t, result);
}
