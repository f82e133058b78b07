/* See passes.h. This file lowers sync, scalars and the frame of the kernel, and hands tile operations on. */
#include "cuda/lower.h"

#include "analysis/access.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "base/text.h"
#include "cuda/author.h"

/* ---- Helpers ---- */

tw_expr *tw_count_to(tw_ir *ir, tw_nest *nest, const char *name, int64_t extent) {
    if (extent == 1)
        return tw_index(ir, 0);
    nest->vars[nest->count] = tw_new_index(ir, name, extent);
    return tw_use(ir, nest->vars[nest->count++]);
}

tw_expr *tw_count_slots(tw_ir *ir, tw_nest *nest, const tw_layout *layout, tw_expr *coordinates[TW_MAX_RANK]) {
    tw_expr *slot = tw_index(ir, 0);
    for (int axis = 0; axis < TW_MAX_RANK; axis++)
        coordinates[axis] = slot;
    for (int i = layout->count - 1; i >= 0; i--) {
        const tw_digit *digit = &layout->digits[i];
        if (digit->place != TW_IN_OFFSET)
            continue;
        tw_expr *value = tw_count_to(ir, nest, "slot", digit->radix);
        slot = tw_add(ir, slot, tw_times(ir, value, digit->stride));
        coordinates[digit->axis] = tw_add(ir, coordinates[digit->axis], tw_times(ir, value, digit->weight));
    }
    return slot;
}

tw_stmt *tw_in_nest(tw_ir *ir, const tw_nest *nest, tw_stmt *body) {
    for (int i = nest->count - 1; i >= 0; i--) {
        body = tw_for(ir, nest->vars[i], tw_index(ir, 0), tw_index(ir, nest->vars[i]->max + 1), body);
        body->loop.unroll = 1;
    }
    return body;
}

tw_buffer *tw_registers(tw_ir *ir, tw_block *block, const char *name, tw_dtype dtype, int64_t count) {
    tw_buffer *registers = tw_new_buffer(ir, name, TW_LOCAL, dtype, count > 0, &count);
    tw_emit(block, tw_alloc(ir, registers));
    return registers;
}

tw_expr *tw_emit_call(tw_ir *ir, tw_block *block, const char *result, tw_dtype dtype, tw_stmt *call) {
    call->var_count = 1;
    call->vars = TW_NEW(ir->context, tw_var *);
    call->vars[0] = tw_new_var(ir, result, dtype);
    tw_emit(block, call);
    return tw_use(ir, call->vars[0]);
}

void tw_emit_thread_parts(const tw_lowering *lowering, tw_block *block, const tw_layout *layout, int rank,
                          tw_var *const *names, tw_expr **parts) {
    tw_layout_element(lowering->ir, layout, rank, lowering->thread, tw_index(lowering->ir, 0), parts);
    for (int axis = 0; axis < rank; axis++)
        parts[axis] = tw_emit_index(lowering->ir, block, names[axis]->name, parts[axis]);
}

tw_expr *tw_is_active(const tw_lowering *lowering, const tw_layout *layout) {
    return tw_simplify(lowering->ir, tw_below(lowering->ir, lowering->thread, tw_layout_size(layout, TW_IN_THREAD)));
}

tw_stmt *tw_thread_barrier(const tw_lowering *lowering) {
    tw_ir *ir = lowering->ir;
    bool has_producer = lowering->compilation->program->uses_role[TW_PRODUCER];
    return tw_call(ir, "tw_barrier", TW_ARGS(tw_index(ir, has_producer), tw_index(ir, lowering->threads)));
}

tw_stmt *tw_group_call(tw_ir *ir, tw_op op, tw_engine engine, int pending) {
    static const char *const prefixes[TW_ENGINE_COUNT] = {
        [TW_TENSOR] = "tw_wgmma", [TW_ASYNC_COPY] = "tw_async", [TW_BULK_STORE] = "tw_bulk"};
    return tw_call(ir,
                   op == TW_COMMIT ? tw_format(ir->context, "%s_commit", prefixes[engine])
                                   : tw_format(ir->context, "%s_await<%d>", prefixes[engine], pending),
                   0, NULL);
}

