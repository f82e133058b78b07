/* Runs blocks one after another, unless they meet, and the threads of a block in lockstep: every thread of a group does
 * a statement's reads before any does its writes. That is what it means for barriers to be implied. A branch or a
 * loop's test splits a group by moving the threads that go on to its front.
 *
 * Where a stream has got to is a stack of frames, not the C stack, so one that meets a wait just returns, and the next
 * has its turn. */
#include "base/integer.h"
#include "eval/state.h"
#include "ir/text.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_BLOCKS_THAT_MEET = 256 };

typedef struct {
    tw_thread **threads;
    int count;
    bool is_varying; /* control here depends on the thread, even if all happen to agree */
} group;

typedef struct {
    tw_stmt *next;
    group active;
    const tw_stmt *loop; /* whose body this is, if a loop's; then also */
    group members;       /* the threads that began this iteration, or that share a parallel loop */
    int64_t iteration;
} frame;

typedef struct {
    tw_evaluator *e;
    int depth;
    frame frames[2 * TW_MAX_NESTING + 1]; /* a branch takes two */
    int64_t steps;
    bool has_jumpers;
    tw_role role;
    bool has_met, runs_streams;
    int core, vector_cores; /* its place among the vector streams that run together, and how many those are */
    group threads;
    struct stream *neighbours; /* kept for the next streams that this one starts */
} machine;

typedef struct stream {
    machine machine;
    struct stream *next;
} stream;

static void push(machine *m, frame pushed) { m->frames[m->depth++] = pushed; }

/* ---- Groups ---- */

static void move_to_front(group *chosen, int from) {
    tw_thread *thread = chosen->threads[from];
    chosen->threads[from] = chosen->threads[chosen->count];
    chosen->threads[chosen->count++] = thread;
}

static group those_with(tw_evaluator *e, group all, const tw_expr *condition) {
    group chosen = {all.threads, 0, all.is_varying || (e->thread_count > 1 && tw_is_tainted(&e->varying, condition))};
    for (int i = 0; i < all.count; i++)
        if (tw_value_of(e, all.threads[i], condition))
            move_to_front(&chosen, i);
    return chosen;
}

static group those_not_jumping(group all) {
    group chosen = {all.threads, 0, all.is_varying};
    for (int i = 0; i < all.count; i++)
        if (all.threads[i]->jump == TW_GOES_ON)
            move_to_front(&chosen, i);
    return chosen;
}

/* Whether threads may differ in how they leave a loop's body. */
static bool has_varying_jump(const tw_evaluator *e, tw_stmt *block, bool is_varying) {
    TW_EACH_STMT (stmt, block) {
        bool here = is_varying || tw_has_tainted_operand(&e->varying, stmt);
        if (here && (stmt->op == TW_BREAK || stmt->op == TW_CONTINUE))
            return true;
        if (stmt->op == TW_IF && (has_varying_jump(e, stmt->body, here) || has_varying_jump(e, stmt->otherwise, here)))
            return true;
    }
    return false;
}

/* The threads that perform an effect: each if it varies, else one for all. */
static int count_performers(const tw_evaluator *e, group g, tw_stmt *stmt) {
    bool varies = g.is_varying || (stmt->var_count && e->varying.vars[stmt->vars[0]->id]);
    for (int i = 0; i < stmt->region_count; i++)
        varies = varies || stmt->regions[i].buffer->space == TW_LOCAL;
    return g.count > 1 && (varies || tw_has_tainted_operand(&e->varying, stmt)) ? g.count : 1;
}

/* ---- Loops ---- */

static bool next_serial_iteration(tw_evaluator *e, frame *f) {
    const tw_stmt *loop = f->loop;
    group chosen = {f->members.threads, 0, f->members.is_varying};
    for (int i = 0; i < f->members.count; i++) {
        tw_thread *thread = f->members.threads[i];
        bool goes_on = thread->jump != TW_BREAKS;
        thread->jump = TW_GOES_ON;
        if (goes_on && loop->op == TW_FOR) {
            int id = loop->vars[0]->id;
            thread->vars[id] += f->iteration > 0;
            goes_on = thread->vars[id] < thread->limits[id];
        } else if (goes_on) {
            goes_on = tw_value_of(e, thread, loop->args[0]);
        }
        if (goes_on)
            move_to_front(&chosen, i);
    }
    f->active = f->members = chosen;
    return chosen.count > 0;
}

