/* A thread's own loop that asks for vectors. An access that steps through memory by one element moves out of the loop,
 * in aligned words of up to 16 bytes, and registers stand in for it:
 *
 *     for k = 0, 8 { a[k] = A[i + k] }    =>    tw_load<8>(A_in, &A[i]); for k = 0, 8 { a[k] = A_in[k] } */
#include "cuda/author.h"

#include "analysis/access.h"
#include "base/integer.h"
#include "base/text.h"

enum { LONGEST = 256 };

typedef struct {
    tw_ir *ir;
    tw_stmt *loop;
    int64_t trips;
    tw_accesses accesses;
    tw_block before, after;
} mover;

typedef struct {
    tw_buffer *memory, *registers;
    tw_expr *const *indices; /* in terms of the loop's index */
    tw_expr *condition;      /* the same in every trip */
    bool is_store;
} run;

static int count_accesses(const mover *m, const tw_buffer *buffer, tw_mode modes) {
    int count = 0;
    TW_EACH (access, m->accesses) {
        const tw_buffer *other = access->region.buffer;
        count += (access->mode & modes) && (other == buffer || (other->may_overlap && buffer->may_overlap));
    }
    return count;
}

static tw_expr *spell_out(tw_ir *ir, tw_expr *expr, void *mover_) {
    const mover *m = mover_;
    TW_EACH_STMT (stmt, expr->op == TW_VAR ? m->loop->body : NULL)
        if (stmt->op == TW_LET && stmt->vars[0] == expr->var)
            return tw_rewrite(ir, stmt->args[0], spell_out, mover_);
    return expr;
}

/* Whether it reads nothing that the loop writes. */
static bool is_stable(const mover *m, const tw_expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (!is_stable(m, expr->args[i]))
            return false;
    return expr->op != TW_LOAD || !count_accesses(m, expr->buffer, TW_WRITES);
}

static void indices_at(const mover *m, const run *r, tw_expr *trip, tw_expr **indices) {
    tw_var *index = m->loop->vars[0];
    trip = tw_cast(m->ir, index->dtype, trip);
    for (int i = 0; i < tw_index_count(r->memory); i++)
        indices[i] = tw_simplify(m->ir, tw_substitute(m->ir, r->indices[i], index, trip));
}

static bool makes_words(const mover *m, const run *r, int64_t width) {
    tw_ir *ir = m->ir;
    tw_expr *first = tw_times(ir, tw_use(ir, tw_new_index(ir, "word", m->trips / width)), width);
    tw_expr *indices[TW_MAX_RANK + 1], *start[TW_MAX_RANK + 1];
    indices_at(m, r, first, start);
    tw_expr *offset = tw_buffer_offset(ir, r->memory, start);
    bool holds = tw_divisor(offset) % width == 0;
    for (int64_t i = 1; i < width && holds; i++) {
        indices_at(m, r, tw_plus(ir, first, i), indices);
        holds = tw_prove_equal(ir, tw_buffer_offset(ir, r->memory, indices), tw_plus(ir, offset, i));
        /* Then a word whose ends are inside a tensor is so all through. */
        for (int axis = 0; axis < r->memory->rank && r->memory->space == TW_GLOBAL; axis++)
            holds &= tw_prove_equal(ir, indices[axis], tw_plus(ir, start[axis], axis == r->memory->rank - 1 ? i : 0));
    }
    return holds;
}

static tw_stmt *move_element(const mover *m, const run *r, tw_expr *trip) {
    tw_expr *indices[TW_MAX_RANK + 1];
    indices_at(m, r, trip, indices);
    return r->is_store ? tw_store(m->ir, r->memory, indices, tw_load(m->ir, r->registers, &trip))
                       : tw_store(m->ir, r->registers, &trip, tw_load(m->ir, r->memory, indices));
}

static tw_stmt *move_words(const mover *m, const run *r, int64_t width) {
    tw_ir *ir = m->ir;
    tw_nest words = {0}, lanes = {0};
    tw_expr *first = tw_times(ir, tw_count_to(ir, &words, "word", m->trips / width), width);
    tw_expr *indices[TW_MAX_RANK + 1], *is_whole = tw_bool(ir, true);
    for (int end = 1; end >= 0; end--) {
        indices_at(m, r, tw_plus(ir, first, end * (width - 1)), indices);
        if (r->memory->space == TW_GLOBAL && !r->memory->unchecked)
            is_whole = tw_and(ir, is_whole, tw_in_bounds(ir, r->memory, indices));
    }
    tw_expr *memory = tw_address(ir, r->memory, indices), *registers = tw_address(ir, r->registers, &first);
    tw_stmt *word = tw_call(ir, tw_format(ir->context, r->is_store ? "tw_store<%d>" : "tw_load<%d>", (int)width),
                            TW_ARGS(r->is_store ? memory : registers, r->is_store ? registers : memory));
    if (!tw_is_constant(is_whole, true)) {
        tw_stmt *element = move_element(m, r, tw_add(ir, first, tw_count_to(ir, &lanes, "lane", width)));
        word = tw_if(ir, is_whole, word, tw_in_nest(ir, &lanes, element));
    }
    return tw_when(ir, r->condition, tw_in_nest(ir, &words, word));
}

