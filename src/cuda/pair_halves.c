/* See passes.h. Each instruction rounds both halves to nearest even, as the sequential reading does. */
#include "analysis/index.h"
#include "base/text.h"
#include "cuda/lower.h"

enum { LARGEST_VALUE = 128, HALF_BITS = 16 };

typedef struct {
    tw_ir *ir;
    tw_dtype dtype;
    tw_var *lane;
    tw_expr *first; /* of the two lanes */
} pairer;

/* From 2^mantissa on, a float counts in ones. So an integer of a narrow range converts by setting bits, and a sum. */
static bool is_small_integer(const tw_expr *expr) {
    if (expr->op != TW_CAST || !tw_is_integer(expr->args[0]->dtype))
        return false;
    tw_interval range = tw_bounds(expr->args[0]);
    int64_t unit = INT64_C(1) << tw_dtypes[expr->dtype].mantissa_bits;
    return range.min >= -unit && range.min <= 0 && range.max < range.min + unit;
}

static bool is_arithmetic(const tw_expr *expr) { return expr->op >= TW_ADD && expr->op <= TW_MUL; }

static tw_expr *in_lane(const pairer *p, tw_expr *expr, int lane) {
    return tw_substitute(p->ir, expr, p->lane, tw_plus(p->ir, p->first, lane));
}

static tw_expr *operate(const pairer *p, tw_operator op, tw_expr *a, tw_expr *b) {
    const char *name = tw_format(p->ir->context, "tw_pair_%s<%s>", tw_operators[op].name, tw_cuda_types[p->dtype]);
    return tw_primitive(p->ir, TW_U32, name, TW_ARGS(a, b));
}

static tw_expr *twice(const pairer *p, int64_t value) {
    return tw_integer(p->ir, TW_U32, (int64_t)(tw_float_to_bits(p->dtype, (double)value) * ((1u << HALF_BITS) + 1)));
}

static tw_expr *pair_of(const pairer *p, tw_expr *expr) {
    tw_ir *ir = p->ir;
    if (is_arithmetic(expr))
        return operate(p, expr->op, pair_of(p, expr->args[0]), pair_of(p, expr->args[1]));
    if (!is_small_integer(expr))
        return tw_primitive(ir, TW_U32, "tw_pair", TW_ARGS(in_lane(p, expr, 0), in_lane(p, expr, 1)));
    int64_t least = tw_bounds(expr->args[0]).min, unit = INT64_C(1) << tw_dtypes[p->dtype].mantissa_bits;
    tw_expr *bits = twice(p, unit), *count = tw_plus(ir, tw_cast(ir, TW_I32, expr->args[0]), -least);
    for (int lane = 0; lane < 2; lane++)
        bits = tw_binary(ir, TW_OR, bits,
                         tw_binary(ir, TW_SHIFT_LEFT, tw_cast(ir, TW_U32, in_lane(p, count, lane)),
                                   tw_integer(ir, TW_U32, (int64_t)HALF_BITS * lane)));
    return operate(p, TW_SUB, bits, twice(p, unit - least));
}

static bool reads(const tw_expr *expr, const tw_buffer *buffer, tw_expr *const *except) {
    bool is_elsewhere = false;
    for (int i = 0; i < expr->count; i++) {
        if (reads(expr->args[i], buffer, except))
            return true;
        is_elsewhere |= expr->op == TW_LOAD && expr->buffer == buffer && !tw_same(expr->args[i], except[i]);
    }
    return is_elsewhere;
}

/* The value of a body's only store, with the lets before it spelt out. */
static tw_expr *value_of(tw_ir *ir, const tw_stmt *stmt, const tw_stmt **store) {
    if (!stmt || stmt->guard || (stmt->op != TW_LET && (stmt->op != TW_STORE || stmt->next)))
        return NULL;
    *store = stmt;
    if (stmt->op == TW_STORE)
        return stmt->args[0];
    tw_expr *value = value_of(ir, stmt->next, store);
    for (int i = 0; value && i < tw_index_count((*store)->regions[0].buffer); i++)
        value = tw_mentions((*store)->regions[0].start[i], stmt->vars[0]) ? NULL : value;
    return value && value->size <= LARGEST_VALUE ? tw_substitute(ir, value, stmt->vars[0], stmt->args[0]) : NULL;
}

static tw_stmt *pair_up(tw_ir *ir, tw_stmt *loop, void *has_bfloat16) {
    const tw_stmt *store = NULL;
    bool is_even = loop->op == TW_FOR && loop->loop.unroll == 1 && tw_is_constant(loop->args[0], 0) &&
                   loop->args[1]->op == TW_INT && loop->args[1]->integer % 2 == 0;
    tw_expr *value = is_even ? value_of(ir, loop->body, &store) : NULL;
    if (!value || !(value->dtype == TW_F16 || (value->dtype == TW_BF16 && *(bool *)has_bfloat16)) ||
        !(is_arithmetic(value) || is_small_integer(value)))
        return loop;
    const tw_region *to = store->regions;
    int64_t step;
    if (!tw_is_in_registers(to->buffer) || reads(value, to->buffer, to->start) ||
        !tw_linear_in(ir, tw_buffer_offset(ir, to->buffer, to->start), loop->vars[0], &step) || step != 1)
        return loop;
    tw_nest nest = {0};
    pairer p = {ir, value->dtype, loop->vars[0],
                tw_times(ir, tw_count_to(ir, &nest, "pair", loop->args[1]->integer / 2), 2)};
    tw_expr *address = in_lane(&p, tw_address(ir, to->buffer, to->start), 0);
    tw_stmt *paired = tw_in_nest(ir, &nest, tw_call(ir, "tw_set_pair", TW_ARGS(address, pair_of(&p, value))));
    paired->guard = loop->guard;
    return paired;
}

void tw_pair_halves(tw_compilation *compilation) {
    tw_expand_all(compilation->ir, &compilation->ir->body, pair_up, &(bool){compilation->chip == &tw_chip_sm90});
}
