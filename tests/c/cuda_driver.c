/* The CUDA driver, with the real NVRTC and a stand-in for libcuda. */
#include "check.h"

#include "base/command.h"
#include "cuda/driver.h"
#include "stand_ins/libcuda.h"

#define CHECK_CALLS(expected)                                                                                          \
    do {                                                                                                               \
        const char *calls = stand_in_take_calls();                                                                     \
        check_at(__FILE__, __LINE__, strcmp(calls, expected) == 0, expected, calls);                                   \
    } while (0)

static const char product[] =
    KERNEL("tensor A: f16[m, 64]; tensor C: f32[m, 64]; size m\n"
           "grid b = (m + 63) // 64; threads t = 128\n"
           "alloc a: shared f16[64, 64]; alloc c: fragment f32[64, 64]\n"
           "copy a, A[b * 64 +: 64, 0 +: 64]; gemm c, a, a, true; copy C[b * 64 +: 64, 0 +: 64], c");
static const tw_options defaults;
static _Alignas(16) char memory[64];

static tw_entry_argument entries[] = {
    {TW_PASS_TENSOR_MAP, 1, {1, 128, 64}, 128}, {TW_PASS_PARAMETER, 0}, {TW_PASS_PARAMETER, 1}};

static tw_program small_program(const tw_chip *chip) {
    return (tw_program){.chip = chip,
                        .entry = "entry",
                        .source =
                            "struct __align__(64) map { char bytes[128]; };\n"
                            "extern \"C\" __global__ void entry(const __grid_constant__ map m, int n, float *x) {\n"
                            "    if constexpr (true) *x = *x / n;\n"
                            "}\n",
                        .arguments = {entries, TW_COUNT(entries)},
                        .threads = 384,
                        .shared_bytes = 200000};
}

static tw_context context;

typedef struct {
    const tw_program *program;
    const tw_gpu_model *model;
    const tw_options *options;
    tw_blob cubin;
} compilation;

static void compile(void *data) {
    compilation *c = data;
    c->cubin = tw_compile_cubin(&context, c->program, c->model, c->options);
}

static tw_blob cubin_of(const tw_program *program, const tw_gpu_model *model, const tw_options *options) {
    compilation c = {program, model, options};
    if (!tw_try(&context, compile, &c))
        last_error = context.error;
    return c.cubin;
}

static tw_cuda_module *load(const tw_program *program, int device) {
    tw_blob cubin = cubin_of(program, tw_cuda_model(device, &last_error), &defaults);
    return cubin.bytes ? tw_cuda_load(program, cubin, device, &last_error) : NULL;
}

static const tw_chip *chip_of(int device) {
    const tw_gpu_model *model = tw_cuda_model(device, &last_error);
    return model ? tw_cuda_chip(model, &last_error) : NULL;
}

static int64_t builds(void) {
    int64_t found, built;
    tw_cache_statistics(&found, &built);
    return built;
}

static void test_chips(void) {
    tw_gpu_model model;
    CHECK(tw_gpu_count() == 4 && tw_gpu_describe(3, &model, &last_error));
    CHECK(model.capability == 120 && strcmp(model.name, "Stand-in 3") == 0);
    CHECK_CALLS("");
    CHECK(chip_of(0) == &tw_chip_sm90 && chip_of(1) == &tw_chip_sm86);
    CHECK(chip_of(3) == &tw_chip_sm86 && chip_of(0) == &tw_chip_sm90);
    CHECK_FAILS(chip_of(2), "has compute capability 7.5");
    CHECK_FAILS(chip_of(4), "there is no device cuda:4");
    CHECK_CALLS("retain 0\nretain 1\nretain 3\nretain 2\n");
}

