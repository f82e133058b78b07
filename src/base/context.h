/* A context is one arena and one way out. Everything a compilation allocates is freed in one call, so a pass that
 * meets bad input just calls tw_fail, which unwinds to the nearest tw_try. */
#ifndef TW_BASE_CONTEXT_H
#define TW_BASE_CONTEXT_H

#include "tilewright.h"

#include <setjmp.h>

#define TW_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TW_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct {
    const char *file; /* NULL when unknown */
    int line;
    int advice; /* 0, or one more than an index into tw_ir.advice. What is made from a statement inherits it */
} tw_position;

typedef struct tw_chunk tw_chunk;

/* Nearly every step of a compilation allocates, so this bounds its time too. */
enum { TW_MOST_ARENA_BYTES = 1 << 30 };

/* Starts zeroed. */
typedef struct {
    tw_chunk *chunks;
    size_t bytes;
    bool is_unbounded; /* by TW_MOST_ARENA_BYTES */
    jmp_buf *recover;
    tw_diagnostic error;
} tw_context;

void tw_context_free(tw_context *context);

/* Runs body(data). False if it failed, and then context->error says why. Calls may nest. */
bool tw_try(tw_context *context, void (*body)(void *), void *data);

/* In each format, a tab ends the cause and starts the remedy. */
_Noreturn void tw_fail(tw_context *context, tw_position position, const char *format, ...) TW_PRINTF(3);
_Noreturn void tw_fail_as(tw_context *context, tw_error_kind kind, tw_position position, const char *format, ...)
    TW_PRINTF(4);
/* Passes context->error on to the enclosing tw_try. */
_Noreturn void tw_fail_again(tw_context *context);
/* Fills in a diagnostic where there is no context. Returns false. */
bool tw_diagnose(tw_diagnostic *error, tw_error_kind kind, tw_position position, const char *format, ...) TW_PRINTF(4);

/* Zeroed, and never NULL. */
void *tw_allocate(tw_context *context, size_t count, size_t size) __attribute__((returns_nonnull));
#define TW_NEW(context, type) ((type *)tw_allocate(context, 1, sizeof(type)))
#define TW_NEW_ARRAY(context, type, count) ((type *)tw_allocate(context, (size_t)(count), sizeof(type)))

/* A growing array in the arena. Starts zeroed. Pushing may move the items. */
#define TW_LIST(type)                                                                                                  \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }
void *tw_grow(tw_context *context, void *items, int count, int *capacity, size_t size) __attribute__((returns_nonnull));
#define TW_PUSH(context, list, ...)                                                                                    \
    do {                                                                                                               \
        __typeof__(*(list).items) pushed_ = __VA_ARGS__;                                                               \
        (list).items = tw_grow(context, (list).items, (list).count, &(list).capacity, sizeof(__typeof__(pushed_)));    \
        (list).items[(list).count++] = pushed_;                                                                        \
    } while (0)
/* `item` points at each element in turn. */
#define TW_EACH(item, list)                                                                                            \
    for (__typeof__(&*(list).items) item = (list).items; (list).count && item < (list).items + (list).count; item++)

#endif
