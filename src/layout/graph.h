/* The layout problem. A node is a statement that all threads share: a parallel loop, a product, a reduction or a scan.
 * It iterates over a box, and a spread deals that box to the threads. Each bond ties a node to a fragment, and turns
 * the node's spread into the one that it wants the fragment to have. A fragment has one home, a spread or shared
 * memory, and a bond that wants another pays for a conversion. */
#ifndef TW_LAYOUT_GRAPH_H
#define TW_LAYOUT_GRAPH_H

#include "layout/passes.h"
#include "layout/traffic.h"

/* A fragment of up to this many elements may be copied into every thread. */
enum { TW_LARGEST_REPLICATED = 32 };

/* Equal spreads are one pointer. */
typedef const tw_layout *tw_spread;
typedef TW_LIST(tw_spread) tw_spreads;

typedef struct {
    tw_subscripts subscripts;
    tw_mode mode;
    double repeats; /* in each iteration */
} tw_touch;
typedef TW_LIST(tw_touch) tw_touches;

typedef struct {
    tw_buffer *fragment;
    tw_touches touches;
    tw_mode mode;           /* a write that may leave elements as they were counts as a read too */
    bool is_dynamic;        /* a register's number would be known only at run time */
    bool is_first, is_last; /* of the fragment's bonds, in program order */
} tw_bond;

/* A node under one spread. */
typedef struct {
    tw_spread spread;
    const tw_layout *layout; /* with slots; NULL if the spread does not suit the node */
    tw_spread *wants;        /* by bond; NULL where no spread of the fragment would do */
    double cycles;           /* for one run, conversions apart */
} tw_option;
typedef TW_LIST(const tw_option *) tw_options_list;

typedef struct {
    tw_stmt *stmt;
    int rank;
    int64_t extents[TW_MAX_RANK];
    TW_LIST(tw_bond) bonds;
    tw_touches traffic; /* with shared and global memory */
    double runs, operations;
    bool is_unrepeatable; /* a replica would see the first one's effects, or repeat them */
    bool is_pinned;       /* it has only its own options, and never follows a fragment */
    tw_options_list own, known;
    const tw_option *choice;
} tw_node;

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    int64_t threads, shared_bytes;
    TW_LIST(tw_node) nodes; /* in program order */
    tw_spreads spreads;
    TW_LIST(uint64_t) hashes;
    tw_spread *homes;           /* by buffer id; NULL: shared memory */
    tw_shared_layouts *tilings; /* by buffer id, for shared buffers */
} tw_graph;

/* ---- scalars.c ---- */

bool tw_allocates(const tw_stmt *block, const tw_buffer *buffer);

/* ---- graph.c ---- */

tw_graph tw_build_graph(tw_compilation *compilation);
tw_spread tw_spread_of(tw_graph *graph, const tw_layout *layout);
const tw_shared_layouts *tw_tilings_of(tw_graph *graph, const tw_buffer *tile);
/* A fragment's layout under a spread that suits it. */
const tw_layout *tw_fragment_layout(tw_graph *graph, const tw_buffer *fragment, tw_spread spread, bool is_accumulator);

/* ---- options.c ---- */

tw_option *tw_option_of(tw_graph *graph, tw_node *node, const tw_layout *threads);
/* The options that the node would have if it stood alone. */
tw_options_list tw_own_options(tw_graph *graph, tw_node *node);
/* Adds those that follow a fragment's spread. */
void tw_add_following(tw_graph *graph, tw_node *node, const tw_bond *bond, tw_spread home, tw_options_list *options);

/* ---- cost.c ---- */

typedef enum { TW_IN_PLACE, TW_BY_EXCHANGE, TW_BY_STAGING, TW_FROM_SHARED } tw_route_kind;

/* How a bond gets at its fragment, given the graph's homes. */
tw_route_kind tw_route_of(const tw_graph *graph, const tw_node *node, const tw_option *option, int bond);
double tw_own_cycles(tw_graph *graph, const tw_node *node, const tw_layout *layout);
double tw_route_cycles(const tw_graph *graph, const tw_node *node, const tw_option *option, int index);
/* Of a group of nodes in program order, under their choices, with the price of its registers. */
double tw_group_cycles(tw_graph *graph, tw_node *const *nodes, int count);

/* ---- convert.c ---- */

/* Writes the choices and homes into the IR. */
void tw_apply_layouts(tw_graph *graph);

#endif
