/* A hand-written kernel becomes a program whose lines are its own, and whose arguments are known only at a launch. */
#include "tilewright_source.h"

#include "base/dtype.h"
#include "base/text.h"
#include "sim/build.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct tw_source {
    tw_context context;
    tw_program program;
    const char *path, *folder;
    tw_sim_kernel *kernel;
};

static void describe_program(void *data) {
    tw_source *source = data;
    tw_context *context = &source->context;
    tw_program *program = &source->program;
    program->source = tw_format(context, "%s", program->source);
    program->entry = tw_format(context, "%s", program->entry);
    source->path = tw_format(context, "%s", source->path);
    const char *slash = strrchr(source->path, '/');
    source->folder = slash ? tw_format(context, "%.*s/", (int)(slash - source->path), source->path) : ".";
    for (const char *at = program->source; *at; at++)
        if (at == program->source || at[-1] == '\n')
            TW_PUSH(context, program->lines, (tw_position){source->path, program->lines.count + 1});
}

tw_source *tw_source_create(const char *text, const char *path, const char *entry, tw_target target,
                            tw_diagnostic *error) {
    const tw_chip *chip = tw_find_chip(target == TW_TARGET_ASCEND_950  ? "950"
                                       : target == TW_TARGET_ASCEND_A2 ? "a2"
                                                                       : "");
    if (!chip) {
        tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0},
                    "a hand-written kernel must be for ascend-a2 or ascend-950");
        return NULL;
    }
    tw_source *source = malloc(sizeof *source);
    if (!source) {
        tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
        return NULL;
    }
    *source = (tw_source){.program = {chip, text, entry}, .path = path};
    if (tw_try(&source->context, describe_program, source))
        source->kernel = tw_sim_build_beside(&source->program, source->folder, error);
    else
        *error = source->context.error;
    if (source->kernel)
        return source;
    tw_source_destroy(source);
    return NULL;
}

void tw_source_destroy(tw_source *source) {
    if (!source)
        return;
    tw_sim_free(source->kernel);
    tw_context_free(&source->context);
    free(source);
}

typedef struct {
    tw_context context;
    tw_program program;
    tw_sim_kernel kernel;
    int64_t blocks;
    const tw_source_argument *given;
    int count;
    const tw_launch_options *options;
    char *result;
} call;

#define REFUSE(c, ...) tw_fail_as(&(c)->context, TW_ERROR_ARGUMENT, (tw_position){0}, __VA_ARGS__)

static uint64_t scalar_bits(call *c, const tw_source_argument *given, tw_dtype dtype) {
    if (tw_is_float(dtype))
        return tw_float_to_bits(dtype, given->kind == TW_SOURCE_REAL ? given->real : (double)given->integer);
    if (given->kind == TW_SOURCE_REAL || given->integer < tw_integer_min(dtype) ||
        given->integer > tw_integer_max(dtype))
        REFUSE(c, "%s does not fit its parameter's type, %s", given->name, tw_dtypes[dtype].long_name);
    return (uint64_t)given->integer;
}

static tw_sim_argument bind(call *c, int i) {
    const tw_source_argument *given = &c->given[i];
    tw_sim_parameter parameter = c->kernel.entry->parameters[i];
    parameter.dtype = parameter.dtype < TW_SIM_OTHER ? parameter.dtype : TW_SIM_OTHER;
    bool is_number = given->kind == TW_SOURCE_INTEGER || given->kind == TW_SOURCE_REAL;
    bool holds_address = parameter.is_pointer || (given->kind == TW_SOURCE_SYNC_ADDRESS && parameter.dtype == TW_U64);
    if (!parameter.is_pointer && parameter.dtype == TW_SIM_OTHER)
        REFUSE(c, "parameter %d of %s is a structure\tPass its fields one by one, or a pointer to it.", i + 1,
               c->program.entry);
    if (is_number == holds_address)
        REFUSE(c, "parameter %d of %s is %s, but was given %s", i + 1, c->program.entry,
               is_number ? "a pointer" : "a number", given->name);
    tw_argument_kind kind = given->kind == TW_SOURCE_WORKSPACE      ? TW_PASS_WORKSPACE
                            : given->kind == TW_SOURCE_SYNC_ADDRESS ? TW_PASS_SYNC_ADDRESS
                                                                    : TW_PASS_PARAMETER;
    TW_PUSH(&c->context, c->program.arguments, (tw_entry_argument){kind, i});
    if (is_number)
        return (tw_sim_argument){given->name, .scalar = scalar_bits(c, given, (tw_dtype)parameter.dtype)};
    if (kind == TW_PASS_WORKSPACE) {
        if (c->program.workspace_bytes || given->integer < 1 || given->integer > INT32_MAX)
            REFUSE(c, "a launch takes one workspace, of 1 to %d bytes for each block", INT32_MAX);
        c->program.workspace_bytes = given->integer;
    }
    if (kind != TW_PASS_PARAMETER)
        return (tw_sim_argument){given->name};
    if (parameter.dtype != TW_U8 && parameter.dtype != TW_SIM_OTHER &&
        strcmp(tw_dtypes[parameter.dtype].long_name, given->dtype) != 0)
        REFUSE(c, "parameter %d of %s points to %s, but %s holds %s", i + 1, c->program.entry,
               tw_dtypes[parameter.dtype].long_name, given->name, given->dtype);
    return (tw_sim_argument){given->name, true, .data = given->data, .bytes = given->integer};
}

static void launch(void *data) {
    call *c = data;
    c->kernel.program = &c->program;
    c->kernel.is_hand_written = true;
    if (c->count != c->kernel.entry->parameter_count)
        REFUSE(c, "%s takes %d arguments, but was given %d", c->program.entry, c->kernel.entry->parameter_count,
               c->count);
    if (c->blocks < 1)
        REFUSE(c, "a launch needs at least one block, not %" PRId64, c->blocks);
    tw_sim_argument *arguments = TW_NEW_ARRAY(&c->context, tw_sim_argument, c->count);
    for (int i = 0; i < c->count; i++)
        arguments[i] = bind(c, i);
    const tw_launch_options *given = c->options;
    tw_sim_options options = {given->interrupted, given->interrupted_data, given->timing_only, given->trace_path,
                              given->cross_core_cycles};
    tw_sim_statistics statistics;
    if (!tw_sim_launch(&c->kernel, (int64_t[]){c->blocks, 1, 1}, arguments, &options, &statistics, &c->context.error))
        tw_fail_again(&c->context);
    tw_text json = {.context = &c->context};
    tw_appendf(&json, "{\"simulated\": true, \"time_us\": %" PRId64 "e-4, \"pipes\": {",
               (int64_t)(statistics.time_us * 1e4));
    for (int i = 0; i < statistics.ratio_count; i++)
        tw_appendf(&json, "%s\"%s\": %de-6", i ? ", " : "", statistics.ratios[i].name,
                   (int)(statistics.ratios[i].value * 1e6));
    tw_append(&json, "}}");
    c->result = malloc(json.length + 1);
    if (!c->result)
        tw_fail_as(&c->context, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
    memcpy(c->result, tw_string(&json), json.length + 1);
}

char *tw_source_launch(const tw_source *source, int64_t blocks, const tw_source_argument *arguments, int count,
                       const tw_launch_options *options, tw_diagnostic *error) {
    call c = {
        {0}, source->program, *source->kernel, blocks, arguments, count, options ? options : &(tw_launch_options){0}};
    if (!tw_try(&c.context, launch, &c))
        *error = c.context.error;
    tw_context_free(&c.context);
    return c.result;
}
