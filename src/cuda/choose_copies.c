/* See passes.h. */
#include "analysis/access.h"
#include "analysis/blocks.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "cuda/passes.h"
#include "cuda/tile_writes.h"
#include "cuda/tiles.h"
#include "lower/passes.h"

/* Each load needs events of its own, and there are only so many. */
enum { MOST_BULK_LOADS = 24, NARROWEST_ASYNC = 4 };

static bool is_plain_load(const tw_stmt *copy) {
    const tw_buffer *to = copy->regions[0].buffer, *from = copy->regions[1].buffer;
    return to->space == TW_SHARED && from->space == TW_GLOBAL && to->dtype == from->dtype && to->rank && from->rank;
}

/* How many elements each cp.async could move. */
static int64_t async_width(tw_ir *ir, const tw_stmt *copy) {
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    int last = from->buffer->rank - 1;
    int64_t width =
        tw_gcd(tw_gcd(tw_row_alignment(to), tw_row_alignment(from)), tw_extent(to->buffer, to->buffer->rank - 1));
    tw_expr *end = tw_plus(ir, from->start[last], from->extent[last]);
    if (!tw_prove(ir, tw_binary(ir, TW_LE, end, from->buffer->shape[last])))
        width = tw_gcd(width, tw_divisor(from->buffer->shape[last]));
    const tw_layout *layout = to->buffer->layout;
    if (layout) {
        bool runs_along_rows = layout->count && layout->digits[0].axis == to->buffer->rank - 1 &&
                               layout->digits[0].weight == 1 && layout->digits[0].stride == 1;
        width = runs_along_rows ? tw_gcd(width, layout->digits[0].radix) : 1;
        for (int i = 1; i < layout->count; i++)
            width = tw_gcd(width, layout->digits[i].stride);
        if (layout->swizzle.bits)
            width = tw_gcd(width, INT64_C(1) << layout->swizzle.base);
    }
    return tw_gcd(width, copy->copy.vector);
}

static bool suits_panels(tw_ir *ir, const tw_region *region) {
    int last = region->buffer->rank - 1;
    if (last < 1 || region->buffer->space != TW_SHARED)
        return false;
    int64_t width = tw_panel_width(region->buffer), rows = region->extent[last - 1];
    return tw_is_aligned_tile(ir, region, width) && region->extent[last] % width == 0 &&
           (rows <= TW_LARGEST_BOX || rows % TW_TILE_ROWS == 0);
}

/* A tile of one axis is fetched as it lies. */
static bool suits_one_run(const tw_region *region) {
    return region->buffer->rank == 1 && tw_is_whole(region) && region->extent[0] > 1 &&
           (region->extent[0] <= TW_LARGEST_BOX || region->extent[0] % TW_LARGEST_BOX == 0);
}

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    const tw_mode *modes;
    const int *counts;
    tw_taint bound, varying;
    bool has_tma, blocks_wait;
    int bulk_loads;
} chooser;

/* The producer runs ahead by itself, so it cannot follow what the other threads work out or write. */
static void choose_load(chooser *c, tw_stmt *copy, bool is_bound, bool is_pipelined) {
    /* A load that ran ahead could pass the taking of a lock. */
    if (c->modes[copy->regions[1].buffer->id] & TW_WRITES && c->blocks_wait)
        return;
    int64_t width = async_width(c->ir, copy);
    tw_buffer *tile = copy->regions[0].buffer;
    bool wants_tma = c->has_tma && !c->compilation->options.no_warp_specialization && (tile->layout || is_pipelined) &&
                     tw_thread_count(c->ir) + TW_WARP_GROUP <= TW_MOST_THREADS;
    if (wants_tma && !is_bound && !(c->modes[copy->regions[1].buffer->id] & TW_WRITES) &&
        c->bulk_loads < MOST_BULK_LOADS && tw_suits_tensor_map(&copy->regions[1]) &&
        (suits_panels(c->ir, copy->regions) || suits_one_run(copy->regions))) {
        tw_give_panels(c->compilation, tile);
        copy->engine = TW_BULK_LOAD;
        c->bulk_loads++;
    } else if (width * tw_bytes(tile->dtype) >= (is_pipelined ? NARROWEST_ASYNC : TW_VECTOR_BYTES)) {
        /* A narrow cp.async is slower than a load and a store, and pays only by running ahead. */
        copy->engine = TW_ASYNC_COPY;
        copy->copy.vector = (int)width;
        if (wants_tma && tile->layout)
            tw_note_fallback(c->compilation, copy->position, "TMA cannot make this copy, so cp.async does");
    } else if (is_pipelined) {
        tw_note_fallback(c->compilation, copy->position, "the rows of this copy are not aligned, so it is synchronous");
    }
}

