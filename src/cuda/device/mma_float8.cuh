// Matmuls of float8 by mma.sync. A GPU with no such instruction widens to float16 in registers,
// and so does any under WIDENS, which lets a newer one test that.
#pragma once

#include "cuda/device/ptx_8bit.cuh"
#include "cuda/matmul/matmul_tile.cuh"

#if defined(NT_HAS_FLOAT8_MMA) && !WIDENS
constexpr float SUM_FACTOR = 1;

NT_DEVICE void multiply_float8(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (!PROMOTES) return mma_float8<operand, b_operand>(sums, a, b0, b1);
    float part[4] = {};
    mma_float8<operand, b_operand>(part, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] += part[i];
}
#else
// What the finished sums must be multiplied by: an e4m3 keeps its exponent's bits, so as a float16
// it is 256 times too small.
constexpr float SUM_FACTOR =
    (same_type<operand, float8_e4m3fn> ? 256 : 1) * (same_type<b_operand, float8_e4m3fn> ? 256 : 1);

// Bytes 1 and 3 of the word, as two float16.
template <class T> NT_DEVICE uint32_t widen_odd_bytes(uint32_t word) {
    if constexpr (same_type<T, float8_e5m2>) return word & 0xff00ff00u;
    const uint32_t size = (word & 0x7f007f00u) >> 1;
    const uint32_t nan = (size + 0x00800080u) & 0x40004000u; // only its seven ones carry that far
    return (word & 0x80008000u) | size | nan;
}

// The odd places of k, then the even: the order is of no account, as it is the same in a and b.
NT_DEVICE void multiply_float8(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#pragma unroll
    for (int shift = 0; shift <= 8; shift += 8) {
        uint32_t halves[4];
#pragma unroll
        for (int i = 0; i < 4; i++) halves[i] = widen_odd_bytes<operand>(a[i] << shift);
        mma_float16(sums, halves, widen_odd_bytes<b_operand>(b0 << shift),
                    widen_odd_bytes<b_operand>(b1 << shift));
    }
}
#endif
