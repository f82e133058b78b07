/* The table of actions, and those that concern the function as a whole. A function may hold several kernels, which
 * run one after another and share its parameters. */
#include "capture/builder.h"

#include "ir/text.h"

#include <stdlib.h>
#include <string.h>

static tw_operand scalar_parameter(tw_builder *builder, const tw_operand *in) {
    const char *name = tw_format(&builder->context, "%s", tw_text_of(builder, in[0], "a name"));
    tw_var *var = tw_new_var(builder->ir, name, tw_dtype_of(builder, in[1]));
    if (tw_flag_of(builder, in[2], "is_size")) {
        if (var->dtype != TW_I32 && var->dtype != TW_I64)
            TW_REFUSE(builder, "the size `%s` is a %s\tMake it an int32 or an int64.", name,
                      tw_dtypes[var->dtype].long_name);
        var->min = 0;
        TW_PUSH(&builder->context, builder->sizes, var);
    }
    tw_operand result = tw_give_value(builder, tw_use(builder->ir, var), NULL);
    tw_value *value = tw_look_up(builder, result);
    while (value->scope->parent)
        value->scope = value->scope->parent;
    return result;
}

static tw_operand finish(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    if (builder->scope->parent)
        TW_REFUSE(builder, "a block is still open");
    if (!builder->kernels.count)
        TW_REFUSE(builder, "this function launches no kernel\tPut its body in `with T.Kernel(...):`.");
    const char *name = tw_text_of(builder, in[0], "a name");
    const tw_operand *parameters = tw_items_of(builder, in[1], 0, INT32_MAX, "the parameters");
    ir->parameters.count = 0;
    for (int i = 0; i < in[1].count; i++) {
        const tw_value *value = tw_look_up(builder, parameters[i]);
        if (value->tile)
            TW_PUSH(ir->context, ir->parameters, (tw_parameter){.buffer = value->tile->view->buffer});
        else if (value->scalar->op == TW_VAR)
            TW_PUSH(ir->context, ir->parameters, (tw_parameter){.var = value->scalar->var});
        else
            TW_REFUSE(builder, "an expression cannot be a parameter");
    }
    TW_EACH (size, builder->sizes) {
        bool is_given = false;
        TW_EACH (parameter, ir->parameters)
            is_given |= parameter->var == *size;
        if (!is_given)
            TW_PUSH(ir->context, ir->parameters, (tw_parameter){.var = *size, .is_size = true});
    }
    for (int dtype = 0; dtype < TW_DTYPE_COUNT; dtype++)
        if (builder->memories[dtype])
            TW_PUSH(ir->context, ir->parameters, (tw_parameter){.buffer = builder->memories[dtype]});

    tw_operand *texts = TW_NEW_ARRAY(ir->context, tw_operand, builder->kernels.count);
    for (int i = 0; i < builder->kernels.count; i++) {
        tw_ir kernel = builder->kernels.items[i];
        kernel.name = i ? tw_format(ir->context, "%s_%d", name, i) : name;
        kernel.parameters = ir->parameters;
        kernel.vars = ir->vars;
        kernel.buffers = ir->buffers;
        tw_grow_fragments(&kernel);
        texts[i] = tw_give_text(tw_print_ir(&kernel, true));
    }
    return tw_give_list(builder, builder->kernels.count, texts);
}

static tw_operand effects(tw_builder *builder, const tw_operand *in) {
    (void)in;
    return (tw_operand){.kind = TW_OPERAND_INTEGER, .integer = builder->effects};
}

typedef enum { ANYWHERE, IN_KERNEL, BY_ALL_THREADS, ON_NPU } site;

