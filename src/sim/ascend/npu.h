/* A simulated NPU. Each core's scalar unit runs the kernel's code on a fiber, and queues instructions for the core's
 * pipes. A pipe starts them in order, each as early as its flags allow, moves the data at once, and works out when the
 * hardware would have finished. Instructions that reach global memory go in order of time, because they share L2 and
 * HBM; all else runs as far ahead as it can.
 *
 * Each pipe is an agent. An instruction's clock is its number among those that its core has issued. A pipe knows of
 * its own earlier work only through a barrier or a flag, since its instructions overlap.
 *
 * Beside each byte of local memory and of the workspace is a mark that says whether it holds a value. Computing on
 * padding is ordinary, so marks travel with the data, and matter only when they reach a tensor or scalar code. */
#ifndef TW_SIM_ASCEND_NPU_H
#define TW_SIM_ASCEND_NPU_H

#include "base/dtype.h"
#include "base/integer.h"
#include "base/text.h"
#include "sim/ascend/calls.h"
#include "sim/ascend/timing.h"
#include "sim/launch.h"

#include <inttypes.h>

enum { TW_BLOCK = 32, TW_FRACTAL = 512, TW_FRACTAL_SIDE = 16, TW_FLAG_IDS = 8, TW_COUNTER_IDS = 16 };
enum { TW_UNWRITTEN = 0, TW_DEFINED = 255 }; /* marks; those between name the instruction that read unwritten bytes */
enum { TW_KEEPS_INFINITY = 48, TW_SATURATES_INTEGERS = 53, TW_MASK_COUNTS = 56, TW_CASTS_WRAP = 59 }; /* of control */

typedef struct tw_npu tw_npu;
typedef struct tw_core tw_core;
typedef struct tw_group tw_group;

/* State of a core that an instruction sees as it was at its issue. */
typedef struct {
    uint64_t mask[2], control;
    uint32_t mask_lost_at; /* the site of a call that left its count in the mask */
    uint32_t pad_value;
    uint16_t matrices[3], image[2]; /* of asc_set_l0c_copy_params and asc_set_l13d_fmatrix */
    uint8_t atomic, atomic_dtype;
    bool has_mask, has_pad_value, has_sync_address, uses_hf32, hf32_rounds_ties_down;
} tw_modes;

struct tw_instruction {
    const tw_api_call *call;
    uint32_t site;
    int32_t clock;
    double time;   /* of its issue; once it has left the queue, of that */
    int32_t *news; /* what the scalar unit knew, if that had changed */
    tw_rounding rounding;
    bool is_short; /* the overload that takes one count or size */
    tw_dtype dtype, result_dtype;
    tw_modes modes;
    int64_t operands[TW_SIM_MAX_OPERANDS]; /* by the slots of its fields */
};

struct tw_pipe {
    tw_launch *launch;
    tw_core *core;
    pipe_t kind;
    int agent;
    int32_t *knowledge;
    int32_t clock;
    bool lacks_news;

    tw_instruction *queue, *current;
    int depth, first, count;
    const void *awaited; /* what it is blocked on */
    bool is_scheduled, has_turn;
    tw_pipe *next_ready;

    tw_pipe_time time;
};

typedef struct {
    tw_sim_memory *memory;
    int64_t offset;
} tw_spot;

struct tw_core {
    tw_sim_runner runner;
    tw_npu *npu;
    tw_group *group;
    bool is_cube, is_running;
    int sub_block;
    tw_pipe pipes[PIPE_ALL];
    tw_modes modes;
    tw_instruction call; /* the latest */

    tw_sim_memory memories[TW_SPACE_COUNT]; /* TW_LOCAL is the compare register, with a byte for each lane */
    int64_t used[TW_SPACE_COUNT];           /* the end of the last byte touched */
    uint8_t *base;                          /* what the kernel sees as address 0 of every local memory */
    struct tw_cache_line *cache;

    struct tw_flag *flags[PIPE_ALL][PIPE_ALL][TW_FLAG_IDS];
    struct tw_counter *counters[TW_COUNTER_IDS];
    struct tw_unit *units;
};

/* The cores that run one block. */
struct tw_group {
    tw_core *cores;
    uint32_t block;
    int running;
    TW_LIST(int32_t *) spare_knowledge;
};

typedef struct {
    uint32_t site;
    const char *call;
    tw_spot place;
} tw_origin;

struct tw_npu {
    tw_launch *launch;
    const tw_costs *costs;
    bool has_data; /* false if only timing */
    bool is_mixed;
    int cubes, vectors; /* in a group */
    int group_count, core_count;
    tw_group *groups;
    tw_core *cores;
    int64_t blocks, next_block;
    bool blocks_have_met; /* until then, a group knows only of its own agents */

    tw_pipe *first_ready, *last_ready;
    TW_LIST(tw_pipe *) waiting_turn; /* a heap by time */

    int origin_count;
    tw_origin origins[TW_DEFINED];
    /* A finding that waits for its block to end, because a race or a deadlock may yet show to be its cause. */
    struct {
        const tw_group *group;
        uint32_t site;
        const char *text;
    } postponed;
    int64_t array_ends[TW_SPACE_COUNT];
    TW_LIST(uint32_t) array_sites; /* beside launch->arrays */
    TW_LIST(uint8_t) scratch;

    tw_shared_time time;
    struct tw_trace *trace;
};

#define TW_PIPE_FINDING(pipe, ...) TW_FINDING((pipe)->launch, (pipe)->current->site, __VA_ARGS__)

