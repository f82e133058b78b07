/* Expressions become instructions. Those run on all lanes, since an idle lane does no harm, except for gathers and
 * integer divisions, which heed the branches and selects around them. */
#include "ascend/simd/coder.h"
#include "ascend/vector.h"
#include "base/text.h"

#include <math.h>

#define T(dtype) (1u << TW_##dtype)
#define SIGNED (T(I8) | T(I16) | T(I32))
#define INTEGERS (SIGNED | T(U8) | T(U16) | T(U32))
#define WORDS (INTEGERS & ~T(I8) & ~T(U8))
#define FLOATS (T(F16) | T(F32))
#define NUMBERS (INTEGERS | FLOATS | T(BF16))

/* The types that each operator has, with two registers and with a scalar for the second. */
static const struct {
    const char *name;
    unsigned types, with_scalar;
    const char *swapped; /* what it is called with its operands the other way round */
} instructions[TW_OPERATOR_COUNT] = {
    [TW_ADD] = {"add", NUMBERS, NUMBERS, "add"},
    [TW_SUB] = {"sub", NUMBERS},
    [TW_MUL] = {"mul", WORDS | FLOATS | T(BF16), WORDS | FLOATS, "mul"},
    [TW_DIV] = {"div", T(F32)}, /* this, exp, ln and sqrt would flush a half below 6.1e-5 to zero */
    [TW_TRUNC_DIV] = {"div", WORDS},
    [TW_MIN] = {"min", NUMBERS, INTEGERS | FLOATS, "min"},
    [TW_MAX] = {"max", NUMBERS, NUMBERS, "max"},
    [TW_AND] = {"and", INTEGERS | T(BOOL)},
    [TW_OR] = {"or", INTEGERS | T(BOOL)},
    [TW_XOR] = {"xor", INTEGERS | T(BOOL)},
    [TW_SHIFT_LEFT] = {"shiftleft", INTEGERS & ~SIGNED, INTEGERS & ~SIGNED}, /* a signed one keeps its sign */
    [TW_SHIFT_RIGHT] = {"shiftright", INTEGERS, INTEGERS},
    [TW_EQ] = {"eq", NUMBERS, NUMBERS, "eq"},
    [TW_NE] = {"ne", INTEGERS | FLOATS, NUMBERS, "ne"},
    [TW_LT] = {"lt", NUMBERS, NUMBERS, "gt"},
    [TW_LE] = {"le", NUMBERS, NUMBERS, "ge"},
    [TW_NOT] = {"not", INTEGERS | T(BOOL)},
    [TW_NEG] = {"neg", SIGNED | FLOATS},
    [TW_ABS] = {"abs", SIGNED | FLOATS},
    [TW_EXP] = {"exp", T(F32)},
    [TW_LOG] = {"ln", T(F32)},
    [TW_SQRT] = {"sqrt", T(F32)},
    [TW_FLOOR] = {"floor", FLOATS | T(BF16)},
    [TW_CEIL] = {"ceil", FLOATS | T(BF16)},
    [TW_ROUND] = {"rint", FLOATS | T(BF16)},
    [TW_TRUNC] = {"trunc", FLOATS | T(BF16)},
};

static const struct {
    tw_dtype from, to;
    const char *name;
} conversions[] = {
    {TW_F16, TW_F32, "asc_half2float"},      {TW_F32, TW_F16, "asc_float2half_rn"},
    {TW_BF16, TW_F32, "asc_bfloat162float"}, {TW_F32, TW_BF16, "asc_float2bfloat16_rn"},
    {TW_F8E4M3, TW_F32, "asc_e4m32float"},   {TW_F32, TW_F8E4M3, "asc_float2e4m3_rn_sat"},
    {TW_F8E5M2, TW_F32, "asc_e5m22float"},   {TW_F32, TW_F8E5M2, "asc_float2e5m2_rn_sat"},
    {TW_I32, TW_F32, "asc_int322float_rn"},  {TW_F32, TW_I32, "asc_float2int32_rz_sat"},
    {TW_I8, TW_I16, "asc_int82int16"},       {TW_U8, TW_U16, "asc_uint82uint16"},
    {TW_I8, TW_I32, "asc_int82int32"},       {TW_U8, TW_U32, "asc_uint82uint32"},
    {TW_I16, TW_I32, "asc_int162int32"},     {TW_U16, TW_U32, "asc_uint162uint32"},
};

