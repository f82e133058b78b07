/* A schedule is one number for each task, its key: the stage times STEP, plus where it stands in the step. It is legal
 * if each task's key, plus the distance times STEP, is above those of the tasks that it follows. A move gives a new key
 * to a task of the critical circuit and drags along whatever must follow or precede it, so every candidate is legal
 * and costs cannot make it wrong. The search takes moves that lose nothing, and now and then one that loses a little.
 * Its random numbers are its own, so the result is the same each time. */
#include "schedule/modulo.h"

#include "base/integer.h"
#include "schedule/interval.h"

#include <string.h>

enum {
    STEP = 1 << 20,
    MOST_TASKS = 256,
    MOST_WORK = 120000,
    MOST_MOVES_PER_TASK = 150,
    FRUITLESS_MOVES_PER_TASK = 40,
    PATIENCE = 40
};

typedef struct {
    int *keys;
    int64_t interval;
} candidate;

typedef struct {
    const tw_loop_problem *problem;
    tw_timer *timer;
    int count, gap; /* between neighbouring keys, once spaced out */
    int *stages, *order;
    uint64_t random;
} searcher;

tw_precedence tw_precedence_between(const tw_loop_problem *problem, int from, tw_engine from_engine, int to,
                                    tw_engine to_engine) {
    tw_precedence result = {from, to, .cycles = problem->costs[from].duration + problem->costs[from].latency};
    if (from_engine == TW_CONTROL || to_engine == TW_CONTROL || from_engine == to_engine)
        return result;
    const tw_event_info *events = tw_events_between(problem->chip, from_engine, to_engine);
    result.cycles += events ? events->latency : 0;
    result.blocked = !events || events->blocks_stream ? to_engine : TW_CONTROL;
    return result;
}

static int random_below(searcher *s, int limit) {
    s->random = s->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((s->random >> 33) % (uint64_t)limit);
}

static bool move_to(int *key, int value, bool later) {
    bool moves = later ? *key < value : *key > value;
    *key = moves ? value : *key;
    return moves;
}

/* Moves the others in the same direction until the schedule is legal. False if that needs too many stages. */
static bool drag(const searcher *s, int *keys, bool later) {
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < s->problem->precedences.count; i++) {
            const tw_precedence *p = &s->problem->precedences.items[later ? i : s->problem->precedences.count - 1 - i];
            int slack = (int)tw_smaller(p->distance, s->problem->stage_limit) * STEP - 1, *from = &keys[p->from],
                *to = &keys[p->to];
            changed |= later ? move_to(to, *from - slack, true) : move_to(from, *to + slack, false);
            if (p->same_stage)
                changed |= later ? move_to(from, *to / STEP * STEP, true)
                                 : move_to(to, (int)tw_floor_quotient(*from, STEP) * STEP + STEP - 1, false);
            if (*from < 0 || *to >= s->problem->stage_limit * STEP)
                return false;
        }
    }
    return true;
}

static bool keeps_given_stages(const tw_loop_problem *problem, const int *keys) {
    for (int task = 0; task < problem->task_count && problem->stages; task++)
        if (keys[task] / STEP != problem->stages[task])
            return false;
    return true;
}

/* Program order, as far as the given stages allow. */
static bool start_keys(const searcher *s, int *keys) {
    for (int task = 0; task < s->count; task++)
        keys[task] = (s->problem->stages ? s->problem->stages[task] * STEP : 0) + (task + 1) * s->gap;
    return drag(s, keys, true) && keeps_given_stages(s->problem, keys);
}

bool tw_has_possible_stages(tw_context *context, const tw_loop_problem *problem) {
    int count = problem->task_count;
    return start_keys(&(searcher){problem, .count = count, .gap = STEP / (count + 1)},
                      TW_NEW_ARRAY(context, int, count));
}

/* Sets s->stages and s->order, and spaces the keys out again. The order is nearly sorted from the last call. */
static void decode(searcher *s, int *keys) {
    for (int i = 1; i < s->count; i++) {
        int task = s->order[i], at = i;
        for (; at > 0 && keys[s->order[at - 1]] % STEP > keys[task] % STEP; at--)
            s->order[at] = s->order[at - 1];
        s->order[at] = task;
    }
    for (int i = 0; i < s->count; i++) {
        int task = s->order[i];
        s->stages[task] = keys[task] / STEP;
        keys[task] = s->stages[task] * STEP + (i + 1) * s->gap;
    }
}

static void assign(const searcher *s, candidate *to, const candidate *from) {
    memcpy(to->keys, from->keys, (size_t)s->count * sizeof(int));
    to->interval = from->interval;
}

/* False if the move is not legal. */
static bool make_move(searcher *s, const candidate *from, int task, int key, candidate *trial) {
    if (key < 0 || key >= s->problem->stage_limit * STEP)
        return false;
    assign(s, trial, from);
    trial->keys[task] = key;
    if (!drag(s, trial->keys, key > from->keys[task]) || !keeps_given_stages(s->problem, trial->keys))
        return false;
    decode(s, trial->keys);
    return true;
}

/* Of the schedule that was decoded last. */
static bool is_within(searcher *s, candidate *trial, int64_t limit) {
    trial->interval = tw_interval_of(s->timer, s->stages, s->order, limit);
    return trial->interval <= limit;
}

