/* Text to kernels and statements: the reverse of print.c. It checks only what it must in order to build the tree. */
#include "base/text.h"
#include "ir/parser.h"
#include "ir/text.h"

#include <limits.h>

/* ---- Small pieces ---- */

static void skip_newlines(tw_parser *p) {
    while (p->token->kind == TW_TOKEN_NEWLINE)
        p->token++;
}

static void end_line(tw_parser *p) {
    if (p->token->kind != TW_TOKEN_NEWLINE && !tw_token_is(p->token, "}"))
        tw_expected(p, "the end of the line");
    skip_newlines(p);
}

static void start_line(tw_parser *p) {
    if (!tw_parse_position(p))
        p->ir->here = (tw_position){p->file, p->token->line};
}

static const tw_token *parse_name(tw_parser *p) {
    if (!tw_token_is_name(p->token))
        tw_expected(p, "a name");
    return p->token++;
}

static int parse_choice(tw_parser *p, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (tw_accept(p, names[i]))
            return i;
    tw_text choices = {.context = p->ir->context};
    for (int i = 0; names[i]; i++)
        tw_appendf(&choices, "%s%s", !i ? "" : names[i + 1] ? ", " : " or ", names[i]);
    tw_expected(p, tw_string(&choices));
}

static bool accept_key(tw_parser *p, const char *key) {
    if (!tw_accept(p, key))
        return false;
    tw_expect(p, "=");
    return true;
}

static int parse_count(tw_parser *p) { return (int)tw_parse_integer(p, 0, INT_MAX); }

static bool parse_one_of(tw_parser *p, const tw_attribute_info *attributes, int *values, int count) {
    for (int i = 0; i < count; i++) {
        if (attributes[i].name && accept_key(p, attributes[i].name)) {
            values[i] = attributes[i].values ? parse_choice(p, attributes[i].values) : parse_count(p);
            return true;
        }
    }
    return false;
}

/* A variable that is about to be bound. */
typedef struct {
    const tw_token *name;
    tw_dtype dtype; /* TW_DTYPE_COUNT if none is written */
} declaration;

static bool at_declaration(const tw_parser *p) {
    return tw_token_is_name(p->token) && (tw_token_is(p->token + 1, "=") || tw_token_is(p->token + 1, ":"));
}

static declaration parse_declaration(tw_parser *p) {
    const tw_token *name = parse_name(p);
    return (declaration){name, tw_accept(p, ":") ? tw_parse_dtype(p) : TW_DTYPE_COUNT};
}

static tw_var *bind_var(tw_parser *p, declaration declared, tw_dtype implied) {
    tw_var *var = tw_new_var(p->ir, declared.name->text, declared.dtype == TW_DTYPE_COUNT ? implied : declared.dtype);
    tw_scope_bind(p->ir->context, &p->scope, (tw_binding){var->name, declared.name->number, .var = var});
    return var;
}

/* ---- Storage ---- */

static tw_digit parse_digit(tw_parser *p) {
    tw_digit digit = {.axis = tw_accept(p, "replica") ? TW_REPLICA : (int)tw_parse_integer(p, 0, TW_MAX_RANK - 1)};
    tw_expect(p, ":");
    digit.radix = tw_parse_integer(p, 1, INT32_MAX);
    tw_expect(p, "*");
    digit.weight = tw_parse_integer(p, 0, INT32_MAX);
    tw_expect(p, "->");
    digit.place = (tw_place)parse_choice(p, tw_place_names);
    tw_expect(p, "*");
    digit.stride = tw_parse_integer(p, 0, INT32_MAX);
    return digit;
}

