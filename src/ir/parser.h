/* The parser's state and its cursor over the tokens, shared by parse.c and parse_expr.c. */
#ifndef TW_IR_PARSER_H
#define TW_IR_PARSER_H

#include "ir/syntax.h"

typedef struct {
    tw_ir *ir;
    const char *file;      /* of the text itself */
    const char *user_file; /* the last that a position named */
    const tw_token *token;
    tw_scope scope;
    int expr_depth, block_depth;
} tw_parser;

/* Both blame the line of the token in hand. */
#define TW_PARSE_FAIL(p, ...) tw_fail((p)->ir->context, (tw_position){(p)->file, (p)->token->line}, __VA_ARGS__)
_Noreturn void tw_expected(const tw_parser *p, const char *what);

/* Whether a token is this symbol or keyword. */
bool tw_token_is(const tw_token *token, const char *text);
static inline bool tw_token_is_name(const tw_token *token) {
    return token->kind == TW_TOKEN_WORD || token->kind == TW_TOKEN_NAME;
}
bool tw_accept(tw_parser *p, const char *text);
void tw_expect(tw_parser *p, const char *text);
/* What the token in hand names; NULL if nothing. */
const tw_binding *tw_find_name(const tw_parser *p);

int64_t tw_parse_integer(tw_parser *p, int64_t least, int64_t most);
tw_dtype tw_parse_dtype(tw_parser *p);
/* Moves ir->here, if a position comes next. */
bool tw_parse_position(tw_parser *p);
/* See tw_literal_type for `wanted`. */
tw_expr *tw_parse_expr(tw_parser *p, tw_dtype wanted);
/* A whole buffer, a box or an element. */
tw_region tw_parse_region(tw_parser *p);

#endif
