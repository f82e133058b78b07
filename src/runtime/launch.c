/* A launch: check the arguments, find the variant for their facts and its module on their device, and start it. */
#include "base/integer.h"
#include "runtime/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Modules ---- */

tw_blob tw_build_image(tw_context *context, const tw_kernel *kernel, const tw_program *program,
                       const tw_gpu_model *model) {
    return program->chip->family == TW_FAMILY_CUDA ? tw_compile_cubin(context, program, model, &kernel->options)
                                                   : tw_ascend_build(context, program);
}

typedef struct {
    tw_context context;
    const tw_kernel *kernel;
    const tw_variant *variant;
    const tw_gpu_model *model;
    tw_blob image;
} building;

static void build_image(void *data) {
    building *b = data;
    b->image = tw_build_image(&b->context, b->kernel, b->variant->program, b->model);
}

static bool load(const tw_kernel *kernel, const tw_variant *variant, const tw_gpu_model *model, tw_module *module,
                 tw_diagnostic *error) {
    const tw_program *program = variant->program;
    if (module->device.kind == TW_DEVICE_HOST)
        return (module->simulated = tw_sim_build(program, kernel->options.compile_flags, error));
    building b = {.kernel = kernel, .variant = variant, .model = model, .image = variant->image};
    bool succeeded = b.image.bytes || tw_try(&b.context, build_image, &b);
    if (!succeeded)
        *error = b.context.error;
    else if (model)
        succeeded = (module->cuda = tw_cuda_load(program, b.image, module->device.index, error));
    else
        succeeded = (module->ascend = tw_ascend_load(program, b.image, module->device.index, error));
    tw_context_free(&b.context);
    return succeeded;
}

void tw_free_modules(tw_variant *variant) {
    while (variant->modules) {
        tw_module *module = variant->modules;
        variant->modules = module->next;
        switch (module->device.kind) {
        case TW_DEVICE_CUDA: tw_cuda_free(module->cuda); break;
        case TW_DEVICE_NPU: tw_ascend_free(module->ascend); break;
        default: tw_sim_free(module->simulated);
        }
        free(module);
    }
}

/* The caller holds the lock. */
static const tw_module *module_for(const tw_kernel *kernel, tw_variant *variant, tw_device device,
                                   const tw_gpu_model *model, tw_diagnostic *error) {
    for (const tw_module *known = variant->modules; known; known = known->next)
        if (known->device.kind == device.kind && known->device.index == device.index)
            return known;
    tw_module *module = malloc(sizeof *module);
    if (!module) {
        tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
        return NULL;
    }
    *module = (tw_module){variant->modules, device};
    if (load(kernel, variant, model, module, error))
        return variant->modules = module;
    free(module);
    return NULL;
}

/* ---- On the host ---- */

static bool evaluate(tw_kernel *kernel, const tw_bound_call *call, const tw_launch_options *options,
                     tw_diagnostic *error) {
    void *tensors[TW_MAX_PARAMETERS];
    for (int i = 0; i < kernel->ir->parameters.count; i++)
        tensors[i] = kernel->infos[i].is_tensor ? call->arguments[i].tensor.data : NULL;
    return tw_evaluate(kernel->ir, call->scalars, tensors, options, error);
}

static tw_sim_argument simulated_argument(const tw_kernel *kernel, const tw_bound_call *call, int index) {
    const tw_parameter_info *info = &kernel->infos[index];
    const tw_argument *argument = &call->arguments[index];
    tw_sim_argument made = {.name = info->name, .is_tensor = info->is_tensor, .dtype = info->dtype, .rank = info->rank};
    if (!info->is_tensor) {
        made.scalar = (uint64_t)argument->integer;
        return made;
    }
    made.data = argument->tensor.data;
    made.bytes = call->bytes[index];
    memcpy(made.shape, argument->tensor.shape, sizeof made.shape);
    memcpy(made.strides, argument->tensor.strides, sizeof made.strides);
    return made;
}

static void record_launch(tw_kernel *kernel, const tw_sim_statistics *statistics, tw_sim_timeline *timeline) {
    pthread_mutex_lock(&kernel->lock);
    free(kernel->timeline);
    kernel->timeline = timeline;
    if (!kernel->launches)
        kernel->launches = calloc(TW_LAUNCHES_KEPT, sizeof *kernel->launches);
    if (kernel->launches)
        kernel->launches[kernel->launch_count++ % TW_LAUNCHES_KEPT] = *statistics;
    pthread_mutex_unlock(&kernel->lock);
}

