/* Where the chip has a path between the cores, a hand-over that suits it needs no workspace. The rest keep theirs, as
 * do all if UB is too small for whole tiles. */
#include "analysis/access.h"
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "base/text.h"

enum { SPLIT_COLUMNS_UNIT = 16 };

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    const int *counts;
    tw_var *core; /* NULL if one Vector core does all */
} shortener;

/* The axis along which each core has its half of a workspace; 2 if each has the whole; -1 if neither. */
static int halved_axis(const shortener *s, const tw_region *part) {
    int halved = 2;
    for (int axis = 0; axis < 2; axis++) {
        int64_t extent = part->extent[axis], whole = tw_extent(part->buffer, axis);
        if (extent == whole && tw_is_constant(part->start[axis], 0))
            continue;
        if (!s->core || halved != 2 || extent * TW_VECTOR_CORES != whole ||
            !tw_prove_equal(s->ir, part->start[axis], tw_times(s->ir, tw_use(s->ir, s->core), extent)))
            return -1;
        halved = axis;
    }
    return part->valid || part->extent[0] == 1 || part->extent[1] == 1 ? -1 : halved;
}

static bool differs_between_cores(const shortener *s, const tw_region *region) {
    for (int axis = 0; axis < region->buffer->rank; axis++)
        if (region->start[axis]->op != TW_INT)
            return true;
    return !tw_is_inside(s->ir, region);
}

static bool shorten_sums(const shortener *s, tw_stmt *store, tw_stmt **load_link) {
    tw_ir *ir = s->ir;
    tw_stmt *load = *load_link;
    tw_region to = load->regions[0], part = load->regions[1], sums = store->regions[1];
    int axis = halved_axis(s, &part);
    if (axis < 0 || sums.buffer->rank != 2 || !tw_is_constant(sums.start[0], 0) || !tw_is_constant(sums.start[1], 0) ||
        part.extent[1] % (axis == 1 ? SPLIT_COLUMNS_UNIT : tw_per_block(sums.buffer->dtype)))
        return false;
    bool is_direct = to.buffer->space == TW_UB && to.buffer->dtype == sums.buffer->dtype &&
                     tw_has_aligned_rows(ir, &to) && !differs_between_cores(s, &to);
    for (tw_stmt *stmt = store->next; stmt != load; stmt = stmt->next)
        is_direct &= !tw_mode_of(ir, stmt, to.buffer) && (stmt->op != TW_ALLOC || stmt->regions[0].buffer != to.buffer);
    if (!is_direct) {
        const char *name = tw_format(ir->context, "%s_ub", sums.buffer->name);
        tw_buffer *tile = tw_declare(ir, name, TW_UB, sums.buffer->dtype, 2, part.extent);
        to = load->regions[1] = tw_whole(ir, tile);
    } else {
        tw_replace(load_link, NULL);
    }
    store->regions[0] = to;
    store->regions[1] = tw_box(ir, sums.buffer, part.start, part.extent);
    if (axis < 2)
        store->regions[1].start[axis] = tw_times(ir, tw_use(ir, s->core), part.extent[axis]);
    return true;
}

static tw_stmt *drop_allocation(tw_ir *ir, tw_stmt *stmt, void *buffer) {
    (void)ir;
    return stmt->op == TW_ALLOC && stmt->regions[0].buffer == buffer ? NULL : stmt;
}

static bool shorten_operand(const shortener *s, tw_stmt *alloc, tw_stmt *store, tw_stmt *load) {
    tw_ir *ir = s->ir;
    tw_region part = store->regions[0];
    tw_buffer *operand = load->regions[0].buffer;
    int axis = halved_axis(s, &part);
    if (axis < 0 || (axis == 2 && s->core) || store->regions[1].buffer->space != TW_UB ||
        !tw_is_whole(&load->regions[0]) || operand->rank != 2 || part.extent[1] % tw_per_block(operand->dtype))
        return false;
    tw_buffer *tile = tw_new_tile_in_nz(ir, operand, part.extent);
    alloc->regions[0] = store->regions[0] = load->regions[1] = tw_whole(ir, tile);
    load->regions[0] = tw_box(ir, operand, part.start, part.extent);
    load->engine = tw_route_engine(s->compilation->chip, TW_UB, TW_L1);
    /* Each core writes half, so only an allocation says that nothing old is left. */
    for (tw_stmt **link = &ir->body; *link;)
        link = drop_allocation(ir, *link, operand) ? &(*link)->next : tw_replace(link, NULL);
    tw_insert(&alloc->next, tw_alloc(ir, operand));
    return true;
}

static tw_stmt **next_access(tw_ir *ir, tw_stmt **link, const tw_buffer *buffer) {
    while (*link && !tw_mode_of(ir, *link, buffer))
        link = &(*link)->next;
    return *link && (*link)->op == TW_COPY ? link : NULL;
}

static bool shorten(tw_stmt *alloc, void *data) {
    const shortener *s = data;
    tw_buffer *workspace = alloc->op == TW_ALLOC ? alloc->regions[0].buffer : NULL;
    if (!workspace || workspace->space != TW_WORKSPACE || workspace->rank != 2 || s->counts[workspace->id] != 2)
        return true;
    tw_stmt **store = next_access(s->ir, &alloc->next, workspace);
    tw_stmt **load = store ? next_access(s->ir, &(*store)->next, workspace) : NULL;
    s->ir->here = alloc->position;
    if (load && (*store)->engine == TW_CUBE_FIX && (*load)->engine == TW_CONTROL)
        s->compilation->can_spill |= shorten_sums(s, *store, load);
    else if (load && (*store)->engine == TW_CONTROL && (*load)->engine == TW_CUBE_MTE2)
        s->compilation->can_spill |= shorten_operand(s, alloc, *store, *load);
    return true;
}

void tw_shorten_routes(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    shortener s = {compilation, ir, tw_count_accesses(ir, ir->body), tw_find_core(ir)};
    if (tw_route_engine(compilation->chip, TW_L0C, TW_UB) != TW_CONTROL && !compilation->plan.spills)
        tw_walk(ir->body, shorten, &s);
}
