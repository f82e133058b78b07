#include "capture/rehearsal.h"

#include "eval/value.h"

/* Large enough that a length which is divided by a tile's still gives a loop several trips. */
static const tw_finding guess = {1024, true};

void tw_note(tw_ir *ir, tw_notes *notes, const void *name, tw_finding value) {
    TW_EACH (noted, *notes) {
        if (noted->name == name) {
            noted->value = value;
            return;
        }
    }
    TW_PUSH(ir->context, *notes, (tw_noted){name, value});
}

tw_finding tw_work_out(const tw_notes *notes, const tw_expr *expr) {
    if (expr->op == TW_INT)
        return (tw_finding){expr->integer};
    if (expr->op == TW_VAR || expr->op == TW_LOAD) {
        TW_EACH (noted, *notes)
            if (noted->name == (expr->op == TW_VAR ? (void *)expr->var : (void *)expr->buffer))
                return noted->value;
        if (expr->op == TW_VAR && expr->var->definition)
            return tw_work_out(notes, expr->var->definition);
    }
    if (expr->op < TW_CAST || tw_is_float(expr->dtype)) {
        bool is_index = expr->op == TW_VAR && expr->var->limit;
        return is_index || expr->dtype == TW_BOOL ? (tw_finding){!is_index, true} : guess;
    }
    tw_finding a = tw_work_out(notes, expr->args[0]), b = {0};
    if (expr->op == TW_SELECT)
        b = tw_work_out(notes, expr->args[a.number ? 1 : 2]);
    else if (expr->count > 1 && !tw_is_decided(expr, a.number))
        b = tw_work_out(notes, expr->args[1]);
    if (expr->op != TW_SELECT && !tw_apply(expr, a.number, b.number, &b.number))
        return guess;
    return (tw_finding){b.number, a.is_guess || b.is_guess};
}

static void rehearse(tw_ir *ir, tw_notes *notes, tw_stmt *stmt, bool is_doubtful) {
    bool sets_scalar = stmt->op != TW_ALLOC && stmt->region_count && stmt->regions[0].buffer->space == TW_LOCAL &&
                       !stmt->regions[0].buffer->rank;
    if (stmt->op == TW_LET ? !tw_is_float(stmt->vars[0]->dtype) : sets_scalar) {
        tw_finding value = stmt->op == TW_LET || stmt->op == TW_STORE ? tw_work_out(notes, stmt->args[0]) : guess;
        value.is_guess |= is_doubtful;
        tw_note(ir, notes, sets_scalar ? (void *)stmt->regions[0].buffer : (void *)stmt->vars[0], value);
    }
    tw_finding runs = stmt->op == TW_IF ? tw_work_out(notes, stmt->args[0]) : guess;
    for (int side = 0; side < 2; side++)
        if (runs.is_guess || side == !runs.number)
            TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body)
                rehearse(ir, notes, inner, is_doubtful || runs.is_guess);
}

void tw_rehearse(tw_ir *ir, tw_notes *notes, tw_stmt *stmt) { rehearse(ir, notes, stmt, false); }
