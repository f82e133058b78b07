#include "emit/c_printer.h"

#include "analysis/index.h"
#include "base/integer.h"
#include "base/map.h"
#include "emit/names.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LIST = 80 };

typedef struct {
    tw_text text;
    TW_LIST(tw_position) lines;
    int indent;
} listing;

struct tw_printer {
    tw_compilation *compilation;
    tw_context *context;
    const tw_c_dialect *dialect;
    tw_names names;
    const char *entry, **var_names, **buffer_names, **counter_names;
    const char *appendix;
    listing out, functions;
    const tw_stmt *function; /* the one being printed */
    tw_position here;
    int depth, function_count;
};

static bool reserve_callee(tw_stmt *stmt, void *printer) {
    tw_names *names = &((tw_printer *)printer)->names;
    if (stmt->op == TW_CALL && strncmp(stmt->text, "tw_", strlen("tw_")) != 0)
        tw_reserve_name(names, stmt->text);
    return true;
}

tw_printer *tw_new_printer(tw_compilation *compilation, const tw_c_dialect *dialect) {
    tw_ir *ir = compilation->ir;
    tw_printer *p = TW_NEW(ir->context, tw_printer);
    *p = (tw_printer){.compilation = compilation,
                      .context = ir->context,
                      .dialect = dialect,
                      .names = {ir->context, dialect->is_reserved},
                      .var_names = TW_NEW_ARRAY(ir->context, const char *, ir->vars.count),
                      .counter_names = TW_NEW_ARRAY(ir->context, const char *, ir->vars.count),
                      .buffer_names = TW_NEW_ARRAY(ir->context, const char *, ir->buffers.count),
                      .appendix = "",
                      .out.text = {ir->context},
                      .functions.text = {ir->context},
                      .here = ir->position};
    tw_walk(compilation->chip->family == TW_FAMILY_CUDA ? ir->body : NULL, reserve_callee, p);
    p->entry = tw_take_name(&p->names, tw_format(ir->context, "%s_kernel", ir->name));
    return p;
}

const char *tw_c_var(tw_printer *p, const tw_var *var) {
    if (!p->var_names[var->id])
        p->var_names[var->id] = tw_take_name(&p->names, var->name);
    return p->var_names[var->id];
}

const char *tw_c_buffer(tw_printer *p, const tw_buffer *buffer) {
    if (!p->buffer_names[buffer->id])
        p->buffer_names[buffer->id] = tw_take_name(&p->names, buffer->name);
    return p->buffer_names[buffer->id];
}

const char *tw_c_entry(tw_printer *p) { return p->entry; }

const char *tw_c_type(tw_printer *p, tw_dtype dtype) {
    if (!p->dialect->type_names[dtype])
        tw_fail(p->context, p->here, "this chip has no %s\tuse another type", tw_dtypes[dtype].long_name);
    return p->dialect->type_names[dtype];
}

/* ---- Expressions ---- */

/* Between tw_operators' levels and above them. */
enum { ANYWHERE = 0, LOGICAL_OR = 1, LOGICAL_AND = 2, SUM = 9, UNARY = 11 };

static void print_expr(tw_printer *p, tw_text *out, const tw_expr *expr, int least);

/* A function with threads can call only functions that were declared for threads. */
static bool has_threads(const tw_printer *p) { return p->function && p->function->function.threads; }
static const char *helper_prefix(const tw_printer *p) { return has_threads(p) ? TW_THREAD_HELPER_PREFIX : "tw_"; }

static void print_real(tw_printer *p, tw_text *out, tw_dtype dtype, double value) {
    bool is_double = dtype == TW_F64;
    if (tw_is_narrow_float(dtype)) {
        tw_appendf(out, "%scast<%s>(", helper_prefix(p), tw_c_type(p, dtype));
        print_real(p, out, TW_F32, value);
        tw_append(out, ")");
    } else if (!isfinite(value)) {
        tw_appendf(out, "%sbitcast<%s>(0x%llx%s)", helper_prefix(p), tw_c_type(p, dtype),
                   (unsigned long long)tw_float_to_bits(dtype, value), is_double ? "ull" : "u");
    } else {
        char digits[32];
        for (int precision = 6; precision <= 17; precision++) {
            snprintf(digits, sizeof digits, "%.*g", precision, value);
            if (is_double ? strtod(digits, NULL) == value : strtof(digits, NULL) == (float)value)
                break;
        }
        char *comma = strchr(digits, ','); /* of the host program's locale */
        if (comma)
            *comma = '.';
        tw_appendf(out, "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0", is_double ? "" : "f");
    }
}

