/* Running a compiler on files in a private folder. Failures are TW_ERROR_ENVIRONMENT. */
#ifndef TW_BASE_COMMAND_H
#define TW_BASE_COMMAND_H

#include "base/text.h"

/* Under $TMPDIR. The caller removes it, with the files in it. */
const char *tw_make_folder(tw_context *context);
void tw_remove_folder(const char *folder);
void tw_write_file(tw_context *context, const char *path, const char *text);

/* `words` ends with NULL, and no shell reads them. `input` is a descriptor for standard input, or -1. Both output
 * streams go to `output`. Returns errno if the command did not start, -1 if it failed and 0 if it succeeded. */
int tw_run_command(const char *const *words, int input, tw_text *output);

#endif
