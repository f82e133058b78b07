#ifndef TW_SCHEDULE_OUTLINE_H
#define TW_SCHEDULE_OUTLINE_H

#include "schedule/modulo.h"

/* Gives the report one task for each engine that each of the loop's tasks works on, as the schedule times them. */
void tw_outline_loop(tw_context *context, const tw_loop_problem *problem, const tw_schedule *schedule,
                     tw_stmt *const *tasks, tw_pipeline_report *report);

#endif
