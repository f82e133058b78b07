#include "ir/syntax.h"

#include "base/integer.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

const char *const tw_place_names[] = {"thread", "offset", NULL};
const char *const tw_order_names[] = {"any", "rows", "columns", NULL};

/* Other keywords are known by their place, so a new operation never changes what an old text means. */
static const char *const reserved[] = {"true", "false", "inf", "nan", "if", "on", "valid"};
/* Longer ones first. */
static const char *const symbols[] = {"+:", "->", "//", "<<", ">>", "==", "!=", "<=", "+", "-", "*", "/", "%", "&",
                                      "|",  "^",  "<",  "=",  "(",  ")",  "[",  "]",  "{", "}", ",", ":", "@"};

static bool is_digit(int c) { return c >= '0' && c <= '9'; }
static bool is_letter(int c) { return c == '_' || c >= 0x80 || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

bool tw_is_plain_name(const char *name) {
    for (int i = 0; i < TW_COUNT(reserved); i++)
        if (strcmp(name, reserved[i]) == 0)
            return false;
    const unsigned char *at = (const unsigned char *)name;
    while (is_letter(*at) || is_digit(*at))
        at++;
    return !*at && is_letter((unsigned char)*name);
}

double tw_read_real(tw_context *context, const char *digits) {
    /* strtod's decimal point depends on the locale, so 1.5e3 is handed over as 15e2. */
    int whole = (int)strcspn(digits, ".e");
    const char *fraction = digits + whole + (digits[whole] == '.');
    int places = (int)strcspn(fraction, "e");
    double exponent = fraction[places] ? (double)strtol(fraction + places + 1, NULL, 10) : 0;
    return strtod(tw_format(context, "%.*s%.*se%.0f", whole, digits, places, fraction, exponent - places), NULL);
}

typedef struct {
    tw_context *context;
    tw_position position;
    const char *at, *end;
} lexer;

static int peek(const lexer *l, int ahead) { return l->end - l->at > ahead ? (unsigned char)l->at[ahead] : -1; }

static bool skip(lexer *l, const char *text) {
    size_t length = strlen(text);
    if ((size_t)(l->end - l->at) < length || memcmp(l->at, text, length) != 0)
        return false;
    l->at += length;
    return true;
}

static void skip_digits(lexer *l) {
    while (is_digit(peek(l, 0)))
        l->at++;
}

static const char *text_since(const lexer *l, const char *start) {
    size_t length = (size_t)(l->at - start);
    return memcpy(tw_allocate(l->context, length + 1, 1), start, length);
}

static uint64_t integer_since(const lexer *l, const char *start) {
    uint64_t value = 0;
    for (const char *digit = start; digit < l->at; digit++)
        if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *digit - '0', &value))
            tw_fail(l->context, l->position, "the number %.40s is too large", text_since(l, start));
    return value;
}

static void read_number(lexer *l, tw_token *token) {
    const char *start = l->at;
    skip_digits(l);
    const char *whole_end = l->at;
    if (skip(l, "."))
        skip_digits(l);
    int sign = peek(l, 1) == '+' || peek(l, 1) == '-';
    if (peek(l, 0) == 'e' && is_digit(peek(l, 1 + sign))) {
        l->at += 1 + sign;
        skip_digits(l);
    }
    token->kind = l->at == whole_end ? TW_TOKEN_INTEGER : TW_TOKEN_REAL;
    token->text = text_since(l, start);
    token->number = token->kind == TW_TOKEN_INTEGER ? integer_since(l, start) : 0;
}

/* After a backslash: a quote, another backslash, or \u0001 to \u007f. */
static char read_escape(lexer *l) {
    if (peek(l, 0) == '"' || peek(l, 0) == '`' || peek(l, 0) == '\\')
        return *l->at++;
    if (skip(l, "u00") && peek(l, 1) >= 0) {
        char digits[] = {l->at[0], l->at[1], '\0'};
        long code = strspn(digits, "0123456789abcdefABCDEF") == 2 ? strtol(digits, NULL, 16) : 0;
        l->at += 2;
        if (code > 0 && code < 0x80)
            return (char)code;
    }
    tw_fail(l->context, l->position, "unknown escape\tthe escapes are \\\", \\`, \\\\ and \\u0001 to \\u007f");
}

static const char *read_quoted(lexer *l) {
    char quote = *l->at++;
    tw_text text = {.context = l->context};
    while (peek(l, 0) != quote) {
        if (peek(l, 0) <= 0 || peek(l, 0) == '\n')
            tw_fail(l->context, l->position, "the closing %c is missing", quote);
        char c = *l->at++;
        if (c == '\\')
            c = read_escape(l);
        tw_append_bytes(&text, &c, 1);
    }
    l->at++;
    return tw_string(&text);
}

