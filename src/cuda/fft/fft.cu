// fft: one pass of Stockham's Fourier transform, which joins RADIX transforms into one.
// Tiling:  a thread has one butterfly in registers. Neighbouring threads take neighbouring lines,
// or
//          where the lines are contiguous, neighbouring butterflies.
// Why:     a butterfly is a plain matrix product, since up to a radix of 16 that takes less time
// than
//          its loads and stores. Swapping the parts before and after makes the inverse.
#include "cuda/device/divisor.h"

enum { NT_FFT_THREADS = 128, NT_FFT_LARGEST_RADIX = 16 };

/* [outer, count, inner]: an operand of the op, or the whole lines between two passes. */
typedef struct {
    float *data;
    int64_t count;
    float scale;
    int is_complex;
    int swapped; /* its real and imaginary parts change places */
    int doubles; /* as in nt_fft_attrs */
} nt_fft_side;

typedef struct {
    nt_fft_side from, to;
    int64_t length, threads;
    nt_divisor inner, butterflies; /* the latter of one line */
    nt_divisor done;               /* the product of the earlier passes' radices */
} nt_fft_arguments;

#ifdef __CUDACC_RTC__
using position = choose<WIDE_OFFSETS, uint64_t, uint32_t>::type;

struct alignas(8) number {
    float re, im;
    NT_DEVICE number operator*(number other) const {
        return {re * other.re - im * other.im, re * other.im + im * other.re};
    }
};

// exp(-2 pi i numerator / denominator)
NT_DEVICE number root(uint32_t numerator, uint32_t denominator) {
    const float half_turns = -2.0f * (float)numerator / (float)denominator;
    return {cospif(half_turns), sinpif(half_turns)};
}

NT_DEVICE float factor_at(const nt_fft_side &side, int64_t i, int64_t length) {
    return side.doubles && i > 0 && 2 * i < length ? 2.0f * side.scale : side.scale;
}

extern "C" __global__ void __launch_bounds__(NT_FFT_THREADS)
    fft_pass(const __grid_constant__ nt_fft_arguments args) {
    __shared__ number units[RADIX];
    if (threadIdx.x < RADIX) units[threadIdx.x] = root(threadIdx.x, RADIX);
    __syncthreads();
    position outer = (position)blockIdx.x * NT_FFT_THREADS + threadIdx.x;
    if (outer >= (position)args.threads) return;
    const int64_t within = take_coordinate(outer, args.inner), inner = args.inner.value;
    const int64_t butterfly = take_coordinate(outer, args.butterflies), done = args.done.value;
    position group = (position)butterfly;
    const int64_t k = take_coordinate(group, args.done);

    number x[RADIX];
#pragma unroll
    for (int r = 0; r < RADIX; r++) {
        const int64_t i = butterfly + r * (int64_t)args.butterflies.value;
        const int64_t at = ((int64_t)outer * args.from.count + i) * inner + within;
        x[r] = i >= args.from.count   ? number{0, 0}
               : args.from.is_complex ? ((const number *)args.from.data)[at]
                                      : number{args.from.data[at], 0};
    }
#pragma unroll
    for (int r = 0; r < RADIX; r++) {
        const float factor =
            factor_at(args.from, butterfly + r * (int64_t)args.butterflies.value, args.length);
        const float re = x[r].re * factor, im = x[r].im * factor;
        x[r] = args.from.swapped ? number{im, re} : number{re, im};
        if (r > 0 && done > 1) x[r] = x[r] * root((uint32_t)k * r, (uint32_t)done * RADIX);
    }
#pragma unroll
    for (int j = 0; j < RADIX; j++) {
        const int64_t i = ((int64_t)group * RADIX + j) * done + k;
        if (i >= args.to.count) return;
        number sum = x[0];
#pragma unroll
        for (int r = 1; r < RADIX; r++) {
            const number term = r * j % RADIX ? x[r] * units[r * j % RADIX] : x[r];
            sum.re += term.re, sum.im += term.im;
        }
        const float factor = factor_at(args.to, i, args.length), re = sum.re * factor,
                    im = sum.im * factor;
        const number y = args.to.swapped ? number{im, re} : number{re, im};
        const int64_t at = ((int64_t)outer * args.to.count + i) * inner + within;
        if (args.to.is_complex) ((number *)args.to.data)[at] = y;
        else args.to.data[at] = y.re;
    }
}
#endif
