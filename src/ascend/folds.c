/* A reduction folds its axis in half until one repeat holds it, or one element if the axis does not run along the
 * lanes. Narrow floats are combined in f32. */
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"
#include "base/text.h"
#include "lower/passes.h"

enum { MAX_ROW = 2040 }; /* floats that a repeat stride can span */

static const char *const repeat_reductions[TW_COMBINE_COUNT] = {
    [TW_SUM] = "asc_repeat_reduce_sum",
    [TW_MAXIMUM] = "asc_repeat_reduce_max_only_value",
    [TW_MINIMUM] = "asc_repeat_reduce_min_only_value",
};

static const char *const block_reductions[TW_COMBINE_COUNT] = {
    [TW_SUM] = "asc_datablock_reduce_sum",
    [TW_MAXIMUM] = "asc_datablock_reduce_max",
    [TW_MINIMUM] = "asc_datablock_reduce_min",
};

/* A parallel loop over every axis of a region, but only `extent` of `axis`. */
static tw_stmt *loop_over(tw_ir *ir, const tw_region *region, int axis, int64_t extent) {
    int64_t extents[TW_MAX_RANK];
    for (int i = 0; i < region->buffer->rank; i++)
        extents[i] = i == axis ? extent : region->extent[i];
    tw_stmt *loop = tw_parallel(ir, region->buffer->rank, extents);
    loop->parallel.is_implied = true;
    return loop;
}

/* The element that such a loop is at, but `shift` further along `axis`. */
static tw_expr *element(tw_ir *ir, const tw_region *region, const tw_stmt *loop, int axis, tw_expr *shift) {
    tw_expr *indices[TW_MAX_RANK];
    for (int i = 0; i < region->buffer->rank; i++) {
        indices[i] = region->start[i];
        if (!tw_is_constant(loop->args[i], 1))
            indices[i] = tw_add(ir, indices[i], tw_use(ir, loop->vars[i]));
    }
    indices[axis] = tw_add(ir, indices[axis], shift);
    return tw_load(ir, region->buffer, indices);
}

static tw_stmt *assigning(tw_ir *ir, tw_stmt *loop, const tw_expr *to, tw_expr *value) {
    loop->body = tw_store(ir, to->buffer, to->args, value);
    return loop;
}

static tw_region emit_scratch(tw_ir *ir, tw_block *block, const tw_stmt *fold, tw_dtype dtype, int64_t extent) {
    const tw_region *from = &fold->regions[1];
    int64_t shape[TW_MAX_RANK];
    for (int axis = 0; axis < from->buffer->rank; axis++)
        shape[axis] = axis == fold->fold.axis ? extent : from->extent[axis];
    const char *name = tw_format(ir->context, "%s_partial", fold->regions[0].buffer->name);
    return tw_whole(ir, tw_emit_tile(ir, block, name, dtype, from->buffer->rank, shape));
}

/* Leaves the first `kept` elements of the axis in `to`, each combined with one of the rest while those last. */
static void emit_halving(tw_ir *ir, tw_block *block, const tw_stmt *fold, const tw_region *to, const tw_region *from,
                         int64_t kept) {
    int axis = fold->fold.axis;
    int64_t pairs = from->extent[axis] - kept;
    tw_expr *zero = tw_index(ir, 0), *single = tw_index(ir, pairs);
    if (to->buffer != from->buffer && pairs < kept) {
        /* From the last block boundary, as no instruction starts elsewhere. */
        int64_t first = pairs - pairs % tw_per_block(to->buffer->dtype);
        tw_stmt *rest = loop_over(ir, from, axis, kept - first);
        single = tw_index(ir, first);
        tw_emit(block, assigning(ir, rest, element(ir, to, rest, axis, single), element(ir, from, rest, axis, single)));
    }
    tw_stmt *loop = loop_over(ir, from, axis, pairs);
    tw_expr *sum = tw_combined(ir, fold->fold.combine, element(ir, from, loop, axis, zero),
                               element(ir, from, loop, axis, tw_index(ir, kept)));
    tw_emit(block, assigning(ir, loop, element(ir, to, loop, axis, zero), sum));
}

/* The instruction takes rows and lanes. Any axes before those become serial loops. */
static tw_stmt *reduce_repeats(tw_ir *ir, const tw_stmt *fold, const tw_region *to, const tw_region *from) {
    int axis = fold->fold.axis, rows = axis > 0 ? tw_lane_axis(to->buffer) : -1;
    tw_stmt *all = loop_over(ir, from, axis, from->extent[axis]);
    tw_expr *source = element(ir, from, all, axis, tw_index(ir, 0));
    tw_expr *target = tw_substitute(ir, element(ir, to, all, axis, tw_index(ir, 0)), all->vars[axis], tw_index(ir, 0));
    tw_stmt *task = tw_on(TW_VECTOR_V, tw_new_stmt(ir, TW_PARALLEL, 0, 2, 2));
    task->var_count = task->arg_count = 0;
    tw_stmt *outermost =
        assigning(ir, task, target, tw_primitive(ir, TW_F32, repeat_reductions[fold->fold.combine], 1, &source));
    for (int i = 0; i <= axis; i++) {
        if (i == rows || i == axis) {
            task->vars[task->var_count++] = all->vars[i];
            task->args[task->arg_count++] = all->args[i];
        } else if (from->extent[i] > 1) {
            outermost = tw_for(ir, all->vars[i], tw_index(ir, 0), all->args[i], outermost);
        }
    }
    return outermost;
}

