// How one block hands others a value, or tells them that what it wrote can be read.
#pragma once

#include "cuda/device/fault.h"

// Follows the writes of this thread, and those that a barrier has ordered before it.
NT_DEVICE void signal_once(uint32_t *count) {
    __threadfence();
    atomicAdd(count, 1u);
}

// Only blocks that have started can be waited for. A look takes about half a microsecond, so after
// some seconds this gives up, and the next wait on the host raises the sink's message.
template <class F> NT_DEVICE bool await(F has_happened, const nt_fault_sink &sink) {
    constexpr uint32_t MOST_LOOKS = 1u << 24;
#pragma unroll 1
    for (uint32_t looks = 0; looks < MOST_LOOKS; looks++)
        if (has_happened()) return true;
    report_bad_index(sink, 0, NT_FAULT_IS_MESSAGE);
    return false;
}

// Waits for `wanted` signals, after which __ldcg sees what they follow.
NT_DEVICE bool await_signals(const uint32_t *count, uint32_t wanted, const nt_fault_sink &sink) {
    const bool came = await([&] { return *(const volatile uint32_t *)count >= wanted; }, sink);
    __threadfence();
    return came;
}

// A small value needs no fence: each of its words travels with a mark, in 8 bytes that were zero.
template <class V> NT_DEVICE void post(uint64_t *mailbox, V value) {
    uint32_t words[sizeof(V) / 4];
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (int i = 0; i < (int)sizeof(V) / 4; i++)
        ((volatile uint64_t *)mailbox)[i] = 1ull << 32 | words[i];
}

template <class V> NT_DEVICE V await_post(const uint64_t *mailbox, const nt_fault_sink &sink) {
    uint32_t words[sizeof(V) / 4];
    const auto has_arrived = [&] {
        uint64_t all = ~0ull;
#pragma unroll
        for (int i = 0; i < (int)sizeof(V) / 4; i++) {
            const uint64_t marked = ((const volatile uint64_t *)mailbox)[i];
            all &= marked, words[i] = (uint32_t)marked;
        }
        return all >> 32 != 0;
    };
    await(has_arrived, sink);
    V value;
    memcpy(&value, words, sizeof value);
    return value;
}
