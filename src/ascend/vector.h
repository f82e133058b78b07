/* The steps by which tw_lower_vector_work takes a parallel loop apart. */
#ifndef TW_ASCEND_VECTOR_H
#define TW_ASCEND_VECTOR_H

#include "analysis/harmless.h"
#include "ascend/tiles.h"

/* Whether an expression mentions one of a parallel loop's indices, or a variable that its body binds. */
bool tw_varies_in(const tw_stmt *loop, const tw_expr *expr);

/* ---- Transfers ---- */

/* Whether one transfer can do a copy. */
bool tw_is_transfer(tw_ir *ir, const tw_region *to, const tw_region *from);
/* That transfer, combining with what `to` holds if `atomic` is given. */
tw_stmt *tw_transfer(tw_ir *ir, tw_region to, tw_region from, const tw_stmt *atomic);
/* The call that makes copies to global memory do what this atomic does. */
const char *tw_atomic_mode(tw_ir *ir, const tw_stmt *atomic);
/* A store or an atomic to global memory, by way of UB, as nothing keeps the scalar cache coherent. */
tw_stmt *tw_transfer_element(tw_ir *ir, const tw_stmt *effect);

typedef struct {
    const tw_mode *modes;         /* how the kernel uses each buffer */
    tw_block before, after;       /* may have parallel loops, which are still to be lowered */
    TW_LIST(tw_buffer *) outputs; /* tiles whose elements go nowhere unless the loop stores them */
} tw_staging;

/* Makes a loop use tiles in UB for those accesses to global memory that walk a box. One that only moves a box is left
 * empty.
 *
 *     parallel i { Y[b + i] = X[b + i] * 2.0 }    =>    copy x, X[b +: n]; parallel i { y[i] = x[i] * 2.0 }; copy Y[b
 * +: n], y */
void tw_stage(tw_ir *ir, tw_stmt *loop, tw_staging *staging);

/* Each element of a box whose rows are not contiguous takes a block of UB, so only this many are staged at once. */
enum { TW_MOST_STRIDED = 512 };
bool tw_walks_a_strided_box(tw_ir *ir, tw_stmt *loop);

/* ---- Instructions ---- */

/* The numbers 0, 1, 2, ..., which no instruction makes, and so are written once at the start of the kernel. */
typedef struct {
    tw_buffer *buffer;
    int64_t length;
} tw_ramp;

/* The instructions for a loop over rows and lanes, or over lanes alone. If there are none, returns false and says why.
 *
 *     parallel i, j { x[i, j] = exp(x[i, j] - m[i]) }
 *  => parallel i, l { s[i, l] = asc_brcb(m[i]) }; parallel i, j { x[i, j] = asc_sub(x[i, j], s[i, 0]) }; ...
 *
 * An operand that does not move with the lanes stands for a block of equal elements. */
bool tw_vectorise(tw_ir *ir, const tw_stmt *loop, const tw_staging *staging, tw_ramp *ramp, tw_block *out,
                  const char **reason);

/* How many elements of memory a load from UB moves with one step of `var`. False if that is not a constant. */
bool tw_step_of(tw_ir *ir, const tw_expr *load, const tw_var *var, int64_t *step);
static inline tw_expr *tw_without_bitcasts(tw_expr *expr) {
    return expr->op == TW_BITCAST ? tw_without_bitcasts(expr->args[0]) : expr;
}

#endif
