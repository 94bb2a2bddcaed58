// Loading, evaluating and storing packets of a generated expression, for any kernel that decides
// where they lie. The text of pointwise_source.c comes first.
#pragma once

#include "cuda/pointwise/pointwise_args.h"

constexpr int THREADS = NT_POINTWISE_THREADS;
using offset = offset_type<WIDE_OFFSETS>;

// An input's values at N positions, as they came from memory.
template <class T, int ACCESS, int N> struct input {
    static constexpr bool varies = ACCESS == NT_ACCESS_RUN || ACCESS == NT_ACCESS_ACROSS;
    static constexpr int count = varies ? N : 1;
    packet<T, count> values;

    template <class Offset> NT_DEVICE void load(uint64_t word, Offset at) {
        if constexpr (ACCESS == NT_ACCESS_HOST) memcpy(&values, &word, sizeof(T));
        else values = packet<T, count>::load((const T *)word + at);
    }

    NT_DEVICE wide<T> operator[](int lane) const {
        if constexpr (packet<T, count>::paired) {
            float low, high;
            unpack_pair<T>(values.parts[lane / 2], low, high);
            return lane % 2 ? high : low;
        } else {
            return widen(values.parts[varies ? lane : 0]);
        }
    }
};

// All inputs at N positions. word(o) is the word of operand o, and at(o, access) its offset.
template <int N> struct inputs {
#define DECLARE(I, T, ACCESS) input<T, ACCESS, N> input##I;
    NT_INPUTS(DECLARE)

    template <class Word, class At> NT_DEVICE void load(Word word, At at) {
#define LOAD(I, T, ACCESS) input##I.load(word(OUTPUTS + I), at(OUTPUTS + I, ACCESS));
        NT_INPUTS(LOAD)
    }
};

// Computes and stores the N positions of rows[row]. Inputs that were read across form a square with
// the other rows, which is transposed here at no cost, since all indices are constants.
template <int N, class Word, class At>
NT_DEVICE void finish(const inputs<N> *rows, int row, Word word, At at) {
#define DECLARE_RESULTS(J, T) decltype(expression::result##J) results##J[N];
    NT_OUTPUTS(DECLARE_RESULTS)
#pragma unroll
    for (int lane = 0; lane < N; lane++) {
        expression e;
#define FEED(I, T, ACCESS) \
    e.input##I = ACCESS == NT_ACCESS_ACROSS ? rows[lane].input##I[row] : rows[row].input##I[lane];
        NT_INPUTS(FEED)
        e.evaluate();
#define COLLECT(J, T) results##J[lane] = e.result##J;
        NT_OUTPUTS(COLLECT)
    }
#define STORE(J, T) packet<T, N>::pack(results##J).store((T *)word(J) + at(J, NT_ACCESS_RUN));
    NT_OUTPUTS(STORE)
}
