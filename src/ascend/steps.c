#include "ascend/steps.h"

#include "base/integer.h"

#include <string.h>

enum { BROADCAST_ROWS = 8 }; /* that one repeat of asc_brcb writes */

int tw_axes_of(const tw_steps *s, const tw_expr *expr) {
    return (tw_mentions(expr, s->lane) ? TW_ON_LANES : 0) | (s->row && tw_mentions(expr, s->row) ? TW_ON_ROWS : 0);
}

bool tw_step_of(tw_ir *ir, const tw_expr *load, const tw_var *var, int64_t *step) {
    *step = 0;
    for (int axis = 0; axis < load->buffer->rank; axis++) {
        int64_t factor;
        if (!tw_linear_in(ir, load->args[axis], var, &factor))
            return false;
        *step += factor * tw_distance(load->buffer, axis, 1);
    }
    return true;
}

bool tw_is_direct(const tw_steps *s, tw_expr *element) {
    int axes = tw_axes_of(s, element);
    int64_t lane_step, row_step = 0, per_block = tw_per_block(element->dtype);
    tw_var *lane = axes & TW_ON_LANES ? s->lane : s->row;
    tw_expr *index = element->args[tw_lane_axis(element->buffer)];
    for (int axis = 0; axis < element->count; axis++)
        if (element->args[axis]->reads_memory)
            return false;
    return tw_step_of(s->ir, element, lane, &lane_step) && lane_step == 1 &&
           (axes != (TW_ON_LANES | TW_ON_ROWS) || (tw_step_of(s->ir, element, s->row, &row_step) && row_step >= 0)) &&
           tw_divisor(tw_substitute(s->ir, index, lane, tw_index(s->ir, 0))) % per_block == 0;
}

/* The indices and extents of a set of axes; with none, those of one block. Returns how many. */
static int domain(const tw_steps *s, int axes, tw_dtype dtype, tw_expr **indices, int64_t *extents) {
    int rank = 0;
    for (int axis = 0; axis < s->loop->var_count; axis++) {
        if (axes & (s->loop->vars[axis] == s->lane ? TW_ON_LANES : TW_ON_ROWS)) {
            indices[rank] = tw_use(s->ir, s->loop->vars[axis]);
            extents[rank++] = s->loop->args[axis]->integer;
        }
    }
    if (!rank) {
        indices[0] = tw_index(s->ir, 0);
        extents[0] = tw_per_block(dtype);
    }
    return rank ? rank : 1;
}

tw_expr *tw_new_temporary(tw_steps *s, tw_dtype dtype, int axes) {
    tw_expr *indices[2];
    int64_t shape[2];
    tw_buffer *tile = tw_new_buffer(s->ir, "temporary", TW_UB, dtype, domain(s, axes, dtype, indices, shape), shape);
    tw_lay_out_rows(s->ir, tile);
    return tw_load(s->ir, tile, indices);
}

static tw_expr *append(tw_steps *s, tw_expr *to, const char *name, int count, tw_expr *const *operands,
                       bool is_elementwise) {
    tw_expr *element = tw_without_bitcasts(to), *value = tw_primitive(s->ir, to->dtype, name, count, operands);
    TW_PUSH(s->ir->context, s->steps, (tw_step){element, value, tw_axes_of(s, to), is_elementwise});
    return to;
}

static tw_expr *as_words(tw_ir *ir, tw_expr *value) {
    return tw_bitcast(ir, tw_bytes(value->dtype) == 2 ? TW_U16 : TW_U32, value);
}

static tw_expr *broadcast_column(tw_steps *s, tw_expr *column) {
    tw_ir *ir = s->ir;
    int64_t shape[2] = {s->loop->args[0]->integer, tw_per_block(column->dtype)};
    tw_buffer *tile = tw_new_buffer(ir, "broadcast", TW_UB, column->dtype, 2, shape);
    tw_layout layout = {0};
    tw_layout_push(ir, &layout, 1, shape[1], TW_IN_OFFSET);
    tw_layout_push(ir, &layout, 0, tw_round_up(shape[0], BROADCAST_ROWS), TW_IN_OFFSET);
    tile->layout = tw_layout_finish(ir, &layout);
    tile->alignment = TW_BLOCK_BYTES;
    tw_expr *blocks = tw_load(ir, tile, (tw_expr *[]){tw_use(ir, s->row), tw_index(ir, 0)});
    append(s, as_words(ir, blocks), "asc_brcb", TW_ARGS(as_words(ir, column)), false);
    return blocks;
}

