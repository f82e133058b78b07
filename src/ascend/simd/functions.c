/* Forming functions, and coding them. Between two functions the chip needs no barrier; inside one, a barrier parts any
 * two loops that meet in UB. */
#include "analysis/dependence.h"
#include "ascend/simd/coder.h"
#include "ascend/simd/passes.h"
#include "ascend/vector.h"
#include "base/integer.h"

#include <string.h>

enum { MOST_TRIPS = 65535, LOOP_HALF_CYCLES = 40, CALL_CYCLES = 35, MOST_HELD = 256 };

static bool has_atomic_on_ub(tw_ir *ir, tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses)
        if (access->mode == TW_UPDATES && access->region.buffer->space == TW_UB)
            return true;
    return false;
}

/* Sets a bit of `at_ends` for the depth of each block around that needs a barrier at its end. */
static tw_stmt *code_block(tw_coder *c, const tw_scope *scope, tw_stmt *block, unsigned *at_ends) {
    tw_ir *ir = c->ir;
    TW_LIST(tw_stmt *) nodes = {0};
    TW_EACH_STMT (stmt, block)
        TW_PUSH(ir->context, nodes, stmt);
    /* The latest node that each must follow. A trial needs no barriers. */
    int *follows = TW_NEW_ARRAY(ir->context, int, nodes.count + 1), ordered = 0;
    tw_dependences dependences = scope ? tw_find_dependences(ir, scope, nodes.items, nodes.count) : (tw_dependences){0};
    TW_EACH (d, dependences) {
        if (d->buffer->space == TW_UB && d->distance)
            *at_ends |= 1u << d->depth;
        else if (d->buffer->space == TW_UB && d->from >= follows[d->to])
            follows[d->to] = d->from + 1;
    }
    tw_block all = {0};
    for (int i = 0; i < nodes.count && !c->reason; i++) {
        tw_block out = {0};
        tw_stmt *stmt = nodes.items[i];
        ir->here = stmt->position;
        if (follows[i] > ordered) {
            tw_emit(&out, tw_memory_barrier(ir));
            ordered = i;
        }
        if (stmt->op == TW_FOR) {
            tw_scope inner = scope ? tw_inner_scope(scope, stmt) : (tw_scope){0};
            if (!tw_is_constant(stmt->args[0], 0) || tw_bounds(stmt->args[1]).min < 0 ||
                tw_bounds(stmt->args[1]).max > MOST_TRIPS || !tw_is_scalar(c, stmt->args[1]) ||
                stmt->vars[0]->dtype != TW_I32)
                tw_refuse(c, "the Vector unit has no such loop");
            tw_holdings carried = tw_enter_loop(c, stmt, &out);
            tw_block body = {0};
            tw_emit(&body, code_block(c, scope ? &inner : NULL, stmt->body, at_ends));
            tw_leave_loop(c, stmt, carried, &body);
            tw_emit(&out, tw_for(ir, stmt->vars[0], stmt->args[0], tw_passed_scalar(c, stmt->args[1]), body.first));
        } else if (stmt->op == TW_LET) {
            if (!tw_is_scalar(c, stmt->args[0]) || stmt->args[0]->reads_memory)
                tw_refuse(c, "the Vector unit has no such scalar");
            else
                tw_emit(&out, tw_let(ir, stmt->vars[0], tw_passed_scalar(c, stmt->args[0])));
        } else if (stmt->op == TW_PARALLEL) {
            tw_emit(&out, tw_code_loop(c, stmt));
            /* The analysis takes two atomics to commute. */
            follows[i + 1] = has_atomic_on_ub(ir, stmt) ? i + 1 : follows[i + 1];
        }
        if (block == c->function->body)
            tw_emit(&all, tw_take_level(c, TW_IN_FUNCTION));
        tw_emit(&all, out.first);
    }
    if (scope && scope->owner && (follows[nodes.count] || *at_ends >> scope->depth & 1)) {
        tw_emit(&all, tw_memory_barrier(ir));
        *at_ends &= ~(1u << scope->depth);
    }
    return all.first;
}

static tw_stmt *new_function(tw_ir *ir, tw_stmt *body) {
    tw_stmt *function = tw_on(TW_VECTOR_V, tw_new_stmt(ir, TW_FUNCTION, 0, 0, 0));
    function->body = body;
    return function;
}

