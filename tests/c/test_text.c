/* The text form and the verifier: round trips, one case for each diagnostic, and mutated input. */
#include "check.h"

#include "base/text.h"
#include "ir/stmt.h"
#include "ir/text.h"
#include "ir/verify.h"

#include <math.h>

static tw_context context;

typedef struct {
    const char *text;
    size_t length;
    tw_ir *ir;
} reading;

static void read_and_verify(void *data) {
    reading *r = data;
    r->ir = tw_parse_ir(&context, "input", r->text, r->length);
    tw_verify(r->ir);
}

static tw_ir *parse_bytes(const char *text, size_t length) {
    reading r = {text, length};
    if (tw_try(&context, read_and_verify, &r))
        return r.ir;
    last_error = context.error;
    return NULL;
}

static tw_ir *parse(const char *text) { return parse_bytes(text, strlen(text)); }

static void check_round_trip(const tw_ir *ir) {
    const char *text = tw_print_ir(ir, true);
    const tw_ir *again = parse(text);
    if (CHECK(again))
        CHECK_HAS(tw_print_ir(again, true), text);
}

/* The input of the test that has every form. */
static const char *every_form(void) {
    char *text = tw_allocate(&context, 1 << 16, 1);
    FILE *file = fopen("../ir/text_version_1.tir", "rb");
    if (!file || !fread(text, 1, (1 << 16) - 1, file))
        exit(1);
    fclose(file);
    *strstr(text, "# expect") = '\0';
    return text;
}

static void test_positions(void) {
    const tw_ir *ir = parse("tilewright 1\n@\"a.py\":7 kernel k {\n tensor A: i32[4]\n"
                            "@9 A[0] = A[1] + @\"b.py\":2(A[2] // A[3])\n@3 alloc @1 x: local i32[]\nx[] = 0\n}");
    if (!CHECK(ir))
        return;
    ir = parse(tw_print_ir(ir, true));
    const tw_stmt *store = ir->body, *alloc = store->next;
    const tw_expr *sum = store->args[0];
    CHECK(ir->position.line == 7 && store->position.line == 9 && sum->args[0]->position.line == 9);
    CHECK(sum->args[1]->position.line == 2 && strcmp(sum->args[1]->position.file, "b.py") == 0);
    CHECK(alloc->position.line == 3 && alloc->regions[0].buffer->position.line == 1);
    CHECK(alloc->next->position.line == 6 && strcmp(alloc->next->position.file, "input") == 0);
}

static void test_names(void) {
    static const char *const names[] = {"x", "x",   "for", "if",    "inf", "true", "max", "f32",  "和",
                                        "",  "a b", "x.1", "`\\\"", "1st", "a\nb", "x",   "size", "valid"};
    tw_ir *ir = tw_new_ir(&context, "k");
    tw_block block = {0};
    tw_expr *sum = tw_index(ir, 1);
    for (int i = 0; i < TW_COUNT(names); i++) {
        tw_var *var = tw_new_var(ir, names[i], TW_I32);
        tw_buffer *buffer = tw_new_buffer(ir, names[i], TW_LOCAL, TW_I32, 0, NULL);
        tw_emit(&block, tw_let(ir, var, sum));
        tw_emit(&block, tw_alloc(ir, buffer));
        tw_emit(&block, tw_store(ir, buffer, &sum, sum));
        sum = tw_add(ir, sum, tw_add(ir, tw_use(ir, var), tw_load(ir, buffer, &sum)));
    }
    ir->body = block.first;
    const tw_ir *again = parse(tw_print_ir(ir, false));
    if (!CHECK(again))
        return;
    for (const tw_stmt *old = ir->body, *stmt = again->body; old; old = old->next, stmt = stmt->next) {
        if (stmt->op == TW_LET)
            CHECK(strcmp(stmt->vars[0]->name, old->vars[0]->name) == 0 && stmt->args[0]->hash == old->args[0]->hash);
        else
            CHECK(strcmp(stmt->regions[0].buffer->name, old->regions[0].buffer->name) == 0);
    }
}

