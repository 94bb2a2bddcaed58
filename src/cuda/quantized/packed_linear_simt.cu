// packed_linear_simt: out = x weight^T + bias for codes of FORMAT, in float32 arithmetic.
// Tiling:  a warp takes ROWS rows of the weight and BATCH rows of x, with its lanes along k.
//          Blocks that are neighbours share the weights and differ in x.
// Assumes: contiguous matrices of whole runs, aligned to 16 bytes.
// Why:     it serves the dtypes that the GPU's tensor cores do not take.
#include "cuda/quantized/packed_run.cuh"

using T = element<DTYPE>;
using quarter = packed_quarter<FORMAT>;
constexpr int COUNT = quarter::COUNT;

extern "C" __global__ void __launch_bounds__(NT_PACKED_THREADS)
    packed_linear_simt(const nt_packed_arguments args) {
    const int lane = threadIdx.x % 32, batches = (args.batch + BATCH - 1) / BATCH;
    const int first_x = blockIdx.x % batches * BATCH;
    const int64_t first_row =
        ((int64_t)(blockIdx.x / batches) * (NT_PACKED_THREADS / 32) + threadIdx.x / 32) * ROWS;
    if (first_row >= args.rows) return;

    float sums[BATCH][ROWS] = {};
    const int quarters = 4 * args.runs;
#pragma unroll(BATCH == 1 ? 4 : 2)
    for (int q = lane; q < quarters; q += 32) {
        float weights[ROWS][COUNT];
#pragma unroll
        for (int j = 0; j < ROWS; j++) { // rows past the end repeat the last one
            const int64_t row = min(first_row + j, args.rows - 1);
            quarter codes;
            codes.load(args.codes, row * quarters + q);
            const float scale =
                widen(((const T *)args.scales)[row * args.groups + (q / 4 >> args.group_shift)]);
#pragma unroll
            for (int i = 0; i < COUNT; i++) weights[j][i] = codes[i] * scale;
        }
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int64_t at = (int64_t)min(first_x + b, args.batch - 1) * quarters + q;
            float x[COUNT];
            packet<T, COUNT>::load((const T *)args.values + at * COUNT).unpack(x);
#pragma unroll
            for (int i = 0; i < ROWS * COUNT; i++)
                sums[b][i % ROWS] += weights[i % ROWS][i / ROWS] * x[i / ROWS];
        }
    }

    static_assert(BATCH * ROWS <= 32);
    float own = 0.0f;
#pragma unroll
    for (int i = 0; i < BATCH * ROWS; i++) {
        const float total = warp_sum(sums[i / ROWS][i % ROWS]);
        if (lane == i) own = total;
    }
    const int64_t row = first_row + lane % ROWS, b = first_x + lane / ROWS;
    if (lane >= BATCH * ROWS || row >= args.rows || b >= args.batch) return;
    if (args.bias) own += widen(((const T *)args.bias)[row]);
    ((T *)args.out)[b * args.rows + row] = narrow<T>(own);
}
