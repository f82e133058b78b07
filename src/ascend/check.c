/* What no sequence of the chip's instructions can do. */
#include "analysis/access.h"
#include "ascend/passes.h"
#include "ascend/simt/passes.h"

typedef struct {
    tw_ir *ir;
    bool is_950;
    const char *name;
    tw_position position;
} checker;

static void check_dtype(const checker *c, tw_dtype dtype) {
    if (dtype == TW_F64 || (!c->is_950 && (dtype == TW_F8E4M3 || dtype == TW_F8E5M2)))
        tw_fail(c->ir->context, c->position, "the Ascend %s has no %s\tUse %s.", c->name, tw_dtypes[dtype].long_name,
                dtype == TW_F64 ? "float32" : "float16 or bfloat16");
}

static tw_expr *check_expr(tw_ir *ir, tw_expr *expr, void *data) {
    const checker *c = data;
    check_dtype(c, expr->dtype);
    for (int axis = 0; axis < 3 && !c->is_950; axis++)
        if (ir->threads[axis].var && tw_is_var(expr, ir->threads[axis].var))
            tw_fail(ir->context, c->position,
                    "this uses the thread index, and the Ascend %s has no threads\tWrite it as a T.Parallel loop.",
                    c->name);
    return expr;
}

static void check_atomic(const checker *c, const tw_stmt *atomic) {
    tw_ir *ir = c->ir;
    tw_dtype dtype = atomic->regions[0].buffer->dtype;
    if (atomic->var_count)
        tw_fail(ir->context, atomic->position,
                "on the Ascend %s an atomic on global memory cannot return the old value\tLeave its result unused.",
                c->name);
    if (!tw_transfers_have_atomic(atomic))
        tw_fail(ir->context, atomic->position,
                "the Ascend %s has no such atomic on %s\tIt has add, max and min, on floats and signed integers of up "
                "to 32 bits.",
                c->name, tw_dtypes[dtype].long_name);
}

static bool check_stmt(tw_stmt *stmt, void *data) {
    checker *c = data;
    c->position = stmt->position;
    tw_rewrite_operands(c->ir, stmt, check_expr, c);
    for (int i = 0; i < stmt->region_count; i++)
        check_dtype(c, stmt->regions[i].buffer->dtype);
    if (stmt->op == TW_ATOMIC && stmt->regions[0].buffer->space == TW_GLOBAL && !c->is_950)
        check_atomic(c, stmt);
    return true;
}

void tw_check_for_ascend(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool is_950 = compilation->chip->architecture == TW_ARCH_3510;
    checker c = {ir, is_950, is_950 ? "950" : "A2"};
    tw_walk(ir->body, check_stmt, &c);
    c.position = ir->position;
    TW_EACH (parameter, ir->parameters) {
        tw_buffer *buffer = parameter->buffer;
        check_dtype(&c, buffer ? buffer->dtype : parameter->var->dtype);
    }
}