/* The iterations are dealt round the threads, and run one at a time. */
static bool next_parallel_iteration(frame *f) {
    f->active = (group){f->members.threads + f->iteration % f->members.count, 1, true};
    tw_thread *thread = f->active.threads[0];
    int64_t rest = f->iteration;
    for (int i = f->loop->var_count - 1; i >= 0; i--) {
        int id = f->loop->vars[i]->id;
        if (thread->limits[id] < 1)
            return false;
        thread->vars[id] = rest % thread->limits[id];
        rest /= thread->limits[id];
    }
    return rest == 0;
}

static bool next_iteration(tw_evaluator *e, frame *f) {
    bool goes_on = f->loop->op == TW_PARALLEL ? next_parallel_iteration(f) : next_serial_iteration(e, f);
    f->iteration++;
    f->next = f->loop->body;
    return goes_on;
}

static void start_loop(machine *m, group g, tw_stmt *stmt) {
    tw_evaluator *e = m->e;
    for (int i = 0; i < g.count; i++) {
        tw_thread *thread = g.threads[i];
        if (stmt->op == TW_FOR)
            thread->vars[stmt->vars[0]->id] = tw_value_of(e, thread, stmt->args[0]);
        for (int axis = 0; axis < stmt->var_count; axis++)
            thread->limits[stmt->vars[axis]->id] = tw_value_of(e, thread, stmt->args[axis + (stmt->op == TW_FOR)]);
    }
    if (g.count > 1 && !g.is_varying)
        g.is_varying = tw_has_tainted_operand(&e->varying, stmt) || has_varying_jump(e, stmt->body, false);
    push(m, (frame){.loop = stmt, .members = g});
}

/* ---- Statements that do not affect control ---- */

static tw_value updated(tw_combine combine, tw_dtype dtype, tw_value old, const tw_thread *thread) {
    if (combine < TW_EXCHANGE)
        return tw_combine_values(combine, dtype, old, thread->pending_value);
    return combine == TW_EXCHANGE || old == thread->expected_value ? thread->pending_value : old;
}

static void run_store(tw_evaluator *e, group g, const tw_stmt *stmt) {
    const tw_region *element = &stmt->regions[0];
    for (int i = 0; i < g.count; i++) {
        tw_thread *thread = g.threads[i];
        thread->pending_value = tw_value_of(e, thread, stmt->args[0]);
        thread->expected_value = stmt->arg_count > 1 ? tw_value_of(e, thread, stmt->args[1]) : 0;
        thread->pending_address = tw_locate_element(e, thread, element->buffer, element->start, e->here);
    }
    for (int i = 0; i < g.count; i++) {
        tw_thread *thread = g.threads[i];
        tw_dtype dtype = element->buffer->dtype;
        tw_value old = 0, value = thread->pending_value;
        if (thread->pending_address && stmt->op == TW_ATOMIC) {
            old = tw_read_value(dtype, thread->pending_address);
            value = updated((tw_combine)stmt->fold.combine, dtype, old, thread);
        }
        if (thread->pending_address)
            tw_write_value(dtype, thread->pending_address, value);
        if (stmt->var_count)
            thread->vars[stmt->vars[0]->id] = old;
    }
}

static void run_atomic(tw_evaluator *e, group g, tw_stmt *stmt) {
    int performers = count_performers(e, g, stmt);
    run_store(e, (group){g.threads, performers}, stmt);
    for (int i = performers; i < g.count && stmt->var_count; i++)
        g.threads[i]->vars[stmt->vars[0]->id] = g.threads[0]->vars[stmt->vars[0]->id];
}

static void run_print(tw_evaluator *e, const tw_thread *thread, const tw_stmt *stmt) {
    tw_expr *const *next = stmt->args;
    for (const char *at = stmt->text; *at; at++) {
        if (*at != '%' || *++at == '%') {
            putchar(*at);
            continue;
        }
        tw_value value = tw_value_of(e, thread, *next++);
        if (*at == 'f')
            printf("%f", tw_value_as_real(TW_F32, value));
        else
            printf(*at == 'd' ? "%" PRId64 : *at == 'u' ? "%" PRIu64 : "%" PRIx64, value);
    }
}

