#include "analysis/access.h"

#include "base/map.h"

typedef struct {
    tw_ir *ir;
    tw_accesses found;
    tw_stmt *stmt;
    tw_engine engine;
    const tw_buffer *only; /* if set, nothing is listed, and `mode` says how this is used */
    tw_mode mode;
    int *counts; /* if set, nothing is listed either */
} collector;

static void record(collector *c, tw_region region, tw_mode mode) {
    if (c->only)
        c->mode |= region.buffer == c->only ? mode : 0;
    else if (c->counts)
        c->counts[region.buffer->id]++;
    else
        TW_PUSH(c->ir->context, c->found, (tw_access){region, mode, c->stmt, c->engine});
}

/* An author's function may go anywhere from the address that it is given. */
static tw_region any_element(tw_ir *ir, const tw_expr *address) {
    tw_region element = tw_element(ir, address->buffer, address->args);
    for (int axis = 0; axis < address->buffer->rank; axis++)
        element.start[axis] = tw_symbol(ir, TW_I32, "any");
    return element;
}

static void collect_expr(collector *c, tw_expr *expr) {
    if (!expr->reads_memory && c->stmt->op != TW_CALL && c->stmt->op != TW_EXTERN)
        return;
    for (int i = 0; i < expr->count; i++)
        collect_expr(c, expr->args[i]);
    if (expr->op == TW_ADDRESS && c->stmt->op == TW_EXTERN)
        record(c, any_element(c->ir, expr), TW_UPDATES);
    else if (expr->op == TW_LOAD || expr->op == TW_ADDRESS)
        record(c, (tw_region){.buffer = expr->buffer, .start = expr->args},
               expr->op == TW_LOAD ? TW_READS : TW_UPDATES);
}

static void collect_operand(tw_expr **operand, void *data) { collect_expr(data, *operand); }

static void collect_own(collector *c, tw_stmt *stmt) {
    c->stmt = stmt;
    tw_each_operand(stmt, collect_operand, c);
    for (int r = stmt->region_count - 1; r >= 0 && stmt->op != TW_ALLOC; r--)
        record(c, stmt->regions[r], tw_region_mode(stmt, r));
}

static void collect(collector *c, tw_stmt *stmt) {
    tw_engine outer = c->engine;
    if (outer == TW_CONTROL)
        c->engine = stmt->engine;
    collect_own(c, stmt);
    TW_EACH_STMT (inner, stmt->body)
        collect(c, inner);
    TW_EACH_STMT (inner, stmt->otherwise)
        collect(c, inner);
    c->engine = outer;
}

tw_accesses tw_accesses_of(tw_ir *ir, tw_stmt *stmt) {
    collector c = {.ir = ir};
    collect(&c, stmt);
    return c.found;
}

tw_accesses tw_block_accesses(tw_ir *ir, tw_stmt *block) {
    collector c = {.ir = ir};
    TW_EACH_STMT (stmt, block)
        collect(&c, stmt);
    return c.found;
}

tw_accesses tw_own_accesses(tw_ir *ir, tw_stmt *stmt) {
    collector c = {.ir = ir, .engine = stmt->engine};
    collect_own(&c, stmt);
    return c.found;
}

static tw_mode mode_among(tw_accesses accesses, const tw_buffer *buffer) {
    tw_mode mode = 0;
    TW_EACH (access, accesses)
        if (access->region.buffer == buffer)
            mode |= access->mode;
    return mode;
}

tw_mode tw_mode_of(tw_ir *ir, tw_stmt *stmt, const tw_buffer *buffer) {
    collector c = {.ir = ir, .only = buffer};
    if (buffer)
        collect(&c, stmt);
    return c.mode;
}

int *tw_count_accesses(tw_ir *ir, tw_stmt *block) {
    collector c = {.ir = ir, .counts = TW_NEW_ARRAY(ir->context, int, ir->buffers.count)};
    TW_EACH_STMT (stmt, block)
        collect(&c, stmt);
    return c.counts;
}

tw_mode *tw_buffer_modes(tw_ir *ir) {
    tw_mode *modes = TW_NEW_ARRAY(ir->context, tw_mode, ir->buffers.count), overlapping = 0;
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses) {
        modes[access->region.buffer->id] |= access->mode;
        if (access->region.buffer->may_overlap)
            overlapping |= access->mode & TW_WRITES;
    }
    TW_EACH (buffer, ir->buffers)
        if ((*buffer)->may_overlap)
            modes[(*buffer)->id] |= overlapping;
    return modes;
}

