/* The evaluator's state, shared by memory.c (expressions and elements), tiles.c and control.c. */
#ifndef TW_EVAL_STATE_H
#define TW_EVAL_STATE_H

#include "analysis/taint.h"
#include "eval/value.h"

typedef struct {
    unsigned char *bytes;                                     /* of a local buffer: NULL, as each thread has its own */
    int64_t size;                                             /* in bytes, if not global */
    int64_t shape[TW_MAX_RANK + 1], strides[TW_MAX_RANK + 1]; /* a version is one more axis */
} tw_storage;

typedef enum { TW_GOES_ON, TW_CONTINUES, TW_BREAKS } tw_jump;

/* A kernel that never asks for its thread index runs as one thread. */
typedef struct {
    tw_value *vars;         /* by id */
    tw_value *limits;       /* by id: where a loop's index stops, or a clock's count */
    unsigned char **locals; /* by buffer id */
    tw_jump jump;
    int number;
    /* A write that waits until every thread has done its reads. */
    void *pending_address;
    tw_value pending_value, expected_value;
} tw_thread;

typedef struct {
    int from, to;
    tw_value id;
    int core; /* the Vector core at one end, if it runs between the Cube and those */
    int64_t count;
} tw_event;

typedef struct {
    void *bytes;
    size_t size;
} tw_scratch;

typedef struct {
    tw_ir *ir;
    const tw_launch_options *options;
    tw_position here;
    tw_storage *storage; /* by buffer id */
    tw_taint varying;
    int thread_count;
    TW_LIST(tw_event) events;
    tw_scratch scratch[4];
    int64_t work; /* since the last look for an interrupt */
} tw_evaluator;

#define TW_EVAL_FAIL(e, position, ...) tw_fail_as((e)->ir->context, TW_ERROR_LAUNCH, position, __VA_ARGS__)

void tw_count_work(tw_evaluator *e, int64_t work);

void tw_prepare_storage(tw_evaluator *e, const tw_value *scalars, void *const *tensors);
/* Makes the contents undefined: NaN, or all ones. */
void tw_begin_buffer(tw_evaluator *e, tw_thread *thread, const tw_buffer *buffer);
/* NULL if it lies outside a global buffer; an error if it lies outside any other. */
void *tw_locate(tw_evaluator *e, const tw_thread *thread, const tw_buffer *buffer, const int64_t *indices,
                tw_position position);
void *tw_locate_element(tw_evaluator *e, const tw_thread *thread, const tw_buffer *buffer, tw_expr *const *indices,
                        tw_position position);
tw_value tw_value_of(tw_evaluator *e, const tw_thread *thread, const tw_expr *expr);

/* A copy, fill, gemm, reduce or scan, done once by each of the threads. */
void tw_run_tile_op(tw_evaluator *e, tw_thread *const *threads, int count, const tw_stmt *stmt);
/* The threads must be whole warps. */
void tw_run_shuffle(tw_evaluator *e, tw_thread *const *threads, int count, const tw_stmt *stmt);
void tw_run_mma(tw_evaluator *e, tw_thread *const *threads, int count, const tw_stmt *stmt);

#endif
