#include "base/map.h"

#include <stdlib.h>
#include <string.h>

#include "base/object.h"

struct nt_map_entry {
    nt_map_entry *next;
    uint64_t hash;
    void *value;
    size_t key_bytes;
    char key[];
};

static uint64_t mix(uint64_t x) {
    x *= 0x9E3779B97F4A7C15U;
    return x ^ x >> 32;
}

uint64_t nt_hash(const void *bytes, size_t length, uint64_t seed) {
    const char *at = bytes;
    uint64_t hash = mix(seed + length), word;
    for (; length >= sizeof word; at += sizeof word, length -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    if (length) memcpy(&word, at, length);
    return mix(mix(hash ^ word));
}

/* The link that points to the key's entry, or the empty one at the end of its chain. */
static nt_map_entry **find(const nt_map *map, const void *key, size_t key_bytes, uint64_t hash) {
    nt_map_entry **link = &map->buckets[hash & (map->bucket_count - 1)];
    while (*link && ((*link)->hash != hash || (*link)->key_bytes != key_bytes ||
                     memcmp((*link)->key, key, key_bytes) != 0))
        link = &(*link)->next;
    return link;
}

static bool grow(nt_map *map) {
    const size_t count = map->bucket_count ? 4 * map->bucket_count : 32;
    nt_map_entry **buckets = nt_allocate(count, sizeof(nt_map_entry *));
    if (!buckets) return false;
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (nt_map_entry *entry = map->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    }
    free(map->buckets);
    map->buckets = buckets;
    map->bucket_count = count;
    return true;
}

void *nt_map_get(const nt_map *map, const void *key, size_t key_bytes) {
    if (!map->count) return NULL;
    const nt_map_entry *entry = *find(map, key, key_bytes, nt_hash(key, key_bytes, 0));
    return entry ? entry->value : NULL;
}

bool nt_map_put(nt_map *map, const void *key, size_t key_bytes, void *value) {
    if (map->count == map->bucket_count && !grow(map)) return false;
    const uint64_t hash = nt_hash(key, key_bytes, 0);
    nt_map_entry **link = find(map, key, key_bytes, hash);
    if (!*link) {
        nt_map_entry *entry = nt_reallocate(NULL, 1, sizeof *entry + key_bytes);
        if (!entry) return false;
        *entry = (nt_map_entry){.hash = hash, .key_bytes = key_bytes};
        memcpy(entry->key, key, key_bytes);
        *link = entry;
        map->count++;
    }
    (*link)->value = value;
    return true;
}

void *nt_map_remove(nt_map *map, const void *key, size_t key_bytes) {
    if (!map->count) return NULL;
    nt_map_entry **link = find(map, key, key_bytes, nt_hash(key, key_bytes, 0)), *entry = *link;
    if (!entry) return NULL;
    void *value = entry->value;
    *link = entry->next;
    map->count--;
    free(entry);
    return value;
}

void nt_map_clear(nt_map *map, void (*release)(void *value)) {
    const nt_map old = *map; /* `release` may use the map again */
    *map = (nt_map){0};
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (nt_map_entry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            if (release) release(entry->value);
            free(entry);
        }
    }
    free(old.buckets);
}
