/* The operations of a CUDA thread, each with its operands. This is both C and C++. */
#ifndef TW_SIM_HOST_CUDA_ABI_HPP
#define TW_SIM_HOST_CUDA_ABI_HPP

#include "abi.hpp"

typedef enum {
    TW_CUDA_INDEX = TW_SIM_FIRST_OF_TARGET, /* a tw_cuda_index */
    TW_CUDA_SHUFFLE,                        /* bits, lane */
    TW_CUDA_ATOMIC,                         /* address, bytes, stores, bits */
    TW_CUDA_BARRIER,                        /* id, threads, whether it waits */
    TW_CUDA_CLUSTER_BARRIER,
    TW_CUDA_GRID_BARRIER,
    TW_CUDA_WARP_BARRIER,
    TW_CUDA_RELEASE, /* address */
    TW_CUDA_ACQUIRE, /* address */
    TW_CUDA_ASYNC_FENCE,
    TW_CUDA_ASYNC_COPY,     /* to, from, bytes, is_valid */
    TW_CUDA_COMMIT,         /* queue */
    TW_CUDA_AWAIT,          /* queue, pending */
    TW_CUDA_EVENT_INIT,     /* event, arrivals */
    TW_CUDA_EVENT_ARRIVE,   /* event, whether in every block of the cluster */
    TW_CUDA_EVENT_EXPECT,   /* event, bytes */
    TW_CUDA_EVENT_WAIT,     /* event, parity */
    TW_CUDA_BULK_LOAD,      /* tile, argument, event, whether to every block of the cluster, rank, coordinates */
    TW_CUDA_BULK_STORE,     /* tile, argument, 0, whether it adds, rank, coordinates */
    TW_CUDA_LOAD_MATRICES,  /* registers, row, count, transposes */
    TW_CUDA_STORE_MATRICES, /* the same */
    TW_CUDA_MMA,            /* c, a, b, a_type, b_type */
    TW_CUDA_WGMMA,          /* c, a, b, a_type, b_type, n, a_in_registers, a_is_mn, b_is_mn, keeps */
    TW_CUDA_WGMMA_BEGIN,
    TW_CUDA_OPERATION_COUNT
} tw_cuda_operation;

typedef enum {
    TW_CUDA_THREAD,
    TW_CUDA_THREADS,
    TW_CUDA_SHARED_MEMORY,
    TW_CUDA_BLOCK,                    /* x, y, z */
    TW_CUDA_GRID = TW_CUDA_BLOCK + 3, /* x, y, z */
} tw_cuda_index;

/* Work that is committed and awaited in groups. */
typedef enum { TW_CUDA_COPIES, TW_CUDA_STORES, TW_CUDA_PRODUCTS, TW_CUDA_QUEUE_COUNT } tw_cuda_queue;

#endif
