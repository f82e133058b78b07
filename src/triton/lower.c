/* Writes the statements for each node that is needed. A node with storage gets a buffer of its own, without its axes
 * of extent 1, and a load's has its axes in the order of memory; coalesce.c then merges what need not be apart. */
#include "triton/triton.h"

#include "lower/passes.h"

enum { LARGE_TREE = 64 };

typedef struct {
    int rank;
    int axes[TW_MAX_RANK];
} order;

typedef struct {
    tw_expr *read, *value;
} known_element;

/* A loop over the lanes of a tile that is being written, or no loop if there is one lane. */
typedef struct {
    tw_triton *t;
    tw_stmt *loop;
    tw_expr *at[TW_MAX_RANK]; /* by axis of the tile */
    tw_block body;
    TW_LIST(known_element) known;
} sweep;

static order long_axes_of(const tw_triton *t, const tw_shape *shape) {
    order found = {0};
    if (tw_has_short_tail(t, shape, found.axes))
        return (order){2, {found.axes[1], found.axes[0]}};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->extents[axis] > 1)
            found.axes[found.rank++] = axis;
    return found;
}

static order order_of(const tw_node *node) {
    order found = {node->storage->rank};
    for (int i = 0; i < found.rank; i++)
        found.axes[i] = node->axes[i];
    return found;
}

static const char *name_of(tw_triton *t, const tw_node *node) {
    if (!node || node->name)
        return node ? node->name : "tile";
    if (node->kind == TW_NODE_LOAD)
        return tw_format(t->ir->context, "%s_tile", node->operands.items[0].memory->name);
    return node->kind == TW_NODE_DOT ? "product" : node->kind == TW_NODE_FOLD ? "folded" : "tile";
}

static tw_buffer *declare(tw_triton *t, const char *name, tw_space space, tw_dtype dtype, const tw_shape *shape,
                          const order *axes) {
    int64_t extents[TW_MAX_RANK];
    for (int i = 0; i < axes->rank; i++)
        extents[i] = shape->extents[axes->axes[i]];
    return tw_declare(t->ir, name, space, dtype, axes->rank, extents);
}

static void give_storage(tw_triton *t, tw_node *node, order axes) {
    tw_space space = !axes.rank ? TW_LOCAL : node->wants_shared ? TW_SHARED : TW_FRAGMENT;
    node->storage = declare(t, name_of(t, node), space, node->tile->dtype, &node->shape, &axes);
    for (int i = 0; i < axes.rank; i++)
        node->axes[i] = axes.axes[i];
}

/* ---- Loops over lanes ---- */

static sweep begin_sweep(tw_triton *t, const tw_shape *shape, const order *axes) {
    sweep s = {t};
    int64_t extents[TW_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < axes->rank; i++)
        if (shape->extents[axes->axes[i]] > 1)
            extents[rank++] = shape->extents[axes->axes[i]];
    s.loop = rank ? tw_parallel(t->ir, rank, extents) : NULL;
    for (int axis = 0; axis < TW_MAX_RANK; axis++)
        s.at[axis] = tw_index(t->ir, 0);
    for (int i = 0, next = 0; i < axes->rank; i++)
        if (shape->extents[axes->axes[i]] > 1)
            s.at[axes->axes[i]] = tw_use(t->ir, s.loop->vars[next++]);
    return s;
}

static tw_stmt *end_sweep(sweep *s, tw_stmt *last) {
    tw_emit(&s->body, last);
    if (!s->loop || !last)
        return s->body.first && last ? s->body.first : NULL;
    s->loop->body = s->body.first;
    return s->loop;
}

