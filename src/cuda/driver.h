/* Running programs on an NVIDIA GPU. The driver and NVRTC are opened on first use, so one build serves every machine.
 */
#ifndef TW_CUDA_DRIVER_H
#define TW_CUDA_DRIVER_H

#include "base/cache.h"
#include "machine/program.h"

/* With no `model`, for the program's own chip. */
tw_blob tw_compile_cubin(tw_context *context, const tw_program *program, const tw_gpu_model *model,
                         const tw_options *options);

/* Lives as long as the process. */
const tw_gpu_model *tw_cuda_model(int device, tw_diagnostic *error);
/* The chip to compile for. */
const tw_chip *tw_cuda_chip(const tw_gpu_model *model, tw_diagnostic *error);

typedef struct tw_cuda_module tw_cuda_module;

/* The program must outlive the module. */
tw_cuda_module *tw_cuda_load(const tw_program *program, tw_blob cubin, int device, tw_diagnostic *error);
void tw_cuda_free(tw_cuda_module *module);
/* `arguments` is by index in tw_ir.parameters, with each scalar's bytes in `integer`. The caller's current context is
 * left as it was, and a stream that is being captured stays so. */
bool tw_cuda_launch(tw_cuda_module *module, const int64_t grid[3], const tw_argument *arguments, void *stream,
                    tw_diagnostic *error);

#endif
