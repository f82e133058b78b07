/* Which bytes a SIMD function has really read, and whether its accesses are in order: with each other, through
 * registers and asc_mem_bar, and with those of the other pipes. Loads start in order, so what depends on one follows
 * all the loads before it. */
#include "sim/ascend/registers.h"

static tw_context *context_of(const tw_step *step) { return &step->pipe->launch->context; }

/* ---- The graph ---- */

int64_t tw_node_of(tw_step *step, int result) {
    if (!step->nodes[result]) {
        TW_PUSH(context_of(step), step->functions->live, (tw_byte_set){0});
        step->nodes[result] = step->functions->live.count;
    }
    return step->nodes[result];
}

void tw_depend(tw_step *step, int result, const tw_register *source, int64_t from_width, int64_t to_width,
               const tw_byte_set *used) {
    if (source && source->node)
        TW_PUSH(context_of(step), step->functions->edges,
                (tw_edge){source->node, tw_node_of(step, result), *used, (int16_t)from_width, (int16_t)to_width});
}

void tw_depend_through(tw_step *step, int result, const tw_register *source, const tw_byte_map *map, int map_start) {
    if (source && source->node)
        TW_PUSH(context_of(step), step->functions->edges,
                (tw_edge){source->node, tw_node_of(step, result), .map_start = (int16_t)map_start, .map = map});
}

static void add_bytes(tw_byte_set *set, const tw_byte_set *more) {
    for (int i = 0; i < TW_COUNT(set->words); i++)
        set->words[i] |= more->words[i];
}

void tw_use_bytes(tw_functions *functions, const tw_register *source, const tw_byte_set *used) {
    if (source && source->node)
        add_bytes(&functions->live.items[source->node - 1], used);
}

/* Calls for each byte of a set. */
#define EACH_BYTE(i, set)                                                                                              \
    for (int64_t word_ = 0; word_ < TW_COUNT((set)->words); word_++)                                                   \
        for (uint64_t rest_ = (set)->words[word_], i;                                                                  \
             rest_ && ((i) = 64 * (uint64_t)word_ + (uint64_t)__builtin_ctzll(rest_), true); rest_ &= rest_ - 1)

static void add_mapped(tw_byte_set *from, const tw_byte_set *live, const tw_byte_map *map, int64_t start) {
    EACH_BYTE(i, live)
    if (map->from[i] >= start && map->from[i] < start + TW_VECTOR_BYTES)
        tw_add_byte(from, map->from[i] - start);
}

static void follow_edge(const tw_edge *edge, tw_byte_set *from, const tw_byte_set *live) {
    if (edge->map) {
        add_mapped(from, live, edge->map, edge->map_start);
        return;
    }
    if (tw_is_full(live)) {
        add_bytes(from, &edge->used);
        return;
    }
    int64_t last = -1, shift = tw_log2(edge->to_width);
    EACH_BYTE(i, live) {
        int64_t lane = (int64_t)i >> shift, start = lane * edge->from_width;
        for (int64_t at = start; lane != last && at < tw_smaller(start + edge->from_width, TW_VECTOR_BYTES); at += 64)
            from->words[at / 64] |= edge->used.words[at / 64] & UINT64_MAX >> (64 - tw_smaller(edge->from_width, 64))
                                                                                  << at % 64;
        last = lane;
    }
}

/* ---- Accesses and barriers, as they happen ---- */

void tw_note_access(tw_step *step, tw_function_access access) {
    access.step = step->number;
    access.after = step->after;
    access.site = step->instruction->site;
    access.row = step->instruction->row;
    TW_PUSH(context_of(step), step->functions->accesses, access);
}

void tw_scalar_step(tw_pipe *pipe, tw_spot place, int64_t bytes, tw_access_kind kind) {
    tw_functions *functions = pipe->core->npu->functions;
    tw_traffic traffic = kind == TW_SIM_READS ? TW_SCALAR_LOADS : TW_SCALAR_STORES;
    tw_step step = {functions, pipe, pipe->current, ++functions->steps, .after = functions->known[traffic]};
    step.after.steps[TW_SCALAR_STORES] = step.number;
    if (place.offset + bytes > place.memory->size)
        tw_access_bytes(pipe, place, bytes, kind);
    if (tw_step_has_data(&step))
        tw_note_access(&step, (tw_function_access){traffic, place.offset, bytes});
    double end = tw_time_step(pipe, kind == TW_SIM_READS ? TW_COST_LOAD : TW_COST_STORE, 1, traffic, 0);
    functions->time.floor = tw_later(functions->time.floor, kind == TW_SIM_READS ? end : 0);
}

enum { VLD = 1 << TW_VECTOR_LOADS, VST = 1 << TW_VECTOR_STORES, LD = 1 << TW_SCALAR_LOADS, ST = 1 << TW_SCALAR_STORES };
#define BARRIER(name, from, to) [name] = {#name, from, to}
static const struct {
    const char *name;
    int from, to;
} barriers[] = {
    BARRIER(VV_ALL, VLD | VST, VLD | VST),
    BARRIER(VST_VLD, VST, VLD),
    BARRIER(VLD_VST, VLD, VST),
    BARRIER(VST_VST, VST, VST),
    BARRIER(VS_ALL, VLD | VST, LD | ST),
    BARRIER(VST_LD, VST, LD),
    BARRIER(VLD_ST, VLD, ST),
    BARRIER(VST_ST, VST, ST),
    BARRIER(SV_ALL, LD | ST, VLD | VST),
    BARRIER(ST_VLD, ST, VLD),
    BARRIER(LD_VST, LD, VST),
    BARRIER(ST_VST, ST, VST),
    BARRIER(SS_ALL, LD | ST, LD | ST),
    BARRIER(ST_LD, ST, LD),
    BARRIER(LD_ST, LD, ST),
    BARRIER(ST_ST, ST, ST),
};

