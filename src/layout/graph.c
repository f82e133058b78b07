/* Reads the layout problem from the IR. */
#include "layout/graph.h"

#include "analysis/taint.h"
#include "base/integer.h"

enum { GUESSED_TRIPS = 16, MOST_COUNTED_TRIPS = 4096, MOST_UNROLLED = 32, ROW_LANES = 4, REGISTER_BYTES = 4 };

tw_spread tw_spread_of(tw_graph *graph, const tw_layout *layout) {
    tw_layout spread = *layout;
    tw_make_spread(&spread);
    uint64_t hash = 0;
    TW_EACH_DIGIT (digit, &spread)
        hash = (hash * 31 + (uint64_t)(digit->axis + 2)) * 1000003 + (uint64_t)(digit->weight * 64 + digit->radix);
    for (int i = 0; i < graph->spreads.count; i++)
        if (graph->hashes.items[i] == hash && tw_layout_equal(graph->spreads.items[i], &spread))
            return graph->spreads.items[i];
    tw_layout *kept = TW_NEW(graph->ir->context, tw_layout);
    *kept = spread;
    TW_PUSH(graph->ir->context, graph->spreads, kept);
    TW_PUSH(graph->ir->context, graph->hashes, hash);
    return kept;
}

const tw_shared_layouts *tw_tilings_of(tw_graph *graph, const tw_buffer *tile) {
    tw_shared_layouts *tilings = &graph->tilings[tile->id];
    if (tilings->count)
        return tilings;
    bool is_copied = false;
    tw_accesses accesses = tile->layout ? (tw_accesses){0} : tw_block_accesses(graph->ir, graph->ir->body);
    TW_EACH (access, accesses)
        is_copied |= access->region.buffer == tile && access->stmt->op == TW_COPY;
    *tilings = tile->layout ? (tw_shared_layouts){1, {tile->layout}}
                            : tw_shared_layouts_for(graph->ir, tile, is_copied, graph->compilation->plan.staged_stores);
    return tilings;
}

const tw_layout *tw_fragment_layout(tw_graph *graph, const tw_buffer *fragment, tw_spread spread, bool is_accumulator) {
    tw_layout layout = *spread;
    tw_add_slots(graph->ir, &layout, fragment->rank, tw_whole(graph->ir, (tw_buffer *)fragment).extent, is_accumulator);
    return tw_layout_finish(graph->ir, &layout);
}

typedef struct {
    tw_graph *graph;
    bool has_thread_code; /* so a variable may sum up its thread's iterations */
    tw_node *node;
    tw_loop_view view;
    TW_LIST(tw_stmt *) loops; /* the serial ones around the statement in hand */
} reader;

static double trips_of(tw_ir *ir, const tw_stmt *stmt) {
    if (!tw_is_loop(stmt))
        return 1;
    int64_t trips = stmt->op == TW_FOR ? tw_bounds(tw_trip_count(ir, stmt)).max : TW_INFINITE;
    return trips > MOST_COUNTED_TRIPS ? GUESSED_TRIPS : (double)trips;
}

static tw_bond *bond_to(reader *r, tw_buffer *fragment) {
    TW_EACH (bond, r->node->bonds)
        if (bond->fragment == fragment)
            return bond;
    TW_PUSH(r->graph->ir->context, r->node->bonds, (tw_bond){fragment});
    return &r->node->bonds.items[r->node->bonds.count - 1];
}

static tw_bond *add_touch(reader *r, tw_touch touch) {
    tw_bond *bond = bond_to(r, touch.subscripts.buffer);
    TW_PUSH(r->graph->ir->context, bond->touches, touch);
    bond->mode |= touch.mode;
    return bond;
}

/* Whether it is a constant once the node's own loops are unrolled, and any short ones that it follows. */
static bool make_static(reader *r, const tw_expr *expr) {
    if (expr->op == TW_VAR) {
        for (int i = 0; i < r->node->stmt->var_count; i++)
            if (r->node->stmt->vars[i] == expr->var)
                return true;
        TW_EACH (each, r->loops) {
            tw_stmt *loop = *each;
            if (loop->op != TW_FOR || loop->vars[0] != expr->var || loop->args[0]->op != TW_INT ||
                loop->args[1]->op != TW_INT)
                continue;
            bool is_inner = tw_is_inner_index(&r->view, expr->var);
            if (is_inner && !loop->loop.unroll && trips_of(r->graph->ir, loop) <= MOST_UNROLLED)
                loop->loop.unroll = 1;
            return loop->loop.unroll == 1;
        }
        return false;
    }
    for (int i = 0; i < expr->count; i++)
        if (!make_static(r, expr->args[i]))
            return false;
    return expr->op != TW_LOAD;
}

static void read_access(reader *r, const tw_access *access, double repeats) {
    tw_buffer *buffer = access->region.buffer;
    if (buffer->space == TW_LOCAL) {
        r->node->is_unrepeatable |=
            r->has_thread_code && (access->mode & TW_WRITES) && !tw_allocates(r->node->stmt->body, buffer);
        return;
    }
    tw_touch touch = {tw_subscripts_of(&r->view, buffer, access->region.start), access->mode, repeats};
    if (buffer->space != TW_FRAGMENT) {
        TW_PUSH(r->graph->ir->context, r->node->traffic, touch);
        bool sees = access->stmt->op == TW_ATOMIC && access->mode == TW_UPDATES ? access->stmt->var_count
                                                                                : access->mode == TW_READS;
        r->node->is_unrepeatable |= sees && tw_loop_writes(&r->view, buffer);
        return;
    }
    tw_bond *bond = add_touch(r, touch);
    TW_EACH (atom, touch.subscripts.rest)
        bond->is_dynamic |= !make_static(r, *atom);
}

