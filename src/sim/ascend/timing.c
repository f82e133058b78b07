#include "sim/ascend/npu.h"

/* docs/validation.md says where each figure comes from. Those that were fitted name the row that they were fitted on.
 */
static const tw_costs a2_costs = {
    .chip = &tw_chip_a2,
    .vectors_per_cube = 2,
    .queue_depths =
        {[PIPE_V] = 64, [PIPE_M] = 32, [PIPE_MTE1] = 32, [PIPE_MTE2] = 64, [PIPE_MTE3] = 64, [PIPE_FIX] = 64},
    .cycles_per_us = 1850,
    .launch = 900,     /* add-1 */
    .block_start = 80, /* add-5 */
    .cross_core = 500,
    .issue = 2, /* add-1 */
    .iteration = 4,
    .scalar_access = 10, /* add-0 */
    .scalar_miss = 420,
    .routes =
        {
            [TW_GM_TO_UB] = {59, .least = 21, .latency = 420},  /* copy-1, add-1 */
            [TW_UB_TO_GM] = {109, .least = 21, .latency = 220}, /* add-1 */
            [TW_GM_TO_L1] = {82, .least = 21, .latency = 420},  /* mm */
            [TW_L0C_TO_GM] = {41, .least = 21, .latency = 220},
            [TW_TO_L0A] = {256, .overhead = 22}, /* mm */
            [TW_TO_L0B] = {128, .overhead = 22},
            [TW_WITHIN_UB] = {256, .least = 1, .latency = 24},
        },
    .line_bytes = 512,
    .l2_bytes = INT64_C(192) << 20,
    .l2_bytes_per_cycle = 2750,
    .hbm_bytes_per_cycle = 780, /* copy-3, copy-5, nz-2, add-5 */
    .write_back_weight = 1.7,   /* add-3 */
    .multiply_overhead = 10,    /* mm */
    .multiply_latency = 40,
    .unit_handover = 40,
    .k_per_cycle = {[TW_F16] = 16, [TW_BF16] = 16, [TW_F32] = 4, [TW_I8] = 32},
    .hf32_k_per_cycle = 8,
    .vector_start = 10,
    .vector_drain = 14,
    .slow_lanes_per_cycle = 32,
    .gather_lanes_per_cycle = 5,
    .reduce_cycles = 7,
    .bank_groups = 16,
    .bank_span = INT64_C(64) << 10,
};

void tw_start_timing(tw_npu *npu) {
    static const tw_costs *const chips[] = {&a2_costs};
    for (int i = 0; i < TW_COUNT(chips); i++)
        if (chips[i]->chip == npu->launch->program->chip)
            npu->costs = chips[i];
    if (!npu->costs)
        TW_FINDING(npu->launch, 0, "the simulator has no model of the chip %s", npu->launch->program->chip->name);
}

/* ---- L2 holds the lines that came into it last ---- */

static void make_l2(tw_npu *npu) {
    int64_t end = 0;
    TW_EACH (memory, npu->launch->globals)
        end = tw_larger(end, memory->device_address + memory->size);
    npu->time.filled_at = tw_map_pages(npu->launch, (end / npu->costs->line_bytes + 1) * (int64_t)sizeof(int64_t));
    npu->time.is_dirty = tw_map_pages(npu->launch, npu->costs->l2_bytes / npu->costs->line_bytes);
}

void tw_count_traffic(tw_pipe *pipe, const tw_sim_memory *memory, int64_t offset, int64_t rows, int64_t bytes,
                      int64_t pitch, bool writes) {
    tw_npu *npu = pipe->core->npu;
    tw_shared_time *shared = &npu->time;
    tw_pipe_time *time = &pipe->time;
    if (!shared->filled_at)
        make_l2(npu);
    int shift = tw_log2(npu->costs->line_bytes);
    int64_t capacity = npu->costs->l2_bytes >> shift, address = memory->device_address + offset;
    for (int64_t row = 0; row < rows; row++, address += pitch) {
        for (int64_t line = address >> shift; line <= (address + bytes - 1) >> shift; line++) {
            if (time->lines && line == time->last_line)
                continue;
            time->lines++;
            time->last_line = line;
            int64_t *filled_at = &shared->filled_at[line];
            if (!*filled_at || shared->fills - *filled_at >= capacity) {
                time->misses += !writes || memory->bypasses_cache;
                if (memory->bypasses_cache)
                    continue;
                *filled_at = ++shared->fills;
                time->write_backs += shared->is_dirty[*filled_at % capacity];
                shared->is_dirty[*filled_at % capacity] = false;
            }
            if (writes)
                shared->is_dirty[*filled_at % capacity] = true;
        }
    }
}

