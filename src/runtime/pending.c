/* Keeps the library linking while a back end or the simulator is not in the tree. Goes when all are. */
#include "runtime/kernel.h"

static void refuse(tw_compilation *compilation) {
    tw_fail(compilation->ir->context, (tw_position){0}, "this build has no back end for %s", compilation->chip->name);
}
const tw_pass tw_no_passes[] = {{"refuse", refuse}, {0}};

#ifdef LACKS_tw_cuda_passes
const tw_pass *tw_cuda_passes(void) { return tw_no_passes; }
#endif
#ifdef LACKS_tw_ascend_passes
const tw_pass *tw_ascend_passes(void) { return tw_no_passes; }
#endif
#ifdef LACKS_tw_sim_build
#pragma GCC diagnostic ignored "-Wunused-parameter"
tw_sim_kernel *tw_sim_build(const tw_program *program, tw_diagnostic *error) {
    tw_diagnose(error, TW_ERROR_INTERNAL, (tw_position){0}, "this build has no simulator");
    return NULL;
}
void tw_sim_free(tw_sim_kernel *kernel) {}
bool tw_sim_launch(const tw_sim_kernel *kernel, const int64_t grid[3], const tw_sim_argument *arguments,
                   const tw_sim_options *options, tw_sim_statistics *statistics, tw_diagnostic *error) {
    return false;
}
#endif