#define TW_POSTPONED_FINDING(pipe, ...)                                                                                \
    do {                                                                                                               \
        tw_npu *npu_ = (pipe)->core->npu;                                                                              \
        if (!npu_->postponed.group)                                                                                    \
            npu_->postponed = (__typeof__(npu_->postponed)){(pipe)->core->group, (pipe)->current->site,                \
                                                            tw_format(&npu_->launch->context, __VA_ARGS__)};           \
    } while (0)

static inline bool tw_has_control(const tw_modes *modes, int bit) { return modes->control >> bit & 1; }
static inline tw_spot tw_after(tw_spot place, int64_t bytes) { return (tw_spot){place.memory, place.offset + bytes}; }
static inline uint8_t *tw_bytes_at(tw_spot place) { return place.memory->bytes + place.offset; }

/* ---- npu.c ---- */

extern const char *const tw_pipe_names[PIPE_ALL + 1];
bool tw_has_pipe(const tw_core *core, pipe_t pipe);
/* "Vector core 1 of block 3". */
const char *tw_describe_core(const tw_core *core, uint32_t block);
/* Lets a pipe go on, if this is what it waits for. */
void tw_wake(tw_pipe *pipe, const void *thing);
/* Queues core->call, or carries it out if it is for the scalar unit. */
void tw_issue(tw_core *core, pipe_t kind);
/* Blocks the scalar unit until all the core's pipes have finished. */
void tw_drain(tw_core *core);

/* ---- sync.c ---- */

int32_t *tw_copy_knowledge(tw_core *core, const int32_t *knowledge);
/* Learns from such a copy, and frees it. */
void tw_absorb(tw_pipe *pipe, int32_t *news);
/* What a pipe knows, and that its own work so far is over. NULL if only timing. */
int32_t *tw_news_of(tw_pipe *pipe);
const char *tw_describe_wait(const tw_pipe *pipe);
void tw_check_flags_at_exit(tw_core *core);

/* ---- memory.c ---- */

void tw_make_memories(tw_core *core);
void tw_reset_memories(tw_core *core);
int64_t tw_local_array(tw_core *core, const char *qualifier, int64_t bytes, const char *name);
/* Where a pointer operand of the current instruction points. */
tw_spot tw_spot_of(tw_pipe *pipe, int slot);
/* Checks an access by the current instruction, and counts its traffic. */
void tw_access_rows(tw_pipe *pipe, tw_spot place, int64_t rows, int64_t bytes, int64_t pitch, tw_access_kind kind);
static inline void tw_access_bytes(tw_pipe *pipe, tw_spot place, int64_t bytes, tw_access_kind kind) {
    tw_access_rows(pipe, place, 1, bytes, bytes, kind);
}
/* These take bytes that have been checked. Reading returns the least mark. */
uint8_t tw_read_marks(tw_pipe *pipe, tw_spot place, int64_t bytes, uint8_t *marks);
void tw_write_bytes(tw_pipe *pipe, tw_spot place, int64_t bytes, const void *data, const uint8_t *marks);
void tw_move_bytes(tw_pipe *pipe, tw_spot to, tw_spot from, int64_t bytes);

void tw_note_undefined(tw_pipe *pipe, tw_spot place, uint8_t mark, const char *use);

/* Good until the next call. */
void *tw_scratch(tw_npu *npu, int64_t bytes);
void tw_scalar_access(tw_core *core, int operation, const int64_t *operands);
void tw_check_cache_at_exit(tw_core *core);

/* ---- moves.c ---- */

/* Stores to global memory in the instruction's atomic mode. */
void tw_store_rows(tw_pipe *pipe, tw_spot to, int64_t rows, int64_t bytes, int64_t pitch);
void tw_store_global(tw_pipe *pipe, tw_spot to, int64_t bytes, const uint8_t *data, const uint8_t *marks);

/* ---- cube.c ---- */

/* Transposes a square of elements of this size. If it is two fractals, they land `apart` bytes from each other. */
void tw_move_square(tw_pipe *pipe, tw_spot to, int64_t apart, tw_spot from, int64_t size);

void tw_check_units_at_exit(const tw_core *core);

/* ---- arithmetic.c ---- */

enum { TW_MAX_LANES = 128 };

/* One repeat of one operand. */
typedef struct {
    _Alignas(16) uint8_t bytes[2 * TW_MAX_LANES * 2], marks[2 * TW_MAX_LANES * 2];
    uint8_t least_mark;
} tw_lanes;

/* The float's bits in `dtype`, under the core's saturation mode. */
uint32_t tw_narrow_result(const tw_modes *modes, tw_dtype dtype, float value);
uint8_t tw_lane_mark(const tw_lanes *lanes, int64_t lane, int64_t size);
/* Sets `to` from a and b, whose types the instruction gives. A comparison gives one byte for each lane. */
void tw_compute(const tw_instruction *instruction, int64_t count, tw_lanes *to, const tw_lanes *a, const tw_lanes *b);
/* Folds `count` lanes of `from`, a power of two, and returns the bits. Sets *index to that of the lane chosen. */
uint32_t tw_fold(const tw_instruction *instruction, const uint8_t *from, const bool *is_active, int64_t count,
                 uint32_t *index);

/* ---- trace.c ---- */

void tw_start_trace(tw_npu *npu);
void tw_trace_work(tw_pipe *pipe, double start, double end);
/* An arrow from a signal to the current instruction, which is its wait. */
void tw_trace_flag(tw_pipe *pipe, int from_agent, uint32_t from_site, double sent);
void tw_write_trace(tw_npu *npu);

#endif
