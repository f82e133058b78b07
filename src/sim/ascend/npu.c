/* Blocks, cores and queues: who runs next. */
#include "sim/ascend/npu.h"

#include <dlfcn.h>

enum { MAX_BLOCKS = 65535 };

const char *const tw_pipe_names[PIPE_ALL + 1] = {"PIPE_S",    "PIPE_V",    "PIPE_M",   "PIPE_MTE1",
                                                 "PIPE_MTE2", "PIPE_MTE3", "PIPE_FIX", "PIPE_ALL"};

bool tw_has_pipe(const tw_core *core, pipe_t pipe) {
    return core->is_cube ? pipe != PIPE_V : pipe != PIPE_M && pipe != PIPE_MTE1 && pipe != PIPE_FIX;
}

const char *tw_describe_core(const tw_core *core, uint32_t block) {
    tw_context *context = &core->npu->launch->context;
    if (core->is_cube || core->npu->vectors == 1)
        return tw_format(context, "the %s core of block %" PRIu32, core->is_cube ? "Cube" : "Vector", block);
    return tw_format(context, "Vector core %d of block %" PRIu32, core->sub_block, block);
}

/* ---- Scheduling ---- */

static void make_ready(tw_pipe *pipe) {
    tw_npu *npu = pipe->core->npu;
    pipe->awaited = NULL;
    pipe->is_scheduled = true;
    pipe->next_ready = NULL;
    *(npu->first_ready ? &npu->last_ready->next_ready : &npu->first_ready) = pipe;
    npu->last_ready = pipe;
}

void tw_wake(tw_pipe *pipe, const void *thing) {
    if (pipe->awaited == thing)
        make_ready(pipe);
}

static bool goes_before(const tw_pipe *a, const tw_pipe *b) { return a->time.next < b->time.next; }

