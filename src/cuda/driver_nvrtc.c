/* Source to cubin through NVRTC. The library is looked up for each compilation, and never closed, so after the first
 * that costs next to nothing. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for dladdr
#include "base/text.h"
#include "cuda/driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12, NVRTC_ERROR_COMPILATION = 6 };

/* Restated from nvrtc.h. */
typedef struct {
    int (*version)(int *major, int *minor);
    const char *(*error_string)(int result);
    int (*create)(void **program, const char *source, const char *name, int header_count, const char *const *headers,
                  const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*log_size)(void *program, size_t *size);
    int (*log)(void *program, char *log);
    int (*cubin_size)(void *program, size_t *size);
    int (*cubin)(void *program, char *cubin);
    int (*destroy)(void **program);
} nvrtc;

typedef struct {
    tw_context context;
    const tw_program *program;
    const tw_gpu_model *model;
    const tw_options *options;
    nvrtc api;
    void *handle; /* an nvrtcProgram */
    char *cubin;
    size_t size;
} job;

#define FAIL(j, ...) tw_fail_as(&(j)->context, TW_ERROR_ENVIRONMENT, (tw_position){0}, __VA_ARGS__)

/* ---- Finding the library ---- */

static void *open_in(job *j, const char *folders, const char *name) {
    void *library = NULL;
    for (const char *folder = folders; !library && *folder; folder += strspn(folder, ":")) {
        int length = (int)strcspn(folder, ":");
        library = length ? dlopen(tw_format(&j->context, "%.*s/%s", length, folder, name), RTLD_NOW) : NULL;
        folder += length;
    }
    return library;
}

/* One that is already loaded, as PyTorch's is; then the caller's folders; the system's; the toolkit's. */
static void *open_version(job *j, int major) {
    const char *name = tw_format(&j->context, "libnvrtc.so.%d", major);
    const char *home = getenv("CUDA_HOME") ? getenv("CUDA_HOME") : "/usr/local/cuda";
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    if (!library && j->options->library_path)
        library = open_in(j, j->options->library_path, name);
    if (!library)
        library = dlopen(name, RTLD_NOW);
    return library ? library : open_in(j, tw_format(&j->context, "%s/lib64:%s/lib", home, home), name);
}

static void *find_function(job *j, void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function)
        FAIL(j, "NVRTC has no %s\treinstall it", name);
    return function;
}

/* NVRTC opens its built-ins by bare name, which fails in a folder that the loader does not search. */
static void load_builtins(job *j) {
    Dl_info self;
    int major = 0, minor = 0;
    j->api.version(&major, &minor);
    const char *slash = dladdr(*(void **)&j->api.version, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (slash)
        dlopen(tw_format(&j->context, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - self.dli_fname), self.dli_fname,
                         major, minor),
               RTLD_NOW);
}

static void open_nvrtc(job *j) {
    /* A driver cannot load what a later major version compiled. */
    bool is_old = j->model && j->model->driver_version / 1000 < NEWEST_MAJOR;
    void *library = is_old ? NULL : open_version(j, NEWEST_MAJOR);
    if (!library && !(library = open_version(j, OLDEST_MAJOR)))
        FAIL(j,
             "NVRTC, which compiles kernels for the GPU, was not found%s\tpip install %s, or set CUDA_HOME to a CUDA "
             "toolkit",
             is_old ? " in version 12, which this driver needs" : "",
             is_old ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
    *(void **)&j->api.version = find_function(j, library, "nvrtcVersion");
    *(void **)&j->api.error_string = find_function(j, library, "nvrtcGetErrorString");
    *(void **)&j->api.create = find_function(j, library, "nvrtcCreateProgram");
    *(void **)&j->api.compile = find_function(j, library, "nvrtcCompileProgram");
    *(void **)&j->api.log_size = find_function(j, library, "nvrtcGetProgramLogSize");
    *(void **)&j->api.log = find_function(j, library, "nvrtcGetProgramLog");
    *(void **)&j->api.cubin_size = find_function(j, library, "nvrtcGetCUBINSize");
    *(void **)&j->api.cubin = find_function(j, library, "nvrtcGetCUBIN");
    *(void **)&j->api.destroy = find_function(j, library, "nvrtcDestroyProgram");
    load_builtins(j);
}

/* ---- Compiling ---- */

static void check(job *j, int result) {
    size_t size = 0;
    if (result == 0)
        return;
    if (j->handle)
        j->api.log_size(j->handle, &size);
    char *log = tw_allocate(&j->context, size + 1, 1);
    if (size)
        j->api.log(j->handle, log);
    tw_fail_as(&j->context, result == NVRTC_ERROR_COMPILATION ? TW_ERROR_INTERNAL : TW_ERROR_ENVIRONMENT,
               (tw_position){0}, "NVRTC failed on %s with %s\n%s", j->program->entry, j->api.error_string(result), log);
}

static const char *architecture(job *j) {
    if (j->program->chip == &tw_chip_sm90)
        return "sm_90a";
    return j->model ? tw_format(&j->context, "sm_%d%d", j->model->major, j->model->minor) : j->program->chip->name;
}

static void compile(void *data) {
    job *j = data;
    open_nvrtc(j);
    const char *flags[] = {tw_format(&j->context, "--gpu-architecture=%s", architecture(j)), "--std=c++17",
                           j->options->fast_math ? "--use_fast_math" : "--prec-div=false", "--prec-sqrt=false",
                           "-DTW_APPROXIMATE"};
    bool is_exact = !j->options->fast_math && !j->options->approximate_math;
    check(j, j->api.create(&j->handle, j->program->source, "kernel.cu", 0, NULL, NULL));
    check(j, j->api.compile(j->handle, is_exact ? 2 : TW_COUNT(flags), flags));
    check(j, j->api.cubin_size(j->handle, &j->size));
    if (!(j->cubin = malloc(j->size)))
        FAIL(j, "out of memory");
    check(j, j->api.cubin(j->handle, j->cubin));
}

void *tw_compile_cubin(const tw_program *program, const tw_gpu_model *model, const tw_options *options, size_t *size,
                       tw_diagnostic *error) {
    job j = {.program = program, .model = model, .options = options};
    if (!tw_try(&j.context, compile, &j)) {
        *error = j.context.error;
        free(j.cubin);
        j.cubin = NULL;
    }
    if (j.handle)
        j.api.destroy(&j.handle);
    tw_context_free(&j.context);
    *size = j.size;
    return j.cubin;
}
