/* See passes.h. Safe because nothing writes either tile between the copy and the product. */
#include "analysis/access.h"
#include "ascend/cube_moves.h"
#include "ascend/passes.h"

typedef struct {
    tw_ir *ir;
    tw_move move;
    bool *is_bypassed; /* by buffer id */
} forwarder;

static bool read_source(tw_stmt *stmt, void *data) {
    forwarder *f = data;
    for (int side = 1; side < 3 && stmt->op == TW_GEMM; side++) {
        if (!tw_is_same_box(&stmt->regions[side], &f->move.to))
            continue;
        stmt->regions[side] = tw_clone_region(f->ir, &f->move.from);
        *(side == 1 ? &stmt->gemm.transpose_a : &stmt->gemm.transpose_b) ^= f->move.transposes;
        f->is_bypassed[f->move.to.buffer->id] = true;
    }
    return true;
}

static bool only_moves_a_matrix(tw_ir *ir, const tw_stmt *stmt, tw_move *move) {
    int axes[TW_MAX_RANK];
    return tw_as_move(ir, stmt, move) && !move->rectifies && !move->atomic && move->from.buffer->space == TW_SHARED &&
           move->to.buffer != move->from.buffer && move->to.buffer->dtype == move->from.buffer->dtype &&
           !tw_is_off_chip(move->to.buffer) && tw_long_axes(&move->from, axes) == 2 && tw_is_inside(ir, &move->from);
}

static void forward_in(forwarder *f, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        bool moves = only_moves_a_matrix(f->ir, stmt, &f->move);
        for (tw_stmt *later = stmt->next; moves && later; later = later->next) {
            if ((tw_mode_of(f->ir, later, f->move.to.buffer) | tw_mode_of(f->ir, later, f->move.from.buffer)) &
                TW_WRITES)
                break;
            read_source(later, f);
            tw_walk(later->body, read_source, f);
            tw_walk(later->otherwise, read_source, f);
        }
        forward_in(f, stmt->body);
        forward_in(f, stmt->otherwise);
    }
}

static tw_stmt *drop_unread(tw_ir *ir, tw_stmt *stmt, void *is_unread) {
    tw_move move;
    return tw_as_move(ir, stmt, &move) && ((bool *)is_unread)[move.to.buffer->id] ? NULL : stmt;
}

/* ---- Operands that are transposed as they are loaded ---- */

static bool is_turned_load(tw_ir *ir, const tw_stmt *stmt, tw_move *move) {
    return tw_as_move(ir, stmt, move) && move->transposes && !move->rectifies && !move->atomic &&
           move->from.buffer->space == TW_GLOBAL && move->from.buffer->dtype == move->to.buffer->dtype;
}

static void turn(tw_ir *ir, tw_region *region) {
    int last = region->buffer->rank - 1;
    tw_region old = *region;
    *region = tw_clone_region(ir, &old);
    for (int i = 0; i < 2; i++) {
        region->start[last - i] = old.start[last - !i];
        region->extent[last - i] = old.extent[last - !i];
    }
}

static tw_stmt *use_turned(tw_ir *ir, tw_stmt *stmt, void *data) {
    const bool *is_turned = data;
    tw_move move;
    if (is_turned_load(ir, stmt, &move) && is_turned[move.to.buffer->id]) {
        turn(ir, &move.to);
        return tw_copy(ir, move.to, move.from);
    }
    for (int side = 0; side < stmt->region_count; side++) {
        if (!is_turned[stmt->regions[side].buffer->id])
            continue;
        turn(ir, &stmt->regions[side]);
        if (stmt->op == TW_GEMM)
            *(side == 1 ? &stmt->gemm.transpose_a : &stmt->gemm.transpose_b) ^= 1;
    }
    return stmt;
}

typedef struct {
    tw_ir *ir;
    int *loads, *products; /* by buffer id */
} turn_counter;

static bool is_last_two_axes(const tw_region *region) {
    int axes[TW_MAX_RANK];
    return !region->valid && tw_long_axes(region, axes) == 2 && axes[0] == region->buffer->rank - 2;
}

static bool count_uses(tw_stmt *stmt, void *data) {
    const turn_counter *c = data;
    tw_move move;
    if (is_turned_load(c->ir, stmt, &move))
        c->loads[move.to.buffer->id] += is_last_two_axes(&move.to);
    for (int side = 1; side < 3 && stmt->op == TW_GEMM; side++)
        c->products[stmt->regions[side].buffer->id] += is_last_two_axes(&stmt->regions[side]) &&
                                                       stmt->regions[side].buffer->space != TW_L0A &&
                                                       stmt->regions[side].buffer->space != TW_L0B;
    return true;
}

/* Such a tile is kept as the tensor has it, and its products transpose it. */
static void turn_operands(tw_ir *ir) {
    int count = ir->buffers.count;
    turn_counter c = {ir, TW_NEW_ARRAY(ir->context, int, count), TW_NEW_ARRAY(ir->context, int, count)};
    tw_walk(ir->body, count_uses, &c);
    const int *uses = tw_count_accesses(ir, ir->body);
    bool *is_turned = TW_NEW_ARRAY(ir->context, bool, count);
    for (int id = 0; id < count; id++)
        is_turned[id] = c.loads[id] && c.products[id] && c.loads[id] + c.products[id] == uses[id];
    tw_expand(ir, &ir->body, use_turned, is_turned);
    for (int id = 0; id < count; id++) {
        tw_expr **shape = is_turned[id] ? ir->buffers.items[id]->shape + ir->buffers.items[id]->rank - 2 : NULL;
        tw_expr *rows = shape ? shape[0] : NULL;
        if (shape) {
            shape[0] = shape[1];
            shape[1] = rows;
            ir->buffers.items[id]->layout = NULL;
        }
    }
}

void tw_forward_operands(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (!tw_contains(ir->body, TW_GEMM))
        return;
    forwarder f = {ir, .is_bypassed = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    forward_in(&f, ir->body);
    const tw_mode *modes = tw_buffer_modes(ir);
    for (int id = 0; id < ir->buffers.count; id++)
        f.is_bypassed[id] &= !(modes[id] & TW_READS);
    tw_expand(ir, &ir->body, drop_unread, f.is_bypassed);
    turn_operands(ir);
}