static void count_operations(tw_expr **operand, void *count) {
    tw_expr *expr = *operand;
    if (expr->op == TW_LOAD || !expr->count)
        return;
    *(double *)count += expr->op >= TW_EXP || expr->op == TW_DIV || expr->op == TW_POW ? 6 : 1;
    for (int i = 0; i < expr->count; i++)
        count_operations(&expr->args[i], count);
}

static void read_body(reader *r, tw_stmt *block, double repeats) {
    tw_ir *ir = r->graph->ir;
    TW_EACH_STMT (stmt, block) {
        tw_accesses accesses = tw_own_accesses(ir, stmt);
        TW_EACH (access, accesses)
            read_access(r, access, repeats);
        double operations = 0;
        for (int i = 0; i < stmt->arg_count; i++)
            count_operations(&stmt->args[i], &operations);
        r->node->operations += operations * repeats;
        TW_PUSH(ir->context, r->loops, stmt);
        read_body(r, stmt->body, repeats * trips_of(ir, stmt));
        read_body(r, stmt->otherwise, repeats);
        r->loops.count--;
    }
}

static void read_loop(reader *r, tw_stmt *loop) {
    tw_node *node = r->node;
    node->rank = loop->var_count;
    for (int axis = 0; axis < node->rank; axis++)
        node->extents[axis] = loop->args[axis]->integer;
    r->view = tw_view_loop(r->graph->ir, loop);
    read_body(r, loop->body, 1);
    TW_EACH (bond, node->bonds)
        if (!tw_overwrites(r->graph->ir, loop, bond->fragment))
            bond->mode |= TW_READS;
}

/* Ties a whole fragment to a node's box, long axis to long axis, but for the one that is `skipped`. */
static tw_subscripts *tie(reader *r, int region, int skipped) {
    const tw_stmt *stmt = r->node->stmt;
    tw_touch touch = {{stmt->regions[region].buffer}, tw_region_mode(stmt, region), 1};
    int axes[TW_MAX_RANK], next = 0;
    tw_long_axes(&stmt->regions[region], axes);
    for (int axis = 0; axis < r->node->rank; axis++)
        if (axis != skipped && r->node->extents[axis] != 1)
            TW_PUSH(r->graph->ir->context, touch.subscripts.terms, (tw_subscript_term){axes[next++], axis, 1, 1});
    tw_bond *bond = add_touch(r, touch);
    return &bond->touches.items[bond->touches.count - 1].subscripts;
}

static void read_tile_op(reader *r, const tw_stmt *stmt) {
    const tw_region *box = &stmt->regions[stmt->op != TW_GEMM];
    r->node->rank = box->buffer->rank;
    for (int axis = 0; axis < r->node->rank; axis++)
        r->node->extents[axis] = box->extent[axis];
    tie(r, 0, stmt->op == TW_REDUCE ? stmt->fold.axis : -1);
    if (stmt->regions[1].buffer->space != TW_FRAGMENT)
        return;
    tw_subscripts *source = tie(r, 1, -1);
    /* The lanes that hold pairs of the accumulator's columns hold one register each of a left operand's depth, and
     * every warp needs all of it. */
    if (stmt->op == TW_GEMM)
        source->terms.items[1] =
            (tw_subscript_term){1, 1, REGISTER_BYTES / tw_bytes(source->buffer->dtype), 2, ROW_LANES};
}

static void find_nodes(reader *r, tw_stmt *block, double runs) {
    tw_graph *graph = r->graph;
    TW_EACH_STMT (stmt, block) {
        graph->ir->here = stmt->position;
        if (!tw_ops[stmt->op].is_tile_op) {
            TW_PUSH(graph->ir->context, r->loops, stmt);
            find_nodes(r, stmt->body, runs * trips_of(graph->ir, stmt));
            find_nodes(r, stmt->otherwise, runs);
            r->loops.count--;
        } else if (stmt->op != TW_COPY) {
            TW_PUSH(graph->ir->context, graph->nodes, (tw_node){stmt, .runs = runs, .operations = 1});
            r->node = &graph->nodes.items[graph->nodes.count - 1];
            if (stmt->op == TW_PARALLEL)
                read_loop(r, stmt);
            else
                read_tile_op(r, stmt);
        }
    }
}

tw_graph tw_build_graph(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_graph graph = {compilation, ir, tw_thread_count(ir),
                      .homes = TW_NEW_ARRAY(ir->context, tw_spread, ir->buffers.count),
                      .tilings = TW_NEW_ARRAY(ir->context, tw_shared_layouts, ir->buffers.count)};
    find_nodes(&(reader){&graph, tw_uses_thread_index(ir)}, ir->body, 1);
    tw_bond **latest = TW_NEW_ARRAY(ir->context, tw_bond *, ir->buffers.count);
    TW_EACH (node, graph.nodes)
        TW_EACH (bond, node->bonds) {
            tw_bond **previous = &latest[bond->fragment->id];
            if (*previous)
                (*previous)->is_last = false;
            bond->is_first = !*previous;
            bond->is_last = true;
            *previous = bond;
        }
    TW_EACH (buffer, ir->buffers)
        if ((*buffer)->space == TW_SHARED)
            graph.shared_bytes += tw_version_bytes(*buffer);
    return graph;
}
