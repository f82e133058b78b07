/* Modulo scheduling of one loop body, as a problem with no IR in it.
 *
 * A schedule gives each task a stage: step s of the loop runs, in program order, iteration s - stage of each task. Its
 * interval is the cycles from one step to the next in the steady state. Engines run ahead of their stream by
 * themselves, so stages matter only where a wait would stop a whole stream that has other work to issue, or
 * where a task has more instructions than the engines can queue. */
#ifndef TW_SCHEDULE_MODULO_H
#define TW_SCHEDULE_MODULO_H

#include "machine/chip.h"

typedef struct {
    int64_t busy[TW_ENGINE_COUNT]; /* cycles; a nested loop may use several engines */
    int64_t duration, latency;     /* its results are there after both */
    int64_t instructions;          /* that its stream issues for it */
} tw_task_cost;

typedef struct {
    int from, to, distance;
    tw_engine blocked; /* an engine of the stream that stops for it; TW_CONTROL if only `to` is held back */
    bool same_stage;   /* the value passes in registers, which have no versions */
    const tw_buffer *buffer;
    int latency;
} tw_precedence;

typedef struct {
    const tw_chip *chip;
    int task_count, stage_limit;
    const tw_task_cost *costs;
    TW_LIST(tw_precedence) precedences;
} tw_loop_problem;

/* Returns the stage of each task. */
int *tw_modulo_schedule(tw_context *context, const tw_loop_problem *problem);
/* A measure of a legal schedule's interval, for comparing it with others of the same tasks. */
int64_t tw_measure_schedule(tw_context *context, const tw_loop_problem *problem, const int *stages);

#endif
