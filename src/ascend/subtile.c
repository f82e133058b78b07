/* A tile that only one run of Vector work uses need never exist whole. The run becomes a pipelined loop over pieces of
 * one dimension, small enough that two versions of its tiles and the vectoriser's temporaries fit beside the tiles that
 * outlast it. */
#include "analysis/index.h"
#include "ascend/dimensions.h"
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"

enum {
    TEMPORARY_BYTES = 4, /* for each element of the largest loop */
    SCAN_TILES = 4,      /* such temporaries, for a scan */
    LEAST_BYTES = 1024,
    LEAST_MOVED_BYTES = 16384
};

typedef struct {
    tw_ir *ir;
    int64_t budget;
    int64_t looped_budget; /* in a pipelined loop of the author's, which overlaps whole tiles as pieces would */
    int *uses;             /* by buffer id, in the whole kernel */
    int64_t largest;       /* the bytes of the largest run, or piece of one, that could be cut further */
    bool *has_moved;       /* by buffer id: its allocation has left the start of the kernel */
} cutter;

static void cut_block(cutter *c, tw_stmt **link, int least_pieces);

static bool can_go_ahead(const tw_stmt *stmt) {
    return stmt->op == TW_ALLOC || (stmt->op == TW_LET && !stmt->args[0]->reads_memory);
}

static bool is_vector_work(const tw_stmt *stmt, bool is_nested) {
    if (stmt->engine != TW_CONTROL)
        return false;
    if (stmt->op != TW_FOR && stmt->op != TW_IF)
        return tw_ops[stmt->op].is_tile_op || can_go_ahead(stmt) || (is_nested && stmt->op == TW_LET);
    for (int side = 0; side < 2; side++) {
        TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body) {
            if (!is_vector_work(inner, true))
                return false;
        }
    }
    return true;
}

static bool is_one_instruction(const tw_stmt *stmt) {
    if (stmt->op != TW_PARALLEL)
        return stmt->op == TW_FILL || stmt->op == TW_COPY;
    const tw_expr *value = stmt->body && stmt->body->op == TW_STORE && !stmt->body->next ? stmt->body->args[0] : NULL;
    for (int i = 0; value && value->op != TW_LOAD && i < value->count; i++)
        if (value->args[i]->count && value->args[i]->op != TW_LOAD)
            return false;
    return value;
}

/* The bytes that an operation is likely to need beyond its tiles: for staged operands, and for temporaries. */
static int64_t extra_bytes(const tw_operation *operation) {
    const tw_stmt *stmt = operation->stmt;
    bool is_transfer = stmt->op == TW_COPY && stmt->regions[0].buffer->dtype == stmt->regions[1].buffer->dtype &&
                       tw_is_off_chip(stmt->regions[0].buffer) != tw_is_off_chip(stmt->regions[1].buffer);
    int64_t bytes = is_one_instruction(stmt) ? 1 : TEMPORARY_BYTES;
    TW_EACH (access, operation->accesses) {
        if (tw_is_off_chip(access->region.buffer) &&
            (stmt->op != TW_PARALLEL || access->region.buffer->rank >= operation->rank))
            bytes += tw_bytes(access->region.buffer->dtype);
    }
    for (int axis = 0; axis < operation->rank; axis++)
        bytes = tw_saturating_multiply(bytes, operation->extent[axis]);
    if (stmt->op == TW_REDUCE || stmt->op == TW_SCAN)
        bytes *= stmt->regions[1].extent[stmt->fold.axis] * (stmt->op == TW_SCAN ? SCAN_TILES : 1);
    return is_transfer ? 0 : bytes;
}

/* The bytes that shrink with a dimension; -1 if an operation that lies off it cannot be done once for each piece. */
static int64_t shrinking_bytes(const tw_stretch *s, const tw_dimension *dimension) {
    int64_t bytes = 0;
    TW_EACH (operation, s->operations) {
        if (tw_operation_axis(s, operation, dimension) >= 0) {
            bytes = tw_larger(bytes, extra_bytes(operation));
            continue;
        }
        TW_EACH (access, operation->accesses) {
            if (!s->is_private[access->region.buffer->id] && s->is_written[access->region.buffer->id])
                return -1;
        }
    }
    TW_EACH (tile, s->ir->buffers) {
        if (tw_tile_axis(s, *tile, dimension) >= 0)
            bytes = tw_saturating_add(bytes, tw_element_count(*tile) * tw_bytes((*tile)->dtype));
    }
    return bytes;
}

