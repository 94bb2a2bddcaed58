/* Drawing tokens, by the method of dispatch/both/sampling.h. */
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/decode.h"

#ifdef NT_BUILDING_FLOAT32
#include "cpu/vector/float_math.h"

#define RUN 256
#define TOKEN_COST 8

typedef struct {
    uint32_t bins[NT_RANK_BINS];
    uint32_t *ranks, *amounts; /* of each token */
    int64_t count;
} ranking;

/* The first rank at which the amounts add up to `wanted`, or else the last. */
static uint32_t find_rank(ranking *r, uint32_t wanted) {
    uint32_t upper = 0;
    for (int shift = NT_RANK_DIGIT_BITS; shift >= 0; shift -= NT_RANK_DIGIT_BITS) {
        memset(r->bins, 0, sizeof r->bins);
        for (int64_t i = 0; i < r->count; i++) {
            const uint32_t digits = r->ranks[i] >> shift;
            if (digits >> NT_RANK_DIGIT_BITS == upper)
                r->bins[digits % NT_RANK_BINS] += r->amounts[i];
        }
        uint32_t bin = 0;
        while (bin < NT_RANK_BINS - 1 && r->bins[bin] < wanted) wanted -= r->bins[bin++];
        upper = upper << NT_RANK_DIGIT_BITS | bin;
    }
    return upper;
}

static NT_ALWAYS_INLINE float weight_of(float logit, float top, float factor, bool is_kept) {
    return is_kept ? nt_exp_flushedf((logit - top) * factor) : 0.0F;
}

/* Fills the ranks, and returns the last that is kept. */
static uint32_t find_limit(ranking *r, const float *logits, nt_sample_rule rule) {
    uint32_t *ranks = r->ranks, *amounts = r->amounts;
    float top = -INFINITY, total = 0;
    NT_VECTOR_FOLD(reduction(max : top))
    for (int64_t i = 0; i < r->count; i++) top = logits[i] > top ? logits[i] : top;
    if (!isfinite(top)) top = 0;
    const float ranks_per_logit = nt_ranks_per_logit(rule);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < r->count; i++) {
        ranks[i] =
            nt_rank_of_logit(isfinite(logits[i]) ? logits[i] : -INFINITY, top, ranks_per_logit);
        amounts[i] = 1;
    }
    const uint32_t limit = rule.top_k ? find_rank(r, rule.top_k) : NT_LAST_RANK;
    if (rule.top_p == 0) return limit;

    const uint32_t weighed = limit < NT_LAST_RANK ? limit : NT_LAST_RANK - 1;
    const float factor = nt_inverse_temperature(rule);
    NT_VECTOR_FOLD(reduction(+ : total))
    for (int64_t i = 0; i < r->count; i++)
        total += weight_of(logits[i], top, factor, ranks[i] <= weighed);
    const float unit = NT_WHOLE_MASS / fmaxf(total, 1.0F);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < r->count; i++)
        amounts[i] = nt_whole_mass(weight_of(logits[i], top, factor, ranks[i] <= weighed) * unit);
    const uint32_t by_mass = find_rank(r, nt_wanted_mass(rule));
    return by_mass < limit ? by_mass : limit;
}

static void add_noise(float *scores, nt_sample_rule rule, int64_t first) {
    uint32_t bits[RUN];
    for (int i = 0; i < RUN; i += 4) {
        const nt_philox_block block = nt_sample_bits(rule, first + i);
        memcpy(bits + i, &block, sizeof block);
    }
    NT_VECTOR_LOOP
    for (int i = 0; i < RUN; i++)
        scores[i] -= rule.temperature * nt_logf(-nt_log1pf(-nt_open_unit_float(bits[i])));
}

