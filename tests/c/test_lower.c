/* The shared passes keep a kernel's meaning: the evaluator runs a random kernel before them and after each. */
#include "random.h"

#include "lower/passes.h"

/* ---- Random kernels. Each block has 4 x 4 tiles, and writes only its own slice of B. ---- */

static tw_text text;
static int name_count;

#define LINE(format, ...) tw_appendf(&text, format "\n", __VA_ARGS__)

typedef struct {
    int depth;
    bool in_loop;
    const char *index; /* of the innermost loop, or any scalar */
} place;

static const char *tile(void) { return ONE_OF(const char *, "f", "f", "g", "h", "s"); }

static const char *tile_but(const char *other) {
    const char *chosen = tile();
    return strcmp(chosen, other) == 0 ? tile_but(other) : chosen;
}

/* From -1 to 5. */
static const char *small(place at) {
    switch (between(0, 5)) {
    case 0: return FORMAT("(%s[%d, 1] %% 4)", tile(), between(0, 3));
    case 1: return FORMAT("(%s %% 5)", at.index);
    case 2: return "(count[] % 3)";
    case 3: return "min(n, 5)";
    default: return FORMAT("%d", between(-1, 4));
    }
}

static const char *condition(place at) {
    const char *test = FORMAT("%s %s %s", small(at), one_in(2) ? "<" : "!=", small(at));
    return one_in(4) ? FORMAT("(%s) %s (%s)", test, one_in(2) ? "&" : "|", condition(at)) : test;
}

static const char *guard(place at) { return one_in(8) ? FORMAT(" if %s", condition(at)) : ""; }

static void write_parallel(place at) {
    const char *to = tile(), *from = tile_but(to);
    const char *rows = one_in(3) ? FORMAT("min(%s, 4)", small(at)) : "4", *columns = one_in(6) ? "3" : "4";
    const char *value =
        FORMAT("%s[j, i] + %s", from, ONE_OF(const char *, "A[i - 1, j]", at.index, FORMAT("%s[i, j]", to)));
    const char *store = FORMAT("%s[i, j] = %s", to, value);
    switch (between(0, 5)) {
    case 0: LINE("parallel i = %s { parallel j = %s { %s } }", rows, columns, store); break;
    case 1: LINE("parallel i = %s { let twice = i * 2; parallel j = twice %% 5 { %s } }", rows, store); break;
    case 2: LINE("parallel i, j = %s, %s { if %s[i, j] %% 2 == 0 { %s } }", rows, columns, from, store); break;
    case 3: LINE("parallel i = %s { for j = 0, 4 { if %s[i, j] %% 3 == 0 { break }; %s } }", rows, from, store); break;
    case 4: LINE("parallel j = n + %s { B[slice, 4, j] = B[slice, 4, j] * 3 + j + 1 }", small(at)); break;
    default: LINE("parallel i, j = %s, %s { %s }", rows, columns, store);
    }
}

static void write_product(place at, const char *to) {
    LINE("gemm %s, %s, %s, %s%s", to, tile(), tile(), one_in(5) ? FORMAT("%s == 0", at.index) : "false", guard(at));
}

static void write_block(place at);

static void write_loop(place at) {
    place inside = {at.depth + 1, true, FORMAT("k%d", name_count++)};
    const char *accumulator = one_in(3) ? tile() : NULL;
    if (accumulator)
        LINE("fill %s, 0%s", accumulator, guard(at));
    if (one_in(5))
        LINE("alloc left: local i32[]; left[] = %s; while 0 < left[] { left[] = left[] - 1; let %s = left[]", small(at),
             inside.index);
    else
        LINE("for %s = %s, %s {", inside.index, one_in(2) ? "0" : small(at), one_in(6) ? "n" : small(at));
    if (one_in(2))
        write_block(inside);
    if (accumulator)
        write_product(inside, accumulator);
    write_block(inside);
    LINE("%s", "}");
}

static void write_branch(place at) {
    at.depth++;
    LINE("if %s {", condition(at));
    for (int sides = between(1, 2); sides > 0; sides--) {
        write_block(at);
        if (at.in_loop && one_in(2))
            LINE("%s%s", one_in(2) ? "break" : "continue", guard(at));
        LINE("%s", sides > 1 ? "} else {" : "}");
    }
}

