/* Threads, and all that makes them wait for each other. */
#include "sim/cuda.h"

#include "base/integer.h"
#include "base/text.h"

#include <inttypes.h>

enum {
    PERSISTENT_CLUSTERS = 3 /* few, so that loops over the grid go round */,
    POISON = 0xff /* NaN in every float */
};

static const char *name_of(int operation);

static int knowledge_count(const tw_gpu *gpu) { return 2 * gpu->launch->agent_count; }
static int32_t *entry(int32_t *knowledge, int agent) { return &knowledge[2 * (size_t)agent]; }
static size_t knowledge_bytes(const tw_gpu *gpu) { return sizeof(int32_t) * (size_t)knowledge_count(gpu); }

static int32_t *new_knowledge(tw_gpu *gpu) {
    return TW_NEW_ARRAY(&gpu->launch->context, int32_t, 2 * (gpu->first_event_agent + TW_MAX_EVENTS));
}

/* ---- Waiting ---- */

static void append(tw_thread_list *list, tw_cuda_thread *thread) {
    thread->next = NULL;
    *(list->count++ ? &list->last->next : &list->first) = thread;
    list->last = thread;
}

static void move_all(tw_thread_list *to, tw_thread_list *from) {
    if (!from->count)
        return;
    *(to->count ? &to->last->next : &to->first) = from->first;
    to->last = from->last;
    to->count += from->count;
    *from = (tw_thread_list){0};
}

static void wait_on(tw_thread_list *list, tw_cuda_thread *thread) {
    append(list, thread);
    tw_suspend(&thread->runner.fiber);
}

/* Each of them comes to know all that any of them has done. That is left in gpu->scratch. */
static void share_knowledge(tw_gpu *gpu, const tw_thread_list *threads) {
    memset(gpu->scratch, 0, knowledge_bytes(gpu));
    for (tw_cuda_thread *thread = threads->first; thread; thread = thread->next)
        tw_merge_knowledge(gpu->scratch, thread->knowledge, knowledge_count(gpu));
    for (tw_cuda_thread *thread = threads->first; thread; thread = thread->next) {
        memcpy(thread->knowledge, gpu->scratch, knowledge_bytes(gpu));
        ++*entry(thread->knowledge, thread->index);
    }
}

/* ---- Memory ---- */

tw_sim_touch tw_thread_touch(const tw_cuda_thread *thread, tw_access_kind kind) {
    return (tw_sim_touch){{thread->runner.site, *entry(thread->knowledge, thread->index), thread->gpu->block,
                           (uint16_t)thread->index, (uint8_t)thread->operation, (uint8_t)kind},
                          thread->knowledge};
}

static int agent_of(const tw_cuda_thread *thread, tw_cuda_queue queue) {
    return thread->gpu->first_agents[queue] + thread->index / (queue == TW_CUDA_PRODUCTS ? TW_WARP_GROUP : 1);
}

tw_sim_touch tw_queued_touch(const tw_cuda_thread *thread, tw_cuda_queue queue, tw_access_kind kind) {
    tw_sim_touch touch = tw_thread_touch(thread, kind);
    touch.access.agent = (uint16_t)agent_of(thread, queue);
    touch.access.clock = thread->committed[queue] + 1;
    if (queue != TW_CUDA_COPIES && kind == TW_SIM_READS)
        touch.fenced_agents = thread->gpu->first_agents[TW_CUDA_STORES];
    return touch;
}

static uint8_t *touch_in(tw_gpu *gpu, tw_sim_memory *memory, int64_t address, int64_t bytes, int64_t alignment,
                         const tw_sim_touch *touch) {
    if (address & (alignment - 1))
        tw_report_alignment(gpu->launch, memory, tw_offset_in(memory, address), alignment, &touch->access);
    tw_touch(gpu->launch, memory, tw_offset_in(memory, address), bytes, touch);
    return tw_host_pointer(address);
}

uint8_t *tw_touch_shared(tw_gpu *gpu, tw_cuda_block *block, int64_t address, int64_t bytes, int64_t alignment,
                         const tw_sim_touch *touch) {
    return touch_in(gpu, &block->shared, address, bytes, alignment, touch);
}

