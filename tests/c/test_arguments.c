/* How a kernel describes its parameters, and checks and binds its arguments. */
#include "check.h"

#include <dlfcn.h>

static float x[64], y[64];

static tw_argument strided(tw_argument argument, int64_t row, int64_t column) {
    argument.tensor.strides[0] = row;
    argument.tensor.strides[1] = column;
    return argument;
}

static tw_argument on(tw_device_kind kind, tw_argument argument) {
    argument.tensor.device.kind = kind;
    return argument;
}

static void test_parameters(tw_kernel *kernel) {
    const tw_parameter_info *a = tw_kernel_parameter(kernel, 0), *b = tw_kernel_parameter(kernel, 1);
    CHECK(tw_kernel_parameter_count(kernel) == 4 && !tw_kernel_parameter(kernel, 4));
    CHECK(a->is_tensor && !a->is_written && a->rank == 2 && a->shape[0] == -1 && a->shape[1] == 4);
    CHECK(b->is_written && strcmp(b->name, "B") == 0 && !tw_kernel_parameter(kernel, 2)->is_tensor);

    tw_argument arguments[] = {TENSOR(x, TW_F32, 3, 4), {TW_GIVEN_NOTHING}, REAL(1), INTEGER(0)};
    const tw_tensor *output = &arguments[1].tensor;
    CHECK(tw_kernel_describe_outputs(kernel, arguments, 4, &last_error));
    CHECK(output->dtype == TW_F32 && output->rank == 2 && output->shape[0] == 4 && output->shape[1] == 3);
    CHECK(output->strides[0] == 3 && output->strides[1] == 1);
    CHECK_FAILS(tw_kernel_launch(kernel, arguments, 4, NULL, &last_error), "argument `B` of `k` is missing");
}

static void test_binding(tw_kernel *kernel) {
    for (int i = 0; i < TW_COUNT(x); i++)
        x[i] = (float)i;
    CHECK(LAUNCH(kernel, strided(TENSOR(x + 1, TW_F32, 2, 4), 10, 1), TENSOR(y, TW_F32, 4, 2), REAL(0.5), INTEGER(3)));
    CHECK(y[0] == 3.5F && y[1] == 8.5F && y[7] == 10);
    /* A stride that is never stepped along may be anything, and a float parameter takes an integer. */
    CHECK(LAUNCH(kernel, strided(TENSOR(x, TW_F32, 1, 4), -7, 1), strided(TENSOR(y, TW_F32, 4, 1), 1, 99), INTEGER(2),
                 INTEGER(0)));
    CHECK(y[3] == 6);
    CHECK(LAUNCH(kernel, TENSOR(NULL, TW_F32, 0, 4), TENSOR(NULL, TW_F32, 4, 0), REAL(1), INTEGER(0)));
    CHECK(LAUNCH(kernel, on(TW_DEVICE_PINNED, TENSOR(x, TW_F32, 2, 4)), TENSOR(y, TW_F32, 4, 2), REAL(1), INTEGER(0)));
}

static void test_refusals(tw_kernel *kernel) {
    tw_argument a = TENSOR(x, TW_F32, 2, 4), b = TENSOR(y, TW_F32, 4, 2), s = REAL(1), n = INTEGER(0);
    CHECK_FAILS(LAUNCH(kernel, a, b), "k takes 4 arguments, but was given 2");
    CHECK(last_error.kind == TW_ERROR_ARGUMENT);
    CHECK_FAILS(LAUNCH(kernel, s, b, s, n), "argument `A` of `k` must be a tensor");
    CHECK_FAILS(LAUNCH(kernel, a, b, a, n), "argument `scale` of `k` must be a scalar of type float32, not a tensor");
    CHECK_FAILS(LAUNCH(kernel, a, b, s, s), "argument `shift` of `k` must be a scalar of type int8, not a float");
    CHECK_FAILS(LAUNCH(kernel, a, b, s, INTEGER(128)), "argument `shift` of `k` is 128, which does not fit int8");
    CHECK_FAILS(LAUNCH(kernel, TENSOR(x, TW_F16, 2, 4), b, s, n),
                "`A` of `k` has dtype float16, but must have float32");
    CHECK_FAILS(LAUNCH(kernel, TENSOR(x, TW_F32, 8), b, s, n), "`A` of `k` has rank 1, but must have rank 2");
    CHECK_FAILS(LAUNCH(kernel, TENSOR(x, TW_F32, 2, 5), b, s, n), "`A` of `k` has shape (2, 5), but must have (2, 4)");
    CHECK_FAILS(LAUNCH(kernel, a, TENSOR(y, TW_F32, 4, 3), s, n), "must have (4, 2), as M is taken from A");
    CHECK_FAILS(LAUNCH(kernel, a, strided(b, 1, 4), s, n), "`B` of `k` has strides (1, 4), but must have (2, 1)");
    CHECK_FAILS(LAUNCH(kernel, strided(a, -4, 1), b, s, n), "`A` of `k` makes the size pitch -4, which is negative");
    CHECK_FAILS(LAUNCH(kernel, TENSOR(x, TW_F32, -2, 4), b, s, n), "`A` of `k` has the negative shape (-2, 4)");
    CHECK_FAILS(LAUNCH(kernel, TENSOR(x, TW_F32, 1LL << 31, 4), b, s, n), "which does not fit int32");
    CHECK_FAILS(LAUNCH(kernel, strided(a, INT64_MAX / 2, 1), b, s, n), "too large for any memory");
    CHECK_FAILS(LAUNCH(kernel, TENSOR((char *)x + 2, TW_F32, 2, 4), b, s, n), "where no float32 can be");
    CHECK_FAILS(LAUNCH(kernel, a, on(TW_DEVICE_CUDA, b), s, n), "`B` of `k` is on cuda:0, but A is on the host");
    CHECK_FAILS(LAUNCH(kernel, on(TW_DEVICE_NPU, a), b, s, n), "is on npu:0, where a kernel for the reference target");
    a.tensor.read_only = true;
    CHECK(LAUNCH(kernel, a, b, s, n));
    b.tensor.read_only = true;
    CHECK_FAILS(LAUNCH(kernel, a, b, s, n), "`B` of `k` is read-only");
}

