/* Who holds each page of the KV cache, and which full pages a new text can share.
 *
 * A full page is known by its tokens and by the page before it. It stays known after its last
 * holder has gone, until its memory is needed: the pages idle for longest go first. */
#ifndef NT_LLM_PAGES_H
#define NT_LLM_PAGES_H

#include "base/map.h"
#include "dispatch/attrs/decode.h"

#define NT_NO_PAGE 0 /* it is never handed out, so rows that only pad a step write there */

typedef struct nt_page nt_page;

typedef struct {
    nt_page *all;
    int32_t count, idle; /* without NT_NO_PAGE */
    nt_map known;
    uint64_t last_prefix;
} nt_pages;

void nt_pages_init(nt_pages *pages, int32_t count);
void nt_pages_free(nt_pages *pages);
/* One must be idle. */
int32_t nt_pages_take(nt_pages *pages);
void nt_pages_release(nt_pages *pages, int32_t page);

/* A prefix is a number that stands for whole pages of tokens, and 0 or 1 for none. Both functions
 * extend
 * `*prefix` by the NT_PAGE_TOKENS `tokens`. The first takes the page that has them, or returns
 * NT_NO_PAGE and changes nothing. The second makes a page known. */
int32_t nt_pages_find(nt_pages *pages, uint64_t *prefix, const int64_t *tokens);
void nt_pages_publish(nt_pages *pages, uint64_t *prefix, const int64_t *tokens, int32_t page);
void nt_pages_forget_all(nt_pages *pages);

#endif