/* ---- Pipes ---- */

void tw_occupy(tw_pipe *pipe, double work, double latency) {
    tw_pipe_time *time = &pipe->time;
    double start = tw_later(time->next, time->end);
    time->next = tw_later(time->next + work, time->not_before);
    double end = time->next + latency;
    if (end <= start)
        return;
    time->busy += end - start;
    time->end = end;
    if (pipe->core->npu->trace)
        tw_trace_work(pipe, start, end);
}

/* Returns how long after `now` the queue has served this much. */
static double serve(double *free, double now, double cycles) {
    if (!cycles)
        return 0;
    *free = tw_later(*free, now) + cycles;
    return *free - now;
}

void tw_time_transfer(tw_pipe *pipe, tw_route_kind route, int64_t bytes) {
    tw_npu *npu = pipe->core->npu;
    const tw_costs *costs = npu->costs;
    const tw_route_cost *cost = &costs->routes[route];
    tw_pipe_time *time = &pipe->time;
    double work = tw_later((double)bytes / cost->bytes_per_cycle + cost->overhead, cost->least),
           line = (double)costs->line_bytes;
    double hbm_lines = (double)time->misses + (double)time->write_backs * costs->write_back_weight;
    work =
        tw_later(work, serve(&npu->time.l2_free, time->next, (double)time->lines * line / costs->l2_bytes_per_cycle));
    work = tw_later(work, serve(&npu->time.hbm_free, time->next, hbm_lines * line / costs->hbm_bytes_per_cycle));
    time->lines = time->misses = time->write_backs = 0;
    tw_occupy(pipe, work, cost->latency);
}

void tw_time_vector(tw_pipe *pipe, double work) {
    const tw_costs *costs = pipe->core->npu->costs;
    tw_occupy(pipe, work + (pipe->time.next >= pipe->time.end ? costs->vector_start : 0), costs->vector_drain);
}

void tw_time_scalar(tw_pipe *scalar, double cycles) {
    int64_t *iterations = &scalar->core->runner.thread->iterations;
    tw_occupy(scalar, cycles + (double)*iterations * scalar->core->npu->costs->iteration, 0);
    *iterations = 0;
}

void tw_summarise_timing(tw_npu *npu) {
    static const struct {
        const char *name;
        bool is_cube;
        pipe_t pipe;
    } columns[] = {
        {"aic_mac_ratio", true, PIPE_M},      {"aic_mte1_ratio", true, PIPE_MTE1},
        {"aic_mte2_ratio", true, PIPE_MTE2},  {"aic_fixpipe_ratio", true, PIPE_FIX},
        {"aic_scalar_ratio", true, PIPE_S},   {"aiv_vec_ratio", false, PIPE_V},
        {"aiv_mte2_ratio", false, PIPE_MTE2}, {"aiv_mte3_ratio", false, PIPE_MTE3},
        {"aiv_scalar_ratio", false, PIPE_S},
    };
    tw_sim_statistics *statistics = npu->launch->statistics;
    *statistics = (tw_sim_statistics){true, (npu->time.end + npu->costs->launch) / npu->costs->cycles_per_us};
    for (int i = 0; i < TW_COUNT(columns); i++) {
        double busy = 0, total = npu->time.core_time[columns[i].is_cube];
        for (const tw_core *core = npu->cores; core < npu->cores + npu->core_count; core++)
            busy += core->is_cube == columns[i].is_cube ? core->pipes[columns[i].pipe].time.busy : 0;
        statistics->ratios[i].name = columns[i].name;
        statistics->ratios[i].value = total ? busy / total : 0;
    }
    statistics->ratio_count = TW_COUNT(columns);
}
