#include "schedule/search.h"

#include "analysis/index.h"

typedef struct {
    const tw_ir *source;
    const tw_job *job;
    tw_context *context;
    tw_compilation compilation;
} attempt;

static void run_passes(void *data) {
    attempt *a = data;
    tw_compilation *compilation = &a->compilation;
    *compilation = (tw_compilation){tw_clone_ir(a->context, a->source),
                                    compilation->chip,
                                    compilation->options,
                                    compilation->plan,
                                    .overflowed = TW_GLOBAL,
                                    .most_versions_used = 1};
    compilation->program = TW_NEW(a->context, tw_program);
    compilation->program->chip = compilation->chip;
    for (const tw_pass *pass = a->job->passes; pass->name; pass++) {
        tw_derive_facts(compilation->ir);
        pass->run(compilation);
        if (a->job->observer)
            a->job->observer(pass, compilation->ir, a->job->observer_data);
    }
}

/* Gives up what costs least first. Each step only takes away, so the search ends. */
static bool relax(tw_compilation *compilation) {
    tw_plan *plan = &compilation->plan;
    tw_space space = compilation->overflowed;
    if (space == TW_GLOBAL)
        return false;
    if (compilation->chip->memories[space].limits_occupancy && plan->staged_stores) {
        /* Without a loop over the grid, staging can reuse the bytes of the operands at no cost. */
        *(plan->persistent ? &plan->persistent : &plan->staged_stores) = false;
        return true;
    }
    int versions = compilation->most_versions_used;
    if (versions > 2 || (versions == 2 && !tw_has_tiles_to_spare(compilation, space))) {
        plan->max_versions[space] = versions - 1;
        return true;
    }
    if (compilation->can_spill && !plan->spills)
        return plan->spills = true;
    plan->tile_bytes[space] = compilation->smaller_tiles[space];
    if (plan->tile_bytes[space] || plan->keeps_order)
        return plan->tile_bytes[space] > 0;
    return plan->keeps_order = true;
}

static tw_plan boldest_plan(const tw_chip *chip) {
    tw_plan plan = {.persistent = true, .staged_stores = true};
    for (int space = 0; space < TW_SPACE_COUNT; space++)
        plan.max_versions[space] = chip->memories[space].max_versions;
    return plan;
}

/* When all has been given up, the largest tiles leave UB, and the search starts again. Each round moves smaller ones.
 */
static bool start_again(tw_compilation *compilation) {
    int64_t least = compilation->overflowed == TW_UB ? compilation->smaller_tiles[TW_WORKSPACE] : 0;
    bool spills = compilation->plan.spills;
    compilation->plan = boldest_plan(compilation->chip);
    compilation->plan.spills = spills;
    compilation->plan.tile_bytes[TW_WORKSPACE] = least;
    return least > 0;
}

tw_program *tw_run_job(tw_context *context, const tw_ir *ir, const tw_job *job) {
    attempt a = {ir, job, context, {.chip = job->chip, .options = job->options, .plan = boldest_plan(job->chip)}};
    tw_diagnostic *first_refusal = NULL; /* which speaks of the tiles as the author wrote them */
    while (!tw_try(context, run_passes, &a)) {
        if (relax(&a.compilation))
            continue;
        if (!first_refusal) {
            first_refusal = TW_NEW(context, tw_diagnostic);
            *first_refusal = context->error;
        }
        context->error = *first_refusal;
        if (!start_again(&a.compilation))
            tw_fail_again(context);
    }
    return a.compilation.program;
}
