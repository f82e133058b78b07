/* Seeded scheduling problems shaped like real loop bodies. Each task reads up to three earlier results, each result has
 * a few versions that its readers must free, and some tasks carry a value to the next iteration. */
#ifndef TW_TESTS_RANDOM_LOOPS_H
#define TW_TESTS_RANDOM_LOOPS_H

#include "schedule/modulo.h"

static int draw(uint64_t *state, int least, int most) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return least + (int)((*state >> 33) % (uint64_t)(most - least + 1));
}

static void precede(tw_context *context, tw_loop_problem *problem, const tw_engine *engines, int from, int to,
                    int distance) {
    tw_precedence precedence = tw_precedence_between(problem, from, engines[from], to, engines[to]);
    precedence.distance = distance;
    TW_PUSH(context, problem->precedences, precedence);
}

static tw_loop_problem random_loop(tw_context *context, int seed, int least_tasks, int most_tasks) {
    uint64_t state = (uint64_t)seed * UINT64_C(0x9e3779b97f4a7c15);
    const tw_chip *chip = seed % 4 ? &tw_chip_a2 : &tw_chip_sm90;
    int count = draw(&state, least_tasks, most_tasks);
    tw_task_cost *costs = TW_NEW_ARRAY(context, tw_task_cost, count);
    tw_engine *engines = TW_NEW_ARRAY(context, tw_engine, count);
    int *versions = TW_NEW_ARRAY(context, int, count);
    tw_loop_problem problem = {chip, count, draw(&state, 2, 4), costs};
    for (int task = 0; task < count; task++) {
        do
            engines[task] = (tw_engine)draw(&state, 1, TW_ENGINE_COUNT - 1);
        while (!chip->engines[engines[task]].exists);
        costs[task].duration = costs[task].busy[engines[task]] = INT64_C(32) * draw(&state, 1, 32);
        costs[task].latency = chip->engines[engines[task]].latency;
        versions[task] = draw(&state, 0, 2) ? problem.stage_limit : 1;
        for (int reads = task ? draw(&state, 0, 3) : 0; reads > 0; reads--) {
            int source = draw(&state, task > 5 ? task - 5 : 0, task - 1);
            precede(context, &problem, engines, source, task, 0);
            precede(context, &problem, engines, task, source, versions[source]);
        }
        if (task && !draw(&state, 0, 7))
            precede(context, &problem, engines, task, draw(&state, 0, task - 1), 1);
    }
    return problem;
}

#endif
