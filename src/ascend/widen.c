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
    int axis, tensor_axis, users;
} feed;

/* A loop that does nothing but load operands and add up their products. */
typedef struct {
    tw_stmt *loop;
    TW_LIST(feed) feeds;
    TW_LIST(tw_stmt *) gemms;
} sweep;

static tw_buffer *tile_of(const feed *f) { return f->copy->regions[0].buffer; }
static int64_t depth_of(const feed *f) { return tw_extent(tile_of(f), f->axis); }

/* Whether each iteration loads the whole operand, as the next piece of one strip of a tensor. */
static bool walks_a_strip(tw_ir *ir, const widener *w, const tw_stmt *loop, feed *f) {
    const tw_buffer *tile = tile_of(f);
    if (!f->users || tile->rank != 2 || w->uses[tile->id] != 1 + f->users || !tw_is_whole(&f->copy->regions[0]))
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

static bool use_feed(sweep *s, const tw_region *operand, int axis) {
    TW_EACH (f, s->feeds)
        if (tile_of(f) == operand->buffer && (!f->users++ || f->axis == axis)) {
            f->axis = axis;
            return tw_is_whole(operand);
        }
    return false;
}

static bool add_product(tw_ir *ir, sweep *s, tw_stmt *gemm) {
    bool may_clear = true;
    TW_EACH (earlier, s->gemms)
        may_clear &= (*earlier)->regions[0].buffer != gemm->regions[0].buffer;
    TW_PUSH(ir->context, s->gemms, gemm);
    tw_expr *is_first = tw_binary(ir, TW_EQ, tw_use(ir, s->loop->vars[0]), s->loop->args[0]);
    return (tw_is_constant(gemm->args[0], false) || (may_clear && tw_same(gemm->args[0], is_first))) &&
           !tw_is_scaled(gemm) && tw_is_whole(&gemm->regions[0]) &&
           use_feed(s, &gemm->regions[1], !gemm->gemm.transpose_a) &&
           use_feed(s, &gemm->regions[2], gemm->gemm.transpose_b);
}

static bool is_sweep(tw_ir *ir, const widener *w, sweep *s) {
    if (s->loop->op != TW_FOR)
        return false;
    TW_EACH_STMT (stmt, s->loop->body) {
        bool is_idle =
            (stmt->op == TW_LET || (stmt->op == TW_ASSERT && !tw_depends_on(stmt->args[0], s->loop->vars[0]))) &&
            !stmt->args[0]->reads_memory;
        if (stmt->op == TW_COPY)
            TW_PUSH(ir->context, s->feeds, (feed){stmt});
        else if (stmt->op == TW_GEMM ? !add_product(ir, s, stmt) : !is_idle)
            return false;
    }
    TW_EACH (f, s->feeds)
        if (!walks_a_strip(ir, w, s->loop, f))
            return false;
    return s->gemms.count > 0;
}

/* How many iterations to join: enough to fill lines, if two versions fit and little of the last is padding. */
static int64_t choose_factor(const widener *w, const sweep *s, tw_expr *trips) {
    int64_t wanted = 1, bytes = 0;
    TW_EACH (f, s->feeds) {
        const tw_buffer *tile = tile_of(f);
        int64_t square = tw_square(tile->dtype), size = tw_bytes(tile->dtype);
        bytes += tw_round_up(tw_extent(tile, 0), square) * tw_round_up(tw_extent(tile, 1), square) * size;
        if (f->axis == 1)
            wanted = tw_larger(wanted, w->row_bytes / (tw_extent(tile, 1) * size));
    }
    int64_t most = tw_bounds(trips).max, room = w->chip->memories[TW_L1].capacity * s->gemms.count / w->products;
    int64_t factor = tw_smaller(tw_smaller(wanted, most), room / 2 / tw_larger(bytes, 1));
    return factor > 1 && most < INT32_MAX ? tw_ceil_quotient(most, tw_ceil_quotient(most, factor)) : factor;
}

static void set_depth(tw_ir *ir, const feed *f, int64_t depth) {
    f->copy->regions[1].extent[f->tensor_axis] = depth;
    tile_of(f)->shape[f->axis] = tw_index(ir, depth);
    f->copy->regions[0] = tw_whole(ir, tile_of(f));
}

/* Makes `step` the loop's index, once its tiles have their new depths. It starts with trip `done` of the old. */
static void restep(tw_ir *ir, const sweep *s, tw_var *step, tw_expr *done, tw_expr *steps) {
    tw_stmt *loop = s->loop;
    tw_expr *index = tw_add(ir, loop->args[0], done);
    tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, loop->vars, &index});
    TW_EACH (each, s->gemms) {
        tw_stmt *gemm = *each;
        if (!tw_is_constant(gemm->args[0], false))
            gemm->args[0] = tw_equals(ir, tw_use(ir, step), 0);
        for (int side = 1; side < 3; side++)
            gemm->regions[side] = tw_whole(ir, gemm->regions[side].buffer);
    }
    loop->vars[0] = step;
    loop->args[0] = tw_integer(ir, step->dtype, 0);
    loop->args[1] = tw_cast(ir, step->dtype, steps);
}

/* Twice the steps and twice the versions, in the same memory. */
static void halve(tw_ir *ir, const widener *w, const sweep *s, tw_var *step, tw_expr *trips) {
    int *stages = &s->loop->loop.stages;
    if (*stages < 2 || 2 * *stages > w->chip->memories[TW_L1].max_versions || tw_bounds(trips).max > INT32_MAX / 2)
        return;
    TW_EACH (f, s->feeds) {
        const tw_buffer *tile = tile_of(f);
        if (tile->wanted_versions || depth_of(f) / 2 * tw_bytes(tile->dtype) < w->row_bytes ||
            depth_of(f) % (2 * tw_square(tile->dtype)))
            return;
    }
    TW_EACH (f, s->feeds) {
        int64_t depth = depth_of(f) / 2;
        tw_slice_region(ir, &f->copy->regions[1], f->tensor_axis,
                        tw_times(ir, tw_modulo(ir, tw_use(ir, step), 2), depth), depth);
        set_depth(ir, f, depth);
    }
    restep(ir, s, step, tw_over(ir, tw_use(ir, step), 2), tw_times(ir, trips, 2));
    *stages *= 2;
}

static void join(tw_ir *ir, const sweep *s, tw_var *group, tw_expr *trips, int64_t factor) {
    tw_expr *done = tw_times(ir, tw_use(ir, group), factor);
    TW_EACH (f, s->feeds) {
        if (tw_divisor(trips) % factor)
            tw_limit_region(ir, &f->copy->regions[1], f->tensor_axis,
                            tw_times(ir, tw_sub(ir, trips, done), depth_of(f)));
        set_depth(ir, f, depth_of(f) * factor);
    }
    restep(ir, s, group, done, tw_simplify(ir, tw_over(ir, tw_plus(ir, trips, factor - 1), factor)));
}

static tw_stmt *widen(tw_ir *ir, tw_stmt *loop, void *w) {
    sweep s = {loop};
    if (!is_sweep(ir, w, &s))
        return loop;
    tw_expr *trips = tw_trip_count(ir, loop);
    tw_var *step = tw_new_var(ir, loop->vars[0]->name, loop->vars[0]->dtype);
    int64_t factor = choose_factor(w, &s, trips);
    if (factor < 2)
        halve(ir, w, &s, step, trips);
    else
        join(ir, &s, step, trips, factor);
    /* Such a loop always gains from loading ahead, so it needs no asking. */
    loop->loop.stages = loop->loop.stages ? loop->loop.stages : 2;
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
                 compilation->chip->full_row_bytes};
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
