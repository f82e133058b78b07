/* See passes.h. order.c chooses the links of each block and ids.c numbers them; this file writes them as statements.
 *
 * An event with n slots is a ring, turned by the block's clock t: run t signals slot t % n, and a wait at distance d
 * takes slot (t - d) % n. The first d waits have no signal, so those are sent before the kernel's body, and the last d
 * signals are waited for after it. */
#include "base/integer.h"
#include "schedule/hearsay.h"
#include "schedule/ids.h"
#include "schedule/passes.h"

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    tw_orders orders;
    tw_block prologue, epilogue;
} inserter;

static void list_orders(inserter *s, tw_order *order) {
    TW_PUSH(s->ir->context, s->orders, order);
    TW_EACH (inner, order->inner)
        list_orders(s, *inner);
}

tw_stmt *tw_new_event(tw_ir *ir, tw_op op, tw_engine from, tw_engine to, tw_expr *id) {
    tw_stmt *stmt = tw_new_stmt(ir, op, 0, op == TW_WAIT ? 2 : 1, 0);
    stmt->sync.from = (int)from;
    stmt->sync.to = (int)to;
    stmt->args[0] = id;
    if (op == TW_WAIT)
        stmt->args[1] = tw_index(ir, 0);
    return stmt;
}

static tw_stmt *group_stmt(tw_ir *ir, tw_op op, tw_engine engine, int pending) {
    tw_stmt *stmt = tw_new_stmt(ir, op, 0, 0, 0);
    stmt->group.of = (int)engine;
    stmt->group.pending = pending;
    return stmt;
}

/* The signal or wait of an event for the run that is `lag` before run `now`. */
static tw_stmt *ring_stmt(const tw_order *order, const tw_link *event, tw_op op, tw_expr *now, int lag) {
    tw_ir *ir = order->ir;
    int ids = tw_ids_of(order->chip, event);
    tw_expr *run = tw_plus(ir, now, tw_floor_remainder(-lag, INT64_C(2) * ids));
    tw_stmt *stmt = tw_new_event(ir, op, event->from, event->to,
                                 tw_simplify(ir, tw_plus(ir, tw_modulo(ir, run, ids), event->first_id)));
    if (op == TW_SIGNAL)
        stmt->sync.fence = event->fence;
    else if (tw_events_between(order->chip, event->from, event->to)->kind == TW_EVENT_PHASE)
        stmt->args[1] = tw_simplify(ir, tw_modulo(ir, tw_over(ir, run, ids), 2));
    return stmt;
}

static int period_of(const tw_order *order) {
    int period = 1;
    TW_EACH (link, order->links)
        if (link->kind == TW_LINK_EVENT && order->repeats) {
            bool has_phase = tw_events_between(order->chip, link->from, link->to)->kind == TW_EVENT_PHASE;
            int own = tw_ids_of(order->chip, link) * (has_phase ? 2 : 1);
            period *= own / (int)tw_gcd(period, own);
        }
    return period;
}

/* Emits the block's clock, lengthening the one that it has or making one, and returns the count. */
static tw_expr *start_clock(const tw_order *order, tw_block *out) {
    tw_stmt *clock = order->nodes.items[0];
    int period = period_of(order);
    if (clock->op != TW_CLOCK && period == 1)
        return tw_index(order->ir, 0);
    if (clock->op != TW_CLOCK)
        clock = tw_new_clock(order->ir, 1);
    clock->next = NULL;
    clock->clock.period *= period / (int)tw_gcd(clock->clock.period, period);
    tw_learn(order->ir, clock);
    tw_emit(out, clock);
    return tw_use(order->ir, clock->vars[0]);
}

static void prime_and_drain(inserter *s, const tw_order *order, tw_expr *now, tw_block *out) {
    tw_ir *ir = s->ir;
    tw_expr *zero = tw_index(ir, 0), *runs = NULL;
    TW_EACH (link, order->links) {
        int distance = tw_link_distance(order, link);
        if (link->kind != TW_LINK_EVENT || tw_events_between(order->chip, link->from, link->to)->kind == TW_EVENT_PHASE)
            continue;
        /* Unless every slot is left set, which ones are depends on how often the block ran. */
        bool leaves_all = distance % tw_ids_of(order->chip, link) == 0;
        if (!leaves_all && !runs) {
            tw_buffer *counter = tw_new_buffer(ir, "runs", TW_LOCAL, TW_I32, 0, NULL);
            tw_emit(&s->prologue, tw_alloc(ir, counter));
            tw_emit(&s->prologue, tw_store(ir, counter, NULL, zero));
            tw_emit(out, tw_store(ir, counter, NULL, tw_plus(ir, now, 1)));
            runs = tw_emit_let(ir, &s->epilogue, "runs", tw_load(ir, counter, NULL));
        }
        for (int lag = distance; lag > 0; lag--) {
            tw_emit(&s->prologue, ring_stmt(order, link, TW_SIGNAL, zero, lag));
            tw_emit(&s->epilogue, ring_stmt(order, link, TW_WAIT, leaves_all ? zero : runs, lag));
        }
    }
}

