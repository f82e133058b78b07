/* Products, reductions and scans. Their operands must be regions, so a reshaped view is staged through a fragment. */
#include "capture/builder.h"

#include "base/integer.h"

typedef struct {
    tw_tile tile, stage; /* the stage has a view only if one was needed */
    tw_region region;
} operand;

static operand operand_of(tw_builder *builder, tw_operand given, bool is_read, bool may_be_private, const char *what) {
    operand made = {.tile = tw_tile_of(builder, given, what)};
    const tw_view *view = made.tile.view;
    if (view->buffer->space == TW_LOCAL && !may_be_private)
        TW_REFUSE(builder, "%s, `%s`, is private to each thread\tUse T.alloc_fragment or T.alloc_shared.", what,
                  view->buffer->name);
    if (!tw_region_of(builder, &made.tile, &made.region)) {
        tw_expr *shape[TW_MAX_RANK];
        for (int axis = 0; axis < view->rank; axis++)
            shape[axis] = made.tile.length[axis] ? made.tile.length[axis] : tw_index(builder->ir, 1);
        made.stage = tw_temporary(builder, view->buffer->name, may_be_private ? TW_LOCAL : TW_FRAGMENT, view->dtype,
                                  view->rank, shape);
        made.region = tw_whole(builder->ir, made.stage.view->buffer);
        if (is_read)
            tw_copy_tile(builder, made.stage, made.tile, -1);
    }
    for (int axis = 0; axis < view->rank && view->buffer->space != TW_GLOBAL; axis++) {
        tw_interval start = tw_bounds(made.region.start[axis]);
        if (start.max < 0 || start.min > tw_extent(made.region.buffer, axis) - made.region.extent[axis])
            TW_REFUSE(builder, "%s reaches beyond axis %d of `%s`, whose shape is %s", what, axis, view->buffer->name,
                      tw_show_shape(builder, view->rank, view->shape));
    }
    return made;
}

static tw_operand write_back(tw_builder *builder, const operand *result) {
    if (result->stage.view)
        tw_copy_tile(builder, result->tile, result->stage, -1);
    return TW_NOTHING;
}

static const char *show(tw_builder *builder, const operand *of) {
    const tw_view *view = of->tile.view;
    return tw_format(&builder->context, "`%s` %s", view->buffer->name,
                     tw_show_shape(builder, view->rank, of->tile.length));
}

static void matrix_of(tw_builder *builder, const operand *of, bool transposed, int64_t extents[2]) {
    int axes[TW_MAX_RANK];
    if (of->region.buffer->rank < 2 || tw_long_axes(&of->region, axes) > 2)
        TW_REFUSE(builder, "%s is not a matrix\tIndex all but two of its axes.", show(builder, of));
    tw_matrix_axes(&of->region, axes);
    extents[transposed] = of->region.extent[axes[0]];
    extents[!transposed] = of->region.extent[axes[1]];
}

/* A point stands for the matrix that starts there and runs to the end of the last two axes. */
static tw_operand as_matrix(tw_builder *builder, tw_operand given, const char *what) {
    tw_tile tile = tw_tile_of(builder, given, what);
    if (given.kind == TW_OPERAND_TILE || tile.view->rank < 2)
        return given;
    for (int axis = tile.view->rank - 2; axis < tile.view->rank; axis++)
        tile.length[axis] = tw_sub(builder->ir, tile.view->shape[axis], tile.start[axis]);
    return tw_give_value(builder, NULL, &tile);
}

/* The part of a matrix that has the extents of another tile's last two axes. */
static tw_tile corner_of(tw_builder *builder, tw_tile matrix, const tw_tile *model) {
    for (int i = 0; i < 2; i++) {
        tw_expr *length = model->length[model->view->rank - 2 + i];
        matrix.length[i] = length ? length : tw_index(builder->ir, 1);
    }
    matrix.is_whole = false;
    return matrix;
}

