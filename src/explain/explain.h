/* Explains a kernel to its author. The kernel is compiled once more under observation, so an ordinary compilation pays
 * nothing. Where its time goes is read from a simulated launch if there is one, and else estimated from the chip's
 * rates. The verdict is drawn from that profile alone, and the whole is written as JSON: docs/explain.md has its keys.
 */
#ifndef TW_EXPLAIN_EXPLAIN_H
#define TW_EXPLAIN_EXPLAIN_H

#include "base/text.h"
#include "schedule/search.h"
#include "sim/timeline.h"

/* `timeline` is NULL, or of a launch of this very program. */
const char *tw_explain(tw_context *context, const tw_ir *ir, tw_job job, const tw_sim_timeline *timeline);

/* ---- Within this folder ---- */

/* What can take time: an engine, or one of these. */
enum { TW_DEVICE_MEMORY = TW_ENGINE_COUNT, TW_SIGNALS, TW_OTHER_CAUSES, TW_RESOURCE_COUNT };

typedef struct {
    double of[TW_RESOURCE_COUNT];
} tw_cycles;

typedef struct {
    tw_position position;
    tw_cycles cycles;
} tw_line_cost;

typedef struct {
    double span;        /* of the simulation; or the estimate of the busiest resource */
    tw_cycles busy;     /* of a Vector engine, on the first core */
    tw_cycles critical; /* along the chain of work and waits that ends last; without a simulation, the same as `busy` */
    tw_cycles cube_waits, vector_waits; /* simulated: the part of that during which the unit stood idle */
    TW_LIST(tw_line_cost) lines;
} tw_profile;

/* A sentence. Text between backquotes is code. */
typedef struct {
    tw_position position; /* that it speaks of, if any */
    const char *text;
} tw_remark;

typedef TW_LIST(tw_remark) tw_remarks;

typedef struct {
    tw_context *context;
    const tw_chip *chip;
    const tw_ir *given;
    tw_ir *ir; /* as it was once pipelined: tasks have engines, and buffers have layouts and versions */
    const tw_program *program;
    int plans;      /* that the search tried, as memory ran short */
    int64_t blocks; /* in the grid; 0 if that depends on the arguments */
    const tw_sim_timeline *timeline;
    const tw_position *event_positions;
    tw_profile profile;
    tw_remarks findings, advice, conversions;
} tw_explanation;

/* Each fills in the profile. */
void tw_estimate_profile(tw_explanation *e);
void tw_read_timeline(tw_explanation *e);
void tw_charge_line(tw_explanation *e, tw_position position, int resource, double cycles);
/* How many times a loop's body runs in one block: the middle of its bounds, or a guess. 1 for any other statement. */
double tw_likely_trips(tw_ir *ir, const tw_stmt *stmt);
bool tw_is_same_line(tw_position a, tw_position b);

/* Fills in the findings, the advice and the conversions. */
void tw_judge(tw_explanation *e);
/* As a column's heading. */
const char *tw_resource_name(int resource);

const char *tw_write_explanation(const tw_explanation *e);

#endif