static const tw_layout *parse_layout(tw_parser *p) {
    tw_layout *layout = TW_NEW(p->ir->context, tw_layout);
    tw_expect(p, "(");
    for (bool is_first = true; !tw_accept(p, ")"); is_first = false) {
        if (!is_first)
            tw_expect(p, ",");
        if (tw_accept(p, "swizzle")) {
            int *fields[] = {&layout->swizzle.bits, &layout->swizzle.base, &layout->swizzle.shift};
            for (int i = 0; i < TW_COUNT(fields); i++) {
                tw_expect(p, i ? "," : "(");
                *fields[i] = (int)tw_parse_integer(p, 0, 15);
            }
            tw_expect(p, ")");
        } else if (layout->count < TW_MAX_DIGITS) {
            layout->digits[layout->count++] = parse_digit(p);
        } else {
            TW_PARSE_FAIL(p, "a layout has at most %d digits", TW_MAX_DIGITS);
        }
    }
    return layout;
}

/* Returns how many there are. */
static int parse_per_axis(tw_parser *p, tw_expr *values[TW_MAX_RANK]) {
    tw_expect(p, "[");
    int count = 0;
    while (!tw_accept(p, "]")) {
        if (count)
            tw_expect(p, ",");
        if (count == TW_MAX_RANK)
            TW_PARSE_FAIL(p, "a buffer has at most %d axes", TW_MAX_RANK);
        values[count++] = tw_parse_expr(p, TW_BOOL);
    }
    return count;
}

static bool parse_buffer_attribute(tw_parser *p, tw_buffer *buffer) {
    if (buffer->space == TW_GLOBAL && accept_key(p, "strides")) {
        if (parse_per_axis(p, buffer->strides) != buffer->rank)
            TW_PARSE_FAIL(p, "%s has rank %d, and needs that many strides", buffer->name, buffer->rank);
    } else if (accept_key(p, "versions")) {
        buffer->versions = parse_count(p);
    } else if (accept_key(p, "wanted_versions")) {
        buffer->wanted_versions = parse_count(p);
    } else if (accept_key(p, "labels")) {
        buffer->labels = parse_count(p);
    } else if (accept_key(p, "alignment")) {
        buffer->alignment = parse_count(p);
    } else if (accept_key(p, "address")) {
        buffer->address = tw_parse_integer(p, 0, INT64_MAX / 2);
    } else if (accept_key(p, "layout")) {
        buffer->layout = parse_layout(p);
    } else if (tw_accept(p, "may_overlap")) {
        buffer->may_overlap = true;
    } else if (tw_accept(p, "hand_ordered")) {
        buffer->hand_ordered = true;
    } else if (tw_accept(p, "view")) {
        buffer->is_view = true;
    } else if (tw_accept(p, "everywhere")) {
        buffer->is_everywhere = true;
    } else if (tw_accept(p, "unchecked")) {
        buffer->unchecked = true;
    } else {
        return false;
    }
    return true;
}

static tw_buffer *parse_buffer(tw_parser *p, bool is_parameter) {
    const tw_token *name = parse_name(p);
    tw_expect(p, ":");
    tw_space space = is_parameter ? TW_GLOBAL : (tw_space)(1 + parse_choice(p, tw_space_names + 1));
    tw_dtype dtype = tw_parse_dtype(p);
    tw_expr *shape[TW_MAX_RANK];
    int rank = parse_per_axis(p, shape);
    tw_buffer *buffer = tw_new_buffer(p->ir, name->text, space, dtype, rank, NULL);
    for (int axis = 0; axis < rank; axis++) {
        if (!is_parameter && shape[axis]->op != TW_INT)
            TW_PARSE_FAIL(p, "%s is not global, so its shape must be constant", buffer->name);
        buffer->shape[axis] = shape[axis];
    }
    while (parse_buffer_attribute(p, buffer))
        continue;
    for (int axis = 0; axis < rank && is_parameter; axis++)
        if (!buffer->strides[axis])
            buffer->strides[axis] = tw_packed_stride(p->ir, buffer, axis);
    tw_scope_bind(p->ir->context, &p->scope, (tw_binding){buffer->name, name->number, .buffer = buffer});
    return buffer;
}

/* ---- Statements ---- */

