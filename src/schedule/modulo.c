/* Starts from the program as written. Each round tries delaying, by one stage, every task that its stream waits for,
 * along with whatever must then follow, and keeps the delay that shortens the interval most. It stops at the bound that
 * the busiest engine sets, or when nothing helps. Every candidate is made legal first, so costs cannot make it wrong.
 */
#include "schedule/modulo.h"

#include "base/integer.h"

#include <string.h>

enum { WARM_STEPS = 12, MEASURED_STEPS = 12, MOST_ROUNDS = 16, MOST_TASKS = 256, LEAST_GAIN_PERCENT = 2 };

typedef struct {
    const tw_loop_problem *problem;
    int *first_into; /* precedences, sorted by their target: those of task t start here */
    tw_precedence *sorted;
    int64_t *finish; /* by step and task */
} solver;

/* Raises stages until every task follows what it depends on. False if that needs too many. */
static bool make_legal(const tw_loop_problem *problem, int *stages) {
    for (bool changed = true; changed;) {
        changed = false;
        TW_EACH (p, problem->precedences) {
            int least = p->same_stage ? stages[p->from] : stages[p->from] - p->distance + (p->from >= p->to);
            int *low = stages[p->to] < least ? &stages[p->to] : NULL;
            if (!low && p->same_stage && stages[p->from] < stages[p->to]) {
                low = &stages[p->from];
                least = stages[p->to];
            }
            if (low && least >= problem->stage_limit)
                return false;
            if (low)
                *low = least;
            changed |= low != NULL;
        }
    }
    return true;
}

/* For how long after it starts a task keeps its stream from issuing the next. */
static int64_t overflow_cycles(const tw_loop_problem *problem, int task) {
    const tw_task_cost *cost = &problem->costs[task];
    int64_t depth = problem->chip->within_stream.queue_depth;
    return depth && cost->instructions > depth ? cost->duration - cost->duration / cost->instructions * depth : 0;
}

/* The interval, times MEASURED_STEPS, by running the schedule. */
static int64_t measure(const solver *s, const int *stages) {
    const tw_loop_problem *problem = s->problem;
    const tw_engine_info *engines = problem->chip->engines;
    int64_t issue[TW_ROLE_COUNT] = {0}, idle[TW_ENGINE_COUNT] = {0}, latest = 0, warm = 0;
    int count = problem->task_count;
    for (int step = 0; step < WARM_STEPS + MEASURED_STEPS; step++) {
        for (int task = 0; task < count; task++) {
            const tw_task_cost *cost = &problem->costs[task];
            int64_t start = 0;
            for (const tw_precedence *p = &s->sorted[s->first_into[task]]; p < &s->sorted[s->first_into[task + 1]];
                 p++) {
                int then = step - (p->distance + stages[task] - stages[p->from]);
                int64_t ready = then >= 0 ? s->finish[then * count + p->from] + p->latency : 0;
                int64_t *held = p->blocked != TW_CONTROL ? &issue[engines[p->blocked].role] : &start;
                *held = tw_larger(*held, ready);
            }
            for (int e = 0; e < TW_ENGINE_COUNT; e++)
                if (cost->busy[e])
                    start = tw_larger(start, tw_larger(idle[e], issue[engines[e].role]));
            for (int e = 0; e < TW_ENGINE_COUNT; e++)
                if (cost->busy[e])
                    *(engines[e].is_synchronous ? &issue[engines[e].role] : &idle[e]) = start + cost->busy[e];
            for (int e = 0; e < TW_ENGINE_COUNT && overflow_cycles(problem, task); e++)
                if (cost->busy[e])
                    issue[engines[e].role] = tw_larger(issue[engines[e].role], start + overflow_cycles(problem, task));
            s->finish[step * count + task] = start + cost->duration + cost->latency;
            latest = tw_larger(latest, s->finish[step * count + task]);
        }
        if (step == WARM_STEPS - 1)
            warm = latest;
    }
    return latest - warm;
}

static int64_t resource_bound(const tw_loop_problem *problem) {
    int64_t bound = 0;
    for (int e = 0; e < TW_ENGINE_COUNT; e++) {
        int64_t busy = 0;
        for (int task = 0; task < problem->task_count; task++)
            busy += problem->costs[task].busy[e];
        bound = tw_larger(bound, busy);
    }
    return bound * MEASURED_STEPS;
}

static solver new_solver(tw_context *context, const tw_loop_problem *problem) {
    int count = problem->task_count, next = 0;
    solver s = {problem, TW_NEW_ARRAY(context, int, count + 1),
                TW_NEW_ARRAY(context, tw_precedence, problem->precedences.count + 1),
                TW_NEW_ARRAY(context, int64_t, (WARM_STEPS + MEASURED_STEPS) * count)};
    for (int task = 0; task < count; task++) {
        TW_EACH (p, problem->precedences)
            if (p->to == task)
                s.sorted[next++] = *p;
        s.first_into[task + 1] = next;
    }
    return s;
}

static bool is_waited_for(const solver *s, int task) {
    for (int i = s->first_into[task]; i < s->first_into[task + 1]; i++)
        if ((s->sorted[i].blocked != TW_CONTROL || overflow_cycles(s->problem, task)) && s->sorted[i].distance == 0)
            return true;
    return false;
}

static bool try_stage(const tw_loop_problem *problem, const int *stages, int task, int stage, int *trial) {
    memcpy(trial, stages, (size_t)problem->task_count * sizeof(int));
    trial[task] = stage;
    return stage < problem->stage_limit && make_legal(problem, trial);
}

/* A task that runs a stage before all its users only holds memory for longer, unless a stream waits for it. */
static void sink(const solver *s, int *stages, int *trial, int64_t interval) {
    const tw_loop_problem *problem = s->problem;
    for (int task = problem->task_count - 1; task >= 0; task--) {
        int stage = problem->stage_limit;
        TW_EACH (p, problem->precedences)
            if (p->from == task && p->distance == 0)
                stage = (int)tw_smaller(stage, p->blocked == TW_CONTROL ? stages[p->to] : 0);
        if (stage > stages[task] && try_stage(problem, stages, task, stage, trial) && measure(s, trial) <= interval)
            memcpy(stages, trial, (size_t)problem->task_count * sizeof(int));
    }
}

int64_t tw_measure_schedule(tw_context *context, const tw_loop_problem *problem, const int *stages) {
    solver s = new_solver(context, problem);
    return measure(&s, stages);
}

int *tw_modulo_schedule(tw_context *context, const tw_loop_problem *problem) {
    int count = problem->task_count;
    int *stages = TW_NEW_ARRAY(context, int, count), *trial = TW_NEW_ARRAY(context, int, count);
    if (count > MOST_TASKS)
        return stages;
    solver s = new_solver(context, problem);
    int64_t interval = measure(&s, stages), bound = resource_bound(problem);
    int round = 0;
    for (; round < MOST_ROUNDS && interval > bound; round++) {
        int best = -1;
        int64_t to_beat = interval * (100 - LEAST_GAIN_PERCENT) / 100;
        for (int task = 0; task < count; task++) {
            if (!is_waited_for(&s, task) || !try_stage(problem, stages, task, stages[task] + 1, trial))
                continue;
            int64_t measured = measure(&s, trial);
            if (measured < to_beat) {
                to_beat = measured;
                best = task;
            }
        }
        if (best < 0)
            break;
        interval = to_beat;
        stages[best]++;
        make_legal(problem, stages);
    }
    if (round)
        sink(&s, stages, trial, interval);
    return stages;
}
