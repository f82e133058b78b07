/* See passes.h. The test costs five vector instructions on the A2, so it is left out for an operand that cannot be NaN,
 * and for a reduction whose result cannot matter if one is (nans_absorbed.c). */
#include "ascend/nans.h"
#include "analysis/access.h"
#include "ascend/naming.h"
#include "ascend/passes.h"
#include "base/text.h"
#include "lower/passes.h"

#include <math.h>

enum { MOST_FOLLOWED = 32 };

typedef struct {
    tw_ir *ir;
    bool *buffers, *vars; /* by id: may hold a NaN */
    int buffer_count, var_count, followed;
    bool has_grown;
    TW_LIST(tw_stmt *) absorbed;
} finder;

static bool is_extreme(const tw_stmt *stmt) {
    return (stmt->op == TW_REDUCE || stmt->op == TW_SCAN || stmt->op == TW_ATOMIC) &&
           (stmt->fold.combine == TW_MAXIMUM || stmt->fold.combine == TW_MINIMUM) &&
           tw_is_float(stmt->regions[0].buffer->dtype);
}

/* ---- What may be NaN ---- */

static bool may_hold_nan(const finder *f, const tw_buffer *buffer) {
    return tw_is_float(buffer->dtype) &&
           (buffer->space == TW_GLOBAL || buffer->id >= f->buffer_count || f->buffers[buffer->id]);
}

static bool is_ordinary(const tw_expr *expr) { return expr->op == TW_FLOAT && isfinite(expr->real) && expr->real != 0; }

/* The innermost part that is NaN just when the whole is. */
static const tw_expr *source_of_nan(const tw_expr *expr) {
    tw_operator op = expr->op;
    if (op >= TW_ADD && op <= TW_DIV && (is_ordinary(expr->args[0]) || is_ordinary(expr->args[1])))
        return source_of_nan(expr->args[is_ordinary(expr->args[0])]);
    bool is_total =
        op == TW_CAST || op == TW_TANH || (op >= TW_NEG && op <= TW_EXP2) || (op >= TW_ERF && op <= TW_TRUNC);
    return is_total ? source_of_nan(expr->args[0]) : expr;
}

static bool may_be_nan(const finder *f, const tw_expr *expr) {
    if (!tw_is_float(expr->dtype) || !tw_is_float((expr = source_of_nan(expr))->dtype))
        return false;
    switch (expr->op) {
    case TW_FLOAT: return isnan(expr->real);
    case TW_VAR: return expr->var->id >= f->var_count || f->vars[expr->var->id];
    case TW_LOAD: return may_hold_nan(f, expr->buffer);
    case TW_SELECT: return may_be_nan(f, expr->args[1]) || may_be_nan(f, expr->args[2]);
    case TW_MIN:
    case TW_MAX: return may_be_nan(f, expr->args[0]) && may_be_nan(f, expr->args[1]);
    default: return true;
    }
}

static void mark(finder *f, bool *flag, bool may) {
    f->has_grown |= may && !*flag;
    *flag |= may;
}

static bool mark_results(tw_stmt *stmt, void *data) {
    finder *f = data;
    if (stmt->op == TW_LET || (stmt->op == TW_ATOMIC && stmt->var_count))
        mark(f, &f->vars[stmt->vars[0]->id], stmt->op == TW_ATOMIC || may_be_nan(f, stmt->args[0]));
    if (stmt->region_count && stmt->op != TW_ALLOC && !is_extreme(stmt))
        mark(f, &f->buffers[stmt->regions[0].buffer->id],
             stmt->op == TW_COPY ? may_hold_nan(f, stmt->regions[1].buffer)
                                 : (stmt->op != TW_STORE && stmt->op != TW_FILL) || may_be_nan(f, stmt->args[0]));
    return true;
}

static bool find_absorbed(tw_stmt *stmt, void *data) {
    finder *f = data;
    if (stmt->op == TW_REDUCE && is_extreme(stmt) && f->followed++ < MOST_FOLLOWED && tw_is_absorbed(f->ir, stmt))
        TW_PUSH(f->ir->context, f->absorbed, stmt);
    return true;
}

/* ---- Rewriting ---- */

