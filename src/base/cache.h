/* What other compilers build from our source, kept on disk. Whatever goes wrong here costs a rebuild, and is never an
 * error. tilewright.h says where the entries are, and reads and writes them. */
#ifndef TW_BASE_CACHE_H
#define TW_BASE_CACHE_H

#include "base/text.h"

typedef struct {
    const char *bytes; /* NULL if there are none to be had */
    size_t size;
} tw_blob;

/* The entry for `key`, which must spell out all that `make` depends on. With a NULL key, nothing is kept. */
tw_blob tw_cached(tw_context *context, const char *key, tw_blob (*make)(void *data), void *data);

/* Whether C source has an #include, so that its text alone is no key. */
bool tw_has_include(const char *source);

/* Finds damage, and spreads names; it would not stop a forger. Starts from 0, or from an earlier hash. */
uint64_t tw_hash_bytes(uint64_t hash, const void *bytes, size_t size);

/* Text that changes with the version of a library, or of a command on $PATH, and needs neither to be started. */
const char *tw_identify_file(tw_context *context, const char *path);
const char *tw_identify_command(tw_context *context, const char *name);
/* The first of `folders`, which are parted by ':', to hold the file. NULL if none does. */
const char *tw_find_file(tw_context *context, const char *folders, const char *name);

/* These two fail as TW_ERROR_ENVIRONMENT. */
tw_blob tw_read_blob(tw_context *context, const char *path);
void tw_write_blob(tw_context *context, const char *path, tw_blob blob);

#endif
