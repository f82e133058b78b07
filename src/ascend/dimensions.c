#include "ascend/dimensions.h"

#include "analysis/dependence.h"
#include "ascend/tiles.h"
#include "base/integer.h"

static int find(const tw_stretch *s, int node) {
    for (int *parent; (parent = tw_map_get(&s->parents, (uint64_t)node)); node = *parent) {
        const int *grandparent = tw_map_get(&s->parents, (uint64_t)*parent);
        *parent = grandparent ? *grandparent : *parent;
    }
    return node;
}

static int tile_node(const tw_buffer *tile, int axis) { return 1 + tile->id * TW_MAX_RANK + axis; }

static int operation_node(const tw_stretch *s, const tw_operation *operation, int axis) {
    return 1 + (s->buffer_count + (int)(operation - s->operations.items)) * TW_MAX_RANK + axis;
}

/* The lower node stays the root, so what cannot be cut is whatever has been joined to this one. */
enum { UNCUTTABLE = 0 };

static void join(tw_stretch *s, int a, int b) {
    a = find(s, a);
    b = find(s, b);
    if (a != b)
        *(int *)tw_map_at(s->ir->context, &s->parents, (uint64_t)(a > b ? a : b), sizeof a) = a > b ? b : a;
}

static bool is_fold(const tw_stmt *stmt) { return stmt->op == TW_REDUCE || stmt->op == TW_SCAN; }

/* ---- Loops that the author has bound to the two cores. One is an operation of one axis, a slice for each trip ---- */

static bool is_bound_within(tw_stmt *block, const tw_expr *atom) {
    TW_EACH_STMT (stmt, block) {
        for (int i = 0; i < stmt->var_count; i++)
            if (tw_depends_on(atom, stmt->vars[i]))
                return true;
        if (is_bound_within(stmt->body, atom) || is_bound_within(stmt->otherwise, atom))
            return true;
    }
    return false;
}

/* The length of the slices into which the trips divide an axis of an access, and where the first starts; else 0. */
static int64_t slice_length(tw_ir *ir, const tw_stmt *loop, const tw_region *region, int axis, tw_expr **start) {
    if (region->start[axis]->reads_memory)
        return 0;
    tw_affine index = tw_affine_of(ir, region->start[axis]), outer = {0}, inner = {0};
    int64_t length = 0;
    TW_EACH (term, index.terms) {
        if (tw_is_var(term->atom, loop->vars[0]))
            length = term->factor;
        else if (tw_depends_on(term->atom, loop->vars[0]))
            return 0;
        else
            tw_add_term(ir, is_bound_within(loop->body, term->atom) ? &inner : &outer, term->atom, term->factor);
    }
    *(index.constant >= 0 && index.constant < length ? &inner.constant : &outer.constant) = index.constant;
    tw_interval reach = tw_affine_bounds(&inner);
    *start = tw_affine_expr(ir, &outer, region->start[axis]->dtype);
    return reach.min >= 0 && reach.max <= length - tw_region_extent(region, axis) ? length : 0;
}

/* Leaves out the tiles that only the loop uses, as each core has its own. */
static bool as_bound_loop(const tw_stretch *s, tw_operation *operation) {
    tw_stmt *loop = operation->stmt;
    if (loop->op != TW_FOR || !loop->loop.sub_blocks || !tw_is_constant(loop->args[0], 0) ||
        loop->args[1]->op != TW_INT || loop->args[1]->integer % TW_VECTOR_CORES)
        return false;
    const int *uses = tw_count_accesses(s->ir, s->ir->body), *inside = tw_count_accesses(s->ir, loop->body);
    tw_accesses accesses = tw_accesses_of(s->ir, loop), kept = {0};
    int64_t lengths[2] = {0}; /* in tiles, and in tensors */
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (access->engine != TW_CONTROL)
            return false;
        if (!tw_is_off_chip(buffer) && inside[buffer->id] == uses[buffer->id] && !tw_carries_value(s->ir, loop, buffer))
            continue;
        TW_PUSH(s->ir->context, kept, *access);
        int64_t *length = &lengths[tw_is_off_chip(buffer)];
        for (int axis = 0; axis < buffer->rank && *length <= 0; axis++)
            *length = slice_length(s->ir, loop, &access->region, axis, &(tw_expr *){NULL});
    }
    operation->accesses = kept;
    operation->extent[operation->rank++] = loop->args[1]->integer * tw_larger(lengths[lengths[0] <= 0], 1);
    return true;
}

