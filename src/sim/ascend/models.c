/* The chips. docs/validation.md says where each figure comes from. Those that were fitted name the row that they were
 * fitted on.
 */
#include "sim/ascend/npu.h"

static const tw_model a2 = {
    .chip = "a2",
    .api = TW_API_A2,
    .vectors_per_cube = 2,
    /* The compiler keeps out of the few bytes that are reserved at the end, but the vendor's own kernels use them. */
    .kilobytes = {[TW_UB] = 192, [TW_L1] = 512, [TW_L0A] = 64, [TW_L0B] = 64, [TW_L0C] = 128},
    .flag_ids = 6,
    .needs_sync_address = true,
    .waits_stop_core = true,
    .self_ordering_fractals = 10,

    .queue_depths =
        {[PIPE_V] = 64, [PIPE_M] = 32, [PIPE_MTE1] = 32, [PIPE_MTE2] = 64, [PIPE_MTE3] = 64, [PIPE_FIX] = 64},
    .cycles_per_us = 1850,
    .launch = 900,     /* add-1 */
    .block_start = 80, /* add-5 */
    .cross_core = 500,
    .issue = 2, /* add-1 */
    .iteration = 4,
    .scalar_access = 10, /* add-0 */
    .scalar_miss = 420,
    .routes =
        {
            [TW_GM_TO_UB] = {59, .least = 21, .latency = 420},  /* copy-1, add-1 */
            [TW_UB_TO_GM] = {109, .least = 21, .latency = 220}, /* add-1 */
            [TW_GM_TO_L1] = {82, .least = 21, .latency = 420},  /* mm */
            [TW_L0C_TO_GM] = {41, .least = 21, .latency = 220},
            [TW_TO_L0A] = {256, .overhead = 22}, /* mm */
            [TW_TO_L0B] = {128, .overhead = 22},
            [TW_WITHIN_UB] = {256, .least = 1, .latency = 24},
        },
    .line_bytes = 512,
    .l2_bytes = INT64_C(192) << 20,
    .l2_bytes_per_cycle = 2750,
    .hbm_bytes_per_cycle = 780, /* copy-3, copy-5, nz-2, add-5 */
    .write_back_weight = 1.7,   /* add-3 */
    .multiply_overhead = 10,    /* mm */
    .multiply_latency = 40,
    .unit_handover = 40,
    .k_per_cycle = {[TW_F16] = 16, [TW_BF16] = 16, [TW_F32] = 4, [TW_I8] = 32},
    .hf32_k_per_cycle = 8,
    .vector_start = 10,
    .vector_drain = 14,
    .slow_lanes_per_cycle = 32,
    .gather_lanes_per_cycle = 5,
    .reduce_cycles = 7,
    .bank_groups = 16,
    .bank_span = INT64_C(64) << 10,
};