static void print_integer(tw_printer *p, tw_text *out, tw_dtype dtype, int64_t value) {
    if (dtype == TW_BOOL)
        tw_append(out, value ? "true" : "false");
    else if (dtype == TW_I32 && value > INT32_MIN)
        tw_appendf(out, "%lld", (long long)value);
    else if (dtype == TW_U64 || value == INT64_MIN)
        tw_appendf(out, "%s(%lluull)", tw_c_type(p, dtype), (unsigned long long)value);
    else
        tw_appendf(out, "%s(%lld)", tw_c_type(p, dtype), (long long)value);
}

static void print_call(tw_printer *p, tw_text *out, const char *name, int count, tw_expr *const *args) {
    tw_appendf(out, "%s(", name);
    for (int i = 0; i < count; i++) {
        tw_append(out, i ? ", " : "");
        print_expr(p, out, args[i], ANYWHERE);
    }
    tw_append(out, ")");
}

static bool is_in_registers(const tw_printer *p) { return p->function && !p->function->function.threads; }
static bool is_register(const tw_printer *p, const tw_buffer *buffer) {
    return is_in_registers(p) && buffer->space == TW_LOCAL && buffer->rank;
}

static void print_element(tw_printer *p, tw_text *out, const tw_buffer *buffer, tw_expr *const *offset) {
    tw_append(out, tw_c_buffer(p, buffer));
    if (buffer->rank && !is_register(p, buffer)) {
        tw_append(out, "[");
        print_expr(p, out, offset[0], ANYWHERE);
        tw_append(out, "]");
    }
}

typedef struct {
    const char *symbol;
    int precedence;
    int64_t right; /* if not negative, it replaces the second operand */
} infix;

static infix infix_of(const tw_expr *expr) {
    const tw_expr *b = expr->args[1];
    bool rounds_down = expr->op == TW_FLOOR_DIV || expr->op == TW_FLOOR_MOD;
    bool is_quotient = expr->op == TW_FLOOR_DIV || expr->op == TW_TRUNC_DIV;
    if (expr->dtype == TW_BOOL && (expr->op == TW_AND || expr->op == TW_OR))
        return expr->op == TW_AND ? (infix){"&&", LOGICAL_AND, -1} : (infix){"||", LOGICAL_OR, -1};
    if (rounds_down && b->op == TW_INT && tw_is_power_of_two(b->integer))
        return is_quotient ? (infix){">>", tw_operators[TW_SHIFT_RIGHT].precedence, tw_log2(b->integer)}
                           : (infix){"&", tw_operators[TW_AND].precedence, b->integer - 1};
    if (rounds_down && tw_is_signed(expr->dtype) && (tw_bounds(expr->args[0]).min < 0 || tw_bounds(b).min < 0))
        return (infix){0};
    if (rounds_down || expr->op == TW_TRUNC_DIV || expr->op == TW_TRUNC_MOD)
        return (infix){is_quotient ? "/" : "%", tw_operators[TW_MUL].precedence, -1};
    return (infix){tw_operators[expr->op].symbol, tw_operators[expr->op].precedence, -1};
}

static void print_infix(tw_printer *p, tw_text *out, const tw_expr *expr, infix form, int least) {
    /* C computes narrow integers in int, and leaves a signed product that overflows undefined. */
    bool is_narrow = tw_is_integer(expr->dtype) && tw_bytes(expr->dtype) < 4;
    bool wraps = expr->op == TW_MUL && (expr->dtype == TW_U16 || tw_may_wrap(expr));
    bool is_bitwise = form.precedence < SUM && form.precedence > LOGICAL_AND && !tw_operators[expr->op].compares;
    bool brackets = is_narrow || wraps || form.precedence < least;
    tw_appendf(out, "%s%s%s", is_narrow || wraps ? tw_c_type(p, expr->dtype) : "", brackets ? "(" : "",
               wraps ? "(uint32_t)" : "");
    /* Brackets wherever a reader would have to look the order up. */
    int inner = is_bitwise || wraps               ? UNARY
                : tw_operators[expr->op].compares ? SUM
                : form.precedence == LOGICAL_OR   ? LOGICAL_AND + 1
                                                  : form.precedence;
    print_expr(p, out, expr->args[0], inner);
    tw_appendf(out, " %s ", form.symbol);
    if (expr->args[1]->op == TW_INT && expr->args[1]->dtype == TW_I64 && form.right < 0 &&
        expr->args[1]->integer <= INT32_MAX)
        form.right = expr->args[1]->integer;
    if (form.right >= 0)
        tw_appendf(out, "%lld", (long long)form.right);
    else
        print_expr(p, out, expr->args[1], inner + (inner == form.precedence));
    tw_append(out, brackets ? ")" : "");
}