void tw_order_memory(tw_step *step) {
    tw_functions *functions = step->functions;
    int64_t kind = step->numbers[0];
    if (kind < 0 || kind >= TW_COUNT(barriers))
        TW_PIPE_FINDING(step->pipe, "asc_mem_bar is given %" PRId64 ", which is no kind of barrier", kind);
    for (int to = 0; to < TW_TRAFFIC_COUNT; to++) {
        for (int from = 0; from < TW_SCALAR_LOADS; from++) {
            if (barriers[kind].from >> from & barriers[kind].to >> to & 1) {
                functions->known[to].steps[from] = step->number;
                functions->time.not_before[to] = tw_later(functions->time.not_before[to], functions->time.done[from]);
            }
        }
    }
}

/* ---- At the function's end ---- */

static bool is_store(const tw_function_access *access) {
    return access->kind == TW_VECTOR_STORES || access->kind == TW_SCALAR_STORES;
}

static _Noreturn void report(tw_pipe *pipe, int64_t offset, const tw_function_access *first,
                             const tw_function_access *second) {
    tw_launch *launch = pipe->launch;
    int kind = 0;
    while (barriers[kind].from != 1 << first->kind || barriers[kind].to != 1 << second->kind)
        kind++;
    TW_FINDING(launch, second->site,
               "race on %s: nothing orders these two within their function\n  %s %s it at %s\n  %s %s it at %s\tA "
               "barrier, asc_mem_bar(%s), is missing between them.",
               tw_describe_place(launch, &pipe->core->memories[TW_UB], offset), tw_name_of_row(first->row),
               is_store(first) ? "writes" : "reads", tw_describe_site(launch, first->site), tw_name_of_row(second->row),
               is_store(second) ? "writes" : "reads", tw_describe_site(launch, second->site), barriers[kind].name);
}

static void check_run(tw_pipe *pipe, const tw_function_access *access, int64_t offset, int64_t bytes) {
    tw_functions *functions = pipe->core->npu->functions;
    bool writes = is_store(access);
    tw_spot start = tw_local_spot(pipe->launch, &pipe->core->memories[TW_UB], access->offset);
    tw_access_bytes(pipe, tw_after(start, offset - access->offset), bytes, writes ? TW_SIM_WRITES : TW_SIM_READS);
    for (int stores = !writes; stores < 2; stores++) {
        const uint32_t *latest = functions->latest[stores] + offset;
        uint32_t newest = 0, seen = 0;
        for (int64_t i = 0; i < bytes; i++)
            newest = latest[i] > newest ? latest[i] : newest;
        for (int64_t i = 0; newest > functions->checked && i < bytes; seen = latest[i++]) {
            if (latest[i] == seen || latest[i] <= functions->checked)
                continue;
            const tw_function_access *earlier = &functions->accesses.items[latest[i] - functions->checked - 1];
            if (earlier->step != access->step && earlier->step > access->after.steps[earlier->kind])
                report(pipe, offset + i, earlier, access);
        }
    }
    uint32_t *own = functions->latest[writes] + offset,
             number = functions->checked + 1 + (uint32_t)(access - functions->accesses.items);
    for (int64_t i = 0; access->kind != TW_SCALAR_LOADS && i < bytes; i++)
        own[i] = number;
}

static void check_access(tw_pipe *pipe, const tw_function_access *access) {
    tw_functions *functions = pipe->core->npu->functions;
    functions->call.site = access->site;
    functions->call.row = access->row;
    const tw_byte_set *live = access->node ? &functions->live.items[access->node - 1] : &tw_every_byte;
    if (!access->map && tw_is_full(live)) {
        check_run(pipe, access, access->offset, access->bytes);
        return;
    }
    for (int64_t start = 0; start < access->bytes; start += TW_VECTOR_BYTES) {
        tw_byte_set mapped = {0};
        if (access->map)
            add_mapped(&mapped, live, access->map, start);
        const tw_byte_set *read = access->map ? &mapped : live;
        for (int64_t i = 0, end; i < tw_smaller(access->bytes - start, TW_VECTOR_BYTES); i = end + 1) {
            for (end = i;
                 end < tw_smaller(access->bytes - start, TW_VECTOR_BYTES) && tw_has_byte(read, access->first + end);)
                end++;
            if (end > i)
                check_run(pipe, access, access->offset + start + i, end - i);
        }
    }
}

void tw_check_accesses(tw_pipe *pipe) {
    tw_functions *functions = pipe->core->npu->functions;
    if (!functions->latest[0] || functions->checked > INT32_MAX) {
        for (int i = 0; i < 2; i++)
            functions->latest[i] = tw_map_pages(pipe->launch, TW_MOST_UB * (int64_t)sizeof(uint32_t));
        functions->checked = 0;
    }
    for (int i = functions->edges.count; i--;) {
        const tw_edge *edge = &functions->edges.items[i];
        follow_edge(edge, &functions->live.items[edge->from - 1], &functions->live.items[edge->to - 1]);
    }
    TW_EACH (access, functions->accesses)
        check_access(pipe, access);
    functions->checked += (uint32_t)functions->accesses.count;
    functions->live.count = functions->edges.count = functions->accesses.count = 0;
}
