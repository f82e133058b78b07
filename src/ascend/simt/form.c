/* See passes.h. A function takes scalars by value and returns none. So a scalar that a thread has to itself, or that
 * a function sets, is private: all from its binding to its last use lies in one function, which may make more so. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "ascend/simt/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"
#include "lower/passes.h"

enum { WARP = 32, USUAL_THREADS = 512, MOST_THREADS = 2048, START_CYCLES = 300, CYCLES_PER_ACCESS = 4 };

static int64_t iterations_of(const tw_stmt *loop) {
    int64_t count = 1;
    for (int axis = 0; axis < loop->arg_count; axis++)
        count = tw_saturating_multiply(count, loop->args[axis]->integer);
    return count;
}

static tw_stmt *new_function(tw_ir *ir, tw_stmt *loop, int64_t threads) {
    tw_stmt *function = tw_on(TW_VECTOR_V, tw_new_stmt(ir, TW_FUNCTION, 0, 0, 0));
    int64_t accesses =
        tw_saturating_multiply(tw_ceil_quotient(iterations_of(loop), WARP), tw_accesses_of(ir, loop).count);
    function->body = loop;
    function->function.threads = (int)threads;
    function->function.cycles = START_CYCLES + CYCLES_PER_ACCESS * (int)tw_smaller(accesses, 1 << 24);
    return function;
}

static tw_stmt *function_of_loop(tw_ir *ir, tw_stmt *loop) {
    loop->parallel.is_implied = false;
    return new_function(ir, loop, tw_round_up(tw_smaller(iterations_of(loop), USUAL_THREADS), WARP));
}

/* ---- Loops that registers do not suit ---- */

static bool note_local(tw_stmt *stmt, void *is_own) {
    if (stmt->op == TW_ALLOC)
        ((bool *)is_own)[stmt->regions[0].buffer->id] = true;
    return true;
}

static bool can_pass_locals(tw_ir *ir, tw_stmt *loop) {
    bool *is_own = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    tw_walk(loop->body, note_local, is_own);
    tw_accesses accesses = tw_block_accesses(ir, loop->body);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        bool is_passed = buffer->space == TW_LOCAL && !is_own[buffer->id];
        if (is_passed && (buffer->rank || access->mode & TW_WRITES))
            return false;
    }
    return true;
}

static bool find_missing_atomic(tw_stmt *stmt, void *found) {
    if (stmt->op == TW_ATOMIC && !tw_threads_have_atomic(stmt))
        *(tw_stmt **)found = stmt;
    return true;
}

static tw_stmt *missing_atomic(tw_stmt *block) {
    tw_stmt *found = NULL;
    tw_walk(block, find_missing_atomic, &found);
    return found;
}

tw_stmt *tw_offer_to_threads(tw_compilation *compilation, tw_stmt *loop) {
    tw_ir *ir = compilation->ir;
    const tw_memory *ub = &compilation->chip->memories[TW_UB];
    int64_t bytes = 0;
    TW_EACH_STMT (stmt, ir->body)
        if (stmt->op == TW_ALLOC && stmt->regions[0].buffer->space == TW_UB)
            bytes += tw_version_bytes(stmt->regions[0].buffer);
    bool is_worth_it = ub->thread_cache && iterations_of(loop) >= WARP && bytes <= ub->capacity - ub->thread_cache;
    if (!is_worth_it || !can_pass_locals(ir, loop) || missing_atomic(loop->body))
        return NULL;
    compilation->program->has_threads = true;
    return function_of_loop(ir, loop);
}

static bool find_rare_atomic(tw_stmt *stmt, void *is_found) {
    *(bool *)is_found |= stmt->op == TW_ATOMIC && stmt->regions[0].buffer->space == TW_GLOBAL &&
                         (stmt->var_count || !tw_transfers_have_atomic(stmt));
    return true;
}

/* The old value comes back through UB. */
static tw_stmt *on_one_thread(tw_ir *ir, tw_stmt *atomic) {
    tw_block block = {0};
    for (int i = -atomic->arg_count; i < atomic->regions[0].buffer->rank; i++) {
        tw_expr **operand = i < 0 ? &atomic->args[-1 - i] : &atomic->regions[0].start[i];
        *operand = tw_emit_let(ir, &block, "operand", *operand);
    }
    tw_stmt *loop = tw_parallel(ir, 1, (int64_t[]){1});
    loop->body = atomic;
    tw_emit(&block, function_of_loop(ir, loop));
    if (atomic->var_count) {
        tw_var *old = atomic->vars[0];
        tw_buffer *cell = tw_declare(ir, old->name, TW_SHARED, old->dtype, 1, (int64_t[]){1});
        tw_expr *first = tw_index(ir, 0);
        atomic->vars[0] = tw_new_var(ir, old->name, old->dtype);
        atomic->next = tw_store(ir, cell, &first, tw_use(ir, atomic->vars[0]));
        tw_emit(&block, tw_let(ir, old, tw_load(ir, cell, &first)));
    }
    return block.first;
}

