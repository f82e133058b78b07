/* Decides which nodes get memory. Elementwise work needs none if one loop reads it, always at one place, and no more
 * often than it has elements: that loop then computes it. Going from the last node to the first, each tells its
 * operands where it reads them, so whole chains fuse into the store, product or reduction that ends them. */
#include "triton/triton.h"

void tw_find_reads(tw_triton *t, tw_expr *expr, tw_exprs *reads) {
    if (tw_maker_of(t, expr))
        TW_PUSH(t->ir->context, *reads, expr);
    for (int i = 0; i < expr->count; i++)
        tw_find_reads(t, expr->args[i], reads);
}

/* How many loops are around it. */
static int loop_depth(const tw_node *node) {
    int depth = 0;
    for (node = node->parent; node->parent; node = node->parent)
        depth += tw_is_loop(node->stmt);
    return depth;
}

tw_node *tw_matrix_node(tw_triton *t, const tw_array *matrix) {
    const tw_expr *read = matrix->element;
    tw_node *node = read->op == TW_LOAD ? tw_maker_of(t, read) : NULL;
    unsigned seen = 0;
    for (int i = 0; node && i < read->count; i++) {
        int axis = tw_is_var(read->args[i], t->axes[1]);
        if (node->shape.extents[i] == 1)
            continue;
        if (!tw_is_var(read->args[i], t->axes[axis]) || seen >> axis & 1 ||
            node->shape.extents[i] != matrix->shape.extents[axis])
            return NULL;
        seen |= 1u << axis;
    }
    return seen == 3 ? node : NULL;
}

/* ---- What is needed ---- */

typedef struct {
    tw_triton *t;
    tw_nodes pending;
} marker;

static void need(marker *m, tw_node *node) {
    if (node && !node->is_live) {
        node->is_live = true;
        TW_PUSH(m->t->ir->context, m->pending, node);
    }
}

static void need_effects(marker *m, const tw_node *block) {
    for (int side = 0; side < 2; side++)
        TW_EACH (node, block->sides[side]) {
            tw_node_kind kind = (*node)->kind;
            if (kind == TW_NODE_STORE || kind == TW_NODE_ATOMIC || kind == TW_NODE_EFFECT)
                need(m, *node);
            need_effects(m, *node);
        }
}

static void mark_live_nodes(tw_triton *t) {
    marker m = {t};
    need_effects(&m, &t->kernel);
    while (m.pending.count) {
        tw_node *node = m.pending.items[--m.pending.count];
        tw_exprs reads = {0};
        TW_EACH (operand, node->operands)
            tw_find_reads(t, operand->element, &reads);
        TW_EACH (read, reads) {
            tw_node *used = tw_maker_of(t, *read);
            used->read_count++;
            if (!used->users.count || used->users.items[used->users.count - 1] != node)
                TW_PUSH(t->ir->context, used->users, node);
            need(&m, used);
        }
        TW_EACH (assignment, node->assignments)
            need(&m, *assignment);
        need(&m, node->parent);
    }
}

/* ---- c + dot(a, b) is dot(a, b, c) ---- */

static void absorb_product(tw_triton *t, tw_node *map) {
    tw_array sum = map->operands.items[0];
    for (int side = 1; side >= 0 && sum.element->op == TW_ADD; side--) {
        tw_node *dot = tw_plain_node(t, &(tw_array){sum.shape, sum.element->args[side]});
        if (!dot || dot->kind != TW_NODE_DOT || dot->read_count != 1 || dot->parent != map->parent ||
            !tw_is_zero(dot->operands.items[2].element))
            continue;
        map->kind = TW_NODE_DOT;
        map->position = dot->position;
        map->operands = dot->operands;
        map->stmt = dot->stmt;
        map->operands.items[2].element = sum.element->args[!side];
        dot->is_live = false;
        tw_exprs reads = {0};
        for (int i = 0; i < 2; i++)
            tw_find_reads(t, map->operands.items[i].element, &reads);
        TW_EACH (read, reads)
            TW_PUSH(t->ir->context, tw_maker_of(t, *read)->users, map);
        return;
    }
}

/* ---- Where each tile is read ---- */

static bool is_fusible(const tw_triton *t, const tw_node *node) {
    if (node->kind != TW_NODE_MAP || node->is_pinned || !node->readings.count)
        return false;
    const tw_reading *first = node->readings.items;
    TW_EACH (reading, node->readings) {
        if (reading->root != first->root || reading->lanes > tw_lane_count(&node->shape))
            return false;
        /* Were it read out of order, each of its operands would have to be. */
        for (int axis = 0; axis < node->shape.rank; axis++)
            if (!tw_same(reading->at[axis], first->at[axis]) ||
                (reading->at[axis]->op != TW_VAR && (tw_has_lanes(t, reading->at[axis]) || reading->lanes > 1) &&
                 reading->at[axis]->op != TW_INT))
                return false;
    }
    return loop_depth(first->root) == loop_depth(node);
}

