#include "schedule/order.h"

#include "base/integer.h"
#include "schedule/hearsay.h"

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
    /* Sets of engines, for a side that is a nested block whose own links help. */
    unsigned have_done, will_wait; /* have that kind of knowledge by `after` */
    unsigned can_tell;             /* it is enough that one of these could vouch for it by `before` */
    bool is_only_question;         /* once it is met, who else knows does not matter */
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

static int next_arrival(const tw_order *order, const tw_link *link, int known) {
    int length = tw_run_length(order);
    /* What else stands at the same time as a full stop may come after it in the text. */
    known += link->kind == TW_LINK_DRAIN || link->kind == TW_LINK_HANDSHAKE;
    return link->received + (int)tw_larger(tw_ceil_quotient(known - link->sent, length), 0) * length;
}

/* The first and the last time at which some party learns. */
static tw_interval times_known(const tw_order *order, const knowledge *k) {
    tw_interval times = {NEVER, 0};
    for (tw_engine engine = TW_CONTROL + 1; engine < TW_ENGINE_COUNT; engine++) {
        times.min = tw_smaller(times.min, k->done[engine]);
        if (engine_info(order, engine)->exists)
            times.max = tw_larger(times.max, tw_larger(k->done[engine], k->start[engine]));
    }
    return times;
}

/* Follows links, but for `without`, as far as the horizon. Stops early once nothing can lower `*goal`, if given. */
static void spread(const tw_order *order, knowledge *k, int horizon, bool fence, const tw_link *without,
                   const int *goal) {
    while (k->changed) {
        k->changed = false;
        tw_interval times = times_known(order, k);
        int last = (int)tw_smaller(horizon, times.max);
        for (int gap = (int)(times.min / TW_PHASE_COUNT); gap <= (goal && *goal < last ? *goal : last) / TW_PHASE_COUNT;
             gap++)
            TW_EACH (number, order->sent_in[gap % (order->nodes.count + 1)]) {
                const tw_link *link = &order->links.items[*number];
                int known = known_at_source(order, k, link);
                bool lacks_fence = fence && !link->fence && engine_info(order, link->from)->is_synchronous;
                if (known > horizon || link == without || lacks_fence)
                    continue;
                int arrival = next_arrival(order, link, known);
                if (arrival <= horizon)
                    receive(order, k, link, arrival);
            }
        TW_EACH (passage, order->passages) {
            int known = known_at_source(order, k, passage);
            if (known <= horizon && !fence)
                receive(order, k, passage, next_arrival(order, passage, known));
        }
    }
}

static void index_links(tw_order *order) {
    for (int gap = 0; gap <= order->nodes.count; gap++)
        order->sent_in[gap].count = 0;
    for (int i = 0; i < order->links.count; i++)
        TW_PUSH(order->ir->context, order->sent_in[order->links.items[i].sent / TW_PHASE_COUNT], i);
}

static knowledge follow(const tw_order *order, const demand *d, const tw_link *without) {
    knowledge k = ignorance();
    k.done[d->from] = d->after;
    if (engine_info(order, d->from)->is_ordered)
        k.start[d->from] = d->after;
    if (d->is_public)
        tell_stream(order, &k, d->from, d->after);
    for (int engine = 0; (d->have_done | d->will_wait) >> engine; engine++) {
        if (d->have_done >> engine & 1)
            k.done[engine] = d->after;
        if (d->will_wait >> engine & 1)
            k.start[engine] = d->after;
    }
    spread(order, &k, d->before, d->fence, without,
           d->is_only_question ? &(d->in_registers ? k.done : k.start)[d->to] : NULL);
    return k;
}

static unsigned engines_by(const int *times, int time) {
    unsigned engines = 0;
    for (int engine = 0; engine < TW_ENGINE_COUNT; engine++)
        engines |= (unsigned)(times[engine] <= time) << engine;
    return engines;
}

