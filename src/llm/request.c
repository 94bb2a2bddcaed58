#include "llm/request.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ops.h"

static_assert(sizeof(nt_token_score) == sizeof(nt_sample_outcome) &&
                  NT_MAX_ALTERNATIVES == NT_SCORED_ALTERNATIVES,
              "an outcome is handed out as a score");

bool nt_generation_options_ok(const nt_generation_options *o, int64_t vocabulary) {
    if (o->max_new_tokens < 0)
        nt_fail(NT_ERROR_VALUE, "generate: max_new_tokens is %lld; it cannot be negative",
                (long long)o->max_new_tokens);
    if (!(o->repetition_penalty >= 0) ||
        !isfinite((float)(o->repetition_penalty + fabs(o->presence_penalty) +
                          fabs(o->frequency_penalty))))
        nt_fail(NT_ERROR_VALUE,
                "generate: got the penalties %g for repetition, %g for presence and %g for "
                "frequency; all must be finite, and the first cannot be negative",
                o->repetition_penalty, o->presence_penalty, o->frequency_penalty);
    if (o->alternatives < 0 || o->alternatives > NT_MAX_ALTERNATIVES)
        nt_fail(NT_ERROR_VALUE, "generate: got %d alternatives to score; pass from 0 to %d",
                o->alternatives, NT_MAX_ALTERNATIVES);
    for (int i = 0; i < o->biased_tokens.count && !nt_failed(); i++)
        if (o->biased_tokens.items[i] < 0 || o->biased_tokens.items[i] >= vocabulary ||
            !((float)o->biases[i] < INFINITY))
            nt_fail(
                NT_ERROR_VALUE,
                "generate: got the bias %g for the token %lld; pass one below infinity, for one "
                "of the model's %lld tokens",
                o->biases[i], (long long)o->biased_tokens.items[i], (long long)vocabulary);
    return !nt_failed();
}

static void destroy(void *object) {
    nt_request *r = object;
    nt_release(r->adjustments);
    const void *owned[] = {r->options.stop_tokens.items,
                           r->options.biased_tokens.items,
                           r->options.biases,
                           r->tokens,
                           r->pages,
                           r->scores,
                           r->allowed};
    for (int i = 0; i < NT_COUNT_OF(owned); i++) free((void *)owned[i]);
    free(r);
}

/* Of items of eight bytes. */
static void *copy_of(const void *items, int count) {
    void *copy = count > 0 ? nt_allocate((size_t)count, sizeof(int64_t)) : NULL;
    return copy ? memcpy(copy, items, (size_t)count * sizeof(int64_t)) : NULL;
}

nt_request *nt_request_new(nt_ints prompt, const nt_generation_options *options,
                           int64_t final_length) {
    nt_request *r = nt_object_new(sizeof *r, destroy);
    if (!r) return NULL;
    r->options = *options;
    r->options.sampling.generator = NULL;
    r->options.stop_tokens.items = copy_of(options->stop_tokens.items, options->stop_tokens.count);
    r->options.biased_tokens.items =
        copy_of(options->biased_tokens.items, options->biased_tokens.count);
    r->options.biases = copy_of(options->biases, options->biased_tokens.count);
    r->tokens = copy_of(prompt.items, prompt.count);
    r->token_capacity = (size_t)prompt.count;
    r->length = r->prompt_length = r->reported = prompt.count;
    r->final_length = final_length;
    r->scored = options->scores_prompt ? 1 : prompt.count;
    r->cached = -1;
    if (final_length == prompt.count && r->scored == prompt.count)
        r->finish = NT_FINISHED_BY_LENGTH;
    return r;
}

bool nt_request_rule_at(const nt_request *r, int64_t index, nt_sample_rule *rule) {
    const bool is_given = index + 1 < r->prompt_length;
    if (is_given ? index + 1 < r->scored : index + 1 < nt_coming_length(r)) return false;
    *rule = r->rule;
    if (is_given) rule->given = (int32_t)r->tokens[index + 1];
    else rule->offset += (uint64_t)(index + 1 - r->prompt_length);
    if (is_given || r->options.scores) rule->alternatives = r->options.alternatives;
    return true;
}

