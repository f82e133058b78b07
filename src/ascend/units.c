/* See passes.h. Each 512 bytes of L0C has a full bit, which a product waits to see clear and a copy to see set. The
 * last product sets it and the copy clears it, so the two must alternate without fail and cover the same bytes. */
#include "analysis/access.h"
#include "ascend/cube_moves.h"
#include "ascend/passes.h"

/* The product that is sure to run last in a statement, and the test that it is on its last run. */
static tw_stmt *find_last(tw_ir *ir, tw_stmt *stmt, const tw_buffer *sums, tw_expr **is_last) {
    if (stmt->op != TW_FOR || !tw_prove(ir, tw_binary(ir, TW_LT, stmt->args[0], stmt->args[1])))
        return stmt->op == TW_GEMM ? stmt : NULL;
    *is_last = tw_and(ir, *is_last, tw_binary(ir, TW_EQ, tw_use(ir, stmt->vars[0]), tw_plus(ir, stmt->args[1], -1)));
    tw_stmt *last = NULL;
    TW_EACH_STMT (inner, stmt->body)
        last = tw_mode_of(ir, inner, sums) ? inner : last;
    return last && !stmt->args[1]->reads_memory ? find_last(ir, last, sums, is_last) : NULL;
}

static void pair_up(tw_ir *ir, tw_stmt *block, tw_stmt *copy, const tw_buffer *sums, int uses) {
    TW_LIST(tw_stmt *) products = {0};
    tw_stmt *last = NULL;
    for (tw_stmt *stmt = block; stmt != copy; stmt = stmt->next) {
        tw_accesses accesses = tw_accesses_of(ir, stmt);
        TW_EACH (access, accesses)
            if (access->region.buffer == sums && access->stmt->op == TW_GEMM && tw_is_whole(&access->region)) {
                TW_PUSH(ir->context, products, access->stmt);
                last = stmt;
            }
    }
    tw_expr *is_last = tw_bool(ir, true);
    last = last && products.count + 1 == uses ? find_last(ir, last, sums, &is_last) : NULL;
    for (int i = 0; last && i < products.count; i++) {
        tw_stmt *product = products.items[i];
        tw_expr **args = TW_NEW_ARRAY(ir->context, tw_expr *, 2);
        args[0] = product->args[0];
        args[1] = product == last ? is_last : tw_bool(ir, false);
        product->args = args;
        product->arg_count = 2;
    }
}

/* Whether one instruction copies all of the sums. */
static bool takes_all(tw_ir *ir, const tw_move *move) {
    int axes[2];
    tw_matrix_axes(&move->to, axes);
    if (!tw_is_whole(&move->from) || !tw_is_off_chip(move->to.buffer) || !tw_is_inside(ir, &move->to))
        return false;
    tw_interval pitch = tw_bounds(tw_pitch(ir, move->to.buffer, axes[0]));
    return pitch.min >= move->to.extent[axes[1]] && pitch.max <= INT32_MAX;
}

static void use_in(tw_ir *ir, tw_stmt *block, const int *uses) {
    TW_EACH_STMT (stmt, block) {
        tw_move move;
        if (stmt->engine == TW_CUBE_FIX && tw_as_move(ir, stmt, &move) && takes_all(ir, &move) &&
            !move.from.buffer->hand_ordered)
            pair_up(ir, block, stmt, move.from.buffer, uses[move.from.buffer->id]);
        use_in(ir, stmt->body, uses);
        use_in(ir, stmt->otherwise, uses);
    }
}

void tw_use_unit_flags(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    const int *uses = tw_count_accesses(ir, ir->body);
    int64_t bytes = 0;
    TW_EACH (buffer, ir->buffers)
        bytes += (*buffer)->space == TW_L0C && uses[(*buffer)->id] ? tw_version_bytes(*buffer) : 0;
    if (2 * bytes > compilation->chip->memories[TW_L0C].capacity)
        use_in(ir, ir->body, uses);
}
