/* What the parts of tw_lower_to_threads share. Each takes one task, and returns the statements of one thread. */
#ifndef TW_CUDA_LOWER_H
#define TW_CUDA_LOWER_H

#include "analysis/layout.h"
#include "analysis/taint.h"
#include "cuda/passes.h"

typedef struct tw_results tw_results;

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    const tw_mode *modes; /* of the kernel's buffers, by id */
    int64_t threads;      /* the author's, without the producer */
    tw_expr *thread;
    tw_expr *warp; /* thread // 32, in a form that ptxas knows to be the same in all lanes */
    tw_results *results;
} tw_lowering;

extern const char *const tw_cuda_types[TW_DTYPE_COUNT];

/* Unrolled loops, outermost first. Starts zeroed. */
typedef struct {
    int count;
    tw_var *vars[TW_MAX_DIGITS + 2];
} tw_nest;

/* Adds an inner loop and returns its index, which is the constant 0 if it would run once. */
tw_expr *tw_count_to(tw_ir *ir, tw_nest *nest, const char *name, int64_t extent);
/* Loops over the offset digits of a layout. Returns the slot, and sets the coordinates that thread 0 has there. */
tw_expr *tw_count_slots(tw_ir *ir, tw_nest *nest, const tw_layout *layout, tw_expr *coordinates[TW_MAX_RANK]);
tw_stmt *tw_in_nest(tw_ir *ir, const tw_nest *nest, tw_stmt *body);
/* Emits the allocation of registers; a count of 0 makes a scalar. */
tw_buffer *tw_registers(tw_ir *ir, tw_block *block, const char *name, tw_dtype dtype, int64_t count);
/* Emits a call and returns its result. */
tw_expr *tw_emit_call(tw_ir *ir, tw_block *block, const char *result, tw_dtype dtype, tw_stmt *call);
/* Emits the part of each coordinate that the thread number gives. */
void tw_emit_thread_parts(const tw_lowering *lowering, tw_block *block, const tw_layout *layout, int rank,
                          tw_var *const *names, tw_expr **parts);
/* Whether this thread has a place in the layout. */
tw_expr *tw_is_active(const tw_lowering *lowering, const tw_layout *layout);
/* Emits tw_shuffle or tw_shuffle_xor, and returns the other lane's value. */
tw_expr *tw_emit_shuffle(tw_ir *ir, tw_block *block, const char *name, tw_expr *value, tw_expr *lane);
tw_stmt *tw_thread_barrier(const tw_lowering *lowering);
/* The primitive for a commit or an await. */
tw_stmt *tw_group_call(tw_ir *ir, tw_op op, tw_engine engine, int pending);
/* Two floats are rounded to a storage type by one instruction. So a value is kept as it is before that, and the second
 * function rounds `count` registers together, if need be, and returns the address of the results. */
tw_expr *tw_before_narrowing(tw_expr *value);
tw_expr *tw_emit_narrowed(tw_ir *ir, tw_block *block, tw_expr *registers, tw_dtype dtype, int64_t count);

/* Finds the loops of the main stream whose results can leave by stmatrix and TMA, and gives them shared memory. */
void tw_plan_results(tw_lowering *lowering, const tw_taint *varying, tw_stmt *main);
/* Any other loop is handed to tw_lower_loop. */
tw_stmt *tw_lower_result(const tw_lowering *lowering, tw_stmt *loop);
/* For the end of the kernel. */
tw_stmt *tw_await_results(const tw_lowering *lowering);

tw_stmt *tw_lower_loop(const tw_lowering *lowering, tw_stmt *loop);
tw_stmt *tw_lower_product(const tw_lowering *lowering, const tw_stmt *gemm);
/* Keeps the C++ compiler from moving uses of a fragment across the start or the end of a wgmma. */
tw_stmt *tw_pin(tw_ir *ir, tw_buffer *fragment);
tw_stmt *tw_lower_fold(const tw_lowering *lowering, const tw_stmt *fold);
tw_stmt *tw_lower_exchange(const tw_lowering *lowering, const tw_stmt *copy);
tw_stmt *tw_lower_async_copy(const tw_lowering *lowering, const tw_stmt *copy);
/* `event` is the address of the mbarrier that the load reports to. */
tw_stmt *tw_lower_bulk_load(const tw_lowering *lowering, const tw_stmt *copy, tw_expr *event);
tw_stmt *tw_lower_bulk_store(const tw_lowering *lowering, const tw_region *to, const tw_region *from, bool adds);

#endif
