/* Both Vector cores run the Vector work, each on its own UB, and trade halves of tiles with the
 * Cube. This says so sequentially: each run of that work is a loop of two trips, and what outlives it is held twice.
 *
 *     alloc half: [64, 128]                  alloc half: [2, 64, 128]
 *     gemm acc, a, b                   ->    gemm acc, a, b
 *     copy half, acc[64 * vid, 0]            for sid = 0, 2 independent { copy half[sid], acc[64 * sid, 0] } */
#include "capture/cores.h"

typedef struct {
    tw_ir *ir;
    tw_var *vid;
    bool *own_vars, *own_buffers; /* by id: each Vector core has its own */
    int buffer_count;
    tw_buffer **doubled; /* by id */
    tw_expr *sid;
    bool has_grown, is_found;
} halves;

static bool is_own(const halves *h, const tw_buffer *buffer) {
    return buffer->id >= h->buffer_count || h->own_buffers[buffer->id];
}

static tw_expr *find_own(tw_ir *ir, tw_expr *expr, void *data) {
    halves *h = data;
    (void)ir;
    h->is_found |=
        (expr->op == TW_VAR && h->own_vars[expr->var->id]) || (expr->op == TW_LOAD && is_own(h, expr->buffer));
    return expr;
}

static bool has_own_operand(halves *h, tw_stmt *stmt) {
    h->is_found = stmt->op == TW_STORE && is_own(h, stmt->regions[0].buffer);
    tw_rewrite_operands(h->ir, stmt, find_own, h);
    return h->is_found;
}

/* The cores that a statement needs. One that jumps out of its loop belongs to both. */
static tw_cores cores_of(halves *h, tw_stmt *stmt, bool jumps_stay) {
    tw_cores cores = stmt->engine ? TW_ON(tw_core_of(stmt->engine)) : 0;
    if (stmt->op == TW_BREAK || stmt->op == TW_CONTINUE)
        return jumps_stay ? 0 : TW_ON(TW_CUBE);
    if (stmt->op != TW_ALLOC && has_own_operand(h, stmt))
        cores |= TW_ON(TW_VECTOR);
    for (int i = 0; i < 2 && !tw_is_work(stmt); i++)
        TW_EACH_STMT (inner, i ? stmt->otherwise : stmt->body)
            cores |= cores_of(h, inner, jumps_stay || tw_is_loop(stmt));
    return cores;
}

static void grow(halves *h, bool *flag) {
    h->has_grown |= !*flag;
    *flag = true;
}

static bool own_results(tw_stmt *stmt, void *data) {
    halves *h = data;
    if (stmt->op == TW_LET || (stmt->op == TW_ATOMIC && stmt->var_count))
        grow(h, &h->own_vars[stmt->vars[0]->id]);
    tw_space space = stmt->region_count ? stmt->regions[0].buffer->space : TW_GLOBAL;
    if (space == TW_LOCAL || space == TW_FRAGMENT)
        grow(h, &h->own_buffers[stmt->regions[0].buffer->id]);
    return true;
}

static bool find_vector_work(tw_stmt *stmt, void *data) {
    if (cores_of(data, stmt, false) != TW_ON(TW_VECTOR))
        return !tw_is_work(stmt);
    own_results(stmt, data);
    tw_walk(stmt->body, own_results, data);
    tw_walk(stmt->otherwise, own_results, data);
    return false;
}

static tw_expr **after_sid(const halves *h, tw_expr *first, int count, tw_expr *const *rest) {
    tw_expr **all = TW_NEW_ARRAY(h->ir->context, tw_expr *, count + 1);
    all[0] = first;
    for (int i = 0; i < count; i++)
        all[i + 1] = rest[i];
    return all;
}

static tw_buffer *doubled(const halves *h, const tw_buffer *buffer) {
    return buffer->id < h->buffer_count ? h->doubled[buffer->id] : NULL;
}

static tw_expr *index_load(tw_ir *ir, tw_expr *expr, void *data) {
    const halves *h = data;
    if (expr->op == TW_LOAD && doubled(h, expr->buffer))
        return tw_load(ir, doubled(h, expr->buffer), after_sid(h, h->sid, expr->count, expr->args));
    return tw_is_var(expr, h->vid) ? h->sid : expr;
}

