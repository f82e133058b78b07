/* Along what a stretch of Vector work can be cut into pieces that do not depend on each other.
 *
 * Every operation ranges over some axes, and so does every tile. Where an operation walks a whole axis of a tile that
 * is private to the stretch, the two are one dimension. Cutting a dimension shrinks its tiles and operations, and
 * shifts their accesses to outside buffers. What lies off the dimension is done again for each piece. */
#ifndef TW_ASCEND_DIMENSIONS_H
#define TW_ASCEND_DIMENSIONS_H

#include "analysis/access.h"
#include "base/map.h"

typedef struct {
    tw_stmt *stmt;
    tw_accesses accesses;
    int rank;
    int64_t extent[TW_MAX_RANK];
    bool is_in_loop;
    int cut; /* the axis that was cut, or -1 */
} tw_operation;

typedef struct {
    int root;
    int64_t extent;
    int64_t work; /* how much a cut would share out; more if it leaves rows whole */
} tw_dimension;

typedef struct {
    tw_ir *ir;
    const bool *is_private; /* by buffer id */
    bool *is_written;       /* by buffer id: the stretch writes it, or one that may overlap it */
    TW_LIST(tw_operation) operations;
    TW_LIST(tw_dimension) dimensions; /* those that can be cut, by falling work */
    tw_map parents;                   /* a union-find over the axes of tiles, then of operations */
    int *cuts;                        /* by buffer id: the axis that was cut, or one of the two below */
    int buffer_count;
} tw_stretch;

enum { TW_UNCUT = -1, TW_KEPT_WHOLE = -2 };

/* Statements that have an engine are not Vector work, and are passed over. A loop with `sub_blocks` is one
 * operation, whose pieces must be whole trips. */
tw_stretch tw_find_dimensions(tw_ir *ir, tw_stmt *block, const bool *is_private);
/* The axis of an operation, or of a tile, that lies on a dimension; -1 if none does. */
int tw_operation_axis(const tw_stretch *stretch, const tw_operation *operation, const tw_dimension *dimension);
int tw_tile_axis(const tw_stretch *stretch, const tw_buffer *tile, const tw_dimension *dimension);

/* Marks a dimension's operations and tiles as cut, unless that conflicts with an earlier choice. */
bool tw_choose_dimension(tw_stretch *stretch, const tw_dimension *dimension);
/* Leaves of a chosen dimension the `extent` elements from `offset` on. */
void tw_cut_dimension(tw_stretch *stretch, const tw_dimension *dimension, tw_expr *offset, int64_t extent);
/* The axis of one of the operation's own regions that an axis of the operation walks; -1 if none. */
int tw_region_axis(const tw_operation *operation, const tw_region *region, int axis);

#endif
