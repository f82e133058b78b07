/* A reduction or scan under a layout, as a list of steps. Each step folds one digit of the axis: every thread then has
 * the total of all the elements that differ from its own only in the digits folded so far. */
#ifndef TW_LAYOUT_FOLD_H
#define TW_LAYOUT_FOLD_H

#include "layout/spread.h"

typedef enum { TW_FOLD_SLOTS, TW_FOLD_LANES, TW_FOLD_WARPS } tw_fold_kind;

typedef struct {
    tw_fold_kind kind;
    tw_digit digit;
    /* Where the totals stand after this step: the thread digits and slots, of any axis, that are not yet folded. Slots
     * are those of the source. */
    tw_layout rest;
    int64_t scratch_start; /* TW_FOLD_WARPS */
} tw_fold_step;

typedef struct {
    TW_LIST(tw_fold_step) steps;
    int64_t scratch; /* elements of shared memory */
} tw_fold_plan;

tw_fold_plan tw_plan_fold(tw_ir *ir, const tw_stmt *fold);
/* The type of the running totals. */
tw_dtype tw_fold_type(const tw_stmt *fold);

#endif
