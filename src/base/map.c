/* Open addressing, at most half full. */
#include "base/map.h"

typedef struct tw_map_slot {
    uint64_t key;
    void *record;
} slot;

static slot *slot_of(const tw_map *map, uint64_t key) {
    for (uint64_t at = key * 0x9e3779b97f4a7c15 >> 32;; at++) {
        slot *found = &map->slots[at & (map->capacity - 1)];
        if (!found->record || found->key == key)
            return found;
    }
}

void *tw_map_get(const tw_map *map, uint64_t key) { return map->count ? slot_of(map, key)->record : NULL; }

static void grow(tw_context *context, tw_map *map) {
    tw_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 8;
    map->slots = TW_NEW_ARRAY(context, slot, map->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].record)
            *slot_of(map, old.slots[i].key) = old.slots[i];
}

void *tw_map_at(tw_context *context, tw_map *map, uint64_t key, size_t size) {
    if (2 * map->count >= map->capacity)
        grow(context, map);
    slot *found = slot_of(map, key);
    if (!found->record) {
        *found = (slot){key, tw_allocate(context, 1, size)};
        map->count++;
    }
    return found->record;
}
