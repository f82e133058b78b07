/* Reading what the author says about scheduling. */
#ifndef TW_IR_ADVICE_H
#define TW_IR_ADVICE_H

#include "ir/ir.h"

/* All zero if there is none. */
static inline tw_advice tw_advice_at(const tw_ir *ir, tw_position position) {
    return position.advice ? ir->advice.items[position.advice - 1] : (tw_advice){0};
}

/* Gives a position advice of its own. */
void tw_advise(tw_ir *ir, tw_position *position, tw_advice advice);

typedef struct {
    const tw_stmt *stmt;
    const tw_buffer *buffer;
} tw_toucher;

typedef enum { TW_UNSAID, TW_SAID_APART, TW_SAID_TO_CONFLICT } tw_verdict;

/* Of two accesses within one iteration of `loop`, or across two. NULL stands for the top block. */
tw_verdict tw_said_of(const tw_ir *ir, tw_toucher a, tw_toucher b, const tw_stmt *loop, bool across);

#endif
