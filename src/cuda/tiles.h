/* The layout of shared memory that wgmma, ldmatrix and TMA all understand. The last axis is cut into panels of 128, 64
 * or 32 bytes, each stored whole, row after row. Within 8 rows, the 16-byte chunks are swizzled to hit all banks. */
#ifndef TW_CUDA_TILES_H
#define TW_CUDA_TILES_H

#include "layout/layout.h"
#include "machine/compilation.h"

enum { TW_TILE_ROWS = 8, TW_LARGEST_BOX = 256 };
/* What one warp multiplies at a time. */
enum { TW_MMA_ROWS = 16, TW_MMA_COLUMNS = 8, TW_MMA_DEPTH = 16 };

/* In elements, for a buffer of rank 2 or more. */
int64_t tw_panel_width(const tw_buffer *tile);
/* Replaces any layout that the author gave it. */
void tw_give_panels(tw_compilation *compilation, tw_buffer *tile);
/* Whether the region lies inside a shared buffer, and starts at a multiple of 8 rows and of `columns` columns. */
bool tw_is_aligned_tile(tw_ir *ir, const tw_region *region, int64_t columns);

#endif
