/* Prints flattened IR as C++ statements. It decides nothing: a target prints its own prelude, signature and buffer
 * declarations through it, and hands it the body.
 *
 * Beyond C's operators, the text calls these, which each target's prelude defines where tw_printer_uses says so:
 * tw_floor_div, tw_floor_mod, tw_min, tw_max, tw_abs; tw_exp and the other operators on floats, as tw_<name>;
 * tw_cast<To>(x) to or from an 8- or 16-bit float, always with f32 on the other side; tw_bitcast<To>(x), which also
 * spells infinities and NaN; tw_assert(condition, "message"); printf. In a function with threads, all but tw_assert
 * start with TW_THREAD_HELPER_PREFIX instead. */
#ifndef TW_EMIT_C_PRINTER_H
#define TW_EMIT_C_PRINTER_H

#include "base/text.h"
#include "ir/stmt.h"
#include "machine/compilation.h"

#define TW_THREAD_HELPER_PREFIX "tw_simt_"

typedef struct tw_printer tw_printer;

typedef struct {
    const char *type_names[TW_DTYPE_COUNT]; /* NULL: the chip has no such type, and using it is an error */
    const char *unroll;                     /* the line before a loop to unroll, or NULL */
    const char *local_prefix;               /* before the declaration of a local array, or NULL */
    /* Whether a name of the user's would collide with one of the target's, beyond C++'s keywords and tw_. */
    bool (*is_reserved)(const char *name);
    /* What follows `if` to select a stream, with its brackets if it needs them. NULL for a last stream: `else`. */
    const char *stream_conditions[TW_ROLE_COUNT];
    /* Prints the allocation of a buffer that is not local. */
    void (*declare)(tw_printer *printer, const tw_buffer *buffer);
    /* Functions are printed before the kernel, and take all that they use from it as parameters. In one without
     * threads, a local array is a register and a loop counts in 16 bits. */
    void (*open_function)(tw_printer *printer, const tw_stmt *function, const char *name, const char *parameters);
    void (*call_function)(tw_printer *printer, const tw_stmt *function, const char *name, const char *arguments);
    const char *const *qualifiers; /* of a pointer, by space */
    const char *register_prefix;   /* makes an element's type that of a register */
} tw_c_dialect;

tw_printer *tw_new_printer(tw_compilation *compilation, const tw_c_dialect *dialect);

/* Identifiers: the user's name wherever it is safe and free. */
const char *tw_c_var(tw_printer *printer, const tw_var *var);
const char *tw_c_buffer(tw_printer *printer, const tw_buffer *buffer);
const char *tw_c_entry(tw_printer *printer);
const char *tw_c_type(tw_printer *printer, tw_dtype dtype);

/* One indented line, blamed on the statement being printed. A line that ends in '{' or starts with '}' moves the
 * indentation. */
void tw_print_line(tw_printer *printer, const char *format, ...) TW_PRINTF(2);
void tw_print_block(tw_printer *printer, tw_stmt *block);

/* Whether the text so far has this identifier. */
bool tw_printer_uses(const tw_printer *printer, const char *name);
/* The paragraphs of `prelude` that the text needs. Paragraphs are parted by blank lines; one that starts with
 * "// name, name: ..." is kept if the text or a later kept paragraph uses one of those names, and any other always. */
const char *tw_needed_prelude(const tw_printer *printer, const char *prelude);
/* Returns `text` after the paragraphs of `definitions` that are needed. The prelude then also serves those two. */
const char *tw_add_appendix(tw_printer *printer, const char *definitions, const char *text);
/* Sets program->source to `head` and then the text, with program->lines and program->entry. */
void tw_finish_printing(tw_printer *printer, const char *head);

#endif
