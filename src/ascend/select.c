/* Events become flags and barriers here; tasks go to the file for their kind. */
#include "ascend/select.h"

#include "analysis/access.h"
#include "ascend/flags.h"
#include "ascend/passes.h"
#include "ascend/select_950.h"
#include "base/integer.h"
#include "base/text.h"

const char *const tw_ascend_types[TW_DTYPE_COUNT] = {
    [TW_BOOL] = "bool",           [TW_I8] = "int8_t",         [TW_I16] = "int16_t",     [TW_I32] = "int32_t",
    [TW_I64] = "int64_t",         [TW_U8] = "uint8_t",        [TW_U16] = "uint16_t",    [TW_U32] = "uint32_t",
    [TW_U64] = "uint64_t",        [TW_F16] = "half",          [TW_BF16] = "bfloat16_t", [TW_F32] = "float",
    [TW_F8E4M3] = "fp8_e4m3fn_t", [TW_F8E5M2] = "fp8_e5m2_t",
};

const char *const tw_ascend_qualifiers[TW_SPACE_COUNT] = {
    [TW_GLOBAL] = "__gm__", [TW_WORKSPACE] = "__gm__", [TW_UB] = "__ubuf__", [TW_L1] = "__cbuf__",
    [TW_L0A] = "__ca__",    [TW_L0B] = "__cb__",       [TW_L0C] = "__cc__",
};

static const char *const pipes[TW_ENGINE_COUNT] = {
    [TW_CONTROL] = "PIPE_ALL",      [TW_CUBE_S] = "PIPE_S",         [TW_CUBE_MTE2] = "PIPE_MTE2",
    [TW_CUBE_MTE1] = "PIPE_MTE1",   [TW_CUBE_M] = "PIPE_M",         [TW_CUBE_FIX] = "PIPE_FIX",
    [TW_VECTOR_S] = "PIPE_S",       [TW_VECTOR_MTE2] = "PIPE_MTE2", [TW_VECTOR_V] = "PIPE_V",
    [TW_VECTOR_MTE3] = "PIPE_MTE3",
};

void tw_call_flag(tw_calls *calls, tw_op op, tw_engine from, tw_engine to, tw_expr *id) {
    tw_ir *ir = calls->ir;
    id = id->op == TW_INT ? tw_symbol(ir, TW_I32, tw_format(ir->context, "EVENT_ID%d", (int)id->integer))
                          : tw_primitive(ir, TW_I32, "event_t", 1, &id);
    TW_CALL(calls, op == TW_SIGNAL ? "asc_sync_notify" : "asc_sync_wait", tw_symbol(ir, TW_I32, pipes[from]),
            tw_symbol(ir, TW_I32, pipes[to]), id);
}

void tw_call_barrier(tw_calls *calls, const char *pipe) {
    TW_CALL(calls, "asc_sync_pipe", tw_symbol(calls->ir, TW_I32, pipe));
}

tw_expr *tw_pointer(tw_ir *ir, tw_dtype dtype, tw_buffer *buffer, tw_expr *const *indices) {
    tw_expr *address = tw_address(ir, buffer, indices);
    if (dtype == buffer->dtype)
        return address;
    const char *cast = tw_format(ir->context, "(%s %s *)", tw_ascend_qualifiers[buffer->space], tw_ascend_types[dtype]);
    return tw_primitive(ir, TW_U64, cast, 1, &address);
}

static tw_nest open_scope(tw_calls *calls, tw_stmt *stmt, tw_expr *index) {
    tw_nest scope = {calls->out, stmt, index};
    calls->out = (tw_block){0};
    return scope;
}

tw_nest tw_nest_loop(tw_calls *calls, const char *name, tw_expr *count) {
    tw_ir *ir = calls->ir;
    count = tw_simplify(ir, count);
    if (tw_bounds(count).max <= 1)
        return tw_nest_branch(calls, tw_binary(ir, TW_LT, tw_index(ir, 0), count));
    tw_stmt *loop = tw_for(ir, tw_new_var(ir, name, TW_I32), tw_index(ir, 0), count, NULL);
    tw_learn(ir, loop);
    return open_scope(calls, loop, tw_use(ir, loop->vars[0]));
}

tw_nest tw_nest_branch(tw_calls *calls, tw_expr *condition) {
    return open_scope(calls, tw_if(calls->ir, tw_simplify(calls->ir, condition), NULL, NULL), tw_index(calls->ir, 0));
}

void tw_close_nest(tw_calls *calls, tw_nest scope) {
    tw_stmt *body = calls->out.first;
    calls->out = scope.outer;
    scope.stmt->body = body;
    tw_emit(&calls->out, scope.stmt->op == TW_IF ? tw_when(calls->ir, scope.stmt->args[0], body) : scope.stmt);
}