static void print_expr(tw_printer *p, tw_text *out, const tw_expr *expr, int least) {
    switch (expr->op) {
    case TW_INT: print_integer(p, out, expr->dtype, expr->integer); break;
    case TW_FLOAT: print_real(p, out, expr->dtype, expr->real); break;
    case TW_VAR: tw_append(out, tw_c_var(p, expr->var)); break;
    case TW_LOAD: print_element(p, out, expr->buffer, expr->args); break;
    case TW_ADDRESS:
        if (expr->count && tw_is_constant(expr->args[0], 0)) {
            tw_append(out, tw_c_buffer(p, expr->buffer));
        } else {
            tw_append(out, "&");
            print_element(p, out, expr->buffer, expr->args);
        }
        break;
    case TW_PRIMITIVE:
        if (expr->integer)
            tw_append(out, expr->name);
        else
            print_call(p, out, expr->name, expr->count, expr->args);
        break;
    case TW_CAST:
    case TW_BITCAST: {
        bool is_narrow = tw_is_narrow_float(expr->dtype) || tw_is_narrow_float(expr->args[0]->dtype);
        const char *name = tw_c_type(p, expr->dtype);
        if (expr->op == TW_BITCAST || is_narrow)
            name = tw_format(p->context, "%s%s<%s>", helper_prefix(p), tw_operators[expr->op].name, name);
        print_call(p, out, name, 1, expr->args);
        break;
    }
    case TW_SELECT:
        tw_append(out, least ? "(" : "");
        for (int i = 0; i < 3; i++) {
            tw_append(out, i == 0 ? "" : i == 1 ? " ? " : " : ");
            print_expr(p, out, expr->args[i], LOGICAL_OR);
        }
        tw_append(out, least ? ")" : "");
        break;
    case TW_NOT:
    case TW_NEG: {
        bool is_narrow = tw_is_integer(expr->dtype) && tw_bytes(expr->dtype) < 4;
        bool brackets = is_narrow || least > UNARY;
        tw_appendf(out, "%s%s%s", is_narrow ? tw_c_type(p, expr->dtype) : "", brackets ? "(" : "",
                   expr->op == TW_NEG       ? "-"
                   : expr->dtype == TW_BOOL ? "!"
                                            : "~");
        print_expr(p, out, expr->args[0], UNARY + 1);
        tw_append(out, brackets ? ")" : "");
        break;
    }
    default: {
        infix form = expr->count == 2 ? infix_of(expr) : (infix){0};
        if (form.symbol)
            print_infix(p, out, expr, form, least);
        else
            print_call(p, out, tw_format(p->context, "%s%s", helper_prefix(p), tw_operators[expr->op].name),
                       expr->count, expr->args);
    }
    }
}

static const char *expr_text(tw_printer *p, const tw_expr *expr) {
    tw_text out = {p->context};
    print_expr(p, &out, expr, ANYWHERE);
    return tw_string(&out);
}

/* ---- Statements ---- */

void tw_print_line(tw_printer *p, const char *format, ...) {
    va_list values;
    va_start(values, format);
    tw_text line = {p->context};
    tw_append_formatted(&line, format, values);
    va_end(values);
    p->out.indent -= tw_string(&line)[0] == '}';
    tw_appendf(&p->out.text, "%*s%s\n", line.length ? 4 * p->out.indent : 0, "", tw_string(&line));
    p->out.indent += line.length && line.bytes[line.length - 1] == '{';
    TW_PUSH(p->context, p->out.lines, p->here);
}

/* In the few conversions that every chip's printf has. */
static void print_printf(tw_printer *p, const tw_stmt *stmt) {
    tw_text format = {p->context}, values = {p->context};
    tw_expr *const *next = stmt->args;
    for (const char *at = stmt->text; *at; at++) {
        tw_append_bytes(&format, at, 1);
        if (*at != '%')
            continue;
        at++;
        tw_appendf(&format, *at == '%' ? "s" : *at == 'f' ? "f" : "ll%c", *at);
        tw_appendf(&values, ", %s", *at == '%' ? "\"%\"" : expr_text(p, *next++));
    }
    tw_print_line(p, "%sprintf(%s%s);", has_threads(p) ? TW_THREAD_HELPER_PREFIX : "",
                  tw_c_string(p->context, tw_string(&format)), tw_string(&values));
}

