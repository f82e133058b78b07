/* What can be worked out where the program would not have. */
#ifndef TW_ANALYSIS_HARMLESS_H
#define TW_ANALYSIS_HARMLESS_H

#include "ir/stmt.h"

/* The loads that a caller can afford. Each includes those before it. */
typedef enum {
    TW_NO_LOADS,
    TW_CHECKED_LOADS, /* of tensors, outside whose shape they give zero */
    TW_INNER_LOADS    /* of any element that is proved to exist */
} tw_spare_loads;

/* Whether any element of a tensor may be read. The shape of a view with several axes may reach past its memory. */
static inline bool tw_is_checked(const tw_buffer *tensor) {
    return tensor->space == TW_GLOBAL && !tensor->unchecked && !(tensor->is_view && tensor->rank > 1);
}

bool tw_is_harmless(tw_ir *ir, const tw_expr *expr, tw_spare_loads loads);
/* The same of its last step alone, whatever its operands are. Takes TW_INNER_LOADS. */
bool tw_is_harmless_step(tw_ir *ir, const tw_expr *expr);

#endif
