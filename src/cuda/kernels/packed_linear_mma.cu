// packed_linear_mma: out = x weight^T + bias for codes of FORMAT and a 16-bit DTYPE.
// Tiling:  a block takes 16 * TILES rows of the weight and 8 * X_TILES rows of x. Its WARPS take
//          turns along k, four runs at a step: lane (g, t) has run t of rows g, g + 8, ... and
//          keeps the loads of DEPTH steps in flight. Neighbouring blocks share weights and differ
//          in x.
// Assumes: contiguous matrices of whole runs, aligned to 16 bytes. Unless GROUPED, a row has one
//          scale, which is applied at the end.
// Why:     the weights are operand A, so they go from memory to the tensor cores through registers
//          alone. A sum over k may take any order that both operands share, so a lane multiplies
//          just the codes that it loaded. The warps' sums are added in a fixed order.
#include "cuda/kernels/packed_pairs.cuh"
#include "cuda/kernels/ptx_overlap.cuh"

using T = element<DTYPE>;
using run = packed_run<FORMAT>;
using pairs = packed_pairs<T, FORMAT>;
constexpr int LINES = 2 * TILES, ROWS = 16 * TILES, BATCH = 8 * X_TILES, STEP_RUNS = 4;
constexpr int BITS = pairs::BITS, PITCH = BITS == 8 ? 144 : 16 * BITS;

// What a lane reads of the weight for one step.
struct step {
    run codes[LINES];
    uint16_t scales[LINES];
};

// A lane's view of its block's operands. Rows past the end repeat the last one, and their sums are
// dropped. Runs past the end repeat the last one, and meet zeros.
struct lane_view {
    const nt_packed_arguments &args;
    const run *codes;
    const uint16_t *scales;
    int last_row, first_x, g, t;

    NT_DEVICE char *stage(int slot) const {
        return dynamic_shared() + (threadIdx.x / 32 * DEPTH + slot) * ROWS * PITCH;
    }

    NT_DEVICE void load(step &s, int first_run, int slot) const {
        const int r = min(first_run + t, args.runs - 1);
#if STAGED
#pragma unroll
        for (int i = 0; i < ROWS * BITS / 32; i++) {
            const int c = i * 32 + threadIdx.x % 32, row = c / BITS, part = c % BITS;
            const bool valid = first_run * BITS + part * 4 < args.runs * BITS;
            copy_async(shared_address(stage(slot) + row * PITCH + part * 16),
                       (const char *)(codes + min(row, last_row) * args.runs + first_run) +
                           (valid ? part * 16 : 0),
                       valid);
        }
#endif
#pragma unroll
        for (int j = 0; j < LINES; j++) {
            const int row = min(g + 8 * j, last_row);
            if (!STAGED) s.codes[j] = codes[row * args.runs + r];
            if (GROUPED) s.scales[j] = scales[row * args.groups + (r >> args.group_shift)];
        }
    }

    NT_DEVICE void multiply(float (&sums)[TILES][X_TILES][4], step &s, int first_run,
                            int slot) const {
        using x_run = packet<T, NT_RUN_CODES>;
        x_run x[X_TILES] = {};
#pragma unroll
        for (int n = 0; n < X_TILES; n++) {
            const int64_t row = first_x + 8 * n + g;
            if (row < args.batch && first_run + t < args.runs)
                x[n] = ((const x_run *)args.values)[row * args.runs + first_run + t];
        }
#if STAGED
        copy_wait<DEPTH - 1>();
        __syncwarp();
#pragma unroll
        for (int j = 0; j < LINES; j++)
            s.codes[j] = ((const run *)(stage(slot) + (g + 8 * j) * PITCH))[t];
        __syncwarp();
#endif
#pragma unroll
        for (int p = 0; p < pairs::COUNT; p += 2) {
#pragma unroll
            for (int m = 0; m < TILES; m++) {
                uint32_t a[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int j = 2 * m + i % 2;
                    a[i] = pairs::values(s.codes[j], p + i / 2);
                    if (GROUPED) a[i] = pairs::multiply(a[i], s.scales[j] * pairs::BOTH);
                }
#pragma unroll
                for (int n = 0; n < X_TILES; n++)
                    mma(sums[m][n], a, pairs::partners(x[n].parts, p),
                        pairs::partners(x[n].parts, p + 1));
            }
        }
    }

    static NT_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        if constexpr (same_type<T, float16>) mma_float16(c, a, b0, b1);
#if __CUDA_ARCH__ >= 800
        else mma_bfloat16(c, a, b0, b1);
#endif
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    packed_linear_mma(const nt_packed_arguments args) {
    follow_previous_kernel();
    const int warp = threadIdx.x / 32, batches = (args.batch + BATCH - 1) / BATCH;
    const int64_t first_row = (int64_t)(blockIdx.x / batches) * ROWS;
    const lane_view lane = {args,
                            (const run *)args.codes + first_row * args.runs,
                            (const uint16_t *)args.scales + first_row * args.groups,
                            (int)min(args.rows - first_row, (int64_t)ROWS) - 1,
                            (int)(blockIdx.x % batches) * BATCH,
                            (int)threadIdx.x % 32 / 4,
                            (int)threadIdx.x % 4};

    constexpr int STRIDE = WARPS * STEP_RUNS;
    float sums[TILES][X_TILES][4] = {};
    step steps[DEPTH];
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
        const int r = warp * STEP_RUNS + d * STRIDE;
        if (r < args.runs) lane.load(steps[d], r, d);
        if (STAGED) copy_commit();
    }
    for (int base = warp * STEP_RUNS; base < args.runs; base += DEPTH * STRIDE) {
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            const int r = base + d * STRIDE, next = r + DEPTH * STRIDE;
            if (r < args.runs) lane.multiply(sums, steps[d], r, d);
            if (next < args.runs) lane.load(steps[d], next, d);
            if (STAGED) copy_commit();
        }
    }
    if (STAGED) __syncthreads();

    constexpr int PADDED_ROWS = ROWS + 4; // so that a warp's stores meet no bank twice
    const auto by_warp = (float(*)[BATCH][PADDED_ROWS])dynamic_shared();
#pragma unroll
    for (int i = 0; i < TILES * X_TILES * 4; i++) {
        const int m = i / 4 / X_TILES, n = i / 4 % X_TILES;
        by_warp[warp][8 * n + 2 * lane.t + i % 2][16 * m + 8 * (i / 2 % 2) + lane.g] =
            sums[m][n][i % 4];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < min(BATCH, args.batch - lane.first_x) * ROWS; i += 32 * WARPS) {
        const int b = i / ROWS, row = i % ROWS;
        if (row > lane.last_row) continue;
        float total = 0.0f;
#pragma unroll
        for (int w = 0; w < WARPS; w++) total += by_warp[w][b][row];
        if (!GROUPED) total *= widen(T{lane.scales[row]});
        if (args.bias) total += widen(((const T *)args.bias)[first_row + row]);
        ((T *)args.out)[(lane.first_x + b) * args.rows + first_row + row] = narrow<T>(total);
    }
}
