/* Tiles in UB that only pass data on. */
#ifndef TW_ASCEND_RELAYS_H
#define TW_ASCEND_RELAYS_H

#include "ir/stmt.h"

/* If the statement at `link` fills a whole tile from off the chip, and the tile's other `uses - 1` accesses are later
 * copies into UB, those read the source instead and the statement goes. Returns whether it did.
 *
 *     copy t, X[r, :]; copy y[i, :], t[8 +: 8]    =>    copy y[i, :], X[r, 8 +: 8]
 *
 * The caller knows that the source does not change meanwhile. `may_read` picks the statements, in the same block or
 * further in, within which a copy is worth a transfer of its own. */
bool tw_skip_relay(tw_ir *ir, tw_stmt **link, int uses, bool (*may_read)(const tw_stmt *stmt, bool is_beside));

#endif
