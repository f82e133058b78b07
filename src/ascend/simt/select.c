/* See passes.h. */
#include "ascend/select.h"
#include "analysis/access.h"
#include "ascend/simt/passes.h"
#include "ascend/tiles.h"
#include "base/integer.h"
#include "base/text.h"

tw_stmt *tw_share_of_loop(tw_ir *ir, tw_stmt *loop, tw_expr *thread, int64_t count) {
    int64_t size = 1;
    for (int axis = 0; axis < loop->var_count; axis++)
        size = tw_saturating_multiply(size, loop->args[axis]->integer);
    if (size > INT32_MAX - count)
        tw_fail(ir->context, loop->position, "this loop has too many iterations for one core\tGive some to the grid.");
    int64_t rounds = tw_ceil_quotient(size, count), weight = size;
    tw_var *round = tw_new_index(ir, "round", rounds);
    tw_expr *flat = tw_add(ir, tw_times(ir, tw_use(ir, round), count), thread);
    tw_block body = {0};
    for (int axis = 0; axis < loop->var_count; axis++) {
        int64_t extent = loop->args[axis]->integer;
        tw_expr *index = tw_simplify(ir, tw_modulo(ir, tw_over(ir, flat, weight /= extent), extent));
        tw_emit(&body, tw_let(ir, loop->vars[axis], tw_cast(ir, loop->vars[axis]->dtype, index)));
    }
    tw_emit(&body, loop->body);
    tw_expr *exists = size % count ? tw_below(ir, flat, size) : tw_bool(ir, true);
    tw_stmt *share = tw_for(ir, round, tw_index(ir, 0), tw_index(ir, rounds), tw_when(ir, exists, body.first));
    share->guard = loop->guard;
    return share;
}

bool tw_threads_have_atomic(const tw_stmt *atomic) {
    const tw_buffer *buffer = atomic->regions[0].buffer;
    if (tw_is_float(buffer->dtype))
        return (tw_bytes(buffer->dtype) == 2 && atomic->fold.combine < TW_EXCHANGE) || tw_bytes(buffer->dtype) == 4;
    return tw_bytes(buffer->dtype) == 4 || (tw_bytes(buffer->dtype) == 8 && buffer->space == TW_GLOBAL);
}

static tw_stmt *select_atomic(tw_ir *ir, tw_stmt *atomic) {
    static const char *const names[TW_COMBINE_COUNT] = {"add", "max", "min", "and", "or", "xor", "exch", "cas"};
    const tw_region *element = &atomic->regions[0];
    tw_buffer *buffer = element->buffer;
    tw_stmt *call = tw_new_stmt(ir, TW_CALL, 0, 1 + atomic->arg_count, atomic->var_count);
    call->text = tw_format(ir->context, "asc_atomic_%s", names[atomic->fold.combine]);
    call->args[0] = tw_address(ir, buffer, element->start);
    for (int i = 0; i < atomic->arg_count; i++)
        call->args[atomic->arg_count - i] = atomic->args[i];
    tw_expr *happens = buffer->space == TW_GLOBAL ? tw_in_bounds(ir, buffer, element->start) : tw_bool(ir, true);
    happens = atomic->guard ? tw_and(ir, atomic->guard, happens) : happens;
    if (!atomic->var_count)
        return tw_when(ir, happens, call);
    tw_buffer *old = tw_new_buffer(ir, "old", TW_LOCAL, buffer->dtype, 0, NULL);
    call->vars[0] = tw_new_var(ir, "found", buffer->dtype);
    call->next = tw_store(ir, old, NULL, tw_use(ir, call->vars[0]));
    tw_block block = {0};
    tw_emit(&block, tw_alloc(ir, old));
    tw_emit(&block, tw_store(ir, old, NULL, tw_constant(ir, buffer->dtype, 0)));
    tw_emit(&block, tw_when(ir, happens, call));
    tw_emit(&block, tw_let(ir, atomic->vars[0], tw_load(ir, old, NULL)));
    return block.first;
}

/* The threads' cache does not see what others write. */
static tw_expr *read_past_cache(tw_ir *ir, const tw_expr *load) {
    tw_dtype dtype = load->dtype, bits = tw_bytes(dtype) == 1 ? TW_U8 : dtype;
    tw_expr *value = tw_primitive(ir, bits, "asc_ldcg", TW_ARGS(tw_pointer(ir, bits, load->buffer, load->args)));
    return tw_select(ir, tw_in_bounds(ir, load->buffer, load->args),
                     (dtype == TW_BOOL ? tw_cast : tw_bitcast)(ir, dtype, value), tw_constant(ir, dtype, 0));
}

static tw_expr *select_expr(tw_ir *ir, tw_expr *expr, void *modes) {
    if (expr->op == TW_LOAD && tw_is_off_chip(expr->buffer) && ((const tw_mode *)modes)[expr->buffer->id] & TW_WRITES)
        return read_past_cache(ir, expr);
    if (expr->op < TW_EXP)
        return expr;
    const char *name = tw_format(ir->context, "%sf", expr->op == TW_ROUND ? "rint" : tw_operators[expr->op].name);
    return tw_cast(ir, expr->dtype, tw_primitive(ir, TW_F32, name, TW_ARGS(tw_cast(ir, TW_F32, expr->args[0]))));
}

static tw_stmt *select_stmt(tw_ir *ir, tw_stmt *stmt, void *modes) {
    stmt->engine = TW_CONTROL;
    tw_rewrite_operands(ir, stmt, select_expr, modes);
    return stmt->op == TW_ATOMIC    ? select_atomic(ir, stmt)
           : stmt->op == TW_BARRIER ? tw_call(ir, "asc_syncthreads", 0, NULL)
                                    : stmt;
}

static tw_stmt *select_function(tw_ir *ir, tw_stmt *function, void *modes) {
    if (!tw_has_threads(function))
        return function;
    int count = function->function.threads;
    tw_block body = {0};
    /* The remainder changes nothing, but gives the index its bounds. */
    tw_expr *index = tw_modulo(ir, tw_cast(ir, TW_I32, tw_symbol(ir, TW_U32, "threadIdx.x")), count);
    tw_expr *thread = tw_emit_index(ir, &body, "thread", index);
    tw_emit(&body, tw_share_of_loop(ir, function->body, thread, count));
    function->body = body.first;
    tw_learn_block(ir, function->body);
    tw_expand_all(ir, &function->body, select_stmt, modes);
    return function;
}

void tw_select_threads(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (compilation->chip->memories[TW_UB].thread_cache)
        tw_expand(ir, &ir->body, select_function, tw_buffer_modes(ir));
}
