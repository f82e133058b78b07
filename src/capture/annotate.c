/* The user's own layouts. A layout arrives as expressions of an element's coordinates. They are evaluated into a
 * table, which is checked and then fitted to digits: along each axis, a digit lasts for as long as its steps stay
 * equal. For thread = 128 i + j / 4 % 128 and slot = j % 4 + j / 512 * 4, the steps along j are
 *
 *     j = 1, 2, 3: slot + 1        j = 4, 8 .. 508: thread + 1        j = 512, 1024 ..: slot + 4
 *
 * On chip a layout changes only speed, so one that fits no digits is dropped, with a remark. A tensor's layout moves
 * its data, and is applied to every index instead. */
#include "capture/builder.h"

#include "analysis/layout.h"
#include "base/integer.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_ENTRIES = 1 << 22, CORNER_ENTRIES = 1 << 14 };

typedef struct {
    int64_t at[2]; /* by tw_place */
    int64_t number;
} entry;

/* If there are replicas, they are one more axis, last. */
typedef struct {
    int rank, axis_count;
    tw_var *coordinates[TW_MAX_RANK + 1];
    int64_t extents[TW_MAX_RANK + 1];
    tw_expr *places[2]; /* either may be NULL */
    int64_t size;
    entry *entries; /* in row-major order */
} table;

tw_operand tw_build_coordinate(tw_builder *builder, const tw_operand *in) {
    tw_expr *extent = tw_index_of(builder, in[0], "an extent of a layout");
    tw_var *var = tw_new_index(builder->ir, "coordinate", tw_larger(1, tw_smaller(tw_bounds(extent).max, INT32_MAX)));
    var->limit = extent;
    TW_PUSH(&builder->context, builder->coordinates, var);
    return tw_give_scalar(builder, tw_use(builder->ir, var));
}

static tw_expr *at_last_element(tw_ir *ir, tw_expr *expr, void *data) {
    const table *of = data;
    for (int axis = 0; axis < of->axis_count; axis++)
        if (tw_is_var(expr, of->coordinates[axis]))
            return tw_plus(ir, expr->var->limit, -1);
    return expr;
}

/* Several offsets are the indices of a row-major array, just large enough for them. */
static tw_expr *flatten(tw_builder *builder, table *of, tw_operand given) {
    tw_ir *ir = builder->ir;
    const tw_operand *items = tw_items_of(builder, given, 0, 4 * TW_MAX_RANK, "a layout's result");
    tw_expr *offset = NULL;
    for (int i = 0; i < given.count; i++) {
        tw_expr *index = tw_index_of(builder, items[i], "a layout's result"), *extent;
        bool is_dynamic = false;
        for (int axis = 0; axis < of->axis_count; axis++)
            is_dynamic |= of->coordinates[axis]->limit->op != TW_INT && tw_mentions(index, of->coordinates[axis]);
        int64_t most = tw_bounds(index).max;
        if (is_dynamic && most >= MAX_ENTRIES)
            extent = tw_plus(ir, tw_rewrite(ir, index, at_last_element, of), 1);
        else
            extent = tw_index(ir, tw_saturating_add(most, 1));
        offset = offset ? tw_add(ir, tw_mul(ir, tw_cast(ir, TW_I64, offset), extent), index) : index;
    }
    return offset;
}

static table table_of(tw_builder *builder, tw_operand given, int rank, tw_expr *const *shape, const char *subject) {
    const tw_operand *parts = tw_items_of(builder, given, 4, 4, "a layout");
    const tw_operand *extents = tw_items_of(builder, parts[0], 0, TW_MAX_RANK, "a layout's shape");
    tw_expr *own_shape[TW_MAX_RANK];
    bool agrees = parts[0].count == rank;
    for (int axis = 0; axis < parts[0].count; axis++) {
        own_shape[axis] = tw_index_of(builder, extents[axis], "an extent of a layout");
        agrees = agrees && tw_prove_equal(builder->ir, own_shape[axis], shape[axis]);
    }
    if (!agrees)
        TW_REFUSE(builder, "the layout is for the shape %s, but %s has %s",
                  tw_show_shape(builder, parts[0].count, own_shape), subject, tw_show_shape(builder, rank, shape));
    const tw_operand *coordinates = tw_items_of(builder, parts[1], rank, rank + 1, "a layout's coordinates");
    table made = {.rank = rank, .axis_count = parts[1].count, .size = 1};
    for (int axis = 0; axis < made.axis_count; axis++) {
        const tw_expr *coordinate = tw_scalar_of(builder, coordinates[axis]);
        if (coordinate->op != TW_VAR || !coordinate->var->limit)
            TW_REFUSE(builder, "this is no coordinate of a layout");
        made.coordinates[axis] = coordinate->var;
        made.extents[axis] = coordinate->var->limit->op == TW_INT ? coordinate->var->limit->integer : TW_INFINITE;
        made.size = tw_saturating_multiply(made.size, made.extents[axis]);
    }
    if (parts[2].kind != TW_OPERAND_NONE)
        made.places[TW_IN_THREAD] = tw_index_of(builder, parts[2], "a layout's thread");
    made.places[TW_IN_OFFSET] = flatten(builder, &made, parts[3]);
    return made;
}

