#include "ir/advice.h"

void tw_advise(tw_ir *ir, tw_position *position, tw_advice advice) {
    TW_PUSH(ir->context, ir->advice, advice);
    position->advice = ir->advice.count;
}

static int labels_of(const tw_ir *ir, tw_toucher of) {
    return of.buffer->labels & tw_advice_at(ir, of.stmt->position).labels;
}

tw_verdict tw_said_of(const tw_ir *ir, tw_toucher a, tw_toucher b, const tw_stmt *loop, bool across) {
    int x = labels_of(ir, a), y = labels_of(ir, b);
    /* The author spoke of statements, not of the parts into which one has been lowered. */
    if (!x || !y || (!across && a.stmt->position.line == b.stmt->position.line))
        return TW_UNSAID;
    /* Nor of blocks that share a core, or of buffers that have been given the same bytes. */
    bool is_grid = loop && loop->op == TW_FOR && loop->loop.independent;
    bool may_be_apart = !(is_grid && across) &&
                        (a.buffer == b.buffer || (a.buffer->space == TW_GLOBAL && b.buffer->space == TW_GLOBAL));
    int level = tw_advice_at(ir, loop ? loop->position : ir->position).labels;
    tw_verdict verdict = TW_UNSAID;
    TW_EACH (said, ir->conflicts) {
        bool is_pair = (x & said->first && y & said->second) || (y & said->first && x & said->second);
        if (!is_pair || !(level & said->loop) || !(across ? said->across : said->within))
            continue;
        if (said->exists)
            return TW_SAID_TO_CONFLICT;
        verdict = may_be_apart ? TW_SAID_APART : verdict;
    }
    return verdict;
}
