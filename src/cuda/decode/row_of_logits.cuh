// A pass of a whole block over the logits of its row. They are in L2, so it keeps many loads in
// flight.
#pragma once

#include "cuda/decode/decode_args.h"
#include "cuda/device/team.cuh"

struct row_of_logits {
    static constexpr int IN_FLIGHT = 16;
    const element<DTYPE> *logits;
    int count;
    nt_sample_rule rule;

    NT_DEVICE explicit row_of_logits(const nt_sample_args &args)
        : logits((const element<DTYPE> *)args.logits + (int64_t)blockIdx.x * args.vocabulary),
          count(args.vocabulary), rule(args.rules[blockIdx.x]) {}

    // Calls visit(logit, token), also with minus infinity for some tokens past the end.
    template <bool ADJUSTS = true, class F> NT_DEVICE void each(F visit) const {
        if (ADJUSTS && rule.adjustments) {
#pragma unroll 4
            for (int token = threadIdx.x; token < count; token += NT_CUTOFF_THREADS)
                visit(nt_adjusted_logit(rule, widen(logits[token]), token, count), token);
            return;
        }
#pragma unroll 1
        for (int start = threadIdx.x; start < count; start += IN_FLIGHT * NT_CUTOFF_THREADS) {
            float values[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const int token = start + i * NT_CUTOFF_THREADS;
                values[i] = token < count ? widen(logits[token]) : -INFINITY;
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) visit(values[i], start + i * NT_CUTOFF_THREADS);
        }
    }

    template <bool ADJUSTS = true> NT_DEVICE float highest() const {
        float top = -INFINITY;
        each<ADJUSTS>([&](float logit, int) { top = fmaxf(top, logit); });
        return combine_along_x(top, [](float a, float b) { return fmaxf(a, b); });
    }
};
