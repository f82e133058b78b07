/* See passes.h. Safe because no value stays in a slot from one run of the block that picks it to the next. */
#include "analysis/access.h"
#include "ascend/passes.h"

static tw_expr *load_first_slot(tw_ir *ir, tw_expr *expr, void *buffer) {
    if (expr->op != TW_LOAD || expr->buffer != buffer)
        return expr;
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < expr->count; axis++)
        indices[axis] = axis < expr->count - 2 ? tw_index(ir, 0) : expr->args[axis];
    return tw_with_args(ir, expr, indices);
}

static void use_first_slot(tw_ir *ir, tw_stmt *block, tw_buffer *buffer) {
    TW_EACH_STMT (stmt, block) {
        tw_rewrite_operands(ir, stmt, load_first_slot, buffer);
        for (int r = 0; r < stmt->region_count; r++) {
            tw_region *region = &stmt->regions[r];
            if (region->buffer != buffer)
                continue;
            *region = stmt->op == TW_ALLOC ? tw_whole(ir, buffer) : tw_clone_region(ir, region);
            for (int axis = 0; axis < buffer->rank - 2; axis++)
                region->start[axis] = tw_index(ir, 0);
        }
        use_first_slot(ir, stmt->body, buffer);
        use_first_slot(ir, stmt->otherwise, buffer);
    }
}

/* The innermost block that holds all `uses` of a buffer. */
static tw_stmt *block_of(tw_ir *ir, tw_stmt *block, const tw_buffer *buffer, int uses) {
    TW_EACH_STMT (stmt, block)
        if (stmt->op != TW_PARALLEL && stmt->body && tw_count_accesses(ir, stmt->body)[buffer->id] == uses)
            return block_of(ir, stmt->body, buffer, uses);
    return block;
}

/* How many accesses there are to an accumulator, if all are to one slot; else 0. */
static int count_uses_of_slot(tw_accesses accesses, const tw_region *sums) {
    int count = 0;
    TW_EACH (access, accesses) {
        const tw_region *region = &access->region;
        count += region->buffer == sums->buffer;
        for (int axis = 0; region->buffer == sums->buffer && axis < region->buffer->rank - 2; axis++)
            if (region->start[axis]->reads_memory || !tw_same(region->start[axis], sums->start[axis]) ||
                (region->extent && region->extent[axis] > 1) || (region->valid && region->valid[axis]))
                return 0;
    }
    return count;
}

static void fold(tw_ir *ir, tw_buffer *buffer, int uses) {
    tw_buffer before = *buffer;
    tw_stmt *trial = tw_clone_block(ir, block_of(ir, ir->body, buffer, uses));
    for (int axis = 0; axis < buffer->rank - 2; axis++)
        buffer->shape[axis] = tw_index(ir, 1);
    use_first_slot(ir, trial, buffer);
    if (tw_reads_old_value(ir, trial, buffer)) {
        *buffer = before;
        return;
    }
    buffer->wanted_versions = (int)(tw_element_count(&before) / tw_element_count(buffer));
    buffer->layout = NULL;
    use_first_slot(ir, ir->body, buffer);
}

void tw_fold_slots(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses) {
        tw_buffer *buffer = access->region.buffer;
        if (access->stmt->op != TW_GEMM || !(access->mode & TW_WRITES) || buffer->space != TW_FRAGMENT ||
            buffer->rank < 3 || tw_is_whole(&access->stmt->regions[0]))
            continue;
        int uses = count_uses_of_slot(accesses, &access->region);
        if (uses)
            fold(ir, buffer, uses);
    }
}
