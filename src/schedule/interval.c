/* Longest paths are relaxed under a trial interval. If they do not settle, their parents form a circuit whose ratio is
 * a better trial. */
#include "schedule/interval.h"

#include "base/integer.h"

/* A task's times: one for each of the chip's streams, and then its start. */
enum { STREAMS = 2, START = STREAMS, TIMES };

typedef struct {
    int from, to, steps;
    int64_t cycles;
} constraint;

typedef struct {
    TW_LIST(tw_precedence) into;
    TW_LIST(tw_engine) engines;
    bool is_in[STREAMS];
    int64_t in_stream[STREAMS];
} task_facts;

struct tw_timer {
    tw_context *context;
    const tw_loop_problem *problem;
    task_facts *tasks;
    int64_t bound;
    TW_LIST(constraint) constraints;
    int64_t *times;
    const constraint **parents;
    int *marks;
    TW_LIST(int) circuit;
};

int64_t tw_cycles_in_stream(const tw_loop_problem *problem, int task, tw_role role) {
    const tw_task_cost *cost = &problem->costs[task];
    int64_t depth = problem->chip->within_stream.queue_depth, cycles = 0;
    /* The stream stays until the rest of the task fits the queue. */
    int64_t overflow =
        depth && cost->instructions > depth ? cost->duration - cost->duration / cost->instructions * depth : 0;
    for (int e = 0; e < TW_ENGINE_COUNT; e++)
        if (cost->busy[e] && problem->chip->engines[e].role == role)
            cycles = tw_larger(cycles, problem->chip->engines[e].is_synchronous ? cost->busy[e] : overflow);
    return cycles;
}

bool tw_passes_through(const tw_loop_problem *problem, int task, tw_role role) {
    const tw_engine_info *engines = problem->chip->engines;
    for (int e = 0; e < TW_ENGINE_COUNT; e++)
        if (problem->costs[task].busy[e] && engines[e].role == role)
            return true;
    TW_EACH (p, problem->precedences)
        if (p->to == task && p->blocked != TW_CONTROL && engines[p->blocked].role == role)
            return true;
    return false;
}

static void constrain(tw_timer *t, int from, int to, int64_t cycles, int steps) {
    TW_PUSH(t->context, t->constraints, (constraint){from, to, steps, cycles});
}

static void constrain_precedence(tw_timer *t, const tw_precedence *p, int time, int steps) {
    constrain(t, p->from * TIMES + START, p->to * TIMES + time, p->cycles, steps);
}

/* Returns a time on a circuit of parents, or -1. */
static int find_circuit(tw_timer *t) {
    int count = t->problem->task_count * TIMES;
    for (int i = 0; i < count; i++)
        t->marks[i] = -1;
    for (int first = 0; first < count; first++) {
        int at = first;
        for (; t->marks[at] < 0 && t->parents[at]; at = t->parents[at]->from)
            t->marks[at] = first;
        if (t->marks[at] == first)
            return at;
    }
    return -1;
}

/* Returns -1 if the times settle. */
static int relax(tw_timer *t, int64_t interval) {
    for (int i = 0; i < t->problem->task_count * TIMES; i++) {
        t->times[i] = 0;
        t->parents[i] = NULL;
    }
    for (;;) {
        bool changed = false;
        TW_EACH (c, t->constraints) {
            int64_t time = t->times[c->from] + c->cycles - interval * c->steps;
            if (time > t->times[c->to]) {
                t->times[c->to] = time;
                t->parents[c->to] = c;
                changed = true;
            }
        }
        int on_circuit = changed ? find_circuit(t) : -1;
        if (!changed || on_circuit >= 0)
            return on_circuit;
    }
}

static int64_t largest_ratio(tw_timer *t, int64_t interval, int64_t limit) {
    t->circuit.count = 0;
    for (int first; interval <= limit && (first = relax(t, interval)) >= 0;) {
        int64_t cycles = 0, steps = 0;
        int at = first;
        t->circuit.count = 0;
        do {
            cycles += t->parents[at]->cycles;
            steps += t->parents[at]->steps;
            if (t->parents[at]->from / TIMES != at / TIMES)
                TW_PUSH(t->context, t->circuit, at / TIMES);
            at = t->parents[at]->from;
        } while (at != first);
        interval = tw_ceil_quotient(cycles, tw_larger(steps, 1));
    }
    return interval;
}

