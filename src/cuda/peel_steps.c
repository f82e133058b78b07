/* See passes.h. A step is cut after the await that follows its last product, into a head and a rest. Only heads and
 * sync are written out again, so the work on the threads, which is most of the code, stands once. */
#include "analysis/index.h"
#include "cuda/passes.h"

typedef struct {
    tw_ir *ir;
    tw_stmt *loop, *last_of_head;
    tw_expr *first_tick;
    tw_block counters;
} peeler;

static bool names_a_step(const tw_stmt *stmt) {
    return stmt->op == TW_CLOCK || stmt->op == TW_ALLOC || (stmt->op == TW_LET && stmt->engine == TW_CONTROL);
}

/* Whether the guard holds in the given step: 1 or 0, or -1 if that is not known. */
static int verdict(tw_ir *ir, const tw_stmt *loop, const tw_stmt *stmt, tw_expr *step) {
    tw_expr *guard = stmt->guard ? tw_substitute(ir, stmt->guard, loop->vars[0], step) : tw_bool(ir, true);
    return tw_prove(ir, guard) ? 1 : tw_prove(ir, tw_unary(ir, TW_NOT, guard)) ? 0 : -1;
}

/* Of two stages, the first is idle in the last step alone, and the second in the first. */
typedef enum { ALWAYS, FIRST_STAGE, SECOND_STAGE, OTHER } stage;

static stage stage_of(tw_ir *ir, const tw_stmt *loop, const tw_stmt *stmt, tw_expr *trips) {
    if (!stmt->guard)
        return ALWAYS;
    tw_var *inner = tw_new_var(ir, "inner", trips->dtype);
    tw_learn(ir, tw_for(ir, inner, tw_integer(ir, trips->dtype, 0), trips, NULL));
    if (verdict(ir, loop, stmt, tw_use(ir, inner)) == 1 && verdict(ir, loop, stmt, trips) == 0)
        return FIRST_STAGE;
    bool is_second = verdict(ir, loop, stmt, tw_plus(ir, tw_use(ir, inner), 1)) == 1 &&
                     verdict(ir, loop, stmt, tw_integer(ir, trips->dtype, 0)) == 0;
    return is_second ? SECOND_STAGE : OTHER;
}

/* The head or the rest of one step, without the tasks of the stage that is `idle`. An empty group of products would
 * upset ptxas too; without those, the only count of pending groups that is still right is zero. */
static tw_stmt *part_of(const peeler *p, bool is_head, tw_expr *step, tw_expr *trips, stage idle) {
    tw_ir *ir = p->ir;
    tw_block out = {0};
    tw_stmt *copy = tw_clone_block(ir, p->loop->body);
    bool in_head = true, follows_product = false;
    TW_EACH_STMT (model, p->loop->body) {
        tw_stmt *stmt = copy;
        copy = copy->next;
        stmt->next = NULL;
        stmt->guard = NULL;
        if (stmt->op == TW_CLOCK)
            stmt = tw_let(ir, stmt->vars[0],
                          tw_modulo(ir, tw_add(ir, p->first_tick, tw_cast(ir, TW_I32, step)), stmt->clock.period));
        if (stmt->op == TW_AWAIT && idle != OTHER)
            stmt->group.pending = 0;
        bool runs = stage_of(ir, p->loop, model, trips) != idle &&
                    (stmt->op != TW_COMMIT || stmt->group.of != TW_TENSOR || follows_product);
        follows_product = runs && stmt->engine == TW_TENSOR;
        if (!is_head && !in_head && idle == OTHER && stmt->op == TW_AWAIT)
            tw_emit(&out, tw_call(ir, "tw_keep_order", 0, NULL));
        tw_emit(&out, names_a_step(model) || (in_head == is_head && runs) ? stmt : NULL);
        in_head &= model != p->last_of_head;
    }
    tw_rewrite_block(ir, out.first, tw_substitution_rule, &(tw_substitution){1, p->loop->vars, &step});
    return out.first;
}

