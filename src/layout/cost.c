/* What a choice of layouts costs, in cycles of one multiprocessor. A block holds all its warps until the slowest thread
 * is done, so idle threads and replicas show as more slots for each of the others. */
#include "base/integer.h"
#include "layout/graph.h"

enum { BASE_REGISTERS = 24, MOST_WARPS = 64, MOST_PICKS = 256 };

static const double barrier_cycles = 40, shuffle_cycles = 4, shuffle_latency = 6, shared_cycles = 6, spill_cycles = 16;
/* With this many warps resident, a multiprocessor spends as long waiting as working. */
static const double waiting_warps = 6;

static double warps_per_scheduler(const tw_graph *graph) {
    return (double)tw_ceil_quotient(graph->threads, TW_WARP) / graph->compilation->chip->schedulers;
}

static int64_t slot_count(const tw_buffer *fragment, tw_spread spread) {
    int64_t slots = 1;
    for (int axis = 0; axis < fragment->rank; axis++) {
        int64_t span = 1;
        TW_EACH_DIGIT (digit, spread)
            if (digit->axis == axis)
                span = tw_larger(span, digit->weight * digit->radix);
        slots =
            tw_saturating_multiply(slots, tw_round_up(tw_extent(fragment, axis), span) / tw_layout_span(spread, axis));
    }
    return slots;
}

static double fold_cycles(const tw_graph *graph, const tw_stmt *fold, const tw_layout *layout) {
    double totals = (double)tw_layout_size(layout, TW_IN_OFFSET), parts = 1, bits = 0;
    tw_layout spread = *layout;
    tw_make_spread(&spread);
    TW_EACH_DIGIT (digit, layout)
        if (digit->axis == fold->fold.axis && digit->place == TW_IN_OFFSET &&
            (fold->op == TW_REDUCE || digit->weight == 1))
            totals /= (double)digit->radix;
    TW_EACH_DIGIT (digit, &spread) {
        bits += digit->axis == fold->fold.axis && tw_is_lane_bit(digit);
        parts *= digit->axis == fold->fold.axis && !tw_is_lane_bit(digit) ? (double)digit->radix : 1;
    }
    double each = totals * warps_per_scheduler(graph);
    return bits * (each * shuffle_cycles + shuffle_latency) +
           (parts > 1 ? barrier_cycles + each * (shared_cycles + 2 * parts) : 0);
}

double tw_own_cycles(tw_graph *graph, const tw_node *node, const tw_layout *layout) {
    double cycles = (double)tw_layout_size(layout, TW_IN_OFFSET) * node->operations * warps_per_scheduler(graph);
    if (node->stmt->op == TW_REDUCE || node->stmt->op == TW_SCAN)
        cycles += fold_cycles(graph, node->stmt, layout);
    tw_iteration_space space = {layout, node->rank, node->extents, graph->threads, graph->compilation->chip};
    TW_EACH (touch, node->traffic) {
        const tw_buffer *buffer = touch->subscripts.buffer;
        tw_shared_layouts tilings = tw_is_tile_memory(buffer) ? *tw_tilings_of(graph, buffer) : (tw_shared_layouts){1};
        double best = 0;
        for (int i = 0; i < tilings.count; i++) {
            double own = tw_access_cost(&space, &touch->subscripts, tilings.items[i], touch->mode);
            best = i == 0 || own < best ? own : best;
        }
        cycles += best * touch->repeats;
    }
    return cycles;
}

/* The moves that each thread makes, and whether they are shuffles; 0 if its warp cannot do it alone. */
static double exchange_moves(const tw_buffer *fragment, tw_spread from, tw_spread to) {
    tw_exchange exchange;
    if (!tw_plan_exchange(from, to, &exchange))
        return 0;
    int64_t moves = slot_count(fragment, to);
    TW_EACH_DIGIT (digit, &exchange.picked)
        moves = tw_saturating_multiply(moves, digit->radix);
    return moves > MOST_PICKS ? 0 : (double)moves * (exchange.shuffles ? shuffle_cycles : 1);
}

/* Infinite, in effect, if either way is impossible. */
static double exchange_cycles(const tw_graph *graph, const tw_bond *bond, tw_spread home, tw_spread want) {
    double in = bond->mode & TW_READS ? exchange_moves(bond->fragment, home, want) : 1;
    double out = bond->mode & TW_WRITES ? exchange_moves(bond->fragment, want, home) : 1;
    return in > 0 && out > 0 ? (in + out) * warps_per_scheduler(graph) : (double)TW_INFINITE;
}

/* Of the accesses that the node makes, or that fill its own registers, when the values are in shared memory. */
static double shared_access_cycles(const tw_graph *graph, const tw_node *node, const tw_option *option, int index) {
    const tw_bond *bond = &node->bonds.items[index];
    double accesses = 0;
    TW_EACH (touch, bond->touches) {
        double each = touch->repeats * (touch->mode == TW_UPDATES ? 2 : 1);
        TW_EACH_DIGIT (digit, option->layout)
            if (digit->place == TW_IN_OFFSET && (tw_axes_used(&touch->subscripts) >> digit->axis & 1))
                each *= (double)digit->radix;
        accesses += each;
    }
    return barrier_cycles + accesses * shared_cycles * warps_per_scheduler(graph);
}

static double staging_cycles(const tw_graph *graph, const tw_node *node, const tw_option *option, int index) {
    const tw_bond *bond = &node->bonds.items[index];
    double slots = (double)slot_count(bond->fragment, graph->homes[bond->fragment->id]);
    return (bond->mode == TW_UPDATES ? 2 : 1) * (barrier_cycles + slots * shared_cycles * warps_per_scheduler(graph)) +
           shared_access_cycles(graph, node, option, index);
}