/* Just before or just after another task, within a step of where the task is now. */
static int random_key(searcher *s, const candidate *now, int task, int other) {
    int key = now->keys[task] / STEP * STEP + now->keys[other] % STEP + (random_below(s, 2) ? s->gap : -s->gap) / 2;
    return random_below(s, 2) ? key : key + (key < now->keys[task] ? STEP : -STEP);
}

static void search(searcher *s, tw_context *context, candidate *best, candidate *now, candidate *trial) {
    int *critical = TW_NEW_ARRAY(context, int, s->count), critical_count = tw_critical_tasks(s->timer, critical);
    int moves = (int)tw_smaller(MOST_MOVES_PER_TASK * (int64_t)s->count,
                                MOST_WORK / (s->count + s->problem->precedences.count));
    assign(s, now, best);
    for (int move = 0, idle = 0, found = 0; move < moves && move - found < FRUITLESS_MOVES_PER_TASK * s->count &&
                                            best->interval > tw_lower_bound(s->timer);
         move++, idle++) {
        int task = critical_count ? critical[random_below(s, critical_count)] : 0;
        int other = critical_count && random_below(s, 4) ? critical[random_below(s, critical_count)]
                                                         : random_below(s, s->count);
        bool is_stuck = idle > PATIENCE;
        if (!make_move(s, now, task, random_key(s, now, task, other), trial) ||
            !is_within(s, trial, is_stuck ? best->interval * 5 / 4 : now->interval))
            continue;
        idle = is_stuck || trial->interval < now->interval ? 0 : idle;
        assign(s, now, trial);
        critical_count = tw_critical_tasks(s->timer, critical);
        if (now->interval < best->interval) {
            assign(s, best, now);
            found = move;
        }
    }
}

/* Stages cost memory and steps, and a changed order lengthens lives. */
static int64_t disorder_of(const searcher *s, const int *keys) {
    int64_t disorder = 0;
    for (int task = 0; task < s->count; task++) {
        disorder += (int64_t)(keys[task] / STEP) * s->count;
        for (int earlier = 0; earlier < task; earlier++)
            disorder += keys[earlier] % STEP > keys[task] % STEP;
    }
    return disorder;
}

/* Takes back each move that gains nothing: a task returns to the side of a neighbour in the program, or of its step. */
static void tidy(searcher *s, candidate *best, candidate *trial) {
    int64_t least = disorder_of(s, best->keys);
    for (int64_t before = least + 1, round = 0; least < before && least && round < 4; round++) {
        before = least;
        for (int task = 0; task < s->count; task++)
            for (int choice = 0; choice < 6; choice++) {
                int stage = best->keys[task] / STEP - choice / 3, side = choice % 3 - 1, other = task + side;
                int place = other < 0           ? s->gap / 2
                            : other == s->count ? STEP - s->gap / 2
                                                : best->keys[other] % STEP - side * s->gap / 2;
                if (make_move(s, best, task, stage * STEP + place, trial) && disorder_of(s, trial->keys) < least &&
                    is_within(s, trial, best->interval)) {
                    least = disorder_of(s, trial->keys);
                    assign(s, best, trial);
                }
            }
    }
}

static bool implies(const tw_precedence *a, const tw_precedence *b) {
    return a->from == b->from && a->to == b->to && a->distance <= b->distance && a->cycles >= b->cycles &&
           (a->blocked == b->blocked || b->blocked == TW_CONTROL) && a->same_stage >= b->same_stage;
}

/* Two tasks often meet in several buffers. */
static tw_loop_problem without_repeats(tw_context *context, const tw_loop_problem *problem) {
    tw_loop_problem lean = {problem->chip, problem->task_count, problem->stage_limit, problem->costs,
                            .stages = problem->stages};
    TW_EACH (p, problem->precedences) {
        bool is_implied = false;
        TW_EACH (other, problem->precedences)
            is_implied = is_implied || (implies(other, p) && (other < p || !implies(p, other)));
        if (!is_implied)
            TW_PUSH(context, lean.precedences, *p);
    }
    return lean;
}

tw_schedule tw_modulo_schedule(tw_context *context, const tw_loop_problem *given) {
    tw_loop_problem lean = given->task_count <= MOST_TASKS ? without_repeats(context, given) : *given, *problem = &lean;
    int count = problem->task_count;
    searcher s = {problem,
                  tw_new_timer(context, problem),
                  count,
                  STEP / (count + 1),
                  TW_NEW_ARRAY(context, int, count),
                  TW_NEW_ARRAY(context, int, count)};
    candidate best, now, trial, *all[] = {&best, &now, &trial};
    for (int i = 0; i < TW_COUNT(all); i++)
        all[i]->keys = TW_NEW_ARRAY(context, int, count);
    for (int task = 0; task < count; task++)
        s.order[task] = task;
    start_keys(&s, best.keys);
    decode(&s, best.keys);
    best.interval = tw_interval_of(s.timer, s.stages, s.order, TW_INFINITE);
    if (count > 1 && count <= MOST_TASKS) {
        search(&s, context, &best, &now, &trial);
        tidy(&s, &best, &trial);
        decode(&s, best.keys);
    }
    int64_t bound = tw_lower_bound(s.timer);
    return (tw_schedule){s.stages, s.order, best.interval, bound, best.interval == bound ? TW_OPTIMAL : TW_UNPROVED};
}