static tw_expr *unless_nan(tw_ir *ir, tw_expr *value, tw_expr *otherwise) {
    return tw_select(ir, tw_binary(ir, TW_NE, value, value), otherwise, value);
}

static tw_expr *neutral(tw_ir *ir, const tw_stmt *fold, tw_expr *value) {
    return unless_nan(ir, value, tw_identity(ir, (tw_combine)fold->fold.combine, value->dtype));
}

static tw_expr *guard_operands(tw_namer *namer, const tw_expr *old, tw_expr *expr) {
    tw_ir *ir = namer->ir;
    if (expr->op != old->op || (expr->op != TW_MIN && expr->op != TW_MAX) ||
        tw_same(source_of_nan(old->args[0]), source_of_nan(old->args[1])))
        return expr;
    tw_expr *sides[2];
    bool is_doubtful[2];
    for (int i = 0; i < 2; i++) {
        is_doubtful[i] = may_be_nan(namer->data, old->args[i]);
        sides[i] = is_doubtful[i] ? tw_named(namer, "operand", expr->args[i]) : expr->args[i];
    }
    for (int i = 0; i < 2; i++) {
        tw_expr *other = sides[!i];
        if (is_doubtful[i] && !is_doubtful[!i] && other->op != TW_FLOAT)
            other = tw_identity(ir, expr->op == TW_MAX ? TW_MAXIMUM : TW_MINIMUM, expr->dtype);
        sides[i] = is_doubtful[i] ? unless_nan(ir, sides[i], other) : sides[i];
    }
    return tw_with_args(ir, expr, sides);
}

/* A copy of the region with the fold's neutral element in place of each NaN. */
static tw_stmt *cleaning(tw_ir *ir, const tw_stmt *fold, tw_region to, tw_region from) {
    tw_stmt *loop = tw_as_parallel(ir, tw_copy(ir, to, from));
    tw_stmt *store = loop->body->op == TW_IF ? loop->body->body : loop->body;
    store->args[0] = neutral(ir, fold, store->args[0]);
    return loop;
}

static bool is_among_absorbed(const finder *f, const tw_stmt *fold) {
    TW_EACH (absorbed, f->absorbed)
        if (*absorbed == fold)
            return true;
    return false;
}

static tw_stmt *pass_over(tw_ir *ir, tw_stmt *stmt, void *data) {
    finder *f = data;
    tw_block out = tw_rewrite_with_lets(ir, stmt, guard_operands, f);
    tw_region *to = &stmt->regions[0], *from = &stmt->regions[1];
    if (is_extreme(stmt) && stmt->op == TW_ATOMIC && may_be_nan(f, stmt->args[0]))
        stmt->args[0] = neutral(ir, stmt, stmt->args[0]);
    if (is_extreme(stmt) && stmt->op != TW_ATOMIC) {
        if (may_hold_nan(f, from->buffer) && !is_among_absorbed(f, stmt)) {
            const char *name = tw_format(ir->context, "%s_numbers", from->buffer->name);
            tw_dtype dtype = tw_bytes(from->buffer->dtype) > 1 ? from->buffer->dtype : TW_F16;
            tw_region numbers =
                tw_whole(ir, tw_declare(ir, name, TW_FRAGMENT, dtype, from->buffer->rank, from->extent));
            tw_emit(&out, cleaning(ir, stmt, numbers, *from));
            *from = tw_clone_region(ir, &numbers);
        }
        if (stmt->op == TW_REDUCE && stmt->fold.keep && may_hold_nan(f, to->buffer))
            tw_emit(&out, cleaning(ir, stmt, *to, *to));
    }
    tw_emit(&out, stmt);
    return out.first;
}

void tw_pass_over_nans(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (ir->may_keep_nans)
        return;
    finder f = {ir, TW_NEW_ARRAY(ir->context, bool, ir->buffers.count), TW_NEW_ARRAY(ir->context, bool, ir->vars.count),
                ir->buffers.count, ir->vars.count};
    TW_EACH (parameter, ir->parameters)
        if (parameter->var)
            f.vars[parameter->var->id] = true;
    do {
        f.has_grown = false;
        tw_walk(ir->body, mark_results, &f);
    } while (f.has_grown);
    tw_walk(ir->body, find_absorbed, &f);
    tw_expand_all(ir, &ir->body, pass_over, &f);
}
