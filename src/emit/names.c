#include "emit/names.h"

#include "base/text.h"

#include <string.h>

enum { LONGEST_NAME = 64 };

/* C++'s keywords, and the macros and library names that a compiler or a prelude brings without being asked. */
static const char keywords[] =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int "
    "long mutable namespace new noexcept not not_eq nullptr operator or or_eq printf private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch "
    "template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void "
    "volatile wchar_t while xor xor_eq assert defined errno i386 linux offsetof stderr stdin stdout unix EOF HUGE_VAL "
    "INFINITY NAN NULL M_E M_LN2 M_LN10 M_LOG2E M_LOG10E M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_SQRT2 M_SQRT1_2";

static bool is_identifier_byte(char byte) {
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') || byte == '_';
}

bool tw_has_identifier(const char *text, const char *name) {
    size_t length = strlen(name);
    for (const char *at = strstr(text, name); at; at = strstr(at + 1, name))
        if ((at == text || !is_identifier_byte(at[-1])) && !is_identifier_byte(at[length]))
            return true;
    return false;
}

static bool is_forbidden(const tw_names *names, const char *name) {
    size_t length = strlen(name);
    const char *ending = strrchr(name, '_');
    bool is_limit = ending && ending - name > 2 && tw_has_identifier("_MAX _MIN _WIDTH", ending);
    return name[0] == '_' || (name[0] >= '0' && name[0] <= '9') || !strncmp(name, "tw_", 3) ||
           !strncmp(name, "TW_", 3) || (length > 5 && !strcmp(name + length - 2, "_t")) || is_limit ||
           tw_has_identifier(keywords, name) || (names->is_reserved && names->is_reserved(name));
}

static int bucket_of(const tw_names *names, const char *name) {
    unsigned hash = 0;
    for (; *name; name++)
        hash = hash * 31 + (unsigned char)*name;
    return (int)(hash % TW_COUNT(names->latest));
}

static bool is_taken(const tw_names *names, const char *name) {
    for (int at = names->latest[bucket_of(names, name)]; at; at = names->taken.items[at - 1].previous)
        if (strcmp(names->taken.items[at - 1].text, name) == 0)
            return true;
    return false;
}

void tw_reserve_name(tw_names *names, const char *name) {
    int bucket = bucket_of(names, name);
    TW_PUSH(names->context, names->taken, (tw_taken_name){name, bucket, names->latest[bucket]});
    names->latest[bucket] = names->taken.count;
}

void tw_release_names(tw_names *names, int count) {
    while (names->taken.count > count) {
        const tw_taken_name *last = &names->taken.items[--names->taken.count];
        names->latest[last->bucket] = last->previous;
    }
}

const char *tw_take_name(tw_names *names, const char *wanted) {
    tw_text text = {.context = names->context};
    for (const char *at = wanted; *at && text.length < LONGEST_NAME; at++)
        if (is_identifier_byte(*at))
            tw_append_bytes(&text, at, 1);
    const char *base = text.length ? tw_string(&text) : "value";
    if (is_forbidden(names, base))
        base = tw_format(names->context, "my_%s_", base);
    const char *name = base;
    /* After a few tries the suffix jumps ahead, so that a thousand equal names do not take a million steps. */
    for (int suffix = 2; is_taken(names, name); suffix = suffix < 9                    ? suffix + 1
                                                         : suffix < names->taken.count ? names->taken.count
                                                                                       : suffix + 1)
        name = tw_format(names->context, "%s_%d", base, suffix);
    tw_reserve_name(names, name);
    return name;
}

bool tw_is_function_name(const char *name) {
    bool is_name = is_identifier_byte(*name) || *name == ':';
    for (int depth = 0; *name && is_name; name++) {
        depth += (*name == '<') - (*name == '>');
        is_name = depth >= 0 && (is_identifier_byte(*name) || strchr(depth ? ":<>, -" : ":>", *name));
    }
    return is_name;
}

/* Everything but plain words is escaped, so that the text can neither end the literal nor pass for a primitive. */
const char *tw_c_string(tw_context *context, const char *text) {
    tw_text out = {context};
    tw_append(&out, "\"");
    for (; *text; text++)
        tw_appendf(&out, is_identifier_byte(*text) || strchr(" .,:;<=>!+-()[]'%", *text) ? "%c" : "\\%03o",
                   (unsigned char)*text);
    tw_append(&out, "\"");
    return tw_string(&out);
}
