/* A vector function as an instruction of the V pipe. registers.h describes SIMD functions, and threads.c SIMT ones. */
#include "sim/ascend/registers.h"

enum {
    MAX_CLOSURE_BYTES = 1024,
    CLOSURE_OFFSET = 256 /* in a worker's stack */,
    WORKERS_AT_ONCE = 16,
    MAX_THREADS = 2048
};
_Static_assert(sizeof(tw_sim_thread) <= CLOSURE_OFFSET, "a closure lies above the thread");

#define FUNCTION_OPERANDS(name, instruction) TW_OPERANDS(name, (instruction)->operands, run, closure, bytes, x, y, z)

const char *tw_name_of_row(int row) {
    if (row >= tw_api_call_count)
        return tw_register_calls[row - tw_api_call_count].call.name;
    return tw_api_calls[row].name;
}

/* ---- Workers ---- */

static void work(void *data) {
    tw_worker *worker = data;
    worker->function(worker->runner.fiber.stack + CLOSURE_OFFSET);
}

tw_worker *tw_take_worker(tw_pipe *pipe, const tw_instruction *function) {
    FUNCTION_OPERANDS(given, function);
    tw_functions *functions = pipe->core->npu->functions;
    tw_launch *launch = pipe->launch;
    if (!functions->idle.count) {
        tw_worker *workers = TW_NEW_ARRAY(&launch->context, tw_worker, WORKERS_AT_ONCE);
        tw_make_runners(launch, &workers->runner, WORKERS_AT_ONCE, sizeof *workers);
        for (int i = 0; i < WORKERS_AT_ONCE; i++) {
            workers[i].runner.fiber.body = work;
            TW_PUSH(&launch->context, functions->idle, &workers[i]);
        }
    }
    tw_worker *worker = functions->idle.items[--functions->idle.count];
    worker->function = (void (*)(void *))(uintptr_t)given.run;
    worker->runner.thread->iterations = 0;
    worker->runner.thread->steps_left = TW_STEPS_PER_POLL;
    memcpy(worker->runner.fiber.stack + CLOSURE_OFFSET, tw_host_pointer(given.closure), (size_t)given.bytes);
    tw_reset_fiber(&worker->runner.fiber);
    return worker;
}

bool tw_run_worker(tw_functions *functions, tw_worker *worker) {
    tw_launch *launch = worker->runner.launch;
    tw_resume(&worker->runner.fiber);
    if (launch->has_suspect)
        tw_settle(launch);
    if (worker->runner.fiber.is_done)
        TW_PUSH(&launch->context, functions->idle, worker);
    return worker->runner.fiber.is_done;
}

/* ---- Calls from a function's code ---- */

void tw_name_plain_access(tw_functions *functions, tw_access_kind kind) {
    functions->call.row = tw_row_of_access(kind);
    functions->call.call = &tw_api_calls[functions->call.row];
}

static void access_from_simd(tw_pipe *pipe, int operation, const int64_t *operands) {
    TW_OPERANDS(access, operands, address, bytes, alignment);
    tw_npu *npu = pipe->core->npu;
    tw_access_kind kind = operation == TW_SIM_WRITE ? TW_SIM_WRITES : TW_SIM_READS;
    tw_name_plain_access(npu->functions, kind);
    tw_sim_touch touch = tw_touch_by(pipe, kind);
    tw_spot place = tw_find_spot(pipe, access.address, access.bytes, access.alignment, &touch.access);
    if (!place.memory)
        return;
    if (tw_is_global(place.memory))
        TW_PIPE_FINDING(
            pipe, "a SIMD function cannot reach global memory\tCopy to UB first, or pass the value as an argument.");
    if (!npu->has_data && kind == TW_SIM_READS)
        tw_start_again_with_data(pipe->launch);
    tw_scalar_step(pipe, place, access.bytes, kind);
    tw_mark_plain_access(pipe, place, access.bytes, kind);
}

int64_t tw_call_in_function(tw_npu *npu, tw_sim_runner *runner, int operation, const int64_t *operands) {
    tw_pipe *pipe = npu->function_pipe;
    tw_functions *functions = npu->functions;
    functions->call.site = runner->site;
    switch (operation) {
    case TW_ASCEND_IS_CUBE: return false;
    case TW_ASCEND_PRINTING: pipe->core->is_printing = operands[0]; return 0;
    case TW_ASCEND_ARRAY:
        return tw_local_array(pipe->core, runner->site, tw_host_pointer(operands[0]), operands[1],
                              tw_host_pointer(operands[2]));
    case TW_SIM_POLL:
        runner->thread->steps_left = TW_STEPS_PER_POLL;
        tw_suspend(&runner->fiber);
        return 0;
    case TW_ASCEND_CALL: {
        const tw_api_call *call = &tw_api_calls[tw_row_of(operands[0])];
        if (call->form == &tw_form_word && call->code == TW_GET_ADDRESS)
            return operands[3] + (int64_t)(uintptr_t)pipe->core->base;
        if (call->form == &tw_form_plain && (call->code == TW_GET_BLOCK || call->code == TW_GET_BLOCKS))
            return call->code == TW_GET_BLOCK ? pipe->core->group->block : npu->blocks;
        TW_PIPE_FINDING(pipe, "%s is called inside a vector function\tOnly the kernel's scalar code can call it.",
                        call->form->route == tw_form_simd_function.route ? "a vector function" : call->name);
    }
    default: break;
    }
    if (functions->is_simt)
        return tw_call_from_thread(pipe, (tw_worker *)runner, operation, operands);
    if (operation == TW_ASCEND_REGISTER_CALL)
        return tw_take_step(pipe, operands);
    if (operation != TW_SIM_READ && operation != TW_SIM_WRITE)
        TW_PIPE_FINDING(
            pipe, "a SIMD function has no threads, atomics or scalar library\tPut this in a __simt_vf__ function.");
    access_from_simd(pipe, operation, operands);
    return 0;
}

