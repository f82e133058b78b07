/* wgmma names each register of its accumulator, so every shape needs a primitive of its own. */
#ifndef TW_CUDA_WGMMA_H
#define TW_CUDA_WGMMA_H

#include "machine/compilation.h"

typedef struct {
    int width;
    tw_dtype a, b;
    bool a_in_registers, a_is_depth_major, b_is_depth_major;
} tw_wgmma_shape;

/* Adds its definition to the program, once, and returns its name. */
const char *tw_define_wgmma(tw_compilation *compilation, tw_wgmma_shape shape);

#endif