static bool index_by_sid(tw_stmt *stmt, void *data) {
    const halves *h = data;
    tw_rewrite_operands(h->ir, stmt, index_load, data);
    for (int r = 0; r < stmt->region_count; r++) {
        tw_region *region = &stmt->regions[r];
        int rank = region->buffer->rank;
        if (!doubled(h, region->buffer))
            continue;
        int64_t *extent = region->extent ? TW_NEW_ARRAY(h->ir->context, int64_t, rank + 1) : NULL;
        for (int axis = 0; extent && axis <= rank; axis++)
            extent[axis] = axis ? region->extent[axis - 1] : 1;
        *region = (tw_region){doubled(h, region->buffer), after_sid(h, h->sid, rank, region->start), extent,
                              region->valid ? after_sid(h, NULL, rank, region->valid) : NULL};
        if (r == 1 && (stmt->op == TW_REDUCE || stmt->op == TW_SCAN))
            stmt->fold.axis++;
    }
    return true;
}

static void double_buffer(halves *h, tw_stmt *alloc) {
    const tw_buffer *buffer = alloc->regions[0].buffer;
    int64_t shape[TW_MAX_RANK + 1] = {2};
    if (buffer->rank == TW_MAX_RANK)
        tw_fail(h->ir->context, alloc->position, "`%s` has too many axes for two Vector cores", buffer->name);
    for (int axis = 0; axis < buffer->rank; axis++)
        shape[axis + 1] = tw_extent(buffer, axis);
    h->ir->here = buffer->position;
    h->doubled[buffer->id] = tw_new_buffer(h->ir, buffer->name, buffer->space, buffer->dtype, buffer->rank + 1, shape);
    h->doubled[buffer->id]->wanted_versions = buffer->wanted_versions;
    h->doubled[buffer->id]->labels = buffer->labels;
    alloc->regions[0] = tw_whole(h->ir, h->doubled[buffer->id]);
}

/* A let cannot outlive its run, so it is written out where it is used, or else kept in a pair of scalars. */
static tw_stmt *without_let(halves *h, tw_stmt *let, tw_stmt *rest, tw_block *out) {
    tw_ir *ir = h->ir;
    tw_expr *value = let->args[0], *vid = tw_use(ir, h->vid);
    tw_stmt *store = NULL;
    if (value->reads_memory) {
        tw_buffer *pair = tw_new_buffer(ir, let->vars[0]->name, TW_LOCAL, value->dtype, 1, (int64_t[]){2});
        tw_emit(out, tw_alloc(ir, pair));
        store = tw_store(ir, pair, &vid, value);
        value = tw_load(ir, pair, &vid);
    }
    tw_rewrite_block(ir, rest, tw_substitution_rule, &(tw_substitution){1, let->vars, &value});
    return store;
}

static void loop_over_runs(halves *h, tw_stmt **block) {
    tw_ir *ir = h->ir;
    tw_block out = {0};
    tw_stmt *loop = NULL, **tail = NULL;
    for (tw_stmt *stmt = *block, *next; stmt; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        ir->here = stmt->position;
        tw_cores cores = cores_of(h, stmt, false);
        if (cores != TW_ON(TW_VECTOR)) {
            if (stmt->op != TW_ALLOC && has_own_operand(h, stmt))
                tw_fail(ir->context, stmt->position,
                        "the Cube core needs this line, which differs between the Vector cores\tKeep `sid`, and values "
                        "read from UB, to Vector work.");
            if (stmt->op == TW_ALLOC && is_own(h, stmt->regions[0].buffer))
                double_buffer(h, stmt);
            if (!tw_is_work(stmt)) {
                loop_over_runs(h, &stmt->body);
                loop_over_runs(h, &stmt->otherwise);
            }
            tw_emit(&out, stmt);
            continue;
        }
        if (stmt->op == TW_LET && !(stmt = without_let(h, stmt, next, &out)))
            continue;
        if (!loop || out.last != loop) {
            loop = tw_for(ir, tw_new_index(ir, "sid", 2), tw_index(ir, 0), tw_index(ir, 2), NULL);
            loop->loop.independent = true;
            tail = &loop->body;
            tw_emit(&out, loop);
        }
        h->sid = tw_use(ir, loop->vars[0]);
        tw_walk(stmt, index_by_sid, h);
        tail = tw_insert(tail, stmt);
    }
    *block = out.first;
}

