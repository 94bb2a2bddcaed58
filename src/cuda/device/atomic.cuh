// Atomic updates for every dtype.
#pragma once

#ifdef NT_HAS_WGMMA
#include "cuda/device/ptx_hopper.cuh"
#endif

// Replaces the aligned word around the element, until nobody came between. `update` takes and gives
// wide<T>. An update that changes nothing, as most towards a maximum do, costs only a load.
template <class T, class F> NT_DEVICE void atomic_update(T *address, F update) {
    using word_type = typename choose<sizeof(T) == 8, uint64_t, uint32_t>::type;
    constexpr word_type ALL_BITS = ~(word_type)0 >> (8 * (sizeof(word_type) - sizeof(T)));
    const uint32_t skipped = (uint32_t)((uint64_t)address % sizeof(word_type)), shift = 8 * skipped;
    word_type *word = (word_type *)((char *)address - skipped);
    word_type seen = *(volatile word_type *)word, assumed;
    do {
        assumed = seen;
        word_type bits = assumed >> shift & ALL_BITS;
        T held;
        memcpy(&held, &bits, sizeof held);
        held = narrow<T>(update(widen(held)));
        memcpy(&bits, &held, sizeof held);
        const word_type wanted = (assumed & ~(ALL_BITS << shift)) | bits << shift;
        if (wanted != assumed) seen = atomicCAS(word, assumed, wanted);
    } while (seen != assumed);
}

// For bool it is `or`.
template <class T> NT_DEVICE void atomic_add(T *address, wide<T> value) {
    if constexpr (same_type<T, float> || same_type<T, double>) atomicAdd(address, value);
    else if constexpr (sizeof(T) == 8) atomicAdd((uint64_t *)address, (uint64_t)value);
    else if constexpr (sizeof(T) == 4) atomicAdd((uint32_t *)address, (uint32_t)value);
    else atomic_update(address, [&](wide<T> held) { return held + value; });
}

// To an aligned packet of global memory.
template <int N> NT_DEVICE void atomic_add(float *address, const float (&values)[N]) {
#ifdef NT_HAS_WGMMA
    if constexpr (N == 4) return add_four_floats((float4 *)address, values);
#endif
#pragma unroll
    for (int i = 0; i < N; i++) atomicAdd(address + i, values[i]);
}
