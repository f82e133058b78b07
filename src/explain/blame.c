/* The profile of a simulated launch. Its critical path is found by walking back from the end: through a track's own
 * work; over a wait to the track that signalled; and where a track had nothing to do, to whatever held up the core's
 * scalar unit, which issues its instructions. An idle unit is said to wait for whatever is then on that path. */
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

/* For how long between two times a unit that works at all does not. */
static double idle_time(event_list work, double from, double to) {
    double idle = work.count ? to - from : 0;
    for (const tw_sim_event *each; (each = last_before(work, to)) && each->end > from; to = each->start)
        idle -= fmin(each->end, to) - fmax(each->start, from);
    return fmax(idle, 0);
}

static void walk_back(const tw_chip *chip, const tracks *t, int track, tw_profile *profile) {
    for (double time = profile->span, earlier; time > INSTANT; time = earlier) {
        const tw_sim_event *work = last_before(t->work[track], time), *wait = last_before(t->waits[track], time);
        int resource = TW_OTHER_CAUSES;
        if (work && work->end > time - INSTANT) {
            resource = track % TW_ENGINE_COUNT;
            earlier = work->start;
        } else if (wait && wait->end > time - INSTANT) {
            resource = TW_SIGNALS;
            /* The work of another group is not on record, so the whole wait counts as the signal's. */
            earlier = wait->sender == TW_ANOTHER_GROUP ? last_active(t, track, time - 1) : fmin(wait->start, time - 1);
            earlier = fmax(earlier, 0);
            track = wait->sender == TW_ANOTHER_GROUP ? track : wait->sender;
        } else {
            track = holder_of(chip, t, track, time);
            earlier = last_active(t, track, time);
        }
        profile->critical.of[resource] += time - earlier;
        profile->cube_waits.of[resource] += idle_time(t->work[TW_CUBE_M], earlier, time);
        profile->vector_waits.of[resource] += idle_time(t->work[TW_VECTOR_V], earlier, time);
    }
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
    walk_back(e->chip, t, last, profile);
}
