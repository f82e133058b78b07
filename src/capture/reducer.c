/* Reducers. The iterations of a parallel loop cannot share an element, so each gets its own, in a fragment as large
 * as the loop, and reductions follow:
 *
 *                                      fill(part, 0)
 *     parallel i, j:                   parallel i, j:
 *         total[i] += x[i, j]    ->        part[i, j] = part[i, j] + x[i, j]
 *                                      reduce(total, part) sum, axis 1, keep
 *
 * That needs the reducer's indices to be the loop's own, in order, or constants. Otherwise the loop runs in order. */
#include "capture/builder.h"

static const tw_view *reducer_of(tw_builder *builder, const tw_tile *tile) {
    if (!tile->view->is_reducer)
        TW_REFUSE(builder, "`%s` is not a reducer\tAllocate it with T.alloc_reducer.", tile->view->buffer->name);
    return tile->view;
}

tw_operand tw_build_reducer(tw_builder *builder, const tw_operand *in) {
    tw_view *view = tw_view_of(builder, in[0], "a reducer");
    view->combine = (tw_combine)tw_choice_of(builder, in[1], tw_combine_names(), "a reducer's `op`");
    if (view->combine >= TW_BIT_AND && tw_is_float(view->dtype))
        TW_REFUSE(builder, "a bitwise reducer needs integers, not %s", tw_dtypes[view->dtype].long_name);
    view->is_reducer = true;
    return TW_NOTHING;
}

tw_operand tw_build_reset(tw_builder *builder, const tw_operand *in) {
    tw_tile tile = tw_tile_of(builder, in[0], "a reducer");
    const tw_view *view = reducer_of(builder, &tile);
    tw_fill_tile(builder, tile, tw_identity(builder->ir, view->combine, view->dtype), -1);
    return TW_NOTHING;
}

/* Finds the region that the loop updates, and marks the loop's axes that it has. */
static bool follows_loop(tw_builder *builder, const tw_tile *element, const tw_scope *outer, tw_region *region,
                         bool *is_kept) {
    const tw_stmt *loop = outer->owner;
    for (const tw_scope *scope = builder->scope; scope != outer; scope = scope->parent)
        if (scope->owner->op == TW_PARALLEL)
            return false;
    for (int i = 0; i < loop->arg_count; i++)
        if (loop->args[i]->op != TW_INT || loop->args[i]->integer == 0)
            return false;
    tw_tile box = *element;
    for (int axis = 0, next = 0; axis < box.view->rank; axis++) {
        if (box.start[axis]->op == TW_INT)
            continue;
        while (next < loop->var_count && !tw_is_var(box.start[axis], loop->vars[next]))
            next++;
        if (next == loop->var_count)
            return false;
        box.start[axis] = tw_index(builder->ir, 0);
        box.length[axis] = loop->args[next];
        is_kept[next++] = true;
    }
    return tw_region_of(builder, &box, region);
}

static tw_buffer *partial_results(tw_ir *ir, const tw_view *reducer, int rank, const int64_t *shape) {
    return tw_new_buffer(ir, tw_format(ir->context, "%s_part", reducer->buffer->name), TW_FRAGMENT, reducer->dtype,
                         rank, shape);
}

/* Reduces the axes that are not kept, last first. */
static void fold_after(tw_ir *ir, tw_block *after, const tw_view *reducer, tw_buffer *part, tw_region total,
                       const bool *is_kept) {
    int first = 0;
    while (is_kept[first])
        first++;
    for (int axis = part->rank - 1; axis >= first; axis--) {
        if (is_kept[axis])
            continue;
        tw_stmt *reduce = tw_new_stmt(ir, TW_REDUCE, 2, 0, 0);
        reduce->regions[0] = total;
        reduce->regions[1] = tw_whole(ir, part);
        reduce->fold.combine = (int)reducer->combine;
        reduce->fold.axis = axis;
        reduce->fold.keep = axis == first;
        if (axis != first) {
            int64_t shape[TW_MAX_RANK];
            for (int i = 0; i < part->rank - 1; i++)
                shape[i] = tw_extent(part, i + (i >= axis));
            part = partial_results(ir, reducer, part->rank - 1, shape);
            tw_emit(after, tw_alloc(ir, part));
            reduce->regions[0] = tw_whole(ir, part);
        }
        tw_emit(after, reduce);
    }
}

