/* The caller's wishes for versions become those that an author can give to each buffer. */
#include "analysis/access.h"
#include "ascend/passes.h"

void tw_steer_versions(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    const tw_steering *steering = &compilation->options.steering;
    if (!steering->workspace_versions && !steering->no_multibuffer)
        return;
    unsigned *roles = TW_NEW_ARRAY(ir->context, unsigned, ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses)
        if (access->engine != TW_CONTROL)
            roles[access->region.buffer->id] |= 1u << compilation->chip->engines[access->engine].role;
    TW_EACH (each, ir->buffers) {
        tw_buffer *buffer = *each;
        bool is_tile = buffer->space == TW_UB || buffer->space == TW_L1;
        if (buffer->wanted_versions || buffer->hand_ordered || !(is_tile || buffer->space == TW_WORKSPACE))
            continue;
        bool crosses = roles[buffer->id] == (1u << TW_CUBE | 1u << TW_VECTOR);
        buffer->wanted_versions = crosses ? steering->workspace_versions : is_tile && steering->no_multibuffer;
    }
}
