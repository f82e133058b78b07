/* What the vector unit computes on one repeat or one register. */
#include "sim/ascend/npu.h"
#include "sim/numbers.h"

#include <math.h>

enum { HALF_INFINITY = 0x7c00, HALF_SIGN = 0x8000, ROUGH_BITS = 9 };

static uint32_t saturate(const tw_modes *modes, tw_dtype dtype, uint32_t bits) {
    uint32_t magnitude = bits & ~(uint32_t)HALF_SIGN;
    if (dtype != TW_F16 || magnitude < HALF_INFINITY || tw_has_control(modes, TW_KEEPS_INFINITY))
        return bits;
    return magnitude == HALF_INFINITY ? bits - 1 : 0;
}

uint32_t tw_narrow_result(const tw_modes *modes, tw_dtype dtype, float value) {
    return saturate(modes, dtype, tw_narrow_float(dtype, value));
}

uint8_t tw_lane_mark(const tw_lanes *lanes, int64_t lane, int64_t size) {
    uint8_t least = TW_DEFINED;
    for (int64_t i = lane * size; lanes->least_mark != TW_DEFINED && i < (lane + 1) * size; i++)
        least = lanes->marks[i] < least ? lanes->marks[i] : least;
    return least;
}

#define WIDEN(type)                                                                                                    \
    for (int64_t i = 0; i < count; i++) {                                                                              \
        type value;                                                                                                    \
        memcpy(&value, from + i * (int64_t)sizeof value, sizeof value);                                                \
        to[i] = value;                                                                                                 \
    }                                                                                                                  \
    break

static void widen_integers(tw_dtype dtype, int64_t *to, const uint8_t *from, int64_t count) {
    switch (dtype) {
    case TW_I8: WIDEN(int8_t); // NOLINT(bugprone-signed-char-misuse): it is a number
    case TW_U8: WIDEN(uint8_t);
    case TW_I16: WIDEN(int16_t);
    case TW_U16: WIDEN(uint16_t);
    case TW_I32: WIDEN(int32_t);
    default: WIDEN(uint32_t);
    }
}

int64_t tw_integer_at(tw_dtype dtype, const uint8_t *bytes) {
    int64_t bits = 0;
    memcpy(&bits, bytes, (size_t)tw_bytes(dtype));
    return tw_wrap_integer(dtype, bits);
}

float tw_widen_nibble(int type, int bits) {
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    float magnitude = type == TW_SIM_F4E2M1 ? e2m1[bits & 7] : (float)(bits & 7) / 4;
    return bits & 8 ? -magnitude : magnitude;
}

static void put(tw_lanes *lanes, int64_t lane, int64_t size, uint32_t bits) {
    if (size == 4)
        memcpy(lanes->bytes + 4 * lane, &bits, 4);
    else if (size == 2)
        memcpy(lanes->bytes + 2 * lane, &(uint16_t){(uint16_t)bits}, 2);
    else
        lanes->bytes[lane] = (uint8_t)bits;
}

static int64_t clamp(tw_dtype dtype, int64_t value) {
    return tw_smaller(tw_larger(value, tw_integer_min(dtype)), tw_integer_max(dtype));
}

/* ---- Casts ---- */

double tw_round_to_integer(double value, tw_rounding rounding) {
    switch (rounding) {
    case TW_TO_AWAY: return round(value);
    case TW_TO_FLOOR: return floor(value);
    case TW_TO_CEILING: return ceil(value);
    case TW_TO_ZERO: return trunc(value);
    default: return nearbyint(value);
    }
}

uint32_t tw_round_to_float(tw_dtype dtype, double value, tw_rounding rounding) {
    if (rounding == TW_TO_EVEN && (float)value == value)
        return tw_narrow_float(dtype, (float)value);
    uint32_t even = (uint32_t)tw_float_to_bits(dtype, value);
    double nearest = tw_float_from_bits(dtype, even);
    if (nearest == value || isnan(value))
        return even;
    uint32_t inner = even - (fabs(nearest) > fabs(value)), outer = inner + 1;
    switch (rounding) {
    case TW_TO_AWAY:
        return 2 * value == tw_float_from_bits(dtype, inner) + tw_float_from_bits(dtype, outer) ? outer : even;
    case TW_TO_FLOOR: return value < 0 ? outer : inner;
    case TW_TO_CEILING: return value > 0 ? outer : inner;
    case TW_TO_ZERO: return inner;
    case TW_TO_ODD: return inner | 1;
    default: return even;
    }
}

