/* Buffers, views of them, and indexing. A reshaped buffer, or a tensor that the user has given a layout, is a view
 * whose indices are rewritten here, so the IR has no aliases. */
#include "capture/builder.h"

#include "base/integer.h"
#include "ir/text.h"

#include <inttypes.h>

tw_tile tw_whole_tile(tw_builder *builder, tw_view *view) {
    tw_tile tile = {.view = view, .is_whole = true};
    for (int axis = 0; axis < view->rank; axis++) {
        tile.start[axis] = tw_index(builder->ir, 0);
        tile.length[axis] = view->shape[axis];
    }
    return tile;
}

tw_view *tw_new_view(tw_builder *builder, tw_buffer *buffer, int rank, tw_expr *const *shape) {
    tw_view *view = TW_NEW(&builder->context, tw_view);
    *view = (tw_view){.buffer = buffer, .dtype = buffer->dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        view->shape[axis] = shape[axis];
    return view;
}

void tw_hold_tile(tw_builder *builder, tw_tile *tile) {
    for (int axis = 0; axis < tile->view->rank; axis++)
        tile->start[axis] = tw_hold(builder, tile->start[axis]);
}

static tw_view *new_buffer(tw_builder *builder, const char *name, tw_space space, tw_dtype dtype, int rank,
                           tw_expr *const *shape) {
    tw_buffer *buffer = tw_new_buffer(builder->ir, name, space, dtype, rank, NULL);
    for (int axis = 0; axis < rank; axis++)
        buffer->shape[axis] = shape[axis];
    return tw_new_view(builder, buffer, rank, shape);
}

static int shape_of(tw_builder *builder, tw_operand operand, tw_expr **shape) {
    const tw_operand *items = tw_items_of(builder, operand, 0, TW_MAX_RANK, "a shape");
    for (int axis = 0; axis < operand.count; axis++) {
        shape[axis] = tw_index_of(builder, items[axis], "an extent");
        if (shape[axis]->op == TW_INT && shape[axis]->integer < 0)
            TW_REFUSE(builder, "axis %d has the negative extent %" PRId64, axis, shape[axis]->integer);
    }
    return operand.count;
}

const char *tw_show_shape(tw_builder *builder, int rank, tw_expr *const *lengths) {
    tw_text text = {.context = &builder->context};
    for (int axis = 0; axis < rank; axis++)
        tw_appendf(&text, "%s%s", axis ? ", " : "", lengths[axis] ? tw_print_expr(builder->ir, lengths[axis]) : "1");
    return tw_format(&builder->context, "(%s)", tw_string(&text));
}

/* Returns the number of elements. Products that may be large are taken in 64 bits. */
static tw_expr *row_major_strides(tw_ir *ir, int rank, tw_expr *const *shape, tw_expr **strides) {
    tw_expr *size = tw_index(ir, 1);
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = size;
        if (size->op == TW_INT && shape[axis]->op == TW_INT)
            size = tw_index(ir, tw_saturating_multiply(size->integer, shape[axis]->integer));
        else
            size = tw_is_constant(size, 1) ? shape[axis] : tw_mul(ir, tw_cast(ir, TW_I64, shape[axis]), size);
    }
    return size;
}

tw_operand tw_build_tensor(tw_builder *builder, const tw_operand *in) {
    const char *name = in[0].kind == TW_OPERAND_NONE
                           ? "output"
                           : tw_format(&builder->context, "%s", tw_text_of(builder, in[0], "a name"));
    if (builder->scope->parent)
        TW_REFUSE(builder, "a tensor cannot be declared inside a kernel\tDeclare it before `with T.Kernel(...)`.");
    tw_expr *shape[TW_MAX_RANK];
    int rank = shape_of(builder, in[2], shape);
    tw_view *view = new_buffer(builder, name, TW_GLOBAL, tw_dtype_of(builder, in[1]), rank, shape);
    for (int axis = 0; axis < rank; axis++)
        builder->is_wide |= shape[axis]->op == TW_INT && shape[axis]->integer > INT32_MAX;
    view->is_named = in[0].kind != TW_OPERAND_NONE;
    row_major_strides(builder->ir, rank, shape, view->buffer->strides);
    if (in[3].kind != TW_OPERAND_NONE) {
        const tw_operand *strides = tw_items_of(builder, in[3], rank, rank, "the strides");
        for (int axis = 0; axis < rank; axis++)
            view->buffer->strides[axis] = tw_index_of(builder, strides[axis], "a stride");
    }
    TW_PUSH(&builder->context, builder->views, view);
    tw_tile tile = tw_whole_tile(builder, view);
    return tw_give_value(builder, NULL, &tile);
}

