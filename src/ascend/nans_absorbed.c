/* Suppose that one row of a reduction's source holds a NaN, and follow that row to the end of the kernel. Of each tile
 * two things are known: whether the row may depend on the reduction's result, and whether some or all of it is sure to
 * be NaN anyway. The result does not matter if every row that depends on it is all NaN by the time it is stored.
 *
 *     reduce m, x combine=max           x: some NaN       m: depends
 *     parallel { x = exp(x - m) }       x: some NaN, depends
 *     reduce s, x                       s: all NaN, depends
 *     parallel { Y = x / s }            all NaN
 *
 * A statement that this cannot follow gives up, if it reads a row that depends on the result. */
#include "analysis/access.h"
#include "ascend/nans.h"

#include <string.h>

typedef enum { NO_NAN, SOME_NAN, ALL_NAN } nans;

/* The state of a tile's row, or of a scalar. */
typedef struct {
    bool depends;
    nans nans;
    int axis; /* the one that counts rows; -1 if the whole is the row */
} row;

typedef struct {
    tw_ir *ir;
    const tw_stmt *reduce;
    row *rows; /* by the id of a buffer, then of a variable */
    int count;
    const tw_stmt *loop; /* the parallel one that is open */
    tw_var *row_index;   /* of that loop, once known */
    bool is_guarded, has_failed;
} follower;

static bool is_marked(row r) { return r.depends || r.nans; }
static row *row_of(const follower *f, const tw_buffer *buffer) { return &f->rows[buffer->id]; }
static row *row_of_var(const follower *f, const tw_var *var) { return &f->rows[f->ir->buffers.count + var->id]; }

/* The result of arithmetic on both. */
static row both(row a, row b) {
    return (row){a.depends || b.depends, a.nans > b.nans ? a.nans : b.nans, is_marked(a) ? a.axis : b.axis};
}

/* What holds whichever of them is taken. */
static row either(follower *f, row a, row b) {
    f->has_failed |= is_marked(a) && is_marked(b) && a.axis != b.axis;
    return (row){a.depends || b.depends, a.nans < b.nans ? a.nans : b.nans, is_marked(a) ? a.axis : b.axis};
}

static void set(follower *f, const tw_buffer *buffer, row value) {
    value.nans = tw_is_float(buffer->dtype) ? value.nans : NO_NAN;
    if (buffer->space == TW_GLOBAL)
        f->has_failed |= value.depends && value.nans != ALL_NAN;
    else
        *row_of(f, buffer) = value;
}

/* ---- Elements ---- */

static int place_in_loop(const follower *f, const tw_expr *index, int64_t extent) {
    for (int i = 0; f->loop && i < f->loop->var_count; i++)
        if (tw_is_var(index, f->loop->vars[i]) && tw_is_constant(f->loop->args[i], extent))
            return i;
    return -1;
}

/* Whether the open loop visits every element; with `once`, exactly once. */
static bool covers(const follower *f, const tw_buffer *buffer, tw_expr *const *indices, bool once) {
    unsigned seen = 0;
    for (int axis = 0; axis < buffer->rank; axis++) {
        int place = place_in_loop(f, indices[axis], tw_extent(buffer, axis));
        if (tw_extent(buffer, axis) > 1 && (place < 0 || seen >> place & 1))
            return false;
        seen |= place < 0 ? 0 : 1u << place;
    }
    for (int i = 0; once && f->loop && i < f->loop->var_count; i++)
        if (!(seen >> i & 1) && !tw_is_constant(f->loop->args[i], 1))
            return false;
    return true;
}

static row value_of(follower *f, const tw_expr *expr);

static void require_independent(follower *f, int count, tw_expr *const *exprs) {
    for (int i = 0; i < count; i++) {
        bool depends = exprs[i] && value_of(f, exprs[i]).depends;
        f->has_failed |= depends;
    }
}

static row loaded(follower *f, const tw_expr *load) {
    row found = *row_of(f, load->buffer);
    require_independent(f, load->count, load->args);
    if (!is_marked(found))
        return found;
    if (found.axis >= 0) {
        const tw_expr *index = load->args[found.axis];
        if (place_in_loop(f, index, tw_extent(load->buffer, found.axis)) < 0 ||
            (f->row_index && index->var != f->row_index)) {
            f->has_failed |= found.depends;
            return (row){0};
        }
        f->row_index = index->var;
    }
    if (found.nans == SOME_NAN && !covers(f, load->buffer, load->args, false))
        found.nans = NO_NAN;
    return found;
}