static tw_expr *read_storage(tw_ir *ir, tw_expr *read, void *data) {
    sweep *s = data;
    const tw_node *node = read->op == TW_LOAD ? tw_maker_of(s->t, read) : NULL;
    if (!node)
        return read;
    if (node->scalar)
        return node->scalar;
    if (!node->is_inlined) {
        tw_expr *indices[TW_MAX_RANK];
        for (int i = 0; i < node->storage->rank; i++)
            indices[i] = read->args[node->axes[i]];
        return tw_load(ir, node->storage, indices);
    }
    TW_EACH (known, s->known)
        if (tw_same(known->read, read))
            return known->value;
    tw_expr *value = tw_rewrite(ir, tw_element_at(s->t, node->operands.items, read->args), read_storage, s);
    if (node->read_count > 1 || value->size > LARGE_TREE)
        value = tw_emit_let(ir, &s->body, node->name ? node->name : "value", value);
    TW_PUSH(ir->context, s->known, (known_element){read, value});
    return value;
}

static tw_expr *in_sweep(sweep *s, const tw_array *array) {
    return tw_rewrite(s->t->ir, tw_element_at(s->t, array, s->at), read_storage, s);
}

/* Of an expression without lanes. */
static tw_expr *scalar_value(tw_triton *t, tw_block *out, tw_expr *expr) {
    sweep s = {t};
    tw_expr *value = tw_rewrite(t->ir, expr, read_storage, &s);
    tw_emit(out, s.body.first);
    return value;
}

static tw_stmt *store_lane(sweep *s, tw_buffer *buffer, const order *axes, tw_expr *value) {
    tw_expr *indices[TW_MAX_RANK];
    for (int i = 0; i < axes->rank; i++)
        indices[i] = s->at[axes->axes[i]];
    return tw_store(s->t->ir, buffer, indices, value);
}

static tw_stmt *store_in_region(sweep *s, const tw_region *region, tw_expr *value) {
    tw_ir *ir = s->t->ir;
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0, next = 0; axis < region->buffer->rank; axis++)
        indices[axis] = region->extent[axis] > 1 ? tw_add(ir, region->start[axis], tw_use(ir, s->loop->vars[next++]))
                                                 : region->start[axis];
    return tw_store(ir, region->buffer, indices, value);
}

/* Whether the loop would only read a box, in order. A copy converts the type by itself. */
static bool reads_box(const sweep *s, tw_expr *value, tw_region *box) {
    tw_ir *ir = s->t->ir;
    value = value->op == TW_CAST ? value->args[0] : value;
    if (value->op != TW_LOAD || s->body.first || !s->loop)
        return false;
    *box = tw_box(ir, value->buffer, value->args, (int64_t[TW_MAX_RANK]){1, 1, 1, 1, 1, 1, 1, 1});
    int next = 0;
    for (int axis = 0; axis < value->count; axis++) {
        int64_t factor = 0;
        if (next < s->loop->var_count && tw_linear_in(ir, box->start[axis], s->loop->vars[next], &factor) &&
            factor == 1) {
            box->start[axis] =
                tw_simplify(ir, tw_substitute(ir, box->start[axis], s->loop->vars[next], tw_index(ir, 0)));
            box->extent[axis] = s->loop->args[next++]->integer;
        }
        for (int i = 0; i < s->loop->var_count; i++)
            if (tw_mentions(box->start[axis], s->loop->vars[i]))
                return false;
    }
    return next == s->loop->var_count;
}

/* Writes a value to a region of on-chip memory, whose long axes are the value's, in this order. */
static tw_stmt *write_value(tw_triton *t, tw_region to, const tw_array *value, const order *axes) {
    sweep s = begin_sweep(t, &value->shape, axes);
    tw_expr *element = in_sweep(&s, value);
    tw_region from;
    if (s.loop && !tw_has_lanes(t, value->element))
        return tw_fill(t->ir, to, element);
    return reads_box(&s, element, &from) ? tw_copy(t->ir, to, from) : end_sweep(&s, store_in_region(&s, &to, element));
}

static tw_stmt *write_node(tw_triton *t, const tw_node *node, const tw_array *value) {
    order axes = order_of(node);
    return write_value(t, tw_whole(t->ir, node->storage), value, &axes);
}

