/* Making kernels and their variants. */
#include "runtime/kernel.h"

#include "analysis/access.h"
#include "analysis/mistakes.h"
#include "ascend/target.h"
#include "base/text.h"
#include "cuda/target.h"
#include "ir/stmt.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "schedule/cost.h"
#include "schedule/passes.h"

#include <stdlib.h>
#include <string.h>

const char *const tw_target_names[] = {"reference", "cuda", "ascend-a2", "ascend-950"};

static void *out_of_memory(tw_diagnostic *error) {
    tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
    return NULL;
}

/* ---- Variants ---- */

static const tw_pass *passes_for(const tw_chip *chip) {
    return chip->family == TW_FAMILY_CUDA ? tw_cuda_passes() : tw_ascend_passes();
}

tw_job tw_job_for(const tw_kernel *kernel, const tw_chip *chip) {
    const tw_options *options = &kernel->options;
    return (tw_job){chip,
                    passes_for(chip),
                    {.no_warp_specialization = options->no_warp_specialization,
                     .no_tma = options->no_tma,
                     .z3_library = options->z3_library,
                     .z3_budget = options->z3_budget,
                     .reuse = options->reuse,
                     .buffer_alignment = options->buffer_alignment,
                     .steering = options->steering}};
}

typedef struct {
    const tw_kernel *kernel;
    tw_variant *variant;
} variant_request;

static void compile_variant(void *data) {
    const variant_request *request = data;
    tw_variant *variant = request->variant;
    tw_job job = tw_job_for(request->kernel, variant->chip);
    tw_ir *ir = tw_specialise(&variant->context, request->kernel, variant->facts);
    variant->program = tw_run_job(&variant->context, ir, &job);
}

static void free_variant(tw_variant *variant) {
    tw_free_modules(variant);
    tw_context_free(&variant->context);
    free(variant);
}

tw_variant *tw_variant_for(tw_kernel *kernel, const tw_chip *chip, const tw_fact *facts, tw_diagnostic *error) {
    size_t bytes = (size_t)kernel->ir->parameters.count * sizeof *facts;
    for (tw_variant *known = kernel->variants; known; known = known->next)
        if (known->chip == chip && memcmp(known->facts, facts, bytes) == 0) {
            kernel->latest = known;
            return known;
        }

    tw_variant *variant = calloc(1, sizeof *variant);
    if (!variant)
        return out_of_memory(error);
    variant->chip = chip;
    memcpy(variant->facts, facts, bytes);
    if (!tw_try(&variant->context, compile_variant, &(variant_request){kernel, variant})) {
        *error = variant->context.error;
        free_variant(variant);
        return NULL;
    }
    variant->next = kernel->variants;
    kernel->latest = kernel->variants = variant;
    return variant;
}

/* ---- Kernels ---- */

/* NULL for the reference target. */
static const tw_chip *choose_chip(tw_context *context, const tw_options *options) {
    const char *arch = options->arch ? options->arch : "sm_90";
    const tw_chip *chip = tw_find_chip(strcmp(arch, "sm_90a") == 0 ? "sm_90" : arch);
    switch (options->target) {
    case TW_TARGET_REFERENCE: return NULL;
    case TW_TARGET_ASCEND_A2: return &tw_chip_a2;
    case TW_TARGET_ASCEND_950: return &tw_chip_950;
    case TW_TARGET_CUDA:
        if (!chip || chip->family != TW_FAMILY_CUDA)
            tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0},
                       "unknown CUDA architecture '%s'\tuse sm_80, sm_86 or sm_90", arch);
        return chip;
    }
    tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "unknown target %d", (int)options->target);
}

static tw_parameter_info describe_tensor(const tw_buffer *buffer, tw_mode mode) {
    tw_parameter_info info = {buffer->name, buffer->dtype, true, (mode & TW_WRITES) != 0, buffer->rank};
    for (int axis = 0; axis < buffer->rank; axis++)
        info.shape[axis] = buffer->shape[axis]->op == TW_INT ? buffer->shape[axis]->integer : -1;
    return info;
}

static void describe_parameters(tw_kernel *kernel) {
    tw_ir *ir = kernel->ir;
    if (ir->parameters.count > TW_MAX_PARAMETERS)
        tw_fail(ir->context, ir->position, "%s has %d parameters and sizes, and at most %d can be passed", ir->name,
                ir->parameters.count, TW_MAX_PARAMETERS);
    const tw_mode *modes = tw_buffer_modes(ir);
    kernel->infos = TW_NEW_ARRAY(ir->context, tw_parameter_info, ir->parameters.count);
    for (int i = 0; i < ir->parameters.count; i++) {
        const tw_parameter *parameter = &ir->parameters.items[i];
        kernel->infos[i] = parameter->buffer ? describe_tensor(parameter->buffer, modes[parameter->buffer->id])
                                             : (tw_parameter_info){parameter->var->name, parameter->var->dtype};
        if (!parameter->is_size && !(parameter->buffer && parameter->buffer->is_everywhere))
            TW_PUSH(ir->context, kernel->given, i);
    }
}

