/* See passes.h. What is left goes to tw_lower_vector_work, which stages its global accesses and asks again. */
#include "analysis/access.h"
#include "ascend/simd/passes.h"
#include "ascend/tiles.h"
#include "lower/passes.h"

/* Loops fuse only if they have the same axes, so those of one step go. */
static tw_stmt *as_loop(tw_ir *ir, tw_stmt *stmt) {
    if (stmt->op == TW_COPY || stmt->op == TW_FILL)
        return tw_as_parallel(ir, stmt);
    tw_stmt *old = tw_clone_stmt(ir, stmt);
    int64_t extents[TW_MAX_RANK] = {1};
    int rank = 0;
    for (int axis = 0; axis < old->var_count && old->op == TW_PARALLEL; axis++)
        if (old->args[axis]->integer != 1)
            extents[rank++] = old->args[axis]->integer;
    tw_stmt *loop = tw_parallel(ir, rank ? rank : 1, extents);
    loop->body = old->op == TW_PARALLEL ? old->body : old;
    for (int axis = 0, kept = 0; axis < old->var_count && old->op == TW_PARALLEL; axis++) {
        tw_expr *zero = tw_integer(ir, old->vars[axis]->dtype, 0);
        if (old->args[axis]->integer != 1)
            loop->vars[kept++] = old->vars[axis];
        else
            tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, &old->vars[axis], &zero});
    }
    return loop;
}

static bool stays_in_ub(tw_accesses accesses) {
    bool touches = false;
    TW_EACH (access, accesses) {
        touches |= access->region.buffer->space == TW_UB;
        if (access->region.buffer->space != TW_UB && access->region.buffer->space != TW_LOCAL)
            return false;
    }
    return touches;
}

static tw_stmt *claimed(tw_ir *ir, tw_stmt *stmt) {
    tw_stmt *loop = as_loop(ir, stmt);
    for (int axis = 0; axis < loop->var_count; axis++)
        if (loop->args[axis]->integer < 1)
            return NULL;
    return tw_suits_registers(ir, loop, &(const char *){NULL}) ? tw_on(TW_VECTOR_V, loop) : NULL;
}

/* Writes out a let in the statements that use it, if the Vector unit has them all and they see what the let saw. */
static bool write_out(tw_ir *ir, tw_stmt *let, tw_accesses reads) {
    TW_LIST(tw_stmt *) users = {0}, loops = {0};
    bool is_stale = false;
    TW_EACH_STMT (stmt, let->next) {
        TW_EACH (read, reads)
            is_stale |= (tw_mode_of(ir, stmt, read->region.buffer) & TW_WRITES) || read->region.buffer->hand_ordered;
        if (!tw_uses_var(stmt, let->vars[0]))
            continue;
        if (is_stale || stmt->engine != TW_VECTOR_V)
            return false;
        tw_stmt *loop = tw_clone_stmt(ir, stmt);
        tw_rewrite_stmt(ir, loop, tw_substitution_rule, &(tw_substitution){1, let->vars, let->args});
        if (!tw_suits_registers(ir, loop, &(const char *){NULL}))
            return false;
        TW_PUSH(ir->context, users, stmt);
        TW_PUSH(ir->context, loops, loop);
    }
    for (int i = 0; i < users.count; i++) {
        loops.items[i]->next = users.items[i]->next;
        *users.items[i] = *loops.items[i];
    }
    return true;
}

static void claim_in(tw_ir *ir, tw_stmt **block) {
    TW_LIST(tw_stmt **) links = {0};
    bool has_tiles = false;
    for (tw_stmt **link = block; *link; link = &(*link)->next) {
        TW_PUSH(ir->context, links, link);
        has_tiles |= tw_ops[(*link)->op].is_tile_op;
    }
    /* From the end, so that a let finds its users claimed. */
    for (int i = links.count - 1; i >= 0; i--) {
        tw_stmt **link = links.items[i], *stmt = *link;
        ir->here = stmt->position;
        if (stmt->engine != TW_CONTROL)
            continue;
        if (tw_ops[stmt->op].bodies && stmt->op != TW_PARALLEL) {
            claim_in(ir, &stmt->body);
            claim_in(ir, &stmt->otherwise);
            continue;
        }
        tw_accesses accesses = tw_accesses_of(ir, stmt);
        if (!stays_in_ub(accesses))
            continue;
        bool is_work = stmt->op == TW_PARALLEL || stmt->op == TW_COPY || stmt->op == TW_FILL ||
                       (stmt->op == TW_STORE && has_tiles);
        tw_stmt *loop = is_work ? claimed(ir, stmt) : NULL;
        if (loop || (stmt->op == TW_LET && write_out(ir, stmt, accesses)))
            tw_replace(link, loop);
    }
}

void tw_claim_vector_work(tw_compilation *compilation) {
    if (compilation->chip->has_vector_registers)
        claim_in(compilation->ir, &compilation->ir->body);
}
