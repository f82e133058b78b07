/* Kernels, loops and branches. A statement joins its block when it opens, and its body is filled in afterwards. */
#include "analysis/taint.h"
#include "capture/builder.h"
#include "ir/advice.h"

#include "base/integer.h"
#include "ir/text.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_THREADS = 1024, MAX_STAGES = 1024 };
/* What a kernel of an Ascend dialect gets on a chip that has threads. */
enum { THREADS_ELSEWHERE = 256 };

void tw_append_stmts(tw_builder *builder, tw_stmt *stmts) {
    TW_EACH_STMT (stmt, stmts) {
        tw_learn(builder->ir, stmt);
        builder->effects += stmt->op != TW_LET;
        builder->epoch += stmt->op != TW_LET && stmt->op != TW_ALLOC && stmt->op != TW_IF;
    }
    builder->scope->tail = tw_insert(builder->scope->tail, stmts);
}

tw_expr *tw_hold(tw_builder *builder, tw_expr *value) {
    if (!value->reads_memory)
        return value;
    tw_var *held = tw_new_var(builder->ir, "held", value->dtype);
    tw_append_stmts(builder, tw_let(builder->ir, held, value));
    return tw_use(builder->ir, held);
}

static bool prove_within(tw_ir *ir, const tw_scope *scope, tw_expr *condition) {
    if (!scope->owner)
        return tw_prove(ir, condition);
    const tw_expr *test = scope->owner->op == TW_IF ? scope->owner->args[0] : NULL;
    if (!test || (test->op != TW_LT && test->op != TW_LE) || !tw_is_signed(test->args[0]->dtype) ||
        (test->args[0]->op != TW_VAR && test->args[1]->op != TW_VAR))
        return prove_within(ir, scope->parent, condition);
    const tw_expr *less = test->args[scope->is_else], *more = test->args[!scope->is_else];
    int64_t gap = (test->op == TW_LT) != scope->is_else;
    tw_var *var = (less->op == TW_VAR ? less : more)->var, known = *var;
    if (less->op == TW_VAR)
        var->max = tw_smaller(var->max, tw_saturating_add(tw_bounds(more).max, -gap));
    else
        var->min = tw_larger(var->min, tw_saturating_add(tw_bounds(less).min, gap));
    bool holds = var->min > var->max || prove_within(ir, scope->parent, condition);
    *var = known;
    return holds;
}

bool tw_prove_here(tw_builder *builder, tw_expr *condition) {
    return prove_within(builder->ir, builder->scope, condition);
}

tw_scope *tw_parallel_scope(const tw_builder *builder) {
    tw_scope *found = NULL;
    for (tw_scope *scope = builder->scope; scope->owner; scope = scope->parent)
        if (scope->owner->op == TW_PARALLEL)
            found = scope;
    return found;
}

void tw_need_all_threads(tw_builder *builder, const char *what) {
    if (tw_parallel_scope(builder))
        TW_REFUSE(builder, "a %s needs all threads, so it cannot be inside T.Parallel\tMove it out of the loop.", what);
}

static void enter(tw_builder *builder, tw_stmt *owner, tw_stmt **before, tw_stmt **body) {
    /* Lowering nests statements deeper still. */
    if (builder->depth >= TW_MAX_NESTING / 2)
        TW_REFUSE(builder, "blocks are nested more than %d deep", TW_MAX_NESTING / 2);
    tw_scope *scope = TW_NEW(&builder->context, tw_scope);
    *scope = (tw_scope){.parent = builder->scope, .owner = owner, .before = before, .tail = body};
    builder->scope = scope;
    builder->depth++;
}

static tw_scope *leave(tw_builder *builder) {
    tw_scope *scope = builder->scope;
    scope->closed = true;
    builder->scope = scope->parent;
    builder->depth--;
    return scope;
}

void tw_open_stmt(tw_builder *builder, tw_stmt *stmt) {
    tw_stmt **before = builder->scope->tail;
    tw_append_stmts(builder, stmt);
    enter(builder, stmt, before, &stmt->body);
}

void tw_open_if(tw_builder *builder, tw_expr *condition) {
    tw_open_stmt(builder, tw_if(builder->ir, condition, NULL, NULL));
}