static int64_t length_of_trip(const tw_operation *loop) { return loop->extent[0] / loop->stmt->args[1]->integer; }

/* ---- Finding dimensions ---- */

static void collect(tw_stretch *s, tw_stmt *block, bool is_in_loop) {
    TW_EACH_STMT (stmt, block) {
        if (stmt->engine != TW_CONTROL || stmt->op == TW_ALLOC)
            continue;
        tw_operation operation = {stmt, .is_in_loop = is_in_loop, .cut = -1};
        if (as_bound_loop(s, &operation)) {
            TW_PUSH(s->ir->context, s->operations, operation);
            continue;
        }
        if (stmt->op == TW_PARALLEL) {
            operation.accesses = tw_accesses_of(s->ir, stmt);
            for (; operation.rank < stmt->var_count; operation.rank++)
                operation.extent[operation.rank] = stmt->args[operation.rank]->integer;
        } else {
            operation.accesses = tw_own_accesses(s->ir, stmt);
            const tw_region *walked = &stmt->regions[is_fold(stmt)];
            for (int axis = 0; tw_ops[stmt->op].is_tile_op && axis < walked->buffer->rank; axis++)
                if (walked->extent[axis] > 1 && !(is_fold(stmt) && axis == stmt->fold.axis))
                    operation.extent[operation.rank++] = walked->extent[axis];
        }
        if (operation.accesses.count)
            TW_PUSH(s->ir->context, s->operations, operation);
        if (stmt->op != TW_PARALLEL) {
            collect(s, stmt->body, is_in_loop || tw_is_loop(stmt));
            collect(s, stmt->otherwise, is_in_loop);
        }
    }
}

int tw_region_axis(const tw_operation *operation, const tw_region *region, int axis) {
    int axes[TW_MAX_RANK], count = tw_long_axes(region, axes);
    if (count > operation->rank) {
        /* A fold's own axis is among them. */
        const tw_stmt *stmt = operation->stmt;
        int source_axes[TW_MAX_RANK];
        tw_long_axes(&stmt->regions[1], source_axes);
        axis += source_axes[axis] >= stmt->fold.axis;
    }
    return axis < count ? axes[axis] : -1;
}

/* The axis of an access that steps by one with an axis of the operation, and where it starts; -1 if there is none. */
static int walked_axis(const tw_stretch *s, const tw_operation *operation, const tw_region *region, int axis,
                       tw_expr **start) {
    if (operation->stmt->op == TW_FOR) {
        for (int walked = 0; walked < region->buffer->rank; walked++)
            if (slice_length(s->ir, operation->stmt, region, walked, start) == length_of_trip(operation))
                return walked;
        return -1;
    }
    if (operation->stmt->op != TW_PARALLEL) {
        int walked = region->extent ? tw_region_axis(operation, region, axis) : -1;
        *start = walked < 0 ? NULL : region->start[walked];
        return walked;
    }
    tw_var *var = operation->stmt->vars[axis];
    for (int walked = 0; walked < region->buffer->rank; walked++) {
        int64_t factor;
        tw_expr *index = region->start[walked];
        if (!index->reads_memory && tw_linear_in(s->ir, index, var, &factor) && factor == 1) {
            *start = tw_simplify(s->ir, tw_sub(s->ir, index, tw_use(s->ir, var)));
            return walked;
        }
    }
    return -1;
}

static bool allocates(const tw_stmt *block, const tw_buffer *buffer) {
    for (const tw_stmt *stmt = block; stmt; stmt = stmt->next)
        if ((stmt->op == TW_ALLOC && stmt->regions[0].buffer == buffer) || allocates(stmt->body, buffer) ||
            allocates(stmt->otherwise, buffer))
            return true;
    return false;
}

