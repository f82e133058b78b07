/* What a compilation produces: source text, how to launch it, and the report. All of it lives in the arena. */
#ifndef TW_MACHINE_PROGRAM_H
#define TW_MACHINE_PROGRAM_H

#include "machine/chip.h"

typedef enum {
    TW_PASS_PARAMETER,   /* a tensor's address, or a scalar in its own type */
    TW_PASS_TENSOR_MAP,  /* a 128-byte TMA descriptor of a whole parameter, by value; out of bounds reads as zero */
    TW_PASS_WORKSPACE,   /* the address of workspace_bytes for each block started */
    TW_PASS_SYNC_ADDRESS /* aclrtGetHardwareSyncAddr's result, as a pointer */
} tw_argument_kind;

/* One argument of the emitted entry function. */
typedef struct {
    tw_argument_kind kind;
    int parameter;            /* index in tw_ir.parameters */
    int64_t box[TW_MAX_RANK]; /* of a tensor map, in the parameter's own axis order */
    int swizzle_bytes;        /* of a tensor map: 0, 32, 64 or 128 */
    bool is_read_only;        /* of a tensor's address: the kernel writes none of its bytes */
} tw_entry_argument;

/* Where a buffer went, so that a finding can name it. */
typedef struct {
    const char *name;
    tw_space space;
    int64_t address, bytes;
    int buffer, first, last; /* if plan-memory placed it: its id, and its life in statements, counted in order from 1 */
} tw_placement;

typedef struct {
    const char *name;
    int64_t replicate, slots;
} tw_fragment_report;

typedef struct {
    int line;
    int64_t threads, active_threads, vector_bytes;
} tw_loop_report;

typedef enum { TW_UNPROVED, TW_OPTIMAL, TW_OUT_OF_BUDGET } tw_schedule_proof;

/* A task's work on one engine. Its iteration i starts at `start` in step i + stage. */
typedef struct {
    tw_position position;
    tw_op op;
    tw_engine engine;
    int stage;
    int64_t start, cycles, latency;
} tw_task_report;

/* Cycles are the scheduler's estimates. */
typedef struct {
    tw_position position;
    int stages;
    int64_t interval, lower_bound;
    tw_schedule_proof proof;
    int64_t built_in_interval; /* before the exact scheduler, if that ran */
    TW_LIST(tw_task_report) tasks;
} tw_pipeline_report;

typedef struct {
    tw_position position;
    const char *reason;
} tw_fallback;

typedef struct {
    const tw_chip *chip;
    const char *source, *entry;
    TW_LIST(tw_position) lines;        /* the user's position for each line of the source; item 0 is line 1 */
    TW_LIST(const char *) definitions; /* of primitives that are made for this kernel, and follow the prelude */
    TW_LIST(tw_entry_argument) arguments;
    tw_expr *grid[3];    /* over scalar parameters, whose ids are those of the IR that was given */
    bool is_persistent;  /* start the smaller of grid[0] and the number of blocks that can be resident */
    int threads;         /* CUDA: in one dimension */
    int cluster_blocks;  /* CUDA: above 1, the blocks of a cluster, along x */
    bool is_cooperative; /* CUDA: every block must be resident at once */
    bool has_wgmma;
    int resident_blocks; /* CUDA: above 0, registers must allow this many on a multiprocessor */
    int64_t shared_bytes, workspace_bytes;
    bool has_threads; /* Ascend: a launch must then declare its `shared_bytes` of UB */
    bool uses_role[TW_ROLE_COUNT];
    TW_LIST(tw_placement) placements;

    TW_LIST(tw_fragment_report) fragments;
    TW_LIST(tw_loop_report) loops;
    TW_LIST(tw_pipeline_report) pipelines;
    TW_LIST(tw_fallback) fallbacks;
} tw_program;

#endif
