/* Parallel loops: their counters, batches and replicas. See batch.h. */
#include "base/integer.h"
#include "base/text.h"
#include "cuda/batch.h"

enum { BATCH_BYTES = 256, LARGEST_BATCH = 32, MOST_UNROLLED_STEPS = 4, FEWEST_SHARING = 4 };

/* ---- From the loop's indices to counters ---- */

static tw_expr *with_indices(const tw_batcher *v, tw_expr *expr, tw_expr *const *values) {
    return tw_rewrite(v->ir, expr, tw_substitution_rule, &(tw_substitution){v->loop->var_count, v->loop->vars, values});
}

/* A slot does not depend on the thread, so any thread's coordinates give it. */
void tw_name_slot(const tw_batcher *v, const tw_buffer *fragment, tw_expr *const *indices, tw_expr **result) {
    for (int axis = 0; axis < fragment->rank; axis++)
        result[axis] = with_indices(v, tw_close_over(&v->view, indices[axis]), v->in_slots);
}

static tw_expr *slot_rule(tw_ir *ir, tw_expr *expr, void *v) {
    if (expr->op != TW_LOAD || expr->buffer->space != TW_FRAGMENT)
        return expr;
    tw_expr *indices[TW_MAX_RANK];
    tw_name_slot(v, expr->buffer, expr->args, indices);
    return tw_load(ir, expr->buffer, indices);
}

tw_expr *tw_placed(const tw_batcher *v, tw_expr *expr) {
    return with_indices(v, tw_rewrite(v->ir, expr, slot_rule, (void *)v), v->coordinates);
}

static bool place_stmt(tw_stmt *stmt, void *data) {
    const tw_batcher *v = data;
    if (stmt->op != TW_ALLOC && stmt->region_count && stmt->regions[0].buffer->space == TW_FRAGMENT)
        tw_name_slot(v, stmt->regions[0].buffer, stmt->regions[0].start, stmt->regions[0].start);
    tw_rewrite_operands(v->ir, stmt, slot_rule, data);
    tw_rewrite_operands(v->ir, stmt, tw_substitution_rule,
                        &(tw_substitution){v->loop->var_count, v->loop->vars, v->coordinates});
    tw_rewrite_operands(v->ir, stmt, tw_test_once_a_vector, data);
    return true;
}

/* ---- The loop ---- */

/* How much of each slot digit goes in the batch: whole vectors, and then what the registers allow. */
static void cut_digits(const tw_batcher *v, bool is_unlimited, int64_t *batched) {
    const tw_layout *layout = v->loop->layout;
    int64_t bytes = 0, size = 1;
    for (int i = 0; i < layout->count; i++)
        batched[i] = 1;
    TW_EACH (access, v->view.accesses) {
        tw_buffer *buffer = access->region.buffer;
        if (tw_is_in_registers(buffer))
            continue;
        int64_t width;
        tw_subscripts subscripts = tw_subscripts_of(&v->view, buffer, access->region.start);
        const tw_digit *digit = tw_vector_digit(&subscripts, buffer->layout, layout, &width);
        if (digit)
            batched[digit - layout->digits] = tw_larger(batched[digit - layout->digits], width);
        bytes += tw_bytes(buffer->dtype);
    }
    for (int i = 0; i < layout->count; i++)
        size *= batched[i];
    int64_t limit = is_unlimited || !bytes ? TW_INFINITE : tw_smaller(LARGEST_BATCH, BATCH_BYTES / bytes);
    for (int i = 0; i < layout->count; i++) {
        int64_t rest = layout->digits[i].place == TW_IN_OFFSET ? layout->digits[i].radix / batched[i] : 1;
        int64_t more = rest <= tw_saturating_multiply(limit / size, 3) / 2 ? rest : tw_larger(limit / size, 1);
        while (rest % more)
            more--;
        batched[i] *= more;
        size *= more;
    }
}

static void count_through(tw_batcher *v, bool is_unlimited, tw_block *out) {
    tw_ir *ir = v->ir;
    const tw_layout *layout = v->loop->layout;
    int64_t batched[TW_MAX_DIGITS];
    cut_digits(v, is_unlimited, batched);
    tw_emit_thread_parts(v->lowering, out, layout, v->loop->var_count, v->loop->vars, v->coordinates);
    for (int axis = 0; axis < v->loop->var_count; axis++)
        v->in_slots[axis] = tw_index(ir, 0);
    for (int i = layout->count - 1; i >= 0 && layout->digits[i].place == TW_IN_OFFSET; i--) {
        const tw_digit *digit = &layout->digits[i];
        const char *name = v->loop->vars[digit->axis]->name;
        tw_expr *step = tw_count_to(ir, &v->steps, tw_format(ir->context, "%s_step", name), digit->radix / batched[i]);
        tw_expr *inner = tw_count_to(
            ir, &v->batch, tw_format(ir->context, digit->weight == 1 ? "%s_lane" : "%s_slot", name), batched[i]);
        if (digit->weight == 1 && batched[i] > 1)
            v->lanes[digit->axis] = inner->var;
        step = tw_cast(ir, v->loop->vars[digit->axis]->dtype, step);
        tw_expr *value = tw_times(ir, tw_add(ir, tw_times(ir, step, batched[i]), inner), digit->weight);
        v->in_slots[digit->axis] = tw_add(ir, v->in_slots[digit->axis], value);
    }
    for (int axis = 0; axis < v->loop->var_count; axis++) {
        tw_dtype dtype = v->loop->vars[axis]->dtype;
        v->coordinates[axis] = tw_cast(ir, dtype, tw_add(ir, v->coordinates[axis], v->in_slots[axis]));
        v->in_slots[axis] = tw_cast(ir, dtype, v->in_slots[axis]);
    }
}

