/* What no sequence of the chip's instructions can do. */
#include "analysis/access.h"
#include "ascend/passes.h"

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

static bool check_stmt(tw_stmt *stmt, void *data) {
    checker *c = data;
    c->position = stmt->position;
    tw_rewrite_operands(c->ir, stmt, check_expr, c);
    for (int i = 0; i < stmt->region_count; i++)
        check_dtype(c, stmt->regions[i].buffer->dtype);
    return true;
}

void tw_check_for_ascend(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    bool is_950 = compilation->chip->architecture == TW_ARCH_3510;
    checker c = {ir, is_950, is_950 ? "950" : "A2"};
    tw_walk(ir->body, check_stmt, &c);
    c.position = ir->position;
    const tw_steering *steering = &compilation->options.steering;
    int most = compilation->chip->memories[TW_WORKSPACE].max_versions;
    if (steering->workspace_versions < 0 || steering->workspace_versions > most)
        tw_fail(ir->context, c.position, "the workspace cannot have %d versions\tAsk for 1 to %d.",
                steering->workspace_versions, most);
    if (steering->vector_pieces < 0 || steering->cube_pieces < 0)
        tw_fail(ir->context, c.position, "work cannot be cut into a negative number of pieces");
    TW_EACH (parameter, ir->parameters) {
        tw_buffer *buffer = parameter->buffer;
        check_dtype(&c, buffer ? buffer->dtype : parameter->var->dtype);
    }
}
