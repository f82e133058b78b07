/* Only the Cube can change L0C, and nothing can load it. So an accumulator lives there for a run of neighbouring
 * statements in which nothing but products and clears touch it. If the run does not depend on what the accumulator
 * held, its result is copied over; otherwise it starts from zero and the Vector cores add it. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "ascend/cube_moves.h"
#include "ascend/passes.h"
#include "base/integer.h"
#include "base/text.h"

enum {
    MOST_PARTS = 32,
    MAX_SIDE = 1024, /* whose thinnest operand fits in L0A or L0B */
    LEAST_BYTES = 16384
};

typedef struct {
    tw_ir *ir;
    tw_stmt *kernel; /* the loop over the grid */
    tw_taint bound;
    tw_compilation *compilation;
} placer;

typedef struct {
    tw_dtype dtype;
    int64_t square; /* the side of the operands' squares, to which the sums are padded too */
} sum_type;

/* How some statements use one accumulator. */
typedef struct {
    int products, clears, writes;
    bool otherwise; /* in any way that L0C does not allow */
    sum_type sums;
} usage;

static sum_type sums_of(tw_ir *ir, const tw_stmt *gemm) {
    tw_dtype operand = tw_operand_dtype(ir, gemm, 1);
    return (sum_type){tw_is_float(operand) || tw_is_scaled(gemm) ? TW_F32 : TW_I32, tw_square(operand)};
}

static bool is_same_type(sum_type a, sum_type b) { return a.dtype == b.dtype && a.square == b.square; }

static void add_usage(tw_ir *ir, usage *use, tw_stmt *stmt, const tw_buffer *buffer) {
    tw_accesses accesses = tw_accesses_of(ir, stmt);
    TW_EACH (access, accesses) {
        if (access->region.buffer != buffer)
            continue;
        const tw_stmt *user = access->stmt;
        bool writes_all = access->mode & TW_WRITES && access->region.extent && tw_is_whole(&access->region);
        use->writes += (access->mode & TW_WRITES) != 0;
        if (writes_all && user->op == TW_GEMM && (!use->products || is_same_type(use->sums, sums_of(ir, user)))) {
            use->products++;
            use->clears += !tw_is_constant(user->args[0], 0);
            use->sums = sums_of(ir, user);
        } else if (writes_all && user->op == TW_FILL && tw_is_zero(user->args[0])) {
            use->clears++;
        } else {
            use->otherwise = true;
        }
    }
}

/* A tile of L0C for the sums of a region. The caller allocates it. */
static tw_region new_sums(tw_ir *ir, const tw_region *region, sum_type type) {
    int axes[2];
    tw_matrix_axes(region, axes);
    const char *name = tw_format(ir->context, "%s_l0c", region->buffer->name);
    int64_t shape[2] = {region->extent[axes[0]], region->extent[axes[1]]};
    tw_region sums = tw_whole(ir, tw_new_buffer(ir, name, TW_L0C, type.dtype, 2, shape));
    for (int axis = 0; axis < 2 && type.square > tw_square(type.dtype); axis++)
        sums.buffer->shape[axis] = tw_index(ir, tw_round_up(shape[axis], type.square));
    return sums;
}

typedef struct {
    tw_ir *ir;
    const tw_buffer *from;
    const tw_region *to;
} move;

static bool move_to_sums(tw_stmt *stmt, void *data) {
    const move *m = data;
    if (stmt->region_count && stmt->regions[0].buffer == m->from) {
        stmt->regions[0] = tw_whole(m->ir, m->to->buffer);
        if (stmt->op == TW_FILL)
            stmt->args[0] = tw_constant(m->ir, m->to->buffer->dtype, 0);
    }
    return true;
}

static tw_stmt *add_sums(tw_ir *ir, const tw_region *to, const tw_region *sums) {
    const char *name = tw_format(ir->context, "%s_product", to->buffer->name);
    tw_buffer *product = tw_declare(ir, name, TW_FRAGMENT, sums->buffer->dtype, 2, sums->extent);
    tw_stmt *add = tw_parallel(ir, 2, sums->extent);
    tw_expr *indices[2], *element[TW_MAX_RANK];
    int axes[2];
    tw_matrix_axes(to, axes);
    for (int axis = 0; axis < to->buffer->rank; axis++)
        element[axis] = to->start[axis];
    for (int i = 0; i < 2; i++) {
        indices[i] = tw_use(ir, add->vars[i]);
        element[axes[i]] = tw_add(ir, element[axes[i]], indices[i]);
    }
    tw_expr *old = tw_cast(ir, product->dtype, tw_load(ir, to->buffer, element));
    add->body = tw_store(ir, to->buffer, element, tw_add(ir, old, tw_load(ir, product, indices)));
    tw_stmt *copy = tw_copy(ir, tw_whole(ir, product), *sums);
    copy->next = add;
    return copy;
}

