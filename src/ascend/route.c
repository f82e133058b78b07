/* The Cube and the Vector cores share only global memory. A tile that is only ever loaded from there and multiplied
 * lives in L1. Any other operand stays in UB, and reaches L1 through a workspace as soon as it is final. Sums go
 * straight to global memory if that is where they are wanted, and otherwise through a workspace too. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "ascend/cube_moves.h"
#include "ascend/passes.h"
#include "base/integer.h"
#include "base/text.h"

enum { MOST_LOCAL_ELEMENTS = 256 };

/* An operand's copy to its workspace, and where it arrives. */
typedef struct {
    const tw_stmt *copy;
    tw_region arrived;
} delivery;

typedef TW_LIST(delivery) deliveries;

typedef struct {
    tw_ir *ir;
    tw_compilation *compilation;
    tw_taint bound; /* the scalars that only the Vector cores know */
    deliveries *delivered;
} router;

/* The statements around the one in hand, from the inside out. */
typedef struct nest {
    tw_stmt **link;
    struct nest *outer;
    tw_stmt **block;
} nest;

static bool suits_l1(const router *r, const tw_access *access) {
    tw_stmt *stmt = access->stmt;
    const tw_buffer *buffer = access->region.buffer;
    if (!tw_is_on_squares(&access->region) || !tw_is_inside(r->ir, &access->region) ||
        tw_has_tainted_operand(&r->bound, stmt))
        return false;
    if (stmt->op == TW_GEMM && tw_is_scaled(stmt))
        return buffer->dtype != TW_U16 || access->region.extent[1] % tw_square(TW_U8) == 0;
    if (stmt->op == TW_GEMM)
        return tw_operand_dtype(r->ir, stmt, stmt->regions[1].buffer == buffer ? 1 : 2) == buffer->dtype;
    if (stmt->op != TW_COPY || access->mode != TW_WRITES)
        return false;
    const tw_region *from = &stmt->regions[1];
    if (from->buffer->space == TW_L0C)
        return tw_converts_on_the_way_out(from->buffer->dtype, buffer->dtype) &&
               from->extent[0] == access->region.extent[buffer->rank - 2];
    return from->buffer->dtype == buffer->dtype && tw_is_plain_matrix(r->ir, from, &access->region);
}

static void choose_spaces(const router *r, tw_stmt *kernel) {
    tw_ir *ir = r->ir;
    tw_accesses accesses = tw_accesses_of(ir, kernel);
    TW_EACH (access, accesses) {
        tw_buffer *buffer = access->region.buffer;
        if (access->stmt->op == TW_GEMM && (buffer->space == TW_SHARED || buffer->space == TW_FRAGMENT))
            buffer->space = TW_L1;
    }
    TW_EACH (access, accesses) {
        tw_buffer *buffer = access->region.buffer;
        if (buffer->space == TW_L1 && !suits_l1(r, access))
            buffer->space = TW_UB;
    }
}

typedef struct {
    tw_ir *ir;
    bool *is_tile;
} tile_search;

static bool find_tile_work(tw_stmt *stmt, void *data) {
    const tile_search *search = data;
    tw_accesses accesses = tw_ops[stmt->op].is_tile_op ? tw_accesses_of(search->ir, stmt) : (tw_accesses){0};
    TW_EACH (access, accesses)
        search->is_tile[access->region.buffer->id] = true;
    return !accesses.count;
}

