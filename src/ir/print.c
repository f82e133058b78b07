/* IR to text. Every statement has one shape, which tw_ops fills in:
 *
 *     op vars = "text", regions, args attribute=value layout=(...) on engine if guard { body } else { otherwise }
 *
 * Only alloc, which declares its buffer, and store, which is written as an assignment, are special. What syntax.h
 * gives as a default is left out. */
#include "base/text.h"
#include "ir/syntax.h"
#include "ir/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const tw_ir *ir;
    tw_ir *scratch; /* makes the defaults to compare with */
    tw_text text;
    bool with_positions;
    const char *file; /* the last one printed */
    tw_position here;
    tw_scope scope;
    uint64_t *var_suffixes, *buffer_suffixes; /* by id */
    int depth;
} printer;

static void put(printer *p, const char *text) { tw_append(&p->text, text); }

static void print_name(printer *p, const char *name, uint64_t suffix) {
    if (tw_is_plain_name(name)) {
        put(p, name);
    } else {
        put(p, "`");
        for (const char *at = name; *at; at++) {
            if ((unsigned char)*at < ' ')
                tw_appendf(&p->text, "\\u%04x", *at);
            else
                tw_appendf(&p->text, "%s%c", *at == '`' || *at == '\\' ? "\\" : "", *at);
        }
        put(p, "`");
    }
    if (suffix)
        tw_appendf(&p->text, ".%" PRIu64, suffix);
}

static void print_var(printer *p, const tw_var *var) { print_name(p, var->name, p->var_suffixes[var->id]); }
static void print_buffer(printer *p, const tw_buffer *buffer) {
    print_name(p, buffer->name, p->buffer_suffixes[buffer->id]);
}

static uint64_t claim(printer *p, const char *name) {
    const tw_binding *visible = tw_scope_find(&p->scope, name, NULL);
    uint64_t suffix = visible ? visible->suffix + 1 : 0;
    tw_scope_bind(p->ir->context, &p->scope, (tw_binding){name, suffix});
    return suffix;
}

static void print_typed_var(printer *p, const tw_var *var, tw_dtype implied) {
    print_var(p, var);
    if (var->dtype != implied)
        tw_appendf(&p->text, ": %s", tw_dtypes[var->dtype].name);
}

static void declare_var(printer *p, const tw_var *var, tw_dtype implied) {
    p->var_suffixes[var->id] = claim(p, var->name);
    print_typed_var(p, var, implied);
}

/* ---- Positions ---- */

static const char *file_of(tw_position position) { return position.file ? position.file : ""; }

static bool has_moved(const printer *p, tw_position position) {
    return p->with_positions && (position.line != p->here.line || strcmp(file_of(position), file_of(p->here)) != 0);
}

static void print_position(printer *p, tw_position position) {
    put(p, "@");
    if (strcmp(file_of(position), p->file) != 0) {
        p->file = file_of(position);
        tw_append_quoted(&p->text, p->file);
        put(p, ":");
    }
    tw_appendf(&p->text, "%d", position.line);
    p->here = position;
}

/* Positions stand in a margin. */
static void start_line(printer *p, const tw_position *position) {
    int indent = 4 * p->depth;
    if (p->with_positions) {
        size_t start = p->text.length;
        if (position)
            print_position(p, *position);
        size_t width = p->text.length - start;
        indent += width < 6 ? 6 - (int)width : 1;
    }
    tw_appendf(&p->text, "%*s", indent, "");
}

/* ---- Expressions ---- */

static void print_expr(printer *p, const tw_expr *expr, tw_dtype wanted, int precedence);

/* The fewest digits that read back as the same value. */
static void print_real(printer *p, tw_dtype dtype, double value) {
    put(p, signbit(value) && !isnan(value) ? "-" : "");
    value = fabs(value);
    if (!isfinite(value)) {
        put(p, isnan(value) ? "nan" : "inf");
        return;
    }
    char digits[32] = "";
    int least = value >= 1 && value < 1e9 ? (int)log10(value) + 1 : 1; /* 100.0 reads better than 1e+02 */
    for (int precision = least; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        char *comma = strchr(digits, ',');
        if (comma)
            *comma = '.';
        if (tw_round_float(dtype, tw_read_real(p->ir->context, digits)) == value)
            break;
    }
    put(p, digits);
    put(p, strpbrk(digits, ".e") ? "" : ".0");
}

