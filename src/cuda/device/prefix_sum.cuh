// Running sums over the threads of a block, which is made of whole warps along x.
#pragma once

// The sum of `value` over the threads before this one. Every thread makes the call.
template <class V> NT_DEVICE V sum_before_thread(V value) {
    __shared__ V of_warp[32];
    const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    V through = value;
#pragma unroll
    for (uint32_t hop = 1; hop < 32; hop *= 2) {
        const V earlier = __shfl_up_sync(ALL_LANES, through, hop);
        if (lane >= hop) through += earlier;
    }
    __syncthreads(); // the previous call may still be reading
    if (lane == 31) of_warp[warp] = through;
    __syncthreads();
    for (uint32_t earlier = 0; earlier < warp; earlier++) through += of_warp[earlier];
    return through - value;
}

NT_DEVICE uint32_t earlier_lanes() { return (1u << threadIdx.x % 32) - 1; }
