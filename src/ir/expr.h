/* Making and inspecting expressions. Constructors fold integer constants and identities such as x * 1. They do not
 * promote types, except that an i32 beside an i64 is widened, so that index arithmetic can mix the two. */
#ifndef TW_IR_EXPR_H
#define TW_IR_EXPR_H

#include "ir/ir.h"

/* Deeper expressions are refused, which bounds every recursion over them. */
enum { TW_MAX_EXPR_DEPTH = 2000 };

tw_var *tw_new_var(tw_ir *ir, const char *name, tw_dtype dtype);

tw_expr *tw_integer(tw_ir *ir, tw_dtype dtype, int64_t value);
tw_expr *tw_real(tw_ir *ir, tw_dtype dtype, double value);
/* `value` in any type. */
tw_expr *tw_constant(tw_ir *ir, tw_dtype dtype, int64_t value);
/* An i32, or an i64 if it needs one. */
tw_expr *tw_index(tw_ir *ir, int64_t value);
tw_expr *tw_bool(tw_ir *ir, bool value);
tw_expr *tw_use(tw_ir *ir, tw_var *var);
tw_expr *tw_load(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices);
tw_expr *tw_address(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices);
tw_expr *tw_primitive(tw_ir *ir, tw_dtype dtype, const char *name, int count, tw_expr *const *args);
/* A bare name in the target's source, such as PIPE_V or threadIdx.x. */
tw_expr *tw_symbol(tw_ir *ir, tw_dtype dtype, const char *name);
tw_expr *tw_cast(tw_ir *ir, tw_dtype dtype, tw_expr *value);
tw_expr *tw_bitcast(tw_ir *ir, tw_dtype dtype, tw_expr *value);
tw_expr *tw_select(tw_ir *ir, tw_expr *condition, tw_expr *then, tw_expr *otherwise);
tw_expr *tw_unary(tw_ir *ir, tw_operator op, tw_expr *a);
tw_expr *tw_binary(tw_ir *ir, tw_operator op, tw_expr *a, tw_expr *b);
/* `model` with other operands. */
tw_expr *tw_with_args(tw_ir *ir, tw_expr *model, tw_expr *const *args);

static inline tw_expr *tw_add(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_ADD, a, b); }
static inline tw_expr *tw_sub(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_SUB, a, b); }
static inline tw_expr *tw_mul(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_MUL, a, b); }
static inline tw_expr *tw_and(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_AND, a, b); }

/* Index arithmetic with a constant. Division rounds down. */
tw_expr *tw_plus(tw_ir *ir, tw_expr *a, int64_t b);
tw_expr *tw_times(tw_ir *ir, tw_expr *a, int64_t b);
tw_expr *tw_over(tw_ir *ir, tw_expr *a, int64_t b);
tw_expr *tw_modulo(tw_ir *ir, tw_expr *a, int64_t b);
tw_expr *tw_below(tw_ir *ir, tw_expr *a, int64_t b);
tw_expr *tw_equals(tw_ir *ir, tw_expr *a, int64_t b);

/* What a reduction starts from, and one step of it. */
tw_expr *tw_identity(tw_ir *ir, tw_combine combine, tw_dtype dtype);
tw_expr *tw_combined(tw_ir *ir, tw_combine combine, tw_expr *a, tw_expr *b);

static inline bool tw_is_constant(const tw_expr *expr, int64_t value) {
    return expr->op == TW_INT && expr->integer == value;
}
static inline bool tw_is_var(const tw_expr *expr, const tw_var *var) { return expr->op == TW_VAR && expr->var == var; }
/* Zero of any type, but not -0.0. */
bool tw_is_zero(const tw_expr *expr);
bool tw_same(const tw_expr *a, const tw_expr *b);
/* Whether `var` appears in the tree itself. */
bool tw_mentions(const tw_expr *expr, const tw_var *var);

/* Rebuilds from the leaves up. `rule` sees each node with its operands already rewritten, and returns it or another. */
typedef tw_expr *tw_rule(tw_ir *ir, tw_expr *expr, void *data);
tw_expr *tw_rewrite(tw_ir *ir, tw_expr *expr, tw_rule *rule, void *data);

typedef struct {
    int count;
    tw_var *const *vars;
    tw_expr *const *values;
} tw_substitution;
/* The rule that applies a tw_substitution. */
tw_expr *tw_substitution_rule(tw_ir *ir, tw_expr *expr, void *substitution);
tw_expr *tw_substitute(tw_ir *ir, tw_expr *expr, tw_var *var, tw_expr *value);

#endif
