/* Every call that is modelled, and the checks of its arguments. */
#include "sim/ascend/npu.h"

enum {
    FLOATS = TW_FLOATS,
    NUMBERS = FLOATS | TW_SET(I16) | TW_SET(I32),
    INTEGERS = TW_SHORTS | TW_WORDS,
    MOVABLE = TW_WIDE | TW_OCTETS,
    OPERANDS = MOVABLE & ~TW_SHORTS,
    ANY_TYPE = TW_WIDE | TW_BYTES,
    SUMS = TW_SET(F32) | TW_SET(I32),
    QUANTISED = SUMS | FLOATS | TW_SET(BF16) | TW_OCTETS | TW_SET(F8E4M3) | TW_SET(OTHER),
    ANY_ROUNDING = TW_ROUNDED | TW_NO_SUFFIX,
};

/* clang-format off */
#define ARITHMETIC(name, code) \
    {"asc_" name, &tw_form_binary, code, NUMBERS}, {"asc_" name "_scalar", &tw_form_with_scalar, code, NUMBERS}
#define COMPARISON(name, code, types) \
    {"asc_" name, &tw_form_compare, code, FLOATS}, {"asc_" name, &tw_form_compare_to_bits, code, types, TW_SET(U8)}, \
    {"asc_" name "_scalar", &tw_form_compare_scalar, code, types, TW_SET(U8)}
#define EXTREME(name, code) \
    {"asc_repeat_reduce_" name "_only_value", &tw_form_reduce, code, FLOATS, 0, TW_ONLY_VALUE}, \
    {"asc_repeat_reduce_" name "_only_index", &tw_form_reduce, code, FLOATS, 0, TW_ONLY_INDEX}, \
    {"asc_repeat_reduce_" name "_value_index", &tw_form_reduce, code, FLOATS, 0, TW_VALUE_INDEX}, \
    {"asc_repeat_reduce_" name "_index_value", &tw_form_reduce, code, FLOATS, 0, TW_INDEX_VALUE}, \
    {"asc_datablock_reduce_" name, &tw_form_reduce, code, FLOATS, 0, TW_EACH_BLOCK}
#define CAST(name, from, to, suffixes) {"asc_" name, &tw_form_unary, TW_DO_CAST, TW_SET(from), TW_SET(to), .roundings = (suffixes)}
#define ATOMIC(name, code, suffix, dtype) {"asc_set_atomic_" name "_" suffix, &tw_form_atomic, code, .variant = (dtype)}
#define ATOMICS(name, code) \
    ATOMIC(name, code, "int8", TW_I8), ATOMIC(name, code, "int16", TW_I16), ATOMIC(name, code, "int", TW_I32), \
    ATOMIC(name, code, "float16", TW_F16), ATOMIC(name, code, "bfloat", TW_BF16), ATOMIC(name, code, "float", TW_F32)
#define MEETING(name, mode) {"asc_sync_" name "_arrive", &tw_form_arrive, mode}, {"asc_sync_" name "_wait", &tw_form_await, mode}
#define LOOPS(name, word) \
    {"asc_set_" name "_loop_size", &tw_form_loop_sizes, word}, {"asc_set_" name "_loop1_stride", &tw_form_strides, (word) + 2}, \
    {"asc_set_" name "_loop2_stride", &tw_form_strides, (word) + 4}
#define NDIM_STRIDE(axis) {"asc_set_ndim_loop" #axis "_stride", &tw_form_strides, TW_NDIM_STRIDES + 2 * (axis)}
/* clang-format on */

