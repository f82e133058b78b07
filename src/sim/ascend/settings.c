/* Calls that the scalar unit answers itself. One that has a result leaves it in its first operand. */
#include "sim/ascend/npu.h"

enum { SYSTEM_CLOCK_MHZ = 50 };

static void apply(tw_pipe *scalar) {
    tw_core *core = scalar->core;
    const tw_npu *npu = core->npu;
    tw_modes *modes = &core->modes;
    int64_t *word = &scalar->current->operands[0];
    bool enables = scalar->current->call->variant;
    const uint64_t counts = UINT64_C(1) << TW_MASK_COUNTS;
    switch ((tw_setting)scalar->current->call->code) {
    case TW_INIT:
        if (core->is_cube)
            break;
        modes->mask[0] = modes->mask[1] = UINT64_MAX;
        modes->has_mask = true;
        modes->control &= ~counts;
        modes->atomic = TW_DO_COPY;
        break;
    case TW_GET_BLOCK: *word = core->group->block; break;
    case TW_GET_BLOCKS: *word = npu->blocks; break;
    case TW_GET_SUB_BLOCK: *word = core->sub_block; break;
    case TW_GET_SUB_BLOCKS: *word = core->is_cube ? 1 : npu->vectors; break;
    case TW_GET_CONTROL: *word = (int64_t)modes->control; break;
    case TW_GET_CYCLE: *word = (int64_t)(scalar->time.next * SYSTEM_CLOCK_MHZ / npu->costs->cycles_per_us); break;
    case TW_GET_ADDRESS: *word = (int64_t)((uint64_t)*word + (uintptr_t)core->base); break;
    case TW_SET_CONTROL: modes->control = (uint64_t)*word; break;
    case TW_SET_SYNC_ADDRESS: modes->has_sync_address = true; break;
    case TW_SET_MASK_COUNTS: modes->control = enables ? modes->control | counts : modes->control & ~counts; break;
    case TW_SET_HF32: modes->uses_hf32 = enables; break;
    case TW_SET_HF32_ROUNDING: modes->hf32_rounds_ties_down = *word; break;
    }
}

static void set_mask(tw_pipe *scalar) {
    tw_modes *modes = &scalar->core->modes;
    memcpy(modes->mask, scalar->current->operands, sizeof modes->mask);
    modes->has_mask = true;
}

static void set_pad_value(tw_pipe *scalar) {
    scalar->core->modes.pad_value = (uint32_t)scalar->current->operands[0];
    scalar->core->modes.has_pad_value = true;
}

static void set_matrices(tw_pipe *scalar) {
    for (int i = 0; i < 3; i++)
        scalar->core->modes.matrices[i] = (uint16_t)scalar->current->operands[i];
}

static void set_image(tw_pipe *scalar) {
    for (int i = 0; i < 2; i++)
        scalar->core->modes.image[i] = (uint16_t)scalar->current->operands[i];
}

static void set_atomic(tw_pipe *scalar) {
    scalar->core->modes.atomic = (uint8_t)scalar->current->call->code;
    scalar->core->modes.atomic_dtype = (uint8_t)scalar->current->call->variant;
}

static void bypass_l2(tw_pipe *scalar) { tw_spot_of(scalar, 0).memory->bypasses_cache = true; }

const tw_call_form tw_form_plain = {.run = apply};
const tw_call_form tw_form_word = {.run = apply, TW_FIELDS({"value", 0, TW_FIELD_BITS})};
const tw_call_form tw_form_mask = {.run = set_mask,
                                   TW_FIELDS({"mask1", 1, TW_FIELD_BITS}, {"mask0", 0, TW_FIELD_BITS})};
const tw_call_form tw_form_pad_value = {.run = set_pad_value, TW_FIELDS({"pad_value", 0, TW_FIELD_BITS})};
const tw_call_form tw_form_matrices = {.run = set_matrices,
                                       TW_FIELDS(TW_NUMBER(0, "nd_num", 1, 65535),
                                                 TW_NUMBER(1, "src_nd_stride", 0, 512),
                                                 TW_NUMBER(2, "dst_nd_stride", 0, 65535))};
const tw_call_form tw_form_image = {.run = set_image,
                                    TW_FIELDS(TW_NUMBER(0, "l1_height", 1, 32767), TW_NUMBER(1, "l1_width", 1, 32767),
                                              TW_MODELLED(2, "padding", 0, 0))};
const tw_call_form tw_form_atomic = {.run = set_atomic};
const tw_call_form tw_form_bypass = {.run = bypass_l2, TW_FIELDS(TW_POINTER(0, "tensor", ADDRESS, TW_GLOBAL, 1))};
