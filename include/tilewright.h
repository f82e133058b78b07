/* Tilewright's public C API: compile a kernel from text IR, and launch it on a device or on a simulator.
 *
 * Nothing here exits or aborts. A call that fails returns NULL or false and fills in the caller's diagnostic. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TW_MAX_RANK = 8 };

typedef enum {
    TW_BOOL,
    TW_I8,
    TW_I16,
    TW_I32,
    TW_I64,
    TW_U8,
    TW_U16,
    TW_U32,
    TW_U64,
    TW_F8E4M3,
    TW_F8E5M2,
    TW_F16,
    TW_BF16,
    TW_F32,
    TW_F64,
    TW_DTYPE_COUNT
} tw_dtype;

typedef enum {
    TW_ERROR_KERNEL,      /* the kernel is not valid, or the chip cannot run it */
    TW_ERROR_ARGUMENT,    /* a launch argument does not fit its parameter */
    TW_ERROR_ENVIRONMENT, /* a driver, library or compiler is missing or failed */
    TW_ERROR_LAUNCH,      /* the kernel failed while running, or the simulator found a fault */
    TW_ERROR_INTERNAL     /* a fault of ours */
} tw_error_kind;

typedef struct {
    tw_error_kind kind;
    int line; /* 0 when no line of the user's is to blame */
    char file[1024];
    char cause[4096];
    char remedy[512]; /* may be empty */
} tw_diagnostic;

/* ---- Kernels. Every function on a kernel but tw_kernel_destroy may be called from many threads at once. ---- */

typedef struct tw_kernel tw_kernel;

typedef enum { TW_TARGET_REFERENCE, TW_TARGET_CUDA, TW_TARGET_ASCEND_A2, TW_TARGET_ASCEND_950 } tw_target;

/* Whether on-chip buffers whose values are never live together share bytes. */
typedef enum { TW_REUSE_IF_IT_HELPS, TW_REUSE_NEVER, TW_REUSE_ALWAYS } tw_reuse;

/* Choices that an Ascend's scheduler otherwise makes. Other targets ignore them. */
typedef struct {
    int workspace_versions;         /* of each tile that passes between Cube and Vector */
    int vector_pieces, cube_pieces; /* the least number into which a run of Vector work, or a product, is cut */
    bool no_multibuffer;            /* other tiles in UB and L1 have one version */
    bool no_cv_balance;             /* Vector work is not put off until after a product */
} tw_steering;

/* Every field may be left zero. */
typedef struct {
    tw_target target;
    const char *arch; /* CUDA: "sm_80", "sm_86" or "sm_90" (the default). On a GPU, that GPU's is used instead */
    bool fast_math, no_warp_specialization, no_tma;
    bool approximate_math; /* CUDA: less than fast_math, which implies it. Only exp, sqrt and division, of float32 */
    const char *compile_flags; /* CUDA: more of NVRTC's, one to a line */
    const char *library_path;  /* folders, parted by ':', in which to look for NVRTC first */
    const char *z3_library;    /* the path of libz3, to schedule loops exactly */
    int z3_budget;             /* 0, or how many of Z3's own units a query may use */
    tw_reuse reuse;
    int buffer_alignment; /* 0, or a power of two: each on-chip buffer starts at a multiple of it */
    tw_steering steering;
} tw_options;

/* Sets a field other than the target, by its name ("no_tma", "steering.cube_pieces"), from text or a number in decimal.
 * Text is not copied until a kernel is created. */
bool tw_set_option(tw_options *options, const char *name, const char *value, tw_diagnostic *error);

/* Parses, verifies and compiles, assuming aligned tensors that do not overlap. Touches no device. */
tw_kernel *tw_kernel_create(const char *text, size_t length, const tw_options *options, tw_diagnostic *error);
void tw_kernel_destroy(tw_kernel *kernel);

/* These two live as long as the kernel. The reference target's source is its IR. Here and below, the variant meant is
 * the one launched last. */
const char *tw_kernel_name(const tw_kernel *kernel);
const char *tw_kernel_source(const tw_kernel *kernel);

/* The caller passes the results of these four to free(). */

/* The text IR after the named pass, or as given if `pass` is NULL. "costs" gives what the scheduler starts from, with
 * its estimate of each task. */
char *tw_kernel_ir(tw_kernel *kernel, const char *pass, tw_diagnostic *error);
/* One JSON object. */
char *tw_kernel_report(tw_kernel *kernel, tw_diagnostic *error);
/* Another, with what limits the kernel and all that `tilewright explain` shows. It compiles the kernel once more. */
char *tw_kernel_explain(tw_kernel *kernel, tw_diagnostic *error);
/* A CUDA kernel's source as NVRTC compiles it. Needs no GPU. */
void *tw_kernel_cubin(tw_kernel *kernel, size_t *size, tw_diagnostic *error);

/* ---- Parameters and arguments. Sizes that are read from tensors' shapes and strides count as neither. ---- */

typedef struct {
    const char *name;
    tw_dtype dtype;
    bool is_tensor, is_written;
    int rank;
    int64_t shape[TW_MAX_RANK]; /* -1 where it is known only at run time */
} tw_parameter_info;

int tw_kernel_parameter_count(const tw_kernel *kernel);
const tw_parameter_info *tw_kernel_parameter(const tw_kernel *kernel, int index);
/* For free(). A tensor's extents and then its strides, one to a line, as expressions of text IR. There `argument3` is
 * the scalar parameter 3, and `size0` the first size. */
char *tw_kernel_layout(const tw_kernel *kernel, int index, tw_diagnostic *error);

