/* Reductions and scans, by the steps of layout/fold.h.
 *
 * `total` has a place for each slot of the source, of which each step leaves fewer in use. A scan also keeps `value`,
 * to which each step adds the totals that come before the thread's own along that digit. */
#include "cuda/lower.h"
#include "layout/fold.h"

#include <math.h>

typedef struct {
    const tw_lowering *lowering;
    tw_ir *ir;
    const tw_stmt *stmt;
    const tw_layout *layout;
    tw_buffer *total, *value;
    tw_block out;
} folder;

static tw_expr *at(tw_ir *ir, tw_buffer *registers, tw_expr *slot) { return tw_load(ir, registers, &slot); }

static tw_expr *combined(const folder *f, tw_expr *a, tw_expr *b) {
    return tw_combined(f->ir, (tw_combine)f->stmt->fold.combine, a, b);
}

/* What changes no total, even a NaN or a negative zero, so that padding cannot show in a result. */
static tw_expr *neutral(const folder *f) {
    tw_dtype dtype = f->total->dtype;
    if (!tw_is_float(dtype))
        return tw_identity(f->ir, (tw_combine)f->stmt->fold.combine, dtype);
    return tw_real(f->ir, dtype, f->stmt->fold.combine == TW_SUM ? -0.0 : NAN);
}

static tw_stmt *accumulate(const folder *f, tw_buffer *registers, tw_expr *slot, tw_expr *part) {
    return tw_store(f->ir, registers, &slot, combined(f, tw_load(f->ir, registers, &slot), part));
}

/* Adds `earlier` to the values that the total in `slot` stands for. Nothing, in a reduction. */
static tw_stmt *pass_on(const folder *f, const tw_fold_step *step, tw_expr *slot, tw_expr *earlier) {
    if (!f->value)
        return NULL;
    tw_layout folded = {0};
    TW_EACH_DIGIT (digit, f->layout)
        if (digit->axis == step->digit.axis && digit->weight < step->digit.weight)
            tw_layout_add(f->ir, &folded, *digit);
    tw_nest nest = {0};
    tw_expr *unused[TW_MAX_RANK];
    slot = tw_add(f->ir, slot, tw_count_slots(f->ir, &nest, &folded, unused));
    return tw_in_nest(f->ir, &nest, accumulate(f, f->value, slot, earlier));
}

static tw_stmt *fold_slots(const folder *f, const tw_fold_step *step, tw_expr *slot) {
    tw_ir *ir = f->ir;
    int64_t last = step->digit.radix - 1, stride = f->stmt->fold.reverse ? -step->digit.stride : step->digit.stride;
    tw_expr *first = tw_plus(ir, slot, f->stmt->fold.reverse ? last * step->digit.stride : 0);
    tw_nest nest = {0};
    tw_expr *next = tw_add(ir, first, tw_times(ir, tw_plus(ir, tw_count_to(ir, &nest, "next", last), 1), stride));
    tw_block each = {0}, all = {0};
    tw_emit(&each, pass_on(f, step, next, at(ir, f->total, first)));
    tw_emit(&each, accumulate(f, f->total, first, at(ir, f->total, next)));
    tw_emit(&all, tw_in_nest(ir, &nest, each.first));
    if (f->stmt->fold.reverse)
        tw_emit(&all, tw_store(ir, f->total, &slot, at(ir, f->total, first)));
    return all.first;
}

static tw_stmt *fold_lanes(const folder *f, const tw_fold_step *step, tw_expr *slot) {
    tw_ir *ir = f->ir;
    tw_block block = {0};
    tw_expr *other =
        tw_emit_shuffle(ir, &block, "tw_shuffle_xor", at(ir, f->total, slot), tw_index(ir, step->digit.stride));
    tw_expr *is_later = tw_equals(ir, tw_digit_at(ir, &step->digit, f->lowering->thread), !f->stmt->fold.reverse);
    tw_emit(&block, tw_when(ir, is_later, pass_on(f, step, slot, other)));
    tw_emit(&block, accumulate(f, f->total, slot, other));
    return block.first;
}

/* Where the parts of a total lie in the scratch, side by side. */
static tw_expr *parts_of(const folder *f, const tw_fold_step *step, tw_expr *slot) {
    tw_expr *index = tw_index(f->ir, step->scratch_start);
    int64_t pitch = step->digit.radix;
    TW_EACH_DIGIT (digit, &step->rest) {
        if (digit->axis == TW_REPLICA)
            continue;
        tw_expr *value = tw_digit_at(f->ir, digit, digit->place == TW_IN_THREAD ? f->lowering->thread : slot);
        index = tw_add(f->ir, index, tw_times(f->ir, value, pitch));
        pitch *= digit->radix;
    }
    return index;
}

/* Of the threads that have the same totals, the first writes them. */
static void publish_totals(folder *f, const tw_fold_step *step) {
    tw_ir *ir = f->ir;
    tw_expr *thread = f->lowering->thread, *own = tw_digit_at(ir, &step->digit, thread), *unused[TW_MAX_RANK];
    tw_expr *first = tw_times(ir, own, step->digit.stride);
    TW_EACH_DIGIT (digit, &step->rest)
        if (digit->place == TW_IN_THREAD && digit->axis != TW_REPLICA)
            first = tw_add(ir, first, tw_times(ir, tw_digit_at(ir, digit, thread), digit->stride));
    tw_nest nest = {0};
    tw_expr *slot = tw_count_slots(ir, &nest, &step->rest, unused), *index = tw_add(ir, parts_of(f, step, slot), own);
    tw_stmt *writes = tw_in_nest(ir, &nest, tw_store(ir, f->stmt->regions[2].buffer, &index, at(ir, f->total, slot)));
    tw_emit(&f->out, tw_when(ir, tw_simplify(ir, tw_binary(ir, TW_EQ, thread, first)), writes));
    tw_emit(&f->out, tw_thread_barrier(f->lowering));
}

