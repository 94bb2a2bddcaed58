// Named wrappers for the inline PTX of Hopper (NT_HAS_WGMMA): barriers in shared memory, the tensor
// memory accelerator (TMA), clusters and register budgets. Shared-memory addresses are 32-bit.
#pragma once

#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/device/ptx_wgmma.cuh"
#include "cuda/device/tensor_map.h"

// ---- Warps and warpgroups ----

// Through a shuffle, so that the compiler knows that all lanes agree.
NT_DEVICE int uniform_warp_index() { return __shfl_sync(ALL_LANES, (int)threadIdx.x / 32, 0); }

// True in one lane, always the same. All 32 must call it.
NT_DEVICE bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

// A whole warpgroup sets its registers a thread to a multiple of 8. The kernel needs
// __launch_bounds__(threads, 1), and each role must be one branch of a single if.
template <int COUNT> NT_DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> NT_DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// `name` is 1 to 15; __syncthreads has 0. `threads` counts those that wait and those that arrive.
NT_DEVICE void named_barrier_sync(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// The reverse of load_matrices.
template <bool TRANSPOSE = false>
NT_DEVICE void store_matrices(uint32_t row_address, const uint32_t *r) {
    if constexpr (TRANSPOSE)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         row_address),
                     "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                     : "memory");
    else
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
            "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
            : "memory");
}

// Each thread that wrote shared memory calls this before the barrier after which the TMA or wgmma
// reads it.
NT_DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// ---- Clusters ----

NT_DEVICE uint32_t cluster_rank() {
    uint32_t rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// Waits for every thread of the cluster that has not ended.
NT_DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// ---- Barriers: 8 aligned bytes of shared memory each ----

// A phase ends when `arrivals` have come, and all the bytes that they announced.
NT_DEVICE void barrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// After the last barrier_init, and before __syncthreads or cluster_sync.
NT_DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    publish_shared();
}

NT_DEVICE void barrier_arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and announces the bytes of the loads that will signal this phase.
NT_DEVICE void barrier_arrive_expecting(uint32_t barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Arrives at the barrier of this address in block `rank` of the cluster, which must still run.
NT_DEVICE void barrier_arrive_in(uint32_t barrier, uint32_t rank) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

// Waits for the end of the phase of this parity; on a new barrier, parity 1 passes at once. A wait
// of three ticks of 2^32 ns can only be a bug of ours, and ends the kernel rather than hang the
// GPU.
NT_DEVICE void barrier_wait(uint32_t barrier, uint32_t parity) {
    asm volatile("{ .reg .pred p; .reg .b32 start, ticks;\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
                 "mov.u32 start, %%globaltimer_hi;\n"
                 "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
                 "mov.u32 ticks, %%globaltimer_hi; sub.u32 ticks, ticks, start;\n"
                 "setp.gt.u32 p, ticks, 2; @p trap; bra AGAIN;\n"
                 "DONE: }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// ---- The TMA. One thread issues each of these. ----

// The first element of a box, the innermost dimension first. It may lie outside the array: there a
// load gives zeros, which count towards the barrier's bytes, and a store writes nothing.
struct box_corner {
    int x, y, z, w;
};

#define NT_CORNER(at) "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)

NT_DEVICE void prefetch_map(const nt_tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

NT_DEVICE void load_box(uint32_t to, const nt_tensor_map &map, box_corner at, uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
                 "l"(&map), NT_CORNER(at), "r"(barrier)
                 : "memory");
}

// Fills that address and signals that barrier in each block whose rank's bit is in `ranks`.
NT_DEVICE void load_box_multicast(uint32_t to, const nt_tensor_map &map, box_corner at,
                                  uint32_t barrier, uint16_t ranks) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
                 "l"(&map), NT_CORNER(at), "r"(barrier), "h"(ranks)
                 : "memory");
}

NT_DEVICE void store_box(const nt_tensor_map &map, box_corner at, uint32_t from) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
            &map),
        NT_CORNER(at), "r"(from)
        : "memory");
}

// Loads plain bytes. Both addresses and the size are multiples of 16.
NT_DEVICE void load_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

NT_DEVICE void stores_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups still read shared memory. A block
// must not end before they have read it.
template <int PENDING> NT_DEVICE void stores_wait_read() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// ---- Global memory ----

// Adds atomically to 16 aligned bytes of global memory.
NT_DEVICE void add_four_floats(float4 *to, const float *values) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(values[0]),
                 "f"(values[1]), "f"(values[2]), "f"(values[3])
                 : "memory");
}

// These two bring data into L2, and nothing waits for them.
NT_DEVICE void prefetch_box(const nt_tensor_map &map, box_corner at) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 NT_CORNER(at));
}

NT_DEVICE void prefetch_line(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
