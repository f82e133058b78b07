/* A libFuzzer target. An input is text IR, then one byte that picks the chip. Whatever the text, the compiler must give
 * source or a diagnostic that blames the kernel; and text that parses must print and parse again as the same.
 *
 * Few changes of bytes leave a kernel valid, so most mutations here work on lines, words and numbers instead. */
#include "base/text.h"
#include "ir/text.h"
#include "ir/verify.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static const tw_options chips[] = {{TW_TARGET_CUDA, "sm_90"},
                                   {TW_TARGET_CUDA, "sm_80"},
                                   {.target = TW_TARGET_ASCEND_A2},
                                   {.target = TW_TARGET_ASCEND_950}};

typedef struct {
    const char *at;
    size_t length;
} span;

typedef struct {
    tw_context context;
    span text;
    const char *printed;
} reading;

static void read_and_print(void *data) {
    reading *r = data;
    tw_ir *ir = tw_parse_ir(&r->context, "input", r->text.at, r->text.length);
    tw_verify(ir);
    r->printed = tw_print_ir(ir, false);
}

static _Noreturn void report(const char *what, const char *detail) {
    fprintf(stderr, "FINDING: %s: %s\n", what, detail);
    abort();
}

static bool parses(span text) {
    reading first = {.text = text}, second = {0};
    bool is_valid = tw_try(&first.context, read_and_print, &first);
    if (is_valid) {
        second.text = (span){first.printed, strlen(first.printed)};
        if (!tw_try(&second.context, read_and_print, &second))
            report("printed text does not parse", second.context.error.cause);
        if (strcmp(first.printed, second.printed) != 0)
            report("printed text parses as another kernel", second.printed);
    }
    tw_context_free(&first.context);
    tw_context_free(&second.context);
    return is_valid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    span text = {(const char *)data, size - 1};
    if (!size || !parses(text))
        return 0;
    tw_diagnostic error;
    tw_kernel *kernel = tw_kernel_create(text.at, text.length, &chips[data[size - 1] % TW_COUNT(chips)], &error);
    if (!kernel && error.kind != TW_ERROR_KERNEL)
        report("the error is not the kernel's", error.cause);
    tw_kernel_destroy(kernel);
    return 0;
}

/* ---- Mutations ---- */

static int is_in_line(int c) { return c != '\n'; }
static int is_in_word(int c) { return isalnum(c) || c == '_'; }
static int is_operator(int c) { return c && strchr("+-*/%<>&|^", c); }

/* The first run of such bytes at or after a random place; empty if there is none. */
static span random_run(span text, int (*belongs)(int), unsigned *seed) {
    size_t start = (size_t)rand_r(seed) % text.length;
    while (start < text.length && !belongs((unsigned char)text.at[start]))
        start++;
    size_t end = start;
    while (end < text.length && belongs((unsigned char)text.at[end]))
        end++;
    while (start && start < end && belongs((unsigned char)text.at[start - 1]))
        start--;
    return (span){text.at + start, end - start};
}

/* One of some words that spaces part. */
static span one_of(const char *words, unsigned *seed) {
    return random_run((span){words, strlen(words)}, isgraph, seed);
}

static bool is_among(span word, const char *words) {
    for (const char *at = words; *at; at += strcspn(at, " "), at += *at == ' ')
        if (strcspn(at, " ") == word.length && memcmp(at, word.at, word.length) == 0)
            return true;
    return false;
}

static span word_for(span old, span text, unsigned *seed) {
    static const char *const kinds[] = {
        "bool i8 i16 i32 i64 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64",
        "shared fragment local workspace ub l1 l0a l0b l0c",
        "sum max min and or xor exchange compare pow trunc_div trunc_mod",
        "not neg abs exp exp2 log log2 sqrt rsqrt tanh sin cos erf floor ceil trunc round",
    };
    for (int i = 0; i < TW_COUNT(kinds); i++)
        if (is_among(old, kinds[i]))
            return one_of(kinds[i], seed);
    return random_run(text, is_in_word, seed);
}

static size_t replace(uint8_t *data, size_t size, size_t most, span old, span new) {
    char kept[512];
    size_t start = (size_t)(old.at - (const char *)data);
    if (new.length > sizeof kept || size - old.length + new.length > most)
        return size;
    memcpy(kept, new.at, new.length);
    memmove(data + start + new.length, data + start + old.length, size - start - old.length);
    memcpy(data + start, kept, new.length);
    return size - old.length + new.length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    static const char numbers[] = "0 1 2 3 4 7 8 16 17 32 33 64 128 255 256 1024 65536 1048576 2147483647 4294967296 "
                                  "9223372036854775807 -1";
    int kind = rand_r(&seed) % 10;
    if (size < 2 || kind < 2)
        return LLVMFuzzerMutate(data, size, most);
    span text = {(const char *)data, size - 1}, line = random_run(text, is_in_line, &seed), old;
    switch (kind) {
    case 2: data[size - 1] = (uint8_t)rand_r(&seed); return size;
    case 3: return replace(data, size, most, line, (span){"", 0});
    case 4:
        old = (span){random_run(text, is_in_line, &seed).at, 0};
        line.length += line.at + line.length < text.at + text.length;
        return replace(data, size, most, old, line);
    case 5:
        old = random_run(text, is_operator, &seed);
        return replace(data, size, most, old, one_of("+ - * / // % << >> < <= == != & | ^", &seed));
    case 6:
    case 7: old = random_run(text, isdigit, &seed); return replace(data, size, most, old, one_of(numbers, &seed));
    default:
        old = random_run(text, is_in_word, &seed);
        return replace(data, size, most, old, word_for(old, text, &seed));
    }
}