static void print_type_unless(printer *p, tw_dtype dtype, tw_dtype implied) {
    if (dtype != implied)
        tw_appendf(&p->text, ":%s", tw_dtypes[dtype].name);
}

static void print_constant(printer *p, const tw_expr *expr, tw_dtype wanted) {
    if (expr->dtype == TW_BOOL) {
        put(p, expr->integer ? "true" : "false");
        return;
    }
    if (expr->op == TW_FLOAT)
        print_real(p, expr->dtype, expr->real);
    else if (expr->dtype == TW_U64)
        tw_appendf(&p->text, "%" PRIu64, (uint64_t)expr->integer);
    else
        tw_appendf(&p->text, "%" PRId64, expr->integer);
    print_type_unless(p, expr->dtype, tw_literal_type(expr->op == TW_FLOAT, wanted));
}

static void print_value(printer *p, const tw_expr *expr) { print_expr(p, expr, TW_BOOL, 0); }

static void print_list(printer *p, const char *open, tw_expr *const *items, int count, const char *close) {
    put(p, open);
    for (int i = 0; i < count; i++) {
        put(p, i ? ", " : "");
        print_value(p, items[i]);
    }
    put(p, close);
}

static void print_versioned(printer *p, const tw_buffer *buffer, tw_expr *const *indices) {
    print_buffer(p, buffer);
    if (buffer->versions > 1)
        print_list(p, "{", indices + buffer->rank, 1, "}");
}

static void print_element(printer *p, const tw_buffer *buffer, tw_expr *const *indices) {
    print_versioned(p, buffer, indices);
    print_list(p, "[", indices, buffer->rank, "]");
}

/* A bare number takes the type of the operand beside it. */
static tw_dtype type_beside(const tw_expr *other) {
    return other->op == TW_INT || other->op == TW_FLOAT ? TW_BOOL : other->dtype;
}

static void print_application(printer *p, const tw_expr *expr) {
    put(p, expr->op == TW_CAST ? tw_dtypes[expr->dtype].name : tw_operators[expr->op].name);
    int pair = expr->count - 2;
    for (int i = 0; i < expr->count; i++) {
        put(p, i ? ", " : "(");
        print_expr(p, expr->args[i], pair >= 0 && i >= pair ? type_beside(expr->args[2 * pair + 1 - i]) : TW_BOOL, 0);
    }
    put(p, ")");
    if (expr->op == TW_BITCAST)
        print_type_unless(p, expr->dtype, TW_I32);
}

static void print_infix(printer *p, const tw_expr *expr, int precedence) {
    const tw_operator_info *info = &tw_operators[expr->op];
    put(p, info->precedence < precedence ? "(" : "");
    print_expr(p, expr->args[0], type_beside(expr->args[1]), info->precedence);
    tw_appendf(&p->text, " %s ", info->symbol);
    print_expr(p, expr->args[1], type_beside(expr->args[0]), info->precedence + 1);
    put(p, info->precedence < precedence ? ")" : "");
}

static void print_expr(printer *p, const tw_expr *expr, tw_dtype wanted, int precedence) {
    /* Nothing is ever blamed on a constant or a variable. */
    if (expr->op > TW_VAR && has_moved(p, expr->position)) {
        tw_position outer = p->here;
        print_position(p, expr->position);
        put(p, "(");
        print_value(p, expr);
        put(p, ")");
        p->here = outer;
        return;
    }
    switch (expr->op) {
    case TW_INT:
    case TW_FLOAT: print_constant(p, expr, wanted); break;
    case TW_VAR: print_var(p, expr->var); break;
    case TW_LOAD:
    case TW_ADDRESS:
        put(p, expr->op == TW_ADDRESS ? "&" : "");
        print_element(p, expr->buffer, expr->args);
        break;
    case TW_PRIMITIVE:
        tw_append_quoted(&p->text, expr->name);
        if (expr->integer != 1)
            print_list(p, "(", expr->args, expr->count, ")");
        print_type_unless(p, expr->dtype, TW_I32);
        break;
    default:
        if (tw_operators[expr->op].symbol)
            print_infix(p, expr, precedence);
        else
            print_application(p, expr);
    }
}

