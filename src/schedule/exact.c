/* The exact scheduler. It states the constraints of interval.h for every schedule at once, in SMT-LIB, and asks Z3 for
 * one with a shorter interval than the best so far. Task t has a stage s_t, a place p_t, a start x_t, and a time g_t_r
 * in each of its streams r. Z3's answer is timed by our own code, which also shows that the two agree. */
#include "base/integer.h"
#include "base/text.h"
#include "schedule/interval.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    void *(*Z3_mk_config)(void);
    void (*Z3_del_config)(void *config);
    void *(*Z3_mk_context)(void *config);
    void (*Z3_del_context)(void *context);
    void (*Z3_set_error_handler)(void *context, void *handler);
    const char *(*Z3_eval_smtlib2_string)(void *context, const char *commands);
} z3_api;

/* The library stays open, as Z3 keeps state for the process. */
static z3_api open_z3(tw_context *context, const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    z3_api api = {0};
#define FIND(name) (*(void **)&api.name = dlsym(library, #name))
    if (!library || !FIND(Z3_mk_config) || !FIND(Z3_del_config) || !FIND(Z3_mk_context) || !FIND(Z3_del_context) ||
        !FIND(Z3_set_error_handler) || !FIND(Z3_eval_smtlib2_string))
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "the exact scheduler cannot open Z3: %s\tinstall it with `pip install tilewright[z3]`", dlerror());
#undef FIND
    dlclose(library);
    return api;
}

/* With no error handler, Z3 reports an error in its answer instead of ending the process. */
static const char *ask(tw_context *context, const z3_api *api, const char *commands) {
    void *config = api->Z3_mk_config(), *solver = api->Z3_mk_context(config);
    api->Z3_del_config(config);
    api->Z3_set_error_handler(solver, NULL);
    const char *answer = tw_format(context, "%s", api->Z3_eval_smtlib2_string(solver, commands));
    api->Z3_del_context(solver);
    return answer;
}

/* b follows a, in this step or `ahead` cycles later. */
static void state_succession(tw_text *out, const tw_loop_problem *problem, int a, int b, long long ahead) {
    for (int r = 0; r < problem->chip->role_count; r++) {
        tw_role role = problem->chip->roles[r].role;
        if (!tw_passes_through(problem, a, role) || !tw_passes_through(problem, b, role))
            continue;
        long long held = tw_cycles_in_stream(problem, a, role);
        if (held)
            tw_appendf(out, " (>= (+ g_%d_%d %lld) (+ x_%d %lld))", b, role, ahead, a, held);
        else
            tw_appendf(out, " (>= (+ g_%d_%d %lld) g_%d_%d)", b, role, ahead, a, role);
    }
    for (int e = 0; e < TW_ENGINE_COUNT; e++)
        if (problem->costs[a].busy[e] && problem->costs[b].busy[e])
            tw_appendf(out, " (>= (+ x_%d %lld) (+ x_%d %lld))", b, ahead, a, (long long)problem->costs[a].busy[e]);
}

static void state_task(tw_text *out, const tw_loop_problem *problem, int task, long long interval) {
    tw_appendf(out, "(declare-const s_%d Int) (declare-const p_%d Int) (declare-const x_%d Int)\n", task, task, task);
    tw_appendf(out, "(assert (and (<= 0 s_%d) (< s_%d %d)))\n", task, task, problem->stage_limit);
    if (problem->stages)
        tw_appendf(out, "(assert (= s_%d %d))\n", task, problem->stages[task]);
    for (int r = 0; r < problem->chip->role_count; r++) {
        tw_role role = problem->chip->roles[r].role;
        if (tw_passes_through(problem, task, role))
            tw_appendf(out, "(declare-const g_%d_%d Int) (assert (>= x_%d g_%d_%d))\n", task, role, task, task, role);
    }
    for (int other = 0; other < task; other++) {
        tw_appendf(out, "(assert (or");
        for (int swap = 0; swap < 2; swap++) {
            int first = swap ? task : other, second = swap ? other : task;
            tw_appendf(out, " (and (< p_%d p_%d)", first, second);
            state_succession(out, problem, first, second, 0);
            state_succession(out, problem, second, first, interval);
            tw_append(out, ")");
        }
        tw_append(out, "))\n");
    }
}