static uint8_t *touch_any(tw_cuda_thread *thread, int64_t address, int64_t bytes, int64_t alignment,
                          const tw_sim_touch *touch) {
    tw_sim_memory *memory = &thread->block->shared;
    if (!tw_holds(memory, address, bytes))
        memory = tw_find_global(thread->gpu->launch, address, bytes, &touch->access, memory);
    return touch_in(thread->gpu, memory, address, bytes, alignment, touch);
}

static void load_or_store(tw_cuda_thread *thread) {
    TW_OPERANDS(access, thread->operands, address, bytes, alignment);
    tw_access_kind kind = thread->operation == TW_SIM_READ ? TW_SIM_READS : TW_SIM_WRITES;
    if ((uint64_t)access.address - (uintptr_t)thread->runner.thread < TW_SIM_STACK_BYTES) {
        tw_touch_registers(thread, access.address, access.bytes, kind);
    } else if (!tw_is_in_kernel(thread->gpu->launch, access.address)) {
        tw_sim_touch touch = tw_thread_touch(thread, kind);
        touch.may_repeat = kind == TW_SIM_WRITES;
        touch_any(thread, access.address, access.bytes, access.alignment, &touch);
    }
}

static void update_atomically(tw_cuda_thread *thread) {
    TW_OPERANDS(update, thread->operands, address, bytes, stores, bits);
    tw_sim_touch touch = tw_thread_touch(thread, TW_SIM_UPDATES);
    thread->result = 0;
    if (update.stores)
        memcpy(tw_host_pointer(update.address), &update.bits, (size_t)update.bytes);
    else
        memcpy(&thread->result, touch_any(thread, update.address, update.bytes, update.bytes, &touch),
               (size_t)update.bytes);
}

static void copy_asynchronously(tw_cuda_thread *thread) {
    TW_OPERANDS(copy, thread->operands, to, from, bytes, is_valid);
    tw_gpu *gpu = thread->gpu;
    tw_sim_touch write = tw_queued_touch(thread, TW_CUDA_COPIES, TW_SIM_WRITES),
                 read = tw_queued_touch(thread, TW_CUDA_COPIES, TW_SIM_READS);
    write.may_repeat = true;
    uint8_t *to = tw_touch_shared(gpu, thread->block, copy.to, copy.bytes, copy.bytes, &write);
    memset(to, 0, (size_t)copy.bytes);
    if (copy.is_valid) {
        tw_sim_memory *global = tw_find_global(gpu->launch, copy.from, copy.bytes, &read.access, NULL);
        memcpy(to, touch_in(gpu, global, copy.from, copy.bytes, copy.bytes, &read), (size_t)copy.bytes);
    }
}

static void commit(tw_cuda_thread *thread) { thread->committed[thread->operands[0]]++; }

static void await(tw_cuda_thread *thread) {
    TW_OPERANDS(wait, thread->operands, queue, pending);
    int32_t *known = entry(thread->knowledge, agent_of(thread, (tw_cuda_queue)wait.queue));
    *known = (int32_t)tw_larger(*known, thread->committed[wait.queue] - wait.pending);
}

static void fence(tw_cuda_thread *thread) {
    for (int i = 0; i < knowledge_count(thread->gpu); i += 2)
        thread->knowledge[i + 1] = thread->knowledge[i];
    ++*entry(thread->knowledge, thread->index);
}

/* ---- mbarriers ---- */

static tw_mbarrier *mbarrier_at(tw_cuda_thread *thread, tw_cuda_block *block, int64_t address) {
    tw_gpu *gpu = thread->gpu;
    int64_t offset = tw_offset_in(&thread->block->shared, address);
    for (int i = 0; i < gpu->event_count; i++)
        if (gpu->events[i].offset == offset && gpu->events[i].shared == &block->shared)
            return &gpu->events[i];
    if (gpu->event_count == TW_MAX_EVENTS)
        TW_FINDING(gpu->launch, thread->runner.site, "the simulator allows a cluster only %d mbarriers", TW_MAX_EVENTS);
    gpu->launch->agent_count++;
    gpu->events[gpu->event_count] =
        (tw_mbarrier){&block->shared, offset, .arriving = new_knowledge(gpu), .completed = new_knowledge(gpu)};
    return &gpu->events[gpu->event_count++];
}

