/* See passes.h. Blocks are independent, so any order is right. In a panel order, block numbers run across the panel
 * first and along it second, so that the blocks resident together cover a near-square of the grid and share operands.
 */
#include "analysis/access.h"
#include "analysis/blocks.h"
#include "base/integer.h"
#include "lower/passes.h"

/* The panel that makes the resident blocks fetch least, judging by the tiles that depend on only one of x and y. */
static int64_t best_panel(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    int64_t bytes[2] = {0, 0};
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses) {
        const tw_region *region = &access->region;
        bool uses[2] = {false, false};
        for (int i = 0; i < region->buffer->rank; i++)
            for (int axis = 0; axis < 2; axis++)
                uses[axis] |= ir->grid[axis].var && tw_depends_on(region->start[i], ir->grid[axis].var);
        if (region->buffer->space == TW_GLOBAL && access->mode == TW_READS && region->extent && uses[0] != uses[1])
            bytes[uses[1]] += tw_smaller(tw_region_size(region), INT32_MAX) * tw_bytes(region->buffer->dtype);
    }
    int64_t panel = 1, cores = compilation->chip->cores;
    while (bytes[1] && panel < cores && 2 * panel * panel * bytes[1] < cores * bytes[0])
        panel *= 2;
    return tw_contains(ir->body, TW_GEMM) && !tw_blocks_may_wait(ir) ? panel : 1;
}

static tw_expr *floor_div(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_FLOOR_DIV, a, b); }
static tw_expr *floor_mod(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_binary(ir, TW_FLOOR_MOD, a, b); }

/* The clamp never acts, but tells the analysis what division by a run-time extent would hide. */
static tw_expr *known_below(tw_ir *ir, tw_expr *value, tw_expr *limit) {
    return tw_binary(ir, TW_MIN, value, tw_binary(ir, TW_MAX, tw_plus(ir, limit, -1), tw_index(ir, 0)));
}

static tw_stmt *bind_indices(tw_compilation *compilation, tw_expr *block, tw_expr *const extents[3]) {
    tw_ir *ir = compilation->ir;
    tw_block lets = {0};
    int across = ir->order == TW_COLUMN_PANELS ? 0 : 1, along = 1 - across;
    int64_t panel = ir->order == TW_ANY_ORDER ? best_panel(compilation) : tw_larger(ir->panel, 1);
    panel = tw_larger(1, tw_smaller(panel, tw_bounds(extents[across]).max));

    tw_expr *plane = tw_mul(ir, extents[0], extents[1]), *values[3] = {[2] = floor_div(ir, block, plane)};
    if (ir->grid[2].var)
        block = tw_emit_index(ir, &lets, "in_plane", floor_mod(ir, block, plane));
    tw_expr *panel_size = tw_times(ir, extents[along], panel);
    tw_expr *first = tw_emit_index(ir, &lets, "panel_start", tw_times(ir, floor_div(ir, block, panel_size), panel));
    tw_expr *rest = tw_emit_index(ir, &lets, "in_panel", floor_mod(ir, block, panel_size));
    tw_expr *width = tw_index(ir, panel);
    if (tw_divisor(extents[across]) % panel != 0) {
        tw_expr *left = tw_binary(ir, TW_MAX, tw_sub(ir, extents[across], first), tw_index(ir, 1));
        width = tw_emit_index(ir, &lets, "panel_width", tw_binary(ir, TW_MIN, width, left));
    }
    values[across] = tw_add(ir, first, floor_mod(ir, rest, width));
    values[along] = floor_div(ir, rest, width);
    for (int axis = 0; axis < 3; axis++) {
        tw_var *var = ir->grid[axis].var;
        tw_expr *value = extents[axis]->op == TW_INT ? known_below(ir, values[axis], extents[axis]) : values[axis];
        if (var)
            tw_emit(&lets, tw_let(ir, var, tw_cast(ir, var->dtype, tw_simplify(ir, value))));
    }
    return lets.first;
}

void tw_order_grid(tw_compilation *compilation, bool persistent, int stages) {
    tw_ir *ir = compilation->ir;
    if (!persistent && ir->grid[0].var && !ir->grid[1].var && !ir->grid[2].var)
        return;
    ir->here = ir->position;
    /* The count is an i64, so that the launch sees one that is too large; those that start fit an i32. */
    tw_expr *extents[3], *wide_total = tw_integer(ir, TW_I64, 1), *total = tw_index(ir, 1);
    for (int axis = 0; axis < 3; axis++) {
        tw_expr *extent = ir->grid[axis].extent ? ir->grid[axis].extent : tw_index(ir, 1);
        extent = tw_simplify(ir, tw_binary(ir, TW_MAX, extent, tw_index(ir, 0)));
        extents[axis] = tw_cast(ir, TW_I32, extent);
        wide_total = tw_mul(ir, wide_total, extent);
        total = tw_mul(ir, total, extents[axis]);
    }
    if (wide_total->op == TW_INT && wide_total->integer > INT32_MAX)
        tw_fail(ir->context, ir->position, "the grid has %lld blocks, over the limit of %d\tgive each block more work",
                (long long)wide_total->integer, INT32_MAX);
    tw_var *first = tw_new_index(ir, persistent ? "first_block" : "block", tw_larger(tw_bounds(total).max, 1));
    tw_block body = {0};
    tw_expr *block = tw_use(ir, first);
    tw_var *turn = NULL;
    if (persistent) {
        ir->block_count = tw_new_var(ir, "block_count", TW_I32);
        turn = tw_new_var(ir, "turn", TW_I32);
        ir->block_count->min = 1;
        turn->min = 0;
        tw_expr *number = tw_add(ir, tw_mul(ir, tw_use(ir, turn), tw_use(ir, ir->block_count)), block);
        block = tw_emit_index(ir, &body, "block", total->op == TW_INT ? known_below(ir, number, total) : number);
    }
    tw_emit(&body, bind_indices(compilation, block, extents));
    tw_emit(&body, ir->body);
    ir->body = body.first;
    if (persistent) {
        tw_expr *later = tw_binary(ir, TW_TRUNC_DIV, tw_sub(ir, tw_plus(ir, total, -1), tw_use(ir, first)),
                                   tw_use(ir, ir->block_count));
        ir->body = tw_for(ir, turn, tw_index(ir, 0), tw_plus(ir, later, 1), ir->body);
        ir->body->loop.stages = stages;
        ir->body->loop.independent = true;
    }
    ir->grid[0] = (tw_axis){first, total->op == TW_INT ? total : wide_total};
    ir->grid[1] = ir->grid[2] = (tw_axis){0};
    tw_hoist_allocations(ir);
}
