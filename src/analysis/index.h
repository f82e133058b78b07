/* Index arithmetic. An integer expression is read as a constant plus multiples of atoms, where an atom is a variable
 * or anything that is not linear. Bounds and divisibility come from facts kept on the variables. */
#ifndef TW_ANALYSIS_INDEX_H
#define TW_ANALYSIS_INDEX_H

#include "ir/stmt.h"

/* Records on each variable what its binding implies. The pipeline does it before every pass; a pass that makes
 * variables and then reasons about them calls tw_learn on the statement that binds them, or tw_new_index. */
void tw_derive_facts(tw_ir *ir);
void tw_learn(tw_ir *ir, const tw_stmt *stmt);
void tw_learn_block(tw_ir *ir, tw_stmt *block);
/* An i32 known to run from 0 to extent - 1. */
tw_var *tw_new_index(tw_ir *ir, const char *name, int64_t extent);
/* tw_emit_let of the simplified value, with its facts learnt. */
tw_expr *tw_emit_index(tw_ir *ir, tw_block *block, const char *name, tw_expr *value);

typedef struct {
    tw_expr *atom;
    int64_t factor;
} tw_term;

typedef struct {
    TW_LIST(tw_term) terms;
    int64_t constant;
} tw_affine;

/* Looks through lets whose values are polynomials, and simplifies divisions and remainders on the way. */
tw_affine tw_affine_of(tw_ir *ir, tw_expr *expr);
tw_expr *tw_affine_expr(tw_ir *ir, const tw_affine *affine, tw_dtype dtype);
/* Both add to `sum`, whose terms they edit in place. */
void tw_add_term(tw_ir *ir, tw_affine *sum, tw_expr *atom, int64_t factor);
void tw_add_affine(tw_ir *ir, tw_affine *sum, const tw_affine *part, int64_t factor);
bool tw_is_polynomial(const tw_expr *expr);

/* An atom read as (of // weight) % radix; a radix of 0 means no remainder is taken. */
typedef struct {
    tw_expr *of;
    int64_t weight, radix;
} tw_digit_view;
tw_digit_view tw_as_digit(tw_expr *atom);

/* For indices and conditions on them, not for data, which may wrap. */
tw_expr *tw_simplify(tw_ir *ir, tw_expr *expr);

/* Both ends are included, and may be -TW_INFINITE or TW_INFINITE. */
typedef struct {
    int64_t min, max;
} tw_interval;
tw_interval tw_bounds(const tw_expr *expr);
tw_interval tw_affine_bounds(const tw_affine *affine);
/* Whether this is arithmetic, on data or on large constants, that may really overflow, as a hash does. */
bool tw_may_wrap(const tw_expr *expr);
/* A number that always divides the value; 0 if the value is always 0. */
int64_t tw_divisor(const tw_expr *expr);
/* True only if the condition always holds. */
bool tw_prove(tw_ir *ir, tw_expr *condition);
bool tw_prove_equal(tw_ir *ir, tw_expr *a, tw_expr *b);

/* Whether the value changes with `var`, looking through the lets that read no memory. */
bool tw_depends_on(const tw_expr *expr, const tw_var *var);
/* Whether expr is *factor * var plus something that does not depend on var. */
bool tw_linear_in(tw_ir *ir, tw_expr *expr, const tw_var *var, int64_t *factor);

/* Of a for loop; never negative. */
tw_expr *tw_trip_count(tw_ir *ir, const tw_stmt *loop);
/* The test that an element lies within its buffer's shape, less what can be proved. */
tw_expr *tw_in_bounds(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices);
/* Whether a box is proved to lie within its buffer's shape, with nothing cut off. */
bool tw_is_inside(tw_ir *ir, const tw_region *region);

#endif
