/* A fragment is whatever registers were last stored to it. A register is written once, except one that a serial loop
 * carries, which takes its new value at the end of the body. */
#include "ascend/simd/coder.h"
#include "base/integer.h"

static bool spill(tw_coder *c, tw_buffer *tile) {
    TW_PUSH(c->ir->context, c->spilled, tile);
    return false;
}

/* The elements that an access walks, if they are a constant run. */
static bool find_run(tw_coder *c, tw_buffer *tile, tw_expr *offset, tw_held *run) {
    int64_t stride;
    if (!tw_stride_of(c->ir, offset, c->lane, &stride) || stride < 0 || stride > 1)
        return false;
    tw_expr *start = tw_simplify(c->ir, tw_substitute(c->ir, offset, c->lane, tw_index(c->ir, 0)));
    *run = (tw_held){tile, start->integer, stride ? c->lane->max + 1 : 1, c->slot};
    return start->op == TW_INT;
}

static bool read_from(tw_coder *c, const tw_held *held, tw_expr *offset, tw_vector *value) {
    tw_held run;
    bool is_run = find_run(c, held->tile, offset, &run), is_first = is_run && run.start == held->start;
    tw_interval reach = tw_bounds(offset);
    if ((reach.min < held->start || reach.max >= held->start + held->count) &&
        held->count < tw_element_count(held->tile))
        return false;
    *value = held->value;
    if (held->constant) {
        *value = tw_vector_of(c, held->constant);
        value->level = TW_IN_BLOCK;
        return true;
    }
    c->needs_wider_slots |= held->slot > c->slot;
    if (held->slot != c->slot || (!is_first && (c->slot < TW_WIDEST_SLOT || value->dtype == TW_BOOL)))
        return false;
    if (is_first && (run.count > 1 || c->lane->max == 0))
        return true;
    if (value->dtype == TW_BOOL)
        return false;
    tw_vector all = tw_all_lanes(c), bits = tw_viewed_as(*value, tw_unsigned_of(c->slot));
    if (is_first)
        bits = tw_instruction(c, bits.dtype, "asc_duplicate", 1, &bits, NULL, &all);
    else
        bits = tw_instruction(
            c, TW_U32, "asc_gather",
            TW_VECTORS(bits, tw_viewed_as(tw_vector_of(c, tw_plus(c->ir, offset, -held->start)), TW_U32)), NULL, NULL);
    *value = tw_viewed_as(bits, value->dtype);
    return true;
}

bool tw_read_held(tw_coder *c, tw_buffer *tile, tw_expr *offset, tw_vector *value) {
    TW_EACH (held, c->held)
        if (held->tile == tile && read_from(c, held, offset, value))
            return true;
    return spill(c, tile);
}

static void let_go(tw_coder *c, const tw_buffer *tile, int64_t start, int64_t end) {
    int kept = 0;
    TW_EACH (held, c->held)
        if (held->tile != tile || held->start >= end || held->start + held->count <= start)
            c->held.items[kept++] = *held;
    c->held.count = kept;
}

bool tw_write_held(tw_coder *c, tw_buffer *tile, tw_expr *offset, tw_vector value) {
    tw_held run;
    tw_vector old;
    if (c->depth > TW_IN_BLOCK || value.dtype != tile->dtype || !find_run(c, tile, offset, &run))
        return spill(c, tile);
    if (!tw_is_constant(c->condition, true)) {
        if (run.count <= c->lane->max || !tw_read_held(c, tile, offset, &old))
            return spill(c, tile);
        value = tw_vector_of(c, tw_select(c->ir, c->condition, tw_name_of(c, value), tw_name_of(c, old)));
    }
    run.value = (tw_vector){value.reg, value.dtype, TW_IN_BLOCK};
    let_go(c, tile, run.start, run.start + run.count);
    TW_PUSH(c->ir->context, c->held, run);
    tw_forget_loads(c, tile);
    return true;
}

void tw_note_constant(tw_coder *c, tw_expr *constant) {
    const tw_buffer *reg = tw_vector_of(c, constant).reg;
    TW_EACH (held, c->held)
        if (held->value.reg == reg && held->value.dtype == constant->dtype)
            held->constant = constant;
}

bool tw_holds(tw_coder *c, const tw_region *element, const tw_expr *constant) {
    tw_interval reach = tw_bounds(tw_offset_of(c->ir, element->buffer, element->start));
    TW_EACH (held, c->held)
        if (held->tile == element->buffer && held->constant && tw_same(held->constant, constant) &&
            held->start <= reach.min && reach.max < held->start + held->count)
            return true;
    return false;
}

/* ---- Serial loops ---- */

/* Appends the copy of a register into `to`, or without one into a new register. */
static tw_vector copy(tw_coder *c, tw_block *out, const tw_vector *to, tw_vector from) {
    c->slot = TW_WIDEST_SLOT;
    tw_vector made = to ? *to : tw_new_vector(c, from.dtype, TW_IN_BLOCK);
    tw_dtype bits = from.dtype == TW_BOOL ? TW_BOOL : TW_U32;
    tw_expr *target = tw_operand_of(c, tw_viewed_as(made, bits)), *source = tw_operand_of(c, tw_viewed_as(from, bits));
    if (bits == TW_BOOL)
        TW_INSTRUCT(c, TW_IN_BLOCK, "asc_copy", target, source);
    else
        TW_INSTRUCT(c, TW_IN_BLOCK, "asc_copy", target, source, tw_operand_of(c, tw_all_lanes(c)));
    tw_emit(out, tw_close_level(c, TW_IN_BLOCK));
    return made;
}

tw_holdings tw_enter_loop(tw_coder *c, tw_stmt *loop, tw_block *before) {
    tw_holdings carried = {0};
    TW_EACH (held, c->held) {
        if (tw_mode_of(c->ir, loop, held->tile) & TW_WRITES) {
            held->value = copy(c, before, NULL, held->value);
            held->constant = NULL;
            TW_PUSH(c->ir->context, carried, *held);
        }
    }
    return carried;
}

void tw_leave_loop(tw_coder *c, tw_stmt *loop, tw_holdings carried, tw_block *end) {
    tw_vector *last = TW_NEW_ARRAY(c->ir->context, tw_vector, carried.count);
    for (int i = 0; i < carried.count; i++) {
        const tw_held *first = &carried.items[i];
        TW_EACH (held, c->held)
            if (held->tile == first->tile && held->start == first->start && held->count == first->count &&
                held->slot == first->slot)
                last[i] = held->value;
        if (!last[i].reg)
            spill(c, first->tile);
        /* One that is about to change must be saved first. */
        for (int other = 0; other < i; other++)
            if (last[i].reg == carried.items[other].value.reg)
                last[i] = copy(c, end, NULL, last[i]);
    }
    for (int i = 0; i < carried.count; i++)
        if (last[i].reg && last[i].reg != carried.items[i].value.reg)
            copy(c, end, &carried.items[i].value, last[i]);
    tw_accesses accesses = tw_accesses_of(c->ir, loop);
    TW_EACH (access, accesses)
        if (access->mode & TW_WRITES)
            let_go(c, access->region.buffer, 0, TW_INFINITE);
    TW_EACH (held, carried)
        TW_PUSH(c->ir->context, c->held, *held);
}