static tw_stmt *take_rare_atomics(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    bool is_found = false;
    if (stmt->op == TW_PARALLEL || stmt->op == TW_ATOMIC)
        tw_walk(stmt, find_rare_atomic, &is_found);
    if (!is_found || stmt->op == TW_ATOMIC)
        return is_found ? on_one_thread(ir, stmt) : stmt;
    if (!can_pass_locals(ir, stmt))
        tw_fail(ir->context, stmt->position,
                "an atomic in this loop needs threads, which cannot share the variables that it uses"
                "\tKeep those values in a tile.");
    return function_of_loop(ir, stmt);
}

/* ---- What every thread does of a stretch ---- */

typedef struct {
    tw_ir *ir;
    tw_taint varying, private;
    tw_expr *thread; /* its number */
    bool has_grown, is_settled;
} former;

/* A thread for each result. */
static tw_stmt *fold_as_parallel(tw_ir *ir, const tw_stmt *fold) {
    tw_region to = fold->regions[0], from = fold->regions[1];
    int axes[TW_MAX_RANK], rank = tw_long_axes(&from, axes), kept = 0;
    int64_t shape[TW_MAX_RANK] = {1}, length = from.extent[fold->fold.axis];
    for (int i = 0; i < rank; i++)
        if (axes[i] != fold->fold.axis)
            shape[kept++] = from.extent[axes[i]];
    tw_stmt *loop = tw_parallel(ir, kept ? kept : 1, shape);
    tw_expr *step = tw_use(ir, tw_new_index(ir, "step", length)), *steps[TW_MAX_RANK], *own[TW_MAX_RANK];
    for (int i = 0, next = 0; i < rank; i++)
        if (axes[i] != fold->fold.axis)
            steps[i] = own[next] = tw_use(ir, loop->vars[next]), next++;
        else
            steps[i] = fold->fold.reverse ? tw_sub(ir, tw_index(ir, length - 1), step) : step;
    tw_expr *source[TW_MAX_RANK], *target[TW_MAX_RANK], *is_read = tw_region_element(ir, &from, steps, source);
    tw_expr *is_written = tw_region_element(ir, &to, fold->op == TW_SCAN ? steps : own, target);
    tw_dtype dtype = to.buffer->dtype, wide = tw_is_narrow_float(dtype) ? TW_F32 : dtype;
    tw_buffer *total = tw_new_buffer(ir, "total", TW_LOCAL, wide, 0, NULL);
    tw_expr *sum = tw_load(ir, total, NULL), *start = tw_identity(ir, fold->fold.combine, dtype);
    tw_expr *value = tw_select(ir, is_read, tw_load(ir, from.buffer, source), tw_constant(ir, from.buffer->dtype, 0));
    tw_stmt *add = tw_store(ir, total, NULL, tw_combined(ir, fold->fold.combine, sum, tw_cast(ir, wide, value)));
    tw_stmt *serial = tw_for(ir, step->var, tw_index(ir, 0), tw_index(ir, length), add);
    (fold->op == TW_SCAN ? add : serial)->next = tw_when(ir, is_written, tw_store(ir, to.buffer, target, sum));
    if (fold->fold.keep)
        start = tw_select(ir, is_written, tw_load(ir, to.buffer, target), start);
    tw_block body = {0};
    tw_emit(&body, tw_alloc(ir, total));
    tw_emit(&body, tw_store(ir, total, NULL, start));
    tw_emit(&body, serial);
    loop->body = body.first;
    return loop;
}

