/* See passes.h. Cores take blocks in turn, so where a block's length follows x, as under a causal mask, a core could
 * get the long one of every row. In a panel across y, blocks of one length come together, and each core gets its share.
 */
#include "analysis/blocks.h"
#include "analysis/index.h"
#include "ascend/passes.h"
#include "lower/passes.h"

enum { PANEL = 16 };

typedef struct {
    tw_ir *ir;
    bool is_uneven[2]; /* along x and y */
} survey;

static bool note_trips(tw_stmt *loop, void *data) {
    survey *s = data;
    for (int axis = 0; axis < 2 && loop->op == TW_FOR; axis++)
        if (s->ir->grid[axis].var)
            s->is_uneven[axis] |= tw_depends_on(tw_simplify(s->ir, tw_trip_count(s->ir, loop)), s->ir->grid[axis].var);
    return !tw_is_task(loop);
}

void tw_loop_over_grid(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    survey s = {ir};
    tw_walk(ir->body, note_trips, &s);
    if (ir->order == TW_ANY_ORDER && s.is_uneven[0] && !s.is_uneven[1] && !tw_blocks_may_wait(ir)) {
        ir->order = TW_ROW_PANELS;
        ir->panel = PANEL;
    }
    tw_order_grid(compilation, true, tw_contains(ir->body, TW_MEET) || tw_contains(ir->body, TW_LOCK) ? 0 : 2);
}