static tw_route_kind cheapest_route(const tw_graph *graph, const tw_node *node, const tw_option *option, int index) {
    const tw_bond *bond = &node->bonds.items[index];
    tw_spread home = graph->homes[bond->fragment->id], want = option->wants[index];
    if (!home || home == want)
        return home ? TW_IN_PLACE : TW_FROM_SHARED;
    return want && exchange_cycles(graph, bond, home, want) < staging_cycles(graph, node, option, index)
               ? TW_BY_EXCHANGE
               : TW_BY_STAGING;
}

/* Whether only the first replica of a loop may run, so that it cannot fill the registers of the others. */
static bool runs_once(const tw_graph *graph, const tw_node *node, const tw_option *option) {
    if (node->stmt->op != TW_PARALLEL || tw_layout_span(option->spread, TW_REPLICA) == 1)
        return false;
    for (int i = 0; i < node->bonds.count; i++)
        if (node->bonds.items[i].mode == TW_UPDATES && cheapest_route(graph, node, option, i) >= TW_BY_STAGING)
            return true;
    return node->is_unrepeatable;
}

tw_route_kind tw_route_of(const tw_graph *graph, const tw_node *node, const tw_option *option, int bond) {
    tw_route_kind route = cheapest_route(graph, node, option, bond);
    bool writes_registers = route < TW_BY_STAGING && (node->bonds.items[bond].mode & TW_WRITES);
    return writes_registers && runs_once(graph, node, option) ? TW_BY_STAGING : route;
}

double tw_route_cycles(const tw_graph *graph, const tw_node *node, const tw_option *option, int index) {
    const tw_bond *bond = &node->bonds.items[index];
    switch (tw_route_of(graph, node, option, index)) {
    case TW_IN_PLACE: return 0;
    case TW_BY_EXCHANGE: return exchange_cycles(graph, bond, graph->homes[bond->fragment->id], option->wants[index]);
    case TW_BY_STAGING: return staging_cycles(graph, node, option, index);
    default: return shared_access_cycles(graph, node, option, index);
    }
}

typedef struct {
    double registers, shared_bytes;
} footprint;

/* Adds a fragment at its first node, or takes it away after its last. */
static void account(const tw_graph *graph, footprint *now, const tw_buffer *fragment, double sign) {
    tw_spread home = graph->homes[fragment->id];
    if (home)
        now->registers += sign * (double)slot_count(fragment, home) * tw_bytes(fragment->dtype) / 4;
    else
        now->shared_bytes += sign * (double)tw_element_count(fragment) * tw_bytes(fragment->dtype);
}

static footprint peak_footprint(const tw_graph *graph, tw_node *const *nodes, int count) {
    footprint now = {0}, peak = {0};
    for (int i = 0; i < count; i++) {
        double staged = 0;
        for (int b = 0; b < nodes[i]->bonds.count; b++) {
            const tw_bond *bond = &nodes[i]->bonds.items[b];
            if (bond->is_first)
                account(graph, &now, bond->fragment, 1);
            if (tw_route_of(graph, nodes[i], nodes[i]->choice, b) == TW_BY_STAGING)
                staged += (double)tw_element_count(bond->fragment) * tw_bytes(bond->fragment->dtype);
        }
        peak.registers = now.registers > peak.registers ? now.registers : peak.registers;
        staged += now.shared_bytes;
        peak.shared_bytes = staged > peak.shared_bytes ? staged : peak.shared_bytes;
        TW_EACH (bond, nodes[i]->bonds)
            if (bond->is_last)
                account(graph, &now, bond->fragment, -1);
    }
    return peak;
}

double tw_group_cycles(tw_graph *graph, tw_node *const *nodes, int count) {
    double cycles = 0, runs = 0;
    for (int i = 0; i < count; i++) {
        double own = nodes[i]->choice->cycles;
        for (int bond = 0; bond < nodes[i]->bonds.count; bond++)
            own += tw_route_cycles(graph, nodes[i], nodes[i]->choice, bond);
        cycles += own * nodes[i]->runs;
        runs += nodes[i]->runs;
    }
    const tw_chip *chip = graph->compilation->chip;
    footprint peak = peak_footprint(graph, nodes, count);
    double threads = (double)tw_round_up(graph->threads, TW_WARP), registers = BASE_REGISTERS + peak.registers;
    double spilled = registers - tw_register_limit(chip, graph->threads, 1);
    if (spilled > 0)
        cycles += spilled * spill_cycles * warps_per_scheduler(graph) * runs;
    /* Not rounded down to whole blocks: the estimate of registers is too rough to trust at a step. */
    double capacity = (double)chip->memories[TW_SHARED].capacity;
    double shared_bytes = peak.shared_bytes + (double)graph->shared_bytes + 1;
    double blocks = chip->schedulers * chip->scheduler_registers * TW_WARP / (registers * threads);
    blocks = blocks < capacity / shared_bytes ? blocks : capacity / shared_bytes;
    double warps = (blocks < 1 ? 1 : blocks) * threads / TW_WARP;
    if (peak.shared_bytes > 0 && shared_bytes > capacity)
        cycles *= 1000 * shared_bytes / capacity;
    /* The last term breaks ties towards the least replication. */
    return cycles * (1 + waiting_warps / (warps < MOST_WARPS ? warps : MOST_WARPS)) + peak.registers / 16;
}
