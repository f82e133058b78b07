/* See passes.h. The two blocks run the same loads in the same order, and every signal that frees a buffer goes to both.
 * So they behave as one block with two producers, and the sync that suits one suits the pair. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "base/text.h"
#include "cuda/passes.h"
#include "cuda/tiles.h"

enum { LEAST_SHARED_PERCENT = 30, FEWEST_TRIPS = 4 };
/* Below this many bytes a cycle, L2 keeps up, and keeping two blocks in step only costs. */
enum { HUNGRY_BYTES = 40 };

typedef struct {
    const tw_chip *chip;
    tw_ir *ir;
    tw_var *index, *pair; /* along the axis: of a block; of its pair */
    tw_taint differs;
    bool diverges;
    int64_t all_bytes, shared_bytes; /* that loops load in a step */
    double cycles;                   /* of their products */
    TW_LIST(tw_stmt *) shared;
} survey;

static bool look_for_load(tw_stmt *stmt, void *found) {
    *(bool *)found |= stmt->engine == TW_BULK_LOAD;
    return true;
}

static void look_at(survey *s, tw_stmt *block, bool repeats) {
    TW_EACH_STMT (stmt, block) {
        bool differs = tw_has_tainted_operand(&s->differs, stmt), holds_load = false;
        tw_walk(stmt->body, look_for_load, &holds_load);
        tw_walk(stmt->otherwise, look_for_load, &holds_load);
        s->diverges |= holds_load && differs;
        if (holds_load) {
            bool is_long = stmt->op == TW_FOR && tw_bounds(tw_trip_count(s->ir, stmt)).max >= FEWEST_TRIPS;
            look_at(s, stmt->body, repeats || is_long);
            look_at(s, stmt->otherwise, repeats);
        }
        if (stmt->op == TW_GEMM && repeats)
            s->cycles += tw_product_cycles(s->chip, stmt);
        if (stmt->engine != TW_BULK_LOAD || !repeats)
            continue;
        int64_t bytes = tw_region_size(stmt->regions) * tw_bytes(stmt->regions[0].buffer->dtype);
        s->all_bytes += bytes;
        if (!differs && tw_axis_to_halve(stmt->regions) >= 0) {
            s->shared_bytes += bytes;
            TW_PUSH(s->ir->context, s->shared, stmt);
        }
    }
}

/* Neighbours agree on index // 2, and so on its quotient by any even number, as heads that share their keys do. */
static tw_expr *by_pair(tw_ir *ir, tw_expr *expr, void *data) {
    const survey *s = data;
    bool halves = expr->op == TW_FLOOR_DIV && tw_is_var(expr->args[0], s->index) && expr->args[1]->op == TW_INT &&
                  expr->args[1]->integer % 2 == 0;
    return halves ? tw_over(ir, tw_use(ir, s->pair), expr->args[1]->integer / 2) : expr;
}

static survey try_axis(const tw_chip *chip, tw_ir *ir, const tw_axis *axis) {
    survey s = {chip, ir, axis->var,
                tw_new_var(ir, tw_format(ir->context, "%s_pair", axis->var->name), axis->var->dtype)};
    tw_stmt *body = ir->body;
    ir->body = tw_clone_block(ir, body);
    tw_learn_block(ir, ir->body);
    tw_rewrite_block(ir, ir->body, by_pair, &s);
    s.differs = tw_find_dependent(ir, axis->var);
    look_at(&s, ir->body, false);
    ir->body = body;
    return s;
}

/* ---- An odd extent gets a spare block, which does what the last does but for writing its results ---- */

static bool writes_results(tw_ir *ir, tw_stmt *stmt, bool *writes_more) {
    bool writes = false;
    tw_accesses accesses = stmt->op == TW_PARALLEL ? tw_accesses_of(ir, stmt) : tw_own_accesses(ir, stmt);
    TW_EACH (access, accesses)
        if (access->mode & TW_WRITES)
            *(access->region.buffer->space == TW_GLOBAL ? &writes : writes_more) = true;
    return writes;
}

