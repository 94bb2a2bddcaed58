// distance: the p-norms between all pairs of rows of DTYPE, and their gradient. KIND is the
//          nt_order_kind.
// Tiling:  forwards as in a matmul: a block takes 64 rows of a and 64 of b through shared memory,
// 16
//          columns at a time, and a thread has 4 x 4 pairs. Backwards a thread has one element of a
//          and goes through all rows of b, so that lanes read a row of b together.
// Why:     the differences never reach memory, and no atomics leave an order open.
#include "dispatch/both/distance.h"

enum { NT_DISTANCE_THREADS = 256, NT_DISTANCE_TILE = 64 };

/* One value for each pair of rows. The strides are unused for a triangle. */
typedef struct {
    void *data;
    int64_t strides[3];
} nt_pair_array;

typedef struct {
    const void *a, *b;
    nt_pair_array distances, gradient;
    void *a_gradient;
    int64_t batch, m, n, width;
    double order;
    int triangle;
} nt_distance_arguments;

#ifdef __CUDACC_RTC__
using T = element<DTYPE>;
constexpr int TILE = NT_DISTANCE_TILE, DEPTH = 16, SIDE = 16, PAIRS = TILE / SIDE;
static_assert(SIDE * SIDE == NT_DISTANCE_THREADS, "the threads form a square");

static __device__ __noinline__ T power(T base, T exponent) { return (T)pow(base, exponent); }

NT_DEVICE T &pair_in(const nt_distance_arguments &args, const nt_pair_array &pairs, int64_t item,
                     int64_t i, int64_t j) {
    const int64_t *strides = pairs.strides;
    return ((T *)pairs.data)[args.triangle ? nt_pair_index(i, j, args.m)
                                           : item * strides[0] + i * strides[1] + j * strides[2]];
}

// Zeros fill what lies outside, and add nothing to any norm.
NT_DEVICE void load_tile(T (&tile)[DEPTH][TILE + 1], const T *matrix, int64_t rows, int64_t width,
                         int64_t first_row, int64_t first_column) {
    const int k = threadIdx.x % DEPTH;
#pragma unroll
    for (int i = threadIdx.x / DEPTH; i < TILE; i += NT_DISTANCE_THREADS / DEPTH)
        tile[k][i] = first_row + i < rows && first_column + k < width
                         ? matrix[(first_row + i) * width + first_column + k]
                         : 0;
}

extern "C" __global__ void __launch_bounds__(NT_DISTANCE_THREADS)
    distances(const __grid_constant__ nt_distance_arguments args) {
    __shared__ T a[DEPTH][TILE + 1], b[DEPTH][TILE + 1];
    const int64_t down = (args.m + TILE - 1) / TILE, across = (args.n + TILE - 1) / TILE;
    const int64_t item = blockIdx.x / (down * across);
    const int64_t first_i = blockIdx.x / across % down * TILE, first_j = blockIdx.x % across * TILE;
    if (args.triangle && first_j < first_i) return;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    const T order = (T)args.order;
    T totals[PAIRS][PAIRS] = {};
    for (int64_t column = 0; column < args.width; column += DEPTH) {
        load_tile(a, (const T *)args.a + item * args.m * args.width, args.m, args.width, first_i,
                  column);
        load_tile(b, (const T *)args.b + item * args.n * args.width, args.n, args.width, first_j,
                  column);
        __syncthreads();
        const int depth = args.width - column < DEPTH ? (int)(args.width - column) : DEPTH;
#pragma unroll 4
        for (int k = 0; k < depth; k++) {
#pragma unroll
            for (int p = 0; p < PAIRS * PAIRS; p++) {
                T &total = totals[p / PAIRS][p % PAIRS];
                const T size = (T)fabs(a[k][y + p / PAIRS * SIDE] - b[k][x + p % PAIRS * SIDE]);
                const T term = NT_DISTANCE_TERM(KIND, size, order, power);
                total = NT_DISTANCE_JOIN(KIND, total, term);
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int p = 0; p < PAIRS * PAIRS; p++) {
        const int64_t i = first_i + y + p / PAIRS * SIDE, j = first_j + x + p % PAIRS * SIDE;
        const T total = totals[p / PAIRS][p % PAIRS];
        if (i < args.m && j < args.n && (!args.triangle || i < j))
            pair_in(args, args.distances, item, i, j) = KIND == NT_ORDER_TWO ? (T)sqrt(total)
                                                        : KIND == NT_ORDER_OTHER
                                                            ? power(total, 1 / order)
                                                            : total;
    }
}

extern "C" __global__ void __launch_bounds__(NT_DISTANCE_THREADS)
    distance_gradient(const __grid_constant__ nt_distance_arguments args) {
    const int64_t at = (int64_t)blockIdx.x * NT_DISTANCE_THREADS + threadIdx.x;
    const int64_t row = at / args.width, item = row / args.m, i = row % args.m;
    if (item >= args.batch) return;
    const T a = ((const T *)args.a)[at], order = (T)args.order;
    const T *b = (const T *)args.b + item * args.n * args.width + at % args.width;
    T sum = 0;
#pragma unroll 4
    for (int64_t j = 0; j < args.n; j++) {
        if (args.triangle && i == j) continue;
        const T gap = a - b[j * args.width], distance = pair_in(args, args.distances, item, i, j);
        const T slope = pair_in(args, args.gradient, item, i, j) *
                        NT_DISTANCE_SLOPE(KIND, (T)fabs(gap), distance, order, power);
        sum += gap > 0 ? slope : gap < 0 ? -slope : gap;
    }
    ((T *)args.a_gradient)[at] = sum;
}
#endif