/* If any of M, N and K is known only at run time, replaces the operands by copies that are padded with zeros. */
static bool pad_run_time_extents(tw_builder *builder, tw_operand given[3], const bool transposes[3],
                                 const char *const *roles) {
    static const int dimensions[3][2] = {{0, 2}, {2, 1}, {0, 1}};
    tw_ir *ir = builder->ir;
    tw_tile tiles[3];
    int64_t most[] = {TW_INFINITE, TW_INFINITE, TW_INFINITE};
    bool is_needed = false;
    for (int i = 0; i < 3; i++) {
        tiles[i] = tw_tile_of(builder, given[i], roles[i]);
        const tw_view *view = tiles[i].view;
        if (view->rank < 2 || view->buffer->space == TW_GLOBAL)
            return false;
        for (int side = 0; side < 2; side++) {
            int axis = view->rank - 2 + side;
            tw_expr *length = tiles[i].length[axis] ? tiles[i].length[axis] : tw_index(ir, 1);
            int64_t *bound = &most[dimensions[i][side ^ transposes[i]]];
            *bound = tw_larger(1, tw_smaller(*bound, tw_smaller(tw_bounds(length).max, view->shape[axis]->integer)));
            is_needed |= length->op != TW_INT;
        }
    }
    for (int i = 0; i < 3 && is_needed; i++) {
        tw_expr *shape[] = {tw_index(ir, most[dimensions[i][transposes[i]]]),
                            tw_index(ir, most[dimensions[i][!transposes[i]]])};
        tw_tile padded = tw_temporary(builder, tiles[i].view->buffer->name, i < 2 ? TW_SHARED : TW_FRAGMENT,
                                      tiles[i].view->dtype, 2, shape);
        tw_fill_tile(builder, padded, tw_constant(ir, padded.view->dtype, 0), -1);
        tw_copy_tile(builder, corner_of(builder, padded, &tiles[i]), tiles[i], -1);
        given[i] = tw_give_value(builder, NULL, &padded);
    }
    return is_needed;
}

tw_operand tw_build_gemm(tw_builder *builder, const tw_operand *in) {
    static const char *const roles[] = {"a product's left operand", "a product's right operand", "an accumulator"};
    const bool transposes[] = {tw_flag_of(builder, in[3], "`transpose_A`"), tw_flag_of(builder, in[4], "`transpose_B`"),
                               false};
    tw_operand given[3];
    operand all[3];
    for (int i = 0; i < 3; i++)
        given[i] = as_matrix(builder, in[i], roles[i]);
    tw_tile result = tw_tile_of(builder, given[2], roles[2]);
    bool is_padded = pad_run_time_extents(builder, given, transposes, roles);
    for (int i = 0; i < 3; i++)
        all[i] = operand_of(builder, given[i], true, false, roles[i]);
    if (is_padded) {
        all[2].stage = corner_of(builder, all[2].tile, &result);
        all[2].tile = result;
    }
    tw_stmt *gemm = tw_new_stmt(builder->ir, TW_GEMM, in[7].kind == TW_OPERAND_NONE ? 3 : 5, 1, 0);
    gemm->regions[0] = all[2].region;
    gemm->regions[1] = all[0].region;
    gemm->regions[2] = all[1].region;
    gemm->gemm.transpose_a = transposes[0];
    gemm->gemm.transpose_b = transposes[1];
    gemm->gemm.policy = tw_choice_of(builder, in[5], tw_ops[TW_GEMM].attributes[2].values, "`policy`");
    gemm->args[0] = tw_scalar_as(builder, in[6], TW_BOOL);

    int64_t a[2], b[2], c[2];
    matrix_of(builder, &all[0], gemm->gemm.transpose_a, a);
    matrix_of(builder, &all[1], gemm->gemm.transpose_b, b);
    matrix_of(builder, &all[2], false, c);
    if (a[1] != b[0] || a[0] != c[0] || b[1] != c[1])
        TW_REFUSE(builder,
                  "%s%s times %s%s does not give %s\tThe shapes must be (M, K), (K, N) and (M, N), after "
                  "`transpose_A` and `transpose_B`.",
                  show(builder, &all[0]), gemm->gemm.transpose_a ? " transposed" : "", show(builder, &all[1]),
                  gemm->gemm.transpose_b ? " transposed" : "", show(builder, &all[2]));
    for (int i = 3; i < gemm->region_count; i++) {
        tw_region *scales = &gemm->regions[i];
        *scales =
            operand_of(builder, tw_items_of(builder, in[7], 2, 2, "the scales")[i - 3], true, false, "scales").region;
        /* An extent that is known only at run time may have a closer bound than they were made for. */
        int64_t needed[] = {tw_ceil_quotient(a[1] * tw_numbers_per_element(gemm), 2 * TW_SCALED_RUN), c[i - 3]};
        for (int axis = 0; axis < 2 && scales->buffer->rank == 2; axis++)
            scales->extent[axis] = tw_smaller(scales->extent[axis], needed[axis]);
    }
    tw_append_stmts(builder, gemm);
    if (all[0].tile.view->dtype == TW_F32 && all[1].tile.view->dtype == TW_F32) {
        gemm->gemm.hf32 = builder->dialect == TW_DIALECT_GPU ? TW_TF32 : TW_NO_HF32;
        TW_PUSH(&builder->context, builder->npu.hf32_mode.subjects, gemm);
    }
    return write_back(builder, &all[2]);
}

