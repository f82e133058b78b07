/* Whether the blocks of a grid are as independent as they usually are. */
#ifndef TW_ANALYSIS_BLOCKS_H
#define TW_ANALYSIS_BLOCKS_H

#include "ir/stmt.h"

/* Whether one may wait for another: at a meeting, through an ordered atomic, or in a loop that watches memory. Then
 * none may be tied to another or moved in the order, and a write must be over when its statement is. */
bool tw_blocks_may_wait(tw_ir *ir);

#endif