tw_expr *tw_before_narrowing(tw_expr *value) {
    bool narrows = value->op == TW_CAST && tw_is_narrow_float(value->dtype) && value->args[0]->dtype == TW_F32;
    return narrows ? value->args[0] : value;
}

tw_expr *tw_emit_narrowed(tw_ir *ir, tw_block *block, tw_expr *registers, tw_dtype dtype, int64_t count) {
    if (registers->buffer->dtype == dtype)
        return registers;
    tw_expr *packed = tw_address(ir, tw_registers(ir, block, "packed", dtype, count), (tw_expr *[]){tw_index(ir, 0)});
    tw_emit(block, tw_call(ir, tw_format(ir->context, "tw_narrow<%d>", (int)count), TW_ARGS(packed, registers)));
    return packed;
}

/* ---- Statements ---- */

typedef struct {
    tw_lowering shared;
    tw_taint varying;
    bool is_per_thread; /* the author uses the thread index, so each gets its own result from an atomic */
    tw_buffer *events;
    int *arrivals; /* by event id */
    int event_count, buffer_count;
    bool *is_accumulated; /* by buffer id: wgmma writes it */
} lowerer;

static tw_expr *is_first_thread(const lowerer *l) {
    return tw_simplify(l->shared.ir, tw_equals(l->shared.ir, l->shared.thread, 0));
}

static tw_expr *event_of(const lowerer *l, const tw_stmt *sync) {
    return tw_address(l->shared.ir, l->events, sync->args);
}

/* The blocks that a signal goes to. */
static int listeners_of(const lowerer *l, const tw_stmt *signal) {
    return signal->sync.from == TW_BULK_LOAD ? 1 : (int)tw_larger(l->shared.compilation->program->cluster_blocks, 1);
}

static tw_stmt *lower_atomic(tw_ir *ir, tw_stmt *atomic, void *unused) {
    static const char *const names[TW_COMBINE_COUNT] = {"add", "max", "min", "and", "or", "xor", "exchange", "compare"};
    (void)unused;
    if (atomic->op != TW_ATOMIC)
        return atomic;
    tw_buffer *buffer = atomic->regions[0].buffer;
    tw_expr **indices = atomic->regions[0].start;
    tw_block out = {0}, inside = {0};
    tw_buffer *old = atomic->var_count ? tw_registers(ir, &out, "old", buffer->dtype, 0) : NULL;
    if (tw_is_in_registers(buffer)) {
        tw_expr *value = tw_load(ir, buffer, indices);
        tw_emit(&inside, old ? tw_store(ir, old, NULL, value) : NULL);
        tw_emit(&inside, tw_store(ir, buffer, indices,
                                  tw_combined(ir, (tw_combine)atomic->fold.combine, value, atomic->args[0])));
    } else {
        tw_expr *args[3] = {tw_address(ir, buffer, indices)};
        for (int i = 0; i < atomic->arg_count; i++) {
            /* Named, so that it has the element's very type. */
            tw_var *operand = tw_new_var(ir, "operand", buffer->dtype);
            tw_emit(&inside, tw_let(ir, operand, atomic->args[i]));
            args[i + 1] = tw_use(ir, operand);
        }
        const char *name = tw_format(ir->context, "tw_atomic_%s", names[atomic->fold.combine]);
        tw_stmt *call = tw_call(ir, name, 1 + atomic->arg_count, args);
        tw_emit(&inside, atomic->fold.ordered ? tw_call(ir, "tw_release", 1, args) : NULL);
        tw_emit(&inside, old ? tw_store(ir, old, NULL, tw_emit_call(ir, &inside, "found", buffer->dtype, call)) : call);
        tw_emit(&inside, atomic->fold.ordered ? tw_call(ir, "tw_acquire", 1, args) : NULL);
    }
    tw_expr *exists = buffer->space == TW_GLOBAL ? tw_in_bounds(ir, buffer, indices) : tw_bool(ir, true);
    tw_emit(&out, old ? tw_store(ir, old, NULL, tw_constant(ir, buffer->dtype, 0)) : NULL);
    tw_emit(&out, tw_when(ir, atomic->guard ? tw_and(ir, atomic->guard, exists) : exists, inside.first));
    tw_emit(&out, old ? tw_let(ir, atomic->vars[0], tw_load(ir, old, NULL)) : NULL);
    return out.first;
}

