/* A chip is data: its memories, its engines, the routes between memories, and the events that order engines. */
#ifndef TW_MACHINE_CHIP_H
#define TW_MACHINE_CHIP_H

#include "ir/ir.h"

typedef struct {
    const char *name; /* as users know it; NULL if the chip has no such memory */
    int64_t capacity;
    int alignment;
    int max_versions;
    bool limits_occupancy; /* using less lets more blocks run at once */
    bool is_mailbox;       /* its buffers only hand values on within an iteration, and must not share bytes */
    int bank_bytes;        /* above 0, operands of one task are faster an odd multiple of this apart */
    int64_t ample_tiles;   /* above 0, cutting work down to tiles of this many bytes costs less than losing overlap */
    int64_t thread_cache;  /* above 0, the Vector unit has threads, and a kernel that uses them gives up this much */
} tw_memory;

/* How others learn that an engine's work is done. */
typedef enum {
    TW_BY_SIGNAL,   /* a signal queued behind its work */
    TW_BY_GROUP,    /* its stream commits groups and awaits them, then passes the news on */
    TW_BY_TRANSFER, /* each task carries a signal of its own, and tasks finish in any order */
} tw_completion;

typedef struct {
    bool exists;
    tw_role role;
    tw_completion completion;
    bool is_synchronous; /* its stream goes on only when the task is done */
    bool is_ordered;     /* a task sees all that earlier tasks of this engine did, with no barrier */
    bool needs_fence;    /* it sees ordinary writes to memory only after a fence */
    /* For choosing a schedule, never for its correctness. Work is bytes moved, or operations on elements. */
    int work_per_cycle, latency;
    int ordered_bytes; /* above 0, its tasks on one buffer of at least this size need no barrier between them */
} tw_engine_info;

typedef struct {
    tw_space from, to;
    tw_engine engine;
} tw_route;

typedef enum {
    TW_EVENT_BIT,     /* must be waited for before it is set again; ids are per ordered pair of engines */
    TW_EVENT_COUNTER, /* counts signals up to `depth` */
    TW_EVENT_PHASE,   /* flips at each signal, and a wait names the flip; needs neither priming nor draining */
} tw_event_kind;

typedef struct {
    tw_event_kind kind;
    int ids; /* 0: the chip has none, and uses barriers */
    int depth;
    bool blocks_stream; /* a wait stops the whole stream, not just one engine */
    int bytes;          /* of shared memory that each id takes */
    int latency;        /* for choosing a schedule: the cycles from a signal to the end of its wait */
    int queue_depth;    /* above 0, a wait stops the stream as well once this many instructions are queued behind it */
} tw_event_info;

typedef struct {
    tw_role role;
    tw_engine scalar; /* runs its scalar statements */
    bool is_simt;     /* many threads, which see each other's work in memory only after a barrier */
} tw_role_info;

enum { TW_REGISTER_STEP = 8, TW_ARCH_3510 = 3510 };

typedef enum { TW_FAMILY_CUDA, TW_FAMILY_ASCEND } tw_family;

typedef struct {
    const char *name;
    tw_family family;
    int cores; /* multiprocessors, or groups of one Cube and two Vector cores */
    tw_memory memories[TW_SPACE_COUNT];
    tw_engine_info engines[TW_ENGINE_COUNT];
    int multiply_adds_per_cycle; /* of a gemm, whichever engine runs it */
    int memory_bytes_per_cycle;  /* above 0, one core's share of device memory's bandwidth, for explaining a kernel */
    /* SIMT chips. A block's warps are dealt to the schedulers, each of which has this many registers for each lane. */
    int schedulers, scheduler_registers;
    int architecture; /* Ascend: the vendor's number, on which the arguments of its calls depend */
    bool has_vector_registers;
    int mutexes;           /* of an Ascend core, that a kernel may use */
    int full_row_bytes;    /* Ascend: the shortest row of global memory that loads at the full rate */
    int64_t bypassable_l2; /* above 0, the bytes of an L2 cache that loads can be told to pass by */
    int role_count;
    tw_role_info roles[2]; /* the first runs scalar work that could go anywhere */
    int route_count;
    const tw_route *routes;
    tw_event_info within_stream, between_streams;
    int pair_count; /* engines of one stream with no event between them */
    const tw_engine (*unlinked_pairs)[2];
} tw_chip;

extern const tw_chip tw_chip_sm80, tw_chip_sm86, tw_chip_sm90, tw_chip_a2, tw_chip_950;

/* "sm_80", "sm_86", "sm_90", "a2" or "950"; NULL for any other name. */
const tw_chip *tw_find_chip(const char *name);
/* The engine that copies directly between two spaces; TW_CONTROL if none does. */
tw_engine tw_route_engine(const tw_chip *chip, tw_space from, tw_space to);
/* The registers that each thread can have, if this many blocks of this many threads are to be resident. */
int tw_register_limit(const tw_chip *chip, int64_t threads, int blocks);
const tw_role_info *tw_role_of(const tw_chip *chip, tw_engine engine);
/* The events that order two different engines; NULL if there are none. */
const tw_event_info *tw_events_between(const tw_chip *chip, tw_engine from, tw_engine to);

#endif
