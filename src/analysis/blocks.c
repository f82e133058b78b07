#include "analysis/blocks.h"

#include "analysis/access.h"

static bool watches_memory(tw_ir *ir, tw_stmt *block, const tw_mode *modes) {
    TW_EACH_STMT (stmt, block) {
        tw_accesses accesses = stmt->op == TW_WHILE ? tw_accesses_of(ir, stmt) : (tw_accesses){0};
        TW_EACH (access, accesses) {
            const tw_buffer *buffer = access->region.buffer;
            bool sees = access->stmt->op == TW_ATOMIC ? access->stmt->var_count > 0 : access->mode != TW_WRITES;
            if (buffer->space == TW_GLOBAL && modes[buffer->id] & TW_WRITES && sees)
                return true;
        }
        if (watches_memory(ir, stmt->body, modes) || watches_memory(ir, stmt->otherwise, modes))
            return true;
    }
    return false;
}

bool tw_blocks_may_wait(tw_ir *ir) {
    return tw_contains(ir->body, TW_MEET) || tw_find_ordered_atomic(ir->body) ||
           (tw_contains(ir->body, TW_WHILE) && watches_memory(ir, ir->body, tw_buffer_modes(ir)));
}
