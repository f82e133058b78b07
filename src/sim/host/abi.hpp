/* What a simulated kernel and the engine share. This is both C and C++.
 *
 * Each thread or core runs on a stack that is aligned to its size and has a tw_sim_thread at its lowest address. A
 * primitive is an operation and a row of 64-bit integers; its call's return address tells which line it came from. */
#ifndef TW_SIM_HOST_ABI_HPP
#define TW_SIM_HOST_ABI_HPP

#include <stdint.h>

enum { TW_SIM_STACK_BYTES = 1 << 22, TW_SIM_MAX_OPERANDS = 26 };

/* Beside each: its operands. */
typedef enum {
    TW_SIM_READ,  /* address, bytes, alignment: plain code is about to do this */
    TW_SIM_WRITE, /* the same */
    TW_SIM_POLL,  /* steps_left has run out */
    TW_SIM_FAIL,  /* cause, detail */
    TW_SIM_FIRST_OF_TARGET
} tw_sim_operation;

typedef struct tw_sim_thread {
    int64_t steps_left; /* counts down at each basic block */
    int64_t iterations; /* of loops in the source, which unlike basic blocks do not depend on the host compiler */
    int64_t (*call)(struct tw_sim_thread *thread, int operation, const int64_t *operands, uintptr_t site);

    uintptr_t watch_start, watch_end; /* the part of its own stack whose accesses the engine wants to hear of */
    void *fiber;
} tw_sim_thread;

/* tw_dtype's values. */
enum {
    TW_SIM_BOOL,
    TW_SIM_I8,
    TW_SIM_I16,
    TW_SIM_I32,
    TW_SIM_I64,
    TW_SIM_U8,
    TW_SIM_U16,
    TW_SIM_U32,
    TW_SIM_U64,
    TW_SIM_F8E4M3,
    TW_SIM_F8E5M2,
    TW_SIM_F16,
    TW_SIM_BF16,
    TW_SIM_F32,
    TW_SIM_F64,
    TW_SIM_OTHER
};

/* One parameter of the entry function. */
typedef struct {
    int dtype; /* of the value, or of what it points at */
    int is_pointer, is_constant;
} tw_sim_parameter;

typedef struct {
    void (*run)(void *const *values);
    int parameter_count;
    const tw_sim_parameter *parameters;
    const void *function;
} tw_sim_entry;

#endif