static bool at_store(const tw_parser *p) {
    const tw_token *next = p->token + 1;
    return tw_token_is_name(p->token) && (tw_token_is(next, "[") || (tw_token_is(next, "{") && !next->follows_space));
}

static tw_stmt *parse_store(tw_parser *p) {
    tw_stmt *stmt = tw_new_stmt(p->ir, TW_STORE, 1, 1, 0);
    stmt->regions[0] = tw_parse_region(p);
    tw_expect(p, "=");
    stmt->args[0] = tw_parse_expr(p, tw_wanted_type(stmt));
    return stmt;
}

static tw_stmt *parse_alloc(tw_parser *p) {
    tw_position outer = p->ir->here;
    tw_parse_position(p);
    tw_buffer *buffer = parse_buffer(p, false);
    p->ir->here = outer;
    return tw_alloc(p->ir, buffer);
}

/* Whether another operand of a kind follows the `count` that have been read; if so, moves on to it. */
static bool next_operand(tw_parser *p, tw_arity arity, int count, bool *is_first) {
    if (count == arity.most || (count >= arity.least && !tw_token_is(p->token, ",")))
        return false;
    if (!*is_first)
        tw_expect(p, ",");
    *is_first = false;
    return true;
}

/* Whether the operand after the comma in hand is a tile, where a value could stand too. */
static bool is_before_tile(const tw_parser *p) {
    if (!tw_token_is(p->token, ","))
        return false;
    tw_parser ahead = *p;
    ahead.token++;
    const tw_binding *binding = tw_token_is_name(ahead.token) ? tw_find_name(&ahead) : NULL;
    return binding && binding->buffer && tw_parse_region(&ahead).extent;
}

static const char *parse_text(tw_parser *p) {
    if (p->token->kind != TW_TOKEN_STRING)
        tw_expected(p, "text in double quotes");
    return p->token++->text;
}

static void parse_operands(tw_parser *p, tw_stmt *stmt) {
    const tw_op_info *info = &tw_ops[stmt->op];
    stmt->text = info->has_text ? parse_text(p) : NULL;
    bool is_first = !info->has_text;
    bool is_ambiguous = info->args.most && info->regions.most > info->regions.least;
    while ((!is_ambiguous || stmt->region_count < info->regions.least || is_before_tile(p)) &&
           next_operand(p, info->regions, stmt->region_count, &is_first))
        stmt->regions[stmt->region_count++] = tw_parse_region(p);
    TW_LIST(tw_expr *) args = {0};
    while (next_operand(p, info->args, args.count, &is_first))
        TW_PUSH(p->ir->context, args, tw_parse_expr(p, tw_wanted_type(stmt)));
    stmt->args = args.items;
    stmt->arg_count = args.count;
}

/* Returns how many there are. */
static int parse_declarations(tw_parser *p, const tw_op_info *info, declaration declared[TW_MAX_RANK]) {
    bool is_bare =
        !info->regions.most && !info->args.most; /* then no `=` follows, and one that does is an attribute's */
    if (!info->vars.least &&
        !(info->vars.most && (is_bare ? tw_token_is_name(p->token) && !at_declaration(p) : at_declaration(p))))
        return 0;
    int count = 0;
    do
        declared[count++] = parse_declaration(p);
    while (count < info->vars.most && tw_accept(p, ","));
    if (info->regions.most || info->args.most)
        tw_expect(p, "=");
    return count;
}

static bool parse_attribute(tw_parser *p, tw_stmt *stmt) {
    if (parse_one_of(p, tw_ops[stmt->op].attributes, stmt->attributes, TW_MAX_ATTRIBUTES))
        return true;
    if (accept_key(p, "advice"))
        stmt->position.advice = (int)tw_parse_integer(p, 0, p->ir->advice.count);
    else if (accept_key(p, "layout"))
        stmt->layout = parse_layout(p);
    else if (tw_accept(p, "on"))
        stmt->engine = (tw_engine)parse_choice(p, tw_engine_names);
    else if (tw_accept(p, "if"))
        stmt->guard = tw_parse_expr(p, TW_BOOL);
    else
        return false;
    return true;
}

