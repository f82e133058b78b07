/* The vendor's C API as a table. A call has a form, which lists its arguments and says what runs it. */
#ifndef TW_SIM_ASCEND_CALLS_H
#define TW_SIM_ASCEND_CALLS_H

#include "base/text.h"
#include "ir/ir.h"
#include "sim/host/ascend_abi.hpp"

typedef struct tw_pipe tw_pipe;
typedef struct tw_instruction tw_instruction;

/* Memories that only the simulator knows. */
enum { TW_BIAS_TABLE = TW_SPACE_COUNT, TW_FIXPIPE_BUFFER, TW_SCALES_A, TW_SCALES_B, TW_MEMORY_COUNT };

typedef enum {
    TW_FIELD_NUMBER,
    TW_FIELD_BITS,    /* any value, as it is */
    TW_FIELD_CACHE,   /* a policy for L2 */
    TW_FIELD_SCALAR,  /* converted to the call's type */
    TW_FIELD_SOURCE,  /* a pointer to the call's type */
    TW_FIELD_RESULT,  /* a pointer to its result's type */
    TW_FIELD_ADDRESS, /* a pointer to anything */
} tw_field_kind;

typedef struct {
    const char *name; /* the vendor's; NULL ends a list */
    int slot;
    tw_field_kind kind;
    int64_t least, most; /* of a number */
    int space;           /* a tw_space, or one of those below */
    int alignment;       /* 0: that of its type */
    bool is_partial;     /* the hardware takes other values too, which are not modelled */
} tw_field;

typedef enum { TW_ON_ANY_CORE, TW_ON_CUBE, TW_ON_VECTOR } tw_core_kind;

typedef struct {
    tw_core_kind core;
    pipe_t pipe;
    void (*run)(tw_pipe *pipe);
    const tw_field *fields;
    int short_count; /* if not 0, an overload takes this many of the fields and then a count or a size */
    bool reaches_global;
    bool (*may_start)(tw_pipe *pipe); /* if false, it has set pipe->awaited */
    pipe_t (*route)(tw_pipe *scalar); /* checks the call at its issue, and chooses its pipe */
} tw_call_form;

typedef enum {
    TW_DO_COPY,
    TW_DO_ADD,
    TW_DO_SUB,
    TW_DO_MUL,
    TW_DO_MAX,
    TW_DO_MIN,
    TW_DO_DIV,
    TW_DO_AND,
    TW_DO_OR,
    TW_DO_NOT,
    TW_DO_SHIFT_LEFT,
    TW_DO_SHIFT_RIGHT,
    TW_DO_ABS,
    TW_DO_RELU,
    TW_DO_LEAKY_RELU,
    TW_DO_AXPY,
    TW_DO_FMA,
    TW_DO_MUL_ADD,
    TW_DO_XOR,
    TW_DO_NEG,
    TW_DO_ABS_SUB,
    TW_DO_EXP_SUB,
    TW_DO_EXP,
    TW_DO_LOG,
    TW_DO_SQRT,
    TW_DO_RECIPROCAL,
    TW_DO_RSQRT,
    TW_DO_CAST,
    TW_DO_SELECT,
    TW_DO_LT,
    TW_DO_LE,
    TW_DO_GT,
    TW_DO_GE,
    TW_DO_EQ,
    TW_DO_NE
} tw_arithmetic;

typedef enum { TW_TO_EVEN, TW_TO_AWAY, TW_TO_FLOOR, TW_TO_CEILING, TW_TO_ZERO, TW_TO_ODD } tw_rounding;
typedef enum {
    TW_ONLY_VALUE,
    TW_ONLY_INDEX,
    TW_VALUE_INDEX,
    TW_INDEX_VALUE,
    TW_EACH_BLOCK,
    TW_EACH_PAIR
} tw_fold_shape;
typedef enum { TW_ALL_BLOCKS, TW_BOTH_VECTORS, TW_CUBE_AND_VECTORS, TW_CUBE_AND_ONE } tw_meeting;

typedef struct {
    const char *name;
    const tw_call_form *form;
    int code;                /* a tw_arithmetic, or whatever its form says */
    unsigned types, results; /* sets of dtypes. No results: the same type */
    int variant;             /* a tw_fold_shape, or whatever its form says */
    unsigned roundings;      /* the set of suffixes that it has; TW_NO_SUFFIX for the bare name */
} tw_api_call;
enum { TW_NO_SUFFIX = 1 << 6, TW_MAY_SATURATE = 1 << 7 };