/* A full division is a long chain with a branch in it. Slots that divide by one number can share most of that. */
static tw_expr *share_divisor(tw_ir *ir, tw_expr *expr, void *batcher) {
    const tw_batcher *v = batcher;
    if (expr->op != TW_DIV || expr->dtype != TW_F32)
        return expr;
    tw_expr *divisor = tw_close_over(&v->view, expr->args[1]);
    int64_t sharing = 1;
    TW_EACH_DIGIT (digit, v->loop->layout)
        if (digit->place == TW_IN_OFFSET && !tw_mentions(divisor, v->loop->vars[digit->axis]))
            sharing *= digit->radix;
    bool gains = sharing >= FEWEST_SHARING && tw_is_stable(&v->view, divisor);
    return gains ? tw_primitive(ir, TW_F32, "tw_divide", 2, expr->args) : expr;
}

/* Replicas fill their own registers, and leave all other effects to the first. */
static tw_stmt *keep_effects_once(tw_ir *ir, tw_stmt *stmt, void *is_first) {
    bool is_effect = (stmt->op == TW_STORE || stmt->op == TW_ATOMIC) && !tw_is_in_registers(stmt->regions[0].buffer);
    return is_effect || stmt->op == TW_PRINT ? tw_when(ir, is_first, stmt) : stmt;
}

static void report(const tw_batcher *v, bool replicas_run) {
    int64_t active = 0, bytes = v->vector_bytes;
    const tw_layout *layout = v->loop->layout;
    for (int64_t thread = tw_layout_size(layout, TW_IN_THREAD) - 1; thread >= 0; thread--) {
        int64_t first[TW_MAX_RANK];
        tw_layout_element_of(layout, thread, 0, first);
        bool has_work = true;
        for (int axis = 0; axis < v->loop->var_count; axis++)
            has_work &= first[axis] < v->loop->args[axis]->integer;
        active += has_work;
    }
    TW_EACH (access, v->view.accesses)
        if (!tw_is_in_registers(access->region.buffer))
            bytes = tw_larger(bytes, tw_bytes(access->region.buffer->dtype));
    TW_PUSH(v->ir->context, v->lowering->compilation->program->loops,
            (tw_loop_report){v->loop->position.line, v->lowering->threads,
                             replicas_run ? active : active / tw_layout_span(layout, TW_REPLICA), bytes});
}

tw_stmt *tw_lower_loop(const tw_lowering *lowering, tw_stmt *loop) {
    tw_ir *ir = lowering->ir;
    tw_expr *takes_part = tw_is_active(lowering, loop->layout);
    tw_expr *is_first = tw_layout_is_first_replica(ir, loop->layout, lowering->thread);
    tw_mode on_fragments = 0;
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses)
        on_fragments |= access->region.buffer->space == TW_FRAGMENT ? access->mode : 0;
    if (on_fragments & TW_WRITES)
        tw_expand_all(ir, &loop->body, keep_effects_once, is_first);
    else
        takes_part = tw_and(ir, takes_part, is_first);
    ir->here = loop->position;

    tw_batcher v = {lowering, ir, loop, tw_view_loop(ir, loop)};
    tw_rewrite_block(ir, loop->body, share_divisor, &v);
    int64_t extents[TW_MAX_RANK];
    for (int axis = 0; axis < loop->var_count; axis++)
        extents[axis] = loop->args[axis]->integer;
    tw_block out = {0}, step = {0};
    count_through(&v, tw_is_plain_move(&v), &out);
    tw_add_conjuncts(ir, &v.path, tw_layout_is_valid(ir, loop->var_count, extents, v.coordinates));
    if (!tw_move_fragment(&v)) {
        tw_move_accesses(&v, tw_find_ordered_atomic(loop->body) ? NULL : loop->body);
        tw_walk(loop->body, place_stmt, &v);
        tw_emit(&step, tw_in_nest(ir, &v.batch, tw_when(ir, tw_all_of(ir, v.path), loop->body)));
    }
    tw_emit(&v.registers, v.loads.first);
    tw_emit(&v.registers, step.first);
    tw_emit(&v.registers, v.stores.first);
    tw_stmt *steps = tw_in_nest(ir, &v.steps, v.registers.first);
    tw_stmt *level = steps;
    for (int i = 0; i < v.steps.count && !on_fragments; i++, level = level->body)
        level->loop.unroll = v.steps.count == 1 && v.steps.vars[i]->max < MOST_UNROLLED_STEPS;
    tw_emit(&out, steps);
    if (!loop->parallel.is_implied)
        report(&v, on_fragments & TW_WRITES);
    return tw_when(ir, takes_part, out.first);
}
