/* One rule takes every parallel loop down to what the chip has: move out what all iterations share, stage what can be
 * staged, and try to vectorise; failing that, make the first axis serial and start again. A loop that runs out of axes
 * is scalar code. */
#include "analysis/access.h"
#include "ascend/passes.h"
#include "ascend/simd/passes.h"
#include "ascend/simt/passes.h"
#include "ascend/vector.h"
#include "base/integer.h"
#include "base/text.h"
#include "lower/passes.h"

enum { RAMP_SEED = 64 }; /* elements that the scalar unit writes, before the Vector unit doubles them */

typedef struct {
    tw_compilation *compilation;
    const tw_mode *modes;
    tw_ramp ramp;
    bool is_trial, has_scalar_loop;
} lowerer;

static tw_stmt *lower_loop(lowerer *l, tw_stmt *loop, const tw_staging *outer);

static void substitute(tw_ir *ir, tw_stmt *block, tw_var *var, tw_expr *value) {
    tw_rewrite_block(ir, block, tw_substitution_rule, &(tw_substitution){1, &var, &value});
}

static void remove_axis(tw_stmt *loop, int axis) {
    loop->arg_count = --loop->var_count;
    for (; axis < loop->var_count; axis++) {
        loop->vars[axis] = loop->vars[axis + 1];
        loop->args[axis] = loop->args[axis + 1];
    }
}

/* ---- Tidying ---- */

typedef struct {
    tw_stmt *loop;
    tw_accesses accesses;
    tw_block *ahead;
    bool keeps_ub; /* a register can load one element */
} hoister;

/* So that an index mentions a variable only if it depends on it. */
static void simplify_indices(tw_ir *ir, int count, tw_expr *const *indices, tw_expr **simple) {
    for (int i = 0; i < count; i++)
        simple[i] = indices[i]->reads_memory ? indices[i] : tw_simplify(ir, indices[i]);
}

static tw_expr *hoist_load(tw_ir *ir, tw_expr *expr, void *data) {
    const hoister *h = data;
    if (expr->op == TW_LOAD) {
        tw_expr *indices[TW_MAX_RANK];
        simplify_indices(ir, expr->count, expr->args, indices);
        expr = tw_with_args(ir, expr, indices);
    }
    if (expr->op != TW_LOAD || (h->keeps_ub && expr->buffer->space == TW_UB) || tw_varies_in(h->loop, expr) ||
        !tw_is_harmless_step(ir, expr))
        return expr;
    for (int i = 0; i < expr->count; i++)
        if (expr->args[i]->reads_memory)
            return expr;
    TW_EACH (access, h->accesses)
        if (access->mode & TW_WRITES && tw_may_alias(access->region.buffer, expr->buffer))
            return expr;
    return tw_emit_index(ir, h->ahead, tw_format(ir->context, "%s_value", expr->buffer->name), expr);
}

static bool stores_same_element(const tw_stmt *a, const tw_stmt *b) {
    if (!a || !b || a->next || b->next || a->op != TW_STORE || b->op != TW_STORE ||
        a->regions[0].buffer != b->regions[0].buffer)
        return false;
    for (int axis = 0; axis < a->regions[0].buffer->rank; axis++)
        if (!tw_same(a->regions[0].start[axis], b->regions[0].start[axis]))
            return false;
    return true;
}

/* Hoists shared loads, writes out the lets of indices, and joins the two sides of a branch that store one element. */
static void tidy(tw_ir *ir, hoister *h, tw_stmt **link) {
    while (*link) {
        tw_stmt *stmt = *link;
        ir->here = stmt->position;
        tw_rewrite_operands(ir, stmt, hoist_load, h);
        if (stmt->region_count)
            simplify_indices(ir, stmt->regions[0].buffer->rank, stmt->regions[0].start, stmt->regions[0].start);
        tw_learn(ir, stmt);
        tidy(ir, h, &stmt->body);
        tidy(ir, h, &stmt->otherwise);
        if (stmt->op == TW_LET && !stmt->args[0]->reads_memory && !tw_is_float(stmt->args[0]->dtype) &&
            stmt->args[0]->depth < 8) {
            substitute(ir, stmt->next, stmt->vars[0], stmt->args[0]);
            *link = stmt->next;
            continue;
        }
        if (stmt->op == TW_IF && stores_same_element(stmt->body, stmt->otherwise)) {
            stmt->body->args[0] = tw_select(ir, stmt->args[0], stmt->body->args[0], stmt->otherwise->args[0]);
            tw_replace(link, stmt->body);
        }
        link = &(*link)->next;
    }
}

