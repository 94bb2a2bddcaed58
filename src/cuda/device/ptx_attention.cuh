// Named wrappers for the inline PTX that only the Hopper attention kernels use.
#pragma once

#include "cuda/device/ptx_hopper.cuh"

// ptxas moves a wgmma_wait to the top of its basic block, ahead of the work that was to run under
// the products. This ends the block, with a branch that is never taken.
NT_DEVICE void hold_order(int nonzero) {
    asm volatile("{ .reg .pred p; setp.eq.s32 p, %0, 0;\n"
                 "AGAIN: @p nanosleep.u32 1; @p bra.uni AGAIN; }" ::"r"(nonzero)
                 : "memory");
}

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