/* The code for a copy of a block, without its barriers. */
static tw_stmt *try_coding(tw_coder *c, tw_stmt *copy) {
    tw_position here = c->ir->here;
    c->function = new_function(c->ir, copy);
    tw_learn_block(c->ir, copy);
    tw_stmt *code = code_block(c, NULL, copy, NULL);
    c->ir->here = here;
    return code;
}

bool tw_suits_registers(tw_ir *ir, tw_stmt *stmt, const char **reason) {
    tw_coder c = {ir, .depth = TW_IN_BLOCK};
    try_coding(&c, tw_clone_stmt(ir, stmt));
    *reason = c.reason;
    return !c.reason;
}

/* In half cycles. Two instructions start in a cycle, and those of the slow unit take four. */
static int64_t estimate(const tw_stmt *block) {
    static const char *const slow[] = {"asc_exp", "asc_ln", "asc_sqrt", "asc_div", "asc_gather", "asc_scatter"};
    int64_t ports[4] = {0}, inner = 0;
    for (const tw_stmt *stmt = block; stmt; stmt = stmt->next) {
        if (stmt->op == TW_FOR)
            inner += LOOP_HALF_CYCLES + tw_smaller(tw_bounds(stmt->args[1]).max * estimate(stmt->body), INT32_MAX);
        if (stmt->op != TW_CALL)
            continue;
        bool stores = strstr(stmt->text, "store");
        ports[stores ? 2 : strstr(stmt->text, "load") != NULL] += 1 + stores;
        for (int i = 0; i < TW_COUNT(slow); i++)
            ports[3] += strncmp(stmt->text, slow[i], strlen(slow[i])) ? 0 : 8;
    }
    return inner + tw_larger(tw_larger(ports[0], ports[1]), tw_larger(ports[2], ports[3]));
}

static tw_stmt *code_function(tw_ir *ir, tw_stmt *function) {
    tw_coder c = {ir, function, .depth = TW_IN_BLOCK};
    tw_scope top = tw_scope_of(ir, function->body);
    function->body = code_block(&c, &top, function->body, &(unsigned){0});
    if (c.spilled.count)
        tw_refuse(&c, "a fragment needs memory");
    if (c.reason)
        tw_fail_as(ir->context, TW_ERROR_INTERNAL, function->position, "this was to run in registers, but %s",
                   c.reason);
    function->engine = TW_CONTROL;
    tw_expr *guard = function->guard;
    function->guard = NULL;
    tw_emit(&c.ahead, function);
    tw_stmt *call = tw_if(ir, tw_bool(ir, true), c.ahead.first, NULL);
    call->guard = guard;
    return call;
}

tw_stmt *tw_as_function(tw_ir *ir, tw_stmt *clear) {
    tw_region *element = &clear->body->regions[0];
    if (tw_bytes(element->buffer->dtype) > TW_WIDEST_SLOT) {
        int lanes = tw_lane_axis(element->buffer), last = clear->var_count - 1;
        tw_buffer *words = tw_new_buffer(ir, element->buffer->name, TW_UB, TW_U32, 0, NULL);
        int id = words->id;
        *words = *element->buffer;
        words->id = id;
        words->dtype = TW_U32;
        words->shape[lanes] = tw_times(ir, words->shape[lanes], 2);
        tw_lay_out_rows(ir, words);
        element->buffer = words;
        element->start[lanes] = tw_sub(ir, tw_times(ir, element->start[lanes], 2), tw_use(ir, clear->vars[last]));
        clear->args[last] = tw_times(ir, clear->args[last], 2);
        clear->body->args[0] = tw_integer(ir, TW_U32, 0);
    }
    return code_function(ir, new_function(ir, clear));
}

static tw_stmt *select_function(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    return stmt->op == TW_FUNCTION && !stmt->function.threads ? code_function(ir, stmt) : stmt;
}

void tw_select_registers(tw_compilation *compilation) {
    tw_expand(compilation->ir, &compilation->ir->body, select_function, NULL);
}

/* ---- Forming ---- */

static bool is_pure(const tw_stmt *stmt) {
    return stmt->engine == TW_CONTROL && ((stmt->op == TW_ALLOC && stmt->regions[0].buffer->space == TW_UB) ||
                                          (stmt->op == TW_LET && !stmt->args[0]->reads_memory));
}

static bool is_work(const tw_stmt *stmt) { return stmt->engine == TW_VECTOR_V && stmt->op != TW_FUNCTION; }

