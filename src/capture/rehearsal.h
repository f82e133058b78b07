/* Running a kernel's integer arithmetic and control while it is compiled. */
#ifndef TW_CAPTURE_REHEARSAL_H
#define TW_CAPTURE_REHEARSAL_H

#include "ir/stmt.h"

typedef struct {
    int64_t number;
    bool is_guess; /* it rests on a made-up value for something that is known only at run time */
} tw_finding;

typedef struct {
    const void *name; /* a variable, or a mutable scalar */
    tw_finding value;
} tw_noted;

typedef TW_LIST(tw_noted) tw_notes;

void tw_note(tw_ir *ir, tw_notes *notes, const void *name, tw_finding value);
tw_finding tw_work_out(const tw_notes *notes, const tw_expr *expr);
/* Notes what a statement does to integer variables and mutable scalars. */
void tw_rehearse(tw_ir *ir, tw_notes *notes, tw_stmt *stmt);

#endif
