/* TileLang's typing rules. The wider type wins, a float beats an integer, and at equal width unsigned beats signed.
 * Narrow integers are not promoted. A literal counts as an int32 (an int64 if it needs one) or a float32. */
#include "capture/builder.h"

#include <math.h>
#include <string.h>

tw_expr *tw_scalar_as(tw_builder *builder, tw_operand operand, tw_dtype dtype) {
    tw_ir *ir = builder->ir;
    if (operand.kind == TW_OPERAND_REAL && tw_is_float(dtype))
        return tw_real(ir, dtype, operand.real);
    if (operand.kind == TW_OPERAND_REAL && dtype == TW_BOOL)
        return tw_bool(ir, operand.real != 0);
    if (operand.kind == TW_OPERAND_REAL && fabs(operand.real) < 0x1p63 &&
        operand.real >= (double)tw_integer_min(dtype) && operand.real <= (double)tw_integer_max(dtype))
        return tw_integer(ir, dtype, (int64_t)operand.real);
    tw_expr *scalar =
        operand.kind == TW_OPERAND_REAL ? tw_real(ir, TW_F64, operand.real) : tw_scalar_of(builder, operand);
    if (dtype == TW_BOOL && scalar->dtype != TW_BOOL)
        return tw_binary(ir, TW_NE, scalar, tw_constant(ir, scalar->dtype, 0));
    return tw_cast(ir, dtype, scalar);
}

tw_expr *tw_index_of(tw_builder *builder, tw_operand operand, const char *what) {
    tw_expr *index = tw_scalar_of(builder, operand);
    if (tw_is_float(index->dtype))
        TW_REFUSE(builder, "%s must be an integer, not a %s\tDivide with //, or convert with T.cast.", what,
                  tw_dtypes[index->dtype].long_name);
    return tw_cast(builder->ir, tw_integer_max(index->dtype) > INT32_MAX ? TW_I64 : TW_I32, index);
}

static tw_dtype common_type(tw_builder *builder, tw_operand left, tw_operand right) {
    tw_dtype a = tw_scalar_of(builder, left)->dtype, b = tw_scalar_of(builder, right)->dtype;
    if (a == b || b == TW_BOOL)
        return a;
    if (a == TW_BOOL)
        return b;
    if (tw_is_float(a) != tw_is_float(b))
        return tw_is_float(a) ? a : b;
    if (tw_bytes(a) != tw_bytes(b))
        return tw_bytes(a) > tw_bytes(b) ? a : b;
    if (tw_is_float(a))
        return TW_F32; /* neither format holds the other */
    return tw_is_signed(a) ? b : a;
}

static tw_operator operator_of(tw_builder *builder, tw_operand operand, int arity) {
    const char *name = tw_text_of(builder, operand, "an operator");
    for (int op = TW_ADD; op < TW_OPERATOR_COUNT; op++)
        if (tw_operators[op].arity == arity && strcmp(tw_operators[op].name, name) == 0)
            return (tw_operator)op;
    TW_REFUSE(builder, "no operator \"%s\" takes %d operands", name, arity);
}

/* The type in which an operator works on operands of this one. */
static tw_dtype working_type(tw_builder *builder, tw_operator op, tw_dtype dtype) {
    const tw_operator_info *info = &tw_operators[op];
    if (info->domain == TW_TAKES_FLOATS)
        return tw_is_float(dtype) ? dtype : TW_F32;
    if (tw_is_float(dtype) && (info->domain == TW_TAKES_INTEGERS || info->domain == TW_TAKES_BITS))
        TW_REFUSE(builder, "`%s` takes integers, not %s\tConvert with T.cast, or take the bits with T.reinterpret.",
                  info->symbol ? info->symbol : info->name, tw_dtypes[dtype].long_name);
    return dtype == TW_BOOL && (info->domain == TW_TAKES_NUMBERS || info->domain == TW_TAKES_INTEGERS) ? TW_I32 : dtype;
}

