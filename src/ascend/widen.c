/* Global memory is read in lines of 512 bytes, whatever part of one a row needs. Tiles sized for a GPU have rows of 64
 * or 128 bytes along K, and L1 has room for far more. The 950's lines are shorter, and tiles for it are
 * often so deep that the Cube waits long for the first. */
#include "analysis/access.h"
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"

typedef struct {
    const tw_chip *chip;
    const int *uses;
    const tw_mode *modes;
    int64_t row_bytes; /* that a load should have */
    int products;      /* in the kernel, which share L1 */
} widener;

/* One operand's load, and the axes of the tile and of the tensor along which K runs. */
typedef struct {
    tw_stmt *copy;
    int axis, tensor_axis;
} feed;

/* Whether each iteration loads the whole operand, as the next piece of one strip of a tensor. */
static bool find_feed(tw_ir *ir, const widener *w, const tw_stmt *loop, const tw_stmt *gemm, int side, feed *f) {
    const tw_buffer *tile = gemm->regions[side].buffer;
    *f = (feed){loop->body, side == 1 ? !gemm->gemm.transpose_a : gemm->gemm.transpose_b};
    while (f->copy && (f->copy->op != TW_COPY || f->copy->regions[0].buffer != tile))
        f->copy = f->copy->next;
    if (!f->copy || tile->rank != 2 || w->uses[tile->id] != 2 || !tw_is_whole(&gemm->regions[side]) ||
        !tw_is_whole(&f->copy->regions[0]))
        return false;
    const tw_region *from = &f->copy->regions[1];
    int axes[TW_MAX_RANK];
    if (from->buffer->space != TW_GLOBAL || from->buffer->dtype != tile->dtype || from->valid ||
        w->modes[from->buffer->id] & TW_WRITES || tw_long_axes(from, axes) != 2)
        return false;
    f->tensor_axis = axes[f->axis];
    for (int axis = 0; axis < from->buffer->rank; axis++) {
        int64_t factor;
        if (!tw_linear_in(ir, from->start[axis], loop->vars[0], &factor) ||
            factor != (axis == f->tensor_axis ? from->extent[axis] : 0))
            return false;
    }
    return true;
}

/* The product of a loop that does nothing but load its two operands and add it to one accumulator; else NULL. */
static tw_stmt *find_product(tw_ir *ir, const widener *w, const tw_stmt *loop, feed feeds[2]) {
    tw_stmt *stmt = loop->op == TW_FOR ? loop->body : NULL;
    for (int copies = 0; stmt && stmt->op != TW_GEMM; stmt = stmt->next)
        if (stmt->op == TW_COPY ? ++copies > 2 : stmt->op != TW_LET || stmt->args[0]->reads_memory)
            return NULL;
    if (!stmt || stmt->next || tw_is_scaled(stmt) || !tw_is_whole(&stmt->regions[0]))
        return NULL;
    tw_expr *is_first = tw_binary(ir, TW_EQ, tw_use(ir, loop->vars[0]), loop->args[0]);
    bool adds_up = tw_is_constant(stmt->args[0], false) || tw_same(stmt->args[0], is_first);
    return adds_up && find_feed(ir, w, loop, stmt, 1, &feeds[0]) && find_feed(ir, w, loop, stmt, 2, &feeds[1]) ? stmt
                                                                                                               : NULL;
}

/* How many iterations to join: enough to fill lines, if two versions fit and little of the last is padding. */
static int64_t choose_factor(const widener *w, const feed feeds[2], tw_expr *trips) {
    int64_t wanted = 1, bytes = 0;
    for (int i = 0; i < 2; i++) {
        const tw_buffer *tile = feeds[i].copy->regions[0].buffer;
        int64_t square = tw_square(tile->dtype), size = tw_bytes(tile->dtype);
        bytes += tw_round_up(tw_extent(tile, 0), square) * tw_round_up(tw_extent(tile, 1), square) * size;
        if (feeds[i].axis == 1)
            wanted = tw_larger(wanted, w->row_bytes / (tw_extent(tile, 1) * size));
    }
    int64_t most = tw_bounds(trips).max;
    int64_t factor = tw_smaller(tw_smaller(wanted, most), w->chip->memories[TW_L1].capacity / w->products / 2 / bytes);
    return factor > 1 && most < INT32_MAX ? tw_ceil_quotient(most, tw_ceil_quotient(most, factor)) : factor;
}

static void set_depth(tw_ir *ir, tw_stmt *gemm, const feed feeds[2], int64_t depth) {
    for (int i = 0; i < 2; i++) {
        tw_buffer *tile = gemm->regions[1 + i].buffer;
        feeds[i].copy->regions[1].extent[feeds[i].tensor_axis] = depth;
        tile->shape[feeds[i].axis] = tw_index(ir, depth);
        gemm->regions[1 + i] = tw_whole(ir, tile);
        feeds[i].copy->regions[0] = tw_whole(ir, tile);
    }
}

