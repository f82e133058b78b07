/* Copies, fills and atomics over tiles. TileLang leaves much of a copy unsaid, and these rules say it:
 *
 * 1. A point opposite a tile starts a box with that tile's extents, on its last axes.
 * 2. Axes of extent 1 are dropped, and the rest are paired in order.
 * 3. The more local side gives the extents, or the source on a tie. A source slice that is shorter reads on; a
 *    destination slice that is shorter is a mask.
 * 4. Nothing is read or written beyond an on-chip buffer's shape.
 *
 * What a region of the IR cannot describe becomes a loop over the elements. */
#include "analysis/access.h"
#include "capture/builder.h"

#include "base/integer.h"

/* One side of a transfer. */
typedef struct {
    tw_tile tile;
    int count, axes[TW_MAX_RANK];      /* those longer than 1 */
    tw_expr *valid[TW_MAX_RANK];       /* by position in `axes`: NULL, or how much of the extent exists */
    bool is_turned, rectifies, rounds; /* of a source: it is transposed; cut at zero; rounded to an integer */
} side;

static side side_of(tw_tile tile) {
    side made = {.tile = tile};
    for (int axis = 0; axis < tile.view->rank; axis++)
        if (tw_is_long(&tile, axis))
            made.axes[made.count++] = axis;
    return made;
}

static bool is_point(const tw_tile *tile) {
    for (int axis = 0; axis < tile->view->rank; axis++)
        if (tile->length[axis])
            return false;
    return true;
}

static void widen_point(tw_tile *point, const tw_tile *other) {
    int axis = point->view->rank - 1, spare = other->view->rank - point->view->rank;
    for (int i = 0; i < other->view->rank && spare > 0; i++, spare--)
        if (other->length[i] && !tw_is_constant(other->length[i], 1))
            break;
    /* If the tile's leading axes cannot be dropped to fit, its other short ones are. */
    for (int i = other->view->rank - 1; i >= 0 && axis >= 0; i--)
        if (spare <= 0 || (other->length[i] && !tw_is_constant(other->length[i], 1)))
            point->length[axis--] = other->length[i];
}

static int locality(const side *of) {
    tw_space space = of->tile.view->buffer->space;
    return space == TW_GLOBAL ? 0 : space == TW_SHARED ? 1 : 2;
}

static void limit(tw_builder *builder, side *of, int i, tw_expr *extent, tw_expr *valid) {
    tw_ir *ir = builder->ir;
    if (!tw_prove_here(builder, tw_binary(ir, TW_LE, extent, valid)))
        of->valid[i] = of->valid[i] ? tw_binary(ir, TW_MIN, of->valid[i], valid) : valid;
}

static void clip_to_buffer(tw_builder *builder, side *of, int i, tw_expr *extent) {
    tw_ir *ir = builder->ir;
    int axis = of->axes[i];
    if (locality(of))
        limit(builder, of, i, extent, tw_simplify(ir, tw_sub(ir, of->tile.view->shape[axis], of->tile.start[axis])));
}

/* A run-time length is made a constant one, with a mask, if it has a bound that an on-chip buffer could hold. */
static tw_expr *bounded(tw_ir *ir, tw_expr *length, const side *to, const side *from, int i) {
    int64_t most = TW_INFINITE;
    if (locality(to))
        most = to->tile.view->shape[to->axes[i]]->integer;
    if (locality(from))
        most = tw_smaller(most, from->tile.view->shape[from->axes[i]]->integer);
    if (length->op == TW_INT || most == TW_INFINITE)
        return length;
    return tw_index(ir, tw_larger(1, tw_smaller(most, tw_bounds(length).max)));
}

