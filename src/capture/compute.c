/* Products, reductions and scans. Their operands must be regions, so a reshaped view is staged through a fragment. */
#include "capture/builder.h"

typedef struct {
    tw_tile tile, stage; /* the stage has a view only if one was needed */
    tw_region region;
} operand;

static operand operand_of(tw_builder *builder, tw_operand given, bool is_read, const char *what) {
    operand made = {.tile = tw_tile_of(builder, given, what)};
    const tw_view *view = made.tile.view;
    if (view->buffer->space == TW_LOCAL)
        TW_REFUSE(builder, "%s, `%s`, is private to each thread\tUse T.alloc_fragment or T.alloc_shared.", what,
                  view->buffer->name);
    if (!tw_region_of(builder, &made.tile, &made.region)) {
        tw_expr *shape[TW_MAX_RANK];
        for (int axis = 0; axis < view->rank; axis++)
            shape[axis] = made.tile.length[axis] ? made.tile.length[axis] : tw_index(builder->ir, 1);
        made.stage = tw_temporary(builder, view->buffer->name, TW_FRAGMENT, view->buffer->dtype, view->rank, shape);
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

static tw_operand finish(tw_builder *builder, tw_stmt *stmt, const operand *result) {
    stmt->regions[0] = result->region;
    tw_append_stmts(builder, stmt);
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

tw_operand tw_build_gemm(tw_builder *builder, const tw_operand *in) {
    static const char *const roles[] = {"a product's left operand", "a product's right operand", "an accumulator"};
    operand all[3];
    for (int i = 0; i < 3; i++)
        all[i] = operand_of(builder, as_matrix(builder, in[i], roles[i]), true, roles[i]);
    tw_stmt *gemm = tw_new_stmt(builder->ir, TW_GEMM, 3, 1, 0);
    gemm->regions[1] = all[0].region;
    gemm->regions[2] = all[1].region;
    gemm->gemm.transpose_a = tw_flag_of(builder, in[3], "`transpose_A`");
    gemm->gemm.transpose_b = tw_flag_of(builder, in[4], "`transpose_B`");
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
    return finish(builder, gemm, &all[2]);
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

static tw_region magnitudes_of(tw_builder *builder, const tw_region *from, tw_dtype dtype) {
    tw_ir *ir = builder->ir;
    int rank = from->buffer->rank;
    tw_expr *shape[TW_MAX_RANK], *indices[TW_MAX_RANK], *source[TW_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = tw_index(ir, from->extent[axis]);
    tw_tile magnitudes = tw_temporary(builder, "magnitude", TW_FRAGMENT, dtype, rank, shape);
    int opened = tw_open_loops(builder, rank, shape, false, indices);
    for (int axis = 0; axis < rank; axis++)
        source[axis] = tw_add(ir, from->start[axis], indices[axis]);
    tw_expr *value = tw_cast(ir, dtype, tw_load(ir, from->buffer, source));
    tw_write(builder, magnitudes.view, indices, dtype == TW_BOOL ? value : tw_unary(ir, TW_ABS, value), -1);
    tw_close(builder, opened);
    return tw_whole(ir, magnitudes.view->buffer);
}

tw_operand tw_build_reduce(tw_builder *builder, const tw_operand *in) {
    bool keep = !tw_flag_of(builder, in[4], "`clear`");
    operand from = operand_of(builder, in[1], true, "a reduction's source");
    operand to = operand_of(builder, in[2], keep, "a reduction's result");
    tw_stmt *reduce = new_fold(builder, TW_REDUCE, in, &to, &from);
    reduce->fold.keep = keep;
    if (tw_flag_of(builder, in[5], "magnitudes"))
        reduce->regions[1] = magnitudes_of(builder, &from.region, to.region.buffer->dtype);
    return finish(builder, reduce, &to);
}

tw_operand tw_build_scan(tw_builder *builder, const tw_operand *in) {
    operand from = operand_of(builder, in[1], true, "a scan's source");
    operand to = operand_of(builder, in[2], false, "a scan's result");
    tw_stmt *scan = new_fold(builder, TW_SCAN, in, &to, &from);
    scan->fold.reverse = tw_flag_of(builder, in[4], "`reverse`");
    return finish(builder, scan, &to);
}
