#include "cuda/target.h"

#include "cuda/passes.h"
#include "lower/passes.h"
#include "schedule/passes.h"

static void choose_layouts(tw_compilation *compilation) { tw_choose_layouts(compilation, tw_list_product_splits); }
static void assign_scalars(tw_compilation *compilation) { tw_assign_scalars(compilation, TW_THREADS); }

const tw_pass *tw_cuda_passes(void) {
    static const tw_pass passes[] = {
        {"admit", tw_admit},
        {"normalise", tw_normalise},
        {"settle-scalars", tw_settle_scalars},
        {"split-values", tw_split_values},
        {"choose-products", tw_choose_products},
        {"fold-clears", tw_fold_clears},
        {"choose-copies", tw_choose_copies},
        {"order-grid", tw_choose_grid},
        {"expand-tile-ops", tw_expand_tile_ops},
        {"stage-rows", tw_stage_rows},
        {"choose-layouts", choose_layouts},
        {"choose-swizzles", tw_choose_swizzles},
        {"check-ownership", tw_check_ownership},
        {"assign-scalars", assign_scalars},
        {"pipeline-loops", tw_pipeline_loops},
        {"plan-memory", tw_plan_memory},
        {"insert-sync", tw_insert_sync},
        {"split-streams", tw_split_streams},
        {"take-turns", tw_take_turns},
        {"peel-steps", tw_peel_steps},
        {"drop-idle-awaits", tw_drop_idle_awaits},
        {"skip-idle-masks", tw_skip_idle_masks},
        {"lower-to-threads", tw_lower_to_threads},
        {"pair-halves", tw_pair_halves},
        {"widen-floats", tw_widen_floats},
        {"flatten", tw_flatten},
        {"remove-dead-code", tw_remove_dead_code},
        {"emit", tw_emit_cuda},
        {NULL, NULL},
    };
    return passes;
}
