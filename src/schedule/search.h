/* The outer search. Passes run one way; when a memory overflows, the plan is relaxed and a fresh copy is lowered. */
#ifndef TW_SCHEDULE_SEARCH_H
#define TW_SCHEDULE_SEARCH_H

#include "machine/compilation.h"

typedef struct {
    const tw_chip *chip;
    const tw_pass *passes; /* ends with a NULL name; the last pass fills in program->source */
    tw_pass_options options;
    /* NULL, or called after each pass of each attempt, with `observer_data`. */
    void (*observer)(const tw_pass *pass, tw_ir *ir, void *data);
    void *observer_data;
} tw_job;

/* Leaves `ir` as it is. The program lives in `context`. */
tw_program *tw_run_job(tw_context *context, const tw_ir *ir, const tw_job *job);

#endif
