/* What the parts of tw_select_registers share.
 *
 * One axis of a parallel loop runs along the lanes of a register, and the others are serial. Every value of a loop has
 * the same lanes, whatever its type: a lane is a slot as wide as the widest value, and a narrower one lies in its low
 * bytes. So a cast never moves a value between lanes; loads spread elements into slots, and stores pack them.
 *
 * Each instruction is emitted at the outermost level of the nest at which its operands are known. */
#ifndef TW_ASCEND_SIMD_CODER_H
#define TW_ASCEND_SIMD_CODER_H

#include "analysis/access.h"
#include "ascend/tiles.h"

enum { TW_WIDEST_SLOT = 4 };
/* The levels around a nest's own loops: that of the function, and that of the block which holds the nest. */
enum { TW_IN_FUNCTION, TW_IN_BLOCK };

typedef struct {
    tw_buffer *reg;
    tw_dtype dtype; /* its register may have another */
    int level;
    bool is_partial; /* right only in the lanes that were active */
    uint64_t loads;  /* a bit for each of the iteration's loads that it comes from */
} tw_vector;

typedef struct {
    tw_expr *expr;
    tw_vector value;
    int slot;                 /* 0 if any will do */
    const tw_expr *condition; /* NULL, or the one under which it is right */
} tw_known_vector;

typedef struct {
    const tw_buffer *buffer; /* NULL once a barrier has followed */
    tw_expr *offset;
    bool is_store;
} tw_touch;

typedef struct {
    const tw_buffer *tile;
    tw_buffer *view;
} tw_flat_view;

/* A run of a fragment's elements, one in each slot of a register. */
typedef struct {
    tw_buffer *tile;
    int64_t start, count;
    int slot;
    tw_vector value;
    tw_expr *constant; /* NULL, or what every slot holds */
} tw_held;

typedef TW_LIST(tw_held) tw_holdings;

typedef struct {
    tw_var *counter; /* of a nest's own loop */
    tw_block registers[TW_DTYPE_COUNT], code;
} tw_level;

typedef struct {
    tw_ir *ir;
    tw_stmt *function; /* what it binds, the caller does not know */
    tw_block ahead;    /* scalars for the caller to work out */
    TW_LIST(tw_flat_view) views;
    const char *reason; /* once set, the code is no good */
    bool needs_wider_slots;
    tw_holdings held;
    TW_LIST(tw_buffer *) spilled; /* fragments that it could not keep in registers, and took to be in UB */

    tw_accesses accesses; /* of the parallel loop in hand */
    int slot, depth;
    tw_level levels[TW_IN_BLOCK + TW_MAX_RANK + 1];
    tw_var *lane;       /* its range is the lanes that exist */
    tw_expr *condition; /* which of those are active */
    TW_LIST(tw_known_vector) known;
    TW_LIST(tw_known_vector) bound; /* lets and local scalars */
    TW_LIST(tw_touch) touches;      /* of the iteration, on tiles that the loop writes */
} tw_coder;

/* ---- Instructions ---- */

void tw_refuse(tw_coder *c, const char *reason);
/* A register that is declared at this level. */
tw_vector tw_new_vector(tw_coder *c, tw_dtype dtype, int level);
/* Returns the declarations of a level and then its code, and empties it. */
tw_stmt *tw_take_level(tw_coder *c, int level);
/* The same, and forgets its values. */
tw_stmt *tw_close_level(tw_coder *c, int level);
/* As an operand. */
tw_expr *tw_operand_of(tw_coder *c, tw_vector value);
/* Appends `name(result, operands..., scalar, mask)`. `scalar` and `mask` may be NULL. */
tw_vector tw_instruction(tw_coder *c, tw_dtype dtype, const char *name, int count, const tw_vector *operands,
                         tw_expr *scalar, const tw_vector *mask);
