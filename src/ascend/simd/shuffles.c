/* Code written for registers spreads narrow values over the lanes of wide ones, and gathers them again. In slots
 * neither move is needed. */
#include "ascend/simd/coder.h"
#include "ascend/simd/passes.h"

enum { MOST_INLINED = 400 };

/* Folds what a new index has decided. A rule for tw_rewrite. */
static tw_expr *fold_lanes(tw_ir *ir, tw_expr *expr, void *unused) {
    (void)unused;
    tw_expr *args[TW_MAX_RANK + 1];
    if (expr->op == TW_BITCAST && expr->args[0]->op == TW_FLOAT && tw_is_integer(expr->dtype))
        return tw_integer(ir, expr->dtype, (int64_t)tw_float_to_bits(expr->args[0]->dtype, expr->args[0]->real));
    if (expr->op == TW_BITCAST && expr->args[0]->op == TW_BITCAST)
        return tw_bitcast(ir, expr->dtype, expr->args[0]->args[0]);
    if (expr->op == TW_OR && (tw_is_zero(expr->args[0]) || tw_is_zero(expr->args[1])))
        return expr->args[tw_is_zero(expr->args[0])];
    if (expr->op != TW_LOAD && expr->op != TW_SELECT)
        return expr;
    for (int i = 0; i < expr->count; i++) {
        bool is_index = !expr->args[i]->reads_memory && (expr->op == TW_LOAD || i == 0);
        args[i] = is_index ? tw_simplify(ir, expr->args[i]) : expr->args[i];
    }
    return tw_with_args(ir, expr, args);
}

static const tw_stmt *sole_store(const tw_stmt *loop) {
    return loop->op == TW_PARALLEL && loop->body && loop->body->op == TW_STORE && !loop->body->next ? loop->body : NULL;
}

/* Whether neighbouring lanes read one element of a wider type. */
static bool spreads(tw_ir *ir, const tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(ir, loop->body);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        tw_digit_view digit = buffer->rank ? tw_as_digit(access->region.start[buffer->rank - 1]) : (tw_digit_view){0};
        if (access->mode == TW_READS && digit.weight > 1 && tw_is_var(digit.of, loop->vars[loop->var_count - 1]) &&
            tw_bytes(buffer->dtype) > tw_bytes(loop->body->regions[0].buffer->dtype))
            return true;
    }
    return false;
}

tw_stmt *tw_by_whole_slots(tw_ir *ir, const tw_stmt *loop) {
    const tw_stmt *store = sole_store(loop);
    if (!store || store->regions[0].buffer->dtype == TW_BOOL || !spreads(ir, loop))
        return NULL;
    tw_buffer *tile = store->regions[0].buffer;
    int last = loop->var_count - 1, count = TW_WIDEST_SLOT / tw_bytes(tile->dtype);
    if (count < 2 || loop->args[last]->integer % count || tile->space == TW_LOCAL)
        return NULL;
    tw_stmt *slots = tw_clone_stmt(ir, loop), *each[TW_WIDEST_SLOT];
    tw_var *lane = slots->vars[last];
    slots->args[last] = tw_index(ir, loop->args[last]->integer / count);
    slots->vars[last] = tw_new_var(ir, lane->name, lane->dtype);
    tw_learn(ir, slots);
    tw_expr *parts[TW_WIDEST_SLOT], *first = NULL;
    for (int part = 0; part < count; part++) {
        tw_expr *index = tw_plus(ir, tw_times(ir, tw_use(ir, slots->vars[last]), count), part);
        each[part] = tw_clone_stmt(ir, slots->body);
        tw_rewrite_stmt(ir, each[part], tw_substitution_rule, &(tw_substitution){1, &lane, &index});
        parts[part] = tw_rewrite(ir, each[part]->args[0], fold_lanes, NULL);
        tw_expr *offset = tw_offset_of(ir, tile, each[part]->regions[0].start);
        first = part ? first : offset;
        if (offset->reads_memory || tw_divisor(first) % count || !tw_prove_equal(ir, offset, tw_plus(ir, first, part)))
            return NULL;
    }
    slots->body = each[0];
    slots->body->args[0] = tw_primitive(ir, tile->dtype, "parts", count, parts);
    return slots;
}

