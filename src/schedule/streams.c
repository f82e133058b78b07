/* See passes.h.
 *
 *     for k { copy a, A on bulk_load; gemm c, a, b on tensor }
 *  => stream main { for k { gemm c, a, b } }  stream producer { for k { copy a, A } } */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "lower/passes.h"
#include "schedule/passes.h"

typedef struct {
    const tw_chip *chip;
    tw_ir *ir;
    tw_role role;
    bool has_work;
    tw_buffer **own_locals; /* by id */
    tw_taint foreign;       /* what other streams work out */
    bool *is_own;           /* by id: a local that this stream's tasks write too, so that each stream has its value */
} splitter;

static tw_engine engine_of(const tw_stmt *stmt) {
    switch (stmt->op) {
    case TW_SIGNAL: return (tw_engine)stmt->sync.from;
    case TW_WAIT: return (tw_engine)stmt->sync.to;
    case TW_LOCK:
    case TW_UNLOCK: return (tw_engine)stmt->mutex.pipe;
    case TW_COMMIT:
    case TW_AWAIT: return (tw_engine)stmt->group.of;
    default: return stmt->engine;
    }
}

static tw_expr *use_own_local(tw_ir *ir, tw_expr *expr, void *data) {
    tw_buffer *own =
        expr->op == TW_LOAD || expr->op == TW_ADDRESS ? ((splitter *)data)->own_locals[expr->buffer->id] : NULL;
    return own ? (expr->op == TW_LOAD ? tw_load : tw_address)(ir, own, expr->args) : expr;
}

static bool give_own_locals(tw_stmt *stmt, void *data) {
    splitter *s = data;
    if (stmt->op == TW_ALLOC) {
        const tw_buffer *local = stmt->regions[0].buffer;
        s->ir->here = local->position;
        s->own_locals[local->id] =
            tw_new_buffer(s->ir, local->name, TW_LOCAL, local->dtype, local->rank, stmt->regions[0].extent);
    }
    tw_rewrite_operands(s->ir, stmt, use_own_local, s);
    for (int r = 0; r < stmt->region_count; r++)
        if (s->own_locals[stmt->regions[r].buffer->id])
            stmt->regions[r].buffer = s->own_locals[stmt->regions[r].buffer->id];
    return true;
}

static tw_stmt *keep_own_tasks(tw_ir *ir, tw_stmt *stmt, void *data) {
    splitter *s = data;
    tw_engine engine = engine_of(stmt);
    if (engine == TW_CONTROL)
        return stmt;
    bool is_own = s->chip->engines[engine].role == s->role;
    tw_accesses accesses = tw_accesses_of(ir, stmt);
    TW_EACH (access, accesses) {
        int id = access->region.buffer->id;
        if (access->region.buffer->space == TW_LOCAL && (access->mode & TW_WRITES)) {
            s->is_own[id] |= is_own;
            s->foreign.buffers[id] = !s->is_own[id];
        }
    }
    for (int i = 0; i < stmt->var_count; i++)
        s->foreign.vars[stmt->vars[i]->id] = !is_own;
    s->has_work |= is_own;
    if (stmt->op == TW_BARRIER && s->chip->engines[engine].is_ordered)
        stmt->engine = TW_CONTROL;
    return is_own ? stmt : NULL;
}

static bool refuse_foreign_scalars(tw_stmt *stmt, void *data) {
    splitter *s = data;
    if (tw_has_tainted_operand(&s->foreign, stmt))
        tw_fail(s->ir->context, stmt->position,
                "the %s stream needs a scalar here that only another stream can work out"
                "\tread it from a tensor that the kernel does not write",
                tw_role_names[s->role]);
    return true;
}

void tw_split_streams(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    const tw_chip *chip = compilation->chip;
    tw_hoist_allocations(ir);
    tw_stmt **link = &ir->body;
    while (*link && (*link)->op == TW_ALLOC && (*link)->regions[0].buffer->space != TW_LOCAL)
        link = &(*link)->next;
    tw_stmt *body = *link;
    *link = NULL;

    splitter splitters[TW_COUNT(chip->roles)];
    for (int i = 0; i < chip->role_count; i++) {
        splitter *s = &splitters[i];
        *s = (splitter){chip, ir, chip->roles[i].role,
                        .own_locals = TW_NEW_ARRAY(ir->context, tw_buffer *, ir->buffers.count)};
        ir->here = ir->position;
        tw_stmt *stream = tw_new_stmt(ir, TW_STREAM, 0, 0, 0);
        stream->stream.role = (int)s->role;
        stream->body = tw_clone_block(ir, body);
        tw_walk(stream->body, give_own_locals, s);
        s->foreign = tw_no_taint(ir);
        s->is_own = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
        tw_expand(ir, &stream->body, keep_own_tasks, s);
        if (s->has_work)
            link = tw_insert(link, stream);
    }
    tw_derive_facts(ir);
    tw_remove_dead_code(compilation);
    TW_EACH_STMT (stream, ir->body)
        for (int i = 0; i < chip->role_count && stream->op == TW_STREAM; i++)
            if ((int)splitters[i].role == stream->stream.role) {
                compilation->program->uses_role[splitters[i].role] = true;
                tw_walk(stream->body, refuse_foreign_scalars, &splitters[i]);
            }
}
