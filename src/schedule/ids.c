/* An event keeps its ids for the whole kernel. While a pool of ids is overdrawn, one of its events is made stronger,
 * which keeps every dependence covered: two are merged into one, or a ring is shortened, or as a last resort the event
 * becomes a full stop that needs no id of its own. Outer blocks give way first, as they run least often. */
#include "schedule/ids.h"

#include "base/integer.h"

enum { MOST_CHOSEN = 48, HANDSHAKE_IDS = 2 };

/* The events that draw on the same ids. */
typedef struct {
    const tw_chip *chip;
    const tw_event_info *info;
    tw_engine from, to;
    int first_free; /* the ids before it may be the author's */
} pool;

static bool draws_on(const pool *p, const tw_link *link, bool either_way) {
    if (link->kind != TW_LINK_EVENT || tw_events_between(p->chip, link->from, link->to) != p->info)
        return false;
    return p->info->kind != TW_EVENT_BIT || (link->from == p->from && link->to == p->to) ||
           (either_way && link->from == p->to && link->to == p->from);
}

static bool skip_taken_ids(tw_stmt *stmt, void *data) {
    pool *p = data;
    if (stmt->op != TW_SIGNAL)
        return true;
    tw_link link = {TW_LINK_EVENT, (tw_engine)stmt->sync.from, (tw_engine)stmt->sync.to};
    if (draws_on(p, &link, false))
        p->first_free = (int)tw_larger(p->first_free, tw_smaller(tw_bounds(stmt->args[0]).max, p->info->ids - 1) + 1);
    return true;
}

int tw_ids_of(const tw_chip *chip, const tw_link *event) {
    return tw_events_between(chip, event->from, event->to)->kind == TW_EVENT_COUNTER ? 1 : event->slots;
}

/* Returns how many ids are lacking. */
static int try_to_number(const pool *p, tw_orders orders) {
    int next = p->first_free, reserved = 0;
    TW_EACH (order, orders)
        TW_EACH (link, (*order)->links) {
            if (link->kind == TW_LINK_HANDSHAKE && p->info == &p->chip->between_streams)
                reserved = HANDSHAKE_IDS;
            if (draws_on(p, link, false)) {
                link->first_id = next;
                next += tw_ids_of(p->chip, link);
            }
        }
    return next + reserved - p->info->ids;
}

static bool is_movable(const pool *p, const tw_link *link) {
    return p->chip->engines[link->from].completion != TW_BY_TRANSFER;
}

/* The pair that leaves the longest time between signal and wait. */
static bool merge(const pool *p, tw_order *order) {
    tw_link *kept = NULL, *dropped = NULL;
    int best = 0;
    TW_EACH (a, order->links)
        for (tw_link *b = draws_on(p, a, false) && is_movable(p, a) ? order->links.items : NULL;
             b && b < order->links.items + order->links.count; b++) {
            if (a == b || b->kind != a->kind || b->from != a->from || b->to != a->to)
                continue;
            int slack = (a->received < b->received ? a->received : b->received) - a->sent;
            if (a->sent >= b->sent && slack > best) {
                best = slack;
                kept = a;
                dropped = b;
            }
        }
    if (!kept)
        return false;
    kept->received = kept->sent + best;
    kept->fence |= dropped->fence;
    *dropped = order->links.items[--order->links.count];
    return true;
}

static bool shorten(const pool *p, tw_order *order) {
    tw_link *longest = NULL;
    TW_EACH (link, order->links)
        if (draws_on(p, link, true) && is_movable(p, link) && tw_link_distance(order, link) > 1 &&
            (!longest || link->received > longest->received))
            longest = link;
    if (!longest || p->info->kind == TW_EVENT_COUNTER)
        return false;
    longest->received -= tw_run_length(order);
    return true;
}

static bool stop_fully(const pool *p, tw_order *order) {
    TW_EACH (link, order->links) {
        if (!draws_on(p, link, false) || p->info->kind == TW_EVENT_PHASE)
            continue;
        int here = link->received % tw_run_length(order);
        tw_engine scalar = tw_role_of(p->chip, link->from)->scalar;
        *link = p->info == &p->chip->within_stream ? (tw_link){TW_LINK_DRAIN, scalar, scalar, here, here}
                                                   : (tw_link){TW_LINK_HANDSHAKE, link->from, link->to, here, here};
        return true;
    }
    return false;
}

/* `orders` has outer blocks before inner ones. */
static bool give_way(const pool *p, tw_orders orders) {
    static bool (*const remedies[])(const pool *, tw_order *) = {merge, shorten, stop_fully};
    for (int i = 0; i < TW_COUNT(remedies); i++)
        TW_EACH (order, orders)
            if (remedies[i](p, *order)) {
                tw_bound_events(*order);
                return true;
            }
    return false;
}

/* Choosing each remedy with care takes too long where hundreds of ids are lacking. */
static void thin_out(const pool *p, tw_orders orders) {
    int surplus = try_to_number(p, orders) - MOST_CHOSEN;
    TW_EACH (order, orders) {
        int before = surplus;
        while (surplus > 0 && stop_fully(p, *order))
            surplus--;
        if (surplus < before)
            tw_bound_events(*order);
    }
}

/* Whether everything fitted as it was. */
static bool number_all(const tw_chip *chip, tw_orders orders) {
    bool fitted = true, is_numbered[TW_ENGINE_COUNT][TW_ENGINE_COUNT] = {{false}};
    TW_EACH (order, orders)
        for (int i = 0; i < (*order)->links.count; i++) {
            tw_link link = (*order)->links.items[i];
            if (link.kind != TW_LINK_EVENT || is_numbered[link.from][link.to])
                continue;
            is_numbered[link.from][link.to] = true;
            pool p = {chip, tw_events_between(chip, link.from, link.to), link.from, link.to};
            tw_walk((*order)->ir->body, skip_taken_ids, &p);
            thin_out(&p, orders);
            for (; try_to_number(&p, orders) > 0; fitted = false)
                if (!give_way(&p, orders))
                    tw_fail((*order)->ir->context, (*order)->nodes.items[0]->position,
                            "the kernel needs more than the %d events that %s has\tuse fewer copies or stages",
                            p.info->ids, chip->name);
        }
    return fitted;
}

void tw_allocate_ids(const tw_chip *chip, tw_orders orders) {
    TW_EACH (order, orders)
        tw_bound_events(*order);
    while (!number_all(chip, orders))
        ;
}
