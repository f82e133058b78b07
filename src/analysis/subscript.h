/* How the subscripts of an access follow the indices of the parallel loop around it. */
#ifndef TW_ANALYSIS_SUBSCRIPT_H
#define TW_ANALYSIS_SUBSCRIPT_H

#include "analysis/access.h"
#include "base/map.h"

/* A parallel loop, with what is known of the names that its body binds. */
typedef struct {
    tw_ir *ir;
    const tw_stmt *loop;
    tw_accesses accesses;
    tw_map bindings; /* by variable id */
} tw_loop_view;

tw_loop_view tw_view_loop(tw_ir *ir, tw_stmt *loop);
/* Whether it is the index of a serial loop in the body, with constant bounds. */
bool tw_is_inner_index(const tw_loop_view *view, const tw_var *var);
/* Whether the loop writes to bytes that `buffer` may have. */
bool tw_loop_writes(const tw_loop_view *view, const tw_buffer *buffer);
/* The expression with the body's lets replaced by their values, wherever they have closed ones. */
tw_expr *tw_close_over(const tw_loop_view *view, tw_expr *expr);
/* Whether a closed expression has the same value anywhere in its iteration, and before or after it. */
bool tw_is_stable(const tw_loop_view *view, const tw_expr *expr);

/* factor * (index // weight % radix), as part of one subscript. A radix of 0 takes no remainder. */
typedef struct {
    int axis, loop_axis;
    int64_t factor, weight, radix;
    int64_t modulus; /* subscript // factor equals the digit modulo this. 0: exactly; 1: nothing is known */
} tw_subscript_term;

typedef struct {
    tw_buffer *buffer;
    TW_LIST(tw_subscript_term) terms;
    TW_LIST(tw_expr *) rest;       /* the atoms that are not terms */
    int64_t multiple[TW_MAX_RANK]; /* divides all of a subscript but its terms */
    unsigned tangled;              /* loop axes that act through `rest` */
} tw_subscripts;

tw_subscripts tw_subscripts_of(const tw_loop_view *view, tw_buffer *buffer, tw_expr *const *indices);
/* The loop axes on which the access depends. */
unsigned tw_axes_used(const tw_subscripts *subscripts);

#endif