/* A region that holds a value, with its long axes in this order: where it is already, or else in a new buffer. */
static tw_region region_holding(tw_triton *t, tw_block *out, const tw_array *value, const order *axes,
                                bool may_convert) {
    sweep s = begin_sweep(t, &value->shape, axes);
    tw_expr *element = in_sweep(&s, value);
    tw_region box;
    if ((may_convert || element->op != TW_CAST) && reads_box(&s, element, &box))
        return box;
    const tw_node *node = tw_maker_of(t, value->element);
    box = tw_whole(t->ir, declare(t, name_of(t, node), TW_FRAGMENT, element->dtype, &value->shape, axes));
    tw_emit(out, write_value(t, box, value, axes));
    return box;
}

/* ---- Memory ---- */

static tw_stmt *atomic_at(sweep *s, const tw_node *node, tw_buffer *tensor, tw_expr *const *indices) {
    tw_ir *ir = s->t->ir;
    bool is_kept = node->read_count || node->stmt->fold.ordered || node->stmt->fold.combine > TW_BIT_XOR;
    tw_stmt *atomic = tw_new_stmt(ir, TW_ATOMIC, 1, node->operands.count - 2, is_kept);
    atomic->fold = node->stmt->fold;
    atomic->regions[0] = tw_element(ir, tensor, indices);
    for (int i = 0; i < atomic->arg_count; i++)
        atomic->args[i] = in_sweep(s, &node->operands.items[2 + i]);
    if (is_kept)
        atomic->vars[0] = tw_new_var(ir, "old", tensor->dtype);
    if (node->storage) {
        order axes = order_of(node);
        atomic->next = store_lane(s, node->storage, &axes, tw_use(ir, atomic->vars[0]));
    }
    return atomic;
}

/* Each lane by itself, in the flat memory. */
static tw_stmt *access_lanes(tw_triton *t, tw_node *node, const order *axes) {
    tw_ir *ir = t->ir;
    tw_array pointers = node->operands.items[0];
    tw_buffer *flat = tw_flat_view(t, pointers.memory);
    tw_affine address = tw_expanded(t, pointers.element, pointers.memory->index);
    pointers.element = tw_written(t, &address, pointers.memory->index);
    sweep s = begin_sweep(t, &pointers.shape, axes);
    tw_expr *index = in_sweep(&s, &pointers), *mask = in_sweep(&s, &node->operands.items[1]);
    if (node->kind == TW_NODE_STORE)
        return end_sweep(&s, tw_when(ir, mask, tw_store(ir, flat, &index, in_sweep(&s, &node->operands.items[2]))));
    if (node->kind == TW_NODE_ATOMIC)
        return end_sweep(&s, tw_when(ir, mask, atomic_at(&s, node, flat, &index)));
    tw_expr *value = tw_select(ir, mask, tw_load(ir, flat, &index), tw_constant(ir, flat->dtype, 0));
    if (s.loop)
        return end_sweep(&s, store_lane(&s, node->storage, axes, value));
    node->scalar = value; /* for the let that follows */
    return s.body.first;
}

static tw_stmt *access_region(tw_triton *t, const tw_node *node, tw_region region, const order *axes) {
    tw_ir *ir = t->ir;
    tw_block out = {0};
    for (int axis = 0; axis < region.buffer->rank; axis++) {
        region.start[axis] = scalar_value(t, &out, region.start[axis]);
        if (region.valid && region.valid[axis])
            region.valid[axis] = scalar_value(t, &out, region.valid[axis]);
    }
    if (node->kind == TW_NODE_LOAD) {
        tw_emit(&out, tw_copy(ir, tw_whole(ir, node->storage), region));
    } else if (node->kind == TW_NODE_STORE) {
        tw_region from = region_holding(t, &out, &node->operands.items[2], axes, true);
        tw_emit(&out, tw_copy(ir, region, from));
    } else {
        sweep s = begin_sweep(t, &node->shape, axes);
        tw_expr *steps[TW_MAX_RANK], *indices[TW_MAX_RANK + 1];
        for (int i = 0; i < axes->rank; i++)
            steps[i] = s.at[axes->axes[i]];
        tw_expr *exists = tw_region_element(ir, &region, steps, indices);
        tw_emit(&out, end_sweep(&s, tw_when(ir, exists, atomic_at(&s, node, region.buffer, indices))));
    }
    return out.first;
}

