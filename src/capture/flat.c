/* The A2 dialect's vector calls. To the chip, an operand is a start and a count of elements. Here a call is a parallel
 * loop over its destination's own shape, and each operand's element is found from the position in that row-major
 * order; where the shapes agree, that simplifies to the loop's own indices.
 *
 *     T.tile.add(y, x, flat)    ->    parallel i = 8, j = 64 { y[i, j] = x[i, j] + flat[64 * i + j] } */
#include "capture/builder.h"

#include "analysis/access.h"
#include "base/integer.h"

enum { MAX_OPERANDS = 8 };

/* What an operand with fewer elements than the destination pairs with. */
typedef enum { NOTHING, BY_SHAPE, ROWS, COLUMNS } pairing;
static const char *const pairing_names[] = {"nothing", "shape", "rows", "columns", NULL};

tw_expr *tw_tile_size(tw_ir *ir, const tw_tile *tile) {
    tw_expr *size = tw_index(ir, 1);
    for (int axis = 0; axis < tile->view->rank; axis++)
        size = tile->length[axis] ? tw_mul(ir, size, tile->length[axis]) : size;
    return size;
}

static bool is_contiguous(tw_ir *ir, const tw_tile *tile) {
    bool has_begun = false;
    for (int axis = 0; axis < tile->view->rank; axis++) {
        if (has_begun &&
            !tw_prove_equal(ir, tile->length[axis] ? tile->length[axis] : tw_index(ir, 1), tile->view->shape[axis]))
            return false;
        has_begun |= tw_is_long(tile, axis);
    }
    return true;
}

static bool is_below(tw_ir *ir, tw_expr *a, tw_expr *b) { return tw_prove(ir, tw_binary(ir, TW_LT, a, b)); }

static tw_expr *offset_of(tw_ir *ir, const tw_tile *tile) {
    tw_expr *offset = tw_index(ir, 0);
    for (int axis = 0; axis < tile->view->rank; axis++)
        offset = tw_add(ir, tw_mul(ir, offset, tile->view->shape[axis]), tile->start[axis]);
    return offset;
}

/* A slice keeps its buffer's strides. One that has no gaps runs on into the rest of the buffer. */
tw_tile tw_flat_element(tw_builder *builder, tw_tile tile, tw_expr *position) {
    tw_ir *ir = builder->ir;
    if (is_contiguous(ir, &tile) && !is_below(ir, position, tw_tile_size(ir, &tile))) {
        position = tw_add(ir, offset_of(ir, &tile), position);
        tile = tw_whole_tile(builder, tile.view);
    }
    int first = 0;
    while (first < tile.view->rank - 1 && !tw_is_long(&tile, first))
        first++;
    for (int axis = tile.view->rank - 1; axis >= 0; axis--) {
        if (axis == first) {
            tile.start[axis] = tw_add(ir, tile.start[axis], tw_simplify(ir, position));
        } else if (tw_is_long(&tile, axis)) {
            tw_expr *step = tw_binary(ir, TW_FLOOR_MOD, position, tile.length[axis]);
            tile.start[axis] = tw_add(ir, tile.start[axis], tw_simplify(ir, step));
            position = tw_binary(ir, TW_FLOOR_DIV, position, tile.length[axis]);
        }
        tile.length[axis] = NULL;
    }
    tile.is_whole = false;
    return tile;
}

static tw_operand give_element(tw_builder *builder, tw_tile element) {
    return tw_give_value(builder, tw_read(builder, element.view, element.start), &element);
}

tw_operand tw_build_flat(tw_builder *builder, const tw_operand *in) {
    tw_tile tile = tw_tile_of(builder, in[0], "an operand");
    return give_element(builder, tw_flat_element(builder, tile, tw_index_of(builder, in[1], "a position")));
}

tw_operand tw_build_overlaps(tw_builder *builder, const tw_operand *in) {
    const tw_view *a = tw_tile_of(builder, in[0], "a destination").view,
                  *b = tw_tile_of(builder, in[1], "an operand").view;
    return (tw_operand){.kind = TW_OPERAND_BOOL, .integer = a->buffer == b->buffer};
}

