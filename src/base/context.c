#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
}

void *tw_allocate(tw_context *context, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        tw_fail(context, (tw_position){0}, "out of memory");
    bytes = (bytes + 15) & ~(size_t)15;
    tw_chunk *chunk = context->chunks;
    if (!chunk || chunk->size - chunk->used < bytes) {
        size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = malloc(sizeof(tw_chunk) + capacity);
        if (!chunk)
            tw_fail(context, (tw_position){0}, "out of memory");
        *chunk = (tw_chunk){.previous = context->chunks, .size = capacity};
        context->chunks = chunk;
    }
    void *memory = chunk->bytes + chunk->used;
    chunk->used += bytes;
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
