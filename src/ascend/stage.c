/* Vector instructions see only UB, and transfers move boxes. An access whose indices each follow at most one of the
 * loop's is such a box. It may be fetched more widely than the loop would have read it, but is stored only where the
 * loop would have stored it, so the conditions around a store must each cut off the end of an axis. */
#include "analysis/access.h"
#include "ascend/vector.h"
#include "base/integer.h"
#include "base/text.h"
#include "lower/passes.h"

#include <string.h>

enum { MOST_SPREAD = 4, MOST_HULL_BYTES = 32768, LEAST_STRIDED = 8 };

static bool binds(const tw_stmt *stmt, const tw_var *var) {
    for (int i = 0; i < stmt->var_count; i++)
        if (stmt->vars[i] == var)
            return true;
    for (int side = 0; side < 2; side++)
        for (const tw_stmt *inner = side ? stmt->otherwise : stmt->body; inner; inner = inner->next)
            if (binds(inner, var))
                return true;
    return false;
}

bool tw_varies_in(const tw_stmt *loop, const tw_expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (tw_varies_in(loop, expr->args[i]))
            return true;
    return expr->op == TW_VAR && binds(loop, expr->var);
}

/* ---- Transfers ---- */

bool tw_is_transfer(tw_ir *ir, const tw_region *to, const tw_region *from) {
    bool loads = to->buffer->space == TW_UB;
    const tw_region *near = loads ? to : from, *far = loads ? from : to;
    if (near->buffer->space != TW_UB || !tw_is_off_chip(far->buffer) || to->buffer->dtype != from->buffer->dtype ||
        !tw_has_aligned_rows(ir, near))
        return false;
    int lanes = tw_lane_axis(near->buffer), axes[TW_MAX_RANK], count = tw_long_axes(far, axes);
    int64_t per_block = tw_per_block(near->buffer->dtype);
    if (tw_extent(near->buffer, lanes) > per_block && tw_distance(near->buffer, lanes, per_block) != per_block)
        return false; /* The tile is in fractals. */
    /* A load writes whole blocks. */
    bool ends_well = near->extent[lanes] % per_block == 0 ||
                     tw_is_constant(near->start[lanes], tw_extent(near->buffer, lanes) - near->extent[lanes]);
    return (!loads || ends_well) && (!count || tw_is_contiguous(ir, far, axes[count - 1]));
}

const char *tw_atomic_mode(tw_ir *ir, const tw_stmt *atomic) {
    static const char *const combines[] = {[TW_SUM] = "add", [TW_MAXIMUM] = "max", [TW_MINIMUM] = "min"};
    static const char *const types[TW_DTYPE_COUNT] = {[TW_I8] = "int8",     [TW_I16] = "int16",   [TW_I32] = "int",
                                                      [TW_F16] = "float16", [TW_BF16] = "bfloat", [TW_F32] = "float"};
    return tw_format(ir->context, "asc_set_atomic_%s_%s", combines[atomic->fold.combine],
                     types[atomic->regions[0].buffer->dtype]);
}

static tw_stmt *transfer(tw_ir *ir, tw_region to, tw_region from, const tw_stmt *atomic) {
    tw_stmt *copy = tw_copy(ir, to, from);
    if (!atomic || atomic->op != TW_ATOMIC)
        return tw_on(to.buffer->space == TW_UB ? TW_VECTOR_MTE2 : TW_VECTOR_MTE3, copy);
    /* One task, so that no other transfer comes between the changes of mode. */
    tw_block block = {0};
    tw_emit(&block, tw_call(ir, tw_atomic_mode(ir, atomic), 0, NULL));
    tw_emit(&block, copy);
    tw_emit(&block, tw_call(ir, "asc_set_atomic_none", 0, NULL));
    return tw_on(TW_VECTOR_MTE3, tw_if(ir, tw_bool(ir, true), block.first, NULL));
}

tw_stmt *tw_transfer_element(tw_ir *ir, const tw_stmt *effect) {
    static const int64_t ones[TW_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    tw_buffer *buffer = effect->regions[0].buffer;
    tw_block block = {0};
    tw_buffer *cell =
        tw_emit_tile(ir, &block, tw_format(ir->context, "%s_element", buffer->name), buffer->dtype, 1, ones);
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_expr *index = effect->regions[0].start[axis];
        indices[axis] = index->reads_memory ? tw_emit_let(ir, &block, "index", index) : index;
    }
    tw_emit(&block, tw_store(ir, cell, tw_whole(ir, cell).start, effect->args[0]));
    tw_emit(&block, transfer(ir, tw_box(ir, buffer, indices, ones), tw_whole(ir, cell), effect));
    return block.first;
}

