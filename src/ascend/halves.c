/* Routing has sent whole tiles to and from UB. Those that only pass halves on are left out first, so that the halves go
 * straight to and from the workspace.
 *
 *     copy t, w; for s independent { copy x[s], t[64 s +: 64] }    =>    copy x[0], w[64 core +: 64] */
#include "ascend/halves.h"

#include "analysis/coverage.h"
#include "ascend/relays.h"
#include "ascend/tiles.h"

static bool is_pair_of_trips(const tw_stmt *stmt) {
    return stmt->op == TW_FOR && stmt->loop.independent && tw_is_constant(stmt->args[0], 0) &&
           tw_is_constant(stmt->args[1], TW_VECTOR_CORES);
}

static bool collect(tw_stmt *stmt, void *data) {
    tw_halves *h = data;
    if (is_pair_of_trips(stmt))
        TW_PUSH(h->ir->context, h->loops, stmt);
    return !is_pair_of_trips(stmt);
}

/* ---- Tiles that only pass halves on ---- */

static bool takes_halves(const tw_stmt *stmt, bool is_beside) {
    (void)is_beside;
    return is_pair_of_trips(stmt);
}

/* How many copies fill parts of a tile from UB, in such loops from `first` to before `limit`. */
static int count_writers(tw_ir *ir, tw_stmt *first, const tw_stmt *limit, const tw_buffer *tile) {
    int count = 0;
    for (tw_stmt *stmt = first; stmt != limit; stmt = stmt->next) {
        tw_accesses accesses = is_pair_of_trips(stmt) ? tw_accesses_of(ir, stmt) : (tw_accesses){0};
        TW_EACH (access, accesses)
            count += access->region.buffer == tile && access->stmt->op == TW_COPY &&
                     access->stmt->regions[0].buffer == tile && access->stmt->regions[1].buffer->space == TW_UB;
    }
    return count;
}

static bool is_relay(const tw_stmt *copy, int side) {
    const tw_region *tile = &copy->regions[side], *far = &copy->regions[!side];
    return copy->op == TW_COPY && far->buffer->space == TW_WORKSPACE && tile->buffer->space == TW_UB &&
           tile->buffer->rank == 2 && tile->buffer->dtype == far->buffer->dtype && tw_is_whole(tile);
}

static void skip_relays(tw_ir *ir, tw_stmt **block, const int *uses) {
    for (tw_stmt **link = block; *link;) {
        tw_stmt *stmt = *link, *copy = stmt->op == TW_ALLOC && stmt->next ? stmt->next : stmt;
        tw_buffer *to = copy->regions[0].buffer, *from = copy->regions[1].buffer;
        if (copy == stmt && is_relay(copy, 0) && tw_skip_relay(ir, link, uses[to->id], takes_halves))
            continue;
        if (copy != stmt && is_relay(copy, 1) && stmt->regions[0].buffer == to &&
            count_writers(ir, *block, stmt, from) == uses[from->id] - 1 && tw_reads_what_it_wrote(ir, *block, from)) {
            *link = copy->next;
            stmt->next = NULL;
            tw_stmt **first = block;
            while (!tw_mode_of(ir, *first, from))
                first = &(*first)->next;
            TW_EACH_STMT (writer, *first)
                tw_retarget(ir, writer, from, to);
            tw_insert(first, stmt);
        } else {
            skip_relays(ir, &stmt->body, uses);
            skip_relays(ir, &stmt->otherwise, uses);
            link = &stmt->next;
        }
    }
}

/* ---- What each core keeps ---- */

static bool is_own_part(const tw_region *region, const tw_stmt *loop) {
    return region->buffer->rank && tw_is_constant(region->buffer->shape[0], TW_VECTOR_CORES) &&
           tw_is_var(region->start[0], loop->vars[0]) && (!region->extent || region->extent[0] == 1);
}

static bool can_part(tw_halves *h, const int *uses) {
    tw_ir *ir = h->ir;
    int *paired = TW_NEW_ARRAY(ir->context, int, ir->buffers.count);
    TW_EACH (loop, h->loops) {
        tw_accesses accesses = tw_accesses_of(ir, *loop);
        TW_EACH (access, accesses)
            paired[access->region.buffer->id] +=
                !tw_is_off_chip(access->region.buffer) && is_own_part(&access->region, *loop);
    }
    for (int id = 0; id < ir->buffers.count; id++)
        h->is_paired[id] = paired[id] && paired[id] == uses[id];
    TW_EACH (loop, h->loops) {
        const int *inside = tw_count_accesses(ir, (*loop)->body);
        tw_accesses accesses = tw_accesses_of(ir, *loop);
        TW_EACH (access, accesses) {
            const tw_buffer *buffer = access->region.buffer;
            bool is_common = tw_is_off_chip(buffer) || (buffer->space == TW_LOCAL && access->mode == TW_READS);
            if ((access->engine != TW_CONTROL && access->engine != TW_VECTOR_V) ||
                !(is_common || h->is_paired[buffer->id] || inside[buffer->id] == uses[buffer->id]))
                return false;
        }
    }
    return true;
}

tw_halves tw_find_halves(tw_ir *ir, tw_stmt *kernel) {
    tw_halves h = {ir, .is_paired = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    tw_walk(kernel->body, collect, &h);
    if (!h.loops.count)
        return h;
    skip_relays(ir, &kernel->body, tw_count_accesses(ir, ir->body));
    h.loops.count = can_part(&h, tw_count_accesses(ir, ir->body)) ? h.loops.count : 0;
    return h;
}

static tw_expr *load_own_part(tw_ir *ir, tw_expr *expr, void *is_paired) {
    if (expr->op != TW_LOAD || !((const bool *)is_paired)[expr->buffer->id])
        return expr;
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < expr->count; axis++)
        indices[axis] = axis ? expr->args[axis] : tw_index(ir, 0);
    return tw_with_args(ir, expr, indices);
}

typedef struct {
    const tw_halves *halves;
    tw_expr *core;
} taker;

static tw_stmt *take(tw_ir *ir, tw_stmt *stmt, void *data) {
    const taker *t = data;
    tw_rewrite_operands(ir, stmt, load_own_part, t->halves->is_paired);
    for (int r = 0; r < stmt->region_count; r++) {
        tw_region *region = &stmt->regions[r];
        if (!t->halves->is_paired[region->buffer->id])
            continue;
        region->buffer->shape[0] = tw_index(ir, 1);
        *region = stmt->op == TW_ALLOC ? tw_whole(ir, region->buffer) : tw_clone_region(ir, region);
        region->start[0] = tw_index(ir, 0);
    }
    TW_EACH (loop, t->halves->loops)
        if (*loop == stmt) {
            tw_expr *core = t->core;
            tw_rewrite_block(ir, stmt->body, tw_substitution_rule, &(tw_substitution){1, stmt->vars, &core});
            return stmt->body;
        }
    return stmt;
}

void tw_take_halves(const tw_halves *halves, tw_expr *core) {
    if (halves->loops.count)
        tw_expand_all(halves->ir, &halves->ir->body, take, &(taker){halves, core});
}
