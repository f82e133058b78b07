/* NVIDIA's chips. Rates are per multiprocessor, rounded from the vendor's data sheets. */
#include "machine/chip.h"

enum { KIB = 1024, MOST_VERSIONS = 8 };

/* clang-format off */
#define MEMORIES(shared_bytes) {                                                                                       \
    [TW_SHARED] = {"shared memory", shared_bytes, 16, MOST_VERSIONS, .limits_occupancy = true}, \
    [TW_WORKSPACE] = {"the workspace", INT64_C(64) * KIB * KIB, 256, 1}}
#define COMMON_ENGINES                                                                                                 \
    [TW_THREADS] = {true, TW_MAIN, TW_BY_SIGNAL, .is_synchronous = true, .work_per_cycle = 64, .latency = 20},         \
    [TW_ASYNC_COPY] = {true, TW_MAIN, TW_BY_GROUP, .work_per_cycle = 32, .latency = 1000}
/* clang-format on */

static const tw_route ampere_routes[] = {{TW_GLOBAL, TW_SHARED, TW_ASYNC_COPY}};
static const tw_route hopper_routes[] = {{TW_GLOBAL, TW_SHARED, TW_BULK_LOAD}, {TW_SHARED, TW_GLOBAL, TW_BULK_STORE}};

#define AMPERE(chip_name, multiprocessors, shared_bytes, bandwidth)                                                    \
    {                                                                                                                  \
        .name = (chip_name), .family = TW_FAMILY_CUDA, .cores = (multiprocessors), .memories = MEMORIES(shared_bytes), \
        .engines = {COMMON_ENGINES}, .multiply_adds_per_cycle = 1024, .schedulers = 4, .scheduler_registers = 512,     \
        .role_count = 1, .roles = {{TW_MAIN, TW_THREADS, .is_simt = true}}, .route_count = TW_COUNT(ampere_routes),    \
        .routes = ampere_routes, .memory_bytes_per_cycle = (bandwidth),                                                \
    }

const tw_chip tw_chip_sm80 = AMPERE("sm_80", 108, INT64_C(163) * KIB, 13);
const tw_chip tw_chip_sm86 = AMPERE("sm_86", 84, INT64_C(99) * KIB, 5);

const tw_chip tw_chip_sm90 = {
    .name = "sm_90",
    .family = TW_FAMILY_CUDA,
    .cores = 132,
    .memories = MEMORIES(INT64_C(227) * KIB),
    .engines =
        {
            COMMON_ENGINES,
            [TW_TENSOR] = {true, TW_MAIN, TW_BY_GROUP, .needs_fence = true, .latency = 100},
            [TW_BULK_LOAD] = {true, TW_PRODUCER, TW_BY_TRANSFER, .needs_fence = true, .work_per_cycle = 64,
                              .latency = 1000},
            [TW_BULK_STORE] = {true, TW_MAIN, TW_BY_GROUP, .needs_fence = true, .work_per_cycle = 32, .latency = 500},
        },
    .multiply_adds_per_cycle = 2048,
    .memory_bytes_per_cycle = 14,
    .schedulers = 4,
    .scheduler_registers = 512,
    .role_count = 2,
    .roles = {{TW_MAIN, TW_THREADS, .is_simt = true}, {TW_PRODUCER, TW_BULK_LOAD}},
    .route_count = TW_COUNT(hopper_routes),
    .routes = hopper_routes,
    .between_streams = {TW_EVENT_PHASE, .ids = 128, .blocks_stream = true, .bytes = 8},
};
