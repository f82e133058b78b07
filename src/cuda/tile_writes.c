#include "cuda/tile_writes.h"

#include "analysis/blocks.h"
#include "cuda/tiles.h"
#include "lower/passes.h"

bool tw_is_blind_sum(const tw_stmt *stmt) {
    return stmt->op == TW_ATOMIC && stmt->fold.combine == TW_SUM && !stmt->fold.ordered && !stmt->var_count;
}

/* Looks past lets, and into branches that can be decided for the whole loop. */
static bool find_write(const tw_loop_view *view, tw_stmt *block, tw_tile_write *found) {
    while (block && block->op == TW_LET)
        block = block->next;
    if (!block || block->next || block->otherwise)
        return false;
    found->write = block;
    if (block->op != TW_IF)
        return block->op == TW_STORE || tw_is_blind_sum(block);
    tw_expr *test = tw_holds_throughout(view->ir, found->loop, tw_close_over(view, block->args[0]));
    found->is_unmasked = test ? tw_and(view->ir, found->is_unmasked, test) : NULL;
    return test && find_write(view, block->body, found);
}

static bool find_box(const tw_loop_view *view, const tw_taint *varying, tw_tile_write *found) {
    tw_ir *ir = view->ir;
    const tw_stmt *loop = found->loop;
    const tw_region *element = found->write->regions;
    tw_subscripts subscripts = tw_subscripts_of(view, element->buffer, element->start);
    const tw_subscript_term *terms = subscripts.terms.items;
    if (subscripts.tangled || subscripts.terms.count != 2 || terms[0].axis == terms[1].axis ||
        terms[0].loop_axis == terms[1].loop_axis || terms[1].axis != element->buffer->rank - 1)
        return false;
    found->is_transposed = terms[1].loop_axis == 0;
    found->box = tw_box(ir, element->buffer, element->start, (int64_t[TW_MAX_RANK]){0});
    for (int axis = 0; axis < element->buffer->rank; axis++) {
        tw_expr *start = tw_close_over(view, element->start[axis]);
        found->box.extent[axis] = 1;
        TW_EACH (term, subscripts.terms) {
            if (term->factor != 1 || term->weight != 1 || term->radix)
                return false;
            if (term->axis == axis) {
                start = tw_sub(ir, start, tw_use(ir, loop->vars[term->loop_axis]));
                found->box.extent[axis] = loop->args[term->loop_axis]->integer;
            }
        }
        found->box.start[axis] = start = tw_simplify(ir, start);
        if (start->reads_memory || !tw_is_stable(view, start) || tw_is_tainted(varying, start))
            return false;
        found->is_unmasked =
            tw_and(ir, found->is_unmasked, tw_simplify(ir, tw_binary(ir, TW_LE, tw_index(ir, 0), start)));
    }
    return true;
}

bool tw_find_tile_write(tw_ir *ir, const tw_taint *varying, tw_stmt *loop, tw_tile_write *found) {
    if (loop->op != TW_PARALLEL || loop->var_count != 2 || loop->args[0]->integer % TW_MMA_ROWS)
        return false;
    *found = (tw_tile_write){loop, .is_unmasked = tw_bool(ir, true)};
    tw_loop_view view = tw_view_loop(ir, loop);
    return find_write(&view, loop->body, found) && !tw_is_in_registers(found->write->regions[0].buffer) &&
           find_box(&view, varying, found) && !tw_is_tainted(varying, found->is_unmasked);
}

bool tw_suits_bulk_store(tw_ir *ir, const tw_tile_write *found, bool repeats) {
    const tw_buffer *tensor = found->box.buffer;
    bool adds = found->write->op == TW_ATOMIC;
    int bytes = tw_bytes(tensor->dtype);
    if (found->is_transposed || !tw_tma_can_store(&found->box) || (repeats && !adds) || bytes > 4 ||
        tw_blocks_may_wait(ir) || (adds && bytes != 4 && (bytes != 2 || !tw_is_float(tensor->dtype))))
        return false;
    int count = 0;
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses)
        count += access->region.buffer == tensor && !(adds && tw_is_blind_sum(access->stmt));
    return count == !adds;
}
