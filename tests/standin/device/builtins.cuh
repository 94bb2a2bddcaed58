// What NVRTC gives a kernel without a header, for the host's compiler. It includes no header of the
// host, which keeps a compilation short.
#pragma once

#include "services.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)
// A module's thread-local storage is then exactly its static shared memory, which the driver spoils
// before each block. __global__ and __launch_bounds__ stay in the text, for compiler.c to find.
#define __shared__ static __thread
#define STANDIN_EXPORT __attribute__((visibility("default")))

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

extern "C" {
STANDIN_EXPORT const standin_services *standin;
STANDIN_EXPORT __thread char standin_shared_anchor;
int printf(const char *format, ...);
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
}

#define threadIdx (standin->thread)
#define blockIdx (standin->block)
#define blockDim (standin->threads)
#define gridDim (standin->blocks)
constexpr int warpSize = STANDIN_LANES;

#include "maths.cuh"

// ---- Vectors ----

#define STANDIN_VECTORS(NAME, T)                                       \
    struct alignas(2 * sizeof(T)) NAME##2 {                            \
        T x, y;                                                        \
    };                                                                 \
    struct NAME##3 {                                                   \
        T x, y, z;                                                     \
    };                                                                 \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) NAME##4 {       \
        T x, y, z, w;                                                  \
    };                                                                 \
    inline NAME##2 make_##NAME##2(T x, T y) { return {x, y}; }         \
    inline NAME##3 make_##NAME##3(T x, T y, T z) { return {x, y, z}; } \
    inline NAME##4 make_##NAME##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(char, signed char)
STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(short, short)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(longlong, long long)
STANDIN_VECTORS(ulonglong, unsigned long long)
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(double, double)

// ---- Barriers, shuffles and votes ----

inline void __syncthreads() { standin->barrier(0); }
inline int __syncthreads_count(int vote) { return standin->barrier(vote); }
inline int __syncthreads_or(int vote) { return standin->barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return standin->barrier(!vote) == 0; }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __trap() { standin->trap(); }

namespace standin_detail {

template <class T> struct exactly { using type = T; };
template <class T> using same = typename exactly<T>::type;

struct exchange {
    unsigned long long given, taken;
    unsigned source;
};

// A lane that takes no part has no value to give.
inline void shuffle_all(void *const records[]) {
    for (int lane = 0; lane < STANDIN_LANES; lane++) {
        exchange *mine = (exchange *)records[lane];
        if (!mine) continue;
        const exchange *source = (exchange *)records[mine->source];
        mine->taken = source ? source->given : ~0ull;
    }
}

// Tells each lane which lanes gave the value `source`, or else the same value as it.
template <bool MATCH> void compare_all(void *const records[]) {
    for (int lane = 0; lane < STANDIN_LANES; lane++) {
        exchange *mine = (exchange *)records[lane];
        for (int other = 0; mine && other < STANDIN_LANES; other++) {
            const exchange *theirs = (exchange *)records[other];
            if (theirs && theirs->given == (MATCH ? mine->given : mine->source))
                mine->taken |= 1u << other;
        }
    }
}

template <class R, class T>
__attribute__((noinline)) R meet(unsigned mask, T value, unsigned source, standin_combine combine) {
    exchange record = {0, 0, source};
    __builtin_memcpy(&record.given, &value, sizeof value);
    standin->meet(mask, &record, combine);
    R result;
    __builtin_memcpy(&result, &record.taken, sizeof result);
    return result;
}

// `place` counts within the lane's group of `width`. Outside it, a lane keeps its own value.
template <class T> T shuffle(unsigned mask, T value, int place, int width) {
    const unsigned first = standin->lane & ~(width - 1);
    return meet<T>(mask, value, place >= 0 && place < width ? first + place : standin->lane,
                   shuffle_all);
}

inline int place_in(int width) { return standin->lane & (width - 1); }

} // namespace standin_detail

template <class T> auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return standin_detail::shuffle(mask, +value, source & (width - 1), width);
}
template <class T> auto __shfl_up_sync(unsigned mask, T value, int hop, int width = 32) {
    return standin_detail::shuffle(mask, +value, standin_detail::place_in(width) - hop, width);
}
template <class T> auto __shfl_down_sync(unsigned mask, T value, int hop, int width = 32) {
    return standin_detail::shuffle(mask, +value, standin_detail::place_in(width) + hop, width);
}
template <class T> auto __shfl_xor_sync(unsigned mask, T value, int hop, int width = 32) {
    return standin_detail::shuffle(mask, +value, standin_detail::place_in(width) ^ hop, width);
}
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    return standin_detail::meet<unsigned>(mask, value, 0, standin_detail::compare_all<true>);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return standin_detail::meet<unsigned>(mask, int(vote != 0), 1,
                                          standin_detail::compare_all<false>);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { standin->meet(mask, nullptr, nullptr); }

// ---- Memory. One thread runs at a time, so everything is atomic. ----

#define STANDIN_ATOMIC(NAME, RESULT)                                       \
    template <class T> T NAME(T *address, standin_detail::same<T> value) { \
        const T old = *address;                                            \
        *address = (RESULT);                                               \
        return old;                                                        \
    }
STANDIN_ATOMIC(atomicAdd, old + value)
STANDIN_ATOMIC(atomicSub, old - value)
STANDIN_ATOMIC(atomicExch, value)
STANDIN_ATOMIC(atomicMin, value < old ? value : old)
STANDIN_ATOMIC(atomicMax, value > old ? value : old)
STANDIN_ATOMIC(atomicAnd, old &value)
STANDIN_ATOMIC(atomicOr, old | value)
STANDIN_ATOMIC(atomicXor, old ^ value)
STANDIN_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
STANDIN_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T>
T atomicCAS(T *address, standin_detail::same<T> expected, standin_detail::same<T> value) {
    return atomicExch(address, *address == expected ? value : *address);
}

template <class T> T __ldg(const T *address) { return *address; }
template <class T> T __ldcg(const T *address) { return *address; }
template <class T> T __ldcs(const T *address) { return *address; }
template <class T> void __stcg(T *address, standin_detail::same<T> value) { *address = value; }
template <class T> void __stcs(T *address, standin_detail::same<T> value) { *address = value; }

// ---- The entry that compiler.c appends for each kernel ----

template <auto KERNEL, class... Parameters> struct standin_caller {
    template <size_t... I> static void call(void *const *arguments) {
        KERNEL(*(Parameters *)arguments[I]...);
    }
    template <size_t... I> static void run(void *const *arguments) {
        if constexpr (sizeof...(I) == sizeof...(Parameters)) call<I...>(arguments);
        else run<I..., sizeof...(I)>(arguments);
    }
};

template <auto KERNEL, class... Parameters>
constexpr standin_entry standin_entry_of(void (*)(Parameters...), int max_threads = 1024, int = 0) {
    return {standin_caller<KERNEL, Parameters...>::template run<>,
            max_threads,
            sizeof...(Parameters),
            {sizeof(Parameters)...}};
}
