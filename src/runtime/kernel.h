/* A kernel is its IR and the variants compiled from it. A variant is a program for one chip that relies on some facts
 * about the arguments; a launch works out the facts, and compiles a variant for them if there is none yet. */
#ifndef TW_RUNTIME_KERNEL_H
#define TW_RUNTIME_KERNEL_H

#include "ascend/driver.h"
#include "cuda/driver.h"
#include "eval/eval.h"
#include "schedule/search.h"
#include "sim/sim.h"

#include <pthread.h>

enum { TW_MAX_PARAMETERS = 256, TW_BEST_ALIGNMENT = 16, TW_LAUNCHES_KEPT = 256 };

/* About one parameter. */
typedef struct {
    uint8_t multiple; /* of a tensor's address in bytes, or of a scalar; 0 if it is not worth knowing */
    bool may_overlap;
} tw_fact;

/* A variant as loaded on one device. */
typedef struct tw_module {
    struct tw_module *next;
    tw_device device;
    union {
        tw_sim_kernel *simulated;
        tw_cuda_module *cuda;
        tw_ascend_module *ascend;
    };
} tw_module;

typedef struct tw_variant {
    struct tw_variant *next;
    tw_context context;
    const tw_chip *chip;
    tw_fact facts[TW_MAX_PARAMETERS];
    tw_program *program;
    tw_module *modules;
    tw_blob image;  /* of a stored one: what the vendor's compiler built, */
    int capability; /* and for which GPU */
} tw_variant;

struct tw_kernel {
    tw_context context;
    tw_ir *ir;
    tw_options options;
    const tw_chip *chip;             /* unless a GPU says otherwise; NULL on the reference target */
    const char *text;                /* of the IR, on the reference target */
    tw_parameter_info *infos;        /* by index in ir->parameters */
    TW_LIST(int) given;              /* the indices of those that the caller passes */
    tw_fact best[TW_MAX_PARAMETERS]; /* what the first variant assumes */
    tw_variant *stored;              /* those that were saved with it; they live in its context */
    tw_variant *_Atomic latest;      /* NULL on the reference target */

    pthread_mutex_t lock; /* guards the rest, and each variant's modules */
    tw_variant *variants;
    tw_sim_statistics *launches; /* a ring of the last simulated ones */
    int64_t launch_count;
    tw_sim_timeline *timeline; /* of the last that was timed */
};

/* The arguments of one launch, checked, with the sizes that they imply. */
typedef struct {
    /* By index in ir->parameters. A scalar is in `integer` as a tw_value, and a tensor has its declared strides. */
    tw_argument arguments[TW_MAX_PARAMETERS];
    int64_t bytes[TW_MAX_PARAMETERS];    /* from a tensor's first element to the end of its last */
    tw_value scalars[TW_MAX_PARAMETERS]; /* by variable id */
    tw_device device;
} tw_bound_call;

/* An argument that is TW_GIVEN_NOTHING is described, not checked. */
bool tw_bind_arguments(const tw_kernel *kernel, const tw_argument *arguments, int count, tw_bound_call *call,
                       tw_diagnostic *error);

void tw_assume_best_facts(tw_kernel *kernel);
void tw_assume_worst_facts(const tw_kernel *kernel, tw_fact *facts);
/* Whether a variant that relies on `assumed` is right for arguments that have `facts`. */
bool tw_facts_suffice(const tw_kernel *kernel, const tw_fact *facts, const tw_fact *assumed);
void tw_find_facts(const tw_kernel *kernel, const tw_bound_call *call, tw_fact *facts);
/* A copy of the kernel's IR that states the facts. */
tw_ir *tw_specialise(tw_context *context, const tw_kernel *kernel, const tw_fact *facts);

/* `fill` calls tw_start_kernel, and may fail in the kernel's context. */
tw_kernel *tw_make_kernel(void (*fill)(tw_kernel *kernel, void *data), void *data, tw_diagnostic *error);
void tw_start_kernel(tw_kernel *kernel, tw_blob text, const tw_options *options);
/* As tw_kernel_save. */
tw_blob tw_save(tw_context *context, tw_kernel *kernel, const tw_save_options *options);

/* Copies each text into the context. */
void tw_copy_option_texts(tw_context *context, tw_options *options);
/* Those that are set, and that would mean the same on another machine. */
void tw_list_options(tw_context *context, const tw_options *options,
                     void (*visit)(const char *name, const char *value, void *data), void *data);

/* With the vendor's compiler. `model` is NULL for an NPU, or for the GPU that the program's chip is named after. */
tw_blob tw_build_image(tw_context *context, const tw_kernel *kernel, const tw_program *program,
                       const tw_gpu_model *model);
/* Compiles it if it is new. The caller holds the lock. */
tw_variant *tw_variant_for(tw_kernel *kernel, const tw_chip *chip, const tw_fact *facts, tw_diagnostic *error);
void tw_free_modules(tw_variant *variant);

extern const char *const tw_target_names[];
tw_job tw_job_for(const tw_kernel *kernel, const tw_chip *chip);

/* These run `make` in a context of its own, and return a copy of its result for free(). */
void *tw_export_blob(tw_blob (*make)(tw_context *context, void *data), void *data, size_t *size, tw_diagnostic *error);
char *tw_export_text(const char *(*make)(tw_context *context, void *data), void *data, tw_diagnostic *error);

#endif