static bool declare_counter(tw_stmt *stmt, void *data) {
    tw_printer *p = data;
    if (stmt->op == TW_CLOCK) {
        const char *name = tw_take_name(&p->names, tw_format(p->context, "next_%s", stmt->vars[0]->name));
        p->counter_names[stmt->vars[0]->id] = name;
        tw_print_line(p, "int32_t %s = 0;", name);
    }
    return stmt->op != TW_STREAM;
}

static void print_binding(tw_printer *p, const tw_var *var, const char *value) {
    p->var_names[var->id] = NULL;
    tw_print_line(p, "const %s %s = %s;", tw_c_type(p, var->dtype), tw_c_var(p, var), value);
}

static void print_allocation(tw_printer *p, const tw_buffer *buffer) {
    p->buffer_names[buffer->id] = NULL;
    p->here = buffer->position;
    const char *type = tw_c_type(p, buffer->dtype), *prefix = p->dialect->local_prefix;
    if (!prefix && buffer->alignment)
        prefix = tw_format(p->context, "alignas(%d) ", buffer->alignment);
    if (buffer->space != TW_LOCAL)
        p->dialect->declare(p, buffer);
    else if (buffer->rank == 0)
        tw_print_line(p, "%s %s;", type, tw_c_buffer(p, buffer));
    else
        tw_print_line(p, "%s%s %s[%lld];", prefix ? prefix : "", type, tw_c_buffer(p, buffer),
                      (long long)tw_extent(buffer, 0));
}

static void print_for(tw_printer *p, tw_stmt *loop) {
    const tw_var *var = loop->vars[0];
    tw_text stop = {p->context};
    print_expr(p, &stop, loop->args[1], SUM);
    p->var_names[var->id] = NULL;
    const char *index = tw_c_var(p, var);
    if (loop->loop.unroll && p->dialect->unroll)
        tw_print_line(p, loop->loop.unroll == TW_KEEP_ROLLED ? "%s 1" : "%s", p->dialect->unroll);
    tw_print_line(p, "for (%s %s = %s; %s < %s; %s++) {", tw_c_type(p, is_in_registers(p) ? TW_U16 : var->dtype), index,
                  expr_text(p, loop->args[0]), index, tw_string(&stop), index);
}

static void print_compound(tw_printer *p, tw_stmt *stmt, const tw_stmt *previous) {
    int outer_names = p->names.taken.count;
    if (stmt->op == TW_FOR) {
        print_for(p, stmt);
    } else if (stmt->op == TW_STREAM) {
        const char *condition = p->dialect->stream_conditions[stmt->stream.role];
        if (!previous || previous->op != TW_STREAM)
            tw_print_line(p, "if %s {", condition);
        else
            tw_print_line(p, condition ? "} else if %s {" : "} else {", condition);
        tw_walk(stmt->body, declare_counter, p);
    } else {
        tw_print_line(p, "%s (%s) {", stmt->op == TW_IF ? "if" : "while", expr_text(p, stmt->args[0]));
    }
    tw_print_block(p, stmt->body);
    if (stmt->otherwise) {
        tw_print_line(p, "} else {");
        tw_print_block(p, stmt->otherwise);
    }
    if (stmt->op != TW_STREAM || !stmt->next || stmt->next->op != TW_STREAM)
        tw_print_line(p, "}");
    tw_release_names(&p->names, outer_names);
}

/* Any call, as of printf, makes ptxas run a kernel's wgmmas one at a time. */
static void note_printing(tw_printer *p, const tw_stmt *stmt) {
    if (p->compilation->program->has_wgmma)
        tw_note_fallback(p->compilation, stmt->position, "this can print, so the kernel's products do not overlap");
}

static void print_assert(tw_printer *p, const tw_stmt *stmt) {
    if (stmt->check.assumed) {
        tw_print_line(p, "__builtin_assume(%s);", expr_text(p, stmt->args[0]));
        return;
    }
    bool is_silent = stmt->check.is_implied && p->compilation->program->has_wgmma;
    if (!is_silent)
        note_printing(p, stmt);
    tw_print_line(p, "%s(%s, %s);", is_silent ? "tw_require" : "tw_assert", expr_text(p, stmt->args[0]),
                  tw_c_string(p->context, stmt->text));
}