static void run_in_thread(tw_evaluator *e, tw_thread *thread, const tw_stmt *stmt) {
    switch (stmt->op) {
    case TW_LET: thread->vars[stmt->vars[0]->id] = tw_value_of(e, thread, stmt->args[0]); break;
    case TW_CLOCK: thread->vars[stmt->vars[0]->id] = thread->limits[stmt->vars[0]->id]++ % stmt->clock.period; break;
    case TW_BREAK: thread->jump = TW_BREAKS; break;
    case TW_CONTINUE: thread->jump = TW_CONTINUES; break;
    case TW_ASSERT:
        if (!tw_value_of(e, thread, stmt->args[0]))
            TW_EVAL_FAIL(e, e->here, "assertion failed: %s", stmt->text);
        break;
    case TW_EXTERN:
        tw_fail(e->ir->context, e->here,
                "the reference evaluator cannot call `%s`, which is CUDA source\tUse the cuda target.", stmt->text);
    case TW_CALL: tw_fail(e->ir->context, e->here, "a target's primitive has no meaning on the reference evaluator");
    default: break; /* Barriers, mutexes, commits and awaits: all work is done as soon as it is asked for. */
    }
}

/* ---- Streams ---- */

/* TW_MAIN for an engine that is not Ascend's. */
static tw_role core_of(int engine) {
    return engine >= TW_VECTOR_S ? TW_VECTOR : engine >= TW_CUBE_S ? TW_CUBE : TW_MAIN;
}

static tw_event *find_event(tw_evaluator *e, tw_event wanted) {
    TW_EACH (event, e->events)
        if (event->from == wanted.from && event->to == wanted.to && event->id == wanted.id &&
            event->core == wanted.core)
            return event;
    TW_PUSH(e->ir->context, e->events, wanted);
    return &e->events.items[e->events.count - 1];
}

/* A flag within an Ascend core only restores program order. One between cores is matched by direction and id, and the
 * Cube has one with each Vector core. Returns false if it has to wait. */
static bool signal_or_wait(const machine *m, const tw_thread *thread, const tw_stmt *stmt) {
    tw_role from = core_of(stmt->sync.from), to = core_of(stmt->sync.to);
    if (from == to && from != TW_MAIN)
        return true;
    tw_event key = {stmt->sync.from, stmt->sync.to, tw_value_of(m->e, thread, stmt->args[0])};
    int first = 0, end = 1;
    if (from != TW_MAIN && to != TW_MAIN) {
        key.from = from == TW_CUBE ? TW_CUBE_S : TW_VECTOR_S;
        key.to = to == TW_CUBE ? TW_CUBE_S : TW_VECTOR_S;
        bool on_cube = (stmt->op == TW_SIGNAL ? from : to) == TW_CUBE;
        first = on_cube ? 0 : m->core;
        end = on_cube ? (int)tw_larger(m->vector_cores, 1) : first + 1;
        if (on_cube && stmt->sync.single) {
            first = key.id >= TW_SECOND_CORE;
            key.id %= TW_SECOND_CORE;
            end = (int)tw_smaller(end, first + 1);
        }
    }
    for (key.core = first; key.core < end && stmt->op == TW_WAIT; key.core++)
        if (!find_event(m->e, key)->count)
            return false;
    for (key.core = first; key.core < end; key.core++)
        find_event(m->e, key)->count += stmt->op == TW_WAIT ? -1 : 1;
    return true;
}

static tw_stmt *own_buffer(tw_ir *ir, tw_stmt *stmt, void *buffers) {
    if (stmt->op == TW_ALLOC) {
        tw_buffer *buffer = stmt->regions[0].buffer, **own = (tw_buffer **)buffers + buffer->id;
        *own = tw_new_buffer(ir, buffer->name, buffer->space, buffer->dtype, buffer->rank, stmt->regions[0].extent);
        (*own)->versions = buffer->versions;
    }
    return stmt;
}

/* A stream that binds its core's number becomes one for each core, with buffers of its own. */
static tw_stmt *one_for_each_core(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op != TW_STREAM || !stmt->var_count)
        return stmt;
    tw_block streams = {0};
    for (int core = 0; core < TW_VECTOR_CORES; core++) {
        tw_stmt *twin = tw_clone_stmt(ir, stmt);
        int count = ir->buffers.count;
        tw_buffer **own = TW_NEW_ARRAY(ir->context, tw_buffer *, count);
        tw_expand_all(ir, &twin->body, own_buffer, own);
        for (int id = 0; id < count; id++)
            if (own[id])
                tw_retarget(ir, twin, ir->buffers.items[id], own[id]);
        tw_insert(&twin->body, tw_let(ir, twin->vars[0], tw_integer(ir, twin->vars[0]->dtype, core)));
        twin->var_count = 0;
        tw_emit(&streams, twin);
    }
    return streams.first;
}