static void test_floats_keep_their_bits(void) {
    uint64_t bits = 1;
    for (int i = 0; i < 3000; i++) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        tw_dtype dtype = (tw_dtype)(TW_F8E4M3 + i % (TW_DTYPE_COUNT - TW_F8E4M3));
        tw_ir *ir = tw_new_ir(&context, "k");
        tw_expr *value = tw_real(ir, dtype, tw_float_from_bits(dtype, bits >> (64 - 8 * tw_bytes(dtype))));
        ir->body = tw_let(ir, tw_new_var(ir, "x", dtype), value);
        const tw_ir *again = parse(tw_print_ir(ir, false));
        CHECK(again && (isnan(value->real) ? isnan(again->body->args[0]->real) : tw_same(value, again->body->args[0])));
    }
}

static void test_files_as_saved(void) {
    const tw_ir *clean = parse(KERNEL("let x = 1"));
    const tw_ir *saved = parse("\xef\xbb\xbftilewright 1\r\nkernel k {\t# 注释\r\n\tlet x = 1\r\n}");
    if (CHECK(clean && saved))
        CHECK_HAS(tw_print_ir(saved, true), tw_print_ir(clean, true));
}

#define WITH_TILES(line)                                                                                               \
    KERNEL("tensor A: f32[n, 8]; size n: i32; alloc a: shared f32[4, 8]; alloc v: shared f32[4]; " line)

