/* A launch in Chrome's trace format, which Perfetto opens: a process for each core, a track for each pipe, a slice for
 * each instruction and an arrow for each flag. The slowest group's part of the same events is the timeline. */
#include "sim/ascend/npu.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_EVENTS = 1 << 21 /* about the most that a browser will load */, SITES_PER_LOOKUP = 1024 };
enum { MAX_TIMELINE_EVENTS = 1 << 19 };

typedef struct {
    const char *name;
    double start, end;
    uint32_t site;
    int agent;
    int arrow; /* its number where it starts, and the negative where it ends */
} event;

struct tw_trace {
    event *events;
    int count, most, arrows;
    int latest_scalar[]; /* for each core, from 1 */
};

void tw_start_trace(tw_npu *npu) {
    if (!npu->launch->options.trace_path && !npu->launch->options.timeline)
        return;
    npu->trace = tw_allocate(&npu->launch->context, 1, sizeof *npu->trace + (size_t)npu->core_count * sizeof(int));
    npu->trace->most = npu->launch->options.trace_path ? MAX_EVENTS : MAX_TIMELINE_EVENTS;
    npu->trace->events = tw_map_pages(npu->launch, npu->trace->most * (int64_t)sizeof(event));
}

void tw_trace_work(tw_pipe *pipe, double start, double end) {
    struct tw_trace *trace = pipe->core->npu->trace;
    int *latest = &trace->latest_scalar[pipe->agent / PIPE_ALL];
    bool is_scalar = pipe->kind == PIPE_S;
    if (is_scalar && *latest && trace->events[*latest - 1].end == start) {
        trace->events[*latest - 1].end = end;
    } else if (trace->count < trace->most) {
        trace->events[trace->count++] = (event){is_scalar ? "scalar code" : pipe->current->call->name, start, end,
                                                pipe->current->site, pipe->agent};
        *latest = is_scalar ? trace->count : *latest;
    }
}

void tw_trace_flag(tw_pipe *pipe, int from_agent, uint32_t from_site, double sent) {
    struct tw_trace *trace = pipe->core->npu->trace;
    if (trace->count + 2 > trace->most)
        return;
    trace->arrows++;
    trace->events[trace->count++] = (event){"signal", sent, sent, from_site, from_agent, trace->arrows};
    trace->events[trace->count++] =
        (event){"wait", pipe->time.next, pipe->time.next, pipe->current->site, pipe->agent, -trace->arrows};
}

/* For each byte of the kernel's code that is a site, the JSON that says where it is. */
static const char **describe_sites(tw_npu *npu) {
    tw_launch *launch = npu->launch;
    tw_context *context = &launch->context;
    const char **places =
        tw_map_pages(launch, (int64_t)((launch->kernel->end - launch->kernel->start) * sizeof *places));
    TW_LIST(uint32_t) sites = {0};
    for (const event *e = npu->trace->events; e < npu->trace->events + npu->trace->count; e++) {
        if (!places[e->site] && e->site)
            TW_PUSH(context, sites, e->site);
        places[e->site] = "";
    }
    for (int first = 0; first < sites.count; first += SITES_PER_LOOKUP) {
        int lines[SITES_PER_LOOKUP], count = (int)tw_smaller(SITES_PER_LOOKUP, sites.count - first);
        tw_find_lines(context, launch->kernel, sites.items + first, count, lines);
        for (int i = 0; i < count; i++) {
            tw_position position = tw_position_of_line(launch->program, lines[i]);
            tw_text text = {.context = context};
            tw_appendf(&text, "\"device line\":%d", lines[i]);
            if (position.file) {
                tw_append(&text, ",\"source\":");
                tw_append_quoted(&text, tw_format(context, "%s:%d", position.file, position.line));
            }
            places[sites.items[first + i]] = tw_string(&text);
        }
    }
    return places;
}