/* The largest divisor of the extent up to `most`, preferring one that keeps pieces on blocks. */
static int64_t choose_piece(int64_t extent, int64_t most) {
    for (int64_t unit = TW_FRACTAL_ROWS; unit >= 1; unit /= 2)
        for (int64_t piece = most / unit * unit; piece > 0; piece -= unit)
            if (extent % piece == 0)
                return piece;
    return 1;
}

/* Written in pieces, a tile would seem to keep its old value, and so could have no versions. An allocation says that it
 * does not. */
static void allocate_afresh(cutter *c, const tw_stretch *s, tw_stmt *run, tw_stmt *rest, tw_block *ahead) {
    tw_ir *ir = c->ir;
    const int *in_run = tw_count_accesses(ir, run), *in_rest = tw_count_accesses(ir, rest);
    TW_EACH (tile, ir->buffers) {
        int id = (*tile)->id;
        if ((*tile)->space != TW_UB || s->is_private[id] || !in_run[id] || in_run[id] + in_rest[id] != c->uses[id])
            continue;
        tw_stmt *first = run;
        while (!tw_mode_of(ir, first, *tile))
            first = first->next;
        if (!c->has_moved[id] && tw_overwrites(ir, first, *tile)) {
            c->has_moved[id] = true;
            tw_emit(ahead, tw_alloc(ir, *tile));
        }
    }
}

/* The run, or what stands for it. Lets go ahead of the loop, as later statements may use them. */
static tw_stmt *cut_run(cutter *c, tw_stmt *run, tw_stmt *rest, int least_pieces, bool *was_cut) {
    tw_ir *ir = c->ir;
    int *uses = tw_count_accesses(ir, run);
    const bool *reads_old = tw_old_values_read(ir, run);
    bool *is_private = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    TW_EACH (tile, ir->buffers) {
        int id = (*tile)->id;
        is_private[id] = (*tile)->space == TW_UB && uses[id] && uses[id] == c->uses[id] && !reads_old[id];
    }
    tw_stretch s = tw_find_dimensions(ir, run, is_private);
    TW_EACH (dimension, s.dimensions) {
        int64_t bytes = shrinking_bytes(&s, dimension);
        int64_t pieces = tw_larger(tw_ceil_quotient(tw_larger(bytes, 1), c->budget),
                                   tw_smaller(tw_smaller(least_pieces, dimension->extent), bytes / LEAST_BYTES));
        if (bytes <= c->budget)
            c->largest = tw_larger(c->largest, bytes / pieces);
        if (pieces < 2 || !tw_choose_dimension(&s, dimension))
            continue;
        int64_t piece = choose_piece(dimension->extent, dimension->extent / pieces);
        c->largest = tw_larger(c->largest, tw_smaller(bytes / dimension->extent * piece, c->budget));
        tw_var *index = tw_new_index(ir, "piece", dimension->extent / piece);
        tw_block ahead = {0}, body = {0};
        allocate_afresh(c, &s, run, rest, &ahead);
        tw_cut_dimension(&s, dimension, tw_times(ir, tw_use(ir, index), piece), piece);
        for (tw_stmt *stmt = run, *next; stmt; stmt = next) {
            next = stmt->next;
            stmt->next = NULL;
            tw_emit(can_go_ahead(stmt) ? &ahead : &body, stmt);
        }
        tw_emit(&ahead, tw_for(ir, index, tw_index(ir, 0), tw_index(ir, dimension->extent / piece), body.first));
        ahead.last->loop.stages = 2;
        /* A single row may still be too long. */
        if (bytes / dimension->extent > c->budget)
            cut_block(c, &ahead.last->body, 1);
        *was_cut = true;
        return ahead.first;
    }
    return run;
}

