/* See passes.h. */
#include "analysis/subscript.h"
#include "analysis/taint.h"
#include "layout/layout.h"
#include "layout/passes.h"
#include "lower/passes.h"

enum { LARGEST_REPLICATED = 16 };

/* ---- Scalars ---- */

typedef struct {
    tw_compilation *compilation;
    tw_taint varying;
} settler;

static bool allocates(const tw_stmt *block, const tw_buffer *buffer) {
    for (; block; block = block->next)
        if (block->op == TW_ALLOC ? block->regions[0].buffer == buffer
                                  : allocates(block->body, buffer) || allocates(block->otherwise, buffer))
            return true;
    return false;
}

/* Whether the block reads the variable anywhere but in a parallel iteration that has just written it. */
static bool is_read_across(tw_ir *ir, tw_stmt *block, const tw_buffer *local) {
    TW_EACH_STMT (stmt, block) {
        tw_accesses own = tw_own_accesses(ir, stmt);
        TW_EACH (access, own)
            if (access->region.buffer == local && (access->mode & TW_READS))
                return true;
        if (stmt->op == TW_PARALLEL
                ? tw_reads_old_value(ir, stmt->body, local)
                : is_read_across(ir, stmt->body, local) || is_read_across(ir, stmt->otherwise, local))
            return true;
    }
    return false;
}

static bool order_loop(tw_stmt *loop, void *compilation) {
    tw_ir *ir = ((tw_compilation *)compilation)->ir;
    if (loop->op != TW_PARALLEL)
        return true;
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses) {
        const tw_buffer *local = access->region.buffer;
        if (local->space != TW_LOCAL || !(access->mode & TW_WRITES) || allocates(loop->body, local) ||
            !is_read_across(ir, ir->body, local))
            continue;
        tw_note_fallback(compilation, loop->position,
                         "a variable carries a value out of an iteration, so the loop runs in order");
        tw_stmt *next = loop->next;
        ir->here = loop->position;
        *loop = *tw_as_serial(ir, loop, false);
        loop->next = next;
        break;
    }
    return false;
}

static void settle_fragment(settler *s, const tw_access *access, bool diverges) {
    tw_ir *ir = s->compilation->ir;
    tw_buffer *fragment = access->region.buffer;
    bool is_alike = !(diverges && (access->mode & TW_WRITES)) && access->stmt->op != TW_ATOMIC;
    for (int axis = 0; axis < fragment->rank; axis++)
        is_alike &= !tw_is_tainted(&s->varying, access->region.start[axis]);
    tw_layout everywhere = {0};
    tw_layout_push(ir, &everywhere, TW_REPLICA, tw_thread_count(ir), TW_IN_THREAD);
    for (int axis = fragment->rank - 1; axis >= 0; axis--)
        tw_layout_push(ir, &everywhere, axis, tw_extent(fragment, axis), TW_IN_OFFSET);
    bool is_wanted = fragment->layout ? tw_layout_span(fragment->layout, TW_REPLICA) == tw_thread_count(ir)
                                      : tw_element_count(fragment) <= LARGEST_REPLICATED;
    if (is_alike && is_wanted) {
        fragment->layout = tw_layout_finish(ir, &everywhere);
        return;
    }
    fragment->space = tw_staging_space(s->compilation, fragment->position);
    fragment->layout = NULL;
    tw_note_fallback(s->compilation, access->stmt->position,
                     "a fragment that is indexed outside a parallel loop lives in shared memory");
}

static void settle_block(settler *s, tw_stmt *block, bool diverges) {
    TW_EACH_STMT (stmt, block) {
        if (tw_ops[stmt->op].is_tile_op)
            continue;
        bool varies = diverges || tw_has_tainted_operand(&s->varying, stmt);
        tw_accesses accesses = tw_own_accesses(s->compilation->ir, stmt);
        TW_EACH (access, accesses)
            if (access->region.buffer->space == TW_FRAGMENT)
                settle_fragment(s, access, varies);
        settle_block(s, stmt->body, varies);
        settle_block(s, stmt->otherwise, varies);
    }
}

void tw_settle_scalars(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    /* With a thread index in use, variables are each thread's own, and may well sum up that thread's iterations. */
    if (!tw_uses_thread_index(ir))
        tw_walk(ir->body, order_loop, compilation);
    settle_block(&(settler){compilation, tw_find_varying(ir)}, ir->body, false);
}

/* ---- Tile operations ---- */

void tw_stage_operand(tw_ir *ir, tw_stmt *stmt, int region, tw_buffer *stage, tw_block *before, tw_block *after) {
    tw_mode mode = tw_region_mode(stmt, region);
    tw_region whole = tw_whole(ir, stage);
    if (mode & TW_READS)
        tw_emit(before, tw_copy(ir, whole, stmt->regions[region]));
    if (mode & TW_WRITES)
        tw_emit(after, tw_copy(ir, stmt->regions[region], whole));
    stmt->regions[region] = whole;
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
    tw_expand(ir, &ir->body, expand_fold, NULL);
    tw_expand(ir, &ir->body, expand_move, &is_per_thread);
}
