// float8_peaks and float8_cast: a matrix of DTYPE, scaled to fill RESULT_DTYPE, and its transpose.
// Tiling:  the first kernel strides through all of x. In the second, 256 threads take 128 x 128,
//          and each 8 x 8, which it turns in its registers. The lanes of a warp stand 4 down and
//          8 across, so that both copies are written in whole sectors.
// Assumes: x is contiguous; if ALIGNED, each of its rows is whole runs of 8 on 16 bytes.
// Why:     the second kernel goes backwards, to start on what the first left in L2. Sizes are
//          compared as bits, which puts NaN above all.
#define NT_FLOAT8_PEAK_THREADS 1024
#define NT_FLOAT8_CAST_TILE 128

typedef struct {
    const void *x;
    int64_t rows, columns;
    uint8_t *straight, *turned; /* either may be NULL */
    int64_t straight_pitch, turned_pitch;
    float *scale;
    uint32_t *peaks; /* the bits of the largest size that each block of the first kernel met */
    uint32_t peak_count, column_tiles;
    float largest; /* of the float8 type */
} nt_float8_cast_args;

#ifdef __CUDACC_RTC__
#include "cuda/device/ptx_dependent_launch.cuh"

using source = element<DTYPE>;
using target = element<RESULT_DTYPE>;
constexpr int RUN = ALIGNED ? 16 / sizeof(source) : 1, SIDE = 8;
constexpr float LEAST_SCALE = 1.17549435e-38f; // the least normal float, whose inverse is finite

NT_DEVICE uint32_t warp_peak(uint32_t peak) {
    return warp_reduce(peak, [](uint32_t a, uint32_t b) { return max(a, b); });
}

// All threads get it.
template <int WARPS> NT_DEVICE uint32_t block_peak(uint32_t own) {
    __shared__ uint32_t peaks[WARPS];
    own = warp_peak(own);
    if (threadIdx.x % 32 == 0) peaks[threadIdx.x / 32] = own;
    __syncthreads();
    return warp_peak(peaks[threadIdx.x % WARPS]);
}

extern "C" __global__ void __launch_bounds__(NT_FLOAT8_PEAK_THREADS)
    float8_peaks(const nt_float8_cast_args args) {
    constexpr int LOADS = 4;
    follow_previous_kernel();
    const int64_t runs = args.rows * args.columns / RUN,
                  stride = (int64_t)gridDim.x * NT_FLOAT8_PEAK_THREADS;
    uint32_t peak = 0;
    for (int64_t first = blockIdx.x * NT_FLOAT8_PEAK_THREADS + threadIdx.x; first < runs;
         first += LOADS * stride) {
        packet<source, RUN> loaded[LOADS] = {};
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * stride < runs)
                loaded[i] = loaded[i].load((const source *)args.x + (first + i * stride) * RUN);
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            float values[RUN];
            loaded[i].unpack(values);
#pragma unroll
            for (int j = 0; j < RUN; j++) peak = max(peak, __float_as_uint(values[j]) << 1 >> 1);
        }
    }
    peak = block_peak<NT_FLOAT8_PEAK_THREADS / 32>(peak);
    if (threadIdx.x == 0) args.peaks[blockIdx.x] = peak;
}

NT_DEVICE float scale_of(const nt_float8_cast_args &args) {
    uint32_t peak = 0;
    for (uint32_t i = threadIdx.x; i < args.peak_count; i += 256) peak = max(peak, args.peaks[i]);
    const float scale = __uint_as_float(block_peak<8>(peak)) / args.largest;
    return scale < LEAST_SCALE ? LEAST_SCALE : scale;
}

// Four rows of four bytes become four columns.
NT_DEVICE void turn(const uint32_t (&rows)[4], uint32_t (&columns)[4]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint32_t bytes = half ? 0x7362 : 0x5140;
        const uint32_t upper = __byte_perm(rows[0], rows[1], bytes),
                       lower = __byte_perm(rows[2], rows[3], bytes);
        columns[2 * half] = __byte_perm(upper, lower, 0x5410);
        columns[2 * half + 1] = __byte_perm(upper, lower, 0x7632);
    }
}

// codes[down][across][i] is line 4 down + i of a square, at its places from 4 across on.
NT_DEVICE void store_square(const uint32_t (&codes)[2][2][4], uint8_t *to, int64_t line,
                            int64_t lines, int64_t place, int64_t pitch) {
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
        const uint32_t words[] = {codes[i / 4][0][i % 4], codes[i / 4][1][i % 4]};
        if (to && line + i < lines && place < pitch)
            store_global_pair(to + (line + i) * pitch + place, words);
    }
}

extern "C" __global__ void __launch_bounds__(256) float8_cast(const nt_float8_cast_args args) {
    follow_previous_kernel();
    const uint32_t tile = gridDim.x - 1 - blockIdx.x, warp = threadIdx.x / 32,
                   lane = threadIdx.x % 32;
    const int64_t row = (int64_t)(tile / args.column_tiles) * NT_FLOAT8_CAST_TILE +
                        (warp / 2 * 4 + lane / 8) * SIDE;
    const int64_t column = (int64_t)(tile % args.column_tiles) * NT_FLOAT8_CAST_TILE +
                           (warp % 2 * 8 + lane % 8) * SIDE;
    packet<source, RUN> loaded[SIDE][SIDE / RUN] = {};
#pragma unroll
    for (int i = 0; i < SIDE; i++)
#pragma unroll
        for (int j = 0; j < SIDE; j += RUN)
            if (row + i < args.rows && column + j < args.columns)
                loaded[i][j / RUN] = packet<source, RUN>::load(
                    (const source *)args.x + (row + i) * args.columns + column + j);
    const float scale = scale_of(args), inverse = 1.0f / scale;
    if (tile == 0 && threadIdx.x == 0) *args.scale = scale;

    uint32_t straight[2][2][4], turned[2][2][4];
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
        float values[SIDE];
#pragma unroll
        for (int j = 0; j < SIDE; j += RUN) loaded[i][j / RUN].unpack(values + j);
        const auto pair = [&](int j) -> uint32_t {
            return pack_float8_saturating<target>(values[j] * inverse, values[j + 1] * inverse);
        };
#pragma unroll
        for (int j = 0; j < SIDE; j += 4)
            straight[i / 4][j / 4][i % 4] = pair(j) | pair(j + 2) << 16;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) turn(straight[i / 2][i % 2], turned[i % 2][i / 2]);
    store_square(straight, args.straight, row, args.rows, column, args.straight_pitch);
    store_square(turned, args.turned, column, args.columns, row, args.turned_pitch);
}
#endif
