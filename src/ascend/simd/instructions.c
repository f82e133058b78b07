/* Registers, masks and calls. */
#include "ascend/select.h"
#include "ascend/simd/coder.h"
#include "base/integer.h"
#include "base/text.h"

void tw_refuse(tw_coder *c, const char *reason) { c->reason = c->reason ? c->reason : reason; }

tw_vector tw_new_vector(tw_coder *c, tw_dtype dtype, int level) {
    if (tw_bytes(dtype) > c->slot) {
        c->needs_wider_slots = true;
        tw_refuse(c, "the Vector unit has no 64-bit arithmetic");
    }
    int64_t lanes = TW_REPEAT_BYTES / tw_bytes(dtype);
    tw_buffer *reg = tw_new_buffer(c->ir, dtype == TW_BOOL ? "mask" : "v", TW_LOCAL, dtype, 1, &lanes);
    tw_emit(&c->levels[level].registers[dtype], tw_alloc(c->ir, reg));
    return (tw_vector){reg, dtype, level};
}

tw_expr *tw_operand_of(tw_coder *c, tw_vector value) {
    tw_expr *reg = tw_address(c->ir, value.reg, (tw_expr *[]){tw_index(c->ir, 0)});
    if (value.dtype == value.reg->dtype || c->reason)
        return reg;
    return tw_primitive(c->ir, TW_U64, tw_format(c->ir->context, "(vector_%s &)", tw_ascend_types[value.dtype]), 1,
                        &reg);
}

static void take_operand(tw_vector *result, tw_vector operand) {
    result->level = (int)tw_larger(result->level, operand.level);
    result->is_partial |= operand.is_partial;
    result->loads |= operand.loads;
}

tw_vector tw_instruction(tw_coder *c, tw_dtype dtype, const char *name, int count, const tw_vector *operands,
                         tw_expr *scalar, const tw_vector *mask) {
    tw_vector result = {.dtype = dtype, .level = scalar ? tw_level_of(c, scalar) : 0};
    tw_expr *args[6];
    int arg_count = 1;
    for (int i = 0; i < count; i++) {
        take_operand(&result, operands[i]);
        args[arg_count++] = tw_operand_of(c, operands[i]);
    }
    if (scalar)
        args[arg_count++] = tw_passed_scalar(c, scalar);
    if (mask) {
        take_operand(&result, *mask);
        args[arg_count++] = tw_operand_of(c, *mask);
    }
    result.reg = tw_new_vector(c, dtype, result.level).reg;
    args[0] = tw_operand_of(c, result);
    tw_emit(&c->levels[result.level].code, tw_call(c->ir, name, arg_count, args));
    return result;
}

tw_vector tw_first_lanes(tw_coder *c, int bytes, int64_t count) {
    tw_ir *ir = c->ir;
    bool is_all = count * bytes == TW_REPEAT_BYTES;
    const char *name = tw_format(ir->context, "asc_%s_mask_b%d", is_all ? "create" : "update", 8 * bytes);
    tw_expr *lanes = tw_index(ir, count), *key = tw_primitive(ir, TW_BOOL, name, 1, &lanes);
    TW_EACH (known, c->known)
        if (tw_same(known->expr, key))
            return known->value;
    tw_vector mask = tw_new_vector(c, TW_BOOL, TW_IN_FUNCTION);
    mask.reg->name = is_all ? "all" : "first";
    tw_block *code = &c->levels[TW_IN_FUNCTION].code;
    tw_expr *operand = tw_symbol(ir, TW_I32, "PAT_ALL");
    if (!is_all) {
        tw_buffer *left = tw_new_buffer(ir, "left", TW_LOCAL, TW_U32, 0, NULL);
        tw_emit(code, tw_alloc(ir, left));
        tw_emit(code, tw_store(ir, left, NULL, lanes));
        operand = tw_load(ir, left, NULL);
    }
    tw_emit(code, tw_store(ir, mask.reg, (tw_expr *[]){tw_index(ir, 0)}, tw_primitive(ir, TW_BOOL, name, 1, &operand)));
    TW_PUSH(ir->context, c->known, (tw_known_vector){key, mask});
    return mask;
}

tw_vector tw_all_lanes(tw_coder *c) { return tw_first_lanes(c, c->slot, TW_REPEAT_BYTES / c->slot); }

tw_vector tw_active_lanes(tw_coder *c) {
    int64_t count = c->lane->max + 1;
    if (tw_is_constant(c->condition, true))
        return tw_first_lanes(c, c->slot, count);
    if (count * c->slot == TW_REPEAT_BYTES)
        return tw_vector_of(c, c->condition);
    return tw_vector_of(c, tw_and(c->ir, tw_name_of(c, tw_first_lanes(c, c->slot, count)), c->condition));
}

tw_stmt *tw_take_level(tw_coder *c, int level) {
    tw_block block = {0};
    for (int dtype = 0; dtype < TW_DTYPE_COUNT; dtype++)
        tw_emit(&block, c->levels[level].registers[dtype].first);
    tw_emit(&block, c->levels[level].code.first);
    c->levels[level] = (tw_level){0};
    return block.first;
}

tw_stmt *tw_close_level(tw_coder *c, int level) {
    int kept = 0;
    TW_EACH (known, c->known)
        if (known->value.level < level)
            c->known.items[kept++] = *known;
    c->known.count = kept;
    return tw_take_level(c, level);
}
