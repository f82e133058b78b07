/* See passes.h. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "base/text.h"
#include "cuda/passes.h"
#include "cuda/tiles.h"
#include "lower/passes.h"

/* Each load needs events of its own, and there are only so many. */
enum { MOST_BULK_LOADS = 24, MOST_MAP_RANK = 5, NARROWEST_ASYNC = 4 };

/* The most elements, up to 16 bytes, of which every row of the region is a whole, aligned number. */
static int64_t row_alignment(const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    int last = buffer->rank - 1;
    int64_t width = tw_gcd(TW_VECTOR_BYTES / tw_bytes(buffer->dtype), tw_divisor(region->start[last]));
    if (region->valid && region->valid[last])
        width = tw_gcd(width, tw_divisor(region->valid[last]));
    if (buffer->space != TW_GLOBAL)
        return tw_gcd(width, region->extent[last]);
    width = tw_gcd(width, tw_is_constant(buffer->strides[last], 1) ? buffer->alignment / tw_bytes(buffer->dtype) : 1);
    for (int axis = 0; axis < last; axis++)
        width = tw_gcd(width, tw_divisor(buffer->strides[axis]));
    return buffer->alignment ? tw_gcd(width, region->extent[last]) : 1;
}

static bool is_plain_load(const tw_stmt *copy) {
    const tw_buffer *to = copy->regions[0].buffer, *from = copy->regions[1].buffer;
    return to->space == TW_SHARED && from->space == TW_GLOBAL && to->dtype == from->dtype && to->rank && from->rank;
}

/* How many elements each cp.async could move. */
static int64_t async_width(tw_ir *ir, const tw_stmt *copy) {
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    int last = from->buffer->rank - 1;
    int64_t width = tw_gcd(tw_gcd(row_alignment(to), row_alignment(from)), tw_extent(to->buffer, to->buffer->rank - 1));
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

static bool suits_tensor_map(const tw_region *region) {
    const tw_buffer *tensor = region->buffer;
    if (tensor->space != TW_GLOBAL || tensor->rank < 2 || tensor->rank > MOST_MAP_RANK || region->valid ||
        row_alignment(region) * tw_bytes(tensor->dtype) < TW_VECTOR_BYTES)
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const tw_expr *stride = tensor->strides[axis], *shape = tensor->shape[axis];
        if (region->start[axis]->dtype != TW_I32 || (stride->op == TW_INT && stride->integer <= 0) ||
            (shape->op == TW_INT ? shape->integer > INT32_MAX || !shape->integer : shape->dtype != TW_I32))
            return false;
    }
    return true;
}

static bool suits_panels(tw_ir *ir, const tw_region *region) {
    int last = region->buffer->rank - 1;
    if (last < 1 || region->buffer->space != TW_SHARED)
        return false;
    int64_t width = tw_panel_width(region->buffer), rows = region->extent[last - 1];
    return tw_is_aligned_tile(ir, region, width) && region->extent[last] % width == 0 &&
           (rows <= TW_LARGEST_BOX || rows % TW_TILE_ROWS == 0);
}

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    const tw_mode *modes;
    const int *counts;
    tw_taint bound;
    bool has_tma;
    int bulk_loads;
} chooser;

/* The producer runs ahead by itself, so it cannot follow what the other threads work out or write. */
static void choose_load(chooser *c, tw_stmt *copy, bool is_bound, bool is_pipelined) {
    /* A load that ran ahead could pass the taking of a lock. */
    if (c->modes[copy->regions[1].buffer->id] & TW_WRITES && tw_find_ordered_atomic(c->ir->body))
        return;
    int64_t width = async_width(c->ir, copy);
    tw_buffer *tile = copy->regions[0].buffer;
    bool wants_tma = c->has_tma && !c->compilation->options.no_warp_specialization && tile->layout &&
                     tw_thread_count(c->ir) + TW_WARP_GROUP <= TW_MOST_THREADS;
    if (wants_tma && !is_bound && !(c->modes[copy->regions[1].buffer->id] & TW_WRITES) &&
        c->bulk_loads < MOST_BULK_LOADS && suits_tensor_map(&copy->regions[1]) && suits_panels(c->ir, copy->regions)) {
        tw_give_panels(c->compilation, tile);
        copy->engine = TW_BULK_LOAD;
        c->bulk_loads++;
    } else if (width * tw_bytes(tile->dtype) >= (is_pipelined ? NARROWEST_ASYNC : TW_VECTOR_BYTES)) {
        /* A narrow cp.async is slower than a load and a store, and pays only by running ahead. */
        copy->engine = TW_ASYNC_COPY;
        copy->copy.vector = (int)width;
        if (wants_tma)
            tw_note_fallback(c->compilation, copy->position, "TMA cannot make this copy, so cp.async does");
    } else if (is_pipelined) {
        tw_note_fallback(c->compilation, copy->position, "the rows of this copy are not aligned, so it is synchronous");
    }
}

/* Nothing waits for the data to reach global memory, so nothing else in the kernel may touch that tensor. TMA
 * writes whole 16-byte pieces, so rows must end on one. */
static void choose_store(chooser *c, tw_stmt *copy) {
    tw_ir *ir = c->ir;
    const tw_region *to = &copy->regions[0], *from = &copy->regions[1];
    const tw_buffer *tensor = to->buffer;
    if (!c->has_tma || !suits_tensor_map(to) || c->counts[to->buffer->id] != 1 || to->buffer->may_overlap)
        return;
    if (tw_divisor(tensor->shape[tensor->rank - 1]) * tw_bytes(tensor->dtype) % TW_VECTOR_BYTES)
        return;
    for (int axis = 0; axis < to->buffer->rank; axis++)
        if (tw_bounds(to->start[axis]).min < 0)
            return;
    if (from->buffer->space == TW_FRAGMENT && c->compilation->plan.staged_stores) {
        int64_t shape[TW_MAX_RANK];
        int axes[TW_MAX_RANK], rank = tw_long_axes(to, axes);
        for (int i = 0; i < rank; i++)
            shape[i] = to->extent[axes[i]];
        tw_buffer *staged = tw_new_buffer(ir, tw_format(ir->context, "%s_staged", to->buffer->name), TW_SHARED,
                                          to->buffer->dtype, rank, shape);
        tw_region whole = tw_whole(ir, staged);
        if (!suits_panels(ir, &whole))
            return;
        tw_insert(&ir->body, tw_alloc(ir, staged));
        tw_insert(&copy->next, tw_copy(ir, *to, whole));
        copy->regions[0] = whole;
    } else if (from->buffer->dtype == to->buffer->dtype && suits_panels(ir, from)) {
        tw_give_panels(c->compilation, from->buffer);
        copy->engine = TW_BULK_STORE;
    }
}

static void choose_in(chooser *c, tw_stmt *block, bool is_bound, bool repeats, bool is_pipelined) {
    TW_EACH_STMT (stmt, block) {
        c->ir->here = stmt->position;
        bool own_bound = is_bound || tw_has_tainted_operand(&c->bound, stmt);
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
                 has_wgmma && !compilation->options.no_tma};
    choose_in(&c, ir->body, false, false, false);
}
