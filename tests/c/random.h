/* What the property tests share: seeded choices, kernels from text, and an expression's value by brute force. */
#ifndef TW_TESTS_RANDOM_H
#define TW_TESTS_RANDOM_H

#include "check.h"

#include "analysis/index.h"
#include "base/text.h"
#include "eval/value.h"
#include "ir/text.h"
#include "ir/verify.h"

static tw_context context;
static unsigned seed;

/* Both ends are included. */
static inline int between(int low, int high) { return low + (rand_r(&seed) >> 4) % (high - low + 1); }
static inline bool one_in(int count) { return between(1, count) == 1; }

#define ONE_OF(type, ...) (((type[]){__VA_ARGS__})[between(0, TW_COUNT(((type[]){__VA_ARGS__})) - 1)])
#define FORMAT(...) tw_format(&context, __VA_ARGS__)

static inline tw_ir *kernel_of(const char *lines) {
    const char *text = FORMAT(KERNEL("%s"), lines);
    tw_ir *ir = tw_parse_ir(&context, "input", text, strlen(text));
    tw_verify(ir);
    tw_derive_facts(ir);
    return ir;
}

/* With `values` by variable id, and arithmetic that wraps. */
static inline tw_value value_of(const tw_expr *expr, const tw_value *values) {
    if (expr->op == TW_INT || expr->op == TW_VAR)
        return expr->op == TW_INT ? expr->integer : values[expr->var->id];
    tw_value a = value_of(expr->args[0], values);
    if (expr->op == TW_SELECT)
        return value_of(expr->args[a ? 1 : 2], values);
    tw_value b = expr->count > 1 && !tw_is_decided(expr, a) ? value_of(expr->args[1], values) : 0;
    if (!tw_apply(expr, a, b, &a))
        tw_fail(&context, expr->position, "division by zero");
    return a;
}

/* Runs `trial` with the seeds from 0 up, and stops after a few have failed. */
static inline void for_seeds(long count, void (*trial)(void *)) {
    for (int number = 0, faults = 0; number < count && faults < 3; number++) {
        int before = failures;
        seed = (unsigned)number * 2654435761U;
        check_at(__FILE__, __LINE__, tw_try(&context, trial, NULL), "no error", context.error.cause);
        if (failures > before && ++faults)
            fprintf(stderr, "with seed %d\n\n", number);
        tw_context_free(&context);
    }
}

#endif