tw_stmt *tw_transfer(tw_ir *ir, tw_region to, tw_region from, const tw_stmt *atomic) {
    int axes[TW_MAX_RANK], count = tw_long_axes(&to, axes);
    tw_stmt *whole = transfer(ir, to, from, atomic);
    if (to.buffer->space == TW_UB || !count || tw_enters_on_a_block(ir, &to, axes[count - 1]))
        return whole;
    /* A row that starts before its tensor would be read from the middle of a block, so that goes by elements. */
    tw_stmt *loop = tw_as_parallel(ir, tw_copy(ir, to, from));
    tw_stmt **store = loop->body->op == TW_IF ? &loop->body->body : &loop->body;
    if (atomic) {
        (*store)->op = atomic->op;
        (*store)->fold.combine = atomic->fold.combine;
    }
    *store = tw_transfer_element(ir, *store);
    tw_stmt *elements = loop->body;
    for (int axis = count - 1; axis >= 0; axis--)
        elements = tw_for(ir, loop->vars[axis], tw_index(ir, 0), loop->args[axis], elements);
    tw_expr *starts_inside = tw_simplify(ir, tw_binary(ir, TW_LE, tw_index(ir, 0), to.start[axes[count - 1]]));
    return tw_is_constant(starts_inside, false) ? elements : tw_if(ir, starts_inside, whole, elements);
}

/* ---- Boxes ---- */

/* What the branches around a statement say about the iterations that reach it. */
typedef struct {
    tw_expr *limits[TW_MAX_RANK]; /* by axis of the loop: NULL, or what its index is below */
    bool is_exact;                /* every iteration within the limits does */
} reach;

typedef struct {
    tw_expr *load, *stand_in;
    const tw_stmt *branch;
} fetched;

typedef struct {
    tw_ir *ir;
    tw_stmt *loop;
    tw_staging *staging;
    tw_accesses accesses;
    int seen; /* how many of them belong to earlier statements */
    reach reach;
    const tw_stmt *branch; /* the innermost that has set a limit */
    TW_LIST(fetched) fetched;
} stager;

/* The one axis of the loop that an expression follows in steps of one, and its value where that starts. Returns -1 if
 * it follows none, and -2 if it does anything else. */
static int followed_axis(const stager *s, tw_expr *expr, tw_expr **start) {
    int followed = -1;
    *start = expr;
    for (int axis = 0; axis < s->loop->var_count; axis++) {
        int64_t factor;
        if (!tw_mentions(expr, s->loop->vars[axis]))
            continue;
        if (followed >= 0 || !tw_linear_in(s->ir, expr, s->loop->vars[axis], &factor) || factor != 1)
            return -2;
        followed = axis;
        *start = tw_simplify(s->ir, tw_substitute(s->ir, expr, s->loop->vars[axis], tw_index(s->ir, 0)));
    }
    return expr->reads_memory || tw_varies_in(s->loop, *start) ? -2 : followed;
}

static void narrow(const stager *s, reach *r, tw_expr *condition) {
    tw_ir *ir = s->ir;
    tw_expr *limit = NULL;
    int axis = 0;
    if (condition->op == TW_AND) {
        narrow(s, r, condition->args[0]);
        narrow(s, r, condition->args[1]);
        return;
    }
    if (!condition->reads_memory && !tw_varies_in(s->loop, condition)) {
        limit = tw_select(ir, condition, s->loop->args[0], tw_index(ir, 0));
    } else if ((condition->op == TW_LT || condition->op == TW_LE) && tw_is_signed(condition->args[0]->dtype)) {
        tw_expr *start;
        axis = followed_axis(s, tw_sub(ir, condition->args[0], condition->args[1]), &start);
        if (axis >= 0)
            limit = tw_simplify(ir, tw_sub(ir, tw_constant(ir, start->dtype, condition->op == TW_LE), start));
    }
    if (limit)
        r->limits[axis] = r->limits[axis] ? tw_binary(ir, TW_MIN, r->limits[axis], limit) : limit;
    r->is_exact &= limit != NULL;
}