/* Leaves one element of each block of a matrix. A repeat of this takes a seventh of the time of reducing it whole. */
static tw_region emit_block_reduction(tw_ir *ir, tw_block *block, const tw_stmt *fold, const tw_region *from) {
    int64_t per_block = tw_per_block(TW_F32);
    tw_region to = emit_scratch(ir, block, fold, TW_F32, from->extent[1] / per_block);
    tw_stmt *task = tw_on(TW_VECTOR_V, tw_parallel(ir, 2, from->extent));
    tw_expr *source = element(ir, from, task, 1, tw_index(ir, 0));
    tw_expr *indices[] = {tw_use(ir, task->vars[0]),
                          tw_simplify(ir, tw_over(ir, tw_use(ir, task->vars[1]), per_block))};
    task->body =
        tw_store(ir, to.buffer, indices, tw_primitive(ir, TW_F32, block_reductions[fold->fold.combine], 1, &source));
    tw_emit(block, task);
    return to;
}

static tw_stmt *expand_reduce(tw_ir *ir, const tw_stmt *fold) {
    const tw_region *to = &fold->regions[0];
    tw_region from = tw_clone_region(ir, &fold->regions[1]);
    tw_dtype dtype = tw_is_float(to->buffer->dtype) ? TW_F32 : to->buffer->dtype;
    int axis = fold->fold.axis;
    tw_block block = {0};
    bool is_scratch = from.buffer->space != TW_UB || from.buffer->dtype != dtype || !tw_has_aligned_rows(ir, &from);
    if (is_scratch) {
        tw_region copy = emit_scratch(ir, &block, fold, dtype, from.extent[axis]);
        tw_emit(&block, tw_copy(ir, copy, from));
        from = copy;
    }
    bool along_lanes = axis == tw_lane_axis(from.buffer) && from.extent[axis] > 1;
    int64_t last = along_lanes && dtype == TW_F32 ? TW_REPEAT_BYTES / tw_bytes(dtype) : 1;
    while (from.extent[axis] > last) {
        int64_t unit =
            along_lanes && from.extent[axis] > tw_per_block(dtype) ? tw_larger(last, tw_per_block(dtype)) : 1;
        int64_t kept = tw_round_up(tw_ceil_quotient(from.extent[axis], 2), unit);
        tw_region half = is_scratch && kept > 1 ? from : emit_scratch(ir, &block, fold, dtype, kept);
        emit_halving(ir, &block, fold, &half, &from, kept);
        from = half;
        from.extent[axis] = kept;
        is_scratch = true;
    }
    bool fills_repeats = from.buffer->rank == 2 && axis == 1 && from.extent[1] == last &&
                         from.extent[0] % tw_per_block(dtype) == 0 && tw_extent(from.buffer, 1) <= MAX_ROW;
    while (fills_repeats && from.extent[axis] > 1)
        from = emit_block_reduction(ir, &block, fold, &from);
    if (from.extent[axis] > 1) {
        tw_region result = emit_scratch(ir, &block, fold, dtype, 1);
        tw_emit(&block, reduce_repeats(ir, fold, &result, &from));
        from = result;
    }
    tw_stmt *finish = tw_copy(ir, *to, from);
    if (fold->fold.keep) {
        finish = tw_as_parallel(ir, finish);
        tw_stmt *store = finish->body->op == TW_IF ? finish->body->body : finish->body;
        tw_expr *value = store->args[0]->op == TW_CAST ? store->args[0]->args[0] : store->args[0];
        tw_expr *old = tw_cast(ir, dtype, tw_load(ir, to->buffer, store->regions[0].start));
        store->args[0] = tw_cast(ir, to->buffer->dtype, tw_combined(ir, fold->fold.combine, old, value));
    }
    tw_emit(&block, finish);
    return block.first;
}

static tw_stmt *expand_scan(tw_ir *ir, const tw_stmt *fold) {
    int axis = fold->fold.axis, direction = fold->fold.reverse ? -1 : 1;
    int64_t extent = fold->regions[1].extent[axis];
    tw_block block = {0};
    tw_region sums = emit_scratch(ir, &block, fold, fold->regions[0].buffer->dtype, extent);
    tw_emit(&block, tw_copy(ir, sums, fold->regions[1]));
    tw_var *step = tw_new_index(ir, "step", extent - 1);
    tw_expr *previous = tw_plus(ir, tw_times(ir, tw_use(ir, step), direction), fold->fold.reverse ? extent - 1 : 0);
    tw_stmt *loop = loop_over(ir, &sums, axis, 1);
    tw_expr *next = element(ir, &sums, loop, axis, tw_plus(ir, previous, direction));
    assigning(ir, loop, next, tw_combined(ir, fold->fold.combine, element(ir, &sums, loop, axis, previous), next));
    if (extent > 1)
        tw_emit(&block, tw_for(ir, step, tw_index(ir, 0), tw_index(ir, extent - 1), loop));
    tw_emit(&block, tw_copy(ir, fold->regions[0], sums));
    return block.first;
}

static tw_stmt *expand(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    return stmt->op == TW_REDUCE ? expand_reduce(ir, stmt) : stmt->op == TW_SCAN ? expand_scan(ir, stmt) : stmt;
}

void tw_expand_folds(tw_compilation *compilation) { tw_expand(compilation->ir, &compilation->ir->body, expand, NULL); }
