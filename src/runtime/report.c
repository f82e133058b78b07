/* The report on a kernel and its explanation, as JSON. docs/c-api.md and docs/explain.md list their keys. */
#include "base/integer.h"
#include "base/json.h"
#include "explain/explain.h"
#include "runtime/kernel.h"

static void put_program(tw_text *json, const tw_program *program) {
    static const char *const proofs[] = {
        [TW_UNPROVED] = "unproved", [TW_OPTIMAL] = "optimal", [TW_OUT_OF_BUDGET] = "out of budget"};
    tw_json_integer(json, "workspace_bytes", program->workspace_bytes);
    tw_json_integer(json, "shared_bytes", program->shared_bytes);
    tw_json_open(json, "fragments", "[");
    TW_EACH (fragment, program->fragments) {
        tw_json_open(json, NULL, "{");
        tw_json_string(json, "name", fragment->name);
        tw_json_integer(json, "replicate", fragment->replicate);
        tw_json_integer(json, "slots", fragment->slots);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    tw_json_open(json, "loops", "[");
    TW_EACH (loop, program->loops) {
        tw_json_open(json, NULL, "{");
        tw_json_integer(json, "line", loop->line);
        tw_json_integer(json, "threads", loop->threads);
        tw_json_integer(json, "active_threads", loop->active_threads);
        tw_json_integer(json, "vector_bytes", loop->vector_bytes);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    tw_json_open(json, "pipelines", "[");
    TW_EACH (pipeline, program->pipelines) {
        tw_json_open(json, NULL, "{");
        tw_json_integer(json, "line", pipeline->position.line);
        tw_json_integer(json, "stages", pipeline->stages);
        tw_json_integer(json, "interval", pipeline->interval);
        tw_json_integer(json, "built_in_interval", pipeline->built_in_interval);
        tw_json_integer(json, "lower_bound", pipeline->lower_bound);
        tw_json_string(json, "proof", proofs[pipeline->proof]);
        tw_append(json, "}");
    }
    tw_append(json, "]");
    tw_json_open(json, "fallbacks", "[");
    TW_EACH (fallback, program->fallbacks) {
        tw_json_open(json, NULL, "{");
        tw_json_integer(json, "line", fallback->position.line);
        tw_json_string(json, "reason", fallback->reason);
        tw_append(json, "}");
    }
    tw_append(json, "]");
}

static void put_launch(tw_text *json, const tw_sim_statistics *launch) {
    tw_json_open(json, NULL, "{");
    tw_json_open(json, "simulated", "true");
    if (launch->is_timed) {
        tw_json_real(json, "time_us", launch->time_us);
        tw_json_open(json, "pipes", "{");
        for (int i = 0; i < launch->ratio_count; i++)
            tw_json_real(json, launch->ratios[i].name, launch->ratios[i].value);
        tw_append(json, "}");
    }
    tw_append(json, "}");
}

static const char *write_report(tw_context *context, void *data) {
    const tw_kernel *kernel = data;
    const tw_variant *latest = kernel->latest;
    tw_text json = {.context = context};
    tw_append(&json, "{");
    tw_json_string(&json, "name", kernel->ir->name);
    tw_json_string(&json, "target", tw_target_names[kernel->options.target]);
    if (latest)
        tw_json_string(&json, "chip", latest->chip->name);
    int variants = 0;
    for (const tw_variant *variant = kernel->variants; variant; variant = variant->next)
        variants++;
    tw_json_integer(&json, "variants", variants);
    put_program(&json, latest ? latest->program : &(tw_program){0});
    tw_json_open(&json, "launches", "[");
    for (int64_t i = tw_larger(0, kernel->launch_count - TW_LAUNCHES_KEPT); i < kernel->launch_count; i++)
        put_launch(&json, &kernel->launches[i % TW_LAUNCHES_KEPT]);
    tw_append(&json, "]}");
    return tw_string(&json);
}

static const char *write_explanation(tw_context *context, void *data) {
    const tw_kernel *kernel = data;
    const tw_variant *latest = kernel->latest;
    if (!kernel->chip)
        tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0},
                   "the reference target makes no choices to explain\tcompile the kernel for a chip");
    const tw_chip *chip = latest ? latest->chip : kernel->chip;
    bool has_run = latest && kernel->timeline && tw_timeline_program(kernel->timeline) == latest->program;
    return tw_explain(context, tw_specialise(context, kernel, latest ? latest->facts : kernel->best),
                      tw_job_for(kernel, chip), has_run ? kernel->timeline : NULL);
}

static char *export_locked(const char *(*write)(tw_context *, void *), tw_kernel *kernel, tw_diagnostic *error) {
    pthread_mutex_lock(&kernel->lock);
    char *text = tw_export_text(write, kernel, error);
    pthread_mutex_unlock(&kernel->lock);
    return text;
}

char *tw_kernel_report(tw_kernel *kernel, tw_diagnostic *error) { return export_locked(write_report, kernel, error); }

char *tw_kernel_explain(tw_kernel *kernel, tw_diagnostic *error) {
    return export_locked(write_explanation, kernel, error);
}
