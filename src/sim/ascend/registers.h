/* The 950's vector functions. One runs from start to end when the V pipe reaches it, on a fiber of its own.
 *
 * Each call on registers is a step, which moves its data at once. A load reads a whole register, often past the end of
 * what the kernel cares for, so a byte counts as read only if it goes on to affect a store. The steps therefore leave a
 * graph of which bytes depend on which, and the accesses are checked when the function has ended. */
#ifndef TW_SIM_ASCEND_REGISTERS_H
#define TW_SIM_ASCEND_REGISTERS_H

#include "sim/ascend/npu.h"

/* A bit for each byte of a register. */
typedef struct {
    uint64_t words[TW_VECTOR_BYTES / 64];
} tw_byte_set;

static inline bool tw_has_byte(const tw_byte_set *set, int64_t i) { return set->words[i / 64] >> i % 64 & 1; }
static inline void tw_add_byte(tw_byte_set *set, int64_t i) { set->words[i / 64] |= UINT64_C(1) << i % 64; }
static inline bool tw_is_full(const tw_byte_set *set) {
    return (set->words[0] & set->words[1] & set->words[2] & set->words[3]) == UINT64_MAX;
}
extern const tw_byte_set tw_every_byte;

/* What asc_mem_bar puts in order. Scalar loads are over before anything else starts. */
typedef enum { TW_VECTOR_LOADS, TW_VECTOR_STORES, TW_SCALAR_STORES, TW_SCALAR_LOADS, TW_TRAFFIC_COUNT } tw_traffic;

/* For each kind of traffic, the last step of that kind which is known to be over. */
typedef struct {
    int64_t steps[TW_SCALAR_LOADS];
} tw_history;

/* A mask has a byte of 0 or 1 for each of its bits, so it is computed on like any other register. */
typedef struct {
    int64_t made_by; /* a step; if 0, the rest is whatever was on the kernel's stack */
    int64_t stored_by;
    tw_history after;
    double ready;
    int64_t node;     /* in the graph, from 1; 0 if it owes nothing to a load */
    int64_t position; /* of a register for unaligned accesses: where in UB the next one must start */
    tw_byte_set bits; /* of a mask */
    tw_lanes lanes;
} tw_register;

typedef struct tw_functions tw_functions;

/* A call on registers, with its arguments sorted by the letters of its signature. */
typedef struct {
    tw_functions *functions;
    tw_pipe *pipe;
    const tw_instruction *instruction;
    int64_t number;
    int type, result_type; /* as the kernel passed them */
    int64_t size;          /* of an element of `type` */
    int part;
    bool saturates, moves_pointer;

    const tw_register *sources[3], *mask;
    tw_register *state;
    int64_t numbers[3], index_size;
    tw_spot place;
    int64_t offset; /* in bytes. It is already in `place`, unless the pointer moves on by it afterwards */

    tw_history after;
    int64_t slots;
    int64_t answer;
    tw_lanes results[2];
    int64_t nodes[2];
} tw_step;

typedef void tw_step_action(tw_step *step);

/* Letters of a signature. Vectors: d is set, v read, x both, and n holds indices. Masks: D is set, M read, and m
 * chooses lanes. s is a scalar of the call's type, i an integer, p a pointer to UB, and u a register for unaligned
 * accesses. o is an offset, which may be an address register or be left out. */
typedef struct {
    tw_api_call call;
    const char *signature;
    tw_step_action *run;
    tw_register_cost cost;
} tw_register_call;

extern const tw_register_call tw_register_calls[];
extern const int tw_register_call_count;

/* Fixed rearrangements. Each byte of the result comes from one of two registers' worth of bytes, or is zero. */
typedef enum {
    TW_AS_IS,
    TW_FIRST_EVERYWHERE,
    TW_BLOCK_EVERYWHERE,
    TW_EACH_TO_A_BLOCK,
    TW_EACH_TWICE,
    TW_EVENS,
    TW_ODDS,
    TW_WIDENED,
    TW_UPPER_WIDENED,
    TW_WIDENED_TWICE,
    TW_NARROWED,
    TW_NARROWED_TO_UPPER,
    TW_NARROWED_TWICE,
    TW_LOWER_INTERLEAVED,
    TW_UPPER_INTERLEAVED,
    TW_PATTERN_COUNT
} tw_pattern;

typedef struct {
    int16_t from[TW_VECTOR_BYTES]; /* -1: zero */
    int extent;                    /* the end of the last byte that it takes */
} tw_byte_map;

/* Bytes of `to` depend on those of `from`: through a map, or each group of bytes on the group with its number. */
typedef struct {
    int64_t from, to;
    tw_byte_set used;
    int16_t from_width, to_width;
    int16_t map_start; /* where `from` starts among the bytes that the map takes */
    const tw_byte_map *map;
} tw_edge;

typedef struct {
    tw_traffic kind;
    int64_t offset, bytes;
    /* Of a load: the bytes go to this node through the map, or else from its byte `first` on. No node: all count. */
    int64_t node, first;
    const tw_byte_map *map;
    int64_t step;
    tw_history after;
    uint32_t site;
    int row;
} tw_function_access;

