/* A hash table from strings of bytes, which it copies, to pointers. Start from {0}. It has
 * no lock. */
#ifndef NT_BASE_MAP_H
#define NT_BASE_MAP_H

#include "novatorch/core.h"

typedef struct nt_map_entry nt_map_entry;

typedef struct {
    nt_map_entry **buckets;
    size_t bucket_count, count;
} nt_map;

/* Fast and well mixed, but no defence against keys chosen to collide. */
uint64_t nt_hash(const void *bytes, size_t length, uint64_t seed);

void *nt_map_get(const nt_map *map, const void *key, size_t key_bytes); /* NULL if absent */
bool nt_map_put(nt_map *map, const void *key, size_t key_bytes, void *value);
void *nt_map_remove(nt_map *map, const void *key, size_t key_bytes); /* returns the value */
/* Empties the map and frees its memory. `release`, if given, gets each value. */
void nt_map_clear(nt_map *map, void (*release)(void *value));

#endif