static void cut_block(cutter *c, tw_stmt **link, int least_pieces) {
    while (*link) {
        tw_stmt *last = *link;
        bool was_cut = false, is_run = is_vector_work(last, false);
        while (is_run && last->next && is_vector_work(last->next, false))
            last = last->next;
        tw_stmt *rest = last->next;
        last->next = NULL;
        tw_stmt *run = is_run ? cut_run(c, *link, rest, least_pieces, &was_cut) : *link;
        /* Failing that, each statement may still be cut on its own, or have runs inside. */
        tw_block result = {0};
        for (tw_stmt *stmt = run, *next; stmt; stmt = next) {
            bool is_done = was_cut;
            next = stmt->next;
            stmt->next = NULL;
            tw_stmt *part = is_run && !was_cut && run != last ? cut_run(c, stmt, NULL, least_pieces, &is_done) : stmt;
            if (!is_done && stmt->op != TW_PARALLEL) {
                int64_t outer_budget = c->budget;
                c->budget = stmt->op == TW_FOR && stmt->loop.stages > 1 ? c->looped_budget : outer_budget;
                cut_block(c, &stmt->body, least_pieces);
                cut_block(c, &stmt->otherwise, least_pieces);
                c->budget = outer_budget;
            }
            tw_emit(&result, part);
        }
        *link = result.first;
        link = &result.last->next;
        *link = rest;
    }
}

