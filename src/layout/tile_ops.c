/* See passes.h. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "layout/passes.h"
#include "lower/passes.h"

/* Slots of each thread: for a piece of a source that is read from memory; and for any fragment, which the unrolled code
 * grows with, and which is by then mostly spilled. */
enum { PIECE_SLOTS = 64, MOST_SLOTS = 512 };

void tw_stage_operand(tw_ir *ir, tw_stmt *stmt, int region, tw_buffer *stage, tw_block *before, tw_block *after) {
    tw_mode mode = tw_region_mode(stmt, region);
    tw_region whole = tw_whole(ir, stage);
    if (mode & TW_READS)
        tw_emit(before, tw_copy(ir, whole, stmt->regions[region]));
    if (mode & TW_WRITES)
        tw_emit(after, tw_copy(ir, stmt->regions[region], whole));
    stmt->regions[region] = whole;
}

/* The same fold on `count` steps of one axis of its source. Along the reduced axis, it adds to the earlier pieces. */
static tw_stmt *piece_of(tw_ir *ir, const tw_stmt *fold, int axis, tw_expr *first, int64_t count) {
    tw_stmt *piece = tw_clone_stmt(ir, fold);
    tw_region *to = &piece->regions[0], *from = &piece->regions[1];
    int axes[TW_MAX_RANK], next = 0;
    tw_long_axes(to, axes);
    for (int before = 0; before < axis; before++)
        next += from->extent[before] != 1 && (fold->op == TW_SCAN || before != fold->fold.axis);
    from->start[axis] = tw_add(ir, from->start[axis], first);
    from->extent[axis] = count;
    if (axis == fold->fold.axis) {
        piece->fold.keep |= !tw_is_constant(first, 0);
    } else {
        to->start[axes[next]] = tw_add(ir, to->start[axes[next]], first);
        to->extent[axes[next]] = count;
    }
    return piece;
}

/* A large source in memory passes through the registers in pieces along its longest axis. */
static tw_stmt *cut_fold(tw_ir *ir, tw_stmt *fold, void *unused) {
    const tw_region *to = &fold->regions[0], *from = &fold->regions[1];
    if ((fold->op != TW_REDUCE && fold->op != TW_SCAN) || from->buffer->space == TW_FRAGMENT || from->valid ||
        to->valid || (to->buffer == from->buffer && !(tw_is_whole(to) && tw_is_whole(from))) ||
        (to->buffer->may_overlap && from->buffer->may_overlap))
        return fold;
    int axis = -1;
    for (int i = 0; i < from->buffer->rank; i++)
        if ((fold->op == TW_REDUCE || i != fold->fold.axis) && (axis < 0 || from->extent[i] > from->extent[axis]))
            axis = i;
    int64_t pieces = tw_ceil_quotient(tw_region_size(from), PIECE_SLOTS * tw_thread_count(ir));
    if (pieces <= 2 || axis < 0 || from->extent[axis] == 1)
        return fold;
    int64_t extent = from->extent[axis], step = INT64_C(1) << tw_log2(tw_larger(extent / pieces, 1));
    tw_var *index = tw_new_index(ir, "piece", extent / step);
    tw_block out = {0};
    tw_emit(&out, piece_of(ir, fold, axis, tw_index(ir, 0), step));
    tw_emit(&out, tw_for(ir, index, tw_index(ir, 1), tw_index(ir, extent / step),
                         piece_of(ir, fold, axis, tw_times(ir, tw_use(ir, index), step), step)));
    if (extent % step)
        tw_emit(&out, piece_of(ir, fold, axis, tw_index(ir, extent / step * step), extent % step));
    tw_expand(ir, &out.first, cut_fold, unused);
    return out.first;
}

static bool note_product(tw_stmt *stmt, void *is_multiplied) {
    for (int r = 0; r < stmt->region_count && stmt->op == TW_GEMM; r++)
        ((bool *)is_multiplied)[stmt->regions[r].buffer->id] = true;
    return true;
}

static void evict_huge_fragments(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool *is_multiplied = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    tw_walk(ir->body, note_product, is_multiplied);
    TW_EACH (each, ir->buffers) {
        tw_buffer *buffer = *each;
        if (buffer->space != TW_FRAGMENT || is_multiplied[buffer->id] ||
            tw_element_count(buffer) <= MOST_SLOTS * tw_thread_count(ir))
            continue;
        tw_note_fallback(compilation, buffer->position,
                         "this fragment is far larger than the registers, so it lives in memory");
        buffer->space = tw_staging_space(compilation, buffer->position);
        buffer->layout = NULL;
    }
}

static tw_stmt *expand_fold(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op != TW_REDUCE && stmt->op != TW_SCAN)
        return stmt;
    tw_block before = {0}, after = {0};
    for (int r = 1; r >= 0; r--) {
        const tw_region *region = &stmt->regions[r];
        const tw_buffer *buffer = region->buffer;
        if (buffer->space != TW_FRAGMENT || !tw_is_whole(region))
            tw_stage_operand(ir, stmt, r,
                             tw_declare(ir, buffer->name, TW_FRAGMENT, buffer->dtype, buffer->rank, region->extent),
                             &before, &after);
    }
    tw_emit(&before, stmt);
    tw_emit(&before, after.first);
    return before.first;
}

/* One thread does it, and shared memory takes the old value to the others. */
static tw_stmt *share_result(tw_ir *ir, tw_stmt *atomic) {
    tw_var *result = atomic->vars[0];
    tw_buffer *slot = tw_declare(ir, result->name, TW_SHARED, result->dtype, 1, (int64_t[]){1});
    tw_expr *zero = tw_index(ir, 0);
    atomic->vars[0] = tw_new_var(ir, result->name, result->dtype);
    atomic->next = tw_store(ir, slot, &zero, tw_use(ir, atomic->vars[0]));
    tw_stmt *once = tw_parallel(ir, 1, (int64_t[]){1});
    once->parallel.is_implied = true;
    once->body = atomic;
    once->next = tw_let(ir, result, tw_load(ir, slot, &zero));
    return once;
}

static tw_stmt *expand_move(tw_ir *ir, tw_stmt *stmt, void *is_per_thread) {
    if (stmt->op == TW_ATOMIC && stmt->var_count && stmt->regions[0].buffer->space != TW_LOCAL &&
        !*(bool *)is_per_thread)
        return share_result(ir, stmt);
    bool is_move = (stmt->op == TW_COPY || stmt->op == TW_FILL) && stmt->engine == TW_CONTROL;
    return is_move ? tw_as_parallel(ir, stmt) : stmt;
}

void tw_expand_tile_ops(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool is_per_thread = tw_uses_thread_index(ir);
    evict_huge_fragments(compilation);
    tw_expand(ir, &ir->body, cut_fold, NULL);
    tw_expand(ir, &ir->body, expand_fold, NULL);
    tw_expand(ir, &ir->body, expand_move, &is_per_thread);
}