tw_operand tw_build_locate(tw_builder *builder, const tw_operand *in) {
    tw_tile tile = tw_tile_of(builder, in[0], "an address"), whole = tw_whole_tile(builder, tile.view);
    tw_operand result[] = {tw_give_value(builder, NULL, &whole),
                           tw_give_scalar(builder, offset_of(builder->ir, &tile)),
                           {.kind = TW_OPERAND_INTEGER, .integer = tile.view->buffer->id},
                           tw_give_text(tw_space_names[tile.view->buffer->space])};
    return tw_give_list(builder, TW_COUNT(result), result);
}

tw_operand tw_build_within(tw_builder *builder, const tw_operand *in) {
    tw_buffer row = {.rank = 1, .shape = {tw_index_of(builder, in[1], "a limit")}};
    tw_expr *index = tw_index_of(builder, in[0], "an index");
    return tw_give_scalar(builder, tw_in_bounds(builder->ir, &row, &index));
}

/* The loop of one call. */
typedef struct {
    tw_tile to;
    int rank;
    tw_expr *extents[TW_MAX_RANK], *indices[TW_MAX_RANK];
    tw_expr *count, *rows, *columns, *position;
} sweep;

static bool has_shape_of(tw_ir *ir, const tw_tile *tile, const sweep *loop) {
    int count = 0;
    for (int axis = 0; axis < tile->view->rank; axis++)
        if (tw_is_long(tile, axis) &&
            (count == loop->rank || !tw_prove_equal(ir, tile->length[axis], loop->extents[count++])))
            return false;
    return count == loop->rank;
}

static tw_tile in_step(tw_builder *builder, tw_tile tile, const sweep *loop) {
    if (!has_shape_of(builder->ir, &tile, loop))
        return tw_flat_element(builder, tile, loop->position);
    for (int axis = 0, next = 0; axis < tile.view->rank; axis++) {
        if (tw_is_long(&tile, axis))
            tile.start[axis] = tw_add(builder->ir, tile.start[axis], loop->indices[next++]);
        tile.length[axis] = NULL;
    }
    tile.is_whole = false;
    return tile;
}

static pairing pairing_of(tw_builder *builder, const tw_tile *tile, const sweep *loop, pairing asked) {
    tw_ir *ir = builder->ir;
    tw_expr *size = tw_tile_size(ir, tile);
    if (asked == ROWS || asked == COLUMNS) {
        if (!is_below(ir, size, asked == ROWS ? loop->rows : loop->columns))
            return asked;
    } else if (!is_below(ir, size, loop->count)) {
        return NOTHING;
    }
    int rank = 0, last = tile->view->rank - 1;
    for (int axis = 0; axis <= last; axis++)
        rank += tile->length[axis] != NULL;
    if (asked == BY_SHAPE && rank == 1 && tw_prove_equal(ir, size, loop->rows))
        return ROWS;
    if (asked == BY_SHAPE && rank > 1 && tile->length[last] && tw_prove_equal(ir, tile->length[last], loop->columns) &&
        tw_prove_equal(ir, size, loop->columns))
        return COLUMNS;
    TW_REFUSE(builder, "%s of `%s` has too few elements for %s of `%s`\t%s",
              tw_show_shape(builder, tile->view->rank, tile->length), tile->view->buffer->name,
              tw_show_shape(builder, loop->to.view->rank, loop->to.length), loop->to.view->buffer->name,
              asked == BY_SHAPE
                  ? "Give as many, or (rows,) for one in each row, or (1, columns) for one in each column."
                  : "Give it more, or use a smaller destination.");
}