/* ---- Storage ---- */

static bool has_valid(const tw_region *region, int axis) { return region->valid && region->valid[axis]; }

static void print_region(printer *p, const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    if (!region->extent) {
        print_element(p, buffer, region->start);
        return;
    }
    print_versioned(p, buffer, region->start);
    bool is_whole = true, has_range = false;
    for (int axis = 0; axis < buffer->rank; axis++)
        is_whole = is_whole && tw_is_constant(region->start[axis], 0) && !has_valid(region, axis) &&
                   tw_is_constant(buffer->shape[axis], region->extent[axis]);
    for (int axis = 0; axis < buffer->rank && !is_whole; axis++) {
        bool is_last = axis == buffer->rank - 1;
        put(p, axis ? ", " : "[");
        print_value(p, region->start[axis]);
        if (region->extent[axis] != 1 || has_valid(region, axis) || (is_last && !has_range)) {
            tw_appendf(&p->text, " +: %" PRId64, region->extent[axis]);
            has_range = true;
        }
        if (has_valid(region, axis))
            print_list(p, " valid ", &region->valid[axis], 1, "");
        put(p, is_last ? "]" : "");
    }
}

static void print_layout(printer *p, const tw_layout *layout) {
    if (!layout)
        return;
    put(p, " layout=(");
    for (int i = 0; i < layout->count; i++) {
        const tw_digit *digit = &layout->digits[i];
        put(p, i ? ", " : "");
        put(p, digit->axis == TW_REPLICA ? "replica" : tw_format(p->ir->context, "%d", digit->axis));
        tw_appendf(&p->text, ":%" PRId64 "*%" PRId64 " -> %s*%" PRId64, digit->radix, digit->weight,
                   tw_place_names[digit->place], digit->stride);
    }
    if (layout->swizzle.bits || layout->swizzle.base || layout->swizzle.shift)
        tw_appendf(&p->text, "%sswizzle(%d, %d, %d)", layout->count ? ", " : "", layout->swizzle.bits,
                   layout->swizzle.base, layout->swizzle.shift);
    put(p, ")");
}

static bool is_packed(printer *p, const tw_buffer *buffer) {
    for (int axis = 0; axis < buffer->rank; axis++)
        if (buffer->strides[axis] && !tw_same(buffer->strides[axis], tw_packed_stride(p->scratch, buffer, axis)))
            return false;
    return true;
}

static void declare_buffer(printer *p, const tw_buffer *buffer) {
    p->buffer_suffixes[buffer->id] = claim(p, buffer->name);
    print_buffer(p, buffer);
    put(p, ": ");
    if (buffer->space != TW_GLOBAL)
        tw_appendf(&p->text, "%s ", tw_space_names[buffer->space]);
    put(p, tw_dtypes[buffer->dtype].name);
    print_list(p, "[", buffer->shape, buffer->rank, "]");
    if (buffer->space == TW_GLOBAL && !is_packed(p, buffer))
        print_list(p, " strides=[", buffer->strides, buffer->rank, "]");
    if (buffer->versions > 1)
        tw_appendf(&p->text, " versions=%d", buffer->versions);
    if (buffer->alignment)
        tw_appendf(&p->text, " alignment=%d", buffer->alignment);
    if (buffer->address >= 0)
        tw_appendf(&p->text, " address=%" PRId64, buffer->address);
    if (buffer->wanted_versions)
        tw_appendf(&p->text, " wanted_versions=%d", buffer->wanted_versions);
    if (buffer->labels)
        tw_appendf(&p->text, " labels=%d", buffer->labels);
    put(p, buffer->may_overlap ? " may_overlap" : "");
    put(p, buffer->is_view ? " view" : "");
    put(p, buffer->is_everywhere ? " everywhere" : "");
    put(p, buffer->unchecked ? " unchecked" : "");
    put(p, buffer->hand_ordered ? " hand_ordered" : "");
    print_layout(p, buffer->layout);
}

