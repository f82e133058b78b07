#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ASan sees only whole chunks, unless it is told of a gap after each allocation. */
#ifdef TW_GUARDS_ALLOCATIONS
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) (void)0
enum { GAP_BYTES = 0 };
#endif

enum { CHUNK_BYTES = 64 * 1024 };

struct tw_chunk {
    tw_chunk *previous;
    size_t used, size;
    _Alignas(16) unsigned char bytes[];
};

void tw_context_free(tw_context *context) {
    while (context->chunks) {
        tw_chunk *chunk = context->chunks;
        context->chunks = chunk->previous;
        free(chunk);
    }
    context->bytes = 0;
}

static _Noreturn void refuse_memory(tw_context *context) {
    if (context->is_unbounded)
        tw_fail(context, (tw_position){0}, "out of memory");
    tw_fail(context, (tw_position){0},
            "the kernel is too large: it takes more than %d MB to compile or to evaluate\tUse loops in place of "
            "unrolled code, and smaller tiles.",
            TW_MOST_ARENA_BYTES >> 20);
}

static void add_chunk(tw_context *context, size_t bytes) {
    if (!context->is_unbounded && bytes > TW_MOST_ARENA_BYTES - context->bytes)
        refuse_memory(context);
    tw_chunk *chunk = malloc(sizeof(tw_chunk) + bytes);
    if (!chunk)
        tw_fail(context, (tw_position){0}, "out of memory");
    *chunk = (tw_chunk){.previous = context->chunks, .size = bytes};
    ASAN_POISON_MEMORY_REGION(chunk->bytes, bytes);
    context->chunks = chunk;
    context->bytes += bytes;
}

void *tw_allocate(tw_context *context, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        refuse_memory(context);
    size_t padded = (bytes + GAP_BYTES + 15) & ~(size_t)15;
    if (!context->chunks || context->chunks->size - context->chunks->used < padded)
        add_chunk(context, padded > CHUNK_BYTES ? padded : CHUNK_BYTES);
    void *memory = context->chunks->bytes + context->chunks->used;
    context->chunks->used += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memset(memory, 0, bytes);
}

void *tw_grow(tw_context *context, void *items, int count, int *capacity, size_t size) {
    if (items && count < *capacity)
        return items;
    if (count > INT32_MAX / 2)
        tw_fail(context, (tw_position){0}, "out of memory");
    *capacity = count ? 2 * count : 8;
    void *grown = tw_allocate(context, (size_t)*capacity, size);
    return items ? memcpy(grown, items, (size_t)count * size) : grown;
}

bool tw_try(tw_context *context, void (*body)(void *), void *data) {
    jmp_buf here;
    jmp_buf *outer = context->recover;
    context->recover = &here;
    if (setjmp(here)) {
        context->recover = outer;
        return false;
    }
    body(data);
    context->recover = outer;
    return true;
}

__attribute__((format(printf, 4, 0))) static void describe(tw_diagnostic *error, tw_error_kind kind,
                                                           tw_position position, const char *format, va_list values) {
    /* Built aside, as the arguments may point into the diagnostic being replaced. */
    tw_diagnostic made = {.kind = kind, .line = position.line};
    snprintf(made.file, sizeof made.file, "%s", position.file ? position.file : "");
    vsnprintf(made.cause, sizeof made.cause, format, values);
    char *tab = strchr(format, '\t') ? strrchr(made.cause, '\t') : NULL;
    if (tab) {
        snprintf(made.remedy, sizeof made.remedy, "%s", tab + 1);
        *tab = '\0';
    }
    *error = made;
}

void tw_fail_again(tw_context *context) { longjmp(*context->recover, 1); }

void tw_fail(tw_context *context, tw_position position, const char *format, ...) {
    va_list values;
    va_start(values, format);
    describe(&context->error, TW_ERROR_KERNEL, position, format, values);
    va_end(values);
    tw_fail_again(context);
}

void tw_fail_as(tw_context *context, tw_error_kind kind, tw_position position, const char *format, ...) {
    va_list values;
    va_start(values, format);
    describe(&context->error, kind, position, format, values);
    va_end(values);
    tw_fail_again(context);
}

bool tw_diagnose(tw_diagnostic *error, tw_error_kind kind, tw_position position, const char *format, ...) {
    va_list values;
    va_start(values, format);
    describe(error, kind, position, format, values);
    va_end(values);
    return false;
}