static void pair(tw_builder *builder, side *to, side *from, tw_expr **extents) {
    tw_ir *ir = builder->ir;
    const tw_view *target = to->tile.view, *source = from->tile.view;
    bool fits = to->count == from->count;
    for (int i = 0; fits && i < to->count; i++) {
        tw_expr *room = to->tile.length[to->axes[i]], *given = from->tile.length[from->axes[i]];
        tw_expr *length = locality(to) > locality(from) ? room : given;
        bool both_constant = room->op == TW_INT && given->op == TW_INT;
        if (both_constant && to->tile.is_whole && from->tile.is_whole)
            fits = room->integer == given->integer;
        else if (both_constant && locality(to))
            fits = room->integer >= given->integer;
        extents[i] = bounded(ir, length, to, from, i);
        limit(builder, to, i, extents[i], length);
        if (length != room)
            limit(builder, to, i, extents[i], room);
        clip_to_buffer(builder, to, i, extents[i]);
        clip_to_buffer(builder, from, i, extents[i]);
    }
    if (!fits)
        TW_REFUSE(builder,
                  "%s of `%s` does not fit %s of `%s`\tOnce axes of extent 1 are dropped, the two must match. A point "
                  "spans its buffer's last axes; use slices to span others.",
                  tw_show_shape(builder, source->rank, from->tile.length), source->buffer->name,
                  tw_show_shape(builder, target->rank, to->tile.length), target->buffer->name);
}

bool tw_region_of(tw_builder *builder, const tw_tile *tile, tw_region *region) {
    int64_t extent[TW_MAX_RANK];
    for (int axis = 0; axis < tile->view->rank; axis++) {
        if (tile->length[axis] && tile->length[axis]->op != TW_INT)
            return false;
        extent[axis] = tile->length[axis] ? tile->length[axis]->integer : 1;
    }
    if (tile->view->indices || tile->view->outside || tile->view->base)
        return false;
    tile->view->is_used = true;
    *region = tw_box(builder->ir, tile->view->buffer, tile->start, extent);
    return true;
}

static bool is_private(const side *of) { return of->tile.view->buffer->space == TW_LOCAL; }

/* Whether a box in a view of a tile is a box of the tile too. */
static bool region_behind_view(tw_builder *builder, const tw_tile *tile, tw_region *region) {
    tw_ir *ir = builder->ir;
    tw_view *view = tile->view;
    tw_buffer seen = {.space = TW_GLOBAL, .rank = view->rank};
    tw_expr *indices[TW_MAX_RANK], *start[TW_MAX_RANK];
    tw_var *steps[TW_MAX_RANK + 1] = {0};
    int64_t extent[TW_MAX_RANK];
    for (int axis = 0, count = 0; axis < view->rank; axis++) {
        const tw_expr *length = tile->length[axis];
        if ((length && length->op != TW_INT) || tile->start[axis]->reads_memory)
            return false;
        seen.shape[axis] = view->shape[axis];
        indices[axis] = tile->start[axis];
        if (length && length->integer != 1)
            indices[axis] =
                tw_add(ir, indices[axis], tw_use(ir, steps[count++] = tw_new_index(ir, "step", length->integer)));
    }
    if (view->base || view->buffer->space == TW_GLOBAL || !tw_is_constant(tw_in_bounds(ir, &seen, indices), true))
        return false;
    const tw_expr *element = tw_read(builder, view, indices);
    tw_var **next = steps;
    for (int axis = 0; element->op == TW_LOAD && axis < element->count; axis++) {
        start[axis] = tw_simplify(ir, element->args[axis]);
        extent[axis] = 1;
        if (*next && tw_depends_on(start[axis], *next)) {
            start[axis] = tw_simplify(ir, tw_sub(ir, start[axis], tw_use(ir, *next)));
            extent[axis] = (*next++)->max + 1;
        }
        for (tw_var **step = steps; *step; step++)
            if (tw_depends_on(start[axis], *step))
                return false;
    }
    if (element->op != TW_LOAD || *next)
        return false;
    *region = tw_box(ir, view->buffer, start, extent);
    return true;
}

