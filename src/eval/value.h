/* Arithmetic on single values. Floats are kept as bits, so that moving or reinterpreting one never changes it. */
#ifndef TW_EVAL_VALUE_H
#define TW_EVAL_VALUE_H

#include "eval/eval.h"

#include <string.h>

static inline double tw_value_as_real(tw_dtype dtype, tw_value value) {
    if (dtype != TW_F32)
        return tw_float_from_bits(dtype, (uint64_t)value);
    float single;
    memcpy(&single, &(uint32_t){(uint32_t)value}, sizeof single);
    return single;
}

static inline tw_value tw_real_as_value(tw_dtype dtype, double real) {
    if (dtype != TW_F32)
        return (tw_value)tw_float_to_bits(dtype, real);
    uint32_t bits;
    memcpy(&bits, &(float){(float)real}, sizeof bits);
    return bits;
}

/* Whether the first operand of a binary operator decides it, so that the second must not be evaluated. */
static inline bool tw_is_decided(const tw_expr *expr, tw_value first) {
    return expr->dtype == TW_BOOL && expr->op == (first ? TW_OR : TW_AND);
}

tw_value tw_read_value(tw_dtype dtype, const void *address);
void tw_write_value(tw_dtype dtype, void *address, tw_value value);

tw_value tw_convert(tw_dtype to, tw_dtype from, tw_value value);
/* Any operator from TW_CAST on but TW_SELECT, given the values of its operands. False if it divides by zero. */
bool tw_apply(const tw_expr *expr, tw_value a, tw_value b, tw_value *result);
tw_value tw_combine_values(tw_combine combine, tw_dtype dtype, tw_value a, tw_value b);
tw_value tw_identity_value(tw_combine combine, tw_dtype dtype);

#endif
