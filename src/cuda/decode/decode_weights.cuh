// A thread's run of one line of a weight, which it reads once: 16 bytes of floats, or half a run of
// packed codes.
#pragma once

#include "cuda/decode/decode_args.h"
#include "dispatch/both/packed.h"

template <class T> struct float_weights {
    static constexpr int COUNT = 16 / sizeof(T);
    packet<T, COUNT> values;

    NT_DEVICE void load(const nt_decode_linear_args &args, int line, int k) {
        uint32_t words[4];
        load_streaming_words(words, (const T *)args.weight + (int64_t)line * args.k + k);
        memcpy(&values, words, sizeof words);
    }

    NT_DEVICE float add_products(float sum, const float *x) const {
        float factors[COUNT];
        values.unpack(factors);
#pragma unroll
        for (int j = 0; j < COUNT; j++) sum += x[j] * factors[j];
        return sum;
    }
};

// Unless SCALED, a line has one scale, which is left to the caller.
template <class T, int CODES, bool SCALED> struct packed_weights {
    static constexpr int COUNT = NT_DECODE_CODES, BITS = NT_CODE_BITS(CODES);
    static constexpr int WORDS = COUNT * BITS / 32;
    uint32_t words[WORDS];
    T scale;

    NT_DEVICE void load(const nt_decode_linear_args &args, int line, int k) {
        const uint32_t *from =
            (const uint32_t *)args.weight + ((int64_t)line * (args.k / COUNT) + k / COUNT) * WORDS;
        if constexpr (WORDS == 4) {
            load_streaming_words(words, from);
        } else if constexpr (WORDS == 2) {
            const uint2 pair = __ldcs((const uint2 *)from);
            words[0] = pair.x, words[1] = pair.y;
        } else {
#pragma unroll
            for (int i = 0; i < WORDS; i++) words[i] = __ldcs(from + i);
        }
        if (SCALED)
            scale =
                ((const T *)args
                     .scales)[(int64_t)line * args.groups + (k / NT_RUN_CODES >> args.group_shift)];
    }

    // Conversion instructions are too slow. So an integer, with its sign flipped, is masked into
    // the fraction of the power of two at which its last bit counts 1.
    NT_DEVICE float value(int i) const {
        if (BITS == 6 || CODES == NT_CODES_FP8) return nt_value_in_run(CODES, words, i);
        const int place = i * BITS % 16;
        const uint32_t half = words[i * BITS / 32] >> (i * BITS & 16), sign = 1u << (BITS - 1);
        const uint32_t zero = (127u + 23 - place) << 23 | sign << place;
        return __uint_as_float(and_xor(half, (2 * sign - 1) << place, zero)) -
               __uint_as_float(zero);
    }

    NT_DEVICE float add_products(float sum, const float *x) const {
        float own = SCALED ? 0 : sum;
#pragma unroll
        for (int j = 0; j < COUNT; j++) own += x[j] * value(j);
        return SCALED ? sum + own * widen(scale) : own;
    }
};
