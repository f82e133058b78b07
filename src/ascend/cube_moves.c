#include "ascend/cube_moves.h"

#include "base/integer.h"

/* The box that an element walks in a loop of two axes. `first` is the loop's axis that its rows follow. */
static bool find_box(tw_ir *ir, const tw_stmt *loop, tw_buffer *buffer, tw_expr *const *indices, tw_region *box,
                     int *first) {
    *box = tw_box(ir, buffer, indices, (int64_t[TW_MAX_RANK]){1, 1, 1, 1, 1, 1, 1, 1});
    int followed[2], count = 0;
    for (int axis = 0; axis < buffer->rank; axis++)
        for (int i = 0; i < loop->var_count; i++) {
            int64_t factor;
            if (!tw_linear_in(ir, indices[axis], loop->vars[i], &factor) || (factor && (factor != 1 || count == 2)))
                return false;
            if (!factor)
                continue;
            if (box->extent[axis] > 1)
                return false;
            followed[count++] = i;
            box->extent[axis] = loop->args[i]->integer;
            box->start[axis] = tw_simplify(ir, tw_sub(ir, indices[axis], tw_use(ir, loop->vars[i])));
        }
    if (count < 2 || followed[0] == followed[1])
        return false;
    *first = followed[0];
    return true;
}

static tw_expr *without_cast(tw_expr *expr) { return expr->op == TW_CAST ? expr->args[0] : expr; }

bool tw_as_move(tw_ir *ir, const tw_stmt *stmt, tw_move *move) {
    *move = (tw_move){stmt->regions[0], stmt->regions[1]};
    const tw_stmt *effect = stmt->body;
    if (stmt->op != TW_PARALLEL || stmt->var_count != 2 || !effect || effect->next || effect->var_count ||
        (effect->op != TW_STORE && effect->op != TW_ATOMIC))
        return stmt->op == TW_COPY;
    tw_dtype dtype = effect->regions[0].buffer->dtype;
    tw_expr *value = without_cast(effect->args[0]);
    move->rectifies = value->op == TW_MAX && tw_is_zero(value->args[1]);
    if (move->rectifies)
        value = value->dtype == dtype ? without_cast(value->args[0]) : value->args[0];
    int to_first, from_first;
    if (value->op != TW_LOAD ||
        !find_box(ir, stmt, effect->regions[0].buffer, effect->regions[0].start, &move->to, &to_first) ||
        !find_box(ir, stmt, value->buffer, value->args, &move->from, &from_first))
        return false;
    move->transposes = to_first != from_first;
    move->atomic = effect->op == TW_ATOMIC ? effect : NULL;
    return true;
}

tw_dtype tw_operand_dtype(tw_ir *ir, const tw_stmt *gemm, int side) {
    tw_dtype a = gemm->regions[1].buffer->dtype, b = gemm->regions[2].buffer->dtype;
    if (tw_is_scaled(gemm))
        return gemm->regions[side].buffer->dtype;
    if (tw_is_float(a) && tw_is_float(b))
        return a == b || tw_bytes(a) + tw_bytes(b) == 2 ? gemm->regions[side].buffer->dtype : TW_F32;
    if (a != TW_I8 || b != TW_I8)
        tw_fail(ir->context, gemm->position,
                "the Cube cannot multiply matrices of %s and %s\tUse float16, bfloat16, float32 or int8.",
                tw_dtypes[a].long_name, tw_dtypes[b].long_name);
    return TW_I8;
}

bool tw_converts_on_the_way_out(tw_dtype sums, tw_dtype to) {
    return to == sums || (sums == TW_F32 && (to == TW_F16 || to == TW_BF16));
}

bool tw_is_plain_matrix(tw_ir *ir, const tw_region *region, const tw_region *other) {
    int axes[2], other_axes[2];
    if (region->buffer->space != TW_GLOBAL || region->buffer->rank < 2 || other->buffer->rank < 2)
        return false;
    tw_matrix_axes(region, axes);
    tw_matrix_axes(other, other_axes);
    return region->extent[axes[0]] == other->extent[other_axes[0]] &&
           region->extent[axes[1]] == other->extent[other_axes[1]] && tw_is_contiguous(ir, region, axes[1]) &&
           tw_enters_on_a_block(ir, region, axes[1]);
}

bool tw_can_store_sums(tw_ir *ir, const tw_region *to, const tw_region *sums) {
    if (!tw_converts_on_the_way_out(sums->buffer->dtype, to->buffer->dtype) || !tw_is_plain_matrix(ir, to, sums))
        return false;
    int axes[2];
    tw_matrix_axes(to, axes);
    tw_expr *column = to->start[axes[1]];
    return tw_divisor(column) % TW_FRACTAL_ROWS == 0 || tw_prove(ir, tw_binary(ir, TW_LE, tw_index(ir, 0), column));
}

bool tw_is_on_squares(const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    int64_t square = tw_square(buffer->dtype);
    if (buffer->rank < 2 || !region->extent)
        return false;
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_expr *start = region->start[axis];
        int64_t extent = region->extent[axis];
        bool ends_well = extent % square == 0 || tw_is_constant(start, tw_extent(buffer, axis) - extent);
        if (axis < buffer->rank - 2 ? extent > 1 : tw_divisor(start) % square || !ends_well)
            return false;
    }
    return true;
}

void tw_pad_region(tw_ir *ir, tw_region *region, bool with_zeros) {
    int axes[2];
    tw_matrix_axes(region, axes);
    *region = tw_clone_region(ir, region);
    for (int i = 0; i < 2; i++) {
        int64_t extent = region->extent[axes[i]];
        region->extent[axes[i]] = tw_round_up(extent, tw_square(region->buffer->dtype));
        if (with_zeros && region->extent[axes[i]] > extent)
            tw_limit_region(ir, region, axes[i], tw_index(ir, extent));
    }
}

tw_stmt *tw_cube_copy(tw_ir *ir, const tw_chip *chip, tw_region to, tw_region from) {
    if (to.buffer->space == TW_L1) {
        tw_pad_region(ir, &to, false);
        tw_pad_region(ir, &from, true);
    }
    return tw_on(tw_route_engine(chip, from.buffer->space, to.buffer->space), tw_copy(ir, to, from));
}