static void print_simple(tw_printer *p, tw_stmt *stmt) {
    tw_text text = {p->context};
    switch (stmt->op) {
    case TW_ALLOC: print_allocation(p, stmt->regions[0].buffer); break;
    case TW_LET: print_binding(p, stmt->vars[0], expr_text(p, stmt->args[0])); break;
    case TW_STORE:
        print_element(p, &text, stmt->regions[0].buffer, stmt->regions[0].start);
        tw_print_line(p, "%s = %s;", tw_string(&text), expr_text(p, stmt->args[0]));
        break;
    case TW_ASSERT: print_assert(p, stmt); break;
    case TW_PRINT:
        note_printing(p, stmt);
        print_printf(p, stmt);
        break;
    case TW_CLOCK: {
        const char *counter = p->counter_names[stmt->vars[0]->id];
        print_binding(p, stmt->vars[0], counter);
        tw_print_line(p, "%s = %s == %d ? 0 : %s + 1;", counter, counter, stmt->clock.period - 1, counter);
        break;
    }
    case TW_CALL:
        print_call(p, &text, stmt->text, stmt->arg_count, stmt->args);
        if (stmt->var_count)
            print_binding(p, stmt->vars[0], tw_string(&text));
        else
            tw_print_line(p, "%s;", tw_string(&text));
        break;
    default:
        tw_fail_as(p->context, TW_ERROR_INTERNAL, stmt->position, "no instructions were chosen for this %s",
                   tw_ops[stmt->op].name);
    }
}

/* ---- Functions ---- */

/* Declares a run of registers of one type, and returns the last. */
static tw_stmt *print_registers(tw_printer *p, tw_stmt *alloc) {
    tw_text names = {p->context};
    tw_dtype dtype = alloc->regions[0].buffer->dtype;
    for (;; alloc = alloc->next) {
        tw_appendf(&names, "%s%s", names.length ? ", " : "", tw_c_buffer(p, alloc->regions[0].buffer));
        const tw_buffer *next = alloc->next && alloc->next->op == TW_ALLOC ? alloc->next->regions[0].buffer : NULL;
        if (!next || !is_register(p, next) || next->dtype != dtype || names.length > LONGEST_LIST)
            break;
    }
    tw_print_line(p, "%s%s %s;", p->dialect->register_prefix, tw_c_type(p, dtype), tw_string(&names));
    return alloc;
}

/* What a function takes from its caller, under the caller's names. */
typedef struct {
    tw_printer *p;
    tw_text parameters, arguments;
    tw_map vars, buffers; /* that it has already, by id */
} captures;

/* Whether the function lacked it until now. */
static bool acquire(captures *c, tw_map *known, int id) {
    size_t count = known->count;
    tw_map_at(c->p->context, known, (uint64_t)id, 1);
    return known->count > count;
}

static void capture(captures *c, const char *type, const char *name) {
    tw_appendf(&c->parameters, "%s%s%s", c->parameters.length ? ", " : "", type, name);
    tw_appendf(&c->arguments, "%s%s", c->arguments.length ? ", " : "", name);
}

static void capture_buffer(captures *c, const tw_buffer *buffer) {
    const char *type = tw_c_type(c->p, buffer->dtype);
    if (acquire(c, &c->buffers, buffer->id))
        capture(c,
                buffer->space == TW_LOCAL
                    ? tw_format(c->p->context, "%s ", type)
                    : tw_format(c->p->context, "%s %s *", c->p->dialect->qualifiers[buffer->space], type),
                tw_c_buffer(c->p, buffer));
}

static void capture_operand(tw_expr **operand, void *data) {
    captures *c = data;
    tw_expr *expr = *operand;
    if (expr->op == TW_LOAD || expr->op == TW_ADDRESS)
        capture_buffer(c, expr->buffer);
    if (expr->op == TW_VAR && acquire(c, &c->vars, expr->var->id))
        capture(c, tw_format(c->p->context, "%s ", tw_c_type(c->p, expr->dtype)), tw_c_var(c->p, expr->var));
    for (int i = 0; i < expr->count; i++)
        capture_operand(&expr->args[i], c);
}

