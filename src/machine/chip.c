#include "machine/chip.h"

#include "base/integer.h"

#include <string.h>

const tw_chip *tw_find_chip(const char *name) {
    static const tw_chip *const chips[] = {&tw_chip_sm80, &tw_chip_sm86, &tw_chip_sm90, &tw_chip_a2, &tw_chip_950};
    for (int i = 0; i < TW_COUNT(chips); i++)
        if (strcmp(chips[i]->name, name) == 0)
            return chips[i];
    return NULL;
}

tw_engine tw_route_engine(const tw_chip *chip, tw_space from, tw_space to) {
    for (int i = 0; i < chip->route_count; i++)
        if (chip->routes[i].from == from && chip->routes[i].to == to)
            return chip->routes[i].engine;
    return TW_CONTROL;
}

const tw_role_info *tw_role_of(const tw_chip *chip, tw_engine engine) {
    return &chip->roles[engine != TW_CONTROL && chip->engines[engine].role != chip->roles[0].role];
}

const tw_event_info *tw_events_between(const tw_chip *chip, tw_engine from, tw_engine to) {
    if (chip->engines[from].role != chip->engines[to].role)
        return &chip->between_streams;
    for (int i = 0; i < chip->pair_count; i++) {
        const tw_engine *pair = chip->unlinked_pairs[i];
        if ((pair[0] == from && pair[1] == to) || (pair[0] == to && pair[1] == from))
            return NULL;
    }
    return chip->within_stream.ids && from != to ? &chip->within_stream : NULL;
}

int tw_register_limit(const tw_chip *chip, int64_t threads, int blocks) {
    enum { LANES = 32, MOST_REGISTERS = 255 };
    int64_t warps = tw_ceil_quotient(blocks * tw_ceil_quotient(threads, LANES), chip->schedulers);
    return (int)tw_smaller(chip->scheduler_registers / warps / TW_REGISTER_STEP * TW_REGISTER_STEP, MOST_REGISTERS);
}
