/* Checks a call's arguments in three steps: each by itself; then the run-time sizes are read from the tensors; then
 * every shape and stride is compared with what those sizes make it. Nothing here allocates unless it fails. */
#include "base/integer.h"
#include "base/text.h"
#include "eval/value.h"
#include "ir/text.h"
#include "runtime/kernel.h"

#include <inttypes.h>

_Static_assert(offsetof(tw_context, error) + sizeof(tw_diagnostic) == sizeof(tw_context), "the diagnostic is last");

typedef struct {
    tw_context context; /* for the message, and the way out */
    const tw_kernel *kernel;
    const tw_argument *given;
    int count;
    tw_bound_call *call;
    const char *placed_by;                  /* the argument that chose the device */
    const char *sources[TW_MAX_PARAMETERS]; /* by variable id: the argument that a scalar came from, once it is known */
} binder;

#define FAIL(b, ...) tw_fail_as(&(b)->context, TW_ERROR_ARGUMENT, (b)->kernel->ir->position, __VA_ARGS__)
#define FAIL_ARGUMENT(b, argument, format, ...)                                                                        \
    FAIL(b, "argument `%s` of `%s` " format, argument, (b)->kernel->ir->name, __VA_ARGS__)

static const char *type_name(tw_dtype dtype) {
    return (unsigned)dtype < TW_DTYPE_COUNT ? tw_dtypes[dtype].long_name : "an unknown type";
}

static const char *device_name(binder *b, tw_device device) {
    if (device.kind != TW_DEVICE_CUDA && device.kind != TW_DEVICE_NPU)
        return "the host";
    return tw_format(&b->context, "%s:%d", device.kind == TW_DEVICE_CUDA ? "cuda" : "npu", device.index);
}

static const char *tuple(binder *b, const int64_t *values, int count) {
    tw_text text = {.context = &b->context};
    for (int i = 0; i < count; i++)
        tw_appendf(&text, "%s%" PRId64, i ? ", " : "", values[i]);
    return tw_format(&b->context, "(%s%s)", tw_string(&text), count == 1 ? "," : "");
}

static const char *spelling(binder *b, const tw_expr *expr) {
    tw_ir borrowed = *b->kernel->ir;
    borrowed.context = &b->context;
    return tw_print_expr(&borrowed, expr);
}

/* ---- Each argument by itself ---- */

static void set_scalar(binder *b, const tw_var *var, tw_value value, const char *source) {
    b->call->scalars[var->id] = value;
    b->sources[var->id] = source;
}

static void take_scalar(binder *b, const tw_var *var, const tw_argument *given) {
    bool is_real = given->given == TW_GIVEN_REAL, is_unsigned = given->given == TW_GIVEN_UNSIGNED;
    if (given->given != TW_GIVEN_INTEGER && !is_unsigned && !(is_real && tw_is_float(var->dtype)))
        FAIL_ARGUMENT(b, var->name, "must be a scalar of type %s, not %s", type_name(var->dtype),
                      is_real ? "a float" : "a tensor");
    if (is_unsigned && given->integer < 0 && !tw_is_float(var->dtype) && var->dtype != TW_U64)
        FAIL_ARGUMENT(b, var->name, "is %" PRIu64 ", which does not fit %s", (uint64_t)given->integer,
                      type_name(var->dtype));
    if (!tw_is_float(var->dtype) && tw_wrap_integer(var->dtype, given->integer) != given->integer)
        FAIL_ARGUMENT(b, var->name, "is %" PRId64 ", which does not fit %s", given->integer, type_name(var->dtype));
    set_scalar(b, var,
               is_real ? tw_real_as_value(var->dtype, given->real)
                       : tw_convert(var->dtype, is_unsigned ? TW_U64 : TW_I64, given->integer),
               var->name);
}

static void take_device(binder *b, const char *name, tw_device device) {
    if (device.kind == TW_DEVICE_PINNED)
        return;
    tw_device *chosen = &b->call->device;
    device.index = device.kind == TW_DEVICE_HOST ? 0 : device.index;
    if (b->placed_by && (chosen->kind != device.kind || chosen->index != device.index))
        FAIL_ARGUMENT(b, name, "is on %s, but %s is on %s\tmove them to one device", device_name(b, device),
                      b->placed_by, device_name(b, *chosen));
    tw_target target = b->kernel->options.target;
    tw_device_kind own = target == TW_TARGET_CUDA ? TW_DEVICE_CUDA : TW_DEVICE_NPU;
    if (device.kind != TW_DEVICE_HOST && (target == TW_TARGET_REFERENCE || device.kind != own))
        FAIL_ARGUMENT(b, name, "is on %s, where a kernel for the %s target cannot run\t%s", device_name(b, device),
                      tw_target_names[target], "move the tensors to the host, or compile for that device");
    *chosen = device;
    b->placed_by = b->placed_by ? b->placed_by : name;
}