/* Overloads of one name follow each other. */
const tw_api_call tw_api_calls[] = {
    [TW_SIM_READ] = {"a scalar load"},
    [TW_SIM_WRITE] = {"a scalar store"},
    [TW_ATOMIC_ROW] = {"an atomic"},

    {"Both chips", .code = TW_API_A2 | TW_API_950},
    {"asc_init", &tw_form_plain, TW_INIT},
    {"asc_get_block_idx", &tw_form_plain, TW_GET_BLOCK},
    {"asc_get_block_num", &tw_form_plain, TW_GET_BLOCKS},
    {"asc_get_sub_block_id", &tw_form_plain, TW_GET_SUB_BLOCK},
    {"asc_get_sub_block_num", &tw_form_plain, TW_GET_SUB_BLOCKS},
    {"asc_get_ctrl", &tw_form_plain, TW_GET_CONTROL},
    {"asc_get_system_cycle", &tw_form_plain, TW_GET_CYCLE},
    {"asc_get_phy_buf_addr", &tw_form_word, TW_GET_ADDRESS},
    {"asc_set_ctrl", &tw_form_word, TW_SET_CONTROL},
    {"asc_set_ffts_base_addr", &tw_form_word, TW_SET_SYNC_ADDRESS},
    {"asc_enable_hf32", &tw_form_plain, TW_SET_HF32, .variant = true},
    {"asc_set_fp32_mode", &tw_form_plain, TW_SET_HF32},
    {"asc_enable_hf32_trans", &tw_form_word, TW_SET_HF32_ROUNDING},
    {"asc_set_mmad_direction_m", &tw_form_plain, TW_NO_EFFECT},
    {"asc_set_mmad_direction_n", &tw_form_plain, TW_NO_EFFECT},
    {"asc_set_copy_pad_val", &tw_form_pad_value},
    {"asc_set_atomic_none", &tw_form_atomic, TW_DO_COPY},
    ATOMICS("add", TW_DO_ADD),
    ATOMICS("max", TW_DO_MAX),
    ATOMICS("min", TW_DO_MIN),
    {"asc_dcci_single", &tw_form_drop_line},
    {"asc_dcci_entire_out", &tw_form_drop_lines},
    {"asc_dcci_entire_all", &tw_form_drop_lines},
    {"tw_sim_bypass_l2", &tw_form_bypass},

    {"asc_sync_notify", &tw_form_notify},
    {"asc_sync_wait", &tw_form_wait},
    {"asc_sync_pipe", &tw_form_barrier},
    {"asc_sync", &tw_form_drain},
    {"asc_sync_vec", &tw_form_drain},
    MEETING("inter", TW_ALL_BLOCKS),
    MEETING("subblock", TW_BOTH_VECTORS),
    MEETING("block", TW_CUBE_AND_VECTORS),

    {"asc_copy_ub2ub", &tw_form_ub2ub},
    {"asc_fill_l1", &tw_form_fill_l1, 0, TW_WIDE},

    {"The A2", .code = TW_API_A2},
    {"asc_set_mask_count", &tw_form_plain, TW_SET_MASK_COUNTS, .variant = true},
    {"asc_set_mask_norm", &tw_form_plain, TW_SET_MASK_COUNTS},
    {"asc_set_vector_mask", &tw_form_mask},
    {"asc_set_l0c_copy_params", &tw_form_matrices},
    {"asc_set_l13d_fmatrix", &tw_form_image},

    {"asc_copy_gm2ub", &tw_form_gm2ub},
    {"asc_copy_ub2gm", &tw_form_ub2gm},
    {"asc_copy_gm2l1", &tw_form_gm2l1},
    {"asc_copy_gm2ub_align", &tw_form_gm2ub_align, 0, MOVABLE},
    {"asc_copy_ub2gm_align", &tw_form_ub2gm_align, 0, MOVABLE | TW_SET(I64) | TW_SET(U64) | TW_SET(F64)},
    {"asc_copy_gm2l1_nd2nz", &tw_form_nd2nz, 0, MOVABLE & ~TW_SET(U16)},
    {"asc_fill_l0a", &tw_form_fill_l0a, 0, TW_WIDE},
    {"asc_fill_l0b", &tw_form_fill_l0b, 0, TW_WIDE},

    {"asc_copy_l12l0a", &tw_form_l12l0a, 0, OPERANDS},
    {"asc_copy_l12l0a", &tw_form_image2l0a, 0, OPERANDS},
    {"asc_copy_l12l0b", &tw_form_l12l0b, 0, OPERANDS},
    {"asc_copy_l12l0a_trans", &tw_form_l12l0a_trans, 0, OPERANDS},
    {"asc_copy_l12l0b_trans", &tw_form_l12l0b_trans, 0, OPERANDS},
    {"asc_mmad", &tw_form_mmad, 0, FLOATS | TW_SET(BF16) | TW_SET(I8), TW_SET(F32) | TW_SET(I32)},
    {"asc_copy_l0c2gm", &tw_form_l0c2gm, 0, TW_SET(F32) | TW_SET(I32), FLOATS | TW_SET(BF16) | TW_SET(I32)},

    ARITHMETIC("add", TW_DO_ADD),
    ARITHMETIC("sub", TW_DO_SUB),
    ARITHMETIC("mul", TW_DO_MUL),
    ARITHMETIC("max", TW_DO_MAX),
    ARITHMETIC("min", TW_DO_MIN),
    {"asc_div", &tw_form_binary, TW_DO_DIV, FLOATS},
    {"asc_fma", &tw_form_binary, TW_DO_FMA, FLOATS},
    {"asc_mul_add", &tw_form_binary, TW_DO_MUL_ADD, FLOATS},
    {"asc_and", &tw_form_binary, TW_DO_AND, TW_SHORTS},
    {"asc_or", &tw_form_binary, TW_DO_OR, TW_SHORTS},
    {"asc_select", &tw_form_binary, TW_DO_SELECT, FLOATS},
    {"asc_shiftleft", &tw_form_with_scalar, TW_DO_SHIFT_LEFT, INTEGERS},
    {"asc_shiftright", &tw_form_with_scalar, TW_DO_SHIFT_RIGHT, INTEGERS},
    {"asc_leakyrelu", &tw_form_with_scalar, TW_DO_LEAKY_RELU, FLOATS},
    {"asc_axpy", &tw_form_with_scalar, TW_DO_AXPY, FLOATS},
    {"asc_copy", &tw_form_unary, TW_DO_COPY, INTEGERS},
    {"asc_not", &tw_form_unary, TW_DO_NOT, TW_SHORTS},
    {"asc_abs", &tw_form_unary, TW_DO_ABS, FLOATS},
    {"asc_relu", &tw_form_unary, TW_DO_RELU, FLOATS | TW_SET(I32)},
    {"asc_exp", &tw_form_unary, TW_DO_EXP, FLOATS},
    {"asc_log", &tw_form_unary, TW_DO_LOG, FLOATS},
    {"asc_sqrt", &tw_form_unary, TW_DO_SQRT, FLOATS},
    {"asc_rcp", &tw_form_unary, TW_DO_RECIPROCAL, FLOATS},
    {"asc_rsqrt", &tw_form_unary, TW_DO_RSQRT, FLOATS},
    {"asc_duplicate", &tw_form_duplicate, TW_DO_COPY, TW_WIDE},
    {"asc_gather", &tw_form_gather, 0, TW_WIDE},
    {"asc_brcb", &tw_form_brcb, 0, TW_SET(U16) | TW_SET(U32)},
    {"asc_transpose", &tw_form_transpose, 0, TW_SHORTS},

    COMPARISON("lt", TW_DO_LT, FLOATS),
    COMPARISON("le", TW_DO_LE, FLOATS),
    COMPARISON("gt", TW_DO_GT, FLOATS),
    COMPARISON("ge", TW_DO_GE, FLOATS),
    COMPARISON("ne", TW_DO_NE, FLOATS),
    COMPARISON("eq", TW_DO_EQ, FLOATS | TW_SET(I32)),
    {"asc_set_cmp_mask", &tw_form_set_bits},
    {"asc_get_cmp_mask", &tw_form_get_bits},

    {"asc_repeat_reduce_sum", &tw_form_reduce, TW_DO_ADD, FLOATS, 0, TW_ONLY_VALUE},
    {"asc_datablock_reduce_sum", &tw_form_reduce, TW_DO_ADD, FLOATS, 0, TW_EACH_BLOCK},
    {"asc_pair_reduce_sum", &tw_form_reduce, TW_DO_ADD, FLOATS, 0, TW_EACH_PAIR},
    EXTREME("max", TW_DO_MAX),
    EXTREME("min", TW_DO_MIN),

    CAST("half2float", F16, F32, TW_NO_SUFFIX),
    CAST("half2int8", F16, I8, ANY_ROUNDING),
    CAST("half2uint8", F16, U8, ANY_ROUNDING),
    CAST("half2int16", F16, I16, TW_ROUNDED),
    CAST("half2int32", F16, I32, TW_ROUNDED),
    CAST("bfloat162float", BF16, F32, TW_NO_SUFFIX),
    CAST("bfloat162int32", BF16, I32, TW_ROUNDED),
    CAST("float2half", F32, F16, ANY_ROUNDING | 1 << TW_TO_ODD),
    CAST("float2bfloat16", F32, BF16, TW_ROUNDED),
    CAST("float2float", F32, F32, TW_ROUNDED),
    CAST("float2int16", F32, I16, TW_ROUNDED),
    CAST("float2int32", F32, I32, TW_ROUNDED),
    CAST("int82half", I8, F16, TW_NO_SUFFIX),
    CAST("uint82half", U8, F16, TW_NO_SUFFIX),
    CAST("int162half", I16, F16, ANY_ROUNDING),
    CAST("int162float", I16, F32, TW_NO_SUFFIX),
    CAST("int322float", I32, F32, ANY_ROUNDING),
    CAST("int322int16", I32, I16, TW_NO_SUFFIX),

    /* The shorter overloads, and the names that follow "9.2", are those of that release. registers.c has the rest. */
    {"The 950", .code = TW_API_950},
    {"asc_set_l0c2gm_nz2nd", &tw_form_matrices_950},
    {"asc_set_gm2l1_nz_para", &tw_form_word, TW_SET_NZ},
    {"asc_set_gm2l1_nz_para", &tw_form_nz_fields},
    {"asc_set_gm2l1_pad", &tw_form_pad_value},
    {"asc_set_gm2ub_pad", &tw_form_pad_value},
    LOOPS("gm2ub", TW_LOOPS_TO_UB),
    LOOPS("ub2gm", TW_LOOPS_TO_GM),
    LOOPS("gm2l1", TW_LOOPS_TO_L1),
    NDIM_STRIDE(0),
    NDIM_STRIDE(1),
    NDIM_STRIDE(2),
    NDIM_STRIDE(3),
    NDIM_STRIDE(4),
    {"asc_set_ndim_pad_count", &tw_form_kept_word, TW_NDIM_PADDING},
    {"asc_set_ndim_pad_value", &tw_form_kept_word, TW_NDIM_PAD_VALUE},
    {"asc_set_l0c_copy_prequant", &tw_form_kept_word, TW_QUANT_SCALE},
    {"asc_set_l0c2gm_channel_para", &tw_form_kept_word, TW_CHANNEL_STRIDE},
    {"asc_set_l0c2gm_config", &tw_form_scale_address, TW_QUANT_ADDRESS},
    {"asc_get_squeeze_status", &tw_form_plain, TW_GET_SQUEEZED},
    {"tw_sim_use_reserved_ub", &tw_form_plain, TW_USE_RESERVED_UB},
    {"asc_enable_fp8", &tw_form_plain, TW_NO_EFFECT},
    {"asc_ndim_copy_dci", &tw_form_plain, TW_NO_EFFECT},

    MEETING("intra", TW_CUBE_AND_ONE),
    {"asc_lock", &tw_form_lock},
    {"asc_lock", &tw_form_lock_in_mode},
    {"asc_unlock", &tw_form_unlock},
    {"asc_unlock", &tw_form_unlock_in_mode},
    {"tw_simd_function", &tw_form_simd_function},
    {"tw_simt_function", &tw_form_simt_function},

    {"asc_copy_gm2ub", &tw_form_gm2ub_950},
    {"asc_copy_ub2gm", &tw_form_ub2gm_950},
    {"asc_copy_gm2ub_align", &tw_form_gm2ub_align_950, 0, ANY_TYPE},
    {"asc_copy_ub2gm_align", &tw_form_ub2gm_align_950, 0, ANY_TYPE},
    {"asc_ndim_copy_gm2ub", &tw_form_ndim, 0, ANY_TYPE},
    {"asc_copy_gm2l1", &tw_form_gm2l1_950},
    {"asc_copy_gm2l1_align", &tw_form_gm2l1_align, 0, ANY_TYPE},
    {"asc_copy_gm2l1_nd2nz", &tw_form_nd2nz_950, 0, ANY_TYPE},
    {"asc_copy_gm2l1_dn2nz", &tw_form_nd2nz_950, 0, ANY_TYPE, .variant = true},
    {"asc_copy_ub2l1", &tw_form_ub2l1},
    {"asc_copy_l12ub", &tw_form_l12ub},
    {"asc_copy_l12bt", &tw_form_l12bt},
    {"asc_copy_l12fb", &tw_form_l12fb},

    {"asc_copy_l12l0a", &tw_form_l12l0a_950, 0, ANY_TYPE},
    {"asc_copy_l12l0b", &tw_form_l12l0b_950, 0, ANY_TYPE},
    {"asc_copy_l12l0a_transpose", &tw_form_l12l0a_950, 0, ANY_TYPE, .variant = true},
    {"asc_copy_l12l0b_transpose", &tw_form_l12l0b_950, 0, ANY_TYPE, .variant = true},
    {"asc_copy_l12l0b_trans", &tw_form_l12l0b_trans_950, 0, ANY_TYPE},
    {"asc_copy_l12l0a_mx", &tw_form_scales_a, 0, TW_SET(E8M0)},
    {"asc_copy_l12l0b_mx", &tw_form_scales_b, 0, TW_SET(E8M0)},
    {"asc_mmad", &tw_form_mmad_950, 0, FLOATS | TW_SET(BF16) | TW_SET(I8) | TW_FP8, SUMS},
    {"asc_mmad_mx", &tw_form_mmad_950, 0, TW_FP8 | TW_FP4, TW_SET(F32), .variant = true},
    {"asc_copy_l0c2gm", &tw_form_l0c2gm_950, 0, SUMS, QUANTISED},
    {"asc_copy_l0c2gm", &tw_form_l0c2gm_short, 0, SUMS, QUANTISED},
    {"asc_copy_l0c2ub", &tw_form_l0c2ub, 0, SUMS, QUANTISED},
    {"asc_copy_l0c2ub", &tw_form_l0c2ub_short, 0, SUMS, QUANTISED},
    {"asc_copy_l0c2l1", &tw_form_l0c2l1, 0, SUMS, QUANTISED},

    {"9.2", .code = TW_API_950},
    {"asc_set_l0c_copy_nz_para", &tw_form_matrices_950},
    {"asc_disable_hf32", &tw_form_plain, TW_SET_HF32},
    {"asc_set_hf32_round_mode", &tw_form_word, TW_SET_HF32_ROUNDING, .variant = true},
};
const int tw_api_call_count = TW_COUNT(tw_api_calls);

