/* Drawing a token from logits, with no sort. This file is C and CUDA.
 *
 * The token with the highest logit plus Gumbel noise wins. top_k and top_p keep the tokens up to
 * some rank: a logit's distance below the best, in fixed point. Histograms of its upper and then
 * its lower digit find that rank. They add integers, so the order of addition does not matter.
 * Tokens of one rank are kept or dropped together. */
#ifndef NT_DISPATCH_BOTH_SAMPLING_H
#define NT_DISPATCH_BOTH_SAMPLING_H

#include "dispatch/philox.h"

#define NT_RANK_DIGIT_BITS 12
#define NT_RANK_BINS (1 << NT_RANK_DIGIT_BITS)
#define NT_LAST_RANK (NT_RANK_BINS * NT_RANK_BINS - 1)
#define NT_WHOLE_MASS 0x1p30F /* a probability of one, in a histogram */
#define NT_SAMPLE_MAX_BLOCKS 64

#define NT_SCORED_ALTERNATIVES 20

/* How one row is drawn. */
typedef struct {
    uint64_t seed, offset;
    /* NULL, or NT_ADJUSTMENT_WORDS on the device. For each token a bias; for each how often it was
     * drawn, plus a half if the prompt has it; and for each a bit that allows it. */
    float *adjustments;
    float temperature; /* 0 takes the likeliest token */
    float top_p;       /* 0 keeps all, as for the next two */
    float min_p;
    uint32_t top_k;
    uint32_t stream; /* of random numbers */
    float repetition_penalty, presence_penalty, frequency_penalty;
    int32_t given;        /* unless -1, this token is taken and none is drawn */
    int32_t alternatives; /* how many to score beside the token; -1 scores nothing */
} nt_sample_rule;

#define NT_ADJUSTMENT_WORDS(vocabulary) (2 * (vocabulary) + ((vocabulary) + 31) / 32)

typedef struct {
    int32_t token;
    float log_probability;
    int32_t alternatives[NT_SCORED_ALTERNATIVES];
    float alternative_log_probabilities[NT_SCORED_ALTERNATIVES];
} nt_sample_outcome;

typedef struct {
    float top;      /* the best logit */
    uint32_t limit; /* the last rank that is kept */
} nt_sample_cutoff;

typedef struct {
    float score;
    int32_t token;
} nt_candidate;

/* What the GPU's blocks tell each other about a row. */
typedef struct {
    uint32_t finished;
    nt_sample_cutoff cutoff;
    nt_candidate best[NT_SAMPLE_MAX_BLOCKS];
} nt_sample_scratch;

#define NT_WORDS_OF(type) ((int64_t)sizeof(type) / 4)

NT_BOTH float nt_adjusted_logit(nt_sample_rule rule, float logit, int token, int vocabulary) {
    if (!rule.adjustments) return logit;
    const float *counts = rule.adjustments + vocabulary;
    const uint32_t *allowed = (const uint32_t *)(counts + vocabulary);
    if (!(allowed[token / 32] >> token % 32 & 1)) return -INFINITY;
    const float drawn = floorf(counts[token]);
    if (counts[token] > 0)
        logit = logit > 0 ? logit / rule.repetition_penalty : logit * rule.repetition_penalty;
    if (drawn > 0) logit -= rule.presence_penalty + drawn * rule.frequency_penalty;
    return logit + rule.adjustments[token];
}

NT_BOTH void nt_count_drawn_token(nt_sample_rule rule, int token, int vocabulary) {
    if (rule.adjustments && token >= 0) rule.adjustments[vocabulary + token] += 1;
}

NT_BOTH bool nt_sample_filters(nt_sample_rule rule) {
    return rule.given < 0 && rule.temperature > 0 &&
           (rule.top_k > 0 || rule.top_p > 0 || rule.min_p > 0);
}

/* Ranks span 32 temperatures, beyond which a token has less than 1e-13 of the best one's chance,
 * but no more than 128, so that they tell logits 1e-5 apart. */
NT_BOTH float nt_ranks_per_logit(nt_sample_rule rule) {
    return (float)NT_LAST_RANK / fminf(fmaxf(32.0F * rule.temperature, 1e-20F), 128.0F);
}

NT_BOTH uint32_t nt_rank_of_logit(float logit, float top, float ranks_per_logit) {
    const float rank = (top - logit) * ranks_per_logit;
    return (uint32_t)(int32_t)(rank < (float)NT_LAST_RANK ? rank : (float)NT_LAST_RANK);
}

/* The last rank that min_p keeps. */
NT_BOTH uint32_t nt_least_likely_rank(nt_sample_rule rule) {
    if (rule.min_p == 0) return NT_LAST_RANK;
    return nt_rank_of_logit(rule.temperature * logf(rule.min_p), 0, nt_ranks_per_logit(rule));
}

NT_BOTH float nt_inverse_temperature(nt_sample_rule rule) {
    return 1.0F / fmaxf(rule.temperature, 1e-30F);
}

NT_BOTH uint32_t nt_whole_mass(float mass) { return (uint32_t)(int32_t)(mass + 0.5F); }

NT_BOTH uint32_t nt_wanted_mass(nt_sample_rule rule) {
    return nt_whole_mass(fmaxf(rule.top_p * NT_WHOLE_MASS, 1.0F));
}

/* Token i takes lane i % 4 of this block. */
NT_BOTH nt_philox_block nt_sample_bits(nt_sample_rule rule, int64_t token) {
    return nt_philox(rule.seed, rule.offset, (uint64_t)rule.stream << 32 | (uint64_t)token / 4);
}

/* In (0, 1), and finest near 0, which makes the largest noise. */
NT_BOTH float nt_open_unit_float(uint32_t bits) {
    const float unit = ((float)(int32_t)(bits >> 1) + 0.5F) * 0x1p-31F;
    return unit < 0x1.fffffep-1F ? unit : 0x1.fffffep-1F;
}

/* The higher score, or else the lower token. NaN counts as infinity. */
NT_BOTH nt_candidate nt_better_candidate(nt_candidate best, nt_candidate other) {
    if (other.score != other.score) other.score = INFINITY;
    const bool wins =
        other.score == best.score ? other.token < best.token : other.score > best.score;
    return wins ? other : best;
}

/* Whether `other` comes after `last` in the order of nt_better_candidate. */
NT_BOTH bool nt_comes_after(nt_candidate other, nt_candidate last) {
    return other.score == last.score ? other.token > last.token : other.score < last.score;
}

NT_BOTH int32_t nt_winning_token(nt_candidate best) {
    return fabsf(best.score) < INFINITY ? best.token : -1;
}

#endif
