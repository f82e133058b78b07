#include "layout/fold.h"

tw_dtype tw_fold_type(const tw_stmt *fold) {
    tw_dtype dtype = fold->regions[0].buffer->dtype;
    return tw_is_narrow_float(dtype) ? TW_F32 : dtype;
}

static tw_fold_kind kind_of(const tw_digit *digit) {
    return digit->place == TW_IN_OFFSET ? TW_FOLD_SLOTS : tw_is_lane_bit(digit) ? TW_FOLD_LANES : TW_FOLD_WARPS;
}

/* A scan must go up by weight. A reduction does the cheap steps first, as each leaves fewer totals. */
static int next_digit(const tw_stmt *fold, const tw_layout *rest) {
    const tw_digit *next = NULL;
    TW_EACH_DIGIT (digit, rest) {
        if (digit->axis != fold->fold.axis)
            continue;
        bool by_kind = next && fold->op == TW_REDUCE && kind_of(digit) != kind_of(next);
        if (!next || (by_kind ? kind_of(digit) < kind_of(next) : digit->weight < next->weight))
            next = digit;
    }
    return next ? (int)(next - rest->digits) : -1;
}

tw_fold_plan tw_plan_fold(tw_ir *ir, const tw_stmt *fold) {
    const tw_layout *layout = fold->regions[1].buffer->layout;
    tw_layout rest = *layout;
    tw_make_spread(&rest);
    TW_EACH_DIGIT (digit, layout)
        if (digit->place == TW_IN_OFFSET)
            tw_layout_add(ir, &rest, *digit);
    tw_fold_plan plan = {0};
    for (int index; (index = next_digit(fold, &rest)) >= 0;) {
        tw_digit digit = rest.digits[index];
        for (rest.count--; index < rest.count; index++)
            rest.digits[index] = rest.digits[index + 1];
        tw_fold_step step = {kind_of(&digit), digit, rest};
        tw_fold_step *last = plan.steps.count ? &plan.steps.items[plan.steps.count - 1] : NULL;
        if (last && last->kind == TW_FOLD_WARPS && step.kind == TW_FOLD_WARPS &&
            last->digit.stride * last->digit.radix == digit.stride) {
            last->digit.radix *= digit.radix;
            last->rest = rest;
        } else {
            TW_PUSH(ir->context, plan.steps, step);
        }
    }
    TW_EACH (step, plan.steps) {
        int64_t totals = step->kind == TW_FOLD_WARPS ? step->digit.radix : 0;
        TW_EACH_DIGIT (digit, &step->rest)
            totals *= digit->axis == TW_REPLICA ? 1 : digit->radix;
        step->scratch_start = plan.scratch;
        plan.scratch += totals;
    }
    return plan;
}
