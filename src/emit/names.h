/* Turning users' names into C++ identifiers that collide with nothing. */
#ifndef TW_EMIT_NAMES_H
#define TW_EMIT_NAMES_H

#include "base/context.h"

/* The names in scope. Leaving a scope is lowering `taken.count` to what it was. */
typedef struct {
    tw_context *context;
    bool (*is_reserved)(const char *name); /* may be NULL */
    TW_LIST(const char *) taken;
} tw_names;

const char *tw_take_name(tw_names *names, const char *wanted);
bool tw_is_identifier_byte(char byte);
/* Whether `name` stands in `text` as a whole identifier. */
bool tw_has_identifier(const char *text, const char *name);
/* Perhaps with a namespace and template arguments. */
bool tw_is_function_name(const char *name);
const char *tw_c_string(tw_context *context, const char *text);

#endif
