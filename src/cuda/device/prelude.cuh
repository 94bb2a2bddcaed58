// What NVRTC lacks and every kernel needs: integer types, dtypes, 16-byte accesses and warp sums.
// It comes before every kernel source.
#pragma once

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define NT_DEVICE __device__ __forceinline__

#include "cuda/device/ptx.cuh"
#include "tensor/minifloat.h"

constexpr uint32_t ALL_LANES = 0xffffffffu;
constexpr float LOG2_E = 1.4426950408889634f, LN_2 = 0.6931471805599453f;

struct float16 {
    uint16_t bits;
};
struct bfloat16 {
    uint16_t bits;
};
struct float8_e4m3fn {
    uint8_t bits;
};
struct float8_e5m2 {
    uint8_t bits;
};

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

// element<DTYPE> is the type of that nt_dtype. The numbers are part of the public ABI.
template <int DTYPE> struct element_of;
#define NT_ELEMENT(DTYPE, TYPE) \
    template <> struct element_of<DTYPE> { using type = TYPE; };
NT_ELEMENT(1, bool)
NT_ELEMENT(2, uint8_t)
NT_ELEMENT(3, int8_t)
NT_ELEMENT(4, int16_t)
NT_ELEMENT(5, int32_t)
NT_ELEMENT(6, int64_t)
NT_ELEMENT(7, float16)
NT_ELEMENT(8, bfloat16)
NT_ELEMENT(9, float)
NT_ELEMENT(10, double)
NT_ELEMENT(12, uint16_t)
NT_ELEMENT(13, uint32_t)
NT_ELEMENT(14, float8_e4m3fn)
NT_ELEMENT(15, float8_e5m2)
NT_ELEMENT(17, uint64_t)
template <int DTYPE> using element = typename element_of<DTYPE>::type;

// wide<T> is what arithmetic on T is done in: float, double or int64_t.
NT_DEVICE float widen(float8_e4m3fn x) { return nt_widen_float8_e4m3fn(x.bits); }
NT_DEVICE float widen(float8_e5m2 x) { return float_of_float16((uint16_t)(x.bits << 8)); }
NT_DEVICE float widen(float16 x) { return float_of_float16(x.bits); }
NT_DEVICE float widen(bfloat16 x) { return __uint_as_float((uint32_t)x.bits << 16); }
NT_DEVICE float widen(float x) { return x; }
NT_DEVICE double widen(double x) { return x; }
template <class T> NT_DEVICE int64_t widen(T x) { return (int64_t)x; }
template <class T> using wide = decltype(widen(T()));

// Two floats as a float8 type, `low` at the lower address. What lies beyond the largest finite
// value becomes that value, in both types.
template <class T> NT_DEVICE uint16_t pack_float8_saturating(float low, float high) {
#if __CUDA_ARCH__ >= 890
    return same_type<T, float8_e5m2> ? pack_e5m2(low, high) : pack_e4m3(low, high);
#else
    const auto code = [](float x) -> uint32_t {
        if constexpr (same_type<T, float8_e4m3fn>) return nt_round_to_float8_e4m3fn(x);
        else return nt_round_to_float8_e5m2(fabsf(x) > 57344.0f ? copysignf(57344.0f, x) : x);
    };
    return (uint16_t)(code(high) << 8 | code(low));
#endif
}

template <class T> NT_DEVICE T round_to_float8(float x) {
    // Halfway from the largest e5m2 to 2^16, rounding reaches infinity, which is the next code.
    const bool overflows = same_type<T, float8_e5m2> && fabsf(x) >= 61440.0f;
    return {(uint8_t)(pack_float8_saturating<T>(x, 0.0f) + overflows)};
}

