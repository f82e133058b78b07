/* The simulator runs a program's emitted text on the host, with asynchronous engines and with every check on.
 * Building and launching may happen on many threads at once, and one kernel may be launched by several. */
#ifndef TW_SIM_SIM_H
#define TW_SIM_SIM_H

#include "sim/timeline.h"

typedef struct tw_sim_kernel tw_sim_kernel;

/* Compiles program->source with $CXX, or else c++, and loads it. The program must outlive the kernel. `flags` is
 * NULL, or as tw_options.compile_flags. */
tw_sim_kernel *tw_sim_build(const tw_program *program, const char *flags, tw_diagnostic *error);
void tw_sim_free(tw_sim_kernel *kernel);

/* The value of one tw_entry_argument. The simulator supplies the workspace and the sync address: leave those zeroed. */
typedef struct {
    const char *name;
    bool is_tensor;
    uint64_t scalar; /* the bytes of a scalar in its own type, from the start of this field */
    void *data;      /* a tensor's first element */
    int64_t bytes;   /* from there to the end of its last element */
    tw_dtype dtype;
    int rank; /* these three matter only to a tensor map, which takes its box and swizzle from the program */
    int64_t shape[TW_MAX_RANK], strides[TW_MAX_RANK]; /* in elements, in the parameter's own axis order */
} tw_sim_argument;

/* All zeros are the defaults. The last four apply to chips that have a timing model. */
typedef struct {
    bool (*is_interrupted)(void *data); /* polled on the calling thread many times a second; may be NULL */
    void *interrupt_data;
    bool timing_only; /* skip arithmetic and checks, and leave the tensors alone, unless control depends on data */
    const char *trace_path;     /* a file to write in Chrome's trace format, which Perfetto opens */
    int cross_core_cycles;      /* what a flag between cores costs */
    tw_sim_timeline **timeline; /* NULL, or receives one for free() */
} tw_sim_options;

enum { TW_SIM_MAX_RATIOS = 12 };

typedef struct {
    bool is_timed; /* false on CUDA, and then the rest is zero */
    double time_us;
    int ratio_count;
    struct {
        const char *name; /* static; the vendor profiler's column, such as "aic_mac_ratio" */
        double value;
    } ratios[TW_SIM_MAX_RATIOS];
} tw_sim_statistics;

/* `grid` is program->grid evaluated; of a persistent program the simulator starts fewer blocks. There is one argument
 * for each of program->arguments. A finding, or an interrupt, is a TW_ERROR_LAUNCH. */
bool tw_sim_launch(const tw_sim_kernel *kernel, const int64_t grid[3], const tw_sim_argument *arguments,
                   const tw_sim_options *options, tw_sim_statistics *statistics, tw_diagnostic *error);

#endif