typedef struct {
    const tw_var *var;
    bool found;
} var_search;

static void look_in_operand(tw_expr **operand, void *data) {
    var_search *search = data;
    search->found = search->found || tw_mentions(*operand, search->var);
}

static bool look_in_stmt(tw_stmt *stmt, void *search) {
    tw_each_operand(stmt, look_in_operand, search);
    return true;
}

bool tw_uses_var(tw_stmt *stmt, const tw_var *var) {
    var_search search = {var, false};
    look_in_stmt(stmt, &search);
    tw_walk(stmt->body, look_in_stmt, &search);
    tw_walk(stmt->otherwise, look_in_stmt, &search);
    return search.found;
}

/* ---- What happens first to the value that a buffer holds ---- */

typedef enum { SURVIVES, IS_LOST, IS_READ } fate;

typedef TW_LIST(tw_stmt *) statements;

typedef struct {
    tw_ir *ir;
    const tw_buffer *buffer;
    statements first_trips; /* the enclosing loops, taken at their first iteration */
    bool relied_on_first_trips;
    const tw_map *users; /* may be NULL. By a block's first statement: those that name the buffer, at any depth */
} tracker;

static bool stores_every_element(const tw_stmt *loop, const tw_region *element) {
    unsigned used = 0;
    for (int axis = 0; axis < element->buffer->rank; axis++) {
        bool covered = tw_is_constant(element->buffer->shape[axis], 1) && tw_is_constant(element->start[axis], 0);
        for (int i = 0; i < loop->var_count && !covered; i++) {
            covered = !(used >> i & 1) && tw_is_var(element->start[axis], loop->vars[i]) &&
                      tw_same(loop->args[i], element->buffer->shape[axis]);
            used |= (unsigned)covered << i;
        }
        if (!covered)
            return false;
    }
    return true;
}

static fate fate_in_parallel(tracker *t, tw_stmt *loop) {
    TW_EACH_STMT (stmt, loop->body) {
        if (tw_mode_of(t->ir, stmt, t->buffer) & TW_READS)
            return IS_READ;
        if (stmt->op == TW_STORE && stmt->regions[0].buffer == t->buffer && stores_every_element(loop, stmt->regions))
            return IS_LOST;
    }
    return SURVIVES;
}

static bool clears_on_first_trips(tracker *t, const tw_stmt *gemm) {
    tw_expr *clear = tw_simplify(t->ir, gemm->args[0]);
    for (int i = t->first_trips.count - 1; i >= 0; i--) {
        const tw_stmt *loop = t->first_trips.items[i];
        clear = tw_substitute(t->ir, clear, loop->vars[0], loop->args[0]);
    }
    bool clears = tw_prove(t->ir, clear);
    t->relied_on_first_trips |= clears;
    return clears;
}

static fate fate_in_block(tracker *t, tw_stmt *block);

static fate fate_in_loop(tracker *t, tw_stmt *loop) {
    if (loop->op == TW_WHILE)
        return fate_in_block(t, loop->body) == IS_READ ? IS_READ : SURVIVES;
    TW_PUSH(t->ir->context, t->first_trips, loop);
    fate first = fate_in_block(t, loop->body);
    t->first_trips.count--;
    if (first == SURVIVES && t->relied_on_first_trips)
        return fate_in_block(t, loop->body) == IS_READ ? IS_READ : SURVIVES;
    if (first == IS_LOST && !tw_prove(t->ir, tw_binary(t->ir, TW_LT, loop->args[0], loop->args[1])))
        return SURVIVES;
    return first;
}

