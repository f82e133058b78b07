/* The operations of an Ascend core, each with its operands. This is both C and C++. */
#ifndef TW_SIM_HOST_ASCEND_ABI_HPP
#define TW_SIM_HOST_ASCEND_ABI_HPP

#include "abi.hpp"

typedef enum {
    TW_ASCEND_CALL = TW_SIM_FIRST_OF_TARGET, /* call, count, types, arguments: any function of the vendor's API */
    TW_ASCEND_REGISTER_CALL,                 /* the same, for one that works on registers */
    TW_ASCEND_IS_CUBE,
    TW_ASCEND_ARRAY,    /* memory, bytes, name: the address of a local array */
    TW_ASCEND_PRINTING, /* whether it is: what is only printed need not have been written */
    TW_ASCEND_DIRECT,   /* address, dtype, tw_update, value, expected: an access past the cache; gives the old bits */
    TW_ASCEND_THREAD,   /* which: threadIdx and blockDim by axis, then block, blocks and lane */
    TW_ASCEND_BARRIER,
    TW_ASCEND_EXCHANGE, /* tw_exchange, dtype, bits, argument, width */
    TW_ASCEND_SLOW_MATH,
} tw_ascend_operation;

typedef enum {
    TW_UPDATE_LOAD,
    TW_UPDATE_STORE,
    TW_UPDATE_EXCH,
    TW_UPDATE_CAS,
    TW_UPDATE_ADD,
    TW_UPDATE_SUB,
    TW_UPDATE_MAX,
    TW_UPDATE_MIN,
    TW_UPDATE_AND,
    TW_UPDATE_OR,
    TW_UPDATE_XOR,
    TW_UPDATE_INC,
    TW_UPDATE_DEC
} tw_update;

typedef enum {
    TW_FROM_LANE,
    TW_FROM_BELOW,
    TW_FROM_ABOVE,
    TW_FROM_XOR,
    TW_BALLOT,
    TW_WARP_SUM,
    TW_WARP_MAX,
    TW_WARP_MIN
} tw_exchange;

/* Types of the 950 that are no tw_dtype. All but the last are stored as bytes. */
enum { TW_SIM_F4E2M1 = TW_SIM_OTHER + 1, TW_SIM_F4E1M2, TW_SIM_I4, TW_SIM_E8M0, TW_SIM_HIF8, TW_SIM_ADDRESS_REGISTER };

/* Added to the dtype of an argument. A mask is a register of bool, and one for unaligned accesses is of "other". */
enum { TW_ASCEND_REGISTER = 0x40, TW_ASCEND_POINTER = 0x80 };

enum { TW_REGISTER_WORDS = 77 }; /* of a register as a kernel holds it; the first is 0 until it is set */

/* Kernels of each kind are in a section of their own. */
typedef struct {
    const char *start, *end;
    int cubes, vectors;
} tw_kernel_kind;
enum { TW_KERNEL_KIND_COUNT = 6 };

typedef enum { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL } pipe_t;

/* A name that starts with V takes a scale for each column. */
typedef enum {
    NoQuant,
    F322F16,
    VREQ8 = 8,
    REQ8,
    VDEQF16,
    DEQF16,
    VQF322FP8_PRE,
    QF322FP8_PRE,
    VQF322F32_PRE,
    QF322F32_PRE,
    F322BF16,
    VQF322B8_PRE = 23,
    QF322B8_PRE,
    VQF322F16_PRE = 31,
    QF322F16_PRE,
    VQF322BF16_PRE,
    QF322BF16_PRE,
    VQS322BF16_PRE,
    QS322BF16_PRE
} QuantMode_t;

typedef enum {
    PAT_ALL,
    PAT_VL1,
    PAT_VL2,
    PAT_VL3,
    PAT_VL4,
    PAT_VL8,
    PAT_VL16,
    PAT_VL32,
    PAT_VL64,
    PAT_VL128,
    PAT_M3,
    PAT_M4,
    PAT_H,
    PAT_Q,
    PAT_ALLF = 15
} tw_mask_pattern;

typedef enum {
    VV_ALL,
    VST_VLD,
    VLD_VST,
    VST_VST,
    VS_ALL,
    VST_LD,
    VLD_ST,
    VST_ST,
    SV_ALL,
    ST_VLD,
    LD_VST,
    ST_VST,
    SS_ALL,
    ST_LD,
    LD_ST,
    ST_ST
} tw_memory_barrier;

#endif