static void select_event(tw_calls *calls, const tw_chip *chip, const tw_stmt *event) {
    tw_ir *ir = calls->ir;
    tw_expr *from = tw_symbol(ir, TW_I32, pipes[event->sync.from]), *to = tw_symbol(ir, TW_I32, pipes[event->sync.to]);
    tw_expr *id = event->args[0];
    bool signals = event->op == TW_SIGNAL;
    if (chip->engines[event->sync.from].role == chip->engines[event->sync.to].role) {
        tw_call_flag(calls, event->op, (tw_engine)event->sync.from, (tw_engine)event->sync.to, id);
    } else if (signals) {
        /* The scalar pipe may not arrive, but its work is done by the time that it issues anything. */
        if (chip->engines[event->sync.from].is_synchronous)
            from = tw_symbol(ir, TW_I32, pipes[event->sync.from == TW_VECTOR_S ? TW_VECTOR_V : TW_CUBE_MTE2]);
        TW_CALL(calls, event->sync.single ? "asc_sync_intra_arrive" : "asc_sync_block_arrive", from, id);
    } else {
        TW_CALL(calls, event->sync.single ? "asc_sync_intra_wait" : "asc_sync_block_wait", to, id);
    }
}

typedef struct {
    const tw_chip *chip;
    const tw_mode *modes;
    bool *has_units;
    int spare_flag;
    unsigned cross_ids; /* that signals use */
    unsigned meeting;   /* the scalar engines that meet all others */
    bool has_two_cores;
    const bool *is_streamed;
} selector;

static bool note_flags(tw_stmt *stmt, void *data) {
    selector *s = data;
    s->meeting |= (unsigned)(stmt->op == TW_MEET && stmt->meet.among == TW_AMONG_ALL) << stmt->engine;
    if (stmt->op == TW_SIGNAL && s->chip->engines[stmt->sync.from].role != s->chip->engines[stmt->sync.to].role)
        s->cross_ids |= (unsigned)(tw_ids_named_by(stmt) | tw_ids_named_by(stmt) >> TW_SECOND_CORE);
    if (stmt->op == TW_GEMM)
        s->has_units[stmt->regions[0].buffer->id] = stmt->arg_count > 1;
    bool is_between = stmt->op == TW_SIGNAL &&
                      (1u << stmt->sync.from | 1u << stmt->sync.to) == (1u << TW_VECTOR_V | 1u << TW_VECTOR_MTE2);
    if (is_between && s->spare_flag >= 0) {
        int64_t last = tw_larger(tw_bounds(stmt->args[0]).max, s->spare_flag - 1);
        s->spare_flag = last < s->chip->within_stream.ids - 1 ? (int)last + 1 : -1;
    }
    return true;
}

/* What a meeting needs ids between cores for. */
enum { AMONG_BLOCKS, WITHIN_GROUP, AMONG_PAIR };

static tw_expr *spare_id(tw_ir *ir, const selector *s, int purpose) {
    for (int id = s->chip->between_streams.ids - 1; id >= 0; id--)
        if (!(s->cross_ids >> id & 1) && purpose-- == 0)
            return tw_index(ir, id);
    tw_fail(ir->context, ir->here, "no flag between cores is left for this barrier\tUse fewer of the %d ids.",
            s->chip->between_streams.ids);
}

/* Where both kinds of core meet, the Cube cores do so for their groups. */
static void select_meeting(tw_calls *calls, const selector *s, const tw_stmt *meeting) {
    tw_ir *ir = calls->ir;
    bool is_cube = meeting->engine == TW_CUBE_S, is_pair = meeting->meet.among == TW_AMONG_PAIR;
    bool by_groups = meeting->meet.among == TW_AMONG_ALL && !tw_is_power_of_two(s->meeting);
    tw_expr *pipe = tw_symbol(ir, TW_I32, is_cube ? "PIPE_FIX" : "PIPE_MTE3"),
            *scalar = tw_symbol(ir, TW_I32, "PIPE_S");
    if (!is_pair) {
        tw_stmt *check = tw_new_stmt(ir, TW_ASSERT, 0, 1, 0);
        check->text = "a barrier between blocks needs a core for each of them";
        check->args[0] = tw_binary(ir, TW_LE, ir->grid[0].extent, tw_use(ir, ir->block_count));
        tw_emit(&calls->out, check);
    }
    if (by_groups)
        TW_CALL(calls, is_cube ? "asc_sync_block_wait" : "asc_sync_block_arrive", is_cube ? scalar : pipe,
                spare_id(ir, s, WITHIN_GROUP));
    if (is_cube || !by_groups) {
        tw_expr *id = spare_id(ir, s, is_pair ? AMONG_PAIR : AMONG_BLOCKS);
        TW_CALL(calls, is_pair ? "asc_sync_subblock_arrive" : "asc_sync_inter_arrive", pipe, id);
        TW_CALL(calls, is_pair ? "asc_sync_subblock_wait" : "asc_sync_inter_wait", scalar, id);
    }
    if (by_groups)
        TW_CALL(calls, is_cube ? "asc_sync_block_arrive" : "asc_sync_block_wait", is_cube ? pipe : scalar,
                spare_id(ir, s, WITHIN_GROUP));
}

