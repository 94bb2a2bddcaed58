// Programmatic dependent launch hides the gap between two kernels of a stream, from sm_90 on.
#pragma once

// A kernel whose launch `is_dependent` starts while the one before it ends, and calls this before
// it touches global memory. It also lets the next such kernel start as soon as there is room.
NT_DEVICE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The two halves of that, for a kernel that reads constants in between. The next kernel can start
// once every block has allowed it. In a chain of these, the wait covers all earlier kernels only if
// each of them has a block that waits too.
NT_DEVICE void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

NT_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
