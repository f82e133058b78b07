/* A reduction folds its axis in half until one repeat holds it, or one element if the axis does not run along the
 * lanes. A scan along the lanes doubles its reach at each step. Narrow floats are combined in f32. */
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"
#include "base/text.h"
#include "lower/passes.h"

enum {
    MAX_ROW = 2040,      /* floats that a repeat stride can span */
    LARGE_BYTES = 65536, /* of a tile whose fold should not take scratch of its own size */
    LEAST_DOUBLED = 256, /* elements, below which a scan is quicker one at a time */
    SCRATCH_SHARE = 4
};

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
    tw_expr *zero = tw_index(ir, 0);
    if (to->buffer != from->buffer && pairs < kept) {
        /* From the last block boundary, as no instruction starts elsewhere. */
        int64_t first = pairs - pairs % tw_per_block(to->buffer->dtype);
        tw_stmt *rest = loop_over(ir, from, axis, kept - first);
        tw_expr *single = tw_index(ir, first);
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

static tw_stmt *combining(tw_ir *ir, const tw_stmt *fold, const tw_region *sums, const tw_region *from, tw_expr *first,
                          int64_t extent) {
    int axis = fold->fold.axis;
    tw_stmt *loop = loop_over(ir, from, axis, extent);
    tw_expr *sum = element(ir, sums, loop, axis, tw_index(ir, 0));
    tw_expr *next = tw_cast(ir, sum->dtype, element(ir, from, loop, axis, first));
    return assigning(ir, loop, sum, tw_combined(ir, fold->fold.combine, sum, next));
}

/* Combines the axis a chunk at a time into scratch of one chunk. */
static tw_region emit_chunks(tw_ir *ir, tw_block *block, const tw_stmt *fold, tw_dtype dtype, int64_t chunk) {
    const tw_region *from = &fold->regions[1];
    int axis = fold->fold.axis;
    int64_t chunks = from->extent[axis] / chunk, rest = from->extent[axis] % chunk;
    tw_region sums = emit_scratch(ir, block, fold, dtype, chunk), first = tw_clone_region(ir, from);
    tw_slice_region(ir, &first, axis, tw_index(ir, 0), chunk);
    tw_emit(block, tw_copy(ir, sums, first));
    tw_var *index = tw_new_index(ir, "chunk", chunks - 1);
    tw_expr *start = tw_times(ir, tw_plus(ir, tw_use(ir, index), 1), chunk);
    tw_emit(block, tw_for(ir, index, tw_index(ir, 0), tw_index(ir, chunks - 1),
                          combining(ir, fold, &sums, from, start, chunk)));
    if (rest)
        tw_emit(block, combining(ir, fold, &sums, from, tw_index(ir, chunks * chunk), rest));
    return tw_clone_region(ir, &sums);
}

static tw_stmt *expand_reduce(tw_ir *ir, const tw_stmt *fold, int64_t large_bytes) {
    const tw_region *to = &fold->regions[0];
    tw_region from = tw_clone_region(ir, &fold->regions[1]);
    tw_dtype dtype = tw_is_float(to->buffer->dtype) ? TW_F32 : to->buffer->dtype;
    int axis = fold->fold.axis;
    tw_block block = {0};
    bool is_scratch = from.buffer->space != TW_UB || from.buffer->dtype != dtype || !tw_has_aligned_rows(ir, &from);
    int64_t across = tw_region_size(&from) / from.extent[axis] * tw_bytes(dtype);
    int64_t chunk = tw_round_up(tw_larger(large_bytes / SCRATCH_SHARE / across, 1),
                                axis == tw_lane_axis(from.buffer) ? TW_REPEAT_BYTES / tw_bytes(dtype) : 1);
    if (from.extent[axis] > SCRATCH_SHARE * chunk && tw_is_inside(ir, &from)) {
        from = emit_chunks(ir, &block, fold, dtype, chunk);
        is_scratch = true;
    } else if (is_scratch) {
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

/* Combines each element with the one `reach` before it, or after it in reverse. */
static void emit_doubling(tw_ir *ir, tw_block *block, const tw_stmt *fold, const tw_region *to, const tw_region *from,
                          int64_t reach) {
    int axis = fold->fold.axis;
    int64_t pairs = from->extent[axis] - reach;
    /* No instruction writes one column, or from the middle of a block. Those steps cover the row, under a mask. */
    bool reverse = fold->fold.reverse, is_masked = pairs == 1 || (!reverse && reach % tw_per_block(to->buffer->dtype));
    tw_stmt *loop = loop_over(ir, from, axis, is_masked ? from->extent[axis] : pairs);
    tw_expr *own = tw_index(ir, is_masked || reverse ? 0 : reach), *old = element(ir, from, loop, axis, own);
    tw_expr *other = element(ir, from, loop, axis, tw_plus(ir, own, reverse ? reach : -reach));
    tw_expr *sum = tw_combined(ir, fold->fold.combine, other, old);
    if (is_masked)
        sum = tw_select(ir, tw_in_bounds(ir, other->buffer, other->args), sum, old);
    else
        tw_emit(block, tw_copy(ir, *to, *from));
    tw_emit(block, assigning(ir, loop, element(ir, to, loop, axis, own), sum));
}

static tw_stmt *scan_by_doubling(tw_ir *ir, const tw_stmt *fold) {
    tw_dtype dtype = tw_is_float(fold->regions[0].buffer->dtype) ? TW_F32 : fold->regions[0].buffer->dtype;
    int64_t extent = fold->regions[1].extent[fold->fold.axis];
    tw_block block = {0};
    tw_region sums[2];
    for (int i = 0; i < 2; i++)
        sums[i] = emit_scratch(ir, &block, fold, dtype, extent);
    tw_emit(&block, tw_copy(ir, sums[0], fold->regions[1]));
    int last = 0;
    for (int64_t reach = 1; reach < extent; reach *= 2, last = !last)
        emit_doubling(ir, &block, fold, &sums[!last], &sums[last], reach);
    tw_emit(&block, tw_copy(ir, fold->regions[0], sums[last]));
    return block.first;
}

static tw_stmt *expand_scan(tw_ir *ir, const tw_stmt *fold, int64_t large_bytes) {
    int axes[TW_MAX_RANK], count = tw_long_axes(&fold->regions[1], axes),
                           bytes = tw_bytes(fold->regions[0].buffer->dtype);
    int64_t size = tw_region_size(&fold->regions[1]);
    if (count && axes[count - 1] == fold->fold.axis && (bytes == 2 || bytes == 4) && size >= LEAST_DOUBLED &&
        size * tw_bytes(TW_F32) * 2 <= large_bytes)
        return scan_by_doubling(ir, fold);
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

static tw_stmt *expand(tw_ir *ir, tw_stmt *stmt, void *large_bytes) {
    if (stmt->op != TW_REDUCE && stmt->op != TW_SCAN)
        return stmt;
    return (stmt->op == TW_REDUCE ? expand_reduce : expand_scan)(ir, stmt, *(int64_t *)large_bytes);
}

void tw_expand_folds(tw_compilation *compilation) {
    int64_t budget = compilation->plan.tile_bytes[TW_UB];
    tw_expand(compilation->ir, &compilation->ir->body, expand, &(int64_t){budget ? budget : LARGE_BYTES});
}