/* ---- Decoding ---- */

static bool takes(const tw_call_form *form, int64_t count) {
    int64_t length = 0;
    while (form->fields && form->fields[length].name)
        length++;
    return count == length;
}

static const tw_api_call *find_overload(tw_pipe *scalar, const tw_api_call *first, int64_t count) {
    for (const tw_api_call *call = first; call < tw_api_calls + TW_COUNT(tw_api_calls); call++) {
        if (call != first && strcmp(call->name, first->name) != 0)
            break;
        scalar->current->is_short = call->form->short_count && count == call->form->short_count + 1;
        if (scalar->current->is_short || takes(call->form, count))
            return call;
    }
    TW_PIPE_FINDING(scalar, "the simulator does not model %s with %" PRId64 " arguments", first->name, count);
}

const char *tw_type_name(int type) {
    static const char *const others[] = {"void",       "fp4x2_e2m1_t", "fp4x2_e1m2_t", "int4b_t",
                                         "fp8_e8m0_t", "hifloat8_t",   "addr_reg"};
    return type < TW_SIM_OTHER ? tw_dtypes[type].long_name : others[type - TW_SIM_OTHER];
}

int64_t tw_convert_scalar(tw_dtype to, int from, int64_t bits) {
    bool is_real = from < TW_DTYPE_COUNT && tw_is_float((tw_dtype)from);
    if ((int)to == from || (!is_real && !tw_is_float(to)))
        return bits;
    double value = is_real ? tw_float_from_bits((tw_dtype)from, (uint64_t)bits) : (double)bits;
    if (tw_is_float(to))
        return (int64_t)tw_float_to_bits(to, value);
    return value > INT32_MIN - 1.0 && value < UINT32_MAX + 1.0 ? (int64_t)value : 0;
}