static group new_threads(tw_evaluator *e) {
    const tw_ir *ir = e->ir;
    group made = {TW_NEW_ARRAY(ir->context, tw_thread *, e->thread_count), e->thread_count};
    for (int i = 0; i < made.count; i++) {
        tw_thread *thread = made.threads[i] = TW_NEW(ir->context, tw_thread);
        thread->vars = TW_NEW_ARRAY(ir->context, tw_value, ir->vars.count);
        thread->limits = TW_NEW_ARRAY(ir->context, tw_value, ir->vars.count);
        thread->locals = TW_NEW_ARRAY(ir->context, unsigned char *, ir->buffers.count);
    }
    return made;
}

static void copy_thread(tw_evaluator *e, tw_thread *to, const tw_thread *from) {
    size_t bytes = (size_t)e->ir->vars.count * sizeof(tw_value);
    to->number = from->number;
    memcpy(to->vars, from->vars, bytes);
    memcpy(to->limits, from->limits, bytes);
    for (int id = 0; id < e->ir->buffers.count; id++) {
        if (from->locals[id]) {
            tw_begin_buffer(e, to, e->ir->buffers.items[id]);
            memcpy(to->locals[id], from->locals[id], (size_t)e->storage[id].size);
        }
    }
}

static void run(machine *m);

_Noreturn static void report_deadlock(const machine *m) {
    for (const stream *s = m->neighbours; s && m->runs_streams; s = s->next)
        m = s->machine.depth ? &s->machine : m;
    const frame *f = &m->frames[m->depth - 1];
    const tw_stmt *wait = f->next;
    if (wait->op == TW_MEET)
        TW_EVAL_FAIL(m->e, wait->position, "deadlock: not every core reaches this barrier");
    TW_EVAL_FAIL(m->e, wait->position, "deadlock: this waits for signal %" PRId64 " from %s to %s, which nothing sends",
                 tw_value_of(m->e, f->active.threads[0], wait->args[0]), tw_engine_names[wait->sync.from],
                 tw_engine_names[wait->sync.to]);
}

/* The first stream goes on with the threads that were given; each other starts from copies of them. */
static void start_streams(machine *m, group g, tw_stmt *first) {
    tw_evaluator *e = m->e;
    stream **link = &m->neighbours;
    tw_stmt *stmt = first;
    int vector_cores = 0;
    for (; stmt && stmt->op == TW_STREAM; stmt = stmt->next, link = &(*link)->next) {
        if (!*link) {
            *link = TW_NEW(e->ir->context, stream);
            (*link)->machine.e = e;
            (*link)->machine.threads = new_threads(e);
        }
        group own = {stmt == first ? g.threads : (*link)->machine.threads.threads, g.count, g.is_varying};
        for (int i = 0; i < g.count && stmt != first; i++)
            copy_thread(e, own.threads[i], g.threads[i]);
        push(&(*link)->machine, (frame){stmt->body, stmt->guard ? those_with(e, own, stmt->guard) : own});
        (*link)->machine.role = (tw_role)stmt->stream.role;
        (*link)->machine.core = stmt->stream.role == TW_VECTOR ? vector_cores++ : 0;
    }
    for (stream *s = m->neighbours; s; s = s->next)
        s->machine.vector_cores = vector_cores;
}

/* False if none can go on, and not all have ended. */
static bool finish_streams(machine *m) {
    for (;;) {
        bool is_waiting = false, has_moved = false;
        for (stream *s = m->neighbours; s; s = s->next) {
            int64_t before = s->machine.steps;
            run(&s->machine);
            has_moved = has_moved || s->machine.steps > before;
            is_waiting = is_waiting || s->machine.depth;
        }
        if (!is_waiting || !has_moved)
            return !is_waiting;
    }
}

static bool is_at_meeting(const machine *m, tw_company among) {
    const tw_stmt *next = m->depth ? m->frames[m->depth - 1].next : NULL;
    return next && next->op == TW_MEET && next->meet.among == (int)among;
}

/* Lets the streams of these blocks go on if all have come, and returns whether they had. TW_MAIN stands for any role.
 */
