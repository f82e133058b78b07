/* The reference evaluator: a kernel's sequential reading, run on the host. It shares no lowering with the targets. */
#ifndef TW_EVAL_EVAL_H
#define TW_EVAL_EVAL_H

#include "ir/ir.h"

/* A scalar: the bits of a float, or an integer extended by its sign. */
typedef int64_t tw_value;

/* `scalars` has the scalar parameters by variable id, and `tensors` the first elements by index in ir->parameters.
 * The tensors must have the shapes and strides that the kernel declares. Leaves `ir` and its context alone. */
bool tw_evaluate(const tw_ir *ir, const tw_value *scalars, void *const *tensors, const tw_launch_options *options,
                 tw_diagnostic *error);

/* An extent or a stride, which depends on scalar parameters only. False if it divides by zero, or if a step of it does
 * not fit its type. */
bool tw_evaluate_size(const tw_expr *expr, const tw_value *scalars, int64_t *size);

#endif
