/* The arguments of the kernels whose values depend on the position: arange.cu, random.cu and
 * dropout.cu. This file is C and CUDA. */
#ifndef NT_CUDA_POINTWISE_SEQUENCES_ARGS_H
#define NT_CUDA_POINTWISE_SEQUENCES_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

#define NT_SEQUENCE_THREADS 256
#define NT_DROPOUT_LANES 8 /* the elements of one Philox block */

typedef struct {
    void *out;
    int64_t count;
    int32_t integral;
    int64_t integer_start, integer_step;
    double start, step;
} nt_arange_arguments;

typedef struct {
    void *out;
    int64_t count;
    uint64_t seed, offset;
    int32_t normal;
    double shift, scale;
    int64_t low;
    uint64_t span;
} nt_random_arguments;

typedef struct {
    void *out;
    const void *in;
    int64_t count;
    uint64_t seed, offset;
    uint32_t threshold;
    double scale;
} nt_dropout_arguments;

#ifdef __CUDACC_RTC__
NT_DEVICE int64_t thread_number() {
    return (int64_t)blockIdx.x * NT_SEQUENCE_THREADS + threadIdx.x;
}

/* Whether N elements, of which `left` exist, can move as one packet. */
template <int N, class T> NT_DEVICE bool is_whole_packet(const T *address, int64_t left) {
    return left >= N && (uint64_t)address % alignof(packet<T, N>) == 0;
}

/* Stores those of the N values that exist. */
template <int N, class T, class W>
NT_DEVICE void store_some(T *address, int64_t left, const W (&values)[N]) {
    if (is_whole_packet<N>(address, left)) return packet<T, N>::pack(values).store(address);
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < left) address[i] = narrow<T>(values[i]);
}
#endif

#endif
