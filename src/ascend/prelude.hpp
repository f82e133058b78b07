#include "c_api/asc_simd.h"

// __simt_vf__: a function with threads.
#include "simt_api/asc_bf16.h"
#include "simt_api/asc_fp16.h"
#include "simt_api/asc_simt.h"

// tw_assert: stops the kernel with the author's message.
#include "utils/debug/asc_assert.h"
#define tw_assert(condition, message) ascendc_assert(condition, "%s\n", message)

// printf: from a core to the host's standard output.
#include "utils/debug/asc_printf.h"
using __asc_aicore::printf;

// tw_simt_printf: the same from a thread.
#include "utils/debug/asc_printf.h"
#define tw_simt_printf __asc_simt_vf::printf

// tw_bitcast: the same bits as another type.
template <typename To, typename From> __aicore__ inline To tw_bitcast(From value) {
    To result;
    __builtin_memcpy(&result, &value, sizeof result);
    return result;
}

// tw_cast: to or from float. The scalar unit has no conversions of bfloat16.
template <typename To> __aicore__ inline To tw_cast(float value);
template <> __aicore__ inline half tw_cast<half>(float value) { return (half)value; }
template <> __aicore__ inline bfloat16_t tw_cast<bfloat16_t>(float value) {
    const uint32_t bits = tw_bitcast<uint32_t>(value);
    return tw_bitcast<bfloat16_t>(uint16_t(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16));
}
template <typename To> __aicore__ inline To tw_cast(half value) { return (float)value; }
template <typename To> __aicore__ inline To tw_cast(bfloat16_t value) {
    return tw_bitcast<float>(uint32_t(tw_bitcast<uint16_t>(value)) << 16);
}

// fp8_e4m3fn_t, fp8_e5m2_t: nor has it any of these. They round to nearest even, and saturate.
template <typename To> __aicore__ inline To tw_cast(float value);
template <int FRACTION, uint32_t LARGEST> __aicore__ inline uint8_t tw_to_fp8(float value) {
    constexpr uint32_t SHIFT = 23 - FRACTION, REBIAS = 128 - (64 >> FRACTION);
    const uint32_t bits = tw_bitcast<uint32_t>(value), size = bits & 0x7fffffff;
    const float grid = tw_bitcast<float>((REBIAS + 1 + SHIFT) << 23);
    const uint32_t code = size >> 23 <= REBIAS
                              ? tw_bitcast<uint32_t>(tw_bitcast<float>(size) + grid) - tw_bitcast<uint32_t>(grid)
                              : (size - (REBIAS << 23) + (1u << (SHIFT - 1)) - 1 + (size >> SHIFT & 1)) >> SHIFT;
    return uint8_t((bits >> 31 << 7) | (value != value ? 0x7f : code < LARGEST ? code : LARGEST));
}
template <> __aicore__ inline fp8_e4m3fn_t tw_cast<fp8_e4m3fn_t>(float value) {
    return tw_bitcast<fp8_e4m3fn_t>(tw_to_fp8<3, 0x7e>(value));
}
template <> __aicore__ inline fp8_e5m2_t tw_cast<fp8_e5m2_t>(float value) {
    return tw_bitcast<fp8_e5m2_t>(tw_to_fp8<2, 0x7b>(value));
}
template <typename To> __aicore__ inline To tw_cast(fp8_e5m2_t value) {
    return (float)tw_bitcast<half>(uint16_t(tw_bitcast<uint8_t>(value) << 8));
}
template <typename To> __aicore__ inline To tw_cast(fp8_e4m3fn_t value) {
    const uint32_t bits = tw_bitcast<uint8_t>(value), size = bits & 0x7f;
    return (float)tw_bitcast<half>(uint16_t(size == 0x7f ? 0x7fff : (bits >> 7 << 15) | size << 7)) * 256.0f;
}