static const tw_model a950 = {
    .chip = "950",
    .api = TW_API_950,
    .vectors_per_cube = 2,
    .kilobytes = {[TW_UB] = 248,
                  [TW_L1] = 512,
                  [TW_L0A] = 64,
                  [TW_L0B] = 64,
                  [TW_L0C] = 256,
                  [TW_BIAS_TABLE] = 4,
                  [TW_FIXPIPE_BUFFER] = 4,
                  [TW_SCALES_A] = 4,
                  [TW_SCALES_B] = 4},
    .first_control = UINT64_C(1) << TW_OVERRIDES_CASTS,
    .flag_ids = 8,
    .has_all_flags = true,
    .writes_back_at_exit = true,
    .vector_is_ordered = true,
    .a_is_in_columns = true,

    .queue_depths =
        {[PIPE_V] = 64, [PIPE_M] = 32, [PIPE_MTE1] = 32, [PIPE_MTE2] = 64, [PIPE_MTE3] = 64, [PIPE_FIX] = 64},
    .cycles_per_us = 1650,
    .launch = 1650,
    .block_start = 10,
    .cross_core = 500,
    .issue = 2,
    .iteration = 4,
    .scalar_access = 8.7, /* add-0 */
    .scalar_miss = 420,
    .routes =
        {
            [TW_GM_TO_UB] = {50, .least = 39, .latency = 475}, /* copy-1, add-1 */
            [TW_UB_TO_GM] = {57.5, .least = 10, .latency = 180},
            [TW_GM_TO_L1] = {100, .least = 64, .latency = 475},
            [TW_L0C_TO_GM] = {128, .overhead = 2, .latency = 200},
            [TW_TO_L0A] = {256, .overhead = 3, .latency = 5},
            [TW_TO_L0B] = {256, .overhead = 3, .latency = 5},
            [TW_TO_L0B_BY_SQUARES] = {128, .overhead = 3, .latency = 5},
            [TW_WITHIN_UB] = {256, .least = 1, .latency = 24},
            [TW_BETWEEN_UB_AND_L1] = {128, .least = 1, .latency = 43},
            [TW_L0C_TO_LOCAL] = {128, .overhead = 2, .latency = 58},
            [TW_TO_TABLE] = {32, .overhead = 1, .latency = 28},
        },
    .line_bytes = 128,
    .l2_bytes = INT64_C(128) << 20,
    .l2_bytes_per_cycle = 3090,
    .hbm_bytes_per_cycle = 980, /* copy-3, copy-5, nz-2 */
    .write_back_weight = 1.7,   /* add-3 */
    .multiply_overhead = 9,     /* mm */
    .multiply_latency = 8,
    .unit_handover = 40,
    .k_per_cycle = {[TW_F16] = 16,
                    [TW_BF16] = 16,
                    [TW_F32] = 1,
                    [TW_I8] = 32,
                    [TW_F8E4M3] = 32,
                    [TW_F8E5M2] = 32,
                    [TW_SIM_F4E2M1] = 64,
                    [TW_SIM_F4E1M2] = 64},
    .hf32_k_per_cycle = 8,
    .vector_start = 23,
    .vector_drain = 12,
    .slow_lanes_per_cycle = 16,
    .gather_lanes_per_cycle = 16,
    .bank_groups = 8,
    .register_latencies = {[TW_COST_LOAD] = 9,
                           [TW_COST_UNALIGNED_LOAD] = 18,
                           [TW_COST_GATHER] = 18,
                           [TW_COST_STORE] = 9,
                           [TW_COST_UNALIGNED_STORE] = 18,
                           [TW_COST_SCATTER] = 18,
                           [TW_COST_MOVE] = 6,
                           [TW_COST_ADD] = 7,
                           [TW_COST_MULTIPLY] = 8,
                           [TW_COST_INTEGER] = 7,
                           [TW_COST_SLOW] = 16,
                           [TW_COST_EXTREME] = 16,
                           [TW_COST_SUM] = 22,
                           [TW_COST_SQUEEZE] = 16},
    .register_slots = {[TW_COST_LOAD] = 1,
                       [TW_COST_UNALIGNED_LOAD] = 2,
                       [TW_COST_STORE] = 1,
                       [TW_COST_UNALIGNED_STORE] = 16,
                       [TW_COST_MOVE] = 1,
                       [TW_COST_ADD] = 1,
                       [TW_COST_MULTIPLY] = 1,
                       [TW_COST_INTEGER] = 2,
                       [TW_COST_EXTREME] = 1,
                       [TW_COST_SUM] = 1,
                       [TW_COST_SQUEEZE] = 5},
    .simt = {.start = 60,
             .latency = 490,
             .line = 2.8, /* simt-2048, simt-1024 */
             .barrier = 1,
             .exchange = 1,
             .slow_math = 2,
             .iteration = 1,
             .kilobytes = 216},
};

const tw_model *tw_model_of(tw_context *context, const tw_chip *chip) {
    static const tw_model *const models[] = {&a2, &a950};
    for (int i = 0; i < TW_COUNT(models); i++)
        if (!strcmp(models[i]->chip, chip->name))
            return models[i];
    tw_fail(context, (tw_position){0}, "the simulator has no model of the chip %s", chip->name);
}