static void tell_operand(tw_triton *t, tw_node *node, const tw_array *operand) {
    const tw_reading *own = node->is_inlined ? node->readings.items : NULL;
    tw_exprs reads = {0};
    tw_find_reads(t, operand->element, &reads);
    TW_EACH (read, reads) {
        tw_reading reading = {own ? own->root : node, own ? own->lanes : tw_lane_count(&operand->shape)};
        for (int i = 0; i < (*read)->count; i++)
            reading.at[i] =
                own ? tw_element_at(t, &(tw_array){node->shape, (*read)->args[i]}, own->at) : (*read)->args[i];
        if ((*read)->op == TW_LOAD)
            TW_PUSH(t->ir->context, tw_maker_of(t, *read)->readings, reading);
    }
}

/* Tensor cores read from shared memory, but can take a left operand that was just computed from registers. */
static void place_operands(tw_triton *t, const tw_node *dot) {
    for (int i = 0; i < 2; i++) {
        tw_node *node = tw_matrix_node(t, &dot->operands.items[i]);
        if (!node || (node->kind != TW_NODE_LOAD && node->kind != TW_NODE_MAP))
            continue;
        bool is_early = loop_depth(node) < loop_depth(dot);
        node->wants_shared |= node->kind == TW_NODE_LOAD || is_early;
    }
}

static void plan_block(tw_triton *t, const tw_node *block) {
    for (int side = 1; side >= 0; side--)
        for (int i = block->sides[side].count - 1; i >= 0; i--) {
            tw_node *node = block->sides[side].items[i];
            if (!node->is_live)
                continue;
            if (node->kind == TW_NODE_MAP)
                absorb_product(t, node);
            if (node->kind == TW_NODE_DOT)
                place_operands(t, node);
            node->is_inlined = is_fusible(t, node);
            TW_EACH (operand, node->operands)
                tell_operand(t, node, operand);
            plan_block(t, node);
        }
}

/* ---- Which atomics need to order other accesses ---- */

static bool may_share(const tw_node *a, const tw_node *b) {
    const tw_allocation *first = a->operands.items[0].memory->original, *second = b->operands.items[0].memory->original;
    return first == second || !first || !second;
}

static void list_accesses(tw_triton *t, const tw_node *block, tw_nodes *accesses) {
    for (int side = 0; side < 2; side++)
        TW_EACH (node, block->sides[side]) {
            if ((*node)->is_live && (*node)->kind >= TW_NODE_LOAD && (*node)->kind <= TW_NODE_ATOMIC)
                TW_PUSH(t->ir->context, *accesses, *node);
            list_accesses(t, *node, accesses);
        }
}

/* Whether, after an atomic whose result is used, the kernel loads from a tensor that it also writes. */
static bool passes_data(const tw_nodes *accesses) {
    bool has_learnt = false;
    TW_EACH (node, *accesses)
        has_learnt |= (*node)->kind == TW_NODE_ATOMIC && (*node)->read_count && loop_depth(*node);
    TW_EACH (node, *accesses) {
        has_learnt |= (*node)->kind == TW_NODE_ATOMIC && (*node)->read_count;
        for (int i = 0; has_learnt && (*node)->kind == TW_NODE_LOAD && i < accesses->count; i++)
            if (accesses->items[i]->kind != TW_NODE_LOAD && may_share(*node, accesses->items[i]))
                return true;
    }
    return false;
}

/* An atomic orders accesses for a program that learns of it, which takes one whose result is used. A tile of them must
 * go a lane at a time to do so, which is worth it only for integers that guard data. */
static void relax_atomics(tw_triton *t) {
    tw_nodes accesses = {0};
    list_accesses(t, &t->kernel, &accesses);
    bool is_observed = false;
    TW_EACH (node, accesses)
        is_observed |= (*node)->kind == TW_NODE_ATOMIC && (*node)->read_count;
    bool guards_data = is_observed && passes_data(&accesses);
    TW_EACH (node, accesses)
        if ((*node)->kind == TW_NODE_ATOMIC)
            (*node)->stmt->fold.ordered &=
                (*node)->shape.rank ? guards_data && !tw_is_float((*node)->tile->dtype) : is_observed;
}

void tw_plan_storage(tw_triton *t) {
    mark_live_nodes(t);
    relax_atomics(t);
    plan_block(t, &t->kernel);
}