/* The box that an element walks, and the axes of the loop that its long axes follow. Returns how many; 0 if none. */
static int find_box(const stager *s, const tw_region *element, tw_region *box, int *followed) {
    *box = tw_box(s->ir, element->buffer, element->start, (int64_t[TW_MAX_RANK]){1, 1, 1, 1, 1, 1, 1, 1});
    int rank = 0;
    unsigned used = 0;
    for (int axis = 0; axis < element->buffer->rank; axis++) {
        int own = followed_axis(s, element->start[axis], &box->start[axis]);
        if (own == -1)
            continue;
        if (own < 0 || used >> own & 1)
            return 0;
        used |= 1u << own;
        followed[rank++] = own;
        box->extent[axis] = s->loop->args[own]->integer;
        if (s->reach.limits[own])
            tw_limit_region(s->ir, box, axis, s->reach.limits[own]);
    }
    return rank;
}

static bool is_strided(tw_ir *ir, const tw_region *box) {
    int axes[TW_MAX_RANK], count = tw_long_axes(box, axes);
    return count && tw_is_off_chip(box->buffer) && !tw_is_contiguous(ir, box, axes[count - 1]);
}

/* Only a gather can close the gaps, and it takes neither bytes nor 64 bits. */
static bool can_go_by_blocks(const tw_region *box) {
    return (tw_bytes(box->buffer->dtype) == 2 || tw_bytes(box->buffer->dtype) == 4) &&
           box->buffer->rank < TW_MAX_RANK && tw_region_size(box) >= LEAST_STRIDED;
}

static bool is_linear(const tw_expr *expr, const tw_var *var) {
    if (!tw_mentions(expr, var) || expr->op == TW_VAR)
        return true;
    if (expr->op == TW_CAST)
        return tw_is_signed(expr->args[0]->dtype) && expr->dtype == TW_I64 && is_linear(expr->args[0], var);
    bool is_product = expr->op == TW_MUL && !(tw_mentions(expr->args[0], var) && tw_mentions(expr->args[1], var));
    return (is_product || expr->op == TW_ADD || expr->op == TW_SUB) && is_linear(expr->args[0], var) &&
           is_linear(expr->args[1], var);
}

/* Whether a loop of one axis takes an element through a tensor in equal steps, as in X[first + i * pitch]. */
static bool takes_equal_steps(const stager *s, const tw_region *element) {
    tw_var *var = s->loop->vars[0];
    int moving = 0, bytes = tw_bytes(element->buffer->dtype);
    if (s->loop->var_count > 1 || s->loop->args[0]->integer < LEAST_STRIDED || !tw_is_off_chip(element->buffer) ||
        (bytes != 2 && bytes != 4))
        return false;
    for (int axis = 0; axis < element->buffer->rank; axis++) {
        tw_expr *index = element->start[axis];
        if (index->reads_memory || !is_linear(index, var) ||
            tw_varies_in(s->loop, tw_substitute(s->ir, index, var, tw_index(s->ir, 0))))
            return false;
        moving += tw_mentions(index, var);
    }
    return moving == 1;
}

bool tw_walks_a_strided_box(tw_ir *ir, tw_stmt *loop) {
    stager s = {ir, loop, .accesses = tw_block_accesses(ir, loop->body)};
    TW_EACH (access, s.accesses) {
        tw_region box;
        if (find_box(&s, &access->region, &box, (int[TW_MAX_RANK]){0}) ? is_strided(ir, &box) && can_go_by_blocks(&box)
                                                                       : takes_equal_steps(&s, &access->region))
            return true;
    }
    return false;
}

/* A transfer gives each of a strided box's elements a block, and a loop moves them between those and `tile`. Returns
 * the column that they make, and that loop. */
static tw_region emit_blocks(tw_ir *ir, tw_block *out, tw_buffer *tile, bool fills_them, tw_stmt **loop) {
    int rank = tile->rank;
    int64_t shape[TW_MAX_RANK] = {0};
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis <= rank; axis++)
        shape[axis] = axis < rank ? tw_extent(tile, axis) : tw_per_block(tile->dtype);
    tw_buffer *blocks = tw_emit_tile(ir, out, tile->name, tile->dtype, rank + 1, shape);
    tw_region column = tw_whole(ir, blocks);
    column = tw_clone_region(ir, &column);
    column.extent[rank] = 1;
    *loop = tw_parallel(ir, rank + fills_them, shape);
    for (int axis = 0; axis <= rank; axis++)
        indices[axis] = axis < (*loop)->var_count ? tw_use(ir, (*loop)->vars[axis]) : tw_index(ir, 0);
    (*loop)->body = tw_store(ir, fills_them ? blocks : tile, indices, tw_load(ir, fills_them ? tile : blocks, indices));
    return column;
}