static uint32_t cast(const tw_instruction *instruction, double value) {
    tw_dtype to = instruction->result_dtype;
    if (to == instruction->dtype)
        return tw_narrow_float(to, (float)tw_round_to_integer(value, instruction->rounding));
    if (tw_is_float(to))
        return saturate(&instruction->modes, to, tw_round_to_float(to, value, instruction->rounding));
    int64_t whole =
        isnan(value) ? 0 : (int64_t)fmax(fmin(tw_round_to_integer(value, instruction->rounding), 0x1p62), -0x1p62);
    return (uint32_t)(tw_has_control(&instruction->modes, TW_CASTS_WRAP) ? whole : clamp(to, whole));
}

/* ---- Lanes ---- */

/* The hardware's reciprocals are estimates, and nobody has published which. This one is as inexact as its manual says.
 */
static float rough(float value) {
    int exponent;
    float fraction = frexpf(value, &exponent);
    return ldexpf(truncf(ldexpf(fraction, ROUGH_BITS)), exponent - ROUGH_BITS);
}

static inline float on_floats(tw_arithmetic code, float a, float b) {
    switch (code) {
    case TW_DO_ADD: return a + b;
    case TW_DO_SUB: return a - b;
    case TW_DO_MUL: return a * b;
    case TW_DO_DIV: return a / b;
    case TW_DO_MAX: return a > b || isnan(a) || (a == b && signbit(b)) ? a : b;
    case TW_DO_MIN: return a < b || isnan(a) || (a == b && signbit(a)) ? a : b;
    case TW_DO_NEG: return -a;
    case TW_DO_ABS_SUB: return fabsf(a - b);
    case TW_DO_EXP_SUB: return expf(a - b);
    case TW_DO_ABS: return fabsf(a);
    case TW_DO_RELU: return a < 0 ? 0 : a;
    case TW_DO_LEAKY_RELU: return a < 0 ? a * b : a;
    case TW_DO_EXP: return expf(a);
    case TW_DO_LOG: return logf(a);
    case TW_DO_SQRT: return sqrtf(a);
    case TW_DO_RECIPROCAL: return rough(1 / a);
    case TW_DO_RSQRT: return rough(1 / sqrtf(a));
    case TW_DO_LT: return (float)(a < b);
    case TW_DO_LE: return (float)(a <= b);
    case TW_DO_GT: return (float)(a > b);
    case TW_DO_GE: return (float)(a >= b);
    case TW_DO_EQ: return (float)(a == b);
    default: return (float)(a != b);
    }
}

static int64_t on_integers(const tw_instruction *instruction, int64_t a, int64_t b) {
    int64_t result;
    switch (instruction->call->code) {
    case TW_DO_ADD: result = a + b; break;
    case TW_DO_SUB: result = a - b; break;
    case TW_DO_MUL: /* two of uint32 can overflow, and then only the low bits and the size matter */
        if (__builtin_mul_overflow(a, b, &result))
            result = (result & UINT32_MAX) | INT64_C(1) << 62;
        break;
    case TW_DO_NEG: result = -a; break;
    case TW_DO_ABS: result = a < 0 ? -a : a; break;
    case TW_DO_DIV: return b ? a / b : -1;
    case TW_DO_XOR: return a ^ b;
    case TW_DO_MAX: return tw_larger(a, b);
    case TW_DO_MIN: return tw_smaller(a, b);
    case TW_DO_AND: return a & b;
    case TW_DO_OR: return a | b;
    case TW_DO_NOT: return ~a;
    case TW_DO_SHIFT_LEFT: return (int64_t)((uint64_t)a << tw_smaller((uint32_t)b, 63));
    case TW_DO_SHIFT_RIGHT: return a >> tw_smaller((uint32_t)b, 63);
    case TW_DO_RELU: return tw_larger(a, 0);
    case TW_DO_LT: return a < b;
    case TW_DO_LE: return a <= b;
    case TW_DO_GT: return a > b;
    case TW_DO_GE: return a >= b;
    case TW_DO_EQ: return a == b;
    default: return a != b;
    }
    return tw_has_control(&instruction->modes, TW_SATURATES_INTEGERS) ? clamp(instruction->dtype, result) : result;
}