/* ---- Scalars ---- */

static const tw_known_vector *find_bound(const tw_coder *c, const tw_expr *name) {
    for (int i = c->bound.count - 1; i >= 0; i--)
        if (tw_same(c->bound.items[i].expr, name))
            return &c->bound.items[i];
    return NULL;
}

static int level_in_nest(const tw_coder *c, const tw_expr *scalar) {
    int level = c->depth;
    while (level > TW_IN_BLOCK && !tw_mentions(scalar, c->levels[level].counter))
        level--;
    return level;
}

int tw_level_of(const tw_coder *c, const tw_expr *scalar) {
    int level = level_in_nest(c, scalar);
    return level > TW_IN_BLOCK || tw_varies_in(c->function, scalar) ? level : TW_IN_FUNCTION;
}

static bool is_callers(const tw_coder *c, const tw_expr *expr) {
    if (expr->op == TW_VAR)
        return expr->var != c->lane && !find_bound(c, expr) && tw_level_of(c, expr) == TW_IN_FUNCTION;
    if (expr->op == TW_LOAD && (expr->buffer->space != TW_LOCAL || find_bound(c, expr)))
        return false;
    for (int i = 0; i < expr->count; i++)
        if (!is_callers(c, expr->args[i]))
            return false;
    return tw_is_harmless_step(c->ir, expr);
}

bool tw_is_scalar(const tw_coder *c, const tw_expr *expr) {
    if (expr->op == TW_VAR && (expr->var == c->lane || find_bound(c, expr)))
        return false;
    if (is_callers(c, expr))
        return true;
    if ((expr->dtype != TW_I32 && expr->dtype != TW_BOOL) || expr->op == TW_LOAD || !tw_is_harmless_step(c->ir, expr))
        return false;
    /* For these the caller has helpers, which a function cannot call. */
    bool rounds_down = expr->op == TW_FLOOR_DIV || expr->op == TW_FLOOR_MOD;
    if (expr->op == TW_MIN || expr->op == TW_MAX || expr->op == TW_ABS || expr->op == TW_BITCAST ||
        (rounds_down && tw_bounds(expr->args[0]).min < 0))
        return false;
    for (int i = 0; i < expr->count; i++)
        if ((expr->args[i]->dtype != TW_I32 && expr->args[i]->dtype != TW_BOOL) || !tw_is_scalar(c, expr->args[i]))
            return false;
    return true;
}

tw_expr *tw_passed_scalar(tw_coder *c, tw_expr *expr) {
    tw_ir *ir = c->ir;
    bool is_literal = expr->op == TW_INT || (expr->op == TW_FLOAT && expr->dtype == TW_F32 && isfinite(expr->real));
    if (is_literal || expr->op == TW_VAR)
        return expr;
    if (is_callers(c, expr)) {
        TW_EACH_STMT (let, c->ahead.first)
            if (let->op == TW_LET && tw_same(let->args[0], expr))
                return tw_use(ir, let->vars[0]);
        tw_emit(&c->ahead,
                tw_let(ir, tw_new_var(ir, tw_is_float(expr->dtype) ? "scalar" : "offset", expr->dtype), expr));
        tw_learn(ir, c->ahead.last);
        return tw_use(ir, c->ahead.last->vars[0]);
    }
    tw_expr *args[3];
    for (int i = 0; i < expr->count; i++)
        args[i] = tw_passed_scalar(c, expr->args[i]);
    return tw_with_args(ir, expr, args);
}

static tw_vector broadcast(tw_coder *c, tw_expr *scalar) {
    tw_ir *ir = c->ir;
    tw_dtype dtype = scalar->dtype, bits = tw_unsigned_of(tw_bytes(dtype));
    if (dtype == TW_BOOL) {
        tw_expr *number = tw_name_of(c, broadcast(c, tw_cast(ir, tw_unsigned_of(c->slot), scalar)));
        return tw_vector_of(c, tw_binary(ir, TW_NE, number, tw_integer(ir, number->dtype, 0)));
    }
    if (scalar->op == TW_FLOAT && tw_is_narrow_float(dtype))
        scalar = tw_integer(ir, bits, (int64_t)tw_float_to_bits(dtype, scalar->real));
    return tw_viewed_as(tw_instruction(c, scalar->dtype, "asc_duplicate_scalar", 0, NULL, scalar, NULL), dtype);
}