static const struct {
    const char *name;
    tw_performer *perform;
    int count;
    site site;
} actions[TW_BUILD_ACTION_COUNT] = {
    [TW_BUILD_TENSOR] = {"tensor", tw_build_tensor, 4},
    [TW_BUILD_SCALAR] = {"scalar", scalar_parameter, 3},
    [TW_BUILD_FINISH] = {"finish", finish, 2},
    [TW_BUILD_UNARY] = {"unary", tw_build_unary, 2},
    [TW_BUILD_BINARY] = {"binary", tw_build_binary, 3},
    [TW_BUILD_SELECT] = {"select", tw_build_select, 3},
    [TW_BUILD_CAST] = {"cast", tw_build_cast, 2},
    [TW_BUILD_BITCAST] = {"bitcast", tw_build_bitcast, 2},
    [TW_BUILD_EXTREME] = {"extreme", tw_build_extreme, 2},
    [TW_BUILD_NAME] = {"name", tw_build_name, 2},
    [TW_BUILD_DTYPE] = {"dtype", tw_build_dtype, 1},
    [TW_BUILD_SHAPE] = {"shape", tw_build_shape, 1},
    [TW_BUILD_STRIDES] = {"strides", tw_build_strides, 1},
    [TW_BUILD_SHOW] = {"show", tw_build_show, 1},
    [TW_BUILD_ALLOCATE] = {"allocate", tw_build_allocate, 3, IN_KERNEL},
    [TW_BUILD_VIEW] = {"view", tw_build_view, 5},
    [TW_BUILD_INDEX] = {"index", tw_build_index, 2, IN_KERNEL},
    [TW_BUILD_STORE] = {"store", tw_build_store, 2, IN_KERNEL},
    [TW_BUILD_ATOMIC] = {"atomic", tw_build_atomic, 6, IN_KERNEL},
    [TW_BUILD_OUTSIDE] = {"outside", tw_build_outside, 2, IN_KERNEL},
    [TW_BUILD_COPY] = {"copy", tw_build_copy, 4, IN_KERNEL},
    [TW_BUILD_TRANSPOSE] = {"transpose", tw_build_transpose, 2, BY_ALL_THREADS},
    [TW_BUILD_FILL] = {"fill", tw_build_fill, 2, IN_KERNEL},
    [TW_BUILD_GEMM] = {"gemm", tw_build_gemm, 8, BY_ALL_THREADS},
    [TW_BUILD_REDUCE] = {"reduce", tw_build_reduce, 7, IN_KERNEL},
    [TW_BUILD_SCAN] = {"scan", tw_build_scan, 5, BY_ALL_THREADS},
    [TW_BUILD_KERNEL] = {"kernel", tw_build_kernel, 3},
    [TW_BUILD_FOR] = {"for", tw_build_for, 5, IN_KERNEL},
    [TW_BUILD_PARALLEL] = {"parallel", tw_build_parallel, 3, IN_KERNEL},
    [TW_BUILD_WHILE] = {"while", tw_build_while, 0, IN_KERNEL},
    [TW_BUILD_IF] = {"if", tw_build_if, 1, IN_KERNEL},
    [TW_BUILD_TEST] = {"test", tw_build_test, 1, IN_KERNEL},
    [TW_BUILD_ELSE] = {"else", tw_build_else, 0, IN_KERNEL},
    [TW_BUILD_END] = {"end", tw_build_end, 0, IN_KERNEL},
    [TW_BUILD_BREAK] = {"break", tw_build_break, 0, IN_KERNEL},
    [TW_BUILD_CONTINUE] = {"continue", tw_build_continue, 0, IN_KERNEL},
    [TW_BUILD_ASSERT] = {"assert", tw_build_assert, 2},
    [TW_BUILD_BARRIER] = {"barrier", tw_build_barrier, 3, BY_ALL_THREADS},
    [TW_BUILD_NEW_BARRIERS] = {"new_barriers", tw_build_new_barriers, 1, BY_ALL_THREADS},
    [TW_BUILD_EVENT] = {"mbarrier", tw_build_event, 2, BY_ALL_THREADS},
    [TW_BUILD_SOURCE] = {"source", tw_build_source, 1},
    [TW_BUILD_EXTERN] = {"extern", tw_build_extern, 3, IN_KERNEL},
    [TW_BUILD_MMA] = {"mma", tw_build_mma, 4, BY_ALL_THREADS},
    [TW_BUILD_SHUFFLE] = {"shuffle", tw_build_shuffle, 3, BY_ALL_THREADS},
    [TW_BUILD_RUN] = {"run", tw_build_run, 2, IN_KERNEL},
    [TW_BUILD_POINTEE] = {"pointee", tw_build_pointee, 4, IN_KERNEL},
    [TW_BUILD_PRINT] = {"print", tw_build_print, 2, IN_KERNEL},
    [TW_BUILD_EFFECTS] = {"effects", effects, 0},
    [TW_BUILD_REDUCER] = {"reducer", tw_build_reducer, 2, IN_KERNEL},
    [TW_BUILD_RESET] = {"reset", tw_build_reset, 1, BY_ALL_THREADS},
    [TW_BUILD_CONTRIBUTE] = {"contribute", tw_build_contribute, 2, IN_KERNEL},
    [TW_BUILD_COORDINATE] = {"coordinate", tw_build_coordinate, 1},
    [TW_BUILD_LAY_OUT] = {"lay_out", tw_build_lay_out, 2, IN_KERNEL},
    [TW_BUILD_BLOCK_ORDER] = {"block_order", tw_build_block_order, 2, IN_KERNEL},
    [TW_BUILD_MOVE] = {"move", tw_build_move, 6, ON_NPU},
    [TW_BUILD_STORE_MODE] = {"store_mode", tw_build_store_mode, 1, ON_NPU},
    [TW_BUILD_WITHIN] = {"within", tw_build_within, 2, ON_NPU},
    [TW_BUILD_THREADS] = {"threads", tw_build_threads, 1, ON_NPU},
    [TW_BUILD_LOCATE] = {"locate", tw_build_locate, 1, ON_NPU},
    [TW_BUILD_FLAT] = {"flat", tw_build_flat, 2, ON_NPU},
    [TW_BUILD_EACH] = {"each", tw_build_each, 4, ON_NPU},
    [TW_BUILD_OVERLAPS] = {"overlaps", tw_build_overlaps, 2, ON_NPU},
    [TW_BUILD_UNPACK] = {"unpack", tw_build_unpack, 2, ON_NPU},
    [TW_BUILD_PACK] = {"pack", tw_build_pack, 2, ON_NPU},
    [TW_BUILD_SCOPE] = {"scope", tw_build_scope, 1, ON_NPU},
    [TW_BUILD_FLAG] = {"flag", tw_build_flag, 5, ON_NPU},
    [TW_BUILD_MUTEX] = {"mutex", tw_build_mutex, 4, ON_NPU},
    [TW_BUILD_MEET] = {"meet", tw_build_meet, 2, IN_KERNEL},
    [TW_BUILD_HF32_MODE] = {"hf32_mode", tw_build_hf32_mode, 1, ON_NPU},
    [TW_BUILD_ADVISE] = {"advise", tw_build_advise, 2, ON_NPU},
    [TW_BUILD_VERSIONS] = {"versions", tw_build_versions, 2, ON_NPU},
    [TW_BUILD_PIN] = {"pin", tw_build_pin, 2, ON_NPU},
    [TW_BUILD_SITE] = {"site", tw_build_site, 1, ON_NPU},
    [TW_BUILD_CONFLICT] = {"conflict", tw_build_conflict, 6, ON_NPU},
    [TW_BUILD_DRAIN] = {"drain", tw_build_drain, 1, ON_NPU},
};

