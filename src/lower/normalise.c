/* See passes.h. Each rewrite keeps the sequential meaning:
 *
 *     for k = 0, 8 { if c { break }; S }
 *         =>  run = true; for k = 0, 8 { if run { if c { run = false }; if run { S } } }
 *     parallel i = n { S }
 *         =>  for c = 0, ceil(n / 1024) { parallel j = 1024 { i = ...; if i < n { S } } } */
#include "analysis/access.h"
#include "base/integer.h"
#include "lower/passes.h"

/* A loop that breaks keeps its counted form, and so its unrolling and stages, if idling through this many is cheap. */
enum { MOST_IDLE_TRIPS = 256, ROW_CHUNK = 16, COLUMN_CHUNK = 1024, MOST_PADDED_EXTENT = 4096 };

/* ---- Guards ---- */

static tw_stmt *remove_guard(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    tw_expr *guard = stmt->guard;
    if (!guard)
        return stmt;
    stmt->guard = NULL;
    if (stmt->op == TW_LET)
        stmt->args[0] = tw_select(ir, guard, stmt->args[0], tw_constant(ir, stmt->vars[0]->dtype, 0));
    else if (stmt->op == TW_ALLOC || (stmt->var_count && !tw_ops[stmt->op].bodies))
        tw_fail(ir->context, stmt->position, "this %s cannot have a guard before it is lowered\tput it in a branch",
                tw_ops[stmt->op].name);
    return stmt->op == TW_LET ? stmt : tw_if(ir, guard, stmt, NULL);
}

/* ---- Break and continue ---- */

/* Whether the block leaves the loop that directly holds it in this way. */
static bool leaves_by(const tw_stmt *block, tw_op op) {
    for (; block; block = block->next)
        if (block->op == op || (block->op == TW_IF && (leaves_by(block->body, op) || leaves_by(block->otherwise, op))))
            return true;
    return false;
}

static tw_buffer *new_scalar(tw_ir *ir, tw_block *block, const char *name, tw_expr *value) {
    tw_buffer *scalar = tw_new_buffer(ir, name, TW_LOCAL, value->dtype, 0, NULL);
    tw_emit(block, tw_alloc(ir, scalar));
    tw_emit(block, tw_store(ir, scalar, NULL, value));
    return scalar;
}

/* `running` says that the loop goes on, `active` that this iteration does. They may be one. Returns whether the block
 * can clear them. */
static bool replace_exits(tw_ir *ir, tw_stmt **link, tw_buffer *running, tw_buffer *active) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link;
        if (stmt->op == TW_BREAK || stmt->op == TW_CONTINUE) {
            *link = tw_store(ir, active, NULL, tw_bool(ir, false));
            if (stmt->op == TW_BREAK && running != active)
                (*link)->next = tw_store(ir, running, NULL, tw_bool(ir, false));
            return true;
        }
        if (stmt->op != TW_IF)
            continue;
        bool exits = replace_exits(ir, &stmt->body, running, active);
        if (replace_exits(ir, &stmt->otherwise, running, active) || exits) {
            replace_exits(ir, &stmt->next, running, active);
            stmt->next = tw_when(ir, tw_load(ir, active, NULL), stmt->next);
            return true;
        }
    }
    return false;
}

static tw_stmt *structure_loop(tw_ir *ir, tw_stmt *loop, void *compilation) {
    if (!tw_is_loop(loop))
        return loop;
    tw_block before = {0}, body = {0};
    bool breaks = leaves_by(loop->body, TW_BREAK);
    bool is_counted = loop->op == TW_FOR && (!breaks || tw_bounds(tw_trip_count(ir, loop)).max <= MOST_IDLE_TRIPS);
    tw_expr *condition = loop->args[0];
    if (loop->op == TW_FOR && !is_counted) {
        if (loop->loop.stages > 1)
            tw_note_fallback(compilation, loop->position, "a long loop that can break is not pipelined");
        tw_buffer *next = new_scalar(ir, &before, "next", loop->args[0]);
        condition = tw_binary(ir, TW_LT, tw_load(ir, next, NULL), tw_emit_let(ir, &before, "stop", loop->args[1]));
        tw_emit(&body, tw_let(ir, loop->vars[0], tw_load(ir, next, NULL)));
        tw_emit(&body, tw_store(ir, next, NULL, tw_plus(ir, tw_use(ir, loop->vars[0]), 1)));
    }
    tw_buffer *running = NULL;
    if (breaks || !is_counted)
        running = new_scalar(ir, &before, "running", is_counted ? tw_bool(ir, true) : condition);
    bool continues = leaves_by(loop->body, TW_CONTINUE);
    tw_buffer *active = continues ? new_scalar(ir, &body, "active", tw_bool(ir, true)) : running;
    replace_exits(ir, &loop->body, running, active);
    tw_emit(&body, loop->body);
    if (is_counted) {
        loop->body = breaks ? tw_if(ir, tw_load(ir, running, NULL), body.first, NULL) : body.first;
    } else {
        tw_emit(&body,
                tw_store(ir, running, NULL, breaks ? tw_and(ir, tw_load(ir, running, NULL), condition) : condition));
        int stages = loop->op == TW_WHILE ? loop->loop.stages : 0;
        loop = tw_new_stmt(ir, TW_WHILE, 0, 1, 0);
        loop->loop.stages = stages;
        loop->args[0] = tw_load(ir, running, NULL);
        loop->body = body.first;
    }
    tw_emit(&before, loop);
    return before.first;
}

