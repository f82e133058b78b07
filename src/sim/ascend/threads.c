/* The threads of a SIMT function. Each runs until it ends or must wait for others, a warp at a time.
 *
 * To the other pipes they are all the V pipe. Among themselves they are agents with a history of their own for each
 * memory. Only barriers order threads, and exchanges those of a warp, so all of a warp share what they know.
 *
 * A warp's instructions are rebuilt from its threads' accesses: the n-th of each thread make up the n-th. */
#include "sim/ascend/registers.h"

enum { WARP = 32, MAX_THREADS = 2048, BANKS = 32, BANK_BYTES = 4, GLOBAL_LINE = 128 };

typedef enum { RUNNING, AT_EXCHANGE, AT_BARRIER, ENDED } thread_state;

typedef struct {
    tw_worker *worker; /* NULL until it starts */
    thread_state state;
    struct {
        int64_t kind, dtype, bits, argument, width;
    } exchange;
    int64_t received;
} thread;

typedef struct {
    tw_spot place;
    int32_t bytes;
    tw_access_kind kind;
    int64_t iteration;
} logged_access;

typedef struct {
    int32_t clock;
    double waited; /* for global memory, since the last barrier */
    bool has_stored;
} warp;

struct tw_threads {
    tw_pipe *pipe;
    const tw_instruction *function;
    int count;
    thread threads[MAX_THREADS];
    warp warps[MAX_THREADS / WARP];

    int32_t clock, barrier_clock;
    int32_t *knowledge;
    tw_sim_memory *shadows; /* of each global memory, and then of UB */

    TW_LIST(logged_access) logs[WARP];
    int64_t iterations[WARP], slow_calls[WARP];
    double cycles;
};
typedef struct tw_threads tw_threads;

static const tw_model *model_of(const tw_threads *t) { return t->pipe->core->npu->model; }

/* ---- Accesses ---- */

static void check_among_threads(tw_threads *t, int index, tw_spot place, int64_t bytes, tw_sim_touch touch) {
    tw_launch *launch = t->pipe->launch;
    tw_sim_memory *shadow =
        &t->shadows[tw_is_global(place.memory) ? place.memory - launch->globals.items : launch->globals.count];
    uint32_t *history = shadow->history;
    *shadow = *place.memory;
    shadow->history = history;
    touch.access.agent = (uint16_t)(launch->agent_count + index);
    touch.access.clock = t->warps[index / WARP].clock + 1;
    touch.access.block = 0;
    tw_touch(launch, shadow, place.offset, bytes,
             &(tw_sim_touch){touch.access, t->knowledge, .may_repeat = touch.access.kind == TW_SIM_WRITES,
                             .ordered_from = 1});
}

static tw_spot start_access(tw_threads *t, tw_worker *worker, int64_t address, int64_t bytes, int64_t alignment,
                            tw_access_kind kind) {
    tw_pipe *pipe = t->pipe;
    tw_name_plain_access(pipe->core->npu->functions, kind);
    tw_sim_touch touch = tw_touch_by(pipe, kind);
    tw_spot place = tw_find_spot(pipe, address, bytes, alignment, &touch.access);
    if (!place.memory)
        return place;
    tw_touch(pipe->launch, place.memory, place.offset, bytes, &touch);
    place.memory->used = tw_larger(place.memory->used, place.offset + bytes);
    check_among_threads(t, worker->thread, place, bytes, touch);
    tw_mark_plain_access(pipe, place, bytes, kind);
    TW_PUSH(&pipe->launch->context, t->logs[worker->thread % WARP],
            (logged_access){place, (int32_t)bytes, kind, worker->runner.thread->iterations});
    return place;
}

static int64_t index_of(const tw_threads *t, int index, int64_t which) {
    const int64_t *extents = t->function->operands + 3;
    const tw_core *core = t->pipe->core;
    const int64_t answers[] = {index % extents[0],
                               index / extents[0] % extents[1],
                               index / extents[0] / extents[1],
                               extents[0],
                               extents[1],
                               extents[2],
                               core->group->block * core->npu->vectors + core->sub_block,
                               core->npu->blocks * core->npu->vectors,
                               index % WARP};
    return answers[which];
}

