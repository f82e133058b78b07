/* Every call that is modelled, and the checks of its arguments. */
#include "sim/ascend/npu.h"

#include <regex.h>

#define T(dtype) (1U << TW_##dtype)
enum {
    FLOATS = T(F16) | T(F32),
    NUMBERS = FLOATS | T(I16) | T(I32),
    SHORTS = T(I16) | T(U16),
    INTEGERS = SHORTS | T(I32) | T(U32),
    WIDE = INTEGERS | FLOATS | T(BF16),
    MOVABLE = WIDE | T(I8) | T(U8),
    OPERANDS = MOVABLE & ~SHORTS,
    ROUNDED = (1 << TW_TO_ODD) - 1,
    ANY_ROUNDING = ROUNDED | TW_NO_SUFFIX,
    IS_SYNCHRONOUS = 1 << 12, /* in the number that the kernel passes, above the row and the rounding */
};

/* clang-format off */
#define ARITHMETIC(name, code) \
    {"asc_" name, &tw_form_binary, code, NUMBERS}, {"asc_" name "_scalar", &tw_form_with_scalar, code, NUMBERS}
#define COMPARISON(name, code, types) \
    {"asc_" name, &tw_form_compare, code, FLOATS}, {"asc_" name, &tw_form_compare_to_bits, code, types, T(U8)}, \
    {"asc_" name "_scalar", &tw_form_compare_scalar, code, types, T(U8)}
#define EXTREME(name, code) \
    {"asc_repeat_reduce_" name "_only_value", &tw_form_reduce, code, FLOATS, 0, TW_ONLY_VALUE}, \
    {"asc_repeat_reduce_" name "_only_index", &tw_form_reduce, code, FLOATS, 0, TW_ONLY_INDEX}, \
    {"asc_repeat_reduce_" name "_value_index", &tw_form_reduce, code, FLOATS, 0, TW_VALUE_INDEX}, \
    {"asc_repeat_reduce_" name "_index_value", &tw_form_reduce, code, FLOATS, 0, TW_INDEX_VALUE}, \
    {"asc_datablock_reduce_" name, &tw_form_reduce, code, FLOATS, 0, TW_EACH_BLOCK}
#define CAST(name, from, to, suffixes) {"asc_" name, &tw_form_unary, TW_DO_CAST, T(from), T(to), .roundings = (suffixes)}
#define ATOMIC(name, code, suffix, dtype) {"asc_set_atomic_" name "_" suffix, &tw_form_atomic, code, .variant = (dtype)}
#define ATOMICS(name, code) \
    ATOMIC(name, code, "int8", TW_I8), ATOMIC(name, code, "int16", TW_I16), ATOMIC(name, code, "int", TW_I32), \
    ATOMIC(name, code, "float16", TW_F16), ATOMIC(name, code, "bfloat", TW_BF16), ATOMIC(name, code, "float", TW_F32)
#define MEETING(name, mode) {"asc_sync_" name "_arrive", &tw_form_arrive, mode}, {"asc_sync_" name "_wait", &tw_form_await, mode}
/* clang-format on */

