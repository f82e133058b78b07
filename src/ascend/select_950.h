/* The calls whose arguments are the 950's own. */
#ifndef TW_ASCEND_SELECT_950_H
#define TW_ASCEND_SELECT_950_H

#include "ascend/select.h"

/* Rows on their way between the chip and global memory. Each function says in what units. */
typedef struct {
    tw_expr *near, *far;
    tw_expr *count, *length;
    tw_expr *near_pitch, *far_pitch;
    bool passes_l2; /* of a load */
} tw_rows;

/* To or from UB, in bytes. A load pads each row with `left` and `right` elements. */
void tw_move_rows_on_950(tw_calls *calls, const tw_rows *rows, bool loads, tw_expr *left, tw_expr *right);
/* The length is in elements, the far pitch in bytes, and the near one the blocks from column to column. */
void tw_load_l1_on_950(tw_calls *calls, const tw_rows *rows);
/* In elements, but the near pitch is the rows of the accumulator. */
void tw_store_sums_on_950(tw_calls *calls, const tw_rows *rows, tw_expr *unit, tw_expr *mode, bool rectifies);
void tw_load_operand_on_950(tw_calls *calls, const tw_move *move);

/* A copy from L0C to the UB of each Vector core. An axis whose start is not constant is halved between them. */
void tw_hand_over_sums(tw_calls *calls, const tw_stmt *copy, bool has_two_cores, tw_expr *unit);
/* A copy from a tile in UB that is in Nz already, to L1. */
void tw_hand_over_operand(tw_calls *calls, const tw_stmt *copy);

#endif