/* False unless the block as a whole can move this side as one region. */
static bool region_of_side(tw_builder *builder, const side *of, tw_expr *const *extents, tw_region *region) {
    tw_tile tile = of->tile;
    bool is_masked = false;
    for (int i = 0; i < of->count; i++) {
        tile.length[of->axes[i]] = extents[i];
        is_masked |= of->valid[i] != NULL;
    }
    if (is_private(of) || tw_parallel_scope(builder))
        return false;
    if (!tw_region_of(builder, &tile, region))
        return !is_masked && region_behind_view(builder, &tile, region);
    for (int i = 0; i < of->count; i++) {
        if (of->valid[i] && !region->valid)
            region->valid = TW_NEW_ARRAY(&builder->context, tw_expr *, tile.view->rank);
        if (of->valid[i])
            region->valid[of->axes[i]] = of->valid[i];
    }
    return true;
}

static void hold_bounds(tw_builder *builder, side *of) {
    tw_hold_tile(builder, &of->tile);
    for (int i = 0; i < of->count; i++)
        of->valid[i] = of->valid[i] ? tw_hold(builder, of->valid[i]) : NULL;
}

/* Moves a side's start to the element in hand, and returns whether that exists. */
static tw_expr *step_to(tw_ir *ir, side *of, tw_expr *const *indices) {
    tw_expr *exists = tw_bool(ir, true);
    for (int i = 0; i < of->count; i++) {
        of->tile.start[of->axes[i]] = tw_add(ir, of->tile.start[of->axes[i]], indices[i]);
        if (of->valid[i])
            exists = tw_and(ir, exists, tw_binary(ir, TW_LT, indices[i], of->valid[i]));
    }
    return exists;
}

/* Writes `from`, or else `value`, element by element. The loop is left open; returns how many blocks that takes. */
static int open_transfer(tw_builder *builder, side to, side *from, tw_expr *value, tw_expr *const *extents,
                         int combine) {
    tw_ir *ir = builder->ir;
    tw_expr *indices[TW_MAX_RANK];
    hold_bounds(builder, &to);
    if (from)
        hold_bounds(builder, from);
    else
        value = tw_hold(builder, value);
    int opened = tw_open_loops(builder, to.count, extents, is_private(&to) || (from && is_private(from)), indices);
    if (from) {
        tw_expr *exists = step_to(ir, from, indices);
        value = tw_read(builder, from->tile.view, from->tile.start);
        value = tw_select(ir, exists, value, tw_constant(ir, value->dtype, 0));
        value = from->rectifies ? tw_binary(ir, TW_MAX, value, tw_constant(ir, value->dtype, 0)) : value;
        value = from->rounds ? tw_unary(ir, TW_ROUND, value) : value;
    }
    tw_expr *exists = step_to(ir, &to, indices);
    bool is_masked = !tw_is_constant(exists, 1);
    if (is_masked)
        tw_open_if(builder, exists);
    tw_write(builder, to.tile.view, to.tile.start, value, combine);
    tw_close(builder, is_masked);
    return opened;
}

/* Whether no iteration reads an element that another writes. */
static bool is_apart_or_same(tw_ir *ir, const tw_tile *a, const tw_tile *b) {
    if (a->view != b->view)
        return a->view->buffer != b->view->buffer;
    bool is_aligned = true;
    for (int axis = 0; axis < a->view->rank; axis++) {
        tw_expr *one = tw_index(ir, 1), *gap = tw_sub(ir, b->start[axis], a->start[axis]);
        tw_expr *lengths[] = {a->length[axis] ? a->length[axis] : one, b->length[axis] ? b->length[axis] : one};
        if (tw_prove(ir, tw_binary(ir, TW_LE, lengths[0], gap)) ||
            tw_prove(ir, tw_binary(ir, TW_LE, lengths[1], tw_unary(ir, TW_NEG, gap))))
            return true;
        if (tw_is_long(a, axis) || tw_is_long(b, axis))
            is_aligned &=
                tw_prove_equal(ir, a->start[axis], b->start[axis]) && tw_prove_equal(ir, lengths[0], lengths[1]);
    }
    return is_aligned;
}