static row value_of(follower *f, const tw_expr *expr) {
    if (expr->op == TW_VAR || expr->op == TW_LOAD)
        return expr->op == TW_VAR ? *row_of_var(f, expr->var) : loaded(f, expr);
    row result = {0};
    bool are_all_nan = true;
    for (int i = 0; i < expr->count; i++) {
        row part = value_of(f, expr->args[i]);
        result = both(result, part);
        are_all_nan &= part.nans == ALL_NAN || !tw_is_float(expr->args[i]->dtype);
    }
    bool keeps_nan = expr->op == TW_CAST || (expr->op >= TW_ADD && expr->op <= TW_DIV) || expr->op >= TW_NEG;
    if (!tw_is_float(expr->dtype) || !(keeps_nan || (expr->op == TW_SELECT && are_all_nan)))
        result.nans = NO_NAN;
    return result;
}

static void follow_store(follower *f, const tw_stmt *store) {
    const tw_buffer *buffer = store->regions[0].buffer;
    tw_expr *const *indices = store->regions[0].start;
    require_independent(f, buffer->rank, indices);
    row value = value_of(f, store->args[0]);
    if (buffer->space != TW_GLOBAL) {
        value.axis = -1;
        for (int axis = 0; f->row_index && axis < buffer->rank; axis++)
            value.axis = tw_is_var(indices[axis], f->row_index) ? axis : value.axis;
        if (f->is_guarded || !covers(f, buffer, indices, true)) {
            f->has_failed |= value.depends;
            value = either(f, *row_of(f, buffer), (row){0});
        }
    }
    set(f, buffer, value);
}

/* ---- Tiles ---- */

/* The axis of `to` that stands for one of `from`, when `dropped` has no part in it. */
static int moved_axis(const tw_region *to, const tw_region *from, int axis, int dropped) {
    int own[TW_MAX_RANK], place = 0;
    tw_long_axes(to, own);
    for (int before = 0; before < axis; before++)
        place += before != dropped && from->extent[before] > 1;
    return axis < 0 ? -1 : own[place];
}

static int long_axis_count(const tw_region *region) { return tw_long_axes(region, (int[TW_MAX_RANK]){0}); }

static row folded(follower *f, const tw_stmt *reduce) {
    const tw_region *to = &reduce->regions[0], *from = &reduce->regions[1];
    row source = *row_of(f, from->buffer), result = {source.depends};
    if (is_marked(source) && source.axis == reduce->fold.axis) {
        f->has_failed |= source.depends;
    } else if (is_marked(source)) {
        bool is_whole_row = source.nans == ALL_NAN || long_axis_count(to) == (source.axis >= 0);
        result.axis = moved_axis(to, from, source.axis, reduce->fold.axis);
        result.nans = source.nans && is_whole_row ? ALL_NAN : source.nans;
    }
    result = reduce->fold.keep ? both(result, *row_of(f, to->buffer)) : result;
    result.nans = reduce->fold.combine == TW_SUM ? result.nans : NO_NAN;
    return result;
}

static row multiplied(follower *f, const tw_stmt *gemm) {
    row result = tw_is_constant(gemm->args[0], true) ? (row){0} : *row_of(f, gemm->regions[0].buffer);
    result.nans = gemm->args[0]->op == TW_INT ? result.nans : NO_NAN;
    for (int side = 0; side < 2; side++) {
        const tw_region *operand = &gemm->regions[1 + side];
        row part = *row_of(f, operand->buffer);
        int outer = side ? !gemm->gemm.transpose_b : gemm->gemm.transpose_a;
        if (!is_marked(part))
            continue;
        f->has_failed |= operand->buffer->rank != 2 || gemm->regions[0].buffer->rank != 2 ||
                         (part.axis != outer && (part.axis >= 0 || operand->extent[outer] > 1));
        part = (row){part.depends, part.nans ? ALL_NAN : NO_NAN, part.axis < 0 ? -1 : side};
        f->has_failed |= is_marked(result) && result.axis != part.axis;
        result = both(part, result);
    }
    return result;
}

static bool can_follow(const follower *f, const tw_stmt *stmt) {
    for (int i = 0; i < stmt->region_count; i++) {
        const tw_region *region = &stmt->regions[i];
        if (region->buffer->space != TW_GLOBAL && (!i || is_marked(*row_of(f, region->buffer))) && !tw_is_whole(region))
            return false;
    }
    return stmt->op == TW_COPY || stmt->op == TW_FILL || stmt->op == TW_REDUCE ||
           (stmt->op == TW_GEMM && !tw_is_scaled(stmt));
}

static void require_operand(tw_expr **operand, void *f) { require_independent(f, 1, operand); }

