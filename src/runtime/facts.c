/* The facts that a variant may rely on. They are few and coarse, so that most launches meet the best case: a changing
 * batch size, for one, is no fact at all. */
#include "base/integer.h"
#include "ir/stmt.h"
#include "runtime/kernel.h"

/* Whether the scalar decides where rows start or end, and so how wide an access can be. */
static bool affects_alignment(const tw_ir *ir, const tw_var *var) {
    TW_EACH (parameter, ir->parameters) {
        const tw_buffer *buffer = parameter->buffer;
        for (int axis = 0; buffer && axis < buffer->rank; axis++)
            if (tw_mentions(buffer->strides[axis], var) ||
                (axis == buffer->rank - 1 && tw_mentions(buffer->shape[axis], var)))
                return true;
    }
    return false;
}

void tw_assume_best_facts(tw_kernel *kernel) {
    for (int i = 0; i < kernel->ir->parameters.count; i++) {
        const tw_parameter *parameter = &kernel->ir->parameters.items[i];
        if (parameter->buffer || (tw_is_integer(parameter->var->dtype) && parameter->multiple <= 1 &&
                                  affects_alignment(kernel->ir, parameter->var)))
            kernel->best[i].multiple = TW_BEST_ALIGNMENT;
    }
}

void tw_assume_worst_facts(const tw_kernel *kernel, tw_fact *facts) {
    for (int i = 0; i < kernel->ir->parameters.count; i++) {
        const tw_parameter_info *info = &kernel->infos[i];
        facts[i] = info->is_tensor ? (tw_fact){(uint8_t)tw_bytes(info->dtype), true}
                                   : (tw_fact){kernel->best[i].multiple != 0};
    }
}

bool tw_facts_suffice(const tw_kernel *kernel, const tw_fact *facts, const tw_fact *assumed) {
    for (int i = 0; i < kernel->ir->parameters.count; i++)
        if ((assumed[i].multiple > 1 && facts[i].multiple < assumed[i].multiple) ||
            facts[i].may_overlap > assumed[i].may_overlap)
            return false;
    return true;
}

static bool share_bytes(const tw_bound_call *call, int a, int b) {
    uintptr_t first = (uintptr_t)call->arguments[a].tensor.data, second = (uintptr_t)call->arguments[b].tensor.data;
    return first <= second ? second - first < (uint64_t)call->bytes[a] && call->bytes[b]
                           : first - second < (uint64_t)call->bytes[b] && call->bytes[a];
}

/* Whether the axes fail to nest, so that two elements may have one address. */
static bool folds_onto_itself(const tw_tensor *tensor) {
    for (int outer = 0; outer < tensor->rank; outer++) {
        int64_t reach = 0;
        for (int inner = 0; inner < tensor->rank; inner++)
            if (inner != outer && tensor->strides[inner] <= tensor->strides[outer])
                reach =
                    tw_saturating_add(reach, tw_saturating_multiply(tensor->shape[inner] - 1, tensor->strides[inner]));
        if (tensor->shape[outer] > 1 && reach >= tensor->strides[outer])
            return true;
    }
    return false;
}

/* An empty tensor and a stride of zero get the worst case, as a TMA descriptor can describe neither. */
void tw_find_facts(const tw_kernel *kernel, const tw_bound_call *call, tw_fact *facts) {
    for (int i = 0; i < kernel->ir->parameters.count; i++) {
        const tw_parameter_info *info = &kernel->infos[i];
        const tw_argument *argument = &call->arguments[i];
        facts[i] = kernel->best[i];
        if (!info->is_tensor) {
            int64_t multiple = argument->integer ? tw_gcd(argument->integer, TW_BEST_ALIGNMENT) : 1;
            if (facts[i].multiple)
                facts[i].multiple = (uint8_t)(multiple >= 4 ? multiple : 1);
            continue;
        }
        if (!call->bytes[i] || (uintptr_t)argument->tensor.data % TW_BEST_ALIGNMENT)
            facts[i].multiple = (uint8_t)tw_bytes(info->dtype);
        if (kernel->ir->parameters.items[i].buffer->is_view && info->is_written)
            facts[i].may_overlap = folds_onto_itself(&argument->tensor);
        for (int other = 0; other < i; other++)
            if (kernel->infos[other].is_tensor && (info->is_written || kernel->infos[other].is_written) &&
                share_bytes(call, i, other))
                facts[i].may_overlap = facts[other].may_overlap = true;
    }
}

tw_ir *tw_specialise(tw_context *context, const tw_kernel *kernel, const tw_fact *facts) {
    tw_ir *ir = tw_clone_ir(context, kernel->ir);
    for (int i = 0; i < ir->parameters.count; i++) {
        tw_parameter *parameter = &ir->parameters.items[i];
        if (parameter->buffer) {
            parameter->buffer->alignment = facts[i].multiple;
            parameter->buffer->may_overlap = facts[i].may_overlap;
        } else if (facts[i].multiple) {
            parameter->multiple = facts[i].multiple;
        }
    }
    return ir;
}