static tw_tile snapshot(tw_builder *builder, tw_tile source) {
    const tw_view *view = source.view;
    tw_expr *shape[TW_MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++) {
        tw_expr *length = source.length[axis] ? source.length[axis] : tw_index(builder->ir, 1);
        shape[axis] = length->op == TW_INT ? length : view->shape[axis];
    }
    bool is_own = view->buffer->space == TW_LOCAL || tw_parallel_scope(builder);
    tw_tile copy =
        tw_temporary(builder, view->buffer->name, is_own ? TW_LOCAL : TW_FRAGMENT, view->dtype, view->rank, shape);
    for (int axis = 0; axis < view->rank; axis++)
        copy.length[axis] = source.length[axis];
    copy.is_whole = source.is_whole;
    tw_copy_tile(builder, copy, source, -1);
    return copy;
}

tw_tile tw_clear_of(tw_builder *builder, tw_tile source, const tw_tile *target) {
    return is_apart_or_same(builder->ir, target, &source) ? source : snapshot(builder, source);
}

static const char *transfer_paired(tw_builder *builder, side to, side from, tw_expr *const *extents, int combine,
                                   tw_operand layout, tw_operand width) {
    tw_region regions[2];
    bool is_plain = combine < 0 && layout.kind == TW_OPERAND_NONE && !(is_point(&to.tile) && is_point(&from.tile)) &&
                    !from.is_turned && !from.rectifies && !from.rounds;
    if (is_plain && region_of_side(builder, &to, extents, &regions[0]) &&
        region_of_side(builder, &from, extents, &regions[1])) {
        tw_stmt *copy = tw_copy(builder->ir, regions[0], regions[1]);
        copy->copy.vector = tw_width_of(builder, width);
        tw_append_stmts(builder, copy);
        return NULL;
    }
    int opened = open_transfer(builder, to, &from, NULL, extents, combine);
    const char *remark = opened ? tw_annotate_loop(builder, builder->scope->owner, layout, width) : NULL;
    tw_close(builder, opened);
    return remark;
}

static const char *transfer(tw_builder *builder, tw_tile target, tw_tile source, int combine, tw_operand layout,
                            tw_operand width) {
    if (is_point(&target))
        widen_point(&target, &source);
    else if (is_point(&source))
        widen_point(&source, &target);
    side to = side_of(target), from = side_of(tw_clear_of(builder, source, &target));
    tw_expr *extents[TW_MAX_RANK];
    pair(builder, &to, &from, extents);
    return transfer_paired(builder, to, from, extents, combine, layout, width);
}

void tw_copy_tile(tw_builder *builder, tw_tile to, tw_tile from, int combine) {
    transfer(builder, to, from, combine, TW_NOTHING, TW_NOTHING);
}

tw_operand tw_build_copy(tw_builder *builder, const tw_operand *in) {
    tw_tile from = tw_tile_of(builder, in[0], "a copy's source"),
            to = tw_tile_of(builder, in[1], "a copy's destination");
    return tw_give_text(transfer(builder, to, from, -1, in[2], in[3]));
}

static void turn(side *from) {
    int last = from->axes[from->count - 1];
    from->axes[from->count - 1] = from->axes[from->count - 2];
    from->axes[from->count - 2] = last;
    from->is_turned = true;
}

