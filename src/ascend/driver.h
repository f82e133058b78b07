/* Running programs on an Ascend NPU, through the vendor's compiler and ACL. This has not been run on a chip; see
 * docs/c-api.md. */
#ifndef TW_ASCEND_DRIVER_H
#define TW_ASCEND_DRIVER_H

#include "base/cache.h"
#include "machine/program.h"

/* The shared library that launches the program. */
tw_blob tw_ascend_build(tw_context *context, const tw_program *program);

typedef struct tw_ascend_module tw_ascend_module;

/* The program must outlive the module. ACL must have been initialised, as it has once there are tensors on an NPU. */
tw_ascend_module *tw_ascend_load(const tw_program *program, tw_blob library, int device, tw_diagnostic *error);
void tw_ascend_free(tw_ascend_module *module);
/* `arguments` is by index in tw_ir.parameters, with each scalar's bytes in `integer`. */
bool tw_ascend_launch(tw_ascend_module *module, int64_t grid, const tw_argument *arguments, void *stream,
                      tw_diagnostic *error);

#endif
