/* Text to expressions and regions, by precedence climbing over tw_operators. A number written with no type stays
 * unsettled until the operand beside it, or its statement, says which type it has. */
#include "base/text.h"
#include "ir/parser.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* ---- The cursor ---- */

void tw_expected(const tw_parser *p, const char *what) {
    if (p->token->kind == TW_TOKEN_END || p->token->kind == TW_TOKEN_NEWLINE)
        TW_PARSE_FAIL(p, "expected %s before the end of the %s", what,
                      p->token->kind == TW_TOKEN_END ? "text" : "line");
    TW_PARSE_FAIL(p, "expected %s, not '%.80s'", what, p->token->text);
}

bool tw_token_is(const tw_token *token, const char *text) {
    return (token->kind == TW_TOKEN_WORD || token->kind == TW_TOKEN_SYMBOL) && strcmp(token->text, text) == 0;
}

bool tw_accept(tw_parser *p, const char *text) {
    bool found = tw_token_is(p->token, text);
    p->token += found;
    return found;
}

void tw_expect(tw_parser *p, const char *text) {
    if (!tw_accept(p, text))
        tw_expected(p, tw_format(p->ir->context, "'%s'", text));
}

const tw_binding *tw_find_name(const tw_parser *p) {
    return tw_token_is_name(p->token) ? tw_scope_find(&p->scope, p->token->text, &p->token->number) : NULL;
}

int64_t tw_parse_integer(tw_parser *p, int64_t least, int64_t most) {
    bool negative = tw_accept(p, "-");
    uint64_t magnitude = p->token->number;
    int64_t value = (int64_t)(negative ? -magnitude : magnitude);
    if (p->token->kind != TW_TOKEN_INTEGER || magnitude > INT64_MAX || value < least || value > most)
        tw_expected(p, tw_format(p->ir->context, "an integer from %" PRId64 " to %" PRId64, least, most));
    p->token++;
    return value;
}

static tw_dtype find_dtype(const tw_token *token) {
    int dtype = 0;
    while (dtype < TW_DTYPE_COUNT && !tw_token_is(token, tw_dtypes[dtype].name))
        dtype++;
    return (tw_dtype)dtype;
}

tw_dtype tw_parse_dtype(tw_parser *p) {
    if (find_dtype(p->token) == TW_DTYPE_COUNT)
        tw_expected(p, "a type such as i32 or f16");
    return find_dtype(p->token++);
}

bool tw_parse_position(tw_parser *p) {
    if (!tw_accept(p, "@"))
        return false;
    if (p->token->kind == TW_TOKEN_STRING) {
        p->user_file = *p->token->text ? p->token->text : NULL;
        p->token++;
        tw_expect(p, ":");
    }
    p->ir->here = (tw_position){p->user_file, (int)tw_parse_integer(p, 0, INT_MAX)};
    return true;
}

/* ---- Numbers ---- */

typedef struct {
    tw_expr *expr; /* NULL while it is unsettled */
    const tw_token *number;
    bool negative;
} operand;

static bool is_number(const tw_token *token) {
    return token->kind == TW_TOKEN_INTEGER || token->kind == TW_TOKEN_REAL || tw_token_is(token, "inf") ||
           tw_token_is(token, "nan");
}

static tw_expr *typed_number(tw_parser *p, operand value, tw_dtype dtype) {
    const tw_token *number = value.number;
    if (tw_is_float(dtype)) {
        double real = tw_token_is(number, "inf")   ? INFINITY
                      : tw_token_is(number, "nan") ? NAN
                                                   : tw_read_real(p->ir->context, number->text);
        return tw_real(p->ir, dtype, value.negative ? -real : real);
    }
    uint64_t largest = dtype == TW_U64 ? UINT64_MAX : (uint64_t)tw_integer_max(dtype);
    if (number->kind != TW_TOKEN_INTEGER ||
        number->number > (value.negative ? -(uint64_t)tw_integer_min(dtype) : largest))
        TW_PARSE_FAIL(p, "%s%.40s is not a value of %s\tgive it another type, as in 1:i64", value.negative ? "-" : "",
                      number->text, tw_dtypes[dtype].name);
    return tw_integer(p->ir, dtype, (int64_t)(value.negative ? -number->number : number->number));
}

