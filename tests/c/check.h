/* The few helpers that the C tests share. A test program ends with `return failures != 0`. */
#ifndef TW_TESTS_CHECK_H
#define TW_TESTS_CHECK_H

#include "base/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;
static tw_diagnostic last_error;

static inline bool check_at(const char *file, int line, bool holds, const char *what, const char *found) {
    if (!holds)
        fprintf(stderr, "%s:%d: failed: %s\n%s\n", file, line, what, found);
    failures += !holds;
    return holds;
}

static inline bool check_has_at(const char *file, int line, const char *text, const char *part) {
    return check_at(file, line, strstr(text, part) != NULL, part, text);
}

#define CHECK(...) check_at(__FILE__, __LINE__, (__VA_ARGS__), #__VA_ARGS__, last_error.cause)
#define CHECK_HAS(text, part) check_has_at(__FILE__, __LINE__, text, part)
/* The call must fail, with this in its cause. */
#define CHECK_FAILS(call, part)                                                                                        \
    check_at(__FILE__, __LINE__, !(call) && strstr(last_error.cause, part), part, last_error.cause)
#define CHECK_ARRAY(array, ...) CHECK(memcmp(array, (__typeof__(*(array))[]){__VA_ARGS__}, sizeof(array)) == 0)

/* The first line of `lines` is line 3. */
#define KERNEL(lines) "tilewright 1\nkernel k {\n" lines "\n}\n"

static inline tw_kernel *create(tw_options options, const char *text) {
    tw_kernel *kernel = tw_kernel_create(text, strlen(text), &options, &last_error);
    if (!kernel) {
        fprintf(stderr, "%s:%d: %s\n%s", last_error.file, last_error.line, last_error.cause, text);
        exit(1);
    }
    return kernel;
}

/* How many rounds a randomised test makes: `usual`, times $TILEWRIGHT_TEST_ROUNDS. */
static inline long rounds(long usual) {
    const char *factor = getenv("TILEWRIGHT_TEST_ROUNDS");
    return factor ? usual * strtol(factor, NULL, 10) : usual;
}

/* Row-major, on the host. */
static inline tw_argument tensor_of(void *data, tw_dtype dtype, int rank, const int64_t *shape) {
    tw_argument made = {TW_GIVEN_TENSOR, .tensor = {.data = data, .dtype = dtype, .rank = rank}};
    for (int axis = rank - 1; axis >= 0; axis--) {
        made.tensor.shape[axis] = shape[axis];
        made.tensor.strides[axis] = axis == rank - 1 ? 1 : made.tensor.strides[axis + 1] * shape[axis + 1];
    }
    return made;
}

#define TENSOR(data, dtype, ...) tensor_of(data, dtype, TW_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define INTEGER(value) ((tw_argument){TW_GIVEN_INTEGER, .integer = (value)})
#define REAL(value) ((tw_argument){TW_GIVEN_REAL, .real = (value)})
#define ARGUMENTS(...) (tw_argument[]){__VA_ARGS__}, TW_COUNT(((tw_argument[]){__VA_ARGS__}))
#define LAUNCH(kernel, ...) tw_kernel_launch(kernel, ARGUMENTS(__VA_ARGS__), NULL, &last_error)

#endif