/* ---- Inlining ---- */

static tw_expr *write_out(tw_ir *ir, tw_expr *expr, void *data) {
    const tw_stmt *loop = data;
    const tw_region *element = &loop->body->regions[0];
    if (expr->op != TW_LOAD || expr->buffer != element->buffer)
        return expr;
    tw_expr *lane = tw_cast(ir, loop->vars[0]->dtype, expr->args[expr->count - 1]);
    return tw_rewrite(ir, tw_substitute(ir, loop->body->args[0], loop->vars[0], lane), fold_lanes, NULL);
}

static void inline_shuffle(tw_ir *ir, tw_stmt *loop) {
    tw_accesses accesses = tw_accesses_of(ir, loop);
    const tw_buffer *tile = loop->body->regions[0].buffer;
    if (tw_mode_of(ir, loop, tile) & TW_READS)
        return;
    TW_EACH_STMT (stmt, loop->next) {
        TW_EACH (access, accesses)
            if (tw_mode_of(ir, stmt, access->region.buffer) & TW_WRITES)
                return;
        if (stmt->engine != TW_VECTOR_V || !tw_mode_of(ir, stmt, tile))
            continue;
        tw_stmt *user = tw_clone_stmt(ir, stmt);
        tw_learn_block(ir, user);
        tw_rewrite_stmt(ir, user, write_out, loop);
        user->next = stmt->next;
        if (tw_suits_registers(ir, user, &(const char *){NULL}))
            *stmt = *user;
    }
}

/* The tile that a loop fills lane for lane; NULL if it does anything else. */
static const tw_buffer *filled_by(const tw_stmt *loop) {
    const tw_stmt *store = loop->engine == TW_VECTOR_V && loop->var_count == 1 ? sole_store(loop) : NULL;
    const tw_buffer *tile = store ? store->regions[0].buffer : NULL;
    return tile && tile->rank && tw_is_var(store->regions[0].start[tile->rank - 1], loop->vars[0]) &&
                   tw_element_count(tile) == loop->args[0]->integer
               ? tile
               : NULL;
}

static bool look_for_shuffle(tw_stmt *loop, void *ir) {
    if (filled_by(loop) && loop->body->args[0]->size < MOST_INLINED && spreads(ir, loop))
        inline_shuffle(ir, loop);
    return !tw_is_task(loop);
}

typedef struct {
    tw_ir *ir;
    bool *is_wanted; /* by buffer id: more than its first element is read */
    bool changed;
} narrower;

static bool narrow(tw_stmt *loop, void *data) {
    narrower *n = data;
    const tw_buffer *tile = filled_by(loop);
    if (tile && !n->is_wanted[tile->id] && loop->args[0]->integer > 1) {
        tw_expr *zero = tw_integer(n->ir, loop->vars[0]->dtype, 0);
        tw_rewrite_block(n->ir, loop->body, tw_substitution_rule, &(tw_substitution){1, loop->vars, &zero});
        tw_rewrite_block(n->ir, loop->body, fold_lanes, NULL);
        loop->args[0] = tw_index(n->ir, 1);
        n->changed = true;
    }
    return !tw_is_task(loop);
}

/* A reduction leaves its result in the first lane, and what follows often needs no other. */
static void narrow_to_first_lanes(tw_ir *ir) {
    for (narrower n = {ir, .changed = true}; n.changed;) {
        n = (narrower){ir, TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
        tw_accesses accesses = tw_block_accesses(ir, ir->body);
        TW_EACH (access, accesses) {
            const tw_region *read = &access->region;
            if (access->mode & TW_READS && read->buffer->rank)
                n.is_wanted[read->buffer->id] |=
                    read->extent || !tw_is_constant(read->start[read->buffer->rank - 1], 0);
        }
        tw_walk(ir->body, narrow, &n);
    }
}

void tw_inline_shuffles(tw_ir *ir) {
    tw_walk(ir->body, look_for_shuffle, ir);
    narrow_to_first_lanes(ir);
}