/* A value as an operand of an instruction over `axes`. */
static tw_expr *spread(tw_steps *s, tw_expr *value, int axes) {
    int own = tw_axes_of(s, value);
    if (own & TW_ON_LANES || (own && own == axes))
        return value;
    TW_EACH (known, s->spreads)
        if (tw_same(known->expr, value))
            return known->value;
    tw_expr *blocks = own ? broadcast_column(s, value)
                          : append(s, tw_new_temporary(s, value->dtype, 0), "asc_duplicate", 1, &value, true);
    TW_PUSH(s->ir->context, s->spreads, (tw_known){value, blocks});
    return blocks;
}

tw_expr *tw_instruct(tw_steps *s, tw_dtype dtype, const char *name, int vectors, int count, tw_expr *const *operands) {
    tw_expr *ready[4];
    int axes = 0;
    for (int i = 0; i < vectors; i++)
        axes |= tw_axes_of(s, operands[i]);
    for (int i = 0; i < count; i++)
        ready[i] = i < vectors ? spread(s, operands[i], axes) : operands[i];
    return append(s, tw_new_temporary(s, dtype, axes), name, count, ready, true);
}

tw_expr *tw_gather(tw_steps *s, tw_dtype dtype, tw_expr *element, tw_expr *offsets) {
    tw_expr *to = tw_new_temporary(s, dtype, tw_axes_of(s, offsets));
    return append(s, to, "asc_gather", TW_ARGS(element, tw_bitcast(s->ir, TW_U32, offsets)), false);
}

tw_expr *tw_assign(tw_steps *s, tw_expr *to, tw_expr *value) {
    to = to ? to : tw_new_temporary(s, value->dtype, tw_axes_of(s, value));
    if (!tw_axes_of(s, value))
        return append(s, to, "asc_duplicate", 1, &value, true);
    append(s, as_words(s->ir, to), "asc_copy", TW_ARGS(as_words(s->ir, spread(s, value, tw_axes_of(s, to)))), true);
    return to;
}

/* ---- Sharing tiles ---- */

static bool may_meet(const tw_expr *a, const tw_expr *b) {
    if (a->buffer != b->buffer)
        return false;
    for (int axis = 0; axis < a->count; axis++) {
        tw_interval x = tw_bounds(a->args[axis]), y = tw_bounds(b->args[axis]);
        if (x.max < y.min || y.max < x.min)
            return false;
    }
    return true;
}

/* Whether an expression loads any of the elements that `element` runs over, other than lane for lane if `in_step`. */
static bool loads(const tw_expr *expr, const tw_expr *element, bool in_step) {
    if (expr->op == TW_LOAD && may_meet(expr, element))
        return !in_step || !tw_same(expr, element);
    for (int i = 0; i < expr->count && expr->reads_memory; i++)
        if (loads(expr->args[i], element, in_step))
            return true;
    return false;
}

static tw_expr *replace_element(tw_ir *ir, tw_expr *expr, void *data) {
    tw_expr **pair = data;
    return expr->op == TW_LOAD && expr->buffer == pair[0]->buffer ? tw_bitcast(ir, expr->dtype, pair[1]) : expr;
}

/* Whether the step that defines a temporary can write where step `last` does. Returns that step, or -1. */
static int can_share(const tw_steps *s, int last, const tw_expr *temporary) {
    const tw_step *steps = s->steps.items;
    const tw_expr *to = steps[last].to;
    if (temporary->op != TW_LOAD || temporary->buffer->id < s->first_temporary || temporary->buffer == to->buffer ||
        tw_bytes(temporary->dtype) != tw_bytes(to->dtype) || tw_axes_of(s, temporary) != steps[last].axes)
        return -1;
    for (int i = last + 1; i < s->steps.count; i++)
        if (loads(steps[i].value, temporary, false))
            return -1;
    for (int i = last; i >= 0; i--) {
        if (steps[i].to->buffer == temporary->buffer)
            return loads(steps[i].value, to, steps[i].is_elementwise) ? -1 : i;
        if (loads(steps[i].value, to, false) || (i < last && steps[i].to->buffer == to->buffer))
            return -1;
    }
    return -1;
}

static void share_tiles(tw_steps *s) {
    tw_step *steps = s->steps.items;
    for (int last = s->steps.count - 1; last >= 0; last--) {
        for (int i = 0; steps[last].is_elementwise && i < steps[last].value->count; i++) {
            tw_expr *pair[] = {tw_without_bitcasts(steps[last].value->args[i]), steps[last].to};
            int first = can_share(s, last, pair[0]);
            if (first < 0)
                continue;
            steps[first].to = pair[1];
            for (int user = first + 1; user <= last; user++)
                steps[user].value = tw_rewrite(s->ir, steps[user].value, replace_element, pair);
            break;
        }
    }
}

/* ---- Multiplying and adding at once ---- */