const char *tw_action_name(tw_action action) {
    return (unsigned)action < TW_BUILD_ACTION_COUNT ? actions[action].name : NULL;
}

static void start(void *data) {
    tw_builder *builder = data;
    builder->ir = tw_new_ir(&builder->context, "");
    builder->scope = TW_NEW(&builder->context, tw_scope);
    builder->scope->tail = &builder->preamble;
}

tw_builder *tw_builder_create(void) {
    tw_builder *builder = calloc(1, sizeof *builder);
    if (builder && !tw_try(&builder->context, start, builder)) {
        tw_builder_destroy(builder);
        return NULL;
    }
    return builder;
}

void tw_builder_destroy(tw_builder *builder) {
    if (builder)
        tw_context_free(&builder->context);
    free(builder);
}

enum { MOST_STEPS = 250000 };

void tw_move_to_line(tw_builder *builder, tw_position position) {
    tw_position *here = &builder->ir->here;
    here->line = position.line;
    if (++builder->steps > MOST_STEPS)
        TW_REFUSE(builder, "the kernel has more than %d operations\tUse a run-time loop in place of an unrolled one.",
                  MOST_STEPS);
    if (!here->file || strcmp(here->file, position.file) != 0)
        here->file = tw_format(&builder->context, "%s", position.file);
}

typedef struct {
    tw_builder *builder;
    tw_action action;
    tw_position position;
    const tw_operand *operands;
    int count;
    tw_operand *result;
} request;

static void perform(void *data) {
    const request *asked = data;
    tw_builder *builder = asked->builder;
    tw_move_to_line(builder, asked->position);
    if (!tw_action_name(asked->action) || asked->count != actions[asked->action].count)
        TW_REFUSE(builder, "no action %d takes %d operands", (int)asked->action, asked->count);
    const char *name = actions[asked->action].name;
    if (actions[asked->action].site != ANYWHERE && !builder->scope->parent)
        TW_REFUSE(builder, "this run-time `%s` is outside any kernel\tMove it into `with T.Kernel(...):`.", name);
    if (actions[asked->action].site == ON_NPU && !builder->dialect)
        TW_REFUSE(builder, "this belongs to the Ascend dialect\tOpen the kernel with `is_npu=True`.");
    if (actions[asked->action].site == BY_ALL_THREADS)
        tw_need_all_threads(builder, name);
    *asked->result = actions[asked->action].perform(builder, asked->operands);
}

bool tw_build(tw_builder *builder, tw_action action, const char *file, int line, const tw_operand *operands, int count,
              tw_operand *result, tw_diagnostic *error) {
    request asked = {builder, action, {file ? file : "", line}, operands, count, result};
    if (tw_try(&builder->context, perform, &asked))
        return true;
    *error = builder->context.error;
    return false;
}
