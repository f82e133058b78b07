/* See passes.h. Authors prime flags and leave them set, which would hand the next block on this core signals that it
 * never sent. Only a flag with more signals than waits outside all loops is suspected. What is left of it is counted at
 * run time, so a wrong suspicion costs a few scalar steps. */
#include "analysis/index.h"
#include "analysis/taint.h"
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "schedule/hearsay.h"
#include "schedule/passes.h"

typedef struct {
    tw_engine from, to; /* between cores, their scalar units */
    int64_t id;
    int surplus;
    tw_buffer *count;
} flag;

typedef struct {
    const tw_chip *chip;
    tw_ir *ir;
    TW_LIST(flag) flags;
} tally;

static flag ends_of(const tw_chip *chip, const tw_stmt *event) {
    const tw_role_info *from = tw_role_of(chip, (tw_engine)event->sync.from);
    const tw_role_info *to = tw_role_of(chip, (tw_engine)event->sync.to);
    return from == to ? (flag){(tw_engine)event->sync.from, (tw_engine)event->sync.to}
                      : (flag){from->scalar, to->scalar};
}

static bool is_event(const tw_stmt *stmt) {
    return (stmt->op == TW_SIGNAL || stmt->op == TW_WAIT) && !stmt->sync.single && !tw_has_any_id(stmt);
}

static bool add_up(tw_stmt *stmt, void *data) {
    tally *t = data;
    if (!is_event(stmt) || stmt->args[0]->op != TW_INT)
        return !tw_is_loop(stmt);
    flag own = ends_of(t->chip, stmt), *known = NULL;
    own.id = stmt->args[0]->integer;
    TW_EACH (other, t->flags)
        known = other->from == own.from && other->to == own.to && other->id == own.id ? other : known;
    if (!known) {
        TW_PUSH(t->ir->context, t->flags, own);
        known = &t->flags.items[t->flags.count - 1];
    }
    known->surplus += stmt->op == TW_SIGNAL ? 1 : -1;
    return false;
}

static tw_stmt *count_event(tw_ir *ir, tw_stmt *stmt, void *data) {
    tally *t = data;
    if (!is_event(stmt))
        return stmt;
    flag own = ends_of(t->chip, stmt);
    TW_EACH (f, t->flags) {
        if (!f->count || f->from != own.from || f->to != own.to)
            continue;
        tw_expr *counted = tw_plus(ir, tw_load(ir, f->count, NULL), stmt->op == TW_SIGNAL ? 1 : -1);
        tw_expr *is_it = tw_simplify(ir, tw_equals(ir, stmt->args[0], f->id));
        tw_insert(&stmt->next, tw_when(ir, is_it, tw_store(ir, f->count, NULL, counted)));
    }
    return stmt;
}

void tw_take_leftover_flags(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tally t = {compilation->chip, ir};
    tw_walk(ir->body, add_up, &t);
    tw_block body = {0};
    ir->here = ir->position;
    TW_EACH (f, t.flags)
        if (f->surplus > 0) {
            f->count = tw_new_buffer(ir, "signals_left", TW_LOCAL, TW_I32, 0, NULL);
            tw_emit(&body, tw_alloc(ir, f->count));
            tw_emit(&body, tw_store(ir, f->count, NULL, tw_index(ir, 0)));
        }
    if (!body.first)
        return;
    tw_expand(ir, &ir->body, count_event, &t);
    tw_emit(&body, ir->body);
    ir->body = body.first;
    tw_taint bound = tw_find_stream_bound(ir);
    ir->here = ir->position;
    TW_EACH (f, t.flags) {
        if (!f->count || bound.buffers[f->count->id])
            continue;
        tw_stmt *wait = tw_new_event(ir, TW_WAIT, f->from, f->to, tw_index(ir, f->id));
        tw_expr *left = tw_emit_let(ir, &body, "left", tw_load(ir, f->count, NULL));
        tw_emit(&body, tw_for(ir, tw_new_var(ir, "signal", TW_I32), tw_index(ir, 0), left, wait));
        /* A flag of one bit may be set again only once that wait is known to be over. */
        if (tw_role_of(t.chip, f->from) == tw_role_of(t.chip, f->to))
            tw_emit(&body, tw_on(tw_role_of(t.chip, f->to)->scalar, tw_new_stmt(ir, TW_BARRIER, 0, 0, 0)));
    }
}
