// The pipeline of every Hopper kernel. One producer thread loads tiles by TMA into rings of slots
// in shared memory, and consumer warpgroups multiply them by wgmma. A tile is made of 128-byte
// lines in the swizzle of ptx_wgmma.cuh.
#pragma once

#include "cuda/device/ptx_hopper.cuh"

// One thread's place in a ring of `length` slots. Each slot has a "full" barrier, which its loads
// signal, and an "empty" one, at which its readers arrive. Members that are constants cost no
// registers. The place carries on from tile to tile, so the producer runs ahead into the next one.
struct tma_ring {
    uint32_t slots, slot_bytes, length;
    uint32_t barriers; // 16 bytes for each slot
    uint32_t next = 0, parity = 0;

    NT_DEVICE uint32_t slot(uint32_t stage) const { return slots + stage * slot_bytes; }
    NT_DEVICE uint32_t full(uint32_t stage) const { return barriers + 16 * stage; }
    NT_DEVICE uint32_t empty(uint32_t stage) const { return full(stage) + 8; }

    NT_DEVICE void initialize(int reading_warps) const {
#pragma unroll 1
        for (uint32_t stage = 0; stage < length; stage++) {
            barrier_init(full(stage), 1);
            barrier_init(empty(stage), reading_warps);
        }
    }

    NT_DEVICE uint32_t advance() {
        const uint32_t stage = next;
        if (++next == length) next = 0, parity ^= 1;
        return stage;
    }

    // The producer waits for the next slot, into which it will load this many bytes.
    NT_DEVICE uint32_t claim(uint32_t bytes) {
        barrier_wait(empty(next), parity ^ 1);
        barrier_arrive_expecting(full(next), bytes);
        return advance();
    }

    // A block of a cluster must outlast the arrivals that its neighbours still send to it.
    NT_DEVICE void drain() {
        for (uint32_t i = 0; i < length; i++, advance()) barrier_wait(empty(next), parity ^ 1);
    }

    // Every reading warp receives and releases every slot, whether it needs it or not.
    NT_DEVICE uint32_t receive() {
        barrier_wait(full(next), parity);
        return advance();
    }

    // In a cluster, whose BLOCKS load for each other, each of them is told.
    template <int BLOCKS = 1> NT_DEVICE void release(uint32_t stage) const {
        const int lane = threadIdx.x % 32;
        if (lane >= BLOCKS) return;
        if constexpr (BLOCKS > 1) barrier_arrive_in(empty(stage), lane);
        else barrier_arrive(empty(stage));
    }
};

// The start of a kernel in a cluster of BLOCKS. One thread calls `initialize` to set up barriers.
template <int BLOCKS = 1, class F> NT_DEVICE void start_pipeline(F initialize) {
    if (threadIdx.x == 0) {
        initialize();
        publish_barriers();
    }
    if constexpr (BLOCKS > 1) cluster_sync();
    else __syncthreads();
    follow_previous_kernel();
}

// The first warpgroup calls produce(its warp), and gives most of its registers to GROUPS more,
// which call consume(group, warp of that). An SM has 512 registers for each thread of a warpgroup,
// and the kernel needs __launch_bounds__(128 * (GROUPS + 1), 1).
template <int GROUPS, int PRODUCER_REGISTERS, class Produce, class Consume>
NT_DEVICE void specialize_warps(Produce produce, Consume consume) {
    constexpr int AT_LAUNCH = 512 / (GROUPS + 1) / 8 * 8;
    const int warp = uniform_warp_index();
    if (warp < 4) {
        if constexpr (GROUPS > 1) shrink_registers<PRODUCER_REGISTERS>();
        produce(warp);
    } else {
        if constexpr (GROUPS > 1)
            grow_registers<AT_LAUNCH + (AT_LAUNCH - PRODUCER_REGISTERS) / GROUPS / 8 * 8>();
        consume(warp / 4 - 1, warp % 4);
    }
}

// For sums whose first wgmma does not add. Before 12.9, ptxas runs every wgmma by itself if their
// registers start out undefined (its message C7515).
template <class Sum, int COUNT> NT_DEVICE void define_sums(Sum (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] = 0;
    pin_registers(sums);
}

// Starts sums = a b, or with `add` sums += a b, over 128 bytes of k, as one committed group. The
// lines of an operand run along k if it is K_MAJOR.
template <class A, class B, bool A_IS_K_MAJOR, bool B_IS_K_MAJOR, class Sum, int COUNT>
NT_DEVICE void start_matmul(Sum (&sums)[COUNT], wgmma_tile a, wgmma_tile b, bool add) {
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const wgmma_tile a_part = a + i * (A_IS_K_MAJOR ? 32 : 16 * 128);
        const wgmma_tile b_part = b + i * (B_IS_K_MAJOR ? 32 : 16 * 128);
        if constexpr (sizeof(A) == 1) wgmma_8bit<A, B>(sums, a_part, b_part, add || i > 0);
        else wgmma<A, !A_IS_K_MAJOR, !B_IS_K_MAJOR>(sums, a_part, b_part, add || i > 0);
    }
    wgmma_commit();
}

// Waits until `sums` are there, which is when at most PENDING later groups are unfinished.
template <int PENDING, class Sum, int COUNT> NT_DEVICE void await(Sum (&sums)[COUNT]) {
    wgmma_wait<PENDING>();
    pin_registers(sums);
}
