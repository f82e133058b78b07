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
}
