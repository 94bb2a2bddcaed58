// softmax_columns: softmax, or with LOG its logarithm, along the middle of [outer, length, inner].
// With BACKWARD, the gradient of x from dy and y.
// Tiling:  threadIdx.x has one line, and the threads along y share it. They read it twice, a batch
//          of loads at a time, and the second time from the caches.
enum { NT_COLUMNS_MOST_THREADS = 512, NT_COLUMNS_BATCH = 8 };

typedef struct {
    const void *in[2]; /* x, or dy and y */
    void *out;
    int64_t lines, length, inner;
} nt_softmax_columns_arguments;

#ifdef __CUDACC_RTC__
#define VECTOR 1
#define BATCH NT_COLUMNS_BATCH
#include "cuda/device/exp_sum.cuh"

// Over the threads that share threadIdx.x, each of which gets the result.
template <class F> NT_DEVICE W combine_line(W value, F combine) {
    __shared__ W of_thread[NT_COLUMNS_MOST_THREADS];
    if (blockDim.y == 1) return value;
    __syncthreads(); // the previous call may still be reading
    of_thread[threadIdx.y * blockDim.x + threadIdx.x] = value;
    __syncthreads();
    value = of_thread[threadIdx.x];
    for (uint32_t y = 1; y < blockDim.y; y++)
        value = combine(value, of_thread[y * blockDim.x + threadIdx.x]);
    return value;
}

extern "C" __global__ void __launch_bounds__(NT_COLUMNS_MOST_THREADS)
    softmax_columns(const nt_softmax_columns_arguments args) {
    const int64_t line = (int64_t)blockIdx.x * blockDim.x + threadIdx.x, outer = line / args.inner;
    const int64_t start = line + (outer * (args.length - 1) + threadIdx.y) * args.inner,
                  step = blockDim.y * args.inner;
    const int count =
        line < args.lines ? (int)((args.length - threadIdx.y + blockDim.y - 1) / blockDim.y) : 0;
    W x[BATCH], y[BATCH];
    const auto load = [&](int first) {
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int64_t at = start + (first + b) * step;
            x[b] = first + b < count ? widen(((const T *)args.in[0])[at])
                   : BACKWARD        ? 0
                                     : -INFINITY;
            y[b] = first + b < count && BACKWARD ? widen(((const T *)args.in[1])[at]) : 0;
        }
    };

    exp_sum total;
    for (int first = 0; first < count; first += BATCH) {
        load(first);
        if (!BACKWARD) total.add(x);
#pragma unroll
        for (int b = 0; BACKWARD && b < BATCH; b++) total.sum += LOG ? x[b] : x[b] * y[b];
    }
    if (!BACKWARD) total.raise_to(combine_line(total.top, [](W a, W b) { return larger(a, b); }));
    const W sum = combine_line(total.sum, add_values{}), scale = LOG ? logarithm(sum) : 1 / sum;

    for (int first = 0; first < count; first += BATCH) {
        if (count > BATCH) load(first);
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const W result = BACKWARD ? (LOG ? x[b] - exponential(y[b]) * sum : y[b] * (x[b] - sum))
                             : LOG    ? x[b] - total.top - scale
                                      : exponential(x[b] - total.top) * scale;
            if (first + b < count) ((T *)args.out)[start + (first + b) * step] = narrow<T>(result);
        }
    }
}
#endif
