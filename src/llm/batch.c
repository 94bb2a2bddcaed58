#include "llm/batch.h"

#include <string.h>

#include "ops/ops.h"

#define ALIGNMENT_WORDS 4

int64_t nt_padded_rows(int64_t count) {
    return nt_round_up(count, count <= 4 ? 1 : count <= 32 ? 8 : count <= 128 ? 16 : 32);
}

/* Where each section starts, in words. The rules come first. */
typedef struct {
    int64_t tokens, wanted, pages;
} sections;

static sections sections_for(int64_t tokens, int64_t rows) {
    sections at = {.tokens = rows * NT_WORDS_OF(nt_sample_rule)};
    at.wanted = nt_round_up(at.tokens + tokens * NT_WORDS_OF(nt_batch_token), ALIGNMENT_WORDS);
    at.pages = nt_round_up(at.wanted + rows, ALIGNMENT_WORDS);
    return at;
}

int64_t nt_batch_words(nt_step_limits limits, int64_t max_length) {
    const int64_t padded = nt_padded_rows(limits.requests);
    return sections_for(nt_max64(limits.tokens, padded), nt_max64(limits.rows, padded)).pages +
           limits.requests * (nt_ceil_div(max_length, NT_PAGE_TOKENS) + 1) + 1;
}

typedef struct {
    nt_batch *batch;
    nt_batch_row *rows;
    nt_sample_rule *rules;
    nt_batch_token *tokens;
    int32_t *wanted, *pages;
    int32_t token_count, row_count, page_count;
} writer;

static void write_request(writer *w, nt_request *r) {
    for (int64_t i = r->computed; i < r->computed + r->planned; i++) {
        nt_sample_rule rule;
        if (nt_request_rule_at(r, i, &rule)) {
            w->batch->sampling.filters |= nt_sample_filters(rule);
            w->batch->sampling.scores |= rule.alternatives >= 0;
            w->rows[w->row_count] = (nt_batch_row){r, rule.given >= 0};
            w->rules[w->row_count] = rule;
            w->wanted[w->row_count++] = w->token_count;
        }
        const int32_t id = i < r->length ? (int32_t)r->tokens[i] : -1 - r->pending_row;
        w->tokens[w->token_count++] =
            (nt_batch_token){id, (int32_t)(i - r->first), w->page_count, r->is_long};
    }
    if (r->page_count)
        memcpy(w->pages + w->page_count, r->pages, (size_t)r->page_count * sizeof *r->pages);
    w->page_count += (int32_t)r->page_count;
}

static nt_tensor *section(nt_tensor *buffer, int64_t start, int64_t count, int64_t words) {
    return nt_view(nt_narrow(buffer, 0, start, count * words), NT_SHAPE(count, words));
}

int nt_batch_write(nt_batch *batch, const nt_scheduler *s, nt_tensor *staging, nt_tensor *buffer,
                   bool pads, nt_batch_row *rows) {
    int64_t token_count = 0, row_count = 0;
    for (int64_t i = 0; i < s->running; i++) {
        const nt_request *r = s->requests[i];
        nt_sample_rule rule;
        token_count += r->planned;
        batch->singles += r->planned == 1;
        for (int64_t j = 0; j < r->planned; j++)
            row_count += nt_request_rule_at(r, r->computed + j, &rule);
    }
    batch->is_decoding = batch->singles == token_count && row_count == token_count;
    if (pads && batch->is_decoding)
        batch->singles = token_count = row_count = nt_padded_rows(token_count);

    const sections at = sections_for(token_count, row_count);
    int32_t *words = nt_first_element(staging, true, "generating");
    if (!words) return 0;
    writer w = {batch,
                rows,
                (nt_sample_rule *)words,
                (nt_batch_token *)(words + at.tokens),
                words + at.wanted,
                words + at.pages,
                .page_count = 1};
    w.pages[0] = NT_NO_PAGE;
    for (int64_t i = 0; i < s->running; i++)
        if (s->requests[i]->planned == 1) write_request(&w, s->requests[i]);
    for (int64_t i = 0; i < s->running; i++)
        if (s->requests[i]->planned > 1) write_request(&w, s->requests[i]);
    for (int32_t row = w.row_count; row < row_count; row++) {
        w.tokens[row] = (nt_batch_token){0};
        w.rules[row] = (nt_sample_rule){.given = 0, .alternatives = -1};
        w.wanted[row] = row;
    }

    const int64_t used = at.pages + w.page_count;
    nt_copy_(nt_narrow(buffer, 0, 0, used), nt_narrow(staging, 0, 0, used), true);
    batch->rules = section(buffer, 0, row_count, NT_WORDS_OF(nt_sample_rule));
    batch->tokens = section(buffer, at.tokens, token_count, NT_WORDS_OF(nt_batch_token));
    batch->wanted = nt_narrow(buffer, 0, at.wanted, row_count);
    batch->pages = nt_narrow(buffer, 0, at.pages, w.page_count);
    return w.row_count;
}
