/* See passes.h, and graph.h for the terms. Each connected group is searched alone. A trial fixes one option of a root
 * node and completes the group greedily: the heaviest node that touches a settled fragment takes its cheapest option,
 * and settles the homes of its other fragments. Roots are the products, or else the heaviest loops of each shape. If
 * the best trial still converts, each fragment concerned is tried in every thread, and in shared memory. */
#include "base/integer.h"
#include "layout/graph.h"

#include <string.h>

enum { MOST_ROOTS = 3, MOST_STEPS = 3000 };

typedef struct {
    tw_graph *graph;
    TW_LIST(tw_node *) nodes; /* in program order */
    TW_LIST(tw_buffer *) fragments;
    bool *is_settled, *is_pinned; /* by buffer id */
    tw_options_list options;      /* scratch */
    int steps;
    bool has_product;

    double best_cycles;
    const tw_option **best_choices; /* by place in `nodes` */
    tw_spread *best_homes;          /* by place in `fragments` */
    tw_node **best_order;
    const tw_option *best_root;
} searcher;

static double weight_of(const tw_node *node) {
    double weight = node->runs * (node->operations + 8.0 * node->traffic.count);
    for (int axis = 0; axis < node->rank; axis++)
        weight *= (double)node->extents[axis];
    return node->is_pinned ? weight * 1e9 : weight;
}

static void settle(searcher *s, const tw_node *node, const tw_option *option) {
    for (int i = 0; i < node->bonds.count; i++) {
        int id = node->bonds.items[i].fragment->id;
        if (!s->is_settled[id])
            s->graph->homes[id] = option->wants[i];
    }
}

/* With the fragments that are not yet settled where this option wants them. */
static double local_cycles(searcher *s, const tw_node *node, const tw_option *option, bool *converts) {
    double conversions = 0;
    settle(s, node, option);
    for (int i = 0; i < node->bonds.count; i++)
        conversions += tw_route_cycles(s->graph, node, option, i);
    *converts = conversions > 0;
    return option->cycles + conversions;
}

static bool wastes_threads(const searcher *s, const tw_node *node, const tw_option *option) {
    double iterations = 1;
    for (int axis = 0; axis < node->rank; axis++)
        iterations *= (double)node->extents[axis];
    return (double)tw_layout_size(option->layout, TW_IN_OFFSET) > 8 + 2 * iterations / (double)s->graph->threads;
}

static const tw_option *cheapest(searcher *s, const tw_node *node, tw_options_list options, const tw_option *best,
                                 bool *converts) {
    double least = best ? local_cycles(s, node, best, converts) : 0;
    TW_EACH (option, options) {
        bool own_converts;
        double cycles = best && (*option)->cycles >= least ? least : local_cycles(s, node, *option, &own_converts);
        if (!best || cycles < least) {
            best = *option;
            least = cycles;
            *converts = own_converts;
        }
    }
    return best;
}

/* The option that leaves a new fragment as some product can use it, if that costs no conversion here. Left to itself
 * the node would pick among equals, and the product would pay. */
static const tw_option *anticipate(searcher *s, tw_node *node) {
    s->options.count = 0;
    TW_EACH (bond, node->bonds)
        TW_EACH (other, s->nodes)
            for (int i = 0; (*other)->is_pinned && !s->is_settled[bond->fragment->id] && i < (*other)->bonds.count; i++)
                TW_EACH (option, (*other)->own)
                    if ((*other)->bonds.items[i].fragment == bond->fragment && (*option)->wants[i])
                        tw_add_following(s->graph, node, bond, (*option)->wants[i], &s->options);
    bool converts = false;
    const tw_option *best = cheapest(s, node, s->options, NULL, &converts);
    return best && !converts && !wastes_threads(s, node, best) ? best : NULL;
}

static const tw_option *choose(searcher *s, tw_node *node) {
    const tw_option *anticipated = node->is_pinned ? NULL : anticipate(s, node);
    if (anticipated)
        return anticipated;
    s->options.count = 0;
    TW_EACH (bond, node->bonds) {
        tw_spread home = s->is_settled[bond->fragment->id] ? s->graph->homes[bond->fragment->id] : NULL;
        if (home && !node->is_pinned)
            tw_add_following(s->graph, node, bond, home, &s->options);
    }
    bool converts = false;
    const tw_option *best = cheapest(s, node, s->options, NULL, &converts);
    /* A product's results have ways to memory that their cost here does not know of. */
    if (!best || converts || wastes_threads(s, node, best) || (node->traffic.count && !s->has_product))
        best = cheapest(s, node, tw_own_options(s->graph, node), best, &converts);
    return best;
}