/* Only one lane at a time can order the whole program's accesses. */
static tw_stmt *one_at_a_time(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    return stmt->op == TW_PARALLEL ? tw_as_serial(ir, stmt, false) : stmt;
}

static void lower_access(tw_triton *t, tw_block *out, tw_node *node) {
    tw_footprint found = tw_footprint_of(t, node);
    order axes = {found.rank};
    for (int i = 0; i < found.rank; i++)
        axes.axes[i] = found.axes[i];
    /* Only a copy to shared memory can run ahead, which is what the author's own `num_stages` asks for. */
    const tw_stmt *loop = node->parent->stmt;
    node->wants_shared |=
        node->kind == TW_NODE_LOAD && found.region.buffer && loop && loop->op == TW_FOR && loop->loop.stages > 1;
    if (node->kind == TW_NODE_LOAD ? axes.rank : node->read_count)
        give_storage(t, node, axes);
    if (node->kind == TW_NODE_ATOMIC && node->storage && !tw_is_constant(node->operands.items[1].element, true))
        tw_emit(out, write_node(t, node, &(tw_array){node->shape, tw_constant(t->ir, node->tile->dtype, 0)}));
    tw_stmt *fast = found.region.buffer ? access_region(t, node, found.region, &axes) : NULL;
    tw_stmt *slow = !fast || found.condition ? access_lanes(t, node, &axes) : NULL;
    if (node->kind == TW_NODE_ATOMIC && node->stmt->fold.ordered) {
        tw_expand(t->ir, &fast, one_at_a_time, NULL);
        tw_expand(t->ir, &slow, one_at_a_time, NULL);
    }
    tw_emit(out, found.condition ? tw_if(t->ir, scalar_value(t, out, found.condition), fast, slow)
                 : fast          ? fast
                                 : slow);
}

/* ---- Tiles ---- */

/* Returns whether the region holds the transpose. */
static bool place_matrix(tw_triton *t, tw_block *out, const tw_array *matrix, bool is_left, tw_region *region) {
    const tw_node *node = tw_matrix_node(t, matrix), *source = node;
    order axes = {2, {0, 1}};
    /* What is converted from a transposed tile keeps that tile's order. */
    tw_array inner = *matrix;
    while (source && source->is_inlined && source->operands.items[0].element->op == TW_CAST) {
        inner.element = tw_element_at(t, source->operands.items, inner.element->args)->args[0];
        source = tw_matrix_node(t, &inner);
    }
    if (source &&
        tw_is_var(inner.element->args[source->storage ? source->axes[0] : long_axes_of(t, &source->shape).axes[0]],
                  t->axes[1]))
        axes = (order){2, {1, 0}};
    tw_space space = is_left && !axes.axes[0] ? TW_FRAGMENT : TW_SHARED;
    if (node && node->storage && node->storage->rank == 2 &&
        (node->storage->space == TW_SHARED || space == TW_FRAGMENT)) {
        *region = tw_whole(t->ir, node->storage);
    } else {
        *region = tw_whole(t->ir, declare(t, name_of(t, node), space, matrix->element->dtype, &matrix->shape, &axes));
        tw_emit(out, write_value(t, *region, matrix, &axes));
    }
    return axes.axes[0];
}

