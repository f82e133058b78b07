#include "schedule/hearsay.h"

#include <string.h>

static unsigned stream_of(const tw_chip *chip, int member) {
    unsigned engines = 0;
    for (int engine = TW_CONTROL + 1; engine < TW_ENGINE_COUNT; engine++)
        engines |= (unsigned)(chip->engines[engine].role == chip->engines[member].role) << engine;
    return engines;
}

static void follow_block(const tw_chip *chip, tw_hearsay *news, const tw_stmt *block) {
    for (; block; block = block->next)
        tw_pass_on(chip, news, block);
}

void tw_pass_on(const tw_chip *chip, tw_hearsay *news, const tw_stmt *stmt) {
    int from = stmt->sync.from, to = stmt->sync.to;
    if (stmt->op == TW_SIGNAL)
        news->called[from] |= (news->know >> from & 1) << to & stream_of(chip, from);
    else if (stmt->op == TW_WAIT && news->called[from] >> to & 1)
        news->know |= chip->engines[to].is_synchronous ? stream_of(chip, to) : 1u << to;
    else if (stmt->op == TW_UNLOCK)
        news->released |= news->know >> stmt->mutex.pipe & 1 ? stream_of(chip, stmt->mutex.pipe) : 0;
    else if (stmt->op == TW_LOCK && !stmt->mutex.passes)
        news->know |= news->released & 1u << stmt->mutex.pipe;
    else if (stmt->op == TW_BARRIER && chip->engines[stmt->engine].is_ordered &&
             news->know & stream_of(chip, stmt->engine))
        news->know |= stream_of(chip, stmt->engine);
    for (tw_hearsay before = {0}; stmt->body && memcmp(&before, news, sizeof before) != 0;) {
        before = *news;
        follow_block(chip, news, stmt->body);
        if (!tw_is_loop(stmt))
            break;
    }
    follow_block(chip, news, stmt->otherwise);
}