/* `r` is NULL unless the rule filters. */
static int32_t draw(const float *logits, int64_t count, nt_sample_rule rule, ranking *r) {
    const int64_t limit = r ? nt_min64(find_limit(r, logits, rule), nt_least_likely_rank(rule)) : 0;
    nt_candidate best = {-INFINITY, 0};
    for (int64_t first = 0; first < count; first += RUN) {
        float scores[RUN] = {0};
        const int64_t here = nt_min64(RUN, count - first);
        bool any_kept = false;
        for (int64_t i = 0; i < here; i++) {
            const bool dropped = r && r->ranks[first + i] > limit && isfinite(logits[first + i]);
            scores[i] = dropped ? -INFINITY : logits[first + i];
            any_kept |= !dropped;
        }
        if (!any_kept) continue;
        if (rule.temperature > 0) add_noise(scores, rule, first);
        for (int64_t i = 0; i < here; i++)
            if (!(scores[i] <= best.score))
                best = nt_better_candidate(best, (nt_candidate){scores[i], (int32_t)(first + i)});
    }
    return nt_winning_token(best);
}

static void score(nt_sample_outcome *outcome, const float *logits, int64_t count,
                  int alternatives) {
    float top = -INFINITY;
    NT_VECTOR_FOLD(reduction(max : top))
    for (int64_t i = 0; i < count; i++) top = logits[i] > top ? logits[i] : top;
    float total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        const int64_t end = nt_min64(first + RUN, count);
        float part = 0;
        NT_VECTOR_FOLD(reduction(+ : part))
        for (int64_t i = first; i < end; i++) part += nt_exp_flushedf(logits[i] - top);
        total += part;
    }
    const float log_total = logf(total);
    outcome->log_probability = logits[outcome->token] - top - log_total;

    nt_candidate last = {INFINITY, -1};
    for (int i = 0; i < alternatives; i++) {
        nt_candidate best = {-INFINITY, -1};
        for (int32_t token = 0; token < count; token++)
            if (logits[token] > best.score &&
                nt_comes_after((nt_candidate){logits[token], token}, last))
                best = (nt_candidate){logits[token], token};
        last = best;
        outcome->alternatives[i] = best.token;
        outcome->alternative_log_probabilities[i] = best.score - top - log_total;
    }
}

static void draw_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_array *all = &call->in[NT_SAMPLE_LOGITS];
    const int64_t count = all->shape[1];
    ranking *r = share.scratch;
    r->count = count;
    r->ranks = (uint32_t *)(r + 1);
    r->amounts = r->ranks + count;
    float *widened = (float *)(r->amounts + count), *adjusted = widened + count;
    for (int64_t row = share.begin; row < share.end; row++) {
        const nt_sample_rule rule = ((const nt_sample_rule *)call->in[NT_SAMPLE_RULES].data)[row];
        nt_sample_outcome *outcome = (nt_sample_outcome *)call->out[NT_SAMPLE_OUTCOMES].data + row;
        const float *logits = nt_read_run(all->data, all->dtype, row * count, count, widened);
        outcome->token = rule.given;
        if (rule.given < 0) {
            for (int i = 0; rule.adjustments && i < count; i++)
                adjusted[i] = nt_adjusted_logit(rule, logits[i], i, (int)count);
            outcome->token = draw(rule.adjustments ? adjusted : logits, count, rule,
                                  nt_sample_filters(rule) ? r : NULL);
            nt_count_drawn_token(rule, outcome->token, (int)count);
        }
        if (rule.alternatives >= 0 && outcome->token >= 0)
            score(outcome, logits, count, rule.alternatives);
    }
}

void NT_VARIANT(nt_cpu_sample)(const nt_call *call) {
    const int64_t count = call->in->shape[1];
    const size_t scratch_bytes = sizeof(ranking) + 4 * (size_t)count * sizeof(float);
    nt_parallel_for((nt_work){call->in->shape[0], count * TOKEN_COST, scratch_bytes}, draw_rows,
                    call);
}

NT_CPU_FLOAT32_KERNEL(sample)
#endif
