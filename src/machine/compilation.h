/* What passes share. A target is a table of passes; schedule/search.h runs one. */
#ifndef TW_MACHINE_COMPILATION_H
#define TW_MACHINE_COMPILATION_H

#include "machine/program.h"

typedef struct {
    bool no_warp_specialization, no_tma;
    const char *z3_library; /* NULL, or loops are scheduled exactly with the Z3 at this path */
    int z3_budget;
    tw_reuse reuse;
    int buffer_alignment;
    tw_steering steering;
} tw_pass_options;

/* The choices that constrain each other. The search relaxes them until the kernel fits. */
typedef struct {
    int max_versions[TW_SPACE_COUNT];
    int64_t tile_bytes[TW_SPACE_COUNT]; /* above 0, what a pass that can cut work into smaller tiles must aim for */
    bool persistent;                    /* may loop over the grid where that is optional */
    bool staged_stores;                 /* may spend memory on staging what a direct access would move more slowly */
    bool keeps_order;                   /* pipelined loops run as they are written, so that no value lives longer */
    bool spills; /* fragments that must pass through memory do so in the workspace, as shared memory is full */
} tw_plan;

typedef struct {
    tw_ir *ir;
    const tw_chip *chip;
    tw_pass_options options;
    tw_plan plan;
    tw_space overflowed;                   /* set by a pass that fails for lack of this memory; else TW_GLOBAL */
    int most_versions_used;                /* by any buffer in that memory */
    int64_t smaller_tiles[TW_SPACE_COUNT]; /* above 0, such a pass offers this as the next plan.tile_bytes */
    bool can_spill;                        /* a fragment has been put in shared memory */
    int resident_groups;  /* of threads that share a multiprocessor, and start products by themselves */
    int thread_registers; /* what each thread can count on, where engines work on registers */
    tw_program *program;
} tw_compilation;

typedef struct {
    const char *name;
    void (*run)(tw_compilation *compilation);
} tw_pass;

/* Whether the next thing to try, should this memory overflow, is smaller tiles that cost little. */
static inline bool tw_has_tiles_to_spare(const tw_compilation *compilation, tw_space space) {
    int64_t ample = compilation->chip->memories[space].ample_tiles;
    return ample && compilation->smaller_tiles[space] >= ample;
}

/* The memory for a fragment's values when they cannot stay in registers. */
tw_space tw_staging_space(tw_compilation *compilation, tw_position position);

/* Records a slow path against the user's line, once. */
void tw_note_fallback(tw_compilation *compilation, tw_position position, const char *reason);

#endif
