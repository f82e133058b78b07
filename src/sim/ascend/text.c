/* What the host compiler must be told before it can build a kernel for the NPU. */
#include "sim/ascend/registers.h"

#include <ctype.h>
#include <regex.h>

static void define_call(tw_text *text, const tw_api_call *call, int row, const char *functor) {
    static const char *const roundings[] = {"_rn", "_rna", "_rd", "_ru", "_rz", "_ro", ""};
    static const char *const parts[] = {"", "_v2", "_v3", "_v4"};
    bool is_cast = call->roundings && !call->form;
    for (int i = 0; i < TW_COUNT(roundings); i++) {
        if (!((call->roundings ? call->roundings : TW_NO_SUFFIX) >> i & 1))
            continue;
        int number = row | (*roundings[i] ? i : TW_TO_EVEN) << TW_ROUNDING_SHIFT;
        for (int part = 0; part < (is_cast ? tw_cast_parts(call) : 1); part++)
            for (int saturates = 0; saturates <= !!(call->roundings & TW_MAY_SATURATE); saturates++)
                tw_appendf(text, "#define %s%s%s%s %s{%d}\n", call->name, roundings[i], saturates ? "_sat" : "",
                           parts[part], functor, number | part << TW_PART_SHIFT | saturates * TW_SATURATES);
        if (call->form && call->form->pipe != PIPE_S)
            tw_appendf(text, "#define %s%s_sync %s{%d}\n", call->name, roundings[i], functor,
                       number | TW_IS_SYNCHRONOUS);
    }
}

const char *tw_ascend_call_macros(tw_context *context, const tw_chip *chip) {
    tw_text text = {.context = context};
    int api = tw_model_of(context, chip)->api, section = 0;
    for (int row = 0; row < tw_api_call_count; row++) {
        const tw_api_call *call = &tw_api_calls[row];
        if (!call->form)
            section = call->code;
        else if (section & api && strcmp(call->name, call[-1].name) != 0)
            define_call(&text, call, row, "tw_asc");
    }
    for (int row = 0; api == TW_API_950 && row < tw_register_call_count; row++) {
        const tw_api_call *call = &tw_register_calls[row].call;
        bool moves = strstr(call->name, "_postupdate");
        if (!row || strcmp(call->name, tw_register_calls[row - 1].call.name) != 0)
            define_call(&text, call, row | moves * TW_MOVES_POINTER, moves ? "tw_post_update" : "tw_on_registers");
    }
    return tw_string(&text);
}

/* ---- The source. No change moves anything to another line ---- */

/* The host compiler has no address spaces, and would put these arrays on the stack. */
static const char *place_local_arrays(tw_context *context, const char *source) {
    regex_t declaration;
    if (regcomp(&declaration,
                "__(ubuf|cbuf|ca|cb|cc|fbuf)__[ \t]+([^][;=(){}*&]*[^][;=(){}*& \t])[ \t]+([A-Za-z_0-9]+)[ "
                "\t]*(\\[[^;=]*])[ \t]*;",
                REG_EXTENDED | REG_NEWLINE))
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
    tw_text text = {.context = context};
    for (regmatch_t parts[5]; !regexec(&declaration, source, TW_COUNT(parts), parts, 0); source += parts[0].rm_eo) {
        static const int order[] = {1, 3, 4, 2};
        tw_append_bytes(&text, source, (size_t)parts[0].rm_so);
        for (int i = 0; i < TW_COUNT(order); i++) {
            regmatch_t part = parts[order[i]];
            tw_appendf(&text, "%s%.*s", i ? ", " : "TW_LOCAL_ARRAY(", (int)(part.rm_eo - part.rm_so),
                       source + part.rm_so);
        }
        tw_append(&text, ");");
    }
    regfree(&declaration);
    tw_append(&text, source);
    return tw_string(&text);
}

/* Past the comment or quotation that starts here, or else past one character. */
static const char *past(const char *at, bool follows_digit) {
    if (at[0] == '/' && (at[1] == '/' || at[1] == '*')) {
        const char *end = strstr(at + 2, at[1] == '/' ? "\n" : "*/");
        return end ? end + (at[1] == '/' ? 0 : 2) : at + strlen(at);
    }
    if (*at != '"' && (*at != '\'' || follows_digit))
        return at + 1;
    char quote = *at++;
    for (; *at && *at != quote && *at != '\n'; at++)
        at += *at == '\\' && at[1];
    return at + (*at == quote);
}

/* The first of `wanted` from `at` on that is outside brackets, or the end of the text. */
static const char *find_outside(const char *at, const char *wanted) {
    for (int depth = 0; *at && (depth > 0 || !strchr(wanted, *at)); at = past(at, isdigit((unsigned char)at[-1])))
        depth += (*at == '(' || *at == '{') - (*at == ')' || *at == '}');
    return at;
}

/* Each __simd_vf__ function hands its body to the V pipe, as a closure. */
static const char *defer_functions(tw_context *context, const char *source) {
    static const char mark[] = "__simd_vf__";
    tw_text text = {.context = context};
    for (const char *at = source; *at; at = past(at, at > source && isdigit((unsigned char)at[-1]))) {
        if (*at != '_' || strncmp(at, mark, strlen(mark)) != 0)
            continue;
        const char *start = find_outside(at + 1, "{;#"), *end = *start == '{' ? find_outside(start + 1, "}") : "";
        if (!*end)
            continue;
        tw_appendf(&text, "%.*s{ tw_vector_function([=]() mutable %.*s}); ", (int)(start - source), source,
                   (int)(end - start), start);
        at = source = end;
    }
    tw_append(&text, source);
    return tw_string(&text);
}

const char *tw_adapt_ascend_text(tw_context *context, const char *text) {
    return defer_functions(context, place_local_arrays(context, text));
}

const char *tw_ascend_header(tw_context *context, const tw_chip *chip) {
    return tw_model_of(context, chip)->api == TW_API_950 ? "ascend950" : "ascend";
}
