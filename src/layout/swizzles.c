/* See passes.h. */
#include "layout/graph.h"

void tw_choose_swizzles(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_graph graph = tw_build_graph(compilation);
    double(*cycles)[TW_MOST_SHARED_LAYOUTS] = tw_allocate(ir->context, (size_t)ir->buffers.count, sizeof *cycles);
    TW_EACH (node, graph.nodes)
        TW_EACH (touch, node->traffic) {
            const tw_buffer *tile = touch->subscripts.buffer;
            tw_iteration_space space = {node->stmt->layout, node->rank, node->extents, graph.threads,
                                        compilation->chip};
            for (int i = 0; tw_is_tile_memory(tile) && !tile->layout && i < tw_tilings_of(&graph, tile)->count; i++)
                cycles[tile->id][i] +=
                    node->runs * touch->repeats *
                    tw_access_cost(&space, &touch->subscripts, tw_tilings_of(&graph, tile)->items[i], touch->mode);
        }
    TW_EACH (each, ir->buffers) {
        tw_buffer *tile = *each;
        if (!tw_is_tile_memory(tile) || tile->layout)
            continue;
        const tw_shared_layouts *tilings = tw_tilings_of(&graph, tile);
        int best = 0;
        for (int i = 1; i < tilings->count; i++)
            best = cycles[tile->id][i] < cycles[tile->id][best] ? i : best;
        tile->layout = tilings->items[best];
    }
}