/* Tasks in nested blocks commit too, but may not run; counting too few only waits for more. */
static int groups_in_flight(const tw_order *order, const tw_link *await) {
    int count = 0;
    for (int gap = await->sent / TW_PHASE_COUNT; gap < await->received / TW_PHASE_COUNT; gap++) {
        int node = gap % (order->nodes.count + 1);
        count += node < order->nodes.count && order->nodes.items[node]->engine == await->from;
    }
    return count;
}

static void emit_receiver(const tw_order *order, const tw_link *link, tw_expr *now, tw_block *out) {
    tw_ir *ir = order->ir;
    if (link->kind == TW_LINK_EVENT) {
        tw_emit(out, ring_stmt(order, link, TW_WAIT, now, tw_link_distance(order, link)));
    } else if (link->kind == TW_LINK_AWAIT) {
        tw_emit(out, group_stmt(ir, TW_AWAIT, link->from, groups_in_flight(order, link)));
    } else if (link->kind == TW_LINK_HANDSHAKE) {
        tw_engine near = tw_role_of(order->chip, link->from)->scalar, far = tw_role_of(order->chip, link->to)->scalar;
        for (int back = 0; back < 2; back++)
            for (tw_op op = TW_SIGNAL; op <= TW_WAIT; op++)
                tw_emit(out, tw_new_event(ir, op, back ? far : link->from, back ? near : far,
                                          tw_index(ir, order->chip->between_streams.ids - 1 - back)));
    } else {
        tw_stmt *barrier = tw_new_stmt(ir, TW_BARRIER, 0, 0, 0);
        barrier->engine = link->from;
        barrier->sync.fence = link->fence;
        tw_emit(out, barrier);
    }
}

static void write_block(inserter *s, const tw_order *order) {
    tw_ir *ir = s->ir;
    int count = order->nodes.count, length = tw_run_length(order);
    tw_block out = {0}, *at = TW_NEW_ARRAY(ir->context, tw_block, length);
    ir->here = order->nodes.items[0]->position;
    tw_expr *now = start_clock(order, &out);
    prime_and_drain(s, order, now, &out);
    TW_EACH (link, order->links) {
        int sender = (int)tw_larger(link->sent / TW_PHASE_COUNT - 1, 0), received = link->received % length;
        ir->here = order->nodes.items[sender]->position;
        if (link->kind == TW_LINK_EVENT)
            tw_emit(&at[link->sent], ring_stmt(order, link, TW_SIGNAL, now, 0));
        ir->here = order->nodes.items[tw_smaller(received / TW_PHASE_COUNT, count - 1)]->position;
        emit_receiver(order, link, now, &at[received]);
    }
    for (int time = 0; time < length; time++) {
        tw_emit(&out, at[time].first);
        tw_stmt *node = time % TW_PHASE_COUNT == TW_AT_NODE && time / TW_PHASE_COUNT < count
                            ? order->nodes.items[time / TW_PHASE_COUNT]
                            : NULL;
        if (!node || node->op == TW_CLOCK || tw_has_any_id(node))
            continue;
        node->next = NULL;
        tw_emit(&out, node);
        ir->here = node->position;
        if (order->chip->engines[node->engine].completion == TW_BY_GROUP)
            tw_emit(&out, group_stmt(ir, TW_COMMIT, node->engine, 0));
    }
    *order->block = out.first;
}

/* A block's memory is taken away when it ends, so results on their way out must have left it. */
static void await_results(inserter *s) {
    bool is_pending[TW_ENGINE_COUNT] = {false};
    tw_accesses accesses = tw_block_accesses(s->ir, s->ir->body);
    TW_EACH (access, accesses)
        if (access->region.buffer->space == TW_GLOBAL && (access->mode & TW_WRITES) && !is_pending[access->engine] &&
            s->compilation->chip->engines[access->engine].completion == TW_BY_GROUP) {
            is_pending[access->engine] = true;
            tw_emit(&s->epilogue, group_stmt(s->ir, TW_AWAIT, access->engine, 0));
        }
}

void tw_insert_sync(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    inserter s = {compilation, ir};
    tw_scope top = tw_top_scope(ir);
    if (ir->body)
        list_orders(&s, tw_order_block(ir, compilation->chip, &top, &ir->body));
    tw_allocate_ids(compilation->chip, s.orders);
    TW_EACH (order, s.orders)
        write_block(&s, *order);
    ir->here = ir->position;
    await_results(&s);
    tw_emit(&s.prologue, ir->body);
    tw_emit(&s.prologue, s.epilogue.first);
    ir->body = s.prologue.first;
}
