/* Making, inspecting and editing buffers, regions and statements. A block is a list linked through `next`; a pass
 * that edits one holds a link (tw_stmt **) to the statement in hand. */
#ifndef TW_IR_STMT_H
#define TW_IR_STMT_H

#include "ir/expr.h"

#define TW_EACH_STMT(stmt, block) for (tw_stmt *stmt = (block); stmt; stmt = stmt->next)

tw_ir *tw_new_ir(tw_context *context, const char *name);
/* A deep copy that shares nothing with the original. Ids are kept. */
tw_ir *tw_clone_ir(tw_context *context, const tw_ir *ir);
int64_t tw_thread_count(const tw_ir *ir);

/* ---- Buffers and regions ---- */

/* `shape` may be NULL, for the caller to fill in. The caller also places its tw_alloc. */
tw_buffer *tw_new_buffer(tw_ir *ir, const char *name, tw_space space, tw_dtype dtype, int rank, const int64_t *shape);
/* The same, allocated at the start of the kernel. Links into the top block stay valid, except &ir->body itself, which
 * then points at the allocation. */
tw_buffer *tw_declare(tw_ir *ir, const char *name, tw_space space, tw_dtype dtype, int rank, const int64_t *shape);
/* Another buffer of the same name and shape, with no layout. */
tw_buffer *tw_declare_like(tw_ir *ir, const tw_buffer *model, tw_space space, tw_dtype dtype);
static inline int tw_index_count(const tw_buffer *buffer) { return buffer->rank + (buffer->versions > 1); }
/* Not for global buffers. */
static inline int64_t tw_extent(const tw_buffer *buffer, int axis) { return buffer->shape[axis]->integer; }
static inline int64_t tw_region_extent(const tw_region *region, int axis) {
    return region->extent ? region->extent[axis] : 1;
}
int64_t tw_element_count(const tw_buffer *buffer);
/* One more than the largest thread number, or offset. */
int64_t tw_layout_size(const tw_layout *layout, tw_place place);
/* The bytes from one version of an on-chip buffer to the next: its layout's size, rounded up to its alignment. */
int64_t tw_version_bytes(const tw_buffer *buffer);

/* These copy their arrays. */
tw_region tw_box(tw_ir *ir, tw_buffer *buffer, tw_expr *const *start, const int64_t *extent);
tw_region tw_element(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices);
tw_region tw_whole(tw_ir *ir, tw_buffer *buffer);
tw_region tw_clone_region(tw_ir *ir, const tw_region *region);
bool tw_is_whole(const tw_region *region);
int64_t tw_region_size(const tw_region *region);
/* The axes whose extent is not 1, in order; returns how many. */
int tw_long_axes(const tw_region *region, int axes[TW_MAX_RANK]);
/* The row and column axes of a gemm operand: its two long axes, or else its last two. */
void tw_matrix_axes(const tw_region *region, int axes[2]);

typedef struct {
    int64_t m, n, k;
} tw_gemm_shape;
tw_gemm_shape tw_shape_of_gemm(const tw_stmt *gemm);
static inline bool tw_is_scaled(const tw_stmt *gemm) { return gemm->region_count > 3 || gemm->gemm.scales_in_l0; }
/* How many numbers along K an element of its operands holds. */
static inline int tw_numbers_per_element(const tw_stmt *gemm) {
    return tw_is_scaled(gemm) && gemm->regions[1].buffer->dtype == TW_U8 ? 2 : 1;
}

/* ---- Statements ---- */

