/* Turns a tile of pointers and its mask back into a box within a strided tensor, which DMA and TMA can move.
 *
 *     A + (m + axis0) * pitch + k + axis1,  where m + axis0 < M and k + axis1 < K
 *         =>  tensor A: [M, K] strides=[pitch, 1]           A[m +: 128, k +: 64]
 *
 * Each axis of the tile must step through memory by an amount that is known at the launch, and one of them by 1. A
 * part of the mask becomes the tensor's own bound if it can, and else a valid extent. What remains of the address goes
 * on one more axis, in front. Outside its shape a tensor reads as zero, so a lane that is not masked off must never
 * have a negative coordinate: each is either shown not to be, or counts from the first lane, whose address is good. */
#include "triton/triton.h"

#include "base/integer.h"

enum { WIDEST_UNIT_BYTES = 16 };

typedef TW_LIST(tw_affine) sums;

typedef struct {
    tw_affine step, start;
    sums limits; /* the coordinate within the tile is below each */
    bool has_floor;
    tw_affine floor;        /* the coordinate plus this is not negative */
    bool counts_from_first; /* the start is never above zero */
} line;

typedef struct {
    tw_triton *t;
    tw_ir *ir;
    tw_node *access;
    tw_allocation *memory;
    const tw_shape *shape;
    line lines[TW_MAX_RANK];
    tw_affine rest;     /* of the address */
    tw_expr *is_wanted; /* the part of the mask that all lanes share */
    tw_expr *condition;
} finder;

/* ---- Tensors ---- */

static bool is_same_view(const tw_buffer *a, const tw_buffer *b) {
    for (int axis = 0; a->rank == b->rank && axis < a->rank; axis++)
        if (!tw_same(a->shape[axis], b->shape[axis]) || !tw_same(a->strides[axis], b->strides[axis]))
            return false;
    return a->rank == b->rank;
}

static tw_buffer *view_like(tw_triton *t, tw_allocation *memory, const tw_buffer *model) {
    TW_EACH (view, t->views)
        if (view->memory == memory && is_same_view(view->buffer, model))
            return view->buffer;
    tw_buffer *buffer = tw_new_buffer(t->ir, memory->name, TW_GLOBAL, memory->dtype, model->rank, NULL);
    for (int axis = 0; axis < model->rank; axis++) {
        buffer->shape[axis] = model->shape[axis];
        buffer->strides[axis] = model->strides[axis];
    }
    buffer->is_view = true;
    TW_PUSH(t->ir->context, t->views, (tw_memory_view){buffer, memory});
    tw_origin origin = {memory->argument, memory->original ? "value" : "anywhere"};
    tw_add_parameter(t, (tw_parameter){.buffer = buffer}, origin);
    return buffer;
}

tw_buffer *tw_flat_view(tw_triton *t, tw_allocation *memory) {
    return view_like(t, memory, &(tw_buffer){.rank = 1, .shape = {memory->size}, .strides = {tw_index(t->ir, 1)}});
}

static tw_expr *written(const finder *f, const tw_affine *sum) {
    return tw_written(f->t, sum, f->memory->index == TW_I64 ? TW_I64 : tw_type_for(f->t, sum));
}

static tw_expr *written_limit(const finder *f, const tw_affine *limit) {
    return tw_written(f->t, limit, tw_type_for_limit(f->t, limit));
}

static tw_expr *at_launch(const finder *f, tw_expr *value) { return tw_outside(f->t, value, &f->t->kernel); }

static tw_expr *smaller(tw_ir *ir, tw_expr *a, tw_expr *b) { return a ? tw_binary(ir, TW_MIN, a, b) : b; }

static tw_expr *not_negative(tw_ir *ir, tw_expr *value) {
    return tw_bounds(value).min >= 0 ? value : tw_binary(ir, TW_MAX, value, tw_index(ir, 0));
}

/* ---- Reading the address and the mask ---- */