static bool is_met(const demand *d, const knowledge *k) {
    return (d->in_registers ? k->done : k->start)[d->to] <= d->before || engines_by(k->done, d->before) & d->can_tell;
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
    if (link.sent > link.received)
        tw_fail_as(order->ir->context, TW_ERROR_INTERNAL, order->nodes.items[0]->position,
                   "a wait would come before its signal");
    int runs = link.sent / tw_run_length(order) * tw_run_length(order);
    link.sent -= runs;
    link.received -= runs;
    tw_link_numbers *neighbours = &order->sent_in[link.sent / TW_PHASE_COUNT];
    TW_EACH (number, *neighbours) {
        tw_link *known = &order->links.items[*number];
        if (known->kind == link.kind && known->from == link.from && known->to == link.to && known->sent == link.sent &&
            known->received == link.received) {
            known->fence |= link.fence;
            return;
        }
    }
    TW_PUSH(order->ir->context, *neighbours, order->links.count);
    TW_PUSH(order->ir->context, order->links, link);
}

/* When a stream that must pass on the end of a group can wait for it without idling the engine: just after it has
 * given the engine its next task, if that comes in time. */
static int relay_time(const tw_order *order, const demand *d) {
    int count = order->nodes.count, gap = d->after / TW_PHASE_COUNT;
    for (int next = gap; next <= gap + count; next++) {
        int node = next % (count + 1), time = tw_time(next + 1, TW_AT_AWAIT), later = NEVER;
        const tw_stmt *task = node < count ? order->nodes.items[node] : NULL;
        if (!task || task->engine != d->from || time >= d->before)
            continue;
        /* ptxas cannot follow a product round the loop to an await of its own behind another. That one's will do. */
        TW_EACH (link, order->links) {
            int arrival = next_arrival(order, link, time - (link->received - link->sent));
            if (link->kind == TW_LINK_AWAIT && link->from == d->from && arrival < d->before)
                later = (int)tw_smaller(later, arrival);
        }
        return task->op == TW_GEMM && next > count && node != gap - 1 && later != NEVER ? later : time;
    }
    return at_phase(d->after, TW_AT_AWAIT);
}