static tw_stmt *open_parallel(tw_builder *builder, int rank, tw_expr *const *extents, tw_expr **indices) {
    tw_stmt *loop = tw_new_stmt(builder->ir, TW_PARALLEL, 0, rank, rank);
    for (int axis = 0; axis < rank; axis++) {
        loop->args[axis] = tw_hold(builder, extents[axis]);
        loop->vars[axis] = tw_unnamed_var(builder, "i", extents[axis]->dtype);
        indices[axis] = tw_use(builder->ir, loop->vars[axis]);
    }
    tw_open_stmt(builder, loop);
    return loop;
}

int tw_open_loops(tw_builder *builder, int rank, tw_expr *const *extents, bool in_order, tw_expr **indices) {
    if (!rank)
        return 0;
    open_parallel(builder, rank, extents, indices);
    builder->scope->in_order = in_order;
    TW_PUSH(&builder->context, builder->gpu.tile_loops, builder->scope->owner);
    return 1;
}

/* Parallel loops that are nested with nothing between them are one loop. */
static void absorb_inner_loop(tw_ir *ir, tw_stmt *outer) {
    const tw_stmt *inner = outer->body;
    if (!inner || inner->next || inner->op != TW_PARALLEL || outer->layout ||
        outer->var_count + inner->var_count > TW_MAX_RANK)
        return;
    for (int i = 0; i < inner->arg_count; i++)
        for (int j = 0; j < outer->var_count; j++)
            if (tw_depends_on(inner->args[i], outer->vars[j]))
                return;
    int rank = outer->var_count + inner->var_count;
    const tw_stmt *both = tw_new_stmt(ir, TW_PARALLEL, 0, rank, rank);
    for (int axis = 0; axis < rank; axis++) {
        const tw_stmt *from = axis < outer->var_count ? outer : inner;
        int own = axis < outer->var_count ? axis : axis - outer->var_count;
        both->args[axis] = from->args[own];
        both->vars[axis] = from->vars[own];
    }
    outer->args = both->args;
    outer->vars = both->vars;
    outer->arg_count = outer->var_count = rank;
    outer->body = inner->body;
}

static bool run_in_order(tw_stmt *stmt, void *data) {
    tw_ir *ir = data;
    if (stmt->op == TW_PARALLEL) {
        tw_stmt *nest = stmt->body;
        for (int axis = stmt->var_count - 1; axis >= 0; axis--) {
            tw_expr *extent = stmt->args[axis];
            nest = tw_for(ir, stmt->vars[axis], tw_integer(ir, extent->dtype, 0), extent, nest);
            nest->loop.vector = axis == stmt->var_count - 1;
            nest->position = stmt->position;
        }
        nest->next = stmt->next;
        *stmt = *nest;
    }
    return true;
}

static void end_parallel(tw_builder *builder, const tw_scope *scope) {
    tw_block body = scope->first;
    tw_emit(&body, scope->owner->body);
    tw_emit(&body, scope->last.first);
    scope->owner->body = body.first;
    if (scope->in_order)
        run_in_order(scope->owner, builder->ir);
    else
        absorb_inner_loop(builder->ir, scope->owner);
    if (!tw_parallel_scope(builder))
        tw_walk(scope->owner->body, run_in_order, builder->ir);
    tw_append_stmts(builder, scope->after.first);
}

/* Where the author uses the thread index, each thread does its own atomics. The IR says so by a result, since one that
 * binds nothing and is the same in all threads happens once, as a tile's does. */
static void give_atomics_to_threads(tw_builder *builder) {
    if (!builder->gpu.atomics.count || !tw_uses_thread_index(builder->ir))
        return;
    tw_taint varying = tw_find_varying(builder->ir);
    TW_EACH (each, builder->gpu.atomics) {
        tw_stmt *atomic = *each;
        if (tw_has_tainted_operand(&varying, atomic))
            continue;
        atomic->vars = TW_NEW(&builder->context, tw_var *);
        atomic->vars[atomic->var_count++] = tw_new_var(builder->ir, "old", atomic->regions[0].buffer->dtype);
    }
}

static void end_kernel(tw_builder *builder) {
    tw_clear_recut_tiles(builder);
    if (builder->dialect) {
        tw_divide_among_cores(builder);
    } else {
        give_atomics_to_threads(builder);
        tw_join_teams(builder);
    }
    TW_PUSH(&builder->context, builder->kernels, *builder->ir);
    memset(&builder->ir->advice, 0, sizeof builder->ir->advice);
    memset(&builder->ir->conflicts, 0, sizeof builder->ir->conflicts);
    builder->ir->here.advice = 0;
    /* A tensor's annotations are the kernel's own affair. */
    TW_EACH (view, builder->views) {
        (*view)->indices = NULL;
        (*view)->outside = NULL;
        (*view)->is_used = false;
    }
}

