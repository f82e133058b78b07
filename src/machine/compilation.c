#include "machine/compilation.h"

#include <string.h>

void tw_note_fallback(tw_compilation *compilation, tw_position position, const char *reason) {
    TW_EACH (known, compilation->program->fallbacks)
        if (known->position.line == position.line && strcmp(known->reason, reason) == 0)
            return;
    TW_PUSH(compilation->ir->context, compilation->program->fallbacks, (tw_fallback){position, reason});
}

tw_space tw_staging_space(tw_compilation *compilation, tw_position position) {
    compilation->can_spill = true;
    if (compilation->plan.spills)
        tw_note_fallback(compilation, position, "shared memory is full, so global memory stands in for it");
    return compilation->plan.spills ? TW_WORKSPACE : TW_SHARED;
}
