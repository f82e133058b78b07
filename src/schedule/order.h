/* What the sync in one block guarantees.
 *
 * Time is a place in the block's text: a run, a gap between nodes, and a phase within the gap. A link carries knowledge
 * from one engine at one time to another at a later time, in every run. A dependence is covered if a chain of links
 * carries "the source is done" to the target's engine before the target. Links stand directly in the block, outside
 * its branches and guards, so every signal has its wait whatever path is taken. A chain may
 * start or end with the links of a nested block, which run whenever the access in it does. */
#ifndef TW_SCHEDULE_ORDER_H
#define TW_SCHEDULE_ORDER_H

#include "analysis/dependence.h"
#include "machine/chip.h"

/* The order of what stands in a gap. Signals come before waits, so that streams cannot wait for each other. */
typedef enum { TW_AT_SIGNAL, TW_AT_AWAIT, TW_AT_RELAY, TW_AT_WAIT, TW_AT_BARRIER, TW_AT_NODE, TW_PHASE_COUNT } tw_phase;

typedef enum {
    TW_LINK_EVENT,
    TW_LINK_AWAIT,
    TW_LINK_BARRIER,   /* within the engine `from` */
    TW_LINK_DRAIN,     /* of every engine in the stream of `from` */
    TW_LINK_HANDSHAKE, /* between streams, on the spot, with ids that all handshakes share */
} tw_link_kind;

typedef struct {
    tw_link_kind kind;
    tw_engine from, to;
    int sent, received; /* `sent` lies in run 0 */
    bool fence;
    int slots; /* of an event: how many signals may be outstanding */
    int first_id;
} tw_link;

typedef TW_LIST(int) tw_link_numbers;
typedef struct tw_order tw_order;
typedef TW_LIST(tw_order *) tw_orders;

struct tw_order {
    tw_ir *ir;
    const tw_chip *chip;
    tw_stmt **block;
    int depth;
    bool repeats;
    TW_LIST(tw_stmt *) nodes;
    TW_LIST(tw_link) links;
    tw_link_numbers *sent_in;   /* by gap */
    TW_LIST(tw_link) passages;  /* the author's barriers, and what the links in a node that always runs amount to */
    tw_orders inner;            /* of the bodies of its nodes */
    int owner;                  /* the node whose body it is */
    tw_dependences passed_out;  /* those that belong to a block further out */
    tw_accesses *accesses;      /* by node */
    const tw_stmt *loop_beyond; /* of a branch's body: the innermost loop around it */
};

/* Gap g comes before node g; there is one more after the last. */
static inline int tw_time(int gap, tw_phase phase) { return gap * TW_PHASE_COUNT + (int)phase; }
static inline int tw_run_length(const tw_order *order) { return tw_time(order->nodes.count + 1, 0); }
static inline int tw_link_distance(const tw_order *order, const tw_link *link) {
    return link->received / tw_run_length(order);
}

/* The fewest links that cover the dependences of a block, which is not empty, and of those inside it. */
tw_order *tw_order_block(tw_ir *ir, const tw_chip *chip, const tw_scope *scope, tw_stmt **block);
/* Sets every event's slots, adding a link back wherever nothing stops a sender from running too far ahead. */
void tw_bound_events(tw_order *order);
void tw_drop_implied_links(tw_order *order);

#endif
