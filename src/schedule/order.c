#include "schedule/order.h"

#include "base/integer.h"

#include <limits.h>
#include <stdlib.h>

enum { NEVER = INT_MAX, MOST_SLOTS = 8 };

/* The earliest time at which each party knows of some piece of work. */
typedef struct {
    int done[TW_ENGINE_COUNT];  /* a signal or commit of this engine from then on vouches for it */
    int start[TW_ENGINE_COUNT]; /* the engine's tasks from then on come after it */
    bool changed;
} knowledge;

/* One side must be done before the other starts. */
typedef struct {
    tw_engine from, to;
    int after, before;
    bool in_registers; /* each thread need only know of its own part */
    bool fence;
    bool is_public; /* the whole stream of `from` knows already */
} demand;

static const tw_engine_info *engine_info(const tw_order *order, tw_engine engine) {
    return &order->chip->engines[engine];
}

static bool same_stream(const tw_order *order, tw_engine a, tw_engine b) {
    return engine_info(order, a)->role == engine_info(order, b)->role;
}

static void lower(knowledge *k, int *time, int to) {
    k->changed |= to < *time;
    *time = to < *time ? to : *time;
}

static void tell_engine(knowledge *k, tw_engine engine, int time) {
    lower(k, &k->start[engine], time);
    lower(k, &k->done[engine], time);
}

static void tell_stream(const tw_order *order, knowledge *k, tw_engine member, int time) {
    for (tw_engine engine = TW_CONTROL + 1; engine < TW_ENGINE_COUNT; engine++)
        if (engine_info(order, engine)->exists && same_stream(order, engine, member))
            tell_engine(k, engine, time);
}

static void receive(const tw_order *order, knowledge *k, const tw_link *link, int time) {
    bool is_simt = tw_role_of(order->chip, link->to)->is_simt;
    bool stops_stream =
        link->kind == TW_LINK_DRAIN || link->kind == TW_LINK_HANDSHAKE || is_simt ||
        engine_info(order, link->to)->is_synchronous ||
        (link->kind == TW_LINK_EVENT && tw_events_between(order->chip, link->from, link->to)->blocks_stream);
    if (link->kind == TW_LINK_AWAIT)
        lower(k, &k->done[link->to], time);
    else if (stops_stream)
        tell_stream(order, k, link->to, time);
    else
        tell_engine(k, link->to, time);
}

static int known_at_source(const tw_order *order, const knowledge *k, const tw_link *link) {
    int time = k->done[link->from];
    for (tw_engine engine = TW_CONTROL + 1; link->kind == TW_LINK_DRAIN && engine < TW_ENGINE_COUNT; engine++)
        if (same_stream(order, engine, link->from) && k->done[engine] < time)
            time = k->done[engine];
    return time;
}

static knowledge ignorance(void) {
    knowledge k = {.changed = true};
    for (int engine = 0; engine < TW_ENGINE_COUNT; engine++)
        k.done[engine] = k.start[engine] = NEVER;
    return k;
}

/* Follows links, but for `without`, as far as the horizon. */
static void spread(const tw_order *order, knowledge *k, int horizon, bool fence, const tw_link *without) {
    int length = tw_run_length(order);
    while (k->changed) {
        k->changed = false;
        TW_EACH (link, order->links) {
            int known = known_at_source(order, k, link);
            bool lacks_fence = fence && !link->fence && engine_info(order, link->from)->is_synchronous;
            if (known > horizon || link == without || lacks_fence)
                continue;
            int arrival = link->received + (int)tw_larger(tw_ceil_quotient(known - link->sent, length), 0) * length;
            if (arrival <= horizon)
                receive(order, k, link, arrival);
        }
    }
}

static knowledge follow(const tw_order *order, const demand *d, const tw_link *without) {
    knowledge k = ignorance();
    k.done[d->from] = d->after;
    if (engine_info(order, d->from)->is_ordered)
        k.start[d->from] = d->after;
    if (d->is_public)
        tell_stream(order, &k, d->from, d->after);
    spread(order, &k, d->before, d->fence, without);
    return k;
}

static bool is_met(const demand *d, const knowledge *k) {
    return (d->in_registers ? k->done : k->start)[d->to] <= d->before;
}

/* Whether the other links already carry all that this one does. */
static bool is_implied(const tw_order *order, const tw_link *link) {
    if (engine_info(order, link->from)->completion == TW_BY_TRANSFER || link->kind > TW_LINK_BARRIER)
        return false;
    demand d = {link->from, link->to, link->sent, link->received, .fence = link->fence};
    /* A later wait in the same gap serves as well. */
    if (link->kind != TW_LINK_AWAIT)
        d.before += TW_AT_NODE - d.before % TW_PHASE_COUNT;
    knowledge others = follow(order, &d, link), own = ignorance();
    receive(order, &own, link, d.before);
    for (int engine = 0; engine < TW_ENGINE_COUNT; engine++)
        if (others.done[engine] > own.done[engine] || others.start[engine] > own.start[engine])
            return false;
    return true;
}

