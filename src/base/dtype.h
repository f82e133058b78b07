/* Element types, and their values as numbers and as bits. */
#ifndef TW_BASE_DTYPE_H
#define TW_BASE_DTYPE_H

#include "tilewright.h"

typedef enum { TW_KIND_BOOL, TW_KIND_SIGNED, TW_KIND_UNSIGNED, TW_KIND_FLOAT } tw_dtype_kind;

typedef struct {
    const char *name;      /* in text IR: "f16" */
    const char *long_name; /* in messages and in Python: "float16" */
    tw_dtype_kind kind;
    int bytes;
    int exponent_bits, mantissa_bits;
    bool has_infinity;
} tw_dtype_info;

extern const tw_dtype_info tw_dtypes[TW_DTYPE_COUNT];

static inline int tw_bytes(tw_dtype dtype) { return tw_dtypes[dtype].bytes; }
static inline bool tw_is_float(tw_dtype dtype) { return tw_dtypes[dtype].kind == TW_KIND_FLOAT; }
static inline bool tw_is_signed(tw_dtype dtype) { return tw_dtypes[dtype].kind == TW_KIND_SIGNED; }
static inline bool tw_is_integer(tw_dtype dtype) { return dtype != TW_BOOL && !tw_is_float(dtype); }
/* The floats that C has no type for. */
static inline bool tw_is_narrow_float(tw_dtype dtype) { return tw_is_float(dtype) && tw_bytes(dtype) < 4; }

/* Rounds to nearest even. The 8-bit floats saturate to their largest finite value; the rest overflow to infinity. */
uint64_t tw_float_to_bits(tw_dtype dtype, double value);
double tw_float_from_bits(tw_dtype dtype, uint64_t bits);
double tw_round_float(tw_dtype dtype, double value);
/* Keeps the bits that an integer type has, and extends them by its sign. A bool becomes 0 or 1. */
int64_t tw_wrap_integer(tw_dtype dtype, int64_t value);
/* The ends of an integer type; u64 stops at INT64_MAX. */
int64_t tw_integer_min(tw_dtype dtype);
int64_t tw_integer_max(tw_dtype dtype);

#endif
