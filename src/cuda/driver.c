/* Loads a program on one GPU, and launches it. A launch only encodes descriptors and queues work: it never waits,
 * so it can be captured in a CUDA graph. A workspace is allocated and freed in stream order, so no two launches share
 * one, and a graph owns its own. */
#include "base/integer.h"
#include "cuda/driver_api.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* One argument of the entry function. */
typedef struct {
    _Alignas(128) uint64_t value[16]; /* large enough for a tensor map, */
    tw_tensor described;              /* which is encoded again only when this changes */
} slot;

struct tw_cuda_module {
    const tw_program *program;
    const tw_gpu *gpu;
    void *function;
    int64_t resident_blocks;
    pthread_mutex_t lock; /* guards the slots */
    void **pointers;      /* to each slot's value */
    slot slots[];
};

const tw_gpu_model *tw_cuda_model(int device, tw_diagnostic *error) {
    const tw_gpu *gpu = tw_find_gpu(device, error);
    return gpu ? &gpu->model : NULL;
}

const tw_chip *tw_cuda_chip(const tw_gpu_model *model, tw_diagnostic *error) {
    int capability = model->capability;
    /* Later GPUs have no wgmma, and some have no more shared memory than sm_86. */
    if (capability >= 80)
        return capability == 90 ? &tw_chip_sm90 : capability == 80 ? &tw_chip_sm80 : &tw_chip_sm86;
    tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0},
                "the GPU has compute capability %d.%d, and 8.0 is the least that is supported\t"
                "pass host tensors to use the simulator",
                capability / 10, capability % 10);
    return NULL;
}

/* ---- Loading ---- */

/* A cluster lies within one group of multiprocessors, so some of those may stay idle. */
static bool count_resident_blocks(tw_cuda_module *module, tw_diagnostic *error) {
    const tw_cuda_api *api = module->gpu->api;
    const tw_program *program = module->program;
    int count = 0, cluster = program->cluster_blocks;
    tw_cuda_launch_config config = {
        {(unsigned)cluster, 1, 1}, {(unsigned)program->threads, 1, 1}, (unsigned)program->shared_bytes};
    bool succeeded = cluster > 1 ? TW_CUDA(api, error, cuOccupancyMaxActiveClusters, &count, module->function, &config)
                                 : TW_CUDA(api, error, cuOccupancyMaxActiveBlocksPerMultiprocessor, &count,
                                           module->function, program->threads, (size_t)program->shared_bytes);
    module->resident_blocks = (int64_t)count * (cluster > 1 ? cluster : module->gpu->multiprocessors);
    return succeeded;
}

static bool load_function(tw_cuda_module *module, const void *cubin, tw_diagnostic *error) {
    const tw_cuda_api *api = module->gpu->api;
    const tw_program *program = module->program;
    void *loaded = NULL;
    if (!TW_CUDA(api, error, cuModuleLoadData, &loaded, cubin) ||
        !TW_CUDA(api, error, cuModuleGetFunction, &module->function, loaded, program->entry) ||
        !TW_CUDA(api, error, cuFuncSetAttribute, module->function, TW_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 (int)program->shared_bytes) ||
        !count_resident_blocks(module, error))
        return false;
    return module->resident_blocks > 0 ||
           tw_diagnose(error, TW_ERROR_KERNEL, (tw_position){0},
                       "a block of %s, with %d threads and %" PRId64
                       " bytes of shared memory, does not fit this GPU\tuse fewer threads or smaller tiles",
                       program->entry, program->threads, program->shared_bytes);
}

static bool load_cubin(tw_cuda_module *module, const void *cubin, tw_diagnostic *error) {
    const tw_gpu *gpu = module->gpu;
    bool was_pushed = false;
    if (!tw_enter_gpu(gpu, &was_pushed, error))
        return false;
    /* The first launch may come while a graph is being captured, which loading must not invalidate. */
    int mode = TW_CU_STREAM_CAPTURE_MODE_RELAXED;
    gpu->api->cuThreadExchangeStreamCaptureMode(&mode);
    bool succeeded = load_function(module, cubin, error);
    gpu->api->cuThreadExchangeStreamCaptureMode(&mode);
    tw_leave_gpu(gpu, was_pushed);
    return succeeded;
}

static tw_cuda_module *new_module(const tw_program *program, const tw_gpu *gpu, tw_diagnostic *error) {
    size_t count = (size_t)program->arguments.count;
    size_t bytes =
        (size_t)tw_round_up((int64_t)(sizeof(tw_cuda_module) + count * (sizeof(slot) + sizeof(void *))), 128);
    tw_cuda_module *module = aligned_alloc(_Alignof(tw_cuda_module), bytes);
    if (!module) {
        tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
        return NULL;
    }
    memset(module, 0, bytes);
    module->program = program;
    module->gpu = gpu;
    pthread_mutex_init(&module->lock, NULL);
    module->pointers = (void **)&module->slots[count];
    for (size_t i = 0; i < count; i++)
        module->pointers[i] = module->slots[i].value;
    return module;
}

tw_cuda_module *tw_cuda_load(const tw_program *program, tw_blob cubin, int device, tw_diagnostic *error) {
    const tw_gpu *gpu = tw_find_gpu(device, error);
    tw_cuda_module *module = gpu ? new_module(program, gpu, error) : NULL;
    if (module && !load_cubin(module, cubin.bytes, error)) {
        tw_cuda_free(module);
        module = NULL;
    }
    return module;
}

/* The code stays on the GPU: a queued launch or a captured graph may still run it. */
void tw_cuda_free(tw_cuda_module *module) {
    pthread_mutex_destroy(&module->lock);
    free(module);
}

/* ---- Launching ---- */