/* A small tile that only scalar code touches is a local array, which every core can keep for itself. */
static void find_locals(tw_ir *ir) {
    tile_search search = {ir, TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    tw_walk(ir->body, find_tile_work, &search);
    TW_EACH (each, ir->buffers) {
        tw_buffer *buffer = *each;
        if ((buffer->space == TW_SHARED || buffer->space == TW_FRAGMENT) && !search.is_tile[buffer->id] &&
            tw_element_count(buffer) <= MOST_LOCAL_ELEMENTS) {
            buffer->space = TW_LOCAL;
            buffer->layout = NULL;
        }
    }
}

static void pad_shape(tw_ir *ir, tw_buffer *buffer) {
    for (int axis = buffer->rank - 2; axis < buffer->rank; axis++)
        buffer->shape[axis] = tw_index(ir, tw_round_up(tw_extent(buffer, axis), tw_square(buffer->dtype)));
}

/* A new matrix in `space`, padded if L1 is on its way, and the part of it that stands for `model`. A
 * workspace gets written in pieces, so the caller allocates it on the spot, to show that it starts afresh. */
static tw_region declare_matrix(tw_ir *ir, const tw_region *model, tw_space space, tw_dtype dtype, bool padded) {
    int axes[TW_MAX_RANK];
    if (model->buffer->rank < 2 || tw_long_axes(model, axes) > 2)
        tw_fail(ir->context, ir->here, "the Cube core moves only matrices, and this part of `%s` is none",
                model->buffer->name);
    tw_matrix_axes(model, axes);
    int64_t extent[2] = {model->extent[axes[0]], model->extent[axes[1]]};
    const char *name = tw_format(ir->context, "%s_%s", model->buffer->name, tw_space_names[space]);
    tw_buffer *buffer = (space == TW_WORKSPACE ? tw_new_buffer : tw_declare)(ir, name, space, dtype, 2, extent);
    tw_region region = tw_whole(ir, buffer);
    if (padded)
        pad_shape(ir, buffer);
    return region;
}

static void route_sums(const router *r, tw_stmt **link) {
    tw_ir *ir = r->ir;
    tw_stmt *copy = *link;
    tw_region to = copy->regions[0], sums = copy->regions[1];
    tw_dtype dtype =
        tw_converts_on_the_way_out(sums.buffer->dtype, to.buffer->dtype) ? to.buffer->dtype : sums.buffer->dtype;
    if (tw_can_store_sums(ir, &to, &sums) && !tw_has_tainted_operand(&r->bound, copy)) {
        tw_replace(link, tw_cube_copy(ir, r->compilation->chip, to, sums));
        return;
    }
    bool to_l1 = to.buffer->space == TW_L1;
    tw_region between = declare_matrix(ir, &sums, TW_WORKSPACE, dtype, to_l1);
    link = tw_replace(link, tw_alloc(ir, between.buffer));
    link = tw_insert(link, tw_cube_copy(ir, r->compilation->chip, between, sums));
    /* The later a tile arrives in UB, the less time it takes up room there. */
    while (!tw_is_off_chip(to.buffer) && *link && (*link)->next && !tw_mode_of(ir, *link, to.buffer))
        link = &(*link)->next;
    tw_insert(link, to_l1 ? tw_cube_copy(ir, r->compilation->chip, to, between) : tw_copy(ir, to, between));
}

static bool is_fixed(const tw_region *region) {
    for (int axis = 0; axis < region->buffer->rank; axis++)
        if (region->start[axis]->op != TW_INT)
            return false;
    return !region->valid && region->buffer->space != TW_GLOBAL;
}

/* Sends an operand on its way to L1 just after its last write, ahead of every loop that does not change it. If it has
 * been sent since then, that serves again. */
static void route_operand(const router *r, nest *place, tw_region *operand, tw_dtype dtype) {
    tw_ir *ir = r->ir;
    while (is_fixed(operand) && place->outer && !(tw_mode_of(ir, *place->outer->link, operand->buffer) & TW_WRITES))
        place = place->outer;
    tw_stmt **final = place->link;
    const delivery *earlier = NULL;
    for (tw_stmt **link = place->block; is_fixed(operand) && link != place->link; link = &(*link)->next) {
        if (tw_mode_of(ir, *link, operand->buffer) & TW_WRITES) {
            final = &(*link)->next;
            earlier = NULL;
        }
        TW_EACH (each, *r->delivered)
            if (each->copy == *link && each->arrived.buffer->dtype == dtype &&
                tw_is_same_box(&each->copy->regions[1], operand))
                earlier = each;
    }
    if (earlier) {
        *operand = tw_clone_region(ir, &earlier->arrived);
        return;
    }
    tw_region between = declare_matrix(ir, operand, TW_WORKSPACE, dtype, true);
    tw_region arrived = declare_matrix(ir, operand, TW_L1, dtype, true);
    tw_stmt *copy = tw_copy(ir, between, *operand);
    TW_PUSH(ir->context, *r->delivered, (delivery){copy, tw_clone_region(ir, &arrived)});
    place->link = tw_insert(place->link, tw_cube_copy(ir, r->compilation->chip, arrived, between));
    tw_insert(tw_insert(final, tw_alloc(ir, between.buffer)), copy);
    *operand = arrived;
}

/* The rows that pad an operand need scales too. */
static void pad_scales(tw_ir *ir, tw_region *scales) {
    int64_t rows = scales->extent[1];
    *scales = tw_clone_region(ir, scales);
    scales->extent[1] = tw_round_up(rows, tw_square(TW_U8));
    if (scales->extent[1] > rows)
        tw_limit_region(ir, scales, 1, tw_index(ir, rows));
}

static void route_block(const router *r, tw_stmt **block, nest *outer) {
    tw_ir *ir = r->ir;
    for (nest place = {block, outer, block}; *place.link; place.link = &(*place.link)->next) {
        tw_stmt *stmt = *place.link;
        ir->here = stmt->position;
        if (stmt->engine != TW_CONTROL || stmt->op == TW_PARALLEL)
            continue;
        if (stmt->op == TW_GEMM) {
            tw_dtype dtypes[] = {tw_operand_dtype(ir, stmt, 1), tw_operand_dtype(ir, stmt, 2), TW_U16, TW_U16};
            for (int i = 3; i < stmt->region_count; i++)
                pad_scales(ir, &stmt->regions[i]);
            for (int i = 1; i < stmt->region_count; i++)
                if (stmt->regions[i].buffer->space != TW_L1)
                    route_operand(r, &place, &stmt->regions[i], dtypes[i - 1]);
            for (int i = 0; i < 3; i++)
                tw_pad_region(ir, &stmt->regions[i], false);
        } else if (stmt->op == TW_COPY && stmt->regions[1].buffer->space == TW_L0C) {
            route_sums(r, place.link);
        } else if (stmt->op == TW_COPY && stmt->regions[0].buffer->space == TW_L1) {
            tw_replace(place.link, tw_cube_copy(ir, r->compilation->chip, stmt->regions[0], stmt->regions[1]));
        }
        if ((stmt->op == TW_GEMM || stmt->op == TW_FILL) && stmt->regions[0].buffer->space == TW_L0C)
            stmt->engine = TW_CUBE_M;
        route_block(r, &stmt->body, &place);
        route_block(r, &stmt->otherwise, &place);
    }
}

/* ---- Scalars that only the Vector cores can work out ---- */

/* Leaves a value in the local `held` of every core. */
static tw_stmt *share(tw_ir *ir, tw_buffer *held, tw_expr *value) {
    tw_buffer *cell = tw_new_buffer(ir, "scalar_workspace", TW_WORKSPACE, held->dtype, 1, (int64_t[]){1});
    tw_expr *zero = tw_index(ir, 0);
    tw_block block = {0};
    tw_emit(&block, tw_alloc(ir, cell));
    tw_emit(&block, tw_store(ir, held, NULL, value));
    tw_emit(&block, tw_store(ir, cell, &zero, value));
    tw_emit(&block, tw_on(TW_CUBE_S, tw_store(ir, held, NULL, tw_load(ir, cell, &zero))));
    return block.first;
}

static bool has_cube_work(tw_ir *ir, tw_stmt *stmt) {
    tw_accesses accesses = tw_accesses_of(ir, stmt);
    TW_EACH (access, accesses)
        if (access->engine >= TW_CUBE_S && access->engine <= TW_CUBE_FIX)
            return true;
    return false;
}

static tw_stmt *share_operands(tw_ir *ir, tw_stmt *stmt, void *data) {
    const router *r = data;
    tw_block block = {0};
    for (int i = 0; i < stmt->arg_count; i++) {
        tw_expr *value = stmt->args[i];
        if (!tw_is_tainted(&r->bound, value) || !has_cube_work(ir, stmt))
            continue;
        tw_note_fallback(r->compilation, stmt->position,
                         "the Cube core stops here until a Vector core sends it a value that the kernel stored");
        tw_buffer *held = tw_new_buffer(ir, "shared_value", TW_LOCAL, value->dtype, 0, NULL);
        tw_emit(&block, tw_alloc(ir, held));
        tw_emit(&block, share(ir, held, value));
        stmt->args[i] = tw_load(ir, held, NULL);
        if (stmt->op == TW_FOR)
            stmt->loop.stages = 0;
        tw_stmt **end = &stmt->body;
        while (*end)
            end = &(*end)->next;
        *end = stmt->op == TW_WHILE ? share(ir, held, value) : NULL;
    }
    tw_emit(&block, stmt);
    return block.first;
}

static tw_stmt *settle_allocation(tw_ir *ir, tw_stmt *stmt, void *compilation) {
    bool is_a_in_nz = ((tw_compilation *)compilation)->chip->architecture == TW_ARCH_3510;
    if (stmt->op != TW_ALLOC)
        return stmt;
    tw_buffer *buffer = stmt->regions[0].buffer;
    if (buffer->space == TW_SHARED || buffer->space == TW_FRAGMENT)
        buffer->space = TW_UB;
    if (buffer->space >= TW_L1 && buffer->rank >= 2) {
        int rows = buffer->rank - 2, columns = buffer->rank - 1;
        pad_shape(ir, buffer);
        tw_lay_out_fractals(ir, buffer, buffer->space == TW_L0B ? rows : columns,
                            (buffer->space == TW_L0A && !is_a_in_nz) || buffer->space == TW_L0B ? columns : rows);
    }
    stmt->regions[0] = tw_whole(ir, buffer);
    return stmt;
}

/* What has no engine by now is Vector work. */
static void check_reach(tw_ir *ir) {
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (buffer->space >= TW_L1 && (access->engine == TW_CONTROL || buffer->rank < 2))
            tw_fail(ir->context, access->stmt->position,
                    "no instruction does this to `%s`, which is in %s\tLet the compiler choose the tile's memory.",
                    buffer->name, tw_space_names[buffer->space]);
    }
}

void tw_route_cube_data(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    find_locals(ir);
    router r = {ir, compilation, tw_find_stream_bound(ir), &(deliveries){0}};
    if (tw_contains(ir->body, TW_STREAM)) {
        tw_route_cube_stream(compilation);
    } else {
        TW_EACH_STMT (stmt, ir->body) {
            choose_spaces(&r, stmt);
            route_block(&r, &stmt->body, NULL);
        }
        tw_expand(ir, &ir->body, share_operands, &r);
        check_reach(ir);
    }
    tw_expand(ir, &ir->body, settle_allocation, compilation);
}
