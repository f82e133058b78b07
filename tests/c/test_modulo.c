/* The built-in scheduler, against every schedule of small loops. */
#include "check.h"
#include "random_loops.h"
#include "schedule/interval.h"

enum { MOST = 4, LOOPS = 60 };

static bool is_legal(const tw_loop_problem *problem, const int *stages, const int *order) {
    int place[32], seen = 0;
    for (int i = 0; i < problem->task_count; i++) {
        place[order[i]] = i;
        seen |= 1 << order[i];
        if (stages[i] < 0 || stages[i] >= problem->stage_limit)
            return false;
    }
    if (seen != (1 << problem->task_count) - 1)
        return false;
    TW_EACH (p, problem->precedences) {
        int steps = p->distance + stages[p->to] - stages[p->from];
        if (steps < 0 || (steps == 0 && place[p->from] >= place[p->to]))
            return false;
    }
    return true;
}

static int64_t best_of_all(tw_context *context, const tw_loop_problem *problem) {
    tw_timer *timer = tw_new_timer(context, problem);
    int64_t best = INT32_MAX;
    for (int code = 0; code < 1 << 4 * MOST; code++) {
        int stages[MOST], order[MOST];
        for (int i = 0; i < MOST; i++) {
            stages[i] = code >> 4 * i & 3;
            order[i] = code >> (4 * i + 2) & 3;
        }
        int64_t interval = is_legal(problem, stages, order) ? tw_interval_of(timer, stages, order, best) : best;
        best = interval < best ? interval : best;
    }
    return best;
}

static void small_loops_are_optimal(tw_context *context) {
    int moved = 0;
    for (int seed = 0; seed < LOOPS; seed++) {
        tw_loop_problem problem = random_loop(context, seed, MOST, MOST);
        tw_schedule schedule = tw_modulo_schedule(context, &problem);
        CHECK(schedule.interval == best_of_all(context, &problem));
        for (int task = 0; task < MOST; task++)
            moved += schedule.stages[task] || schedule.order[task] != task;
    }
    CHECK(moved > 0);
}

static void large_loops_are_legal(tw_context *context) {
    for (int seed = 0; seed < LOOPS; seed++) {
        tw_loop_problem problem = random_loop(context, seed, 5, 20);
        tw_schedule schedule = tw_modulo_schedule(context, &problem);
        CHECK(is_legal(&problem, schedule.stages, schedule.order));
        CHECK(schedule.lower_bound <= schedule.interval);
        CHECK(schedule.interval ==
              tw_interval_of(tw_new_timer(context, &problem), schedule.stages, schedule.order, INT32_MAX));
    }
}

static void check_all(void *context) {
    small_loops_are_optimal(context);
    large_loops_are_legal(context);
}

int main(void) {
    tw_context context = {0};
    CHECK(tw_try(&context, check_all, &context));
    tw_context_free(&context);
    return failures != 0;
}
