/* See passes.h. */
#include "cuda/passes.h"

/* Whether the engine may be busy after the statement, given whether it may be before. */
static bool leaves_work(tw_stmt *stmt, tw_engine engine, bool is_busy) {
    if (stmt->op == TW_AWAIT && stmt->group.of == (int)engine)
        return is_busy && stmt->group.pending;
    if (tw_is_task(stmt) || !tw_ops[stmt->op].bodies)
        return is_busy || stmt->engine == engine;
    bool after_body = tw_may_be_busy(stmt->body, NULL, engine, is_busy);
    return after_body || tw_may_be_busy(stmt->otherwise, NULL, engine, is_busy);
}

bool tw_may_be_busy(tw_stmt *block, const tw_stmt *until, tw_engine engine, bool is_busy) {
    for (; block != until; block = block->next)
        is_busy = leaves_work(block, engine, is_busy);
    return is_busy;
}

static void drop_in(tw_stmt **link, bool is_busy) {
    while (*link) {
        tw_stmt *stmt = *link;
        bool after = leaves_work(stmt, TW_TENSOR, is_busy);
        if (!tw_is_task(stmt)) {
            drop_in(&stmt->body, is_busy || (tw_is_loop(stmt) && after));
            drop_in(&stmt->otherwise, is_busy);
        }
        if (stmt->op == TW_AWAIT && stmt->group.of == TW_TENSOR && !is_busy)
            *link = stmt->next;
        else
            link = &stmt->next;
        is_busy = after;
    }
}

void tw_drop_idle_awaits(tw_compilation *compilation) {
    TW_EACH_STMT (stream, compilation->ir->body)
        drop_in(&stream->body, false);
}
