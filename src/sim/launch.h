/* One launch: the memories, and the threads that run the kernel's code. A target (cuda.c, ascend/) gives the
 * operations their meaning, and describes each access to memory so that races.c can check it.
 *
 * An agent is whatever does accesses: a thread, a pipe, a copy engine. It stamps them with its clock, and has
 * knowledge: for each agent, the clock up to which that one's accesses are known to be over. Synchronisation passes
 * knowledge on. Two accesses race if the later is made without knowing of the earlier, whatever their timing. */
#ifndef TW_SIM_LAUNCH_H
#define TW_SIM_LAUNCH_H

#include "sim/build.h"
#include "sim/fiber.h"
#include "sim/numbers.h"

#include <string.h>

/* Names an operation's operands: TW_OPERANDS(copy, operands, to, from) declares copy.to and copy.from. */
#define TW_OPERANDS(name, operands, ...)                                                                               \
    struct {                                                                                                           \
        int64_t __VA_ARGS__;                                                                                           \
    } name;                                                                                                            \
    memcpy(&name, operands, sizeof name)

static inline void *tw_host_pointer(int64_t operand) { return (void *)(uintptr_t)operand; }

/* A memory of one core or block, a workspace, or tensors that overlap. */
typedef struct {
    const char *name;
    tw_space space;
    uint8_t *bytes;
    int64_t size;
    bool is_constant;       /* the entry function promises not to write it */
    uint32_t *history;      /* see races.c; NULL until it is touched */
    int64_t device_address; /* of global memory: the same on every run, unlike `bytes` */
    uint8_t *marks;         /* see ascend/npu.h */
    int64_t used;           /* of a local memory, the end of the last byte touched */
    bool is_written, bypasses_cache;
} tw_sim_memory;

typedef enum {
    TW_SIM_READS = 1,
    TW_SIM_WRITES = 2,
    TW_SIM_UPDATES = 4, /* atomically */
    TW_SIM_REPEATS = 8  /* only in a history: a write that changed nothing */
} tw_access_kind;

enum { TW_NEVER = INT32_MAX }; /* a clock that nobody comes to know */

typedef struct {
    uint32_t site;
    int32_t clock;
    uint32_t block;
    uint16_t agent;
    uint16_t operation : 12, kind : 4;
} tw_sim_access;

/* An access, with what decides whether it races. */
typedef struct {
    tw_sim_access access;
    const int32_t *knowledge;
    int fenced_agents;   /* writes by agents below this count only once known through a fence: see cuda.h */
    bool may_repeat;     /* it may race with a write of the same bytes; tw_settle must follow the store */
    bool remembers_both; /* of such writes, so that what follows must follow both. Otherwise only the later counts */
    bool leaves_no_trace;
    bool may_write_too;   /* its instruction may go on to write the bytes that it reads */
    int32_t ordered_from; /* if not 0, it follows its own agent's accesses from this clock on */
} tw_sim_touch;

typedef struct tw_launch tw_launch;

typedef struct {
    tw_fiber fiber;
    tw_launch *launch;
    tw_sim_thread *thread;
    uint32_t site; /* of its latest operation */
    bool has_returned;
} tw_sim_runner;

typedef struct {
    void (*run)(tw_launch *launch);
    /* Operations from TW_SIM_READ on, apart from TW_SIM_FAIL. */
    int64_t (*call)(tw_sim_runner *runner, int operation, const int64_t *operands);
    /* Who made an access and how, as in "cp.async of thread 3". */
    const char *(*describe)(tw_launch *launch, const tw_sim_access *access);
    /* The synchronisation that is missing between two accesses, as a sentence. */
    const char *(*remedy)(tw_launch *launch, const tw_sim_access *first, const tw_sim_access *second, bool lacks_fence);
    /* The rest may be NULL. Whether one access precedes another in the source, though it happened later. */
    bool (*comes_first)(tw_launch *launch, const tw_sim_access *a, const tw_sim_access *b);
    /* On the fiber, once the kernel has returned. */
    void (*leave)(tw_sim_runner *runner);
    /* Where blocks share their agents: whether an access of an earlier block is ordered before this one. */
    bool (*has_heard_of)(const tw_launch *launch, const tw_sim_access *earlier, const tw_sim_touch *touch);
} tw_sim_target;

typedef struct tw_races tw_races;

typedef struct {
    void *start;
    size_t bytes;
} tw_mapping;

