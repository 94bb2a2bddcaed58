// The online sum of exponentials behind softmax and cross-entropy.
#pragma once

#include "cuda/device/row_reader.cuh"

// For x <= 0, where the error of the product is small beside the largest term, which is 1.
NT_DEVICE float exponential(float x) { return fast_exp2(x * LOG2_E); }
NT_DEVICE double exponential(double x) { return exp(x); }
// Of x - y, in as many instructions where y stays the same.
NT_DEVICE float exponential(float x, float y) { return fast_exp2(fmaf(x, LOG2_E, -y * LOG2_E)); }
NT_DEVICE double exponential(double x, double y) { return exp(x - y); }
NT_DEVICE float logarithm(float x) { return logf(x); }
NT_DEVICE double logarithm(double x) { return log(x); }
NT_DEVICE float larger(float a, float b) { return fmaxf(a, b); }
NT_DEVICE double larger(double a, double b) { return fmax(a, b); }

// The sum of exp(x - top), where top is the largest x so far. A NaN spoils the sum, not the top.
struct exp_sum {
    // The lowest finite value, because a start at -inf would turn an x of -inf into NaN.
    W top = same_type<W, float> ? -3.4028234663852886e38 : -1.7976931348623157e308;
    W sum = 0;

    NT_DEVICE void raise_to(W new_top) {
        sum *= exponential(top - new_top);
        top = new_top;
    }

    template <int COUNT> NT_DEVICE void add(const W (&values)[COUNT]) {
        W new_top = top, added = 0;
#pragma unroll
        for (const W value : values) new_top = larger(new_top, value);
        raise_to(new_top);
#pragma unroll
        for (const W value : values) added += exponential(value - top);
        sum += added;
    }

    NT_DEVICE void combine_team() {
        raise_to(combine_along_x(top, [](W a, W b) { return larger(a, b); }));
        sum = combine_along_x(sum);
    }
};
