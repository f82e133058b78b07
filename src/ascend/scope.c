/* See passes.h. Safe because the loop writes every element before anything reads one. */
#include "analysis/access.h"
#include "ascend/passes.h"

static bool is_row(const tw_region *region, const tw_buffer *tile, const tw_var *index) {
    if (region->buffer != tile || !region->extent || region->valid || !tw_is_var(region->start[0], index))
        return false;
    for (int axis = 1; axis < tile->rank; axis++)
        if (!tw_is_constant(region->start[axis], 0) || region->extent[axis] != tw_extent(tile, axis))
            return false;
    return true;
}

/* Whether every path through a block writes the row that `index` names. */
static bool writes_row(const tw_stmt *block, const tw_buffer *tile, const tw_var *index) {
    for (const tw_stmt *stmt = block; stmt; stmt = stmt->next) {
        if ((stmt->op == TW_COPY || stmt->op == TW_FILL) && is_row(&stmt->regions[0], tile, index))
            return true;
        if (stmt->op == TW_IF && writes_row(stmt->body, tile, index) && writes_row(stmt->otherwise, tile, index))
            return true;
    }
    return false;
}

static bool fills_by_rows(tw_ir *ir, tw_stmt *loop, const tw_buffer *tile) {
    return loop->op == TW_FOR && tile->rank && tw_is_constant(loop->args[0], 0) &&
           tw_is_constant(loop->args[1], tw_extent(tile, 0)) && writes_row(loop->body, tile, loop->vars[0]) &&
           tw_mode_of(ir, loop, tile) == TW_WRITES;
}

/* The link to that loop, if it comes first in a block that holds all `uses` of the tile. */
static tw_stmt **find_start(tw_ir *ir, tw_stmt **link, const tw_buffer *tile, int uses) {
    while (*link && !tw_mode_of(ir, *link, tile))
        link = &(*link)->next;
    if (!*link || tw_count_accesses(ir, *link)[tile->id] != uses)
        return NULL;
    return fills_by_rows(ir, *link, tile) ? link : find_start(ir, &(*link)->body, tile, uses);
}

static bool note_rows(tw_stmt *stmt, void *has_rows) {
    const tw_region *to = &stmt->regions[0];
    if ((stmt->op == TW_COPY || stmt->op == TW_FILL) && to->buffer->space == TW_UB && to->buffer->rank)
        ((bool *)has_rows)[to->buffer->id] |= to->start[0]->op == TW_VAR;
    return true;
}

void tw_scope_tiles(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool *has_rows = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    tw_walk(ir->body, note_rows, has_rows);
    const int *uses = tw_count_accesses(ir, ir->body);
    for (tw_stmt **link = &ir->body; *link;) {
        tw_stmt *stmt = *link;
        const tw_buffer *tile = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
        tw_stmt **start = tile && has_rows[tile->id] ? find_start(ir, &stmt->next, tile, uses[tile->id]) : NULL;
        if (!start || start == &stmt->next) {
            link = &stmt->next;
            continue;
        }
        *link = stmt->next;
        stmt->next = NULL;
        tw_insert(start, stmt);
    }
}