/* Whether a statement is a branch or a serial loop that is the same for every iteration. */
static bool is_shared(const tw_stmt *loop, const tw_stmt *stmt) {
    for (int i = 0; i < stmt->arg_count; i++)
        if (stmt->args[i]->reads_memory || tw_varies_in(loop, stmt->args[i]))
            return false;
    return stmt->op == TW_IF || stmt->op == TW_FOR;
}

static tw_stmt *lower_inside(lowerer *l, tw_stmt *loop, tw_stmt *body, const tw_staging *outer) {
    loop->body = body;
    return body ? lower_loop(l, tw_clone_stmt(l->compilation->ir, loop), outer) : NULL;
}

/* ---- Splitting a loop around a serial loop inside it ---- */

typedef struct {
    tw_expr *scalar, *element;
} expansion;

static tw_expr *use_expansion(tw_ir *ir, tw_expr *expr, void *data) {
    (void)ir;
    const expansion *e = data;
    return tw_same(expr, e->scalar) ? e->element : expr;
}

static bool store_to_expansion(tw_stmt *stmt, void *data) {
    const expansion *e = data;
    if (stmt->op == TW_STORE && e->scalar->op == TW_LOAD && stmt->regions[0].buffer == e->scalar->buffer)
        stmt->regions[0] = (tw_region){.buffer = e->element->buffer, .start = e->element->args};
    return true;
}

/* Gives a scalar that a let or an allocation starts an element of a tile for each iteration. Returns what is left. */
static tw_stmt *expand_scalar(tw_ir *ir, const tw_stmt *loop, const tw_stmt *stmt, tw_stmt *rest, tw_block *out) {
    bool is_let = stmt->op == TW_LET;
    tw_expr *scalar = is_let ? tw_use(ir, stmt->vars[0]) : tw_load(ir, stmt->regions[0].buffer, NULL);
    int64_t shape[TW_MAX_RANK];
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < loop->var_count; axis++) {
        shape[axis] = loop->args[axis]->integer;
        indices[axis] = tw_use(ir, loop->vars[axis]);
    }
    const char *name = is_let ? scalar->var->name : scalar->buffer->name;
    tw_buffer *tile = tw_emit_tile(ir, out, name, scalar->dtype, loop->var_count, shape);
    expansion e = {scalar, tw_load(ir, tile, indices)};
    tw_rewrite_block(ir, rest, use_expansion, &e);
    tw_walk(rest, store_to_expansion, &e);
    return is_let ? tw_store(ir, tile, indices, stmt->args[0]) : NULL;
}

/* The first serial loop that all iterations share, if every scalar that is bound before it fits in a vector. */
static tw_stmt *find_shared_loop(const tw_stmt *loop) {
    TW_EACH_STMT (stmt, loop->body) {
        if (stmt->op == TW_FOR && is_shared(loop, stmt))
            return stmt;
        const tw_buffer *local = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
        if ((local && (local->rank || tw_bytes(local->dtype) > 4)) || (stmt->op == TW_ATOMIC && stmt->var_count) ||
            (stmt->op == TW_LET && tw_bytes(stmt->vars[0]->dtype) > 4))
            return NULL;
    }
    return NULL;
}

/*     parallel i { let x = A[i]; for k { B[i] += x }; C[i] = x }
 *  => parallel i { x[i] = A[i] }; for k { parallel i { B[i] += x[i] } }; parallel i { C[i] = x[i] } */