void tw_start_kernel(tw_kernel *kernel, tw_blob text, const tw_options *options) {
    tw_context *context = &kernel->context;
    if (options)
        kernel->options = *options;
    tw_copy_option_texts(context, &kernel->options);
    kernel->chip = choose_chip(context, &kernel->options);
    int alignment = kernel->options.buffer_alignment;
    if (alignment < 0 || alignment & (alignment - 1))
        tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "the alignment %d is not a power of two", alignment);
    if (kernel->options.z3_budget < 0)
        tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "the solver's budget cannot be negative");

    kernel->ir = tw_parse_ir(context, "<text IR>", text.bytes, text.size);
    tw_verify(kernel->ir);
    describe_parameters(kernel);
    tw_assume_best_facts(kernel);
    if (!kernel->chip)
        kernel->text = tw_print_ir(kernel->ir, false);
}

typedef struct {
    tw_kernel *kernel;
    void (*fill)(tw_kernel *kernel, void *data);
    void *data;
} kernel_request;

static void build_kernel(void *data) {
    const kernel_request *request = data;
    tw_kernel *kernel = request->kernel;
    request->fill(kernel, request->data);
    if (!kernel->stored)
        tw_refuse_mistakes(kernel->ir);
    if (kernel->chip && !kernel->stored && !tw_variant_for(kernel, kernel->chip, kernel->best, &kernel->context.error))
        tw_fail_again(&kernel->context);
}

tw_kernel *tw_make_kernel(void (*fill)(tw_kernel *kernel, void *data), void *data, tw_diagnostic *error) {
    tw_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel)
        return out_of_memory(error);
    pthread_mutex_init(&kernel->lock, NULL);
    if (tw_try(&kernel->context, build_kernel, &(kernel_request){kernel, fill, data}))
        return kernel;
    *error = kernel->context.error;
    tw_kernel_destroy(kernel);
    return NULL;
}

typedef struct {
    tw_blob text;
    const tw_options *options;
} text_request;

static void fill_from_text(tw_kernel *kernel, void *data) {
    const text_request *request = data;
    tw_start_kernel(kernel, request->text, request->options);
}

tw_kernel *tw_kernel_create(const char *text, size_t length, const tw_options *options, tw_diagnostic *error) {
    return tw_make_kernel(fill_from_text, &(text_request){{text, length}, options}, error);
}

void tw_kernel_destroy(tw_kernel *kernel) {
    if (!kernel)
        return;
    while (kernel->variants) {
        tw_variant *variant = kernel->variants;
        kernel->variants = variant->next;
        free_variant(variant);
    }
    for (tw_variant *variant = kernel->stored; variant; variant = variant->next)
        tw_free_modules(variant);
    pthread_mutex_destroy(&kernel->lock);
    tw_context_free(&kernel->context);
    free(kernel->launches);
    free(kernel->timeline);
    free(kernel);
}

const char *tw_kernel_name(const tw_kernel *kernel) { return kernel->ir->name; }

const char *tw_kernel_source(const tw_kernel *kernel) {
    const tw_variant *variant = kernel->latest;
    return variant ? variant->program->source : kernel->text;
}

int tw_kernel_parameter_count(const tw_kernel *kernel) { return kernel->given.count; }

tw_reach tw_kernel_reach(const tw_kernel *kernel) {
    tw_reach reach = TW_REACHES_ARGUMENTS;
    for (int i = 0; i < kernel->ir->parameters.count && reach != TW_WRITES_ANYWHERE; i++)
        if (kernel->infos[i].is_tensor && kernel->ir->parameters.items[i].buffer->is_everywhere)
            reach = kernel->infos[i].is_written ? TW_WRITES_ANYWHERE : TW_READS_ANYWHERE;
    return reach;
}

const tw_parameter_info *tw_kernel_parameter(const tw_kernel *kernel, int index) {
    return index >= 0 && index < kernel->given.count ? &kernel->infos[kernel->given.items[index]] : NULL;
}

/* ---- Bytes and text for the caller ---- */

typedef struct {
    tw_context context;
    tw_blob (*make)(tw_context *context, void *data);
    void *data;
    tw_blob made;
} export;

static void make_blob(void *data) {
    export *job = data;
    job->made = job->make(&job->context, job->data);
}