static void compute_floats(const tw_instruction *instruction, int64_t count, tw_lanes *to, const tw_lanes *a,
                           const tw_lanes *b) {
    tw_arithmetic code = (tw_arithmetic)instruction->call->code;
    tw_dtype dtype = instruction->dtype;
    float x[TW_VECTOR_BYTES], y[TW_VECTOR_BYTES], old[TW_VECTOR_BYTES];
    tw_widen_array(dtype, x, a->bytes, count);
    tw_widen_array(dtype, y, b->bytes, count);
    if (code == TW_DO_CAST) {
        for (int64_t i = 0; i < count; i++)
            put(to, i, tw_bytes(instruction->result_dtype), cast(instruction, x[i]));
        return;
    }
    if (tw_reads_result(code)) {
        tw_widen_array(dtype, old, to->bytes, count);
        for (int64_t i = 0; i < count; i++)
            x[i] = (float)(code == TW_DO_MUL_ADD ? (double)old[i] * x[i] + y[i] : (double)x[i] * y[i] + old[i]);
    } else {
        for (int64_t i = 0; i < count; i++)
            x[i] = on_floats(code, x[i], y[i]);
    }
    if (code < TW_DO_LT && dtype == TW_F32)
        memcpy(to->bytes, x, (size_t)count * sizeof *x);
    else
        for (int64_t i = 0; i < count; i++)
            put(to, i, code < TW_DO_LT ? 2 : 1,
                code < TW_DO_LT ? tw_narrow_result(&instruction->modes, dtype, x[i]) : (uint32_t)x[i]);
}

/* A lane of zeros decides an `and` alone, which is how padding is masked off. */
static bool decides_alone(const tw_instruction *instruction, const tw_lanes *lanes, int64_t lane) {
    int64_t size = tw_bytes(instruction->dtype);
    return instruction->call->code == TW_DO_AND && tw_lane_mark(lanes, lane, size) == TW_DEFINED &&
           !tw_integer_at(instruction->dtype, lanes->bytes + lane * size);
}

void tw_compute(const tw_instruction *instruction, int64_t count, tw_lanes *to, const tw_lanes *a, const tw_lanes *b) {
    tw_arithmetic code = (tw_arithmetic)instruction->call->code;
    tw_dtype dtype = instruction->dtype;
    int64_t size = tw_bytes(dtype), result_size = code >= TW_DO_LT ? 1 : tw_bytes(instruction->result_dtype);
    if (code == TW_DO_COPY) {
        memcpy(to->bytes, a->bytes, (size_t)(count * size));
        memcpy(to->marks, a->marks, (size_t)(count * size));
        return;
    }
    if (tw_is_float(dtype)) {
        compute_floats(instruction, count, to, a, b);
    } else {
        int64_t x[TW_VECTOR_BYTES], y[TW_VECTOR_BYTES];
        widen_integers(dtype, x, a->bytes, count);
        widen_integers(dtype, y, b->bytes, count);
        for (int64_t i = 0; i < count; i++)
            put(to, i, result_size,
                code == TW_DO_CAST ? cast(instruction, (double)x[i]) : (uint32_t)on_integers(instruction, x[i], y[i]));
    }
    if (a->least_mark == TW_DEFINED && b->least_mark == TW_DEFINED && !tw_reads_result(code)) {
        memset(to->marks, TW_DEFINED, (size_t)(count * result_size));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t mark = tw_smaller(tw_lane_mark(a, i, size), tw_lane_mark(b, i, size));
        if (tw_reads_result(code))
            mark = tw_smaller(mark, tw_lane_mark(to, i, size));
        memset(to->marks + i * result_size,
               decides_alone(instruction, a, i) || decides_alone(instruction, b, i) ? TW_DEFINED : (int)mark,
               (size_t)result_size);
    }
}

uint32_t tw_fold(const tw_instruction *instruction, const uint8_t *from, const bool *is_active, int64_t count,
                 uint32_t *index) {
    tw_dtype dtype = instruction->dtype;
    float x[TW_VECTOR_BYTES];
    tw_widen_array(dtype, x, from, count);
    if (instruction->call->code == TW_DO_ADD) {
        for (int64_t i = 0; i < count; i++)
            x[i] = is_active[i] ? x[i] : 0;
        for (count /= 2; count; count /= 2) {
            for (int64_t i = 0; i < count; i++) {
                x[i] = x[2 * i] + x[2 * i + 1];
                if (dtype != TW_F32)
                    x[i] = tw_widen_float(dtype, tw_narrow_result(&instruction->modes, dtype, x[i]));
            }
        }
        return tw_narrow_float(dtype, x[0]);
    }
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++) {
        bool is_better = isnan(x[i]) || (instruction->call->code == TW_DO_MAX ? x[i] > x[best] : x[i] < x[best]);
        if (is_active[i] && (!is_active[best] || (is_better && !isnan(x[best]))))
            best = i;
    }
    *index = (uint32_t)best;
    return tw_narrow_float(dtype, x[best]);
}
