/* Writes the search's result into the IR, with a conversion for each bond that cannot use its fragment in place.
 *
 *     parallel i, j { B[i, j] = t[j, i] }
 *  => parallel i, j { s[i, j] = t[i, j] }; parallel i, j { B[i, j] = s[j, i] } */
#include "base/integer.h"
#include "base/text.h"
#include "layout/fold.h"
#include "layout/graph.h"
#include "lower/passes.h"

typedef struct {
    tw_graph *graph;
    tw_node *next;
} converter;

/* Between a fragment and shared memory it is a loop that follows the fragment. */
static tw_stmt *transfer(tw_graph *graph, tw_buffer *to, tw_buffer *from) {
    tw_ir *ir = graph->ir;
    if (to->space == from->space)
        return tw_copy(ir, tw_whole(ir, to), tw_whole(ir, from));
    const tw_buffer *fragment = to->space == TW_FRAGMENT ? to : from;
    int64_t extents[TW_MAX_RANK] = {1};
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < fragment->rank; axis++)
        extents[axis] = tw_extent(fragment, axis);
    tw_stmt *loop = tw_parallel(ir, (int)tw_larger(fragment->rank, 1), extents);
    for (int axis = 0; axis < fragment->rank; axis++)
        indices[axis] = tw_use(ir, loop->vars[axis]);
    loop->parallel.is_implied = true;
    loop->layout = fragment->layout;
    loop->body = tw_store(ir, to, indices, tw_load(ir, from, indices));
    return loop;
}

/* Has the statement use `stand_in` for `buffer`, and returns that. */
static tw_buffer *interpose(tw_graph *graph, tw_stmt *stmt, tw_mode mode, tw_buffer *buffer, tw_buffer *stand_in,
                            tw_block *before, tw_stmt **after) {
    if (mode & TW_READS)
        tw_emit(before, transfer(graph, stand_in, buffer));
    if (mode & TW_WRITES)
        tw_insert(after, transfer(graph, buffer, stand_in));
    tw_retarget(graph->ir, stmt, buffer, stand_in);
    return stand_in;
}

/* NULL if the values stay in their threads. */
static const char *detour_of(const tw_graph *graph, const tw_node *node, int index, tw_route_kind route) {
    if (route == TW_BY_STAGING)
        return "is converted to another layout through shared memory";
    if (route == TW_FROM_SHARED)
        return "lives in shared memory, as no one layout suits its uses";
    const tw_bond *bond = &node->bonds.items[index];
    tw_spread ends[] = {graph->homes[bond->fragment->id], node->choice->wants[index]};
    bool shuffles = false;
    for (int back = 0; back < 2 && route == TW_BY_EXCHANGE; back++) {
        tw_exchange exchange;
        shuffles |= (bond->mode & (back ? TW_WRITES : TW_READS)) &&
                    tw_plan_exchange(ends[back], ends[!back], &exchange) && exchange.shuffles;
    }
    return shuffles ? "is converted to another layout by shuffles" : NULL;
}

static void convert_bond(tw_graph *graph, const tw_node *node, int index, tw_block *before, tw_stmt **after) {
    tw_ir *ir = graph->ir;
    const tw_bond *bond = &node->bonds.items[index];
    tw_route_kind route = tw_route_of(graph, node, node->choice, index);
    tw_buffer *buffer = bond->fragment;
    const char *detour = detour_of(graph, node, index, route);
    if (detour)
        tw_note_fallback(graph->compilation, node->stmt->position,
                         tw_format(ir->context, "`%s` %s", buffer->name, detour));
    if (route == TW_BY_STAGING) {
        tw_buffer *staged =
            tw_declare_like(ir, buffer, tw_staging_space(graph->compilation, node->stmt->position), buffer->dtype);
        staged->name = tw_format(ir->context, "%s_staged", buffer->name);
        buffer = interpose(graph, node->stmt, bond->mode, buffer, staged, before, after);
    }
    if (route == TW_BY_EXCHANGE || (route != TW_IN_PLACE && node->stmt->op != TW_PARALLEL)) {
        tw_buffer *moved = tw_declare_like(ir, bond->fragment, TW_FRAGMENT, buffer->dtype);
        moved->name = tw_format(ir->context, "%s_moved", moved->name);
        moved->layout = tw_fragment_layout(graph, moved, node->choice->wants[index], node->stmt->op == TW_GEMM);
        interpose(graph, node->stmt, bond->mode, buffer, moved, before, after);
    }
}

static tw_stmt *convert(tw_ir *ir, tw_stmt *stmt, void *data) {
    converter *c = data;
    if (c->next == c->graph->nodes.items + c->graph->nodes.count || c->next->stmt != stmt)
        return stmt;
    const tw_node *node = c->next++;
    tw_block before = {0};
    tw_stmt *after = NULL;
    for (int i = 0; i < node->bonds.count; i++)
        convert_bond(c->graph, node, i, &before, &after);
    if (stmt->op == TW_PARALLEL)
        stmt->layout = node->choice->layout;
    int64_t scratch = stmt->op == TW_REDUCE || stmt->op == TW_SCAN ? tw_plan_fold(ir, stmt).scratch : 0;
    if (scratch)
        stmt->regions[stmt->region_count++] =
            tw_whole(ir, tw_declare(ir, "partials", tw_staging_space(c->graph->compilation, stmt->position),
                                    tw_fold_type(stmt), 1, &scratch));
    tw_emit(&before, stmt);
    tw_emit(&before, after);
    return before.first;
}

static void give_homes(tw_graph *graph) {
    TW_EACH (node, graph->nodes)
        for (int i = 0; i < node->bonds.count; i++) {
            tw_buffer *fragment = node->bonds.items[i].fragment;
            tw_spread home = graph->homes[fragment->id];
            bool is_accumulator = node->stmt->op == TW_GEMM && home == node->choice->wants[i];
            if (!home)
                fragment->space = tw_staging_space(graph->compilation, fragment->position);
            else if (node->bonds.items[i].is_first || is_accumulator)
                fragment->layout = tw_fragment_layout(graph, fragment, home, is_accumulator);
        }
}

void tw_apply_layouts(tw_graph *graph) {
    tw_ir *ir = graph->ir;
    give_homes(graph);
    if (graph->nodes.count)
        tw_expand(ir, &ir->body, convert, &(converter){graph, graph->nodes.items});
    const int *counts = tw_count_accesses(ir, ir->body);
    TW_EACH (each, ir->buffers)
        if ((*each)->space == TW_FRAGMENT && counts[(*each)->id])
            TW_PUSH(ir->context, graph->compilation->program->fragments,
                    (tw_fragment_report){(*each)->name, tw_layout_span((*each)->layout, TW_REPLICA),
                                         tw_layout_size((*each)->layout, TW_IN_OFFSET)});
}