/* It is a view of all memory, whose indices say that it starts on a 16-byte boundary. */
tw_operand tw_build_pointee(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_dtype dtype = tw_dtype_of(builder, in[1]);
    tw_expr *shape[TW_MAX_RANK], *strides[TW_MAX_RANK], *address = tw_scalar_of(builder, in[0]);
    if (tw_bytes(address->dtype) != 8 || tw_is_float(address->dtype))
        TW_REFUSE(builder, "an address is an int64, not a %s\tRead it from a T.Tensor(shape, T.ptr).",
                  tw_dtypes[address->dtype].long_name);
    int rank = shape_of(builder, in[2], shape);
    row_major_strides(ir, rank, shape, strides);
    for (int axis = 0; axis < rank && in[3].kind != TW_OPERAND_NONE; axis++)
        strides[axis] = tw_index_of(builder, tw_items_of(builder, in[3], rank, rank, "the strides")[axis], "a stride");
    tw_buffer **memory = &builder->memories[dtype];
    if (!*memory) {
        *memory = tw_new_buffer(ir, "memory", TW_GLOBAL, dtype, 1, (int64_t[]){TW_ADDRESS_SPACE / tw_bytes(dtype)});
        (*memory)->strides[0] = tw_index(ir, 1);
        (*memory)->is_everywhere = true;
    }
    address = tw_hold(builder, tw_cast(ir, TW_I64, address));
    tw_stmt *check = tw_new_stmt(ir, TW_ASSERT, 0, 1, 0);
    check->args[0] = tw_equals(ir, tw_modulo(ir, address, 16), 0);
    check->check.is_implied = true;
    check->text = "a tensor that a pointer gives must be aligned to 16 bytes";
    tw_append_stmts(builder, check);
    tw_view *view = tw_new_view(builder, *memory, rank, shape);
    view->is_named = true;
    view->indices = TW_NEW_ARRAY(ir->context, tw_expr *, TW_MAX_RANK);
    view->indices[0] =
        tw_times(ir, tw_plus(ir, tw_over(ir, address, 16), -TW_FIRST_ADDRESS / 16), 16 / tw_bytes(dtype));
    for (int axis = 0; axis < rank; axis++) {
        view->shape[axis] = tw_hold(builder, shape[axis]);
        view->coordinates[axis] = tw_new_var(ir, "coordinate", TW_I32);
        tw_expr *step = tw_cast(ir, TW_I64, tw_use(ir, view->coordinates[axis]));
        view->indices[0] = tw_add(ir, view->indices[0], tw_mul(ir, step, tw_hold(builder, strides[axis])));
    }
    tw_tile tile = tw_whole_tile(builder, view);
    return tw_give_value(builder, NULL, &tile);
}

tw_tile tw_temporary(tw_builder *builder, const char *name, tw_space space, tw_dtype dtype, int rank,
                     tw_expr *const *shape) {
    int64_t size = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis]->op != TW_INT)
            TW_REFUSE(builder,
                      "an on-chip tile needs a shape known at compile time, not %s\tUse a fixed tile size, or T.const "
                      "in place of T.dynamic.",
                      tw_show_shape(builder, rank, shape));
        size = tw_saturating_multiply(size, shape[axis]->integer);
    }
    if (size == 0 || size > INT32_MAX)
        TW_REFUSE(builder, "a tile of shape %s is %s", tw_show_shape(builder, rank, shape),
                  size ? "too large for any chip" : "empty");
    tw_view *view = new_buffer(builder, name, space, dtype, rank, shape);
    view->allocation = tw_alloc(builder->ir, view->buffer);
    tw_append_stmts(builder, view->allocation);
    return tw_whole_tile(builder, view);
}

