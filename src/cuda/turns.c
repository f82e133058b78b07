/* See passes.h. A turn covers a run of products, which may go round the end of the loop's body. It may wait for the
 * producer, but sends it no signal: whatever the producer needs first, the other groups do before its own turn. */
#include "analysis/layout.h"
#include "analysis/taint.h"
#include "cuda/passes.h"

static bool is_product(const tw_stmt *stmt) { return stmt->engine == TW_TENSOR && stmt->op == TW_GEMM; }

static bool fits_a_turn(const tw_stmt *stmt) {
    enum { FEW_SLOTS = 4 };
    bool is_brief =
        stmt->op == TW_PARALLEL && stmt->parallel.is_implied && tw_layout_size(stmt->layout, TW_IN_OFFSET) <= FEW_SLOTS;
    return is_product(stmt) || is_brief || stmt->op == TW_COMMIT || stmt->op == TW_WAIT ||
           ((stmt->op == TW_LET || stmt->op == TW_CLOCK) && stmt->engine == TW_CONTROL);
}

/* Whether products alternate with work on the threads, which no barrier holds together. */
static bool alternates(tw_stmt *loop) {
    int products = 0, others = 0;
    TW_EACH_STMT (stmt, loop->body) {
        if (tw_contains(stmt->body, TW_GEMM) || tw_contains(stmt->otherwise, TW_GEMM))
            return false;
        products += is_product(stmt);
        others += stmt->engine == TW_THREADS && tw_ops[stmt->op].is_tile_op;
    }
    return products > 1 && others && !tw_contains(loop->body, TW_BARRIER);
}

/* Whether a product follows, round the loop if `again` is its body, before anything that ends a turn. */
static bool goes_on(const tw_stmt *stmt, const tw_stmt *again) {
    for (; stmt && fits_a_turn(stmt); stmt = stmt->next)
        if (is_product(stmt))
            return true;
    return !stmt && again && goes_on(again, NULL);
}

typedef struct {
    tw_expr *group, *next;
    bool is_used;
} rota;

static tw_stmt *take(tw_ir *ir, const rota *r) { return tw_call(ir, "tw_take_turn", TW_ARGS(r->group)); }
static tw_stmt *pass(tw_ir *ir, const rota *r) { return tw_call(ir, "tw_pass_turn", TW_ARGS(r->next)); }

static tw_stmt *take_turns(tw_ir *ir, tw_stmt *loop, void *data) {
    rota *r = data;
    if (loop->op != TW_FOR || loop->guard || !alternates(loop))
        return loop;
    bool wraps = false;
    TW_EACH_STMT (stmt, loop->body)
        wraps = is_product(stmt) ? !goes_on(stmt->next, NULL) && goes_on(stmt->next, loop->body) : wraps;
    bool has_turn = wraps;
    for (tw_stmt **link = &loop->body; *link; link = &(*link)->next) {
        if (is_product(*link) && !has_turn)
            link = tw_insert(link, take(ir, r));
        has_turn |= is_product(*link);
        if ((*link)->op == TW_COMMIT && has_turn && !goes_on((*link)->next, loop->body)) {
            tw_insert(&(*link)->next, pass(ir, r));
            has_turn = false;
        }
    }
    tw_block block = {0};
    r->is_used = true;
    tw_emit(&block, wraps ? take(ir, r) : NULL);
    tw_emit(&block, loop);
    tw_emit(&block, wraps ? pass(ir, r) : NULL);
    return block.first;
}

void tw_take_turns(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    const tw_program *program = compilation->program;
    if (!program->uses_role[TW_PRODUCER] || tw_thread_count(ir) < INT64_C(2) * TW_WARP_GROUP ||
        tw_uses_thread_index(ir) ||
        (program->resident_blocks && tw_has_room_for_two(program->chip, program->shared_bytes)))
        return;
    TW_EACH_STMT (stream, ir->body) {
        int64_t groups = tw_thread_count(ir) / TW_WARP_GROUP;
        rota r = {tw_use(ir, tw_new_index(ir, "group", groups))};
        r.next = tw_modulo(ir, tw_plus(ir, r.group, 1), groups);
        if (stream->op == TW_STREAM && stream->stream.role == TW_MAIN)
            tw_expand(ir, &stream->body, take_turns, &r);
        if (!r.is_used)
            continue;
        /* The last group gives the first its first turn, and the first takes one that is left. */
        tw_block body = {0};
        tw_expr *group = tw_over(ir, tw_primitive(ir, TW_I32, "tw_warp", 0, NULL), TW_WARP_GROUP / TW_WARP);
        tw_emit(&body, tw_let(ir, r.group->var, tw_modulo(ir, group, groups)));
        tw_emit(&body, tw_if(ir, tw_equals(ir, r.next, 0), pass(ir, &r), NULL));
        tw_emit(&body, stream->body);
        tw_emit(&body, tw_if(ir, tw_equals(ir, r.group, 0), take(ir, &r), NULL));
        stream->body = body.first;
    }
}