tw_operand tw_build_unary(tw_builder *builder, const tw_operand *in) {
    tw_operator op = operator_of(builder, in[0], 1);
    tw_dtype dtype = tw_scalar_of(builder, in[1])->dtype;
    if (op >= TW_FLOOR && op <= TW_TRUNC && !tw_is_float(dtype))
        return in[1];
    tw_expr *a = tw_scalar_as(builder, in[1], working_type(builder, op, dtype));
    if (op == TW_NEG && a->op == TW_FLOAT)
        return tw_give_scalar(builder, tw_real(builder->ir, a->dtype, -a->real));
    return tw_give_scalar(builder, tw_unary(builder->ir, op, a));
}

/* a // b or a % b on floats, as Python has them. */
static tw_expr *divide_floats(tw_ir *ir, tw_operator op, tw_expr *a, tw_expr *b) {
    bool floors = op == TW_FLOOR_DIV || op == TW_FLOOR_MOD;
    tw_expr *quotient = tw_unary(ir, floors ? TW_FLOOR : TW_TRUNC, tw_binary(ir, TW_DIV, a, b));
    return op == TW_FLOOR_DIV || op == TW_TRUNC_DIV ? quotient : tw_sub(ir, a, tw_mul(ir, quotient, b));
}

tw_operand tw_build_binary(tw_builder *builder, const tw_operand *in) {
    tw_operator op = operator_of(builder, in[0], 2);
    tw_dtype dtype = common_type(builder, in[1], in[2]);
    bool divides = op >= TW_FLOOR_DIV && op <= TW_TRUNC_MOD;
    if (op == TW_DIV && !tw_is_float(dtype))
        TW_REFUSE(builder, "`/` on two integers is ambiguous\tUse // to round down, or convert one side to a float.");
    if (!(divides && tw_is_float(dtype)))
        dtype = working_type(builder, op, dtype);
    tw_expr *a = tw_scalar_as(builder, in[1], dtype), *b = tw_scalar_as(builder, in[2], dtype);
    if (divides && tw_is_float(dtype))
        return tw_give_scalar(builder, divide_floats(builder->ir, op, a, b));
    if (divides && tw_is_constant(b, 0))
        TW_REFUSE(builder, "this divides an integer by zero");
    return tw_give_scalar(builder, tw_binary(builder->ir, op, a, b));
}

tw_operand tw_build_select(tw_builder *builder, const tw_operand *in) {
    tw_expr *condition = tw_scalar_as(builder, in[0], TW_BOOL);
    tw_dtype dtype = common_type(builder, in[1], in[2]);
    tw_expr *then = tw_scalar_as(builder, in[1], dtype), *otherwise = tw_scalar_as(builder, in[2], dtype);
    return tw_give_scalar(builder, tw_select(builder->ir, condition, then, otherwise));
}

tw_operand tw_build_cast(tw_builder *builder, const tw_operand *in) {
    return tw_give_scalar(builder, tw_scalar_as(builder, in[1], tw_dtype_of(builder, in[0])));
}

tw_operand tw_build_bitcast(tw_builder *builder, const tw_operand *in) {
    tw_dtype dtype = tw_dtype_of(builder, in[0]);
    tw_expr *value = tw_scalar_of(builder, in[1]);
    if (tw_bytes(dtype) != tw_bytes(value->dtype) || dtype == TW_BOOL)
        TW_REFUSE(builder, "the bits of a %s cannot be read as a %s\tReinterpret as a number of the same width.",
                  tw_dtypes[value->dtype].long_name, tw_dtypes[dtype].long_name);
    return tw_give_scalar(builder, tw_bitcast(builder->ir, dtype, value));
}

tw_operand tw_build_extreme(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_dtype dtype = tw_dtype_of(builder, in[0]);
    bool largest = tw_flag_of(builder, in[1], "largest");
    if (!tw_is_float(dtype))
        return tw_give_scalar(builder, tw_identity(ir, largest ? TW_MINIMUM : TW_MAXIMUM, dtype));
    /* The 8-bit floats saturate; in the rest, the largest finite value comes just before infinity. */
    double end = tw_float_from_bits(dtype, tw_float_to_bits(dtype, INFINITY) - (tw_bytes(dtype) > 1));
    return tw_give_scalar(builder, tw_real(ir, dtype, largest ? end : -end));
}
