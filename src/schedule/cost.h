#ifndef TW_SCHEDULE_COST_H
#define TW_SCHEDULE_COST_H

#include "ir/stmt.h"
#include "schedule/modulo.h"

/* A rough cost of a statement with its bodies, from the chip's rates. */
tw_task_cost tw_estimate_cost(tw_ir *ir, const tw_chip *chip, tw_stmt *stmt);

/* Writes each task's cost as its advice, unless the author has. For showing the IR, not for compiling it. */
void tw_show_costs(tw_ir *ir, const tw_chip *chip);

/* What a thread needs if all the fragments of a loop's products are live at once. */
int64_t tw_registers_with_products(tw_ir *ir, const tw_stmt *loop);

#endif
