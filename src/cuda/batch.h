/* A parallel loop on its way to one thread's code. The thread counts through the slot digits of the loop's layout, a
 * batch at a time. Iterations are independent, so a batch can be split in three: loads, the body on registers, stores.
 *
 *     for step { for v { B[j] = 2 * A[j] } }
 *  => for step { load<4>(a, &A[j]); for v { b[v] = 2 * a[v] }; store<4>(&B[j], b) } */
#ifndef TW_CUDA_BATCH_H
#define TW_CUDA_BATCH_H

#include "cuda/lower.h"
#include "layout/traffic.h"

typedef TW_LIST(tw_expr *) tw_conditions;

typedef struct {
    const tw_lowering *lowering;
    tw_ir *ir;
    tw_stmt *loop;
    tw_loop_view view;
    tw_nest steps, batch;
    tw_var *lanes[TW_MAX_RANK]; /* the batch's counter of weight 1 on each axis */
    tw_expr *in_slots[TW_MAX_RANK], *coordinates[TW_MAX_RANK];
    tw_conditions path;
    int visited;      /* how many of view.accesses lie before the statement in hand */
    bool is_repeated; /* in a serial loop */
    tw_block registers, loads, stores;
    int64_t vector_bytes;
} tw_batcher;

/* ---- lower_loops.c ---- */

/* In terms of the counters, instead of the loop's indices. */
tw_expr *tw_placed(const tw_batcher *v, tw_expr *expr);
void tw_name_slot(const tw_batcher *v, const tw_buffer *fragment, tw_expr *const *indices, tw_expr **result);

/* ---- lower_accesses.c ---- */

/* Moves the accesses of the body that can move into v->loads and v->stores. */
void tw_move_accesses(tw_batcher *v, tw_stmt *block);
/* A loop that only moves a fragment to or from memory needs no registers of its own, and no body. The second function
 * tries that, once there are counters. */
bool tw_is_plain_move(const tw_batcher *v);
bool tw_move_fragment(tw_batcher *v);
/* Takes the lane out of a comparison that it cannot sway. A rule for tw_rewrite, once the body is placed. */
tw_expr *tw_test_once_a_vector(tw_ir *ir, tw_expr *expr, void *batcher);
void tw_add_conjuncts(tw_ir *ir, tw_conditions *list, tw_expr *condition);
tw_expr *tw_all_of(tw_ir *ir, tw_conditions list);

#endif