/* ---- Parallel loops ---- */

tw_stmt *tw_as_serial(tw_ir *ir, tw_stmt *loop, bool unroll) {
    tw_stmt *nest = loop->body;
    for (int i = loop->var_count - 1; i >= 0; i--) {
        nest = tw_for(ir, loop->vars[i], tw_index(ir, 0), loop->args[i], nest);
        nest->loop.unroll = unroll;
    }
    return nest;
}

static tw_stmt *serialise_parallel(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    return stmt->op == TW_PARALLEL ? tw_as_serial(ir, stmt, false) : stmt;
}

static bool absorb_inner_loop(tw_ir *ir, tw_stmt *loop) {
    const tw_stmt *inner = loop->body;
    if (!inner || inner->op != TW_PARALLEL || inner->next || loop->layout ||
        loop->var_count + inner->var_count > TW_MAX_RANK)
        return false;
    tw_stmt *merged =
        tw_new_stmt(ir, TW_PARALLEL, 0, loop->var_count + inner->var_count, loop->var_count + inner->var_count);
    for (int i = 0; i < merged->var_count; i++) {
        const tw_stmt *owner = i < loop->var_count ? loop : inner;
        int at = i < loop->var_count ? i : i - loop->var_count;
        if (owner == inner && owner->args[at]->op != TW_INT)
            return false;
        merged->vars[i] = owner->vars[at];
        merged->args[i] = owner->args[at];
    }
    loop->var_count = loop->arg_count = merged->var_count;
    loop->vars = merged->vars;
    loop->args = merged->args;
    loop->body = inner->body;
    return true;
}

/* The most that a run-time extent can be, also judging by the tiles that its index always subscripts. */
static int64_t largest_extent(tw_ir *ir, tw_stmt *loop, int axis) {
    int64_t largest = tw_bounds(loop->args[axis]).max;
    TW_EACH_STMT (stmt, loop->body) {
        const tw_region *target = stmt->op == TW_STORE ? &stmt->regions[0] : NULL;
        for (int i = 0; target && target->buffer->space != TW_GLOBAL && i < target->buffer->rank; i++)
            if (tw_prove_equal(ir, target->start[i], tw_use(ir, loop->vars[axis])))
                largest = tw_smaller(largest, tw_extent(target->buffer, i));
    }
    return largest;
}

static tw_stmt *fix_extents(tw_ir *ir, tw_stmt *loop) {
    tw_block before = {0};
    tw_stmt *nest = loop;
    for (int axis = loop->var_count - 1; axis >= 0; axis--) {
        if (loop->args[axis]->op == TW_INT)
            continue;
        int64_t size = largest_extent(ir, loop, axis);
        tw_var *index = loop->vars[axis];
        tw_expr *extent = tw_emit_let(ir, &before, "extent", loop->args[axis]);
        loop->body = tw_when(ir, tw_binary(ir, TW_LT, tw_use(ir, index), extent), loop->body);
        if (size > MOST_PADDED_EXTENT) {
            size = axis == loop->var_count - 1 ? COLUMN_CHUNK : ROW_CHUNK;
            tw_var *chunk = tw_new_var(ir, "chunk", index->dtype);
            loop->vars[axis] = tw_new_var(ir, index->name, TW_I32);
            tw_expr *value = tw_add(ir, tw_times(ir, tw_use(ir, chunk), size), tw_use(ir, loop->vars[axis]));
            tw_insert(&loop->body, tw_let(ir, index, value));
            nest = tw_for(ir, chunk, tw_index(ir, 0), tw_over(ir, tw_plus(ir, extent, size - 1), size), nest);
        }
        loop->args[axis] = tw_integer(ir, loop->vars[axis]->dtype, tw_larger(size, 0));
    }
    for (int axis = 0; axis < loop->var_count; axis++)
        if (loop->args[axis]->integer <= 0)
            return NULL;
    tw_emit(&before, nest);
    return before.first;
}

