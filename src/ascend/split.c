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

typedef TW_LIST(tw_dimension *) dimensions;

static dimensions choose(tw_ir *ir, tw_stmt *kernel, const tw_halves *halves, tw_stretch *s) {
    bool *is_private = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    TW_EACH (buffer, ir->buffers)
        is_private[(*buffer)->id] = (*buffer)->space == TW_UB;
    /* The search for dimensions passes over what has an engine. */
    TW_EACH (loop, halves->loops)
        (*loop)->engine = TW_VECTOR_S;
    *s = tw_find_dimensions(ir, kernel->body, is_private);
    TW_EACH (loop, halves->loops)
        (*loop)->engine = TW_CONTROL;
    dimensions chosen = {0};
    TW_EACH (dimension, s->dimensions) {
        if (tw_choose_dimension(s, dimension))
            TW_PUSH(ir->context, chosen, dimension);
    }
    return chosen;
}

/* Whether any loop had to lose its binding, as its trips cannot be shared out. */
static bool unbind_uncut(tw_compilation *compilation, const tw_stretch *s) {
    bool any = false;
    TW_EACH (operation, s->operations) {
        tw_stmt *loop = operation->stmt;
        if (loop->op != TW_FOR || !operation->rank || (operation->cut >= 0 && is_safe(s)))
            continue;
        tw_note_fallback(
            compilation, loop->position,
            "this loop is not bound to the two Vector cores, as its trips do not keep to their own slices");
        loop->loop.sub_blocks = 0;
        any = true;
    }
    return any;
}

static void put_bound_loops_on(const tw_stretch *s, tw_engine engine) {
    TW_EACH (operation, s->operations)
        if (operation->stmt->op == TW_FOR && operation->rank)
            operation->stmt->engine = engine;
}

static bool unbind(tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op == TW_FOR)
        stmt->loop.sub_blocks = 0;
    return true;
}

/* A function with threads cannot be cut, so each must lie in work that the author has divided. */
static bool has_whole_function(const tw_stmt *block, const tw_halves *halves) {
    for (const tw_stmt *stmt = block; stmt; stmt = stmt->next) {
        bool is_divided = false;
        TW_EACH (loop, halves->loops)
            is_divided |= *loop == stmt;
        if (!is_divided && (stmt->op == TW_FUNCTION || has_whole_function(stmt->body, halves) ||
                            has_whole_function(stmt->otherwise, halves)))
            return true;
    }
    return false;
}

static void split(tw_compilation *compilation, tw_stmt *kernel) {
    tw_ir *ir = compilation->ir;
    tw_halves halves = tw_find_halves(ir, kernel);
    if (has_whole_function(kernel, &halves)) {
        tw_note_fallback(compilation, ir->position, "with threads, only one of the two Vector cores works");
        return;
    }
    tw_stretch s;
    dimensions chosen = choose(ir, kernel, &halves, &s);
    while (unbind_uncut(compilation, &s))
        chosen = choose(ir, kernel, &halves, &s);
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
    /* Tasks are passed over, and each core prints for its own trips. */
    TW_EACH (loop, halves.loops)
        (*loop)->engine = TW_VECTOR_S;
    put_bound_loops_on(&s, TW_VECTOR_S);
    tw_expand(ir, &kernel->body, print_once, tw_equals(ir, core, 0));
    put_bound_loops_on(&s, TW_CONTROL);
    tw_take_halves(&halves, core);
    tw_stmt **link = &ir->body;
    while (*link != kernel)
        link = &(*link)->next;
    tw_insert(link, let);
}

void tw_split_vector_work(tw_compilation *compilation) {
    tw_stmt *kernel = compilation->ir->body;
    bool has_two_cores = tw_contains(kernel, TW_GEMM) && !tw_contains(kernel, TW_STREAM);
    while (kernel && !kernel->body)
        kernel = kernel->next;
    if (has_two_cores)
        split(compilation, kernel);
    tw_walk(kernel, unbind, NULL);
}
