/* Modulo scheduling of one loop body, as a problem with no IR in it.
 *
 * A schedule gives each task a stage and a place in the step: step s of the loop issues, in that order, iteration
 * s - stage of each task. Its interval is the cycles from one step to the next in the steady state. Each stream issues
 * in order, and each engine works in order but behind its stream, so a schedule matters most where a wait would stop a
 * whole stream that has other work to issue. */
#ifndef TW_SCHEDULE_MODULO_H
#define TW_SCHEDULE_MODULO_H

#include "machine/program.h"

typedef struct {
    int64_t busy[TW_ENGINE_COUNT]; /* cycles; a nested loop may use several engines */
    int64_t duration, latency;     /* its results are there after both */
    int64_t instructions;          /* that its stream issues for it */
} tw_task_cost;

typedef struct {
    int from, to, distance;
    int64_t cycles;    /* from one start to the other */
    tw_engine blocked; /* an engine of the stream that stops for it; TW_CONTROL if only `to` is held back */
    bool same_stage;   /* the value does not outlive a step */
    const tw_buffer *buffer;
} tw_precedence;

/* Program order, all in one stage, must be legal. */
typedef struct {
    const tw_chip *chip;
    int task_count, stage_limit;
    const tw_task_cost *costs;
    TW_LIST(tw_precedence) precedences;
    const int *stages; /* NULL, or the stage that each task must have */
} tw_loop_problem;

/* Of a task that needs another's results in the same iteration, each working on the given engine. */
tw_precedence tw_precedence_between(const tw_loop_problem *problem, int from, tw_engine from_engine, int to,
                                    tw_engine to_engine);

typedef struct {
    int *stages; /* by task */
    int *order;  /* the tasks, as a step issues them */
    int64_t interval, lower_bound;
    tw_schedule_proof proof;
} tw_schedule;

/* Whether some order of the tasks makes the problem's own stages legal. The schedulers need that. */
bool tw_has_possible_stages(tw_context *context, const tw_loop_problem *problem);

/* By a bounded local search. Of equally fast schedules it prefers few stages, and then program order. */
tw_schedule tw_modulo_schedule(tw_context *context, const tw_loop_problem *given);

enum { TW_EXACT_BUDGET = 20000000 };

/* Has Z3 improve a schedule until it is proved optimal or a query has used `budget` of Z3's own units. */
void tw_improve_exactly(tw_context *context, const tw_loop_problem *problem, const char *library, int budget,
                        tw_schedule *schedule);

#endif