static bool flatten_nests(tw_stmt *stmt, void *ir) {
    if (stmt->op != TW_PARALLEL)
        return true;
    while (absorb_inner_loop(ir, stmt))
        ;
    tw_expand_all(ir, &stmt->body, serialise_parallel, NULL);
    return false;
}

static tw_stmt *shape_tile_op(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op == TW_PARALLEL)
        return fix_extents(ir, stmt);
    /* A local buffer is each thread's own, so each does the whole of a copy or a fill that touches one. */
    for (int r = 0; r < stmt->region_count && (stmt->op == TW_COPY || stmt->op == TW_FILL); r++)
        if (stmt->regions[r].buffer->space == TW_LOCAL)
            return tw_as_serial(ir, tw_as_parallel(ir, stmt), true);
    return stmt;
}

/* ---- Copies that overlap ---- */

/* Whether a copy may write an element that it reads for another. */
static bool may_shift(tw_ir *ir, const tw_region *to, const tw_region *from) {
    if (to->buffer != from->buffer)
        return to->buffer->may_overlap && from->buffer->may_overlap;
    bool is_aligned = true;
    for (int axis = 0; axis < to->buffer->rank; axis++) {
        tw_expr *a = to->start[axis], *b = from->start[axis];
        if (tw_prove(ir, tw_binary(ir, TW_LE, tw_plus(ir, a, to->extent[axis]), b)) ||
            tw_prove(ir, tw_binary(ir, TW_LE, tw_plus(ir, b, from->extent[axis]), a)))
            return false;
        is_aligned &= to->extent[axis] == from->extent[axis] && (to->extent[axis] == 1 || tw_prove_equal(ir, a, b));
    }
    return !is_aligned;
}

static tw_stmt *read_before_writing(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    tw_region *to = &stmt->regions[0], *from = &stmt->regions[1];
    if (stmt->op != TW_COPY || !may_shift(ir, to, from))
        return stmt;
    tw_buffer *moved = tw_new_buffer(ir, "moved", to->buffer->space == TW_LOCAL ? TW_LOCAL : TW_FRAGMENT,
                                     from->buffer->dtype, from->buffer->rank, from->extent);
    tw_block out = {0};
    tw_emit(&out, tw_alloc(ir, moved));
    tw_emit(&out, tw_copy(ir, tw_whole(ir, moved), *from));
    *from = tw_whole(ir, moved);
    tw_emit(&out, stmt);
    return out.first;
}

/* ---- Operands ---- */

typedef struct {
    tw_ir *ir;
    tw_block lets;
} hoister;

/* Names each load, or the whole of an expression that might skip one. */
static void hoist_loads(tw_expr **operand, void *data) {
    hoister *h = data;
    tw_expr *expr = *operand;
    if (!expr->reads_memory)
        return;
    if (expr->op == TW_LOAD || expr->op == TW_SELECT || expr->dtype == TW_BOOL) {
        *operand = tw_emit_let(h->ir, &h->lets, expr->dtype == TW_BOOL ? "condition" : "value", expr);
        return;
    }
    tw_expr **args = TW_NEW_ARRAY(h->ir->context, tw_expr *, expr->count);
    for (int i = 0; i < expr->count; i++) {
        args[i] = expr->args[i];
        hoist_loads(&args[i], h);
    }
    *operand = tw_with_args(h->ir, expr, args);
}

static tw_stmt *hoist_operands(tw_ir *ir, tw_stmt *stmt, void *only_bounds) {
    hoister h = {ir};
    if (stmt->op == TW_FOR || (!only_bounds && (stmt->op == TW_IF || tw_ops[stmt->op].is_tile_op)))
        tw_each_operand(stmt, hoist_loads, &h);
    if (stmt->op == TW_PARALLEL)
        tw_expand_all(ir, &stmt->body, hoist_operands, stmt);
    tw_emit(&h.lets, stmt);
    return h.lets.first;
}