static tw_tile paired(tw_builder *builder, tw_tile tile, const sweep *loop, pairing how) {
    tw_ir *ir = builder->ir;
    if (how == NOTHING)
        return in_step(builder, tile, loop);
    if (how == COLUMNS)
        return tw_flat_element(builder, tile, loop->rank ? loop->indices[loop->rank - 1] : loop->position);
    tw_expr *row = tw_simplify(ir, tw_binary(ir, TW_FLOOR_DIV, loop->position, loop->columns));
    /* A row's value may have been spread over a block of its own. */
    tw_expr *pitch = tw_simplify(ir, tw_binary(ir, TW_FLOOR_DIV, tw_tile_size(ir, &tile), loop->rows));
    return tw_flat_element(builder, tile, tw_mul(ir, row, pitch));
}

static sweep sweep_of(tw_builder *builder, tw_tile to, tw_operand count) {
    tw_ir *ir = builder->ir;
    sweep loop = {.to = to, .count = tw_tile_size(ir, &to)};
    for (int axis = 0; axis < to.view->rank; axis++)
        if (tw_is_long(&to, axis))
            loop.extents[loop.rank++] = to.length[axis];
    if (count.kind != TW_OPERAND_NONE) {
        tw_expr *size = loop.count;
        loop.count = tw_hold(builder, tw_index_of(builder, count, "a count"));
        tw_tile whole = tw_whole_tile(builder, to.view);
        if (is_below(ir, tw_tile_size(ir, &whole), loop.count))
            TW_REFUSE(builder, "the count is more than the elements of `%s` %s", to.view->buffer->name,
                      tw_show_shape(builder, to.view->rank, to.view->shape));
        if (is_below(ir, size, loop.count) || (loop.rank < 2 && loop.count->op == TW_INT) || !loop.rank) {
            loop.rank = 1;
            loop.extents[0] = loop.count;
        }
    }
    tw_expr *last = to.view->rank ? to.length[to.view->rank - 1] : NULL;
    loop.columns = last ? last : tw_index(ir, 1);
    if (to.view->rank)
        to.length[to.view->rank - 1] = NULL;
    loop.rows = tw_tile_size(ir, &to);
    return loop;
}

tw_operand tw_build_each(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    sweep loop = sweep_of(builder, tw_tile_of(builder, in[0], "a destination"), in[1]);
    const tw_operand *given = tw_items_of(builder, in[2], 0, MAX_OPERANDS, "the operands");
    pairing last = (pairing)tw_choice_of(builder, in[3], pairing_names, "a pairing"), pairings[MAX_OPERANDS];
    tw_tile tiles[MAX_OPERANDS];
    tw_operand result[MAX_OPERANDS + 3], *elements = result + 3;
    for (int i = 0; i < in[2].count; i++) {
        elements[i] = given[i];
        if (given[i].kind == TW_OPERAND_SCALAR)
            elements[i] = tw_give_scalar(builder, tw_hold(builder, tw_scalar_of(builder, given[i])));
        if (given[i].kind != TW_OPERAND_TILE)
            continue;
        tiles[i] = tw_tile_of(builder, given[i], "an operand");
        pairings[i] = pairing_of(builder, &tiles[i], &loop, i == in[2].count - 1 ? last : NOTHING);
        tiles[i] = tw_clear_of(builder, tiles[i], &loop.to);
        tw_hold_tile(builder, &tiles[i]);
    }
    tw_hold_tile(builder, &loop.to);
    int opened = tw_open_loops(builder, loop.rank, loop.extents, false, loop.indices);
    tw_expr *covered = tw_index(ir, 1);
    loop.position = tw_index(ir, 0);
    for (int i = 0; i < loop.rank; i++) {
        loop.position = tw_add(ir, tw_mul(ir, loop.position, loop.extents[i]), loop.indices[i]);
        covered = tw_mul(ir, covered, loop.extents[i]);
    }
    if (!tw_prove(ir, tw_binary(ir, TW_LE, covered, loop.count))) {
        tw_open_if(builder, tw_binary(ir, TW_LT, loop.position, loop.count));
        opened++;
    }
    result[0] = (tw_operand){.kind = TW_OPERAND_INTEGER, .integer = opened};
    result[1] = tw_give_scalar(builder, loop.position);
    result[2] = give_element(builder, in_step(builder, loop.to, &loop));
    for (int i = 0; i < in[2].count; i++)
        if (given[i].kind == TW_OPERAND_TILE)
            elements[i] = give_element(builder, paired(builder, tiles[i], &loop, pairings[i]));
    return tw_give_list(builder, in[2].count + 3, result);
}