tw_operand tw_build_allocate(tw_builder *builder, const tw_operand *in) {
    tw_space space = (tw_space)tw_choice_of(builder, in[0], tw_space_names, "a memory");
    if (space == TW_GLOBAL || space == TW_WORKSPACE || (space >= TW_UB && !builder->dialect))
        TW_REFUSE(builder, "this kernel cannot allocate %s memory\tAn Ascend chip's memories need `is_npu=True`.",
                  tw_space_names[space]);
    if (space != TW_LOCAL && tw_parallel_scope(builder))
        TW_REFUSE(builder,
                  "a %s tile belongs to the whole block, so it cannot be allocated inside T.Parallel\tAllocate it "
                  "before the loop, or use T.alloc_local.",
                  tw_space_names[space]);
    tw_expr *shape[TW_MAX_RANK];
    int rank = shape_of(builder, in[2], shape);
    tw_tile tile = tw_temporary(builder, "tile", space, tw_dtype_of(builder, in[1]), rank, shape);
    return tw_give_value(builder, NULL, &tile);
}

/* The buffer's own indices for an element of a view. */
static void locate(tw_ir *ir, const tw_view *view, tw_expr *const *indices, tw_expr **located) {
    tw_substitution substitution = {view->rank, view->coordinates, indices};
    for (int axis = 0; axis < view->buffer->rank; axis++)
        located[axis] = view->indices
                            ? tw_simplify(ir, tw_rewrite(ir, view->indices[axis], tw_substitution_rule, &substitution))
                            : indices[axis];
}

void tw_map_view(tw_builder *builder, tw_view *view, const tw_view *base, tw_expr *offset) {
    tw_ir *ir = builder->ir;
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = base->rank - 1; axis >= 0; axis--) {
        indices[axis] = axis ? tw_binary(ir, TW_FLOOR_MOD, offset, base->shape[axis]) : offset;
        offset = tw_binary(ir, TW_FLOOR_DIV, offset, base->shape[axis]);
    }
    tw_expr **located = TW_NEW_ARRAY(ir->context, tw_expr *, TW_MAX_RANK);
    locate(ir, base, indices, located);
    view->indices = located;
}

static tw_view *reshaped(tw_builder *builder, tw_view *base, int rank, tw_expr **shape, tw_dtype dtype) {
    tw_ir *ir = builder->ir;
    tw_expr *strides[TW_MAX_RANK], *offset = tw_index(ir, 0);
    row_major_strides(ir, rank, shape, strides);
    tw_view *view = tw_new_view(builder, base->buffer, rank, shape);
    view->dtype = dtype;
    view->is_named = base->is_used = true;
    for (int axis = 0; axis < rank; axis++) {
        view->coordinates[axis] = tw_new_var(ir, "coordinate", TW_I32);
        offset = tw_add(ir, offset, tw_mul(ir, tw_use(ir, view->coordinates[axis]), strides[axis]));
    }
    if (base->base || tw_bytes(dtype) != tw_bytes(base->dtype))
        tw_recut(view, base);
    else
        tw_map_view(builder, view, base, offset);
    return view;
}

void tw_replace_by_view(tw_builder *builder, tw_view *replaced, tw_view *base) {
    *replaced = *reshaped(builder, base, replaced->rank, replaced->shape, replaced->dtype);
}

