/* Straight-line vector code, as the vectoriser builds it for one loop.
 *
 * A value is an expression of one of two kinds: a scalar, which no lane affects, or an element of a tile, indexed by
 * the loop's own row and lane, perhaps under a bitcast. Each value is kept at its own rank, so what depends on the row
 * alone is computed once per row. A truth value that varies is an i32 of all ones or all zeros. */
#ifndef TW_ASCEND_STEPS_H
#define TW_ASCEND_STEPS_H

#include "ascend/vector.h"

enum { TW_ON_LANES = 1, TW_ON_ROWS = 2 };

typedef struct {
    tw_expr *to, *value; /* an element, and the primitive that gives it */
    int axes;
    bool is_elementwise;
} tw_step;

typedef struct {
    tw_expr *expr, *value;
} tw_known;

typedef struct {
    tw_ir *ir;
    const tw_stmt *loop;
    tw_var *row, *lane;  /* `row` is NULL in a loop of one axis */
    int first_temporary; /* by buffer id */
    TW_LIST(tw_step) steps;
    TW_LIST(tw_known) spreads; /* the blocks that stand for scalars, and for the elements of columns */
} tw_steps;

/* The axes along which an expression varies. */
int tw_axes_of(const tw_steps *steps, const tw_expr *expr);
/* Whether an instruction can read or write this element as it stands. */
bool tw_is_direct(const tw_steps *steps, tw_expr *element);

tw_expr *tw_new_temporary(tw_steps *steps, tw_dtype dtype, int axes);
/* Appends an instruction and returns its value. The first `vectors` operands are broadcast as needed; the rest are
 * scalars. */
tw_expr *tw_instruct(tw_steps *steps, tw_dtype dtype, const char *name, int vectors, int count,
                     tw_expr *const *operands);
/* The value that lies `offsets` bytes into an element's buffer. */
tw_expr *tw_gather(tw_steps *steps, tw_dtype dtype, tw_expr *element, tw_expr *offsets);
/* Appends the move of a value into a direct element; without one, into a new tile. Returns where it went. */
tw_expr *tw_assign(tw_steps *steps, tw_expr *to, tw_expr *value);

/* Lets each instruction write over an operand that is no longer needed, and makes each a task. */
tw_stmt *tw_finish_steps(tw_steps *steps);

#endif
