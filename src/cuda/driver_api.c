/* Opens the driver, once for the process, and each GPU when it is first used. */
#include "cuda/driver_api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_GPUS = 64 };

static struct {
    pthread_once_t once;
    tw_cuda_api api;
    int version, gpu_count;
    tw_diagnostic failure; /* why there are no GPUs */
    pthread_mutex_t lock;
    tw_gpu gpus[MAX_GPUS];
    atomic_bool is_ready[MAX_GPUS];
} driver = {.once = PTHREAD_ONCE_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};

bool tw_cuda_check(const tw_cuda_api *api, int result, const char *function, tw_diagnostic *error) {
    const char *reason = NULL;
    if (result == 0)
        return true;
    api->cuGetErrorString(result, &reason);
    return tw_diagnose(error, TW_ERROR_LAUNCH, (tw_position){0}, "the CUDA driver's %s failed: %s (error %d)", function,
                       reason ? reason : "unknown error", result);
}

static bool find_functions(void *library) {
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define ROW(name, parameters) {#name, offsetof(tw_cuda_api, name)},
        TW_CUDA_FUNCTIONS(ROW)
#undef ROW
    };
    for (int i = 0; i < TW_COUNT(functions); i++)
        if (!(*(void **)((char *)&driver.api + functions[i].offset) = dlsym(library, functions[i].name)))
            return tw_diagnose(&driver.failure, TW_ERROR_ENVIRONMENT, (tw_position){0},
                               "the NVIDIA driver has no %s\tinstall a driver for CUDA 12 or later", functions[i].name);
    return true;
}

static void open_driver(void) {
    const tw_cuda_api *api = &driver.api;
    tw_diagnostic *failure = &driver.failure;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    int count = 0;
    if (!library)
        tw_diagnose(failure, TW_ERROR_ENVIRONMENT, (tw_position){0},
                    "the NVIDIA driver cannot be opened: %s\tinstall it, or pass host tensors to use the simulator",
                    dlerror());
    else if (find_functions(library) && TW_CUDA(api, failure, cuInit, 0) &&
             TW_CUDA(api, failure, cuDriverGetVersion, &driver.version) &&
             TW_CUDA(api, failure, cuDeviceGetCount, &count))
        driver.gpu_count = count < MAX_GPUS ? count : MAX_GPUS;
    failure->kind = TW_ERROR_ENVIRONMENT;
}

int tw_gpu_count(void) {
    pthread_once(&driver.once, open_driver);
    return driver.gpu_count;
}

static bool exists(int device, tw_diagnostic *error) {
    if (device >= 0 && device < tw_gpu_count())
        return true;
    if (*driver.failure.cause)
        *error = driver.failure;
    else
        tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0}, "there is no device cuda:%d; the driver sees %d",
                    device, tw_gpu_count());
    return false;
}

static bool ask(int *value, int attribute, int device, tw_diagnostic *error) {
    return TW_CUDA(&driver.api, error, cuDeviceGetAttribute, value, attribute, device);
}

bool tw_gpu_describe(int device, tw_gpu_model *model, tw_diagnostic *error) {
    int handle = 0, major = 0, minor = 0;
    bool succeeded = exists(device, error) && TW_CUDA(&driver.api, error, cuDeviceGet, &handle, device) &&
                     ask(&major, TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle, error) &&
                     ask(&minor, TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle, error) &&
                     TW_CUDA(&driver.api, error, cuDeviceGetName, model->name, sizeof model->name, handle);
    model->capability = 10 * major + minor;
    model->driver_version = driver.version;
    return succeeded;
}

static bool open_gpu(int device, tw_gpu *gpu, tw_diagnostic *error) {
    const tw_cuda_api *api = gpu->api = &driver.api;
    int handle = 0;
    return tw_gpu_describe(device, &gpu->model, error) && TW_CUDA(api, error, cuDeviceGet, &handle, device) &&
           ask(&gpu->multiprocessors, TW_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle, error) &&
           ask(&gpu->l2_bytes, TW_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, handle, error) &&
           TW_CUDA(api, error, cuDevicePrimaryCtxRetain, &gpu->context, handle);
}

const tw_gpu *tw_find_gpu(int device, tw_diagnostic *error) {
    if (!exists(device, error))
        return NULL;
    if (!driver.is_ready[device]) {
        pthread_mutex_lock(&driver.lock);
        if (!driver.is_ready[device])
            driver.is_ready[device] = open_gpu(device, &driver.gpus[device], error);
        bool is_ready = driver.is_ready[device];
        pthread_mutex_unlock(&driver.lock);
        if (!is_ready)
            return NULL;
    }
    return &driver.gpus[device];
}