/* An effect on memory that all threads would have alike is left to one. */
static tw_stmt *lower_scalar(const lowerer *l, tw_stmt *stmt) {
    bool is_effect = (stmt->op == TW_STORE || (stmt->op == TW_ATOMIC && !(l->is_per_thread && stmt->var_count))) &&
                     !tw_is_in_registers(stmt->regions[0].buffer);
    if ((is_effect || stmt->op == TW_ASSERT || stmt->op == TW_PRINT) && !tw_has_tainted_operand(&l->varying, stmt))
        stmt->guard = stmt->guard ? tw_and(l->shared.ir, is_first_thread(l), stmt->guard) : is_first_thread(l);
    stmt->engine = TW_CONTROL;
    return stmt;
}

static tw_stmt *lower_group(const lowerer *l, const tw_stmt *stmt) {
    tw_stmt *call = tw_group_call(l->shared.ir, stmt->op, (tw_engine)stmt->group.of, stmt->group.pending);
    call->guard = stmt->group.of == TW_BULK_STORE ? is_first_thread(l) : NULL;
    return call;
}

static tw_stmt *after_fence(tw_ir *ir, const tw_stmt *sync, tw_stmt *call) {
    if (!sync->sync.fence)
        return call;
    tw_stmt *fence = tw_call(ir, "tw_async_fence", 0, NULL);
    fence->next = call;
    return fence;
}

/* A load that does not run still signals, with no bytes to wait for. */
static tw_stmt *lower_bulk_load(const lowerer *l, const tw_stmt *copy, const tw_stmt *signal) {
    tw_ir *ir = l->shared.ir;
    tw_expr *runs = copy->guard ? copy->guard : tw_bool(ir, true), *event = event_of(l, signal);
    tw_expr *bytes = tw_index(ir, tw_region_size(copy->regions) * tw_bytes(copy->regions[0].buffer->dtype));
    tw_stmt *expect = tw_call(ir, "tw_event_expect", TW_ARGS(event, tw_select(ir, runs, bytes, tw_index(ir, 0))));
    expect->next = tw_when(ir, runs, tw_lower_bulk_load(&l->shared, copy, event));
    return expect;
}

static tw_stmt *lower_tile_op(const lowerer *l, tw_stmt *stmt) {
    if (stmt->op == TW_PARALLEL)
        return tw_lower_result(&l->shared, stmt);
    if (stmt->op != TW_COPY)
        return (stmt->op == TW_GEMM ? tw_lower_product : tw_lower_fold)(&l->shared, stmt);
    if (stmt->engine == TW_BULK_STORE)
        return tw_when(l->shared.ir, is_first_thread(l),
                       tw_lower_bulk_store(&l->shared, &stmt->regions[0], &stmt->regions[1], false));
    return (stmt->engine == TW_ASYNC_COPY ? tw_lower_async_copy : tw_lower_exchange)(&l->shared, stmt);
}