/* ---- Masks. A comparison gives one bit for each element, lowest first. Bits are slow to work on, so a buffer whose
 * first use is as a mask is kept as bools instead, and is packed only where it is read as numbers. ---- */

static tw_view *bits_of(tw_builder *builder, const tw_view *view, tw_buffer *bools) {
    tw_view *bits = TW_NEW(&builder->context, tw_view);
    *bits = *view;
    bits->is_unpacked = true;
    return tw_recut(bits, tw_new_view(builder, bools, 1, bools->shape));
}

tw_operand tw_build_unpack(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_tile mask = tw_tile_of(builder, in[0], "a mask");
    tw_view *view = mask.view;
    if (!view->is_unpacked && !tw_flag_of(builder, in[1], "whether to unpack"))
        return TW_NOTHING;
    if (tw_is_float(view->dtype) || view->dtype == TW_BOOL || !view->allocation)
        TW_REFUSE(builder, "`%s` cannot be a mask\tAllocate it on chip, with an integer type such as uint8.",
                  view->buffer->name);
    tw_tile whole = tw_whole_tile(builder, view);
    int64_t width = 8 * tw_bytes(view->dtype), count = tw_tile_size(ir, &whole)->integer * width;
    tw_buffer *bools =
        view->is_unpacked ? view->buffer : tw_new_buffer(ir, view->buffer->name, TW_UB, TW_BOOL, 1, &count);
    if (!view->is_used) {
        *view = *bits_of(builder, view, bools);
        view->allocation->regions[0] = tw_whole(ir, bools);
        view->is_used = true;
        TW_PUSH(ir->context, builder->npu.masks, view->allocation);
    } else if (!view->is_unpacked) {
        tw_append_stmts(builder, tw_alloc(ir, bools));
        tw_copy_tile(builder, tw_whole_tile(builder, bits_of(builder, view, bools)), whole, -1);
    }
    tw_tile flags = tw_whole_tile(builder, tw_new_view(builder, bools, 1, bools->shape));
    flags.view->is_named = true;
    flags.start[0] = tw_times(ir, offset_of(ir, &mask), width);
    flags.length[0] = tw_times(ir, tw_tile_size(ir, &mask), width);
    flags.is_whole = mask.is_whole;
    return tw_give_value(builder, NULL, &flags);
}

void tw_trim_masks(tw_builder *builder) {
    tw_ir *ir = builder->ir;
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (allocation, builder->npu.masks) {
        tw_buffer *bools = (*allocation)->regions[0].buffer;
        int64_t used = 1;
        TW_EACH (access, accesses)
            if (access->region.buffer == bools)
                used = tw_larger(used, tw_saturating_add(tw_bounds(access->region.start[0]).max,
                                                         access->region.extent ? access->region.extent[0] : 1));
        bools->shape[0] = tw_index(ir, tw_smaller(used, tw_extent(bools, 0)));
        (*allocation)->regions[0] = tw_whole(ir, bools);
    }
}

tw_operand tw_build_pack(tw_builder *builder, const tw_operand *in) {
    tw_view *view = tw_tile_of(builder, in[0], "a mask").view;
    tw_buffer *bools = tw_tile_of(builder, in[1], "a mask's bits").view->buffer;
    if (bools->dtype != TW_BOOL || bools->rank != 1)
        TW_REFUSE(builder, "`%s` is not the bits of a mask", bools->name);
    if (!view->is_unpacked)
        tw_copy_tile(builder, tw_whole_tile(builder, view), tw_whole_tile(builder, bits_of(builder, view, bools)), -1);
    return TW_NOTHING;
}
