/* From numbers to records in the arena, for when an array by id would be mostly empty. */
#ifndef TW_BASE_MAP_H
#define TW_BASE_MAP_H

#include "base/context.h"

/* Starts zeroed. */
typedef struct {
    struct tw_map_slot *slots;
    size_t count, capacity;
} tw_map;

/* NULL if the key is absent. */
void *tw_map_get(const tw_map *map, uint64_t key);
/* The key's record, which is `size` zeroed bytes if it is new. Records never move. */
void *tw_map_at(tw_context *context, tw_map *map, uint64_t key, size_t size);

#endif
