/* Transfers are the A2's only atomics. They return nothing, and have few types and operations. The 950's threads have
 * most of the rest, but none that orders the block's transfers. */
#include "analysis/taint.h"
#include "ascend/passes.h"
#include "ascend/simt/passes.h"
#include "lower/passes.h"

static bool is_missing(const tw_stmt *stmt) {
    return stmt->op == TW_ATOMIC && stmt->regions[0].buffer->space == TW_GLOBAL &&
           (stmt->var_count || !tw_transfers_have_atomic(stmt));
}

static bool find_missing(tw_stmt *stmt, void *found) {
    if (is_missing(stmt))
        *(tw_stmt **)found = stmt;
    return true;
}

static tw_stmt *missing_in(tw_stmt *block) {
    tw_stmt *found = NULL;
    tw_walk(block, find_missing, (void *)&found);
    return found;
}

static bool find_beyond_threads(tw_stmt *stmt, void *found) {
    if (is_missing(stmt) && (stmt->fold.ordered || !tw_threads_have_atomic(stmt)))
        *(tw_stmt **)found = stmt;
    return true;
}

static tw_expr *bits_of(tw_ir *ir, tw_expr *value) {
    static const tw_dtype integers[] = {[1] = TW_I8, [2] = TW_I16, [4] = TW_I32};
    return tw_is_float(value->dtype) ? tw_bitcast(ir, integers[tw_bytes(value->dtype)], value) : value;
}

static tw_stmt *load_and_store(tw_ir *ir, const tw_stmt *atomic) {
    tw_buffer *tensor = atomic->regions[0].buffer;
    tw_combine combine = (tw_combine)atomic->fold.combine;
    tw_block block = {0};
    tw_expr *indices[TW_MAX_RANK], *value = tw_emit_let(ir, &block, "operand", atomic->args[0]);
    for (int axis = 0; axis < tensor->rank; axis++) {
        tw_expr *index = atomic->regions[0].start[axis];
        indices[axis] = index->reads_memory ? tw_emit_let(ir, &block, "index", index) : index;
    }
    tw_var *var = atomic->var_count ? atomic->vars[0] : tw_new_var(ir, "old", tensor->dtype);
    tw_emit(&block, tw_let(ir, var, tw_load(ir, tensor, indices)));
    tw_expr *old = tw_use(ir, var);
    if (combine == TW_COMPARE)
        value = tw_select(ir, tw_binary(ir, TW_EQ, bits_of(ir, old), bits_of(ir, atomic->args[1])), value, old);
    else if (combine != TW_EXCHANGE)
        value = tw_combined(ir, combine, old, value);
    tw_emit(&block, tw_store(ir, tensor, indices, value));
    return block.first;
}

static tw_stmt *serialise(tw_ir *ir, tw_stmt *stmt, void *compilation) {
    if (is_missing(stmt)) {
        tw_note_fallback(compilation, stmt->position, "the chip has no such atomic, so one core runs the whole grid");
        return load_and_store(ir, stmt);
    }
    return stmt;
}

/* Iterations that were apart but for their atomics now depend on each other. */
static tw_stmt *run_in_turn(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if ((stmt->op != TW_PARALLEL && stmt->op != TW_FOR) || !missing_in(stmt->body))
        return stmt;
    if (stmt->op == TW_FOR) {
        stmt->loop.independent = stmt->loop.sub_blocks = 0;
        return stmt;
    }
    tw_stmt *nest = stmt->body;
    for (int axis = stmt->var_count - 1; axis >= 0; axis--)
        nest = tw_for(ir, stmt->vars[axis], tw_index(ir, 0), stmt->args[axis], nest);
    return nest;
}

/* Makes the grid loops of one block. */
static void fold_grid(tw_ir *ir) {
    ir->here = ir->position;
    for (int axis = 0; axis < TW_COUNT(ir->grid); axis++) {
        tw_axis *grid = &ir->grid[axis];
        if (grid->extent) {
            tw_var *index = grid->var ? grid->var : tw_new_var(ir, "block", TW_I32);
            ir->body =
                tw_for(ir, index, tw_integer(ir, index->dtype, 0), tw_cast(ir, index->dtype, grid->extent), ir->body);
        }
        *grid = (tw_axis){NULL, axis ? NULL : tw_index(ir, 1)};
    }
    tw_hoist_allocations(ir);
}

void tw_serialise_atomics(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool has_threads = compilation->chip->memories[TW_UB].thread_cache;
    tw_stmt *atomic = NULL;
    tw_walk(ir->body, has_threads ? find_beyond_threads : find_missing, (void *)&atomic);
    if (!atomic)
        return;
    if (tw_contains(ir->body, TW_STREAM) || tw_contains(ir->body, TW_MEET) || tw_uses_thread_index(ir))
        tw_fail(ir->context, atomic->position,
                "this Ascend has no such atomic, and the kernel cannot run on one core instead\t%s",
                has_threads ? "Make it relaxed, on a 32-bit type."
                            : "It has add, max and min, on floats and signed integers of up to 32 bits, and does not "
                              "return the old value.");
    tw_expand_all(ir, &ir->body, run_in_turn, NULL);
    tw_expand_all(ir, &ir->body, serialise, compilation);
    fold_grid(ir);
}