static void meet(tw_order *order, demand d) {
    d.is_only_question = true;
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

static bool touches(const tw_order *order, int node, tw_engine engine, const tw_buffer *buffer) {
    TW_EACH (access, order->accesses[node])
        if (access->engine == engine && access->region.buffer == buffer)
            return true;
    return false;
}

/* Follows the author's flags in a node as far as the first access that a dependence leads to. */
static void pass_into(const tw_order *order, int node, const tw_dependence *d, tw_hearsay *news) {
    TW_EACH (body, order->inner)
        for (int i = 0; (*body)->owner == node && i < (*body)->nodes.count; i++) {
            if (touches(*body, i, d->to_engine, d->to_buffer)) {
                pass_into(*body, i, d, news);
                return;
            }
            tw_pass_on(order->chip, news, (*body)->nodes.items[i]);
        }
}

/* Whether the author's flags could order the two. Between two runs of a branch lies text that this block cannot see. */
static bool has_flags_between(const tw_order *order, const tw_dependence *d) {
    tw_hearsay news = tw_known_to(d->from_engine);
    int count = order->nodes.count, wraps = d->distance > 0;
    for (int node = d->from; node <= d->to + wraps * count; node++) {
        if (node == count && order->loop_beyond)
            tw_pass_on(order->chip, &news, order->loop_beyond);
        if (node < d->to + wraps * count)
            tw_pass_on(order->chip, &news, order->nodes.items[node % count]);
    }
    pass_into(order, d->to, d, &news);
    return news.know >> d->to_engine & 1;
}

static bool is_left_to_author(const tw_order *order, const tw_dependence *d) {
    if (d->buffer->space == TW_GLOBAL || !same_stream(order, d->from_engine, d->to_engine))
        return !same_stream(order, d->from_engine, d->to_engine);
    return d->buffer == d->to_buffer && d->from_engine != d->to_engine &&
           !engine_info(order, d->from_engine)->is_synchronous && !engine_info(order, d->to_engine)->is_synchronous &&
           has_flags_between(order, d);
}

/* Products that are told which is the last hand their sums to a copy, and get them back, by themselves. */
static bool passes_by_units(const tw_order *order, const tw_dependence *d) {
    for (int side = 0; side < 2 && d->buffer == d->to_buffer && d->from_engine != d->to_engine; side++)
        TW_EACH (access, order->accesses[side ? d->to : d->from])
            if (access->stmt->op == TW_GEMM && access->stmt->arg_count > 1 &&
                access->stmt->regions[0].buffer == d->buffer)
                return true;
    return false;
}

/* Whatever the target's engine does, it does after the source. */
static bool is_ordered_anyway(const tw_order *order, const tw_dependence *d) {
    int ordered_bytes = d->from_engine == d->to_engine ? engine_info(order, d->to_engine)->ordered_bytes : 0;
    return d->buffer->space == TW_LOCAL || d->from_engine == TW_CONTROL || d->to_engine == TW_CONTROL ||
           (ordered_bytes && tw_version_bytes(d->buffer) >= ordered_bytes) ||
           (d->buffer->space == TW_FRAGMENT &&
            (d->from_engine == d->to_engine || engine_info(order, d->from_engine)->is_synchronous));
}

static bool needs_sync(const tw_order *order, const tw_dependence *d) {
    return !is_ordered_anyway(order, d) && !(d->buffer->hand_ordered && is_left_to_author(order, d)) &&
           !passes_by_units(order, d);
}

static bool is_block(const tw_order *order, int node) {
    const tw_stmt *stmt = order->nodes.items[node];
    return tw_ops[stmt->op].bodies && !tw_is_task(stmt);
}

/* Who knows, once a node is over, of all that the demand's source did to a buffer inside it. */
static void look_into_source(const tw_order *order, int node, const tw_buffer *buffer, demand *d) {
    d->have_done = d->will_wait = is_block(order, node) ? ~0u >> 1 : 0;
    TW_EACH (body, order->inner) {
        const tw_order *inner = *body;
        for (int i = 0; inner->owner == node && i < inner->nodes.count; i++) {
            if (!touches(inner, i, d->from, buffer))
                continue;
            demand rest = {d->from, d->to, tw_time(i + 1, TW_AT_SIGNAL), tw_run_length(inner) - 1};
            look_into_source(inner, i, buffer, &rest);
            knowledge k = follow(inner, &rest, NULL);
            d->have_done &= engines_by(k.done, rest.before);
            d->will_wait &= engines_by(k.start, rest.before);
        }
    }
}

/* The engines whose earlier work a node itself waits for, before `target` touches a buffer inside it. */
static unsigned look_into_target(const tw_order *order, int node, const tw_buffer *buffer, tw_engine target) {
    unsigned engines = is_block(order, node) ? ~0u : 0;
    TW_EACH (body, order->inner) {
        const tw_order *inner = *body;
        for (int i = 0; inner->owner == node && i < inner->nodes.count; i++) {
            if (!touches(inner, i, target, buffer))
                continue;
            demand d = {.to = target, .before = tw_time(i, TW_AT_NODE)};
            unsigned senders = d.can_tell = look_into_target(inner, i, buffer, target);
            TW_EACH (link, inner->links)
                senders |= 1u << link->from;
            engines &= senders;
            for (d.from = 0; d.from < TW_ENGINE_COUNT; d.from++) {
                if (!(engines >> d.from & 1))
                    continue;
                knowledge k = follow(inner, &d, NULL);
                engines &= ~((unsigned)!is_met(&d, &k) << d.from);
            }
            if (tw_is_task(inner->nodes.items[i]))
                break;
        }
    }
    return engines;
}

static bool always_runs(const tw_order *order, int node) {
    const tw_stmt *loop = order->nodes.items[node];
    return loop->op == TW_FOR && !loop->guard &&
           tw_prove(order->ir, tw_binary(order->ir, TW_LT, loop->args[0], loop->args[1]));
}

static void find_passages(tw_order *order, const tw_order *inner) {
    if (!always_runs(order, inner->owner))
        return;
    for (tw_engine from = TW_CONTROL + 1; from < TW_ENGINE_COUNT; from++) {
        if (!engine_info(order, from)->exists || tw_role_of(order->chip, from)->is_simt)
            continue;
        demand d = {from, .before = tw_run_length(inner) - 1};
        knowledge k = follow(inner, &d, NULL);
        for (tw_engine to = TW_CONTROL + 1; to < TW_ENGINE_COUNT; to++)
            if (k.start[to] <= d.before && !(to == from && engine_info(order, from)->is_ordered))
                TW_PUSH(order->ir->context, order->passages,
                        (tw_link){TW_LINK_BARRIER, from, to, tw_time(inner->owner, TW_AT_NODE),
                                  tw_time(inner->owner + 1, TW_AT_SIGNAL)});
    }
}

static demand demand_of(const tw_order *order, const tw_dependence *d) {
    bool in_registers = d->buffer->space == TW_FRAGMENT;
    demand result = {d->from_engine,
                     in_registers ? tw_role_of(order->chip, d->to_engine)->scalar : d->to_engine,
                     .after = tw_time(d->from + 1, TW_AT_SIGNAL),
                     .before = tw_time(d->to, TW_AT_NODE) + d->distance * tw_run_length(order),
                     .in_registers = in_registers,
                     .fence = !in_registers && (d->from_mode & TW_WRITES) &&
                              engine_info(order, d->to_engine)->needs_fence &&
                              !engine_info(order, d->from_engine)->needs_fence};
    if (tw_role_of(order->chip, d->from_engine)->is_simt)
        return result;
    /* An event saved through a node that may not run is of no use to other demands, and they would add a barrier. */
    if (d->from_engine == d->to_engine || always_runs(order, d->from))
        look_into_source(order, d->from, d->buffer, &result);
    if (!d->is_assumed && (d->from_engine == d->to_engine || always_runs(order, d->to)))
        result.can_tell = look_into_target(order, d->to, d->to_buffer, d->to_engine);
    return result;
}

/* How many of a loop's first runs leave a statement out, as they do a later stage of a pipeline. */
static int idle_runs(tw_ir *ir, const tw_stmt *loop, const tw_stmt *stmt) {
    int runs = 0;
    for (; stmt->guard && runs < MOST_SLOTS; runs++) {
        tw_expr *guard = tw_substitute(ir, stmt->guard, loop->vars[0], tw_plus(ir, loop->args[0], runs));
        if (!tw_prove(ir, tw_unary(ir, TW_NOT, guard)))
            break;
    }
    return runs;
}

/* Groups finish in order, so one from before a loop needs no wait if each use follows a wait for one of the loop's. */
static bool is_awaited_inside(const tw_order *order, const tw_dependence *d) {
    const tw_stmt *loop = order->nodes.items[d->to];
    if (engine_info(order, d->from_engine)->completion != TW_BY_GROUP || loop->op != TW_FOR || d->from >= d->to)
        return false;
    const tw_order *inner = NULL;
    TW_EACH (body, order->inner)
        inner = (*body)->owner == d->to ? *body : inner;
    int first = 0;
    while (inner && first < inner->nodes.count && inner->nodes.items[first]->engine != d->from_engine)
        first++;
    if (!inner || first == inner->nodes.count)
        return false;
    for (int i = 0; i < inner->nodes.count; i++) {
        if (!touches(inner, i, d->to_engine, d->to_buffer))
            continue;
        demand use = demand_of(order, d);
        use.after = tw_time(first + 1, TW_AT_SIGNAL);
        use.before = tw_time(i, TW_AT_NODE) + idle_runs(order->ir, loop, inner->nodes.items[i]) * tw_run_length(inner);
        knowledge k = follow(inner, &use, NULL);
        if (!is_met(&use, &k))
            return false;
    }
    return true;
}

/* A transfer signals once, to the first task that needs it. From then on that task's stream speaks for it. */
static void attach_transfers(tw_order *order, demands all) {
    tw_engine listener = order->chip->roles[0].scalar;
    bool has_any = false;
    for (tw_engine engine = TW_CONTROL + 1; engine < TW_ENGINE_COUNT; engine++)
        has_any |= engine_info(order, engine)->completion == TW_BY_TRANSFER;
    for (int node = 0; has_any && node < order->nodes.count; node++) {
        int after = tw_time(node + 1, TW_AT_SIGNAL), known = NEVER;
        tw_engine engine = order->nodes.items[node]->engine;
        if (engine_info(order, engine)->completion == TW_BY_TRANSFER) {
            known = tw_time(order->nodes.count, TW_AT_WAIT);
            TW_EACH (d, all) {
                /* News for another stream must come in time to be relayed. */
                tw_phase phase = same_stream(order, d->to, listener) ? TW_AT_WAIT : TW_AT_AWAIT;
                if (d->after == after && d->from == engine)
                    known = (int)tw_smaller(known, at_phase(d->before, phase));
            }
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

static bool are_twins(const demand *a, const demand *b, int length) {
    return a->before % length == b->before % length && a->from == b->from && a->to == b->to &&
           a->in_registers == b->in_registers && a->fence == b->fence && a->is_public == b->is_public &&
           a->have_done == b->have_done && a->will_wait == b->will_wait && a->can_tell == b->can_tell;
}

/* Of the demands on one task from one engine, only the latest matters. */
static demands latest_of(const tw_order *order, demands all) {
    tw_context *context = order->ir->context;
    int length = tw_run_length(order);
    tw_link_numbers *ending_in = TW_NEW_ARRAY(context, tw_link_numbers, order->nodes.count + 1);
    demands kept = {0};
    TW_EACH (d, all) {
        tw_link_numbers *neighbours = &ending_in[d->before % length / TW_PHASE_COUNT];
        demand *twin = NULL;
        TW_EACH (number, *neighbours)
            twin = are_twins(&kept.items[*number], d, length) ? &kept.items[*number] : twin;
        if (!twin) {
            TW_PUSH(context, *neighbours, kept.count);
            TW_PUSH(context, kept, *d);
        } else if (d->before - d->after < twin->before - twin->after) {
            *twin = *d;
        }
    }
    return kept;
}

static bool is_demanding(const tw_order *order, const tw_dependence *d) {
    return needs_sync(order, d) && (d->is_assumed || !is_awaited_inside(order, d));
}

/* Not if the target waits inside itself, as it may not run. A transfer is not waited for on a guess, as that would hold
 * up its producer; a kernel has few. */
static bool is_final(const tw_dependence *d, void *order) {
    if (d->is_assumed && engine_info(order, d->from_engine)->completion == TW_BY_TRANSFER)
        return false;
    return is_ordered_anyway(order, d) || (is_demanding(order, d) && !demand_of(order, d).can_tell);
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

static void order_body(tw_order *order, const tw_scope *scope, tw_stmt **body, tw_dependences *dependences) {
    if (!*body)
        return;
    tw_order *inner = tw_order_block(order->ir, order->chip, scope, body);
    inner->owner = order->nodes.count;
    TW_PUSH(order->ir->context, order->inner, inner);
    TW_EACH (d, inner->passed_out) {
        d->from = d->to = inner->owner;
        TW_PUSH(order->ir->context, *dependences, *d);
    }
}

/* To its author, a signal to another stream vouches for all the earlier accesses of its own, not for one engine's. One
 * that follows loads only frees what they read. */
static void precede_signal(const tw_order *order, int signal, tw_dependences *dependences) {
    tw_engine from = (tw_engine)order->nodes.items[signal]->sync.from;
    if (same_stream(order, from, (tw_engine)order->nodes.items[signal]->sync.to) ||
        engine_info(order, from)->is_synchronous || from == tw_route_engine(order->chip, TW_GLOBAL, TW_UB) ||
        from == tw_route_engine(order->chip, TW_GLOBAL, TW_L1))
        return;
    for (int node = 0; node < signal; node++)
        TW_EACH (access, order->accesses[node]) {
            const tw_buffer *buffer = access->region.buffer;
            const tw_stmt *copy = access->stmt;
            tw_dependence d = {node, signal, 0, access->engine, from, access->mode, buffer, buffer, order->depth};
            if (buffer->space == TW_GLOBAL && buffer->hand_ordered && copy->op == TW_COPY && access->engine != from &&
                same_stream(order, access->engine, from) &&
                !(copy->regions[access->mode == TW_WRITES].buffer->hand_ordered && has_flags_between(order, &d)))
                TW_PUSH(order->ir->context, *dependences, d);
        }
}

/* Lists the nodes, orders the blocks inside them, and returns the dependences of this block and those further out. */
static tw_dependences survey(tw_order *order, const tw_scope *scope) {
    tw_ir *ir = order->ir;
    tw_dependences dependences = {0};
    TW_EACH_STMT (stmt, *order->block) {
        if (!tw_is_task(stmt)) {
            tw_scope inner = tw_inner_scope(scope, stmt);
            order_body(order, &inner, &stmt->body, &dependences);
            order_body(order, &inner, &stmt->otherwise, &dependences);
        }
        if (stmt->op == TW_BARRIER && stmt->engine != TW_CONTROL && !tw_role_of(order->chip, stmt->engine)->is_simt) {
            tw_link_kind kind = engine_info(order, stmt->engine)->is_ordered ? TW_LINK_DRAIN : TW_LINK_BARRIER;
            int time = tw_time(order->nodes.count, TW_AT_NODE);
            TW_PUSH(ir->context, order->passages, (tw_link){kind, stmt->engine, stmt->engine, time, time});
        }
        TW_PUSH(ir->context, order->nodes, stmt);
    }
    order->sent_in = TW_NEW_ARRAY(ir->context, tw_link_numbers, order->nodes.count + 1);
    order->accesses = TW_NEW_ARRAY(ir->context, tw_accesses, order->nodes.count);
    for (int node = 0; node < order->nodes.count; node++) {
        order->accesses[node] = tw_accesses_of(ir, order->nodes.items[node]);
        if (order->nodes.items[node]->op == TW_SIGNAL)
            precede_signal(order, node, &dependences);
    }
    TW_EACH (inner, order->inner)
        find_passages(order, *inner);
    tw_dependences own = tw_nearest_dependences(ir, scope, order->nodes.items, order->nodes.count, is_final, order);
    TW_EACH (d, own)
        TW_PUSH(ir->context, dependences, *d);
    return dependences;
}

tw_order *tw_order_block(tw_ir *ir, const tw_chip *chip, const tw_scope *scope, tw_stmt **block) {
    tw_order *order = TW_NEW(ir->context, tw_order);
    *order = (tw_order){ir, chip, block, scope->depth, scope->repeats};
    const tw_scope *looped = scope;
    while (looped->owner && !tw_is_loop(looped->owner))
        looped = looped->outer;
    order->loop_beyond = looped == scope ? NULL : looped->owner;
    tw_dependences dependences = survey(order, scope);
    demands all = {0};
    for (int node = 0; node < order->nodes.count; node++) {
        const tw_stmt *wait = order->nodes.items[node];
        if (wait->op == TW_WAIT && tw_has_any_id(wait))
            TW_PUSH(ir->context, all,
                    (demand){(tw_engine)wait->sync.from, (tw_engine)wait->sync.to, tw_time(node, TW_AT_SIGNAL),
                             tw_time(node, TW_AT_NODE)});
    }
    TW_EACH (d, dependences) {
        if (d->depth < order->depth)
            TW_PUSH(ir->context, order->passed_out, *d);
        else if (is_demanding(order, d))
            TW_PUSH(ir->context, all, demand_of(order, d));
    }
    attach_transfers(order, all);
    all = latest_of(order, all);

    ranked *queue = TW_NEW_ARRAY(ir->context, ranked, all.count);
    for (int i = 0; i < all.count; i++)
        queue[i] = (ranked){rank_of(order, &all.items[i]) << 24 | i, all.items[i]};
    qsort(queue, (size_t)all.count, sizeof *queue, by_key);
    for (int i = 0; i < all.count; i++)
        meet(order, queue[i].demand);
    tw_drop_implied_links(order);
    return order;
}

void tw_drop_implied_links(tw_order *order) {
    index_links(order);
    for (int i = order->links.count - 1; i >= 0; i--)
        if (is_implied(order, &order->links.items[i])) {
            order->links.items[i] = order->links.items[--order->links.count];
            index_links(order);
        }
}

/* How many signals can be sent before the sender learns that the first was received; 0 if more than `most`. */
static int count_slots(const tw_order *order, const tw_link *event, int most) {
    int length = tw_run_length(order);
    knowledge k = ignorance();
    if (tw_role_of(order->chip, event->to)->is_simt)
        k.done[event->to] = event->received;
    else
        receive(order, &k, event, event->received);
    spread(order, &k, event->sent + most * length, false, NULL, &k.start[event->from]);
    int known = k.start[event->from];
    return known == NEVER ? 0 : (int)tw_larger(tw_ceil_quotient(known - event->sent, length), 1);
}

void tw_bound_events(tw_order *order) {
    int length = tw_run_length(order);
    index_links(order);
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
