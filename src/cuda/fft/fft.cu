// fft: one pass of Stockham's Fourier transform, which joins RADIX transforms into one. A line that
// fits in a tile takes a single pass.
// Defines: DTYPE, of the real and imaginary parts; RADIX; WIDE_OFFSETS; PAIRED, if a line of
//          2 RADIX real values is read as RADIX complex ones, in the only pass.
// Tiling:  a block has as many butterflies of RADIX values as fit in its tile of shared memory, and
//          transforms them there in stages of up to 16 values in registers. Loads and stores run
//          along a butterfly where that is contiguous, and otherwise across the butterflies.
// Why:     decimation in frequency works in place, and the stores undo its reversed order. Swapping
//          the parts before and after makes the inverse.
#include "cuda/device/divisor.h"

enum { NT_FFT_THREADS = 256, NT_FFT_TILE_BYTES = 32768 };

#define NT_FFT_TILE(part_bytes) (NT_FFT_TILE_BYTES / 2 / (int)(part_bytes))
#define NT_FFT_BUTTERFLIES(tile, radix) \
    ((tile) / (radix) < NT_FFT_THREADS ? (tile) / (radix) : NT_FFT_THREADS)

/* [outer, count, inner]: an operand of the op, or the whole lines between two passes. */
typedef struct {
    void *data;
    int64_t count;
    double scale;
    int is_complex;
    int swapped; /* its real and imaginary parts change places */
    int doubles; /* as in nt_fft_attrs */
} nt_fft_side;

typedef struct {
    nt_fft_side from, to;
    int64_t length, all_butterflies;
    nt_divisor inner, butterflies; /* the latter of one line */
    nt_divisor done;               /* the product of the earlier passes' radices */
} nt_fft_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/fft/butterfly.cuh"

using position = choose<WIDE_OFFSETS, uint64_t, uint32_t>::type;
constexpr int COUNT = NT_FFT_BUTTERFLIES(NT_FFT_TILE(sizeof(real)), RADIX);
constexpr int EACH = (COUNT * RADIX + NT_FFT_THREADS - 1) / NT_FFT_THREADS;

// Strides of 16 and of 256 values, and that between butterflies, then meet different banks.
NT_DEVICE constexpr uint32_t padded(uint32_t i) { return i + i / 16 + i / 256; }
constexpr uint32_t PITCH = (RADIX + RADIX / 16 + RADIX / 256) | 1;

NT_DEVICE constexpr int stage_of(int length) {
    if (length % 2 == 0)
        return length % 16 == 0 ? 16 : length % 8 == 0 ? 8 : length % 4 == 0 ? 4 : 2;
    return length % 3 == 0 ? 3 : length % 5 == 0 ? 5 : 7;
}

// Transforms each run of LENGTH values.
template <int LENGTH> NT_DEVICE void transform(number *tile) {
    __syncthreads();
    if constexpr (LENGTH > 1) {
        constexpr uint32_t R = stage_of(LENGTH), REST = LENGTH / R;
#pragma unroll 1
        for (uint32_t task = threadIdx.x; task < COUNT * RADIX / R; task += NT_FFT_THREADS) {
            number *line = tile + task / (RADIX / R) * PITCH, x[R];
            const uint32_t p = task % REST, first = task % (RADIX / R) / REST * LENGTH + p;
#pragma unroll
            for (uint32_t q = 0; q < R; q++) x[q] = line[padded(first + q * REST)];
            butterfly(x);
            if (REST > 1) multiply_by_powers(x, p, LENGTH);
#pragma unroll
            for (uint32_t j = 0; j < R; j++) line[padded(first + j * REST)] = x[j];
        }
        transform<REST>(tile);
    }
}

// Where that leaves a frequency.
template <int LENGTH> NT_DEVICE uint32_t place_of(uint32_t frequency) {
    if constexpr (LENGTH == 1) {
        return 0;
    } else {
        constexpr uint32_t R = stage_of(LENGTH);
        return frequency % R * (LENGTH / R) + place_of<LENGTH / R>(frequency / R);
    }
}

// A butterfly's first value on one side: its index in its line, and its line's start. One that does
// not exist has an index past every line's end.
struct origin {
    int64_t line;
    uint32_t index, turn; // `turn` is that of its twiddle factors
};

// The thread's nth value is the rth of butterfly b. False if the tile has no such value.
NT_DEVICE bool locate(int n, bool runs_along, uint32_t &b, uint32_t &r) {
    const uint32_t at = n * NT_FFT_THREADS + threadIdx.x;
    b = runs_along ? at / RADIX : at % COUNT;
    r = runs_along ? at % RADIX : at / COUNT;
    return COUNT * RADIX % NT_FFT_THREADS == 0 || at < COUNT * RADIX;
}

