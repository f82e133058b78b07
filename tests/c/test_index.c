/* Index arithmetic. Whatever it says about a random expression must hold for random values of the variables; and it
 * must see what the passes count on it to see. */
#include "random.h"

#include <inttypes.h>

/* ---- Random expressions over the first `name_count` of `names` ---- */

/* Arithmetic on loaded data wraps. That on the scalar parameters n and s is promised not to. */
static const char *const indices[] = {"n", "s", "t", "i", "j", "x", "y"}, *const with_data[] = {"t", "data"};
static const char *const *names;
static int name_count;

static const char *random_index(int depth);

static const char *random_condition(int depth) {
    if (depth > 0 && one_in(4))
        return one_in(3) ? FORMAT("not(%s)", random_condition(depth - 1))
                         : FORMAT("(%s %s %s)", random_condition(depth - 1), one_in(2) ? "&" : "|",
                                  random_condition(depth - 1));
    return FORMAT("(%s %s %s)", random_index(depth), ONE_OF(const char *, "<", "<", "<=", "<=", "==", "!="),
                  random_index(depth - 1));
}

/* Two neighbouring digits of one number, usually put back together. */
static const char *random_digits(const char *number) {
    int weight = between(1, 4), radix = between(2, 4), factor = between(-2, 3);
    return FORMAT("(%s // %d %% %d * %d + %s // %d %s * %d)", number, weight, radix, factor, number, weight * radix,
                  one_in(2) ? "% 2" : "", factor * radix + one_in(5));
}

static const char *random_index(int depth) {
    if (depth <= 0 || one_in(8))
        return one_in(4) ? FORMAT("%d", between(-9, 33)) : names[between(0, name_count - 1)];
    const char *a = random_index(depth - 1), *b = random_index(depth - between(1, 2));
    int constant = ONE_OF(int, 2, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 32);
    switch (between(0, 15)) {
    case 0:
    case 1: return FORMAT("(%s %s %s)", a, one_in(3) ? "-" : "+", b);
    case 2:
    case 3: return FORMAT("(%s * %d + %s)", a, one_in(6) ? -constant : constant, b);
    case 4:
    case 5:
    case 6: return FORMAT("(%s %s %d)", a, one_in(2) ? "//" : "%", one_in(20) ? -constant : constant);
    case 7: return FORMAT("%s(%s, %s)", one_in(2) ? "min" : "max", a, b);
    case 8: return FORMAT("(%s %s %s)", a, ONE_OF(const char *, "&", "|", "^"), b);
    case 9: return FORMAT("(%s %s %d)", a, one_in(2) ? "<<" : ">>", between(0, 3));
    case 10: return FORMAT("trunc_%s(%s, %d)", one_in(2) ? "div" : "mod", a, constant);
    case 11: return FORMAT("(%s %s max(%s, 1))", a, one_in(2) ? "//" : "%", b);
    case 12: return one_in(2) ? FORMAT("(%s * (%s %% 5))", a, b) : FORMAT("%s(%s)", one_in(2) ? "neg" : "abs", a);
    case 13: return FORMAT("select(%s, %s, %s)", random_condition(depth - 2), a, b);
    case 14: return random_digits(a);
    default:
        return one_in(2) ? FORMAT("i32(%s(%s))", ONE_OF(const char *, "u8", "i8", "u32", "bool", "i16"), a)
                         : FORMAT("i32((i64(%s) * %d + i64(%s)) // 4)", a, constant, b);
    }
}

static const char *over(const char *const *choices, int count, int depth) {
    names = choices;
    name_count = count;
    return random_index(depth);
}

static tw_ir *random_kernel(void) {
    tw_text text = {.context = &context};
    tw_appendf(&text, "size n multiple=%d; scalar s; tensor D: i32[1]; threads t = %d\n", ONE_OF(int, 1, 4, 6),
               ONE_OF(int, 1, 4, 32, 96));
    for (int loop = 0; loop < 2; loop++)
        tw_appendf(&text, "for %s = %s, %s {\n", indices[3 + loop], one_in(3) ? over(indices, 3 + loop, 1) : "0",
                   one_in(2) ? over(indices, 3 + loop, 2) : FORMAT("%d", between(1, 8)));
    tw_appendf(&text, "let x = %s\n", over(indices, 5, 2));
    tw_appendf(&text, "let y = %s%s\nlet data = D[0]\n", over(indices, 6, 1), one_in(6) ? " if t < 3" : "");
    int depth = between(1, 4);
    tw_appendf(&text, "let index = %s\n",
               one_in(4) ? over(with_data, TW_COUNT(with_data), depth) : over(indices, TW_COUNT(indices), depth));
    tw_appendf(&text, "let condition = %s\n}}", random_condition(between(1, 3)));
    return kernel_of(tw_string(&text));
}

/* ---- Soundness ---- */

/* Values for one iteration. False if a loop has none. */
static bool sample(const tw_ir *ir, tw_value *values) {
    values[0] = (int64_t)between(0, 12) * ir->parameters.items[0].multiple;
    values[1] = between(-40, 40);
    values[ir->threads[0].var->id] = between(0, (int)tw_thread_count(ir) - 1);
    for (const tw_stmt *stmt = ir->body; stmt; stmt = stmt->body ? stmt->body : stmt->next) {
        tw_value *value = &values[stmt->vars[0]->id];
        if (stmt->op == TW_FOR) {
            int start = (int)value_of(stmt->args[0], values), last = (int)value_of(stmt->args[1], values) - 1;
            if (last < start)
                return false;
            *value = ONE_OF(int, start, last, between(start, last), between(start, last));
        } else if (stmt->args[0]->reads_memory) {
            *value = ONE_OF(int, INT32_MIN + between(0, 9), INT32_MAX - between(0, 9), between(-9, 9), 1 << 30);
        } else {
            *value = stmt->guard && !value_of(stmt->guard, values) ? 0 : value_of(stmt->args[0], values);
        }
    }
    return true;
}