tw_mbarrier *tw_find_mbarrier(tw_cuda_thread *thread, tw_cuda_block *block, int64_t address) {
    tw_gpu *gpu = thread->gpu;
    tw_sim_touch touch = tw_thread_touch(thread, TW_SIM_READS);
    touch.leaves_no_trace = true;
    if (thread->operation == TW_CUDA_BULK_LOAD)
        touch.fenced_agents = gpu->first_agents[TW_CUDA_STORES];
    if (!block->living)
        TW_FINDING(gpu->launch, thread->runner.site,
                   "thread %d reaches into a block that has exited\tEnd both with a "
                   "barrier of the cluster (tw_cluster_barrier).",
                   thread->index);
    tw_touch_shared(gpu, block, address + (block->shared.bytes - thread->block->shared.bytes), 8, 8, &touch);
    tw_mbarrier *event = mbarrier_at(thread, block, address);
    if (!event->is_initialised)
        TW_FINDING(gpu->launch, thread->runner.site,
                   "thread %d uses the mbarrier %s before it is initialised\tInitialise it, then pass a barrier.",
                   thread->index, tw_describe_place(gpu->launch, event->shared, event->offset));
    return event;
}

static void initialise_mbarrier(tw_cuda_thread *thread) {
    TW_OPERANDS(init, thread->operands, address, arrivals);
    tw_sim_touch touch = tw_thread_touch(thread, TW_SIM_WRITES);
    tw_touch_shared(thread->gpu, thread->block, init.address, 8, 8, &touch);
    tw_mbarrier *event = mbarrier_at(thread, thread->block, init.address);
    *event = (tw_mbarrier){event->shared,   event->offset,   true, 0, init.arrivals, init.arrivals, 0,
                           event->arriving, event->completed};
    memset(event->arriving, 0, knowledge_bytes(thread->gpu));
    memset(event->completed, 0, knowledge_bytes(thread->gpu));
}

void tw_advance_mbarrier(tw_gpu *gpu, tw_mbarrier *event) {
    if (event->pending_arrivals || event->pending_bytes)
        return;
    event->pending_arrivals = event->arrivals;
    *entry(event->arriving, gpu->first_event_agent + (int)(event - gpu->events)) = ++event->phase;
    memcpy(event->completed, event->arriving, knowledge_bytes(gpu));
    move_all(&gpu->ready, &event->waiting);
}

static void arrive(tw_cuda_thread *thread, tw_cuda_block *block, int64_t bytes) {
    tw_gpu *gpu = thread->gpu;
    tw_mbarrier *event = tw_find_mbarrier(thread, block, thread->operands[0]);
    if (!event->pending_arrivals)
        TW_FINDING(gpu->launch, thread->runner.site,
                   "thread %d arrives on the mbarrier %s, whose phase already has its %" PRId64 " arrivals\tWait for "
                   "the phase to complete first.",
                   thread->index, tw_describe_place(gpu->launch, event->shared, event->offset), event->arrivals);
    tw_merge_knowledge(event->arriving, thread->knowledge, knowledge_count(gpu));
    ++*entry(thread->knowledge, thread->index);
    event->pending_arrivals--;
    event->pending_bytes += bytes;
    tw_advance_mbarrier(gpu, event);
}

static void expect_bytes(tw_cuda_thread *thread) { arrive(thread, thread->block, thread->operands[1]); }

static void meet_as_warp(tw_cuda_thread *lanes) {
    share_knowledge(lanes->gpu, &lanes->gpu->warps[lanes->index / TW_WARP]);
}