NT_DEVICE number adjusted(number x, const nt_fft_side &side, real scale, uint32_t i,
                          uint32_t length) {
    if (side.doubles && i > 0 && 2 * i < length) scale *= 2;
    return side.swapped ? number{x.im * scale, x.re * scale} : number{x.re * scale, x.im * scale};
}

// The even and the odd values of a real line were transformed together. This parts their spectra at
// the frequency k, and gives the line's own there and at RADIX - k.
NT_DEVICE void unpair(const number *line, uint32_t k, number &low, number &high) {
    const number a = line[padded(place_of<RADIX>(k))],
                 b = line[padded(place_of<RADIX>(k ? RADIX - k : 0))];
    const number even = {(a.re + b.re) / 2, (a.im - b.im) / 2},
                 odd = number{(a.im + b.im) / 2, (b.re - a.re) / 2} * root(k, 2 * RADIX);
    low = even + odd, high = {even.re - odd.re, odd.im - even.im};
}

extern "C" __global__ void __launch_bounds__(NT_FFT_THREADS, 3)
    fft_pass(const __grid_constant__ nt_fft_arguments args) {
    __shared__ number tile[COUNT * PITCH];
    __shared__ origin sources[COUNT], targets[COUNT];
    const uint32_t length = (uint32_t)args.length, spacing = (uint32_t)args.butterflies.value,
                   done = (uint32_t)args.done.value;
    const int64_t inner = args.inner.value;
    if (threadIdx.x < COUNT) {
        position outer = (position)blockIdx.x * COUNT + threadIdx.x;
        const bool exists = outer < (position)args.all_butterflies;
        const int64_t within = take_coordinate(outer, args.inner);
        const uint32_t butterfly = (uint32_t)take_coordinate(outer, args.butterflies);
        uint32_t group = butterfly;
        const uint32_t k = take_coordinate(group, args.done);
        sources[threadIdx.x] = {(int64_t)outer * args.from.count * inner + within,
                                exists ? butterfly : length, k};
        targets[threadIdx.x] = {(int64_t)outer * args.to.count * inner + within,
                                exists ? group * RADIX * done + k : length, 0};
    }
    __syncthreads();

    const bool loads_along = inner == 1 && spacing == 1, stores_along = inner == 1 && done == 1;
    number values[EACH];
    uint32_t b, r;
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        values[n] = {0, 0};
        if (!locate(n, loads_along, b, r)) continue;
        const uint32_t i = sources[b].index + r * spacing;
        const int64_t at = sources[b].line + i * inner;
        if (i >= (uint32_t)args.from.count) continue;
        if (args.from.is_complex) values[n] = ((const number *)args.from.data)[at];
        else values[n].re = ((const real *)args.from.data)[at];
    }
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        if (!locate(n, loads_along, b, r)) continue;
        const number x = adjusted(values[n], args.from, 1, sources[b].index + r * spacing, length);
        tile[b * PITCH + padded(r)] = done > 1 ? x * root(sources[b].turn * r, done * RADIX) : x;
    }

    transform<RADIX>(tile);

    const real scale = (real)args.to.scale;
#pragma unroll 2
    for (uint32_t at = threadIdx.x; PAIRED && at < COUNT * (RADIX / 2 + 1); at += NT_FFT_THREADS) {
        b = at / (RADIX / 2 + 1), r = at % (RADIX / 2 + 1);
        if (targets[b].index) break;
        number low, high, *line = (number *)args.to.data + targets[b].line;
        unpair(tile + b * PITCH, r, low, high);
        line[RADIX - r] = adjusted(high, args.to, scale, RADIX - r, 2 * RADIX);
        line[r] = adjusted(low, args.to, scale, r, 2 * RADIX);
    }
#pragma unroll 4
    for (int n = 0; !PAIRED && n < EACH; n++) {
        if (!locate(n, stores_along, b, r)) continue;
        const uint32_t i = targets[b].index + r * done;
        if (i >= (uint32_t)args.to.count) continue;
        const number y =
            adjusted(tile[b * PITCH + padded(place_of<RADIX>(r))], args.to, scale, i, length);
        const int64_t at = targets[b].line + i * inner;
        if (args.to.is_complex) ((number *)args.to.data)[at] = y;
        else ((real *)args.to.data)[at] = y.re;
    }
}

// For cuFFT, which has no scale.
extern "C" __global__ void __launch_bounds__(NT_FFT_THREADS) fft_scale(const nt_fft_side side) {
    const int64_t at = (int64_t)blockIdx.x * NT_FFT_THREADS + threadIdx.x;
    if (at < side.count)
        ((number *)side.data)[at] =
            adjusted(((number *)side.data)[at], side, (real)side.scale, 0, 0);
}
#endif