static void test_launches(void) {
    tw_program program = small_program(&tw_chip_sm90);
    program.is_persistent = true;
    tw_cuda_module *module = load(&program, 0);
    if (!CHECK(module))
        return;
    CHECK_CALLS("push\nload sm_90a on 0\nallow 200000\npop\n");

    tw_argument arguments[] = {INTEGER(-3), TENSOR(memory, TW_BF16, 1, 300, 72)};
    arguments[1].tensor.strides[0] = 1;
    stand_in.argument_count = 3;
    stand_in_set_device(1);
    CHECK(tw_cuda_launch(module, (int64_t[]){1000, 1, 1}, arguments, &program, &last_error));
    CHECK_CALLS("push\nencode bf16 swizzle 128, 64 of 72 step 2, 128 of 300 step 144, 1 of 1 step 16\n"
                "launch 10x1x1 of 384x1x1 with 200000 on 0\npop\n");
    CHECK(stand_in.arguments[0] == (uintptr_t)memory && (int32_t)stand_in.arguments[1] == -3);
    CHECK(stand_in.arguments[2] == (uintptr_t)memory && stand_in.stream == &program && stand_in_current_device() == 1);

    stand_in_set_device(0);
    CHECK(tw_cuda_launch(module, (int64_t[]){7, 1, 1}, arguments, NULL, &last_error));
    CHECK_CALLS("launch 7x1x1 of 384x1x1 with 200000 on 0\n");
    arguments[1].tensor.data = memory + 16;
    CHECK(tw_cuda_launch(module, (int64_t[]){7, 1, 1}, arguments, NULL, &last_error));
    CHECK(stand_in.arguments[0] == (uintptr_t)memory + 16);
    arguments[1].tensor.shape[1] = 299;
    CHECK(tw_cuda_launch(module, (int64_t[]){7, 1, 1}, arguments, NULL, &last_error));
    CHECK_HAS(stand_in_take_calls(), "128 of 299");

    program.is_persistent = false;
    CHECK(tw_cuda_launch(module, (int64_t[]){INT32_MAX, 65535, 2}, arguments, NULL, &last_error));
    CHECK_CALLS("launch 2147483647x65535x2 of 384x1x1 with 200000 on 0\n");
    CHECK_FAILS(tw_cuda_launch(module, (int64_t[]){1, 65536, 1}, arguments, NULL, &last_error), "more than a GPU can");

    stand_in_set_device(-1);
    stand_in.refuses_launches = true;
    CHECK_FAILS(tw_cuda_launch(module, (int64_t[]){1, 1, 1}, arguments, NULL, &last_error), "cuLaunchKernel failed");
    CHECK_CALLS("push\npop\n");
    stand_in = (stand_in_state){0};
    tw_cuda_free(module);
}

static void test_workspace(void) {
    tw_program program = small_program(&tw_chip_sm90);
    program.arguments.items = &(tw_entry_argument){TW_PASS_WORKSPACE};
    program.arguments.count = stand_in.argument_count = 1;
    program.is_persistent = true;
    program.workspace_bytes = 512;
    stand_in_set_device(0);
    tw_cuda_module *module = load(&program, 0);
    if (!CHECK(module))
        return;
    stand_in_take_calls();
    for (int refuses = 0; refuses < 2; stand_in.refuses_launches = ++refuses == 1) {
        CHECK(tw_cuda_launch(module, (int64_t[]){99, 1, 1}, &INTEGER(0), (void *)0xa, &last_error) == !refuses);
        CHECK_CALLS(refuses ? "take 5120 in 0xa\nreturn 0x1000 in 0xa\n"
                            : "take 5120 in 0xa\nlaunch 10x1x1 of 384x1x1 with 200000 on 0\nreturn 0x1000 in 0xa\n");
    }
    CHECK(stand_in.arguments[0] == 0x1000);
    stand_in = (stand_in_state){0};
    stand_in_set_device(-1);
    tw_cuda_free(module);
}