static bool end_meeting(machine *blocks, int64_t count, tw_company among, tw_role role) {
    bool has_ended = false;
    for (int releases = 0; releases < 2; releases++) {
        for (machine *block = blocks; block < blocks + count; block++) {
            /* A block that is not running streams meets as a whole. */
            if (!block->runs_streams) {
                if (!is_at_meeting(block, among))
                    return false;
                has_ended = block->has_met = releases;
            }
            for (stream *s = block->neighbours; s && block->runs_streams; s = s->next) {
                if (role && s->machine.role != role)
                    continue;
                if (!is_at_meeting(&s->machine, among))
                    return false;
                has_ended = s->machine.has_met = releases;
            }
        }
    }
    return has_ended;
}

static bool end_meetings(machine *blocks, int64_t count) {
    bool has_ended = end_meeting(blocks, count, TW_AMONG_ALL, TW_MAIN);
    for (tw_role role = TW_CUBE; role <= TW_VECTOR; role++)
        has_ended |= end_meeting(blocks, count, TW_AMONG_KIND, role);
    for (int64_t block = 0; block < count; block++)
        has_ended |= end_meeting(&blocks[block], 1, TW_AMONG_PAIR, TW_VECTOR);
    return has_ended;
}

/* ---- The main loop ---- */

/* False if it has to wait. */
static bool run_stmt(machine *m, group g, tw_stmt *stmt) {
    tw_evaluator *e = m->e;
    switch (stmt->op) {
    case TW_STORE: run_store(e, g, stmt); break;
    case TW_ATOMIC: run_atomic(e, g, stmt); break;
    case TW_SHUFFLE: tw_run_shuffle(e, g.threads, g.count, stmt); break;
    case TW_MMA: tw_run_mma(e, g.threads, g.count, stmt); break;
    case TW_PRINT:
        for (int i = 0; i < count_performers(e, g, stmt); i++)
            run_print(e, g.threads[i], stmt);
        break;
    case TW_FOR:
    case TW_WHILE:
    case TW_PARALLEL: start_loop(m, g, stmt); break;
    case TW_FUNCTION: push(m, (frame){stmt->body, g}); break;
    case TW_IF: {
        group chosen = those_with(e, g, stmt->args[0]);
        push(m, (frame){stmt->otherwise, {g.threads + chosen.count, g.count - chosen.count, chosen.is_varying}});
        push(m, (frame){stmt->body, chosen});
        break;
    }
    case TW_SIGNAL:
    case TW_WAIT: return signal_or_wait(m, g.threads[0], stmt);
    case TW_MEET: {
        bool has_met = m->has_met;
        m->has_met = false;
        return has_met;
    }
    default:
        if (tw_ops[stmt->op].is_tile_op)
            tw_run_tile_op(e, g.threads, count_performers(e, g, stmt), stmt);
        for (int i = 0; i < g.count; i++)
            run_in_thread(e, g.threads[i], stmt);
        m->has_jumpers = m->has_jumpers || stmt->op == TW_BREAK || stmt->op == TW_CONTINUE;
    }
    return true;
}

static bool step(machine *m, frame *f) {
    tw_evaluator *e = m->e;
    tw_stmt *stmt = f->next;
    group g = f->active;
    e->here = stmt->position;
    if (stmt->op == TW_STREAM) {
        if (!m->runs_streams)
            start_streams(m, g, stmt);
        m->runs_streams = !finish_streams(m);
        while (!m->runs_streams && f->next && f->next->op == TW_STREAM)
            f->next = f->next->next;
        return !m->runs_streams;
    }
    if (stmt->op == TW_ALLOC)
        for (int i = count_performers(e, (group){g.threads, g.count}, stmt) - 1; i >= 0; i--)
            tw_begin_buffer(e, g.threads[i], stmt->regions[0].buffer);
    if (stmt->guard) {
        for (int i = 0; i < g.count && stmt->var_count; i++)
            g.threads[i]->vars[stmt->vars[0]->id] = 0;
        g = those_with(e, g, stmt->guard);
    }
    if (g.count && !run_stmt(m, g, stmt))
        return false;
    f->next = stmt->next;
    return true;
}

/* Until it ends, which empties its stack, or has to wait. */
static void run(machine *m) {
    while (m->depth) {
        frame *f = &m->frames[m->depth - 1];
        if (m->has_jumpers)
            f->active = those_not_jumping(f->active);
        tw_count_work(m->e, 1 + f->active.count);
        if (f->next && f->active.count) {
            if (!step(m, f))
                return;
            m->steps++;
        } else if (!f->loop || !next_iteration(m->e, f)) {
            m->depth--;
        }
    }
}