/* One case for each number of steps between the two, which keeps every atom a difference of two variables. */
static void state_precedence(tw_text *out, const tw_loop_problem *problem, const tw_precedence *p, long long interval) {
    const char *time = p->blocked == TW_CONTROL
                           ? tw_format(out->context, "x_%d", p->to)
                           : tw_format(out->context, "g_%d_%d", p->to, problem->chip->engines[p->blocked].role);
    long long cycles = p->cycles;
    tw_appendf(out, "(assert (>= (+ s_%d %d) s_%d))\n", p->to, p->distance, p->from);
    if (p->same_stage)
        tw_appendf(out, "(assert (= s_%d s_%d))\n", p->to, p->from);
    for (int steps = 0; steps < p->distance + problem->stage_limit; steps++) {
        tw_appendf(out, "(assert (=> (<= (+ s_%d %d) (+ s_%d %d)) (and (>= (+ %s %lld) (+ x_%d %lld))", p->to,
                   p->distance, p->from, steps, time, interval * steps, p->from, cycles);
        tw_appendf(out, steps ? ")))\n" : " (< p_%d p_%d))))\n", p->from, p->to);
    }
}

static const char *state_problem(tw_context *context, const tw_loop_problem *problem, int64_t interval, int budget) {
    tw_text out = {context};
    tw_appendf(&out, "(set-option :rlimit %d)\n", budget);
    for (int task = 0; task < problem->task_count; task++)
        state_task(&out, problem, task, interval);
    TW_EACH (p, problem->precedences)
        state_precedence(&out, problem, p, interval);
    tw_append(&out, "(check-sat-using (then simplify smt))\n(set-option :rlimit 0)\n");
    for (int task = 0; task < problem->task_count; task++) {
        tw_appendf(&out, "(eval s_%d :completion true)\n(eval (+ 0", task);
        for (int other = 0; other < problem->task_count; other++)
            tw_appendf(&out, " (ite (< p_%d p_%d) 1 0)", other, task);
        tw_append(&out, ") :completion true)\n");
    }
    return tw_string(&out);
}

static void read_schedule(const char *numbers, int count, tw_schedule *schedule) {
    for (int task = 0; task < count; task++) {
        char *end;
        schedule->stages[task] = (int)strtol(numbers, &end, 10);
        schedule->order[strtoul(end, &end, 10) % (unsigned)count] = task;
        numbers = end;
    }
}

void tw_improve_exactly(tw_context *context, const tw_loop_problem *problem, const char *library, int budget,
                        tw_schedule *schedule) {
    z3_api api = open_z3(context, library);
    tw_timer *timer = tw_new_timer(context, problem);
    /* The first query tries to prove what we have. If that fails, the rest bisect. */
    for (int64_t wanted = schedule->interval - 1; schedule->lower_bound < schedule->interval;
         wanted = (schedule->lower_bound + schedule->interval - 1) / 2) {
        const char *answer = ask(context, &api, state_problem(context, problem, wanted, budget));
        if (strncmp(answer, "unsat", strlen("unsat")) == 0) {
            schedule->lower_bound = wanted + 1;
        } else if (strncmp(answer, "sat", strlen("sat")) == 0) {
            read_schedule(answer + strlen("sat"), problem->task_count, schedule);
            schedule->interval = tw_interval_of(timer, schedule->stages, schedule->order, TW_INFINITE);
            if (schedule->interval > wanted)
                tw_fail_as(context, TW_ERROR_INTERNAL, (tw_position){0}, "Z3's schedule is slower than it claims");
        } else if (strncmp(answer, "unknown", strlen("unknown")) == 0 || strstr(answer, "resource limit")) {
            schedule->proof = TW_OUT_OF_BUDGET;
            return;
        } else {
            tw_fail_as(context, TW_ERROR_INTERNAL, (tw_position){0}, "Z3 answered: %.200s", answer);
        }
    }
    schedule->proof = TW_OPTIMAL;
}
