/* The most that an author's own flags and barriers can tell the engines of one stream. Ids and conditions are ignored,
 * so an engine that has not heard certainly does not know. */
#ifndef TW_SCHEDULE_HEARSAY_H
#define TW_SCHEDULE_HEARSAY_H

#include "ir/stmt.h"
#include "machine/chip.h"

/* Sets of engines. */
typedef struct {
    unsigned know;
    unsigned called[TW_ENGINE_COUNT]; /* by engine: those that it has signalled since it knew */
    unsigned released;                /* those that can learn from a mutex */
} tw_hearsay;

static inline tw_hearsay tw_known_to(tw_engine engine) { return (tw_hearsay){1u << engine}; }
/* Follows one statement with its bodies. */
void tw_pass_on(const tw_chip *chip, tw_hearsay *news, const tw_stmt *stmt);

/* A signal and the wait just after it may have this id, which leaves the event to tw_insert_sync. */
enum { TW_ANY_ID = -1 };
static inline bool tw_has_any_id(const tw_stmt *stmt) {
    return (stmt->op == TW_SIGNAL || stmt->op == TW_WAIT) && tw_is_constant(stmt->args[0], TW_ANY_ID);
}

#endif
