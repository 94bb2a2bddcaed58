#include "llm/scheduler.h"

#include <stdlib.h>

#include "base/compiler.h"

void nt_scheduler_free(nt_scheduler *s) {
    for (int64_t i = 0; i < s->count; i++) nt_release(s->requests[i]);
    free((void *)s->requests);
    nt_pages_free(&s->pages);
}

static int compare_id(const void *id, const void *request) {
    const int64_t wanted = *(const int64_t *)id, found = (*(nt_request *const *)request)->id;
    return (wanted > found) - (wanted < found);
}

nt_request *nt_scheduler_find(const nt_scheduler *s, int64_t id) {
    if (s->count == 0) return NULL;
    nt_request **found =
        bsearch(&id, s->requests, (size_t)s->count, sizeof(nt_request *), compare_id);
    return found && !nt_request_is_over(*found) ? *found : NULL;
}

/* Of its tokens before `end`, those that the host knows. */
static void publish(nt_scheduler *s, nt_request *r, int64_t end) {
    for (; r->shares && (r->published + 1) * NT_PAGE_TOKENS <= nt_min64(end, r->length);
         r->published++)
        nt_pages_publish(&s->pages, &r->prefix, r->tokens + r->published * NT_PAGE_TOKENS,
                         r->pages[r->published]);
}

/* The last page goes first, and so is the first to be evicted. */
static void release_pages(nt_scheduler *s, nt_request *r) {
    publish(s, r, r->computed);
    while (r->page_count > 0) nt_pages_release(&s->pages, r->pages[--r->page_count]);
    r->computed = r->first;
    r->published = r->planned = 0;
    r->prefix = r->is_long;
}

void nt_scheduler_end(nt_scheduler *s, nt_request *r) {
    release_pages(s, r);
    s->ended++;
}

void nt_scheduler_sweep(nt_scheduler *s) {
    if (s->ended == 0) return;
    int64_t kept = 0, running = 0;
    for (int64_t i = 0; i < s->count; i++) {
        nt_request *r = s->requests[i];
        running += i < s->running && !nt_request_is_over(r);
        if (nt_request_is_over(r)) nt_release(r);
        else s->requests[kept++] = r;
    }
    s->count = kept;
    s->running = running;
    s->ended = 0;
}

/* The end of the tokens that must be read before it can go on. The last token of all is not. */
static int64_t end_of_reading(const nt_request *r) {
    const int64_t length = nt_coming_length(r);
    if (length < r->final_length && (r->allowed || !r->options.is_constrained)) return length;
    return r->scored < r->prompt_length ? r->prompt_length - 1 : 0;
}

static int64_t missing_pages(const nt_scheduler *s, const nt_request *r) {
    const int64_t tokens = nt_max64(end_of_reading(r) - r->first, 0);
    return s->pages.count ? nt_ceil_div(tokens, NT_PAGE_TOKENS) - r->page_count : 0;
}

static bool has_room_for_page(nt_request *r) {
    return nt_reserve(&r->pages, &r->page_capacity, (size_t)r->page_count + 1, sizeof *r->pages);
}

static void take_missing_pages(nt_scheduler *s, nt_request *r) {
    while (missing_pages(s, r) > 0 && has_room_for_page(r))
        r->pages[r->page_count++] = nt_pages_take(&s->pages);
}

/* A text that has outgrown the context is read again from a later start, since each position
 * changes. So is one that has become long, and every text of a model that keeps no cache. */
static void slide(nt_scheduler *s, nt_request *r) {
    const int64_t first = nt_max64(end_of_reading(r) - s->max_length, r->first);
    const bool is_long = s->long_length && nt_coming_length(r) - first > s->long_length;
    if (end_of_reading(r) == 0 || (first == r->first && is_long == r->is_long && s->pages.count))
        return;
    r->is_long = is_long;
    release_pages(s, r);
    r->computed = r->first = first;
    r->shares &= first == 0 && s->pages.count;
}

/* At least one token must be left to read, for its logits. */
static void find_prefix(nt_scheduler *s, nt_request *r) {
    const int64_t most =
        nt_min64(end_of_reading(r) - 1, r->scored < r->prompt_length ? r->scored - 1 : r->length);
    while (r->shares && r->computed + NT_PAGE_TOKENS <= most && has_room_for_page(r)) {
        const int32_t page = nt_pages_find(&s->pages, &r->prefix, r->tokens + r->computed);
        if (page == NT_NO_PAGE) return;
        r->pages[r->page_count++] = page;
        r->published++;
        r->computed += NT_PAGE_TOKENS;
    }
}

/* It takes pages for its whole text, and leaves one for each running request to grow into. */
static bool admit(nt_scheduler *s, nt_request *r, bool shares) {
    r->shares = shares && r->first == 0;
    slide(s, r);
    find_prefix(s, r);
    if (s->pages.count && missing_pages(s, r) + s->running > s->pages.idle) {
        release_pages(s, r);
        return false;
    }
    take_missing_pages(s, r);
    if (r->cached < 0) {
        r->cached = r->computed - r->first;
        s->prompt_tokens += r->prompt_length;
        s->cached_tokens += r->cached;
    }
    s->running++;
    return true;
}

/* False if the request itself had to go. */
static bool grow(nt_scheduler *s, nt_request *r) {
    publish(s, r, r->computed);
    slide(s, r);
    while (missing_pages(s, r) > s->pages.idle) {
        nt_request *newest = s->requests[--s->running];
        release_pages(s, newest);
        s->preemptions++;
        if (newest == r) return false;
    }
    take_missing_pages(s, r);
    return true;
}

/* It leaves a token and a row for each of the `later` requests, if it can. */
static void plan_request(nt_scheduler *s, nt_request *r, nt_step_limits *left, int64_t later) {
    if (nt_failed() || left->tokens == 0 || left->rows == 0) return;
    r->planned =
        nt_min64(nt_max64(end_of_reading(r) - r->computed, 0), nt_max64(left->tokens - later, 1));
    const bool scores = r->scored < r->prompt_length;
    if (scores) r->planned = nt_min64(r->planned, nt_max64(left->rows - later, 1));
    left->tokens -= r->planned;
    left->rows -= scores ? r->planned : r->planned > 0;
    /* A step with a piece of a prompt stores all its keys before any is read. So later requests of
     * this very step can share them. */
    if (r->planned > 1) publish(s, r, r->computed + r->planned);
}

int64_t nt_scheduler_plan(nt_scheduler *s, nt_step_limits limits) {
    nt_step_limits left = limits;
    const int64_t preemptions = s->preemptions;
    for (int64_t i = 0; i < s->running; i++) s->requests[i]->planned = 0;
    for (int64_t i = 0; i < nt_min64(s->running, limits.requests) && grow(s, s->requests[i]); i++)
        plan_request(s, s->requests[i], &left, nt_min64(s->running, limits.requests) - i - 1);
    while (s->preemptions == preemptions && s->running < nt_min64(s->count, limits.requests) &&
           left.tokens > 0 && left.rows > 0 && !nt_failed() &&
           admit(s, s->requests[s->running], limits.shares_prefixes))
        plan_request(s, s->requests[s->running - 1], &left, 0);
    return limits.tokens - left.tokens;
}

void nt_scheduler_forget_prefixes(nt_scheduler *s) {
    for (int64_t i = 0; i < s->running; i++) s->requests[i]->shares = false;
    nt_pages_forget_all(&s->pages);
}

void nt_scheduler_restart(nt_scheduler *s) {
    nt_scheduler_forget_prefixes(s);
    while (s->running > 0) release_pages(s, s->requests[--s->running]);
}