/* `root` may be NULL, and is otherwise the option of the first node. Returns whether this trial is the best so far. */
static bool try_order(searcher *s, tw_node **order, const tw_option *root) {
    TW_EACH (fragment, s->fragments)
        s->is_settled[(*fragment)->id] = s->is_pinned[(*fragment)->id];
    for (int i = 0; i < s->nodes.count; i++) {
        tw_node *node = order[i];
        node->choice = i == 0 && root ? root : choose(s, node);
        settle(s, node, node->choice);
        TW_EACH (bond, node->bonds)
            s->is_settled[bond->fragment->id] |= s->graph->homes[bond->fragment->id] != NULL;
    }
    s->steps += s->nodes.count;
    double cycles = tw_group_cycles(s->graph, s->nodes.items, s->nodes.count);
    if (s->best_order && !(cycles < s->best_cycles))
        return false;
    s->best_cycles = cycles;
    s->best_order = order;
    s->best_root = root;
    for (int i = 0; i < s->nodes.count; i++)
        s->best_choices[i] = s->nodes.items[i]->choice;
    for (int i = 0; i < s->fragments.count; i++)
        s->best_homes[i] = s->graph->homes[s->fragments.items[i]->id];
    return true;
}

static void restore_best(searcher *s) {
    for (int i = 0; i < s->nodes.count; i++)
        s->nodes.items[i]->choice = s->best_choices[i];
    for (int i = 0; i < s->fragments.count; i++)
        s->graph->homes[s->fragments.items[i]->id] = s->best_homes[i];
}

/* From `root`, or if that is NULL from the pinned fragments. */
static tw_node **order_from(searcher *s, const tw_node *root) {
    tw_context *context = s->graph->ir->context;
    int count = s->nodes.count;
    tw_node **order =
        memcpy(TW_NEW_ARRAY(context, tw_node *, count), s->nodes.items, (size_t)count * sizeof(tw_node *));
    TW_EACH (fragment, s->fragments)
        s->is_settled[(*fragment)->id] = s->is_pinned[(*fragment)->id];
    for (int done = 0; done < count; done++) {
        int next = done;
        double heaviest = -1;
        for (int i = done; i < count; i++) {
            bool is_reached = order[i] == root;
            TW_EACH (bond, order[i]->bonds)
                is_reached |= (done || !root) && s->is_settled[bond->fragment->id];
            if (is_reached && weight_of(order[i]) > heaviest) {
                heaviest = weight_of(order[i]);
                next = i;
            }
        }
        tw_node *node = order[next];
        memmove(order + done + 1, order + done, (size_t)(next - done) * sizeof(tw_node *));
        order[done] = node;
        TW_EACH (bond, node->bonds)
            s->is_settled[bond->fragment->id] = true;
    }
    return order;
}

/* Of the nodes that may be roots, those of the highest rank are. */
static int rank_as_root(const tw_node *node) {
    if (node->is_pinned)
        return 3;
    return node->stmt->op == TW_PARALLEL && node->stmt->parallel.vector ? 2 : node->traffic.count > 0;
}

/* Whether two loops would have the same options. */
static bool is_alike(const tw_node *a, const tw_node *b) {
    if (a->is_pinned || memcmp(a->extents, b->extents, sizeof a->extents) != 0 || a->traffic.count != b->traffic.count)
        return a == b;
    for (int i = 0; i < a->traffic.count; i++)
        if (a->traffic.items[i].subscripts.buffer != b->traffic.items[i].subscripts.buffer)
            return false;
    return true;
}

static tw_node *next_root(const searcher *s, tw_node *const *roots, int count) {
    tw_node *best = NULL;
    TW_EACH (each, s->nodes) {
        tw_node *node = *each;
        bool is_new = !count || rank_as_root(node) == rank_as_root(roots[0]);
        for (int i = 0; i < count; i++)
            is_new &= !is_alike(node, roots[i]);
        if (is_new && (!best || (rank_as_root(node) != rank_as_root(best) ? rank_as_root(node) > rank_as_root(best)
                                                                          : weight_of(node) > weight_of(best))))
            best = node;
    }
    return best;
}

static void try_roots(searcher *s) {
    tw_node *roots[MOST_ROOTS];
    for (int count = 0; count < MOST_ROOTS && (roots[count] = next_root(s, roots, count)); count++) {
        tw_node **order = order_from(s, roots[count]);
        tw_options_list options = tw_own_options(s->graph, roots[count]);
        /* The cheapest by itself goes first, so that a spent budget still leaves a good choice. */
        const tw_option *first = options.items[0];
        TW_EACH (option, options)
            first = (*option)->cycles < first->cycles ? *option : first;
        try_order(s, order, first);
        TW_EACH (option, options)
            if (*option != first && s->steps < MOST_STEPS && (*option)->cycles * roots[count]->runs < s->best_cycles)
                try_order(s, order, *option);
    }
}

