#include "sim/timeline.h"

#include "base/integer.h"
#include "sim/build.h"

enum { SITES_PER_LOOKUP = 1024 };

const tw_program *tw_timeline_program(const tw_sim_timeline *timeline) { return timeline->kernel->program; }

tw_position *tw_timeline_positions(tw_context *context, const tw_sim_timeline *timeline) {
    const tw_sim_kernel *kernel = timeline->kernel;
    int *numbers = TW_NEW_ARRAY(context, int, kernel->end - kernel->start); /* of each site in the list, from 1 */
    TW_LIST(uint32_t) sites = {0};
    for (int i = 0; i < timeline->count; i++) {
        uint32_t site = timeline->events[i].site;
        if (site && !numbers[site]) {
            TW_PUSH(context, sites, site);
            numbers[site] = sites.count;
        }
    }
    int *lines = TW_NEW_ARRAY(context, int, sites.count + 1);
    for (int first = 0; first < sites.count; first += SITES_PER_LOOKUP)
        tw_find_lines(context, kernel, sites.items + first, (int)tw_smaller(SITES_PER_LOOKUP, sites.count - first),
                      lines + 1 + first);
    tw_position *positions = TW_NEW_ARRAY(context, tw_position, timeline->count);
    for (int i = 0; i < timeline->count; i++)
        positions[i] = tw_position_of_line(kernel->program, lines[numbers[timeline->events[i].site]]);
    return positions;
}