static int64_t evaluate(tw_builder *builder, const table *of, const tw_expr *expr, const int64_t *element) {
    if (expr->op == TW_INT)
        return expr->integer;
    for (int axis = 0; axis < of->axis_count; axis++)
        if (tw_is_var(expr, of->coordinates[axis]))
            return element[axis];
    if (expr->op == TW_VAR || expr->op == TW_LOAD || tw_is_float(expr->dtype))
        TW_REFUSE(builder, "a layout must be integer arithmetic on its coordinates and on constants");
    int64_t a = evaluate(builder, of, expr->args[0], element);
    if (expr->op == TW_SELECT)
        return evaluate(builder, of, expr->args[a ? 1 : 2], element);
    int64_t b = expr->count > 1 ? evaluate(builder, of, expr->args[1], element) : 0;
    if (expr->op >= TW_FLOOR_DIV && expr->op <= TW_TRUNC_MOD && b <= 0)
        TW_REFUSE(builder, "a layout divides by %" PRId64, b);
    switch (expr->op) {
    case TW_ADD: return tw_saturating_add(a, b);
    case TW_SUB: return tw_saturating_add(a, tw_saturating_multiply(b, -1));
    case TW_MUL: return tw_saturating_multiply(a, b);
    case TW_FLOOR_DIV: return tw_floor_quotient(a, b);
    case TW_FLOOR_MOD: return tw_floor_remainder(a, b);
    case TW_TRUNC_DIV: return a / b;
    case TW_TRUNC_MOD: return a % b;
    case TW_MIN: return tw_smaller(a, b);
    case TW_MAX: return tw_larger(a, b);
    case TW_AND: return a & b;
    case TW_OR: return a | b;
    case TW_XOR: return a ^ b;
    case TW_SHIFT_LEFT: return (int64_t)((uint64_t)a << (b & 63));
    case TW_SHIFT_RIGHT: return a >> (b & 63);
    case TW_EQ: return a == b;
    case TW_NE: return a != b;
    case TW_LT: return a < b;
    case TW_LE: return a <= b;
    case TW_NOT: return expr->dtype == TW_BOOL ? !a : ~a;
    case TW_NEG: return tw_saturating_multiply(a, -1);
    case TW_ABS: return tw_saturating_multiply(a, a < 0 ? -1 : 1);
    default: return tw_wrap_integer(expr->dtype, a); /* a cast */
    }
}

static void element_of(const table *of, int64_t number, int64_t *element) {
    for (int axis = of->axis_count - 1; axis >= 0; axis--) {
        element[axis] = number % of->extents[axis];
        number /= of->extents[axis];
    }
}

static const char *show_element(tw_builder *builder, const table *of, int64_t number) {
    int64_t element[TW_MAX_RANK + 1] = {0};
    tw_expr *coordinates[TW_MAX_RANK];
    element_of(of, number, element);
    for (int axis = 0; axis < of->rank; axis++)
        coordinates[axis] = tw_index(builder->ir, element[axis]);
    return tw_show_shape(builder, of->rank, coordinates);
}