bool tw_enter_gpu(const tw_gpu *gpu, bool *was_pushed, tw_diagnostic *error) {
    void *current = NULL;
    if (!TW_CUDA(gpu->api, error, cuCtxGetCurrent, &current))
        return false;
    *was_pushed = current != gpu->context;
    return !*was_pushed || TW_CUDA(gpu->api, error, cuCtxPushCurrent_v2, gpu->context);
}

void tw_leave_gpu(const tw_gpu *gpu, bool was_pushed) {
    void *popped = NULL;
    if (was_pushed)
        gpu->api->cuCtxPopCurrent_v2(&popped);
}

/* ---- Memory ---- */

void *tw_gpu_allocate(int device, size_t bytes, tw_diagnostic *error) {
    const tw_gpu *gpu = tw_find_gpu(device, error);
    bool was_pushed = false;
    union {
        uint64_t address;
        void *pointer;
    } memory = {0};
    if (!gpu || !tw_enter_gpu(gpu, &was_pushed, error))
        return NULL;
    bool succeeded = TW_CUDA(gpu->api, error, cuMemAlloc_v2, &memory.address, bytes ? bytes : 1);
    tw_leave_gpu(gpu, was_pushed);
    return succeeded ? memory.pointer : NULL;
}

bool tw_gpu_copy(int device, void *to, const void *from, size_t bytes, tw_diagnostic *error) {
    const tw_gpu *gpu = tw_find_gpu(device, error);
    bool was_pushed = false;
    if (!gpu || !tw_enter_gpu(gpu, &was_pushed, error))
        return false;
    bool succeeded = !bytes || TW_CUDA(gpu->api, error, cuMemcpy, (uintptr_t)to, (uintptr_t)from, bytes);
    tw_leave_gpu(gpu, was_pushed);
    return succeeded;
}

void tw_gpu_free(int device, void *memory) {
    tw_diagnostic ignored;
    const tw_gpu *gpu = memory ? tw_find_gpu(device, &ignored) : NULL;
    bool was_pushed = false;
    if (!gpu || !tw_enter_gpu(gpu, &was_pushed, &ignored))
        return;
    gpu->api->cuMemFree_v2((uintptr_t)memory);
    tw_leave_gpu(gpu, was_pushed);
}

/* ---- Time ---- */

/* The flush also keeps the GPU busy while the host queues the step, so none of the host's time is counted. */
bool tw_gpu_time(int device, bool (*step)(void *data, bool is_timed), void *data, int count, float *milliseconds,
                 tw_diagnostic *error) {
    const tw_gpu *gpu = tw_find_gpu(device, error);
    bool was_pushed = false;
    if (!gpu || !tw_enter_gpu(gpu, &was_pushed, error))
        return false;
    const tw_cuda_api *api = gpu->api;
    size_t words = (size_t)gpu->l2_bytes;
    uint64_t flush = 0;
    void *(*events)[2] = calloc((size_t)count + 1, sizeof *events);
    bool going = events ? TW_CUDA(api, error, cuMemAlloc_v2, &flush, 4 * words)
                        : tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
    for (int i = 0; going && i < count; i++)
        going = TW_CUDA(api, error, cuEventCreate, &events[i][0], 0) &&
                TW_CUDA(api, error, cuEventCreate, &events[i][1], 0) && step(data, false) &&
                TW_CUDA(api, error, cuMemsetD32Async, flush, 0, words, NULL) &&
                TW_CUDA(api, error, cuEventRecord, events[i][0], NULL) && step(data, true) &&
                TW_CUDA(api, error, cuEventRecord, events[i][1], NULL);
    for (int i = 0; going && i < count; i++)
        going = TW_CUDA(api, error, cuEventSynchronize, events[i][1]) &&
                TW_CUDA(api, error, cuEventElapsedTime, &milliseconds[i], events[i][0], events[i][1]);
    for (int i = 0; events && i < 2 * count && events[i / 2][i % 2]; i++)
        api->cuEventDestroy_v2(events[i / 2][i % 2]);
    free((void *)events);
    if (flush)
        api->cuMemFree_v2(flush);
    tw_leave_gpu(gpu, was_pushed);
    return going;
}
