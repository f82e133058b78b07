#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for MADV_NOHUGEPAGE
#include "sim/launch.h"

#include "base/dtype.h"
#include "base/integer.h"
#include "base/text.h"

#include <sys/mman.h>

_Static_assert((int)TW_SIM_F16 == TW_F16 && (int)TW_SIM_OTHER == TW_DTYPE_COUNT, "abi.hpp repeats tw_dtype");

enum { WORK_PER_POLL = 5 * 1000 * 1000, DEVICE_ALIGNMENT = 512, PAGE_BYTES = 4096 };

void *tw_map_pages(tw_launch *launch, int64_t bytes) {
    tw_mapping mapping = {.bytes = (size_t)tw_larger(bytes, 1)};
    mapping.start =
        mmap(NULL, mapping.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping.start == MAP_FAILED)
        tw_fail_as(&launch->context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "the simulator cannot reserve %zu bytes of memory\tSimulate a smaller problem.", mapping.bytes);
    TW_PUSH(&launch->context, launch->mappings, mapping);
    return mapping.start;
}

/* ---- Global memory ---- */

/* Tensors that overlap become one memory, so that a race between them shows. */
static void add_global(tw_launch *launch, tw_sim_memory added) {
    for (int i = 0; i < launch->globals.count; i++) {
        tw_sim_memory old = launch->globals.items[i];
        int64_t offset = tw_offset_in(&old, (int64_t)(uintptr_t)added.bytes);
        if (offset >= old.size || offset + added.size <= 0)
            continue;
        added.size = tw_larger(old.size, offset + added.size) - tw_smaller(offset, 0);
        added.bytes = offset < 0 ? added.bytes : old.bytes;
        added.is_constant &= old.is_constant;
        if (strcmp(added.name, old.name) != 0)
            added.name = tw_format(&launch->context, "%s or %s", old.name, added.name);
        launch->globals.items[i--] = launch->globals.items[--launch->globals.count];
    }
    TW_PUSH(&launch->context, launch->globals, added);
}

void tw_sim_bind(tw_launch *launch, int64_t blocks) {
    const tw_program *program = launch->program;
    const tw_sim_entry *entry = launch->kernel->entry;
    if (entry->parameter_count != program->arguments.count)
        tw_fail_as(&launch->context, TW_ERROR_ARGUMENT, (tw_position){0}, "%s takes %d arguments, but was given %d",
                   program->entry, entry->parameter_count, program->arguments.count);
    launch->values = TW_NEW_ARRAY(&launch->context, void *, entry->parameter_count);
    for (int i = 0; i < entry->parameter_count; i++) {
        const tw_sim_argument *argument = &launch->arguments[i];
        tw_argument_kind kind = program->arguments.items[i].kind;
        tw_sim_memory memory = {argument->name, TW_GLOBAL, argument->data, argument->bytes,
                                entry->parameters[i].is_constant};
        if (kind == TW_PASS_WORKSPACE) {
            memory = (tw_sim_memory){"the workspace", TW_WORKSPACE, .size = blocks * program->workspace_bytes};
            memory.bytes = tw_map_pages(launch, memory.size);
        } else if (kind == TW_PASS_SYNC_ADDRESS) {
            memory.bytes = tw_map_pages(launch, PAGE_BYTES);
        }
        if (kind == TW_PASS_WORKSPACE || argument->is_tensor)
            add_global(launch, memory);
        uint64_t *value = TW_NEW(&launch->context, uint64_t);
        if (kind == TW_PASS_TENSOR_MAP)
            *value = (uint64_t)i;
        else
            *value = kind == TW_PASS_PARAMETER && !argument->is_tensor ? argument->scalar : (uintptr_t)memory.bytes;
        launch->values[i] = value;
    }
    int64_t address = 0;
    TW_EACH (memory, launch->globals) {
        memory->device_address = address;
        address += tw_round_up(memory->size, DEVICE_ALIGNMENT);
    }
}

static uint64_t distance(const tw_sim_memory *memory, int64_t address) {
    int64_t offset = tw_offset_in(memory, address);
    return offset < 0 ? -(uint64_t)offset : (uint64_t)tw_larger(offset - memory->size, 0);
}

tw_sim_memory *tw_find_global(tw_launch *launch, int64_t address, int64_t bytes, const tw_sim_access *access,
                              const tw_sim_memory *local) {
    TW_EACH (memory, launch->globals)
        if (tw_holds(memory, address, tw_larger(bytes, 1)))
            return memory;
    const tw_sim_memory *nearest = local;
    TW_EACH (memory, launch->globals)
        if (!nearest || distance(memory, address) < distance(nearest, address))
            nearest = memory;
    tw_report_bounds(launch, nearest, nearest ? tw_offset_in(nearest, address) : address, bytes, access);
}