/* Returns the registers that stand in, or NULL. */
static tw_buffer *try_to_move(mover *m, run r) {
    tw_ir *ir = m->ir;
    tw_buffer *memory = r.memory;
    if ((memory->space != TW_GLOBAL && memory->space != TW_SHARED) ||
        count_accesses(m, memory, r.is_store ? TW_UPDATES : TW_WRITES) != r.is_store)
        return NULL;
    tw_expr *indices[TW_MAX_RANK + 1];
    r.condition = tw_rewrite(ir, r.condition, spell_out, m);
    bool may_move = is_stable(m, r.condition) && !tw_mentions(r.condition, m->loop->vars[0]);
    for (int i = 0; i < tw_index_count(memory); i++) {
        indices[i] = tw_rewrite(ir, r.indices[i], spell_out, m);
        may_move &= is_stable(m, indices[i]);
    }
    r.indices = indices;
    int64_t width =
        tw_gcd(m->trips, tw_larger(tw_smaller(memory->alignment, TW_VECTOR_BYTES) / tw_bytes(memory->dtype), 1));
    while (may_move && width > 1 && !makes_words(m, &r, width))
        width /= 2;
    if (!may_move || width == 1)
        return NULL;
    const char *name = tw_format(ir->context, r.is_store ? "%s_out" : "%s_in", memory->name);
    r.registers = tw_registers(ir, &m->before, name, memory->dtype, m->trips);
    tw_emit(r.is_store ? &m->after : &m->before, move_words(m, &r, width));
    return r.registers;
}

static tw_expr *move_loads(mover *m, tw_expr *expr, tw_expr *condition) {
    tw_ir *ir = m->ir;
    if (expr->op == TW_LOAD) {
        tw_buffer *registers = try_to_move(m, (run){expr->buffer, NULL, expr->args, condition});
        return registers ? tw_load(ir, registers, (tw_expr *[]){tw_use(ir, m->loop->vars[0])}) : expr;
    }
    if (!expr->reads_memory || (expr->dtype == TW_BOOL && (expr->op == TW_AND || expr->op == TW_OR)))
        return expr;
    tw_expr **args = TW_NEW_ARRAY(ir->context, tw_expr *, expr->count);
    for (int i = 0; i < expr->count; i++) {
        tw_expr *test = expr->args[0], *reaches = condition;
        if (expr->op == TW_SELECT && i)
            reaches = tw_and(ir, condition, i == 1 ? test : tw_unary(ir, TW_NOT, test));
        args[i] = move_loads(m, expr->args[i], reaches);
    }
    return tw_with_args(ir, expr, args);
}

tw_stmt *tw_move_vectors(tw_ir *ir, tw_stmt *loop) {
    if (!tw_is_constant(loop->args[0], 0) || loop->args[1]->op != TW_INT || loop->args[1]->integer < 2 ||
        loop->args[1]->integer > LONGEST || loop->guard)
        return loop;
    TW_EACH_STMT (stmt, loop->body)
        if (stmt->op != TW_STORE && (stmt->op != TW_LET || stmt->guard))
            return loop;
    mover m = {ir, loop, loop->args[1]->integer, tw_accesses_of(ir, loop)};
    /* Lets stay as they are, as later statements are spelled out in terms of them. */
    TW_EACH_STMT (stmt, loop->body) {
        if (stmt->op == TW_LET)
            continue;
        tw_expr *condition = stmt->guard ? stmt->guard : tw_bool(ir, true), *trip = tw_use(ir, loop->vars[0]);
        tw_region *to = &stmt->regions[0];
        stmt->args[0] = move_loads(&m, stmt->args[0], condition);
        tw_buffer *registers = try_to_move(&m, (run){to->buffer, NULL, to->start, condition, true});
        if (registers)
            *to = tw_element(ir, registers, &trip);
    }
    loop->loop.unroll |= m.before.first != NULL;
    tw_emit(&m.before, loop);
    tw_emit(&m.before, m.after.first);
    return m.before.first;
}