/* Nothing waits for the data to reach global memory, so nothing else in the kernel may touch that tensor. */
static void choose_store(chooser *c, tw_stmt *copy) {
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    if (!c->has_tma || c->blocks_wait || !tw_tma_can_store(to) || c->counts[to->buffer->id] != 1 ||
        from->buffer->dtype != to->buffer->dtype || !suits_panels(c->ir, from))
        return;
    for (int axis = 0; axis < to->buffer->rank; axis++)
        if (tw_bounds(to->start[axis]).min < 0)
            return;
    tw_give_panels(c->compilation, from->buffer);
    copy->engine = TW_BULK_STORE;
}

/* Of a copy, or of a loop. */
static bool find_tile_write(chooser *c, tw_stmt *stmt, tw_tile_write *found) {
    tw_stmt *loop = stmt->op == TW_COPY ? tw_as_parallel(c->ir, stmt) : stmt;
    tw_learn(c->ir, loop);
    return tw_find_tile_write(c->ir, &c->varying, loop, found);
}

/* Whether the loop touches this buffer, or else some fragment, and only at the element that its own indices name. */
static bool follows(tw_ir *ir, tw_stmt *loop, const tw_buffer *buffer) {
    bool touches = false;
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses) {
        const tw_region *at = &access->region;
        if (buffer ? at->buffer != buffer : at->buffer->space != TW_FRAGMENT || at->buffer->rank != 2)
            continue;
        if (!tw_is_var(at->start[0], loop->vars[0]) || !tw_is_var(at->start[1], loop->vars[1]))
            return false;
        touches = true;
    }
    return touches;
}

/* Authors pass a result through shared memory to reach TMA. The warps' own staging does that with no barrier. */
static void skip_staging(chooser *c, tw_stmt *stmt, bool repeats) {
    tw_tile_write first, second;
    if (!c->has_tma || !stmt->next || !find_tile_write(c, stmt, &first))
        return;
    tw_buffer *tile = first.box.buffer;
    if (tile->space == TW_SHARED && tile->rank == 2 && c->counts[tile->id] == 2 && tw_is_whole(&first.box) &&
        follows(c->ir, first.loop, tile) && follows(c->ir, first.loop, NULL) &&
        find_tile_write(c, stmt->next, &second) && follows(c->ir, second.loop, tile) &&
        tw_suits_bulk_store(c->ir, &second, repeats)) {
        tile->space = TW_FRAGMENT;
        tile->layout = NULL;
    }
}

static void choose_in(chooser *c, tw_stmt *block, bool is_bound, bool repeats, bool is_pipelined) {
    TW_EACH_STMT (stmt, block) {
        c->ir->here = stmt->position;
        bool own_bound = is_bound || tw_has_tainted_operand(&c->bound, stmt);
        skip_staging(c, stmt, repeats);
        if (stmt->op == TW_COPY && is_plain_load(stmt))
            choose_load(c, stmt, own_bound, is_pipelined);
        else if (stmt->op == TW_COPY && !repeats)
            choose_store(c, stmt);
        if (stmt->op != TW_PARALLEL) {
            choose_in(c, stmt->body, own_bound, repeats || tw_is_loop(stmt),
                      is_pipelined || (stmt->op == TW_FOR && stmt->loop.stages > 1));
            choose_in(c, stmt->otherwise, own_bound, repeats, is_pipelined);
        }
    }
}

static bool look_for_wgmma(tw_stmt *stmt, void *found) {
    *(bool *)found |= stmt->engine == TW_TENSOR;
    return true;
}

void tw_choose_copies(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool has_wgmma = false;
    tw_walk(ir->body, look_for_wgmma, &has_wgmma);
    chooser c = {compilation,
                 ir,
                 tw_buffer_modes(ir),
                 tw_count_accesses(ir, ir->body),
                 tw_find_stream_bound(ir),
                 tw_find_varying(ir),
                 has_wgmma && !compilation->options.no_tma,
                 tw_blocks_may_wait(ir)};
    choose_in(&c, ir->body, false, false, false);
}