/* The number that a kernel passes for a call: its row, and what its name's suffixes say. */
enum {
    TW_ROUNDING_SHIFT = 12,
    TW_PART_SHIFT = 16,
    TW_SATURATES = 1 << 18,
    TW_IS_SYNCHRONOUS = 1 << 19,
    TW_MOVES_POINTER = 1 << 20
};
static inline int tw_row_of(int64_t number) { return (int)(number & ((1 << TW_ROUNDING_SHIFT) - 1)); }
static inline tw_rounding tw_rounding_of(int64_t number) { return (tw_rounding)(number >> TW_ROUNDING_SHIFT & 7); }

/* A row with no form starts a section, and its code says which chips have the calls in it. */
enum { TW_API_A2 = 1, TW_API_950 = 2 };
enum { TW_ATOMIC_ROW = TW_SIM_WRITE + 1 };
extern const tw_api_call tw_api_calls[];
extern const int tw_api_call_count;

#define TW_SET(dtype) (1U << TW_SIM_##dtype)
enum {
    TW_FLOATS = TW_SET(F16) | TW_SET(F32),
    TW_SHORTS = TW_SET(I16) | TW_SET(U16),
    TW_WORDS = TW_SET(I32) | TW_SET(U32),
    TW_OCTETS = TW_SET(I8) | TW_SET(U8),
    TW_LONGS = TW_SET(I64) | TW_SET(U64),
    TW_FP8 = TW_SET(F8E4M3) | TW_SET(F8E5M2),
    TW_FP4 = TW_SET(F4E2M1) | TW_SET(F4E1M2),
    TW_WIDE = TW_SHORTS | TW_WORDS | TW_FLOATS | TW_SET(BF16),
    TW_BYTES = TW_OCTETS | TW_FP8 | TW_FP4 | TW_SET(I4) | TW_SET(E8M0) | TW_SET(HIF8),
    TW_ROUNDED = (1 << TW_TO_ODD) - 1,
};
/* These take a type as a kernel passes it. */
static inline tw_dtype tw_stored_as(int type) { return type < TW_SIM_OTHER ? (tw_dtype)type : TW_U8; }
static inline bool tw_is_nibble(int type) { return type >= TW_SIM_F4E2M1 && type <= TW_SIM_I4; }
const char *tw_type_name(int type);
/* A scalar argument's bits in another type. */
int64_t tw_convert_scalar(tw_dtype to, int from, int64_t bits);

/* The slots of the vector unit's operands. */
enum {
    TW_V_TO,
    TW_V_A,
    TW_V_B,
    TW_V_SCALAR,
    TW_V_REPEATS,
    TW_V_BLOCK_STRIDES,
    TW_V_REPEAT_STRIDES = TW_V_BLOCK_STRIDES + 3
};
enum { TW_UNUSED_SLOT = 17, TW_SHORT_SLOT /* of the short overload's count or size */, TW_SLOT_COUNT };
enum { TW_UNIT_FLAG_SLOT = 6 };

/* clang-format off */
#define TW_FIELDS(...) (const tw_field[]){__VA_ARGS__, {0}}
#define TW_NUMBER(slot, name, least, most) {name, slot, TW_FIELD_NUMBER, least, most}
#define TW_MODELLED(slot, name, least, most) {name, slot, TW_FIELD_NUMBER, least, most, .is_partial = true}
#define TW_LONG_STRIDE ((INT64_C(1) << 40) - 1)
#define TW_ZERO(name) TW_MODELLED(TW_UNUSED_SLOT, name, 0, 0)
#define TW_CACHE_POLICY {"l2_cache_mode", TW_UNUSED_SLOT, TW_FIELD_CACHE, 0, 15}
#define TW_POINTER(slot, name, kind, memory, bytes) {name, slot, TW_FIELD_##kind, .space = (memory), .alignment = (bytes)}
/* clang-format on */