static void link_access(tw_stretch *s, const tw_operation *operation, const tw_access *access) {
    const tw_buffer *buffer = access->region.buffer;
    bool is_private = s->is_private[buffer->id], linked[TW_MAX_RANK] = {0};
    /* What one operation leaves for another in an outside tile ties them together too, but that tile is not cut. */
    bool passes_on = buffer->space == TW_UB && (is_private || s->is_written[buffer->id]);
    if (!passes_on && (buffer->space != TW_LOCAL || allocates(operation->stmt->body, buffer)))
        return;
    bool must_link = is_private || !passes_on;
    for (int axis = 0; axis < operation->rank; axis++) {
        tw_expr *start;
        int walked = passes_on ? walked_axis(s, operation, &access->region, axis, &start) : -1;
        if (walked >= 0 && tw_is_constant(start, 0) && tw_extent(buffer, walked) == operation->extent[axis]) {
            join(s, operation_node(s, operation, axis), tile_node(buffer, walked));
            linked[walked] = true;
        } else if (must_link && access->mode & TW_WRITES) {
            join(s, operation_node(s, operation, axis), UNCUTTABLE);
        }
    }
    for (int axis = 0; axis < buffer->rank; axis++)
        if (must_link && !linked[axis])
            join(s, tile_node(buffer, axis), UNCUTTABLE);
}

int tw_operation_axis(const tw_stretch *s, const tw_operation *operation, const tw_dimension *dimension) {
    for (int axis = 0; axis < operation->rank; axis++)
        if (find(s, operation_node(s, operation, axis)) == dimension->root)
            return axis;
    return -1;
}

int tw_tile_axis(const tw_stretch *s, const tw_buffer *tile, const tw_dimension *dimension) {
    for (int axis = 0; s->is_private[tile->id] && axis < tile->rank; axis++)
        if (find(s, tile_node(tile, axis)) == dimension->root)
            return axis;
    return -1;
}

static bool is_settled(const tw_operation *operation, const tw_expr *start) {
    for (int axis = 0; operation->stmt->op == TW_PARALLEL && axis < operation->rank; axis++)
        if (tw_depends_on(start, operation->stmt->vars[axis]))
            return false;
    return !operation->is_in_loop;
}

/* Whether each element of an outside buffer is only ever touched by one piece, or in ways that commute. */
static bool keeps_pieces_apart(const tw_stretch *s, const tw_dimension *dimension, const tw_buffer *buffer) {
    int count = 0, first_axis = -1;
    tw_expr *first_start = NULL;
    bool repeats = false, are_atomic = true, are_tiled = true, are_same = true;
    const tw_stmt *first = NULL;
    TW_EACH (operation, s->operations) {
        TW_EACH (access, operation->accesses) {
            if (!tw_may_alias(access->region.buffer, buffer))
                continue;
            tw_expr *start = NULL;
            int axis = tw_operation_axis(s, operation, dimension);
            int walked = axis < 0 ? -1 : walked_axis(s, operation, &access->region, axis, &start);
            if (!count++) {
                first = access->stmt;
                first_axis = walked;
                first_start = start;
            }
            bool agrees =
                walked >= 0 && walked == first_axis && access->region.buffer == buffer && !buffer->may_overlap;
            repeats |= operation->is_in_loop;
            are_atomic &= access->stmt->op == TW_ATOMIC && access->stmt->fold.combine == first->fold.combine &&
                          !access->stmt->var_count;
            are_tiled &= agrees && tw_divisor(start) % dimension->extent == 0;
            are_same &= agrees && is_settled(operation, start) && tw_prove_equal(s->ir, start, first_start);
        }
    }
    return (count == 1 && !repeats) || are_atomic || are_tiled || are_same;
}

static bool can_cut(const tw_stretch *s, const tw_dimension *dimension) {
    TW_EACH (operation, s->operations) {
        int axis = tw_operation_axis(s, operation, dimension);
        if (axis < 0)
            continue;
        for (int other = axis + 1; other < operation->rank; other++)
            if (find(s, operation_node(s, operation, other)) == dimension->root)
                return false;
        TW_EACH (access, operation->accesses) {
            const tw_buffer *buffer = access->region.buffer;
            bool is_outside = !s->is_private[buffer->id] && buffer->space != TW_LOCAL;
            if (is_outside && s->is_written[buffer->id] && !keeps_pieces_apart(s, dimension, buffer))
                return false;
        }
    }
    return true;
}