/* The user counts a slice's axes as its buffer does, unless the indexed ones must be skipped for that to make sense. */
static int axis_of(tw_builder *builder, const operand *from, tw_operand given) {
    const tw_tile *tile = &from->tile;
    int rank = tile->view->rank, axis = (int)tw_number_of(builder, given, -rank, rank - 1, "`dim`");
    int step = axis < 0 ? -1 : 1, found = axis < 0 ? axis + rank : axis;
    if (tile->length[found])
        return found;
    for (int i = axis < 0 ? rank - 1 : 0, seen = axis < 0 ? -1 : 0; i >= 0 && i < rank; i += step) {
        if (tile->length[i] && seen == axis)
            return i;
        seen += tile->length[i] ? step : 0;
    }
    return found;
}

/* Whether `to` has the long axes of `from`, but for one that is skipped. */
static bool same_extents(const tw_region *to, const tw_region *from, int skipped) {
    int axes[TW_MAX_RANK], count = tw_long_axes(to, axes), next = 0;
    for (int axis = 0; axis < from->buffer->rank; axis++)
        if (axis != skipped && from->extent[axis] != 1 &&
            (next == count || to->extent[axes[next++]] != from->extent[axis]))
            return false;
    return next == count;
}

static tw_stmt *new_fold(tw_builder *builder, tw_op op, const tw_operand *in, const operand *to, const operand *from) {
    tw_stmt *fold = tw_new_stmt(builder->ir, op, 2, 0, 0);
    fold->regions[0] = to->region;
    fold->regions[1] = from->region;
    fold->fold.combine = tw_choice_of(builder, in[0], tw_combine_names(), "a reduction");
    fold->fold.axis = axis_of(builder, from, in[3]);
    if (fold->fold.combine >= TW_BIT_AND && tw_is_float(to->region.buffer->dtype))
        TW_REFUSE(builder, "a bitwise reduction needs integers, and %s holds floats", show(builder, to));
    if (!same_extents(&to->region, &from->region, op == TW_REDUCE ? fold->fold.axis : -1))
        TW_REFUSE(builder, "%s %s along axis %d does not give %s\tThe result %s.",
                  op == TW_REDUCE ? "reducing" : "scanning", show(builder, from), fold->fold.axis, show(builder, to),
                  op == TW_REDUCE ? "drops that axis, or keeps it as 1" : "has the same shape");
    return fold;
}

/* Opens a loop over a region, and gives the indices of the element in hand. */
static int open_region(tw_builder *builder, const tw_region *region, bool in_order, tw_expr **steps,
                       tw_expr **element) {
    tw_ir *ir = builder->ir;
    int rank = region->buffer->rank;
    tw_expr *shape[TW_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = tw_index(ir, region->extent[axis]);
        element[axis] = tw_hold(builder, region->start[axis]);
    }
    int opened = tw_open_loops(builder, rank, shape, in_order, steps);
    for (int axis = 0; axis < rank; axis++)
        element[axis] = tw_add(ir, element[axis], steps[axis]);
    return opened;
}

static tw_region tile_like(tw_builder *builder, const char *name, const tw_region *model, tw_dtype dtype) {
    tw_space space = model->buffer->space == TW_LOCAL ? TW_LOCAL : TW_FRAGMENT;
    tw_buffer *buffer = tw_new_buffer(builder->ir, name, space, dtype, model->buffer->rank, model->extent);
    tw_append_stmts(builder, tw_alloc(builder->ir, buffer));
    return tw_whole(builder->ir, buffer);
}

static tw_expr *magnitude(tw_ir *ir, tw_expr *x) { return x->dtype == TW_BOOL ? x : tw_unary(ir, TW_ABS, x); }

static tw_expr *nan_or(tw_ir *ir, tw_expr *x, tw_expr *otherwise) {
    return tw_select(ir, tw_binary(ir, TW_NE, x, x), x, otherwise);
}

static tw_expr *nan_or_zero(tw_ir *ir, tw_expr *x) { return nan_or(ir, x, tw_constant(ir, x->dtype, 0)); }

static tw_region mapped(tw_builder *builder, const char *name, const tw_region *from, tw_dtype dtype,
                        tw_expr *(*function)(tw_ir *, tw_expr *)) {
    tw_ir *ir = builder->ir;
    tw_expr *steps[TW_MAX_RANK], *element[TW_MAX_RANK];
    tw_region made = tile_like(builder, name, from, dtype);
    int opened = open_region(builder, from, made.buffer->space == TW_LOCAL, steps, element);
    tw_expr *value = function(ir, tw_cast(ir, dtype, tw_load(ir, from->buffer, element)));
    tw_append_stmts(builder, tw_store(ir, made.buffer, steps, value));
    tw_close(builder, opened);
    return made;
}