static void arrive_as_warp(tw_cuda_thread *lanes) {
    tw_gpu *gpu = lanes->gpu;
    meet_as_warp(lanes);
    for (tw_cuda_block *block = gpu->blocks; block < gpu->blocks + gpu->block_count; block++)
        if (!lanes->runner.fiber.is_done && (block == lanes->block || lanes->operands[1]))
            arrive(lanes, block, 0);
}

static void wait_for_phase(tw_cuda_thread *thread) {
    tw_mbarrier *event = tw_find_mbarrier(thread, thread->block, thread->operands[0]);
    while (event->phase % 2 == (thread->operands[1] & 1))
        wait_on(&event->waiting, thread);
    tw_merge_knowledge(thread->knowledge, event->completed, knowledge_count(thread->gpu));
}

/* ---- Warps ---- */

static void shuffle(tw_cuda_thread *lanes) {
    tw_gpu *gpu = lanes->gpu;
    for (tw_cuda_thread *lane = gpu->warps[lanes->index / TW_WARP].first; lane; lane = lane->next) {
        int64_t source = lane->operands[1];
        bool exists = lanes->index + source < gpu->thread_count && !lanes[source].runner.fiber.is_done;
        lane->result = exists ? lanes[source].operands[0] : -1;
    }
}

/* The hardware counts whole warps, however many of their threads remain. */
static void enter_barrier(tw_cuda_thread *lanes) {
    tw_gpu *gpu = lanes->gpu;
    tw_thread_list *warp = &gpu->warps[lanes->index / TW_WARP];
    const tw_cuda_thread *first = warp->first;
    TW_OPERANDS(named, first->operands, id, threads, waits);
    if (named.id < 0 || named.id >= TW_BARRIER_COUNT)
        TW_FINDING(gpu->launch, first->runner.site, "there is no barrier %" PRId64 "\tUse 0 to 15.", named.id);
    tw_barrier *barrier = &lanes->block->barriers[named.id];
    if (barrier->arrived && barrier->expected != named.threads)
        TW_FINDING(gpu->launch, first->runner.site,
                   "barrier %" PRId64 " is given %" PRId64 " threads here, but %" PRId64 " at %s\tGive barriers that "
                   "are in use at once different ids.",
                   named.id, named.threads, barrier->expected, tw_describe_site(gpu->launch, barrier->site));
    barrier->expected = named.threads;
    barrier->arrived += TW_WARP;
    barrier->site = first->runner.site;
    if (!named.waits) {
        barrier->released = barrier->released ? barrier->released : new_knowledge(gpu);
        share_knowledge(gpu, warp);
        tw_merge_knowledge(barrier->released, gpu->scratch, knowledge_count(gpu));
    }
    move_all(named.waits ? &barrier->waiting : &gpu->ready, warp);
    if (barrier->arrived != barrier->expected)
        return;
    if (!barrier->waiting.count)
        TW_FINDING(gpu->launch, barrier->site,
                   "barrier %" PRId64
                   " is filled by arrivals alone\tA thread may arrive again only after the others have waited.",
                   named.id);
    barrier->arrived = 0;
    if (barrier->released) {
        tw_merge_knowledge(barrier->waiting.first->knowledge, barrier->released, knowledge_count(gpu));
        memset(barrier->released, 0, knowledge_bytes(gpu));
    }
    share_knowledge(gpu, &barrier->waiting);
    move_all(&gpu->ready, &barrier->waiting);
}

/* It waits for the threads that have not exited. */
static void open_cluster_barrier(tw_gpu *gpu) {
    int living = 0;
    for (int i = 0; i < gpu->block_count; i++)
        living += gpu->blocks[i].living;
    if (!living || gpu->in_cluster_barrier.count < living)
        return;
    share_knowledge(gpu, &gpu->in_cluster_barrier);
    move_all(&gpu->ready, &gpu->in_cluster_barrier);
}

static void enter_cluster_barrier(tw_cuda_thread *thread) {
    append(&thread->gpu->in_cluster_barrier, thread);
    open_cluster_barrier(thread->gpu);
    tw_suspend(&thread->runner.fiber);
}