static tw_stmt *fold_warps(const folder *f, const tw_fold_step *step, tw_expr *slot) {
    tw_ir *ir = f->ir;
    tw_block all = {0}, each = {0};
    tw_emit(&all, tw_store(ir, f->total, &slot, neutral(f)));
    tw_nest nest = {0};
    tw_expr *index = tw_count_to(ir, &nest, "part", step->digit.radix);
    if (f->stmt->fold.reverse)
        index = tw_sub(ir, tw_index(ir, step->digit.radix - 1), index);
    tw_expr *is_own = tw_binary(ir, TW_EQ, index, tw_digit_at(ir, &step->digit, f->lowering->thread));
    tw_emit(&each, tw_when(ir, is_own, pass_on(f, step, slot, at(ir, f->total, slot))));
    tw_emit(&each, accumulate(f, f->total, slot,
                              at(ir, f->stmt->regions[2].buffer, tw_add(ir, parts_of(f, step, slot), index))));
    tw_emit(&all, tw_in_nest(ir, &nest, each.first));
    return all.first;
}

static void read_source(folder *f) {
    tw_ir *ir = f->ir;
    const tw_region *from = &f->stmt->regions[1];
    int axis = f->stmt->fold.axis;
    tw_nest nest = {0};
    tw_expr *element[TW_MAX_RANK], *whole[TW_MAX_RANK], *slot = tw_count_slots(ir, &nest, f->layout, element);
    tw_layout_element(ir, f->layout, axis + 1, f->lowering->thread, tw_index(ir, 0), whole);
    tw_expr *exists = tw_simplify(ir, tw_below(ir, tw_add(ir, whole[axis], element[axis]), from->extent[axis]));
    tw_expr *value = tw_cast(ir, f->stmt->regions[0].buffer->dtype, tw_load(ir, from->buffer, element));
    tw_stmt *read =
        tw_store(ir, f->total, &slot, tw_select(ir, exists, tw_cast(ir, f->total->dtype, value), neutral(f)));
    read->next = f->value ? tw_store(ir, f->value, &slot, at(ir, f->total, slot)) : NULL;
    tw_emit(&f->out, tw_in_nest(ir, &nest, read));
}

static void write_result(folder *f, const tw_layout *slots) {
    tw_ir *ir = f->ir;
    const tw_region *to = &f->stmt->regions[0], *from = &f->stmt->regions[1];
    tw_nest nest = {0};
    tw_expr *source[TW_MAX_RANK], *element[TW_MAX_RANK], *slot = tw_count_slots(ir, &nest, slots, source);
    int axes[TW_MAX_RANK], next = 0;
    tw_long_axes(to, axes);
    for (int axis = 0; axis < to->buffer->rank; axis++)
        element[axis] = tw_index(ir, 0);
    for (int axis = 0; axis < from->buffer->rank; axis++)
        if (from->extent[axis] != 1 && (f->value || axis != f->stmt->fold.axis))
            element[axes[next++]] = source[axis];
    tw_expr *result = at(ir, f->value ? f->value : f->total, slot);
    if (f->stmt->fold.keep)
        result = combined(f, tw_cast(ir, result->dtype, tw_load(ir, to->buffer, element)), result);
    else if (!f->value)
        result = combined(f, tw_identity(ir, (tw_combine)f->stmt->fold.combine, result->dtype), result);
    tw_emit(&f->out, tw_in_nest(ir, &nest, tw_store(ir, to->buffer, element, result)));
}

tw_stmt *tw_lower_fold(const tw_lowering *lowering, const tw_stmt *fold) {
    static tw_stmt *(*const steps[])(const folder *, const tw_fold_step *, tw_expr *) = {
        [TW_FOLD_SLOTS] = fold_slots, [TW_FOLD_LANES] = fold_lanes, [TW_FOLD_WARPS] = fold_warps};
    tw_ir *ir = lowering->ir;
    folder f = {lowering, ir, fold, fold->regions[1].buffer->layout};
    int64_t slots = tw_layout_size(f.layout, TW_IN_OFFSET);
    f.total = tw_registers(ir, &f.out, "total", tw_fold_type(fold), slots);
    f.value = fold->op == TW_SCAN ? tw_registers(ir, &f.out, "value", tw_fold_type(fold), slots) : NULL;
    read_source(&f);
    tw_fold_plan plan = tw_plan_fold(ir, fold);
    const tw_layout *results = f.layout;
    TW_EACH (step, plan.steps) {
        if (step->kind == TW_FOLD_WARPS)
            publish_totals(&f, step);
        tw_nest nest = {0};
        tw_expr *unused[TW_MAX_RANK], *slot = tw_count_slots(ir, &nest, &step->rest, unused);
        tw_emit(&f.out, tw_in_nest(ir, &nest, steps[step->kind](&f, step, slot)));
        results = f.value ? results : &step->rest;
    }
    write_result(&f, results);
    return f.out.first;
}