void tw_loop_over_vector_cores(tw_ir *ir, tw_var *vid) {
    halves h = {ir,
                vid,
                TW_NEW_ARRAY(ir->context, bool, ir->vars.count),
                TW_NEW_ARRAY(ir->context, bool, ir->buffers.count),
                ir->buffers.count,
                TW_NEW_ARRAY(ir->context, tw_buffer *, ir->buffers.count),
                .has_grown = true};
    h.own_vars[vid->id] = true;
    TW_EACH (buffer, ir->buffers)
        h.own_buffers[(*buffer)->id] = (*buffer)->space == TW_UB;
    while (h.has_grown) {
        h.has_grown = false;
        tw_walk(ir->body, find_vector_work, &h);
    }
    loop_over_runs(&h, &ir->body);
}

/* ---- Where the author has written streams ---- */

static bool note_crossing(tw_stmt *stmt, void *data) {
    halves *h = data;
    bool crosses = stmt->engine && tw_is_work(stmt) && tw_cores_touched(h->ir, stmt) == TW_BOTH_CORES;
    tw_accesses accesses = crosses ? tw_accesses_of(h->ir, stmt) : (tw_accesses){0};
    TW_EACH (access, accesses)
        if (access->mode == TW_WRITES && access->region.buffer->space == (stmt->engine == TW_CUBE_S ? TW_UB : TW_L1))
            h->own_buffers[access->region.buffer->id] = true;
    return !tw_is_work(stmt);
}

/* `own_buffers` are those that cross. */
static halves find_crossing(tw_ir *ir, tw_var *vid) {
    halves h = {ir, vid, .own_buffers = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count),
                .buffer_count = ir->buffers.count,
                .doubled = TW_NEW_ARRAY(ir->context, tw_buffer *, ir->buffers.count)};
    tw_walk(ir->body, note_crossing, &h);
    return h;
}

static bool note_direct(tw_stmt *stmt, void *data) {
    halves *h = data;
    h->is_found |= tw_is_work(stmt) && tw_cores_touched(h->ir, stmt) == TW_BOTH_CORES;
    return !tw_is_work(stmt);
}

bool tw_has_direct_copies(tw_ir *ir) {
    halves h = {ir};
    tw_walk(ir->body, note_direct, &h);
    return h.is_found;
}

typedef struct {
    halves halves;
    tw_block allocations;
} sharer;

static tw_stmt *take_allocation(tw_ir *ir, tw_stmt *stmt, void *data) {
    sharer *s = data;
    (void)ir;
    if (stmt->op != TW_ALLOC || !s->halves.own_buffers[stmt->regions[0].buffer->id])
        return stmt;
    if (stmt->regions[0].buffer->space == TW_UB)
        double_buffer(&s->halves, stmt);
    tw_emit(&s->allocations, stmt);
    return NULL;
}

static void index_shared(halves *h, tw_stmt **link) {
    tw_ir *ir = h->ir;
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link, *inner = stmt->op == TW_IF && tw_mentions(stmt->args[0], h->vid) ? stmt->body : stmt;
        ir->here = stmt->position;
        h->sid = tw_use(ir, h->vid);
        if (inner && inner->engine == TW_CUBE_S && tw_is_work(inner) && tw_cores_touched(ir, inner) == TW_BOTH_CORES) {
            *link = tw_for(ir, tw_new_index(ir, "sid", 2), tw_index(ir, 0), tw_index(ir, 2), stmt);
            (*link)->loop.independent = true;
            (*link)->next = stmt->next;
            stmt->next = NULL;
            h->sid = tw_use(ir, (*link)->vars[0]);
            tw_walk(stmt, index_by_sid, h);
        } else if (stmt->op != TW_ALLOC) {
            index_by_sid(stmt, h);
            index_shared(h, &stmt->body);
            index_shared(h, &stmt->otherwise);
        }
    }
}

tw_stmt *tw_share_tiles(tw_ir *ir, tw_var *vid) {
    sharer s = {find_crossing(ir, vid)};
    tw_expand(ir, &ir->body, take_allocation, &s);
    index_shared(&s.halves, &ir->body);
    return s.allocations.first;
}
