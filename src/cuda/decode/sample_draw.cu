// sample_draw: the winning token of each row, as dispatch/both/sampling.h tells.
// Tiling:  rows along x, and several blocks for each along y. The last to end compares the winners.
// Assumes: sample_cutoff ran before it, if the row's rule filters.
#include "cuda/decode/decode_args.h"
#include "cuda/device/last_block.cuh"
#include "cuda/device/team.cuh"

extern "C" __global__ void __launch_bounds__(NT_DECODE_THREADS)
    sample_draw(const nt_sample_args args) {
    follow_previous_kernel();
    const int64_t row = blockIdx.x;
    const nt_sample_rule rule = args.rules[row];
    if (rule.given >= 0) {
        if (threadIdx.x == 0 && blockIdx.y == 0) args.outcomes[row].token = rule.given;
        return;
    }
    const auto *logits = (const element<DTYPE> *)args.logits + row * args.vocabulary;
    nt_sample_scratch &scratch = args.scratch[row];
    const nt_sample_cutoff cutoff = scratch.cutoff;
    const bool filters = nt_sample_filters(rule);
    const float ranks_per_logit = nt_ranks_per_logit(rule);

    const nt_candidate none = {-INFINITY, 0};
    nt_candidate best = none;
    for (int start = (blockIdx.y * NT_DECODE_THREADS + threadIdx.x) * 4; start < args.vocabulary;
         start += gridDim.y * NT_DECODE_THREADS * 4) {
        float scores[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            scores[i] = start + i < args.vocabulary ? widen(logits[start + i]) : -INFINITY;
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (start + i < args.vocabulary)
                scores[i] = nt_adjusted_logit(rule, scores[i], start + i, args.vocabulary);
        if (rule.temperature > 0) {
            const nt_philox_block bits = nt_sample_bits(rule, start);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const bool dropped =
                    filters && isfinite(scores[i]) &&
                    nt_rank_of_logit(scores[i], cutoff.top, ranks_per_logit) > cutoff.limit;
                const float noise = -logf(-log1pf(-nt_open_unit_float(bits.word[i])));
                scores[i] = dropped ? -INFINITY : scores[i] + rule.temperature * noise;
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++) best = nt_better_candidate(best, {scores[i], start + i});
    }
    const auto better = [](nt_candidate a, nt_candidate b) { return nt_better_candidate(a, b); };
    best = combine_along_x(best, better);
    if (threadIdx.x == 0) scratch.best[blockIdx.y] = best;
    if (!ends_last(&scratch.finished, gridDim.y)) return;

    best = none;
    if (threadIdx.x < gridDim.y)
        best = {__ldcg(&scratch.best[threadIdx.x].score), __ldcg(&scratch.best[threadIdx.x].token)};
    best = combine_along_x(best, better);
    if (threadIdx.x != 0) return;
    args.outcomes[row].token = nt_winning_token(best);
    nt_count_drawn_token(rule, nt_winning_token(best), args.vocabulary);
}