/* The scalar cache does not see what transfers write. */
static tw_expr *read_past_cache(tw_ir *ir, tw_expr *expr, void *data) {
    const selector *s = data;
    if (expr->op != TW_LOAD || !tw_is_off_chip(expr->buffer) || !(s->modes[expr->buffer->id] & TW_WRITES))
        return expr;
    tw_expr *fresh = tw_primitive(ir, expr->dtype, "tw_load_fresh", TW_ARGS(tw_address(ir, expr->buffer, expr->args)));
    return tw_select(ir, tw_in_bounds(ir, expr->buffer, expr->args), fresh, tw_constant(ir, expr->dtype, 0));
}

static tw_stmt *select_stmt(tw_ir *ir, tw_stmt *stmt, void *data) {
    selector *s = data;
    tw_calls calls = {ir, s->chip, s->spare_flag, s->has_units, s->is_streamed};
    switch (stmt->op) {
    case TW_SIGNAL:
    case TW_WAIT: select_event(&calls, s->chip, stmt); break;
    case TW_LOCK:
    case TW_UNLOCK:
        TW_CALL(&calls, stmt->op == TW_LOCK ? "asc_lock" : "asc_unlock", tw_symbol(ir, TW_I32, pipes[stmt->mutex.pipe]),
                stmt->args[0], tw_symbol(ir, TW_I32, stmt->mutex.passes ? "ASC_LOCK_NON_BLOCK" : "ASC_LOCK_BLOCK"));
        break;
    case TW_MEET: select_meeting(&calls, s, stmt); break;
    case TW_BARRIER: tw_call_barrier(&calls, pipes[stmt->engine]); break;
    case TW_PARALLEL:
    case TW_GEMM:
    case TW_FILL:
    case TW_COPY:
        if (stmt->engine == TW_VECTOR_V)
            tw_select_vector(&calls, stmt);
        else if (stmt->engine == TW_CUBE_M || stmt->engine == TW_CUBE_MTE1)
            tw_select_cube(&calls, stmt);
        else if (stmt->engine == TW_CUBE_FIX && stmt->regions[0].buffer && stmt->regions[0].buffer->space == TW_UB)
            tw_hand_over_sums(&calls, stmt, s->has_two_cores,
                              tw_index(ir, s->has_units[stmt->regions[1].buffer->id] ? TW_UNIT_FLIPS : 0));
        else if (stmt->engine == TW_VECTOR_MTE3 && stmt->regions[0].buffer->space == TW_L1)
            tw_hand_over_operand(&calls, stmt);
        else
            tw_select_transfer(&calls, stmt);
        break;
    default:
        tw_rewrite_operands(ir, stmt, read_past_cache, s);
        stmt->engine = TW_CONTROL;
        return stmt;
    }
    if (!stmt->guard || !calls.out.first)
        return calls.out.first;
    /* As a guard, it can share one branch with its neighbours. */
    tw_stmt *guarded = tw_if(ir, tw_bool(ir, true), calls.out.first, NULL);
    guarded->guard = stmt->guard;
    return guarded;
}

static tw_stmt *select_steps(tw_ir *ir, tw_stmt *stmt, void *data) {
    const selector *s = data;
    if (stmt->op != TW_FOR || (stmt->engine != TW_VECTOR_MTE2 && stmt->engine != TW_VECTOR_MTE3))
        return stmt;
    tw_calls calls = {ir, s->chip, s->spare_flag, s->has_units, s->is_streamed};
    tw_stmt *guarded = tw_if(ir, tw_bool(ir, true), NULL, NULL);
    guarded->guard = stmt->guard;
    stmt->guard = NULL;
    tw_select_steps(&calls, stmt);
    guarded->body = calls.out.first;
    return guarded;
}

void tw_select_ascend_calls(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    selector s = {compilation->chip, tw_buffer_modes(ir), TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    tw_walk(ir->body, note_flags, &s);
    s.has_two_cores = tw_find_core(ir);
    s.is_streamed = tw_find_streamed(ir, s.chip, s.modes, s.has_two_cores ? TW_VECTOR_CORES : 1);
    tw_expand(ir, &ir->body, select_steps, &s);
    tw_expand_all(ir, &ir->body, select_stmt, &s);
}