static void wait_for_turn(tw_pipe *pipe) {
    tw_npu *npu = pipe->core->npu;
    int at = npu->waiting_turn.count;
    TW_PUSH(&npu->launch->context, npu->waiting_turn, pipe);
    tw_pipe **heap = npu->waiting_turn.items;
    for (; at && goes_before(pipe, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = pipe;
    pipe->is_scheduled = true;
}

static tw_pipe *next_pipe(tw_npu *npu) {
    tw_pipe *first = npu->first_ready, **heap = npu->waiting_turn.items;
    if (first) {
        npu->first_ready = first->next_ready;
        return first;
    }
    if (!npu->waiting_turn.count)
        return NULL;
    int count = --npu->waiting_turn.count, at = 0;
    first = heap[0];
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && goes_before(heap[child + 1], heap[child]);
        if (!goes_before(heap[child], heap[count]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    first->has_turn = true;
    return first;
}

static void run_queue(tw_pipe *pipe) {
    while (pipe->count) {
        tw_instruction *instruction = pipe->current = &pipe->queue[pipe->first];
        const tw_call_form *form = instruction->call->form;
        pipe->time.next = tw_later(pipe->time.next, instruction->time);
        if (form->may_start && !form->may_start(pipe))
            return;
        if (form->reaches_global && !pipe->has_turn) {
            wait_for_turn(pipe);
            return;
        }
        pipe->has_turn = false;
        pipe->clock = instruction->clock;
        instruction->time = pipe->time.next;
        tw_absorb(pipe, instruction->news);
        form->run(pipe);
        if (pipe->launch->has_suspect)
            tw_settle(pipe->launch);
        pipe->first = pipe->first + 1 < pipe->depth ? pipe->first + 1 : 0;
        pipe->count--;
        tw_wake(&pipe->core->pipes[PIPE_S], pipe);
    }
}

/* ---- The scalar unit ---- */

static void wait_for_queue(tw_pipe *pipe, int most) {
    while (pipe->count > most) {
        pipe->core->pipes[PIPE_S].awaited = pipe;
        tw_suspend(&pipe->core->runner.fiber);
    }
}

void tw_issue(tw_core *core, pipe_t kind) {
    tw_pipe *scalar = &core->pipes[PIPE_S], *pipe = &core->pipes[kind];
    const tw_call_form *form = core->call.call->form;
    if (scalar->clock == TW_NEVER - 2)
        TW_PIPE_FINDING(scalar, "a core has issued more instructions than the simulator can count");
    core->call.clock = ++scalar->clock;
    tw_time_scalar(scalar, core->npu->model->issue);
    if (pipe == scalar) {
        while (form->may_start && !form->may_start(scalar))
            tw_suspend(&core->runner.fiber);
        form->run(scalar);
        return;
    }
    if (!pipe->queue)
        pipe->queue = TW_NEW_ARRAY(&pipe->launch->context, tw_instruction, pipe->depth);
    wait_for_queue(pipe, pipe->depth - 1);
    tw_instruction *slot = &pipe->queue[(pipe->first + pipe->count++) % pipe->depth];
    core->call.time = scalar->time.next = tw_later(scalar->time.next, slot->time);
    *slot = core->call;
    slot->news = pipe->lacks_news ? tw_copy_knowledge(core, scalar->knowledge) : NULL;
    pipe->lacks_news = false;
    if (!pipe->is_scheduled && !pipe->awaited)
        make_ready(pipe);
}

void tw_drain(tw_core *core) {
    tw_pipe *scalar = &core->pipes[PIPE_S];
    for (tw_pipe *pipe = core->pipes; pipe < core->pipes + PIPE_ALL; pipe++) {
        wait_for_queue(pipe, 0);
        scalar->time.next = tw_later(scalar->time.next, tw_later(pipe->time.next, pipe->time.end));
        if (pipe->clock)
            tw_absorb(scalar, tw_news_of(pipe));
    }
}

static int64_t call(tw_sim_runner *runner, int operation, const int64_t *operands) {
    tw_npu *npu = runner->launch->machine;
    if (npu->function_pipe)
        return tw_call_in_function(npu, runner, operation, operands);
    tw_core *core = (tw_core *)runner;
    switch (operation) {
    case TW_SIM_READ:
    case TW_SIM_WRITE: tw_scalar_access(core, operation, operands); return 0;
    case TW_ASCEND_CALL: return tw_decode_call(core, operands);
    case TW_ASCEND_DIRECT: return tw_direct_access(core, operands);
    case TW_ASCEND_PRINTING: core->is_printing = operands[0]; return 0;
    case TW_ASCEND_SLOW_MATH: return 0;
    case TW_ASCEND_REGISTER_CALL:
        TW_FINDING(runner->launch, runner->site,
                   "%s is called outside a vector function\tPut it in a __simd_vf__ function.",
                   tw_name_of_row(tw_api_call_count + tw_row_of(operands[0])));
    case TW_ASCEND_IS_CUBE: return core->is_cube;
    case TW_ASCEND_ARRAY:
        return tw_local_array(core, runner->site, tw_host_pointer(operands[0]), operands[1],
                              tw_host_pointer(operands[2]));
    case TW_SIM_POLL:
        runner->thread->steps_left = TW_STEPS_PER_POLL;
        wait_for_turn(&core->pipes[PIPE_S]);
        tw_suspend(&runner->fiber);
        return 0;
    default:
        TW_FINDING(runner->launch, runner->site,
                   "scalar code has no threads\tPut this in a __simt_vf__ function, and start that with asc_vf_call.");
    }
}

static void leave(tw_sim_runner *runner) {
    tw_core *core = (tw_core *)runner;
    tw_time_scalar(&core->pipes[PIPE_S], 0);
    tw_drain(core);
    tw_check_cache_at_exit(core);
    tw_check_units_at_exit(core);
    tw_check_mutexes_at_exit(core);
    if (core->modes.atomic)
        TW_FINDING(runner->launch, runner->site,
                   "%s exits in an atomic mode, which would outlast the kernel\tCall asc_set_atomic_none.",
                   tw_describe_core(core, core->group->block));
}

/* ---- Blocks ---- */

static void start_block(tw_npu *npu, tw_group *group, double time) {
    static const int64_t first_words[TW_WORD_COUNT] = {
        [TW_LOOPS_TO_UB] = 1, 1, [TW_LOOPS_TO_GM] = 1, 1, [TW_LOOPS_TO_L1] = 1, 1};
    group->block = (uint32_t)npu->next_block++;
    group->running = npu->cubes + npu->vectors;
    for (tw_core *core = group->cores; core < group->cores + group->running; core++) {
        core->modes = (tw_modes){.control = npu->model->first_control, .words = first_words};
        core->simt_site = 0;
        core->is_running = true;
        core->pipes[PIPE_S].time.next = time;
        npu->time.core_time[core->is_cube] -= time;
        tw_reset_memories(core);
        tw_reset_fiber(&core->runner.fiber);
        wait_for_turn(&core->pipes[PIPE_S]);
    }
}

static void finish_core(tw_core *core) {
    tw_npu *npu = core->npu;
    tw_group *group = core->group;
    core->is_running = false;
    npu->time.core_time[core->is_cube] += core->pipes[PIPE_S].time.next;
    if (--group->running)
        return;
    if (npu->postponed.group == group) {
        const char *text = npu->postponed.text, *tab = strrchr(text, '\t');
        TW_FINDING(npu->launch, npu->postponed.site, "%.*s\t%s", (int)(tab - text), text, tab + 1);
    }
    double end = 0;
    for (core = group->cores; core < group->cores + npu->cubes + npu->vectors; core++) {
        tw_check_flags_at_exit(core);
        tw_check_simt_memory(core);
        end = tw_later(end, core->pipes[PIPE_S].time.next);
    }

    npu->time.end = tw_later(npu->time.end, end);
    if (npu->next_block < npu->blocks)
        start_block(npu, group, end + npu->model->block_start);
}

static void check_all_exited(tw_npu *npu) {
    tw_launch *launch = npu->launch;
    tw_text waits = {.context = &launch->context};
    const tw_group *stuck = NULL;
    uint32_t site = 0;
    for (tw_core *core = npu->cores; core < npu->cores + npu->core_count; core++) {
        if (!core->is_running || (stuck && core->group != stuck))
            continue;
        stuck = core->group;
        for (const tw_pipe *pipe = core->pipes + PIPE_ALL; pipe-- > core->pipes;) {
            if (!pipe->awaited)
                continue;
            bool has_returned = pipe->kind == PIPE_S && core->runner.has_returned;
            site = site ? site : pipe->current->site;
            tw_appendf(&waits, "\n  %s of %s waits at %s for %s", tw_pipe_names[pipe->kind],
                       tw_describe_core(core, stuck->block),
                       has_returned ? "the kernel's end" : tw_describe_site(launch, pipe->current->site),
                       tw_describe_wait(pipe));
        }
    }
    if (stuck)
        TW_FINDING(launch, site, "deadlock:%s\tEvery wait needs a signal of its own, on every path.",
                   tw_string(&waits));
}

static void find_kind(tw_npu *npu) {
    const tw_sim_kernel *kernel = npu->launch->kernel;
    const tw_kernel_kind *kinds = dlsym(kernel->library, "tw_kernel_kinds");
    for (int i = 0; i < TW_KERNEL_KIND_COUNT; i++) {
        if ((uintptr_t)kernel->entry->function >= (uintptr_t)kinds[i].start &&
            (uintptr_t)kernel->entry->function < (uintptr_t)kinds[i].end) {
            npu->cubes = kinds[i].cubes;
            npu->vectors = kinds[i].vectors;
            npu->is_mixed = i >= 2;
            return;
        }
    }
    TW_FINDING(npu->launch, 0,
               "%s does not say which cores it runs on\tDeclare it __vector__, __cube__ or __mix__(1, 2), and not as a "
               "template.",
               kernel->program->entry);
}

static void make_cores(tw_npu *npu) {
    tw_launch *launch = npu->launch;
    int size = npu->cubes + npu->vectors;
    npu->core_count = npu->group_count * size;
    npu->groups = TW_NEW_ARRAY(&launch->context, tw_group, npu->group_count);
    npu->cores = TW_NEW_ARRAY(&launch->context, tw_core, npu->core_count);
    launch->agent_count = npu->core_count * PIPE_ALL;
    launch->knowledge_stride = 1;
    tw_make_runners(launch, &npu->cores->runner, npu->core_count, sizeof *npu->cores);
    for (int i = 0; i < npu->core_count; i++) {
        tw_core *core = &npu->cores[i];
        core->npu = npu;
        core->group = &npu->groups[i / size];
        core->group->cores = core - i % size;
        core->is_cube = i % size < npu->cubes;
        core->sub_block = core->is_cube ? 0 : i % size - npu->cubes;
        for (int kind = 0; kind < PIPE_ALL; kind++)
            core->pipes[kind] = (tw_pipe){
                launch,
                core,
                (pipe_t)kind,
                i * PIPE_ALL + kind,
                tw_has_pipe(core, (pipe_t)kind) ? TW_NEW_ARRAY(&launch->context, int32_t, launch->agent_count) : NULL,
                .current = &core->call,
                .depth = npu->model->queue_depths[kind]};
        tw_make_memories(core);
    }
}

static void run(tw_launch *launch) {
    tw_npu *npu = launch->machine = TW_NEW(&launch->context, tw_npu);
    npu->launch = launch;
    npu->has_data = !launch->options.timing_only;
    npu->model = tw_model_of(&launch->context, launch->program->chip);
    find_kind(npu);
    int resident = launch->program->chip->cores * (npu->cubes ? 1 : npu->model->vectors_per_cube);
    npu->blocks = launch->program->is_persistent ? tw_smaller(launch->grid[0], resident) : launch->grid[0];
    if (npu->blocks > MAX_BLOCKS)
        TW_FINDING(launch, 0, "an NPU cannot launch %" PRId64 " blocks\tUse at most %d.", npu->blocks, MAX_BLOCKS);
    npu->group_count = (int)tw_smaller(npu->blocks, resident);
    launch->blocks_synchronise = npu->blocks <= resident;
    tw_sim_bind(launch, npu->blocks);
    TW_EACH (memory, launch->globals)
        if (memory->space == TW_WORKSPACE)
            memory->marks = tw_map_pages(launch, memory->size);
    make_cores(npu);
    tw_start_trace(npu);
    for (int i = 0; i < npu->group_count; i++)
        start_block(npu, &npu->groups[i], i * npu->model->block_start);
    for (tw_pipe *pipe; (pipe = next_pipe(npu));) {
        pipe->is_scheduled = false;
        if (pipe->kind != PIPE_S) {
            run_queue(pipe);
            continue;
        }
        tw_resume(&pipe->core->runner.fiber);
        if (pipe->core->runner.fiber.is_done)
            finish_core(pipe->core);
    }
    check_all_exited(npu);
    for (int i = 0; i < npu->core_count; i++)
        tw_check_flags_at_exit(&npu->cores[i]);
    tw_summarise_timing(npu);
    tw_write_trace(npu);
}

/* ---- Races in words ---- */

static const tw_core *core_of(const tw_launch *launch, const tw_sim_access *access) {
    return &((const tw_npu *)launch->machine)->cores[access->agent / PIPE_ALL];
}

static const char *describe(tw_launch *launch, const tw_sim_access *access) {
    const tw_npu *npu = launch->machine;
    if (access->agent >= launch->agent_count)
        return tw_format(&launch->context, "thread %d of %s", access->agent - launch->agent_count,
                         tw_describe_core(npu->function_pipe->core, npu->function_pipe->core->group->block));
    return tw_format(&launch->context, "%s on %s of %s", tw_name_of_row(access->operation),
                     tw_pipe_names[access->agent % PIPE_ALL], tw_describe_core(core_of(launch, access), access->block));
}

static bool comes_first(tw_launch *launch, const tw_sim_access *a, const tw_sim_access *b) {
    return a->agent < launch->agent_count && core_of(launch, a) == core_of(launch, b) && a->clock < b->clock &&
           b->clock != TW_NEVER;
}

/* It names the vendor's calls only to someone who wrote them. */
static const char *remedy(tw_launch *launch, const tw_sim_access *first, const tw_sim_access *second,
                          bool lacks_fence) {
    (void)lacks_fence;
    bool names_calls = launch->kernel->is_hand_written;
    if (first->agent >= launch->agent_count)
        return names_calls ? "A barrier, asc_syncthreads(), is missing between them."
                           : "Give each thread its own elements, or put T.sync_threads() between them.";
    const tw_core *core = core_of(launch, first), *other = core_of(launch, second);
    pipe_t from = (pipe_t)(first->agent % PIPE_ALL), to = (pipe_t)(second->agent % PIPE_ALL);
    if (first->clock == TW_NEVER || (second->clock == TW_NEVER && core != other))
        return names_calls ? "A scalar store stays in its core's cache until asc_dcci_single, which writes back all 64 "
                             "bytes of its line. Flush it and then synchronise, or copy from UB instead."
                           : "A scalar store writes back all 64 bytes of its line. Copy from a tile instead.";
    if (first->block != second->block)
        return names_calls ? "Blocks run in any order: give each its own elements, use an atomic mode, or meet at "
                             "asc_sync_inter_arrive."
                           : "Blocks run in any order: give each its own elements, or use atomics.";
    if (core != other && !names_calls)
        return "Give each core its own elements, or set a flag between cores after the first and wait for it before "
               "the second.";
    if (core != other)
        return "A flag between the two cores is missing: asc_sync_block_arrive on the pipe of the earlier access, and "
               "asc_sync_block_wait before the later.";
    if (from == to || (core->is_cube && !core->npu->model->has_all_flags && (from == PIPE_S || to == PIPE_S)))
        return tw_format(&launch->context,
                         names_calls ? "A barrier, asc_sync_pipe(%s), is missing between them."
                                     : "A barrier on %s is missing between them.",
                         tw_pipe_names[from == to ? from : PIPE_ALL]);
    return tw_format(&launch->context,
                     names_calls ? "A flag is missing: asc_sync_notify(%s, %s, id) after the first, and its "
                                   "asc_sync_wait before the second."
                                 : "A flag from %s to %s is missing: set it after the first, and wait for it before "
                                   "the second.",
                     tw_pipe_names[from], tw_pipe_names[to]);
}

const tw_sim_target tw_sim_ascend = {run, call, describe, remedy, comes_first, leave};
