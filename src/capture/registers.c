/* Tidies what T.simd leaves. A pointer that a loop advances by a constant becomes arithmetic on the loop's index, so
 * that addresses are plain again, and a register that nothing reads is not computed.
 *
 *     p = 0; for r = 0, 8 { let q = p; x[q] = ...; p = q + 16 }    ->    for r = 0, 8 { x[16 r] = ... } */
#include "capture/cores.h"
#include "ir/advice.h"

typedef struct {
    tw_ir *ir;
    tw_buffer *pointer;
    tw_expr *value; /* that it holds here; NULL if that is not known */
} tracker;

static tw_expr *plainer(tw_ir *ir, tw_expr *index) {
    return index->reads_memory || tw_may_wrap(index) ? index : tw_simplify(ir, index);
}

static tw_expr *put_value(tw_ir *ir, tw_expr *expr, void *data) {
    const tracker *t = data;
    if (expr->op == TW_LOAD && expr->buffer == t->pointer && t->value)
        return t->value;
    bool is_index = expr->op == TW_FLOOR_DIV || expr->op == TW_FLOOR_MOD || expr->op == TW_LT || expr->op == TW_LE;
    return is_index && expr->args[0]->dtype == TW_I32 ? plainer(ir, expr) : expr;
}

static void track(tracker *t, tw_stmt *block);

/* NULL unless every trip adds the same constant. */
static tw_expr *step_of(const tracker *t, const tw_stmt *loop) {
    tw_ir *ir = t->ir;
    if (loop->op != TW_FOR || !t->value || tw_trip_count(ir, loop)->reads_memory || loop->vars[0]->dtype != TW_I32 ||
        tw_contains(loop->body, TW_BREAK) || tw_contains(loop->body, TW_CONTINUE))
        return NULL;
    tw_expr *before = tw_use(ir, tw_new_var(ir, "before", TW_I32));
    tracker trial = {ir, t->pointer, before};
    track(&trial, tw_clone_block(ir, loop->body));
    tw_expr *step = trial.value ? tw_simplify(ir, tw_sub(ir, trial.value, before)) : NULL;
    return step && step->op == TW_INT ? step : NULL;
}

static void track(tracker *t, tw_stmt *block) {
    tw_ir *ir = t->ir;
    TW_EACH_STMT (stmt, block) {
        ir->here = stmt->position;
        bool is_changed = stmt->op != TW_ALLOC && tw_mode_of(ir, stmt, t->pointer) & TW_WRITES;
        if (stmt->op == TW_WHILE && is_changed)
            t->value = NULL;
        tw_rewrite_operands(ir, stmt, put_value, t);
        tw_learn(ir, stmt);
        tw_expr *start = t->value, *step = is_changed ? step_of(t, stmt) : NULL;
        for (int i = 0; i < 2; i++) {
            t->value = step ? tw_add(ir, start, tw_mul(ir, tw_sub(ir, tw_use(ir, stmt->vars[0]), stmt->args[0]), step))
                       : is_changed && stmt->op != TW_IF ? NULL
                                                         : start;
            track(t, i ? stmt->otherwise : stmt->body);
        }
        t->value = step ? tw_add(ir, start, tw_mul(ir, tw_trip_count(ir, stmt), step)) : is_changed ? NULL : start;
        if (is_changed && stmt->op == TW_STORE && !stmt->args[0]->reads_memory)
            t->value = stmt->args[0];
    }
}

static bool is_register(const tw_ir *ir, const tw_buffer *buffer) {
    return tw_advice_at(ir, buffer->position).function == TW_SIMD_FUNCTION &&
           (buffer->space == TW_LOCAL || buffer->space == TW_FRAGMENT);
}

static bool track_pointer(tw_stmt *stmt, void *ir) {
    tw_buffer *buffer = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
    if (buffer && is_register(ir, buffer) && !buffer->rank && buffer->dtype == TW_I32)
        track(&(tracker){ir, buffer}, stmt->next);
    return true;
}

typedef struct {
    const tw_mode *modes;
    bool has_dropped;
} sweeper;

static tw_stmt *drop_unread(tw_ir *ir, tw_stmt *stmt, void *data) {
    sweeper *s = data;
    const tw_buffer *target = stmt->region_count && !stmt->var_count ? stmt->regions[0].buffer : NULL;
    bool is_dead =
        target ? is_register(ir, target) && !(s->modes[target->id] & TW_READS) : stmt->op == TW_PARALLEL && !stmt->body;
    s->has_dropped |= is_dead;
    return is_dead ? NULL : stmt;
}

void tw_tidy_registers(tw_ir *ir) {
    tw_walk(ir->body, track_pointer, ir);
    for (sweeper s = {.has_dropped = true}; s.has_dropped;) {
        s = (sweeper){tw_buffer_modes(ir)};
        tw_expand_all(ir, &ir->body, drop_unread, &s);
    }
}