/* Overloads of one name follow each other. */
const tw_api_call tw_api_calls[] = {
    [TW_SIM_READ] = {"a scalar load"},
    [TW_SIM_WRITE] = {"a scalar store"},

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
    {"asc_set_mask_count", &tw_form_plain, TW_SET_MASK_COUNTS, .variant = true},
    {"asc_set_mask_norm", &tw_form_plain, TW_SET_MASK_COUNTS},
    {"asc_enable_hf32", &tw_form_plain, TW_SET_HF32, .variant = true},
    {"asc_set_fp32_mode", &tw_form_plain, TW_SET_HF32},
    {"asc_enable_hf32_trans", &tw_form_word, TW_SET_HF32_ROUNDING},
    {"asc_set_vector_mask", &tw_form_mask},
    {"asc_set_copy_pad_val", &tw_form_pad_value},
    {"asc_set_l0c_copy_params", &tw_form_matrices},
    {"asc_set_l13d_fmatrix", &tw_form_image},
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

    {"asc_copy_gm2ub", &tw_form_gm2ub},
    {"asc_copy_ub2gm", &tw_form_ub2gm},
    {"asc_copy_ub2ub", &tw_form_ub2ub},
    {"asc_copy_gm2l1", &tw_form_gm2l1},
    {"asc_copy_gm2ub_align", &tw_form_gm2ub_align, 0, MOVABLE},
    {"asc_copy_ub2gm_align", &tw_form_ub2gm_align, 0, MOVABLE | T(I64) | T(U64) | T(F64)},
    {"asc_copy_gm2l1_nd2nz", &tw_form_nd2nz, 0, MOVABLE & ~T(U16)},
    {"asc_fill_l1", &tw_form_fill_l1, 0, WIDE},
    {"asc_fill_l0a", &tw_form_fill_l0a, 0, WIDE},
    {"asc_fill_l0b", &tw_form_fill_l0b, 0, WIDE},

    {"asc_copy_l12l0a", &tw_form_l12l0a, 0, OPERANDS},
    {"asc_copy_l12l0a", &tw_form_image2l0a, 0, OPERANDS},
    {"asc_copy_l12l0b", &tw_form_l12l0b, 0, OPERANDS},
    {"asc_copy_l12l0a_trans", &tw_form_l12l0a_trans, 0, OPERANDS},
    {"asc_copy_l12l0b_trans", &tw_form_l12l0b_trans, 0, OPERANDS},
    {"asc_mmad", &tw_form_mmad, 0, FLOATS | T(BF16) | T(I8), T(F32) | T(I32)},
    {"asc_copy_l0c2gm", &tw_form_l0c2gm, 0, T(F32) | T(I32), FLOATS | T(BF16) | T(I32)},

    ARITHMETIC("add", TW_DO_ADD),
    ARITHMETIC("sub", TW_DO_SUB),
    ARITHMETIC("mul", TW_DO_MUL),
    ARITHMETIC("max", TW_DO_MAX),
    ARITHMETIC("min", TW_DO_MIN),
    {"asc_div", &tw_form_binary, TW_DO_DIV, FLOATS},
    {"asc_and", &tw_form_binary, TW_DO_AND, SHORTS},
    {"asc_or", &tw_form_binary, TW_DO_OR, SHORTS},
    {"asc_select", &tw_form_binary, TW_DO_SELECT, FLOATS},
    {"asc_shiftleft", &tw_form_with_scalar, TW_DO_SHIFT_LEFT, INTEGERS},
    {"asc_shiftright", &tw_form_with_scalar, TW_DO_SHIFT_RIGHT, INTEGERS},
    {"asc_leakyrelu", &tw_form_with_scalar, TW_DO_LEAKY_RELU, FLOATS},
    {"asc_axpy", &tw_form_with_scalar, TW_DO_AXPY, FLOATS},
    {"asc_copy", &tw_form_unary, TW_DO_COPY, INTEGERS},
    {"asc_not", &tw_form_unary, TW_DO_NOT, SHORTS},
    {"asc_abs", &tw_form_unary, TW_DO_ABS, FLOATS},
    {"asc_relu", &tw_form_unary, TW_DO_RELU, FLOATS | T(I32)},
    {"asc_exp", &tw_form_unary, TW_DO_EXP, FLOATS},
    {"asc_log", &tw_form_unary, TW_DO_LOG, FLOATS},
    {"asc_sqrt", &tw_form_unary, TW_DO_SQRT, FLOATS},
    {"asc_rcp", &tw_form_unary, TW_DO_RECIPROCAL, FLOATS},
    {"asc_rsqrt", &tw_form_unary, TW_DO_RSQRT, FLOATS},
    {"asc_duplicate", &tw_form_duplicate, TW_DO_COPY, WIDE},
    {"asc_gather", &tw_form_gather, 0, WIDE},
    {"asc_brcb", &tw_form_brcb, 0, T(U16) | T(U32)},
    {"asc_transpose", &tw_form_transpose, 0, SHORTS},

    COMPARISON("lt", TW_DO_LT, FLOATS),
    COMPARISON("le", TW_DO_LE, FLOATS),
    COMPARISON("gt", TW_DO_GT, FLOATS),
    COMPARISON("ge", TW_DO_GE, FLOATS),
    COMPARISON("ne", TW_DO_NE, FLOATS),
    COMPARISON("eq", TW_DO_EQ, FLOATS | T(I32)),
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
    CAST("half2int16", F16, I16, ROUNDED),
    CAST("half2int32", F16, I32, ROUNDED),
    CAST("bfloat162float", BF16, F32, TW_NO_SUFFIX),
    CAST("bfloat162int32", BF16, I32, ROUNDED),
    CAST("float2half", F32, F16, ANY_ROUNDING | 1 << TW_TO_ODD),
    CAST("float2bfloat16", F32, BF16, ROUNDED),
    CAST("float2float", F32, F32, ROUNDED),
    CAST("float2int16", F32, I16, ROUNDED),
    CAST("float2int32", F32, I32, ROUNDED),
    CAST("int82half", I8, F16, TW_NO_SUFFIX),
    CAST("uint82half", U8, F16, TW_NO_SUFFIX),
    CAST("int162half", I16, F16, ANY_ROUNDING),
    CAST("int162float", I16, F32, TW_NO_SUFFIX),
    CAST("int322float", I32, F32, ANY_ROUNDING),
    CAST("int322int16", I32, I16, TW_NO_SUFFIX),
};
_Static_assert(TW_COUNT(tw_api_calls) <= UINT8_MAX, "an access names its call in one byte");