static void lower_dot(tw_triton *t, tw_block *out, tw_node *node) {
    tw_stmt *gemm = tw_new_stmt(t->ir, TW_GEMM, 3, 1, 0);
    const tw_array *operands = node->operands.items;
    give_storage(t, node, (order){2, {0, 1}});
    gemm->gemm = node->stmt->gemm;
    gemm->args[0] = tw_bool(t->ir, tw_is_zero(operands[2].element));
    if (!tw_is_zero(operands[2].element))
        tw_emit(out, write_node(t, node, &operands[2]));
    gemm->regions[0] = tw_whole(t->ir, node->storage);
    gemm->gemm.transpose_a = place_matrix(t, out, &operands[0], true, &gemm->regions[1]);
    gemm->gemm.transpose_b = place_matrix(t, out, &operands[1], false, &gemm->regions[2]);
    tw_emit(out, gemm);
}

static void lower_fold(tw_triton *t, tw_block *out, tw_node *node) {
    const tw_array *source = node->operands.items;
    const tw_node *plain = tw_plain_node(t, source);
    order axes = plain && plain->storage ? order_of(plain) : long_axes_of(t, &source->shape), kept = {0};
    tw_stmt *fold = tw_new_stmt(t->ir, node->stmt->op, 2, 0, 0);
    fold->fold = node->stmt->fold;
    fold->regions[1] = region_holding(t, out, source, &axes, false);
    int long_axes[TW_MAX_RANK], next = 0;
    tw_long_axes(&fold->regions[1], long_axes);
    for (int i = 0; i < axes.rank; i++) {
        int axis = axes.axes[i];
        if (axis == node->stmt->fold.axis)
            fold->fold.axis = long_axes[next];
        next += source->shape.extents[axis] > 1;
        if (node->shape.extents[axis] > 1)
            kept.axes[kept.rank++] = axis;
    }
    give_storage(t, node, kept.rank ? kept : (order){1, {node->stmt->fold.axis}});
    fold->regions[0] = tw_whole(t->ir, node->storage);
    tw_emit(out, fold);
}

static void lower_insert(tw_triton *t, tw_block *out, tw_node *node) {
    tw_ir *ir = t->ir;
    const tw_array *part = &node->operands.items[1];
    order axes = long_axes_of(t, &node->shape);
    give_storage(t, node, axes);
    tw_emit(out, write_node(t, node, node->operands.items));
    tw_region window = tw_whole(ir, node->storage);
    bool is_dense = true;
    for (int i = 0; i < axes.rank; i++) {
        window.start[i] = node->operands.items[2 + axes.axes[i]].element;
        window.extent[i] = part->shape.extents[axes.axes[i]];
        is_dense &= window.extent[i] == 1 || node->strides[axes.axes[i]] == 1;
    }
    if (is_dense) {
        tw_emit(out, write_value(t, window, part, &axes));
        return;
    }
    sweep s = begin_sweep(t, &part->shape, &axes);
    for (int i = 0; i < axes.rank; i++)
        window.start[i] = tw_add(ir, window.start[i], tw_times(ir, s.at[axes.axes[i]], node->strides[axes.axes[i]]));
    tw_emit(out, end_sweep(&s, tw_store(ir, node->storage, window.start, in_sweep(&s, part))));
}

