// Atomic addition for every dtype. For bool it is `or`.
#pragma once

// Types narrower than 32 bits replace the aligned word around them, until nobody came between.
template <class T> NT_DEVICE void add_within_word(T *address, wide<T> value) {
    using bits_type = typename choose<sizeof(T) == 1, uint8_t, uint16_t>::type;
    uint32_t *word = (uint32_t *)((uint64_t)address & ~3ull);
    const uint32_t shift = (uint32_t)((uint64_t)address & 3) * 8;
    const uint32_t mask = (uint32_t)(bits_type)~0u << shift;
    uint32_t seen = *(volatile uint32_t *)word, assumed;
    do {
        assumed = seen;
        bits_type bits = (bits_type)(assumed >> shift);
        T held;
        memcpy(&held, &bits, sizeof held);
        held = narrow<T>(widen(held) + value);
        memcpy(&bits, &held, sizeof bits);
        seen = atomicCAS(word, assumed, (assumed & ~mask) | (uint32_t)bits << shift);
    } while (seen != assumed);
}

template <class T> NT_DEVICE void atomic_add(T *address, wide<T> value) {
    if constexpr (same_type<T, float> || same_type<T, double>) atomicAdd(address, value);
    else if constexpr (sizeof(T) == 8) atomicAdd((uint64_t *)address, (uint64_t)value);
    else if constexpr (sizeof(T) == 4) atomicAdd((uint32_t *)address, (uint32_t)value);
    else add_within_word(address, value);
}
