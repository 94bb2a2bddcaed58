// matmul_skinny: out = a b + bias where one operand is thin: a vector, or a few.
// Tiling:  a block takes THIN lines of the thin operand (a if THIN_IS_A) and BROAD of the other.
//          If that is k-major, a warp takes a few of its lines, with the lanes along k. If not, the
//          lanes lie along its lines and the warps along k.
// Assumes: the thin operand is k-major. If ALIGNED, lines are whole runs of 16 aligned bytes.
// Why:     the time is that of reading the broad operand once, so it goes straight to registers in
//          coalesced runs, while the thin one stays in L1. Sums are taken in a fixed order.
#include "cuda/matmul/matmul_tile.cuh"

constexpr bool BROAD_K_MAJOR = THIN_IS_A ? B_K_MAJOR : A_K_MAJOR;
constexpr int THIN = THIN_IS_A ? TILE_ROWS : TILE_COLUMNS,
              BROAD = THIN_IS_A ? TILE_COLUMNS : TILE_ROWS;
constexpr int WARPS = 8, RUN = ALIGNED ? 16 / sizeof(operand) : 1;
using run = packet<operand, RUN>;

// A work item, in terms of thin and broad.
struct strip {
    const nt_matmul_args &args;
    work_item item;
    const operand *thin, *broad;
    int64_t thin_pitch, broad_pitch;
    int thin_count, broad_count;

    NT_DEVICE explicit strip(const nt_matmul_args &common)
        : args(common), item(find_item<TILE_ROWS, TILE_COLUMNS>(common, blockIdx.x)) {
        const operand *a = corner_of<A_K_MAJOR>(args.a, item, item.row);
        const operand *b = corner_of<B_K_MAJOR>(args.b, item, item.column);
        const int rows = inside(args.m - item.row, TILE_ROWS),
                  columns = inside(args.n - item.column, TILE_COLUMNS);
        thin = THIN_IS_A ? a : b, broad = THIN_IS_A ? b : a;
        thin_pitch = THIN_IS_A ? args.a.pitch : args.b.pitch;
        broad_pitch = THIN_IS_A ? args.b.pitch : args.a.pitch;
        thin_count = THIN_IS_A ? rows : columns, broad_count = THIN_IS_A ? columns : rows;
    }

    // Lines past the end repeat the last one; their sums are dropped.
    NT_DEVICE const operand *thin_line(int i) const {
        return thin + min(i, thin_count - 1) * thin_pitch;
    }

    NT_DEVICE void write(int thin_index, int broad_index, sum value) const {
        finish<1>(args, item.matrix, item.row + (THIN_IS_A ? thin_index : broad_index),
                  item.column + (THIN_IS_A ? broad_index : thin_index), &value);
    }
};

NT_DEVICE void lanes_along_k(const strip &work) {
    constexpr int LINES = BROAD / WARPS;
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * LINES;
    if (first >= work.broad_count) return;
    sum sums[THIN][LINES] = {};
#pragma unroll 4
    for (int k = lane * RUN; k < (int)work.item.depth; k += 32 * RUN) {
        sum broad[LINES][RUN], thin[RUN];
#pragma unroll
        for (int j = 0; j < LINES; j++)
            run::load(work.broad + min(first + j, work.broad_count - 1) * work.broad_pitch + k)
                .unpack(broad[j]);
#pragma unroll
        for (int i = 0; i < THIN; i++) {
            run::load(work.thin_line(i) + k).unpack(thin);
#pragma unroll
            for (int j = 0; j < LINES * RUN; j++)
                sums[i][j / RUN] += thin[j % RUN] * broad[j / RUN][j % RUN];
        }
    }
    static_assert(!BROAD_K_MAJOR || THIN * LINES <= 32);
    sum own = 0;
#pragma unroll
    for (int i = 0; i < THIN * LINES; i++) {
        const sum total = warp_sum(sums[i / LINES][i % LINES]);
        if (lane == i) own = total;
    }
    if (lane < THIN * LINES) work.write(lane / LINES, first + lane % LINES, own);
}

NT_DEVICE void warps_along_k(const strip &work) {
    static_assert(BROAD_K_MAJOR || BROAD == 32 * RUN);
    const int warp = threadIdx.x / 32, first = threadIdx.x % 32 * RUN;
    const int depth = first < work.broad_count ? (int)work.item.depth : 0;
    sum sums[THIN][RUN] = {};
#pragma unroll 8
    for (int k = warp; k < depth; k += WARPS) {
        sum broad[RUN];
        run::load(work.broad + k * work.broad_pitch + first).unpack(broad);
#pragma unroll
        for (int i = 0; i < THIN; i++) {
            const sum thin = widen(work.thin_line(i)[k]);
#pragma unroll
            for (int j = 0; j < RUN; j++) sums[i][j] += thin * broad[j];
        }
    }
    __shared__ sum by_warp[WARPS][32 * RUN];
#pragma unroll
    for (int i = 0; i < THIN; i++) {
#pragma unroll
        for (int j = 0; j < RUN; j++) by_warp[warp][first + j] = sums[i][j];
        __syncthreads();
        if (threadIdx.x < 32 * RUN) {
            sum total = 0;
#pragma unroll
            for (int w = 0; w < WARPS; w++) total += by_warp[w][threadIdx.x];
            work.write(i, threadIdx.x, total);
        }
        __syncthreads();
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) matmul_skinny(const nt_matmul_args args) {
    if constexpr (BROAD_K_MAJOR) lanes_along_k(strip(args));
    else warps_along_k(strip(args));
}