/* settings.c */
extern const tw_call_form tw_form_plain, tw_form_word, tw_form_mask, tw_form_pad_value, tw_form_matrices, tw_form_image,
    tw_form_atomic, tw_form_bypass, tw_form_matrices_950, tw_form_nz_fields, tw_form_loop_sizes, tw_form_strides,
    tw_form_kept_word, tw_form_scale_address;
typedef enum {
    TW_INIT,
    TW_GET_BLOCK,
    TW_GET_BLOCKS,
    TW_GET_SUB_BLOCK,
    TW_GET_SUB_BLOCKS,
    TW_GET_CONTROL,
    TW_GET_CYCLE,
    TW_GET_ADDRESS,
    TW_SET_CONTROL,
    TW_SET_SYNC_ADDRESS,
    TW_SET_MASK_COUNTS,
    TW_SET_HF32,
    TW_SET_HF32_ROUNDING,
    TW_SET_NZ,
    TW_GET_SQUEEZED,
    TW_USE_RESERVED_UB,
    TW_NO_EFFECT
} tw_setting;
/* Words of state that few kernels set. Loops take six: two sizes, then a source and a result stride for each. */
enum {
    TW_LOOPS_TO_UB,
    TW_LOOPS_TO_GM = TW_LOOPS_TO_UB + 6,
    TW_LOOPS_TO_L1 = TW_LOOPS_TO_GM + 6,
    TW_NDIM_STRIDES = TW_LOOPS_TO_L1 + 6, /* of the result and of the source, for each of five axes */
    TW_NDIM_PADDING = TW_NDIM_STRIDES + 10,
    TW_NDIM_PAD_VALUE,
    TW_QUANT_SCALE,
    TW_QUANT_ADDRESS,
    TW_CHANNEL_STRIDE,
    TW_WORD_COUNT
};
/* memory.c */
extern const tw_call_form tw_form_drop_line, tw_form_drop_lines;
/* sync.c */
extern const tw_call_form tw_form_notify, tw_form_wait, tw_form_barrier, tw_form_drain, tw_form_arrive, tw_form_await;
/* mutex.c */
extern const tw_call_form tw_form_lock, tw_form_unlock, tw_form_lock_in_mode, tw_form_unlock_in_mode;
/* moves.c */
extern const tw_call_form tw_form_gm2ub, tw_form_ub2gm, tw_form_ub2ub, tw_form_gm2l1, tw_form_gm2ub_align,
    tw_form_ub2gm_align, tw_form_nd2nz, tw_form_fill_l1, tw_form_fill_l0a, tw_form_fill_l0b;
/* strided.c */
extern const tw_call_form tw_form_gm2ub_950, tw_form_ub2gm_950, tw_form_gm2ub_align_950, tw_form_ub2gm_align_950,
    tw_form_gm2l1_950, tw_form_gm2l1_align, tw_form_ub2l1, tw_form_l12ub, tw_form_nd2nz_950, tw_form_ndim,
    tw_form_l12bt, tw_form_l12fb;
/* cube_loads.c */
extern const tw_call_form tw_form_l12l0a, tw_form_l12l0b, tw_form_l12l0a_trans, tw_form_l12l0b_trans, tw_form_image2l0a,
    tw_form_l12l0a_950, tw_form_l12l0b_950, tw_form_l12l0b_trans_950, tw_form_scales_a, tw_form_scales_b;
/* cube.c */
extern const tw_call_form tw_form_mmad, tw_form_mmad_950;
/* fixpipe.c */
extern const tw_call_form tw_form_l0c2gm, tw_form_l0c2gm_950, tw_form_l0c2gm_short, tw_form_l0c2ub,
    tw_form_l0c2ub_short, tw_form_l0c2l1;
/* function.c */
extern const tw_call_form tw_form_simd_function, tw_form_simt_function;
/* vector.c */
extern const tw_call_form tw_form_binary, tw_form_unary, tw_form_with_scalar, tw_form_duplicate, tw_form_compare,
    tw_form_compare_to_bits, tw_form_compare_scalar, tw_form_set_bits, tw_form_get_bits, tw_form_reduce, tw_form_gather,
    tw_form_brcb, tw_form_transpose;

struct tw_core;
/* Checks a TW_ASCEND_CALL, issues it, and returns its result. */
int64_t tw_decode_call(struct tw_core *core, const int64_t *operands);

#endif