tw_timer *tw_new_timer(tw_context *context, const tw_loop_problem *problem) {
    int count = problem->task_count;
    tw_timer *t = TW_NEW(context, tw_timer);
    *t = (tw_timer){context,
                    problem,
                    TW_NEW_ARRAY(context, task_facts, count),
                    .times = TW_NEW_ARRAY(context, int64_t, count * TIMES),
                    .parents = TW_NEW_ARRAY(context, const constraint *, count *TIMES),
                    .marks = TW_NEW_ARRAY(context, int, count *TIMES)};
    int64_t busy[TW_ENGINE_COUNT] = {0};
    for (int task = 0; task < count; task++) {
        task_facts *facts = &t->tasks[task];
        for (tw_engine e = 0; e < TW_ENGINE_COUNT; e++)
            if (problem->costs[task].busy[e]) {
                TW_PUSH(context, facts->engines, e);
                t->bound = tw_larger(t->bound, busy[e] += problem->costs[task].busy[e]);
            }
        for (int s = 0; s < problem->chip->role_count; s++) {
            facts->is_in[s] = tw_passes_through(problem, task, problem->chip->roles[s].role);
            facts->in_stream[s] = tw_cycles_in_stream(problem, task, problem->chip->roles[s].role);
        }
    }
    TW_EACH (p, problem->precedences) {
        TW_PUSH(context, t->tasks[p->to].into, *p);
        constrain_precedence(t, p, START, p->distance);
    }
    t->bound = largest_ratio(t, t->bound, TW_INFINITE);
    return t;
}

int64_t tw_lower_bound(tw_timer *timer) { return timer->bound; }

/* The latest task in each stream and on each engine, and whether it belongs to the step before. */
typedef struct {
    int task, steps;
} latest;

static void constrain_task(tw_timer *t, const int *stages, int task, latest *in_stream, latest *on_engine) {
    const tw_chip *chip = t->problem->chip;
    const task_facts *facts = &t->tasks[task];
    TW_EACH (p, facts->into)
        constrain_precedence(t, p, p->blocked == TW_CONTROL ? START : (int)(tw_role_of(chip, p->blocked) - chip->roles),
                             p->distance + stages[task] - stages[p->from]);
    for (int s = 0; s < STREAMS; s++) {
        if (!facts->is_in[s])
            continue;
        int64_t held = t->tasks[in_stream[s].task].in_stream[s];
        constrain(t, in_stream[s].task * TIMES + (held ? START : s), task * TIMES + s, held, in_stream[s].steps);
        constrain(t, task * TIMES + s, task * TIMES + START, 0, 0);
        in_stream[s] = (latest){task, 0};
    }
    TW_EACH (e, facts->engines) {
        constrain(t, on_engine[*e].task * TIMES + START, task * TIMES + START,
                  t->problem->costs[on_engine[*e].task].busy[*e], on_engine[*e].steps);
        on_engine[*e] = (latest){task, 0};
    }
}

int64_t tw_interval_of(tw_timer *t, const int *stages, const int *order, int64_t limit) {
    latest in_stream[STREAMS] = {{0}}, on_engine[TW_ENGINE_COUNT] = {{0}};
    for (int i = 0; i < t->problem->task_count; i++) {
        for (int s = 0; s < STREAMS; s++)
            if (t->tasks[order[i]].is_in[s])
                in_stream[s] = (latest){order[i], 1};
        TW_EACH (e, t->tasks[order[i]].engines)
            on_engine[*e] = (latest){order[i], 1};
    }
    t->constraints.count = 0;
    for (int i = 0; i < t->problem->task_count; i++)
        constrain_task(t, stages, order[i], in_stream, on_engine);
    return largest_ratio(t, t->bound, limit);
}

int64_t tw_start_in_step(const tw_timer *timer, int task) { return timer->times[task * TIMES + START]; }

int tw_critical_tasks(const tw_timer *timer, int *tasks) {
    int count = (int)tw_smaller(timer->circuit.count, timer->problem->task_count);
    for (int i = 0; i < count; i++)
        tasks[i] = timer->circuit.items[i];
    return count;
}