static fate fate_if_run(tracker *t, tw_stmt *stmt) {
    bool is_target = stmt->region_count && stmt->regions[0].buffer == t->buffer;
    if (stmt->op == TW_ALLOC)
        return is_target ? IS_LOST : SURVIVES;
    if (!tw_ops[stmt->op].bodies && !tw_mode_of(t->ir, stmt, t->buffer))
        return SURVIVES;
    tw_accesses own = tw_own_accesses(t->ir, stmt);
    if (is_target && stmt->op == TW_GEMM && clears_on_first_trips(t, stmt))
        own.items[own.count - 1].mode = TW_WRITES;
    if (mode_among(own, t->buffer) & TW_READS)
        return IS_READ;
    for (int r = 0; r < stmt->region_count; r++)
        if (stmt->regions[r].buffer == t->buffer && tw_is_whole(&stmt->regions[r]))
            return IS_LOST;
    if (stmt->op == TW_PARALLEL)
        return fate_in_parallel(t, stmt);
    if (stmt->op == TW_FUNCTION)
        return fate_in_block(t, stmt->body);
    if (tw_is_loop(stmt))
        return fate_in_loop(t, stmt);
    fate then = fate_in_block(t, stmt->body), otherwise = fate_in_block(t, stmt->otherwise);
    return then == IS_READ || otherwise == IS_READ ? IS_READ : then == otherwise ? then : SURVIVES;
}

static fate fate_in_stmt(tracker *t, tw_stmt *stmt) {
    fate result = fate_if_run(t, stmt);
    return result == IS_LOST && stmt->guard ? SURVIVES : result;
}

/* The block's statement `number`, which follows `stmt`, counting only the buffer's users if they are known. */
static tw_stmt *next_of(const tracker *t, tw_stmt *block, const tw_stmt *stmt, int number) {
    if (!t->users)
        return stmt ? stmt->next : block;
    const statements *users = tw_map_get(t->users, (uintptr_t)block);
    return users && number < users->count ? users->items[number] : NULL;
}

static fate fate_in_block(tracker *t, tw_stmt *block) {
    const tw_expr *lost_under = NULL; /* statements with this guard see a new value */
    tw_stmt *stmt = NULL;
    for (int number = 0; (stmt = next_of(t, block, stmt, number)); number++) {
        if (lost_under && stmt->guard && tw_same(stmt->guard, lost_under))
            continue;
        fate result = fate_if_run(t, stmt);
        if (result == IS_READ || (result == IS_LOST && !stmt->guard))
            return result;
        if (result == IS_LOST && !stmt->guard->reads_memory)
            lost_under = stmt->guard;
    }
    return SURVIVES;
}

bool tw_overwrites(tw_ir *ir, tw_stmt *stmt, const tw_buffer *buffer) {
    return fate_in_stmt(&(tracker){.ir = ir, .buffer = buffer}, stmt) == IS_LOST;
}

bool tw_reads_old_value(tw_ir *ir, tw_stmt *block, const tw_buffer *buffer) {
    return fate_in_block(&(tracker){.ir = ir, .buffer = buffer}, block) == IS_READ;
}

typedef struct place {
    tw_stmt *block, *stmt;
    const struct place *outer;
} place;

static void note_user(tw_ir *ir, tw_map *by_buffer, const tw_buffer *buffer, const place *at) {
    tw_map *users = tw_map_at(ir->context, by_buffer, (uint64_t)buffer->id, sizeof *users);
    for (; at; at = at->outer) {
        statements *known = tw_map_at(ir->context, users, (uintptr_t)at->block, sizeof *known);
        if (known->count && known->items[known->count - 1] == at->stmt)
            return;
        TW_PUSH(ir->context, *known, at->stmt);
    }
}

static void find_users(tw_ir *ir, tw_map *by_buffer, tw_stmt *block, const place *outer) {
    TW_EACH_STMT (stmt, block) {
        place at = {block, stmt, outer};
        tw_accesses accesses = tw_own_accesses(ir, stmt);
        TW_EACH (access, accesses)
            note_user(ir, by_buffer, access->region.buffer, &at);
        if (stmt->op == TW_ALLOC)
            note_user(ir, by_buffer, stmt->regions[0].buffer, &at);
        find_users(ir, by_buffer, stmt->body, &at);
        find_users(ir, by_buffer, stmt->otherwise, &at);
    }
}

bool *tw_old_values_read(tw_ir *ir, tw_stmt *block) {
    tw_map by_buffer = {0};
    find_users(ir, &by_buffer, block, NULL);
    bool *is_read = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    TW_EACH (buffer, ir->buffers) {
        tracker t = {ir, *buffer, .users = tw_map_get(&by_buffer, (uint64_t)(*buffer)->id)};
        is_read[(*buffer)->id] = t.users && fate_in_block(&t, block) == IS_READ;
    }
    return is_read;
}