/* Whether only a Vector core can work out where a region lies. */
static bool is_bound(const placer *p, const tw_region *region) {
    for (int axis = 0; axis < region->buffer->rank; axis++)
        if (tw_is_tainted(&p->bound, region->start[axis]))
            return true;
    return false;
}

/* A tile that only passes the sums on to one later copy is left out, unless it rounds them. The way out of L0C can also
 * rectify them, or add them to a tensor. */
static void forward(const placer *p, tw_stmt **link) {
    tw_stmt *copy = *link;
    const tw_buffer *tile = copy->regions[0].buffer;
    if (tile->space == TW_GLOBAL || !tw_is_whole(&copy->regions[0]) ||
        tw_count_accesses(p->ir, p->kernel->body)[tile->id] != 2)
        return;
    for (tw_stmt **later = &copy->next; *later; later = &(*later)->next) {
        tw_stmt *reader = *later;
        tw_move out;
        if (reader->op == TW_PARALLEL && tw_as_move(p->ir, reader, &out) && out.from.buffer == tile &&
            !out.transposes && tile->rank == 2 && tile->dtype == copy->regions[1].buffer->dtype &&
            tw_is_whole(&out.from) && tw_can_store_sums(p->ir, &out.to, &copy->regions[1]) && !is_bound(p, &out.to)) {
            tw_retarget(p->ir, reader, copy->regions[0].buffer, copy->regions[1].buffer);
            reader->engine = TW_CUBE_FIX;
            *link = copy->next;
            return;
        }
        if (reader->op != TW_COPY || reader->regions[1].buffer != tile || !tw_is_whole(&reader->regions[1]))
            continue;
        if (tile->dtype != copy->regions[1].buffer->dtype && tile->dtype != reader->regions[0].buffer->dtype)
            return;
        reader->regions[1] = copy->regions[1];
        *link = copy->next;
        forward(p, later == &copy->next ? link : later);
        return;
    }
}

/* Where the sums of a run come from. */
typedef enum { CARRIED, FRESH, ADDED } origin;

static void place_run(const placer *p, tw_stmt **link, tw_stmt *last, tw_region region, sum_type type, origin from) {
    tw_ir *ir = p->ir;
    ir->here = last->position;
    tw_region sums = new_sums(ir, &region, type);
    sums.buffer->position = region.buffer->position;
    sums.buffer->wanted_versions = region.buffer->wanted_versions;
    tw_stmt *rest = last->next;
    last->next = NULL;
    tw_walk(*link, move_to_sums, &(move){ir, region.buffer, &sums});
    last->next = rest;
    if (from == ADDED) {
        tw_insert(&last->next, add_sums(ir, &region, &sums));
        tw_insert(link, tw_fill(ir, tw_whole(ir, sums.buffer), tw_constant(ir, type.dtype, 0)));
    } else {
        tw_insert(&last->next, tw_copy(ir, region, sums));
        forward(p, &last->next);
    }
    tw_insert(from == CARRIED ? &ir->body : link, tw_alloc(ir, sums.buffer));
}

/* Places the longest run that starts here, if there is one. */
static void try_run(const placer *p, tw_stmt **link, tw_buffer *buffer) {
    usage run = {0}, ahead = {0}, kernel = {0};
    tw_stmt *last = NULL;
    TW_EACH_STMT (stmt, *link) {
        add_usage(p->ir, &ahead, stmt, buffer);
        if (ahead.otherwise)
            break;
        if (ahead.products > run.products) {
            run = ahead;
            last = stmt;
        }
    }
    if (!last)
        return;
    add_usage(p->ir, &kernel, p->kernel, buffer);
    /* If nothing else writes the accumulator, L0C still holds it when the run comes round again. */
    origin from = tw_overwrites(p->ir, *link, buffer) ? FRESH : kernel.writes == run.writes ? CARRIED : ADDED;
    if (from != ADDED || !run.clears)
        place_run(p, link, last, tw_whole(p->ir, buffer), run.sums, from);
}

static bool has_note_at(const tw_compilation *compilation, tw_position position) {
    TW_EACH (note, compilation->program->fallbacks)
        if (note->position.line == position.line)
            return true;
    return false;
}

