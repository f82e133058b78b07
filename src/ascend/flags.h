/* Fitting the author's flags and mutexes to those that the chip has. */
#ifndef TW_ASCEND_FLAGS_H
#define TW_ASCEND_FLAGS_H

#include "ir/stmt.h"
#include "machine/compilation.h"

/* Whether a statement is a signal or a wait within one core. */
bool tw_is_own_flag(const tw_chip *chip, const tw_stmt *stmt);
/* A bit for each id that a signal or a wait may have; all of them if those have no bound. */
uint64_t tw_ids_named_by(const tw_stmt *event);

/* Returns whether the stream is left with any sync of its own. */
bool tw_fit_own_flags(tw_compilation *compilation, tw_stmt *stream);
void tw_fit_cross_flags(tw_compilation *compilation);

#endif
