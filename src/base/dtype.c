#include "base/dtype.h"

#include <math.h>
#include <string.h>

const tw_dtype_info tw_dtypes[TW_DTYPE_COUNT] = {
    [TW_BOOL] = {"bool", "bool", TW_KIND_BOOL, 1},
    [TW_I8] = {"i8", "int8", TW_KIND_SIGNED, 1},
    [TW_I16] = {"i16", "int16", TW_KIND_SIGNED, 2},
    [TW_I32] = {"i32", "int32", TW_KIND_SIGNED, 4},
    [TW_I64] = {"i64", "int64", TW_KIND_SIGNED, 8},
    [TW_U8] = {"u8", "uint8", TW_KIND_UNSIGNED, 1},
    [TW_U16] = {"u16", "uint16", TW_KIND_UNSIGNED, 2},
    [TW_U32] = {"u32", "uint32", TW_KIND_UNSIGNED, 4},
    [TW_U64] = {"u64", "uint64", TW_KIND_UNSIGNED, 8},
    [TW_F8E4M3] = {"f8e4m3", "float8_e4m3fn", TW_KIND_FLOAT, 1, 4, 3, false},
    [TW_F8E5M2] = {"f8e5m2", "float8_e5m2", TW_KIND_FLOAT, 1, 5, 2, true},
    [TW_F16] = {"f16", "float16", TW_KIND_FLOAT, 2, 5, 10, true},
    [TW_BF16] = {"bf16", "bfloat16", TW_KIND_FLOAT, 2, 8, 7, true},
    [TW_F32] = {"f32", "float32", TW_KIND_FLOAT, 4, 8, 23, true},
    [TW_F64] = {"f64", "float64", TW_KIND_FLOAT, 8, 11, 52, true},
};

static int bias_of(const tw_dtype_info *info) { return (1 << (info->exponent_bits - 1)) - 1; }

/* The first magnitude that is not finite: infinity, or NaN in a type that has none. */
static uint64_t first_special(const tw_dtype_info *info) {
    uint64_t all_ones = (UINT64_C(1) << (info->exponent_bits + info->mantissa_bits)) - 1;
    return info->has_infinity ? all_ones >> info->mantissa_bits << info->mantissa_bits : all_ones;
}

uint64_t tw_float_to_bits(tw_dtype dtype, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == TW_F64)
        return bits;
    const tw_dtype_info *info = &tw_dtypes[dtype];
    int sign_bit = info->exponent_bits + info->mantissa_bits;
    if (isnan(value))
        return (UINT64_C(1) << sign_bit) - 1;

    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + bias_of(info);
    int dropped = 52 - info->mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    uint64_t magnitude = 0;
    if (dropped <= 53) {
        uint64_t significand = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
        uint64_t rounded = (significand + (UINT64_C(1) << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
        magnitude = rounded + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << info->mantissa_bits);
    }
    if (magnitude >= first_special(info))
        magnitude = first_special(info) - (info->bytes == 1);
    return (bits >> 63) << sign_bit | magnitude;
}

double tw_float_from_bits(tw_dtype dtype, uint64_t bits) {
    double value;
    if (dtype != TW_F64) {
        const tw_dtype_info *info = &tw_dtypes[dtype];
        int sign_bit = info->exponent_bits + info->mantissa_bits;
        uint64_t magnitude = bits & ((UINT64_C(1) << sign_bit) - 1);
        bool negative = bits >> sign_bit & 1;
        if (magnitude >= first_special(info))
            return magnitude == first_special(info) && info->has_infinity ? (negative ? -INFINITY : INFINITY) : NAN;
        if (magnitude >> info->mantissa_bits == 0)
            return ldexp(negative ? -(double)magnitude : (double)magnitude, 1 - bias_of(info) - info->mantissa_bits);
        bits = (magnitude << (52 - info->mantissa_bits)) + ((uint64_t)(1023 - bias_of(info)) << 52);
        bits |= (uint64_t)negative << 63;
    }
    memcpy(&value, &bits, sizeof value);
    return value;
}

double tw_round_float(tw_dtype dtype, double value) {
    return dtype == TW_F32 ? (double)(float)value : tw_float_from_bits(dtype, tw_float_to_bits(dtype, value));
}

int64_t tw_wrap_integer(tw_dtype dtype, int64_t value) {
    if (dtype == TW_BOOL)
        return value != 0;
    int unused = 64 - 8 * tw_bytes(dtype);
    uint64_t raised = (uint64_t)value << unused;
    return tw_is_signed(dtype) ? (int64_t)raised >> unused : (int64_t)(raised >> unused);
}

int64_t tw_integer_max(tw_dtype dtype) {
    if (dtype == TW_BOOL)
        return 1;
    return tw_bytes(dtype) == 8 ? INT64_MAX : (INT64_C(1) << (8 * tw_bytes(dtype) - tw_is_signed(dtype))) - 1;
}

int64_t tw_integer_min(tw_dtype dtype) { return tw_is_signed(dtype) ? -tw_integer_max(dtype) - 1 : 0; }
