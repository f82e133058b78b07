/* How often the built-in scheduler reaches the interval that Z3 proves optimal, on seeded random loops of 5 to 20
 * tasks.
 *
 *     bench_scheduler PATH_OF_LIBZ3 [LOOPS] */
#include "../tests/c/random_loops.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    tw_context context;
    const char *library;
    int loops, optimal, beaten, undecided, at_bound, as_written;
    double loss, seconds;
} tally;

static void measure(void *data) {
    tally *t = data;
    for (int seed = 0; seed < t->loops; seed++) {
        tw_loop_problem problem = random_loop(&t->context, seed, 5, 20);
        clock_t started = clock();
        tw_schedule schedule = tw_modulo_schedule(&t->context, &problem);
        t->seconds += (double)(clock() - started) / CLOCKS_PER_SEC;
        int64_t built_in = schedule.interval;
        bool is_changed = false;
        for (int task = 0; task < problem.task_count; task++)
            is_changed |= schedule.stages[task] || schedule.order[task] != task;
        t->as_written += !is_changed;
        t->at_bound += schedule.proof == TW_OPTIMAL;
        tw_improve_exactly(&t->context, &problem, t->library, TW_EXACT_BUDGET, &schedule);
        *(schedule.interval < built_in ? &t->beaten : schedule.proof == TW_OPTIMAL ? &t->optimal : &t->undecided) += 1;
        t->loss += (double)built_in / (double)schedule.interval - 1;
    }
}

int main(int count, char **arguments) {
    tally t = {.library = count > 1 ? arguments[1] : "libz3.so",
               .loops = count > 2 ? (int)strtol(arguments[2], NULL, 10) : 500};
    bool succeeded = tw_try(&t.context, measure, &t);
    if (succeeded)
        printf("%d loops: %d proved optimal, %d beaten by Z3, %d undecided within its budget\n"
               "%d met the lower bound, and %d were left as written\n"
               "mean loss %.2f%%, mean time %.2f ms\n",
               t.loops, t.optimal, t.beaten, t.undecided, t.at_bound, t.as_written, 100 * t.loss / t.loops,
               1000 * t.seconds / t.loops);
    else
        fprintf(stderr, "%s\n", t.context.error.cause);
    tw_context_free(&t.context);
    return !succeeded;
}