/* ---- Statements ---- */

static void print_operands(printer *p, const tw_stmt *stmt) {
    const char *separator = " ";
    for (int i = 0; i < stmt->var_count; i++) {
        put(p, i ? ", " : " ");
        declare_var(p, stmt->vars[i], tw_bound_type(stmt, i));
        separator = " = ";
    }
    if (tw_ops[stmt->op].has_text) {
        put(p, separator);
        tw_append_quoted(&p->text, stmt->text ? stmt->text : "");
        separator = ", ";
    }
    for (int i = 0; i < stmt->region_count + stmt->arg_count; i++) {
        put(p, i ? ", " : separator);
        if (i < stmt->region_count)
            print_region(p, &stmt->regions[i]);
        else
            print_expr(p, stmt->args[i - stmt->region_count], tw_wanted_type(stmt), 0);
    }
}

static void print_head(printer *p, const tw_stmt *stmt) {
    if (stmt->op == TW_STORE) {
        print_region(p, &stmt->regions[0]);
        put(p, " = ");
        print_expr(p, stmt->args[0], tw_wanted_type(stmt), 0);
    } else if (stmt->op == TW_ALLOC) {
        const tw_buffer *buffer = stmt->regions[0].buffer;
        put(p, "alloc ");
        if (has_moved(p, buffer->position)) {
            print_position(p, buffer->position);
            put(p, " ");
        }
        declare_buffer(p, buffer);
        p->here = stmt->position;
    } else {
        put(p, tw_ops[stmt->op].name);
        print_operands(p, stmt);
    }
}

static void print_attributes(printer *p, const tw_attribute_info *attributes, const int *values, int count) {
    for (int i = 0; i < count; i++) {
        if (attributes[i].values && values[i])
            tw_appendf(&p->text, " %s=%s", attributes[i].name, attributes[i].values[values[i]]);
        else if (attributes[i].name && values[i])
            tw_appendf(&p->text, " %s=%d", attributes[i].name, values[i]);
    }
}

static void print_advice_of(printer *p, tw_position position) {
    if (position.advice)
        tw_appendf(&p->text, " advice=%d", position.advice);
}

static void print_tail(printer *p, const tw_stmt *stmt) {
    print_attributes(p, tw_ops[stmt->op].attributes, stmt->attributes, TW_MAX_ATTRIBUTES);
    print_advice_of(p, stmt->position);
    print_layout(p, stmt->layout);
    if (stmt->engine != TW_CONTROL)
        tw_appendf(&p->text, " on %s", tw_engine_names[stmt->engine]);
    if (stmt->guard)
        print_list(p, " if ", &stmt->guard, 1, "");
}

static void print_statements(printer *p, tw_stmt *block);

static void print_body(printer *p, tw_stmt *block, const tw_binding *outer) {
    put(p, " {\n");
    p->depth++;
    print_statements(p, block);
    p->depth--;
    start_line(p, NULL);
    put(p, "}");
    tw_scope_leave(&p->scope, outer);
}

static void print_statements(printer *p, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        const tw_binding *outer = p->scope.newest;
        start_line(p, &stmt->position);
        print_head(p, stmt);
        print_tail(p, stmt);
        if (tw_ops[stmt->op].bodies)
            print_body(p, stmt->body, outer);
        if (stmt->otherwise) {
            put(p, " else");
            print_body(p, stmt->otherwise, outer);
        }
        put(p, "\n");
    }
}

/* ---- Kernels ---- */

