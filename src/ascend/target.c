#include "ascend/target.h"

#include "ascend/passes.h"
#include "ascend/simd/passes.h"
#include "ascend/simt/passes.h"
#include "lower/passes.h"
#include "schedule/passes.h"

const tw_pass *tw_ascend_passes(void) {
    static const tw_pass passes[] = {
        {"admit", tw_admit},
        {"check", tw_check_for_ascend},
        {"normalise", tw_normalise},
        {"split-values", tw_split_values},
        {"pass-over-nans", tw_pass_over_nans},
        {"adopt-streams", tw_adopt_streams},
        {"take-leftover-flags", tw_take_leftover_flags},
        {"serialise-atomics", tw_serialise_atomics},
        {"form-thread-functions", tw_form_thread_functions},
        {"forward-operands", tw_forward_operands},
        {"fold-slots", tw_fold_slots},
        {"widen-loads", tw_widen_loads},
        {"order-grid", tw_loop_over_grid},
        {"place-accumulators", tw_place_accumulators},
        {"fold-clears", tw_fold_clears},
        {"route-cube-data", tw_route_cube_data},
        {"fuse-rows", tw_fuse_rows},
        {"delay-updates", tw_delay_updates},
        {"cut-results", tw_cut_results},
        {"cut-products", tw_cut_products},
        {"use-unit-flags", tw_use_unit_flags},
        {"split-vector-work", tw_split_vector_work},
        {"shorten-routes", tw_shorten_routes},
        {"cut-vector-work", tw_cut_vector_work},
        {"open-reductions", tw_open_reductions},
        {"expand-folds", tw_expand_folds},
        {"compose-functions", tw_compose_functions},
        {"claim-vector-work", tw_claim_vector_work},
        {"lower-vector-work", tw_lower_vector_work},
        {"fuse-vector-loops", tw_fuse_vector_loops},
        {"form-functions", tw_form_functions},
        {"assign-scalars", tw_assign_ascend_scalars},
        {"steer-versions", tw_steer_versions},
        {"pipeline-loops", tw_pipeline_loops},
        {"plan-memory", tw_plan_memory},
        {"insert-sync", tw_insert_sync},
        {"split-streams", tw_split_streams},
        {"select-registers", tw_select_registers},
        {"order-threads-in-ub", tw_order_threads_in_ub},
        {"order-threads-in-global-memory", tw_order_threads_in_global_memory},
        {"select-threads", tw_select_threads},
        {"select-calls", tw_select_ascend_calls},
        {"widen-floats", tw_widen_floats},
        {"flatten", tw_flatten},
        {"remove-dead-code", tw_remove_dead_code},
        {"emit", tw_emit_ascend},
        {NULL, NULL},
    };
    return passes;
}