/* For one thread of each block. */
static void enter_grid_barrier(tw_cuda_thread *thread) {
    tw_gpu *gpu = thread->gpu;
    append(&gpu->in_grid_barrier, thread);
    if (gpu->in_grid_barrier.count == gpu->block_count) {
        share_knowledge(gpu, &gpu->in_grid_barrier);
        move_all(&gpu->ready, &gpu->in_grid_barrier);
    }
    tw_suspend(&thread->runner.fiber);
}

/* ---- Operations ---- */

static void answer_index(tw_cuda_thread *thread) {
    const tw_gpu *gpu = thread->gpu;
    const int64_t *grid = gpu->launch->grid;
    int64_t block = (int64_t)gpu->block * gpu->block_count + (thread->block - gpu->blocks);
    int64_t answers[] = {thread->index % gpu->block_stride,
                         gpu->launch->program->threads,
                         (int64_t)(uintptr_t)thread->block->shared.bytes,
                         block % grid[0],
                         block / grid[0] % grid[1],
                         block / grid[0] / grid[1],
                         grid[0],
                         grid[1],
                         grid[2]};
    thread->result = answers[thread->operands[0]];
}

static void give_way(tw_cuda_thread *thread) {
    thread->runner.thread->steps_left = TW_STEPS_PER_POLL;
    wait_on(&thread->gpu->ready, thread);
}

static const struct {
    const char *name;
    void (*run)(tw_cuda_thread *thread);
    int together;   /* if not 0, it runs once, when this many threads have come to it or exited */
    bool needs_all; /* none may have exited */
} operations[TW_CUDA_OPERATION_COUNT] = {
    [TW_SIM_READ] = {"a load", load_or_store},
    [TW_SIM_WRITE] = {"a store", load_or_store},
    [TW_SIM_POLL] = {"a loop", give_way},
    [TW_CUDA_INDEX] = {"an index", answer_index},
    [TW_CUDA_SHUFFLE] = {"a shuffle", shuffle, TW_WARP},
    [TW_CUDA_ATOMIC] = {"an atomic", update_atomically},
    [TW_CUDA_RELEASE] = {"a release", tw_release_at},
    [TW_CUDA_ACQUIRE] = {"an acquire", tw_acquire_at},
    [TW_CUDA_BARRIER] = {"a barrier", enter_barrier, TW_WARP},
    [TW_CUDA_CLUSTER_BARRIER] = {"a barrier of the cluster", enter_cluster_barrier},
    [TW_CUDA_GRID_BARRIER] = {"a barrier of the grid", enter_grid_barrier},
    [TW_CUDA_WARP_BARRIER] = {"a barrier of the warp", meet_as_warp, TW_WARP},
    [TW_CUDA_ASYNC_FENCE] = {"a proxy fence", fence},
    [TW_CUDA_ASYNC_COPY] = {"cp.async", copy_asynchronously},
    [TW_CUDA_COMMIT] = {"a commit", commit},
    [TW_CUDA_AWAIT] = {"an await", await},
    [TW_CUDA_EVENT_INIT] = {"mbarrier.init", initialise_mbarrier},
    [TW_CUDA_EVENT_ARRIVE] = {"an mbarrier arrival", arrive_as_warp, TW_WARP},
    [TW_CUDA_EVENT_EXPECT] = {"an mbarrier arrival", expect_bytes},
    [TW_CUDA_EVENT_WAIT] = {"an mbarrier wait", wait_for_phase},
    [TW_CUDA_BULK_LOAD] = {"a TMA load", tw_bulk_copy},
    [TW_CUDA_BULK_STORE] = {"a TMA store", tw_bulk_copy},
    [TW_CUDA_LOAD_MATRICES] = {"ldmatrix", tw_move_matrices, TW_WARP, true},
    [TW_CUDA_STORE_MATRICES] = {"stmatrix", tw_move_matrices, TW_WARP, true},
    [TW_CUDA_MMA] = {"mma.sync", tw_mma, TW_WARP, true},
    [TW_CUDA_WGMMA] = {"wgmma", tw_wgmma, TW_WARP_GROUP, true},
    [TW_CUDA_WGMMA_BEGIN] = {"a wgmma fence", tw_begin_wgmma},
};