static void print_parameters(printer *p) {
    /* A shape may use a scalar that comes after it. */
    TW_EACH (parameter, p->ir->parameters)
        if (parameter->var)
            p->var_suffixes[parameter->var->id] = claim(p, parameter->var->name);
    TW_EACH (parameter, p->ir->parameters) {
        start_line(p, parameter->buffer ? &parameter->buffer->position : NULL);
        if (parameter->buffer) {
            put(p, "tensor ");
            declare_buffer(p, parameter->buffer);
        } else {
            put(p, parameter->is_size ? "size " : "scalar ");
            print_typed_var(p, parameter->var, TW_DTYPE_COUNT);
            if (parameter->multiple > 1)
                tw_appendf(&p->text, " multiple=%d", parameter->multiple);
            put(p, parameter->is_positive ? " positive" : parameter->is_natural ? " natural" : "");
        }
        put(p, "\n");
    }
    p->here = p->ir->position;
}

static void print_axes(printer *p, const char *keyword, const tw_axis axes[3]) {
    int count = 3;
    while (count && !axes[count - 1].var && (!axes[count - 1].extent || tw_is_constant(axes[count - 1].extent, 1)))
        count--;
    if (!count)
        return;
    start_line(p, NULL);
    put(p, keyword);
    for (int i = 0; i < count; i++) {
        put(p, i ? ", " : " ");
        if (axes[i].var) {
            declare_var(p, axes[i].var, TW_I32);
            put(p, " = ");
        }
        print_value(p, axes[i].extent ? axes[i].extent : tw_index(p->scratch, 1));
    }
    put(p, "\n");
}

static void print_advice(printer *p) {
    for (int i = 0; i < p->ir->advice.count; i++) {
        start_line(p, NULL);
        tw_appendf(&p->text, "advice %d", i + 1);
        print_attributes(p, tw_advice_fields, p->ir->advice.items[i].fields, TW_ADVICE_FIELDS);
        put(p, "\n");
    }
    TW_EACH (conflict, p->ir->conflicts) {
        start_line(p, NULL);
        put(p, "conflict");
        print_attributes(p, tw_conflict_fields, conflict->fields, TW_CONFLICT_FIELDS);
        put(p, "\n");
    }
}

static printer *new_printer(const tw_ir *ir, bool with_positions) {
    printer *p = TW_NEW(ir->context, printer);
    p->ir = ir;
    p->scratch = tw_new_ir(ir->context, "");
    p->text.context = ir->context;
    p->with_positions = with_positions;
    p->file = "";
    p->var_suffixes = TW_NEW_ARRAY(ir->context, uint64_t, ir->vars.count);
    p->buffer_suffixes = TW_NEW_ARRAY(ir->context, uint64_t, ir->buffers.count);
    return p;
}

const char *tw_print_ir(const tw_ir *ir, bool with_positions) {
    printer *p = new_printer(ir, with_positions);
    tw_appendf(&p->text, "tilewright %d\n", TW_TEXT_VERSION);
    start_line(p, &ir->position);
    put(p, "kernel ");
    print_name(p, ir->name, 0);
    print_advice_of(p, ir->position);
    put(p, " {\n");
    p->depth = 1;
    print_parameters(p);
    print_axes(p, "grid", ir->grid);
    print_axes(p, "threads", ir->threads);
    if (ir->block_count) {
        start_line(p, NULL);
        put(p, "blocks ");
        declare_var(p, ir->block_count, TW_I32);
        put(p, "\n");
    }
    if (ir->order != TW_ANY_ORDER || ir->panel) {
        start_line(p, NULL);
        tw_appendf(&p->text, "order %s panel=%d\n", tw_order_names[ir->order], ir->panel);
    }
    if (ir->may_keep_nans) {
        start_line(p, NULL);
        put(p, "may_keep_nans\n");
    }
    if (ir->source) {
        start_line(p, NULL);
        put(p, "source ");
        tw_append_quoted(&p->text, ir->source);
        put(p, "\n");
    }
    print_advice(p);
    print_statements(p, ir->body);
    put(p, "}\n");
    return tw_string(&p->text);
}

const char *tw_print_expr(const tw_ir *ir, const tw_expr *expr) {
    printer *p = new_printer(ir, false);
    print_value(p, expr);
    return tw_string(&p->text);
}