/* Operand lists of these sizes, for the caller to fill in. */
tw_stmt *tw_new_stmt(tw_ir *ir, tw_op op, int region_count, int arg_count, int var_count);
tw_stmt *tw_alloc(tw_ir *ir, tw_buffer *buffer);
tw_stmt *tw_let(tw_ir *ir, tw_var *var, tw_expr *value);
/* Converts the value to the buffer's type. */
tw_stmt *tw_store(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices, tw_expr *value);
tw_stmt *tw_for(tw_ir *ir, tw_var *index, tw_expr *start, tw_expr *stop, tw_stmt *body);
tw_stmt *tw_if(tw_ir *ir, tw_expr *condition, tw_stmt *body, tw_stmt *otherwise);
/* `body` alone if the condition is the constant true, nothing if false, else an if. */
tw_stmt *tw_when(tw_ir *ir, tw_expr *condition, tw_stmt *body);
/* With fresh indices and no body yet. */
tw_stmt *tw_parallel(tw_ir *ir, int rank, const int64_t *extents);
tw_stmt *tw_copy(tw_ir *ir, tw_region to, tw_region from);
tw_stmt *tw_fill(tw_ir *ir, tw_region to, tw_expr *value);
tw_stmt *tw_new_clock(tw_ir *ir, int period);
tw_stmt *tw_call(tw_ir *ir, const char *name, int count, tw_expr *const *args);
#define TW_ARGS(...) TW_COUNT(((tw_expr *[]){__VA_ARGS__})), ((tw_expr *[]){__VA_ARGS__})

/* A deep copy of one statement, without those after it, binding fresh variables. */
tw_stmt *tw_clone_stmt(tw_ir *ir, const tw_stmt *stmt);
tw_stmt *tw_clone_block(tw_ir *ir, const tw_stmt *block);

/* A block being built. Starts zeroed. */
typedef struct {
    tw_stmt *first, *last;
} tw_block;
/* Appends a list, which may be empty. */
void tw_emit(tw_block *block, tw_stmt *stmts);
/* Appends a let and returns its use. Constants and plain variables are returned as they are. */
tw_expr *tw_emit_let(tw_ir *ir, tw_block *block, const char *name, tw_expr *value);

/* Both take a list, and return the link after it. */
tw_stmt **tw_insert(tw_stmt **link, tw_stmt *stmts);
tw_stmt **tw_replace(tw_stmt **link, tw_stmt *stmts);

static inline bool tw_is_loop(const tw_stmt *stmt) { return stmt->op == TW_FOR || stmt->op == TW_WHILE; }
/* Whether the scheduler sees it as one piece. */
static inline bool tw_is_task(const tw_stmt *stmt) { return stmt->engine != TW_CONTROL || stmt->op == TW_PARALLEL; }

/* ---- Walks ---- */

/* Visits each statement of a block in order, and its bodies too if `visit` returns true. */
void tw_walk(tw_stmt *block, bool (*visit)(tw_stmt *stmt, void *data), void *data);
bool tw_contains(tw_stmt *block, tw_op op);
tw_stmt *tw_find_ordered_atomic(tw_stmt *block); /* or NULL */

/* Replaces each statement of a block by the list that `expand` returns, with ir->here at that statement. It gets the
 * statement unlinked, after its bodies have been expanded, except that tasks (statements with an engine) and parallel
 * loops are handed over whole. `expand` may call tw_declare. */
typedef tw_stmt *tw_expander(tw_ir *ir, tw_stmt *stmt, void *data);
void tw_expand(tw_ir *ir, tw_stmt **block, tw_expander *expand, void *data);
/* The same, into tasks and parallel loops as well. */
void tw_expand_all(tw_ir *ir, tw_stmt **block, tw_expander *expand, void *data);

/* Visits the place of each expression that the statement itself holds: guard, region bounds and args. */
void tw_each_operand(tw_stmt *stmt, void (*visit)(tw_expr **operand, void *data), void *data);
/* tw_rewrite over the statement's own operands; over those and its bodies; over a whole block. */
void tw_rewrite_operands(tw_ir *ir, tw_stmt *stmt, tw_rule *rule, void *data);
void tw_rewrite_stmt(tw_ir *ir, tw_stmt *stmt, tw_rule *rule, void *data);
void tw_rewrite_block(tw_ir *ir, tw_stmt *block, tw_rule *rule, void *data);
/* Makes one statement and its bodies use `to` wherever they used `from`, with the same indices. */
void tw_retarget(tw_ir *ir, tw_stmt *stmt, tw_buffer *from, tw_buffer *to);
void tw_retarget_operands(tw_ir *ir, tw_stmt *stmt, tw_buffer *from, tw_buffer *to);

#endif
