#include "explain/explain.h"

#include "analysis/index.h"
#include "base/integer.h"
#include "schedule/passes.h"

#include <string.h>

bool tw_is_same_line(tw_position a, tw_position b) {
    return a.line == b.line && (a.file && b.file ? strcmp(a.file, b.file) == 0 : a.file == b.file);
}

void tw_charge_line(tw_explanation *e, tw_position position, int resource, double cycles) {
    if (!position.file)
        return;
    TW_EACH (line, e->profile.lines)
        if (tw_is_same_line(line->position, position)) {
            line->cycles.of[resource] += cycles;
            return;
        }
    tw_line_cost first = {position};
    first.cycles.of[resource] = cycles;
    TW_PUSH(e->context, e->profile.lines, first);
}

typedef struct {
    tw_explanation *e;
    const tw_pass *first;
} watcher;

static void watch(const tw_pass *pass, tw_ir *ir, void *data) {
    const watcher *w = data;
    w->e->plans += pass == w->first;
    if (pass[1].run == tw_plan_memory)
        w->e->ir = tw_clone_ir(w->e->context, ir);
}

static int64_t blocks_of(const tw_ir *ir) {
    int64_t blocks = 1;
    for (int axis = 0; axis < 3; axis++)
        if (ir->grid[axis].extent)
            blocks = tw_saturating_multiply(blocks,
                                            ir->grid[axis].extent->op == TW_INT ? ir->grid[axis].extent->integer : 0);
    return blocks;
}

const char *tw_explain(tw_context *context, const tw_ir *ir, tw_job job, const tw_sim_timeline *timeline) {
    tw_explanation e = {context, job.chip, ir, .blocks = blocks_of(ir), .timeline = timeline};
    job.observer = watch;
    job.observer_data = &(watcher){&e, job.passes};
    e.program = tw_run_job(context, ir, &job);
    tw_derive_facts(e.ir);
    if (timeline && timeline->count) {
        e.event_positions = tw_timeline_positions(context, timeline);
        tw_read_timeline(&e);
    } else {
        e.timeline = NULL;
        tw_estimate_profile(&e);
    }
    tw_judge(&e);
    return tw_write_explanation(&e);
}