/* ---- Names ---- */

void tw_bind(tw_coder *c, tw_expr *name, tw_vector value) {
    TW_PUSH(c->ir->context, c->bound, (tw_known_vector){name, value});
}

tw_expr *tw_name_of(tw_coder *c, tw_vector value) {
    TW_EACH (bound, c->bound)
        if (bound->expr->op == TW_VAR && bound->value.reg == value.reg && bound->value.dtype == value.dtype)
            return bound->expr;
    tw_expr *name = tw_use(c->ir, tw_new_var(c->ir, "v", value.dtype));
    tw_bind(c, name, value);
    return name;
}

static bool reads(const tw_expr *expr, const tw_buffer *buffer) {
    for (int i = 0; i < expr->count && expr->reads_memory; i++)
        if (reads(expr->args[i], buffer))
            return true;
    return expr->op == TW_LOAD && expr->buffer == buffer;
}

void tw_forget_loads(tw_coder *c, const tw_buffer *buffer) {
    int kept = 0;
    TW_EACH (known, c->known)
        if (!reads(known->expr, buffer))
            c->known.items[kept++] = *known;
    c->known.count = kept;
}

/* ---- Operators ---- */

/* The value of an expression that is only evaluated where `test` is as wanted. */
static tw_vector vector_where(tw_coder *c, tw_vector test, bool wanted, tw_expr *expr) {
    tw_expr *outer = c->condition, *name = tw_name_of(c, test);
    c->condition = tw_and(c->ir, outer, wanted ? name : tw_unary(c->ir, TW_NOT, name));
    tw_vector value = tw_vector_of(c, expr);
    c->condition = outer;
    return value;
}

static tw_vector choose(tw_coder *c, tw_expr *expr) {
    tw_vector test = tw_vector_of(c, expr->args[0]);
    tw_vector then = vector_where(c, test, true, expr->args[1]),
              otherwise = vector_where(c, test, false, expr->args[2]);
    return tw_instruction(c, expr->dtype, "asc_select", TW_VECTORS(then, otherwise), NULL, &test);
}

static bool convert(tw_coder *c, tw_expr *cast, tw_vector *result) {
    tw_dtype from = cast->args[0]->dtype, to = cast->dtype;
    if (tw_is_integer(from) && tw_is_integer(to) && tw_bytes(to) <= tw_bytes(from)) {
        *result = tw_viewed_as(tw_vector_of(c, cast->args[0]), to);
        return true;
    }
    for (int i = 0; i < TW_COUNT(conversions); i++) {
        tw_dtype made = conversions[i].to;
        if (conversions[i].from != from || (made != to && !(tw_is_integer(from) && tw_is_integer(made) &&
                                                            tw_is_integer(to) && tw_bytes(made) == tw_bytes(to))))
            continue;
        tw_vector all = tw_all_lanes(c), operand = tw_vector_of(c, cast->args[0]);
        *result = tw_viewed_as(tw_instruction(c, made, conversions[i].name, 1, &operand, NULL, &all), to);
        return true;
    }
    return false;
}

