// How one block tells others, through a word of global memory, that what it wrote can be read.
#pragma once

#include "cuda/device/fault.h"

// Follows the writes of this thread, and those that a barrier has ordered before it.
NT_DEVICE void signal_once(uint32_t *count) {
    __threadfence();
    atomicAdd(count, 1u);
}

// Waits for `wanted` signals, after which __ldcg sees what they follow. Only blocks that have
// started can be waited for. A look takes about half a microsecond, so after some seconds this
// gives up, and the next wait on the host raises the sink's message.
NT_DEVICE bool await_signals(const uint32_t *count, uint32_t wanted, const nt_fault_sink &sink) {
    constexpr uint32_t MOST_LOOKS = 1u << 24;
    uint32_t looks = 0;
    while (*(const volatile uint32_t *)count < wanted && looks < MOST_LOOKS) looks++;
    __threadfence();
    if (looks == MOST_LOOKS) report_bad_index(sink, 0, NT_FAULT_IS_MESSAGE);
    return looks < MOST_LOOKS;
}