/* An update under a branch or a loop goes to a scalar, which the iteration stores last. A chip with vector registers
 * then needs no memory for the fragment. */
static tw_buffer *hold_in_a_scalar(tw_ir *ir, tw_scope *loop, const tw_view *reducer, tw_buffer *part,
                                   tw_expr **indices) {
    tw_buffer *held = tw_new_buffer(ir, part->name, TW_LOCAL, part->dtype, 0, NULL);
    tw_emit(&loop->first, tw_alloc(ir, held));
    tw_emit(&loop->first, tw_store(ir, held, NULL, tw_identity(ir, reducer->combine, held->dtype)));
    tw_emit(&loop->last, tw_store(ir, part, indices, tw_load(ir, held, NULL)));
    return held;
}

static void contribute(tw_builder *builder, const tw_tile *element, tw_expr *value) {
    tw_ir *ir = builder->ir;
    tw_view *reducer = element->view;
    tw_scope *scope = tw_parallel_scope(builder);
    tw_region total;
    bool is_kept[TW_MAX_RANK] = {0}, is_shared = false;
    value = tw_cast(ir, reducer->dtype, value);
    if (scope && !follows_loop(builder, element, scope, &total, is_kept))
        scope->in_order = true;
    for (int i = 0; scope && !scope->in_order && i < scope->owner->var_count; i++)
        is_shared |= !is_kept[i];
    if (!is_shared) {
        tw_expr *old = tw_read(builder, reducer, element->start);
        tw_write(builder, reducer, element->start, tw_combined(ir, reducer->combine, old, value), -1);
        return;
    }

    const tw_stmt *loop = scope->owner;
    int64_t shape[TW_MAX_RANK];
    tw_expr *indices[TW_MAX_RANK];
    for (int i = 0; i < loop->var_count; i++) {
        shape[i] = loop->args[i]->integer;
        indices[i] = tw_use(ir, loop->vars[i]);
    }
    tw_buffer *part = partial_results(ir, reducer, loop->var_count, shape);
    tw_insert(scope->before, tw_fill(ir, tw_whole(ir, part), tw_identity(ir, reducer->combine, part->dtype)));
    tw_insert(scope->before, tw_alloc(ir, part));
    tw_buffer *held = builder->scope == scope ? part : hold_in_a_scalar(ir, scope, reducer, part, indices);
    tw_append_stmts(builder,
                    tw_store(ir, held, indices, tw_combined(ir, reducer->combine, tw_load(ir, held, indices), value)));
    fold_after(ir, &scope->after, reducer, part, total, is_kept);
}

tw_operand tw_build_contribute(tw_builder *builder, const tw_operand *in) {
    tw_tile element = tw_tile_of(builder, in[0], "what is updated");
    tw_dtype dtype = reducer_of(builder, &element)->dtype;
    if (in[0].kind != TW_OPERAND_SCALAR)
        TW_REFUSE(builder, "a reducer is updated one element at a time\tIndex every axis.");
    contribute(builder, &element, tw_scalar_as(builder, in[1], dtype));
    return TW_NOTHING;
}

bool tw_store_to_reducer(tw_builder *builder, const tw_tile *element, tw_expr *value) {
    static const tw_operator steps[TW_COMBINE_COUNT] = {TW_ADD, TW_MAX, TW_MIN, TW_AND, TW_OR, TW_XOR};
    tw_scope *scope = tw_parallel_scope(builder);
    if (!scope)
        return false;
    tw_expr *old = tw_read(builder, element->view, element->start);
    for (int i = 0; i < 2 && value->op == steps[element->view->combine]; i++) {
        if (tw_same(value->args[i], old)) {
            contribute(builder, element, value->args[!i]);
            return true;
        }
    }
    scope->in_order = true;
    return false;
}