static bool simulate(tw_kernel *kernel, const tw_program *program, const tw_module *module, const int64_t grid[3],
                     const tw_bound_call *call, const tw_launch_options *options, tw_diagnostic *error) {
    tw_sim_argument *arguments = calloc((size_t)program->arguments.count + 1, sizeof *arguments);
    if (!arguments)
        return tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
    for (int i = 0; i < program->arguments.count; i++) {
        const tw_entry_argument *entry = &program->arguments.items[i];
        if (entry->kind == TW_PASS_PARAMETER || entry->kind == TW_PASS_TENSOR_MAP)
            arguments[i] = simulated_argument(kernel, call, entry->parameter);
    }
    tw_sim_timeline *timeline = NULL;
    tw_sim_options settings = {.is_interrupted = options->interrupted,
                               .interrupt_data = options->interrupted_data,
                               .timing_only = options->timing_only,
                               .trace_path = options->trace_path,
                               .cross_core_cycles = options->cross_core_cycles,
                               .timeline = &timeline};
    tw_sim_statistics statistics = {0};
    bool succeeded = tw_sim_launch(module->simulated, grid, arguments, &settings, &statistics, error);
    free(arguments);
    if (succeeded)
        record_launch(kernel, &statistics, timeline);
    if (succeeded && statistics.is_timed && options->time_us)
        *options->time_us = statistics.time_us;
    return succeeded;
}

/* ---- Anywhere ---- */

static bool find_grid(const tw_kernel *kernel, tw_expr *const extents[3], const tw_bound_call *call, int64_t grid[3],
                      tw_diagnostic *error) {
    for (int axis = 0; axis < 3; axis++) {
        grid[axis] = 1;
        if (extents[axis] && !tw_evaluate_size(extents[axis], call->scalars, &grid[axis]))
            return tw_diagnose(error, TW_ERROR_ARGUMENT, kernel->ir->position,
                               "with these arguments, the grid of %s is too large for %s or divides by zero",
                               kernel->ir->name, tw_dtypes[extents[axis]->dtype].long_name);
    }
    return true;
}

/* One for just these facts, or else the first that is right for them. A cubin also runs on later GPUs of its major
 * version, if they have as much shared memory. */
static tw_variant *stored_variant_for(tw_kernel *kernel, const tw_gpu_model *model, const tw_fact *facts) {
    int capability = model ? model->capability : 0;
    tw_variant *found = NULL;
    for (tw_variant *each = kernel->stored; each; each = each->next)
        if (each->capability / 10 == capability / 10 && each->capability <= capability &&
            (each->chip != &tw_chip_sm80 || capability == 80) && tw_facts_suffice(kernel, facts, each->facts) &&
            (!found || tw_facts_suffice(kernel, each->facts, facts)))
            found = each;
    if (found)
        kernel->latest = found;
    return found;
}

static bool launch_compiled(tw_kernel *kernel, const tw_bound_call *call, const tw_launch_options *options,
                            tw_diagnostic *error) {
    const tw_gpu_model *model = NULL;
    const tw_chip *chip = kernel->chip;
    if (call->device.kind == TW_DEVICE_CUDA)
        chip = (model = tw_cuda_model(call->device.index, error)) ? tw_cuda_chip(model, error) : NULL;
    if (!chip)
        return false;
    tw_fact facts[TW_MAX_PARAMETERS];
    tw_find_facts(kernel, call, facts);
    pthread_mutex_lock(&kernel->lock);
    tw_variant *variant = call->device.kind == TW_DEVICE_HOST ? NULL : stored_variant_for(kernel, model, facts);
    variant = variant ? variant : tw_variant_for(kernel, chip, facts, error);
    const tw_module *module = variant ? module_for(kernel, variant, call->device, model, error) : NULL;
    pthread_mutex_unlock(&kernel->lock);

    int64_t grid[3];
    if (!module || !find_grid(kernel, variant->program->grid, call, grid, error))
        return false;
    switch (call->device.kind) {
    case TW_DEVICE_CUDA: return tw_cuda_launch(module->cuda, grid, call->arguments, options->stream, error);
    case TW_DEVICE_NPU: return tw_ascend_launch(module->ascend, grid[0], call->arguments, options->stream, error);
    default: return simulate(kernel, variant->program, module, grid, call, options, error);
    }
}

bool tw_kernel_launch(tw_kernel *kernel, const tw_argument *arguments, int count, const tw_launch_options *options,
                      tw_diagnostic *error) {
    static const tw_launch_options defaults;
    const tw_ir *ir = kernel->ir;
    tw_bound_call call;
    if (!tw_bind_arguments(kernel, arguments, count, &call, error))
        return false;
    for (int i = 0; i < count; i++)
        if (arguments[i].given == TW_GIVEN_NOTHING)
            return tw_diagnose(error, TW_ERROR_ARGUMENT, ir->position, "argument `%s` of `%s` is missing",
                               tw_kernel_parameter(kernel, i)->name, ir->name);
    int64_t grid[3];
    if (!find_grid(kernel, (tw_expr *[]){ir->grid[0].extent, ir->grid[1].extent, ir->grid[2].extent}, &call, grid,
                   error))
        return false;
    if (tw_smaller(grid[0], tw_smaller(grid[1], grid[2])) < 1)
        return true;
    options = options ? options : &defaults;
    bool succeeded = (kernel->chip ? launch_compiled : evaluate)(kernel, &call, options, error);
    if (call.device.kind == TW_DEVICE_HOST)
        fflush(stdout); /* what the kernel printed comes before what the caller prints next, in any language */
    return succeeded;
}
