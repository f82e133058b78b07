/* Copies and fills as the parallel loops that they stand for. */
#include "analysis/index.h"
#include "lower/passes.h"

tw_expr *tw_region_element(tw_ir *ir, const tw_region *region, tw_expr *const *steps, tw_expr **indices) {
    tw_expr *exists = tw_bool(ir, true);
    for (int axis = 0, next = 0; axis < region->buffer->rank; axis++) {
        tw_expr *step = region->extent && region->extent[axis] != 1 ? steps[next++] : tw_index(ir, 0);
        indices[axis] = tw_add(ir, region->start[axis], step);
        if (region->valid && region->valid[axis])
            exists = tw_and(ir, exists, tw_binary(ir, TW_LT, step, region->valid[axis]));
    }
    if (region->buffer->versions > 1)
        indices[region->buffer->rank] = region->start[region->buffer->rank];
    /* A tile may hang over the edge of an on-chip buffer too, and is then cut off in the same way. */
    if (region->buffer->space != TW_GLOBAL)
        exists = tw_and(ir, exists, tw_in_bounds(ir, region->buffer, indices));
    return exists;
}

tw_stmt *tw_as_parallel(tw_ir *ir, const tw_stmt *stmt) {
    const tw_region *to = &stmt->regions[0], *from = &stmt->regions[1];
    int axes[TW_MAX_RANK], rank = tw_long_axes(to, axes);
    int64_t extents[TW_MAX_RANK] = {1};
    for (int i = 0; i < rank; i++)
        extents[i] = to->extent[axes[i]];
    ir->here = stmt->position;
    tw_stmt *loop = tw_parallel(ir, rank ? rank : 1, extents);
    loop->engine = stmt->engine;
    loop->guard = stmt->guard;
    loop->parallel.is_implied = true;
    loop->parallel.vector = stmt->op == TW_COPY ? stmt->copy.vector : 0;

    tw_expr *steps[TW_MAX_RANK], *indices[TW_MAX_RANK + 1], *value = stmt->op == TW_FILL ? stmt->args[0] : NULL;
    for (int i = 0; i < rank; i++)
        steps[i] = tw_use(ir, loop->vars[i]);
    if (!value) {
        tw_expr *exists = tw_region_element(ir, from, steps, indices);
        value = tw_select(ir, exists, tw_load(ir, from->buffer, indices), tw_constant(ir, from->buffer->dtype, 0));
    }
    tw_expr *exists = tw_region_element(ir, to, steps, indices);
    loop->body = tw_when(ir, exists, tw_store(ir, to->buffer, indices, value));
    return loop;
}
