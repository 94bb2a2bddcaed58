// decode_route and decode_combine: the two ends of a mixture of experts.
// Tiling:  a warp routes a row. A thread combines one feature, with rows along x.
// Why:     a row's results are added in the order of its choices, so no atomics are needed.
#include "cuda/decode/decode_args.h"
#include "cuda/device/team.cuh"

extern "C" __global__ void __launch_bounds__(32) decode_route(const nt_decode_experts_args args) {
    follow_previous_kernel();
    const float *logits = args.x + (int64_t)blockIdx.x * args.width;
    int32_t *experts = args.experts + (int64_t)blockIdx.x * args.chosen;
    float *shares = args.shares + (int64_t)blockIdx.x * args.chosen;
    const auto better = [](nt_candidate a, nt_candidate b) { return nt_better_candidate(a, b); };
    nt_candidate last = {INFINITY, -1};
    float top = 0, total = 0;
    for (int choice = 0; choice < args.chosen; choice++) {
        nt_candidate best = {-INFINITY, 0};
        for (int i = threadIdx.x; i < args.width; i += 32)
            if (nt_comes_after({logits[i], i}, last)) best = better(best, {logits[i], i});
        last = combine_along_x(best, better);
        if (choice == 0) top = last.score;
        total += expf(last.score - top);
        if (threadIdx.x == 0) experts[choice] = last.token, shares[choice] = expf(last.score - top);
    }
    if (!args.normalize) {
        total = 0;
        for (int i = threadIdx.x; i < args.width; i += 32) total += expf(logits[i] - top);
        total = warp_sum(total);
    }
    for (int choice = 0; threadIdx.x == 0 && choice < args.chosen; choice++)
        shares[choice] /= total;
}

extern "C" __global__ void __launch_bounds__(NT_DECODE_THREADS)
    decode_combine(const nt_decode_experts_args args) {
    follow_previous_kernel();
    const int64_t row = blockIdx.x, i = blockIdx.y * NT_DECODE_THREADS + threadIdx.x;
    if (i >= args.width) return;
    float sum = 0;
    for (int64_t at = row * args.chosen; at < (row + 1) * args.chosen; at++)
        sum += args.shares[at] * args.x[at * args.width + i];
    args.y[row * args.width + i] += sum;
}