static bool can_do_without_results(tw_ir *ir, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        bool writes_more = false;
        if (writes_results(ir, stmt, &writes_more) && writes_more)
            return false;
        if (stmt->op != TW_PARALLEL &&
            !(can_do_without_results(ir, stmt->body) && can_do_without_results(ir, stmt->otherwise)))
            return false;
    }
    return true;
}

/* It must have no other effect, and must not lengthen the kernel by a round. */
static bool may_add_spare(tw_ir *ir, const tw_axis *axis, int64_t cores) {
    int64_t blocks = 1;
    for (const tw_axis *each = ir->grid; each < ir->grid + 3; each++) {
        if (each->extent && (each->extent->op != TW_INT || each->extent->integer > INT16_MAX))
            return false;
        blocks *= each->extent ? each->extent->integer : 1;
    }
    const tw_mode *modes = tw_buffer_modes(ir);
    TW_EACH (parameter, ir->parameters)
        if (parameter->buffer && modes[parameter->buffer->id] == TW_UPDATES)
            return false;
    return tw_ceil_quotient(blocks + blocks / axis->extent->integer, cores) == tw_ceil_quotient(blocks, cores) &&
           !tw_contains(ir->body, TW_PRINT) && !tw_contains(ir->body, TW_EXTERN) &&
           can_do_without_results(ir, ir->body);
}

static tw_stmt *keep_results_if(tw_ir *ir, tw_stmt *stmt, void *is_real) {
    return writes_results(ir, stmt, &(bool){false}) ? tw_when(ir, is_real, stmt) : stmt;
}

/* ---- The pass ---- */

void tw_pair_blocks(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_axis *best = NULL;
    int64_t most = 0;
    for (tw_axis *axis = ir->grid; axis < ir->grid + 3; axis++) {
        bool is_even =
            axis->var && (tw_divisor(axis->extent) % 2 == 0 || may_add_spare(ir, axis, compilation->chip->cores));
        survey s = is_even ? try_axis(compilation->chip, ir, axis) : (survey){0};
        if (!s.diverges && s.shared_bytes > most && 100 * s.shared_bytes >= LEAST_SHARED_PERCENT * s.all_bytes &&
            (double)s.all_bytes >= HUNGRY_BYTES * s.cycles) {
            most = s.shared_bytes;
            best = axis;
        }
    }
    if (!best)
        return;
    ir->here = ir->position;
    survey s = {compilation->chip, ir, best->var,
                tw_new_var(ir, tw_format(ir->context, "%s_pair", best->var->name), best->var->dtype)};
    tw_rewrite_block(ir, ir->body, by_pair, &s);
    s.differs = tw_find_dependent(ir, best->var);
    look_at(&s, ir->body, false);
    TW_EACH (copy, s.shared)
        (*copy)->copy.multicast = true;
    tw_expr *index = tw_add(ir, tw_times(ir, tw_use(ir, s.pair), 2), tw_cast(ir, s.pair->dtype, tw_rank_in_pair(ir)));
    if (tw_divisor(best->extent) % 2) {
        tw_expand(ir, &ir->body, keep_results_if, tw_binary(ir, TW_LT, index, best->extent));
        index = tw_binary(ir, TW_MIN, index, tw_plus(ir, best->extent, -1));
    }
    tw_insert(&ir->body, tw_let(ir, best->var, index));
    *best = (tw_axis){s.pair, tw_simplify(ir, tw_over(ir, tw_plus(ir, best->extent, 1), 2))};
    if (best - ir->grid == (ir->order == TW_COLUMN_PANELS ? 0 : 1))
        ir->panel /= 2;
    compilation->program->cluster_blocks = 2;
}

tw_expr *tw_rank_in_pair(tw_ir *ir) { return tw_modulo(ir, tw_symbol(ir, TW_I32, "int(blockIdx.x)"), 2); }
