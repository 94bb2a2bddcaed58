// sample_cutoff: the last rank that top_k, top_p and min_p keep, as dispatch/both/sampling.h tells.
// Tiling:  a block for each row.
#include "cuda/decode/row_of_logits.cuh"

constexpr int BINS_EACH = NT_RANK_BINS / NT_CUTOFF_THREADS;

struct crossing {
    uint32_t bin, rest;
};

// The first bin at which the running total reaches `wanted`, and how much it has to give. If none
// does, the last.
NT_DEVICE crossing find_crossing(const uint32_t *bins, uint32_t wanted) {
    __shared__ uint32_t of_warp[32];
    __shared__ crossing found;
    const uint32_t *own = bins + threadIdx.x * BINS_EACH;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    uint32_t sum = 0;
#pragma unroll
    for (int i = 0; i < BINS_EACH; i++) sum += own[i];
    uint32_t running = sum;
#pragma unroll
    for (int hop = 1; hop < 32; hop *= 2) {
        const uint32_t lower = __shfl_up_sync(ALL_LANES, running, hop);
        if (lane >= hop) running += lower;
    }
    if (lane == 31) of_warp[warp] = running;
    if (threadIdx.x == 0) found = {NT_RANK_BINS - 1, ~0u};
    __syncthreads();
    uint32_t before = running - sum + warp_sum(lane < warp ? of_warp[lane] : 0u);
#pragma unroll
    for (int i = 0; i < BINS_EACH; before += own[i++])
        if (before < wanted && before + own[i] >= wanted)
            found = {threadIdx.x * BINS_EACH + i, wanted - before};
    __syncthreads();
    return found;
}

// The first rank at which the `amount`s of the logits add up to `wanted`.
template <class Rank, class Amount>
NT_DEVICE uint32_t find_rank(const row_of_logits &row, uint32_t *bins, uint32_t wanted,
                             Rank rank_of, Amount amount) {
    uint32_t upper = 0;
#pragma unroll 1
    for (int shift = NT_RANK_DIGIT_BITS; shift >= 0; shift -= NT_RANK_DIGIT_BITS) {
#pragma unroll
        for (int i = 0; i < BINS_EACH; i++) bins[threadIdx.x * BINS_EACH + i] = 0;
        __syncthreads();
        row.each([&](float logit, int) {
            const uint32_t rank = rank_of(logit), digits = rank >> shift;
            // The last rank holds every unlikely token, and is found without counting them.
            if (digits >> NT_RANK_DIGIT_BITS == upper && rank < NT_LAST_RANK)
                atomicAdd(&bins[digits % NT_RANK_BINS], amount(logit));
        });
        __syncthreads();
        const crossing found = find_crossing(bins, wanted);
        upper = upper << NT_RANK_DIGIT_BITS | found.bin, wanted = found.rest;
    }
    return upper;
}

extern "C" __global__ void __launch_bounds__(NT_CUTOFF_THREADS)
    sample_cutoff(const nt_sample_args args) {
    follow_previous_kernel();
    __shared__ uint32_t bins[NT_RANK_BINS];
    const row_of_logits row(args);
    if (!nt_sample_filters(row.rule)) return;
    const float top = row.highest();
    const float ranks_per_logit = nt_ranks_per_logit(row.rule);
    const auto rank_of = [&](float logit) { return nt_rank_of_logit(logit, top, ranks_per_logit); };

    uint32_t limit = NT_LAST_RANK;
    if (row.rule.top_k)
        limit = find_rank(row, bins, row.rule.top_k, rank_of, [](float) { return 1u; });
    if (row.rule.top_p > 0) {
        const float factor = LOG2_E * nt_inverse_temperature(row.rule);
        const auto weight = [&](float logit) {
            return rank_of(logit) <= limit ? fast_exp2((logit - top) * factor) : 0.0f;
        };
        float total = 0;
        row.each([&](float logit, int) { total += weight(logit); });
        const float unit = NT_WHOLE_MASS / combine_along_x(total);
        const auto mass = [&](float logit) { return nt_whole_mass(weight(logit) * unit); };
        limit = min(limit, find_rank(row, bins, nt_wanted_mass(row.rule), rank_of, mass));
    }
    if (threadIdx.x == 0)
        args.scratch[blockIdx.x].cutoff = {top, min(limit, nt_least_likely_rank(row.rule))};
}
