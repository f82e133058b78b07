/* Runs a kernel that was written by hand in the Ascend C API on the simulator, with all its checks. */
#ifndef TILEWRIGHT_SOURCE_H
#define TILEWRIGHT_SOURCE_H

#include "tilewright.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tw_source tw_source;

/* Findings name `path`, and quoted includes are looked for beside it. `entry` is the __global__ function. */
tw_source *tw_source_create(const char *text, const char *path, const char *entry, tw_target target,
                            tw_diagnostic *error);
void tw_source_destroy(tw_source *source);

typedef enum {
    TW_SOURCE_TENSOR,
    TW_SOURCE_INTEGER,
    TW_SOURCE_REAL,
    TW_SOURCE_WORKSPACE, /* of `integer` bytes for each block, which hold no values at first */
    TW_SOURCE_SYNC_ADDRESS
} tw_source_argument_kind;

typedef struct {
    tw_source_argument_kind kind;
    const char *name;
    void *data;
    int64_t integer;   /* of a tensor, its bytes */
    const char *dtype; /* of a tensor, as NumPy names it */
    double real;
} tw_source_argument;

/* Returns one JSON object, as under "launches" in a kernel's report, which the caller passes to free(). */
char *tw_source_launch(const tw_source *source, int64_t blocks, const tw_source_argument *arguments, int count,
                       const tw_launch_options *options, tw_diagnostic *error);

#ifdef __cplusplus
}
#endif

#endif