static tw_stmt *lower_stmt(const lowerer *l, tw_stmt *stmt) {
    tw_ir *ir = l->shared.ir;
    if (tw_ops[stmt->op].is_tile_op)
        return tw_when(ir, stmt->guard ? stmt->guard : tw_bool(ir, true), lower_tile_op(l, stmt));
    switch (stmt->op) {
    case TW_BARRIER: return after_fence(ir, stmt, tw_thread_barrier(&l->shared));
    case TW_SIGNAL:
        if (stmt->sync.from == TW_BULK_LOAD)
            return tw_call(ir, "tw_event_expect", TW_ARGS(event_of(l, stmt), tw_index(ir, 0)));
        return after_fence(ir, stmt,
                           tw_call(ir, listeners_of(l, stmt) > 1 ? "tw_event_arrive_in_pair" : "tw_event_arrive",
                                   TW_ARGS(event_of(l, stmt))));
    case TW_WAIT: return tw_call(ir, "tw_event_wait", TW_ARGS(event_of(l, stmt), stmt->args[1]));
    case TW_COMMIT:
    case TW_AWAIT: return lower_group(l, stmt);
    default: return lower_scalar(l, stmt);
    }
}

static bool is_among_products(const tw_stmt *stmt) {
    return stmt->engine == TW_TENSOR || (stmt->op == TW_AWAIT && stmt->group.of == TW_TENSOR) ||
           (stmt->body && !tw_is_task(stmt));
}

/* Whether threads write it again before any product starts or ends. */
static bool is_written_again(tw_ir *ir, tw_stmt *next, const tw_buffer *buffer) {
    for (; next && !is_among_products(next); next = next->next)
        if (!next->guard && tw_mode_of(ir, next, buffer) & TW_WRITES)
            return true;
    return false;
}

/* Pins the accumulators that a task uses. Before their first read, that keeps it behind the await. After their last
 * write, it keeps the write from sinking among the wgmmas, which ptxas would then run one at a time. `is_pinned` is by
 * buffer id. */
static tw_stmt *pin_accumulators(const lowerer *l, tw_accesses accesses, tw_mode mode, bool *is_pinned, tw_stmt *next) {
    tw_block pins = {0};
    TW_EACH (access, accesses) {
        tw_buffer *buffer = access->region.buffer;
        bool is_wanted = l->is_accumulated[buffer->id] && (access->mode & mode);
        for (const tw_access *earlier = accesses.items; earlier < access; earlier++)
            is_wanted &= earlier->region.buffer != buffer || !(earlier->mode & mode);
        if (is_wanted && !(mode == TW_READS ? is_pinned[buffer->id] : is_written_again(l->shared.ir, next, buffer)))
            tw_emit(&pins, tw_pin(l->shared.ir, buffer));
        is_pinned[buffer->id] |= is_wanted;
    }
    return pins.first;
}

static bool is_barrier(const tw_stmt *stmt) { return stmt && stmt->op == TW_BARRIER && !stmt->guard; }

static tw_stmt *lower_block(const lowerer *l, tw_stmt *block) {
    tw_ir *ir = l->shared.ir;
    tw_block out = {0};
    bool *is_pinned = TW_NEW_ARRAY(ir->context, bool, block ? l->buffer_count : 0);
    for (tw_stmt *stmt = block, *last = NULL, *next; stmt; last = stmt, stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        if (!tw_is_task(stmt)) {
            stmt->body = lower_block(l, stmt->body);
            stmt->otherwise = lower_block(l, stmt->otherwise);
        }
        if (is_among_products(stmt))
            is_pinned = TW_NEW_ARRAY(ir->context, bool, l->buffer_count);
        ir->here = stmt->position;
        if (stmt->engine != TW_BULK_LOAD) {
            tw_accesses accesses = stmt->engine == TW_THREADS ? tw_accesses_of(ir, stmt) : (tw_accesses){0};
            /* One thread's atomic speaks for the block. */
            bool gathers = tw_is_task(stmt) && tw_find_ordered_atomic(stmt);
            tw_emit(&out, pin_accumulators(l, accesses, TW_READS, is_pinned, next));
            tw_emit(&out, gathers && !is_barrier(last) ? tw_thread_barrier(&l->shared) : NULL);
            tw_emit(&out, lower_stmt(l, stmt));
            tw_emit(&out, gathers && !is_barrier(next) ? tw_thread_barrier(&l->shared) : NULL);
            tw_emit(&out, pin_accumulators(l, accesses, TW_WRITES, is_pinned, next));
            continue;
        }
        tw_stmt **signal = &next;
        while ((*signal)->op != TW_SIGNAL)
            signal = &(*signal)->next;
        tw_emit(&out, lower_bulk_load(l, stmt, *signal));
        *signal = (*signal)->next;
    }
    return out.first;
}