static tw_op parse_op(tw_parser *p) {
    if (at_store(p))
        return TW_STORE;
    for (int op = 0; op < TW_OP_COUNT; op++)
        if (op != TW_STORE && tw_accept(p, tw_ops[op].name))
            return (tw_op)op;
    tw_expected(p, "a statement");
}

static tw_stmt *parse_statement(tw_parser *p);

static tw_stmt *parse_body(tw_parser *p, const tw_binding *outer) {
    if (++p->block_depth > TW_MAX_NESTING)
        TW_PARSE_FAIL(p, "statements are nested more than %d deep", TW_MAX_NESTING);
    tw_expect(p, "{");
    tw_block block = {0};
    for (skip_newlines(p); !tw_accept(p, "}"); end_line(p)) {
        start_line(p);
        tw_emit(&block, parse_statement(p));
    }
    p->block_depth--;
    tw_scope_leave(&p->scope, outer);
    return block.first;
}

static tw_stmt *parse_statement(tw_parser *p) {
    tw_op op = parse_op(p);
    const tw_op_info *info = &tw_ops[op];
    declaration declared[TW_MAX_RANK];
    int var_count = parse_declarations(p, info, declared);
    tw_stmt *stmt;
    if (op == TW_STORE || op == TW_ALLOC) {
        stmt = op == TW_STORE ? parse_store(p) : parse_alloc(p);
    } else {
        stmt = tw_new_stmt(p->ir, op, 0, 0, var_count);
        parse_operands(p, stmt);
    }
    while (parse_attribute(p, stmt))
        continue;

    const tw_binding *outer = p->scope.newest;
    for (int i = 0; i < var_count; i++)
        stmt->vars[i] = bind_var(p, declared[i], tw_bound_type(stmt, i));
    if (info->bodies)
        stmt->body = parse_body(p, outer);
    if (info->bodies > 1 && tw_accept(p, "else"))
        stmt->otherwise = parse_body(p, outer);
    return stmt;
}

/* ---- Kernels ---- */

/* A shape may use a scalar that is declared after it, so the scalars are bound first, in a pass of their own. */
static void bind_scalars(tw_parser *p) {
    const tw_token *start = p->token;
    for (; p->token->kind != TW_TOKEN_END; p->token++) {
        bool starts_line = p->token == start || p->token[-1].kind == TW_TOKEN_NEWLINE;
        if (starts_line && !at_store(p) && (tw_accept(p, "scalar") || tw_accept(p, "size"))) {
            if (tw_find_name(p))
                TW_PARSE_FAIL(p, "there are two parameters named '%.80s'", p->token->text);
            bind_var(p, parse_declaration(p), TW_I32);
            p->token--;
        }
    }
    p->token = start;
}

static tw_parameter parse_scalar(tw_parser *p) {
    tw_parameter parameter = {.is_size = tw_token_is(p->token++, "size")};
    const tw_binding *binding = tw_find_name(p);
    if (!binding || !binding->var)
        TW_PARSE_FAIL(p, "a scalar parameter takes no position, and needs a name of its own");
    parameter.var = binding->var;
    parse_declaration(p);
    if (accept_key(p, "multiple"))
        parameter.multiple = parse_count(p);
    parameter.is_positive = tw_accept(p, "positive");
    parameter.is_natural = parameter.is_positive || tw_accept(p, "natural");
    return parameter;
}

static void parse_axes(tw_parser *p, tw_axis axes[3]) {
    int count = 0;
    do {
        bool is_named = at_declaration(p);
        declaration declared = is_named ? parse_declaration(p) : (declaration){0};
        if (is_named)
            tw_expect(p, "=");
        axes[count].extent = tw_parse_expr(p, TW_BOOL);
        axes[count].var = is_named ? bind_var(p, declared, TW_I32) : NULL;
    } while (++count < 3 && tw_accept(p, ","));
}

