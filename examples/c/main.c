/* Compiles a kernel from text IR and runs it, with nothing but the C library: on a GPU if there is one, and otherwise
 * on the simulator. */
#include <stdio.h>
#include <string.h>
#include <tilewright.h>

enum { COUNT = 1000 };

static const char text[] = "tilewright 1\n"
                           "kernel scale {\n"
                           "    tensor X: f32[n]; scalar factor: f32; size n\n"
                           "    grid b = (n + 127) // 128; threads t = 128\n"
                           "    parallel i = 128 { X[b * 128 + i] = X[b * 128 + i] * factor }\n"
                           "}\n";

static bool scale(tw_kernel *kernel, float *values, tw_device_kind place, tw_diagnostic *error) {
    tw_tensor x = {.data = values, .dtype = TW_F32, .device = {place}, .rank = 1, .shape = {COUNT}, .strides = {1}};
    tw_argument arguments[] = {{TW_GIVEN_TENSOR, .tensor = x}, {TW_GIVEN_REAL, .real = 3}};
    return tw_kernel_launch(kernel, arguments, 2, NULL, error);
}

static bool scale_on_gpu(tw_kernel *kernel, float *values, tw_diagnostic *error) {
    size_t bytes = COUNT * sizeof *values;
    float *memory = tw_gpu_allocate(0, bytes, error);
    bool succeeded = memory && tw_gpu_copy(0, memory, values, bytes, error) &&
                     scale(kernel, memory, TW_DEVICE_CUDA, error) && tw_gpu_copy(0, values, memory, bytes, error);
    tw_gpu_free(0, memory);
    return succeeded;
}

int main(void) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)i;

    tw_diagnostic error;
    tw_kernel *kernel = tw_kernel_create(text, strlen(text), &(tw_options){.target = TW_TARGET_CUDA}, &error);
    bool has_run = kernel && (tw_gpu_count() ? scale_on_gpu(kernel, values, &error)
                                             : scale(kernel, values, TW_DEVICE_HOST, &error));
    tw_kernel_destroy(kernel);
    if (!has_run) {
        fprintf(stderr, "%s:%d: %s\n%s\n", error.file, error.line, error.cause, error.remedy);
        return 1;
    }
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != (float)(3 * i);
    printf("%s, %s\n", wrong ? "wrong" : "ok", tw_gpu_count() ? "on the GPU" : "simulated");
    return wrong != 0;
}