/* Twice the steps and twice the versions, in the same memory. */
static void halve(tw_ir *ir, const widener *w, tw_stmt *loop, tw_stmt *gemm, const feed feeds[2]) {
    const tw_buffer *a = gemm->regions[1].buffer, *b = gemm->regions[2].buffer;
    int64_t depth = tw_extent(a, feeds[0].axis) / 2, bytes = tw_bytes(a->dtype);
    tw_expr *trips = tw_trip_count(ir, loop);
    if (loop->loop.stages < 2 || 2 * loop->loop.stages > w->chip->memories[TW_L1].max_versions || a->wanted_versions ||
        b->wanted_versions || depth * bytes < w->row_bytes || tw_extent(a, feeds[0].axis) % (2 * tw_square(a->dtype)) ||
        tw_bounds(trips).max > INT32_MAX / 2)
        return;
    tw_var *step = tw_new_var(ir, loop->vars[0]->name, loop->vars[0]->dtype);
    tw_expr *index = tw_add(ir, loop->args[0], tw_over(ir, tw_use(ir, step), 2));
    tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, loop->vars, &index});
    if (!tw_is_constant(gemm->args[0], false))
        gemm->args[0] = tw_equals(ir, tw_use(ir, step), 0);
    for (int i = 0; i < 2; i++)
        tw_slice_region(ir, &feeds[i].copy->regions[1], feeds[i].tensor_axis,
                        tw_times(ir, tw_modulo(ir, tw_use(ir, step), 2), depth), depth);
    set_depth(ir, gemm, feeds, depth);
    loop->vars[0] = step;
    loop->args[0] = tw_integer(ir, step->dtype, 0);
    loop->args[1] = tw_cast(ir, step->dtype, tw_times(ir, trips, 2));
    loop->loop.stages *= 2;
}

static tw_stmt *widen(tw_ir *ir, tw_stmt *loop, void *w) {
    feed feeds[2];
    tw_stmt *gemm = find_product(ir, w, loop, feeds);
    tw_expr *trips = gemm ? tw_trip_count(ir, loop) : NULL;
    int64_t factor = gemm ? choose_factor(w, feeds, trips) : 1;
    if (gemm && factor < 2)
        halve(ir, w, loop, gemm, feeds);
    if (factor < 2)
        return loop;
    tw_var *group = tw_new_var(ir, loop->vars[0]->name, loop->vars[0]->dtype);
    tw_expr *done = tw_times(ir, tw_use(ir, group), factor), *index = tw_add(ir, loop->args[0], done);
    tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, loop->vars, &index});
    if (!tw_is_constant(gemm->args[0], false))
        gemm->args[0] = tw_equals(ir, tw_use(ir, group), 0);
    int64_t depth = feeds[0].copy->regions[1].extent[feeds[0].tensor_axis];
    for (int i = 0; i < 2 && tw_divisor(trips) % factor; i++)
        tw_limit_region(ir, &feeds[i].copy->regions[1], feeds[i].tensor_axis,
                        tw_times(ir, tw_sub(ir, trips, done), depth));
    set_depth(ir, gemm, feeds, depth * factor);
    loop->vars[0] = group;
    loop->args[0] = tw_integer(ir, group->dtype, 0);
    loop->args[1] = tw_cast(ir, group->dtype, tw_simplify(ir, tw_over(ir, tw_plus(ir, trips, factor - 1), factor)));
    return loop;
}

static tw_stmt *count_product(tw_ir *ir, tw_stmt *stmt, void *w) {
    (void)ir;
    ((widener *)w)->products += stmt->op == TW_GEMM;
    return stmt;
}

void tw_widen_loads(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    widener w = {compilation->chip, tw_count_accesses(ir, ir->body), tw_buffer_modes(ir),
                 compilation->chip->architecture == TW_ARCH_3510 ? TW_LINE_BYTES / 2 : TW_LINE_BYTES};
    if (tw_contains(ir->body, TW_STREAM) || compilation->plan.tile_bytes[TW_L1])
        return;
    tw_expand(ir, &ir->body, count_product, &w);
    tw_expand(ir, &ir->body, widen, &w);
    TW_EACH_STMT (stmt, ir->body)
        if (stmt->op == TW_ALLOC)
            stmt->regions[0] = tw_whole(ir, stmt->regions[0].buffer);
    /* Should L1 overflow all the same, the last attempt keeps the author's tiles. */
    compilation->smaller_tiles[TW_L1] = w.products > 0;
}