static void add_dimension(tw_stretch *s, int root, int64_t extent) {
    TW_EACH (known, s->dimensions) {
        if (known->root == root)
            return;
    }
    tw_dimension dimension = {root, extent};
    if (root == UNCUTTABLE || extent < 2 || !can_cut(s, &dimension))
        return;
    TW_EACH (operation, s->operations) {
        int axis = tw_operation_axis(s, operation, &dimension);
        int64_t work = axis < 0 ? 0 : axis + 1 < operation->rank ? 2 : 1;
        for (int i = 0; i < operation->rank; i++)
            work = tw_saturating_multiply(work, operation->extent[i]);
        dimension.work = tw_saturating_add(dimension.work, work);
    }
    TW_PUSH(s->ir->context, s->dimensions, dimension);
    tw_dimension *items = s->dimensions.items;
    for (int i = s->dimensions.count - 1; i > 0 && items[i - 1].work < dimension.work; i--) {
        items[i] = items[i - 1];
        items[i - 1] = dimension;
    }
}

static void note_written(tw_stretch *s, const tw_buffer *buffer) {
    s->is_written[buffer->id] = true;
    for (int id = 0; buffer->may_overlap && id < s->buffer_count; id++)
        s->is_written[id] |= tw_may_alias(buffer, s->ir->buffers.items[id]);
}

tw_stretch tw_find_dimensions(tw_ir *ir, tw_stmt *block, const bool *is_private) {
    tw_stretch s = {ir, is_private, .buffer_count = ir->buffers.count};
    collect(&s, block, false);
    s.is_written = TW_NEW_ARRAY(ir->context, bool, s.buffer_count);
    TW_EACH (operation, s.operations)
        TW_EACH (access, operation->accesses)
            if (access->mode & TW_WRITES)
                note_written(&s, access->region.buffer);
    s.cuts = TW_NEW_ARRAY(ir->context, int, s.buffer_count);
    for (int id = 0; id < s.buffer_count; id++)
        s.cuts[id] = TW_UNCUT;
    TW_EACH (operation, s.operations) {
        TW_EACH (access, operation->accesses)
            link_access(&s, operation, access);
    }
    TW_EACH (operation, s.operations) {
        for (int axis = 0; axis < operation->rank; axis++)
            add_dimension(&s, find(&s, operation_node(&s, operation, axis)), operation->extent[axis]);
    }
    return s;
}

bool tw_choose_dimension(tw_stretch *s, const tw_dimension *dimension) {
    for (int commits = 0; commits < 2; commits++) {
        TW_EACH (operation, s->operations) {
            int axis = tw_operation_axis(s, operation, dimension);
            if (axis < 0)
                continue;
            if (commits)
                operation->cut = axis;
            else if (operation->cut >= 0)
                return false;
            TW_EACH (access, operation->accesses) {
                const tw_buffer *buffer = access->region.buffer;
                int tile_axis = tw_tile_axis(s, buffer, dimension), wanted = tile_axis < 0 ? TW_KEPT_WHOLE : tile_axis;
                if (commits)
                    s->cuts[buffer->id] = wanted;
                else if (s->cuts[buffer->id] != TW_UNCUT && s->cuts[buffer->id] != wanted)
                    return false;
            }
        }
    }
    return true;
}

typedef struct {
    const tw_stretch *stretch;
    tw_expr *index;
} piece;

static tw_expr *index_piece_load(tw_ir *ir, tw_expr *expr, void *data) {
    const piece *p = data;
    if (expr->op != TW_LOAD || p->stretch->cuts[expr->buffer->id] < 0)
        return expr;
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < expr->count; axis++)
        indices[axis] = axis == p->stretch->cuts[expr->buffer->id] ? p->index : expr->args[axis];
    return tw_with_args(ir, expr, indices);
}

static bool index_piece_store(tw_stmt *stmt, void *data) {
    const piece *p = data;
    int axis = stmt->region_count ? p->stretch->cuts[stmt->regions[0].buffer->id] : -1;
    if (axis >= 0)
        stmt->regions[0].start[axis] = p->index;
    return true;
}

