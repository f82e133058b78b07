#include "schedule/cost.h"

#include "analysis/access.h"
#include "base/integer.h"
#include "ir/advice.h"

/* Estimates are capped, so that sums of them cannot overflow. */
#define MOST_CYCLES (INT64_C(1) << 40)
enum { GUESSED_TRIPS = 8, MOST_TRIPS = 1024, INSTRUCTIONS_PER_TASK = 5, BESIDE_PRODUCTS = 32 };

static int64_t capped_product(int64_t a, int64_t b) { return tw_smaller(tw_saturating_multiply(a, b), MOST_CYCLES); }

static int64_t trips_of(tw_ir *ir, const tw_stmt *stmt) {
    int64_t trips = 1;
    for (int i = 0; stmt->op == TW_PARALLEL && i < stmt->arg_count; i++)
        trips = capped_product(trips, stmt->args[i]->integer);
    if (tw_is_loop(stmt))
        trips = stmt->op == TW_FOR ? tw_bounds(tw_trip_count(ir, stmt)).max : TW_INFINITE;
    return tw_is_loop(stmt) && trips > MOST_TRIPS ? GUESSED_TRIPS : trips;
}

static int64_t operations_for(const tw_expr *value) {
    return value->op == TW_BITCAST     ? operations_for(value->args[0])
           : value->op == TW_PRIMITIVE ? 1
                                       : tw_larger(value->depth, 1);
}

static int64_t operations_in(tw_ir *ir, const tw_stmt *stmt) {
    int64_t count = stmt->op == TW_STORE || stmt->op == TW_LET ? operations_for(stmt->args[0]) : 0;
    TW_EACH_STMT (inner, stmt->body)
        count += operations_in(ir, inner);
    for (int r = 0; r < stmt->region_count; r++)
        count = tw_larger(count, tw_region_size(&stmt->regions[r]));
    return capped_product(count, trips_of(ir, stmt));
}

static int64_t cycles_of_task(tw_ir *ir, const tw_chip *chip, const tw_stmt *task) {
    if (task->op == TW_FUNCTION)
        return tw_larger(task->function.cycles, 1);
    if (task->op == TW_GEMM) {
        tw_gemm_shape shape = tw_shape_of_gemm(task);
        return 1 + capped_product(capped_product(shape.m, shape.n), shape.k) / chip->multiply_adds_per_cycle;
    }
    int64_t work = operations_in(ir, task) * (task->op == TW_COPY ? tw_bytes(task->regions[0].buffer->dtype) : 1);
    return 1 + work / tw_larger(chip->engines[task->engine].work_per_cycle, 1);
}

tw_task_cost tw_estimate_cost(tw_ir *ir, const tw_chip *chip, tw_stmt *stmt) {
    tw_task_cost cost = {0};
    if (stmt->engine != TW_CONTROL) {
        cost.duration = cost.busy[stmt->engine] = cycles_of_task(ir, chip, stmt);
        cost.latency = chip->engines[stmt->engine].latency;
        cost.instructions = INSTRUCTIONS_PER_TASK;
        return cost;
    }
    /* Inside a loop the engines overlap, and only one pass of latency shows. */
    int64_t trips = trips_of(ir, stmt);
    TW_EACH_STMT (inner, stmt->body) {
        tw_task_cost part = tw_estimate_cost(ir, chip, inner);
        cost.latency += part.latency;
        cost.instructions = tw_smaller(cost.instructions + capped_product(part.instructions, trips), MOST_CYCLES);
        for (int e = 0; e < TW_ENGINE_COUNT; e++) {
            cost.busy[e] = tw_smaller(cost.busy[e] + capped_product(part.busy[e], trips), MOST_CYCLES);
            cost.duration = tw_larger(cost.duration, cost.busy[e]);
        }
    }
    return cost;
}

static void show_costs_in(tw_ir *ir, const tw_chip *chip, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        tw_advice advice = tw_advice_at(ir, stmt->position);
        if (stmt->engine == TW_CONTROL) {
            show_costs_in(ir, chip, stmt->body);
            show_costs_in(ir, chip, stmt->otherwise);
        } else if (advice.function || !(advice.latency || advice.interval)) {
            tw_task_cost cost = tw_estimate_cost(ir, chip, stmt);
            advice.interval = (int)tw_smaller(cost.duration, INT32_MAX);
            advice.latency = (int)tw_smaller(cost.duration + cost.latency, INT32_MAX);
            tw_advise(ir, &stmt->position, advice);
        }
    }
}

void tw_show_costs(tw_ir *ir, const tw_chip *chip) { show_costs_in(ir, chip, ir->body); }

int64_t tw_registers_with_products(tw_ir *ir, const tw_stmt *loop) {
    int64_t bytes = 0;
    bool *is_counted = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(ir, loop->body);
    TW_EACH (access, accesses) {
        const tw_buffer *tile = access->region.buffer;
        if (access->stmt->op != TW_GEMM || tile->space != TW_FRAGMENT || !tile->layout || is_counted[tile->id])
            continue;
        bytes += tw_layout_size(tile->layout, TW_IN_OFFSET) * tw_bytes(tile->dtype);
        is_counted[tile->id] = true;
    }
    return bytes / 4 + BESIDE_PRODUCTS;
}
