/* A simulated GPU runs one cluster at a time, which is mostly one block, and each of its threads until that thread has
 * to wait. The blocks of a cooperative launch count as one cluster.
 *
 * Asynchronous work moves its data at once, but as an agent of its own whose clock is known only to those who have
 * waited for it: each thread's cp.async and TMA stores and each warp group's wgmma count committed groups, and the TMA
 * loads on an mbarrier count its phases. Knowledge has two entries for each agent. The second is what the first was at
 * a proxy fence, and is what TMA and wgmma see of ordinary writes. */
#ifndef TW_SIM_CUDA_H
#define TW_SIM_CUDA_H

#include "sim/host/cuda_abi.hpp"
#include "sim/launch.h"

enum { TW_WARP = 32, TW_WARP_GROUP = 128, TW_MAX_EVENTS = 256, TW_BARRIER_COUNT = 16, TW_MAX_OPERAND_RANGES = 48 };
enum { TW_MAX_CLUSTER = 4, TW_MAX_THREADS = 1024 * TW_MAX_CLUSTER };

/* Registers that a wgmma has used. */
typedef struct {
    int64_t start, end;
    tw_sim_access use;
    uint32_t touched_at; /* the site of an ordinary access since the last wgmma fence, or 0 */
} tw_register_range;

typedef struct tw_cuda_thread {
    tw_sim_runner runner;
    struct tw_gpu *gpu;
    struct tw_cuda_block *block;
    int index; /* in the cluster, where each block starts a warp group */
    int32_t *knowledge;
    int32_t committed[TW_CUDA_QUEUE_COUNT];
    tw_sim_access last_store; /* by TMA */

    int operation; /* the latest; while it waits, the one that it waits in */
    const int64_t *operands;
    int64_t result;
    struct tw_cuda_thread *next; /* in the list that it is on: of the ready, or of those waiting for one thing */

    bool has_begun_products;
    int range_count;
    tw_register_range *ranges;
} tw_cuda_thread;

typedef struct {
    tw_cuda_thread *first, *last;
    int count;
} tw_thread_list;

typedef struct {
    tw_sim_memory *shared;
    int64_t offset;
    bool is_initialised;
    int32_t phase; /* how many have completed */
    int64_t arrivals, pending_arrivals, pending_bytes;
    int32_t *arriving, *completed; /* knowledge */
    tw_sim_access last_load;
    tw_thread_list waiting;
} tw_mbarrier;

typedef struct {
    tw_thread_list waiting;
    int64_t arrived, expected;
    uint32_t site;     /* of the latest arrival */
    int32_t *released; /* the knowledge of those that arrived and went on */
} tw_barrier;

typedef struct tw_cuda_block {
    tw_sim_memory shared;
    tw_barrier barriers[TW_BARRIER_COUNT];
    int living; /* threads */
} tw_cuda_block;

typedef struct tw_gpu {
    tw_launch *launch;
    int thread_count, block_count, block_stride; /* of the cluster; the last in threads */
    tw_cuda_thread *threads;
    uint32_t block; /* the cluster's number */
    tw_cuda_block blocks[TW_MAX_CLUSTER];
    tw_thread_list ready, in_cluster_barrier, in_grid_barrier;

    /* Those who have come to an instruction of a whole warp or warp group, and how many have not exited. */
    tw_thread_list warps[TW_MAX_THREADS / TW_WARP], warp_groups[TW_MAX_THREADS / TW_WARP_GROUP];
    int living[TW_MAX_THREADS / TW_WARP];
    int event_count;
    tw_mbarrier events[TW_MAX_EVENTS];

    int first_agents[TW_CUDA_QUEUE_COUNT], first_event_agent;
    int32_t *scratch; /* knowledge */

    TW_LIST(struct tw_release *) releases, unheard;
    TW_LIST(struct tw_news *) news; /* by block */
} tw_gpu;

/* An ordinary access by a thread's current operation. */
tw_sim_touch tw_thread_touch(const tw_cuda_thread *thread, tw_access_kind kind);
/* An access by the group that the thread has yet to commit. */
tw_sim_touch tw_queued_touch(const tw_cuda_thread *thread, tw_cuda_queue queue, tw_access_kind kind);
/* Checks an access to shared memory, and returns its bytes. */
uint8_t *tw_touch_shared(tw_gpu *gpu, tw_cuda_block *block, int64_t address, int64_t bytes, int64_t alignment,
                         const tw_sim_touch *touch);
/* The mbarrier of `block` that lies where `address` does in the thread's own. */
tw_mbarrier *tw_find_mbarrier(tw_cuda_thread *thread, tw_cuda_block *block, int64_t address);
void tw_advance_mbarrier(tw_gpu *gpu, tw_mbarrier *event);

/* cuda_locks.c */
void tw_release_at(tw_cuda_thread *thread);
void tw_acquire_at(tw_cuda_thread *thread);
bool tw_has_heard_of(const tw_launch *launch, const tw_sim_access *earlier, const tw_sim_touch *touch);

/* cuda_tiles.c. The instructions of a whole warp or warp group take its first thread. */
void tw_check_tensor_map(tw_launch *launch, int argument);
void tw_bulk_copy(tw_cuda_thread *thread);
void tw_move_matrices(tw_cuda_thread *lanes);
void tw_mma(tw_cuda_thread *lanes);
void tw_wgmma(tw_cuda_thread *threads);
void tw_begin_wgmma(tw_cuda_thread *thread);
void tw_touch_registers(tw_cuda_thread *thread, int64_t address, int64_t bytes, tw_access_kind kind);

#endif