static tw_stmt *hoist_control_operands(tw_ir *ir, tw_stmt *stmt, void *unused) {
    tw_accesses reads = tw_is_task(stmt) || !tw_ops[stmt->op].bodies ? (tw_accesses){0} : tw_own_accesses(ir, stmt);
    TW_EACH (read, reads)
        if (read->region.buffer->space != TW_LOCAL)
            return hoist_operands(ir, stmt, unused);
    return stmt;
}

void tw_hoist_control_operands(tw_ir *ir) { tw_expand(ir, &ir->body, hoist_control_operands, NULL); }

static tw_stmt *collect_allocations(tw_ir *ir, tw_stmt *stmt, void *allocations) {
    (void)ir;
    if (stmt->op != TW_ALLOC || stmt->regions[0].buffer->space == TW_LOCAL)
        return stmt;
    tw_emit(allocations, stmt);
    return NULL;
}

void tw_hoist_allocations(tw_ir *ir) {
    tw_block allocations = {0};
    tw_expand_all(ir, &ir->body, collect_allocations, &allocations);
    tw_insert(&ir->body, allocations.first);
}

static tw_stmt *remove_scales(tw_ir *ir, tw_stmt *gemm, void *compilation) {
    if (gemm->op != TW_GEMM || !tw_is_scaled(gemm) ||
        (((tw_compilation *)compilation)->chip->architecture == TW_ARCH_3510 &&
         tw_shape_of_gemm(gemm).k * tw_numbers_per_element(gemm) % (2 * TW_SCALED_RUN) == 0))
        return gemm;
    tw_note_fallback(compilation, gemm->position,
                     "this product's operands are scaled first, and multiplied in bfloat16");
    return tw_apply_scales(ir, gemm);
}

static bool refuse_stream(tw_stmt *stmt, void *ir) {
    if (stmt->op == TW_STREAM)
        tw_fail(((tw_ir *)ir)->context, stmt->position,
                "this kernel orders its cores by hand, which a GPU cannot follow"
                "\twrite it as one sequential program, or use an Ascend target");
    return true;
}

static bool refuse_cuda(tw_stmt *stmt, void *ir) {
    if (stmt->op == TW_EXTERN || stmt->op == TW_MMA)
        tw_fail(((tw_ir *)ir)->context, stmt->position, "only a GPU can run %s\tuse the cuda target",
                stmt->op == TW_MMA ? "a warp's product" : "CUDA source");
    return true;
}

static tw_stmt *shuffle_through_memory(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    enum { LANES = 32, MOST_THREADS = 2048 };
    if (stmt->op != TW_SHUFFLE)
        return stmt;
    tw_buffer *to = stmt->regions[0].buffer;
    tw_expr *own = stmt->args[2], *lane = tw_modulo(ir, stmt->args[1], LANES);
    int64_t size = tw_round_up(tw_smaller(tw_bounds(own).max, MOST_THREADS - 1) + 1, LANES);
    tw_buffer *board = tw_new_buffer(ir, "board", TW_SHARED, to->dtype, 1, &size);
    tw_expr *other = tw_add(ir, tw_times(ir, tw_over(ir, own, LANES), LANES), lane);
    tw_block out = {0};
    tw_emit(&out, tw_alloc(ir, board));
    tw_emit(&out, tw_store(ir, board, &own, stmt->args[0]));
    tw_emit(&out, tw_store(ir, to, NULL, tw_load(ir, board, &other)));
    return out.first;
}

/* Nothing may run ahead past a barrier over the grid. */
static bool keep_in_step(tw_stmt *stmt, void *unused) {
    (void)unused;
    if (tw_is_loop(stmt) && tw_contains(stmt->body, TW_MEET))
        stmt->loop.stages = 0;
    return true;
}

void tw_normalise(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool is_gpu = compilation->chip->family == TW_FAMILY_CUDA;
    tw_walk(ir->body, is_gpu ? refuse_stream : refuse_cuda, ir);
    tw_walk(is_gpu ? ir->body : NULL, keep_in_step, NULL);
    tw_expand_all(ir, &ir->body, remove_guard, NULL);
    if (!is_gpu)
        tw_expand_all(ir, &ir->body, shuffle_through_memory, NULL);
    tw_walk(ir->body, flatten_nests, ir);
    tw_expand_all(ir, &ir->body, structure_loop, compilation);
    tw_expand(ir, &ir->body, hoist_operands, NULL);
    tw_expand(ir, &ir->body, remove_scales, compilation);
    tw_expand(ir, &ir->body, read_before_writing, NULL);
    tw_expand(ir, &ir->body, shape_tile_op, NULL);
    tw_hoist_allocations(ir);
}