/* ---- The frame ---- */

static bool take_stock(tw_stmt *stmt, void *data) {
    lowerer *l = data;
    if (stmt->op == TW_SIGNAL) {
        tw_interval ids = tw_bounds(stmt->args[0]);
        for (int64_t id = ids.min; id <= ids.max; id++)
            l->arrivals[id] =
                stmt->sync.from == TW_BULK_LOAD ? 1 : (int)(l->shared.threads / TW_WARP) * listeners_of(l, stmt);
        l->event_count = (int)tw_larger(l->event_count, ids.max + 1);
    }
    if (stmt->engine == TW_TENSOR)
        l->shared.compilation->program->has_wgmma = l->is_accumulated[stmt->regions[0].buffer->id] = true;
    return true;
}

static tw_stmt *set_up_events(lowerer *l) {
    tw_ir *ir = l->shared.ir;
    tw_program *program = l->shared.compilation->program;
    l->events = tw_new_buffer(ir, "events", TW_SHARED, TW_U64, 1, (int64_t[]){l->event_count});
    l->events->address = tw_round_up(program->shared_bytes, tw_bytes(TW_U64));
    program->shared_bytes = l->events->address + tw_version_bytes(l->events);
    TW_PUSH(ir->context, program->placements,
            (tw_placement){l->events->name, TW_SHARED, l->events->address, tw_version_bytes(l->events)});
    tw_block out = {0}, first = {0};
    for (int id = 0, end; id < l->event_count; id = end) {
        for (end = id; end < l->event_count && l->arrivals[end] == l->arrivals[id];)
            end++;
        tw_nest nest = {0};
        tw_expr *index = tw_plus(ir, tw_count_to(ir, &nest, "event", end - id), id);
        tw_stmt *call =
            tw_call(ir, "tw_event_init", TW_ARGS(tw_address(ir, l->events, &index), tw_index(ir, l->arrivals[id])));
        tw_emit(&first, l->arrivals[id] ? tw_in_nest(ir, &nest, call) : NULL);
    }
    tw_emit(&first, tw_call(ir, "tw_async_fence", 0, NULL));
    tw_emit(&out, tw_alloc(ir, l->events));
    tw_emit(&out, tw_if(ir, tw_equals(ir, tw_symbol(ir, TW_I32, "threadIdx.x"), 0), first.first, NULL));
    tw_emit(&out, program->cluster_blocks
                      ? tw_call(ir, "tw_cluster_barrier", 0, NULL)
                      : tw_call(ir, "tw_barrier", TW_ARGS(tw_index(ir, 0), tw_index(ir, program->threads))));
    return out.first;
}

static tw_stmt *bind_thread_indices(lowerer *l) {
    tw_ir *ir = l->shared.ir;
    tw_block lets = {0};
    int64_t weight = 1;
    for (int axis = 0; axis < 3; axis++) {
        tw_axis own = ir->threads[axis];
        int64_t extent = own.extent ? own.extent->integer : 1;
        tw_expr *index = tw_simplify(ir, tw_modulo(ir, tw_over(ir, l->shared.thread, weight), extent));
        tw_emit(&lets, own.var ? tw_let(ir, own.var, tw_cast(ir, own.var->dtype, index)) : NULL);
        weight *= extent;
        ir->threads[axis] = (tw_axis){0};
    }
    ir->threads[0] = (tw_axis){l->shared.thread->var, tw_index(ir, l->shared.threads)};
    if (l->shared.compilation->program->has_wgmma) {
        tw_expr *warp = tw_emit_call(ir, &lets, "warp", TW_I32, tw_call(ir, "tw_warp", 0, NULL));
        warp->var->min = 0;
        warp->var->max = l->shared.threads / TW_WARP - 1;
        l->shared.warp = warp;
    }
    return lets.first;
}

