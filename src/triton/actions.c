/* The table of actions, and those that concern the kernel as a whole. */
#include "triton/triton.h"

#include "ir/text.h"
#include "tilewright_triton.h"

#include <string.h>

enum { MOST_THREADS = 1024, MOST_STAGES = 64 };

void tw_add_parameter(tw_triton *t, tw_parameter parameter, tw_origin origin) {
    TW_PUSH(t->ir->context, t->ir->parameters, parameter);
    TW_PUSH(t->ir->context, t->origins, origin);
}

static int argument_number(tw_triton *t, tw_operand operand) {
    return (int)tw_number_of(t->builder, operand, 0, INT32_MAX, "an argument's number");
}

static tw_operand scalar(tw_triton *t, const tw_operand *in) {
    tw_builder *builder = t->builder;
    tw_var *var = tw_new_var(t->ir, tw_text_of(builder, in[0], "a name"), tw_dtype_of(builder, in[1]));
    tw_parameter parameter = {.var = var,
                              .multiple = (int)tw_number_of(builder, in[3], 1, INT32_MAX, "a divisor"),
                              .is_natural = tw_flag_of(builder, in[4], "a sign")};
    /* A launch does not count zero as a multiple. */
    parameter.is_positive = parameter.is_natural && parameter.multiple > 1;
    var->multiple = parameter.multiple;
    var->min = parameter.is_natural ? 0 : var->min;
    tw_add_parameter(t, parameter, (tw_origin){argument_number(t, in[2]), "value"});
    return tw_give_array(t, tw_scalar_array(tw_use(t->ir, var)));
}

static tw_expr *launch_index(tw_triton *t, tw_operand operand, const char *what) {
    tw_array given = tw_integers_of(t, operand, what);
    tw_expr *value = given.shape.rank ? NULL : tw_outside(t, given.element, &t->kernel);
    if (!value)
        TW_OBJECT(t, "%s must be a scalar that is known at the launch", what);
    return value;
}

static tw_operand pointer(tw_triton *t, const tw_operand *in) {
    tw_allocation *memory = TW_NEW(t->ir->context, tw_allocation);
    *memory = (tw_allocation){.name = tw_format(t->ir->context, "%s", tw_text_of(t->builder, in[0], "a name")),
                              .argument = argument_number(t, in[2]),
                              .dtype = tw_dtype_of(t->builder, in[1]),
                              .index = tw_flag_of(t->builder, in[3], "a width") ? TW_I64 : TW_I32,
                              .size = launch_index(t, in[4], "a size"),
                              .original = memory};
    TW_PUSH(t->ir->context, t->memories, memory);
    t->is_wide |= memory->index == TW_I64;
    tw_expr *offset = tw_cast(t->ir, memory->index, launch_index(t, in[5], "an offset"));
    return tw_give_array(t, (tw_array){.element = offset, .memory = memory});
}

static tw_operand grid(tw_triton *t, const tw_operand *in) {
    static const char *const names[] = {"program_x", "program_y", "program_z"};
    tw_ir *ir = t->ir;
    tw_array ids[3];
    ir->position = ir->here;
    for (int axis = 0, used = 0; axis < 3; axis++) {
        tw_expr *extent = launch_index(t, in[axis], "an extent of the grid");
        ids[axis] = tw_scalar_array(tw_index(ir, 0));
        if (axis && tw_is_constant(extent, 1))
            continue;
        tw_var *id = tw_new_var(ir, names[axis], TW_I32);
        id->min = 0;
        tw_file_node(t, &t->of_var, id->id, &t->kernel);
        ir->grid[used++] = (tw_axis){id, extent};
        ids[axis].element = tw_use(ir, id);
    }
    return tw_give_arrays(t, 3, ids);
}

static tw_operand prefer(tw_triton *t, const tw_operand *in) {
    t->product_stages = (int)tw_number_of(t->builder, in[0], 0, MOST_STAGES, "`num_stages`");
    t->other_stages = (int)tw_number_of(t->builder, in[1], 0, MOST_STAGES, "`num_stages`");
    t->finds_regions = tw_flag_of(t->builder, in[2], "whether to look for regions");
    t->turns_tails = tw_flag_of(t->builder, in[3], "whether to turn short rows");
    return TW_NOTHING;
}

