/* How a block's registers are shared between its producer and its other warp groups. */
#include "analysis/layout.h"
#include "base/integer.h"
#include "cuda/passes.h"
#include "schedule/cost.h"

enum { MOST_REGISTERS = 240, PRODUCER_REGISTERS = 32, FEWEST_REGISTERS = 24 };

tw_register_split tw_split_registers(const tw_chip *chip, int64_t threads, int blocks) {
    int groups = (int)tw_ceil_quotient(threads, TW_WARP_GROUP);
    int all = tw_register_limit(chip, threads + TW_WARP_GROUP, blocks) * (groups + 1);
    int kept = groups == 1 ? FEWEST_REGISTERS : PRODUCER_REGISTERS;
    int main = (int)tw_smaller((all - kept) / groups / TW_REGISTER_STEP * TW_REGISTER_STEP, MOST_REGISTERS);
    return (tw_register_split){main, all - groups * main};
}

/* Of the innermost loops that multiply. */
static int64_t most_needed(tw_ir *ir, tw_stmt *block) {
    int64_t most = 0;
    TW_EACH_STMT (stmt, block) {
        int64_t inner = tw_larger(most_needed(ir, stmt->body), most_needed(ir, stmt->otherwise));
        bool is_innermost = !inner && tw_is_loop(stmt) && tw_contains(stmt->body, TW_GEMM);
        most = tw_larger(most, is_innermost ? tw_registers_with_products(ir, stmt) : inner);
    }
    return most;
}

tw_register_split tw_add_producer(tw_ir *ir, tw_program *program) {
    bool has_room = tw_has_room_for_two(program->chip, program->shared_bytes);
    int groups = program->threads / TW_WARP_GROUP;
    int64_t needed = most_needed(ir, ir->body);
    program->resident_blocks *= has_room;
    bool crowds = has_room && needed > tw_register_limit(program->chip, program->threads + TW_WARP, 2) &&
                  needed <= tw_split_registers(program->chip, TW_WARP_GROUP, 2).main;
    if (program->resident_blocks || (groups == 1 && !crowds)) {
        program->threads += TW_WARP;
        return (tw_register_split){0};
    }
    program->resident_blocks = groups == 1 ? 2 : 1;
    tw_register_split split = tw_split_registers(program->chip, program->threads, program->resident_blocks);
    if (needed > split.main && split.producer - groups * TW_REGISTER_STEP >= FEWEST_REGISTERS &&
        split.main < MOST_REGISTERS)
        split = (tw_register_split){split.main + TW_REGISTER_STEP, split.producer - groups * TW_REGISTER_STEP};
    program->threads += TW_WARP_GROUP;
    return split;
}
