/* Deep copies: of one statement within its kernel, and of a whole kernel into another arena. */
#include "base/text.h"
#include "ir/stmt.h"

#include <string.h>

typedef struct {
    tw_ir *ir;
    bool is_whole_kernel; /* then variables and buffers are looked up by id, and nothing is shared */
    TW_LIST(tw_var *) old_vars;
    TW_LIST(tw_expr *) new_uses;
    const char *old_file, *new_file;
} cloner;

static const char *clone_string(cloner *c, const char *string) {
    return string && c->is_whole_kernel ? tw_format(c->ir->context, "%s", string) : string;
}

static tw_position clone_position(cloner *c, tw_position position) {
    if (position.file != c->old_file) {
        c->old_file = position.file;
        c->new_file = clone_string(c, position.file);
    }
    position.file = c->new_file;
    return position;
}

static const tw_layout *clone_layout(cloner *c, const tw_layout *layout) {
    return layout && c->is_whole_kernel ? memcpy(TW_NEW(c->ir->context, tw_layout), layout, sizeof *layout) : layout;
}

static tw_expr *clone_expr(cloner *c, tw_expr *expr) {
    if (!expr)
        return NULL;
    if (!c->is_whole_kernel)
        return tw_rewrite(c->ir, expr, tw_substitution_rule,
                          &(tw_substitution){c->old_vars.count, c->old_vars.items, c->new_uses.items});
    size_t size = sizeof(tw_expr) + (size_t)expr->count * sizeof(tw_expr *);
    tw_expr *clone = memcpy(tw_allocate(c->ir->context, 1, size), expr, size);
    clone->position = clone_position(c, expr->position);
    if (expr->op == TW_VAR)
        clone->var = c->ir->vars.items[expr->var->id];
    else if (expr->op == TW_LOAD || expr->op == TW_ADDRESS)
        clone->buffer = c->ir->buffers.items[expr->buffer->id];
    else if (expr->op == TW_PRIMITIVE)
        clone->name = clone_string(c, expr->name);
    for (int i = 0; i < expr->count; i++)
        clone->args[i] = clone_expr(c, expr->args[i]);
    return clone;
}

static void clone_facts(cloner *c, tw_var *clone, const tw_var *var) {
    clone->min = var->min;
    clone->max = var->max;
    clone->multiple = var->multiple;
    clone->definition = clone_expr(c, var->definition);
    clone->low = clone_expr(c, var->low);
    clone->limit = clone_expr(c, var->limit);
}

static tw_var *clone_binding(cloner *c, tw_var *var) {
    if (!var || c->is_whole_kernel)
        return var ? c->ir->vars.items[var->id] : NULL;
    tw_var *fresh = tw_new_var(c->ir, var->name, var->dtype);
    clone_facts(c, fresh, var);
    TW_PUSH(c->ir->context, c->old_vars, var);
    TW_PUSH(c->ir->context, c->new_uses, tw_use(c->ir, fresh));
    return fresh;
}

static void clone_operand(tw_expr **operand, void *data) { *operand = clone_expr(data, *operand); }

static tw_stmt *clone_block(cloner *c, const tw_stmt *block);

static tw_stmt *clone_one(cloner *c, const tw_stmt *stmt) {
    tw_stmt *clone = tw_new_stmt(c->ir, stmt->op, stmt->region_count, stmt->arg_count, stmt->var_count);
    clone->position = clone_position(c, stmt->position);
    clone->engine = stmt->engine;
    clone->guard = stmt->guard;
    clone->layout = clone_layout(c, stmt->layout);
    clone->text = clone_string(c, stmt->text);
    memcpy(clone->attributes, stmt->attributes, sizeof stmt->attributes);
    for (int r = 0; r < stmt->region_count; r++) {
        tw_buffer *buffer = c->ir->buffers.items[stmt->regions[r].buffer->id];
        clone->regions[r] = stmt->op == TW_ALLOC ? tw_whole(c->ir, buffer) : tw_clone_region(c->ir, &stmt->regions[r]);
        clone->regions[r].buffer = buffer;
    }
    for (int i = 0; i < stmt->arg_count; i++)
        clone->args[i] = stmt->args[i];
    tw_each_operand(clone, clone_operand, c);
    for (int i = 0; i < stmt->var_count; i++)
        clone->vars[i] = clone_binding(c, stmt->vars[i]);
    clone->body = clone_block(c, stmt->body);
    clone->otherwise = clone_block(c, stmt->otherwise);
    return clone;
}

static tw_stmt *clone_block(cloner *c, const tw_stmt *block) {
    tw_block clones = {0};
    for (; block; block = block->next)
        tw_emit(&clones, clone_one(c, block));
    return clones.first;
}

tw_stmt *tw_clone_stmt(tw_ir *ir, const tw_stmt *stmt) { return clone_one(&(cloner){.ir = ir}, stmt); }

tw_stmt *tw_clone_block(tw_ir *ir, const tw_stmt *block) { return clone_block(&(cloner){.ir = ir}, block); }

tw_ir *tw_clone_ir(tw_context *context, const tw_ir *ir) {
    tw_ir *clone = tw_new_ir(context, ir->name);
    cloner *c = &(cloner){.ir = clone, .is_whole_kernel = true};
    clone->here = clone->position = clone_position(c, ir->position);
    clone->order = ir->order;
    clone->panel = ir->panel;
    clone->may_keep_nans = ir->may_keep_nans;
    clone->source = clone_string(c, ir->source);
    TW_EACH (advice, ir->advice)
        TW_PUSH(context, clone->advice, *advice);
    TW_EACH (conflict, ir->conflicts)
        TW_PUSH(context, clone->conflicts, *conflict);
    TW_EACH (var, ir->vars)
        tw_new_var(clone, (*var)->name, (*var)->dtype);
    TW_EACH (buffer, ir->buffers) {
        tw_buffer *copy = memcpy(TW_NEW(context, tw_buffer), *buffer, sizeof **buffer);
        copy->name = clone_string(c, copy->name);
        copy->position = clone_position(c, copy->position);
        copy->layout = clone_layout(c, copy->layout);
        for (int axis = 0; axis < copy->rank; axis++) {
            copy->shape[axis] = clone_expr(c, copy->shape[axis]);
            copy->strides[axis] = clone_expr(c, copy->strides[axis]);
        }
        TW_PUSH(context, clone->buffers, copy);
    }
    TW_EACH (var, ir->vars)
        clone_facts(c, clone->vars.items[(*var)->id], *var);
    TW_EACH (parameter, ir->parameters) {
        tw_parameter copy = *parameter;
        copy.buffer = copy.buffer ? clone->buffers.items[copy.buffer->id] : NULL;
        copy.var = clone_binding(c, copy.var);
        TW_PUSH(context, clone->parameters, copy);
    }
    for (int axis = 0; axis < 3; axis++) {
        clone->grid[axis] = (tw_axis){clone_binding(c, ir->grid[axis].var), clone_expr(c, ir->grid[axis].extent)};
        clone->threads[axis] =
            (tw_axis){clone_binding(c, ir->threads[axis].var), clone_expr(c, ir->threads[axis].extent)};
    }
    clone->block_count = clone_binding(c, ir->block_count);
    clone->body = clone_block(c, ir->body);
    return clone;
}
