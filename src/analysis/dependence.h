/* Dependences between the statements of one block.
 *
 * A pair of accesses belongs to the innermost block that holds both, where each lies in one statement, its node. A
 * distance counts runs of that block, through all the loops around it: 0 is the same run, 1 the next. So a ring of
 * buffer versions keeps turning from one iteration of an outer loop to the next, and outer blocks need not know.
 * Accesses that cannot meet within one execution of their loop or branch are the exception: theirs may be a
 * dependence of the node that holds them on itself, in the body of the innermost loop across whose iterations they can.
 */
#ifndef TW_ANALYSIS_DEPENDENCE_H
#define TW_ANALYSIS_DEPENDENCE_H

#include "analysis/access.h"
#include "base/map.h"

/* A block, and what surrounds it. */
typedef struct tw_scope tw_scope;
struct tw_scope {
    const tw_scope *outer;
    const tw_stmt *owner; /* the loop or branch whose body it is; NULL at the top */
    int depth;
    bool repeats;
    tw_map binding_depths; /* by variable id: the depth of the block for which it has one value */
    int var_count;
};

tw_scope tw_top_scope(tw_ir *ir);
/* Of a block on its own: what is bound outside it has one value. Not for use among threads, or in a parallel loop. */
tw_scope tw_scope_of(tw_ir *ir, tw_stmt *block);
tw_scope tw_inner_scope(const tw_scope *outer, const tw_stmt *owner);

typedef struct {
    int from, to; /* nodes */
    int distance;
    tw_engine from_engine, to_engine;
    tw_mode from_mode;
    const tw_buffer *buffer, *to_buffer; /* that `from` and `to` touch */
    int depth;                           /* of the block whose runs `distance` counts */
    bool is_assumed;                     /* stands for whatever `to_engine` does from `to` on */
} tw_dependence;

typedef TW_LIST(tw_dependence) tw_dependences;

/* For each pair of accesses that may touch the same bytes, one of them writing, the nearest meeting in each direction.
 */
tw_dependences tw_find_dependences(tw_ir *ir, const tw_scope *scope, tw_stmt *const *nodes, int count);
/* Whether the caller will make the target's engine itself wait, so that its later tasks come after the source too. */
typedef bool tw_is_final(const tw_dependence *dependence, void *data);
/* The same dependences, but from each access to each engine only as far as a final one, for blocks too long to take in
 * pairs. After many nodes with none, one is assumed, if it would be final and undo no ring or author's order. */
tw_dependences tw_nearest_dependences(tw_ir *ir, const tw_scope *scope, tw_stmt *const *nodes, int count,
                                      tw_is_final *is_final, void *data);

/* Values of a loop's `independent`. Once blocks overlap in stages, values on the chip do pass from step to step. */
enum { TW_IN_ALL_MEMORY = 1, TW_IN_GLOBAL_MEMORY };

/* Whether an iteration may read what an earlier one left in a buffer that only this loop touches. */
bool tw_carries_value(tw_ir *ir, const tw_stmt *loop, const tw_buffer *buffer);

/* The version that a task uses when it runs `lag` steps behind the clock. The analysis recognises this form. */
tw_expr *tw_version_at(tw_ir *ir, tw_var *clock, int lag, int versions);

#endif