tw_operand tw_build_transpose(tw_builder *builder, const tw_operand *in) {
    tw_tile source = tw_tile_of(builder, in[0], "what is transposed");
    side to = side_of(tw_tile_of(builder, in[1], "a transpose's destination"));
    tw_expr *shape[TW_MAX_RANK], *extents[TW_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < source.view->rank; axis++)
        if (source.length[axis])
            shape[rank++] = source.length[axis];
    if (rank < 2)
        TW_REFUSE(builder, "a transpose swaps the last two axes, and its source has %d", rank);
    if (source.view->buffer == to.tile.view->buffer)
        source = snapshot(builder, source);
    side from = side_of(source);
    if (!tw_is_constant(shape[rank - 1], 1) && !tw_is_constant(shape[rank - 2], 1))
        turn(&from);
    pair(builder, &to, &from, extents);
    tw_close(builder, open_transfer(builder, to, &from, NULL, extents, -1));
    return TW_NOTHING;
}

/* ---- The Ascend dialects' copy. Slices are not compared: the tile on chip gives the extents, and a tensor's slice
 * that is shorter is a tail, which a load pads. Tiles of one size and of different ranks are paired in row-major order.
 * ---- */

static void move_flat(tw_builder *builder, const side *to, side from) {
    tw_ir *ir = builder->ir;
    tw_expr *extents[TW_MAX_RANK], *indices[TW_MAX_RANK], *position = tw_index(ir, 0);
    side target = *to, *finer = target.count > from.count ? &target : &from, *flat = finer == &from ? &target : &from;
    hold_bounds(builder, &target);
    hold_bounds(builder, &from);
    for (int i = 0; i < finer->count; i++)
        extents[i] = finer->tile.length[finer->axes[i]];
    int opened = tw_open_loops(builder, finer->count, extents, false, indices);
    for (int i = 0; i < finer->count; i++)
        position = tw_add(ir, tw_mul(ir, position, extents[i]), indices[i]);
    step_to(ir, finer, indices);
    flat->tile = tw_flat_element(builder, flat->tile, position);
    target.count = from.count = 0;
    tw_close(builder, opened + open_transfer(builder, target, &from, NULL, extents, -1));
}

/* Leaves only the first element of each long axis but the last `count`. */
static void drop_leading_axes(side *of, int count) {
    int dropped = of->count - count;
    for (int i = 0; i < of->count; i++) {
        if (i < dropped)
            of->tile.length[of->axes[i]] = NULL;
        else
            of->axes[i - dropped] = of->axes[i];
    }
    of->count = count;
}

/* Narrows the side that is not in UB to this Vector core's half, of the rows or else of the columns. */
static void take_half(tw_builder *builder, tw_tile *source, tw_tile *target) {
    tw_ir *ir = builder->ir;
    tw_tile *own = source->view->buffer->space == TW_UB ? source : target, *whole = own == source ? target : source;
    if (own->view->buffer->space != TW_UB || whole->view->buffer->space == TW_UB || !builder->npu.vid || is_point(own))
        TW_REFUSE(builder, "a dual copy is between a tile in the UB of two Vector cores and another memory");
    bool is_bare = is_point(whole);
    if (is_bare)
        widen_point(whole, own);
    bool has_tail = tw_tile_size(ir, own)->op != TW_INT || tw_tile_size(ir, whole)->op != TW_INT;
    side half = side_of(*own), both = side_of(*whole);
    for (int by_allocation = 0; by_allocation <= has_tail; by_allocation++) {
        for (int back = (int)tw_smaller(2, both.count); back > 0; back--) {
            int axis = both.axes[both.count - back], own_axis = own->view->rank - (whole->view->rank - axis);
            if (half.count == both.count)
                own_axis = half.axes[half.count - back];
            if (own_axis < 0 || !own->length[own_axis])
                continue;
            tw_expr *extent = by_allocation ? own->view->shape[own_axis] : own->length[own_axis];
            tw_expr *total =
                by_allocation && whole->view->buffer->space ? whole->view->shape[axis] : whole->length[axis];
            bool is_tail = by_allocation && total->op != TW_INT;
            if (!is_bare && !is_tail && !tw_prove_equal(ir, tw_times(ir, extent, 2), total))
                continue;
            tw_expr *before = tw_mul(ir, tw_use(ir, builder->npu.vid), extent);
            whole->start[axis] = tw_add(ir, whole->start[axis], before);
            whole->length[axis] =
                by_allocation ? tw_binary(ir, TW_MIN, extent, tw_sub(ir, whole->length[axis], before)) : extent;
            whole->is_whole = false;
            return;
        }
    }
    TW_REFUSE(builder, "%s of `%s` is not half of %s of `%s`\tHalve one of the last two axes.",
              tw_show_shape(builder, own->view->rank, own->length), own->view->buffer->name,
              tw_show_shape(builder, whole->view->rank, whole->length), whole->view->buffer->name);
}