static void check_range(tw_pipe *scalar, const tw_field *field, int64_t value) {
    if (value >= field->least && value <= field->most)
        return;
    TW_PIPE_FINDING(scalar, "%s is given %s = %" PRId64 "\tThe %s %" PRId64 " to %" PRId64 ".",
                    scalar->current->call->name, field->name, value,
                    field->is_partial ? "simulator models only" : "field holds", field->least, field->most);
}

static void decode_field(tw_pipe *scalar, const tw_field *field, int type, int64_t value) {
    tw_instruction *instruction = scalar->current;
    const tw_api_call *call = instruction->call;
    bool is_pointer = field->kind >= TW_FIELD_SOURCE, is_result = field->kind == TW_FIELD_RESULT && call->results;
    if (field->kind != TW_FIELD_BITS && is_pointer != (type >= TW_ASCEND_POINTER))
        TW_PIPE_FINDING(scalar, "%s takes %s as %s", call->name, is_pointer ? "a pointer" : "a number", field->name);
    int dtype = type & ~TW_ASCEND_POINTER;
    if (field->kind == TW_FIELD_NUMBER || field->kind == TW_FIELD_CACHE) {
        value = tw_convert_scalar(TW_I64, dtype, value);
        check_range(scalar, field, value);
        instruction->bypasses_l2 |= field->kind == TW_FIELD_CACHE && value / 4 == 1;
    } else if (field->kind == TW_FIELD_SCALAR) {
        value = tw_convert_scalar(instruction->dtype, dtype, value);
    } else if (field->kind == TW_FIELD_BITS && (dtype == TW_F16 || dtype == TW_BF16)) {
        value *= 0x10001; /* as a pattern of 32 bits */
    } else if (field->kind == TW_FIELD_SOURCE || field->kind == TW_FIELD_RESULT) {
        tw_dtype *known = is_result ? &instruction->result_dtype : &instruction->dtype;
        if (!((is_result ? call->results : call->types) >> dtype & 1) ||
            (*known != TW_BOOL && *known != tw_stored_as(dtype)))
            TW_PIPE_FINDING(scalar,
                            "%s does not take a pointer to %s as %s here\tCheck the types that the chip has this call "
                            "for, and that its operands agree.",
                            call->name, tw_type_name(dtype), field->name);
        *known = tw_stored_as(dtype);
    }
    if (is_pointer && field->slot < TW_COUNT(instruction->types))
        instruction->types[field->slot] = (uint8_t)dtype;
    instruction->operands[field->slot] = value;
}

