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

enum { TW_BLOCK = 32, TW_FRACTAL = 512, TW_FRACTAL_SIDE = 16, TW_FLAG_IDS = 8, TW_COUNTER_IDS = 16, TW_MUTEX_IDS = 32 };
enum { TW_MOST_UB = 256 << 10 };
enum { TW_LOCAL_ADDRESSES = 1 << 20 };       /* from a core's base on; all are safe to read */
enum { TW_UNWRITTEN = 0, TW_DEFINED = 255 }; /* marks; those between name the instruction that read unwritten bytes */
/* Bits of the control register. */
enum {
    TW_KEEPS_INFINITY = 48,
    TW_KEEPS_FP8_NAN = 50,
    TW_SATURATES_INTEGERS = 53,
    TW_MASK_COUNTS = 56,
    TW_CASTS_WRAP = 59,
    TW_OVERRIDES_CASTS = 60
};

typedef struct tw_npu tw_npu;
typedef struct tw_core tw_core;
typedef struct tw_group tw_group;

/* State of a core that an instruction sees as it was at its issue. */
typedef struct {
    uint64_t mask[2], control;
    uint32_t mask_lost_at; /* the site of a call that left its count in the mask */
    uint32_t pad_value;
    uint32_t matrices[3]; /* that leave L0C: how many, the rows between them there, the elements between the results */
    uint16_t image[2], nz[4]; /* of asc_set_l13d_fmatrix and asc_set_gm2l1_nz_para */
    const int64_t *words;     /* TW_WORD_COUNT of them, copied at each change */
    uint8_t atomic, atomic_dtype;
    bool has_mask, has_pad_value, has_sync_address, uses_hf32, hf32_rounds_ties_down, hf32_rounds_ties_up;
} tw_modes;

struct tw_instruction {
    const tw_api_call *call;
    int row; /* of the call; those on registers follow the others */
    uint32_t site;
    int32_t clock;
    double time;   /* of its issue; once it has left the queue, of that */
    int32_t *news; /* what the scalar unit knew, if that had changed */
    tw_rounding rounding;
    bool is_short; /* the overload that takes one count or size */
    bool bypasses_l2;
    uint8_t types[3]; /* that its first operands point to, as the kernel passed them */
    tw_dtype dtype, result_dtype;
    tw_modes modes;
    int64_t operands[TW_SLOT_COUNT]; /* by the slots of its fields */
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
    int array; /* 1 + the index of the declared array that the pointer led into, or 0 */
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

    tw_sim_memory memories[TW_MEMORY_COUNT]; /* TW_LOCAL is the compare register, with a byte for each lane */
    uint8_t *base;                           /* what the kernel sees as address 0 of every local memory */
    struct tw_cache_line *cache;

    struct tw_flag *flags[PIPE_ALL][PIPE_ALL][TW_FLAG_IDS];
    struct tw_counter *counters[3 * TW_COUNTER_IDS]; /* those of modes 0 to 2, then those of mode 4 */
    struct tw_mutex *mutexes;
    struct tw_unit *units;
    int64_t squeezed, last_squeezed; /* bytes that asc_squeeze_with_status has kept, in all and last time */
    uint32_t simt_site;              /* of a SIMT function that it has run */
    bool is_printing;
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
    const tw_model *model;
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
    int64_t array_ends[TW_MEMORY_COUNT];
    TW_LIST(uint32_t) array_sites; /* beside launch->arrays */
    TW_LIST(uint8_t) scratch;