static bool adjusts_logits(const nt_request *r) {
    return r->rule.repetition_penalty != 1 || r->rule.presence_penalty != 0 ||
           r->rule.frequency_penalty != 0 || r->options.biased_tokens.count > 0 ||
           r->options.is_constrained;
}

static void upload_words(nt_request *r, int64_t start, const void *words, int64_t count) {
    nt_tensor *source = nt_from_data(words, NT_SHAPE(count), (nt_options){NT_INT32, NT_CPU});
    nt_copy_(nt_narrow(r->adjustments, 0, start, count), source, true);
}

static void make_adjustments(nt_request *r, int64_t vocabulary, nt_device device) {
    const int64_t count = NT_ADJUSTMENT_WORDS(vocabulary);
    float *words = nt_scope_alloc((size_t)count, sizeof *words);
    if (!words) return;
    const nt_ints biased = r->options.biased_tokens;
    for (int i = 0; i < biased.count; i++) words[biased.items[i]] += (float)r->options.biases[i];
    for (int64_t i = 0; i < r->prompt_length; i++) words[vocabulary + r->tokens[i]] = 0.5F;
    memset(words + 2 * vocabulary, 0xff, (size_t)(count - 2 * vocabulary) * sizeof *words);
    r->adjustments = nt_empty(NT_SHAPE(count), (nt_options){NT_INT32, device});
    upload_words(r, 0, words, count);
    if (!nt_failed()) r->rule.adjustments = nt_first_element(r->adjustments, true, "generating");
    r->adjustments = nt_failed() ? NULL : nt_retain(r->adjustments);
}

void nt_request_upload(nt_request *r, int64_t vocabulary, nt_device device) {
    if (!adjusts_logits(r) || nt_failed()) return;
    const nt_scope scope = nt_scope_begin();
    if (!r->adjustments) make_adjustments(r, vocabulary, device);
    if (r->allowed) upload_words(r, 2 * vocabulary, r->allowed, nt_ceil_div(vocabulary, 32));
    nt_scope_end(scope);
}

static bool is_stop_token(const nt_request *r, int64_t token) {
    for (int i = 0; i < r->options.stop_tokens.count; i++)
        if (r->options.stop_tokens.items[i] == token) return true;
    return false;
}

void nt_request_receive(nt_request *r, const nt_sample_outcome *outcome, bool given) {
    if (given) r->pending_scores--;
    else r->pending--;
    if (nt_request_is_over(r)) return;
    if (outcome->token < 0 || (given && isnan(outcome->log_probability))) {
        r->finish = NT_FAILED_BY_NAN;
        return;
    }
    if (!nt_reserve(&r->tokens, &r->token_capacity, (size_t)r->length + 1, sizeof *r->tokens) ||
        !nt_reserve(&r->scores, &r->score_capacity, (size_t)r->score_count + 1,
                    sizeof *r->scores)) {
        r->finish = NT_FAILED_BY_MEMORY;
        return;
    }
    if (given || r->options.scores) memcpy(&r->scores[r->score_count++], outcome, sizeof *outcome);
    if (!given) r->tokens[r->length++] = outcome->token;
    if (!given && is_stop_token(r, outcome->token)) r->finish = NT_FINISHED_BY_STOP;
    else if (r->length == r->final_length && r->scored == r->prompt_length && !r->pending_scores)
        r->finish = NT_FINISHED_BY_LENGTH;
}

nt_request_update nt_request_report(nt_request *r) {
    const nt_request_update update = {
        .request = r->id,
        .tokens = {r->tokens + r->reported, (int)(r->length - r->reported)},
        .scores = r->scores,
        .score_count = r->score_count,
        .cached_tokens = nt_max64(r->cached, 0),
        .finish = r->finish};
    r->reported = r->length;
    r->score_count = 0;
    return update;
}
