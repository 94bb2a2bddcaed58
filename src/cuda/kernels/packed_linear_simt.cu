// packed_linear_simt: out = x weight^T + bias for codes of FORMAT, in float32 arithmetic.
// Tiling:  a warp takes ROWS rows of the weight and BATCH rows of x, with its lanes along the runs.
//          Blocks that are neighbours share the weights and differ in x.
// Assumes: contiguous matrices of whole runs, aligned to 16 bytes.
// Why:     it serves the dtypes that the GPU's tensor cores do not take.
#include "cuda/kernels/packed_run.cuh"

using T = element<DTYPE>;
using run = packed_run<FORMAT>;
constexpr int PART = 8;

extern "C" __global__ void __launch_bounds__(NT_PACKED_THREADS)
    packed_linear_simt(const nt_packed_arguments args) {
    const int lane = threadIdx.x % 32, batches = (args.batch + BATCH - 1) / BATCH;
    const int first_x = blockIdx.x % batches * BATCH;
    const int64_t first_row =
        ((int64_t)(blockIdx.x / batches) * (NT_PACKED_THREADS / 32) + threadIdx.x / 32) * ROWS;
    if (first_row >= args.rows) return;

    float sums[BATCH][ROWS] = {};
    for (int r = lane; r < args.runs; r += 32) {
        run codes[ROWS];
        float scales[ROWS];
#pragma unroll
        for (int j = 0; j < ROWS; j++) { // rows past the end repeat the last one
            const int64_t row = min(first_row + j, args.rows - 1);
            codes[j] = ((const run *)args.codes)[row * args.runs + r];
            scales[j] =
                widen(((const T *)args.scales)[row * args.groups + (r >> args.group_shift)]);
        }
#pragma unroll
        for (int at = 0; at < NT_RUN_CODES; at += PART) {
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                const int64_t x_run = (int64_t)min(first_x + b, args.batch - 1) * args.runs + r;
                float x[PART];
                packet<T, PART>::load((const T *)args.values + x_run * NT_RUN_CODES + at).unpack(x);
#pragma unroll
                for (int i = 0; i < ROWS * PART; i++)
                    sums[b][i / PART] +=
                        codes[i / PART][at + i % PART] * scales[i / PART] * x[i % PART];
            }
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
