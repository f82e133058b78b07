/* Source to cubin through NVRTC. Loading the library takes longer than all else in a warm start, so it is first only
 * found, and loaded when the cache has no answer. It is never closed. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for dlinfo
#include "cuda/driver.h"

#include <dlfcn.h>
#include <link.h>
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
    tw_context *context;
    const tw_program *program;
    const tw_gpu_model *model;
    const tw_options *options;
    const char *path, *folder; /* of the library */
    bool has_includes;
    TW_LIST(const char *) flags;
    nvrtc api;
    int version;  /* 1209 is 12.9 */
    void *handle; /* an nvrtcProgram */
    tw_blob cubin;
} job;

#define FAIL(j, ...) tw_fail_as((j)->context, TW_ERROR_ENVIRONMENT, (tw_position){0}, __VA_ARGS__)

/* ---- Finding the library ---- */

static const char *toolkit(void) { return getenv("CUDA_HOME") ? getenv("CUDA_HOME") : "/usr/local/cuda"; }

static const char *path_of(void *library) {
    struct link_map *map = NULL;
    return library && !dlinfo(library, RTLD_DI_LINKMAP, &map) ? map->l_name : NULL;
}

/* One that is already loaded, as PyTorch's is; then the caller's folders, the toolkit's and the system's. */
static const char *find_version(job *j, int major) {
    const char *name = tw_format(j->context, "libnvrtc.so.%d", major);
    const char *folders[] = {j->options->library_path, getenv("LD_LIBRARY_PATH"),
                             tw_format(j->context, "%s/lib64:%s/lib", toolkit(), toolkit())};
    const char *path = path_of(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
    for (int i = 0; !path && i < TW_COUNT(folders); i++)
        path = tw_find_file(j->context, folders[i], name);
    return path ? path : path_of(dlopen(name, RTLD_LAZY));
}

static void find_nvrtc(job *j) {
    /* A driver cannot load what a later major version compiled. */
    bool is_old = j->model && j->model->driver_version && j->model->driver_version / 1000 < NEWEST_MAJOR;
    j->path = is_old ? NULL : find_version(j, NEWEST_MAJOR);
    if (!j->path && !(j->path = find_version(j, OLDEST_MAJOR)))
        FAIL(j,
             "NVRTC, which compiles kernels for the GPU, was not found%s\tpip install %s, or set CUDA_HOME to a CUDA "
             "toolkit",
             is_old ? " in version 12, which this driver needs" : "",
             is_old ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
    const char *slash = strrchr(j->path, '/');
    j->folder = slash ? tw_format(j->context, "%.*s", (int)(slash - j->path), j->path) : ".";
}

static void *find_function(job *j, void *library, const char *name) {
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        FAIL(j, "NVRTC cannot be used: %s\treinstall it", dlerror());
    return function;
}

static void open_nvrtc(job *j) {
    void *library = dlopen(j->path, RTLD_LAZY);
    *(void **)&j->api.version = find_function(j, library, "nvrtcVersion");
    *(void **)&j->api.error_string = find_function(j, library, "nvrtcGetErrorString");
    *(void **)&j->api.create = find_function(j, library, "nvrtcCreateProgram");
    *(void **)&j->api.compile = find_function(j, library, "nvrtcCompileProgram");
    *(void **)&j->api.log_size = find_function(j, library, "nvrtcGetProgramLogSize");
    *(void **)&j->api.log = find_function(j, library, "nvrtcGetProgramLog");
    *(void **)&j->api.cubin_size = find_function(j, library, "nvrtcGetCUBINSize");
    *(void **)&j->api.cubin = find_function(j, library, "nvrtcGetCUBIN");
    *(void **)&j->api.destroy = find_function(j, library, "nvrtcDestroyProgram");
    int major = 0, minor = 0;
    j->api.version(&major, &minor);
    j->version = 100 * major + minor;
    /* NVRTC opens its built-ins by bare name, which fails in a folder that the loader does not search. */
    dlopen(tw_format(j->context, "%s/libnvrtc-builtins.so.%d.%d", j->folder, major, minor), RTLD_LAZY);
}

/* ---- Compiling ---- */

static void add_flag(job *j, const char *flag) { TW_PUSH(j->context, j->flags, flag); }

static const char *architecture(job *j) {
    if (j->program->chip == &tw_chip_sm90)
        return "sm_90a";
    return j->model ? tw_format(j->context, "sm_%d", j->model->capability) : j->program->chip->name;
}

/* Those that decide what is built. */
static void choose_flags(job *j) {
    const tw_options *options = j->options;
    add_flag(j, tw_format(j->context, "--gpu-architecture=%s", architecture(j)));
    if (!options->compile_flags || !strstr(options->compile_flags, "-std"))
        add_flag(j, "--std=c++17");
    if (options->fast_math || options->approximate_math) {
        add_flag(j, options->fast_math ? "--use_fast_math" : "--prec-div=false");
        add_flag(j, "--prec-sqrt=false");
        add_flag(j, "-DTW_APPROXIMATE");
    }
    char *rest = (char *)tw_format(j->context, "%s", options->compile_flags ? options->compile_flags : "");
    for (const char *flag; (flag = strtok_r(rest, "\n", &rest));) {
        j->has_includes |= strncmp(flag, "-include", 8) == 0 || strncmp(flag, "--pre-include", 13) == 0;
        add_flag(j, flag);
    }
    j->has_includes |= tw_has_include(j->program->source);
    const char *roots[] = {tw_format(j->context, "%s/..", j->folder), toolkit()};
    for (int i = 0; j->has_includes && i < TW_COUNT(roots); i++) {
        add_flag(j, tw_format(j->context, "-I%s/include", roots[i]));
        add_flag(j, tw_format(j->context, "-I%s/include/cccl", roots[i]));
    }
}

static void check(job *j, int result) {
    size_t size = 0;
    if (result == 0)
        return;
    if (j->handle)
        j->api.log_size(j->handle, &size);
    char *log = tw_allocate(j->context, size + 1, 1);
    if (size)
        j->api.log(j->handle, log);
    bool is_all_ours = !j->has_includes && !j->options->compile_flags;
    tw_error_kind kind = is_all_ours ? TW_ERROR_INTERNAL : TW_ERROR_KERNEL;
    tw_fail_as(j->context, result == NVRTC_ERROR_COMPILATION ? kind : TW_ERROR_ENVIRONMENT, (tw_position){0},
               "NVRTC failed on %s with %s\n%s", j->program->entry, j->api.error_string(result), log);
}

static tw_blob run_nvrtc(void *data) {
    job *j = data;
    open_nvrtc(j);
    if (!j->has_includes && j->version >= 1204)
        add_flag(j, "--minimal");
    /* Its own cache would keep a second copy, and starts the driver to do so. */
    if (!j->has_includes && j->version >= 1209)
        add_flag(j, "--no-cache");
    size_t size = 0;
    check(j, j->api.create(&j->handle, j->program->source, "kernel.cu", 0, NULL, NULL));
    check(j, j->api.compile(j->handle, j->flags.count, j->flags.items));
    check(j, j->api.cubin_size(j->handle, &size));
    char *cubin = tw_allocate(j->context, size, 1);
    check(j, j->api.cubin(j->handle, cubin));
    return (tw_blob){cubin, size};
}

/* A source that includes headers has no key, as they may have changed. */
static void compile(void *data) {
    job *j = data;
    find_nvrtc(j);
    choose_flags(j);
    tw_text key = {.context = j->context};
    tw_appendf(&key, "nvrtc %s\n", tw_identify_file(j->context, j->path));
    TW_EACH (flag, j->flags)
        tw_appendf(&key, "%s\n", *flag);
    tw_append(&key, j->program->source);
    j->cubin = tw_cached(j->context, j->has_includes ? NULL : tw_string(&key), run_nvrtc, j);
}

tw_blob tw_compile_cubin(tw_context *context, const tw_program *program, const tw_gpu_model *model,
                         const tw_options *options) {
    job j = {context, program, model, options};
    bool succeeded = tw_try(context, compile, &j);
    if (j.handle)
        j.api.destroy(&j.handle);
    if (!succeeded)
        tw_fail_again(context);
    return j.cubin;
}