static void emit_by_blocks(tw_ir *ir, tw_block *out, const tw_region *box, tw_buffer *tile, const tw_stmt *effect) {
    tw_stmt *loop;
    tw_region column = emit_blocks(ir, out, tile, effect != NULL, &loop);
    tw_emit(out, effect ? loop : tw_transfer(ir, column, *box, NULL));
    tw_emit(out, effect ? tw_transfer(ir, *box, column, effect) : loop);
}

/* No box names such elements, so the task is a loop of copies, which tw_select_steps makes one transfer again. */
static tw_expr *stage_steps(stager *s, const tw_region *element, bool stores) {
    static const int64_t ones[TW_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    tw_ir *ir = s->ir;
    int64_t extent = s->loop->args[0]->integer;
    if (extent > TW_MOST_STRIDED || !takes_equal_steps(s, element))
        return NULL;
    tw_buffer *buffer = element->buffer;
    tw_buffer *tile = tw_emit_tile(ir, &s->staging->before, tw_format(ir->context, "%s_tile", buffer->name),
                                   buffer->dtype, 1, &extent);
    tw_block *out = stores ? &s->staging->after : &s->staging->before;
    tw_stmt *spread;
    tw_region near = emit_blocks(ir, out, tile, stores, &spread), far = tw_box(ir, buffer, element->start, ones);
    tw_expr *index = tw_use(ir, tw_new_index(ir, "i", extent)), *stop = s->loop->args[0];
    for (int axis = 0; axis < buffer->rank; axis++)
        far.start[axis] = tw_substitute(ir, far.start[axis], s->loop->vars[0], index);
    near.start[0] = index;
    near.extent[0] = 1;
    if (s->reach.limits[0])
        stop = tw_cast(ir, TW_I32,
                       tw_binary(ir, TW_MAX, tw_binary(ir, TW_MIN, stop, s->reach.limits[0]), tw_index(ir, 0)));
    /* Lanes past the limit are computed, though their results are not kept. */
    if (s->reach.limits[0] && !stores)
        tw_emit(out, tw_fill(ir, tw_whole(ir, near.buffer), tw_constant(ir, buffer->dtype, 0)));
    tw_stmt *copies =
        tw_on(stores ? TW_VECTOR_MTE3 : TW_VECTOR_MTE2,
              tw_for(ir, index->var, tw_index(ir, 0), stop, tw_copy(ir, stores ? far : near, stores ? near : far)));
    tw_emit(out, stores ? spread : copies);
    tw_emit(out, stores ? copies : spread);
    if (stores)
        TW_PUSH(ir->context, s->staging->outputs, tile);
    return tw_load(ir, tile, (tw_expr *[]){tw_use(ir, s->loop->vars[0])});
}

/* Stages the box that an element walks, if it walks one, and returns the element of the tile that stands for it. */
static tw_expr *stage_box(stager *s, const tw_region *element, const tw_stmt *effect) {
    tw_ir *ir = s->ir;
    tw_buffer *buffer = element->buffer;
    tw_region box;
    int64_t shape[TW_MAX_RANK];
    tw_expr *indices[TW_MAX_RANK];
    int followed[TW_MAX_RANK], rank = find_box(s, element, &box, followed);
    if (!rank || (effect && rank < s->loop->var_count))
        return NULL;
    bool by_blocks = is_strided(ir, &box);
    if (by_blocks && (!can_go_by_blocks(&box) || tw_region_size(&box) > TW_MOST_STRIDED))
        return NULL;
    for (int i = 0; i < rank; i++) {
        shape[i] = s->loop->args[followed[i]]->integer;
        indices[i] = tw_use(ir, s->loop->vars[followed[i]]);
    }
    const char *name = tw_format(ir->context, "%s_tile", buffer->name);
    tw_buffer *tile = tw_emit_tile(ir, &s->staging->before, name, buffer->dtype, rank, shape);
    if (by_blocks)
        emit_by_blocks(ir, effect ? &s->staging->after : &s->staging->before, &box, tile, effect);
    else if (effect)
        tw_emit(&s->staging->after, tw_transfer(ir, box, tw_whole(ir, tile), effect));
    else
        tw_emit(&s->staging->before, tw_transfer(ir, tw_whole(ir, tile), box, NULL));
    if (effect)
        TW_PUSH(ir->context, s->staging->outputs, tile);
    return tw_load(ir, tile, indices);
}

/* Makes a loop that only moves a box between UB and a tensor that transfer, and leaves it empty. */
static bool stage_whole(stager *s) {
    const tw_stmt *store = s->loop->body;
    if (store->next || store->op != TW_STORE || store->args[0]->op != TW_LOAD)
        return false;
    tw_region to, from, source = {.buffer = store->args[0]->buffer, .start = store->args[0]->args};
    int to_axes[TW_MAX_RANK], from_axes[TW_MAX_RANK], rank = s->loop->var_count;
    if (find_box(s, &store->regions[0], &to, to_axes) != rank || find_box(s, &source, &from, from_axes) != rank ||
        memcmp(to_axes, from_axes, (size_t)rank * sizeof(int)) != 0 || !tw_is_transfer(s->ir, &to, &from) ||
        to.buffer->hand_ordered || from.buffer->hand_ordered)
        return false;
    s->ir->here = store->position;
    tw_emit(&s->staging->before, tw_transfer(s->ir, to, from, NULL));
    s->loop->body = NULL;
    return true;
}

/* Splits an index into the least value that it takes in the loop and the rest. Returns how many values it may take. */
static int64_t span_of(const stager *s, tw_expr *index, tw_expr **start, tw_expr **rest) {
    tw_ir *ir = s->ir;
    tw_affine all = tw_affine_of(ir, index), fixed = {.constant = all.constant}, moving = {0};
    TW_EACH (term, all.terms) {
        bool moves = tw_varies_in(s->loop, term->atom);
        if (term->atom->reads_memory && !moves)
            return TW_INFINITE;
        tw_add_term(ir, moves ? &moving : &fixed, term->atom, term->factor);
    }
    tw_interval bounds = tw_affine_bounds(&moving);
    if (bounds.min < -INT32_MAX / 2 || bounds.max > INT32_MAX / 2)
        return TW_INFINITE;
    fixed.constant += bounds.min;
    moving.constant = -bounds.min;
    *start = tw_affine_expr(ir, &fixed, index->dtype);
    *rest = tw_affine_expr(ir, &moving, TW_I32);
    return bounds.max - bounds.min + 1;
}

/* Fetches the box around all that a load may read, if that is not much more than it does read. */
static tw_expr *stage_hull(stager *s, const tw_expr *load) {
    tw_ir *ir = s->ir;
    tw_region box = tw_box(ir, load->buffer, load->args, (int64_t[TW_MAX_RANK]){0});
    int64_t shape[TW_MAX_RANK], most = MOST_SPREAD;
    tw_expr *indices[TW_MAX_RANK];
    int rank = 0, last = -1;
    for (int axis = 0; axis < s->loop->var_count; axis++)
        most = tw_saturating_multiply(most, tw_mentions(load, s->loop->vars[axis]) ? s->loop->args[axis]->integer : 1);
    for (int axis = 0; axis < load->count; axis++) {
        box.extent[axis] = span_of(s, load->args[axis], &box.start[axis], &indices[rank]);
        if (box.extent[axis] > 1)
            shape[rank++] = box.extent[last = axis];
    }
    if (!rank || tw_region_size(&box) > tw_smaller(most, MOST_HULL_BYTES / tw_bytes(load->dtype)) ||
        !tw_is_contiguous(ir, &box, last))
        return NULL;
    const char *name = tw_format(ir->context, "%s_tile", load->buffer->name);
    tw_buffer *tile = tw_emit_tile(ir, &s->staging->before, name, load->dtype, rank, shape);
    tw_emit(&s->staging->before, tw_transfer(ir, tw_whole(ir, tile), box, NULL));
    return tw_load(ir, tile, indices);
}

/* Whether one of the loop's accesses, from `first` to before `limit`, may touch a buffer in this mode. */
static bool touches(const stager *s, int first, int limit, const tw_buffer *buffer, tw_mode mode) {
    for (int i = first; i < limit; i++)
        if (s->accesses.items[i].mode & mode && tw_may_alias(s->accesses.items[i].region.buffer, buffer))
            return true;
    return false;
}

static tw_expr *stage_load(tw_ir *ir, tw_expr *expr, void *data) {
    stager *s = data;
    if (expr->op != TW_LOAD || !tw_is_off_chip(expr->buffer) || touches(s, 0, s->seen, expr->buffer, TW_WRITES))
        return expr;
    TW_EACH (known, s->fetched)
        if (tw_same(known->load, expr) && (!known->branch || known->branch == s->branch))
            return known->stand_in;
    tw_expr *stand_in = stage_box(s, &(tw_region){.buffer = expr->buffer, .start = expr->args}, NULL);
    /* A hull holds elements that are not this loop's to read, and that someone else may be writing. */
    if (!stand_in && !(s->staging->modes[expr->buffer->id] & TW_WRITES))
        stand_in = stage_hull(s, expr);
    /* Nor may any other element be read that the loop's conditions would have passed over. */
    if (!stand_in && (s->reach.is_exact || !(s->staging->modes[expr->buffer->id] & TW_WRITES)))
        stand_in = stage_steps(s, &(tw_region){.buffer = expr->buffer, .start = expr->args}, false);
    if (stand_in)
        TW_PUSH(ir->context, s->fetched, (fetched){expr, stand_in, s->branch});
    return stand_in ? stand_in : expr;
}

static bool has_delicate_load(const stager *s, const tw_expr *expr) {
    bool found = expr->op == TW_LOAD && expr->buffer->space == TW_GLOBAL &&
                 (s->staging->modes[expr->buffer->id] & TW_WRITES || !tw_is_checked(expr->buffer));
    for (int i = 0; i < expr->count && expr->reads_memory; i++)
        found = found || has_delicate_load(s, expr->args[i]);
    return found;
}

/* A choice limits what is read as a branch does, where the rest may be another block's to write, or not be there. */
static void stage_operand(tw_expr **operand, void *data) {
    stager *s = data;
    tw_expr *expr = *operand, *args[TW_MAX_RANK + 1];
    if (!expr->reads_memory)
        return;
    for (int i = 0; i < expr->count; i++) {
        reach outer = s->reach;
        int fetched_before = s->fetched.count;
        bool is_limited = expr->op == TW_SELECT && i == 1 && has_delicate_load(s, expr->args[i]);
        if (is_limited)
            narrow(s, &s->reach, expr->args[0]);
        args[i] = expr->args[i];
        stage_operand(&args[i], s);
        s->reach = outer;
        s->fetched.count = is_limited ? fetched_before : s->fetched.count;
    }
    *operand = stage_load(s->ir, tw_with_args(s->ir, expr, args), s);
}

static void stage_effect(stager *s, tw_stmt *stmt) {
    const tw_buffer *buffer = stmt->regions[0].buffer;
    if (!tw_is_off_chip(buffer) || !s->reach.is_exact || touches(s, s->seen, s->accesses.count, buffer, TW_UPDATES))
        return;
    tw_expr *stand_in = stage_box(s, &stmt->regions[0], stmt);
    if (!stand_in && stmt->op == TW_STORE)
        stand_in = stage_steps(s, &stmt->regions[0], true);
    if (stand_in) {
        tw_stmt *next = stmt->next;
        *stmt = *tw_store(s->ir, stand_in->buffer, stand_in->args, stmt->args[0]);
        stmt->next = next;
    }
}

static void stage_block(stager *s, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        s->ir->here = stmt->position;
        /* What an inner loop writes late, it may read early the next time round. */
        int own = (tw_is_loop(stmt) ? tw_accesses_of : tw_own_accesses)(s->ir, stmt).count;
        s->seen += tw_is_loop(stmt) ? own : 0;
        if (tw_is_loop(stmt))
            tw_rewrite_stmt(s->ir, stmt, stage_load, s);
        else
            tw_each_operand(stmt, stage_operand, s);
        s->seen += tw_is_loop(stmt) ? 0 : own;
        if (stmt->op == TW_STORE || stmt->op == TW_ATOMIC)
            stage_effect(s, stmt);
        if (stmt->op != TW_IF)
            continue;
        reach outer = s->reach;
        const tw_stmt *outer_branch = s->branch;
        narrow(s, &s->reach, stmt->args[0]);
        s->branch = stmt;
        stage_block(s, stmt->body);
        s->reach = outer;
        s->reach.is_exact = false;
        s->branch = outer_branch;
        stage_block(s, stmt->otherwise);
        s->reach = outer;
    }
}

void tw_stage(tw_ir *ir, tw_stmt *loop, tw_staging *staging) {
    stager s = {ir, loop, staging, tw_block_accesses(ir, loop->body), .reach.is_exact = true};
    if (!stage_whole(&s))
        stage_block(&s, loop->body);
}
