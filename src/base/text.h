/* Strings in the arena. */
#ifndef TW_BASE_TEXT_H
#define TW_BASE_TEXT_H

#include "base/context.h"

#include <stdarg.h>

/* Starts as {.context = ...}. */
typedef struct {
    tw_context *context;
    char *bytes;
    size_t length, capacity;
} tw_text;

void tw_append_bytes(tw_text *text, const char *bytes, size_t length);
void tw_append(tw_text *text, const char *string);
void tw_appendf(tw_text *text, const char *format, ...) TW_PRINTF(2);
void tw_append_formatted(tw_text *text, const char *format, va_list values) __attribute__((format(printf, 2, 0)));
/* In double quotes with JSON's escapes. */
void tw_append_quoted(tw_text *text, const char *string);
const char *tw_string(const tw_text *text);

const char *tw_format(tw_context *context, const char *format, ...) TW_PRINTF(2);

#endif
