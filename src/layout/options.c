/* The spreads that a node may take. On its own it cuts one axis into vectors, gives that axis some of the threads and
 * the other axes the rest, and replicates over any that remain. Following a fragment, it takes the fragment's digits,
 * and may put the fragment's replicas to work on the axes that the fragment lacks. */
#include "layout/graph.h"

#include "base/integer.h"

static tw_spread want_of(tw_graph *graph, const tw_node *node, tw_spread spread, const tw_bond *bond) {
    tw_spread want = NULL;
    TW_EACH (touch, bond->touches) {
        tw_layout projected;
        bool is_shared = false;
        if (bond->is_dynamic || !tw_project(spread, &touch->subscripts, &projected, &is_shared))
            return NULL;
        /* Iterations that write one element from different threads would each change only their own copy. */
        if (is_shared && (touch->mode & TW_WRITES) && node->stmt->op == TW_PARALLEL)
            return NULL;
        tw_spread own = tw_spread_of(graph, &projected);
        if (want && own != want)
            return NULL;
        want = own;
    }
    tw_layout layout = *want;
    const int64_t *shape = tw_whole(graph->ir, bond->fragment).extent;
    return tw_add_slots(graph->ir, &layout, bond->fragment->rank, shape, false) ? want : NULL;
}

tw_option *tw_option_of(tw_graph *graph, tw_node *node, const tw_layout *threads) {
    tw_spread spread = tw_spread_of(graph, threads);
    TW_EACH (known, node->known)
        if ((*known)->spread == spread)
            return (tw_option *)*known;
    tw_context *context = graph->ir->context;
    tw_option *option = TW_NEW(context, tw_option);
    *option = (tw_option){spread, .wants = TW_NEW_ARRAY(context, tw_spread, node->bonds.count)};
    TW_PUSH(context, node->known, option);
    tw_layout layout = *spread;
    graph->ir->here = node->stmt->position;
    if (!tw_add_slots(graph->ir, &layout, node->rank, node->extents, false))
        return option;
    for (int i = 0; i < node->bonds.count; i++) {
        option->wants[i] = want_of(graph, node, spread, &node->bonds.items[i]);
        if (!option->wants[i] && node->stmt->op != TW_PARALLEL)
            return option;
    }
    option->layout = tw_layout_finish(graph->ir, &layout);
    option->cycles = tw_own_cycles(graph, node, option->layout);
    return option;
}

static void offer(tw_graph *graph, tw_node *node, const tw_layout *threads, tw_options_list *options) {
    const tw_option *option = tw_option_of(graph, node, threads);
    TW_EACH (known, *options)
        if (*known == option)
            return;
    if (option->layout)
        TW_PUSH(graph->ir->context, *options, option);
}

/* The widest access along an axis; 0 if memory never runs that way, aligned or not. */
static int64_t widest_vector(tw_graph *graph, const tw_node *node, int axis) {
    int64_t widest = 0;
    TW_EACH (touch, node->traffic) {
        const tw_buffer *buffer = touch->subscripts.buffer;
        const tw_layout *memory = tw_is_tile_memory(buffer) ? tw_tilings_of(graph, buffer)->items[0] : NULL;
        TW_EACH (term, touch->subscripts.terms)
            if (term->loop_axis == axis &&
                (memory ? term->axis == buffer->rank - 1 : tw_is_constant(buffer->strides[term->axis], 1)))
                widest = tw_larger(widest, tw_vector_width(&touch->subscripts, memory, axis));
    }
    while (widest > 1 && widest >= 2 * node->extents[axis])
        widest /= 2;
    return widest;
}

typedef struct {
    tw_graph *graph;
    tw_node *node;
    int64_t widest[TW_MAX_RANK];
    int first_axis;
} dealer;

static void add_threads(tw_ir *ir, tw_layout *layout, int axis, int64_t count, int64_t weight) {
    tw_layout_add(ir, layout, (tw_digit){axis, TW_IN_THREAD, count, weight, tw_layout_size(layout, TW_IN_THREAD)});
}