static void write_block(place at) {
    for (int count = between(!at.depth * 3, at.depth ? 2 : 7); count > 0; count--) {
        const char *to = tile();
        switch (between(0, at.depth < 3 ? 11 : 7)) {
        case 0: LINE("fill %s, %s%s", to, one_in(2) ? "0" : small(at), guard(at)); break;
        case 1: LINE("copy %s, A[%s +: 4, %s +: 4 valid %s]", to, small(at), small(at), small(at)); break;
        case 2:
            LINE("copy %s%s, %s%s", to, "[1 +: 2, 0 +: 4]", tile(), FORMAT("[%s %% 3 +: 2, 0 +: 4]", small(at)));
            break;
        case 3: LINE("copy %s, %s%s", to, tile_but(to), guard(at)); break;
        case 4: write_product(at, to); break;
        case 5: write_parallel(at); break;
        case 6: LINE("let step = %s%s; count[] = count[] * 3 + step", small(at), guard(at)); break;
        case 7: LINE("parallel i, j = 4, 4 { B[slice, i, j] = B[slice, i, j] * 5 + %s[i, j] }", to); break;
        case 8:
        case 9: write_loop(at); break;
        default: write_branch(at);
        }
    }
}

enum { SLICES = 5 * 5 * 2, ROWS = 5, COLUMNS = 8 };

static tw_ir *random_kernel(void) {
    text = (tw_text){.context = &context};
    LINE("size n; tensor A: i32[5, n]; tensor B: i32[%d, %d, %d]", SLICES, ROWS, COLUMNS);
    LINE("grid x = %s, y = %s, z = %d", ONE_OF(const char *, "1", "2", "5", "min(n, 5)"),
         ONE_OF(const char *, "1", "3", "4", "min(n - 1, 5)"), one_in(4) ? 2 : 1);
    if (one_in(2))
        LINE("order %s panel=%d", one_in(2) ? "rows" : "columns", between(1, 4));
    LINE("%s", "let slice = z * 25 + y * 5 + x; alloc count: local i32[]; count[] = slice");
    for (const char *name = "fghs"; *name; name++)
        LINE("alloc %c: %s i32[4, 4]; copy %c, A[%d +: 4, x +: 4]", *name, *name == 's' ? "shared" : "fragment", *name,
             between(-1, 1));
    write_block((place){0, false, "slice"});
    LINE("parallel i, j = 4, 4 { B[slice, i, j + 4] = B[slice, i, j + 4] + %s[i, j] + count[] }", tile());
    return kernel_of(tw_string(&text));
}

/* ---- The passes ---- */

static void order_grid(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_order_grid(compilation, one_in(2), 0);
    if (ir->block_count)
        ir->grid[0].extent = tw_binary(ir, TW_MIN, ir->grid[0].extent, tw_index(ir, between(1, 7)));
}

static tw_stmt *as_loop(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    return stmt->op == TW_COPY || stmt->op == TW_FILL ? tw_as_parallel(ir, stmt) : stmt;
}

/* A product needs a target's choice of instructions first. */
static void flatten(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_expand(ir, &ir->body, as_loop, NULL);
    tw_derive_facts(ir);
    if (!tw_contains(ir->body, TW_GEMM))
        tw_flatten(compilation);
}

static const tw_pass passes[] = {{"normalise", tw_normalise},
                                 {"split_values", tw_split_values},
                                 {"fold_clears", tw_fold_clears},
                                 {"order_grid", order_grid},
                                 {"flatten", flatten},
                                 {"dead_code", tw_remove_dead_code}};

static bool run(const tw_ir *ir, tw_value n, int32_t *b) {
    int32_t a[5 * 8];
    for (int i = 0; i < TW_COUNT(a); i++)
        a[i] = i * i % 11 - 3;
    return tw_evaluate(ir, &n, (void *[]){NULL, a, b}, &(tw_launch_options){0}, &last_error);
}

static void check_passes(void *unused) {
    (void)unused;
    tw_ir *ir = random_kernel();
    tw_compilation compilation = {ir, &tw_chip_sm90, .program = TW_NEW(&context, tw_program)};
    int32_t wanted[SLICES * ROWS * COLUMNS] = {0};
    tw_value n = between(2, 8);
    CHECK(run(ir, n, wanted));
    for (const tw_pass *pass = passes; pass < passes + TW_COUNT(passes); pass++) {
        tw_derive_facts(ir);
        pass->run(&compilation);
        tw_verify(ir);
        int32_t found[TW_COUNT(wanted)] = {0};
        if (!CHECK(run(ir, n, found) && memcmp(found, wanted, sizeof found) == 0)) {
            fprintf(stderr, "%s\nwith n = %d, after %s:\n%s", tw_string(&text), (int)n, pass->name,
                    tw_print_ir(ir, false));
            return;
        }
    }
    CHECK(!tw_contains(ir->body, TW_BREAK) && !tw_contains(ir->body, TW_CONTINUE));
}

int main(void) {
    for_seeds(rounds(600), check_passes);
    return failures != 0;
}