static tw_expr *settle(tw_parser *p, operand value, tw_dtype wanted) {
    if (value.expr)
        return value.expr;
    return typed_number(p, value, tw_literal_type(value.number->kind != TW_TOKEN_INTEGER, wanted));
}

static void settle_pair(tw_parser *p, operand a, operand b, tw_expr *pair[2]) {
    pair[0] = settle(p, a, b.expr ? b.expr->dtype : TW_BOOL);
    pair[1] = settle(p, b, a.expr ? a.expr->dtype : TW_BOOL);
}

/* ---- Regions ---- */

static tw_expr *parse_value(tw_parser *p) { return tw_parse_expr(p, TW_BOOL); }

static void parse_axes(tw_parser *p, tw_region *region, int64_t *extent) {
    const tw_buffer *buffer = region->buffer;
    int axis = 0;
    for (; !tw_token_is(p->token, "]") && axis < buffer->rank; axis++) {
        if (axis)
            tw_expect(p, ",");
        region->start[axis] = parse_value(p);
        extent[axis] = 1;
        if (!tw_accept(p, "+:"))
            continue;
        region->extent = extent;
        extent[axis] = tw_parse_integer(p, 1, INT64_MAX);
        if (tw_accept(p, "valid")) {
            if (!region->valid)
                region->valid = TW_NEW_ARRAY(p->ir->context, tw_expr *, buffer->rank);
            region->valid[axis] = parse_value(p);
        }
    }
    if (axis < buffer->rank || tw_token_is(p->token, ",") || (!axis && !tw_token_is(p->token, "]")))
        TW_PARSE_FAIL(p, "%s has rank %d, and takes that many indices", buffer->name, buffer->rank);
    tw_expect(p, "]");
}

tw_region tw_parse_region(tw_parser *p) {
    const tw_binding *binding = tw_find_name(p);
    if (!binding || !binding->buffer)
        tw_expected(p, "the name of a buffer");
    p->token++;
    tw_buffer *buffer = binding->buffer;
    tw_region region = {buffer, TW_NEW_ARRAY(p->ir->context, tw_expr *, tw_index_count(buffer))};
    if (buffer->versions > 1) {
        tw_expect(p, "{");
        region.start[buffer->rank] = parse_value(p);
        tw_expect(p, "}");
    }
    int64_t *extent = TW_NEW_ARRAY(p->ir->context, int64_t, buffer->rank);
    if (tw_accept(p, "[")) {
        parse_axes(p, &region, extent);
        return region;
    }
    for (int axis = 0; axis < buffer->rank; axis++) {
        if (buffer->shape[axis]->op != TW_INT)
            TW_PARSE_FAIL(p, "%s has a run-time shape, so a region of it needs its extents written", buffer->name);
        region.start[axis] = tw_index(p->ir, 0);
        extent[axis] = buffer->shape[axis]->integer;
    }
    region.extent = extent;
    return region;
}

/* ---- Expressions ---- */

static operand parse_binary(tw_parser *p, int precedence);

static tw_dtype parse_type_suffix(tw_parser *p) { return tw_accept(p, ":") ? tw_parse_dtype(p) : TW_I32; }

static tw_expr *parse_access(tw_parser *p, tw_operator op) {
    tw_region element = tw_parse_region(p);
    if (element.extent)
        TW_PARSE_FAIL(p, "a value is one element of %s, not a tile\tgive one index for each axis, or [] for rank 0",
                      element.buffer->name);
    return (op == TW_LOAD ? tw_load : tw_address)(p->ir, element.buffer, element.start);
}

static tw_expr *parse_primitive(tw_parser *p) {
    const char *name = p->token++->text;
    if (!tw_accept(p, "("))
        return tw_symbol(p->ir, parse_type_suffix(p), name);
    TW_LIST(tw_expr *) args = {0};
    while (!tw_accept(p, ")")) {
        if (args.count)
            tw_expect(p, ",");
        TW_PUSH(p->ir->context, args, parse_value(p));
    }
    return tw_primitive(p->ir, parse_type_suffix(p), name, args.count, args.items);
}

