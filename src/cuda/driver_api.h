/* The part of the CUDA driver API that we use, restated from cuda.h so that building needs no toolkit. */
#ifndef TW_CUDA_DRIVER_API_H
#define TW_CUDA_DRIVER_API_H

#include "cuda/driver.h"

/* CUlaunchConfig. */
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
} tw_cuda_launch_config;

/* Each returns a CUresult. The names are the library's symbols, version suffixes included. */
#define TW_CUDA_FUNCTIONS(X)                                                                                           \
    X(cuInit, (unsigned flags))                                                                                        \
    X(cuDriverGetVersion, (int *version))                                                                              \
    X(cuGetErrorString, (int error, const char **text))                                                                \
    X(cuDeviceGetCount, (int *count))                                                                                  \
    X(cuDeviceGet, (int *device, int ordinal))                                                                         \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                                                   \
    X(cuDeviceGetName, (char *name, int length, int device))                                                           \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                                          \
    X(cuCtxGetCurrent, (void **context))                                                                               \
    X(cuCtxPushCurrent_v2, (void *context))                                                                            \
    X(cuCtxPopCurrent_v2, (void **context))                                                                            \
    X(cuThreadExchangeStreamCaptureMode, (int *mode))                                                                  \
    X(cuModuleLoadData, (void **module, const void *image))                                                            \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                                          \
    X(cuFuncSetAttribute, (void *function, int attribute, int value))                                                  \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks, void *function, int threads, size_t shared_bytes))    \
    X(cuOccupancyMaxActiveClusters, (int *clusters, void *function, const tw_cuda_launch_config *config))              \
    X(cuTensorMapEncodeTiled,                                                                                          \
      (void *map, int dtype, uint32_t rank, void *data, const uint64_t *shape, const uint64_t *strides,                \
       const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int l2_promotion, int fill))           \
    X(cuLaunchKernel,                                                                                                  \
      (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,          \
       unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, void **extra))                         \
    X(cuLaunchCooperativeKernel,                                                                                       \
      (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,          \
       unsigned block_z, unsigned shared_bytes, void *stream, void **arguments))                                       \
    X(cuEventCreate, (void **event, unsigned flags))                                                                   \
    X(cuEventRecord, (void *event, void *stream))                                                                      \
    X(cuEventSynchronize, (void *event))                                                                               \
    X(cuEventElapsedTime, (float *milliseconds, void *start, void *end))                                               \
    X(cuEventDestroy_v2, (void *event))                                                                                \
    X(cuMemsetD32Async, (uint64_t address, unsigned value, size_t count, void *stream))                                \
    X(cuMemAlloc_v2, (uint64_t * address, size_t bytes))                                                               \
    X(cuMemAllocAsync, (uint64_t * address, size_t bytes, void *stream))                                               \
    X(cuMemFreeAsync, (uint64_t address, void *stream))                                                                \
    X(cuMemFree_v2, (uint64_t address))                                                                                \
    X(cuMemcpy, (uint64_t to, uint64_t from, size_t bytes))

typedef struct {
#define TW_DECLARE(name, parameters) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    TW_CUDA_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
} tw_cuda_api;

enum {
    TW_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    TW_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
    TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    TW_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    TW_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    TW_CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
    TW_CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    TW_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0
};

typedef struct {
    const tw_cuda_api *api;
    void *context; /* the primary one, which frameworks use too */
    tw_gpu_model model;
    int multiprocessors, l2_bytes;
} tw_gpu;

/* Lives as long as the process. */
const tw_gpu *tw_find_gpu(int device, tw_diagnostic *error);

/* False, with the driver's reason, unless `result` is success. */
bool tw_cuda_check(const tw_cuda_api *api, int result, const char *function, tw_diagnostic *error);
#define TW_CUDA(api, error, function, ...) tw_cuda_check(api, (api)->function(__VA_ARGS__), #function, error)

/* Makes the GPU's context current until tw_leave_gpu, which takes what was stored in `was_pushed`. */
bool tw_enter_gpu(const tw_gpu *gpu, bool *was_pushed, tw_diagnostic *error);
void tw_leave_gpu(const tw_gpu *gpu, bool was_pushed);

#endif
