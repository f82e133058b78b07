/* Mistakes in a parallel loop that are certain from its text, and that some target would not notice at run time. */
#ifndef TW_ANALYSIS_MISTAKES_H
#define TW_ANALYSIS_MISTAKES_H

#include "ir/ir.h"

/* Fails at the first of these:
 *
 *     parallel i, j = 32, 64 { s[i] = s[i] + x[i, j] }     several iterations update one element
 *     parallel i = 32 { y[i] = s[i + 1] }                  the last iteration leaves a tile of 32 */
void tw_refuse_mistakes(tw_ir *ir);

#endif