/* On the 950, padding takes each row of a load up to a multiple of 32 bytes, and no further. */
static void pad_rows(tw_builder *builder, const tw_tile *source, tw_tile *target) {
    int last = target->view->rank - 1, block = 32 / tw_bytes(target->view->dtype);
    tw_expr *length = source->view->rank ? source->length[source->view->rank - 1] : NULL;
    if (length && last >= 0)
        target->length[last] =
            tw_times(builder->ir, tw_over(builder->ir, tw_plus(builder->ir, length, block - 1), block), block);
    target->is_whole = false;
}

static void move(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_tile source = tw_tile_of(builder, in[0], "a copy's source"),
            target = tw_tile_of(builder, in[1], "a copy's destination");
    if (tw_flag_of(builder, in[5], "whether dual"))
        take_half(builder, &source, &target);
    bool is_a2 = builder->dialect == TW_DIALECT_A2, is_padded = in[4].kind != TW_OPERAND_NONE;
    bool transposes = tw_flag_of(builder, in[3], "`transpose`"), had_point = is_point(&source) || is_point(&target);
    tw_tile *point = is_point(&target) ? &target : &source, other = point == &target ? source : target;
    if (had_point && transposes && other.view->rank > 1) {
        tw_expr **last = &other.length[other.view->rank - 1], *columns = *last;
        *last = last[-1];
        last[-1] = columns;
    }
    if (had_point)
        widen_point(point, &other);
    source = transposes && source.view->buffer == target.view->buffer ? snapshot(builder, source)
                                                                      : tw_clear_of(builder, source, &target);
    if (is_padded && !is_a2)
        pad_rows(builder, &source, &target);
    side to = side_of(target), from = side_of(source);
    from.rectifies = tw_flag_of(builder, in[2], "`enable_relu`");
    from.rounds = is_a2 && tw_is_float(source.view->dtype) && !tw_is_float(target.view->dtype);
    if (transposes && from.count > 1)
        turn(&from);
    tw_expr *extents[TW_MAX_RANK], *padding = is_padded ? tw_scalar_as(builder, in[4], target.view->dtype)
                                                        : tw_constant(ir, target.view->dtype, 0);
    bool is_flat = to.count != from.count;
    for (int i = 0; i < to.count && !is_a2 && source.is_whole && target.is_whole && !is_flat; i++)
        is_flat = !tw_prove_equal(ir, target.length[to.axes[i]], source.length[from.axes[i]]);
    if (is_flat && tw_prove_equal(ir, tw_tile_size(ir, &target), tw_tile_size(ir, &source))) {
        move_flat(builder, &to, from);
        return;
    }
    if (source.is_whole && target.is_whole)
        pair(builder, &to, &from, extents);
    /* The 950 leaves UB beyond a tail as it was. */
    bool is_load = !locality(&from) && locality(&to),
         keeps = !is_a2 && !is_padded && target.view->buffer->space == TW_UB;
    bool fills_first = is_load && !keeps && (to.count > from.count || !tw_is_zero(padding)),
         clips = fills_first || (is_load && keeps);
    if (fills_first)
        tw_fill_tile(builder, target, padding, -1);
    int count = (int)tw_smaller(to.count, from.count);
    drop_leading_axes(&to, count);
    drop_leading_axes(&from, count);
    for (int i = 0; i < count; i++) {
        tw_expr *room = to.tile.length[to.axes[i]], *given = from.tile.length[from.axes[i]];
        tw_expr *length = is_load ? room : !locality(&to) ? given : tw_simplify(ir, tw_binary(ir, TW_MIN, room, given));
        extents[i] = bounded(ir, length, &to, &from, i);
        limit(builder, &to, i, extents[i], room);
        /* Nor does it clear the matrices of a batch that do not exist. */
        bool skips = clips || (is_load && !is_a2 && i < count - 2);
        limit(builder, is_load && !skips ? &from : &to, i, extents[i], given);
        if (skips)
            limit(builder, &to, i, extents[i],
                  tw_sub(ir, source.view->shape[from.axes[i]], source.start[from.axes[i]]));
        clip_to_buffer(builder, &to, i, extents[i]);
        clip_to_buffer(builder, &from, i, extents[i]);
    }
    transfer_paired(builder, to, from, extents, -1, TW_NOTHING, TW_NOTHING);
}

