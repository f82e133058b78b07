/* Values that pass between the lanes of a warp. */
#include "cuda/lower.h"
#include "layout/spread.h"

tw_expr *tw_emit_shuffle(tw_ir *ir, tw_block *block, const char *name, tw_expr *value, tw_expr *lane) {
    tw_dtype dtype = value->dtype, bits = !tw_is_narrow_float(dtype) ? dtype : tw_bytes(dtype) == 2 ? TW_U16 : TW_U8;
    tw_expr *other =
        tw_emit_call(ir, block, "other", bits, tw_call(ir, name, TW_ARGS(tw_bitcast(ir, bits, value), lane)));
    return tw_bitcast(ir, dtype, other);
}

/* Every lane offers the same register, for each one that some lane may want, and takes what it needs. */
tw_stmt *tw_lower_exchange(const tw_lowering *lowering, const tw_stmt *copy) {
    tw_ir *ir = lowering->ir;
    tw_buffer *to = copy->regions[0].buffer, *from = copy->regions[1].buffer;
    tw_layout have = *from->layout, want = *to->layout;
    tw_make_spread(&have);
    tw_make_spread(&want);
    tw_exchange exchange;
    tw_plan_exchange(&have, &want, &exchange);

    tw_nest nest = {0};
    tw_expr *element[TW_MAX_RANK], *offered[TW_MAX_RANK], *wanted[TW_MAX_RANK], *thread = lowering->thread;
    tw_expr *slot = tw_count_slots(ir, &nest, to->layout, element), *is_wanted = tw_bool(ir, true), *lane = thread;
    tw_layout_element(ir, to->layout, to->rank, thread, slot, wanted);
    for (int axis = 0; axis < to->rank; axis++)
        offered[axis] = element[axis];
    TW_EACH_DIGIT (digit, &exchange.picked) {
        tw_expr *pick = tw_count_to(ir, &nest, "pick", digit->radix);
        offered[digit->axis] = tw_add(ir, offered[digit->axis], tw_times(ir, pick, digit->weight));
        is_wanted = tw_and(ir, is_wanted, tw_binary(ir, TW_EQ, tw_digit_at(ir, digit, thread), pick));
    }
    TW_EACH_DIGIT (digit, &have)
        if (digit->axis != TW_REPLICA && tw_is_lane_bit(digit)) {
            tw_expr *bit = tw_modulo(ir, tw_over(ir, wanted[digit->axis], digit->weight), 2);
            lane = tw_add(ir, lane, tw_times(ir, tw_sub(ir, bit, tw_digit_at(ir, digit, thread)), digit->stride));
        }
    tw_block body = {0};
    tw_expr *value = tw_load(ir, from, offered);
    if (exchange.shuffles)
        value = tw_emit_shuffle(ir, &body, "tw_shuffle", value, tw_simplify(ir, tw_modulo(ir, lane, TW_WARP)));
    tw_emit(&body, tw_when(ir, is_wanted, tw_store(ir, to, element, value)));
    return tw_in_nest(ir, &nest,
                      tw_when(ir, tw_layout_is_valid(ir, to->rank, copy->regions[0].extent, offered), body.first));
}
