/* Tiles that one of the author's streams writes in the other's memory are allocated outside both. One in UB has a first
 * axis for the Vector core, along which the Cube writes in a loop of two trips.
 *
 *     for s independent { copy x[s], c[64 s +: 64] }    =>    copy x[0], c[64 core +: 64] on cube_fix */
#include "analysis/access.h"
#include "ascend/cube_moves.h"
#include "ascend/halves.h"
#include "ascend/passes.h"

enum { SPLIT_COLUMNS_UNIT = 16 };

typedef struct {
    const tw_chip *chip;
    tw_halves halves;
} adopter;

static void require(tw_ir *ir, bool holds, const tw_stmt *copy, const char *remedy) {
    if (!holds)
        tw_fail(ir->context, copy->position, "no transfer between the cores does this copy from '%s' to '%s'\t%s",
                copy->regions[1].buffer->name, copy->regions[0].buffer->name, remedy);
}

/* The whole accumulator, or the half that `trip` names along one axis. */
static bool is_own_share(tw_ir *ir, const tw_region *sums, tw_var *trip) {
    int halved = 0;
    for (int axis = 0; axis < 2 && sums->buffer->rank == 2; axis++) {
        if (tw_is_constant(sums->start[axis], 0))
            continue;
        if (halved++ || !tw_prove_equal(ir, sums->start[axis], tw_times(ir, tw_use(ir, trip), sums->extent[axis])))
            return false;
    }
    return sums->buffer->rank == 2 && sums->extent[1] % SPLIT_COLUMNS_UNIT == 0;
}

static void adopt_sums(tw_ir *ir, adopter *a, tw_stmt *loop) {
    tw_stmt *copy = loop->body->op == TW_IF ? loop->body->body : loop->body;
    const tw_region *to = &copy->regions[0], *sums = &copy->regions[1];
    if (copy->op != TW_COPY || copy != loop->body || copy->next)
        tw_fail(ir->context, copy->position,
                "with hand-written flags, a copy from L0C to UB goes to both Vector cores, as it is"
                "\tUse T.dual_copy, or leave the flags to the compiler.");
    bool is_fixed = true;
    for (int axis = 1; axis < to->buffer->rank; axis++)
        is_fixed &= !tw_depends_on(to->start[axis], loop->vars[0]);
    require(ir,
            is_fixed && is_own_share(ir, sums, loop->vars[0]) && to->buffer->dtype == sums->buffer->dtype &&
                tw_has_aligned_rows(ir, to),
            copy, "Copy a whole accumulator of two axes, or its halves, in its own type and in rows of 16 elements.");
    copy->engine = TW_CUBE_FIX;
    TW_PUSH(ir->context, a->halves.loops, loop);
}

/* The transfer cannot change the layout, so Vector work does that first. */
static tw_stmt *adopt_operand(tw_ir *ir, const adopter *a, tw_stmt *copy) {
    const tw_region *to = &copy->regions[0];
    const tw_buffer *operand = to->buffer;
    int columns = operand->rank - 1;
    int64_t block = tw_per_block(operand->dtype);
    require(ir,
            columns > 0 && tw_region_size(to) == to->extent[columns - 1] * to->extent[columns] &&
                to->extent[columns] % block == 0 && tw_divisor(to->start[columns]) % block == 0,
            copy, "Copy a matrix whose rows are whole blocks of 32 bytes.");
    tw_buffer *tile = tw_new_tile_in_nz(ir, operand, &to->extent[columns - 1]);
    tw_block out = {0};
    tw_emit(&out, tw_alloc(ir, tile));
    tw_emit(&out, tw_copy(ir, tw_whole(ir, tile), copy->regions[1]));
    tw_emit(&out, tw_on(tw_route_engine(a->chip, TW_UB, TW_L1), tw_copy(ir, *to, tw_whole(ir, tile))));
    return out.first;
}

static bool crosses(const tw_stmt *stmt, tw_space from, tw_space to) {
    return stmt && stmt->op == TW_COPY && stmt->regions[1].buffer->space == from &&
           stmt->regions[0].buffer->space == to;
}

static tw_stmt *adopt(tw_ir *ir, tw_stmt *stmt, void *data) {
    adopter *a = data;
    if (crosses(stmt, TW_L0C, TW_UB) || crosses(stmt, TW_UB, TW_L1)) {
        require(ir, tw_route_engine(a->chip, stmt->regions[1].buffer->space, stmt->regions[0].buffer->space), stmt,
                "Pass the data through a tensor, or leave the flags to the compiler.");
        stmt->regions[0].buffer->hand_ordered = true;
    }
    const tw_stmt *first = stmt->op == TW_FOR && stmt->loop.independent ? stmt->body : NULL;
    if (first && crosses(first->op == TW_IF ? first->body : first, TW_L0C, TW_UB))
        adopt_sums(ir, a, stmt);
    return crosses(stmt, TW_UB, TW_L1) ? adopt_operand(ir, a, stmt) : stmt;
}

void tw_adopt_shared_tiles(tw_compilation *compilation, tw_stmt *kernel) {
    tw_ir *ir = compilation->ir;
    adopter a = {compilation->chip, {ir}};
    tw_expand(ir, &kernel->body, adopt, &a);
    a.halves.is_paired = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    TW_EACH (loop, a.halves.loops)
        a.halves.is_paired[(*loop)->body->regions[0].buffer->id] = true;
    TW_EACH_STMT (stream, kernel->body)
        if (stream->op == TW_STREAM && stream->stream.role == TW_CUBE && a.halves.loops.count) {
            tw_insert(&stream->body, tw_bind_core(ir, tw_new_var(ir, "core", TW_I32)));
            tw_take_halves(&a.halves, tw_use(ir, stream->body->vars[0]));
        }
}