static tw_operator find_function(const tw_parser *p) {
    for (int op = TW_BITCAST; op < TW_OPERATOR_COUNT; op++)
        if (tw_token_is(p->token, tw_operators[op].name))
            return (tw_operator)op;
    if (find_dtype(p->token) == TW_DTYPE_COUNT)
        TW_PARSE_FAIL(p, "unknown function '%.80s'", p->token->text);
    return TW_CAST;
}

static tw_expr *parse_application(tw_parser *p) {
    tw_operator op = find_function(p);
    tw_dtype dtype = find_dtype(p->token++);
    int arity = tw_operators[op].arity;
    operand operands[3] = {0};
    for (int i = 0; i < arity; i++) {
        tw_expect(p, i ? "," : "(");
        operands[i] = parse_binary(p, 0);
    }
    tw_expect(p, ")");
    if (arity == 1) {
        tw_expr *value = settle(p, operands[0], TW_BOOL);
        return op == TW_CAST      ? tw_cast(p->ir, dtype, value)
               : op == TW_BITCAST ? tw_bitcast(p->ir, parse_type_suffix(p), value)
                                  : tw_unary(p->ir, op, value);
    }
    tw_expr *pair[2];
    settle_pair(p, operands[arity - 2], operands[arity - 1], pair);
    return op == TW_SELECT ? tw_select(p->ir, settle(p, operands[0], TW_BOOL), pair[0], pair[1])
                           : tw_binary(p->ir, op, pair[0], pair[1]);
}

static tw_expr *parse_named(tw_parser *p) {
    if (tw_token_is(p->token, "true") || tw_token_is(p->token, "false"))
        return tw_bool(p->ir, tw_token_is(p->token++, "true"));
    if (tw_token_is(p->token + 1, "("))
        return parse_application(p);
    const tw_binding *binding = tw_find_name(p);
    if (!binding)
        TW_PARSE_FAIL(p, "unknown name '%.80s'", p->token->text);
    if (binding->buffer)
        return parse_access(p, TW_LOAD);
    p->token++;
    return tw_use(p->ir, binding->var);
}

static operand parse_primary(tw_parser *p) {
    bool negative = tw_accept(p, "-");
    if (is_number(p->token)) {
        operand value = {.number = p->token++, .negative = negative};
        if (tw_accept(p, ":"))
            value.expr = typed_number(p, value, tw_parse_dtype(p));
        return value;
    }
    if (negative)
        TW_PARSE_FAIL(p, "only a number may follow a minus sign\twrite neg(x)");
    if (tw_token_is_name(p->token))
        return (operand){parse_named(p)};
    if (p->token->kind == TW_TOKEN_STRING)
        return (operand){parse_primitive(p)};
    if (tw_accept(p, "&"))
        return (operand){parse_access(p, TW_ADDRESS)};

    tw_position outer = p->ir->here;
    tw_parse_position(p);
    if (!tw_accept(p, "("))
        tw_expected(p, "an expression");
    operand inner = parse_binary(p, 0);
    tw_expect(p, ")");
    p->ir->here = outer;
    return inner;
}

/* TW_INT if the token is none. */
static tw_operator find_infix(const tw_token *token) {
    for (int op = 0; op < TW_OPERATOR_COUNT && token->kind == TW_TOKEN_SYMBOL; op++)
        if (tw_operators[op].symbol && tw_token_is(token, tw_operators[op].symbol))
            return (tw_operator)op;
    return TW_INT;
}

static operand parse_binary(tw_parser *p, int precedence) {
    /* An operand and its parentheses are a level each. */
    if (++p->expr_depth > 2 * TW_MAX_EXPR_DEPTH)
        TW_PARSE_FAIL(p, "the expression is nested too deeply");
    operand left = parse_primary(p);
    for (;;) {
        tw_operator op = find_infix(p->token);
        if (op == TW_INT || tw_operators[op].precedence < precedence)
            break;
        p->token++;
        tw_expr *pair[2];
        settle_pair(p, left, parse_binary(p, tw_operators[op].precedence + 1), pair);
        left = (operand){tw_binary(p->ir, op, pair[0], pair[1])};
    }
    p->expr_depth--;
    return left;
}

tw_expr *tw_parse_expr(tw_parser *p, tw_dtype wanted) { return settle(p, parse_binary(p, 0), wanted); }
