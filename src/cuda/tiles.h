/* The layout of shared memory that wgmma, ldmatrix and TMA all understand. The last axis is cut into panels of 128, 64
 * or 32 bytes, each stored whole, row after row. Within 8 rows, the 16-byte chunks are swizzled to hit all banks. */
#ifndef TW_CUDA_TILES_H
#define TW_CUDA_TILES_H

#include "analysis/layout.h"
#include "machine/compilation.h"

enum { TW_TILE_ROWS = 8, TW_LARGEST_BOX = 256, TW_NARROWEST_PANEL = 32, TW_WIDEST_PANEL = 128 /* bytes */ };
/* What one warp multiplies at a time. */
enum { TW_MMA_ROWS = 16, TW_MMA_COLUMNS = 8, TW_MMA_DEPTH_BYTES = 32 };
static inline int64_t tw_mma_depth(tw_dtype dtype) { return TW_MMA_DEPTH_BYTES / tw_bytes(dtype); }

/* In elements, for a buffer of rank 2 or more. */
int64_t tw_panel_width(const tw_buffer *tile);
/* Replaces any layout that the author gave it. A tile of one axis is one plain run. */
void tw_give_panels(tw_compilation *compilation, tw_buffer *tile);
/* Whether the region lies inside a shared buffer, and starts at a multiple of 8 rows and of `columns` columns. */
bool tw_is_aligned_tile(tw_ir *ir, const tw_region *region, int64_t columns);

/* The most elements, up to 16 bytes, of which every row of the region is a whole, aligned number. */
int64_t tw_row_alignment(const tw_region *region);
/* Whether TMA can load this box of a tensor; whether it can store it, at coordinates that are not negative. */
bool tw_suits_tensor_map(const tw_region *region);
bool tw_tma_can_store(const tw_region *region);
/* The axis along which TMA can fill a tile in two halves; -1 if there is none. */
int tw_axis_to_halve(const tw_region *tile);

/* The thread digits of an accumulator on a grid of warps; and the grid, if a matrix's layout is such. */
tw_layout tw_product_threads(tw_ir *ir, int64_t columns, int64_t down, int64_t across);
void tw_count_warps(const tw_layout *layout, int64_t *down, int64_t *across);

#endif