tw_operand tw_build_view(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_view *base = tw_view_of(builder, in[0], "what is reshaped");
    tw_expr *shape[TW_MAX_RANK], *strides[TW_MAX_RANK];
    int rank = shape_of(builder, in[1], shape);
    tw_expr *old_size = row_major_strides(ir, base->rank, base->shape, strides);
    tw_expr *size = row_major_strides(ir, rank, shape, strides);
    tw_view *replaced = in[4].kind == TW_OPERAND_NONE ? NULL : tw_view_of(builder, in[4], "what becomes a view");
    tw_dtype dtype = in[2].kind == TW_OPERAND_NONE ? base->dtype : tw_dtype_of(builder, in[2]);
    if ((dtype == TW_BOOL) != (base->dtype == TW_BOOL))
        TW_REFUSE(builder, "a view cannot turn bools into numbers, or back\tConvert each element.");
    tw_expr *room = tw_times(ir, tw_cast(ir, TW_I64, old_size), tw_bytes(base->dtype)),
            *bytes = tw_times(ir, tw_cast(ir, TW_I64, size), tw_bytes(dtype));
    bool fits = tw_prove_equal(ir, room, bytes) || (tw_flag_of(builder, in[3], "whether it may be smaller") &&
                                                    tw_prove(ir, tw_binary(ir, TW_LE, bytes, room)));
    if (tw_is_constant(old_size, 0) || !fits)
        TW_REFUSE(builder, "`%s` is %s of %s, and cannot be seen as %s of %s\tKeep the number of bytes.",
                  base->buffer->name, tw_show_shape(builder, base->rank, base->shape), tw_dtypes[base->dtype].long_name,
                  tw_show_shape(builder, rank, shape), tw_dtypes[dtype].long_name);
    tw_view *view = reshaped(builder, base, rank, shape, dtype);
    if (replaced == base)
        TW_REFUSE(builder, "`%s` cannot become a view of itself", base->buffer->name);
    if (replaced)
        *replaced = *view;
    tw_tile tile = tw_whole_tile(builder, view);
    return tw_give_value(builder, NULL, &tile);
}

/* Outside a mapped tensor's own shape, the mapped indices might name some other element. */
static tw_expr *guard_of(tw_ir *ir, const tw_view *view, tw_expr *const *indices) {
    if (!(view->indices || view->outside || view->base) || view->buffer->space != TW_GLOBAL)
        return tw_bool(ir, true);
    tw_buffer seen = {.space = TW_GLOBAL, .rank = view->rank};
    for (int axis = 0; axis < view->rank; axis++)
        seen.shape[axis] = view->shape[axis];
    return tw_in_bounds(ir, &seen, indices);
}

tw_expr *tw_read(tw_builder *builder, tw_view *view, tw_expr *const *indices) {
    tw_ir *ir = builder->ir;
    tw_expr *located[TW_MAX_RANK];
    view->is_used = true;
    if (view->base)
        return tw_select(ir, guard_of(ir, view, indices), tw_read_recut(builder, view, indices),
                         tw_constant(ir, view->dtype, 0));
    locate(ir, view, indices, located);
    return tw_select(ir, guard_of(ir, view, indices), tw_bitcast(ir, view->dtype, tw_load(ir, view->buffer, located)),
                     view->outside ? view->outside : tw_constant(ir, view->dtype, 0));
}

tw_stmt *tw_write(tw_builder *builder, tw_view *view, tw_expr *const *indices, tw_expr *value, int combine) {
    tw_ir *ir = builder->ir;
    tw_expr *located[TW_MAX_RANK], *guard = guard_of(ir, view, indices);
    view->is_used = true;
    if (combine >= 0 && (view->base || view->dtype != view->buffer->dtype))
        TW_REFUSE(builder, "an atomic needs `%s` in its own type", view->buffer->name);
    if (view->base) {
        bool is_guarded = !tw_is_constant(guard, 1);
        if (is_guarded)
            tw_open_if(builder, guard);
        tw_write_recut(builder, view, indices, tw_cast(ir, view->dtype, value));
        tw_close(builder, is_guarded);
        return NULL;
    }
    locate(ir, view, indices, located);
    tw_stmt *write =
        tw_store(ir, view->buffer, located, tw_bitcast(ir, view->buffer->dtype, tw_cast(ir, view->dtype, value)));
    if (combine >= 0) {
        write->op = TW_ATOMIC;
        write->fold.combine = combine;
    }
    tw_append_stmts(builder, tw_when(ir, guard, write));
    return write;
}

tw_operand tw_build_outside(tw_builder *builder, const tw_operand *in) {
    tw_view *view = tw_view_of(builder, in[0], "what is given a safe value");
    tw_expr *value = tw_scalar_as(builder, in[1], view->dtype);
    if (view->buffer->space != TW_GLOBAL || (value->op != TW_INT && value->op != TW_FLOAT))
        TW_REFUSE(builder, "a safe value is a constant, for a tensor in global memory");
    view->outside = value;
    return TW_NOTHING;
}

tw_operand tw_build_shape(tw_builder *builder, const tw_operand *in) {
    tw_tile tile = tw_tile_of(builder, in[0], "what has a shape");
    int rank = 0;
    for (int axis = 0; axis < tile.view->rank; axis++)
        if (tile.length[axis])
            tile.length[rank++] = tile.length[axis];
    return tw_give_scalars(builder, rank, tile.length);
}