static bool launch_once(const char *text, const tw_argument *arguments, int count) {
    tw_kernel *kernel = create((tw_options){0}, text);
    bool succeeded = tw_kernel_launch(kernel, arguments, count, NULL, &last_error);
    tw_kernel_destroy(kernel);
    return succeeded;
}
#define ONCE(lines, ...) launch_once(KERNEL(lines), ARGUMENTS(__VA_ARGS__))

static void test_sizes(void) {
    CHECK(ONCE("tensor A: f32[2 * n + 1]; size n; A[0] = f32(n)", TENSOR(y, TW_F32, 9)) && y[0] == 4);
    CHECK_FAILS(ONCE("tensor A: f32[2 * n + 1]; size n", TENSOR(y, TW_F32, 8)), "as one extent is 2 * n + 1");
    CHECK_FAILS(ONCE("tensor A: f32[n // 2]; size n", TENSOR(y, TW_F32, 8)), "the size n of k cannot be read");
    CHECK_FAILS(ONCE("tensor A: f32[n]; size n multiple=4", TENSOR(y, TW_F32, 6)), "must be a multiple of 4");
    CHECK_FAILS(ONCE("tensor A: f32[n]; scalar n", TENSOR(y, TW_F32, 6), INTEGER(-6)), "comes to the negative -6");
    CHECK_FAILS(ONCE("tensor A: f32[2, n, n]; size n", TENSOR(y, TW_F32, 2, 65536, 65536)),
                "has the stride n * n, which is too large for int32");
    CHECK_FAILS(ONCE("scalar n; grid x = 8 // n", INTEGER(0)),
                "the grid of k is too large for int32 or divides by zero");
    CHECK(ONCE("scalar n; grid x = n, y = n; assert \"ran\", false", INTEGER(-2)));
}

static void test_creation(void) {
    const char *text = KERNEL("");
    CHECK_FAILS(tw_kernel_create(text, strlen(text), &(tw_options){(tw_target)9}, &last_error), "unknown target 9");
    CHECK_FAILS(tw_kernel_create(text, strlen(text), &(tw_options){TW_TARGET_CUDA, "a2"}, &last_error),
                "unknown CUDA architecture 'a2'");
    CHECK_FAILS(tw_kernel_create(text, 20, NULL, &last_error), "expected");

    tw_kernel *kernel = create((tw_options){0}, text);
    char *report = tw_kernel_report(kernel, &last_error), *ir = tw_kernel_ir(kernel, NULL, &last_error);
    CHECK_HAS(
        report,
        "{\"name\": \"k\", \"target\": \"reference\", \"variants\": 0, \"workspace_bytes\": 0, \"shared_bytes\": 0, "
        "\"fragments\": [], \"loops\": [], \"pipelines\": [], \"fallbacks\": [], \"launches\": []}");
    CHECK(strcmp(ir, "tilewright 1\nkernel k {\n}\n") == 0 && strcmp(ir, tw_kernel_source(kernel)) == 0);
    CHECK_FAILS(tw_kernel_ir(kernel, "flatten", &last_error), "runs no passes");
    CHECK_FAILS(tw_kernel_cubin(kernel, &(size_t){0}, &last_error), "only a kernel for the cuda target");
    free(report);
    free(ir);
    tw_kernel_destroy(kernel);
}

static void test_no_gpu(void) {
    CHECK(!tw_gpu_allocate(tw_gpu_count(), 1, &last_error));
    if (!dlopen("libcuda.so.1", RTLD_NOW) && CHECK(last_error.kind == TW_ERROR_ENVIRONMENT))
        CHECK_HAS(last_error.remedy, "install it");
}

int main(void) {
    tw_kernel *kernel = create((tw_options){0}, KERNEL("tensor A: f32[M, 4] strides=[pitch, 1]; tensor B: f32[4, M]\n"
                                                       "size M; size pitch: i64; scalar scale: f32; scalar shift: i8\n"
                                                       "grid i = M\n"
                                                       "parallel j = 4 { B[j, i] = A[i, j] * scale + f32(shift) }"));
    test_parameters(kernel);
    test_binding(kernel);
    test_refusals(kernel);
    tw_kernel_destroy(kernel);
    test_sizes();
    test_creation();
    test_no_gpu();
    return failures != 0;
}