static void split_around(lowerer *l, tw_stmt *loop, tw_stmt *serial, const tw_staging *outer, tw_block *out) {
    tw_block before = {0};
    for (tw_stmt *stmt = loop->body, *next; stmt && stmt != serial; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        bool starts_scalar = stmt->op == TW_LET || stmt->op == TW_ALLOC;
        tw_emit(&before, starts_scalar ? expand_scalar(l->compilation->ir, loop, stmt, next, out) : stmt);
    }
    tw_stmt *parts[] = {before.first, serial, serial->next};
    serial->next = NULL;
    for (int i = 0; i < TW_COUNT(parts); i++)
        tw_emit(out, lower_inside(l, loop, parts[i], outer));
}

static tw_stmt *lower_chunk(lowerer *l, const tw_stmt *loop, tw_expr *first, int64_t extent, const tw_staging *outer) {
    tw_ir *ir = l->compilation->ir;
    tw_stmt *chunk = tw_parallel(ir, 1, &extent);
    chunk->position = loop->position;
    chunk->body = tw_clone_block(ir, loop->body);
    substitute(ir, chunk->body, loop->vars[0], tw_add(ir, first, tw_use(ir, chunk->vars[0])));
    return lower_loop(l, chunk, outer);
}

static void cut_into_chunks(lowerer *l, const tw_stmt *loop, const tw_staging *outer, tw_block *out) {
    tw_ir *ir = l->compilation->ir;
    int64_t chunks = loop->args[0]->integer / TW_MOST_STRIDED, rest = loop->args[0]->integer % TW_MOST_STRIDED;
    tw_var *index = tw_new_index(ir, "chunk", chunks);
    tw_stmt *body = lower_chunk(l, loop, tw_times(ir, tw_use(ir, index), TW_MOST_STRIDED), TW_MOST_STRIDED, outer);
    tw_emit(out, tw_for(ir, index, tw_index(ir, 0), tw_index(ir, chunks), body));
    if (rest)
        tw_emit(out, lower_chunk(l, loop, tw_index(ir, chunks * TW_MOST_STRIDED), rest, outer));
}

/* Puts last the axis that the first store's lanes follow. */
static void choose_lanes(tw_ir *ir, tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (!(access->mode & TW_WRITES) || buffer->space != TW_UB || !buffer->rank)
            continue;
        for (int axis = loop->var_count - 1; axis >= 0; axis--) {
            tw_var *var = loop->vars[axis];
            tw_expr *extent = loop->args[axis];
            if (tw_mentions(access->region.start[tw_lane_axis(buffer)], var)) {
                remove_axis(loop, axis);
                loop->vars[loop->var_count++] = var;
                loop->args[loop->arg_count++] = extent;
                return;
            }
        }
    }
}

/* ---- Scalar code ---- */

static tw_stmt *lower_scalar(tw_ir *ir, tw_stmt *stmt) {
    if (stmt->op != TW_STORE && stmt->op != TW_ATOMIC)
        return stmt;
    const tw_region *element = &stmt->regions[0];
    if (tw_is_off_chip(element->buffer))
        return tw_transfer_element(ir, stmt);
    if (stmt->op == TW_STORE)
        return stmt;
    /* The scalar unit does one thing at a time. */
    tw_block block = {0};
    tw_expr *old = tw_load(ir, element->buffer, element->start),
            *operand = tw_emit_let(ir, &block, "operand", stmt->args[0]);
    if (stmt->var_count)
        tw_emit(&block, tw_let(ir, stmt->vars[0], old));
    tw_emit(&block, tw_store(ir, element->buffer, element->start, tw_combined(ir, stmt->fold.combine, old, operand)));
    return block.first;
}