static void share_out(const former *f, tw_stmt **link) {
    tw_ir *ir = f->ir;
    while (*link) {
        tw_stmt *stmt = *link;
        ir->here = stmt->position;
        bool varies = tw_has_tainted_operand(&f->varying, stmt), is_shared = tw_ops[stmt->op].is_tile_op;
        if (stmt->op == TW_GEMM)
            tw_fail(ir->context, stmt->position,
                    "threads hold values of their own across this product, which only the Cube core can do"
                    "\tKeep those values in a tile.");
        if (is_shared && varies)
            tw_fail(ir->context, stmt->position,
                    "all threads share this operation, but its operands differ between them"
                    "\tWrite it as a loop, or take the thread index out of its operands.");
        if (is_shared) {
            tw_stmt *loop = stmt->op == TW_PARALLEL                        ? stmt
                            : stmt->op == TW_REDUCE || stmt->op == TW_SCAN ? fold_as_parallel(ir, stmt)
                                                                           : tw_as_parallel(ir, stmt);
            link = tw_replace(link, tw_on(TW_VECTOR_V, tw_share_of_loop(ir, loop, f->thread, tw_thread_count(ir))));
            continue;
        }
        bool is_effect = stmt->op == TW_PRINT || (stmt->op == TW_ATOMIC && !stmt->var_count) ||
                         (stmt->op == TW_STORE && stmt->regions[0].buffer->space != TW_LOCAL);
        if (is_effect && !varies) {
            tw_expr *is_first = tw_equals(ir, f->thread, 0);
            stmt->guard = stmt->guard ? tw_and(ir, is_first, stmt->guard) : is_first;
        }
        if (varies && stmt->body) {
            stmt->engine = TW_VECTOR_V;
        } else {
            share_out(f, &stmt->body);
            share_out(f, &stmt->otherwise);
        }
        link = &stmt->next;
    }
}

static tw_stmt *drop_barrier(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->op > TW_BARRIER && stmt->op < TW_CALL)
        tw_fail(ir->context, stmt->position,
                "threads hold values of their own across this sync\tMove it out of the T.SimtVF.");
    return stmt->op == TW_BARRIER ? NULL : stmt;
}

static tw_stmt *function_of_stretch(const former *f, tw_stmt *stretch) {
    tw_ir *ir = f->ir;
    tw_position position = stretch->position;
    tw_expand_all(ir, &stretch, drop_barrier, NULL);
    share_out(f, &stretch);
    ir->here = position;
    if (tw_thread_count(ir) > MOST_THREADS)
        tw_fail(ir->context, position, "a Vector core has at most %d threads", MOST_THREADS);
    int64_t extents[3];
    tw_var *indices[3];
    tw_expr *values[3];
    int rank = 0;
    for (int axis = 2; axis >= 0; axis--)
        if (ir->threads[axis].var) {
            indices[rank] = ir->threads[axis].var;
            extents[rank++] = ir->threads[axis].extent->integer;
        }
    tw_stmt *loop = tw_parallel(ir, rank, extents);
    for (int axis = 0; axis < rank; axis++)
        values[axis] = tw_use(ir, loop->vars[axis] = tw_new_index(ir, indices[axis]->name, extents[axis]));
    loop->parallel.is_implied = true;
    loop->body = stretch;
    tw_rewrite_block(ir, stretch, tw_substitution_rule, &(tw_substitution){rank, indices, values});
    return new_function(ir, loop, tw_thread_count(ir));
}

/* ---- Stretches ---- */

static void make_private(former *f, bool *flag) {
    f->has_grown |= !*flag;
    *flag = true;
}

static bool is_used_by(tw_ir *ir, const tw_stmt *binding, tw_stmt *stmt) {
    return binding->op == TW_ALLOC ? tw_mode_of(ir, stmt, binding->regions[0].buffer)
                                   : tw_uses_var(stmt, binding->vars[0]);
}

static bool binds_scalar(const tw_stmt *stmt) {
    return stmt->op == TW_ALLOC ? stmt->regions[0].buffer->space == TW_LOCAL : stmt->var_count && !stmt->body;
}

static bool *flag_of(const tw_taint *taint, const tw_stmt *binding) {
    return binding->op == TW_ALLOC ? &taint->buffers[binding->regions[0].buffer->id]
                                   : &taint->vars[binding->vars[0]->id];
}

static bool seed(tw_stmt *stmt, void *data) {
    former *f = data;
    if (binds_scalar(stmt))
        *flag_of(&f->private, stmt) = *flag_of(&f->varying, stmt);
    return stmt->op != TW_PARALLEL;
}