static void parse_advice(tw_parser *p) {
    tw_advice advice = {0};
    tw_parse_integer(p, p->ir->advice.count + 1, p->ir->advice.count + 1);
    while (parse_one_of(p, tw_advice_fields, advice.fields, TW_ADVICE_FIELDS))
        continue;
    TW_PUSH(p->ir->context, p->ir->advice, advice);
}

static void parse_conflict(tw_parser *p) {
    tw_conflict conflict = {0};
    while (parse_one_of(p, tw_conflict_fields, conflict.fields, TW_CONFLICT_FIELDS))
        continue;
    TW_PUSH(p->ir->context, p->ir->conflicts, conflict);
}

static bool parse_header_line(tw_parser *p) {
    tw_ir *ir = p->ir;
    if (at_store(p))
        return false;
    if (tw_accept(p, "tensor")) {
        TW_PUSH(ir->context, ir->parameters, (tw_parameter){.buffer = parse_buffer(p, true)});
    } else if (tw_token_is(p->token, "scalar") || tw_token_is(p->token, "size")) {
        TW_PUSH(ir->context, ir->parameters, parse_scalar(p));
    } else if (tw_token_is(p->token, "grid") || tw_token_is(p->token, "threads")) {
        ir->here = ir->position;
        parse_axes(p, tw_token_is(p->token++, "grid") ? ir->grid : ir->threads);
    } else if (tw_accept(p, "blocks")) {
        ir->block_count = bind_var(p, parse_declaration(p), TW_I32);
    } else if (tw_accept(p, "advice")) {
        parse_advice(p);
    } else if (tw_accept(p, "conflict")) {
        parse_conflict(p);
    } else if (tw_accept(p, "may_keep_nans")) {
        ir->may_keep_nans = true;
    } else if (tw_accept(p, "source")) {
        ir->source = parse_text(p);
    } else if (tw_accept(p, "order")) {
        ir->order = (tw_block_order)parse_choice(p, tw_order_names);
        ir->panel = accept_key(p, "panel") ? parse_count(p) : 0;
    } else {
        return false;
    }
    return true;
}

static void parse_version(tw_parser *p) {
    skip_newlines(p);
    if (!tw_accept(p, "tilewright"))
        TW_PARSE_FAIL(p, "this is not Tilewright's text IR\tits first line is \"tilewright %d\"", TW_TEXT_VERSION);
    int version = (int)tw_parse_integer(p, 1, INT_MAX);
    if (version > TW_TEXT_VERSION)
        TW_PARSE_FAIL(p, "the text is of version %d, and this release reads up to %d\tupgrade Tilewright", version,
                      TW_TEXT_VERSION);
    end_line(p);
}

tw_ir *tw_parse_ir(tw_context *context, const char *file, const char *text, size_t length) {
    tw_parser *p = TW_NEW(context, tw_parser);
    tw_ir *ir = p->ir = tw_new_ir(context, "");
    p->file = tw_format(context, "%s", file);
    p->token = tw_tokenise(context, p->file, text, length);
    parse_version(p);
    start_line(p);
    ir->position = ir->here;
    tw_expect(p, "kernel");
    ir->name = parse_name(p)->text;
    int advice = accept_key(p, "advice") ? parse_count(p) : 0;
    tw_expect(p, "{");
    bind_scalars(p);

    tw_block block = {0};
    for (skip_newlines(p); !tw_accept(p, "}"); end_line(p)) {
        start_line(p);
        if (block.first || !parse_header_line(p))
            tw_emit(&block, parse_statement(p));
    }
    if (advice > ir->advice.count)
        TW_PARSE_FAIL(p, "the kernel has no advice %d", advice);
    ir->position.advice = advice;
    ir->body = block.first;
    skip_newlines(p);
    if (p->token->kind != TW_TOKEN_END)
        tw_expected(p, "the end of the text");
    ir->here = ir->position;
    return ir;
}
