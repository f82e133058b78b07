/* Statements and blocks. */
#include "ir/stmt.h"

#include "base/integer.h"
#include "base/text.h"

tw_ir *tw_new_ir(tw_context *context, const char *name) {
    tw_ir *ir = TW_NEW(context, tw_ir);
    *ir = (tw_ir){.context = context, .name = tw_format(context, "%s", name)};
    return ir;
}

int64_t tw_thread_count(const tw_ir *ir) {
    int64_t count = 1;
    for (int axis = 0; axis < 3; axis++)
        if (ir->threads[axis].extent)
            count = tw_saturating_multiply(count, ir->threads[axis].extent->integer);
    return count;
}

tw_stmt *tw_new_stmt(tw_ir *ir, tw_op op, int region_count, int arg_count, int var_count) {
    tw_stmt *stmt = TW_NEW(ir->context, tw_stmt);
    stmt->op = op;
    stmt->position = ir->here;
    stmt->region_count = region_count;
    stmt->arg_count = arg_count;
    stmt->var_count = var_count;
    stmt->args = TW_NEW_ARRAY(ir->context, tw_expr *, arg_count);
    stmt->vars = TW_NEW_ARRAY(ir->context, tw_var *, var_count);
    return stmt;
}

tw_stmt *tw_alloc(tw_ir *ir, tw_buffer *buffer) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_ALLOC, 1, 0, 0);
    stmt->regions[0] = tw_whole(ir, buffer);
    return stmt;
}

tw_stmt *tw_let(tw_ir *ir, tw_var *var, tw_expr *value) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_LET, 0, 1, 1);
    stmt->vars[0] = var;
    stmt->args[0] = value;
    return stmt;
}

tw_stmt *tw_store(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices, tw_expr *value) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_STORE, 1, 1, 0);
    stmt->regions[0] = tw_element(ir, buffer, indices);
    stmt->args[0] = tw_cast(ir, buffer->dtype, value);
    return stmt;
}

tw_stmt *tw_for(tw_ir *ir, tw_var *index, tw_expr *start, tw_expr *stop, tw_stmt *body) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_FOR, 0, 2, 1);
    stmt->vars[0] = index;
    stmt->args[0] = tw_cast(ir, index->dtype, start);
    stmt->args[1] = tw_cast(ir, index->dtype, stop);
    stmt->body = body;
    return stmt;
}

tw_stmt *tw_if(tw_ir *ir, tw_expr *condition, tw_stmt *body, tw_stmt *otherwise) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_IF, 0, 1, 0);
    stmt->args[0] = condition;
    stmt->body = body;
    stmt->otherwise = otherwise;
    return stmt;
}

tw_stmt *tw_when(tw_ir *ir, tw_expr *condition, tw_stmt *body) {
    if (condition->op == TW_INT)
        return condition->integer ? body : NULL;
    return body ? tw_if(ir, condition, body, NULL) : NULL;
}

tw_stmt *tw_parallel(tw_ir *ir, int rank, const int64_t *extents) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_PARALLEL, 0, rank, rank);
    for (int axis = 0; axis < rank; axis++) {
        tw_var *index = tw_new_var(ir, (char[]){(char)('i' + axis), '\0'}, TW_I32);
        index->min = 0;
        index->max = extents[axis] - 1;
        stmt->vars[axis] = index;
        stmt->args[axis] = tw_index(ir, extents[axis]);
    }
    return stmt;
}

tw_stmt *tw_copy(tw_ir *ir, tw_region to, tw_region from) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_COPY, 2, 0, 0);
    stmt->regions[0] = tw_clone_region(ir, &to);
    stmt->regions[1] = tw_clone_region(ir, &from);
    return stmt;
}

tw_stmt *tw_fill(tw_ir *ir, tw_region to, tw_expr *value) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_FILL, 1, 1, 0);
    stmt->regions[0] = tw_clone_region(ir, &to);
    stmt->args[0] = tw_cast(ir, to.buffer->dtype, value);
    return stmt;
}

tw_stmt *tw_new_clock(tw_ir *ir, int period) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_CLOCK, 0, 0, 1);
    stmt->vars[0] = tw_new_var(ir, "tick", TW_I32);
    stmt->clock.period = period;
    return stmt;
}

tw_stmt *tw_call(tw_ir *ir, const char *name, int count, tw_expr *const *args) {
    tw_stmt *stmt = tw_new_stmt(ir, TW_CALL, 0, count, 0);
    stmt->text = name;
    for (int i = 0; i < count; i++)
        stmt->args[i] = args[i];
    return stmt;
}

void tw_emit(tw_block *block, tw_stmt *stmts) {
    if (!stmts)
        return;
    *(block->last ? &block->last->next : &block->first) = stmts;
    for (block->last = stmts; block->last->next;)
        block->last = block->last->next;
}

tw_expr *tw_emit_let(tw_ir *ir, tw_block *block, const char *name, tw_expr *value) {
    if (value->op == TW_INT || value->op == TW_FLOAT || value->op == TW_VAR)
        return value;
    tw_var *var = tw_new_var(ir, name, value->dtype);
    tw_emit(block, tw_let(ir, var, value));
    return tw_use(ir, var);
}

tw_stmt **tw_insert(tw_stmt **link, tw_stmt *stmts) {
    tw_stmt *rest = *link;
    for (*link = stmts; *link;)
        link = &(*link)->next;
    *link = rest;
    return link;
}

tw_stmt **tw_replace(tw_stmt **link, tw_stmt *stmts) {
    tw_stmt *old = *link;
    *link = old->next;
    old->next = NULL;
    return tw_insert(link, stmts);
}
