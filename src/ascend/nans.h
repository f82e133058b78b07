/* Where it makes no difference that the Vector unit's maximum of a NaN and a number is NaN. */
#ifndef TW_ASCEND_NANS_H
#define TW_ASCEND_NANS_H

#include "ir/stmt.h"

/* Whether, if a row of this reduction's source holds a NaN, all that the row's result can reach in global memory is
 * NaN whatever that result is. */
bool tw_is_absorbed(tw_ir *ir, const tw_stmt *reduce);

#endif