/* ---- The instruction ---- */

static pipe_t route(tw_pipe *scalar) {
    FUNCTION_OPERANDS(given, scalar->current);
    tw_npu *npu = scalar->core->npu;
    tw_context *context = &scalar->launch->context;
    if (!npu->functions) {
        npu->functions = TW_NEW(context, tw_functions);
        tw_lanes *lanes = &npu->functions->never_set.lanes;
        memset(lanes->marks, lanes->least_mark = TW_DEFINED - 1, sizeof lanes->marks);
    }
    if (given.x * given.y * given.z > MAX_THREADS)
        TW_PIPE_FINDING(scalar, "a SIMT function is given %" PRId64 " threads\tUse at most %d.",
                        given.x * given.y * given.z, MAX_THREADS);
    if (given.x && !npu->has_data) /* its code runs on the host, and cannot be made to skip anything */
        tw_start_again_with_data(scalar->launch);
    tw_functions *functions = npu->functions;
    void *copy = functions->spare_closures.count ? functions->spare_closures.items[--functions->spare_closures.count]
                                                 : tw_allocate(context, 1, MAX_CLOSURE_BYTES);
    scalar->current->operands[1] =
        (int64_t)(uintptr_t)memcpy(copy, tw_host_pointer(given.closure), (size_t)given.bytes);
    return PIPE_V;
}

static double run_steps(tw_pipe *pipe, const tw_instruction *function) {
    tw_functions *functions = pipe->core->npu->functions;
    const tw_model *model = pipe->core->npu->model;
    memset(&functions->time, 0, sizeof functions->time);
    tw_worker *worker = tw_take_worker(pipe, function);
    while (!tw_run_worker(functions, worker))
        continue;
    if (functions->open_stores)
        TW_FINDING(
            pipe->launch, functions->open_store_site,
            "the end of an unaligned store never leaves its register\tCall asc_storeunalign_post after the last one.");
    tw_check_accesses(pipe);
    return model->vector_start + functions->time.end + model->vector_drain;
}

static void run(tw_pipe *pipe) {
    tw_npu *npu = pipe->core->npu;
    tw_functions *functions = npu->functions;
    tw_instruction *function = pipe->current;
    pipe->knowledge[pipe->agent] = pipe->clock;
    pipe->time.next = tw_later(pipe->time.next, pipe->time.end);
    functions->call = (tw_instruction){function->call, .site = function->site, .modes = function->modes};
    functions->is_simt = function->call->form == &tw_form_simt_function;
    pipe->current = &functions->call;
    npu->function_pipe = pipe;
    double cycles = functions->is_simt ? tw_run_threads(pipe, function) : run_steps(pipe, function);
    npu->function_pipe = NULL;
    pipe->current = function;
    tw_time_traffic(pipe, cycles, 0);
    TW_PUSH(&pipe->launch->context, functions->spare_closures, tw_host_pointer(function->operands[1]));
}

void tw_check_simt_memory(const tw_core *core) {
    int64_t limit = core->npu->model->simt.kilobytes * 1024, used = core->memories[TW_UB].used;
    if (core->simt_site && used > limit)
        TW_FINDING(core->npu->launch, core->simt_site,
                   "out of bounds: the kernel uses UB up to byte %" PRId64
                   ", but one with a SIMT function has only %" PRId64 " bytes\tThe rest is the threads' cache.",
                   used, limit);
}

#define CLOSURE                                                                                                        \
    {"function", 0, TW_FIELD_BITS}, {"closure", 1, TW_FIELD_BITS},                                                     \
        TW_MODELLED(2, "bytes of arguments", 0, MAX_CLOSURE_BYTES)
#define EXTENT(slot, name) TW_NUMBER(slot, name, 1, MAX_THREADS)
const tw_call_form tw_form_simd_function = {TW_ON_VECTOR, PIPE_V, run, TW_FIELDS(CLOSURE), .route = route};
const tw_call_form tw_form_simt_function = {
    TW_ON_VECTOR,
    PIPE_V,
    run,
    TW_FIELDS(CLOSURE, EXTENT(3, "dim3.x"), EXTENT(4, "dim3.y"), EXTENT(5, "dim3.z")),
    .reaches_global = true,
    .route = route};
