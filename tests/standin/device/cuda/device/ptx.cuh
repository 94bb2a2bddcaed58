// The host's twin of src/cuda/device/ptx.cuh, which has the contracts.
#pragma once

inline float float_of_float16(uint16_t bits) { return standin->widen_float16(bits); }
inline uint16_t float16_of_float(float value) { return standin->narrow_float16(value); }

inline uint32_t pack_float16(float low, float high) {
    return (uint32_t)float16_of_float(high) << 16 | float16_of_float(low);
}

__attribute__((noinline)) inline uint32_t standin_narrow_bfloat16(float value) {
    const uint32_t bits = __float_as_uint(value);
    return isnan(value) ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

inline uint32_t pack_bfloat16(float low, float high) {
    return standin_narrow_bfloat16(high) << 16 | standin_narrow_bfloat16(low);
}

#if __CUDA_ARCH__ >= 890
#include "tensor/minifloat.h"

inline uint16_t pack_e4m3(float low, float high) {
    return (uint16_t)(nt_round_to_float8_e4m3fn(high) << 8 | nt_round_to_float8_e4m3fn(low));
}

inline uint16_t pack_e5m2(float low, float high) {
    const auto code = [](float x) {
        return nt_round_to_float8_e5m2(fabsf(x) > 57344.0f ? copysignf(57344.0f, x) : x);
    };
    return (uint16_t)(code(high) << 8 | code(low));
}
#endif

// A float holds the product exactly, but the sum may be rounded twice.
__attribute__((noinline)) inline uint32_t fma_float16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    const auto half = [=](int shift) {
        return float_of_float16(a >> shift) * float_of_float16(b >> shift) +
               float_of_float16(c >> shift);
    };
    return pack_float16(half(0), half(16));
}

#if __CUDA_ARCH__ >= 800
__attribute__((noinline)) inline uint32_t fma_bfloat16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    const auto half = [=](int shift) {
        return __uint_as_float(a >> shift << 16) * __uint_as_float(b >> shift << 16) +
               __uint_as_float(c >> shift << 16);
    };
    return pack_bfloat16(half(0), half(16));
}
#endif

inline uint32_t and_or(uint32_t a, uint32_t b, uint32_t c) { return (a & b) | c; }
inline uint32_t and_xor(uint32_t a, uint32_t b, uint32_t c) { return (a & b) ^ c; }

__attribute__((noinline)) inline float standin_flush(float x) {
    return fabsf(x) < __FLT_MIN__ ? copysignf(0.0f, x) : x;
}

inline float fast_exp2(float x) { return standin_flush(exp2f(x)); }
inline float fast_reciprocal(float x) { return standin_flush(1.0f / standin_flush(x)); }

inline void store_global_words(void *to, const uint32_t *words) {
    *(uint4 *)to = {words[0], words[1], words[2], words[3]};
}

inline void store_global_pair(void *to, const uint32_t *words) {
    *(uint2 *)to = {words[0], words[1]};
}

inline char *dynamic_shared() { return standin->dynamic_shared; }
inline uint32_t shared_address(const void *pointer) { return standin->shared_address(pointer); }

inline void copy_commit() { standin->copy_commit(); }
template <int PENDING> void copy_wait() { standin->copy_wait(PENDING); }

inline void copy_async(uint32_t to, const void *from, bool valid) {
    standin->copy_async(to, from, valid);
#if __CUDA_ARCH__ < 800
    copy_commit();
    copy_wait<0>();
#endif
}

template <bool TRANSPOSE> void load_matrices(uint32_t (&r)[4], uint32_t row_address) {
    standin->load_matrices(r, row_address, TRANSPOSE);
}

inline void mma_float16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    standin->mma(c, a, b0, b1, STANDIN_FLOAT16);
}

#if __CUDA_ARCH__ >= 800
inline void mma_bfloat16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    standin->mma(c, a, b0, b1, STANDIN_BFLOAT16);
}

inline void mma_tf32(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    standin->mma(c, a, b0, b1, STANDIN_TF32);
}

inline uint32_t round_tf32(float value) {
    const uint32_t bits = __float_as_uint(value);
    return isfinite(value) ? (bits + 0x1000u) & ~0x1fffu : bits;
}
#endif

NT_DEVICE void load_streaming_words(uint32_t *words, const void *from) {
    const uint4 data = *(const uint4 *)from;
    words[0] = data.x, words[1] = data.y, words[2] = data.z, words[3] = data.w;
}