void tw_close(tw_builder *builder, int count) {
    while (count--) {
        const tw_scope *scope = leave(builder);
        if (!scope->owner)
            end_kernel(builder);
        else if (scope->owner->op == TW_PARALLEL)
            end_parallel(builder, scope);
    }
}

tw_operand tw_build_end(tw_builder *builder, const tw_operand *in) {
    (void)in;
    tw_close(builder, 1);
    return TW_NOTHING;
}

static tw_expr *add_axis(tw_builder *builder, tw_axis *axis, const char *name, tw_expr *extent) {
    tw_ir *ir = builder->ir;
    tw_var *var = tw_unnamed_var(builder, name, extent->dtype);
    var->low = tw_integer(ir, extent->dtype, 0);
    var->limit = extent;
    var->min = 0;
    var->max = tw_bounds(extent).max - 1;
    *axis = (tw_axis){var, extent};
    return tw_use(ir, var);
}

tw_operand tw_build_kernel(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    if (builder->scope->parent)
        TW_REFUSE(builder, "a kernel cannot start inside another\tEnd the first `with T.Kernel(...)` before this one.");
    builder->dialect =
        (tw_dialect)tw_choice_of(builder, in[2], (const char *[]){"gpu", "a2", "950", NULL}, "a dialect");
    builder->npu = (tw_npu_kernel){0};
    builder->gpu = (tw_gpu_kernel){0};
    bool is_npu = builder->dialect != TW_DIALECT_GPU;
    const tw_operand *grid = tw_items_of(builder, in[0], 1, is_npu ? 1 : 3, "the grid");
    const tw_operand *threads = tw_items_of(builder, in[1], !is_npu, is_npu ? 1 : 3, "`threads`");
    tw_expr *block_indices[3], *thread_indices[3];
    for (int axis = 0; axis < 3; axis++)
        ir->grid[axis] = ir->threads[axis] = (tw_axis){0};
    for (int axis = 0; axis < in[0].count; axis++) {
        tw_expr *extent = tw_index_of(builder, grid[axis], "an extent of the grid");
        if (extent->op == TW_INT && extent->integer < 0)
            TW_REFUSE(builder, "the grid has %" PRId64 " blocks on axis %d", extent->integer, axis);
        extent = builder->is_wide ? tw_cast(ir, TW_I64, extent) : extent;
        block_indices[axis] = add_axis(builder, &ir->grid[axis], tw_format(ir->context, "b%c", 'x' + axis), extent);
    }
    if (is_npu && in[1].count) {
        tw_number_of(builder, threads[0], 1, 2, "`threads`, the number of Vector cores,");
    } else if (is_npu) {
        thread_indices[0] = add_axis(builder, &(tw_axis){0}, "vid", tw_index(ir, 2));
        builder->npu.vid = thread_indices[0]->var;
    }
    if (is_npu)
        add_axis(builder, &ir->threads[0], "tx", tw_index(ir, THREADS_ELSEWHERE));
    for (int axis = 0; axis < in[1].count && !is_npu; axis++) {
        tw_expr *extent = tw_index(ir, tw_number_of(builder, threads[axis], 1, MAX_THREADS, "`threads`"));
        thread_indices[axis] = add_axis(builder, &ir->threads[axis], tw_format(ir->context, "t%c", 'x' + axis), extent);
    }
    if (tw_thread_count(ir) > MAX_THREADS)
        TW_REFUSE(builder, "a block has at most %d threads, not %" PRId64, MAX_THREADS, tw_thread_count(ir));
    ir->position = ir->here;
    ir->order = TW_ANY_ORDER;
    ir->panel = 0;
    ir->may_keep_nans = is_npu; /* those dialects name the chip's own instructions */
    ir->body = NULL;
    enter(builder, NULL, NULL, &ir->body);
    TW_EACH_STMT (check, builder->preamble)
        tw_append_stmts(builder, tw_clone_stmt(ir, check));
    tw_operand indices[] = {tw_give_scalars(builder, in[0].count, block_indices),
                            tw_give_scalars(builder, is_npu ? !in[1].count : in[1].count, thread_indices)};
    return tw_give_list(builder, TW_COUNT(indices), indices);
}