static bool operate(tw_coder *c, tw_expr *expr, tw_vector *result) {
    tw_context *context = c->ir->context;
    tw_operator op = expr->op;
    unsigned type = 1u << expr->args[0]->dtype;
    tw_vector operands[2], mask = tw_all_lanes(c);
    for (int side = 1; side >= 0 && instructions[op].with_scalar & type; side--) {
        const char *name = side ? instructions[op].name : instructions[op].swapped;
        if (!name || !tw_is_scalar(c, expr->args[side]))
            continue;
        operands[0] = tw_vector_of(c, expr->args[!side]);
        *result = tw_instruction(c, expr->dtype, tw_format(context, "asc_%s_scalar", name), 1, operands,
                                 expr->args[side], &mask);
        return true;
    }
    if (!(instructions[op].types & type))
        return false;
    const char *name = instructions[op].name;
    if (op == TW_EXP && expr->dtype == TW_F32 && expr->args[0]->op == TW_SUB) {
        name = "exp_sub";
        expr = expr->args[0];
    }
    operands[0] = tw_vector_of(c, expr->args[0]);
    if (expr->dtype == TW_BOOL && (op == TW_AND || op == TW_OR)) {
        /* The first operand is the mask, so that the second plays no part where that decides. */
        tw_vector second = vector_where(c, operands[0], op == TW_AND, expr->args[1]);
        *result = tw_instruction(c, TW_BOOL, op == TW_AND ? "asc_and" : "asc_select",
                                 TW_VECTORS(op == TW_AND ? second : operands[0], second), NULL, &operands[0]);
        return true;
    }
    if (expr->count > 1)
        operands[1] = tw_vector_of(c, expr->args[1]);
    if (op == TW_SHIFT_LEFT || op == TW_SHIFT_RIGHT)
        operands[1].dtype = tw_bytes(expr->dtype) == 1 ? TW_I8 : tw_bytes(expr->dtype) == 2 ? TW_I16 : TW_I32;
    if (!tw_is_harmless_step(c->ir, expr)) {
        mask = tw_active_lanes(c);
        mask.is_partial = true;
    }
    *result = tw_instruction(c, expr->dtype, tw_format(context, "asc_%s", name), expr->count, operands, NULL, &mask);
    return true;
}

void tw_update(tw_coder *c, tw_vector variable, tw_operator op, tw_vector operand) {
    if (!(instructions[op].types >> variable.dtype & 1))
        tw_refuse(c, "the Vector unit has no such reduction");
    tw_expr *reg = tw_operand_of(c, variable), *all = tw_operand_of(c, tw_all_lanes(c));
    TW_INSTRUCT(c, c->depth, tw_format(c->ir->context, "asc_%s", instructions[op].name), reg, reg,
                tw_operand_of(c, operand), all);
}

static tw_vector evaluate(tw_coder *c, tw_expr *expr) {
    tw_vector result;
    if (tw_is_scalar(c, expr))
        return broadcast(c, expr);
    if (tw_is_var(expr, c->lane))
        return tw_instruction(c, TW_I32, "asc_arange", 0, NULL, tw_index(c->ir, 0), NULL);
    if (expr->op == TW_LOAD)
        return tw_load_vector(c, expr);
    if (expr->op == TW_SELECT)
        return choose(c, expr);
    if (expr->op == TW_BITCAST)
        return tw_viewed_as(tw_vector_of(c, expr->args[0]), expr->dtype);
    if (expr->count && expr->op != TW_PRIMITIVE) {
        if (expr->op == TW_CAST ? convert(c, expr, &result) : operate(c, expr, &result))
            return result;
        tw_expr *restated = tw_restated(c->ir, expr);
        if (restated)
            return tw_vector_of(c, restated);
    }
    tw_refuse(c, tw_format(c->ir->context, "the Vector unit has no %s on %s", tw_operators[expr->op].name,
                           tw_dtypes[expr->count ? expr->args[0]->dtype : expr->dtype].long_name));
    return tw_new_vector(c, expr->dtype, 0);
}

tw_vector tw_vector_of(tw_coder *c, tw_expr *expr) {
    if (c->reason || tw_bytes(expr->dtype) > TW_WIDEST_SLOT)
        return tw_new_vector(c, expr->dtype, 0);
    const tw_known_vector *bound = expr->op == TW_VAR || expr->op == TW_LOAD ? find_bound(c, expr) : NULL;
    if (bound)
        return bound->value;
    TW_EACH (known, c->known)
        if (tw_same(known->expr, expr) && known->slot == c->slot &&
            (!known->condition || tw_same(known->condition, c->condition)))
            return known->value;
    tw_vector value = evaluate(c, expr);
    TW_PUSH(c->ir->context, c->known, (tw_known_vector){expr, value, c->slot, value.is_partial ? c->condition : NULL});
    return value;
}
