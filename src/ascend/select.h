/* What the parts of tw_select_ascend_calls share. Each appends the calls for one task, whose guard is not its concern.
 */
#ifndef TW_ASCEND_SELECT_H
#define TW_ASCEND_SELECT_H

#include "ascend/cube_moves.h"

typedef struct {
    tw_ir *ir;
    const tw_chip *chip;
    int spare_flag;        /* an id between V and MTE2 that no signal uses; -1 if there is none */
    const bool *has_units; /* by buffer id: its products and its copy use unit flags */
    const bool *is_streamed;
    tw_block out;
} tw_calls;

enum { TW_UNIT_WAITS = 2, TW_UNIT_FLIPS = 3 };

extern const char *const tw_ascend_types[TW_DTYPE_COUNT];
extern const char *const tw_ascend_qualifiers[TW_SPACE_COUNT];

#define TW_CALL(calls, name, ...) tw_emit(&(calls)->out, tw_call((calls)->ir, name, TW_ARGS(__VA_ARGS__)))
/* A signal or a wait within a core. */
void tw_call_flag(tw_calls *calls, tw_op op, tw_engine from, tw_engine to, tw_expr *id);
void tw_call_barrier(tw_calls *calls, const char *pipe);
/* The address of an element, as a pointer to `dtype`. */
tw_expr *tw_pointer(tw_ir *ir, tw_dtype dtype, tw_buffer *buffer, tw_expr *const *indices);

/* A loop or a branch being filled: calls go inside it until it is closed. One that is decided leaves no trace. */
typedef struct {
    tw_block outer;
    tw_stmt *stmt;
    tw_expr *index;
} tw_nest;
tw_nest tw_nest_loop(tw_calls *calls, const char *name, tw_expr *count);
tw_nest tw_nest_branch(tw_calls *calls, tw_expr *condition);
void tw_close_nest(tw_calls *calls, tw_nest scope);

/* By buffer id: the inputs that are read only once, if the tensors together outgrow L2. Loading those past it leaves it
 * to the rest. Only the 950's calls can say so. */
const bool *tw_find_streamed(tw_ir *ir, const tw_chip *chip, const tw_mode *modes, int vector_cores);

/* A copy between global memory and the chip. */
void tw_select_transfer(tw_calls *calls, const tw_stmt *copy);
/* A loop that copies an element to or from each block of a tile becomes one transfer, and stays for when its elements
 * do not go forward or do not all exist. */
void tw_select_steps(tw_calls *calls, tw_stmt *loop);
/* A copy from L1, a fill of L0 or a product. */
void tw_select_cube(tw_calls *calls, const tw_stmt *stmt);
void tw_select_vector(tw_calls *calls, const tw_stmt *task);

#endif