int64_t tw_call_from_thread(tw_pipe *pipe, tw_worker *worker, int operation, const int64_t *operands) {
    tw_threads *t = pipe->core->npu->functions->threads;
    thread *self = &t->threads[worker->thread];
    switch (operation) {
    case TW_SIM_READ:
    case TW_SIM_WRITE:
        start_access(t, worker, operands[0], operands[1], operands[2],
                     operation == TW_SIM_READ ? TW_SIM_READS : TW_SIM_WRITES);
        return 0;
    case TW_ASCEND_DIRECT: {
        int64_t size = tw_bytes((tw_dtype)operands[1]);
        tw_spot place = start_access(t, worker, operands[0], size, size, tw_kind_of_update(operands[2]));
        if (!place.memory)
            TW_PIPE_FINDING(pipe, "a thread has atomics only for global memory and UB");
        return tw_update_bytes(tw_bytes_at(place), operands);
    }
    case TW_ASCEND_THREAD: return index_of(t, worker->thread, operands[0]);
    case TW_ASCEND_SLOW_MATH: t->slow_calls[worker->thread % WARP]++; return 0;
    case TW_ASCEND_EXCHANGE:
        memcpy(&self->exchange, operands, sizeof self->exchange);
        if (!tw_is_power_of_two(self->exchange.width) || self->exchange.width > WARP)
            TW_PIPE_FINDING(pipe, "a shuffle is given the width %" PRId64 "\tUse a power of two up to 32.",
                            self->exchange.width);
        self->state = AT_EXCHANGE;
        break;
    case TW_ASCEND_BARRIER: self->state = AT_BARRIER; break;
    default:
        TW_PIPE_FINDING(pipe, "%s is called in a SIMT function, which has no vector registers",
                        tw_name_of_row(tw_api_call_count + tw_row_of(operands[0])));
    }
    tw_suspend(&worker->runner.fiber);
    return self->received;
}

/* ---- Time ---- */

/* Global memory serves a line at a time. Each bank of UB serves a word at a time, to all that want it. */
static double time_instruction(tw_threads *t, int turn) {
    int64_t seen[WARP], uses[BANKS] = {0}, most = 0;
    int count = 0, lines = 0;
    for (int lane = 0; lane < WARP; lane++) {
        if (turn >= t->logs[lane].count)
            continue;
        const logged_access *a = &t->logs[lane].items[turn];
        bool is_global = tw_is_global(a->place.memory), is_new = true;
        int64_t unit = is_global ? ~((a->place.memory->device_address + a->place.offset) / GLOBAL_LINE)
                                 : a->place.offset / BANK_BYTES;
        for (int i = count; is_new && a->kind != TW_SIM_UPDATES && i--;)
            is_new = seen[i] != unit;
        if (!is_new)
            continue;
        seen[count++] = unit;
        lines += is_global;
        if (is_global)
            tw_count_traffic(t->pipe, a->place.memory, a->place.offset, 1, 1, 0, a->kind != TW_SIM_READS);
        for (int64_t word = 0; !is_global && word * BANK_BYTES < a->bytes; word++)
            most = tw_larger(most, ++uses[(unit + word) % BANKS]);
    }
    return lines * model_of(t)->simt.line + (double)most;
}

