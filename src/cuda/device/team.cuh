// Combining values over one axis of a block, in a fixed order. The block is made of whole warps,
// blockDim.x is a power of two or a multiple of 32, and every thread makes each call.
#pragma once

#include "cuda/device/ptx_dependent_launch.cuh"

struct add_values {
    template <class V> NT_DEVICE V operator()(V a, V b) const { return a + b; }
};

// __shfl_xor_sync for any struct of whole words.
template <class V> NT_DEVICE V exchange_lanes(V value, int hop) {
    uint32_t words[sizeof(V) / 4];
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (uint32_t &word : words) word = __shfl_xor_sync(ALL_LANES, word, hop);
    memcpy(&value, words, sizeof value);
    return value;
}

// Over the threads that share threadIdx.y, a "team". Each of them gets the result.
template <class V, class F = add_values> NT_DEVICE V combine_along_x(V value, F combine = {}) {
#pragma unroll
    for (uint32_t hop = 16; hop > 0; hop /= 2)
        if (hop < blockDim.x) value = combine(value, exchange_lanes(value, hop));
    if (blockDim.x <= 32) return value;

    __shared__ V of_warp[32];
    const uint32_t warps = blockDim.x / 32, first = threadIdx.y * warps;
    __syncthreads(); // the previous call may still be reading
    if (threadIdx.x % 32 == 0) of_warp[first + threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[first];
#pragma unroll 1
    for (uint32_t warp = 1; warp < warps; warp++) value = combine(value, of_warp[first + warp]);
    return value;
}

// Each of `values` over the threads that share threadIdx.x. Only threadIdx.y == 0 gets the results.
template <int MAX_THREADS, class V, int COUNT, class F = add_values>
NT_DEVICE void combine_along_y(V (&values)[COUNT], F combine = {}) {
#pragma unroll 1
    for (uint32_t hop = blockDim.x; hop < 32; hop *= 2) {
#pragma unroll
        for (V &value : values) value = combine(value, exchange_lanes(value, hop));
    }
    const uint32_t threads = blockDim.x * blockDim.y, step = blockDim.x < 32 ? 32 : blockDim.x;
    if (step == threads) return;

    __shared__ V of_thread[COUNT][MAX_THREADS];
    __syncthreads(); // the previous call may still be reading
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        of_thread[i][threadIdx.y * blockDim.x + threadIdx.x] = values[i];
    __syncthreads();
    if (threadIdx.y != 0) return;
#pragma unroll 1
    for (uint32_t other = threadIdx.x + step; other < threads; other += step) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) values[i] = combine(values[i], of_thread[i][other]);
    }
}

// A run of elements as aligned packets of N, with fewer than N "strays" before and after them. So
// runs of any length, at any address, move almost wholly in full-width accesses.
template <int N> struct packet_run {
    int head = 0, strays = 0;
    int64_t packets;

    // For a run that is known to be aligned and to hold whole packets.
    NT_DEVICE explicit packet_run(int64_t length) : packets((uint64_t)length / N) {}

    template <class T> NT_DEVICE packet_run(const T *first, int64_t length) {
        head = (int)((0 - (uint64_t)first / sizeof(T)) % N);
        if (head > length) head = (int)length;
        packets = (uint64_t)(length - head) / N;
        strays = (int)(length - packets * N);
    }

    NT_DEVICE int64_t packet_position(int64_t packet) const { return head + packet * N; }
    NT_DEVICE int64_t stray_position(int stray) const {
        return stray < head ? stray : stray + packets * N;
    }
};