static tw_stmt *lower_stmt(tw_ir *ir, tw_stmt *stmt, void *data) {
    if (stmt->engine != TW_CONTROL)
        return stmt;
    if (stmt->op == TW_COPY && tw_is_transfer(ir, &stmt->regions[0], &stmt->regions[1]))
        return tw_transfer(ir, stmt->regions[0], stmt->regions[1], NULL);
    /* The author's flags speak of one transfer, and this will take other pipes too. */
    for (int i = 0; i < 2 && stmt->op == TW_COPY; i++)
        if (tw_is_off_chip(stmt->regions[i].buffer) && stmt->regions[!i].buffer->space == TW_UB)
            stmt->regions[!i].buffer->hand_ordered = false;
    if (stmt->op == TW_COPY || stmt->op == TW_FILL)
        stmt = tw_as_parallel(ir, stmt);
    return stmt->op == TW_PARALLEL ? lower_loop(data, stmt, NULL) : lower_scalar(ir, stmt);
}

static bool is_self_contained(tw_ir *ir, tw_stmt *stmt) {
    tw_accesses accesses = tw_accesses_of(ir, stmt);
    TW_EACH (access, accesses)
        if (access->engine != TW_CONTROL)
            return false;
    return true;
}

/* ---- Loops ---- */

/* A mask on indices, such as a causal one, often hides nothing in most tiles. Those get a version without it. */
static bool vectorise(lowerer *l, const tw_stmt *loop, const tw_staging *staging, tw_block *out, const char **reason) {
    tw_ir *ir = l->compilation->ir;
    tw_expr *assumption;
    tw_stmt *plain = tw_without_masks(ir, loop, &assumption);
    if (tw_is_constant(assumption, true))
        return tw_vectorise(ir, plain, staging, &l->ramp, out, reason);
    tw_block fast = {0}, general = {0};
    if (!tw_vectorise(ir, loop, staging, &l->ramp, &general, reason))
        return false;
    bool has_both = tw_vectorise(ir, plain, staging, &l->ramp, &fast, &(const char *){NULL});
    tw_emit(out, has_both ? tw_if(ir, assumption, fast.first, general.first) : general.first);
    return true;
}

static tw_stmt *peel(lowerer *l, tw_stmt *loop, const tw_staging *staging) {
    tw_ir *ir = l->compilation->ir;
    tw_stmt *serial = tw_for(ir, loop->vars[0], tw_index(ir, 0), loop->args[0], NULL);
    serial->position = loop->position;
    remove_axis(loop, 0);
    serial->body = lower_loop(l, loop, staging);
    if (is_self_contained(ir, serial))
        serial->engine = TW_VECTOR_S;
    return serial;
}

/* Threads take a loop whose rows would end up on the scalar unit. */
static bool give_to_threads(lowerer *l, tw_stmt *loop, const tw_staging *staging, tw_block *out, const char *reason) {
    tw_compilation *compilation = l->compilation;
    if (l->is_trial)
        return false;
    lowerer trial = {compilation, l->modes, .is_trial = true, .has_scalar_loop = loop->var_count == 1};
    int noted = compilation->program->fallbacks.count;
    if (!trial.has_scalar_loop)
        peel(&trial, tw_clone_stmt(compilation->ir, loop), staging);
    compilation->program->fallbacks.count = noted;
    tw_stmt *function = trial.has_scalar_loop ? tw_offer_to_threads(compilation, loop) : NULL;
    if (function)
        tw_note_fallback(compilation, loop->position,
                         tw_format(compilation->ir->context, "this runs on threads, as %s", reason));
    tw_emit(out, function);
    return function;
}

