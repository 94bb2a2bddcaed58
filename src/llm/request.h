/* One text that the engine continues: its settings, its tokens and its place in the cache. */
#ifndef NT_LLM_REQUEST_H
#define NT_LLM_REQUEST_H

#include "base/object.h"
#include "nn/sampler.h"
#include "novatorch/llm.h"

typedef struct {
    nt_object object;
    int64_t id;
    nt_generation_options options; /* its own copy, without the generator */
    nt_sample_rule rule;           /* for its first new token */
    nt_finish finish;
    bool is_cancelled, has_news;

    /* Indices and counts here are of `tokens`, which start with the prompt. */
    int64_t *tokens;
    size_t token_capacity;
    int64_t length, prompt_length, final_length;
    int pending;      /* draws that the device has yet to deliver */
    int pending_row;  /* of the latest, in its step */
    int64_t first;    /* that the model sees */
    int64_t computed; /* the cache has those from `first` up to this one */
    int64_t scored;   /* the prompt's tokens before this one need no score */
    int64_t reported; /* updates have had those before this one */
    int64_t cached;   /* found in the cache when it first ran; -1 until then */
    int64_t planned;  /* how many the coming step reads */

    int32_t *pages;
    size_t page_capacity;
    int64_t page_count, published; /* the first `published` are known to the cache */
    uint64_t prefix;               /* that those hold */
    bool is_long;                  /* see nt_batch_token */
    bool shares;                   /* whether it may publish more */

    nt_token_score *scores; /* since the last update */
    size_t score_capacity;
    int score_count, pending_scores;

    nt_tensor *adjustments; /* see nt_sample_rule; made when it first runs */
    uint32_t *allowed;      /* for its next token, until that is issued */
} nt_request;

bool nt_generation_options_ok(const nt_generation_options *options, int64_t vocabulary);
/* The caller's reference. */
nt_request *nt_request_new(nt_ints prompt, const nt_generation_options *options,
                           int64_t final_length);

/* Its length once the pending draws have arrived. */
static inline int64_t nt_coming_length(const nt_request *r) { return r->length + r->pending; }

static inline bool nt_request_is_over(const nt_request *r) { return r->finish || r->is_cancelled; }

/* The rule for the logits of its token `index`. False if nothing needs them. */
bool nt_request_rule_at(const nt_request *request, int64_t index, nt_sample_rule *rule);
/* Puts on the device what its next draw needs. */
void nt_request_upload(nt_request *request, int64_t vocabulary, nt_device device);
/* Takes the outcome of a row: a new token, or the score of a `given` one. */
void nt_request_receive(nt_request *request, const nt_sample_outcome *outcome, bool given);
/* What it has gained, which then counts as reported. */
nt_request_update nt_request_report(nt_request *request);

#endif
