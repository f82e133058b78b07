/* See passes.h.
 *
 *     let x = A[i, j] if c    =>    let x = select(c, select(j < n, A[i * n + j], 0.0), 0.0) */
#include "analysis/layout.h"
#include "base/integer.h"
#include "lower/passes.h"

typedef struct {
    tw_buffer **flat; /* by id */
} flattener;

static tw_buffer *flat_twin(tw_ir *ir, flattener *f, tw_buffer *buffer) {
    if (f->flat[buffer->id])
        return f->flat[buffer->id];
    bool is_global = buffer->space == TW_GLOBAL;
    int64_t size = is_global ? TW_INFINITE : tw_version_bytes(buffer) / tw_bytes(buffer->dtype) * buffer->versions;
    tw_space space = buffer->space == TW_FRAGMENT ? TW_LOCAL : buffer->space;
    tw_buffer *twin = tw_new_buffer(ir, buffer->name, space, buffer->dtype, 1, &size);
    twin->position = buffer->position;
    twin->strides[0] = is_global ? tw_index(ir, 1) : NULL;
    twin->alignment = buffer->alignment;
    twin->may_overlap = buffer->may_overlap;
    twin->unchecked = is_global;
    twin->address = buffer->address;
    return f->flat[buffer->id] = twin;
}

static bool is_scalar(const tw_buffer *buffer) { return buffer->space == TW_LOCAL && buffer->rank == 0; }

static tw_expr *is_inside(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices) {
    return buffer->space == TW_GLOBAL && !buffer->unchecked ? tw_in_bounds(ir, buffer, indices) : tw_bool(ir, true);
}

static tw_expr *flatten_access(tw_ir *ir, tw_expr *expr, void *f) {
    if ((expr->op != TW_LOAD && expr->op != TW_ADDRESS) || is_scalar(expr->buffer))
        return expr;
    tw_buffer *twin = flat_twin(ir, f, expr->buffer);
    tw_expr *offset = tw_buffer_offset(ir, expr->buffer, expr->args);
    if (expr->op == TW_ADDRESS)
        return tw_address(ir, twin, &offset);
    return tw_select(ir, is_inside(ir, expr->buffer, expr->args), tw_load(ir, twin, &offset),
                     tw_constant(ir, expr->dtype, 0));
}

static tw_stmt *flatten_stmt(tw_ir *ir, tw_stmt *stmt, void *f) {
    tw_rewrite_operands(ir, stmt, flatten_access, f);
    if (stmt->op == TW_LET && stmt->guard) {
        stmt->args[0] = tw_select(ir, stmt->guard, stmt->args[0], tw_constant(ir, stmt->vars[0]->dtype, 0));
        stmt->guard = NULL;
    }
    if (!stmt->region_count || is_scalar(stmt->regions[0].buffer))
        return stmt;
    const tw_region *region = &stmt->regions[0];
    tw_buffer *twin = flat_twin(ir, f, region->buffer);
    if (stmt->op == TW_ALLOC)
        return tw_alloc(ir, twin);
    if (stmt->op != TW_STORE)
        tw_fail_as(ir->context, TW_ERROR_INTERNAL, stmt->position, "no instructions were chosen for this %s",
                   tw_ops[stmt->op].name);
    tw_expr *inside = is_inside(ir, region->buffer, region->start);
    tw_expr *offset = tw_buffer_offset(ir, region->buffer, region->start), *guard = stmt->guard;
    stmt->regions[0] = tw_element(ir, twin, &offset);
    stmt->guard = guard ? tw_and(ir, guard, inside) : inside;
    return stmt;
}

/* Neighbours with one guard share one branch, unless the guard reads what they may change. */
static void branch_on_guards(tw_ir *ir, tw_stmt **link) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *first = *link, *last = first;
        tw_expr *guard = first->guard;
        first->guard = NULL;
        if (guard && !tw_is_constant(guard, true)) {
            while (!guard->reads_memory && last->next && last->next->guard && tw_same(last->next->guard, guard)) {
                last = last->next;
                last->guard = NULL;
            }
            ir->here = first->position;
            *link = tw_if(ir, guard, first, NULL);
            (*link)->next = last->next;
            last->next = NULL;
        }
        branch_on_guards(ir, &(*link)->body);
        branch_on_guards(ir, &(*link)->otherwise);
    }
}

void tw_flatten(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    flattener f = {TW_NEW_ARRAY(ir->context, tw_buffer *, ir->buffers.count)};
    tw_expand_all(ir, &ir->body, flatten_stmt, &f);
    branch_on_guards(ir, &ir->body);
    TW_EACH (parameter, ir->parameters)
        if (parameter->buffer)
            parameter->buffer = flat_twin(ir, &f, parameter->buffer);
}
