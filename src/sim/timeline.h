/* What the group of cores that finished last did during a timed launch. Times are in cycles. */
#ifndef TW_SIM_TIMELINE_H
#define TW_SIM_TIMELINE_H

#include "machine/program.h"

/* A track is an engine of one core: the number of the Vector core times TW_ENGINE_COUNT, plus the engine. */
enum { TW_TRACK_COUNT = TW_VECTOR_CORES * TW_ENGINE_COUNT, TW_ANOTHER_GROUP = TW_TRACK_COUNT };

/* An instruction at work, or a wait that held its track back until `end` for a signal that was sent at `start`. */
typedef struct {
    const char *name; /* static; NULL for a wait */
    double start, end;
    uint32_t site;
    int16_t track, sender;
} tw_sim_event;

typedef struct {
    const struct tw_sim_kernel *kernel;
    double cycles_per_us, time_us;
    int64_t blocks, resident_blocks;
    double balance;   /* the mean of the cores' times, over the longest */
    bool is_complete; /* else there were too many events to keep */
    int count;
    tw_sim_event events[]; /* in order of time on each track */
} tw_sim_timeline;

/* The program that ran. */
const tw_program *tw_timeline_program(const tw_sim_timeline *timeline);
/* For each event, the user's position. */
tw_position *tw_timeline_positions(tw_context *context, const tw_sim_timeline *timeline);

#endif