void *tw_export_blob(tw_blob (*make)(tw_context *context, void *data), void *data, size_t *size, tw_diagnostic *error) {
    export job = {.make = make, .data = data};
    char *copy = NULL;
    if (!tw_try(&job.context, make_blob, &job))
        *error = job.context.error;
    else if (!(copy = calloc(job.made.size + 1, 1)))
        out_of_memory(error);
    else
        memcpy(copy, job.made.bytes, job.made.size);
    *size = job.made.size;
    tw_context_free(&job.context);
    return copy;
}

typedef struct {
    const char *(*make)(tw_context *context, void *data);
    void *data;
} text_maker;

static tw_blob make_text(tw_context *context, void *data) {
    const text_maker *maker = data;
    const char *text = maker->make(context, maker->data);
    return (tw_blob){text, strlen(text)};
}

char *tw_export_text(const char *(*make)(tw_context *context, void *data), void *data, tw_diagnostic *error) {
    return tw_export_blob(make_text, &(text_maker){make, data}, &(size_t){0}, error);
}

typedef struct {
    const tw_kernel *kernel;
    int index;
} layout_request;

static const char *spell_layout(tw_context *context, void *data) {
    const layout_request *request = data;
    const tw_kernel *kernel = request->kernel;
    if (!tw_kernel_parameter(kernel, request->index))
        tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "there is no parameter %d", request->index);
    tw_ir *ir = tw_clone_ir(context, kernel->ir);
    int counts[2] = {0};
    TW_EACH (parameter, ir->parameters) {
        int number = parameter->buffer && parameter->buffer->is_everywhere ? 0 : counts[parameter->is_size]++;
        if (parameter->var)
            parameter->var->name = tw_format(context, "%s%d", parameter->is_size ? "size" : "argument", number);
    }
    const tw_buffer *buffer = ir->parameters.items[kernel->given.items[request->index]].buffer;
    tw_text text = {.context = context};
    for (int i = 0; buffer && i < 2 * buffer->rank; i++)
        tw_appendf(&text, "%s\n",
                   tw_print_expr(ir, i < buffer->rank ? buffer->shape[i] : buffer->strides[i - buffer->rank]));
    return tw_string(&text);
}

char *tw_kernel_layout(const tw_kernel *kernel, int index, tw_diagnostic *error) {
    return tw_export_text(spell_layout, &(layout_request){kernel, index}, error);
}

static tw_blob make_cubin(tw_context *context, void *data) {
    const tw_kernel *kernel = data;
    if (kernel->options.target != TW_TARGET_CUDA)
        tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "only a kernel for the cuda target has a cubin");
    return tw_build_image(context, kernel, kernel->latest->program, NULL);
}

void *tw_kernel_cubin(tw_kernel *kernel, size_t *size, tw_diagnostic *error) {
    return tw_export_blob(make_cubin, kernel, size, error);
}

typedef struct {
    const tw_kernel *kernel;
    const char *pass;
    tw_context *context;
    const char *text;
} dump;

static void print_if_wanted(const tw_pass *pass, tw_ir *ir, void *data) {
    dump *wanted = data;
    if (strcmp(pass->name, wanted->pass) == 0)
        wanted->text = tw_format(wanted->context, "%s", tw_print_ir(ir, false));
    if (strcmp(wanted->pass, "costs") == 0 && pass[1].run == tw_pipeline_loops) {
        tw_ir *shown = tw_clone_ir(wanted->context, ir);
        tw_derive_facts(shown);
        tw_show_costs(shown, wanted->kernel->latest->chip);
        wanted->text = tw_print_ir(shown, false);
    }
}

static const char *dump_ir(tw_context *context, void *data) {
    dump *wanted = data;
    const tw_variant *variant = wanted->kernel->latest;
    if (!wanted->pass)
        return tw_print_ir(tw_clone_ir(context, wanted->kernel->ir), false);
    if (!variant)
        tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "the reference target runs no passes");

    tw_job job = tw_job_for(wanted->kernel, variant->chip);
    job.observer = print_if_wanted;
    job.observer_data = wanted;
    wanted->context = context;
    tw_run_job(context, tw_specialise(context, wanted->kernel, variant->facts), &job);
    if (wanted->text)
        return wanted->text;
    tw_text names = {.context = context};
    for (const tw_pass *pass = job.passes; pass->name; pass++)
        tw_appendf(&names, "%s%s", names.length ? ", " : "", pass->name);
    tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, "there is no pass named '%s'\tthe passes are %s",
               wanted->pass, tw_string(&names));
}

char *tw_kernel_ir(tw_kernel *kernel, const char *pass, tw_diagnostic *error) {
    return tw_export_text(dump_ir, &(dump){kernel, pass}, error);
}
