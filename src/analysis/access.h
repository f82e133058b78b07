/* What statements read and write, and when two accesses can touch the same element. */
#ifndef TW_ANALYSIS_ACCESS_H
#define TW_ANALYSIS_ACCESS_H

#include "analysis/index.h"

typedef struct {
    tw_region region; /* its indices may use variables bound inside the statement that was asked about */
    tw_mode mode;
    tw_stmt *stmt;    /* the innermost statement that makes it */
    tw_engine engine; /* of the task that it lies in */
} tw_access;

typedef TW_LIST(tw_access) tw_accesses;

/* Of one statement with its bodies, in order of execution. Taking an address counts as an update. */
tw_accesses tw_accesses_of(tw_ir *ir, tw_stmt *stmt);
tw_accesses tw_block_accesses(tw_ir *ir, tw_stmt *block);
/* Of the statement alone, without its bodies. */
tw_accesses tw_own_accesses(tw_ir *ir, tw_stmt *stmt);
/* How one statement with its bodies uses a buffer; 0 if it does not. */
tw_mode tw_mode_of(tw_ir *ir, tw_stmt *stmt, const tw_buffer *buffer);
/* How many accesses a block makes to each buffer, by id. */
int *tw_count_accesses(tw_ir *ir, tw_stmt *block);
/* How the whole kernel uses each buffer, by id. A parameter that may overlap a written one counts as written. */
tw_mode *tw_buffer_modes(tw_ir *ir);

/* Whether a variable appears in one statement with its bodies. */
bool tw_uses_var(tw_stmt *stmt, const tw_var *var);

/* Whether the statement always writes every element, and never reads one first. An allocation does. */
bool tw_overwrites(tw_ir *ir, tw_stmt *stmt, const tw_buffer *buffer);
/* Whether running the block can read a value that the buffer held before. */
bool tw_reads_old_value(tw_ir *ir, tw_stmt *block, const tw_buffer *buffer);
/* The same for every buffer, by id, without a walk of the whole block for each. */
bool *tw_old_values_read(tw_ir *ir, tw_stmt *block);

#endif
