/* Walks and rewrites over statements. */
#include "ir/stmt.h"

void tw_walk(tw_stmt *block, bool (*visit)(tw_stmt *stmt, void *data), void *data) {
    TW_EACH_STMT (stmt, block)
        if (visit(stmt, data)) {
            tw_walk(stmt->body, visit, data);
            tw_walk(stmt->otherwise, visit, data);
        }
}

typedef struct {
    tw_op op;
    bool found;
} op_search;

static bool look_for_op(tw_stmt *stmt, void *data) {
    op_search *search = data;
    search->found |= stmt->op == search->op;
    return !search->found;
}

bool tw_contains(tw_stmt *block, tw_op op) {
    op_search search = {op, false};
    tw_walk(block, look_for_op, &search);
    return search.found;
}

static bool look_for_order(tw_stmt *stmt, void *found) {
    if (stmt->op == TW_ATOMIC && stmt->fold.ordered)
        *(tw_stmt **)found = stmt;
    return true;
}

tw_stmt *tw_find_ordered_atomic(tw_stmt *block) {
    tw_stmt *found = NULL;
    tw_walk(block, look_for_order, &found);
    return found;
}

static void expand_block(tw_ir *ir, tw_stmt **block, tw_expander *expand, void *data, bool enters_tasks) {
    /* The result is kept aside, so that whatever tw_declare puts at the head meanwhile stays in front of it. */
    tw_stmt *next = *block;
    tw_block result = {0};
    *block = NULL;
    while (next) {
        tw_stmt *stmt = next;
        next = stmt->next;
        stmt->next = NULL;
        if (enters_tasks || !tw_is_task(stmt)) {
            expand_block(ir, &stmt->body, expand, data, enters_tasks);
            expand_block(ir, &stmt->otherwise, expand, data, enters_tasks);
        }
        ir->here = stmt->position;
        tw_emit(&result, expand(ir, stmt, data));
    }
    while (*block)
        block = &(*block)->next;
    *block = result.first;
}

void tw_expand(tw_ir *ir, tw_stmt **block, tw_expander *expand, void *data) {
    expand_block(ir, block, expand, data, false);
}

void tw_expand_all(tw_ir *ir, tw_stmt **block, tw_expander *expand, void *data) {
    expand_block(ir, block, expand, data, true);
}

void tw_each_operand(tw_stmt *stmt, void (*visit)(tw_expr **operand, void *data), void *data) {
    if (stmt->guard)
        visit(&stmt->guard, data);
    for (int r = 0; r < stmt->region_count && stmt->op != TW_ALLOC; r++) {
        tw_region *region = &stmt->regions[r];
        for (int i = 0; i < tw_index_count(region->buffer); i++)
            visit(&region->start[i], data);
        for (int axis = 0; region->valid && axis < region->buffer->rank; axis++)
            if (region->valid[axis])
                visit(&region->valid[axis], data);
    }
    for (int i = 0; i < stmt->arg_count; i++)
        visit(&stmt->args[i], data);
}

typedef struct {
    tw_ir *ir;
    tw_rule *rule;
    void *data;
} rewriter;

static void rewrite_operand(tw_expr **operand, void *data) {
    rewriter *r = data;
    *operand = tw_rewrite(r->ir, *operand, r->rule, r->data);
}

void tw_rewrite_operands(tw_ir *ir, tw_stmt *stmt, tw_rule *rule, void *data) {
    tw_each_operand(stmt, rewrite_operand, &(rewriter){ir, rule, data});
}

void tw_rewrite_stmt(tw_ir *ir, tw_stmt *stmt, tw_rule *rule, void *data) {
    tw_rewrite_operands(ir, stmt, rule, data);
    tw_rewrite_block(ir, stmt->body, rule, data);
    tw_rewrite_block(ir, stmt->otherwise, rule, data);
}

void tw_rewrite_block(tw_ir *ir, tw_stmt *block, tw_rule *rule, void *data) {
    TW_EACH_STMT (stmt, block)
        tw_rewrite_stmt(ir, stmt, rule, data);
}

static tw_expr *retarget_access(tw_ir *ir, tw_expr *expr, void *data) {
    tw_buffer **pair = data;
    if ((expr->op != TW_LOAD && expr->op != TW_ADDRESS) || expr->buffer != pair[0])
        return expr;
    return (expr->op == TW_LOAD ? tw_load : tw_address)(ir, pair[1], expr->args);
}

void tw_retarget_operands(tw_ir *ir, tw_stmt *stmt, tw_buffer *from, tw_buffer *to) {
    tw_rewrite_operands(ir, stmt, retarget_access, (tw_buffer *[]){from, to});
    for (int r = 0; r < stmt->region_count; r++)
        if (stmt->regions[r].buffer == from)
            stmt->regions[r].buffer = to;
}

void tw_retarget(tw_ir *ir, tw_stmt *stmt, tw_buffer *from, tw_buffer *to) {
    tw_retarget_operands(ir, stmt, from, to);
    TW_EACH_STMT (inner, stmt->body)
        tw_retarget(ir, inner, from, to);
    TW_EACH_STMT (inner, stmt->otherwise)
        tw_retarget(ir, inner, from, to);
}