static bool can_assume(finder *f, const tw_prefix *prefix) {
    tw_ir *ir = f->ir;
    tw_expr *covers =
        tw_binary(ir, TW_LE, tw_index(ir, f->shape->extents[prefix->axis]), written_limit(f, &prefix->limit));
    if (tw_prove(ir, covers))
        return true;
    if (tw_confines(f->t, f->access->operands.items[1].element, prefix) ||
        (f->access->kind == TW_NODE_LOAD && tw_needs_only(f->t, f->access, prefix))) {
        TW_PUSH(ir->context, f->lines[prefix->axis].limits, prefix->limit);
        return true;
    }
    if (tw_prove(ir, tw_unary(ir, TW_NOT, covers)))
        return false;
    f->condition = tw_and(ir, f->condition, covers);
    return true;
}

/* `x % n`, `min(x, n - 1)` and `where(x < n, x, 0)` are all x, as far as x < n. */
static tw_expr *unwrap(tw_ir *ir, tw_expr *expr, void *data) {
    finder *f = data;
    tw_prefix prefix;
    if (expr->op == TW_SELECT && tw_read_bound(f->t, expr->args[0], &prefix) == TW_UPPER_BOUND)
        return can_assume(f, &prefix) ? expr->args[1] : expr;
    bool wraps = expr->op == TW_FLOOR_MOD || expr->op == TW_TRUNC_MOD;
    for (int side = 0; side < (expr->op == TW_MIN ? 2 : wraps); side++) {
        tw_expr *index = expr->args[side], *limit = expr->args[!side];
        if (!tw_has_lanes(f->t, limit) && tw_read_shift(f->t, index, &prefix) &&
            (!wraps || tw_is_natural(f->t, &prefix.limit)) &&
            tw_read_bound(f->t, tw_binary(ir, wraps ? TW_LT : TW_LE, index, limit), &prefix) && can_assume(f, &prefix))
            return index;
    }
    return expr;
}

/* False unless the address is the steps times the coordinates, plus the rest. Finds what steps there are even so. */
static bool read_address(finder *f, tw_expr *address) {
    f->rest = tw_expanded(f->t, address, f->memory->index);
    tw_affine lanes = tw_take_lanes(f->t, &f->rest);
    bool is_linear = true;
    for (int axis = 0; axis < f->shape->rank; axis++) {
        tw_affine coordinate = tw_expanded(f->t, tw_use(f->ir, f->t->axes[axis]), TW_I32);
        f->lines[axis].step = tw_take_multiples(f->t, &lanes, &coordinate);
        tw_affine step = f->lines[axis].step, moving = tw_take_lanes(f->t, &step);
        is_linear &= tw_is_nothing(&moving);
    }
    return is_linear && tw_is_nothing(&lanes);
}

static bool read_mask(finder *f, tw_expr *mask) {
    if (mask->op == TW_AND && tw_has_lanes(f->t, mask))
        return read_mask(f, mask->args[0]) && read_mask(f, mask->args[1]);
    if (!tw_has_lanes(f->t, mask))
        f->is_wanted = tw_and(f->ir, f->is_wanted, mask);
    if (!tw_has_lanes(f->t, mask) || tw_prove(f->ir, mask))
        return true;
    tw_prefix bound;
    tw_bound_kind kind = tw_read_bound(f->t, mask, &bound);
    line *own = kind ? &f->lines[bound.axis] : NULL;
    if (kind == TW_UPPER_BOUND)
        TW_PUSH(f->ir->context, own->limits, bound.limit);
    if (kind != TW_LOWER_BOUND || tw_is_natural(f->t, &bound.limit))
        return kind;
    if (own->has_floor)
        bound.limit = tw_expanded(f->t, smaller(f->ir, written(f, &own->floor), written(f, &bound.limit)), TW_I64);
    own->floor = bound.limit;
    own->has_floor = true;
    return true;
}

/* ---- Choosing coordinates ---- */

static tw_affine less_steps(const finder *f, const tw_affine *address, const line *own, tw_expr *count) {
    tw_affine steps = tw_expanded(f->t, count, f->memory->index), distance = tw_product(f->t, &steps, &own->step);
    return tw_sum(f->t, address, &distance, -1);
}

