// sample_score: the log-probabilities of each row's token, and of the likeliest ones.
// Tiling:  a block for each row, with a pass for each alternative.
// Assumes: sample_draw ran before it.
#include "cuda/decode/row_of_logits.cuh"

extern "C" __global__ void __launch_bounds__(NT_CUTOFF_THREADS)
    sample_score(const nt_sample_args args) {
    follow_previous_kernel();
    const row_of_logits row(args);
    nt_sample_outcome &outcome = args.outcomes[blockIdx.x];
    if (row.rule.alternatives < 0 || outcome.token < 0) return;
    const float top = row.highest<false>();
    float total = 0;
    row.each<false>([&](float logit, int) { total += expf(logit - top); });
    const float log_total = logf(combine_along_x(total));
    if (threadIdx.x == 0)
        outcome.log_probability = widen(row.logits[outcome.token]) - top - log_total;

    const auto better = [](nt_candidate a, nt_candidate b) { return nt_better_candidate(a, b); };
    nt_candidate last = {INFINITY, -1};
#pragma unroll 1
    for (int i = 0; i < row.rule.alternatives; i++) {
        nt_candidate best = {-INFINITY, -1};
        row.each<false>([&](float logit, int token) {
            if (nt_comes_after({logit, token}, last)) best = better(best, {logit, token});
        });
        last = combine_along_x(best, better);
        if (threadIdx.x != 0) continue;
        outcome.alternatives[i] = last.token;
        outcome.alternative_log_probabilities[i] = last.score - top - log_total;
    }
}