/* Deals the threads that are left to the axes from `axis` down. */
static void deal_rest(const dealer *d, const tw_layout *so_far, int axis) {
    tw_graph *graph = d->graph;
    int64_t left = graph->threads / tw_layout_size(so_far, TW_IN_THREAD);
    while (axis >= 0 && (axis == d->first_axis || d->node->extents[axis] == 1))
        axis--;
    tw_layout layout = *so_far;
    if (axis < 0 || left == 1) {
        add_threads(graph->ir, &layout, TW_REPLICA, left, 1);
        offer(graph, d->node, &layout, &d->node->own);
        return;
    }
    for (int64_t vector = tw_larger(d->widest[axis], 1);; vector = 1) {
        int64_t steps = tw_ceil_quotient(d->node->extents[axis], vector);
        int64_t counts[] = {tw_smaller(left, steps), tw_gcd(left, steps)};
        for (int i = 0; i < 1 + (counts[0] != counts[1]); i++) {
            layout = *so_far;
            add_threads(graph->ir, &layout, axis, counts[i], vector);
            deal_rest(d, &layout, axis - 1);
        }
        if (vector == 1)
            return;
    }
}

static void deal_first(const dealer *d, int64_t vector) {
    int64_t threads = d->graph->threads, steps = tw_ceil_quotient(d->node->extents[d->first_axis], vector);
    for (int64_t count = tw_smaller(threads, 2 * steps - 1); count >= 1; count--) {
        bool fills_threads = threads % count == 0, fills_axis = count == steps || 2 * count == steps;
        if (!fills_threads && !fills_axis)
            continue;
        tw_layout layout = {0};
        add_threads(d->graph->ir, &layout, d->first_axis, count, vector);
        deal_rest(d, &layout, d->node->rank - 1);
    }
}

tw_options_list tw_own_options(tw_graph *graph, tw_node *node) {
    if (node->own.count)
        return node->own;
    dealer d = {graph, node};
    int last = node->rank - 1, wish = node->stmt->op == TW_PARALLEL ? node->stmt->parallel.vector : 0;
    for (int axis = 0; axis < node->rank; axis++)
        d.widest[axis] = widest_vector(graph, node, axis);
    for (d.first_axis = last; d.first_axis >= (wish ? last : 0); d.first_axis--)
        for (int64_t vector = wish ? wish : tw_larger(d.widest[d.first_axis], d.first_axis == last); vector;
             vector = wish ? 0 : vector / 2)
            deal_first(&d, vector);
    return node->own;
}

/* Turns replica digits, lowest first, into digits of the axes that have none. False if none could be. */
static bool employ_replicas(const tw_node *node, tw_layout *layout, unsigned free_axes, int first, int64_t vector) {
    bool any = false;
    for (int turn = -1; turn < node->rank; turn++) {
        int axis = turn < 0 ? first : node->rank - 1 - turn;
        if (!(free_axes >> axis & 1))
            continue;
        free_axes &= ~(1U << axis);
        int64_t weight = axis == first ? vector : 1;
        for (tw_digit *digit = layout->digits; digit < layout->digits + layout->count; digit++)
            if (digit->axis == TW_REPLICA && weight < node->extents[axis]) {
                digit->axis = axis;
                digit->weight = weight;
                weight *= digit->radix;
                any = true;
            }
    }
    return any;
}

void tw_add_following(tw_graph *graph, tw_node *node, const tw_bond *bond, tw_spread home, tw_options_list *options) {
    const tw_subscripts *subscripts = &bond->touches.items[0].subscripts;
    tw_layout lifted;
    if (!tw_lift(home, subscripts, &lifted))
        return;
    offer(graph, node, &lifted, options);
    unsigned free_axes = ~tw_axes_used(subscripts);
    for (int axis = node->rank - 1; axis >= 0; axis--) {
        int64_t vector = free_axes >> axis & 1 ? tw_larger(widest_vector(graph, node, axis), 1) : 0;
        for (; vector; vector /= 2) {
            tw_layout employed = lifted;
            if (employ_replicas(node, &employed, free_axes, axis, vector))
                offer(graph, node, &employed, options);
        }
    }
}
