/* See passes.h. Something must keep the tensor cores busy while a block runs its epilogue. A second resident block does
 * it best, and hides latency too. Failing that, a loop over the grid lets the producer run ahead, if blocks are equally
 * long. Where their length follows an index, as under a causal mask, each is joined to its mirror image to make them
 * so. Otherwise the hardware deals them out, the longest first. */
#include "analysis/access.h"
#include "analysis/blocks.h"
#include "analysis/layout.h"
#include "base/integer.h"
#include "cuda/passes.h"
#include "lower/passes.h"

enum { SCALAR_REGISTERS = 32, GUESSED_EXTENT = 32, MOST_ACROSS = 8, MOST_RESIDENT = 3, LEAST_BUSY_PERCENT = 93 };

typedef struct {
    tw_ir *ir;
    bool has_producer, is_irregular, has_plain_loop;
    int64_t loaded_bytes; /* with the versions that they may have */
    int64_t first_bytes;  /* that TMA loads outside loops */
    unsigned uneven_axes;
    tw_expr *steps; /* of its outermost loops, in terms of the grid's indices */
} survey;

static tw_expr *spell_out(tw_ir *ir, tw_expr *expr, void *unused) {
    bool is_named = expr->op == TW_VAR && expr->var->definition;
    return is_named ? tw_rewrite(ir, expr->var->definition, spell_out, unused) : expr;
}

static void look_at(survey *s, tw_stmt *block, int stages, bool is_top) {
    tw_ir *ir = s->ir;
    TW_EACH_STMT (stmt, block) {
        s->has_producer |= stmt->engine == TW_BULK_LOAD;
        if (stmt->op == TW_COPY && stmt->regions[0].buffer->space == TW_SHARED && stmt->engine != TW_CONTROL)
            s->loaded_bytes += tw_version_bytes(stmt->regions[0].buffer) * stages;
        s->first_bytes += is_top && stmt->engine == TW_BULK_LOAD ? tw_version_bytes(stmt->regions[0].buffer) : 0;
        s->has_plain_loop |= !is_top && stages < 2 && stmt->engine == TW_BULK_LOAD;
        tw_expr *trips = stmt->op == TW_FOR ? tw_trip_count(ir, stmt) : stmt->op == TW_IF ? stmt->args[0] : NULL;
        bool multiplies = tw_contains(stmt->body, TW_GEMM) || tw_contains(stmt->otherwise, TW_GEMM);
        s->is_irregular |= stmt->op == TW_WHILE;
        for (int axis = 0; trips && multiplies && axis < 3; axis++)
            if (ir->grid[axis].var && tw_depends_on(trips, ir->grid[axis].var)) {
                s->uneven_axes |= 1u << axis;
                s->is_irregular |= stmt->op == TW_IF || !is_top;
            }
        if (stmt->op == TW_FOR && is_top && multiplies)
            s->steps = tw_add(ir, s->steps, tw_rewrite(ir, trips, spell_out, NULL));
        if (stmt->op != TW_PARALLEL) {
            look_at(s, stmt->body, stmt->op == TW_FOR ? (int)tw_larger(stmt->loop.stages, stages) : stages, false);
            look_at(s, stmt->otherwise, stages, false);
        }
    }
}

int64_t tw_shared_limit(const tw_chip *chip, int blocks) {
    enum { RESERVED_BYTES = 1024 };
    const tw_event_info *events = &chip->between_streams;
    return (chip->memories[TW_SHARED].capacity + RESERVED_BYTES) / blocks - RESERVED_BYTES -
           (int64_t)events->ids * events->bytes;
}

static bool has_registers_for_two(const tw_chip *chip, tw_ir *ir) {
    int64_t threads = tw_thread_count(ir), bytes = 0;
    bool *is_counted = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (buffer->space == TW_FRAGMENT && access->stmt->op == TW_GEMM && !is_counted[buffer->id])
            bytes += tw_version_bytes(buffer);
        is_counted[buffer->id] |= access->stmt->op == TW_GEMM;
    }
    return bytes / threads / 4 + SCALAR_REGISTERS <= tw_register_limit(chip, threads + TW_WARP, 2);
}

/* With two versions of what a block loads first, the producer need not wait for the end of the block before. */
static int stages_over_grid(const survey *s, const tw_chip *chip) {
    enum { STAGING_PER_THREAD = 64 };
    int64_t bytes = s->loaded_bytes + s->first_bytes + STAGING_PER_THREAD * tw_thread_count(s->ir);
    tw_accesses accesses = tw_block_accesses(s->ir, s->ir->body);
    TW_EACH (access, accesses)
        if (access->region.buffer->space == TW_SHARED && access->mode & TW_WRITES && access->engine == TW_CONTROL)
            bytes += tw_version_bytes(access->region.buffer);
    return s->first_bytes && !s->has_plain_loop && bytes <= tw_shared_limit(chip, 1) ? 2 : 1;
}

static int64_t count_blocks(const tw_ir *ir) {
    int64_t blocks = 1;
    for (int axis = 0; axis < 3; axis++)
        if (ir->grid[axis].extent)
            blocks = tw_saturating_multiply(blocks, tw_bounds(ir->grid[axis].extent).max);
    return blocks;
}

static tw_expr *steps_at(const survey *s, const tw_axis *axis, int64_t index) {
    return tw_simplify(s->ir, tw_substitute(s->ir, s->steps, axis->var, tw_integer(s->ir, axis->var->dtype, index)));
}

