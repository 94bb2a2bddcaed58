// Unpacks a run two codes at a time, straight into the halves of a register of float16 or bfloat16.
// Conversion instructions would take longer than reading the codes does.
#pragma once

#include "cuda/quantized/packed_run.cuh"

template <class T, int CODES> struct packed_pairs {
    static constexpr int BITS = NT_CODE_BITS(CODES), COUNT = NT_RUN_CODES / 2;
    // Pair p holds codes first(p) and first(p) + APART, which lie alike in their 16 bits.
    static constexpr int APART = BITS == 8 ? 1 : BITS == 4 ? 4 : 8;
    static NT_DEVICE int first(int p) { return p / APART * 2 * APART + p % APART; }

    static constexpr int FRACTION = same_type<T, float16> ? 10 : 7;
    static constexpr uint32_t BIAS = same_type<T, float16> ? 15 : 127;
    static constexpr uint32_t BOTH = 0x10001u, SIGNS = 0x8000u * BOTH;
    static constexpr uint32_t ONES = (BIAS << FRACTION) * BOTH;
    // The power of two whose last place is 1, so that an integer can be written into its fraction.
    static constexpr uint32_t WHOLE = ((BIAS + FRACTION) << FRACTION) * BOTH;

    static NT_DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
        if constexpr (same_type<T, float16>) return fma_float16_pairs(a, b, c);
#if __CUDA_ARCH__ >= 800
        else return fma_bfloat16_pairs(a, b, c);
#endif
    }

    static NT_DEVICE uint32_t multiply(uint32_t a, uint32_t b) { return fma(a, b, SIGNS); }

    static NT_DEVICE uint32_t shifted(uint32_t bits, int left) {
        return left >= 0 ? bits << left : bits >> -left;
    }

    // Halves h and h + 3 of the three words that hold 16 codes of 6 bits.
    static NT_DEVICE uint32_t halves(const uint32_t *words, int h) {
        return __byte_perm(words[h / 2], words[(h + 3) / 2], h % 2 ? 0x5432 : 0x7610);
    }

    // The code's exponent lands in the low bits of T's, where subnormals stay subnormal, and a
    // product mends the bias.
    static NT_DEVICE uint32_t float6_pair(const uint32_t *words, int i) {
        constexpr int EXPONENT = NT_CODE_EXPONENT_BITS(CODES), AT = FRACTION - (5 - EXPONENT);
        const int h = 6 * i / 16;
        int start = 6 * i % 16;
        uint32_t bits = halves(words, h);
        if (start > 10) { // it lies across two halves
            bits = __byte_perm(bits, halves(words, h + 1), 0x6341);
            start -= 8;
        }
        const uint32_t magnitudes = shifted(bits, AT - start) & (0x1fu << AT) * BOTH;
        const uint32_t rebias = 2 * BIAS + 1 - (1u << (EXPONENT - 1));
        return multiply(and_or(bits << (10 - start), SIGNS, magnitudes),
                        (rebias << FRACTION) * BOTH);
    }

    // Exact, and without the scale.
    static NT_DEVICE uint32_t values(const packed_run<CODES> &run, int p) {
        if constexpr (CODES == NT_CODES_FP8) { // as in float6_pair
            const uint32_t bytes = __byte_perm(run.words[p / 2], 0, p % 2 ? 0x3424 : 0x1404);
            const uint32_t magnitudes = bytes >> (11 - FRACTION) & (0x7fu << (FRACTION - 3)) * BOTH;
            return multiply(and_or(bytes, SIGNS, magnitudes), ((2 * BIAS - 7) << FRACTION) * BOTH);
        } else if constexpr (BITS == 8) { // the low seven bits, less the sign bit's 128
            const uint32_t bytes = __byte_perm(run.words[p / 2], 0, p % 2 ? 0x4342 : 0x4140);
            return fma(and_or(bytes, 0x7fu * BOTH, WHOLE), ONES,
                       and_or(bytes, 0x80u * BOTH, WHOLE | SIGNS));
        } else if constexpr (BITS == 4) { // flipping the sign bit adds 8
            constexpr uint32_t EIGHTS = WHOLE | 8u * BOTH;
            return fma(and_xor(run.words[p / 4] >> 4 * (p % 4), 0xfu * BOTH, EIGHTS), ONES,
                       EIGHTS | SIGNS);
        } else {
            return float6_pair(run.words + p / 8 * 3, p % 8);
        }
    }

    // The same two places of 32 values of T, which `words` holds in their order.
    static NT_DEVICE uint32_t partners(const uint32_t *words, int p) {
        if constexpr (APART == 1) return words[p];
        else
            return __byte_perm(words[first(p) / 2], words[(first(p) + APART) / 2],
                               first(p) % 2 ? 0x7632 : 0x5410);
    }
};
