#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char *extend(tw_text *text, size_t length) {
    if (!text->bytes || text->length + length >= text->capacity) {
        text->capacity = 2 * text->length + length + 1;
        char *grown = tw_allocate(text->context, text->capacity, 1);
        text->bytes = text->bytes ? memcpy(grown, text->bytes, text->length) : grown;
    }
    text->length += length;
    text->bytes[text->length] = '\0';
    return text->bytes + text->length - length;
}

void tw_append_bytes(tw_text *text, const char *bytes, size_t length) { memcpy(extend(text, length), bytes, length); }

void tw_append(tw_text *text, const char *string) { tw_append_bytes(text, string, strlen(string)); }

void tw_append_formatted(tw_text *text, const char *format, va_list values) {
    va_list again;
    va_copy(again, values);
    size_t length = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    vsnprintf(extend(text, length), length + 1, format, values);
}

void tw_appendf(tw_text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    tw_append_formatted(text, format, values);
    va_end(values);
}

void tw_append_quoted(tw_text *text, const char *string) {
    tw_append(text, "\"");
    for (const char *at = string; *at; at++) {
        if (*at == '"' || *at == '\\')
            tw_appendf(text, "\\%c", *at);
        else if ((unsigned char)*at < ' ')
            tw_appendf(text, "\\u%04x", *at);
        else
            tw_append_bytes(text, at, 1);
    }
    tw_append(text, "\"");
}

const char *tw_string(const tw_text *text) { return text->bytes ? text->bytes : ""; }

const char *tw_format(tw_context *context, const char *format, ...) {
    tw_text text = {.context = context};
    va_list values;
    va_start(values, format);
    tw_append_formatted(&text, format, values);
    va_end(values);
    return tw_string(&text);
}
