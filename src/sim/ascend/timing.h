/* The timing model. Times are in cycles since the launch.
 *
 * An instruction occupies its pipe for its work, and is over one latency later. A transfer also queues at L2 for each
 * line that it touches, and at HBM for each line that misses or is written back. All cores share those two queues. */
#ifndef TW_SIM_ASCEND_TIMING_H
#define TW_SIM_ASCEND_TIMING_H

#include "sim/ascend/calls.h"
#include "sim/launch.h"

typedef struct {
    double bytes_per_cycle;
    double overhead; /* added to each instruction's work */
    double least;    /* the least work of one */
    double latency;
} tw_route_cost;

typedef enum {
    TW_GM_TO_UB,
    TW_UB_TO_GM,
    TW_GM_TO_L1,
    TW_L0C_TO_GM,
    TW_TO_L0A,
    TW_TO_L0B,
    TW_WITHIN_UB,
    TW_BETWEEN_UB_AND_L1,
    TW_L0C_TO_LOCAL,
    TW_TO_TABLE,
    TW_TO_L0B_BY_SQUARES,
    TW_ROUTE_COUNT
} tw_route_kind;

/* Kinds of work on registers. Each takes slots of a unit, which has one or two for each cycle. */
typedef enum {
    TW_COST_FREE,
    TW_COST_LOAD,
    TW_COST_UNALIGNED_LOAD,
    TW_COST_GATHER,
    TW_COST_STORE,
    TW_COST_UNALIGNED_STORE,
    TW_COST_SCATTER,
    TW_COST_MOVE,
    TW_COST_ADD,
    TW_COST_MULTIPLY,
    TW_COST_INTEGER,
    TW_COST_SLOW,
    TW_COST_EXTREME,
    TW_COST_SUM,
    TW_COST_SQUEEZE,
    TW_COST_COUNT
} tw_register_cost;

/* What the simulator must know of a chip beyond its tw_chip. */
typedef struct {
    const char *chip;
    int api;
    int vectors_per_cube;
    int kilobytes[TW_MEMORY_COUNT];
    uint64_t first_control;
    int flag_ids;
    bool has_all_flags;                       /* a Cube core has flags between any two of its pipes */
    bool needs_sync_address, waits_stop_core; /* of flags between cores */
    bool writes_back_at_exit;                 /* the scalar cache */
    bool vector_is_ordered, a_is_in_columns;  /* the second: L0A is in Nz */
    int self_ordering_fractals;               /* a product of at least this many needs no barrier */

    int queue_depths[PIPE_ALL];
    double cycles_per_us;
    double launch, block_start, cross_core;
    double issue, iteration, scalar_access, scalar_miss;
    tw_route_cost routes[TW_ROUTE_COUNT];
    int64_t line_bytes, l2_bytes;
    double l2_bytes_per_cycle, hbm_bytes_per_cycle, write_back_weight;
    double multiply_overhead, multiply_latency, unit_handover;
    int k_per_cycle[TW_SIM_ADDRESS_REGISTER], hf32_k_per_cycle;
    double vector_start, vector_drain;
    double slow_lanes_per_cycle, gather_lanes_per_cycle, reduce_cycles;
    int bank_groups;
    int64_t bank_span; /* addresses this far apart are in different banks of a group */

    int register_latencies[TW_COST_COUNT], register_slots[TW_COST_COUNT];
    struct {
        double start, latency, line, barrier, exchange, slow_math, iteration; /* the last five for each warp */
        int64_t kilobytes; /* of UB that are left beside the threads' cache */
    } simt;
} tw_model;

/* Fails if there is none. */
const tw_model *tw_model_of(tw_context *context, const tw_chip *chip);

typedef struct {
    double next;       /* when it can start another instruction */
    double end;        /* when all that it has started is over */
    double not_before; /* the current instruction's work cannot end */
    double busy;
    int64_t lines, misses, write_backs, last_line; /* of the current instruction */
} tw_pipe_time;

typedef struct {
    double l2_free, hbm_free, end;
    double core_time[2]; /* summed over the blocks' Vector and Cube cores */
    int64_t *filled_at;  /* for each line of global memory, `fills` after it last came into L2 */
    int64_t fills;
    bool *is_dirty; /* for each place in L2 */
} tw_shared_time;

static inline double tw_later(double a, double b) { return a > b ? a : b; }

struct tw_npu;
void tw_count_traffic(tw_pipe *pipe, const tw_sim_memory *memory, int64_t offset, int64_t rows, int64_t bytes,
                      int64_t pitch, bool writes);
/* Starts the current instruction. */
void tw_occupy(tw_pipe *pipe, double work, double latency);
void tw_time_transfer(tw_pipe *pipe, tw_route_kind route, int64_t bytes);
/* Starts it for at least this much work, or for as long as L2 and HBM take over its traffic. */
void tw_time_traffic(tw_pipe *pipe, double work, double latency);
void tw_time_vector(tw_pipe *pipe, double work);
void tw_time_scalar(tw_pipe *scalar, double cycles);
void tw_summarise_timing(struct tw_npu *npu);

#endif
