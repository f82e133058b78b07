/* See passes.h. */
#include "analysis/taint.h"
#include "layout/graph.h"
#include "lower/passes.h"

typedef struct {
    tw_compilation *compilation;
    tw_taint varying;
} settler;

bool tw_allocates(const tw_stmt *block, const tw_buffer *buffer) {
    for (; block; block = block->next)
        if (block->op == TW_ALLOC ? block->regions[0].buffer == buffer
                                  : tw_allocates(block->body, buffer) || tw_allocates(block->otherwise, buffer))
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
        if (local->space != TW_LOCAL || !(access->mode & TW_WRITES) || tw_allocates(loop->body, local) ||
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
                                      : tw_element_count(fragment) <= TW_LARGEST_REPLICATED;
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