static void read_name(lexer *l, tw_token *token) {
    const char *start = l->at;
    while (is_letter(peek(l, 0)) || is_digit(peek(l, 0)))
        l->at++;
    token->kind = l->at > start ? TW_TOKEN_WORD : TW_TOKEN_NAME;
    token->text = l->at > start ? text_since(l, start) : read_quoted(l);
    if (peek(l, 0) == '.' && is_digit(peek(l, 1))) {
        start = ++l->at;
        skip_digits(l);
        token->kind = TW_TOKEN_NAME;
        token->number = integer_since(l, start);
    }
}

static const char *read_symbol(lexer *l) {
    for (int i = 0; i < TW_COUNT(symbols); i++)
        if (*l->at == *symbols[i] && skip(l, symbols[i]))
            return symbols[i];
    int c = peek(l, 0);
    if (c > ' ' && c < 0x7f)
        tw_fail(l->context, l->position, "unexpected character '%c'", c);
    tw_fail(l->context, l->position, "unexpected byte 0x%02x", c);
}

static tw_token read_token(lexer *l) {
    const char *start = l->at;
    while (peek(l, 0) == ' ' || peek(l, 0) == '\t' || peek(l, 0) == '\r')
        l->at++;
    if (peek(l, 0) == '#')
        while (peek(l, 0) >= 0 && peek(l, 0) != '\n')
            l->at++;
    tw_token token = {.line = l->position.line, .follows_space = l->at > start, .text = ""};
    int c = peek(l, 0);
    if (c < 0) {
        token.kind = TW_TOKEN_END;
    } else if (c == '\n' || c == ';') {
        token.kind = TW_TOKEN_NEWLINE;
        l->position.line += *l->at++ == '\n';
    } else if (is_digit(c)) {
        read_number(l, &token);
    } else if (is_letter(c) || c == '`') {
        read_name(l, &token);
    } else {
        token.kind = c == '"' ? TW_TOKEN_STRING : TW_TOKEN_SYMBOL;
        token.text = c == '"' ? read_quoted(l) : read_symbol(l);
    }
    return token;
}

const tw_token *tw_tokenise(tw_context *context, const char *file, const char *text, size_t length) {
    lexer l = {context, {file, 1}, text, text + length};
    skip(&l, "\xef\xbb\xbf");
    TW_LIST(tw_token) tokens = {0};
    do
        TW_PUSH(context, tokens, read_token(&l));
    while (tokens.count < 2 || tokens.items[tokens.count - 2].kind != TW_TOKEN_END);
    return tokens.items;
}

static int bucket_of(const tw_scope *scope, const char *name) {
    uint32_t hash = 0;
    for (const char *at = name; *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    return (int)(hash % (uint32_t)TW_COUNT(scope->buckets));
}

void tw_scope_bind(tw_context *context, tw_scope *scope, tw_binding binding) {
    tw_binding **bucket = &scope->buckets[bucket_of(scope, binding.name)];
    binding.older = scope->newest;
    binding.older_in_bucket = *bucket;
    scope->newest = *bucket = TW_NEW(context, tw_binding);
    **bucket = binding;
}

const tw_binding *tw_scope_find(const tw_scope *scope, const char *name, const uint64_t *suffix) {
    const tw_binding *binding = scope->buckets[bucket_of(scope, name)];
    while (binding && ((suffix && binding->suffix != *suffix) || strcmp(binding->name, name) != 0))
        binding = binding->older_in_bucket;
    return binding;
}

void tw_scope_leave(tw_scope *scope, const tw_binding *newest) {
    for (; scope->newest != newest; scope->newest = scope->newest->older)
        scope->buckets[bucket_of(scope, scope->newest->name)] = scope->newest->older_in_bucket;
}

tw_dtype tw_literal_type(bool is_real, tw_dtype wanted) {
    if (is_real)
        return tw_is_float(wanted) ? wanted : TW_F32;
    return wanted == TW_BOOL ? TW_I32 : wanted;
}

tw_dtype tw_wanted_type(const tw_stmt *stmt) {
    return stmt->region_count && stmt->op < TW_EXTERN ? stmt->regions[0].buffer->dtype : TW_BOOL;
}

tw_dtype tw_bound_type(const tw_stmt *stmt, int var) {
    return var < stmt->arg_count && !tw_ops[stmt->op].has_text ? stmt->args[var]->dtype : TW_I32;
}

tw_expr *tw_packed_stride(tw_ir *ir, const tw_buffer *buffer, int axis) {
    tw_expr *stride = tw_index(ir, 1);
    for (int inner = buffer->rank - 1; inner > axis; inner--) {
        tw_expr *extent = buffer->shape[inner];
        bool both_constant = stride->op == TW_INT && extent->op == TW_INT;
        stride = both_constant ? tw_index(ir, tw_saturating_multiply(stride->integer, extent->integer))
                               : tw_mul(ir, stride, extent);
    }
    return stride;
}