static bool uses_private(const former *f, tw_stmt *stmt) {
    bool uses = tw_has_tainted_operand(&f->private, stmt) || (binds_scalar(stmt) && *flag_of(&f->private, stmt));
    for (int axis = 0; axis < 3 && stmt->op == TW_PARALLEL; axis++)
        uses |= f->ir->threads[axis].var && tw_uses_var(stmt, f->ir->threads[axis].var);
    return uses;
}

/* An allocation waits for its first use, so that a stretch is no longer than it must be. */
static void sink_allocations(const former *f, tw_stmt **link) {
    if (!*link)
        return;
    tw_stmt *alloc = *link;
    sink_allocations(f, &alloc->next);
    if (alloc->op != TW_ALLOC || !binds_scalar(alloc))
        return;
    *link = alloc->next;
    while (*link && !is_used_by(f->ir, alloc, *link))
        link = &(*link)->next;
    alloc->next = NULL;
    if (*link)
        tw_insert(link, alloc);
}

static tw_stmt *end_of_stretch(former *f, tw_stmt *first) {
    tw_stmt *last = first;
    for (tw_stmt *stmt = first;; stmt = stmt->next) {
        tw_accesses accesses = tw_accesses_of(f->ir, stmt);
        TW_EACH (access, accesses) {
            const tw_buffer *buffer = access->region.buffer;
            if (buffer->space == TW_LOCAL && (buffer->rank || access->mode & TW_WRITES))
                make_private(f, &f->private.buffers[buffer->id]);
        }
        for (tw_stmt *later = last->next; later && binds_scalar(stmt); later = later->next)
            last = is_used_by(f->ir, stmt, later) ? later : last;
        if (stmt == last && stmt->next && uses_private(f, stmt->next))
            last = stmt->next;
        if (stmt == last)
            return last;
    }
}

static void form_in(former *f, tw_stmt **link) {
    sink_allocations(f, link);
    for (; *link; link = &(*link)->next) {
        tw_stmt *first = *link;
        if (uses_private(f, first)) {
            tw_stmt *last = end_of_stretch(f, first), *rest = last->next;
            if (f->is_settled) {
                last->next = NULL;
                *link = function_of_stretch(f, first);
                (*link)->next = rest;
            }
            while ((*link)->next != rest)
                link = &(*link)->next;
        } else if (!tw_is_task(first)) {
            form_in(f, &first->body);
            form_in(f, &first->otherwise);
        }
    }
}

/* A copy or a fill whose place differs between threads is each thread's own. */
static tw_stmt *spell_out(tw_ir *ir, tw_stmt *stmt, void *varying) {
    bool is_own = (stmt->op == TW_COPY || stmt->op == TW_FILL) && tw_has_tainted_operand(varying, stmt);
    return is_own ? tw_as_serial(ir, tw_as_parallel(ir, stmt), true) : stmt;
}

static void form_stretches(tw_ir *ir) {
    tw_taint varying = tw_find_varying(ir);
    tw_expand(ir, &ir->body, spell_out, &varying);
    tw_derive_facts(ir);
    tw_converge_threads(ir);
    tw_hoist_allocations(ir);
    former f = {ir, tw_find_varying(ir), tw_no_taint(ir), tw_index(ir, 0), true};
    for (int axis = 2; axis >= 0; axis--) {
        const tw_axis *own = &ir->threads[axis];
        if (!own->var)
            continue;
        f.private.vars[own->var->id] = true;
        f.thread = tw_add(ir, tw_mul(ir, f.thread, own->extent), tw_use(ir, own->var));
    }
    tw_walk(ir->body, seed, &f);
    while (!f.is_settled) {
        f.is_settled = !f.has_grown;
        f.has_grown = false;
        form_in(&f, &ir->body);
    }
}

static bool check_function(tw_stmt *stmt, void *data) {
    tw_compilation *compilation = data;
    compilation->program->has_threads |= tw_has_threads(stmt);
    const tw_stmt *atomic = tw_has_threads(stmt) ? missing_atomic(stmt->body) : NULL;
    if (atomic)
        tw_fail(compilation->ir->context, atomic->position,
                "the Ascend 950 has no such atomic on %s\tUse a 32-bit type.",
                tw_dtypes[atomic->regions[0].buffer->dtype].long_name);
    return !tw_has_threads(stmt);
}

void tw_form_thread_functions(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (!compilation->chip->memories[TW_UB].thread_cache)
        return;
    if (tw_uses_thread_index(ir))
        form_stretches(ir);
    tw_expand(ir, &ir->body, take_rare_atomics, NULL);
    tw_walk(ir->body, check_function, compilation);
}