static const struct {
    const char *text, *cause;
} refusals[] = {
    {"\n\nkernel k {}", "not Tilewright's text IR"},
    {"\n\ntilewright 2", "this release reads up to 1"},
    {"tilewright 1\nkernel k {\nlet x = 1", "expected the end of the line before the end of the text"},
    {"tilewright 1\nkernel k {}\nkernel", "expected the end of the text"},
    {KERNEL("let x = $"), "unexpected character '$'"},
    {KERNEL("let x = \x01"), "unexpected byte 0x01"},
    {KERNEL("assert \"open"), "the closing \" is missing"},
    {KERNEL("assert \"\\q\", true"), "unknown escape"},
    {KERNEL("let x = 99999999999999999999"), "too large"},
    {KERNEL("let x = 2147483648"), "2147483648 is not a value of i32"},
    {KERNEL("let x = -1:u8"), "-1 is not a value of u8"},
    {KERNEL("let x = 1.5:i32"), "1.5 is not a value of i32"},
    {KERNEL("let x = y"), "unknown name 'y'"},
    {KERNEL("if true { let y = 1 }; let x = y"), "unknown name 'y'"},
    {KERNEL("let x = cosh(1.0)"), "unknown function 'cosh'"},
    {KERNEL("let x = 1; let y = -x"), "only a number may follow a minus"},
    {KERNEL("let x = 1 +"), "expected an expression before the end of the line"},
    {KERNEL("let x: f128 = 1"), "expected a type"},
    {KERNEL("launch"), "expected a statement, not 'launch'"},
    {KERNEL("barrier on warp"), "expected control, threads"},
    {KERNEL("call 3"), "expected text in double quotes"},
    {KERNEL("size n; size n"), "two parameters named 'n'"},
    {KERNEL("@4 size n"), "takes no position"},
    {KERNEL("tensor A: f32[4] strides=[1, 1]"), "needs that many strides"},
    {KERNEL("tensor A: f32[1, 1, 1, 1, 1, 1, 1, 1, 1]"), "at most 8 axes"},
    {KERNEL("size n; alloc a: shared f32[n]"), "shape must be constant"},
    {WITH_TILES("a[0] = 1"), "a has rank 2"},
    {WITH_TILES("let x = a"), "one element of a, not a tile"},
    {WITH_TILES("copy a, A"), "A has a run-time shape"},
    {WITH_TILES("copy a, n"), "expected the name of a buffer"},

    {KERNEL("let x: f32 = 1"), "x must be int32, not float32"},
    {KERNEL("let x = 1:u8 + 1:i8"), "the operands of add are uint8 and int8"},
    {KERNEL("let x = exp(1)"), "exp does not take int32"},
    {KERNEL("let x = bitcast(1):f16"), "differs in size"},
    {KERNEL("if 1 {}"), "a condition must be bool"},
    {KERNEL("barrier if 1"), "a guard must be bool"},
    {KERNEL("for i = 0, 1.5 {}"), "must be int32 or int64, not float32"},
    {KERNEL("break"), "break is not inside a serial loop"},
    {KERNEL("for k = 0, 2 { parallel i = 4 { continue } }"), "continue is not inside a serial loop"},
    {KERNEL("stream { stream {} }"), "a stream cannot be inside another"},
    {KERNEL("parallel i, j = 4 {}"), "2 indices but 1 extents"},
    {KERNEL("stream core role=cube {}"), "only a vector stream"},
    {KERNEL("print \"%s\", 1"), "print knows only"},
    {KERNEL("print \"100%\""), "print knows only"},
    {KERNEL("print \"%d\", 1"), "the value for %d must be int64"},
    {KERNEL("print \"%f %f\", 1.0"), "print has 1 values for 2 places"},
    {KERNEL("clock t"), "needs a period"},
    {KERNEL("barrier layout=()"), "takes no layout"},
    {KERNEL("parallel i = 4 layout=(1:4*1 -> thread*1) {}"), "digit for axis 1"},
    {KERNEL("alloc a: shared f32[0]"), "constants of at least 1"},
    {KERNEL("alloc a: shared f32[65536, 65536]"), "2^31 elements or more"},
    {KERNEL("alloc a: shared f32[4] alignment=3"), "not a power of two"},
    {KERNEL("tensor A: f32[-1]"), "negative extent"},
    {KERNEL("tensor A: i32[1]; tensor B: f32[A[0]]"), "A is used outside its scope"},
    {KERNEL("tensor A: f32[4] versions=2"), "have no versions"},
    {"tilewright 1\n\nkernel k { scalar x: f32 multiple=4 }", "cannot be a multiple"},
    {"tilewright 1\n\nkernel k { threads t = 0 }", "a number of threads"},
    {"tilewright 1\n\nkernel k { threads t = 1000, u = 1000 }", "cannot have 1000000 threads"},
    {"tilewright 1\n\nkernel k { grid x = 4, y = x }", "x is used outside its scope"},
    {WITH_TILES("a[0, 0.5] = 1"), "an index must be int32 or int64"},
    {WITH_TILES("a[0, 0] = n"), "the value written must be float32"},
    {WITH_TILES("a[4, 0] = 1"), "a has extent 4 on axis 0"},
    {WITH_TILES("fill a[0, 4 +: 5], 1"), "5 elements from 4 do not fit"},
    {WITH_TILES("fill a[0, 0], 1"), "fill takes a tile, not an element"},
    {WITH_TILES("a[0, 0 +: 2] = 1"), "store takes an element, not a tile"},
    {WITH_TILES("let p = &a[0, 0]"), "only a primitive may take the address"},
    {WITH_TILES("copy a, A[0 +: 8, 0 +: 4]"), "copy gives 8 x 4 elements from A, but is to write 4 x 8 in a"},
    {WITH_TILES("reduce v, a axis=0"), "reduce gives 8 elements"},
    {WITH_TILES("reduce v, a axis=2"), "no axis 2"},
    {WITH_TILES("scan a, a combine=xor"), "cannot combine the bits of float32"},
    {WITH_TILES("gemm a, a, a, true"), "cannot multiply 4 x 8 by 4 x 8 into 4 x 8"},
    {WITH_TILES("gemm a, v, a, true"), "tile of v is no matrix"},
    {WITH_TILES("alloc q: shared i8[4, 4]; gemm a, q, a, true"), "cannot add products of int8 to float32"},
    {WITH_TILES("parallel i = 4 { fill a, 0 }"), "fill cannot be inside a parallel loop"},
};

