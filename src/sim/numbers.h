/* Arithmetic that both simulators need to be fast. */
#ifndef TW_SIM_NUMBERS_H
#define TW_SIM_NUMBERS_H

#include "base/dtype.h"

/* As tw_float_to_bits and tw_float_from_bits, for floats of up to 32 bits. */
uint32_t tw_narrow_float(int dtype, float value);
float tw_widen_float(int dtype, uint32_t bits);
/* For floats of up to 32 bits. */
void tw_widen_array(tw_dtype dtype, float *to, const void *from, int64_t count);

/* c[m][n] += a[m][k] b[k][n], each sum in order of k. m and n are multiples of 8. */
void tw_multiply_matrices(float *c, const float *a, const float *b, int64_t m, int64_t n, int64_t k);

/* Each clock becomes the later of the two. */
void tw_merge_knowledge(int32_t *knowledge, const int32_t *news, int count);

#endif
