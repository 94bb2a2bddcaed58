// What becomes of the sums of one output of a decoding step's matmul.
#pragma once

#include "cuda/decode/decode_args.h"

using T = element<DTYPE>;
constexpr bool GATED = NT_IS_GATED(ENDING);

struct ending {
    int output;
    float biases[2] = {0, 0}, scales[2] = {1, 1}; // of its line, or with a gate its two

    // It reads only parameters, so it may come before the wait.
    NT_DEVICE ending(const nt_decode_linear_args &args, int index) : output(index) {
#pragma unroll
        for (int half = 0; half < 1 + GATED && output < args.outputs; half++) {
            const int line = half * args.outputs + output;
            if (args.bias) biases[half] = widen(((const T *)args.bias)[line]);
            if (FORMAT && !GROUPED) scales[half] = widen(((const T *)args.scales)[line]);
        }
    }

    static NT_DEVICE float times_sigmoid(float factor, float x) { return factor / (1 + expf(-x)); }

    template <class F>
    NT_DEVICE void write(const nt_decode_linear_args &args, int64_t row, F sum_of_half) const {
        using Y = element<Y_DTYPE>;
        Y *const y = (Y *)args.y + row * args.outputs + output;
        float value = scales[0] * sum_of_half(0) + biases[0];
        if (ENDING == NT_DECODE_GELU || ENDING == NT_DECODE_GEGLU)
            value = times_sigmoid(value, NT_GELU_LOGIT(value));
        if (ENDING == NT_DECODE_SWIGLU) value = times_sigmoid(value, value);
        if (GATED) value *= scales[1] * sum_of_half(1) + biases[1];
        if (ENDING == NT_DECODE_SOFTCAP) value = args.cap * tanhf(value / args.cap);
        // No other thread adds to it. The atomic only spares the wait for the old value.
        if (ENDING == NT_DECODE_ADD) atomicAdd((float *)y, value);
        else *y = narrow<Y>(value);
    }
};
