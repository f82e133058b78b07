/* The Ascend back end: from target-neutral IR to source for the Ascend C API. */
#ifndef TW_ASCEND_TARGET_H
#define TW_ASCEND_TARGET_H

#include "machine/compilation.h"

/* The pipeline, for schedule/search.h. It ends with a NULL name. */
const tw_pass *tw_ascend_passes(void);

#endif