tw_operand tw_build_move(tw_builder *builder, const tw_operand *in) {
    bool is_store = tw_tile_of(builder, in[1], "a copy's destination").view->buffer->space == TW_GLOBAL;
    tw_stmt **before = builder->scope->tail;
    move(builder, in);
    TW_EACH_STMT (stmt, is_store ? *before : NULL)
        if (stmt->op != TW_LET)
            TW_PUSH(&builder->context, builder->npu.atomic_mode.subjects, stmt);
    return TW_NOTHING;
}

/* ---- Fills and atomics ---- */

void tw_fill_tile(tw_builder *builder, tw_tile target, tw_expr *value, int combine) {
    side to = side_of(target);
    tw_expr *extents[TW_MAX_RANK];
    tw_region region;
    for (int i = 0; i < to.count; i++) {
        tw_expr *length = target.length[to.axes[i]];
        extents[i] = bounded(builder->ir, length, &to, &to, i);
        limit(builder, &to, i, extents[i], length);
        clip_to_buffer(builder, &to, i, extents[i]);
    }
    if (combine < 0 && !is_point(&target) && region_of_side(builder, &to, extents, &region))
        tw_append_stmts(builder, tw_fill(builder->ir, region, value));
    else
        tw_close(builder, open_transfer(builder, to, NULL, value, extents, combine));
}

tw_operand tw_build_fill(tw_builder *builder, const tw_operand *in) {
    tw_tile to = tw_tile_of(builder, in[0], "what is filled");
    tw_fill_tile(builder, to, tw_scalar_as(builder, in[1], to.view->dtype), -1);
    return TW_NOTHING;
}

/* The `lanes` elements from a tile's first, along its last axis. */
static tw_tile lanes_from(tw_builder *builder, tw_tile tile, int64_t lanes) {
    if (!tile.view->rank)
        TW_REFUSE(builder, "`%s` is one number, not %d", tile.view->buffer->name, (int)lanes);
    for (int axis = 0; axis < tile.view->rank; axis++)
        tile.length[axis] = axis == tile.view->rank - 1 ? tw_index(builder->ir, lanes) : NULL;
    tile.is_whole = false;
    return tile;
}

tw_operand tw_build_run(tw_builder *builder, const tw_operand *in) {
    tw_tile run = lanes_from(builder, tw_tile_of(builder, in[0], "what a pointer points to"),
                             tw_number_of(builder, in[1], 1, INT32_MAX, "a number of elements"));
    return tw_give_value(builder, NULL, &run);
}