static int by_place(const void *left, const void *right) {
    const entry *a = left, *b = right;
    for (int place = 0; place < 2; place++)
        if (a->at[place] != b->at[place])
            return a->at[place] < b->at[place] ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

/* Refuses two entries in one place, which for each element's replicas means in one thread. */
static void check_distinct(tw_builder *builder, const table *of, bool of_replicas) {
    int64_t replicas = of->axis_count > of->rank ? of->extents[of->rank] : 1;
    entry *sorted = TW_NEW_ARRAY(&builder->context, entry, of->size);
    for (int64_t i = 0; i < of->size; i++) {
        sorted[i] = of->entries[i];
        if (of_replicas)
            sorted[i].at[TW_IN_OFFSET] = i / replicas;
    }
    qsort(sorted, (size_t)of->size, sizeof *sorted, by_place);
    for (const entry *b = sorted + 1; b < sorted + of->size; b++) {
        const entry *a = b - 1;
        if (a->at[0] != b->at[0] || a->at[1] != b->at[1])
            continue;
        if (of_replicas)
            TW_REFUSE(builder,
                      "the layout doubles element %s: thread %" PRId64
                      " holds two of its replicas\tGive each replica a thread of its own.",
                      show_element(builder, of, a->number), a->at[TW_IN_THREAD]);
        const char *where = of->places[TW_IN_THREAD]
                                ? tw_format(&builder->context, "thread %" PRId64 ", slot", a->at[TW_IN_THREAD])
                                : "offset";
        TW_REFUSE(
            builder,
            "the layout loses element %s: it and %s both go to %s %" PRId64 "\tGive each element a place of its own.",
            show_element(builder, of, b->number), show_element(builder, of, a->number), where, a->at[TW_IN_OFFSET]);
    }
}

static void tabulate(tw_builder *builder, table *of, int64_t offset_limit) {
    const int64_t limits[] = {[TW_IN_THREAD] = tw_thread_count(builder->ir), [TW_IN_OFFSET] = offset_limit};
    of->entries = TW_NEW_ARRAY(&builder->context, entry, of->size);
    for (int64_t number = 0; number < of->size; number++) {
        int64_t element[TW_MAX_RANK + 1];
        entry *made = &of->entries[number];
        made->number = number;
        element_of(of, number, element);
        for (int place = 0; place < 2; place++) {
            made->at[place] = of->places[place] ? evaluate(builder, of, of->places[place], element) : 0;
            if (made->at[place] < 0 || made->at[place] >= limits[place])
                TW_REFUSE(builder, "the layout loses element %s: it goes to %s %" PRId64 ", outside 0 to %" PRId64,
                          show_element(builder, of, number), place == TW_IN_THREAD ? "thread" : "offset",
                          made->at[place], limits[place] - 1);
        }
    }
    if (of->axis_count > of->rank)
        check_distinct(builder, of, true);
    if (of->places[TW_IN_OFFSET])
        check_distinct(builder, of, false);
}

/* A swizzle undoes itself, so this is also where an entry was before it. */
static int64_t place_of(const table *of, const tw_layout *layout, int64_t number, tw_place place) {
    int64_t at = of->entries[number].at[place];
    int64_t mask = ((INT64_C(1) << layout->swizzle.bits) - 1) << layout->swizzle.base;
    return place == TW_IN_OFFSET ? at ^ (at >> layout->swizzle.shift & mask) : at;
}

static bool guess_digits(const table *of, tw_layout *layout) {
    int64_t pitch = 1, slots = 1;
    for (int axis = of->axis_count - 1; axis >= 0; pitch *= of->extents[axis--]) {
        for (int64_t weight = 1; weight < of->extents[axis];) {
            tw_place place = place_of(of, layout, weight * pitch, TW_IN_THREAD) ? TW_IN_THREAD : TW_IN_OFFSET;
            tw_place other = place == TW_IN_THREAD ? TW_IN_OFFSET : TW_IN_THREAD;
            tw_digit digit = {axis == of->rank ? TW_REPLICA : axis, place, 2, weight,
                              place_of(of, layout, weight * pitch, place)};
            while (digit.radix * weight < of->extents[axis] &&
                   place_of(of, layout, digit.radix * weight * pitch, place) == digit.radix * digit.stride &&
                   place_of(of, layout, digit.radix * weight * pitch, other) == 0)
                digit.radix++;
            if (!of->places[place]) {
                digit.stride = slots;
                slots *= digit.radix;
            }
            if (layout->count == TW_MAX_DIGITS)
                return false;
            layout->digits[layout->count++] = digit;
            weight *= digit.radix;
        }
    }
    return true;
}

static bool digits_agree(const table *of, const tw_layout *layout) {
    for (int64_t number = 0; number < of->size; number++) {
        int64_t element[TW_MAX_RANK + 1] = {0}, at[2] = {0};
        element_of(of, number, element);
        for (const tw_digit *digit = layout->digits; digit < layout->digits + layout->count; digit++)
            at[digit->place] += element[digit->axis == TW_REPLICA ? of->rank : digit->axis] / digit->weight %
                                digit->radix * digit->stride;
        for (int place = 0; place < 2; place++)
            if (of->places[place] && at[place] != place_of(of, layout, number, (tw_place)place))
                return false;
    }
    return true;
}

/* A thread finds its elements by taking its number and the slot apart, so their digits must leave no gaps. */
static bool is_dense(const tw_layout *layout, tw_place place) {
    int64_t stride = 1;
    int left = 0;
    for (int i = 0; i < layout->count; i++)
        left += layout->digits[i].place == place;
    for (; left; left--) {
        const tw_digit *digit = layout->digits, *end = digit + layout->count;
        while (digit < end && (digit->place != place || digit->stride != stride))
            digit++;
        if (digit == end)
            return false;
        stride *= digit->radix;
    }
    return true;
}

static const tw_layout *fit(tw_builder *builder, const table *of, int bits, int base, int shift) {
    tw_layout layout = {.swizzle = {bits, base, shift}};
    bool fits = guess_digits(of, &layout) && digits_agree(of, &layout) &&
                (!of->places[TW_IN_THREAD] || (is_dense(&layout, TW_IN_THREAD) && is_dense(&layout, TW_IN_OFFSET)));
    return fits ? tw_layout_finish(builder->ir, &layout) : NULL;
}

/* Returns the remark. */
static const char *lay_out_on_chip(tw_builder *builder, table *of, const tw_layout **layout) {
    if (of->size > MAX_ENTRIES || of->size == 0)
        return "the layout's shape is not a small constant, so the layout was dropped";
    tabulate(builder, of, INT32_MAX);
    *layout = fit(builder, of, 0, 0, 0);
    for (int bits = 1; bits <= 3 && !of->places[TW_IN_THREAD]; bits++)
        for (int base = 0; base <= 4; base++)
            for (int shift = bits; shift <= 6 && !*layout; shift++)
                *layout = fit(builder, of, bits, base, shift);
    return *layout ? NULL : "the layout is valid but is not a mixed-radix one, so the compiler chose its own";
}

int tw_width_of(tw_builder *builder, tw_operand width) {
    return width.kind == TW_OPERAND_NONE ? 0 : (int)tw_number_of(builder, width, 1, 1024, "`coalesced_width`");
}

const char *tw_annotate_loop(tw_builder *builder, tw_stmt *loop, tw_operand layout, tw_operand width) {
    loop->parallel.vector = tw_width_of(builder, width);
    if (layout.kind == TW_OPERAND_NONE)
        return NULL;
    table made = table_of(builder, layout, loop->arg_count, loop->args, "the loop");
    if (!made.places[TW_IN_THREAD])
        TW_REFUSE(builder, "a loop's layout must give each iteration a thread\tUse T.Fragment, not T.Layout.");
    return lay_out_on_chip(builder, &made, &loop->layout);
}

/* A tensor may be far too large to tabulate, so only the box at its origin is. */
static void check_corner(tw_builder *builder, table corner) {
    int64_t whole = corner.size;
    while (corner.size > CORNER_ENTRIES) {
        int64_t *longest = corner.extents;
        for (int axis = 1; axis < corner.axis_count; axis++)
            longest = corner.extents[axis] > *longest ? &corner.extents[axis] : longest;
        corner.size = corner.size / *longest * (*longest / 2);
        *longest /= 2;
    }
    tabulate(builder, &corner, whole);
}

static void lay_out_tensor(tw_builder *builder, tw_view *view, table *of) {
    if (view->is_used || view->indices)
        TW_REFUSE(builder,
                  "`%s` is given a layout after it has been used\tAnnotate it once, at the start of the kernel.",
                  view->buffer->name);
    if (of->size && of->size != TW_INFINITE)
        check_corner(builder, *of);
    tw_view plain = *view;
    for (int axis = 0; axis < view->rank; axis++) {
        /* The map will be applied to indices that may be out of bounds, so nothing may be assumed of them. */
        view->coordinates[axis] = tw_new_var(builder->ir, "coordinate", TW_I32);
        of->places[TW_IN_OFFSET] = tw_substitute(builder->ir, of->places[TW_IN_OFFSET], of->coordinates[axis],
                                                 tw_use(builder->ir, view->coordinates[axis]));
    }
    tw_map_view(builder, view, &plain, of->places[TW_IN_OFFSET]);
}

tw_operand tw_build_lay_out(tw_builder *builder, const tw_operand *in) {
    tw_view *view = tw_view_of(builder, in[0], "what is given a layout");
    tw_buffer *buffer = view->buffer;
    table made = table_of(builder, in[1], view->rank, view->shape, tw_format(&builder->context, "`%s`", buffer->name));
    bool by_thread = made.places[TW_IN_THREAD];
    if (by_thread != (buffer->space == TW_FRAGMENT) || (!by_thread && !made.places[TW_IN_OFFSET]))
        TW_REFUSE(builder, "`%s` is a %s buffer\tGive it a %s.", buffer->name, tw_space_names[buffer->space],
                  buffer->space == TW_FRAGMENT ? "T.Fragment" : "T.Layout");
    if (buffer->space == TW_GLOBAL) {
        lay_out_tensor(builder, view, &made);
        return TW_NOTHING;
    }
    if (view->indices || buffer->space == TW_LOCAL)
        return tw_give_text("only a shared buffer or a fragment, in its own shape, keeps a layout");
    return tw_give_text(lay_out_on_chip(builder, &made, &buffer->layout));
}

tw_operand tw_build_block_order(tw_builder *builder, const tw_operand *in) {
    builder->ir->panel = (int)tw_number_of(builder, in[0], 1, INT32_MAX, "`panel_size`");
    builder->ir->order = tw_flag_of(builder, in[1], "by columns") ? TW_COLUMN_PANELS : TW_ROW_PANELS;
    return TW_NOTHING;
}
