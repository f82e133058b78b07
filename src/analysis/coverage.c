/* Walks the block with a list of the boxes that are sure to be written. A branch keeps those that both sides write, and
 * a loop those that its iterations join into one:
 *
 *     for i = 0, 8 { copy a[4 i +: 4, 0 +: 64], ... }    writes    a[0 +: 32, 0 +: 64] */
#include "analysis/coverage.h"

#include "base/integer.h"

typedef struct {
    const tw_expr *condition;
    tw_region box;
} guarded_box;

typedef struct {
    tw_ir *ir;
    const tw_buffer *buffer;
    TW_LIST(tw_region) boxes;
    TW_LIST(guarded_box) guarded; /* what an earlier branch wrote, for a later one with the same condition */
} coverage;

static bool contains(tw_ir *ir, const tw_region *box, const tw_region *part) {
    const tw_buffer *buffer = box->buffer;
    for (int axis = 0; axis < buffer->rank; axis++) {
        if (tw_is_constant(box->start[axis], 0) && tw_is_constant(buffer->shape[axis], box->extent[axis]))
            continue;
        if (part->start[axis]->reads_memory)
            return false;
        tw_affine offset = tw_affine_of(ir, tw_sub(ir, part->start[axis], box->start[axis]));
        tw_interval bounds = tw_affine_bounds(&offset);
        if (bounds.min < 0 || bounds.max > box->extent[axis] - tw_region_extent(part, axis))
            return false;
    }
    return buffer->versions == 1 || tw_same(box->start[buffer->rank], part->start[buffer->rank]);
}

static bool is_among(const coverage *c, int first, int limit, const tw_region *part) {
    for (int i = first; i < limit; i++)
        if (contains(c->ir, &c->boxes.items[i], part))
            return true;
    return false;
}

static void add_box(coverage *c, const tw_region *region) {
    int64_t extent[TW_MAX_RANK];
    for (int axis = 0; axis < c->buffer->rank; axis++) {
        if (region->valid || region->start[axis]->reads_memory)
            return;
        extent[axis] = tw_region_extent(region, axis);
    }
    tw_region box = tw_clone_region(c->ir, region);
    box.extent = TW_NEW_ARRAY(c->ir->context, int64_t, TW_MAX_RANK);
    for (int axis = 0; axis < c->buffer->rank; axis++)
        box.extent[axis] = extent[axis];
    TW_PUSH(c->ir->context, c->boxes, box);
}

/* Grows a box over `trips` values of an index. False if the copies do not join. */
static bool join(tw_ir *ir, tw_region *box, tw_var *index, tw_expr *first, int64_t trips) {
    bool has_moved = false;
    for (int axis = 0; axis < box->buffer->rank; axis++) {
        int64_t step;
        if (!tw_linear_in(ir, box->start[axis], index, &step) || step < 0 || step > box->extent[axis] ||
            (step && has_moved))
            return false;
        has_moved |= step > 0;
        tw_expr *moved = tw_times(ir, tw_sub(ir, tw_use(ir, index), first), step);
        box->start[axis] = tw_simplify(ir, tw_sub(ir, box->start[axis], moved));
        box->extent[axis] = tw_saturating_add(box->extent[axis], tw_saturating_multiply(step, trips - 1));
    }
    return true;
}

static bool outlasts_loop(tw_ir *ir, const tw_stmt *loop, tw_region *box) {
    if (loop->op == TW_FOR) {
        tw_expr *trips = tw_trip_count(ir, loop);
        return trips->op == TW_INT && trips->integer > 0 && !loop->args[0]->reads_memory &&
               join(ir, box, loop->vars[0], loop->args[0], trips->integer);
    }
    for (int i = loop->var_count - 1; i >= 0 && loop->op == TW_PARALLEL; i--)
        if (loop->args[i]->op != TW_INT || loop->args[i]->integer < 1 ||
            !join(ir, box, loop->vars[i], tw_index(ir, 0), loop->args[i]->integer))
            return false;
    return loop->op == TW_PARALLEL;
}

/* A value that was read from memory inside a loop says nothing of how it follows the index. */
static bool names_what_is_bound(const tw_stmt *block, const tw_region *box) {
    for (; block; block = block->next) {
        for (int i = 0; i < block->var_count; i++)
            for (int axis = 0; axis < tw_index_count(box->buffer); axis++)
                if (tw_depends_on(box->start[axis], block->vars[i]))
                    return true;
        if (names_what_is_bound(block->body, box) || names_what_is_bound(block->otherwise, box))
            return true;
    }
    return false;
}

static bool follow(coverage *c, tw_stmt *block);

static bool follow_bodies(coverage *c, tw_stmt *stmt) {
    int first = c->boxes.count, kept = first, guarded = c->guarded.count;
    const tw_expr *condition = stmt->op == TW_IF && !stmt->guard && !stmt->args[0]->reads_memory ? stmt->args[0] : NULL;
    for (int i = 0; i < guarded && condition; i++)
        if (tw_same(c->guarded.items[i].condition, condition))
            TW_PUSH(c->ir->context, c->boxes, c->guarded.items[i].box);
    if (!follow(c, stmt->body))
        return false;
    c->guarded.count = guarded;
    for (int i = first; i < c->boxes.count && condition; i++)
        TW_PUSH(c->ir->context, c->guarded, (guarded_box){condition, c->boxes.items[i]});
    coverage other = {c->ir, c->buffer};
    for (int i = 0; i < first && stmt->op == TW_IF; i++)
        TW_PUSH(c->ir->context, other.boxes, c->boxes.items[i]);
    if (!follow(&other, stmt->otherwise))
        return false;
    for (int i = first; i < c->boxes.count; i++) {
        tw_region *box = &c->boxes.items[i];
        if (stmt->op == TW_IF ? is_among(&other, first, other.boxes.count, box)
                              : outlasts_loop(c->ir, stmt, box) && !names_what_is_bound(stmt->body, box))
            c->boxes.items[kept++] = *box;
    }
    c->boxes.count = kept;
    return true;
}

static bool follow(coverage *c, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        int before = c->boxes.count;
        tw_accesses own = tw_own_accesses(c->ir, stmt);
        TW_EACH (access, own) {
            if (access->region.buffer != c->buffer)
                continue;
            if (!(access->mode & TW_READS))
                add_box(c, &access->region);
            else if (!is_among(c, 0, before, &access->region))
                return false;
        }
        if (stmt->op == TW_BREAK || stmt->op == TW_CONTINUE || !follow_bodies(c, stmt))
            return false;
        if (stmt->guard)
            c->boxes.count = before;
    }
    return true;
}

bool tw_reads_what_it_wrote(tw_ir *ir, tw_stmt *block, const tw_buffer *buffer) {
    return follow(&(coverage){ir, buffer}, block);
}