static const char *name_of(int operation) { return operations[operation].name; }

static void run_if_gathered(tw_gpu *gpu, tw_thread_list *gathered) {
    if (!gathered->count)
        return;
    int index = gathered->first->index, operation = gathered->first->operation, size = operations[operation].together;
    if (gathered->count < (operations[operation].needs_all ? size : gpu->living[index / TW_WARP]))
        return;
    operations[operation].run(&gpu->threads[index / size * size]);
    /* They go first, while their stacks are in the host's cache. */
    move_all(gathered, &gpu->ready);
    move_all(&gpu->ready, gathered);
}

static int64_t call(tw_sim_runner *runner, int operation, const int64_t *operands) {
    tw_cuda_thread *thread = (tw_cuda_thread *)runner;
    tw_gpu *gpu = thread->gpu;
    thread->operation = operation;
    thread->operands = operands;
    int size = operations[operation].together;
    if (!size) {
        operations[operation].run(thread);
        return thread->result;
    }
    tw_thread_list *gathered =
        size == TW_WARP ? &gpu->warps[thread->index / TW_WARP] : &gpu->warp_groups[thread->index / TW_WARP_GROUP];
    const tw_cuda_thread *other = gathered->first;
    if (other && (other->operation != operation || (operation == TW_CUDA_BARRIER && other->operands[0] != operands[0])))
        TW_FINDING(gpu->launch, runner->site,
                   "a warp has diverged: thread %d comes to %s while thread %d waits in %s at %s\tThe whole warp must "
                   "take part in each.",
                   thread->index, name_of(operation), other->index, name_of(other->operation),
                   tw_describe_site(gpu->launch, other->runner.site));
    append(gathered, thread);
    run_if_gathered(gpu, gathered);
    tw_suspend(&runner->fiber);
    return thread->result;
}

/* ---- Findings ---- */

static const char *describe(tw_launch *launch, const tw_sim_access *access) {
    const tw_gpu *gpu = launch->machine;
    const char *name = name_of(access->operation), *owner = "";
    int agent = access->agent;
    if (access->operation == TW_CUDA_WGMMA)
        owner = tw_format(&launch->context, " of warp group %d", agent - gpu->first_agents[TW_CUDA_PRODUCTS]);
    else if (agent < gpu->first_event_agent)
        owner = tw_format(&launch->context, " of thread %d", agent % gpu->thread_count);
    return tw_format(&launch->context, "%s%s in block %" PRIu32, name, owner, access->block);
}

static const char *remedy(tw_launch *launch, const tw_sim_access *first, const tw_sim_access *second,
                          bool lacks_fence) {
    (void)launch;
    if (first->block != second->block)
        return "Blocks run in any order: give each its own elements, or use atomics.";
    if (lacks_fence)
        return "A proxy fence (tw_async_fence) is missing after the write.";
    switch (first->operation) {
    case TW_CUDA_ASYNC_COPY:
        return "A wait for the copy's group (tw_async_await), or a barrier (tw_barrier), is missing.";
    case TW_CUDA_BULK_LOAD: return "A wait on the load's mbarrier (tw_event_wait) is missing.";
    case TW_CUDA_BULK_STORE:
        return "A wait for the store's group (tw_bulk_await), or the barrier after it, is missing.";
    case TW_CUDA_WGMMA:
        return "A wait for the product's group (tw_wgmma_await), or the barrier or mbarrier after it, is missing.";
    default: return "A barrier (tw_barrier), or a wait on an mbarrier, is missing between them.";
    }
}

static const char *describe_wait(tw_gpu *gpu, tw_cuda_thread *thread) {
    tw_launch *launch = gpu->launch;
    if (thread->operation == TW_CUDA_BARRIER)
        return tw_format(&launch->context, "barrier %" PRId64 ", which needs %" PRId64 " threads", thread->operands[0],
                         thread->operands[1]);
    if (thread->operation != TW_CUDA_EVENT_WAIT)
        return tw_format(&launch->context, "the other threads of %s", name_of(thread->operation));
    const tw_mbarrier *event = mbarrier_at(thread, thread->block, thread->operands[0]);
    return tw_format(&launch->context,
                     "phase %d of the mbarrier %s, which lacks %" PRId64 " arrivals and %" PRId64 " bytes",
                     event->phase, tw_describe_place(launch, event->shared, event->offset), event->pending_arrivals,
                     event->pending_bytes);
}