static void write_events(FILE *file, const tw_npu *npu, const char **places) {
    fprintf(file, "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"simulated\":true,\"complete\":%s},\"traceEvents\":[",
            npu->trace->count + 2 > MAX_EVENTS ? "false" : "true");
    for (int i = 0; i < npu->core_count; i++) {
        const tw_core *core = &npu->cores[i];
        fprintf(file,
                "%s\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"%s %d.%d (simulated)\"}}",
                i ? "," : "", i + 1, core->is_cube ? "Cube" : "Vector", (int)(core->group - npu->groups),
                core->sub_block);
        for (int kind = 0; kind < PIPE_ALL; kind++)
            if (core->pipes[kind].clock)
                fprintf(file,
                        ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":\"%s\"}}",
                        i + 1, core->pipes[kind].agent + 1, tw_pipe_names[kind]);
    }
    for (const event *e = npu->trace->events; e < npu->trace->events + npu->trace->count; e++) {
        /* In whole nanoseconds, or rounding would make neighbours overlap. */
        int64_t start = (int64_t)(e->start * 1000 / npu->model->cycles_per_us),
                length = (int64_t)(e->end * 1000 / npu->model->cycles_per_us) - start;
        fprintf(file,
                ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%" PRId64 "e-3,\"dur\":%" PRId64
                "e-3,\"args\":{%s}",
                e->name, e->agent / PIPE_ALL + 1, e->agent + 1, start, length, places[e->site]);
        if (e->arrow)
            fprintf(file, ",\"bind_id\":%d,\"flow_%s\":true", e->arrow > 0 ? e->arrow : -e->arrow,
                    e->arrow > 0 ? "out" : "in");
        fputc('}', file);
    }
    fputs("\n]}\n", file);
}

static int16_t track_of(const tw_npu *npu, const tw_group *group, int agent) {
    static const tw_engine engines[2][PIPE_ALL] = {
        {[PIPE_S] = TW_VECTOR_S, [PIPE_V] = TW_VECTOR_V, [PIPE_MTE2] = TW_VECTOR_MTE2, [PIPE_MTE3] = TW_VECTOR_MTE3},
        {[PIPE_S] = TW_CUBE_S,
         [PIPE_M] = TW_CUBE_M,
         [PIPE_MTE1] = TW_CUBE_MTE1,
         [PIPE_MTE2] = TW_CUBE_MTE2,
         [PIPE_FIX] = TW_CUBE_FIX}};
    const tw_core *core = &npu->cores[agent / PIPE_ALL];
    tw_engine engine = engines[core->is_cube][agent % PIPE_ALL];
    return (int16_t)(core->group == group && engine ? core->sub_block * TW_ENGINE_COUNT + (int)engine
                                                    : TW_ANOTHER_GROUP);
}

/* NULL if memory is short. */
static tw_sim_timeline *make_timeline(const tw_npu *npu) {
    const struct tw_trace *trace = npu->trace;
    const tw_core *slowest = npu->cores;
    for (const tw_core *core = npu->cores; core < npu->cores + npu->core_count; core++)
        slowest = core->pipes[PIPE_S].time.next > slowest->pipes[PIPE_S].time.next ? core : slowest;
    int most = 0;
    for (const event *e = trace->events; e < trace->events + trace->count; e++)
        most += npu->cores[e->agent / PIPE_ALL].group == slowest->group;
    tw_sim_timeline *made = malloc(sizeof *made + (size_t)most * sizeof *made->events);
    if (!made)
        return NULL;
    const tw_launch *launch = npu->launch;
    *made = (tw_sim_timeline){launch->kernel,
                              npu->model->cycles_per_us,
                              launch->statistics->time_us,
                              npu->blocks,
                              (int64_t)launch->program->chip->cores * (npu->cubes ? 1 : npu->model->vectors_per_cube),
                              (npu->time.core_time[0] + npu->time.core_time[1]) / npu->core_count / npu->time.end,
                              trace->count + 2 <= trace->most};
    double between_cores =
        launch->options.cross_core_cycles ? launch->options.cross_core_cycles : npu->model->cross_core;
    for (const event *e = trace->events; e < trace->events + trace->count; e++) {
        int16_t track = track_of(npu, slowest->group, e->agent);
        if (track == TW_ANOTHER_GROUP || e->arrow > 0)
            continue;
        if (!e->arrow)
            made->events[made->count++] = (tw_sim_event){e->name, e->start, e->end, e->site, track};
        else if (e[-1].end == e->end) /* the signal, which came last */
            made->events[made->count++] =
                (tw_sim_event){NULL,   e->end - (e[-1].agent / PIPE_ALL == e->agent / PIPE_ALL ? 1 : between_cores),
                               e->end, e->site,
                               track,  track_of(npu, slowest->group, e[-1].agent)};
    }
    return made;
}

static void write_file(tw_npu *npu) {
    const char **places = describe_sites(npu), *path = npu->launch->options.trace_path;
    FILE *file = fopen(path, "we");
    if (file)
        write_events(file, npu, places);
    bool has_failed = !file || ferror(file);
    if ((file && fclose(file)) || has_failed)
        tw_fail_as(&npu->launch->context, TW_ERROR_ENVIRONMENT, (tw_position){0}, "cannot write the trace %s: %s", path,
                   strerror(errno));
}

void tw_write_trace(tw_npu *npu) {
    if (npu->launch->options.trace_path)
        write_file(npu);
    if (npu->launch->options.timeline)
        *npu->launch->options.timeline = make_timeline(npu);
}
