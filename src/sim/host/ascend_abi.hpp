/* The operations of an Ascend core, each with its operands. This is both C and C++. */
#ifndef TW_SIM_HOST_ASCEND_ABI_HPP
#define TW_SIM_HOST_ASCEND_ABI_HPP

#include "abi.hpp"

typedef enum {
    TW_ASCEND_CALL = TW_SIM_FIRST_OF_TARGET, /* call, count, types, arguments: any function of the vendor's API */
    TW_ASCEND_IS_CUBE,
    TW_ASCEND_ARRAY, /* memory, bytes, name: the address of a local array */
} tw_ascend_operation;

enum { TW_ASCEND_POINTER = 0x80 }; /* added to the dtype of an argument */

/* Kernels of each kind are in a section of their own. */
typedef struct {
    const char *start, *end;
    int cubes, vectors;
} tw_kernel_kind;
enum { TW_KERNEL_KIND_COUNT = 6 };

typedef enum { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL } pipe_t;
typedef enum { NoQuant, F322F16, F322BF16 = 16 } QuantMode_t;

#endif