/* What a kernel does through addresses that it loads, as from a table of pointers. */
typedef enum { TW_REACHES_ARGUMENTS, TW_READS_ANYWHERE, TW_WRITES_ANYWHERE } tw_reach;
tw_reach tw_kernel_reach(const tw_kernel *kernel);

typedef enum {
    TW_DEVICE_HOST,
    TW_DEVICE_PINNED, /* host memory that a device can reach too */
    TW_DEVICE_CUDA,
    TW_DEVICE_NPU
} tw_device_kind;

typedef struct {
    tw_device_kind kind;
    int index;
} tw_device;

typedef struct {
    void *data; /* the first element */
    tw_dtype dtype;
    tw_device device;
    bool read_only;
    int rank;
    int64_t shape[TW_MAX_RANK], strides[TW_MAX_RANK]; /* strides are in elements */
} tw_tensor;

typedef enum {
    TW_GIVEN_NOTHING, /* an output that is yet to be allocated */
    TW_GIVEN_TENSOR,
    TW_GIVEN_INTEGER, /* bools too. For a u64 parameter, its bits */
    TW_GIVEN_REAL,
    TW_GIVEN_UNSIGNED /* `integer` holds the bits of a uint64_t */
} tw_given;

typedef struct {
    tw_given given;
    union {
        tw_tensor tensor;
        int64_t integer;
        double real;
    };
} tw_argument;

/* Checks the arguments that are given, and fills in dtype, device, rank, shape and strides of `tensor` in each that is
 * TW_GIVEN_NOTHING. The device is that of the other tensors, or the host if there are none. */
bool tw_kernel_describe_outputs(const tw_kernel *kernel, tw_argument *arguments, int count, tw_diagnostic *error);

/* Every field may be left zero. */
typedef struct {
    void *stream; /* a CUstream or aclrtStream of the tensors' device */
    /* Called now and then during a run on the host, on the launching thread. If it returns true, the launch fails. */
    bool (*interrupted)(void *data);
    void *interrupted_data;
    /* The rest concerns the simulator of a chip that has a timing model. */
    bool timing_only; /* skip arithmetic and checks, and leave the tensors alone, unless control depends on data */
    const char *trace_path; /* a file to write in Chrome's trace format */
    int cross_core_cycles;  /* what a flag between cores costs */
    double *time_us;        /* receives the simulated time; left alone by a launch that has none */
} tw_launch_options;

/* Device tensors: queues the kernel on the stream. Host tensors: runs it to its end, on the target's simulator or on
 * the reference evaluator. Compiles another variant first if the arguments break what earlier ones assumed. */
bool tw_kernel_launch(tw_kernel *kernel, const tw_argument *arguments, int count, const tw_launch_options *options,
                      tw_diagnostic *error);

/* ---- GPUs, for programs that have no framework to manage them ---- */

typedef struct {
    int capability;     /* 90 is compute capability 9.0 */
    int driver_version; /* 12040 is CUDA 12.4. Zero: any recent one */
    char name[96];
} tw_gpu_model;

/* Zero if there is no driver. */
int tw_gpu_count(void);
/* Creates no context on it. */
bool tw_gpu_describe(int device, tw_gpu_model *model, tw_diagnostic *error);
void *tw_gpu_allocate(int device, size_t bytes, tw_diagnostic *error);
/* In either direction, after all work on the default stream. */
bool tw_gpu_copy(int device, void *to, const void *from, size_t bytes, tw_diagnostic *error);
void tw_gpu_free(int device, void *memory);
/* Times `count` runs on the default stream. For each it calls step(data, false), flushes L2, and times the work that
 * step(data, true) queues. A step that returns false ends it, and then `error` is left alone. */
bool tw_gpu_time(int device, bool (*step)(void *data, bool is_timed), void *data, int count, float *milliseconds,
                 tw_diagnostic *error);

/* ---- Ahead of time. What one release saves or exports, every later one opens and runs. ---- */

/* Which devices to build for now. With none, only the IR and the options are kept. */
typedef struct {
    const tw_gpu_model *gpus;
    int gpu_count;
    bool for_npu;    /* needs bisheng */
    bool covers_all; /* beside the variants so far, a slower one for any alignment and overlap */
} tw_save_options;

/* For free(). */
void *tw_kernel_save(tw_kernel *kernel, const tw_save_options *options, size_t *size, tw_diagnostic *error);
/* A launch takes a saved variant if one fits, and needs no compiler then. `local` may be NULL; only its paths count. */
tw_kernel *tw_kernel_open(const void *bytes, size_t size, const tw_options *local, tw_diagnostic *error);

/* A C header and source, for free(), of a function that launches the kernels in turn. They share their parameters. */
bool tw_kernel_export(tw_kernel *const *kernels, int count, const char *name, const tw_save_options *options,
                      char **header, char **source, tw_diagnostic *error);
/* What exported source calls. Opens the saved kernel into *kernel if that is NULL. There is one value for each
 * parameter and size: a tensor's address, or a pointer to a scalar, which is a float for the narrower floats. A
 * negative device is the host. Returns NULL, or a message that lasts until this thread's next call. */
const char *tw_run_saved(void **kernel, const void *saved, size_t size, const void *const *values, int device,
                         void *stream);

/* ---- The cache on disk: under $TILEWRIGHT_CACHE_DIR, or else the user's cache folder, and of at most
 * $TILEWRIGHT_CACHE_MB. Any number of threads and processes may use it, and none of these can fail. ---- */

/* For free(). NULL if there is no sound entry. */
void *tw_cache_read(const char *key, size_t *size);
void tw_cache_write(const char *key, const void *value, size_t size);
void tw_cache_clear(void);
/* How many binaries this process has found there, and how many it has had to build. */
void tw_cache_statistics(int64_t *found, int64_t *built);

#ifdef __cplusplus
}
#endif

#endif