static tw_stmt *lower_loop(lowerer *l, tw_stmt *loop, const tw_staging *outer) {
    tw_ir *ir = l->compilation->ir;
    for (int axis = loop->var_count - 1; axis >= 0; axis--) {
        if (loop->args[axis]->integer < 1)
            return NULL;
        if (loop->args[axis]->integer == 1) {
            substitute(ir, loop->body, loop->vars[axis], tw_index(ir, 0));
            remove_axis(loop, axis);
        }
    }
    if (!loop->var_count) {
        tw_expand(ir, &loop->body, lower_stmt, l);
        return loop->body;
    }
    tw_block out = {0};
    bool has_registers = l->compilation->chip->has_vector_registers;
    tidy(ir, &(hoister){loop, tw_accesses_of(ir, loop), &out, has_registers}, &loop->body);
    if (!loop->body)
        return NULL;
    if (!loop->body->next && is_shared(loop, loop->body)) {
        tw_stmt *control = loop->body;
        control->loop.stages = 0;
        control->body = lower_inside(l, loop, control->body, outer);
        control->otherwise = lower_inside(l, loop, control->otherwise, outer);
        tw_emit(&out, control);
        return out.first;
    }
    tw_stmt *serial = find_shared_loop(loop);
    if (serial) {
        split_around(l, loop, serial, outer, &out);
        return out.first;
    }
    if (loop->var_count == 1 && loop->args[0]->integer > TW_MOST_STRIDED && tw_walks_a_strided_box(ir, loop)) {
        cut_into_chunks(l, loop, outer, &out);
        return out.first;
    }
    tw_staging staging = {l->modes};
    for (int i = 0; outer && i < outer->outputs.count; i++)
        TW_PUSH(ir->context, staging.outputs, outer->outputs.items[i]);
    tw_stage(ir, loop, &staging);
    tw_expand(ir, &staging.before.first, lower_stmt, l);
    tw_expand(ir, &staging.after.first, lower_stmt, l);
    if (!loop->body) {
        tw_emit(&out, staging.before.first);
        return out.first;
    }
    if (!has_registers)
        choose_lanes(ir, loop);
    tw_emit(&out, staging.before.first);
    const char *reason = NULL;
    if (has_registers && tw_suits_registers(ir, loop, &reason)) {
        tw_emit(&out, tw_on(TW_VECTOR_V, loop));
    } else if (has_registers ? !give_to_threads(l, loop, &staging, &out, reason)
                             : loop->var_count > 2 || !vectorise(l, loop, &staging, &out, &reason)) {
        bool is_last = loop->var_count == 1;
        l->has_scalar_loop |= is_last;
        int noted = l->compilation->program->fallbacks.count;
        tw_emit(&out, peel(l, loop, &staging));
        if (reason && noted == l->compilation->program->fallbacks.count)
            tw_note_fallback(l->compilation, loop->position,
                             tw_format(ir->context, "this runs %s, as %s",
                                       is_last ? "on the scalar unit" : "a row at a time", reason));
    }
    tw_emit(&out, staging.after.first);
    return out.first;
}

static tw_stmt *write_ramp(lowerer *l) {
    tw_ir *ir = l->compilation->ir;
    tw_buffer *ramp = l->ramp.buffer;
    int64_t length = l->ramp.length, done = tw_smaller(length, RAMP_SEED);
    ramp->shape[0] = tw_index(ir, length);
    tw_lay_out_rows(ir, ramp);
    ir->here = ramp->position;
    tw_block block = {0};
    tw_emit(&block, tw_alloc(ir, ramp));
    tw_expr *index = tw_use(ir, tw_new_index(ir, "i", done));
    tw_emit(&block, tw_on(TW_VECTOR_S, tw_for(ir, index->var, tw_index(ir, 0), tw_index(ir, done),
                                              tw_store(ir, ramp, &index, index))));
    for (; done < length; done *= 2) {
        tw_stmt *loop = tw_parallel(ir, 1, (int64_t[]){tw_smaller(done, length - done)});
        index = tw_use(ir, loop->vars[0]);
        loop->body =
            tw_store(ir, ramp, (tw_expr *[]){tw_plus(ir, index, done)}, tw_plus(ir, tw_load(ir, ramp, &index), done));
        tw_emit(&block, lower_loop(l, loop, NULL));
    }
    return block.first;
}

void tw_lower_vector_work(tw_compilation *compilation) {
    lowerer l = {compilation, tw_buffer_modes(compilation->ir)};
    tw_expand(compilation->ir, &compilation->ir->body, lower_stmt, &l);
    if (l.ramp.length)
        tw_insert(&compilation->ir->body, write_ramp(&l));
}
