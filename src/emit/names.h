/* Turning users' names into C++ identifiers that collide with nothing. */
#ifndef TW_EMIT_NAMES_H
#define TW_EMIT_NAMES_H

#include "base/context.h"

typedef struct {
    const char *text;
    int bucket, previous; /* the name before it in that bucket, counted from 1 */
} tw_taken_name;

/* The names in scope. */
typedef struct {
    tw_context *context;
    bool (*is_reserved)(const char *name); /* may be NULL */
    TW_LIST(tw_taken_name) taken;
    int latest[256]; /* in each bucket, counted from 1 */
} tw_names;

const char *tw_take_name(tw_names *names, const char *wanted);
void tw_reserve_name(tw_names *names, const char *name);
/* Leaves a scope, before which `count` names were taken. */
void tw_release_names(tw_names *names, int count);
/* Whether `name` stands in `text` as a whole identifier. */
bool tw_has_identifier(const char *text, const char *name);
/* Perhaps with a namespace and template arguments. */
bool tw_is_function_name(const char *name);
const char *tw_c_string(tw_context *context, const char *text);

#endif
