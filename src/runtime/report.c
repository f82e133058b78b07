/* The report on a kernel, as JSON. docs/c-api.md lists its keys. */
#include "base/integer.h"
#include "base/text.h"
#include "runtime/kernel.h"

#include <inttypes.h>
#include <math.h>

/* A comma goes before every member or item but the first. */
static void start_item(tw_text *json) {
    char last = json->bytes[json->length - 1];
    tw_append(json, last == '{' || last == '[' ? "" : ", ");
}

static void open_member(tw_text *json, const char *key, const char *bracket) {
    start_item(json);
    tw_appendf(json, "\"%s\": %s", key, bracket);
}

static void open_item(tw_text *json) {
    start_item(json);
    tw_append(json, "{");
}

static void put_string(tw_text *json, const char *key, const char *value) {
    open_member(json, key, "");
    tw_append_quoted(json, value);
}

static void put_integer(tw_text *json, const char *key, int64_t value) {
    open_member(json, key, "");
    tw_appendf(json, "%" PRId64, value);
}

/* Not negative. Printed as two integers, as printf's decimal point depends on the locale. */
static void put_real(tw_text *json, const char *key, double value) {
    long long millionths = llround(value * 1e6);
    open_member(json, key, "");
    tw_appendf(json, "%lld.%06lld", millionths / 1000000, millionths % 1000000);
}

static void put_program(tw_text *json, const tw_program *program) {
    static const char *const proofs[] = {
        [TW_UNPROVED] = "unproved", [TW_OPTIMAL] = "optimal", [TW_OUT_OF_BUDGET] = "out of budget"};
    put_integer(json, "workspace_bytes", program->workspace_bytes);
    put_integer(json, "shared_bytes", program->shared_bytes);
    open_member(json, "fragments", "[");
    TW_EACH (fragment, program->fragments) {
        open_item(json);
        put_string(json, "name", fragment->name);
        put_integer(json, "replicate", fragment->replicate);
        put_integer(json, "slots", fragment->slots);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    open_member(json, "loops", "[");
    TW_EACH (loop, program->loops) {
        open_item(json);
        put_integer(json, "line", loop->line);
        put_integer(json, "threads", loop->threads);
        put_integer(json, "active_threads", loop->active_threads);
        put_integer(json, "vector_bytes", loop->vector_bytes);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    open_member(json, "pipelines", "[");
    TW_EACH (pipeline, program->pipelines) {
        open_item(json);
        put_integer(json, "line", pipeline->line);
        put_integer(json, "stages", pipeline->stages);
        put_integer(json, "interval", pipeline->interval);
        put_integer(json, "built_in_interval", pipeline->built_in_interval);
        put_integer(json, "lower_bound", pipeline->lower_bound);
        put_string(json, "proof", proofs[pipeline->proof]);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    open_member(json, "fallbacks", "[");
    TW_EACH (fallback, program->fallbacks) {
        open_item(json);
        put_integer(json, "line", fallback->position.line);
        put_string(json, "reason", fallback->reason);
        tw_append(json, "}");
    }
    tw_append(json, "]");
}

static void put_launch(tw_text *json, const tw_sim_statistics *launch) {
    open_item(json);
    open_member(json, "simulated", "true");
    if (launch->is_timed) {
        put_real(json, "time_us", launch->time_us);
        open_member(json, "pipes", "{");
        for (int i = 0; i < launch->ratio_count; i++)
            put_real(json, launch->ratios[i].name, launch->ratios[i].value);
        tw_append(json, "}");
    }
    tw_append(json, "}");
}

static const char *write_report(tw_context *context, void *data) {
    const tw_kernel *kernel = data;
    const tw_variant *latest = kernel->latest;
    tw_text json = {.context = context};
    tw_append(&json, "{");
    put_string(&json, "name", kernel->ir->name);
    put_string(&json, "target", tw_target_names[kernel->options.target]);
    if (latest)
        put_string(&json, "chip", latest->chip->name);
    int variants = 0;
    for (const tw_variant *variant = kernel->variants; variant; variant = variant->next)
        variants++;
    put_integer(&json, "variants", variants);
    put_program(&json, latest ? latest->program : &(tw_program){0});
    open_member(&json, "launches", "[");
    for (int64_t i = tw_larger(0, kernel->launch_count - TW_LAUNCHES_KEPT); i < kernel->launch_count; i++)
        put_launch(&json, &kernel->launches[i % TW_LAUNCHES_KEPT]);
    tw_append(&json, "]}");
    return tw_string(&json);
}

char *tw_kernel_report(tw_kernel *kernel, tw_diagnostic *error) {
    pthread_mutex_lock(&kernel->lock);
    char *report = tw_export_text(write_report, kernel, error);
    pthread_mutex_unlock(&kernel->lock);
    return report;
}
