/* The interval of a schedule. Each task has a time at which it starts, and one at which each of its streams has got
 * past its waits. A schedule puts constraints "b >= a + cycles, so many steps later" between those times, and its
 * interval is the largest ratio of cycles to steps on any circuit of them, rounded up. */
#ifndef TW_SCHEDULE_INTERVAL_H
#define TW_SCHEDULE_INTERVAL_H

#include "schedule/modulo.h"

typedef struct tw_timer tw_timer;

tw_timer *tw_new_timer(tw_context *context, const tw_loop_problem *problem);
/* No schedule beats the busiest engine, or the longest circuit of precedences. */
int64_t tw_lower_bound(tw_timer *timer);
/* Of a legal schedule. It may stop early, with any result above `limit`. */
int64_t tw_interval_of(tw_timer *timer, const int *stages, const int *order, int64_t limit);
/* When a task starts, from the start of its step, under the schedule that was last timed in full. */
int64_t tw_start_in_step(const tw_timer *timer, int task);
/* Lists the tasks on the circuit that set the last interval, and returns how many; 0 if it was the lower bound. */
int tw_critical_tasks(const tw_timer *timer, int *tasks);

/* Whether a task is issued by a stream, or makes it wait; and for how long it then occupies the stream itself. */
bool tw_passes_through(const tw_loop_problem *problem, int task, tw_role role);
int64_t tw_cycles_in_stream(const tw_loop_problem *problem, int task, tw_role role);

#endif
