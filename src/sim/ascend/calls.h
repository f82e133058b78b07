/* The vendor's C API as a table. A call has a form, which lists its arguments and says what runs it. */
#ifndef TW_SIM_ASCEND_CALLS_H
#define TW_SIM_ASCEND_CALLS_H

#include "base/text.h"
#include "ir/ir.h"
#include "sim/host/ascend_abi.hpp"

typedef struct tw_pipe tw_pipe;
typedef struct tw_instruction tw_instruction;

typedef enum {
    TW_FIELD_NUMBER,
    TW_FIELD_BITS,    /* any value, as it is */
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
    tw_space space;
    int alignment;   /* 0: that of its type */
    bool is_partial; /* the hardware takes other values too, which are not modelled */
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
typedef enum { TW_ALL_BLOCKS, TW_BOTH_VECTORS, TW_CUBE_AND_VECTORS } tw_meeting;

typedef struct {
    const char *name;
    const tw_call_form *form;
    int code;                /* a tw_arithmetic, or whatever its form says */
    unsigned types, results; /* sets of dtypes. No results: the same type */
    int variant;             /* a tw_fold_shape, or whatever its form says */
    unsigned roundings;      /* the set of suffixes that it has; TW_NO_SUFFIX for the bare name */
} tw_api_call;
enum { TW_NO_SUFFIX = 1 << 6 };

extern const tw_api_call tw_api_calls[];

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
enum { TW_SHORT_SLOT = TW_SIM_MAX_OPERANDS - 1 }; /* of the short overload's count or size */

/* clang-format off */
#define TW_FIELDS(...) (const tw_field[]){__VA_ARGS__, {0}}
#define TW_NUMBER(slot, name, least, most) {name, slot, TW_FIELD_NUMBER, least, most}
#define TW_MODELLED(slot, name, least, most) {name, slot, TW_FIELD_NUMBER, least, most, .is_partial = true}
#define TW_POINTER(slot, name, kind, memory, bytes) {name, slot, TW_FIELD_##kind, .space = (memory), .alignment = (bytes)}
/* clang-format on */

/* settings.c */
extern const tw_call_form tw_form_plain, tw_form_word, tw_form_mask, tw_form_pad_value, tw_form_matrices, tw_form_image,
    tw_form_atomic, tw_form_bypass;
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
    TW_SET_HF32_ROUNDING
} tw_setting;
/* memory.c */
extern const tw_call_form tw_form_drop_line, tw_form_drop_lines;
/* sync.c */
extern const tw_call_form tw_form_notify, tw_form_wait, tw_form_barrier, tw_form_drain, tw_form_arrive, tw_form_await;
/* moves.c */
extern const tw_call_form tw_form_gm2ub, tw_form_ub2gm, tw_form_ub2ub, tw_form_gm2l1, tw_form_gm2ub_align,
    tw_form_ub2gm_align, tw_form_nd2nz, tw_form_fill_l1, tw_form_fill_l0a, tw_form_fill_l0b;
/* cube.c */
extern const tw_call_form tw_form_l12l0a, tw_form_l12l0b, tw_form_l12l0a_trans, tw_form_l12l0b_trans, tw_form_image2l0a,
    tw_form_mmad, tw_form_l0c2gm;
/* vector.c */
extern const tw_call_form tw_form_binary, tw_form_unary, tw_form_with_scalar, tw_form_duplicate, tw_form_compare,
    tw_form_compare_to_bits, tw_form_compare_scalar, tw_form_set_bits, tw_form_get_bits, tw_form_reduce, tw_form_gather,
    tw_form_brcb, tw_form_transpose;

struct tw_core;
/* Checks a TW_ASCEND_CALL, issues it, and returns its result. */
int64_t tw_decode_call(struct tw_core *core, const int64_t *operands);

#endif