static bool is_converted(const searcher *s, const tw_buffer *fragment) {
    TW_EACH (node, s->nodes)
        for (int i = 0; i < (*node)->bonds.count; i++)
            if ((*node)->bonds.items[i].fragment == fragment &&
                tw_route_of(s->graph, *node, (*node)->choice, i) != TW_IN_PLACE)
                return true;
    return false;
}

static void try_other_homes(searcher *s) {
    tw_graph *graph = s->graph;
    tw_layout replicas = {0};
    tw_layout_push(graph->ir, &replicas, TW_REPLICA, graph->threads, TW_IN_THREAD);
    tw_spread others[] = {NULL, tw_spread_of(graph, &replicas)};
    TW_EACH (each, s->fragments) {
        int id = (*each)->id;
        restore_best(s);
        if (s->is_pinned[id] || s->steps > 2 * MOST_STEPS || !is_converted(s, *each))
            continue;
        bool is_better = false;
        s->is_pinned[id] = true;
        for (int i = 0; i < 1 + (tw_element_count(*each) <= TW_LARGEST_REPLICATED); i++) {
            graph->homes[id] = others[i];
            is_better |= try_order(s, s->best_order, s->best_root);
        }
        s->is_pinned[id] = is_better;
    }
}

static void search_group(searcher *s) {
    tw_context *context = s->graph->ir->context;
    s->best_choices = TW_NEW_ARRAY(context, const tw_option *, s->nodes.count);
    s->best_homes = TW_NEW_ARRAY(context, tw_spread, s->fragments.count);
    TW_EACH (fragment, s->fragments)
        if (s->is_pinned[(*fragment)->id] && !s->best_order)
            try_order(s, order_from(s, NULL), NULL);
    try_roots(s);
    try_other_homes(s);
    restore_best(s);
}

static void pin(tw_graph *graph, tw_node *node, tw_split_lister *list_splits) {
    tw_context *context = graph->ir->context;
    if (node->stmt->op == TW_GEMM) {
        tw_product_splits splits = list_splits(graph->compilation, node->stmt);
        TW_EACH (split, splits) {
            tw_option *option = tw_option_of(graph, node, &split->threads);
            option->cycles = split->cycles;
            TW_PUSH(context, node->own, option);
        }
    } else if (node->stmt->layout && tw_option_of(graph, node, node->stmt->layout)->layout) {
        TW_PUSH(context, node->own, tw_option_of(graph, node, node->stmt->layout));
    }
    node->is_pinned = node->own.count;
}

static int leader_of(int *leaders, int node) {
    while (leaders[node] != node)
        node = leaders[node] = leaders[leaders[node]];
    return node;
}

void tw_choose_layouts(tw_compilation *compilation, tw_split_lister *list_splits) {
    tw_ir *ir = compilation->ir;
    tw_graph graph = tw_build_graph(compilation);
    int count = graph.nodes.count, *leaders = TW_NEW_ARRAY(ir->context, int, count);
    int *first_nodes = TW_NEW_ARRAY(ir->context, int, ir->buffers.count);
    bool *is_settled = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    bool *is_pinned = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    for (int i = 0; i < count; i++) {
        leaders[i] = i;
        pin(&graph, &graph.nodes.items[i], list_splits);
        TW_EACH (bond, graph.nodes.items[i].bonds) {
            int id = bond->fragment->id;
            first_nodes[id] = bond->is_first ? i : first_nodes[id];
            leaders[leader_of(leaders, i)] = leader_of(leaders, first_nodes[id]);
            is_pinned[id] = bond->fragment->layout;
            graph.homes[id] = is_pinned[id] ? tw_spread_of(&graph, bond->fragment->layout) : NULL;
        }
    }
    searcher *groups = TW_NEW_ARRAY(ir->context, searcher, count);
    for (int i = 0; i < count; i++) {
        searcher *s = &groups[leader_of(leaders, i)];
        TW_PUSH(ir->context, s->nodes, &graph.nodes.items[i]);
        s->has_product |= graph.nodes.items[i].stmt->op == TW_GEMM;
        TW_EACH (bond, graph.nodes.items[i].bonds)
            if (bond->is_first)
                TW_PUSH(ir->context, s->fragments, bond->fragment);
    }
    for (searcher *s = groups; s < groups + count; s++) {
        s->graph = &graph;
        s->is_settled = is_settled;
        s->is_pinned = is_pinned;
        if (s->nodes.count)
            search_group(s);
    }
    tw_apply_layouts(&graph);
}