static void test_refusals(void) {
    for (int i = 0; i < TW_COUNT(refusals); i++)
        if (!CHECK_FAILS(parse(refusals[i].text), refusals[i].cause) || !CHECK(last_error.line == 3))
            fputs(refusals[i].text, stderr);
}

static void verify(void *ir) { tw_verify(ir); }

/* What no text can say, but a faulty pass can. */
static void test_broken_trees(void) {
    static const char *const causes[] = {"x is bound twice", "x is used outside its scope", "cannot have 0 regions",
                                         "attribute 0 of let cannot be 1", "let has a body too many"};
    for (int fault = 0; fault < TW_COUNT(causes); fault++) {
        tw_ir *ir = parse(KERNEL("let x = 1; let y = x"));
        tw_stmt *second = ir->body->next;
        switch (fault) {
        case 0: second->vars = ir->body->vars; break;
        case 1: ir->body = second; break;
        case 2: second->arg_count = 0; break;
        case 3: second->attributes[0] = 1; break;
        default: second->body = ir->body;
        }
        if (CHECK(!tw_try(&context, verify, ir)))
            CHECK_HAS(context.error.cause, causes[fault]);
    }
}

static void test_depth_is_bounded(void) {
    static const struct {
        const char *start, *repeated, *cause;
    } cases[] = {{"let x = ", "(", "nested too deeply"},
                 {"let x = ", "neg(", "nested too deeply"},
                 {"tensor A: i32[1]; let x = ", "A[", "nested too deeply"},
                 {"scalar n; let x = ", "n + ", "nests more than"},
                 {"", "while true {", "nested more than"}};
    for (int i = 0; i < TW_COUNT(cases); i++) {
        tw_text text = {.context = &context};
        tw_appendf(&text, "tilewright 1\nkernel k { %s", cases[i].start);
        for (int depth = 0; depth < 20000; depth++)
            tw_append(&text, cases[i].repeated);
        CHECK_FAILS(parse(tw_string(&text)), cases[i].cause);
    }
}

/* Whatever still parses after a few edits must round-trip, and the rest must be refused at a line. */
static void test_mutations(void) {
    char *original = strdup(every_form());
    size_t length = strlen(original);
    char *text = malloc(length); /* with no terminator, so that ASan sees a read past its end */
    unsigned seed = 1;
    int accepted = 0;
    for (long round = rounds(3000); round > 0; round--) {
        memcpy(text, original, length); // NOLINT(bugprone-not-null-terminated-result)
        for (int edits = 1 + rand_r(&seed) % 2; edits > 0; edits--) {
            size_t span = 1 + (size_t)rand_r(&seed) % (rand_r(&seed) % 2 ? 2 : 12);
            char *to = text + (size_t)rand_r(&seed) % (length - span);
            switch (rand_r(&seed) % 3) {
            case 0: memcpy(to, original + (size_t)rand_r(&seed) % (length - span), span); break;
            case 1: memset(to, ' ', span); break;
            default: *to = (char)rand_r(&seed);
            }
        }
        const tw_ir *ir = parse_bytes(text, length);
        accepted += ir != NULL;
        if (ir)
            check_round_trip(ir);
        else
            CHECK(last_error.line > 0);
        tw_context_free(&context);
    }
    CHECK(accepted > 0);
    free(text);
    free(original);
}

int main(void) {
    check_round_trip(parse(every_form()));
    test_positions();
    test_names();
    test_floats_keep_their_bits();
    test_files_as_saved();
    test_refusals();
    test_broken_trees();
    test_depth_is_bounded();
    test_mutations();
    return failures != 0;
}