static bool can_peel(peeler *p, tw_expr *trips) {
    bool has_late_product = false, has_late_rest = false;
    p->last_of_head = NULL;
    TW_EACH_STMT (stmt, p->loop->body) {
        stage own = stage_of(p->ir, p->loop, stmt, trips);
        bool outlives_part = stmt->op == TW_ALLOC ||
                             (stmt->op != TW_PARALLEL && stmt->var_count && !names_a_step(stmt) && !stmt->body) ||
                             (stmt->op == TW_LET && (stmt->guard || stmt->args[0]->reads_memory));
        if (own == OTHER || outlives_part)
            return false;
        has_late_product |= own == SECOND_STAGE && stmt->engine == TW_TENSOR;
        has_late_rest |= own == SECOND_STAGE;
        if (has_late_rest && (stmt->op == TW_AWAIT || !stmt->next)) {
            p->last_of_head = stmt;
            has_late_rest = false;
        } else if (stmt->op == TW_SIGNAL && p->last_of_head && p->last_of_head->next == stmt) {
            p->last_of_head = stmt; /* which ptxas would otherwise put off until after the threads' work */
        }
    }
    return has_late_product;
}

static tw_stmt *peel(tw_ir *ir, tw_stmt *loop, void *data) {
    peeler *p = data;
    if (loop->op != TW_FOR || loop->guard || tw_is_task(loop) || !tw_is_constant(loop->args[0], 0))
        return loop;
    /* A loop that may not run has select(0 < trips, trips + 1, 0) steps. */
    tw_expr *stop = loop->args[1], *zero = loop->args[0];
    bool may_not_run = stop->op == TW_SELECT && tw_is_constant(stop->args[2], 0);
    tw_expr *trips = tw_simplify(ir, tw_plus(ir, may_not_run ? stop->args[1] : stop, -1));
    tw_expr *runs = tw_simplify(ir, tw_binary(ir, TW_LT, zero, trips));
    p->loop = loop;
    if (!(may_not_run ? tw_same(runs, stop->args[0]) : tw_is_constant(runs, true)) || !can_peel(p, trips))
        return loop;

    tw_block out = {0}, body = {0};
    if (loop->body->op == TW_CLOCK) {
        tw_buffer *ticks = tw_new_buffer(ir, "ticks", TW_LOCAL, TW_I32, 0, NULL);
        int period = loop->body->clock.period;
        tw_emit(&p->counters, tw_alloc(ir, ticks));
        tw_emit(&p->counters, tw_store(ir, ticks, NULL, tw_index(ir, 0)));
        tw_expr *now = tw_binary(ir, TW_MIN, tw_load(ir, ticks, NULL), tw_index(ir, period - 1));
        p->first_tick = tw_emit_let(ir, &out, "first_tick", tw_binary(ir, TW_MAX, now, tw_index(ir, 0)));
        tw_emit(&out,
                tw_store(ir, ticks, NULL, tw_modulo(ir, tw_add(ir, p->first_tick, tw_plus(ir, trips, 1)), period)));
    }
    tw_var *index = tw_new_var(ir, "step", trips->dtype);
    tw_expr *step = tw_use(ir, index), *next = tw_plus(ir, step, 1);
    tw_emit(&out, part_of(p, true, zero, trips, SECOND_STAGE));
    tw_emit(&out, tw_new_stmt(ir, TW_AWAIT, 0, 0, 0));
    out.last->group.of = TW_TENSOR;
    tw_emit(&body, part_of(p, false, step, trips, OTHER));
    tw_emit(&body, tw_if(ir, tw_binary(ir, TW_LT, next, trips), part_of(p, true, next, trips, OTHER), NULL));
    tw_emit(&out, tw_for(ir, index, zero, trips, body.first));
    tw_emit(&out, part_of(p, true, trips, trips, FIRST_STAGE));
    tw_emit(&out, part_of(p, false, trips, trips, FIRST_STAGE));
    return tw_when(ir, runs, out.first);
}

void tw_peel_steps(tw_compilation *compilation) {
    TW_EACH_STMT (stream, compilation->ir->body) {
        peeler p = {compilation->ir};
        if (stream->op != TW_STREAM || stream->stream.role != TW_MAIN)
            continue;
        tw_expand(p.ir, &stream->body, peel, &p);
        tw_insert(&stream->body, p.counters.first);
    }
}
