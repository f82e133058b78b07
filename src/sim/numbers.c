#include "sim/numbers.h"

#include <string.h>

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Has no branch, so that a loop over it is vectorised. */
static float widen_half(uint32_t half) {
    uint32_t exponent = half & 0x7c00, normal = ((half & 0x7fff) << 13) + (112U << 23);
    uint32_t subnormal = to_bits((float)(int32_t)(half & 0x3ff) * 0x1p-24F);
    uint32_t is_subnormal = -(uint32_t)(exponent == 0), is_special = -(uint32_t)(exponent == 0x7c00);
    return from_bits((subnormal & is_subnormal) | (normal & ~is_subnormal) | (is_special & 0x7f800000) |
                     (half & 0x8000) << 16);
}

/* Its bits are those of a half that is 256 times smaller, but for NaN. */
static float widen_e4m3(uint32_t bits) {
    uint32_t magnitude = bits & 0x7f;
    return 256 * widen_half((bits & 0x80) << 8 | magnitude << 7 | (uint32_t)(magnitude == 0x7f) << 14);
}

uint32_t tw_narrow_float(int dtype, float value) {
    uint32_t bits = to_bits(value), magnitude = bits & 0x7fffffff;
    if (dtype == TW_F16 && magnitude - (113U << 23) < 29U << 23)
        return (bits >> 16 & 0x8000) | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    return dtype == TW_F32 ? bits : (uint32_t)tw_float_to_bits((tw_dtype)dtype, value);
}

float tw_widen_float(int dtype, uint32_t bits) {
    switch (dtype) {
    case TW_F16: return widen_half(bits);
    case TW_BF16: return from_bits(bits << 16);
    case TW_F32: return from_bits(bits);
    default: return (float)tw_float_from_bits((tw_dtype)dtype, bits);
    }
}

void tw_widen_array(tw_dtype dtype, float *to, const void *from, int64_t count) {
    const uint16_t *halves = from;
    if (dtype == TW_F16)
        for (int64_t i = 0; i < count; i++)
            to[i] = widen_half(halves[i]);
    else if (dtype == TW_BF16)
        for (int64_t i = 0; i < count; i++)
            to[i] = from_bits((uint32_t)halves[i] << 16);
    else if (dtype == TW_F8E5M2)
        for (int64_t i = 0; i < count; i++)
            to[i] = widen_half((uint32_t)((const uint8_t *)from)[i] << 8);
    else if (dtype == TW_F8E4M3)
        for (int64_t i = 0; i < count; i++)
            to[i] = widen_e4m3(((const uint8_t *)from)[i]);
    else
        memcpy(to, from, (size_t)count * sizeof *to);
}

/* ---- These two are most of a launch's time. They go unchecked even in a sanitized build ---- */

#if defined(__x86_64__) && !defined(__clang__) && defined(__GLIBC__)
#define HOT __attribute__((no_sanitize("address", "undefined"), target_clones("avx2", "default")))
#else
#define HOT __attribute__((no_sanitize("address", "undefined")))
#endif

typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t clocks __attribute__((vector_size(32), aligned(4), may_alias));

HOT void tw_multiply_matrices(float *c, const float *a, const float *b, int64_t m, int64_t n, int64_t k) {
    for (int64_t column = 0; column < n; column += 8) {
        for (int64_t row = 0; row < m; row += 8) {
            floats sums[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++)
                sums[i] = *(const floats *)&c[(row + i) * n + column];
            for (int64_t step = 0; step < k; step++) {
                floats right = *(const floats *)&b[step * n + column];
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++)
                    sums[i] += a[(row + i) * k + step] * right;
            }
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++)
                *(floats *)&c[(row + i) * n + column] = sums[i];
        }
    }
}

HOT void tw_merge_knowledge(int32_t *knowledge, const int32_t *news, int count) {
    int i = 0;
    for (; i + 8 <= count; i += 8) {
        clocks old = *(clocks *)&knowledge[i], told = *(const clocks *)&news[i];
        *(clocks *)&knowledge[i] = old ^ ((old ^ told) & (told > old));
    }
    for (; i < count; i++)
        knowledge[i] = knowledge[i] > news[i] ? knowledge[i] : news[i];
}