static void test_clusters_and_grid_barriers(void) {
    tw_program program = small_program(&tw_chip_sm90);
    program.arguments.count = 0;
    program.is_persistent = true;
    program.cluster_blocks = 2;
    stand_in_set_device(0);
    tw_cuda_module *module = load(&program, 0);
    if (!CHECK(module))
        return;
    CHECK_HAS(stand_in_take_calls(), "clusters of 2x1x1, each 384x1x1 with 200000");
    CHECK(tw_cuda_launch(module, (int64_t[]){100, 1, 1}, NULL, NULL, &last_error));
    CHECK_CALLS("launch 8x1x1 of 384x1x1 with 200000 on 0\n");
    program.is_persistent = false;
    program.is_cooperative = true;
    CHECK(tw_cuda_launch(module, (int64_t[]){4, 2, 1}, NULL, NULL, &last_error));
    CHECK_FAILS(tw_cuda_launch(module, (int64_t[]){4, 3, 1}, NULL, NULL, &last_error), "12 blocks, and only 8");
    CHECK_CALLS("cooperative launch 4x2x1 of 384x1x1 with 200000 on 0\n");
    stand_in_set_device(-1);
    tw_cuda_free(module);
}

/* From text to the driver. The stand-in refuses any tensor map that cuda.h rules out. */
static void test_whole_path(void) {
    tw_kernel *kernel = create((tw_options){TW_TARGET_CUDA, "sm_80"}, product);
    static _Alignas(16) char tensors[2][100 * 64 * 4];
    tw_argument a = TENSOR(tensors[0], TW_F16, 100, 64), c = TENSOR(tensors[1], TW_F32, 100, 64);
    a.tensor.device.kind = c.tensor.device.kind = TW_DEVICE_CUDA;
    CHECK(LAUNCH(kernel, a, c));
    const char *first = stand_in_take_calls();
    CHECK_HAS(first, "load sm_90a on 0");
    CHECK_HAS(first, "encode f16 swizzle 128, 64 of 64 step 2, 64 of 100 step 128");
    CHECK(LAUNCH(kernel, a, c) && strncmp(stand_in_take_calls(), "push\nlaunch 2x1x1", 17) == 0);
    a.tensor.data = tensors[0] + 2;
    CHECK(LAUNCH(kernel, a, c) && !strstr(stand_in_take_calls(), "encode f16"));
    tw_kernel_destroy(kernel);
}

static void test_loading(void) {
    tw_program program = small_program(&tw_chip_sm86);
    program.threads = 2048;
    CHECK_FAILS(load(&program, 3), "does not fit this GPU");
    CHECK_HAS(stand_in_take_calls(), "load sm_120 on 3");

    CHECK(cubin_of(&program, NULL, &(tw_options){.fast_math = true}).size < cubin_of(&program, NULL, &defaults).size);
    if (!cubin_of(&program, &(tw_gpu_model){86, 12040}, &defaults).bytes)
        CHECK_HAS(last_error.remedy, "pip install nvidia-cuda-nvrtc-cu12");

    program.source = "int broken = missing;";
    CHECK_FAILS(load(&program, 1), "\"missing\" is undefined");
    CHECK(last_error.kind == TW_ERROR_INTERNAL);
}

static void test_what_is_cached(const char *folder) {
    tw_program program = small_program(&tw_chip_sm80);
    int64_t before = builds();
    CHECK(cubin_of(&program, NULL, &defaults).size == cubin_of(&program, NULL, &defaults).size &&
          builds() == before + 1);
    cubin_of(&program, NULL, &(tw_options){.compile_flags = "-DUNUSED"});
    CHECK(builds() == before + 2);

    const char *header = tw_format(&context, "%s/mine.h", folder);
    tw_options options = {.compile_flags = tw_format(&context, "-DUNUSED\n-I%s", folder)};
    program.source = "# include \"mine.h\"\n";
    tw_write_file(&context, header, "");
    CHECK(cubin_of(&program, NULL, &options).bytes);
    tw_write_file(&context, header, "#error it has changed\n");
    CHECK_FAILS(cubin_of(&program, NULL, &options).bytes, "it has changed");
    CHECK(last_error.kind == TW_ERROR_KERNEL);
}

