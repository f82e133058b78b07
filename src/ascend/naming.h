/* Rewriting operators as longer expressions, whose parts are used several times. */
#ifndef TW_ASCEND_NAMING_H
#define TW_ASCEND_NAMING_H

#include "ir/stmt.h"

typedef struct {
    tw_ir *ir;
    tw_block lets;    /* to go before the statement */
    tw_expr *reached; /* whether the program evaluates the expression in hand */
    void *data;
} tw_namer;

/* The value itself if it is short, and else a let, which is evaluated only where that does no harm. */
tw_expr *tw_named(tw_namer *namer, const char *name, tw_expr *value);

/* `old` is the expression before its operands were rewritten, and `expr` after. */
typedef tw_expr *tw_naming_rule(tw_namer *namer, const tw_expr *old, tw_expr *expr);
/* Rewrites a statement's own operands from the leaves up, and returns the lets that they then need. */
tw_block tw_rewrite_with_lets(tw_ir *ir, tw_stmt *stmt, tw_naming_rule *rule, void *data);

#endif
