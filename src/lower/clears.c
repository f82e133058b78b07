/* See passes.h. Safe because nothing else touches the accumulator between the clear and the product. */
#include "analysis/access.h"
#include "lower/passes.h"

/* Makes the first statement that touches the accumulator clear it when `first` holds, if that is a product. */
static bool fold_into(tw_ir *ir, tw_stmt *block, const tw_buffer *accumulator, tw_expr *first) {
    while (block && !tw_mode_of(ir, block, accumulator))
        block = block->next;
    if (block && block->op == TW_FOR && tw_prove(ir, tw_binary(ir, TW_LT, block->args[0], block->args[1]))) {
        tw_expr *at_start = tw_binary(ir, TW_EQ, tw_use(ir, block->vars[0]), block->args[0]);
        return fold_into(ir, block->body, accumulator, tw_and(ir, first, at_start));
    }
    if (!block || block->op != TW_GEMM || block->regions[0].buffer != accumulator || !tw_is_whole(block->regions) ||
        block->regions[1].buffer == accumulator || block->regions[2].buffer == accumulator)
        return false;
    block->args[0] = tw_binary(ir, TW_OR, block->args[0], first);
    return true;
}

/* A clear of L0C costs a whole product, so before a loop that may not run it is kept for that case alone. */
static bool fold_unless_empty(tw_ir *ir, tw_stmt **link) {
    tw_stmt *clear = *link, *loop = clear->next;
    const tw_buffer *accumulator = clear->regions[0].buffer;
    while (loop && !tw_mode_of(ir, loop, accumulator))
        loop = loop->next;
    if (accumulator->space != TW_L0C || !loop || loop->op != TW_FOR ||
        !fold_into(ir, loop->body, accumulator, tw_binary(ir, TW_EQ, tw_use(ir, loop->vars[0]), loop->args[0])))
        return false;
    *link = clear->next;
    clear->next = NULL;
    tw_insert(&loop->next, tw_if(ir, tw_binary(ir, TW_LE, loop->args[1], loop->args[0]), clear, NULL));
    return true;
}

static void fold_in_block(tw_ir *ir, tw_stmt **link) {
    while (*link) {
        tw_stmt *stmt = *link;
        if (stmt->op == TW_FILL && tw_is_zero(stmt->args[0]) && tw_is_whole(stmt->regions) &&
            stmt->regions[0].buffer->space != TW_GLOBAL) {
            if (fold_into(ir, stmt->next, stmt->regions[0].buffer, tw_bool(ir, true)))
                *link = stmt->next;
            if (*link != stmt || fold_unless_empty(ir, link))
                continue;
        }
        fold_in_block(ir, &stmt->body);
        fold_in_block(ir, &stmt->otherwise);
        link = &stmt->next;
    }
}

void tw_fold_clears(tw_compilation *compilation) { fold_in_block(compilation->ir, &compilation->ir->body); }
