/* Work that the author has divided between the two Vector cores, written as independent loops of two trips. */
#ifndef TW_ASCEND_HALVES_H
#define TW_ASCEND_HALVES_H

#include "ir/stmt.h"

typedef struct {
    tw_ir *ir;
    TW_LIST(tw_stmt *) loops;
    bool *is_paired; /* by buffer id: its first index is the trip, so each core needs only its own part */
} tw_halves;

/* Finds none unless every trip can run on its own core. */
tw_halves tw_find_halves(tw_ir *ir, tw_stmt *kernel);
/* Leaves of each loop the trip that `core` names. */
void tw_take_halves(const tw_halves *halves, tw_expr *core);

#endif