/* Coordinates start where the mask's lower bounds do. False if the address at that place might be negative. */
static bool start_at_floors(finder *f) {
    tw_affine rest = f->rest;
    for (const line *own = f->lines; own < f->lines + f->shape->rank; own++)
        if (own->has_floor)
            rest = less_steps(f, &rest, own, written(f, &own->floor));
    bool is_good = tw_is_natural(f->t, &rest);
    for (line *own = f->lines; own < f->lines + f->shape->rank; own++) {
        if (own->has_floor && is_good) {
            own->start = own->floor;
        } else if (own->has_floor) {
            tw_expr *start = smaller(f->ir, written(f, &own->floor), tw_index(f->ir, 0));
            own->start = tw_expanded(f->t, start, TW_I64);
            own->counts_from_first = true;
            f->rest = less_steps(f, &f->rest, own, start);
        }
    }
    f->rest = is_good ? rest : f->rest;
    return is_good;
}

/* A limit such as M - m suggests that the coordinate starts at m, in a tensor with M rows. */
static void start_at_limit(finder *f, line *own) {
    TW_EACH (limit, own->limits) {
        tw_affine start = {0};
        TW_EACH (term, limit->terms)
            if (!tw_outside(f->t, term->atom, &f->t->kernel))
                tw_add_term(f->ir, &start, term->atom, -term->factor);
        tw_affine rest = less_steps(f, &f->rest, own, written(f, &start));
        if (start.terms.count && tw_is_natural(f->t, &start) && tw_is_natural(f->t, &rest)) {
            own->start = start;
            f->rest = rest;
            return;
        }
    }
}

/* If the rest of the address is a number of steps along the slowest axis, no other axis is needed for it. */
static bool absorb_rest(finder *f, line *slowest) {
    tw_affine rest = f->rest, steps = tw_take_multiples(f->t, &rest, &slowest->step);
    if (tw_is_nothing(&steps) || !tw_is_nothing(&rest) || !tw_is_nothing(&slowest->start) || slowest->has_floor ||
        (slowest->step.terms.count && !tw_is_natural(f->t, &steps)))
        return false;
    slowest->start = steps;
    f->rest = rest;
    return true;
}

/* Enough steps to cross the whole memory. */
static tw_expr *steps_across(const finder *f, tw_expr *step) {
    tw_ir *ir = f->ir;
    tw_expr *size = f->memory->size, *one = tw_index(ir, 1);
    if (tw_is_constant(step, 1))
        return size;
    tw_expr *count = tw_add(ir,
                            tw_binary(ir, TW_FLOOR_DIV, tw_plus(ir, size, -1),
                                      step->op == TW_INT ? step : tw_binary(ir, TW_MAX, step, one)),
                            one);
    return tw_select(ir, tw_binary(ir, TW_LE, one, step), count, tw_index(ir, INT32_MAX));
}

static tw_expr *as_valid(tw_ir *ir, tw_expr *limit, int64_t extent) {
    if (limit->dtype == TW_I32)
        return limit;
    return tw_cast(ir, TW_I32, not_negative(ir, smaller(ir, limit, tw_index(ir, extent))));
}

