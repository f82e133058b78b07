/* What an author asks for by hand: calls of their own source, a warp's product, and a barrier over the grid. */
#ifndef TW_CUDA_AUTHOR_H
#define TW_CUDA_AUTHOR_H

#include "cuda/lower.h"
#include "emit/c_printer.h"

/* Expands each extern, mma and meet. It takes the tw_lowering. */
tw_expander tw_lower_by_hand;
/* The author's source, after the definitions that it and the kernel need beyond the prelude. */
const char *tw_author_text(tw_printer *printer, const tw_ir *ir);
/* For a loop whose `vector` is set (author_vectors.c). */
tw_stmt *tw_move_vectors(tw_ir *ir, tw_stmt *loop);

#endif
