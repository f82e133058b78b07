/* See passes.h. Narrow types are combined in 32 bits, in a tile of their own. */
#include "ascend/simd/passes.h"
#include "ascend/tiles.h"
#include "base/text.h"
#include "lower/passes.h"

static tw_stmt *open_reduction(tw_ir *ir, tw_stmt *fold, void *unused) {
    (void)unused;
    if (fold->op != TW_REDUCE)
        return fold;
    const tw_region *to = &fold->regions[0], *from = &fold->regions[1];
    tw_dtype own = to->buffer->dtype, dtype = tw_bytes(own) >= 4 ? own : tw_is_float(own) ? TW_F32 : TW_I32;
    int axes[TW_MAX_RANK], rank = tw_long_axes(from, axes), kept = 0;
    int64_t extents[TW_MAX_RANK] = {1}, shape[TW_MAX_RANK] = {1};
    for (int i = 0; i < rank; i++)
        extents[i] = from->extent[axes[i]];
    tw_stmt *loop = tw_parallel(ir, rank ? rank : 1, extents);
    loop->parallel.is_implied = true;
    tw_learn(ir, loop);
    tw_expr *steps[TW_MAX_RANK], *kept_steps[TW_MAX_RANK], *indices[TW_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        steps[i] = tw_use(ir, loop->vars[i]);
        if (axes[i] != fold->fold.axis) {
            shape[kept] = extents[i];
            kept_steps[kept++] = steps[i];
        }
    }
    tw_block block = {0};
    tw_region sums = *to;
    bool is_direct = dtype == own && to->buffer->space == TW_UB && to->buffer != from->buffer && tw_is_inside(ir, to);
    if (!is_direct)
        sums = tw_whole(ir, tw_emit_tile(ir, &block, tw_format(ir->context, "%s_partial", to->buffer->name), dtype,
                                         kept ? kept : 1, shape));
    if (!fold->fold.keep)
        tw_emit(&block, tw_fill(ir, sums, tw_cast(ir, dtype, tw_identity(ir, fold->fold.combine, own))));
    else if (!is_direct)
        tw_emit(&block, tw_copy(ir, sums, *to));
    tw_expr *exists = tw_region_element(ir, from, steps, indices);
    tw_expr *value = tw_select(ir, exists, tw_load(ir, from->buffer, indices), tw_constant(ir, from->buffer->dtype, 0));
    tw_region_element(ir, &sums, kept_steps, indices);
    loop->body = tw_store(ir, sums.buffer, indices, tw_is_float(own) ? value : tw_cast(ir, own, value));
    loop->body->op = TW_ATOMIC;
    loop->body->fold.combine = fold->fold.combine;
    tw_emit(&block, loop);
    if (!is_direct)
        tw_emit(&block, tw_copy(ir, *to, sums));
    return block.first;
}

void tw_open_reductions(tw_compilation *compilation) {
    if (compilation->chip->has_vector_registers)
        tw_expand(compilation->ir, &compilation->ir->body, open_reduction, NULL);
}