#define TW_VECTORS(...) TW_COUNT(((tw_vector[]){__VA_ARGS__})), ((tw_vector[]){__VA_ARGS__})
#define TW_INSTRUCT(c, level, name, ...) tw_emit(&(c)->levels[level].code, tw_call((c)->ir, name, TW_ARGS(__VA_ARGS__)))

/* The first `count` elements of this many bytes; every slot; the lanes that are active. */
tw_vector tw_first_lanes(tw_coder *c, int bytes, int64_t count);
tw_vector tw_all_lanes(tw_coder *c);
tw_vector tw_active_lanes(tw_coder *c);

static inline tw_vector tw_viewed_as(tw_vector value, tw_dtype dtype) {
    value.dtype = dtype;
    return value;
}
static inline tw_dtype tw_unsigned_of(int bytes) { return bytes == 1 ? TW_U8 : bytes == 2 ? TW_U16 : TW_U32; }

/* ---- Values ---- */

/* Whether a scalar unit can work this out: the caller's, or the function's own, which has only indices. */
bool tw_is_scalar(const tw_coder *c, const tw_expr *expr);
/* That scalar as the function sees it, and the level at which it is known. */
tw_expr *tw_passed_scalar(tw_coder *c, tw_expr *expr);
int tw_level_of(const tw_coder *c, const tw_expr *scalar);

tw_vector tw_vector_of(tw_coder *c, tw_expr *expr);
/* Appends `variable = variable op operand`. */
void tw_update(tw_coder *c, tw_vector variable, tw_operator op, tw_vector operand);
/* A new name for a value, by which expressions can use it. */
tw_expr *tw_name_of(tw_coder *c, tw_vector value);
/* Gives a variable or a local scalar its value. */
void tw_bind(tw_coder *c, tw_expr *name, tw_vector value);
/* Forgets what was read from a buffer. */
void tw_forget_loads(tw_coder *c, const tw_buffer *buffer);
/* An operation that the chip lacks for its type, in terms of others. NULL if there is no such form. */
tw_expr *tw_restated(tw_ir *ir, tw_expr *expr);

/* ---- Memory ---- */

/* Where in its tile an element lies, and by how much that moves with one step of `var`. False if that varies. */
tw_expr *tw_offset_of(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices);
bool tw_stride_of(tw_ir *ir, tw_expr *offset, const tw_var *var, int64_t *stride);
tw_vector tw_load_vector(tw_coder *c, const tw_expr *expr);
/* A value wider than the element stands for it and its next neighbours. */
void tw_store_vector(tw_coder *c, const tw_region *element, tw_vector value);
tw_stmt *tw_memory_barrier(tw_ir *ir);

/* ---- Fragments: tiles that never leave the registers ---- */

/* These two return false, and note the fragment as spilled, if registers cannot serve the access. */
bool tw_read_held(tw_coder *c, tw_buffer *tile, tw_expr *offset, tw_vector *value);
bool tw_write_held(tw_coder *c, tw_buffer *tile, tw_expr *offset, tw_vector value);
/* Says that the value of this constant is that, should a fragment hold it. */
void tw_note_constant(tw_coder *c, tw_expr *constant);
/* Whether the element is known to hold this constant. */
bool tw_holds(tw_coder *c, const tw_region *element, const tw_expr *constant);
/* Around the body of a serial loop. What it carries gets a register of its own, which the first returns. */
tw_holdings tw_enter_loop(tw_coder *c, tw_stmt *loop, tw_block *before);
void tw_leave_loop(tw_coder *c, tw_stmt *loop, tw_holdings carried, tw_block *end);

/* ---- Loops ---- */

/* A loop that interleaves wide values into narrow elements, as one that stores all the parts of a slot at once. Its
 * value is a primitive of those parts. NULL for any other loop. */
tw_stmt *tw_by_whole_slots(tw_ir *ir, const tw_stmt *loop);

/* The code for a parallel loop. */
tw_stmt *tw_code_loop(tw_coder *c, tw_stmt *loop);

#endif