/* The kernel has as many threads as its largest function, in one dimension. */
tw_operand tw_build_threads(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    const tw_operand *threads = tw_items_of(builder, in[0], 3, 3, "`threads`");
    int64_t extents[3], count = 1;
    for (int axis = 0; axis < 3; axis++)
        count *= extents[axis] = tw_number_of(builder, threads[axis], 1, 2 * MAX_THREADS, "`threads`");
    if (count > 2 * MAX_THREADS)
        TW_REFUSE(builder, "a Vector core has at most %d threads", 2 * MAX_THREADS);
    builder->npu.most_threads = tw_larger(builder->npu.most_threads, count);
    tw_axis *all = &ir->threads[0];
    all->extent = tw_index(ir, builder->npu.most_threads);
    all->var->limit = tw_index(ir, count);
    all->var->max = count - 1;
    tw_expr *indices[3], *rest = tw_use(ir, all->var);
    for (int axis = 0; axis < 3; rest = tw_over(ir, rest, extents[axis++]))
        indices[axis] = tw_simplify(ir, tw_modulo(ir, rest, extents[axis]));
    return tw_give_scalars(builder, 3, indices);
}

/* How many of start, start + step, ... come before the stop that is `distance` away. */
static tw_expr *trips_of(tw_ir *ir, tw_expr *distance, tw_expr *step) {
    if (step->op == TW_INT && step->integer > 0)
        return tw_over(ir, tw_plus(ir, distance, step->integer - 1), step->integer);
    tw_expr *trips = tw_unary(ir, TW_NEG, tw_binary(ir, TW_FLOOR_DIV, tw_unary(ir, TW_NEG, distance), step));
    return tw_select(ir, tw_equals(ir, step, 0), tw_integer(ir, trips->dtype, 0), trips);
}

tw_operand tw_build_for(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_expr *start = tw_index_of(builder, in[0], "a loop's start"), *stop = tw_index_of(builder, in[1], "a loop's end");
    tw_expr *step = tw_index_of(builder, in[2], "a loop's step");
    int stages = (int)tw_number_of(builder, in[3], 0, MAX_STAGES, "`num_stages`");
    int64_t unroll = tw_number_of(builder, in[4], 0, 3, "unroll");
    bool is_plain = tw_is_constant(step, 1);
    if (tw_is_constant(step, 0))
        TW_REFUSE(builder, "a loop's step cannot be zero");
    if (!is_plain) {
        start = tw_hold(builder, start);
        step = tw_hold(builder, step);
    }
    tw_expr *from = is_plain ? start : tw_index(ir, 0);
    tw_expr *to = is_plain ? stop : trips_of(ir, tw_sub(ir, stop, start), step);
    tw_dtype dtype = from->dtype == TW_I64 || builder->is_wide ? TW_I64 : to->dtype;
    tw_var *var = is_plain ? tw_unnamed_var(builder, "i", dtype) : tw_new_var(ir, "trip", dtype);
    tw_stmt *loop = tw_for(ir, var, tw_cast(ir, dtype, from), tw_cast(ir, dtype, to), NULL);
    loop->loop.stages = tw_parallel_scope(builder) ? 0 : stages;
    loop->loop.unroll = unroll > 0;
    loop->loop.vector = unroll == 3;
    if (unroll == 2)
        TW_PUSH(ir->context, builder->npu.unrolled, loop);
    tw_open_stmt(builder, loop);
    tw_expr *index = tw_use(ir, var);
    return tw_give_scalar(builder, is_plain ? index : tw_add(ir, start, tw_mul(ir, index, step)));
}

tw_operand tw_build_parallel(tw_builder *builder, const tw_operand *in) {
    const tw_operand *items = tw_items_of(builder, in[0], 1, TW_MAX_RANK, "the extents of T.Parallel");
    tw_expr *extents[TW_MAX_RANK], *indices[TW_MAX_RANK];
    for (int axis = 0; axis < in[0].count; axis++) {
        extents[axis] = tw_index_of(builder, items[axis], "an extent of T.Parallel");
        if (extents[axis]->op == TW_INT && extents[axis]->integer < 0)
            TW_REFUSE(builder, "T.Parallel has the negative extent %" PRId64, extents[axis]->integer);
    }
    tw_stmt *loop = open_parallel(builder, in[0].count, extents, indices);
    tw_operand result[] = {tw_give_scalars(builder, in[0].count, indices),
                           tw_give_text(tw_annotate_loop(builder, loop, in[1], in[2]))};
    return tw_give_list(builder, TW_COUNT(result), result);
}