/* Whether mirrored blocks would be equally long, and would fill the last round of the loop over the grid. */
static bool mirrors_well(const survey *s, const tw_axis *axis, int64_t cores) {
    int64_t extent = axis->extent->integer, items = count_blocks(s->ir) / 2, least = TW_INFINITE, most = 0;
    if (axis->extent->op != TW_INT || extent % 2 || items > INT32_MAX)
        return false;
    for (int64_t quarter = 0; quarter < 3; quarter++) {
        int64_t index = (extent - 1) * quarter / 4;
        const tw_expr *both = tw_add(s->ir, steps_at(s, axis, index), steps_at(s, axis, extent - 1 - index));
        if (both->op != TW_INT)
            return false;
        least = tw_smaller(least, both->integer);
        most = tw_larger(most, both->integer);
    }
    return 100.0 * (double)items * (double)least >=
           LEAST_BUSY_PERCENT * (double)tw_round_up(items, cores) * (double)most;
}

/* Binds the axis's index to `value`, of the index that takes its place. */
static void rebind(tw_ir *ir, tw_axis *axis, tw_var *stand_in, tw_expr *value) {
    tw_insert(&ir->body, tw_let(ir, axis->var, tw_cast(ir, axis->var->dtype, value)));
    axis->var = stand_in;
}

static void mirror(tw_ir *ir, tw_axis *axis, int stages) {
    int64_t extent = axis->extent->integer;
    tw_var *index = tw_new_index(ir, axis->var->name, extent / 2), *side = tw_new_index(ir, "side", 2);
    tw_expr *near = tw_use(ir, index), *far = tw_sub(ir, tw_index(ir, extent - 1), near);
    rebind(ir, axis, index, tw_select(ir, tw_equals(ir, tw_use(ir, side), 0), far, near));
    axis->extent = tw_index(ir, extent / 2);
    ir->body = tw_for(ir, side, tw_index(ir, 0), tw_index(ir, 2), ir->body);
    ir->body->loop.independent = true;
    ir->body->loop.stages = stages;
    tw_hoist_allocations(ir);
}

/* Within panels that are wide enough for the last one to even out the ends. */
static void put_longest_first(const survey *s, tw_axis *axis, int64_t cores) {
    tw_ir *ir = s->ir;
    int64_t extent = axis->extent->op == TW_INT ? axis->extent->integer : GUESSED_EXTENT;
    tw_expr *first = steps_at(s, axis, 0), *last = steps_at(s, axis, extent - 1);
    bool falls = tw_prove(ir, tw_binary(ir, TW_LE, last, first));
    if (!falls && !tw_prove(ir, tw_binary(ir, TW_LE, first, last)))
        return;
    if (ir->order == TW_ANY_ORDER && axis < ir->grid + 2) {
        ir->order = axis == ir->grid ? TW_ROW_PANELS : TW_COLUMN_PANELS;
        for (ir->panel = 1; ir->panel < MOST_ACROSS && ir->panel * extent < 3 * cores / 2;)
            ir->panel *= 2;
    }
    if (falls)
        return;
    tw_var *index = tw_new_var(ir, axis->var->name, axis->var->dtype);
    /* The clamp never acts, but tells the analysis the sign. */
    rebind(ir, axis, index,
           tw_binary(ir, TW_MAX, tw_sub(ir, tw_plus(ir, axis->extent, -1), tw_use(ir, index)), tw_index(ir, 0)));
}

/* Returns whether the blocks are now equally long. */
static bool even_out(const survey *s, bool may_loop, int64_t cores, int stages) {
    if (s->is_irregular || !tw_is_power_of_two(s->uneven_axes))
        return !s->is_irregular && !s->uneven_axes;
    tw_axis *axis = &s->ir->grid[tw_log2(s->uneven_axes)];
    may_loop = may_loop && (stages > 1 || !s->first_bytes) && mirrors_well(s, axis, cores);
    if (may_loop)
        mirror(s->ir, axis, stages);
    else
        put_longest_first(s, axis, cores);
    return may_loop;
}

void tw_choose_grid(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    const tw_chip *chip = compilation->chip;
    ir->here = ir->position;
    survey s = {ir, .steps = tw_index(ir, 0)};
    look_at(&s, ir->body, 1, true);
    if (tw_blocks_may_wait(ir)) {
        compilation->plan.persistent = false;
        tw_order_grid(compilation, compilation->plan.spills && !tw_contains(ir->body, TW_MEET), 1);
        return;
    }
    int64_t blocks = count_blocks(ir);
    bool takes_turns = s.has_producer && blocks > chip->cores;
    bool pairs_up = takes_turns && tw_has_room_for_two(chip, s.loaded_bytes) && has_registers_for_two(chip, ir);
    compilation->program->resident_blocks = pairs_up ? 2 : 0;
    int groups = (int)tw_ceil_quotient(tw_thread_count(ir), TW_WARP_GROUP), resident = 1 + pairs_up;
    while (groups == 1 && takes_turns && resident < MOST_RESIDENT &&
           s.loaded_bytes <= tw_shared_limit(chip, resident + 1))
        resident++;
    compilation->resident_groups = groups * resident;
    compilation->thread_registers = pairs_up ? tw_register_limit(chip, tw_thread_count(ir) + TW_WARP, 2)
                                             : tw_split_registers(chip, tw_thread_count(ir), 1).main;
    compilation->plan.persistent &= takes_turns && !pairs_up;
    int stages = stages_over_grid(&s, chip);
    if (blocks > chip->cores)
        compilation->plan.persistent &= even_out(&s, compilation->plan.persistent, chip->cores, stages);
    if (takes_turns)
        tw_pair_blocks(compilation);
    tw_derive_facts(ir);
    /* A workspace is sized by the blocks that start. */
    tw_order_grid(compilation, compilation->plan.persistent || compilation->plan.spills,
                  compilation->plan.persistent && !s.uneven_axes ? stages : 1);
}
