/* Buffers, and the expressions that read them. On-chip buffers are plain row-major arrays: layouts and addresses
 * change no result, so they are ignored. */
#include "eval/state.h"

#include <inttypes.h>

enum { WORK_BETWEEN_POLLS = 1 << 20 };

void tw_count_work(tw_evaluator *e, int64_t work) {
    e->work += work;
    if (e->work < WORK_BETWEEN_POLLS)
        return;
    e->work = 0;
    if (e->options->interrupted && e->options->interrupted(e->options->interrupted_data))
        TW_EVAL_FAIL(e, e->here, "the run was interrupted");
}

static void describe_parameter(tw_evaluator *e, const tw_buffer *buffer, const tw_value *scalars, void *data) {
    tw_storage *storage = &e->storage[buffer->id];
    storage->bytes = data;
    for (int axis = 0; axis < buffer->rank; axis++)
        if (!tw_evaluate_size(buffer->shape[axis], scalars, &storage->shape[axis]) ||
            !tw_evaluate_size(buffer->strides[axis], scalars, &storage->strides[axis]))
            TW_EVAL_FAIL(e, buffer->position, "the shape of %s has no value", buffer->name);
}

void tw_prepare_storage(tw_evaluator *e, const tw_value *scalars, void *const *tensors) {
    const tw_ir *ir = e->ir;
    e->storage = TW_NEW_ARRAY(ir->context, tw_storage, ir->buffers.count);
    for (int i = 0; i < ir->parameters.count; i++)
        if (ir->parameters.items[i].buffer)
            describe_parameter(e, ir->parameters.items[i].buffer, scalars, tensors[i]);
}

static void lay_out(tw_storage *storage, const tw_buffer *buffer) {
    int64_t count = 1;
    for (int axis = tw_index_count(buffer) - 1; axis >= 0; axis--) {
        storage->shape[axis] = axis < buffer->rank ? tw_extent(buffer, axis) : buffer->versions;
        storage->strides[axis] = count;
        count *= storage->shape[axis];
    }
    storage->size = count * tw_bytes(buffer->dtype);
}

void tw_begin_buffer(tw_evaluator *e, tw_thread *thread, const tw_buffer *buffer) {
    tw_storage *storage = &e->storage[buffer->id];
    if (!storage->size)
        lay_out(storage, buffer);
    unsigned char **bytes = buffer->space == TW_LOCAL ? &thread->locals[buffer->id] : &storage->bytes;
    if (!*bytes)
        *bytes = tw_allocate(e->ir->context, (size_t)storage->size, 1);
    memset(*bytes, 0xff, (size_t)storage->size);
    tw_count_work(e, storage->size / 64);
}

void *tw_locate(tw_evaluator *e, const tw_thread *thread, const tw_buffer *buffer, const int64_t *indices,
                tw_position position) {
    const tw_storage *storage = &e->storage[buffer->id];
    int64_t offset = 0;
    for (int axis = 0; axis < tw_index_count(buffer); axis++) {
        if (indices[axis] >= 0 && indices[axis] < storage->shape[axis])
            offset += indices[axis] * storage->strides[axis];
        else if (buffer->space == TW_GLOBAL && !buffer->unchecked)
            return NULL;
        else
            TW_EVAL_FAIL(e, position, "index %" PRId64 " is outside axis %d of %s, whose extent is %" PRId64,
                         indices[axis], axis, buffer->name, storage->shape[axis]);
    }
    return (buffer->space == TW_LOCAL ? thread->locals[buffer->id] : storage->bytes) + offset * tw_bytes(buffer->dtype);
}

void *tw_locate_element(tw_evaluator *e, const tw_thread *thread, const tw_buffer *buffer, tw_expr *const *indices,
                        tw_position position) {
    int64_t values[TW_MAX_RANK + 1];
    for (int axis = 0; axis < tw_index_count(buffer); axis++)
        values[axis] = tw_value_of(e, thread, indices[axis]);
    return tw_locate(e, thread, buffer, values, position);
}

tw_value tw_value_of(tw_evaluator *e, const tw_thread *thread, const tw_expr *expr) {
    switch (expr->op) {
    case TW_INT: return expr->integer;
    case TW_FLOAT: return tw_real_as_value(expr->dtype, expr->real);
    case TW_VAR: return thread->vars[expr->var->id];
    case TW_LOAD: {
        const void *address = tw_locate_element(e, thread, expr->buffer, expr->args, expr->position);
        return address ? tw_read_value(expr->dtype, address) : 0;
    }
    case TW_ADDRESS:
    case TW_PRIMITIVE:
        tw_fail(e->ir->context, expr->position, "a target's primitive has no meaning on the reference evaluator");
    case TW_SELECT: return tw_value_of(e, thread, expr->args[tw_value_of(e, thread, expr->args[0]) ? 1 : 2]);
    default: {
        tw_value a = tw_value_of(e, thread, expr->args[0]);
        tw_value b = expr->count > 1 && !tw_is_decided(expr, a) ? tw_value_of(e, thread, expr->args[1]) : 0;
        if (!tw_apply(expr, a, b, &a))
            TW_EVAL_FAIL(e, expr->position, "integer division by zero");
        return a;
    }
    }
}