static void cut_parallel(const tw_stretch *s, tw_stmt *loop, int axis, tw_expr *offset, int64_t extent) {
    tw_ir *ir = s->ir;
    tw_var *whole = loop->vars[axis];
    loop->vars[axis] = tw_new_index(ir, whole->name, extent);
    loop->args[axis] = tw_index(ir, extent);
    piece p = {s, tw_use(ir, loop->vars[axis])};
    tw_expr *shifted = tw_cast(ir, whole->dtype, tw_add(ir, offset, p.index));
    tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, &whole, &shifted});
    tw_rewrite_block(ir, loop->body, index_piece_load, &p);
    tw_walk(loop->body, index_piece_store, &p);
}

static tw_expr *shift_piece_load(tw_ir *ir, tw_expr *expr, void *data) {
    const piece *p = data;
    int axis = expr->op == TW_LOAD ? p->stretch->cuts[expr->buffer->id] : -1;
    if (axis < 0)
        return expr;
    piece shifted = {p->stretch, tw_simplify(ir, tw_sub(ir, expr->args[axis], p->index))};
    return index_piece_load(ir, expr, &shifted);
}

static bool shift_piece_regions(tw_stmt *stmt, void *data) {
    const piece *p = data;
    tw_ir *ir = p->stretch->ir;
    for (int i = 0; i < stmt->region_count; i++) {
        int axis = p->stretch->cuts[stmt->regions[i].buffer->id];
        if (axis >= 0)
            stmt->regions[i].start[axis] = tw_simplify(ir, tw_sub(ir, stmt->regions[i].start[axis], p->index));
    }
    return true;
}

static void cut_bound_loop(const tw_stretch *s, const tw_operation *operation, tw_expr *offset, int64_t extent) {
    tw_ir *ir = s->ir;
    tw_stmt *loop = operation->stmt;
    tw_var *whole = loop->vars[0];
    int64_t length = length_of_trip(operation);
    loop->vars[0] = tw_new_index(ir, whole->name, extent / length);
    loop->args[0] = tw_index(ir, 0);
    loop->args[1] = tw_index(ir, extent / length);
    tw_expr *first = tw_simplify(ir, tw_binary(ir, TW_FLOOR_DIV, offset, tw_index(ir, length)));
    tw_expr *trip = tw_cast(ir, whole->dtype, tw_add(ir, first, tw_use(ir, loop->vars[0])));
    tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, &whole, &trip});
    tw_learn_block(ir, loop->body);
    tw_rewrite_block(ir, loop->body, shift_piece_load, &(piece){s, offset});
    tw_walk(loop->body, shift_piece_regions, &(piece){s, offset});
}

static void cut_regions(const tw_stretch *s, const tw_operation *operation, tw_expr *offset, int64_t extent) {
    tw_stmt *stmt = operation->stmt;
    int axes[TW_MAX_REGIONS];
    for (int i = 0; i < stmt->region_count; i++)
        axes[i] = tw_region_axis(operation, &stmt->regions[i], operation->cut);
    for (int i = 0; i < stmt->region_count; i++) {
        tw_region *region = &stmt->regions[i];
        tw_slice_region(s->ir, region, axes[i], offset, extent);
        if (s->cuts[region->buffer->id] >= 0)
            region->start[axes[i]] = tw_index(s->ir, 0);
    }
}

void tw_cut_dimension(tw_stretch *s, const tw_dimension *dimension, tw_expr *offset, int64_t extent) {
    tw_ir *ir = s->ir;
    TW_EACH (operation, s->operations) {
        if (tw_operation_axis(s, operation, dimension) < 0)
            continue;
        ir->here = operation->stmt->position;
        if (operation->stmt->op == TW_PARALLEL)
            cut_parallel(s, operation->stmt, operation->cut, offset, extent);
        else if (operation->stmt->op == TW_FOR)
            cut_bound_loop(s, operation, offset, extent);
        else
            cut_regions(s, operation, offset, extent);
    }
    TW_EACH_STMT (stmt, ir->body) {
        tw_buffer *tile = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
        int axis = tile ? tw_tile_axis(s, tile, dimension) : -1;
        if (axis >= 0) {
            tile->shape[axis] = tw_index(ir, extent);
            stmt->regions[0] = tw_whole(ir, tile);
        }
    }
}