static tw_region describe(finder *f, const tw_footprint *found, bool is_absorbed) {
    tw_ir *ir = f->ir;
    tw_buffer model = {0};
    tw_expr *starts[TW_MAX_RANK], **valid = TW_NEW_ARRAY(ir->context, tw_expr *, TW_MAX_RANK);
    int64_t extents[TW_MAX_RANK];
    bool is_cut = false;
    if (!tw_is_nothing(&f->rest)) {
        tw_expr *rest = tw_written(f->t, &f->rest, f->memory->index);
        int64_t unit = tw_gcd(tw_divisor(rest), WIDEST_UNIT_BYTES / tw_bytes(f->memory->dtype));
        model.strides[0] = tw_index(ir, unit);
        model.shape[0] = steps_across(f, model.strides[0]);
        starts[0] = tw_simplify(ir, tw_over(ir, rest, unit));
        starts[0] = tw_is_natural(f->t, &f->rest) ? not_negative(ir, starts[0]) : starts[0];
        extents[model.rank++] = 1;
    }
    for (int i = 0; i < found->rank; i++, model.rank++) {
        const line *own = &f->lines[found->axes[i]];
        int axis = model.rank;
        extents[axis] = f->shape->extents[found->axes[i]];
        model.strides[axis] = not_negative(ir, at_launch(f, written(f, &own->step)));
        starts[axis] = written(f, &own->start);
        if (!own->has_floor && f->access->kind != TW_NODE_LOAD && tw_is_natural(f->t, &own->start))
            starts[axis] = not_negative(ir, starts[axis]);
        TW_EACH (limit, own->limits) {
            tw_affine end = tw_sum(f->t, limit, &own->start, 1);
            tw_expr *shape = is_absorbed && !i ? NULL : at_launch(f, written_limit(f, &end));
            if (shape && !(model.shape[axis] && tw_same(model.shape[axis], not_negative(ir, shape))))
                model.shape[axis] = smaller(ir, model.shape[axis], not_negative(ir, shape));
            else if (!shape)
                valid[axis] = smaller(ir, valid[axis], as_valid(ir, written_limit(f, limit), extents[axis]));
        }
        if (!i && !tw_is_constant(f->is_wanted, true))
            valid[axis] =
                tw_select(ir, f->is_wanted, valid[axis] ? valid[axis] : tw_index(ir, extents[axis]), tw_index(ir, 0));
        if (!model.shape[axis])
            model.shape[axis] = tw_is_nothing(&own->start) || own->counts_from_first
                                    ? tw_index(ir, extents[axis])
                                    : steps_across(f, model.strides[axis]);
        is_cut |= valid[axis] != NULL;
    }
    /* A target may read what a valid extent leaves out of a view with one axis, so all of that must be memory. */
    if (is_cut && model.rank == 1 && !tw_same(model.shape[0], f->memory->size))
        model.shape[0] = smaller(ir, model.shape[0], f->memory->size);
    tw_region region = tw_box(ir, view_like(f->t, f->memory, &model), starts, extents);
    region.valid = is_cut ? valid : NULL;
    return region;
}

static bool is_unit(const tw_affine *step) { return !step->terms.count && step->constant == 1; }

static void order_axes(const finder *f, tw_footprint *found) {
    int fastest = -1;
    for (int axis = 0; axis < f->shape->rank; axis++)
        fastest = is_unit(&f->lines[axis].step) ? axis : fastest;
    for (int axis = 0; axis < f->shape->rank; axis++)
        if (f->shape->extents[axis] > 1 && axis != fastest)
            found->axes[found->rank++] = axis;
    if (fastest >= 0)
        found->axes[found->rank++] = fastest;
}

static bool has_good_steps(const finder *f, const tw_footprint *found) {
    for (int i = 0; i < found->rank; i++) {
        const tw_affine *step = &f->lines[found->axes[i]].step;
        if (tw_is_nothing(step) || !at_launch(f, written(f, step)) || !tw_is_natural(f->t, step))
            return false;
    }
    return found->rank && found->rank < TW_MAX_RANK && is_unit(&f->lines[found->axes[found->rank - 1]].step);
}

static tw_footprint find(finder *f) {
    tw_footprint found = {0};
    tw_expr *address = f->access->operands.items[0].element, *mask = f->access->operands.items[1].element;
    bool is_linear =
        read_address(f, address) || read_address(f, tw_rewrite(f->ir, tw_simplify(f->ir, address), unwrap, f));
    order_axes(f, &found);
    if (!f->t->finds_regions || !is_linear || !has_good_steps(f, &found) || !read_mask(f, mask))
        return found;
    tw_affine whole = f->rest;
    bool is_good = start_at_floors(f);
    for (int i = 0; i < found.rank && is_good; i++)
        if (!f->lines[found.axes[i]].has_floor)
            start_at_limit(f, &f->lines[found.axes[i]]);
    line *slowest = &f->lines[found.axes[0]];
    /* A row is simply a part of the flat memory. */
    if (found.rank == 1 && !slowest->has_floor && !tw_is_nothing(&f->rest)) {
        f->rest = whole;
        slowest->start = (tw_affine){0};
    }
    found.region = describe(f, &found, absorb_rest(f, slowest));
    found.condition = tw_is_constant(f->condition, true) ? NULL : f->condition;
    return found;
}

tw_footprint tw_footprint_of(tw_triton *t, tw_node *access) {
    const tw_array *pointers = &access->operands.items[0];
    tw_expr *always = tw_bool(t->ir, true);
    finder f = {t, t->ir, access, pointers->memory, &pointers->shape, .is_wanted = always, .condition = always};
    tw_limit_axes(t, f.shape);
    tw_footprint found = find(&f);
    tw_limit_axes(t, NULL);
    return found;
}