static void cut_all(tw_compilation *compilation, tw_ir *ir) {
    int64_t budget = compilation->plan.tile_bytes[TW_UB], capacity = compilation->chip->memories[TW_UB].capacity;
    cutter c = {ir, budget ? budget : capacity / 2, budget ? budget : capacity, tw_count_accesses(ir, ir->body),

                .has_moved = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    TW_EACH_STMT (stmt, ir->body)
        cut_block(&c, &stmt->body, compilation->options.steering.vector_pieces);
    compilation->smaller_tiles[TW_UB] = c.largest >= 2 * LEAST_BYTES ? c.largest / 2 : 0;
    for (tw_stmt **link = &ir->body; *link;) {
        tw_buffer *tile = (*link)->op == TW_ALLOC ? (*link)->regions[0].buffer : NULL;
        if (tile && tile->space == TW_UB)
            tw_lay_out_rows(ir, tile);
        link = tile && c.has_moved[tile->id] ? tw_replace(link, NULL) : &(*link)->next;
    }
}

/* ---- Tiles that outlast their runs and do not fit ---- */

typedef struct {
    tw_buffer *tile;
    tw_expr *first_row;
    tw_ir *ir;
} spill;

static tw_expr *shift_load(tw_ir *ir, tw_expr *expr, void *data) {
    const spill *s = data;
    tw_expr *indices[TW_MAX_RANK];
    if (expr->op != TW_LOAD || expr->buffer != s->tile)
        return expr;
    for (int axis = 0; axis < expr->count; axis++)
        indices[axis] = axis ? expr->args[axis] : tw_add(ir, expr->args[0], s->first_row);
    return tw_with_args(ir, expr, indices);
}

static bool shift_regions(tw_stmt *stmt, void *data) {
    const spill *s = data;
    for (tw_region *region = stmt->regions; region < stmt->regions + stmt->region_count; region++) {
        if (region->buffer != s->tile)
            continue;
        *region = stmt->op == TW_ALLOC ? tw_whole(s->ir, s->tile) : tw_clone_region(s->ir, region);
        region->start[0] = stmt->op == TW_ALLOC ? region->start[0] : tw_add(s->ir, region->start[0], s->first_row);
    }
    return true;
}

/* The two Vector cores share a workspace, so each gets rows of its own. */
static void move_to_workspace(tw_compilation *compilation, tw_buffer *tile) {
    tw_ir *ir = compilation->ir;
    tw_note_fallback(compilation, tile->position, "a tile does not fit in UB, so it is streamed from the workspace");
    tw_var *core = tw_find_core(ir);
    tile->space = TW_WORKSPACE;
    tile->layout = NULL;
    tile->wanted_versions = 1;
    if (!core)
        return;
    spill s = {tile, tw_times(ir, tw_use(ir, core), tw_extent(tile, 0)), ir};
    tile->shape[0] = tw_times(ir, tile->shape[0], TW_VECTOR_CORES);
    tw_rewrite_block(ir, ir->body, shift_load, &s);
    tw_walk(ir->body, shift_regions, &s);
}

static tw_stmt *reduce_part(tw_ir *ir, const tw_stmt *fold, tw_region sums, tw_expr *first, int64_t extent, bool keep) {
    tw_stmt *part = tw_clone_stmt(ir, fold);
    part->regions[0] = tw_clone_region(ir, &sums);
    tw_slice_region(ir, &part->regions[1], fold->fold.axis, first, extent);
    part->fold.keep = keep;
    return part;
}

/* Register code stages all that it reduces, so it takes a long axis of the workspace a chunk at a time. */
static tw_stmt *reduce_in_chunks(tw_ir *ir, tw_stmt *fold, void *unused) {
    (void)unused;
    if (fold->op != TW_REDUCE || fold->regions[1].buffer->space != TW_WORKSPACE)
        return fold;
    tw_region to = fold->regions[0], sums = to;
    int64_t extent = fold->regions[1].extent[fold->fold.axis], across = tw_region_size(&fold->regions[1]) / extent;
    int64_t chunk = tw_larger(LEAST_MOVED_BYTES / TEMPORARY_BYTES / across, 1), chunks = (extent - 1) / chunk;
    if (!chunks)
        return fold;
    tw_block block = {0};
    bool is_narrow = tw_is_float(to.buffer->dtype) && to.buffer->dtype != TW_F32;
    if (is_narrow)
        sums = tw_whole(ir, tw_emit_tile(ir, &block, to.buffer->name, TW_F32, to.buffer->rank, to.extent));
    if (is_narrow && fold->fold.keep)
        tw_emit(&block, tw_copy(ir, sums, to));
    tw_emit(&block,
            reduce_part(ir, fold, sums, tw_index(ir, chunks * chunk), extent - chunks * chunk, fold->fold.keep));
    tw_var *index = tw_new_index(ir, "chunk", chunks);
    tw_emit(&block, tw_for(ir, index, tw_index(ir, 0), tw_index(ir, chunks),
                           reduce_part(ir, fold, sums, tw_times(ir, tw_use(ir, index), chunk), chunk, true)));
    block.last->loop.stages = 2;
    if (is_narrow)
        tw_emit(&block, tw_copy(ir, to, sums));
    return block.first;
}

/* By buffer id: the bytes of each tile that only plain Vector work uses, and never beyond its edge; else 0. */
static int64_t *movable_bytes(tw_ir *ir) {
    int64_t *bytes = TW_NEW_ARRAY(ir->context, int64_t, ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses)
        if (access->region.buffer->space == TW_UB && access->stmt->op != TW_ALLOC)
            bytes[access->region.buffer->id] = tw_version_bytes(access->region.buffer);
    TW_EACH (access, accesses) {
        const tw_buffer *tile = access->region.buffer;
        if (bytes[tile->id] && (access->engine != TW_CONTROL || tile->hand_ordered || access->stmt->op == TW_ATOMIC ||
                                (access->region.extent && !tw_is_inside(ir, &access->region))))
            bytes[tile->id] = 0;
    }
    return bytes;
}

void tw_cut_vector_work(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    int64_t least = compilation->plan.tile_bytes[TW_WORKSPACE], *offer = &compilation->smaller_tiles[TW_WORKSPACE];
    if (least) {
        tw_ir *trial = tw_clone_ir(ir->context, ir);
        tw_derive_facts(trial);
        cut_all(compilation, trial);
        const int64_t *bytes = movable_bytes(trial);
        for (int id = 0; id < ir->buffers.count; id++)
            if (bytes[id] >= least)
                move_to_workspace(compilation, ir->buffers.items[id]);
    }
    cut_all(compilation, ir);
    if (least && compilation->chip->has_vector_registers)
        tw_expand(ir, &ir->body, reduce_in_chunks, NULL);
    const int64_t *bytes = tw_contains(ir->body, TW_STREAM) ? NULL : movable_bytes(ir);
    for (int id = 0; bytes && id < ir->buffers.count; id++)
        if (bytes[id] >= LEAST_MOVED_BYTES && (!least || bytes[id] < least))
            *offer = tw_larger(*offer, bytes[id]);
}