tw_operand tw_build_atomic(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    bool stores = in[0].kind == TW_OPERAND_NONE;
    int combine = stores ? TW_EXCHANGE : tw_choice_of(builder, in[0], tw_combine_names(), "an atomic operation");
    tw_tile to = tw_tile_of(builder, in[1], "an atomic's destination");
    const tw_buffer *buffer = to.view->buffer;
    if (buffer->space != TW_GLOBAL && buffer->space != TW_SHARED && buffer->space != TW_UB)
        TW_REFUSE(builder, "an atomic needs global or shared memory, and `%s` is a %s buffer\tUse an ordinary update.",
                  buffer->name, tw_space_names[buffer->space]);
    if (buffer->dtype == TW_BOOL || (!stores && combine >= TW_BIT_AND && tw_is_float(buffer->dtype)))
        TW_REFUSE(builder, "there is no atomic %s on %s", stores ? "store" : in[0].text,
                  tw_dtypes[buffer->dtype].long_name);
    bool wants_old = tw_flag_of(builder, in[3], "`return_prev`");
    int64_t lanes = tw_number_of(builder, in[4], 1, 16, "an atomic's lanes");
    bool is_ordered = tw_flag_of(builder, in[5], "an atomic's order"), binds = wants_old || is_ordered || stores;
    if ((is_ordered || stores) && buffer->space != TW_GLOBAL)
        TW_REFUSE(builder,
                  "an atomic that orders or stores needs a tensor, and `%s` is a %s buffer\tWithin a block, "
                  "statements are in order already.",
                  buffer->name, tw_space_names[buffer->space]);
    if (binds && (lanes > 1 || in[1].kind == TW_OPERAND_TILE || in[2].kind == TW_OPERAND_TILE || to.view->indices ||
                  to.view->outside || to.view->base))
        TW_REFUSE(builder, "an atomic that returns, stores or orders needs one element of a plain buffer\tIndex every "
                           "axis, in a T.Parallel loop.");
    if (lanes > 1 || in[2].kind == TW_OPERAND_TILE) {
        tw_tile from = tw_tile_of(builder, in[2], "an atomic's value");
        if (lanes > 1) {
            to = lanes_from(builder, to, lanes);
            from = lanes_from(builder, from, lanes);
        }
        tw_copy_tile(builder, to, from, combine);
        return TW_NOTHING;
    }
    tw_expr *value = tw_scalar_as(builder, in[2], buffer->dtype);
    if (in[1].kind == TW_OPERAND_TILE) {
        tw_fill_tile(builder, to, value, combine);
        return TW_NOTHING;
    }
    tw_stmt *atomic = tw_write(builder, to.view, to.start, value, combine);
    if (!binds) {
        if (atomic && atomic->op == TW_ATOMIC)
            TW_PUSH(ir->context, builder->gpu.atomics, atomic);
        return TW_NOTHING;
    }
    atomic->fold.ordered = is_ordered;
    atomic->vars = TW_NEW(ir->context, tw_var *);
    atomic->vars[atomic->var_count++] = tw_unnamed_var(builder, "old", buffer->dtype);
    return wants_old ? tw_give_scalar(builder, tw_use(ir, atomic->vars[0])) : TW_NOTHING;
}

static bool widen_load(tw_stmt *stmt, void *writes) {
    tw_region *to = &stmt->regions[0];
    const tw_region *from = &stmt->regions[1];
    if (stmt->op != TW_COPY || !to->valid || to->buffer->space != TW_UB || ((int *)writes)[to->buffer->id] != 1 ||
        from->buffer->space != TW_GLOBAL || from->valid)
        return true;
    for (int axis = 0; axis < to->buffer->rank; axis++)
        if (to->valid[axis] && !tw_is_constant(to->start[axis], 0))
            return true;
    to->valid = NULL;
    return true;
}

void tw_widen_sole_loads(tw_ir *ir) {
    int *writes = TW_NEW_ARRAY(ir->context, int, ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (access, accesses)
        writes[access->region.buffer->id] += (access->mode & TW_WRITES) != 0;
    tw_walk(ir->body, widen_load, writes);
}