/* Each thread reduces its own array, in a plain loop. */
static void reduce_privately(tw_builder *builder, const tw_stmt *reduce) {
    tw_ir *ir = builder->ir;
    const tw_region *to = &reduce->regions[0], *from = &reduce->regions[1];
    tw_combine combine = (tw_combine)reduce->fold.combine;
    tw_expr *steps[TW_MAX_RANK], *source[TW_MAX_RANK], *target[TW_MAX_RANK];
    for (int axis = 0; axis < to->buffer->rank; axis++)
        target[axis] = tw_hold(builder, to->start[axis]);
    int opened = open_region(builder, from, true, steps, source), axes[TW_MAX_RANK], next = 0;
    tw_long_axes(to, axes);
    for (int axis = 0; axis < from->buffer->rank; axis++) {
        if (axis != reduce->fold.axis && from->extent[axis] != 1) {
            target[axes[next]] = tw_add(ir, target[axes[next]], steps[axis]);
            next++;
        }
    }
    tw_expr *old = tw_load(ir, to->buffer, target);
    if (!reduce->fold.keep)
        old = tw_select(ir, tw_equals(ir, steps[reduce->fold.axis], 0), tw_identity(ir, combine, old->dtype), old);
    tw_expr *value = tw_cast(ir, old->dtype, tw_load(ir, from->buffer, source));
    tw_append_stmts(builder, tw_store(ir, to->buffer, target, tw_combined(ir, combine, old, value)));
    tw_close(builder, opened);
}

static void append_reduce(tw_builder *builder, tw_stmt *reduce) {
    if (reduce->regions[0].buffer->space == TW_LOCAL)
        reduce_privately(builder, reduce);
    else
        tw_append_stmts(builder, reduce);
}

/* A maximum or minimum passes over a NaN and a sum does not, so the NaNs are summed beside it and put back. */
static void reduce_keeping_nans(tw_builder *builder, tw_stmt *reduce) {
    tw_ir *ir = builder->ir;
    const tw_region *to = &reduce->regions[0];
    tw_dtype dtype = to->buffer->dtype;
    tw_stmt *sum = tw_new_stmt(ir, TW_REDUCE, 2, 0, 0);
    sum->fold = reduce->fold;
    sum->fold.combine = TW_SUM;
    sum->regions[0] =
        sum->fold.keep ? mapped(builder, "nan", to, dtype, nan_or_zero) : tile_like(builder, "nan", to, dtype);
    sum->regions[1] = mapped(builder, "nans", &reduce->regions[1], dtype, nan_or_zero);
    append_reduce(builder, sum);
    append_reduce(builder, reduce);
    tw_expr *steps[TW_MAX_RANK], *element[TW_MAX_RANK];
    int opened = open_region(builder, to, to->buffer->space == TW_LOCAL, steps, element);
    tw_expr *value = nan_or(ir, tw_load(ir, sum->regions[0].buffer, steps), tw_load(ir, to->buffer, element));
    tw_append_stmts(builder, tw_store(ir, to->buffer, element, value));
    tw_close(builder, opened);
}

static bool is_private(tw_builder *builder, tw_operand given, const char *what) {
    return tw_tile_of(builder, given, what).view->buffer->space == TW_LOCAL;
}

tw_operand tw_build_reduce(tw_builder *builder, const tw_operand *in) {
    static const char *const roles[] = {"a reduction's source", "a reduction's result"};
    bool keep = !tw_flag_of(builder, in[4], "`clear`");
    bool by_each_thread = is_private(builder, in[1], roles[0]) && is_private(builder, in[2], roles[1]);
    if (!by_each_thread)
        tw_need_all_threads(builder, "reduction");
    operand from = operand_of(builder, in[1], true, by_each_thread, roles[0]);
    operand to = operand_of(builder, in[2], keep, by_each_thread, roles[1]);
    tw_dtype dtype = to.region.buffer->dtype;
    tw_stmt *reduce = new_fold(builder, TW_REDUCE, in, &to, &from);
    reduce->fold.keep = keep;
    if (tw_flag_of(builder, in[5], "magnitudes"))
        reduce->regions[1] = mapped(builder, "magnitude", &from.region, dtype, magnitude);
    if (tw_flag_of(builder, in[6], "`nan_propagate`") && tw_is_float(dtype) && reduce->fold.combine != TW_SUM)
        reduce_keeping_nans(builder, reduce);
    else
        append_reduce(builder, reduce);
    return write_back(builder, &to);
}

tw_operand tw_build_scan(tw_builder *builder, const tw_operand *in) {
    operand from = operand_of(builder, in[1], true, false, "a scan's source");
    operand to = operand_of(builder, in[2], false, false, "a scan's result");
    tw_stmt *scan = new_fold(builder, TW_SCAN, in, &to, &from);
    scan->fold.reverse = tw_flag_of(builder, in[4], "`reverse`");
    tw_append_stmts(builder, scan);
    return write_back(builder, &to);
}