tw_operand tw_build_strides(tw_builder *builder, const tw_operand *in) {
    const tw_view *view = tw_view_of(builder, in[0], "what has strides");
    tw_expr *strides[TW_MAX_RANK];
    row_major_strides(builder->ir, view->rank, view->shape, strides);
    bool has_own = view->buffer->space == TW_GLOBAL && !view->indices;
    return tw_give_scalars(builder, view->rank, has_own ? view->buffer->strides : strides);
}

/* An index counts from the end only if it is provably negative. */
static tw_expr *position_of(tw_builder *builder, tw_operand operand, tw_expr *length) {
    tw_expr *index = tw_index_of(builder, operand, "an index");
    return tw_bounds(index).max < 0 ? tw_add(builder->ir, length, index) : index;
}

static void narrow(tw_builder *builder, tw_tile *tile, int axis, tw_operand by) {
    tw_ir *ir = builder->ir;
    const tw_buffer *buffer = tile->view->buffer;
    tw_expr *whole = tile->length[axis], *start, *length = NULL;
    if (by.kind == TW_OPERAND_SLICE && by.count == 3) {
        const tw_operand *ends = by.items;
        if (ends[2].kind != TW_OPERAND_NONE && !(ends[2].kind == TW_OPERAND_INTEGER && ends[2].integer == 1))
            TW_REFUSE(builder, "a slice cannot have a step\tIndex the elements in a T.Parallel loop.");
        start = ends[0].kind == TW_OPERAND_NONE ? tw_index(ir, 0) : position_of(builder, ends[0], whole);
        tw_expr *stop = ends[1].kind == TW_OPERAND_NONE ? whole : position_of(builder, ends[1], whole);
        length = tw_simplify(ir, tw_sub(ir, stop, start));
        if (length->op == TW_INT && length->integer <= 0)
            TW_REFUSE(builder, "the slice on axis %d of `%s` is empty", axis, buffer->name);
    } else {
        start = position_of(builder, by, whole);
    }
    tile->start[axis] = tw_add(ir, tile->start[axis], start);
    tile->length[axis] = length;
}

tw_operand tw_build_index(tw_builder *builder, const tw_operand *in) {
    tw_tile tile = tw_tile_of(builder, in[0], "what is indexed");
    const tw_operand *indices = tw_items_of(builder, in[1], 0, INT32_MAX, "the indices");
    int rank = 0;
    bool is_element = true;
    tile.is_whole = false;
    for (int axis = 0; axis < tile.view->rank; axis++) {
        if (tile.length[axis] && rank++ < in[1].count)
            narrow(builder, &tile, axis, indices[rank - 1]);
        is_element &= !tile.length[axis];
    }
    if (in[1].count > rank)
        TW_REFUSE(builder, "`%s` has %d %s, but is given %d indices", tile.view->buffer->name, rank,
                  rank == 1 ? "axis" : "axes", in[1].count);
    return tw_give_value(builder, is_element ? tw_read(builder, tile.view, tile.start) : NULL, &tile);
}

tw_operand tw_build_store(tw_builder *builder, const tw_operand *in) {
    tw_tile to = tw_tile_of(builder, in[0], "what is assigned to");
    if (in[0].kind == TW_OPERAND_TILE && in[1].kind == TW_OPERAND_TILE) {
        tw_copy_tile(builder, to, tw_tile_of(builder, in[1], "what is assigned"), -1);
        return TW_NOTHING;
    }
    if (in[0].kind == TW_OPERAND_TILE)
        TW_REFUSE(builder, "one number is assigned to a slice of `%s`\tIndex every axis, or use T.fill.",
                  to.view->buffer->name);
    if (to.view->is_reducer && tw_store_to_reducer(builder, &to, tw_scalar_of(builder, in[1])))
        return TW_NOTHING;
    tw_expr *value = tw_scalar_as(builder, in[1], to.view->dtype);
    if (value->op != TW_LOAD || !tw_same(value, tw_read(builder, to.view, to.start)))
        tw_write(builder, to.view, to.start, value, -1);
    return TW_NOTHING;
}