/* ---- Blocks ---- */

typedef struct {
    tw_context context;
    const tw_ir *ir;
    const tw_value *scalars;
    void *const *tensors;
    const tw_launch_options *options;
} launch;

static void set_indices(tw_thread *thread, const tw_axis axes[3], const int64_t extents[3], int64_t number) {
    for (int i = 0; i < 3; number /= extents[i++])
        if (axes[i].var)
            thread->vars[axes[i].var->id] = number % extents[i];
}

/* Returns their product. */
static int64_t find_extents(tw_evaluator *e, const tw_axis axes[3], const tw_value *scalars, int64_t extents[3]) {
    int64_t product = 1;
    for (int i = 0; i < 3; i++) {
        extents[i] = 1;
        if (axes[i].extent && !tw_evaluate_size(axes[i].extent, scalars, &extents[i]))
            TW_EVAL_FAIL(e, e->ir->position, "an extent of the grid has no value");
        product = tw_saturating_multiply(product, tw_larger(extents[i], 0));
    }
    return product;
}

static void start_block(machine *m, const launch *l, const int64_t grid[3], const int64_t shape[3], int64_t block) {
    tw_evaluator *e = m->e;
    const tw_ir *ir = e->ir;
    for (int i = 0; i < e->thread_count; i++) {
        tw_thread *thread = m->threads.threads[i];
        memset(thread->limits, 0, (size_t)ir->vars.count * sizeof(tw_value));
        TW_EACH (parameter, ir->parameters)
            if (parameter->var)
                thread->vars[parameter->var->id] = l->scalars[parameter->var->id];
        if (ir->block_count)
            thread->vars[ir->block_count->id] = grid[0];
        set_indices(thread, ir->grid, grid, block);
        thread->number = i; /* the last block's branches have shuffled them */
        set_indices(thread, ir->threads, shape, i);
    }
    e->events.count = 0;
    push(m, (frame){ir->body, m->threads});
}

static void run_together(machine *blocks, int64_t count) {
    do
        for (int64_t i = 0; i < count; i++)
            run(&blocks[i]);
    while (end_meetings(blocks, count));
    for (int64_t i = 0; i < count; i++)
        if (blocks[i].depth)
            report_deadlock(&blocks[i]);
}

static bool find_meeting_of_blocks(tw_stmt *stmt, void *found) {
    *(bool *)found |= stmt->op == TW_MEET && stmt->meet.among != TW_AMONG_PAIR;
    return true;
}

static void run_grid(void *data) {
    launch *l = data;
    tw_ir *ir = tw_clone_ir(&l->context, l->ir);
    tw_expand(ir, &ir->body, one_for_each_core, NULL);
    tw_evaluator model = {ir, l->options, ir->position, .varying = tw_find_varying(ir)};
    int64_t grid[3], shape[3];
    int64_t blocks = find_extents(&model, ir->grid, l->scalars, grid);
    int64_t threads = find_extents(&model, ir->threads, l->scalars, shape);
    model.thread_count = tw_uses_thread_index(ir) ? (int)threads : 1;
    bool blocks_meet = false;
    tw_walk(ir->body, find_meeting_of_blocks, &blocks_meet);
    if (blocks_meet && blocks > MOST_BLOCKS_THAT_MEET)
        TW_EVAL_FAIL(&model, ir->position, "no chip runs %" PRId64 " blocks at once, as a barrier over them needs",
                     blocks);
    int64_t together = blocks_meet ? blocks : 1;
    machine *machines = TW_NEW_ARRAY(ir->context, machine, together);
    for (machine *m = machines; m < machines + together; m++) {
        m->e = TW_NEW(ir->context, tw_evaluator);
        *m->e = model;
        tw_prepare_storage(m->e, l->scalars, l->tensors);
        m->threads = new_threads(m->e);
    }
    for (int64_t first = 0; first < blocks; first += together) {
        for (int64_t i = 0; i < together; i++)
            start_block(&machines[i], l, grid, shape, first + i);
        run_together(machines, together);
    }
}

bool tw_evaluate(const tw_ir *ir, const tw_value *scalars, void *const *tensors, const tw_launch_options *options,
                 tw_diagnostic *error) {
    launch l = {.ir = ir, .scalars = scalars, .tensors = tensors, .options = options};
    bool succeeded = tw_try(&l.context, run_grid, &l);
    if (!succeeded)
        *error = l.context.error;
    tw_context_free(&l.context);
    return succeeded;
}