/* A thread waits once for loads from global memory that follow each other within an iteration. */
static void time_round(tw_threads *t, warp *w) {
    const tw_model *model = model_of(t);
    int longest = 0;
    int64_t iterations = 0, slow_calls = 0;
    for (int lane = 0; lane < WARP; lane++) {
        longest = t->logs[lane].count > t->logs[longest].count ? lane : longest;
        iterations = tw_larger(iterations, t->iterations[lane]);
        slow_calls = tw_larger(slow_calls, t->slow_calls[lane]);
    }
    t->cycles += (double)iterations * model->simt.iteration + (double)slow_calls * model->simt.slow_math;
    int64_t loading_in = -1;
    for (int turn = 0; turn < t->logs[longest].count; turn++) {
        const logged_access *a = &t->logs[longest].items[turn];
        bool is_global = tw_is_global(a->place.memory), loads = is_global && a->kind == TW_SIM_READS;
        t->cycles += time_instruction(t, turn);
        w->waited += loads && loading_in != a->iteration ? model->simt.latency : 0;
        w->has_stored = is_global ? !loads : w->has_stored;
        loading_in = loads ? a->iteration : a->kind == TW_SIM_READS ? loading_in : -1;
    }
    for (int lane = 0; lane < WARP; lane++)
        t->logs[lane].count = (int)(t->iterations[lane] = t->slow_calls[lane] = 0);
}

/* ---- Exchanges within a warp ---- */

static int64_t source_lane(const thread *self, int64_t lane) {
    int64_t width = self->exchange.width, argument = self->exchange.argument, first = lane / width * width;
    int64_t source = self->exchange.kind == TW_FROM_LANE    ? first + (argument & (width - 1))
                     : self->exchange.kind == TW_FROM_BELOW ? lane - (uint32_t)argument
                     : self->exchange.kind == TW_FROM_ABOVE ? lane + (uint32_t)argument
                                                            : lane ^ (argument & (WARP - 1));
    return source >= first + width || (source < first && self->exchange.kind != TW_FROM_XOR) ? lane : source;
}

/* Sums go by halves, as a butterfly of shuffles would. */
static int64_t combine(const thread *lanes, uint32_t active, int64_t kind, int64_t dtype) {
    int64_t values[WARP], result = 0;
    for (int lane = 0; lane < WARP; lane++) {
        values[lane] = active >> lane & 1 ? lanes[lane].exchange.bits : 0;
        result |= (int64_t)(values[lane] != 0) << lane;
    }
    if (kind == TW_BALLOT)
        return result;
    for (int half = WARP / 2; half; half /= 2) {
        for (int lane = 0; lane < half; lane++) {
            int64_t update = !(active >> lane & 1) ? TW_UPDATE_STORE
                             : kind == TW_WARP_SUM ? TW_UPDATE_ADD
                             : kind == TW_WARP_MAX ? TW_UPDATE_MAX
                                                   : TW_UPDATE_MIN;
            if (active >> (lane + half) & 1)
                tw_update_bytes((uint8_t *)&values[lane], (const int64_t[]){0, dtype, update, values[lane + half], 0});
        }
        active |= active >> half;
    }
    return values[0];
}

/* Where a warp has diverged, those that are furthest behind in the code go first. Returns whether any were waiting. */
static bool exchange(tw_threads *t, thread *lanes, int count) {
    const thread *first = NULL;
    for (const thread *lane = lanes; lane < lanes + count; lane++) {
        if (lane->state == RUNNING)
            return false;
        if (lane->state == AT_EXCHANGE && (!first || lane->worker->runner.site < first->worker->runner.site))
            first = lane;
    }
    if (!first)
        return false;
    uint32_t active = 0;
    for (int i = 0; i < count; i++)
        active |=
            (uint32_t)(lanes[i].state == AT_EXCHANGE && lanes[i].worker->runner.site == first->worker->runner.site)
            << i;
    int64_t kind = first->exchange.kind;
    if (kind > TW_BALLOT && first->exchange.dtype >= TW_SIM_OTHER)
        TW_FINDING(t->pipe->launch, first->worker->runner.site,
                   "the simulator does not model a warp's reduction on this type");
    int64_t all = kind >= TW_BALLOT ? combine(lanes, active, kind, first->exchange.dtype) : 0;
    for (int i = 0; i < count; i++) {
        if (!(active >> i & 1))
            continue;
        int64_t source = kind >= TW_BALLOT ? i : source_lane(&lanes[i], i);
        if (!(active >> source & 1))
            TW_FINDING(t->pipe->launch, first->worker->runner.site,
                       "a value that was never written: thread %d shuffles from lane %" PRId64
                       ", which is not taking part\tLet the whole warp reach the shuffle.",
                       lanes[i].worker->thread, source);
        lanes[i].received = kind >= TW_BALLOT ? all : lanes[source].exchange.bits;
        lanes[i].state = RUNNING;
    }
    t->cycles += model_of(t)->simt.exchange;
    return true;
}

