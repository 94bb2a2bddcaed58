// Lets the block that ends last finish the work of several, with no second launch.
#pragma once

// Whether this block is the last of `count` to get here. It then sees, through __ldcg, what the
// others wrote. `finished` starts at zero and is left so. Every thread makes the call.
NT_DEVICE bool ends_last(uint32_t *finished, uint32_t count) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(finished, count - 1) == count - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
}
