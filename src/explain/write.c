/* The explanation as JSON. A position is [file, line], where the file is an index in "files"; or null. */
#include "analysis/access.h"
#include "base/json.h"
#include "explain/explain.h"

#include <math.h>
#include <string.h>

enum { MOST_EVENTS = 30000 };

typedef struct {
    const tw_explanation *e;
    tw_text *json;
    TW_LIST(const char *) files;
    int statements;
} writer;

static void put_position(writer *w, const char *key, tw_position position) {
    if (!position.file) {
        tw_json_open(w->json, key, "null");
        return;
    }
    int file = 0;
    while (file < w->files.count && strcmp(w->files.items[file], position.file) != 0)
        file++;
    if (file == w->files.count)
        TW_PUSH(w->e->context, w->files, position.file);
    tw_json_open(w->json, key, "");
    tw_appendf(w->json, "[%d, %d]", file, position.line);
}

static void put_remark(writer *w, tw_position position, const char *text) {
    tw_json_open(w->json, NULL, "{");
    put_position(w, "at", position);
    tw_json_string(w->json, "text", text);
    tw_append(w->json, "}");
}

static void put_remarks(writer *w, const char *key, tw_remarks remarks) {
    tw_json_open(w->json, key, "[");
    TW_EACH (remark, remarks)
        put_remark(w, remark->position, remark->text);
    tw_append(w->json, "]");
}

/* ---- Time ---- */

static void put_cycles(writer *w, const char *key, const tw_cycles *cycles) {
    tw_json_open(w->json, key, "{");
    for (int resource = 0; resource < TW_RESOURCE_COUNT; resource++)
        if (cycles->of[resource] > 0)
            tw_json_real(w->json, tw_resource_name(resource), cycles->of[resource]);
    tw_append(w->json, "}");
}

static void put_profile(writer *w) {
    const tw_profile *profile = &w->e->profile;
    tw_json_open(w->json, "profile", "{");
    tw_json_real(w->json, "span", profile->span);
    put_cycles(w, "busy", &profile->busy);
    put_cycles(w, "critical", &profile->critical);
    tw_json_open(w->json, "lines", "[");
    TW_EACH (line, profile->lines) {
        tw_json_open(w->json, NULL, "{");
        put_position(w, "at", line->position);
        put_cycles(w, "cycles", &line->cycles);
        tw_append(w->json, "}");
    }
    tw_append(w->json, "]}");
}

/* The events that start before this time are few enough to draw. */
static double horizon_of(const tw_sim_timeline *timeline, double span) {
    for (double horizon = span + 1;; horizon *= 0.8) {
        int count = 0;
        for (int i = 0; i < timeline->count; i++)
            count += timeline->events[i].start < horizon;
        if (count <= MOST_EVENTS)
            return horizon;
    }
}

static void put_track(writer *w, int track, double horizon) {
    const tw_sim_timeline *timeline = w->e->timeline;
    tw_json_open(w->json, NULL, "{");
    tw_json_string(w->json, "engine", tw_resource_name(track % TW_ENGINE_COUNT));
    tw_json_integer(w->json, "core", track / TW_ENGINE_COUNT);
    tw_json_open(w->json, "events", "[");
    for (int i = 0; i < timeline->count; i++) {
        const tw_sim_event *event = &timeline->events[i];
        if (event->track != track || !event->name || event->start >= horizon)
            continue;
        tw_json_open(w->json, NULL, "[");
        tw_json_integer(w->json, NULL, llround(event->start));
        tw_json_integer(w->json, NULL, llround(event->end));
        tw_json_string(w->json, NULL, event->name);
        bool is_scalar = w->e->chip->engines[track % TW_ENGINE_COUNT].is_synchronous;
        put_position(w, NULL, is_scalar ? (tw_position){0} : w->e->event_positions[i]);
        tw_append(w->json, "]");
    }
    tw_append(w->json, "]}");
}

static void put_launch(writer *w) {
    const tw_sim_timeline *timeline = w->e->timeline;
    double horizon = horizon_of(timeline, w->e->profile.span);
    bool works[TW_TRACK_COUNT] = {0};
    for (int i = 0; i < timeline->count; i++)
        works[timeline->events[i].track] |= timeline->events[i].name != NULL;
    tw_json_open(w->json, "launch", "{");
    tw_json_real(w->json, "time_us", timeline->time_us);
    tw_json_real(w->json, "cycles_per_us", timeline->cycles_per_us);
    tw_json_open(w->json, "is_whole", timeline->is_complete && horizon > w->e->profile.span ? "true" : "false");
    tw_json_open(w->json, "tracks", "[");
    for (int track = 0; track < TW_TRACK_COUNT; track++)
        if (works[track])
            put_track(w, track, horizon);
    tw_append(w->json, "]}");
}

static void put_pipelines(writer *w) {
    tw_json_open(w->json, "pipelines", "[");
    TW_EACH (pipeline, w->e->program->pipelines) {
        tw_json_open(w->json, NULL, "{");
        put_position(w, "at", pipeline->position);
        tw_json_integer(w->json, "stages", pipeline->stages);
        tw_json_integer(w->json, "interval", pipeline->interval);
        tw_json_integer(w->json, "lower_bound", pipeline->lower_bound);
        tw_json_open(w->json, "tasks", "[");
        TW_EACH (task, pipeline->tasks) {
            tw_json_open(w->json, NULL, "{");
            put_position(w, "at", task->position);
            tw_json_string(w->json, "operation", tw_ops[task->op].name);
            tw_json_string(w->json, "engine", tw_resource_name((int)task->engine));
            tw_json_integer(w->json, "stage", task->stage);
            tw_json_integer(w->json, "start", task->start);
            tw_json_integer(w->json, "cycles", task->cycles);
            tw_json_integer(w->json, "latency", task->latency);
            tw_append(w->json, "}");
        }
        tw_append(w->json, "]}");
    }
    tw_append(w->json, "]");
}