/* No launch on a GPU that it was saved for may need NVRTC, whatever its arguments. */
static void check_saved(tw_blob saved) {
    tw_kernel *kernel = tw_kernel_open(saved.bytes, saved.size, NULL, &last_error);
    if (!CHECK(kernel))
        return;
    static _Alignas(16) char tensors[2][100 * 64 * 4];
    tw_argument a = TENSOR(tensors[0], TW_F16, 100, 64), c = TENSOR(tensors[1], TW_F32, 100, 64);
    a.tensor.device.kind = c.tensor.device.kind = TW_DEVICE_CUDA;
    int64_t found[2], built[2];
    tw_cache_statistics(&found[0], &built[0]);
    stand_in_take_calls();
    CHECK(LAUNCH(kernel, a, c));
    const char *calls = stand_in_take_calls();
    CHECK_HAS(calls, "encode f16 swizzle 128, 64 of 64 step 2, 64 of 100 step 128");
    CHECK_HAS(calls, "launch 2x1x1");
    a.tensor.data = tensors[1] + 2;
    CHECK(LAUNCH(kernel, a, c) && !strstr(stand_in_take_calls(), "encode"));
    a.tensor.device.index = c.tensor.device.index = 1;
    CHECK(LAUNCH(kernel, a, c));
    CHECK_HAS(stand_in_take_calls(), "load sm_86 on 1");
    tw_cache_statistics(&found[1], &built[1]);
    CHECK(found[1] == found[0] && built[1] == built[0]);
    a.tensor.device.index = c.tensor.device.index = 3;
    CHECK(LAUNCH(kernel, a, c));
    CHECK_HAS(stand_in_take_calls(), "load sm_120 on 3");
    tw_kernel_destroy(kernel);
}

static void test_saved_kernels(void) {
    tw_kernel *kernel = create((tw_options){TW_TARGET_CUDA}, product);
    tw_save_options options = {(tw_gpu_model[]){{86}, {90}}, 2, .covers_all = true};
    size_t size = 0;
    char *saved = tw_kernel_save(kernel, &options, &size, &last_error);
    if (CHECK(saved))
        check_saved((tw_blob){saved, size});
    free(saved);
    tw_kernel_destroy(kernel);
    /* The same kernel as each earlier format has it, with no source, and just enough of a cubin for the stand-in. */
    check_saved(tw_read_blob(&context, "saved/format-1"));
}

static bool record_step(void *data, bool is_timed) {
    int *left = data;
    if (is_timed)
        tw_gpu_free(0, tw_gpu_allocate(0, 1, &last_error));
    return --*left;
}

static void test_timing(void) {
    float times[2] = {0};
    stand_in_take_calls();
    CHECK(tw_gpu_time(0, record_step, &(int){5}, 2, times, &last_error));
    CHECK(times[0] == sizeof "allocate on 0\nfree on 0\n" - 1 && times[1] == times[0]);
    CHECK_HAS(stand_in_take_calls(), "set 16384 bytes to 0\nallocate on 0\nfree on 0\nset 16384");
    CHECK(!tw_gpu_time(0, record_step, &(int){3}, 2, times, &last_error) && stand_in_current_device() == -1);
}

static void test_memory(void) {
    int in[] = {1, 2, 3}, out[3] = {0};
    void *device = tw_gpu_allocate(1, sizeof in, &last_error), *empty = tw_gpu_allocate(1, 0, &last_error);
    CHECK(tw_gpu_copy(1, device, in, sizeof in, &last_error) && tw_gpu_copy(1, out, device, sizeof in, &last_error));
    CHECK_ARRAY(out, 1, 2, 3);
    CHECK(empty);
    tw_gpu_free(1, device);
    tw_gpu_free(1, empty);
    CHECK_HAS(stand_in_take_calls(), "push\nfree on 1\npop\n");
    CHECK_FAILS(tw_gpu_allocate(1, 1 << 30, &last_error), "cuMemAlloc_v2 failed");
    CHECK(stand_in_current_device() == -1);
}

int main(void) {
    const char *folder = tw_make_folder(&context);
    setenv("TILEWRIGHT_CACHE_DIR", folder, true);
    test_chips();
    test_launches();
    test_workspace();
    test_clusters_and_grid_barriers();
    test_whole_path();
    test_saved_kernels();
    test_what_is_cached(folder);
    test_timing();
    test_loading();
    test_memory();
    tw_remove_folder(folder);
    tw_context_free(&context);
    return failures != 0;
}