enum { TW_WINDOW = 192 /* steps that may be under way at once */, TW_UNIT_COUNT = 3 };

struct tw_functions {
    tw_instruction call; /* the latest from a function's code */
    TW_LIST(struct tw_worker *) idle;
    TW_LIST(void *) spare_closures;
    struct tw_threads *threads;
    bool is_simt;

    int64_t steps;
    tw_register never_set;
    tw_byte_map *maps[TW_PATTERN_COUNT][sizeof(int64_t) + 1];
    int open_stores; /* unaligned ones whose tail is still in a register */
    uint32_t open_store_site;

    /* register_order.c */
    TW_LIST(tw_byte_set) live; /* of each node */
    TW_LIST(tw_edge) edges;
    TW_LIST(tw_function_access) accesses;
    tw_history known[TW_TRAFFIC_COUNT];
    uint32_t *latest[2], checked; /* for each byte of UB, its last load and store, in a count of all accesses */

    /* In cycles since the function's start. */
    struct {
        double unit_free[TW_UNIT_COUNT], done[TW_TRAFFIC_COUNT], not_before[TW_TRAFFIC_COUNT];
        double ends[TW_WINDOW], floor, end;
    } time;
};

/* ---- function.c ---- */

typedef struct tw_worker {
    tw_sim_runner runner;
    void (*function)(void *closure);
    int thread;
} tw_worker;

/* A fiber that will run the pipe's current function from its start. */
tw_worker *tw_take_worker(tw_pipe *pipe, const tw_instruction *function);
/* Runs it until it suspends. Returns whether it has ended, and then it is idle again. */
bool tw_run_worker(tw_functions *functions, tw_worker *worker);
/* Makes functions->call describe a plain access. */
void tw_name_plain_access(tw_functions *functions, tw_access_kind kind);

/* ---- threads.c ---- */

/* Returns the cycles that they take. */
double tw_run_threads(tw_pipe *pipe, const tw_instruction *function);
int64_t tw_call_from_thread(tw_pipe *pipe, tw_worker *worker, int operation, const int64_t *operands);

/* ---- registers.c ---- */

int64_t tw_take_step(tw_pipe *pipe, const int64_t *operands);
/* Returns when the work is over. */
double tw_time_step(tw_pipe *pipe, tw_register_cost cost, int64_t slots, tw_traffic traffic, double ready);
/* The bytes of the lanes of this size that the step's mask chooses. Each obeys the bit `shift` after its first. */
tw_byte_set tw_chosen_bytes(const tw_step *step, int64_t size, int64_t shift);
/* Zeroes the other bytes of a result. */
void tw_keep_chosen(const tw_step *step, tw_lanes *result, const tw_byte_set *chosen, int64_t size);
static inline bool tw_step_has_data(const tw_step *step) { return step->pipe->core->npu->has_data; }

/* ---- register_order.c ---- */

int64_t tw_node_of(tw_step *step, int result);
/* Each lane of a result, of `to_width` bytes, depends on the `used` bytes of that lane of a source. */
void tw_depend(tw_step *step, int result, const tw_register *source, int64_t from_width, int64_t to_width,
               const tw_byte_set *used);
void tw_depend_through(tw_step *step, int result, const tw_register *source, const tw_byte_map *map, int map_start);
/* These bytes of a register affect a store. */
void tw_use_bytes(tw_functions *functions, const tw_register *source, const tw_byte_set *used);
/* Takes the first six fields. */
void tw_note_access(tw_step *step, tw_function_access access);
void tw_scalar_step(tw_pipe *pipe, tw_spot place, int64_t bytes, tw_access_kind kind);
void tw_order_memory(tw_step *step);
void tw_check_accesses(tw_pipe *pipe);

/* ---- register_moves.c ---- */

const tw_byte_map *tw_map_of(const tw_step *step, tw_pattern pattern, int64_t size);
/* The first two sources, one after the other. */
void tw_join_sources(const tw_step *step, uint8_t *bytes, uint8_t *marks);
void tw_apply_map(const tw_byte_map *map, tw_lanes *to, const uint8_t *bytes, const uint8_t *marks);
tw_step_action tw_step_load, tw_step_load_blocks, tw_step_load_mask, tw_step_load_unaligned, tw_step_prime_load,
    tw_step_gather, tw_step_gather_blocks, tw_step_store, tw_step_store_first, tw_step_store_interleaved,
    tw_step_store_blocks, tw_step_store_mask, tw_step_store_unaligned, tw_step_finish_store, tw_step_scatter;

/* ---- register_math.c ---- */

/* How many places the narrower side of a cast can take. */
int tw_cast_parts(const tw_api_call *call);
tw_step_action tw_step_lanewise, tw_step_exp_of_halves, tw_step_select, tw_step_cast, tw_step_carry,
    tw_step_multiply_long, tw_step_reduce, tw_step_rearrange, tw_step_duplicate, tw_step_count_up, tw_step_pick_lanes,
    tw_step_squeeze, tw_step_unsqueeze, tw_step_histogram, tw_step_pattern_mask, tw_step_count_mask,
    tw_step_mask_of_bits, tw_step_clear_squeezed;

#endif