/* ---- Space ---- */

static void put_accessed(writer *w, const char *key, tw_accesses accesses, tw_mode mode) {
    tw_json_open(w->json, key, "[");
    TW_EACH (access, accesses)
        if (access->mode & mode && access->region.buffer->space != TW_GLOBAL)
            tw_json_integer(w->json, NULL, access->region.buffer->id);
    tw_append(w->json, "]");
}

/* The tasks and the loops, numbered as a placement's life is. */
static void put_steps(writer *w, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        int number = ++w->statements;
        if (!tw_is_task(stmt)) {
            put_steps(w, stmt->body);
            put_steps(w, stmt->otherwise);
        }
        if (!tw_is_task(stmt) && !tw_is_loop(stmt))
            continue;
        tw_json_open(w->json, NULL, "{");
        put_position(w, "at", stmt->position);
        tw_json_integer(w->json, "number", number);
        if (tw_is_task(stmt)) {
            tw_accesses accesses = tw_accesses_of(w->e->ir, stmt);
            put_accessed(w, "reads", accesses, TW_READS);
            put_accessed(w, "writes", accesses, TW_WRITES);
        } else {
            tw_json_integer(w->json, "last", w->statements);
        }
        tw_append(w->json, "}");
    }
}

static void put_layout(tw_text *json, const tw_layout *layout) {
    tw_json_open(json, "digits", "[");
    for (const tw_digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        tw_json_open(json, NULL, "{");
        tw_json_integer(json, "axis", digit->axis);
        tw_json_string(json, "place", digit->place == TW_IN_THREAD ? "thread" : "offset");
        tw_json_integer(json, "radix", digit->radix);
        tw_json_integer(json, "weight", digit->weight);
        tw_json_integer(json, "stride", digit->stride);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    tw_json_open(json, "swizzle", "");
    tw_appendf(json, "[%d, %d, %d]", layout->swizzle.bits, layout->swizzle.base, layout->swizzle.shift);
}

static void put_buffer(writer *w, const tw_buffer *buffer) {
    tw_text *json = w->json;
    tw_json_open(json, NULL, "{");
    tw_json_integer(json, "id", buffer->id);
    tw_json_string(json, "name", buffer->name);
    put_position(w, "at", buffer->position);
    tw_json_string(json, "memory",
                   buffer->space == TW_FRAGMENT ? "registers" : w->e->chip->memories[buffer->space].name);
    tw_json_string(json, "dtype", tw_dtypes[buffer->dtype].long_name);
    tw_json_integer(json, "element_bytes", tw_bytes(buffer->dtype));
    tw_json_integer(json, "versions", buffer->versions);
    tw_json_open(json, "shape", "[");
    for (int axis = 0; axis < buffer->rank; axis++)
        tw_json_integer(json, NULL, tw_extent(buffer, axis));
    tw_append(json, "]");
    if (buffer->layout)
        put_layout(json, buffer->layout);
    TW_EACH (placement, w->e->program->placements)
        if (placement->last && placement->buffer == buffer->id) {
            tw_json_integer(json, "address", placement->address);
            tw_json_integer(json, "bytes", placement->bytes);
            tw_json_open(json, "life", "");
            tw_appendf(json, "[%d, %d]", placement->first, placement->last);
        }
    tw_append(json, "}");
}

static void put_storage(writer *w) {
    const tw_memory *memories = w->e->chip->memories;
    const int *counts = tw_count_accesses(w->e->ir, w->e->ir->body);
    tw_json_open(w->json, "capacities", "{");
    for (int space = 0; space < TW_SPACE_COUNT; space++)
        if (memories[space].name && space != TW_WORKSPACE)
            tw_json_integer(w->json, memories[space].name, memories[space].capacity);
    tw_append(w->json, "}");
    tw_json_open(w->json, "buffers", "[");
    TW_EACH (buffer, w->e->ir->buffers)
        if (counts[(*buffer)->id] && ((*buffer)->space == TW_FRAGMENT || memories[(*buffer)->space].name))
            put_buffer(w, *buffer);
    tw_append(w->json, "]");
    tw_json_open(w->json, "steps", "[");
    put_steps(w, w->e->ir->body);
    tw_append(w->json, "]");
}

const char *tw_write_explanation(const tw_explanation *e) {
    tw_text *json = &(tw_text){e->context};
    writer *w = &(writer){e, json};
    tw_json_open(json, NULL, "{");
    tw_json_string(json, "name", e->given->name);
    put_position(w, "at", e->given->position);
    tw_json_string(json, "chip", e->chip->name);
    tw_json_integer(json, "blocks", e->blocks);
    tw_json_integer(json, "threads", e->chip->family == TW_FAMILY_CUDA ? e->program->threads : 0);
    put_remarks(w, "findings", e->findings);
    put_remarks(w, "advice", e->advice);
    put_remarks(w, "conversions", e->conversions);
    tw_json_open(json, "fallbacks", "[");
    TW_EACH (fallback, e->program->fallbacks)
        put_remark(w, fallback->position, fallback->reason);
    tw_append(json, "]");
    put_profile(w);
    if (e->timeline)
        put_launch(w);
    put_pipelines(w);
    put_storage(w);
    tw_json_string(json, "source", e->program->source);
    tw_json_open(json, "source_lines", "[");
    TW_EACH (line, e->program->lines)
        put_position(w, NULL, *line);
    tw_append(json, "]");
    tw_json_open(json, "files", "[");
    TW_EACH (file, w->files)
        tw_json_string(json, NULL, *file);
    tw_append(json, "]}");
    return tw_string(json);
}