// Rounds to nearest even. A float reaches an integer type through int64_t, and so wraps.
template <class T, class W> NT_DEVICE T narrow(W x) {
    if constexpr (same_type<T, float16>) return {float16_of_float((float)x)};
    else if constexpr (same_type<T, bfloat16>) return {(uint16_t)pack_bfloat16((float)x, 0.0f)};
    else if constexpr (same_type<T, float8_e4m3fn> || same_type<T, float8_e5m2>)
        return round_to_float8<T>((float)x);
    else if constexpr (same_type<T, bool>) return x != 0;
    else if constexpr (same_type<T, uint64_t>) return x < 0 ? (T)(int64_t)x : (T)x;
    else return (T)(wide<T>)x;
}

// Two floats as one register of a 16-bit type, `low` at the lower address.
template <class T> NT_DEVICE uint32_t pack_pair(float low, float high) {
    if constexpr (same_type<T, float16>) return pack_float16(low, high);
    else return pack_bfloat16(low, high);
}

template <class T> NT_DEVICE void unpack_pair(uint32_t pair, float &low, float &high) {
    if constexpr (same_type<T, float16>) {
        low = float_of_float16((uint16_t)pair), high = float_of_float16((uint16_t)(pair >> 16));
    } else {
        low = __uint_as_float(pair << 16), high = __uint_as_float(pair & 0xffff0000u);
    }
}

// mma.sync on operands of T, where float stands for TF32. Before sm_80 there is only float16.
template <class T>
NT_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    if constexpr (same_type<T, float>) return mma_tf32(c, a, b0, b1);
    if constexpr (same_type<T, bfloat16>) return mma_bfloat16(c, a, b0, b1);
#endif
    mma_float16(c, a, b0, b1);
}

template <bool CONDITION, class A, class B> struct choose { using type = A; };
template <class A, class B> struct choose<false, A, B> { using type = B; };

// N neighbours, a power of two, moved in accesses of up to 16 bytes. The address must be aligned
// to that size. 16-bit floats are kept in pairs, so that they stay packed in registers.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) packet {
    static constexpr bool paired = N > 1 && (same_type<T, float16> || same_type<T, bfloat16>);
    typename choose<paired, uint32_t, T>::type parts[paired ? N / 2 : N];

    static NT_DEVICE packet load(const T *address) { return *(const packet *)address; }
    NT_DEVICE void store(T *address) const { *(packet *)address = *this; }

    // For global memory that the kernel does not read back. The compiler takes a plain store apart,
    // and in unrolled loops often fails to join the words again.
    NT_DEVICE void store_global(T *address) const {
        if constexpr (sizeof(packet) < 8) {
            store(address);
        } else {
            uint32_t words[sizeof(packet) / 4];
            memcpy(words, this, sizeof words);
            if constexpr (sizeof(packet) == 8) store_global_pair(address, words);
#pragma unroll
            for (int i = 0; i < (int)sizeof(packet) / 16; i++)
                store_global_words((char *)address + 16 * i, words + 4 * i);
        }
    }

    // `values` is an array of N in registers.
    NT_DEVICE void unpack(wide<T> *values) const {
#pragma unroll
        for (int i = 0; i < (paired ? N / 2 : N); i++) {
            if constexpr (paired) unpack_pair<T>(parts[i], values[2 * i], values[2 * i + 1]);
            else values[i] = widen(parts[i]);
        }
    }

    template <class W> static NT_DEVICE packet pack(const W *values) {
        packet result;
#pragma unroll
        for (int i = 0; i < (paired ? N / 2 : N); i++) {
            if constexpr (paired)
                result.parts[i] = pack_pair<T>((float)values[2 * i], (float)values[2 * i + 1]);
            else result.parts[i] = narrow<T>(values[i]);
        }
        return result;
    }
};

// Combines `value` over each aligned group of LANES lanes. All 32 lanes must call it.
template <int LANES = 32, class V, class F> NT_DEVICE V warp_reduce(V value, F combine) {
#pragma unroll
    for (int hop = LANES / 2; hop > 0; hop /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, hop));
    return value;
}

template <int LANES = 32, class V> NT_DEVICE V warp_sum(V value) {
    return warp_reduce<LANES>(value, [](V a, V b) { return a + b; });
}