tw_operand tw_build_while(tw_builder *builder, const tw_operand *in) {
    (void)in;
    tw_stmt *loop = tw_new_stmt(builder->ir, TW_WHILE, 0, 1, 0);
    loop->args[0] = tw_bool(builder->ir, true);
    /* That dialect has no other way to ask. */
    loop->loop.stages =
        builder->dialect == TW_DIALECT_950 && !tw_advice_at(builder->ir, builder->ir->here).function ? 2 : 0;
    tw_open_stmt(builder, loop);
    return TW_NOTHING;
}

/* A condition that took statements to work out is tested after them, inside the loop. */
tw_operand tw_build_test(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_stmt *loop = builder->scope->owner;
    if (!loop || loop->op != TW_WHILE)
        TW_REFUSE(builder, "no while loop is open");
    tw_expr *condition = tw_scalar_as(builder, in[0], TW_BOOL);
    if (loop->body)
        tw_append_stmts(builder, tw_when(ir, tw_unary(ir, TW_NOT, condition), tw_new_stmt(ir, TW_BREAK, 0, 0, 0)));
    else
        loop->args[0] = condition;
    return TW_NOTHING;
}

tw_operand tw_build_if(tw_builder *builder, const tw_operand *in) {
    tw_open_if(builder, tw_scalar_as(builder, in[0], TW_BOOL));
    return TW_NOTHING;
}

tw_operand tw_build_else(tw_builder *builder, const tw_operand *in) {
    (void)in;
    tw_stmt *branch = builder->scope->owner;
    if (!branch || branch->op != TW_IF || branch->otherwise)
        TW_REFUSE(builder, "no branch is open");
    enter(builder, branch, leave(builder)->before, &branch->otherwise);
    builder->scope->is_else = true;
    return TW_NOTHING;
}

static tw_operand jump(tw_builder *builder, tw_op op) {
    const tw_scope *scope = builder->scope;
    while (scope->owner && (scope->owner->op == TW_IF || scope->owner->op == TW_STREAM))
        scope = scope->parent;
    if (!scope->owner)
        TW_REFUSE(builder, "`%s` is outside any loop", tw_ops[op].name);
    if (scope->owner->op == TW_PARALLEL)
        TW_REFUSE(builder,
                  "the iterations of T.Parallel have no order, so `%s` cannot be used\tGuard the rest with `if`.",
                  tw_ops[op].name);
    tw_append_stmts(builder, tw_new_stmt(builder->ir, op, 0, 0, 0));
    return TW_NOTHING;
}

tw_operand tw_build_break(tw_builder *builder, const tw_operand *in) {
    (void)in;
    return jump(builder, TW_BREAK);
}

tw_operand tw_build_continue(tw_builder *builder, const tw_operand *in) {
    (void)in;
    return jump(builder, TW_CONTINUE);
}

tw_operand tw_build_assert(tw_builder *builder, const tw_operand *in) {
    tw_stmt *check = tw_new_stmt(builder->ir, TW_ASSERT, 0, 1, 0);
    check->args[0] = tw_scalar_as(builder, in[0], TW_BOOL);
    check->check.assumed = in[1].kind == TW_OPERAND_NONE;
    check->text = check->check.assumed
                      ? "a false assumption"
                      : tw_format(&builder->context, "%s", tw_text_of(builder, in[1], "an assertion's message"));
    tw_append_stmts(builder, check);
    return TW_NOTHING;
}

tw_operand tw_build_print(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    const tw_operand *values = tw_items_of(builder, in[1], 0, tw_ops[TW_PRINT].args.most, "what is printed");
    tw_stmt *print = tw_new_stmt(ir, TW_PRINT, 0, in[1].count, 0);
    print->text = tw_format(ir->context, "%s", tw_text_of(builder, in[0], "a format"));
    int count = 0;
    for (const char *at = print->text; (at = strchr(at, '%')) && at[1]; at += 2)
        if (at[1] != '%' && count++ < in[1].count)
            print->args[count - 1] = tw_scalar_as(builder, values[count - 1],
                                                  at[1] == 'd'   ? TW_I64
                                                  : at[1] == 'f' ? TW_F32
                                                                 : TW_U64);
    if (count != in[1].count)
        TW_REFUSE(builder, "the format has %d places, but is given %d values", count, in[1].count);
    tw_append_stmts(builder, print);
    return TW_NOTHING;
}
