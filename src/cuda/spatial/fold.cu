// im2col and col2im, for images of DTYPE.
// Tiling:  a thread has one window, or one pixel, of one plane, and goes through the kernel's taps.
// Why:     a pixel gathers its own sum, so there is no atomic addition.
#include "cuda/device/divisor.h"

enum { NT_FOLD_THREADS = 256 };

typedef struct {
    void *images, *columns;
    int64_t threads;
    nt_divisor sides[2], windows[2], stride[2];
    int kernel[2], padding[2], dilation[2];
} nt_fold_arguments;

#ifdef __CUDACC_RTC__
using T = element<DTYPE>;
using position = choose<WIDE_OFFSETS, uint64_t, uint32_t>::type;

NT_DEVICE position thread_index() { return (position)blockIdx.x * NT_FOLD_THREADS + threadIdx.x; }

extern "C" __global__ void __launch_bounds__(NT_FOLD_THREADS) im2col(const nt_fold_arguments a) {
    position plane = thread_index();
    if (plane >= (position)a.threads) return;
    const int x = (int)take_coordinate(plane, a.windows[1]),
              y = (int)take_coordinate(plane, a.windows[0]);
    const int height = (int)a.sides[0].value, width = (int)a.sides[1].value;
    const int64_t windows = a.windows[0].value * a.windows[1].value;
    const T *__restrict__ image = (const T *)a.images + (int64_t)plane * height * width;
    T *__restrict__ to = (T *)a.columns + (int64_t)plane * a.kernel[0] * a.kernel[1] * windows +
                         y * a.windows[1].value + x;
    for (int i = 0; i < a.kernel[0]; i++) {
        const int row = y * (int)a.stride[0].value + i * a.dilation[0] - a.padding[0];
        for (int j = 0; j < a.kernel[1]; j++, to += windows) {
            const int column = x * (int)a.stride[1].value + j * a.dilation[1] - a.padding[1];
            const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
            *to = is_inside ? image[row * width + column] : T{};
        }
    }
}

// The window along `axis` whose tap lies on that pixel, or -1.
NT_DEVICE int window_of(const nt_fold_arguments &a, int axis, int pixel, int tap) {
    const int start = pixel + a.padding[axis] - tap * a.dilation[axis];
    uint32_t window = (uint32_t)start;
    const bool fits = start >= 0 && take_coordinate(window, a.stride[axis]) == 0;
    return fits && window < a.windows[axis].value ? (int)window : -1;
}

extern "C" __global__ void __launch_bounds__(NT_FOLD_THREADS) col2im(const nt_fold_arguments a) {
    position plane = thread_index();
    if (plane >= (position)a.threads) return;
    const int column = (int)take_coordinate(plane, a.sides[1]),
              row = (int)take_coordinate(plane, a.sides[0]);
    const int64_t windows = a.windows[0].value * a.windows[1].value;
    wide<T> sum = 0;
    for (int i = 0; i < a.kernel[0]; i++) {
        const int y = window_of(a, 0, row, i);
        if (y < 0) continue;
        const T *from = (const T *)a.columns +
                        ((int64_t)plane * a.kernel[0] + i) * a.kernel[1] * windows +
                        y * a.windows[1].value;
#pragma unroll 3
        for (int j = 0; j < a.kernel[1]; j++) {
            const int x = window_of(a, 1, column, j);
            sum += x < 0 ? 0 : widen(from[j * windows + x]);
        }
    }
    ((T *)a.images)[thread_index()] = narrow<T>(sum);
}
#endif
