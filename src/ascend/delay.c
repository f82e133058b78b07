/* An update of a tile in place that feeds only the sum of a later product would otherwise tie that sum, and with it the
 * wait for the Cube, to the stage of the work before the product. */
#include "analysis/access.h"
#include "ascend/passes.h"
#include "ascend/tiles.h"

static bool conflict(tw_accesses first, tw_accesses second) {
    TW_EACH (a, first)
        TW_EACH (b, second)
            if ((a->mode | b->mode) & TW_WRITES && tw_may_alias(a->region.buffer, b->region.buffer))
                return true;
    return false;
}

/* The one tile that a parallel loop writes, if it also reads it and stays on chip. */
static const tw_buffer *updated_tile(tw_ir *ir, tw_stmt *loop, tw_accesses accesses) {
    const tw_buffer *tile = NULL;
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (buffer->space != TW_UB || (access->mode & TW_WRITES && tile && tile != buffer))
            return NULL;
        tile = access->mode & TW_WRITES ? buffer : tile;
    }
    return tile && tw_mode_of(ir, loop, tile) == TW_UPDATES ? tile : NULL;
}

static void try_to_delay(tw_ir *ir, tw_stmt **link) {
    tw_stmt *update = *link;
    tw_accesses accesses = tw_accesses_of(ir, update);
    const tw_buffer *tile = updated_tile(ir, update, accesses);
    tw_stmt **later = &update->next;
    bool passes_cube = false;
    for (; tile && *later && !conflict(accesses, tw_accesses_of(ir, *later)); later = &(*later)->next)
        passes_cube |= (*later)->engine == TW_CUBE_FIX;
    if (!passes_cube || !*later || tw_mode_of(ir, *later, tile) != TW_UPDATES)
        return;
    *link = update->next;
    update->next = NULL;
    tw_insert(later, update);
}

static void delay_in(tw_ir *ir, tw_stmt **link) {
    /* From the last, so that a chain of updates moves together. */
    TW_LIST(tw_stmt **) links = {0};
    for (; *link; link = &(*link)->next)
        TW_PUSH(ir->context, links, link);
    for (int i = links.count - 1; i >= 0; i--) {
        tw_stmt *stmt = *links.items[i];
        if (stmt->op == TW_PARALLEL) {
            try_to_delay(ir, links.items[i]);
        } else {
            delay_in(ir, &stmt->body);
            delay_in(ir, &stmt->otherwise);
        }
    }
}

void tw_delay_updates(tw_compilation *compilation) {
    if (!compilation->options.steering.no_cv_balance)
        delay_in(compilation->ir, &compilation->ir->body);
}