/* ---- Adding links ---- */

static int at_phase(int time, tw_phase phase) { return time - time % TW_PHASE_COUNT + (int)phase; }

static int next_relay(int time) {
    return at_phase(time, TW_AT_RELAY) + (time % TW_PHASE_COUNT > TW_AT_RELAY ? TW_PHASE_COUNT : 0);
}

static void add_link(tw_order *order, tw_link link) {
    int runs = link.sent / tw_run_length(order) * tw_run_length(order);
    link.sent -= runs;
    link.received -= runs;
    TW_EACH (known, order->links)
        if (known->kind == link.kind && known->from == link.from && known->to == link.to && known->sent == link.sent &&
            known->received == link.received) {
            known->fence |= link.fence;
            return;
        }
    TW_PUSH(order->ir->context, order->links, link);
}

/* When a stream that must pass on the end of a group can wait for it without idling the engine: just after it has
 * given the engine its next task, if that comes in time. */
static int relay_time(const tw_order *order, const demand *d) {
    int count = order->nodes.count, gap = d->after / TW_PHASE_COUNT;
    for (int next = gap; next <= gap + count; next++) {
        int node = next % (count + 1), time = tw_time(next + 1, TW_AT_AWAIT);
        if (node < count && order->nodes.items[node]->engine == d->from && time < d->before)
            return time;
    }
    return at_phase(d->after, TW_AT_AWAIT);
}

static void meet(tw_order *order, demand d) {
    knowledge k = follow(order, &d, NULL);
    if (is_met(&d, &k))
        return;
    const tw_role_info *source = tw_role_of(order->chip, d.from);
    bool is_local = same_stream(order, d.from, d.to);
    if (engine_info(order, d.from)->completion == TW_BY_GROUP) {
        int latest = is_local ? at_phase(d.before, TW_AT_AWAIT) : relay_time(order, &d), known = k.done[source->scalar];
        if (known > (is_local ? d.before : latest)) {
            add_link(order, (tw_link){TW_LINK_AWAIT, d.from, source->scalar, d.after, latest});
            known = latest;
        }
        d.from = source->scalar;
        d.after = is_local ? known : next_relay(known);
        meet(order, d);
        return;
    }
    int barrier = at_phase(d.before, TW_AT_BARRIER);
    if (is_local && (d.from == d.to || source->is_simt))
        add_link(order, (tw_link){TW_LINK_BARRIER, d.from, d.from, barrier, barrier, d.fence});
    else if (!tw_events_between(order->chip, d.from, d.to))
        add_link(order, (tw_link){TW_LINK_DRAIN, source->scalar, source->scalar, barrier, barrier});
    else
        add_link(order, (tw_link){TW_LINK_EVENT, d.from, d.to, d.is_public ? next_relay(d.after) : d.after,
                                  at_phase(d.before, TW_AT_WAIT), d.fence});
}

/* ---- From dependences to demands ---- */

typedef TW_LIST(demand) demands;

static bool needs_sync(const tw_order *order, const tw_dependence *d) {
    if (d->buffer->space == TW_LOCAL || d->from_engine == TW_CONTROL || d->to_engine == TW_CONTROL)
        return false;
    return d->buffer->space != TW_FRAGMENT ||
           (d->from_engine != d->to_engine && !engine_info(order, d->from_engine)->is_synchronous);
}

static demand demand_of(const tw_order *order, const tw_dependence *d) {
    bool in_registers = d->buffer->space == TW_FRAGMENT;
    return (demand){d->from_engine,
                    in_registers ? tw_role_of(order->chip, d->to_engine)->scalar : d->to_engine,
                    .after = tw_time(d->from + 1, TW_AT_SIGNAL),
                    .before = tw_time(d->to, TW_AT_NODE) + d->distance * tw_run_length(order),
                    .in_registers = in_registers,
                    .fence = !in_registers && (d->from_mode & TW_WRITES) &&
                             engine_info(order, d->to_engine)->needs_fence &&
                             !engine_info(order, d->from_engine)->needs_fence};
}

/* A transfer signals once, to the first task that needs it. From then on that task's stream speaks for it. */
static void attach_transfers(tw_order *order, demands all) {
    tw_engine listener = order->chip->roles[0].scalar;
    for (int node = 0; node < order->nodes.count; node++) {
        int after = tw_time(node + 1, TW_AT_SIGNAL), known = NEVER;
        tw_engine engine = order->nodes.items[node]->engine;
        if (engine_info(order, engine)->completion == TW_BY_TRANSFER) {
            known = tw_time(order->nodes.count, TW_AT_WAIT);
            TW_EACH (d, all)
                if (d->after == after && d->from == engine)
                    known = (int)tw_smaller(known, at_phase(d->before, TW_AT_WAIT));
            add_link(order, (tw_link){TW_LINK_EVENT, engine, listener, after, known});
        }
        TW_EACH (d, all)
            if (d->after == after && engine_info(order, d->from)->completion == TW_BY_TRANSFER) {
                d->from = listener;
                d->is_public = true;
                /* Those inside a nested block were waited for there. */
                d->after = known == NEVER ? after : known;
            }
    }
}

