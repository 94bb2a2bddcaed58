#include "llm/pages.h"

#include <stdlib.h>

#include "base/object.h"
#include "base/system.h"

typedef struct {
    uint64_t before;
    int32_t tokens[NT_PAGE_TOKENS];
} page_key;

/* Idle pages form a ring through NT_NO_PAGE, whose `next` is the first to be taken. */
struct nt_page {
    int32_t holders, previous, next;
    uint64_t prefix; /* that ends with this page; 0 unless it is known */
    page_key key;
};

static void insert_after(nt_pages *pages, int32_t previous, int32_t page) {
    nt_page *all = pages->all;
    all[page].previous = previous;
    all[page].next = all[previous].next;
    all[all[page].next].previous = all[previous].next = page;
    pages->idle++;
}

static void hold(nt_pages *pages, int32_t page) {
    nt_page *all = pages->all;
    if (all[page].holders++ > 0) return;
    all[all[page].previous].next = all[page].next;
    all[all[page].next].previous = all[page].previous;
    pages->idle--;
}

void nt_pages_init(nt_pages *pages, int32_t count) {
    /* A client that could guess the prefixes could choose tokens whose hashes collide. */
    const double now = nt_seconds();
    *pages = (nt_pages){.all = nt_allocate((size_t)count + 1, sizeof(nt_page)),
                        .count = count,
                        .last_prefix = nt_hash(&now, sizeof now, (uintptr_t)pages) >> 1};
    for (int32_t page = 1; pages->all && page <= count; page++) insert_after(pages, page - 1, page);
}

void nt_pages_free(nt_pages *pages) {
    nt_map_clear(&pages->known, NULL);
    free(pages->all);
}

int32_t nt_pages_take(nt_pages *pages) {
    const int32_t page = pages->all[NT_NO_PAGE].next;
    nt_page *taken = &pages->all[page];
    if (taken->prefix) nt_map_remove(&pages->known, &taken->key, sizeof taken->key);
    taken->prefix = 0;
    hold(pages, page);
    return page;
}

void nt_pages_release(nt_pages *pages, int32_t page) {
    if (--pages->all[page].holders > 0) return;
    insert_after(pages, pages->all[page].prefix ? pages->all[NT_NO_PAGE].previous : NT_NO_PAGE,
                 page);
}

static page_key key_of(uint64_t before, const int64_t *tokens) {
    page_key key = {.before = before};
    for (int i = 0; i < NT_PAGE_TOKENS; i++) key.tokens[i] = (int32_t)tokens[i];
    return key;
}

int32_t nt_pages_find(nt_pages *pages, uint64_t *prefix, const int64_t *tokens) {
    const page_key key = key_of(*prefix, tokens);
    const nt_page *found = nt_map_get(&pages->known, &key, sizeof key);
    if (!found) return NT_NO_PAGE;
    *prefix = found->prefix;
    hold(pages, (int32_t)(found - pages->all));
    return (int32_t)(found - pages->all);
}

void nt_pages_publish(nt_pages *pages, uint64_t *prefix, const int64_t *tokens, int32_t page) {
    nt_page *own = &pages->all[page];
    own->key = key_of(*prefix, tokens);
    const nt_page *twin = nt_map_get(&pages->known, &own->key, sizeof own->key);
    *prefix = twin ? twin->prefix : ++pages->last_prefix;
    if (!twin && nt_map_put(&pages->known, &own->key, sizeof own->key, own)) own->prefix = *prefix;
}

void nt_pages_forget_all(nt_pages *pages) {
    if (pages->known.count == 0) return;
    nt_map_clear(&pages->known, NULL);
    for (int32_t page = 1; page <= pages->count; page++) pages->all[page].prefix = 0;
}
