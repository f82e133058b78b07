/* Whether what is read of a buffer was written first, judged box by box. */
#ifndef TW_ANALYSIS_COVERAGE_H
#define TW_ANALYSIS_COVERAGE_H

#include "analysis/access.h"

/* True only if each read in the block lies within a box that the block has by then written, on every path. */
bool tw_reads_what_it_wrote(tw_ir *ir, tw_stmt *block, const tw_buffer *buffer);

#endif