/* Lanes print in order. */
static tw_stmt *lower_effect(tw_triton *t, const tw_node *node) {
    tw_shape shape = node->operands.count ? node->operands.items[0].shape : (tw_shape){0};
    order axes = {shape.rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    sweep s = begin_sweep(t, &shape, &axes);
    for (int i = 0; i < node->operands.count; i++)
        node->stmt->args[i] = in_sweep(&s, &node->operands.items[i]);
    tw_stmt *effect = end_sweep(&s, node->stmt);
    return s.loop && node->stmt->op == TW_PRINT ? tw_as_serial(t->ir, effect, false) : effect;
}

/* ---- Blocks ---- */

static bool holds(const tw_node *block, tw_node_kind kind, bool in_loops_too) {
    for (int side = 0; side < 2; side++)
        TW_EACH (each, block->sides[side]) {
            const tw_node *node = *each;
            bool is_open = node->kind == TW_NODE_BLOCK && (in_loops_too || !tw_is_loop(node->stmt));
            if (node->is_live && (node->kind == kind || (is_open && holds(node, kind, in_loops_too))))
                return true;
        }
    return false;
}

static tw_stmt *lower_side(tw_triton *t, const tw_node *block, int side);

static tw_stmt *lower_block(tw_triton *t, tw_block *out, const tw_node *node) {
    tw_stmt *stmt = node->stmt;
    for (int i = 0; i < stmt->arg_count; i++)
        stmt->args[i] = scalar_value(t, out, node->operands.items[i].element);
    stmt->body = lower_side(t, node, 0);
    stmt->otherwise = lower_side(t, node, 1);
    if (stmt->op == TW_FOR && stmt->loop.stages < 0)
        stmt->loop.stages = !holds(node, TW_NODE_LOAD, true) || stmt->loop.sub_blocks ? 0
                            : holds(node, TW_NODE_DOT, false)                         ? t->product_stages
                                                                                      : t->other_stages;
    return stmt;
}

static void lower_node(tw_triton *t, tw_block *out, tw_node *node) {
    switch (node->kind) {
    case TW_NODE_LET:
        node->stmt->args[0] = scalar_value(t, out, node->operands.items[0].element);
        tw_emit(out, node->stmt);
        break;
    case TW_NODE_MAP:
    case TW_NODE_VARIABLE:
        give_storage(t, node, long_axes_of(t, &node->shape));
        tw_emit(out, node->operands.count ? write_node(t, node, node->operands.items) : NULL);
        break;
    case TW_NODE_ASSIGN: tw_emit(out, write_node(t, node->target, node->operands.items)); break;
    case TW_NODE_LOAD:
    case TW_NODE_STORE:
    case TW_NODE_ATOMIC: lower_access(t, out, node); break;
    case TW_NODE_DOT: lower_dot(t, out, node); break;
    case TW_NODE_FOLD: lower_fold(t, out, node); break;
    case TW_NODE_INSERT: lower_insert(t, out, node); break;
    case TW_NODE_EFFECT: tw_emit(out, lower_effect(t, node)); break;
    case TW_NODE_BLOCK: tw_emit(out, lower_block(t, out, node)); break;
    }
}

/* See check_quotient, in polynomial.c. A check leaves the loops that its let is outside, but never a branch. */
static void add_checks(tw_triton *t, tw_block *out, const tw_node *block, int first) {
    tw_ir *ir = t->ir;
    for (int i = t->doubted.count - 1; i >= first; i--) {
        const tw_node *let = t->doubted.items[i];
        if (let->parent != block && tw_is_loop(block->stmt))
            continue;
        t->doubted.items[i] = t->doubted.items[--t->doubted.count];
        ir->here = let->position;
        tw_stmt *check = tw_new_stmt(ir, TW_ASSERT, 0, 1, 0);
        check->args[0] =
            tw_binary(ir, TW_OR, tw_binary(ir, TW_LE, tw_index(ir, 0), tw_use(ir, let->var)), tw_is_idle(t));
        check->check.is_implied = true;
        check->text = "this quotient picks a tile in memory, so its divisor must be positive";
        tw_emit(out, check);
    }
}

static tw_stmt *lower_side(tw_triton *t, const tw_node *block, int side) {
    tw_block out = {0};
    TW_EACH (node, block->sides[side]) {
        tw_block own = {0};
        int first = t->doubted.count;
        t->ir->here = (*node)->position;
        if ((*node)->is_live && !(*node)->is_inlined)
            lower_node(t, &own, *node);
        add_checks(t, &out, block, first);
        tw_emit(&out, own.first);
    }
    return out.first;
}

void tw_lower_nodes(tw_triton *t) {
    tw_ir *ir = t->ir;
    tw_stmt *body = lower_side(t, &t->kernel, 0), **end = &ir->body;
    while (*end)
        end = &(*end)->next;
    *end = body;
    tw_coalesce(ir, &ir->body);
    tw_derive_facts(ir);
    tw_remove_dead_code(&(tw_compilation){.ir = ir});
}
