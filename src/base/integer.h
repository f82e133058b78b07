/* Integer helpers. The saturating ones treat the ends of int64_t as infinities, so a size or a bound that overflows
 * stays too large instead of wrapping. */
#ifndef TW_BASE_INTEGER_H
#define TW_BASE_INTEGER_H

#include <stdbool.h>
#include <stdint.h>

#define TW_INFINITE INT64_MAX

static inline int64_t tw_smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline bool tw_is_power_of_two(int64_t a) { return a > 0 && (a & (a - 1)) == 0; }
static inline int tw_log2(int64_t a) { return 63 - __builtin_clzll((unsigned long long)a); }

/* These four need b > 0. */
static inline int64_t tw_floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t tw_floor_remainder(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
static inline int64_t tw_ceil_quotient(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t tw_round_up(int64_t a, int64_t b) { return tw_ceil_quotient(a, b) * b; }

static inline int64_t tw_gcd(int64_t a, int64_t b) {
    uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
    while (y) {
        uint64_t rest = x % y;
        x = y;
        y = rest;
    }
    return x > INT64_MAX ? 1 : (int64_t)x;
}

static inline bool tw_is_infinite(int64_t a) { return a == TW_INFINITE || a <= -TW_INFINITE; }

static inline int64_t tw_saturating_add(int64_t a, int64_t b) {
    int64_t sum;
    if (tw_is_infinite(a) || tw_is_infinite(b))
        return (tw_is_infinite(a) ? a : b) > 0 ? TW_INFINITE : -TW_INFINITE;
    if (__builtin_add_overflow(a, b, &sum) || sum == INT64_MIN)
        return a > 0 ? TW_INFINITE : -TW_INFINITE;
    return sum;
}

static inline int64_t tw_saturating_multiply(int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product) || product == INT64_MIN)
        return (a > 0) == (b > 0) ? TW_INFINITE : -TW_INFINITE;
    return product;
}

#endif
