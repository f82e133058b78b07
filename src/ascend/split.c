/* Both Vector cores run the same text, and nothing orders one against the other. So a dimension is halved only if the
 * halves never meet in global memory. Halves of an odd extent share their middle element, which both compute and the
 * second core stores. */
#include "ascend/dimensions.h"
#include "ascend/halves.h"
#include "ascend/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"

/* Whether the operation reads global memory that Vector work writes. */
static bool reads_results(const tw_stretch *s, const tw_operation *operation) {
    TW_EACH (access, operation->accesses) {
        if (access->mode == TW_READS && tw_is_off_chip(access->region.buffer) &&
            s->is_written[access->region.buffer->id])
            return true;
    }
    return false;
}

/* What both cores compute must not read what only one of them stores. */
static bool is_safe(const tw_stretch *s) {
    TW_EACH (operation, s->operations) {
        if ((operation->cut < 0 || operation->extent[operation->cut] % 2) && reads_results(s, operation))
            return false;
    }
    return true;
}

static tw_stmt *guard_effect(tw_ir *ir, tw_stmt *stmt, void *condition) {
    bool is_effect = stmt->op == TW_PRINT || (stmt->region_count && tw_is_off_chip(stmt->regions[0].buffer));
    return is_effect ? tw_if(ir, condition, stmt, NULL) : stmt;
}

static tw_stmt *print_once(tw_ir *ir, tw_stmt *stmt, void *is_first) {
    return stmt->op == TW_PRINT ? guard_effect(ir, stmt, is_first) : stmt;
}

/* Lets the effects of an operation on global memory happen once. */
static void guard_effects(tw_ir *ir, const tw_operation *operation, tw_expr *core) {
    tw_stmt *stmt = operation->stmt;
    int64_t extent = operation->cut < 0 ? 0 : operation->extent[operation->cut];
    tw_expr *stored = tw_plus(ir, core, extent / 2);
    ir->here = stmt->position;
    if (operation->cut >= 0 && extent % 2 == 0)
        return;
    if (stmt->op == TW_PARALLEL) {
        tw_expr *index = operation->cut < 0 ? NULL : tw_use(ir, stmt->vars[operation->cut]);
        tw_expand_all(ir, &stmt->body, guard_effect,
                      index ? tw_binary(ir, TW_LT, index, stored) : tw_equals(ir, core, 0));
    } else if (stmt->region_count && tw_is_off_chip(stmt->regions[0].buffer)) {
        if (operation->cut >= 0) {
            tw_limit_region(ir, &stmt->regions[0], tw_region_axis(operation, &stmt->regions[0], operation->cut),
                            stored);
            return;
        }
        tw_stmt *effect = tw_clone_stmt(ir, stmt), *next = stmt->next;
        *stmt = *tw_if(ir, tw_equals(ir, core, 0), effect, NULL);
        stmt->next = next;
    }
}

static void split(tw_compilation *compilation, tw_stmt *kernel) {
    tw_ir *ir = compilation->ir;
    bool *is_private = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    TW_EACH (buffer, ir->buffers)
        is_private[(*buffer)->id] = (*buffer)->space == TW_UB;
    /* The search for dimensions passes over what has an engine. */
    tw_halves halves = tw_find_halves(ir, kernel);
    TW_EACH (loop, halves.loops)
        (*loop)->engine = TW_VECTOR_S;
    tw_stretch s = tw_find_dimensions(ir, kernel->body, is_private);
    TW_EACH (loop, halves.loops)
        (*loop)->engine = TW_CONTROL;
    TW_LIST(tw_dimension *) chosen = {0};
    TW_EACH (dimension, s.dimensions) {
        if (tw_choose_dimension(&s, dimension))
            TW_PUSH(ir->context, chosen, dimension);
    }
    if (!(chosen.count || halves.loops.count) || !is_safe(&s)) {
        TW_EACH (operation, s.operations) {
            if (operation->rank) {
                tw_note_fallback(compilation, operation->stmt->position,
                                 "only one of the two Vector cores does this work");
                break;
            }
        }
        return;
    }
    ir->here = ir->position;
    tw_stmt *let = tw_bind_core(ir, tw_new_var(ir, "core", TW_I32));
    tw_expr *core = tw_use(ir, let->vars[0]);
    TW_EACH (dimension, chosen) {
        int64_t extent = (*dimension)->extent;
        tw_cut_dimension(&s, *dimension, tw_times(ir, core, extent / 2), tw_ceil_quotient(extent, 2));
    }
    TW_EACH (operation, s.operations)
        guard_effects(ir, operation, core);
    TW_EACH (loop, halves.loops)
        (*loop)->engine = TW_VECTOR_S;
    tw_expand(ir, &kernel->body, print_once, tw_equals(ir, core, 0));
    tw_take_halves(&halves, core);
    tw_stmt **link = &ir->body;
    while (*link != kernel)
        link = &(*link)->next;
    tw_insert(link, let);
}

void tw_split_vector_work(tw_compilation *compilation) {
    if (!tw_contains(compilation->ir->body, TW_GEMM) || tw_contains(compilation->ir->body, TW_STREAM))
        return;
    if (compilation->program->has_threads) {
        tw_note_fallback(compilation, compilation->ir->position,
                         "with threads, only one of the two Vector cores works");
        return;
    }
    TW_EACH_STMT (stmt, compilation->ir->body) {
        if (stmt->body) {
            split(compilation, stmt);
            return;
        }
    }
}