int64_t tw_decode_call(tw_core *core, const int64_t *operands) {
    TW_OPERANDS(given, operands, number, count, types);
    const uint8_t *types = tw_host_pointer(given.types);
    const int64_t *values = operands + 3;
    tw_pipe *scalar = &core->pipes[PIPE_S];
    tw_instruction *instruction = &core->call;
    *instruction =
        (tw_instruction){.site = core->runner.site, .rounding = tw_rounding_of(given.number), .modes = core->modes};
    const tw_api_call *call = instruction->call =
        find_overload(scalar, &tw_api_calls[tw_row_of(given.number)], given.count);
    const tw_call_form *form = call->form;
    instruction->row = (int)(call - tw_api_calls);
    if (form->core && (form->core == TW_ON_CUBE) != core->is_cube)
        TW_PIPE_FINDING(
            scalar,
            "%s is called on %s, where it does nothing\tPut it under `if %s`, in a kernel that has such a core.",
            call->name, tw_describe_core(core, core->group->block), core->is_cube ? "ASC_IS_AIV" : "ASC_IS_AIC");
    static const tw_field count = TW_NUMBER(TW_SHORT_SLOT, "count or size", 0, UINT32_MAX);
    for (int i = 0; i < given.count; i++)
        decode_field(scalar, instruction->is_short && i == form->short_count ? &count : &form->fields[i], types[i],
                     values[i]);
    if (!call->results)
        instruction->result_dtype = instruction->dtype;
    tw_issue(core, form->route ? form->route(scalar) : form->pipe);
    if (given.number & TW_IS_SYNCHRONOUS)
        tw_drain(core);
    return instruction->operands[0];
}
