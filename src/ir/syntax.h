/* What the printer and the parser of the text form share: tokens, scopes, and the rules for what may be left out. */
#ifndef TW_IR_SYNTAX_H
#define TW_IR_SYNTAX_H

#include "ir/stmt.h"

/* ---- Tokens ---- */

typedef enum {
    TW_TOKEN_END,
    TW_TOKEN_NEWLINE, /* or a semicolon */
    TW_TOKEN_WORD,
    TW_TOKEN_NAME, /* in backquotes or with a suffix, so never a keyword */
    TW_TOKEN_INTEGER,
    TW_TOKEN_REAL,
    TW_TOKEN_STRING,
    TW_TOKEN_SYMBOL
} tw_token_kind;

typedef struct {
    tw_token_kind kind;
    int line;
    bool follows_space;
    const char *text; /* without quotes, escapes and suffix */
    uint64_t number;  /* an integer's value, or a name's suffix */
} tw_token;

/* Ends with two TW_TOKEN_END, so that looking one ahead is always safe. */
const tw_token *tw_tokenise(tw_context *context, const char *file, const char *text, size_t length);
/* Whether a name needs no backquotes. */
bool tw_is_plain_name(const char *name);
/* The value of a number's digits, whatever the locale. */
double tw_read_real(tw_context *context, const char *digits);

/* ---- Scopes. Things of one name that are visible together are spelt x, x.1, x.2. ---- */

typedef struct tw_binding {
    const char *name;
    uint64_t suffix;
    tw_var *var; /* or else */
    tw_buffer *buffer;
    struct tw_binding *older, *older_in_bucket;
} tw_binding;

/* Starts zeroed. */
typedef struct {
    tw_binding *newest, *buckets[256];
} tw_scope;

void tw_scope_bind(tw_context *context, tw_scope *scope, tw_binding binding);
/* The newest binding of a name; of that suffix too, unless `suffix` is NULL. */
const tw_binding *tw_scope_find(const tw_scope *scope, const char *name, const uint64_t *suffix);
/* Forgets all that was bound since `newest` had this value. */
void tw_scope_leave(tw_scope *scope, const tw_binding *newest);

/* ---- Defaults ---- */

extern const char *const tw_place_names[];
extern const char *const tw_order_names[];

/* The type of a bare number where a value of type `wanted` belongs. TW_BOOL stands for no wish. */
tw_dtype tw_literal_type(bool is_real, tw_dtype wanted);
/* What is wanted of a statement's args, and the type of a variable that it binds. */
tw_dtype tw_wanted_type(const tw_stmt *stmt);
tw_dtype tw_bound_type(const tw_stmt *stmt, int var);
tw_expr *tw_packed_stride(tw_ir *ir, const tw_buffer *buffer, int axis);

#endif