static void take_tensor(binder *b, const tw_parameter_info *info, bool is_view, const tw_argument *given) {
    const tw_tensor *tensor = &given->tensor;
    if (given->given != TW_GIVEN_TENSOR)
        FAIL_ARGUMENT(b, info->name, "must be a tensor of type %s, not a scalar", type_name(info->dtype));
    if (is_view ? (unsigned)tensor->dtype >= TW_DTYPE_COUNT : tensor->dtype != info->dtype)
        FAIL_ARGUMENT(b, info->name, "has dtype %s, but must have %s", type_name(tensor->dtype),
                      type_name(info->dtype));
    if (is_view ? (unsigned)tensor->rank > TW_MAX_RANK : tensor->rank != info->rank)
        FAIL_ARGUMENT(b, info->name, "has rank %d, but must have rank %d", tensor->rank, info->rank);
    if (tensor->read_only && info->is_written)
        FAIL_ARGUMENT(b, info->name, "is read-only, but the kernel writes to it\t%s", "pass a writable copy");
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0)
            FAIL_ARGUMENT(b, info->name, "has the negative shape %s", tuple(b, tensor->shape, tensor->rank));
    take_device(b, info->name, tensor->device);
}

/* ---- Sizes ---- */

static bool is_known(const binder *b, const tw_expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (!is_known(b, expr->args[i]))
            return false;
    return expr->op != TW_VAR || b->sources[expr->var->id];
}

/* Binds the one unknown of a linear `expr` so that it comes to `value`. Whether it does is checked later. */
static bool solve(binder *b, const tw_expr *expr, int64_t value, const char *source) {
    if (is_known(b, expr))
        return false;
    if (expr->op == TW_VAR) {
        if (value < 0 || value > tw_integer_max(expr->dtype))
            FAIL_ARGUMENT(b, source, "makes the size %s %" PRId64 ", which %s", expr->var->name, value,
                          value < 0 ? "is negative" : "does not fit int32; declare it as int64");
        set_scalar(b, expr->var, value, source);
        return true;
    }
    if (expr->op == TW_CAST)
        return solve(b, expr->args[0], value, source);
    if (expr->op != TW_ADD && expr->op != TW_SUB && expr->op != TW_MUL)
        return false;
    int unknown = is_known(b, expr->args[0]);
    int64_t other = 0;
    if (!is_known(b, expr->args[!unknown]) || !tw_evaluate_size(expr->args[!unknown], b->call->scalars, &other))
        return false;
    if (expr->op == TW_MUL)
        return other > 0 && solve(b, expr->args[unknown], value / other, source);
    int64_t negated = tw_saturating_multiply(unknown && expr->op == TW_SUB ? value : other, -1);
    int64_t rest = expr->op == TW_ADD ? tw_saturating_add(value, negated)
                   : unknown          ? tw_saturating_add(other, negated)
                                      : tw_saturating_add(value, other);
    return solve(b, expr->args[unknown], rest, source);
}

static bool is_empty(const tw_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return true;
    return false;
}

/* Frameworks put any number in a stride that is never stepped along. */
static bool stride_matters(const tw_tensor *tensor, int axis) { return tensor->shape[axis] > 1 && !is_empty(tensor); }

/* From the most telling to the least. */
typedef enum { PLAIN_EXTENTS, ALL_EXTENTS, STRIDES, IDLE_STRIDES, EVIDENCE_COUNT } evidence;

static bool read_sizes(binder *b, const tw_buffer *buffer, const tw_tensor *tensor, evidence kind) {
    bool has_learnt = false;
    for (int axis = 0; axis < buffer->rank; axis++) {
        if (kind == ALL_EXTENTS || (kind == PLAIN_EXTENTS && buffer->shape[axis]->op == TW_VAR))
            has_learnt |= solve(b, buffer->shape[axis], tensor->shape[axis], buffer->name);
        else if (kind == STRIDES && stride_matters(tensor, axis))
            has_learnt |= solve(b, buffer->strides[axis], tensor->strides[axis], buffer->name);
        else if (kind == IDLE_STRIDES)
            has_learnt |= solve(b, buffer->strides[axis], tw_larger(tensor->strides[axis], 0), buffer->name);
    }
    return has_learnt;
}

