/* A libcuda that runs nothing and records what it is asked. It is built against NVIDIA's own cuda.h, so a prototype or
 * a constant that the driver restates wrongly shows here. Its GPUs are sm_90, sm_86, sm_75 and sm_120. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for memmem
#include "libcuda.h"

#include <cuda.h>
#include <elf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int capabilities[] = {90, 86, 75, 120};
static char contexts[4], calls[8192];
static _Thread_local CUcontext stack[4];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;
stand_in_state stand_in;

__attribute__((format(printf, 1, 2))) static CUresult record(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(calls + strlen(calls), sizeof calls - strlen(calls), format, values);
    va_end(values);
    return CUDA_SUCCESS;
}

const char *stand_in_take_calls(void) {
    static char taken[sizeof calls];
    memcpy(taken, calls, sizeof calls);
    calls[0] = '\0';
    return taken;
}

int stand_in_current_device(void) { return stack[depth] ? (int)((char *)stack[depth] - contexts) : -1; }
void stand_in_set_device(int device) { stack[depth] = device < 0 ? NULL : (CUcontext)&contexts[device]; }

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = error ? "refused" : "", CUDA_SUCCESS; }
/* NVRTC asks for one, to cache what it compiles. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    return (void)id, *table = NULL, CUDA_ERROR_NOT_FOUND;
}
CUresult cuDeviceGetCount(int *count) { return *count = 4, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = capabilities[device] / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = capabilities[device] % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = 4096, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    return snprintf(name, (size_t)length, "Stand-in %d", device), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)&contexts[device];
    return record("retain %d\n", device);
}

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = stack[depth], CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return stack[++depth] = context, record("push\n"); }
CUresult cuCtxPopCurrent(CUcontext *context) { return *context = stack[depth--], record("pop\n"); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}

/* A cubin names its architecture in a note, and its functions in a string table; both precede the section headers. */
static const char *find_in(const void *image, const char *text, size_t length) {
    return memmem(image, ((const Elf64_Ehdr *)image)->e_shoff, text, length);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    const char *arch = memcmp(image, ELFMAG, SELFMAG) == 0 ? find_in(image, "-arch sm_", 9) : NULL;
    if (!arch || capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_IMAGE;
    *module = (CUmodule)image;
    return record("load %.*s on %d\n", (int)strcspn(arch + 6, " "), arch + 6, stand_in_current_device());
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)stack[depth];
    return find_in(module, name, strlen(name) + 1) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (!function || attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    return record("allow %d\n", value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    *blocks = threads > 1024 ? 0 : shared > 100000 ? 1 : 2;
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config) {
    *clusters = 4;
    return !function || config->numAttrs || config->hStream
               ? CUDA_ERROR_INVALID_VALUE
               : record("clusters of %ux%ux%u, each %ux%ux%u with %u\n", config->gridDimX, config->gridDimY,
                        config->gridDimZ, config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes);
}

/* Refuses what cuda.h says that the real one refuses. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType dtype, cuuint32_t rank, void *data,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    static const unsigned spans[] = {
        [CU_TENSOR_MAP_SWIZZLE_32B] = 32, [CU_TENSOR_MAP_SWIZZLE_64B] = 64, [CU_TENSOR_MAP_SWIZZLE_128B] = 128};
    static const struct {
        const char *name;
        unsigned bytes;
    } types[] = {[CU_TENSOR_MAP_DATA_TYPE_UINT8] = {"u8", 1},    [CU_TENSOR_MAP_DATA_TYPE_UINT16] = {"u16", 2},
                 [CU_TENSOR_MAP_DATA_TYPE_UINT32] = {"u32", 4},  [CU_TENSOR_MAP_DATA_TYPE_INT32] = {"i32", 4},
                 [CU_TENSOR_MAP_DATA_TYPE_UINT64] = {"u64", 8},  [CU_TENSOR_MAP_DATA_TYPE_INT64] = {"i64", 8},
                 [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = {"f16", 2}, [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = {"f32", 4},
                 [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = {"f64", 8}, [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = {"bf16", 2}};
    unsigned row = box[0] * types[dtype].bytes;
    if (!stack[depth] || (uintptr_t)map % 64 || (uintptr_t)data % 16 || rank < 1 || rank > 5 || row % 16 ||
        (swizzle && row > spans[swizzle]) || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
        return CUDA_ERROR_INVALID_VALUE;
    record("encode %s swizzle %u", types[dtype].name, spans[swizzle]);
    for (unsigned i = 0; i < rank; i++) {
        if (!shape[i] || !box[i] || box[i] > 256 || steps[i] != 1 || (i && strides[i - 1] % 16))
            return CUDA_ERROR_INVALID_VALUE;
        record(", %u of %lu step %lu", box[i], shape[i], i ? strides[i - 1] : types[dtype].bytes);
    }
    map->opaque[0] = (uintptr_t)data;
    return record("\n");
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    if (stand_in.refuses_launches || function != (CUfunction)stack[depth] || extra ||
        capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
        return CUDA_ERROR_INVALID_VALUE;
    for (int i = 0; i < stand_in.argument_count; i++)
        memcpy(&stand_in.arguments[i], arguments[i], sizeof(uint64_t));
    stand_in.stream = stream;
    return record("launch %ux%ux%u of %ux%ux%u with %u on %d\n", grid_x, grid_y, grid_z, block_x, block_y, block_z,
                  shared, stand_in_current_device());
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void **arguments) {
    record("cooperative ");
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, arguments, NULL);
}

/* An event holds how much had been recorded before it, and each byte of that takes a millisecond. */
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof(size_t)), (CUresult)flags; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return *(size_t *)event = strlen(calls), stream != NULL; }
CUresult cuEventSynchronize(CUevent event) { return event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }
CUresult cuEventDestroy(CUevent event) { return free(event), CUDA_SUCCESS; }
#undef cuEventElapsedTime /* drivers keep the first version, and those before 12.8 have no other */
__typeof__(cuEventElapsedTime_v2) cuEventElapsedTime;
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return *milliseconds = (float)(*(size_t *)end - *(size_t *)start), CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
    return !address || stream ? CUDA_ERROR_INVALID_VALUE : record("set %zu bytes to %u\n", 4 * count, value);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    *address = 0x1000;
    return record("take %zu in %p\n", bytes, (void *)stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return record("return %#llx in %p\n", address, (void *)stream);
}

// NOLINTBEGIN(performance-no-int-to-ptr)
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    if (!bytes || bytes > 1 << 20)
        return bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    *address = (uintptr_t)malloc(bytes);
    return record("allocate on %d\n", stand_in_current_device());
}

CUresult cuMemFree(CUdeviceptr address) {
    free((void *)address);
    return record("free on %d\n", stand_in_current_device());
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    memcpy((void *)to, (void *)from, bytes);
    return stack[depth] ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
// NOLINTEND(performance-no-int-to-ptr)