    struct tw_functions *functions;
    tw_pipe *function_pipe; /* while a vector function runs. Nothing else does until that is over */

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
static inline bool tw_is_global(const tw_sim_memory *memory) {
    return memory->space == TW_GLOBAL || memory->space == TW_WORKSPACE;
}
static inline tw_spot tw_after(tw_spot place, int64_t bytes) {
    return (tw_spot){place.memory, place.offset + bytes, place.array};
}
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
void tw_check_pipe(tw_pipe *scalar, int64_t kind);

typedef struct {
    double time;
    int32_t *news;
    int agent;
    uint32_t site;
} tw_signal;
/* Says that a pipe's work so far is over. */
tw_signal tw_signal_of(tw_pipe *pipe, double delay);
void tw_receive(tw_pipe *pipe, const tw_signal *sent);
/* Makes a signal stand for another too, which is used up. */
void tw_join_signals(tw_core *core, tw_signal *all, tw_signal added);

/* ---- mutex.c ---- */

void tw_check_mutexes_at_exit(const tw_core *core);

/* ---- memory.c ---- */

void tw_make_memories(tw_core *core);
void tw_reset_memories(tw_core *core);
int64_t tw_local_array(tw_core *core, uint32_t site, const char *qualifier, int64_t bytes, const char *name);
/* Where a pointer operand of the current instruction points. */
tw_spot tw_local_spot(const tw_launch *launch, tw_sim_memory *memory, int64_t offset);
tw_spot tw_spot_of(tw_pipe *pipe, int slot);
/* The offset in local memory of an address on this core. */
int64_t tw_local_offset(const tw_core *core, int64_t address);
/* The memory of a core's partner: UB of the Vector core with this number, or L1 of the Cube core. */
tw_sim_memory *tw_partner_memory(tw_pipe *pipe, int64_t sub_block);
tw_sim_touch tw_touch_by(const tw_pipe *pipe, tw_access_kind kind);
/* Checks an access by the current instruction, and counts its traffic. */
void tw_access_rows(tw_pipe *pipe, tw_spot place, int64_t rows, int64_t bytes, int64_t pitch, tw_access_kind kind);
static inline void tw_access_bytes(tw_pipe *pipe, tw_spot place, int64_t bytes, tw_access_kind kind) {
    tw_access_rows(pipe, place, 1, bytes, bytes, kind);
}
uint8_t tw_least_mark(const uint8_t *marks, int64_t count);
/* These take bytes that have been checked. Reading returns the least mark. */
uint8_t tw_read_marks(tw_pipe *pipe, tw_spot place, int64_t bytes, uint8_t *marks);
void tw_write_bytes(tw_pipe *pipe, tw_spot place, int64_t bytes, const void *data, const uint8_t *marks);
void tw_move_bytes(tw_pipe *pipe, tw_spot to, tw_spot from, int64_t bytes);

void tw_note_undefined(tw_pipe *pipe, tw_spot place, uint8_t mark, const char *use);

/* Good until the next call. */
void *tw_scratch(tw_npu *npu, int64_t bytes);

/* ---- scalar.c ---- */

/* Where a plain access by the pipe's current code goes. No memory: it is among the kernel's own statics. */
tw_spot tw_find_spot(tw_pipe *pipe, int64_t address, int64_t bytes, int64_t alignment, const tw_sim_access *access);
/* Keeps or checks the marks for such an access. */
void tw_mark_plain_access(tw_pipe *pipe, tw_spot place, int64_t bytes, tw_access_kind kind);
/* Carries out the operands of TW_ASCEND_DIRECT on these bytes. */
int64_t tw_update_bytes(uint8_t *bytes, const int64_t *operands);
static inline tw_access_kind tw_kind_of_update(int64_t update) {
    return update == TW_UPDATE_LOAD ? TW_SIM_READS : update == TW_UPDATE_STORE ? TW_SIM_WRITES : TW_SIM_UPDATES;
}
static inline int tw_row_of_access(tw_access_kind kind) {
    return kind == TW_SIM_READS ? TW_SIM_READ : kind == TW_SIM_WRITES ? TW_SIM_WRITE : TW_ATOMIC_ROW;
}
void tw_scalar_access(tw_core *core, int operation, const int64_t *operands);
int64_t tw_direct_access(tw_core *core, const int64_t *operands);
void tw_check_cache_at_exit(tw_core *core);

/* ---- moves.c ---- */

typedef struct {
    int64_t count, bytes, to_pitch, from_pitch;
    int64_t left, right; /* bytes of padding that are written around each */
    enum { TW_PADS_WITH_ANYTHING, TW_PADS_WITH_VALUE, TW_PADS_WITH_FIRST } padding;
} tw_bursts;
/* Of the current call, in its long or short form, from padding in elements. The caller adds the pitches. */
tw_bursts tw_padded_bursts(tw_pipe *pipe, int64_t count, int64_t bytes, int64_t left, int64_t right);
/* These two check and move, and return the bytes that take time. */
int64_t tw_move_bursts(tw_pipe *pipe, tw_spot to, tw_spot from, tw_bursts b);

typedef struct {
    int64_t matrices, rows, columns;
    int64_t from_stride, pitch, column_stride, row_stride, to_stride; /* all in bytes */
    bool is_transposed;                                               /* the source has a pitch between columns */
} tw_to_fractals;
int64_t tw_move_to_fractals(tw_pipe *pipe, tw_to_fractals copy);

/* These follow the instruction's atomic mode, if they go to global memory. */
void tw_store_rows(tw_pipe *pipe, tw_spot to, int64_t rows, int64_t bytes, int64_t pitch);
void tw_store_bytes(tw_pipe *pipe, tw_spot to, int64_t bytes, const uint8_t *data, const uint8_t *marks);

/* ---- cube_loads.c ---- */

/* Transposes a square of elements of this many bits. If it is several fractals, they lie so many bytes apart. */
void tw_move_square(tw_pipe *pipe, tw_spot to, int64_t to_apart, tw_spot from, int64_t from_apart, int64_t bits);

/* ---- cube.c ---- */

enum { TW_STRIP_ROW = 4 * TW_FRACTAL_SIDE };

/* The strips of L0C that the current product or copy works on. */
typedef struct {
    tw_spot place;
    int64_t count, bytes, pitch;
} tw_strips;
tw_strips tw_strips_of(tw_pipe *pipe);
/* Whether the unit flags let the current instruction start; and flipping them once it has. */
bool tw_has_units(tw_pipe *pipe);
void tw_pass_units(tw_pipe *pipe);
void tw_check_units_at_exit(const tw_core *core);

/* ---- arithmetic.c ---- */

enum { TW_VECTOR_BYTES = 256, TW_MAX_LANES = 128 /* of the A2, which has no 8-bit arithmetic */ };

/* One repeat of one operand, or one register. */
typedef struct {
    _Alignas(8) uint8_t bytes[TW_VECTOR_BYTES], marks[TW_VECTOR_BYTES];
    uint8_t least_mark;
} tw_lanes;

/* The float's bits in `dtype`, under the core's saturation mode. */
uint32_t tw_narrow_result(const tw_modes *modes, tw_dtype dtype, float value);
double tw_round_to_integer(double value, tw_rounding rounding);
/* The bits of the value in a float type of 16 or 32 bits. */
uint32_t tw_round_to_float(tw_dtype dtype, double value, tw_rounding rounding);
/* The value of four bits of one of the two fp4 types. */
float tw_widen_nibble(int type, int bits);
int64_t tw_integer_at(tw_dtype dtype, const uint8_t *bytes);
static inline bool tw_reads_result(int code) { return code >= TW_DO_AXPY && code <= TW_DO_MUL_ADD; }
uint8_t tw_lane_mark(const tw_lanes *lanes, int64_t lane, int64_t size);
/* Sets `to` from a and b, whose types the instruction gives. A comparison gives one byte for each lane. */
void tw_compute(const tw_instruction *instruction, int64_t count, tw_lanes *to, const tw_lanes *a, const tw_lanes *b);
/* Folds `count` lanes of `from`, a power of two, and returns the bits. Sets *index to that of the lane chosen. */
uint32_t tw_fold(const tw_instruction *instruction, const uint8_t *from, const bool *is_active, int64_t count,
                 uint32_t *index);

/* ---- function.c ---- */

/* An operation from the code of the vector function that is running. */
int64_t tw_call_in_function(tw_npu *npu, tw_sim_runner *runner, int operation, const int64_t *operands);
const char *tw_name_of_row(int row);
void tw_check_simt_memory(const tw_core *core);

/* ---- trace.c ---- */

void tw_start_trace(tw_npu *npu);
void tw_trace_work(tw_pipe *pipe, double start, double end);
/* An arrow from a signal to the current instruction, which is its wait. */
void tw_trace_flag(tw_pipe *pipe, int from_agent, uint32_t from_site, double sent);
void tw_write_trace(tw_npu *npu);

#endif
