/* The profile of a simulated launch. To learn why a track was not ready sooner, walk back in time from it: through its
 * own work; over a wait to the track that signalled; and where it had nothing to do, to whatever held up the core's
 * scalar unit, which issues its instructions. Every cycle of the walk is charged to the engine that it passes. */
#include "explain/explain.h"

#include <math.h>

#define INSTANT 1e-6

typedef TW_LIST(const tw_sim_event *) event_list;

typedef struct {
    event_list work[TW_TRACK_COUNT], waits[TW_TRACK_COUNT];
} tracks;

/* The last that had begun before `time`; a wait counts from its end. */
static const tw_sim_event *last_before(event_list list, double time) {
    int low = 0;
    for (int high = list.count; low < high;) {
        const tw_sim_event *middle = list.items[(low + high) / 2];
        if (middle->name ? middle->start < time - INSTANT : middle->end < time + INSTANT)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    }
    return low ? list.items[low - 1] : NULL;
}

/* When the track last worked or ended a wait, up to `time`. */
static double last_active(const tracks *t, int track, double time) {
    const tw_sim_event *work = last_before(t->work[track], time), *wait = last_before(t->waits[track], time);
    return fmin(time, fmax(work ? work->end : 0, wait ? wait->end : 0));
}

/* How far the track is from having just finished something. */
static double distance_from(const tracks *t, int track, double time) {
    const tw_sim_event *work = last_before(t->work[track], time), *wait = last_before(t->waits[track], time);
    return fmin(work ? fmin(fabs(work->end - time), time - work->start) : INFINITY, wait ? time - wait->end : INFINITY);
}

static bool is_one_core(const tw_chip *chip, int a, int b) {
    return a / TW_ENGINE_COUNT == b / TW_ENGINE_COUNT &&
           chip->engines[a % TW_ENGINE_COUNT].role == chip->engines[b % TW_ENGINE_COUNT].role;
}

/* The track that an idle one was held up by: its scalar unit, another of its core, or else the last to be active. */
static int holder_of(const tw_chip *chip, const tracks *t, int idle, double time) {
    int best = idle;
    double best_score = -INFINITY;
    for (int track = 0; track < TW_TRACK_COUNT; track++) {
        if (!t->work[track].count && !t->waits[track].count)
            continue;
        double score = last_active(t, track, time) - time;
        if (score > -INSTANT && is_one_core(chip, track, idle))
            score =
                chip->engines[track % TW_ENGINE_COUNT].is_synchronous ? 3 : 1 + 1 / (1 + distance_from(t, track, time));
        if (score > best_score) {
            best = track;
            best_score = score;
        }
    }
    return best;
}

static void blame(const tw_chip *chip, const tracks *t, int track, double from, double time, tw_cycles *charged) {
    while (time > from + INSTANT) {
        const tw_sim_event *work = last_before(t->work[track], time), *wait = last_before(t->waits[track], time);
        int resource = TW_OTHER_CAUSES;
        double earlier;
        if (work && work->end > time - INSTANT) {
            resource = track % TW_ENGINE_COUNT;
            earlier = work->start;
        } else if (wait && wait->end > time - INSTANT) {
            resource = TW_SIGNALS;
            /* The work of another group is not on record, so the whole wait counts as the signal's. */
            earlier = wait->sender == TW_ANOTHER_GROUP ? last_active(t, track, time - 1) : fmin(wait->start, time - 1);
            track = wait->sender == TW_ANOTHER_GROUP ? track : wait->sender;
        } else {
            track = holder_of(chip, t, track, time);
            earlier = last_active(t, track, time);
        }
        charged->of[resource] += time - fmax(earlier, from);
        time = earlier;
    }
}

static void blame_gaps(const tw_explanation *e, const tracks *t, int track, int last, tw_cycles *charged) {
    double end = 0;
    TW_EACH (work, t->work[track]) {
        blame(e->chip, t, track, end, (*work)->start, charged);
        end = (*work)->end;
    }
    if (t->work[track].count)
        blame(e->chip, t, last, end, e->profile.span, charged);
}

void tw_read_timeline(tw_explanation *e) {
    tw_profile *profile = &e->profile;
    tracks *t = TW_NEW(e->context, tracks);
    int last = 0;
    for (int i = 0; i < e->timeline->count; i++) {
        const tw_sim_event *event = &e->timeline->events[i];
        TW_PUSH(e->context, (event->name ? t->work : t->waits)[event->track], event);
        if (event->end > profile->span) {
            profile->span = event->end;
            last = event->track;
        }
        if (!event->name || event->track >= TW_ENGINE_COUNT)
            continue;
        profile->busy.of[event->track] += event->end - event->start;
        /* One event of a scalar unit runs on through many lines. */
        if (!e->chip->engines[event->track].is_synchronous)
            tw_charge_line(e, e->event_positions[i], event->track, event->end - event->start);
    }
    blame(e->chip, t, last, 0, profile->span, &profile->critical);
    blame_gaps(e, t, TW_CUBE_M, last, &profile->cube_waits);
    blame_gaps(e, t, TW_VECTOR_V, last, &profile->vector_waits);
}