static void follow_other(follower *f, tw_stmt *stmt) {
    const tw_region *to = &stmt->regions[0], *from = &stmt->regions[1];
    tw_each_operand(stmt, require_operand, f);
    if (!can_follow(f, stmt)) {
        for (int i = 0; i < stmt->region_count && stmt->op != TW_ALLOC; i++) {
            row *own = row_of(f, stmt->regions[i].buffer);
            f->has_failed |= own->depends && tw_region_mode(stmt, i) & TW_READS;
            own->nans = tw_region_mode(stmt, i) & TW_WRITES ? NO_NAN : own->nans;
        }
    } else if (stmt->op == TW_COPY) {
        row value = *row_of(f, from->buffer);
        value.axis = is_marked(value) ? moved_axis(to, from, value.axis, -1) : -1;
        set(f, to->buffer, value);
    } else {
        set(f, to->buffer,
            stmt->op == TW_FILL   ? (row){0}
            : stmt->op == TW_GEMM ? multiplied(f, stmt)
                                  : folded(f, stmt));
    }
}

/* ---- Control ---- */

static row *snapshot(const follower *f) {
    return memcpy(TW_NEW_ARRAY(f->ir->context, row, f->count), f->rows, (size_t)f->count * sizeof(row));
}

/* Returns whether that is less than `other` knew. */
static bool join(follower *f, const row *other) {
    bool has_changed = false;
    for (int i = 0; i < f->count; i++) {
        f->rows[i] = either(f, f->rows[i], other[i]);
        has_changed |= f->rows[i].depends != other[i].depends || f->rows[i].nans != other[i].nans;
    }
    return has_changed;
}

static void follow_block(follower *f, tw_stmt *block);

static void follow_trips(follower *f, const tw_stmt *loop) {
    const row *before;
    do {
        before = snapshot(f);
        require_independent(f, loop->arg_count, loop->args);
        follow_block(f, loop->body);
    } while (join(f, before) && !f->has_failed);
}

static void follow(follower *f, tw_stmt *stmt) {
    bool was_guarded = f->is_guarded;
    if (stmt->op == TW_LET) {
        *row_of_var(f, stmt->vars[0]) = value_of(f, stmt->args[0]);
    } else if (stmt->op == TW_STORE || (stmt->op == TW_ATOMIC && stmt->fold.combine == TW_SUM && !stmt->var_count &&
                                        stmt->regions[0].buffer->space == TW_GLOBAL)) {
        follow_store(f, stmt);
    } else if (stmt->op == TW_PARALLEL) {
        f->loop = stmt;
        follow_block(f, stmt->body);
        f->loop = NULL;
        f->row_index = NULL;
    } else if (tw_is_loop(stmt)) {
        f->is_guarded |= f->loop != NULL;
        follow_trips(f, stmt);
    } else if (stmt->op == TW_IF) {
        require_independent(f, 1, stmt->args);
        f->is_guarded |= f->loop != NULL;
        row *other = snapshot(f), *taken = f->rows;
        follow_block(f, stmt->body);
        f->rows = other;
        follow_block(f, stmt->otherwise);
        join(f, taken);
    } else {
        f->has_failed |= stmt->op == TW_STREAM;
        follow_other(f, stmt);
    }
    f->is_guarded = was_guarded;
    /* What a block binds ends with it. */
    for (int side = 0; side < 2; side++)
        TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body)
            if (inner->op == TW_LET)
                *row_of_var(f, inner->vars[0]) = (row){0};
}

static void follow_block(follower *f, tw_stmt *block) {
    for (; block && !f->has_failed; block = block->next)
        follow(f, block);
}

/* False if the reduction is not in the block. Else follows it to the block's end. */
static bool follow_from_reduction(follower *f, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        if (stmt != f->reduce && !follow_from_reduction(f, stmt->body) && !follow_from_reduction(f, stmt->otherwise))
            continue;
        f->has_failed |= stmt->op == TW_STREAM;
        if (tw_is_loop(stmt))
            follow_trips(f, stmt);
        follow_block(f, stmt->next);
        return true;
    }
    return false;
}

bool tw_is_absorbed(tw_ir *ir, const tw_stmt *reduce) {
    const tw_region *to = &reduce->regions[0], *from = &reduce->regions[1];
    int kept[TW_MAX_RANK], count = tw_long_axes(to, kept), axis = -1;
    if (count > 1 || to->buffer == from->buffer || to->buffer->space == TW_GLOBAL || from->buffer->space == TW_GLOBAL ||
        !tw_is_whole(to) || !tw_is_whole(from))
        return false;
    for (int i = 0; i < from->buffer->rank; i++)
        axis = i != reduce->fold.axis && from->extent[i] > 1 ? i : axis;
    follower f = {ir, reduce, .count = ir->buffers.count + ir->vars.count};
    f.rows = TW_NEW_ARRAY(ir->context, row, f.count);
    *row_of(&f, from->buffer) = (row){false, SOME_NAN, axis};
    *row_of(&f, to->buffer) = (row){true, NO_NAN, count ? kept[0] : -1};
    follow_from_reduction(&f, ir->body);
    return !f.has_failed;
}