/* A loop that holds only such work becomes such work. Allocations of tiles leave it. */
static tw_stmt *absorb_loop(tw_ir *ir, tw_stmt *loop, void *unused) {
    (void)unused;
    bool has_work = false;
    if (loop->op != TW_FOR || loop->engine != TW_CONTROL || loop->loop.independent)
        return loop;
    TW_EACH_STMT (stmt, loop->body) {
        if (!is_work(stmt) && !is_pure(stmt))
            return loop;
        has_work |= is_work(stmt);
    }
    if (!has_work || !tw_suits_registers(ir, loop, &(const char *){NULL}))
        return loop;
    tw_block out = {0}, body = {0};
    for (tw_stmt *stmt = loop->body, *next; stmt; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        stmt->engine = TW_CONTROL;
        tw_emit(stmt->op == TW_ALLOC ? &out : &body, stmt);
    }
    loop->body = body.first;
    tw_emit(&out, tw_on(TW_VECTOR_V, loop));
    return out.first;
}

static bool is_short(const tw_stmt *work) {
    return work->op == TW_PARALLEL && work->var_count == 1 && work->args[0]->integer <= TW_REPEAT_BYTES;
}

/* A function starts when all its operands are there, and others get its results when it ends. So it stops before work
 * that waits for one more tile from another engine, or that a tile for another engine would have to wait for. */
static bool holds_up_others(tw_ir *ir, tw_stmt *run, tw_stmt *next, const bool *is_shared) {
    tw_accesses earlier = tw_block_accesses(ir, run), later = tw_accesses_of(ir, next);
    bool has_shared = false;
    TW_EACH (access, earlier) {
        const tw_buffer *tile = access->region.buffer;
        has_shared |= is_shared[tile->id];
        if (is_shared[tile->id] && access->mode & TW_WRITES && !tw_mode_of(ir, next, tile) && !is_short(next))
            return true;
    }
    TW_EACH (access, later) {
        bool is_new = has_shared && is_shared[access->region.buffer->id] && access->mode & TW_READS;
        TW_EACH (known, earlier)
            is_new &= known->region.buffer != access->region.buffer;
        if (is_new)
            return true;
    }
    return false;
}

/* Makes a fragment of each small tile of the function's own that registers can hold, and estimates its cycles. */
static void settle(tw_ir *ir, tw_stmt *function, const int *uses) {
    const int *own = tw_count_accesses(ir, function->body);
    tw_accesses accesses = tw_accesses_of(ir, function);
    TW_EACH (access, accesses) {
        tw_buffer *tile = access->region.buffer;
        if (tile->space == TW_UB && own[tile->id] == uses[tile->id] && tw_element_count(tile) <= MOST_HELD)
            tile->space = TW_FRAGMENT;
    }
    for (bool is_settled = false; !is_settled;) {
        tw_coder c = {ir, .depth = TW_IN_BLOCK};
        int64_t cycles = estimate(try_coding(&c, tw_clone_block(ir, function->body))) / 2;
        function->function.cycles = CALL_CYCLES + (int)tw_smaller(cycles, INT32_MAX / 2);
        TW_EACH (tile, c.spilled)
            (*tile)->space = TW_UB;
        is_settled = !c.spilled.count;
    }
}

static void form_in(tw_ir *ir, tw_stmt **link, const bool *is_shared, const int *uses) {
    while (*link) {
        tw_stmt *first = *link;
        if (!is_work(first)) {
            if (!tw_is_task(first)) {
                form_in(ir, &first->body, is_shared, uses);
                form_in(ir, &first->otherwise, is_shared, uses);
            }
            link = &first->next;
            continue;
        }
        tw_block ahead = {0}, body = {0};
        tw_stmt *stmt = first;
        while (stmt && (is_pure(stmt) || (is_work(stmt) && !holds_up_others(ir, body.first, stmt, is_shared)))) {
            tw_stmt *next = stmt->next;
            stmt->next = NULL;
            tw_emit(is_pure(stmt) ? &ahead : &body, stmt);
            stmt->engine = TW_CONTROL;
            stmt = next;
        }
        ir->here = first->position;
        tw_emit(&ahead, new_function(ir, body.first));
        settle(ir, ahead.last, uses);
        *link = ahead.first;
        link = &ahead.last->next;
        *link = stmt;
    }
}

void tw_form_functions(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (!compilation->chip->has_vector_registers)
        return;
    tw_expand(ir, &ir->body, absorb_loop, NULL);
    bool *is_shared = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses)
        is_shared[access->region.buffer->id] |= access->engine != TW_VECTOR_V;
    form_in(ir, &ir->body, is_shared, tw_count_accesses(ir, ir->body));
}
