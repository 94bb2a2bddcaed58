// packed_linear_mma: out = x weight^T + bias for codes of FORMAT and a 16-bit DTYPE.
// Tiling:  a block takes 16 * TILES rows of the weight and 8 * X_TILES rows of x. Its WARPS take
//          turns along k, four runs at a step: lane (g, t) has run t of rows g, g + 8 and so on.
//          Blocks that are neighbours share the weights and differ in x.
// Assumes: contiguous matrices of whole runs, aligned to 16 bytes. Unless GROUPED, a row has one
//          scale, which is applied at the end.
// Why:     the weights are operand A, so they go from memory to the tensor cores through registers
//          alone. A sum over k may take any order that both operands share, so a lane multiplies
//          just the codes that it loaded. Many warps with one step in flight are faster than a
//          deeper pipeline, in registers or in shared memory. Sums are added in a fixed order.
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/quantized/packed_pairs.cuh"

using T = element<DTYPE>;
using run = packed_run<FORMAT>;
using x_run = packet<T, NT_RUN_CODES>;
using pairs = packed_pairs<T, FORMAT>;
constexpr int ROWS = 16 * TILES, BATCH = 8 * X_TILES, STEP_RUNS = NT_PACKED_STEP_RUNS;

// The block's part of the operands.
struct strip {
    int64_t first_row;
    int last_row, first_x;
    const run *codes;
    const T *scales;

    NT_DEVICE explicit strip(const nt_packed_arguments &args) {
        const int batches = (args.batch + BATCH - 1) / BATCH;
        first_row = (int64_t)(blockIdx.x / batches) * ROWS;
        last_row = (int)min(args.rows - first_row, (int64_t)ROWS) - 1;
        first_x = blockIdx.x % batches * BATCH;
        codes = (const run *)args.codes + first_row * args.runs;
        scales = (const T *)args.scales + first_row * args.groups;
    }
};

// What a lane holds for one step.
struct step {
    run codes[2 * TILES];
    uint16_t scales[2 * TILES];
    x_run x[X_TILES];

    // Rows past the end repeat the last one, and their sums are dropped. Runs past the end repeat
    // the last one, and meet zeros.
    NT_DEVICE void load(const nt_packed_arguments &args, const strip &work, int first_run) {
        const int g = threadIdx.x % 32 / 4, own = first_run + threadIdx.x % 4;
        const int r = min(own, args.runs - 1);
#pragma unroll
        for (int j = 0; j < 2 * TILES; j++) {
            const int row = min(g + 8 * j, work.last_row);
            codes[j] = work.codes[row * args.runs + r];
            if (GROUPED) scales[j] = work.scales[row * args.groups + (r >> args.group_shift)].bits;
        }
#pragma unroll
        for (int n = 0; n < X_TILES; n++) {
            const int64_t row = work.first_x + 8 * n + g;
            x[n] = {};
            if (row < args.batch && own < args.runs)
                x[n] = ((const x_run *)args.values)[row * args.runs + own];
        }
    }

    NT_DEVICE void multiply(float (&sums)[TILES][X_TILES][4]) const {
#pragma unroll
        for (int p = 0; p < pairs::COUNT; p += 2) {
#pragma unroll
            for (int m = 0; m < TILES; m++) {
                uint32_t a[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int j = 2 * m + i % 2;
                    a[i] = pairs::values(codes[j], p + i / 2);
                    if (GROUPED) a[i] = pairs::multiply(a[i], scales[j] * pairs::BOTH);
                }
#pragma unroll
                for (int n = 0; n < X_TILES; n++)
                    mma<T>(sums[m][n], a, pairs::partners(x[n].parts, p),
                           pairs::partners(x[n].parts, p + 1));
            }
        }
    }
};

NT_DEVICE void finish(const nt_packed_arguments &args, const strip &work,
                      const float (&sums)[TILES][X_TILES][4]) {
    const auto by_warp = (float(*)[BATCH][ROWS + NT_PACKED_PADDING]) dynamic_shared();
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < TILES * X_TILES * 4; i++) {
        const int m = i / 4 / X_TILES, n = i / 4 % X_TILES;
        by_warp[warp][8 * n + 2 * t + i % 2][16 * m + 8 * (i / 2 % 2) + g] = sums[m][n][i % 4];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < min(BATCH, args.batch - work.first_x) * ROWS; i += 32 * WARPS) {
        const int b = i / ROWS, row = i % ROWS;
        if (row > work.last_row) continue;
        float total = 0.0f;
#pragma unroll
        for (int w = 0; w < WARPS; w++) total += by_warp[w][b][row];
        if (!GROUPED) total *= widen(work.scales[row]);
        if (args.bias) total += widen(((const T *)args.bias)[work.first_row + row]);
        ((T *)args.out)[(work.first_x + b) * args.rows + work.first_row + row] = narrow<T>(total);
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    packed_linear_mma(const nt_packed_arguments args) {
    follow_previous_kernel();
    const strip work(args);
    float sums[TILES][X_TILES][4] = {};
    // Loading at the loop's end keeps the compiler from spreading the loads among the products.
    step current;
    int r = threadIdx.x / 32 * STEP_RUNS;
    if (r < args.runs) current.load(args, work, r);
    while (r < args.runs) {
        current.multiply(sums);
        r += WARPS * STEP_RUNS;
        if (r < args.runs) current.load(args, work, r);
    }
    finish(args, work, sums);
}
