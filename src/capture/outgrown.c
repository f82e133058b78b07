/* TileLang sizes a fragment by the loops that fill it, whatever shape was declared, and some of its kernels rely on
 * that:
 *
 *     alloc t: fragment f32[8]; parallel i = 64 { t[i] = x }    =>    alloc t: fragment f32[64]; ...
 *
 * A fragment that any operation takes as a tile keeps its shape. */
#include "capture/builder.h"

static bool note_tiles(tw_stmt *stmt, void *is_tile) {
    for (int r = 0; tw_ops[stmt->op].is_tile_op && r < stmt->region_count; r++)
        ((bool *)is_tile)[stmt->regions[r].buffer->id] = true;
    return true;
}

typedef struct {
    tw_ir *ir;
    const bool *is_tile; /* by buffer id */
} grower;

static void grow(const grower *g, const tw_stmt *loop, const tw_region *element) {
    tw_buffer *tile = element->buffer;
    if (tile->space != TW_FRAGMENT || g->is_tile[tile->id] || tile->layout)
        return;
    for (int axis = 0; axis < tile->rank; axis++)
        for (int i = 0; i < loop->var_count; i++)
            if (tw_is_var(element->start[axis], loop->vars[i]) && loop->args[i]->op == TW_INT &&
                loop->args[i]->integer > tw_extent(tile, axis))
                tile->shape[axis] = tw_index(g->ir, loop->args[i]->integer);
}

static bool grow_in_loop(tw_stmt *loop, void *g) {
    TW_EACH_STMT (stmt, loop->op == TW_PARALLEL ? loop->body : NULL)
        if (stmt->op == TW_STORE)
            grow(g, loop, &stmt->regions[0]);
    return true;
}

void tw_grow_fragments(tw_ir *kernel) {
    bool *is_tile = TW_NEW_ARRAY(kernel->context, bool, kernel->buffers.count);
    tw_walk(kernel->body, note_tiles, is_tile);
    tw_walk(kernel->body, grow_in_loop, &(grower){kernel, is_tile});
}
