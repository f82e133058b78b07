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
    case TW_GET_CYCLE: *word = (int64_t)(scalar->time.next * SYSTEM_CLOCK_MHZ / npu->model->cycles_per_us); break;
    case TW_GET_ADDRESS: *word = (int64_t)((uint64_t)*word + (uintptr_t)core->base); break;
    case TW_SET_CONTROL: modes->control = (uint64_t)*word; break;
    case TW_SET_SYNC_ADDRESS: modes->has_sync_address = true; break;
    case TW_SET_MASK_COUNTS: modes->control = enables ? modes->control | counts : modes->control & ~counts; break;
    case TW_SET_HF32: modes->uses_hf32 = enables; break;
    case TW_SET_HF32_ROUNDING:
        modes->hf32_rounds_ties_down = !enables && *word;
        modes->hf32_rounds_ties_up = enables && !*word;
        break;
    case TW_SET_NZ: memcpy(modes->nz, word, sizeof modes->nz); break;
    case TW_GET_SQUEEZED:
        if (!npu->has_data)
            tw_start_again_with_data(scalar->launch);
        tw_drain(core);
        *word = core->squeezed;
        break;
    case TW_USE_RESERVED_UB:
        for (int i = 0; i < npu->vectors; i++)
            core->group->cores[npu->cubes + i].memories[TW_UB].size = TW_MOST_UB;
        break;
    case TW_NO_EFFECT: break;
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
        scalar->core->modes.matrices[i] = (uint32_t)scalar->current->operands[i];
    if (scalar->current->call->form == &tw_form_matrices)
        scalar->core->modes.matrices[1] *= TW_FRACTAL_SIDE;
}

static void set_nz(tw_pipe *scalar) {
    for (int i = 0; i < 4; i++)
        scalar->core->modes.nz[i] = (uint16_t)scalar->current->operands[i];
}

/* The call's code is the first word that it sets, and each of its fields with a slot of its own is one. */
static void set_words(tw_pipe *scalar) {
    const tw_api_call *call = scalar->current->call;
    tw_modes *modes = &scalar->core->modes;
    int64_t words[TW_WORD_COUNT];
    memcpy(words, modes->words, sizeof words);
    for (const tw_field *field = call->form->fields; field->name; field++)
        if (field->slot != TW_UNUSED_SLOT)
            words[call->code + field->slot] = scalar->current->operands[field->slot];
    if (memcmp(words, modes->words, sizeof words) != 0)
        modes->words = memcpy(TW_NEW_ARRAY(&scalar->launch->context, int64_t, TW_WORD_COUNT), words, sizeof words);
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
const tw_call_form tw_form_matrices_950 = {.run = set_matrices,
                                           TW_FIELDS(TW_NUMBER(0, "nd_num", 1, UINT16_MAX),
                                                     TW_NUMBER(1, "src_nd_stride", 0, UINT16_MAX),
                                                     TW_NUMBER(2, "dst_nd_stride", 0, UINT32_MAX))};
const tw_call_form tw_form_nz_fields = {
    .run = set_nz,
    TW_FIELDS(TW_NUMBER(0, "matrix_num", 0, UINT16_MAX), TW_NUMBER(1, "dst_nz_n_stride", 0, UINT16_MAX),
              TW_NUMBER(2, "dst_nz_c0_stride", 0, UINT16_MAX), TW_NUMBER(3, "dst_nz_matrix_stride", 0, UINT16_MAX))};
const tw_call_form tw_form_loop_sizes = {
    .run = set_words,
    TW_FIELDS(TW_NUMBER(0, "loop1_size", 0, (1 << 21) - 1), TW_NUMBER(1, "loop2_size", 0, (1 << 21) - 1))};
const tw_call_form tw_form_strides = {.run = set_words,
                                      TW_FIELDS(TW_NUMBER(0, "the first stride", 0, TW_LONG_STRIDE),
                                                TW_NUMBER(1, "the second stride", 0, TW_LONG_STRIDE))};
const tw_call_form tw_form_kept_word = {.run = set_words, TW_FIELDS({"config", 0, TW_FIELD_BITS})};
const tw_call_form tw_form_scale_address = {
    .run = set_words, TW_FIELDS(TW_ZERO("relu_pre"), {"quant_pre", 0, TW_FIELD_BITS}, TW_ZERO("enable_unit_flag"))};
const tw_call_form tw_form_image = {.run = set_image,
                                    TW_FIELDS(TW_NUMBER(0, "l1_height", 1, 32767), TW_NUMBER(1, "l1_width", 1, 32767),
                                              TW_MODELLED(2, "padding", 0, 0))};
const tw_call_form tw_form_atomic = {.run = set_atomic};
const tw_call_form tw_form_bypass = {.run = bypass_l2, TW_FIELDS(TW_POINTER(0, "tensor", ADDRESS, TW_GLOBAL, 1))};
