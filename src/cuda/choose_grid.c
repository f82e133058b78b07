/* See passes.h. Something must keep the tensor cores busy while a block runs its epilogue. A second resident block does
 * it best, and hides latency too. Failing that, a loop over the grid lets the producer run ahead, unless blocks differ
 * in length: the hardware deals those out as others finish, which a loop cannot match. */
#include "analysis/access.h"
#include "base/integer.h"
#include "cuda/passes.h"
#include "layout/layout.h"
#include "lower/passes.h"

enum { SCALAR_REGISTERS = 32, RESERVED_BYTES = 1024 };

typedef struct {
    tw_ir *ir;
    bool has_producer, is_uneven;
    int64_t loaded_bytes; /* with the versions that they may have */
} survey;

static void look_at(survey *s, tw_stmt *block, int stages) {
    TW_EACH_STMT (stmt, block) {
        s->has_producer |= stmt->engine == TW_BULK_LOAD;
        if (stmt->op == TW_COPY && stmt->regions[0].buffer->space == TW_SHARED && stmt->engine != TW_CONTROL)
            s->loaded_bytes += tw_version_bytes(stmt->regions[0].buffer) * stages;
        tw_expr *trips = stmt->op == TW_FOR ? tw_trip_count(s->ir, stmt) : stmt->op == TW_IF ? stmt->args[0] : NULL;
        s->is_uneven |= stmt->op == TW_WHILE;
        for (int axis = 0; trips && axis < 3; axis++)
            s->is_uneven |= s->ir->grid[axis].var && tw_depends_on(trips, s->ir->grid[axis].var);
        if (stmt->op != TW_PARALLEL) {
            look_at(s, stmt->body, stmt->op == TW_FOR ? (int)tw_larger(stmt->loop.stages, stages) : stages);
            look_at(s, stmt->otherwise, stages);
        }
    }
}

bool tw_has_room_for_two(const tw_chip *chip, int64_t shared_bytes) {
    return 2 * shared_bytes + RESERVED_BYTES <= chip->memories[TW_SHARED].capacity;
}

static bool has_registers_for_two(const tw_chip *chip, tw_ir *ir) {
    int64_t threads = tw_thread_count(ir), bytes = 0;
    const int *counts = tw_count_accesses(ir, ir->body);
    TW_EACH (buffer, ir->buffers)
        if ((*buffer)->space == TW_FRAGMENT && counts[(*buffer)->id])
            bytes += tw_version_bytes(*buffer);
    return bytes / threads / 4 + SCALAR_REGISTERS <= tw_register_limit(chip, threads + TW_WARP, 2);
}

void tw_choose_grid(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    survey s = {ir};
    look_at(&s, ir->body, 1);
    int64_t blocks = 1;
    for (int axis = 0; axis < 3; axis++)
        if (ir->grid[axis].extent)
            blocks = tw_saturating_multiply(blocks, tw_bounds(ir->grid[axis].extent).max);
    bool takes_turns = s.has_producer && blocks > compilation->chip->cores;
    bool pairs_up = takes_turns && tw_has_room_for_two(compilation->chip, s.loaded_bytes) &&
                    has_registers_for_two(compilation->chip, ir);
    compilation->program->resident_blocks = pairs_up ? 2 : 0;
    compilation->plan.persistent &= takes_turns && !pairs_up && !s.is_uneven;
    /* A workspace is sized by the blocks that start. */
    tw_order_grid(compilation, compilation->plan.persistent || compilation->plan.spills, 1);
}
