// Hides the gap between two kernels of a stream, on Hopper. Elsewhere it does nothing.
#pragma once

// A kernel launched with `overlaps` starts while the one before it ends, and calls this before it
// touches global memory. It also lets the next such kernel start as soon as there is room.
NT_DEVICE void follow_previous_kernel() {
#ifdef NT_HAS_WGMMA
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