// tw_min, tw_max: of a NaN and a number, the number.
template <typename T> __aicore__ inline T tw_min(T a, T b) { return b < a || a != a ? b : a; }
template <typename T> __aicore__ inline T tw_max(T a, T b) { return a < b || a != a ? b : a; }

// tw_abs: also of -0.0.
template <typename T> __aicore__ inline T tw_abs(T a) { return a > 0 ? a : T(0) - a; }

// tw_floor_div, tw_floor_mod: rounding down, where C rounds toward zero.
template <typename T> __aicore__ inline T tw_floor_div(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <typename T> __aicore__ inline T tw_floor_mod(T a, T b) { return a - tw_floor_div(a, b) * b; }

// tw_trunc, tw_floor, tw_ceil, tw_round: from 2^23 on, every float is whole.
__aicore__ inline float tw_with_sign_of(float size, float x) {
    return tw_bitcast<float>(tw_bitcast<uint32_t>(size) | (tw_bitcast<uint32_t>(x) & 0x80000000u));
}
__aicore__ inline float tw_trunc(float x) { return tw_abs(x) < 8388608.0f ? tw_with_sign_of(float(int32_t(x)), x) : x; }
__aicore__ inline float tw_floor(float x) { return x < tw_trunc(x) ? tw_trunc(x) - 1.0f : tw_trunc(x); }
__aicore__ inline float tw_ceil(float x) { return -tw_floor(-x); }
__aicore__ inline float tw_round(float x) {
    return tw_abs(x) < 8388608.0f ? tw_with_sign_of(tw_abs(x) + 8388608.0f - 8388608.0f, x) : x;
}

// tw_sqrt: the scalar unit has this one.
__aicore__ inline float tw_sqrt(float x) { return __builtin_sqrtf(x); }

// tw_exp: 2^n times the Taylor series of the rest. The power comes in two halves, so that neither overflows.
__aicore__ inline float tw_exp(float x) {
    if (x != x)
        return x;
    x = tw_min(tw_max(x, -105.0f), 89.0f);
    const int32_t n = int32_t(tw_round(x * 1.44269504f));
    const float rest = x - float(n) * 0.693359375f + float(n) * 2.12194440e-4f;
    float sum = 1.0f;
    for (int32_t term = 8; term > 0; term--)
        sum = 1.0f + sum * rest / float(term);
    return sum * tw_bitcast<float>((n / 2 + 127) << 23) * tw_bitcast<float>((n - n / 2 + 127) << 23);
}

// tw_log: of 2^n m, with m within a factor of sqrt(2) of 1, by the series of 2 atanh((m - 1) / (m + 1)).
__aicore__ inline float tw_log(float x) {
    if (!(x > 0.0f) || x > 3.40282347e38f)
        return x == 0.0f ? tw_bitcast<float>(0xff800000u) : x < 0.0f ? tw_bitcast<float>(0x7fc00000u) : x;
    const bool is_tiny = x < 1.0e-30f;
    const int32_t bits = tw_bitcast<int32_t>(is_tiny ? x * 16777216.0f : x), n = (bits - 0x3f3504f3) >> 23;
    const float m = tw_bitcast<float>(bits - n * 0x800000), s = (m - 1.0f) / (m + 1.0f);
    float sum = 0.0f;
    for (int32_t power = 9; power > 0; power -= 2)
        sum = sum * s * s + 2.0f / float(power);
    return sum * s + float(is_tiny ? n - 24 : n) * 0.693147181f;
}

// tw_load_fresh: drops the scalar cache's line first.
template <typename T> __aicore__ inline T tw_load_fresh(__gm__ T *address) {
    __asc_aicore::asc_dcci_single((__gm__ void *)address);
    return *address;
}

// tw_fill_config: `repeat` runs of `length` blocks or fractals, `gap` apart.
__aicore__ inline asc_fill_value_config tw_fill_config(uint64_t repeat, uint64_t length, uint64_t gap) {
    asc_fill_value_config config;
    config.repeat = repeat;
    config.blk_num = length;
    config.dst_gap = gap;
    return config;
}