static tw_expr *definition_of(const tw_ir *ir, const char *name) {
    const tw_stmt *stmt = ir->body;
    while (strcmp(stmt->vars[0]->name, name) != 0)
        stmt = stmt->body ? stmt->body : stmt->next;
    return stmt->args[0];
}

static void show(const tw_ir *ir, const tw_value *values, const tw_expr *simple, const tw_expr *decided) {
    fprintf(stderr, "%sindex => %s\ncondition => %s\n", tw_print_ir(ir, false), tw_print_expr(ir, simple),
            tw_print_expr(ir, decided));
    TW_EACH (var, ir->vars)
        fprintf(stderr, "%s = %" PRId64 "; ", (*var)->name, values[(*var)->id]);
}

static void check_soundness(void *unused) {
    (void)unused;
    tw_ir *ir = random_kernel();
    tw_expr *index = definition_of(ir, "index"), *condition = definition_of(ir, "condition");
    tw_expr *simple = tw_simplify(ir, index), *decided = tw_simplify(ir, condition);
    tw_interval bounds = tw_bounds(index);
    int64_t divisor = tw_divisor(index), factor = 0;
    bool is_proved = tw_prove(ir, condition);
    tw_var *inner = ir->body->body->vars[0];
    bool is_linear = tw_linear_in(ir, index, inner, &factor) && !tw_mentions(index, ir->vars.items[6]);
    CHECK(simple->dtype == index->dtype);

    tw_value values[16] = {0}, first[16] = {0};
    for (int trial = 0, before = failures; trial < 40; trial++) {
        if (!sample(ir, values))
            continue;
        tw_value value = value_of(index, values);
        CHECK(value_of(simple, values) == value);
        CHECK(bounds.min <= value && value <= bounds.max);
        CHECK(divisor ? value % divisor == 0 : value == 0);
        CHECK(value_of(decided, values) == value_of(condition, values));
        CHECK(!is_proved || value_of(condition, values));

        memcpy(first, values, sizeof first);
        first[inner->id] = value_of(ir->body->body->args[0], values);
        first[5] = value_of(definition_of(ir, "x"), first);
        int64_t moved = factor * (values[inner->id] - first[inner->id]);
        CHECK(!is_linear || tw_wrap_integer(TW_I32, value_of(index, first) + moved) == value);
        if (failures > before) {
            show(ir, values, simple, decided);
            return;
        }
    }
}

/* ---- Strength ---- */

static const struct {
    const char *from, *to;
} rewrites[] = {
    {"(lane // 4 + j * 8) // 8 % 2", "j"},
    {"lane // 4 * 4 + lane % 4", "lane"},
    {"t // 32 % 2 * 32 + t // 64 * 64 + t % 32", "t"},
    {"t % 64 // 16 % 2", "t // 16 % 2"},
    {"(t * 8 + j) // 160", "t // 20"},
    {"(t * 8 + j) % 160", "t % 20 * 8 + j"},
    {"(block * 64 + lane) // 64", "block"},
    {"start - block * 64", "0"},
    {"(n + lane % 16) % 16", "lane % 16"},
    {"trunc_div(t, 4) * 4 + trunc_mod(t, 4)", "t"},
    {"min(lane, 40) + max(j, 0)", "j + lane"},
    {"start + 15 < n", NULL},
    {"start < n", "true"},
    {"k < n & 0 <= k", "true"},
    {"k % n < n", "true"},
    {"min(k + 3, n - 1) < n", "true"},
    {"n // 16 * 16 <= n", "true"},
    {"lane == 32 | t < 100", "t < 100"},
    {"data + 1 <= data", NULL},
    {"data * 3 % 3", NULL},
    {"0 <= (n + t) * 1103515245", NULL},
    {"((t * 1103515245 + 1) * 1103515245 + 1) * 1103515245 % 1000", NULL},
    {"(i64(data) * 1099511628211 + 1) * 1099511628211 % 1000", NULL},
};

static void check_strength(void *unused) {
    (void)unused;
    for (int i = 0; i < TW_COUNT(rewrites); i++) {
        const char *to = rewrites[i].to ? rewrites[i].to : rewrites[i].from;
        tw_ir *ir = kernel_of(FORMAT("size n multiple=16; tensor D: i32[1]; grid block = (n + 63) // 64\n"
                                     "threads t = 256; let lane = t %% 32; let start = block * 64; let data = D[0]\n"
                                     "for j = 0, 2 { for k = 0, n { let from = %s; let to = %s } }",
                                     rewrites[i].from, to));
        tw_expr *simple = tw_simplify(ir, definition_of(ir, "from")), *wanted = definition_of(ir, "to");
        bool holds = rewrites[i].to ? tw_same(simple, tw_simplify(ir, wanted)) : simple->op != TW_INT;
        check_at(__FILE__, __LINE__, holds, rewrites[i].from, tw_print_expr(ir, simple));
    }
}

int main(void) {
    for_seeds(1, check_strength);
    for_seeds(rounds(10000), check_soundness);
    return failures != 0;
}