static void check_all_exited(tw_gpu *gpu) {
    tw_text waits = {.context = &gpu->launch->context};
    uint32_t site = 0;
    for (int first = 0, last = 0; first < gpu->thread_count && waits.length < 2000; first = ++last) {
        tw_cuda_thread *thread = &gpu->threads[first];
        if (thread->runner.fiber.is_done)
            continue;
        while (last + 1 < gpu->thread_count && !gpu->threads[last + 1].runner.fiber.is_done &&
               gpu->threads[last + 1].runner.site == thread->runner.site)
            last++;
        site = site ? site : thread->runner.site;
        tw_appendf(&waits, "\n  threads %d to %d wait at %s for %s", first, last,
                   tw_describe_site(gpu->launch, thread->runner.site), describe_wait(gpu, thread));
    }
    if (waits.length)
        TW_FINDING(gpu->launch, site, "deadlock in block %" PRIu32 ":%s\tEvery wait needs its arrivals, on every path.",
                   gpu->block, tw_string(&waits));
}

/* The next block may be given this shared memory at once. */
static void check_awaited(tw_gpu *gpu, const tw_sim_access *copy) {
    if (!copy->site)
        return;
    for (int i = 0; i < gpu->thread_count; i++)
        if (*entry(gpu->threads[i].knowledge, copy->agent) >= copy->clock)
            return;
    TW_FINDING(gpu->launch, copy->site,
               "block %" PRIu32 " exits while %s at %s may still be using its shared memory\t%s", gpu->block,
               name_of(copy->operation), tw_describe_site(gpu->launch, copy->site),
               remedy(gpu->launch, copy, copy, false));
}

/* ---- Blocks ---- */

static void start_cluster(tw_gpu *gpu) {
    for (tw_cuda_block *block = gpu->blocks; block < gpu->blocks + gpu->block_count; block++) {
        memset(block->shared.bytes, POISON, (size_t)block->shared.size);
        tw_forget(gpu->launch, &block->shared, 0, block->shared.size);
    }
    for (int i = 0; i < gpu->event_count; i++) {
        gpu->events[i].is_initialised = false;
        gpu->events[i].last_load.site = 0;
    }
    for (int i = 0; i < gpu->thread_count; i++) {
        tw_cuda_thread *thread = &gpu->threads[i];
        *thread = (tw_cuda_thread){
            thread->runner, gpu, &gpu->blocks[i / gpu->block_stride], i, thread->knowledge, .ranges = thread->ranges};
        thread->runner.thread->watch_end = 0;
        memset(thread->knowledge, 0, knowledge_bytes(gpu));
        *entry(thread->knowledge, i) = 1;
        tw_reset_fiber(&thread->runner.fiber);
        thread->runner.fiber.is_done = i % gpu->block_stride >= gpu->launch->program->threads;
        if (thread->runner.fiber.is_done)
            continue;
        gpu->living[i / TW_WARP]++;
        thread->block->living++;
        append(&gpu->ready, thread);
    }
}

