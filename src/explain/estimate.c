/* The profile of one block, from the scheduler's costs: how long each engine is busy if all overlap perfectly. */
#include "analysis/access.h"
#include "base/integer.h"
#include "explain/explain.h"
#include "schedule/cost.h"

#include <math.h>

enum { GUESSED_TRIPS = 16, MOST_KNOWN_TRIPS = 1 << 20 };

double tw_likely_trips(tw_ir *ir, const tw_stmt *stmt) {
    if (!tw_is_loop(stmt) || (stmt->op == TW_FOR && stmt->loop.independent))
        return 1;
    tw_interval trips = stmt->op == TW_FOR ? tw_bounds(tw_trip_count(ir, stmt)) : (tw_interval){0, TW_INFINITE};
    return trips.max > MOST_KNOWN_TRIPS ? GUESSED_TRIPS : (double)(tw_larger(trips.min, 0) + trips.max) / 2;
}

static void add_work(tw_explanation *e, tw_stmt *block, double runs) {
    TW_EACH_STMT (stmt, block) {
        if (stmt->engine == TW_CONTROL) {
            add_work(e, stmt->body, runs * tw_likely_trips(e->ir, stmt) / (stmt->otherwise ? 2 : 1));
            add_work(e, stmt->otherwise, runs / 2);
            continue;
        }
        double cycles = runs * (double)tw_estimate_cost(e->ir, e->chip, stmt).duration;
        e->profile.busy.of[stmt->engine] += cycles;
        tw_charge_line(e, stmt->position, (int)stmt->engine, cycles);
    }
}

/* A block's share of a tensor, as L2 serves the rest; infinite if that is not known. */
static double share_of(const tw_explanation *e, const tw_buffer *tensor) {
    double bytes = e->blocks ? tw_bytes(tensor->dtype) / (double)e->blocks : INFINITY;
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes =
            tensor->shape[axis]->op == TW_INT ? bytes * (double)tw_larger(tensor->shape[axis]->integer, 1) : INFINITY;
    return bytes;
}

typedef struct {
    double read, written;
} traffic;

static void add_traffic(tw_explanation *e, tw_stmt *block, double runs, traffic *by_buffer) {
    TW_EACH_STMT (stmt, block) {
        tw_accesses accesses = tw_own_accesses(e->ir, stmt);
        TW_EACH (access, accesses) {
            const tw_buffer *tensor = access->region.buffer;
            if (tensor->space != TW_GLOBAL)
                continue;
            double *sum = access->mode & TW_WRITES ? &by_buffer[tensor->id].written : &by_buffer[tensor->id].read;
            double wanted = runs * (double)tw_region_size(&access->region) * tw_bytes(tensor->dtype);
            double bytes = fmin(wanted, share_of(e, tensor) - *sum);
            *sum += bytes;
            e->profile.busy.of[TW_DEVICE_MEMORY] += bytes / e->chip->memory_bytes_per_cycle;
            tw_charge_line(e, stmt->position, TW_DEVICE_MEMORY, bytes / e->chip->memory_bytes_per_cycle);
        }
        double inner = runs * tw_likely_trips(e->ir, stmt) / (stmt->otherwise ? 2 : 1);
        for (int axis = 0; stmt->op == TW_PARALLEL && axis < stmt->arg_count; axis++)
            inner *= (double)stmt->args[axis]->integer;
        add_traffic(e, stmt->body, inner, by_buffer);
        add_traffic(e, stmt->otherwise, runs / 2, by_buffer);
    }
}

/* Blocks that multiply share their operands, and by how much is known only if the sizes are. */
static bool has_known_traffic(const tw_explanation *e) {
    bool is_known = true;
    TW_EACH (parameter, e->ir->parameters)
        is_known &= !parameter->buffer || isfinite(share_of(e, parameter->buffer));
    return is_known || !tw_contains(e->ir->body, TW_GEMM);
}

void tw_estimate_profile(tw_explanation *e) {
    tw_profile *profile = &e->profile;
    add_work(e, e->ir->body, 1);
    if (e->chip->memory_bytes_per_cycle && has_known_traffic(e))
        add_traffic(e, e->ir->body, 1, TW_NEW_ARRAY(e->context, traffic, e->ir->buffers.count));
    profile->critical = profile->busy;
    for (int resource = 0; resource < TW_RESOURCE_COUNT; resource++)
        profile->span = fmax(profile->span, profile->busy.of[resource]);
}
