/* Buffers and regions. */
#include "base/integer.h"
#include "base/text.h"
#include "ir/stmt.h"

#include <string.h>

tw_buffer *tw_new_buffer(tw_ir *ir, const char *name, tw_space space, tw_dtype dtype, int rank, const int64_t *shape) {
    if (rank > TW_MAX_RANK)
        tw_fail(ir->context, ir->here, "'%s' needs more than %d axes\tmerge some of them", name, TW_MAX_RANK);
    tw_buffer *buffer = TW_NEW(ir->context, tw_buffer);
    *buffer = (tw_buffer){.id = ir->buffers.count,
                          .name = tw_format(ir->context, "%s", name),
                          .position = ir->here,
                          .dtype = dtype,
                          .space = space,
                          .rank = rank,
                          .versions = 1,
                          .address = -1};
    for (int axis = 0; shape && axis < rank; axis++)
        buffer->shape[axis] = tw_index(ir, shape[axis]);
    TW_PUSH(ir->context, ir->buffers, buffer);
    return buffer;
}

tw_buffer *tw_declare(tw_ir *ir, const char *name, tw_space space, tw_dtype dtype, int rank, const int64_t *shape) {
    tw_buffer *buffer = tw_new_buffer(ir, name, space, dtype, rank, shape);
    tw_insert(&ir->body, tw_alloc(ir, buffer));
    return buffer;
}

tw_buffer *tw_declare_like(tw_ir *ir, const tw_buffer *model, tw_space space, tw_dtype dtype) {
    tw_buffer *buffer = tw_declare(ir, model->name, space, dtype, model->rank, tw_whole(ir, (tw_buffer *)model).extent);
    buffer->position = model->position;
    buffer->wanted_versions = model->wanted_versions;
    return buffer;
}

int64_t tw_element_count(const tw_buffer *buffer) {
    int64_t count = 1;
    for (int axis = 0; axis < buffer->rank; axis++)
        count = tw_saturating_multiply(count, tw_extent(buffer, axis));
    return count;
}

int64_t tw_layout_size(const tw_layout *layout, tw_place place) {
    int64_t size = 1;
    for (const tw_digit *digit = layout->digits; digit < layout->digits + layout->count; digit++)
        if (digit->place == place)
            size = tw_saturating_add(size, tw_saturating_multiply(digit->radix - 1, digit->stride));
    return size;
}

int64_t tw_version_bytes(const tw_buffer *buffer) {
    int64_t count = buffer->layout ? tw_layout_size(buffer->layout, TW_IN_OFFSET) : tw_element_count(buffer);
    if (buffer->layout && buffer->layout->swizzle.bits)
        count = tw_round_up(count, INT64_C(1) << (buffer->layout->swizzle.base + buffer->layout->swizzle.bits));
    int64_t bytes = tw_smaller(tw_saturating_multiply(count, tw_bytes(buffer->dtype)), INT64_C(1) << 48);
    return tw_round_up(bytes, tw_larger(buffer->alignment, tw_bytes(buffer->dtype)));
}

tw_region tw_element(tw_ir *ir, tw_buffer *buffer, tw_expr *const *indices) {
    tw_region region = {.buffer = buffer, .start = TW_NEW_ARRAY(ir->context, tw_expr *, buffer->rank + 1)};
    for (int i = 0; i < tw_index_count(buffer); i++)
        region.start[i] = indices[i];
    return region;
}

tw_region tw_box(tw_ir *ir, tw_buffer *buffer, tw_expr *const *start, const int64_t *extent) {
    tw_region region = tw_element(ir, buffer, start);
    region.extent = TW_NEW_ARRAY(ir->context, int64_t, buffer->rank);
    for (int axis = 0; axis < buffer->rank; axis++)
        region.extent[axis] = extent[axis];
    return region;
}

tw_region tw_whole(tw_ir *ir, tw_buffer *buffer) {
    tw_expr *start[TW_MAX_RANK + 1], *zero = tw_index(ir, 0);
    int64_t extent[TW_MAX_RANK];
    for (int i = 0; i < TW_COUNT(start); i++)
        start[i] = zero;
    for (int axis = 0; axis < buffer->rank; axis++)
        extent[axis] = tw_extent(buffer, axis);
    return tw_box(ir, buffer, start, extent);
}

tw_region tw_clone_region(tw_ir *ir, const tw_region *region) {
    tw_region clone = region->extent ? tw_box(ir, region->buffer, region->start, region->extent)
                                     : tw_element(ir, region->buffer, region->start);
    if (region->valid) {
        clone.valid = TW_NEW_ARRAY(ir->context, tw_expr *, region->buffer->rank);
        memcpy(clone.valid, region->valid, (size_t)region->buffer->rank * sizeof(tw_expr *));
    }
    return clone;
}

bool tw_is_whole(const tw_region *region) {
    for (int axis = 0; axis < region->buffer->rank; axis++)
        if (!tw_is_constant(region->start[axis], 0) || (region->valid && region->valid[axis]) ||
            !tw_is_constant(region->buffer->shape[axis], tw_region_extent(region, axis)))
            return false;
    return true;
}

int64_t tw_region_size(const tw_region *region) {
    int64_t size = 1;
    for (int axis = 0; region->extent && axis < region->buffer->rank; axis++)
        size = tw_saturating_multiply(size, region->extent[axis]);
    return size;
}

int tw_long_axes(const tw_region *region, int axes[TW_MAX_RANK]) {
    int count = 0;
    for (int axis = 0; region->extent && axis < region->buffer->rank; axis++)
        if (region->extent[axis] != 1)
            axes[count++] = axis;
    return count;
}

void tw_matrix_axes(const tw_region *region, int axes[2]) {
    int long_axes[TW_MAX_RANK];
    bool has_two = tw_long_axes(region, long_axes) == 2;
    axes[0] = has_two ? long_axes[0] : region->buffer->rank - 2;
    axes[1] = has_two ? long_axes[1] : region->buffer->rank - 1;
}

tw_gemm_shape tw_shape_of_gemm(const tw_stmt *gemm) {
    const tw_region *c = &gemm->regions[0], *a = &gemm->regions[1];
    int c_axes[2], a_axes[2];
    tw_matrix_axes(c, c_axes);
    tw_matrix_axes(a, a_axes);
    return (tw_gemm_shape){c->extent[c_axes[0]], c->extent[c_axes[1]], a->extent[a_axes[!gemm->gemm.transpose_a]]};
}