/* CUtensorMapDataType. A copy needs only the size; zero is 8 bits. */
static const int map_types[TW_DTYPE_COUNT] = {[TW_I16] = 1, [TW_U16] = 1, [TW_U32] = 2, [TW_I32] = 3, [TW_U64] = 4,
                                              [TW_I64] = 5, [TW_F16] = 6, [TW_F32] = 7, [TW_F64] = 8, [TW_BF16] = 9};

static bool is_described(const slot *s, const tw_tensor *tensor) {
    size_t bytes = (size_t)tensor->rank * sizeof(int64_t);
    return s->described.data == tensor->data && memcmp(s->described.shape, tensor->shape, bytes) == 0 &&
           memcmp(s->described.strides, tensor->strides, bytes) == 0;
}

/* The driver counts axes from the innermost, and leaves out that one's stride. */
static bool encode_map(const tw_cuda_api *api, slot *s, const tw_entry_argument *entry, const tw_tensor *tensor,
                       tw_diagnostic *error) {
    uint64_t shape[TW_MAX_RANK], strides[TW_MAX_RANK + 1] = {0};
    uint32_t box[TW_MAX_RANK], steps[TW_MAX_RANK];
    for (int i = 0; i < tensor->rank; i++) {
        int axis = tensor->rank - 1 - i;
        int64_t stride = tensor->strides[axis] * tw_bytes(tensor->dtype);
        shape[i] = (uint64_t)tensor->shape[axis];
        /* Even a stride that is never stepped along must be a multiple of 16. */
        strides[i] = (uint64_t)(shape[i] == 1 ? tw_round_up(tw_larger(stride, 1), 16) : stride);
        box[i] = (uint32_t)entry->box[axis];
        steps[i] = 1;
    }
    int swizzle = entry->swizzle_bytes ? tw_log2(entry->swizzle_bytes / 16) : 0;
    s->described.data = NULL;
    if (!TW_CUDA(api, error, cuTensorMapEncodeTiled, s->value, map_types[tensor->dtype], (uint32_t)tensor->rank,
                 tensor->data, shape, strides + 1, box, steps, TW_CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                 TW_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, TW_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        return false;
    s->described = *tensor;
    return true;
}

static bool fill_slots(tw_cuda_module *module, const tw_argument *arguments, uint64_t workspace, tw_diagnostic *error) {
    for (int i = 0; i < module->program->arguments.count; i++) {
        const tw_entry_argument *entry = &module->program->arguments.items[i];
        const tw_argument *argument = &arguments[entry->parameter];
        slot *s = &module->slots[i];
        if (entry->kind == TW_PASS_PARAMETER)
            s->value[0] =
                argument->given == TW_GIVEN_TENSOR ? (uintptr_t)argument->tensor.data : (uint64_t)argument->integer;
        else if (entry->kind == TW_PASS_WORKSPACE)
            s->value[0] = workspace;
        else if (entry->kind != TW_PASS_TENSOR_MAP)
            return tw_diagnose(error, TW_ERROR_INTERNAL, (tw_position){0}, "a CUDA program takes an Ascend argument");
        else if (!is_described(s, &argument->tensor) &&
                 !encode_map(module->gpu->api, s, entry, &argument->tensor, error))
            return false;
    }
    return true;
}

static bool start(const tw_cuda_module *module, unsigned x, unsigned y, unsigned z, void *stream,
                  tw_diagnostic *error) {
    const tw_cuda_api *api = module->gpu->api;
    const tw_program *program = module->program;
    unsigned threads = (unsigned)program->threads, shared = (unsigned)program->shared_bytes;
    void **values = program->arguments.count ? module->pointers : NULL;
    return program->is_cooperative ? TW_CUDA(api, error, cuLaunchCooperativeKernel, module->function, x, y, z, threads,
                                             1, 1, shared, stream, values)
                                   : TW_CUDA(api, error, cuLaunchKernel, module->function, x, y, z, threads, 1, 1,
                                             shared, stream, values, NULL);
}

bool tw_cuda_launch(tw_cuda_module *module, const int64_t grid[3], const tw_argument *arguments, void *stream,
                    tw_diagnostic *error) {
    const tw_program *program = module->program;
    const tw_gpu *gpu = module->gpu;
    int64_t blocks = program->is_persistent ? tw_smaller(grid[0], module->resident_blocks) : grid[0];
    if (blocks > INT32_MAX || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX)
        return tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0},
                           "the grid of %s, %" PRId64 " x %" PRId64 " x %" PRId64 ", is more than a GPU can start",
                           program->entry, blocks, grid[1], grid[2]);
    if (program->is_cooperative && blocks * grid[1] * grid[2] > module->resident_blocks)
        return tw_diagnose(error, TW_ERROR_LAUNCH, (tw_position){0},
                           "%s has a barrier across its grid of %" PRId64 " blocks, and only %" PRId64
                           " can be on this GPU at once\tstart fewer blocks, and loop over the work",
                           program->entry, blocks * grid[1] * grid[2], module->resident_blocks);
    bool was_pushed = false;
    if (!tw_enter_gpu(gpu, &was_pushed, error))
        return false;
    uint64_t workspace = 0;
    size_t bytes = (size_t)(program->workspace_bytes * blocks);
    pthread_mutex_lock(&module->lock);
    bool succeeded = (!bytes || TW_CUDA(gpu->api, error, cuMemAllocAsync, &workspace, bytes, stream)) &&
                     fill_slots(module, arguments, workspace, error) &&
                     start(module, (unsigned)blocks, (unsigned)grid[1], (unsigned)grid[2], stream, error);
    pthread_mutex_unlock(&module->lock);
    if (workspace)
        gpu->api->cuMemFreeAsync(workspace, stream);
    tw_leave_gpu(gpu, was_pushed);
    return succeeded;
}