static bool capture_stmt(tw_stmt *stmt, void *data) {
    captures *c = data;
    tw_each_operand(stmt, capture_operand, c);
    for (int i = 0; i < stmt->var_count; i++)
        acquire(c, &c->vars, stmt->vars[i]->id);
    if (stmt->op == TW_ALLOC)
        acquire(c, &c->buffers, stmt->regions[0].buffer->id);
    if (stmt->region_count)
        capture_buffer(c, stmt->regions[0].buffer);
    return true;
}

static void print_function(tw_printer *p, tw_stmt *function) {
    captures c = {p, {p->context}, {p->context}};
    tw_walk(function->body, capture_stmt, &c);
    const char *name = tw_format(p->context, "tw_vector_function_%d", ++p->function_count);
    p->dialect->call_function(p, function, name, tw_string(&c.arguments));
    listing caller = p->out;
    p->out = p->functions;
    p->function = function;
    p->dialect->open_function(p, function, name, tw_string(&c.parameters));
    tw_print_block(p, function->body);
    tw_print_line(p, "}");
    tw_print_line(p, "%s", "");
    p->function = NULL;
    p->functions = p->out;
    p->out = caller;
}

void tw_print_block(tw_printer *p, tw_stmt *block) {
    int outer_names = p->names.taken.count;
    if (p->depth++ == 0)
        tw_walk(block, declare_counter, p);
    for (tw_stmt *stmt = block, *previous = NULL; stmt; previous = stmt, stmt = stmt->next) {
        p->here = stmt->position;
        if (stmt->op == TW_FUNCTION)
            print_function(p, stmt);
        else if (stmt->op == TW_ALLOC && is_register(p, stmt->regions[0].buffer))
            stmt = print_registers(p, stmt);
        else if (tw_ops[stmt->op].bodies && stmt->op != TW_PARALLEL)
            print_compound(p, stmt, previous);
        else
            print_simple(p, stmt);
    }
    if (--p->depth)
        tw_release_names(&p->names, outer_names);
}

/* ---- The whole file ---- */

bool tw_printer_uses(const tw_printer *p, const char *name) {
    return tw_has_identifier(tw_string(&p->out.text), name) || tw_has_identifier(tw_string(&p->functions.text), name);
}

static bool is_needed(const tw_printer *p, const char *paragraph, const char *later, const char *rest) {
    const char *colon = strchr(paragraph, ':');
    if (strncmp(paragraph, "// ", 3) != 0 || !colon || memchr(paragraph, '\n', (size_t)(colon - paragraph)))
        return true;
    for (const char *name = paragraph + 3; name < colon;) {
        size_t length = strcspn(name, ",:");
        const char *word = tw_format(p->context, "%.*s", (int)length, name);
        if (tw_printer_uses(p, word) || tw_has_identifier(later, word) || tw_has_identifier(rest, word))
            return true;
        name += length + 2;
    }
    return false;
}

static const char *needed_paragraphs(const tw_printer *p, const char *prelude, const char *rest) {
    if (!*prelude)
        return "";
    const char *gap = strstr(prelude, "\n\n");
    const char *later = gap ? needed_paragraphs(p, gap + 2, rest) : "";
    int length = gap ? (int)(gap - prelude) + 1 : (int)strlen(prelude);
    return is_needed(p, prelude, later, rest)
               ? tw_format(p->context, "%.*s%s%s", length, prelude, *later ? "\n" : "", later)
               : later;
}

const char *tw_needed_prelude(const tw_printer *p, const char *prelude) {
    return needed_paragraphs(p, prelude, p->appendix);
}

const char *tw_add_appendix(tw_printer *p, const char *definitions, const char *text) {
    const char *needed = needed_paragraphs(p, definitions, text);
    return p->appendix = tw_format(p->context, "%s%s%s", needed, *needed ? "\n" : "", text);
}

void tw_finish_printing(tw_printer *p, const char *head) {
    tw_program *program = p->compilation->program;
    for (const char *at = strchr(head, '\n'); at; at = strchr(at + 1, '\n'))
        TW_PUSH(p->context, program->lines, p->compilation->ir->position);
    TW_EACH (line, p->functions.lines)
        TW_PUSH(p->context, program->lines, *line);
    TW_EACH (line, p->out.lines)
        TW_PUSH(p->context, program->lines, *line);
    program->source = tw_format(p->context, "%s%s%s", head, tw_string(&p->functions.text), tw_string(&p->out.text));
    program->entry = p->entry;
}