/* ---- Who runs next ---- */

static void know_of_warp(tw_threads *t, int first, int32_t clock) {
    for (int lane = 0; lane < WARP; lane++)
        t->knowledge[t->pipe->launch->agent_count + first + lane] = clock;
}

/* Returns whether all its threads have ended or reached a barrier. */
static bool run_warp(tw_threads *t, int first) {
    tw_functions *functions = t->pipe->core->npu->functions;
    warp *w = &t->warps[first / WARP];
    thread *lanes = &t->threads[first];
    int count = (int)tw_smaller(WARP, t->count - first);
    for (;; w->clock = t->clock += 2) {
        know_of_warp(t, first, w->clock);
        for (int i = 0; i < count; i++) {
            if (lanes[i].state != RUNNING)
                continue;
            tw_worker *worker = lanes[i].worker =
                lanes[i].worker ? lanes[i].worker : tw_take_worker(t->pipe, t->function);
            worker->thread = first + i;
            lanes[i].state = tw_run_worker(functions, worker) ? ENDED : lanes[i].state;
            t->iterations[i] = worker->runner.thread->iterations;
            worker->runner.thread->iterations = 0;
        }
        time_round(t, w);
        if (!exchange(t, lanes, count))
            break;
    }
    know_of_warp(t, first, t->barrier_clock);
    bool has_stopped = true;
    for (int i = 0; i < count; i++)
        has_stopped &= lanes[i].state >= AT_BARRIER;
    return has_stopped;
}

/* A thread that has ended is not waited for. Returns whether any go on. */
static bool pass_barrier(tw_threads *t) {
    const tw_model *model = model_of(t);
    if (t->clock > INT32_MAX / 2)
        TW_PIPE_FINDING(t->pipe, "threads have met more often than the simulator can count");
    t->barrier_clock = t->clock += 2;
    for (int first = 0; first < MAX_THREADS; first += WARP)
        know_of_warp(t, first, t->barrier_clock);
    double waited = 0;
    for (warp *w = t->warps; w < t->warps + tw_ceil_quotient(t->count, WARP); w++) {
        waited = tw_later(waited, w->waited + (w->has_stored ? model->simt.latency : 0));
        t->cycles += model->simt.barrier;
        *w = (warp){t->barrier_clock};
    }
    t->cycles += waited;
    bool goes_on = false;
    for (thread *each = t->threads; each < t->threads + t->count; each++) {
        each->state = each->state == AT_BARRIER ? RUNNING : each->state;
        goes_on |= each->state == RUNNING;
    }
    return goes_on;
}

double tw_run_threads(tw_pipe *pipe, const tw_instruction *function) {
    tw_functions *functions = pipe->core->npu->functions;
    tw_launch *launch = pipe->launch;
    if (!functions->threads) {
        functions->threads = TW_NEW(&launch->context, tw_threads);
        functions->threads->knowledge = TW_NEW_ARRAY(&launch->context, int32_t, launch->agent_count + MAX_THREADS);
        functions->threads->shadows = TW_NEW_ARRAY(&launch->context, tw_sim_memory, launch->globals.count + 1);
    }
    tw_threads *t = functions->threads;
    t->pipe = pipe;
    t->function = function;
    t->count = (int)(function->operands[3] * function->operands[4] * function->operands[5]);
    memset(t->threads, 0, (size_t)t->count * sizeof *t->threads);
    pipe->core->simt_site = function->site;
    for (t->cycles = model_of(t)->simt.start; pass_barrier(t);) {
        for (bool have_stopped = false; !have_stopped;) {
            have_stopped = true;
            for (int first = 0; first < t->count; first += WARP)
                have_stopped &= run_warp(t, first);
        }
    }
    return t->cycles;
}
