#include "analysis/taint.h"

#include "analysis/access.h"

bool tw_is_tainted(const tw_taint *taint, const tw_expr *expr) {
    if (expr->op == TW_VAR)
        return expr->var->id < taint->var_count && taint->vars[expr->var->id];
    if (expr->op == TW_LOAD && expr->buffer->id < taint->buffer_count && taint->buffers[expr->buffer->id])
        return true;
    for (int i = 0; i < expr->count; i++)
        if (tw_is_tainted(taint, expr->args[i]))
            return true;
    return false;
}

typedef struct {
    const tw_taint *taint;
    bool found;
} search;

static void test_operand(tw_expr **operand, void *data) {
    search *s = data;
    s->found = s->found || tw_is_tainted(s->taint, *operand);
}

bool tw_has_tainted_operand(const tw_taint *taint, tw_stmt *stmt) {
    search s = {taint, false};
    tw_each_operand(stmt, test_operand, &s);
    return s.found;
}

static bool test_stmt(tw_stmt *stmt, void *data) {
    tw_each_operand(stmt, test_operand, data);
    return !((search *)data)->found;
}

tw_taint tw_no_taint(tw_ir *ir) {
    return (tw_taint){TW_NEW_ARRAY(ir->context, bool, ir->vars.count),
                      TW_NEW_ARRAY(ir->context, bool, ir->buffers.count), ir->vars.count, ir->buffers.count};
}

static tw_taint thread_indices(tw_ir *ir) {
    tw_taint taint = tw_no_taint(ir);
    for (int axis = 0; axis < 3; axis++)
        if (ir->threads[axis].var)
            taint.vars[ir->threads[axis].var->id] = true;
    return taint;
}

bool tw_uses_thread_index(tw_ir *ir) {
    tw_taint taint = thread_indices(ir);
    search s = {&taint, false};
    tw_walk(ir->body, test_stmt, &s);
    return s.found || tw_contains(ir->body, TW_EXTERN);
}

typedef struct {
    tw_taint taint;
    bool taints_atomics, changed;
} spreader;

static void mark(spreader *s, bool *flag) {
    s->changed |= !*flag;
    *flag = true;
}

/* Returns whether the block can leave its loop under tainted control. */
static bool spread(spreader *s, tw_stmt *block, bool under_taint) {
    bool escapes = false;
    TW_EACH_STMT (stmt, block) {
        bool by_data = stmt->op == TW_PARALLEL || stmt->op == TW_EXTERN || tw_has_tainted_operand(&s->taint, stmt);
        if (stmt->op == TW_ATOMIC)
            by_data |= under_taint || s->taints_atomics;
        for (int i = 0; i < stmt->var_count && by_data; i++)
            mark(s, &s->taint.vars[stmt->vars[i]->id]);
        bool is_tainted = by_data || under_taint;
        if (stmt->op != TW_ALLOC && stmt->region_count && stmt->regions[0].buffer->space == TW_LOCAL) {
            bool from_tainted = stmt->region_count > 1 && s->taint.buffers[stmt->regions[1].buffer->id];
            if (is_tainted || from_tainted)
                mark(s, &s->taint.buffers[stmt->regions[0].buffer->id]);
        }
        for (int i = 0; i < stmt->arg_count && stmt->op == TW_EXTERN; i++)
            if (stmt->args[i]->op == TW_ADDRESS && stmt->args[i]->buffer->space == TW_LOCAL)
                mark(s, &s->taint.buffers[stmt->args[i]->buffer->id]);
        bool inner_escapes = spread(s, stmt->body, is_tainted);
        inner_escapes |= spread(s, stmt->otherwise, is_tainted);
        if (!tw_is_loop(stmt))
            escapes |= inner_escapes || (under_taint && (stmt->op == TW_BREAK || stmt->op == TW_CONTINUE));
        else if (inner_escapes && !is_tainted)
            spread(s, stmt->body, true);
    }
    return escapes;
}

static tw_taint fixed_point(tw_ir *ir, tw_taint seeds, bool taints_atomics) {
    spreader s = {seeds, taints_atomics, true};
    while (s.changed) {
        s.changed = false;
        spread(&s, ir->body, false);
    }
    return s.taint;
}

tw_taint tw_find_varying(tw_ir *ir) { return fixed_point(ir, thread_indices(ir), tw_uses_thread_index(ir)); }

tw_taint tw_find_dependent(tw_ir *ir, const tw_var *var) {
    tw_taint seeds = tw_no_taint(ir);
    seeds.vars[var->id] = true;
    return fixed_point(ir, seeds, true);
}

tw_taint tw_find_stream_bound(tw_ir *ir) {
    tw_taint seeds = thread_indices(ir);
    const tw_mode *modes = tw_buffer_modes(ir);
    TW_EACH (buffer, ir->buffers) {
        tw_space space = (*buffer)->space;
        seeds.buffers[(*buffer)->id] = space == TW_GLOBAL ? modes[(*buffer)->id] & TW_WRITES : space != TW_LOCAL;
    }
    return fixed_point(ir, seeds, true);
}
