// roi_align, its backward and roi_argmax, on channels-last images of DTYPE.
// Tiling:  one thread for each channel of each bin, or backwards of each row of the images. A
//          warp's threads are neighbouring channels, so they branch alike and accesses coalesce.
// Why:     a row that gathers from all boxes needs no atomic addition, so gradients repeat exactly.
#include "cuda/boxes/boxes_args.h"

using real = element<DTYPE>;
#include "dispatch/both/boxes.h"

NT_DEVICE int64_t thread_index() { return (int64_t)blockIdx.x * NT_BOX_THREADS + threadIdx.x; }

NT_DEVICE bool has_bin(const nt_regions_arguments &a) {
    return thread_index() < a.count * a.regions.bins[0] * a.regions.bins[1] * a.channels;
}

extern "C" __global__ void __launch_bounds__(NT_BOX_THREADS)
    roi_align(const nt_regions_arguments a) {
    if (!has_bin(a)) return;
    real sum = 0;
    nt_align_bin(&a, thread_index() / a.channels, thread_index() % a.channels, 1, &sum);
    ((real *)a.destination)[thread_index()] = sum;
}

// dx starts as zeros.
extern "C" __global__ void __launch_bounds__(NT_BOX_THREADS)
    roi_align_backward(const nt_regions_arguments a) {
    const int64_t line = thread_index() / a.channels;
    if (line < (int64_t)a.regions.images * a.regions.pixels[1])
        nt_align_row_backward(&a, line, thread_index() % a.channels, 1);
}

extern "C" __global__ void __launch_bounds__(NT_BOX_THREADS)
    roi_argmax(const nt_regions_arguments a) {
    if (!has_bin(a)) return;
    ((int64_t *)a.destination)[thread_index()] =
        nt_argmax_of_bin(&a, thread_index() / a.channels, thread_index() % a.channels);
}
