/* Options by name, which is how bindings set them and saved kernels keep them. A name never changes. */
#include "runtime/kernel.h"

#include <stdlib.h>
#include <string.h>

typedef enum { FLAG, NUMBER, TEXT, PATH /* text that means nothing on another machine */ } option_kind;

#define OPTION(name, kind)                                                                                             \
    { #name, kind, offsetof(tw_options, name) }

static const struct {
    const char *name;
    option_kind kind;
    size_t offset;
} table[] = {
    OPTION(arch, TEXT),
    OPTION(fast_math, FLAG),
    OPTION(approximate_math, FLAG),
    OPTION(no_warp_specialization, FLAG),
    OPTION(no_tma, FLAG),
    OPTION(compile_flags, TEXT),
    OPTION(library_path, PATH),
    OPTION(z3_library, PATH),
    OPTION(z3_budget, NUMBER),
    OPTION(reuse, NUMBER),
    OPTION(buffer_alignment, NUMBER),
    OPTION(steering.workspace_versions, NUMBER),
    OPTION(steering.vector_pieces, NUMBER),
    OPTION(steering.cube_pieces, NUMBER),
    OPTION(steering.no_multibuffer, FLAG),
    OPTION(steering.no_cv_balance, FLAG),
};

bool tw_set_option(tw_options *options, const char *name, const char *value, tw_diagnostic *error) {
    int i = 0;
    while (i < TW_COUNT(table) && strcmp(table[i].name, name) != 0)
        i++;
    if (i == TW_COUNT(table))
        return tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0}, "there is no option '%s'", name);
    void *field = (char *)options + table[i].offset;
    if (table[i].kind == TEXT || table[i].kind == PATH) {
        *(const char **)field = value;
        return true;
    }
    char *end = NULL;
    long number = strtol(value, &end, 10);
    if (end == value || *end || number != (int)number)
        return tw_diagnose(error, TW_ERROR_ARGUMENT, (tw_position){0},
                           "the option %s must be a small integer, not '%s'", name, value);
    if (table[i].kind == FLAG)
        *(bool *)field = number;
    else
        *(int *)field = (int)number;
    return true;
}

void tw_copy_option_texts(tw_context *context, tw_options *options) {
    for (int i = 0; i < TW_COUNT(table); i++) {
        void *field = (char *)options + table[i].offset;
        if ((table[i].kind == TEXT || table[i].kind == PATH) && *(const char **)field)
            *(const char **)field = tw_format(context, "%s", *(const char **)field);
    }
}

void tw_list_options(tw_context *context, const tw_options *options,
                     void (*visit)(const char *name, const char *value, void *data), void *data) {
    for (int i = 0; i < TW_COUNT(table); i++) {
        const void *field = (const char *)options + table[i].offset;
        int number = table[i].kind == FLAG ? *(const bool *)field : table[i].kind == NUMBER ? *(const int *)field : 0;
        if (number)
            visit(table[i].name, tw_format(context, "%d", number), data);
        else if (table[i].kind == TEXT && *(const char *const *)field)
            visit(table[i].name, *(const char *const *)field, data);
    }
}
