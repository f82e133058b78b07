/* Short last axes. A chip whose vectors run along rows would pad each row of a 2048 x 3 tile, and move and compute it
 * three elements at a time. Where such a tile's rows follow each other in memory, it moves as one run instead, and
 * on the chip its long axis comes last:
 *
 *     x = load(X + 3 axis0 + axis1)    =>    run = load(X + axis0); x = run[3 axis0 + axis1]    stored as 3 x 2048 */
#include "triton/triton.h"

enum { SHORT_ROW = 8, MANY_ROWS = 64 };

bool tw_has_short_tail(const tw_triton *t, const tw_shape *shape, int axes[2]) {
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->extents[axis] > 1 && count++ < 2)
            axes[count - 1] = axis;
    if (count != 2 || !t->turns_tails)
        return false;
    if (shape->extents[axes[0]] < shape->extents[axes[1]]) {
        int first = axes[0];
        axes[0] = axes[1];
        axes[1] = first;
    }
    return shape->extents[axes[0]] >= MANY_ROWS && shape->extents[axes[1]] < SHORT_ROW;
}

typedef struct {
    tw_triton *t;
    const tw_shape *shape;
    int axes[2];
    unsigned columns; /* a bit for each that the mask allows */
    int64_t width;
    tw_expr *mask; /* of the run */
} run_finder;

static bool read_mask(run_finder *f, tw_expr *mask) {
    tw_ir *ir = f->t->ir;
    tw_prefix bound;
    if (!tw_has_lanes(f->t, mask)) {
        f->mask = tw_and(ir, f->mask, mask);
        return true;
    }
    if (mask->op == TW_AND)
        return read_mask(f, mask->args[0]) && read_mask(f, mask->args[1]);
    if (tw_read_bound(f->t, mask, &bound) == TW_UPPER_BOUND && bound.axis == f->axes[0]) {
        tw_expr *rows = tw_written(f->t, &bound.limit, tw_type_for_limit(f->t, &bound.limit));
        rows = tw_binary(ir, TW_MIN, rows, tw_index(ir, f->shape->extents[f->axes[0]]));
        rows = tw_bind_scalar(f->t, tw_cast(ir, TW_I32, tw_binary(ir, TW_MAX, rows, tw_index(ir, 0))));
        f->mask = tw_and(ir, f->mask, tw_binary(ir, TW_LT, tw_use(ir, f->t->axes[0]), tw_times(ir, rows, f->width)));
        return true;
    }
    for (int column = 0; column < f->shape->extents[f->axes[1]]; column++) {
        tw_expr *allowed = tw_simplify(ir, tw_substitute(ir, mask, f->t->axes[f->axes[1]], tw_index(ir, column)));
        if (allowed->op != TW_INT)
            return false;
        f->columns &= ~((unsigned)!allowed->integer << column);
    }
    return true;
}

bool tw_find_run(tw_triton *t, const tw_array *pointers, const tw_array *mask, tw_run *run) {
    tw_ir *ir = t->ir;
    run_finder f = {t, &pointers->shape, .mask = tw_bool(ir, true)};
    if (!tw_has_short_tail(t, f.shape, f.axes))
        return false;
    tw_dtype index = pointers->memory->index;
    tw_affine rest = tw_expanded(t, pointers->element, index), lanes = tw_take_lanes(t, &rest);
    int64_t steps[2] = {0};
    TW_EACH (term, lanes.terms)
        for (int i = 0; i < 2; i++)
            steps[i] += tw_is_var(term->atom, t->axes[f.axes[i]]) ? term->factor : 0;
    f.width = steps[0];
    f.columns = (1u << f.shape->extents[f.axes[1]]) - 1;
    if (lanes.terms.count != 2 || steps[1] != 1 || f.width < 2 || f.width >= SHORT_ROW || !read_mask(&f, mask->element))
        return false;
    int first = f.columns ? __builtin_ctz(f.columns) : 0;
    if (f.columns >> first != (1u << f.width) - 1)
        return false;

    tw_shape shape = {1, {f.shape->extents[f.axes[0]] * f.width}};
    tw_expr *position = tw_use(ir, t->axes[0]), *column = tw_plus(ir, tw_use(ir, t->axes[f.axes[1]]), -first);
    rest.constant += first;
    *run = (tw_run){.pointers = {shape, tw_add(ir, tw_written(t, &rest, index), position), pointers->memory},
                    .mask = {shape, f.mask},
                    .exists = tw_bool(ir, true)};
    if (first) {
        run->exists = tw_binary(ir, TW_LE, tw_index(ir, 0), column);
        column = tw_binary(ir, TW_MAX, column, tw_index(ir, 0));
    }
    if (first + f.width < f.shape->extents[f.axes[1]]) {
        run->exists = tw_and(ir, run->exists, tw_below(ir, column, f.width));
        column = tw_binary(ir, TW_MIN, column, tw_index(ir, f.width - 1));
    }
    run->position = tw_add(ir, tw_times(ir, tw_use(ir, t->axes[f.axes[0]]), f.width), column);
    for (int axis = 0; axis < f.shape->rank; axis++)
        run->lane[axis] = axis == f.axes[0]   ? tw_over(ir, position, f.width)
                          : axis == f.axes[1] ? tw_plus(ir, tw_modulo(ir, position, f.width), first)
                                              : tw_index(ir, 0);
    return true;
}