static tw_operand finish(tw_triton *t, const tw_operand *in) {
    tw_builder *builder = t->builder;
    tw_ir *ir = t->ir;
    if (t->block != &t->kernel || !ir->grid[0].var || ir->threads[0].var)
        TW_OBJECT(t, "a kernel is finished once, when it has a grid and no block is open");
    ir->name = tw_format(ir->context, "%s", tw_text_of(builder, in[0], "a name"));
    int64_t threads = tw_number_of(builder, in[1], 1, MOST_THREADS, "the number of threads");
    ir->threads[0] = (tw_axis){tw_new_var(ir, "thread", TW_I32), tw_index(ir, threads)};
    tw_plan_storage(t);
    tw_lower_nodes(t);

    tw_operand *origins = TW_NEW_ARRAY(ir->context, tw_operand, t->origins.count);
    for (int i = 0; i < t->origins.count; i++) {
        const tw_parameter *parameter = &ir->parameters.items[i];
        tw_dtype dtype = parameter->buffer ? parameter->buffer->dtype : parameter->var->dtype;
        tw_operand parts[] = {{.kind = TW_OPERAND_INTEGER, .integer = t->origins.items[i].argument},
                              tw_give_text(t->origins.items[i].how),
                              tw_give_text(tw_dtypes[dtype].long_name)};
        origins[i] = tw_give_list(builder, TW_COUNT(parts), parts);
    }
    tw_operand parts[] = {tw_give_text(tw_print_ir(ir, true)), tw_give_list(builder, t->origins.count, origins)};
    return tw_give_list(builder, TW_COUNT(parts), parts);
}

static const struct {
    const char *name;
    tw_triton_action *perform;
    int count;
} actions[] = {
    {"binary", tw_triton_binary, 3},
    {"name", tw_triton_name, 2},
    {"scalar", scalar, 5},
    {"pointer", pointer, 6},
    {"grid", grid, 3},
    {"prefer", prefer, 4},
    {"finish", finish, 2},
    {"full", tw_triton_full, 3},
    {"arange", tw_triton_arange, 2},
    {"unary", tw_triton_unary, 2},
    {"select", tw_triton_select, 3},
    {"cast", tw_triton_cast, 4},
    {"broadcast", tw_triton_broadcast, 2},
    {"reshape", tw_triton_reshape, 2},
    {"permute", tw_triton_permute, 2},
    {"take", tw_triton_take, 2},
    {"insert", tw_triton_insert, 4},
    {"dot", tw_triton_dot, 4},
    {"reduce", tw_triton_reduce, 3},
    {"scan", tw_triton_scan, 4},
    {"load", tw_triton_load, 3},
    {"store", tw_triton_store, 3},
    {"atomic", tw_triton_atomic, 6},
    {"assert", tw_triton_assert, 2},
    {"print", tw_triton_print, 2},
    {"meet", tw_triton_meet, 1},
    {"if", tw_triton_if, 1},
    {"else", tw_triton_else, 0},
    {"merge", tw_triton_merge, 2},
    {"for", tw_triton_for, 6},
    {"while", tw_triton_while, 0},
    {"enter", tw_triton_enter, 1},
    {"again", tw_triton_again, 1},
    {"leave", tw_triton_leave, 1},
};

static tw_triton *start(tw_builder *builder) {
    tw_triton *t = TW_NEW(&builder->context, tw_triton);
    *t = (tw_triton){.builder = builder, .ir = builder->ir, .kernel.kind = TW_NODE_BLOCK, .block = &t->kernel};
    for (int axis = 0; axis < TW_MAX_RANK; axis++) {
        t->axes[axis] = tw_new_var(t->ir, tw_format(&builder->context, "axis%d", axis), TW_I32);
        t->axes[axis]->min = 0;
    }
    return t;
}

typedef struct {
    tw_builder *builder;
    const char *action;
    tw_position position;
    const tw_operand *operands;
    int count;
    tw_operand *result;
} request;

static void perform(void *data) {
    const request *asked = data;
    tw_builder *builder = asked->builder;
    tw_move_to_line(builder, asked->position);
    builder->triton = builder->triton ? builder->triton : start(builder);
    for (int i = 0; i < TW_COUNT(actions); i++)
        if (asked->count == actions[i].count && strcmp(asked->action, actions[i].name) == 0) {
            *asked->result = actions[i].perform(builder->triton, asked->operands);
            return;
        }
    TW_REFUSE(builder, "no action `%s` takes %d operands", asked->action, asked->count);
}

bool tw_build_triton(tw_builder *builder, const char *action, const char *file, int line, const tw_operand *operands,
                     int count, tw_operand *result, tw_diagnostic *error) {
    request asked = {builder, action, {file ? file : "", line}, operands, count, result};
    if (tw_try(&builder->context, perform, &asked))
        return true;
    *error = builder->context.error;
    return false;
}
