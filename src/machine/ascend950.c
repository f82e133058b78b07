/* Huawei's Ascend 950PR (architecture 3510). */
#include "machine/chip.h"

#define KIB INT64_C(1024)

static const tw_route routes[] = {
    {TW_GLOBAL, TW_L1, TW_CUBE_MTE2},   {TW_WORKSPACE, TW_L1, TW_CUBE_MTE2},   {TW_L1, TW_L0A, TW_CUBE_MTE1},
    {TW_L1, TW_L0B, TW_CUBE_MTE1},      {TW_L0C, TW_GLOBAL, TW_CUBE_FIX},      {TW_L0C, TW_WORKSPACE, TW_CUBE_FIX},
    {TW_GLOBAL, TW_UB, TW_VECTOR_MTE2}, {TW_WORKSPACE, TW_UB, TW_VECTOR_MTE2}, {TW_UB, TW_UB, TW_VECTOR_V},
    {TW_UB, TW_GLOBAL, TW_VECTOR_MTE3}, {TW_UB, TW_WORKSPACE, TW_VECTOR_MTE3}, {TW_L0C, TW_UB, TW_CUBE_FIX},
    {TW_UB, TW_L1, TW_VECTOR_MTE3},
};

/* The vendor gives no table for this chip, so these are the A2's. */
static const tw_engine unlinked[][2] = {
    {TW_CUBE_S, TW_CUBE_MTE2}, {TW_CUBE_S, TW_CUBE_MTE1},   {TW_CUBE_S, TW_CUBE_M},
    {TW_CUBE_S, TW_CUBE_FIX},  {TW_CUBE_FIX, TW_CUBE_MTE2},
};

const tw_chip tw_chip_950 = {
    .name = "950",
    .family = TW_FAMILY_ASCEND,
    .cores = 32,
    .memories =
        {
            [TW_WORKSPACE] = {"the workspace", KIB *KIB *KIB, 512, 8, .is_mailbox = true},
            /* The vendor's compiler keeps the last 8 KB. */
            [TW_UB] = {"UB", 248 * KIB, 32, 3, .ample_tiles = 32 * KIB, .thread_cache = 32 * KIB},
            [TW_L1] = {"L1", 512 * KIB, 512, 4},
            [TW_L0A] = {"L0A", 64 * KIB, 512, 2},
            [TW_L0B] = {"L0B", 64 * KIB, 512, 2},
            [TW_L0C] = {"L0C", 256 * KIB, 1024, 2},
        },
    .engines =
        {
            [TW_CUBE_S] = {true, TW_CUBE, .is_synchronous = true, .is_ordered = true, .work_per_cycle = 1},
            [TW_CUBE_MTE2] = {true, TW_CUBE, .work_per_cycle = 100, .latency = 420},
            [TW_CUBE_MTE1] = {true, TW_CUBE, .work_per_cycle = 256, .latency = 40},
            [TW_CUBE_M] = {true, TW_CUBE, .latency = 10, .ordered_bytes = 10 * KIB},
            [TW_CUBE_FIX] = {true, TW_CUBE, .work_per_cycle = 128, .latency = 100},
            [TW_VECTOR_S] = {true, TW_VECTOR, .is_synchronous = true, .is_ordered = true, .work_per_cycle = 1},
            [TW_VECTOR_MTE2] = {true, TW_VECTOR, .work_per_cycle = 50, .latency = 420},
            [TW_VECTOR_V] = {true, TW_VECTOR, .is_ordered = true, .work_per_cycle = 64, .latency = 25},
            [TW_VECTOR_MTE3] = {true, TW_VECTOR, .work_per_cycle = 110, .latency = 180},
        },
    .multiply_adds_per_cycle = 4096,
    .architecture = TW_ARCH_3510,
    .has_vector_registers = true,
    .mutexes = 28, /* the other four are the vendor's */
    .full_row_bytes = 256,
    .bypassable_l2 = 128 * KIB * KIB,
    .role_count = 2,
    .roles = {{TW_VECTOR, TW_VECTOR_S}, {TW_CUBE, TW_CUBE_S}},
    .route_count = TW_COUNT(routes),
    .routes = routes,
    /* Ids 6 and 7, and 11 and up between cores, belong to the vendor's framework. */
    /* Each queue holds 32, as on the A2, but a task takes about a quarter of the instructions that it does there. */
    .within_stream = {TW_EVENT_BIT, .ids = 6, .queue_depth = 4 * 32},
    /* No measurement of this latency is published. */
    .between_streams = {TW_EVENT_COUNTER, .ids = 11, .depth = 15, .latency = 500},
    .pair_count = TW_COUNT(unlinked),
    .unlinked_pairs = unlinked,
};
