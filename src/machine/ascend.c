/* Huawei's Ascend A2 (architecture 2201; the A3 has the same core). */
#include "machine/chip.h"

#define KIB INT64_C(1024)

static const tw_route a2_routes[] = {
    {TW_GLOBAL, TW_L1, TW_CUBE_MTE2},   {TW_WORKSPACE, TW_L1, TW_CUBE_MTE2},   {TW_L1, TW_L0A, TW_CUBE_MTE1},
    {TW_L1, TW_L0B, TW_CUBE_MTE1},      {TW_L0C, TW_GLOBAL, TW_CUBE_FIX},      {TW_L0C, TW_WORKSPACE, TW_CUBE_FIX},
    {TW_GLOBAL, TW_UB, TW_VECTOR_MTE2}, {TW_WORKSPACE, TW_UB, TW_VECTOR_MTE2}, {TW_UB, TW_UB, TW_VECTOR_V},
    {TW_UB, TW_GLOBAL, TW_VECTOR_MTE3}, {TW_UB, TW_WORKSPACE, TW_VECTOR_MTE3},
};

static const tw_engine a2_unlinked[][2] = {
    {TW_CUBE_S, TW_CUBE_MTE2}, {TW_CUBE_S, TW_CUBE_MTE1},   {TW_CUBE_S, TW_CUBE_M},
    {TW_CUBE_S, TW_CUBE_FIX},  {TW_CUBE_FIX, TW_CUBE_MTE2},
};

const tw_chip tw_chip_a2 = {
    .name = "a2",
    .family = TW_FAMILY_ASCEND,
    .cores = 24,
    .memories =
        {
            [TW_WORKSPACE] = {"the workspace", KIB *KIB *KIB, 512, 8, .is_mailbox = true},
            [TW_UB] = {"UB", 192 * KIB - 256, 32, 3, .bank_bytes = 256, .ample_tiles = 20 * KIB},
            [TW_L1] = {"L1", 512 * KIB - 256, 512, 4},
            [TW_L0A] = {"L0A", 64 * KIB, 512, 2},
            [TW_L0B] = {"L0B", 64 * KIB, 512, 2},
            [TW_L0C] = {"L0C", 128 * KIB, 1024, 2},
        },
    .engines =
        {
            [TW_CUBE_S] = {true, TW_CUBE, .is_synchronous = true, .is_ordered = true, .work_per_cycle = 1},
            [TW_CUBE_MTE2] = {true, TW_CUBE, .work_per_cycle = 78, .latency = 420},
            [TW_CUBE_MTE1] = {true, TW_CUBE, .work_per_cycle = 192, .latency = 55},
            [TW_CUBE_M] = {true, TW_CUBE, .latency = 10, .ordered_bytes = 10 * KIB},
            [TW_CUBE_FIX] = {true, TW_CUBE, .work_per_cycle = 41, .latency = 220},
            [TW_VECTOR_S] = {true, TW_VECTOR, .is_synchronous = true, .is_ordered = true, .work_per_cycle = 1},
            [TW_VECTOR_MTE2] = {true, TW_VECTOR, .work_per_cycle = 59, .latency = 420},
            [TW_VECTOR_V] = {true, TW_VECTOR, .work_per_cycle = 40, .latency = 25},
            [TW_VECTOR_MTE3] = {true, TW_VECTOR, .work_per_cycle = 109, .latency = 220},
        },
    .multiply_adds_per_cycle = 4096,
    .full_row_bytes = 512,
    .role_count = 2,
    .roles = {{TW_VECTOR, TW_VECTOR_S}, {TW_CUBE, TW_CUBE_S}},
    .route_count = TW_COUNT(a2_routes),
    .routes = a2_routes,
    /* Ids 6 and 7, and 11 and up between cores, belong to the vendor's framework. */
    .within_stream = {TW_EVENT_BIT, .ids = 6, .queue_depth = 32},
    /* No measurement of this latency is published. Planning for a long one costs little if it is short. */
    .between_streams = {TW_EVENT_COUNTER, .ids = 11, .depth = 15, .blocks_stream = true, .latency = 2000},
    .pair_count = TW_COUNT(a2_unlinked),
    .unlinked_pairs = a2_unlinked,
};