static void run_cluster(tw_gpu *gpu) {
    start_cluster(gpu);
    while (gpu->ready.count) {
        tw_cuda_thread *thread = gpu->ready.first;
        gpu->ready.first = thread->next;
        gpu->ready.count--;
        tw_resume(&thread->runner.fiber);
        if (thread->runner.fiber.is_done) {
            gpu->living[thread->index / TW_WARP]--;
            thread->block->living--;
            run_if_gathered(gpu, &gpu->warps[thread->index / TW_WARP]);
            open_cluster_barrier(gpu);
        }
    }
    check_all_exited(gpu);
    for (int id = 0; id < TW_BARRIER_COUNT * gpu->block_count; id++) {
        const tw_barrier *barrier = &gpu->blocks[id / TW_BARRIER_COUNT].barriers[id % TW_BARRIER_COUNT];
        if (barrier->arrived)
            TW_FINDING(gpu->launch, barrier->site,
                       "barrier %d is left with %" PRId64 " arrivals when block %" PRIu32
                       " exits\tWait for every arrival.",
                       id % TW_BARRIER_COUNT, barrier->arrived, gpu->block);
    }
    for (int i = 0; i < gpu->thread_count; i++)
        check_awaited(gpu, &gpu->threads[i].last_store);
    for (int i = 0; i < gpu->event_count; i++)
        check_awaited(gpu, &gpu->events[i].last_load);
}

static void run(tw_launch *launch) {
    const tw_program *program = launch->program;
    int threads = program->threads, together = (int)tw_larger(program->cluster_blocks, 1);
    if (program->is_persistent)
        launch->grid[0] = tw_smaller(launch->grid[0], (int64_t)PERSISTENT_CLUSTERS * together);
    int64_t blocks = tw_saturating_multiply(launch->grid[0], tw_saturating_multiply(launch->grid[1], launch->grid[2]));
    if (program->is_cooperative && blocks > TW_MAX_CLUSTER)
        TW_FINDING(launch, 0,
                   "%" PRId64
                   " blocks wait for each other, but the simulated GPU holds only %d at once\tLaunch no more "
                   "blocks than the GPU has multiprocessors.",
                   blocks, TW_MAX_CLUSTER);
    if (threads < 1 || threads > 1024 || blocks > INT32_MAX || launch->grid[1] > 65535 || launch->grid[2] > 65535 ||
        together > TW_MAX_CLUSTER || launch->grid[0] % together)
        TW_FINDING(launch, 0, "CUDA cannot launch %" PRId64 " x %" PRId64 " x %" PRId64 " blocks of %d threads",
                   launch->grid[0], launch->grid[1], launch->grid[2], threads);
    if (program->is_cooperative)
        together = (int)tw_larger(blocks, 1);
    tw_sim_bind(launch, blocks);
    for (int i = 0; i < program->arguments.count; i++)
        if (program->arguments.items[i].kind == TW_PASS_TENSOR_MAP)
            tw_check_tensor_map(launch, i);

    int stride = (int)tw_round_up(threads, TW_WARP_GROUP);
    threads += (together - 1) * stride;
    tw_gpu *gpu = launch->machine = TW_NEW(&launch->context, tw_gpu);
    *gpu = (tw_gpu){
        launch,
        threads,
        together,
        stride,
        TW_NEW_ARRAY(&launch->context, tw_cuda_thread, threads),
        .first_agents = {[TW_CUDA_COPIES] = threads, [TW_CUDA_STORES] = 2 * threads, [TW_CUDA_PRODUCTS] = 3 * threads},
        .first_event_agent = 3 * threads + TW_COUNT(gpu->warp_groups)};
    /* With room on both sides, so that a stray access is not taken for one to a stack or to the kernel's constants. */
    enum { MARGIN = 1 << 26 };
    for (int i = 0; i < together; i++) {
        uint8_t *shared = tw_map_pages(launch, program->shared_bytes + INT64_C(2) * MARGIN);
        gpu->blocks[i].shared = (tw_sim_memory){"shared memory", TW_SHARED, shared + MARGIN, program->shared_bytes};
    }
    launch->agent_count = gpu->first_event_agent;
    launch->knowledge_stride = 2;
    gpu->scratch = new_knowledge(gpu);
    tw_make_runners(launch, &gpu->threads->runner, threads, sizeof *gpu->threads);
    for (int i = 0; i < threads; i++)
        gpu->threads[i].knowledge = new_knowledge(gpu);
    for (; gpu->block < blocks / together; gpu->block++)
        run_cluster(gpu);
}

const tw_sim_target tw_sim_cuda = {run, call, describe, remedy, .has_heard_of = tw_has_heard_of};
