/* What no sequence of the chip's instructions can do. */
#include "analysis/access.h"
#include "ascend/passes.h"

static void check_dtype(tw_ir *ir, tw_position position, tw_dtype dtype) {
    if (dtype == TW_F64 || dtype == TW_F8E4M3 || dtype == TW_F8E5M2)
        tw_fail(ir->context, position, "the Ascend A2 has no %s\tUse %s.", tw_dtypes[dtype].long_name,
                dtype == TW_F64 ? "float32" : "float16 or bfloat16");
}

static tw_expr *check_expr(tw_ir *ir, tw_expr *expr, void *stmt) {
    tw_position position = ((tw_stmt *)stmt)->position;
    check_dtype(ir, position, expr->dtype);
    for (int axis = 0; axis < 3; axis++)
        if (ir->threads[axis].var && tw_is_var(expr, ir->threads[axis].var))
            tw_fail(ir->context, position,
                    "this uses the thread index, and the Ascend A2 has no threads\tWrite it as a T.Parallel loop.");
    return expr;
}

static void check_atomic(tw_ir *ir, const tw_stmt *atomic) {
    tw_dtype dtype = atomic->regions[0].buffer->dtype;
    if (atomic->var_count)
        tw_fail(ir->context, atomic->position,
                "on the Ascend A2 an atomic on global memory cannot return the old value\tLeave its result unused.");
    if (atomic->fold.combine > TW_MINIMUM || tw_bytes(dtype) > 4 || !(tw_is_float(dtype) || tw_is_signed(dtype)))
        tw_fail(ir->context, atomic->position,
                "the Ascend A2 has no such atomic on %s\tIt has add, max and min, on floats and signed integers of up "
                "to 32 bits.",
                tw_dtypes[dtype].long_name);
}

static bool check_stmt(tw_stmt *stmt, void *data) {
    tw_ir *ir = data;
    tw_rewrite_operands(ir, stmt, check_expr, stmt);
    for (int i = 0; i < stmt->region_count; i++)
        check_dtype(ir, stmt->position, stmt->regions[i].buffer->dtype);
    if (stmt->op == TW_ATOMIC && stmt->regions[0].buffer->space == TW_GLOBAL)
        check_atomic(ir, stmt);
    return true;
}

void tw_check_for_ascend(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_walk(ir->body, check_stmt, ir);
    TW_EACH (parameter, ir->parameters) {
        tw_buffer *buffer = parameter->buffer;
        check_dtype(ir, ir->position, buffer ? buffer->dtype : parameter->var->dtype);
    }
}