static const tw_var *first_unknown(const binder *b) {
    TW_EACH (parameter, b->kernel->ir->parameters)
        if (parameter->var && !b->sources[parameter->var->id])
            return parameter->var;
    return NULL;
}

static void find_sizes(binder *b) {
    const tw_ir *ir = b->kernel->ir;
    for (int kind = 0; first_unknown(b);) {
        if (kind == EVIDENCE_COUNT)
            FAIL(b, "the size %s of %s cannot be read from the arguments\tmake it an extent or a stride of an input",
                 first_unknown(b)->name, ir->name);
        bool has_learnt = false;
        for (int i = 0; i < ir->parameters.count; i++)
            if (b->call->arguments[i].given == TW_GIVEN_TENSOR && !ir->parameters.items[i].buffer->is_view)
                has_learnt |= read_sizes(b, ir->parameters.items[i].buffer, &b->call->arguments[i].tensor, kind);
        kind = has_learnt ? 0 : kind + 1;
    }
}

/* ---- Shapes and strides ---- */

static int64_t declared_size(binder *b, const tw_buffer *buffer, const char *what, const tw_expr *expr) {
    int64_t size = 0;
    if (!tw_evaluate_size(expr, b->call->scalars, &size))
        FAIL_ARGUMENT(b, buffer->name, "has the %s %s, which is too large for %s or divides by zero\t%s", what,
                      spelling(b, expr), type_name(expr->dtype), "declare large sizes as int64");
    if (size < 0)
        FAIL_ARGUMENT(b, buffer->name, "has the %s %s, which comes to the negative %" PRId64, what, spelling(b, expr),
                      size);
    return size;
}

/* Where an extent comes from, if it is not simply written down. */
static const char *reason_for(binder *b, const tw_expr *extent) {
    if (extent->op == TW_VAR)
        return tw_format(&b->context, ", as %s is taken from %s", extent->var->name, b->sources[extent->var->id]);
    return extent->op == TW_INT ? "" : tw_format(&b->context, ", as one extent is %s", spelling(b, extent));
}

static void compare(binder *b, const tw_buffer *buffer, const tw_tensor *given, const tw_tensor *declared) {
    for (int axis = 0; axis < buffer->rank && !buffer->is_view; axis++)
        if (given->shape[axis] != declared->shape[axis])
            FAIL_ARGUMENT(b, buffer->name, "has shape %s, but must have %s%s", tuple(b, given->shape, buffer->rank),
                          tuple(b, declared->shape, buffer->rank), reason_for(b, buffer->shape[axis]));
    for (int axis = 0; axis < buffer->rank && !buffer->is_view; axis++)
        if (given->strides[axis] != declared->strides[axis] && stride_matters(given, axis))
            FAIL_ARGUMENT(b, buffer->name,
                          "has strides %s, but must have %s\tpass a contiguous copy, or declare the strides",
                          tuple(b, given->strides, buffer->rank), tuple(b, declared->strides, buffer->rank));
    if (!is_empty(given) && (!given->data || (uintptr_t)given->data % (uintptr_t)tw_bytes(buffer->dtype)))
        FAIL_ARGUMENT(b, buffer->name, "starts at address %#" PRIxPTR ", where no %s can be", (uintptr_t)given->data,
                      type_name(buffer->dtype));
}

/* From the first element to the end of the last. */
static int64_t bytes_of(const tw_tensor *tensor) {
    int64_t span = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        span = tw_saturating_add(span,
                                 tw_saturating_multiply(tensor->shape[axis] - 1, tw_larger(tensor->strides[axis], 0)));
    return is_empty(tensor) ? 0 : tw_saturating_multiply(span, tw_bytes(tensor->dtype));
}