bool tw_is_in_kernel(const tw_launch *launch, int64_t address) {
    return (uintptr_t)address >= launch->kernel->start && (uintptr_t)address < launch->kernel->end;
}

/* ---- Running the kernel's code ---- */

void tw_sim_spend(tw_launch *launch, int64_t work, uint32_t site) {
    launch->work_since_poll += work;
    if (launch->work_since_poll < WORK_PER_POLL)
        return;
    launch->work_since_poll = 0;
    if (launch->options.is_interrupted && launch->options.is_interrupted(launch->options.interrupt_data))
        TW_FINDING(launch, site, "the simulation was interrupted");
}

static int64_t call(tw_sim_thread *thread, int operation, const int64_t *operands, uintptr_t site) {
    tw_sim_runner *runner = thread->fiber;
    tw_launch *launch = runner->launch;
    /* The compiler may announce a copy's store before its load, and then the store has yet to happen. */
    if (launch->has_suspect && operation != TW_SIM_READ)
        tw_settle(launch);
    runner->site = (uint32_t)(site - launch->kernel->start);
    if (operation == TW_SIM_FAIL)
        TW_FINDING(launch, runner->site, "%s%s", (const char *)tw_host_pointer(operands[0]),
                   (const char *)tw_host_pointer(operands[1]));
    tw_sim_spend(launch, operation == TW_SIM_POLL ? 2 * TW_STEPS_PER_POLL : 50, runner->site);
    return launch->target->call(runner, operation, operands);
}

static void run_kernel(void *data) {
    tw_sim_runner *runner = data;
    tw_launch *launch = runner->launch;
    runner->has_returned = false;
    launch->kernel->entry->run(launch->values);
    runner->has_returned = true;
    if (launch->target->leave)
        launch->target->leave(runner);
    if (launch->has_suspect)
        tw_settle(launch);
    tw_sim_spend(launch, 100, runner->site);
}

void tw_make_runners(tw_launch *launch, tw_sim_runner *first, int count, size_t stride) {
    int64_t bytes = (int64_t)(count + 1) * TW_SIM_STACK_BYTES;
    uint8_t *stacks = tw_map_pages(launch, bytes);
    madvise(stacks, (size_t)bytes, MADV_NOHUGEPAGE);
    stacks += -(uintptr_t)stacks % TW_SIM_STACK_BYTES;
    for (int i = 0; i < count; i++) {
        tw_sim_runner *runner = (tw_sim_runner *)((char *)first + (size_t)i * stride);
        uint8_t *stack = stacks + (size_t)i * TW_SIM_STACK_BYTES;
        /* Staggered, or the tops of all the stacks would compete for the same few cache sets. */
        size_t stack_bytes = TW_SIM_STACK_BYTES - (size_t)i * 832 % 32768;
        *runner =
            (tw_sim_runner){{&launch->context, stack, stack_bytes, run_kernel, runner}, launch, (tw_sim_thread *)stack};
        *runner->thread = (tw_sim_thread){TW_STEPS_PER_POLL, 0, call, .fiber = runner};
        TW_PUSH(&launch->context, launch->runners, runner);
    }
}

void tw_start_again_with_data(tw_launch *launch) {
    launch->needs_data = true;
    tw_fail(&launch->context, (tw_position){0}, "scalar code needs data that was not computed");
}

static void run_target(void *data) {
    tw_launch *launch = data;
    launch->target->run(launch);
}

bool tw_sim_launch(const tw_sim_kernel *kernel, const int64_t grid[3], const tw_sim_argument *arguments,
                   const tw_sim_options *options, tw_sim_statistics *statistics, tw_diagnostic *error) {
    *statistics = (tw_sim_statistics){0};
    if (options->cross_core_cycles < 0)
        return tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0}, "a flag between cores cannot take %d cycles",
                           options->cross_core_cycles);
    if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0)
        return true;
    tw_launch launch = {.context.is_unbounded = true,
                        .kernel = kernel,
                        .program = kernel->program,
                        .arguments = arguments,
                        .options = *options,
                        .statistics = statistics,
                        .grid = {grid[0], grid[1], grid[2]},
                        .target = kernel->program->chip->family == TW_FAMILY_CUDA ? &tw_sim_cuda : &tw_sim_ascend};
    bool succeeded = tw_try(&launch.context, run_target, &launch);
    if (!succeeded)
        *error = launch.context.error;
    TW_EACH (runner, launch.runners)
        tw_abandon_fiber(&(*runner)->fiber);
    TW_EACH (mapping, launch.mappings)
        munmap(mapping->start, mapping->bytes);
    tw_context_free(&launch.context);
    launch.options.timing_only = false;
    return launch.needs_data ? tw_sim_launch(kernel, grid, arguments, &launch.options, statistics, error) : succeeded;
}
