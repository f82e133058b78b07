/* Every value was given a buffer of its own, so an accumulator is copied out and back in each trip. A copy goes away
 * if its source could have been made in its destination:
 *
 *     copy next, acc; gemm next, a, b; copy acc, next    =>    gemm acc, a, b
 *
 * That is so if the source lives only in this block, up to the copy, and the destination's old value is not needed
 * once the source differs from it. */
#include "triton/triton.h"

#include "analysis/access.h"

typedef struct {
    tw_ir *ir;
    tw_buffer *to, *from;
} pair;

static bool is_whole_copy(const tw_stmt *stmt) {
    const tw_buffer *to = stmt->regions[0].buffer, *from = stmt->regions[1].buffer;
    if (stmt->op != TW_COPY || to->space != TW_FRAGMENT || from->space != TW_FRAGMENT || to->dtype != from->dtype ||
        to->rank != from->rank || !tw_is_whole(&stmt->regions[0]) || !tw_is_whole(&stmt->regions[1]))
        return false;
    for (int axis = 0; axis < to->rank; axis++)
        if (tw_extent(to, axis) != tw_extent(from, axis))
            return false;
    return true;
}

/* Whether each iteration of a loop touches just one element of the two buffers. */
static bool is_elementwise(const pair *p, tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(p->ir, loop);
    TW_EACH (access, accesses) {
        const tw_region *region = &access->region;
        for (int axis = 0; (region->buffer == p->to || region->buffer == p->from) && axis < p->to->rank; axis++)
            if (loop->var_count != p->to->rank || !tw_is_var(region->start[axis], loop->vars[axis]))
                return false;
    }
    return true;
}

/* Follows statements up to `end`. `differs` says whether the source may no longer be the destination's value. */
static bool can_share(const pair *p, tw_stmt *block, const tw_stmt *end, bool *differs) {
    for (tw_stmt *stmt = block; stmt != end; stmt = stmt->next) {
        if (stmt->op == TW_ALLOC)
            continue;
        if (stmt->op == TW_IF) {
            bool other = *differs;
            if (!can_share(p, stmt->body, NULL, differs) || !can_share(p, stmt->otherwise, NULL, &other))
                return false;
            *differs |= other;
            continue;
        }
        tw_mode old = tw_mode_of(p->ir, stmt, p->to);
        bool writes = tw_mode_of(p->ir, stmt, p->from) & TW_WRITES;
        if (old & TW_WRITES || (old && *differs))
            return false;
        if (old && writes && is_whole_copy(stmt))
            continue;
        if (old && writes && (stmt->op != TW_PARALLEL || !is_elementwise(p, stmt)))
            return false;
        *differs |= writes;
    }
    return true;
}

static int accesses_to(tw_ir *ir, tw_stmt *block, const tw_stmt *end, const tw_buffer *buffer) {
    int count = 0;
    for (tw_stmt *stmt = block; stmt != end; stmt = stmt->next) {
        tw_accesses accesses = stmt->op == TW_ALLOC ? (tw_accesses){0} : tw_accesses_of(ir, stmt);
        TW_EACH (access, accesses)
            count += access->region.buffer == buffer;
    }
    return count;
}

static void try_merging(tw_ir *ir, tw_stmt *block, const tw_stmt *copy) {
    pair p = {ir, copy->regions[0].buffer, copy->regions[1].buffer};
    if (p.to == p.from || accesses_to(ir, block, copy->next, p.from) != accesses_to(ir, ir->body, NULL, p.from))
        return;
    /* What comes before the source is first written does not matter. */
    while (block->op == TW_ALLOC || !tw_mode_of(ir, block, p.from))
        block = block->next;
    if (block == copy || !can_share(&p, block, copy, &(bool){false}))
        return;
    for (tw_stmt *stmt = block; stmt != copy->next; stmt = stmt->next)
        tw_retarget(ir, stmt, p.from, p.to);
}

static void merge_in(tw_ir *ir, tw_stmt *block) {
    TW_EACH_STMT (stmt, block)
        if (stmt->op != TW_PARALLEL) {
            merge_in(ir, stmt->body);
            merge_in(ir, stmt->otherwise);
        }
    TW_EACH_STMT (stmt, block)
        if (is_whole_copy(stmt))
            try_merging(ir, block, stmt);
}

static tw_stmt *drop_idle_copy(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)ir, (void)unused;
    return is_whole_copy(stmt) && stmt->regions[0].buffer == stmt->regions[1].buffer ? NULL : stmt;
}

void tw_coalesce(tw_ir *ir, tw_stmt **block) {
    merge_in(ir, *block);
    tw_expand(ir, block, drop_idle_copy, NULL);
}