static void finish_tensor(binder *b, const tw_buffer *buffer, tw_argument *argument, int64_t *bytes) {
    tw_tensor declared = {.dtype = buffer->dtype, .device = b->call->device, .rank = buffer->rank};
    for (int axis = 0; axis < buffer->rank; axis++) {
        declared.shape[axis] = declared_size(b, buffer, "extent", buffer->shape[axis]);
        declared.strides[axis] = declared_size(b, buffer, "stride", buffer->strides[axis]);
    }
    if (argument->given == TW_GIVEN_TENSOR) {
        compare(b, buffer, &argument->tensor, &declared);
        declared.data = argument->tensor.data;
    }
    if (buffer->is_everywhere) {
        declared.data = (void *)TW_FIRST_ADDRESS; // NOLINT(performance-no-int-to-ptr)
        argument->given = TW_GIVEN_TENSOR;
    }
    *bytes = bytes_of(&declared);
    if (buffer->is_view && argument->given == TW_GIVEN_TENSOR)
        *bytes = tw_smaller(*bytes, bytes_of(&argument->tensor));
    if (tw_is_infinite(*bytes))
        FAIL_ARGUMENT(b, buffer->name, "has shape %s, which is too large for any memory",
                      tuple(b, declared.shape, buffer->rank));
    argument->tensor = declared;
}

static void finish_scalar(binder *b, const tw_parameter *parameter, tw_argument *argument) {
    const tw_var *var = parameter->var;
    argument->integer = b->call->scalars[var->id];
    if (parameter->is_natural && argument->integer < parameter->is_positive)
        FAIL_ARGUMENT(b, var->name, "is %" PRId64 ", but must %s", argument->integer,
                      parameter->is_positive ? "be positive" : "not be negative");
    if (parameter->multiple > 1 && argument->integer % parameter->multiple)
        FAIL_ARGUMENT(b, b->sources[var->id], "makes %s %" PRId64 ", but it must be a multiple of %d", var->name,
                      argument->integer, parameter->multiple);
}

static void bind_all(void *data) {
    binder *b = data;
    const tw_kernel *kernel = b->kernel;
    const tw_ir *ir = kernel->ir;
    tw_argument *arguments = b->call->arguments;
    if (b->count != kernel->given.count)
        FAIL(b, "%s takes %d argument%s, but was given %d", ir->name, kernel->given.count,
             kernel->given.count == 1 ? "" : "s", b->count);
    for (int i = 0; i < ir->parameters.count; i++) {
        arguments[i].given = TW_GIVEN_INTEGER;
    }
    for (int i = 0; i < b->count; i++) {
        int index = kernel->given.items[i];
        if (!kernel->infos[index].is_tensor) {
            take_scalar(b, ir->parameters.items[index].var, &b->given[i]);
            continue;
        }
        if (b->given[i].given != TW_GIVEN_NOTHING)
            take_tensor(b, &kernel->infos[index], ir->parameters.items[index].buffer->is_view, &b->given[i]);
        arguments[index] = b->given[i];
    }
    find_sizes(b);
    for (int i = 0; i < ir->parameters.count; i++) {
        if (kernel->infos[i].is_tensor)
            finish_tensor(b, ir->parameters.items[i].buffer, &arguments[i], &b->call->bytes[i]);
        else
            finish_scalar(b, &ir->parameters.items[i], &arguments[i]);
    }
}

bool tw_bind_arguments(const tw_kernel *kernel, const tw_argument *arguments, int count, tw_bound_call *call,
                       tw_diagnostic *error) {
    /* Most of a binder is room for a message and for many parameters, and clearing that would take as long as the rest.
     */
    binder b;
    memset(&b.context, 0, offsetof(tw_context, error));
    memset(b.sources, 0, (size_t)kernel->ir->parameters.count * sizeof *b.sources);
    b.kernel = kernel;
    b.given = arguments;
    b.count = count;
    b.call = call;
    b.placed_by = NULL;
    call->device = (tw_device){TW_DEVICE_HOST};
    bool succeeded = tw_try(&b.context, bind_all, &b);
    if (!succeeded)
        *error = b.context.error;
    tw_context_free(&b.context);
    return succeeded;
}

bool tw_kernel_describe_outputs(const tw_kernel *kernel, tw_argument *arguments, int count, tw_diagnostic *error) {
    tw_bound_call call;
    if (!tw_bind_arguments(kernel, arguments, count, &call, error))
        return false;
    for (int i = 0; i < count; i++)
        if (arguments[i].given == TW_GIVEN_NOTHING)
            arguments[i].tensor = call.arguments[kernel->given.items[i]].tensor;
    return true;
}
