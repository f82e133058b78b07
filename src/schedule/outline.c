#include "schedule/outline.h"

#include "base/integer.h"
#include "schedule/interval.h"

void tw_outline_loop(tw_context *context, const tw_loop_problem *problem, const tw_schedule *schedule,
                     tw_stmt *const *tasks, tw_pipeline_report *report) {
    tw_timer *timer = tw_new_timer(context, problem);
    tw_interval_of(timer, schedule->stages, schedule->order, TW_INFINITE);
    for (int i = 0; i < problem->task_count; i++)
        for (tw_engine engine = 0; engine < TW_ENGINE_COUNT; engine++)
            if (problem->costs[i].busy[engine])
                TW_PUSH(context, report->tasks,
                        (tw_task_report){tasks[i]->position, tasks[i]->op, engine, schedule->stages[i],
                                         tw_start_in_step(timer, i), problem->costs[i].busy[engine],
                                         problem->costs[i].latency});
}