/* The step that leaves a product in `element` for step `sum` alone, if it could as well be made there; else NULL. */
static tw_step *find_product(const tw_steps *s, int sum, const tw_expr *element) {
    tw_step *steps = s->steps.items;
    int at = sum - 1;
    while (at >= 0 && steps[at].to->buffer != element->buffer && !loads(steps[at].value, element, false))
        at--;
    if (at < 0 || !tw_same(steps[at].to, element) || steps[at].axes != steps[sum].axes ||
        (strcmp(steps[at].value->name, "asc_mul") != 0 && strcmp(steps[at].value->name, "asc_mul_scalar") != 0))
        return NULL;
    for (int i = at + 1; i < sum; i++)
        if (loads(steps[at].value, steps[i].to, false))
            return NULL;
    if (tw_same(element, steps[sum].to))
        return &steps[at];
    for (int i = sum + 1; i < s->steps.count; i++)
        if (loads(steps[i].value, element, false))
            return NULL;
    return element->buffer->id >= s->first_temporary ? &steps[at] : NULL;
}

/* These instructions also read their result, which stands first among their operands. The product's step is left idle.
 */
static void contract(tw_steps *s, int sum, int side) {
    tw_step *step = &s->steps.items[sum];
    tw_expr *to = step->to, *other = step->value->args[!side];
    tw_step *product = step->value->args[side]->op == TW_LOAD ? find_product(s, sum, step->value->args[side]) : NULL;
    if (!product || loads(other, product->to, false) || loads(product->value, to, true))
        return;
    tw_expr *a = product->value->args[0], *b = product->value->args[1];
    if (tw_same(other, to))
        step->value = tw_primitive(s->ir, TW_F32, b->reads_memory ? "asc_fma" : "asc_axpy", TW_ARGS(to, a, b));
    else if (b->reads_memory && (tw_same(a, to) || tw_same(b, to)))
        step->value = tw_primitive(s->ir, TW_F32, "asc_mul_add", TW_ARGS(to, tw_same(a, to) ? b : a, other));
    else
        return;
    *product = (tw_step){to, tw_primitive(s->ir, TW_F32, "asc_copy", 1, &to)};
}

static void contract_all(tw_steps *s) {
    for (int i = 0; i < s->steps.count; i++)
        for (int side = 0; side < 2; side++) {
            const tw_step *step = &s->steps.items[i];
            if (step->to->dtype == TW_F32 && step->value->dtype == TW_F32 && step->axes &&
                !strcmp(step->value->name, "asc_add"))
                contract(s, i, side);
        }
}

static tw_stmt *as_task(const tw_steps *s, const tw_step *step) {
    tw_ir *ir = s->ir;
    tw_expr *indices[2], *element[TW_MAX_RANK], *fresh[2];
    int64_t extents[2];
    tw_var *vars[2];
    int own = domain(s, step->axes, step->to->dtype, indices, extents), rank = own;
    bool fills_blocks = !step->axes || !strcmp(step->value->name, "asc_brcb");
    if (fills_blocks && step->axes)
        extents[rank++] = tw_per_block(step->to->dtype);
    tw_stmt *task = tw_on(TW_VECTOR_V, tw_parallel(ir, rank, extents));
    for (int axis = 0; axis < step->to->count; axis++)
        element[axis] = step->to->args[axis];
    if (fills_blocks)
        element[rank - 1] = tw_use(ir, task->vars[rank - 1]);
    task->body = tw_store(ir, step->to->buffer, element, tw_bitcast(ir, step->to->dtype, step->value));
    for (int axis = 0; step->axes && axis < own; axis++) {
        vars[axis] = indices[axis]->var;
        fresh[axis] = tw_use(ir, task->vars[axis]);
    }
    tw_rewrite_block(ir, task->body, tw_substitution_rule, &(tw_substitution){step->axes ? own : 0, vars, fresh});
    return task;
}

tw_stmt *tw_finish_steps(tw_steps *s) {
    share_tiles(s);
    contract_all(s);
    bool *is_allocated = TW_NEW_ARRAY(s->ir->context, bool, s->ir->buffers.count - s->first_temporary);
    tw_block block = {0};
    TW_EACH (step, s->steps) {
        int temporary = step->to->buffer->id - s->first_temporary;
        if (!strcmp(step->value->name, "asc_copy") && tw_same(step->to, tw_without_bitcasts(step->value->args[0])))
            continue;
        if (temporary >= 0 && !is_allocated[temporary]) {
            is_allocated[temporary] = true;
            tw_emit(&block, tw_alloc(s->ir, step->to->buffer));
        }
        tw_emit(&block, as_task(s, step));
    }
    return block.first;
}
