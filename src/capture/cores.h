/* What the files that divide an Ascend kernel share. Until a kernel has been divided, `engine` holds the scalar engine
 * of the core that does each piece of work. */
#ifndef TW_CAPTURE_CORES_H
#define TW_CAPTURE_CORES_H

#include "analysis/access.h"
#include "capture/builder.h"

/* A set of TW_CUBE and TW_VECTOR. */
typedef unsigned tw_cores;
#define TW_ON(core) (1U << (core))
#define TW_BOTH_CORES (TW_ON(TW_CUBE) | TW_ON(TW_VECTOR))

static inline tw_role tw_other_core(tw_role core) { return core == TW_CUBE ? TW_VECTOR : TW_CUBE; }
static inline tw_role tw_core_of(tw_engine engine) { return engine < TW_VECTOR_S ? TW_CUBE : TW_VECTOR; }
static inline tw_engine tw_scalar_engine(tw_role core) { return core == TW_CUBE ? TW_CUBE_S : TW_VECTOR_S; }
static inline const char *tw_core_name(tw_role core) { return core == TW_CUBE ? "Cube" : "Vector"; }

/* Whether it goes to one core as a whole, unlike a loop, a branch or a scope. */
static inline bool tw_is_work(const tw_stmt *stmt) { return stmt->op == TW_PARALLEL || !tw_ops[stmt->op].bodies; }

static inline tw_stmt *tw_new_flag(tw_ir *ir, bool waits, tw_engine from, tw_engine to, tw_expr *id) {
    tw_stmt *flag = tw_new_stmt(ir, waits ? TW_WAIT : TW_SIGNAL, 0, 1 + waits, 0);
    flag->args[waits] = tw_index(ir, 0);
    flag->args[0] = id;
    flag->sync.from = (int)from;
    flag->sync.to = (int)to;
    return flag;
}

/* The cores whose own memories a statement and its bodies use. */
tw_cores tw_cores_touched(tw_ir *ir, tw_stmt *stmt);

/* Makes the pointers of SIMD code plain indices, and drops registers that nothing reads (registers.c). */
void tw_tidy_registers(tw_ir *ir);
/* Whether a statement of the Cube's uses UB, or one of the Vector cores' uses L1. */
bool tw_has_direct_copies(tw_ir *ir);
/* Takes the tiles that those use out of the body, and returns their allocations. Each in UB gains a first axis for the
 * Vector core, over which the Cube's work loops (halves.c). */
tw_stmt *tw_share_tiles(tw_ir *ir, tw_var *vid);
/* Replaces `vid` by loops of two trips (halves.c). */
void tw_loop_over_vector_cores(tw_ir *ir, tw_var *vid);
/* Whether one core reads a tensor that the other writes only later in the text. */
bool tw_reads_ahead(tw_ir *ir);
/* Adds the flags between cores for what they pass through tensors. */
void tw_flag_hand_overs(tw_ir *ir);
/* Moves each read of a tile that the other core fills only later in its block to after that write. */
void tw_order_hand_overs(tw_ir *ir, tw_stmt **block);

/* Makes the threads that a function has not asked for sit out what each of its threads does by itself (threads.c). */
void tw_idle_spare_threads(tw_ir *ir);

#endif