/* Of the demands on one task from one engine, only the latest matters. */
static demands latest_only(const tw_order *order, demands all) {
    demands kept = {0};
    int length = tw_run_length(order);
    TW_EACH (d, all) {
        demand *twin = NULL;
        TW_EACH (other, kept)
            if (other->before % length == d->before % length && other->from == d->from && other->to == d->to &&
                other->in_registers == d->in_registers && other->fence == d->fence && other->is_public == d->is_public)
                twin = other;
        if (!twin)
            TW_PUSH(order->ir->context, kept, *d);
        else if (d->before - d->after < twin->before - twin->after)
            *twin = *d;
    }
    return kept;
}

typedef struct {
    int64_t key;
    demand demand;
} ranked;

static int by_key(const void *a, const void *b) {
    int64_t x = ((const ranked *)a)->key, y = ((const ranked *)b)->key;
    return (x > y) - (x < y);
}

/* Short demands go first, as their links cover longer ones. Awaits come before the events that can reuse them, and
 * barriers last, each as late as it can stand. */
static int64_t rank_of(const tw_order *order, const demand *d) {
    bool is_local = same_stream(order, d->from, d->to),
         is_group = engine_info(order, d->from)->completion == TW_BY_GROUP;
    bool is_barrier = is_local && !is_group && (d->from == d->to || tw_role_of(order->chip, d->from)->is_simt);
    int64_t kind = is_barrier ? 2 : is_group && is_local ? 0 : 1;
    return kind << 32 | (is_barrier ? d->before : d->before - d->after);
}

tw_order tw_order_block(tw_ir *ir, const tw_chip *chip, const tw_scope *scope, tw_stmt **block) {
    tw_order order = {ir, chip, block, scope->depth, scope->repeats};
    TW_EACH_STMT (stmt, *block)
        TW_PUSH(ir->context, order.nodes, stmt);
    tw_dependences dependences = tw_find_dependences(ir, scope, order.nodes.items, order.nodes.count);
    demands all = {0};
    TW_EACH (d, dependences)
        if (needs_sync(&order, d))
            TW_PUSH(ir->context, all, demand_of(&order, d));
    attach_transfers(&order, all);
    all = latest_only(&order, all);

    ranked *queue = TW_NEW_ARRAY(ir->context, ranked, all.count);
    for (int i = 0; i < all.count; i++)
        queue[i] = (ranked){rank_of(&order, &all.items[i]) << 24 | i, all.items[i]};
    qsort(queue, (size_t)all.count, sizeof *queue, by_key);
    for (int i = 0; i < all.count; i++)
        meet(&order, queue[i].demand);
    tw_drop_implied_links(&order);
    return order;
}

void tw_drop_implied_links(tw_order *order) {
    for (int i = order->links.count - 1; i >= 0; i--)
        if (is_implied(order, &order->links.items[i]))
            order->links.items[i] = order->links.items[--order->links.count];
}

/* How many signals can be sent before the sender learns that the first was received; 0 if more than `most`. */
static int count_slots(const tw_order *order, const tw_link *event, int most) {
    int length = tw_run_length(order);
    knowledge k = ignorance();
    if (tw_role_of(order->chip, event->to)->is_simt)
        k.done[event->to] = event->received;
    else
        receive(order, &k, event, event->received);
    spread(order, &k, event->sent + most * length, false, NULL);
    int known = k.start[event->from];
    return known == NEVER ? 0 : (int)tw_larger(tw_ceil_quotient(known - event->sent, length), 1);
}

void tw_bound_events(tw_order *order) {
    int length = tw_run_length(order);
    for (int i = 0; i < order->links.count; i++) {
        tw_link event = order->links.items[i];
        if (event.kind != TW_LINK_EVENT)
            continue;
        const tw_event_info *info = tw_events_between(order->chip, event.from, event.to);
        int least = tw_link_distance(order, &event) + 1;
        int most = info->kind == TW_EVENT_COUNTER ? info->depth : (int)tw_larger(MOST_SLOTS, least);
        int slots = order->repeats ? count_slots(order, &event, most) : 1;
        if (!slots) {
            slots = info->kind == TW_EVENT_BIT ? least : least + 1;
            int sent = next_relay(event.received);
            int received = at_phase(event.sent, TW_AT_WAIT) - TW_PHASE_COUNT + slots * length;
            if (received < sent) {
                received += length;
                slots++;
            }
            add_link(order, (tw_link){TW_LINK_EVENT, event.to, event.from, sent, received});
        }
        order->links.items[i].slots = slots;
    }
}