/* ---- Building ---- */

const char *tw_ascend_call_macros(tw_context *context) {
    static const char *const suffixes[] = {"_rn", "_rna", "_rd", "_ru", "_rz", "_ro", ""};
    tw_text text = {.context = context};
    for (int row = 0; row < TW_COUNT(tw_api_calls); row++) {
        const tw_api_call *call = &tw_api_calls[row];
        if (!call->form || !strcmp(call->name, call[-1].name))
            continue;
        for (int i = 0; i < TW_COUNT(suffixes); i++) {
            if (!((call->roundings ? call->roundings : TW_NO_SUFFIX) >> i & 1))
                continue;
            int number = row | (*suffixes[i] ? i : TW_TO_EVEN) << 8;
            tw_appendf(&text, "#define %s%s tw_asc{%d}\n", call->name, suffixes[i], number);
            if (call->form->pipe != PIPE_S)
                tw_appendf(&text, "#define %s%s_sync tw_asc{%d}\n", call->name, suffixes[i], number | IS_SYNCHRONOUS);
        }
    }
    return tw_string(&text);
}

/* The host compiler has no address spaces, and would put these arrays on the stack. */
const char *tw_place_local_arrays(tw_context *context, const char *source) {
    regex_t declaration;
    if (regcomp(&declaration,
                "__(ubuf|cbuf|ca|cb|cc)__[ \t]+([^][;=(){}*&]*[^][;=(){}*& \t])[ \t]+([A-Za-z_0-9]+)[ "
                "\t]*(\\[[^;=]*])[ \t]*;",
                REG_EXTENDED | REG_NEWLINE))
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
    tw_text text = {.context = context};
    for (regmatch_t parts[5]; !regexec(&declaration, source, TW_COUNT(parts), parts, 0); source += parts[0].rm_eo) {
        static const int order[] = {1, 3, 4, 2};
        tw_append_bytes(&text, source, (size_t)parts[0].rm_so);
        for (int i = 0; i < TW_COUNT(order); i++) {
            regmatch_t part = parts[order[i]];
            tw_appendf(&text, "%s%.*s", i ? ", " : "TW_LOCAL_ARRAY(", (int)(part.rm_eo - part.rm_so),
                       source + part.rm_so);
        }
        tw_append(&text, ");");
    }
    regfree(&declaration);
    tw_append(&text, source);
    return tw_string(&text);
}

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

static const char *type_name(int dtype) { return dtype < TW_DTYPE_COUNT ? tw_dtypes[dtype].long_name : "void"; }

static int64_t convert(tw_dtype to, int from, int64_t bits) {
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
    if (field->kind == TW_FIELD_NUMBER) {
        value = convert(TW_I64, dtype, value);
        check_range(scalar, field, value);
    } else if (field->kind == TW_FIELD_SCALAR) {
        value = convert(instruction->dtype, dtype, value);
    } else if (field->kind == TW_FIELD_BITS && dtype < TW_DTYPE_COUNT && tw_is_narrow_float((tw_dtype)dtype)) {
        value *= 0x10001; /* as a pattern of 32 bits */
    } else if (field->kind == TW_FIELD_SOURCE || field->kind == TW_FIELD_RESULT) {
        tw_dtype *known = is_result ? &instruction->result_dtype : &instruction->dtype;
        if (!((is_result ? call->results : call->types) >> dtype & 1) || (*known != TW_BOOL && (int)*known != dtype))
            TW_PIPE_FINDING(scalar,
                            "%s does not take a pointer to %s as %s here\tCheck the types that the A2 has this call "
                            "for, and that its operands agree.",
                            call->name, type_name(dtype), field->name);
        *known = (tw_dtype)dtype;
    }
    instruction->operands[field->slot] = value;
}

int64_t tw_decode_call(tw_core *core, const int64_t *operands) {
    TW_OPERANDS(given, operands, number, count, types);
    const uint8_t *types = tw_host_pointer(given.types);
    const int64_t *values = operands + 3;
    tw_pipe *scalar = &core->pipes[PIPE_S];
    tw_instruction *instruction = &core->call;
    *instruction = (tw_instruction){
        .site = core->runner.site, .rounding = (tw_rounding)(given.number >> 8 & 7), .modes = core->modes};
    const tw_api_call *call = instruction->call =
        find_overload(scalar, &tw_api_calls[given.number & UINT8_MAX], given.count);
    const tw_call_form *form = call->form;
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
    if (given.number & IS_SYNCHRONOUS)
        tw_drain(core);
    return instruction->operands[0];
}