static void lower_stream(lowerer *l, tw_stmt *stream, tw_register_split registers) {
    tw_ir *ir = l->shared.ir;
    bool is_main = stream->stream.role == TW_MAIN;
    tw_block body = {0};
    ir->here = ir->position;
    const char *resize = tw_format(ir->context, is_main ? "tw_grow_registers<%d>" : "tw_shrink_registers<%d>",
                                   is_main ? registers.main : registers.producer);
    tw_emit(&body, registers.main ? tw_call(ir, resize, 0, NULL) : NULL);
    tw_emit(&body, is_main ? bind_thread_indices(l) : NULL);
    tw_expr *is_first_warp = tw_equals(ir, tw_primitive(ir, TW_I32, "tw_warp", 0, NULL), l->shared.threads / TW_WARP);
    tw_expr *runs =
        is_main ? tw_bool(ir, true) : tw_and(ir, is_first_warp, tw_primitive(ir, TW_BOOL, "tw_is_leader", 0, NULL));
    tw_emit(&body, tw_when(ir, runs, lower_block(l, stream->body)));
    tw_emit(&body, is_main ? tw_await_results(&l->shared) : NULL);
    /* The other block may still be sending signals to this one. */
    tw_emit(&body, is_main && l->shared.compilation->program->cluster_blocks
                       ? tw_call(ir, "tw_cluster_barrier", 0, NULL)
                       : NULL);
    stream->body = body.first;
}

void tw_lower_to_threads(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_program *program = compilation->program;
    ir->here = ir->position;
    int64_t threads = tw_thread_count(ir);
    lowerer l = {{compilation, ir, tw_buffer_modes(ir), threads, tw_use(ir, tw_new_index(ir, "thread", threads))},
                 tw_find_varying(ir),
                 tw_uses_thread_index(ir),
                 .arrivals = TW_NEW_ARRAY(ir->context, int, compilation->chip->between_streams.ids),
                 .buffer_count = ir->buffers.count,
                 .is_accumulated = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    tw_walk(ir->body, take_stock, &l);
    for (int i = 0; i < ir->parameters.count; i++) {
        const tw_buffer *tensor = ir->parameters.items[i].buffer;
        TW_PUSH(ir->context, program->arguments,
                (tw_entry_argument){TW_PASS_PARAMETER, i,
                                    .is_read_only = tensor && !(l.shared.modes[tensor->id] & TW_WRITES)});
    }
    program->threads = (int)threads;
    tw_register_split registers =
        program->uses_role[TW_PRODUCER] ? tw_add_producer(ir, program) : (tw_register_split){0};
    tw_stmt **link = &ir->body;
    while (*link && (*link)->op != TW_STREAM)
        link = &(*link)->next;
    tw_plan_results(&l.shared, &l.varying, *link ? (*link)->body : NULL);
    if (l.event_count)
        link = tw_insert(link, set_up_events(&l));
    TW_EACH_STMT (stream, *link)
        lower_stream(&l, stream, registers);
    if (*link && !(*link)->next)
        *link = (*link)->body;
    if (program->workspace_bytes)
        TW_PUSH(ir->context, program->arguments, (tw_entry_argument){TW_PASS_WORKSPACE});
    tw_expand_all(ir, &ir->body, lower_atomic, NULL);
    tw_expand_all(ir, &ir->body, tw_lower_by_hand, &l.shared);
}