struct tw_launch {
    tw_context context;
    const tw_sim_kernel *kernel;
    const tw_program *program;
    const tw_sim_argument *arguments;
    tw_sim_options options;
    tw_sim_statistics *statistics;
    int64_t grid[3];
    const tw_sim_target *target;
    void *machine; /* the target's state */

    TW_LIST(tw_sim_memory) globals;
    TW_LIST(tw_placement) arrays; /* that the source declares, beside program->placements */
    void **values;                /* for the entry function */
    TW_LIST(tw_mapping) mappings;
    TW_LIST(tw_sim_runner *) runners;
    int64_t work_since_poll;

    tw_races *races;
    int agent_count;
    int knowledge_stride;    /* an agent's entry in knowledge is at this times its number */
    bool blocks_synchronise; /* each block has agents of its own; otherwise any two blocks race */
    bool has_suspect;        /* for tw_settle */
    bool needs_data;
};

extern const tw_sim_target tw_sim_cuda, tw_sim_ascend;

/* ---- launch.c ---- */

enum { TW_STEPS_PER_POLL = 1 << 16 };

/* Zeroed pages that cost nothing until they are used, and are freed with the launch. */
void *tw_map_pages(tw_launch *launch, int64_t bytes);
/* Makes launch->globals and launch->values, with this many blocks' workspace. */
void tw_sim_bind(tw_launch *launch, int64_t blocks);
/* Gives `count` runners, which lie `stride` bytes apart, their stacks. Each fiber's body runs the kernel. */
void tw_make_runners(tw_launch *launch, tw_sim_runner *first, int count, size_t stride);
/* Notes that about this many nanoseconds' work was done, and now and then asks whether to stop. */
void tw_sim_spend(tw_launch *launch, int64_t work, uint32_t site);

/* Gives up a launch that was only for timing. */
_Noreturn void tw_start_again_with_data(tw_launch *launch);

static inline bool tw_holds(const tw_sim_memory *memory, int64_t address, int64_t bytes) {
    uint64_t offset = (uint64_t)address - (uintptr_t)memory->bytes;
    return offset <= (uint64_t)memory->size && (uint64_t)bytes <= (uint64_t)memory->size - offset;
}
static inline int64_t tw_offset_in(const tw_sim_memory *memory, int64_t address) {
    return (int64_t)((uint64_t)address - (uintptr_t)memory->bytes);
}
/* The global memory that holds these bytes. If none does it is a finding, which may blame `local` instead. */
tw_sim_memory *tw_find_global(tw_launch *launch, int64_t address, int64_t bytes, const tw_sim_access *access,
                              const tw_sim_memory *local);
/* Whether an address is among the kernel's own constants and statics. */
bool tw_is_in_kernel(const tw_launch *launch, int64_t address);

/* ---- findings.c ---- */

/* Stops the launch. As in tw_fail, a tab starts the remedy. */
#define TW_FINDING(launch, site, ...)                                                                                  \
    tw_fail_as(&(launch)->context, TW_ERROR_LAUNCH, tw_position_of_site(launch, site), __VA_ARGS__)

tw_position tw_position_of_site(tw_launch *launch, uint32_t site);
/* "matmul.py:12 (line 80 of the device source)". */
const char *tw_describe_site(tw_launch *launch, uint32_t site);
/* "A_shared (byte 64 of shared memory)". */
const char *tw_describe_place(tw_launch *launch, const tw_sim_memory *memory, int64_t offset);
_Noreturn void tw_report_race(tw_launch *launch, const tw_sim_memory *memory, int64_t offset,
                              const tw_sim_access *first, const tw_sim_access *second, bool lacks_fence);
_Noreturn void tw_report_bounds(tw_launch *launch, const tw_sim_memory *memory, int64_t offset, int64_t bytes,
                                const tw_sim_access *access);
_Noreturn void tw_report_alignment(tw_launch *launch, const tw_sim_memory *memory, int64_t offset, int64_t alignment,
                                   const tw_sim_access *access);

/* ---- races.c ---- */

/* Checks an access against the bounds of its memory and against earlier accesses, and remembers it. */
void tw_touch(tw_launch *launch, tw_sim_memory *memory, int64_t offset, int64_t bytes, const tw_sim_touch *touch);
/* Once a store that may repeat has happened, and launch->has_suspect: it is a race if it changed anything. */
void tw_settle(tw_launch *launch);
/* Forgets the accesses to these bytes. */
void tw_forget(tw_launch *launch, tw_sim_memory *memory, int64_t offset, int64_t bytes);

#endif