/* A product that belongs to no run: on part of a tile, or one that may or may not clear. */
static void place_alone(const placer *p, tw_stmt **link) {
    tw_ir *ir = p->ir;
    tw_stmt *gemm = *link;
    tw_region region = gemm->regions[0];
    bool afresh = tw_is_constant(gemm->args[0], 1);
    ir->here = gemm->position;
    if (!afresh) {
        if (!tw_is_whole(&region) && !has_note_at(p->compilation, gemm->position))
            tw_note_fallback(p->compilation, gemm->position,
                             "this product is on part of a tile, so the Vector cores add it to the rest");
        tw_stmt *clear = tw_fill(ir, region, tw_constant(ir, region.buffer->dtype, 0));
        link = tw_insert(link, tw_when(ir, gemm->args[0], clear));
        gemm->args[0] = tw_bool(ir, false);
    }
    place_run(p, link, gemm, region, sums_of(ir, gemm), afresh ? FRESH : ADDED);
}

static bool is_unplaced(const tw_buffer *buffer) { return buffer->space == TW_SHARED || buffer->space == TW_FRAGMENT; }

static void place_block(const placer *p, tw_stmt **link) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link;
        tw_accesses accesses = tw_accesses_of(p->ir, stmt);
        TW_EACH (access, accesses) {
            bool may_start = access->stmt->op == TW_GEMM || access->stmt->op == TW_FILL;
            if (may_start && access->mode & TW_WRITES && is_unplaced(access->stmt->regions[0].buffer)) {
                try_run(p, link, access->region.buffer);
                while (*link != stmt)
                    link = &(*link)->next;
            }
        }
        if (stmt->op == TW_GEMM && stmt->regions[0].buffer->space != TW_L0C)
            place_alone(p, link);
        if (stmt->op != TW_PARALLEL) {
            place_block(p, &stmt->body);
            place_block(p, &stmt->otherwise);
        }
    }
}

/* ---- Accumulators that L0C cannot hold ---- */

typedef struct {
    tw_compilation *compilation;
    int64_t budget, largest;
} cutter;

static tw_stmt *part_of_product(tw_ir *ir, const tw_stmt *gemm, int side, int64_t first, int64_t extent) {
    tw_stmt *part = tw_clone_stmt(ir, gemm);
    int transposed = side ? gemm->gemm.transpose_b : gemm->gemm.transpose_a, axes[2];
    tw_matrix_axes(&part->regions[0], axes);
    tw_slice_region(ir, &part->regions[0], axes[side], tw_index(ir, first), extent);
    tw_matrix_axes(&part->regions[1 + side], axes);
    tw_slice_region(ir, &part->regions[1 + side], axes[side != transposed], tw_index(ir, first), extent);
    if (tw_is_scaled(gemm))
        tw_slice_region(ir, &part->regions[3 + side], 1, tw_index(ir, first), extent);
    return part;
}

/* Halves a product along its longer side until it fits. */
static tw_stmt *cut_to_fit(tw_ir *ir, tw_stmt *stmt, void *data) {
    cutter *c = data;
    if (stmt->op != TW_GEMM || stmt->regions[0].buffer->space == TW_L0C)
        return stmt;
    tw_gemm_shape shape = tw_shape_of_gemm(stmt);
    int64_t square = sums_of(ir, stmt).square, longer = tw_larger(shape.m, shape.n);
    int64_t bytes = tw_round_up(shape.m, square) * tw_round_up(shape.n, square) * tw_bytes(TW_F32);
    if (bytes > MOST_PARTS * c->compilation->chip->memories[TW_L0C].capacity)
        tw_fail(ir->context, stmt->position,
                "this product's result is more than %d times what L0C holds\tUse smaller tiles.", MOST_PARTS);
    if (bytes <= c->budget && longer <= MAX_SIDE) {
        c->largest = tw_larger(c->largest, bytes);
        return stmt;
    }
    tw_note_fallback(c->compilation, stmt->position,
                     "the accumulator does not fit in L0C, so the Vector cores add up its parts after every product");
    int64_t half = tw_round_up(longer / 2, square);
    tw_block parts = {0};
    tw_emit(&parts, cut_to_fit(ir, part_of_product(ir, stmt, shape.n > shape.m, 0, half), c));
    tw_emit(&parts, cut_to_fit(ir, part_of_product(ir, stmt, shape.n > shape.m, half, longer - half), c));
    return parts.first;
}

void tw_place_accumulators(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    int64_t budget = compilation->plan.tile_bytes[TW_L0C];
    cutter c = {compilation, budget ? budget : compilation->chip->memories[TW_L0C].capacity};
    tw_expand(ir, &ir->body, cut_to_fit, &c);
    compilation->smaller_tiles[TW_L0C] = c.largest >= 2 * LEAST_BYTES ? c.largest / 2 : 0;
    TW_EACH_STMT (stmt, ir->body)
        if (stmt->body)
            place_block(&(placer){ir, stmt, tw_find_stream_bound(ir), compilation}, &stmt->body);
}
