/* The CUDA back end. */
#ifndef TW_CUDA_TARGET_H
#define TW_CUDA_TARGET_H

#include "machine/compilation.h"

const tw_pass *tw_cuda_passes(void);

#endif
