/* The text form of the IR, which docs/ir.md describes. It holds every field of ir.h but ids and derived facts. */
#ifndef TW_IR_TEXT_H
#define TW_IR_TEXT_H

#include "ir/ir.h"

enum {
    TW_TEXT_VERSION = 1,
    TW_MAX_NESTING = 200 /* of statements, which bounds every recursion over them */
};

/* The strings live in the kernel's context. */
const char *tw_print_ir(const tw_ir *ir, bool with_positions);
/* For messages: names appear as they are, even where two are alike. */
const char *tw_print_expr(const tw_ir *ir, const tw_expr *expr);

/* Errors in the text are blamed on its own lines, under the name `file`, and so is whatever carries no position. The
 * result is not verified. Its scalar parameters have the lowest variable ids. */
tw_ir *tw_parse_ir(tw_context *context, const char *file, const char *text, size_t length);

#endif
