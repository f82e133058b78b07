/* Opens the driver, once for the process, and each GPU when it is first used. */
#include "cuda/driver_api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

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

static bool open_gpu(int ordinal, tw_gpu *gpu, tw_diagnostic *error) {
    const tw_cuda_api *api = gpu->api = &driver.api;
    tw_gpu_model *model = &gpu->model;
    int device = 0;
    model->driver_version = driver.version;
    return TW_CUDA(api, error, cuDeviceGet, &device, ordinal) &&
           TW_CUDA(api, error, cuDeviceGetAttribute, &model->major, TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                   device) &&
           TW_CUDA(api, error, cuDeviceGetAttribute, &model->minor, TW_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                   device) &&
           TW_CUDA(api, error, cuDeviceGetAttribute, &gpu->multiprocessors, TW_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                   device) &&
           TW_CUDA(api, error, cuDevicePrimaryCtxRetain, &gpu->context, device);
}

const tw_gpu *tw_find_gpu(int device, tw_diagnostic *error) {
    if (device < 0 || device >= tw_gpu_count()) {
        if (*driver.failure.cause)
            *error = driver.failure;
        else
            tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0}, "there is no device cuda:%d; the driver sees %d",
                        device, tw_gpu_count());
        return NULL;
    }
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
