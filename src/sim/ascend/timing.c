#include "sim/ascend/npu.h"

/* ---- L2 holds the lines that came into it last ---- */

static void make_l2(tw_npu *npu) {
    int64_t end = 0;
    TW_EACH (memory, npu->launch->globals)
        end = tw_larger(end, memory->device_address + memory->size);
    npu->time.filled_at = tw_map_pages(npu->launch, (end / npu->model->line_bytes + 1) * (int64_t)sizeof(int64_t));
    npu->time.is_dirty = tw_map_pages(npu->launch, npu->model->l2_bytes / npu->model->line_bytes);
}

void tw_count_traffic(tw_pipe *pipe, const tw_sim_memory *memory, int64_t offset, int64_t rows, int64_t bytes,
                      int64_t pitch, bool writes) {
    tw_npu *npu = pipe->core->npu;
    tw_shared_time *shared = &npu->time;
    tw_pipe_time *time = &pipe->time;
    if (!shared->filled_at)
        make_l2(npu);
    bool bypasses = memory->bypasses_cache || pipe->current->bypasses_l2;
    int shift = tw_log2(npu->model->line_bytes);
    int64_t capacity = npu->model->l2_bytes >> shift, address = memory->device_address + offset;
    for (int64_t row = 0; row < rows; row++, address += pitch) {
        for (int64_t line = address >> shift; line <= (address + bytes - 1) >> shift; line++) {
            if (time->lines && line == time->last_line)
                continue;
            time->lines++;
            time->last_line = line;
            int64_t *filled_at = &shared->filled_at[line];
            if (!*filled_at || shared->fills - *filled_at >= capacity) {
                time->misses += !writes || bypasses;
                if (bypasses)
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

void tw_time_traffic(tw_pipe *pipe, double work, double latency) {
    tw_npu *npu = pipe->core->npu;
    const tw_model *model = npu->model;
    tw_pipe_time *time = &pipe->time;
    double line = (double)model->line_bytes;
    double hbm_lines = (double)time->misses + (double)time->write_backs * model->write_back_weight;
    work =
        tw_later(work, serve(&npu->time.l2_free, time->next, (double)time->lines * line / model->l2_bytes_per_cycle));
    work = tw_later(work, serve(&npu->time.hbm_free, time->next, hbm_lines * line / model->hbm_bytes_per_cycle));
    time->lines = time->misses = time->write_backs = 0;
    tw_occupy(pipe, work, latency);
}

void tw_time_transfer(tw_pipe *pipe, tw_route_kind route, int64_t bytes) {
    const tw_route_cost *cost = &pipe->core->npu->model->routes[route];
    tw_time_traffic(pipe, tw_later((double)bytes / cost->bytes_per_cycle + cost->overhead, cost->least), cost->latency);
}

void tw_time_vector(tw_pipe *pipe, double work) {
    const tw_model *model = pipe->core->npu->model;
    tw_occupy(pipe, work + (pipe->time.next >= pipe->time.end ? model->vector_start : 0), model->vector_drain);
}

void tw_time_scalar(tw_pipe *scalar, double cycles) {
    int64_t *iterations = &scalar->core->runner.thread->iterations;
    tw_occupy(scalar, cycles + (double)*iterations * scalar->core->npu->model->iteration, 0);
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
    *statistics = (tw_sim_statistics){true, (npu->time.end + npu->model->launch) / npu->model->cycles_per_us};
    for (int i = 0; i < TW_COUNT(columns); i++) {
        double busy = 0, total = npu->time.core_time[columns[i].is_cube];
        for (const tw_core *core = npu->cores; core < npu->cores + npu->core_count; core++)
            busy += core->is_cube == columns[i].is_cube ? core->pipes[columns[i].pipe].time.busy : 0;
        statistics->ratios[i].name = columns[i].name;
        statistics->ratios[i].value = total ? busy / total : 0;
    }
    statistics->ratio_count = TW_COUNT(columns);
}
