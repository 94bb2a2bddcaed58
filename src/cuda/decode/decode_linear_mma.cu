// decode_linear_mma: y = ending(x weight^T + bias) on the tensor cores, for 16-bit x.
// Tiling:  a block takes 16 lines of the weight and 8 * X_TILES rows of x. Its WARPS take
//          turns along k, 128 at a step: lane (g, t) has a quarter of that for lines g and g + 8,
//          and keeps the loads of DEPTH steps in flight. Blocks that share lines are neighbours.
// Assumes: K is a multiple of 8, or of 32 for codes. Unless GROUPED, a packed line has one scale.
// Why:     as in decode_linear.cu, weights are fetched before the wait for x. As operand A they
//          pass through registers alone, and a lane multiplies just what it loaded. With a gate,
//          lines g and g + 8 are the two halves of one output.
#include "cuda/decode/decode_ending.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/quantized/packed_pairs.cuh"

constexpr int STEP = 128, PAIRS = STEP / 4 / 2, BATCH = 8 * X_TILES;
constexpr int LINES = 16, OUTPUTS = GATED ? LINES / 2 : LINES;
using pairs = packed_pairs<T, FORMAT ? FORMAT : NT_CODES_INT8>;
using eight = packet<T, 8>;

// A lane's quarter of one line, for one step. Places beyond K repeat the last, and meet zeros.
#if FORMAT
struct quarter {
    packed_run<FORMAT> codes;
    uint16_t scale;

    static NT_DEVICE int place(int part) { return threadIdx.x % 4 * 32 + part * 8; }
    static NT_DEVICE uint32_t partner(const uint32_t *x, int p) { return pairs::partners(x, p); }

    NT_DEVICE void load(const nt_decode_linear_args &args, int64_t line, int k) {
        const int runs = K / NT_RUN_CODES, run = min((k + place(0)) / NT_RUN_CODES, runs - 1);
        codes = ((const packed_run<FORMAT> *)args.weight)[line * runs + run];
        if (GROUPED)
            scale = ((const uint16_t *)args.scales)[line * args.groups + (run >> args.group_shift)];
    }

    NT_DEVICE uint32_t pair(int p) const {
        const uint32_t values = pairs::values(codes, p);
        return GROUPED ? pairs::multiply(values, scale * pairs::BOTH) : values;
    }
};
#else
struct quarter {
    uint32_t words[PAIRS];

    static NT_DEVICE int place(int part) { return part * 32 + threadIdx.x % 4 * 8; }
    static NT_DEVICE uint32_t partner(const uint32_t *x, int p) { return x[p]; }

    NT_DEVICE void load(const nt_decode_linear_args &args, int64_t line, int k) {
#pragma unroll
        for (int part = 0; part < 4; part++) {
            const int at = K % STEP ? min(k + place(part), K - 8) : k + place(part);
            load_streaming_words(words + 4 * part, (const T *)args.weight + line * K + at);
        }
    }

    NT_DEVICE uint32_t pair(int p) const { return words[p]; }
};
#endif

struct step {
    quarter upper, lower;

    NT_DEVICE void load(const nt_decode_linear_args &args, int first, int k) {
        const int output = first + threadIdx.x % 32 / 4, last = args.outputs - 1;
        upper.load(args, min(output, last), k);
        lower.load(args, GATED ? min(output, last) + args.outputs : min(output + 8, last), k);
    }

    NT_DEVICE void multiply(float (&sums)[X_TILES][4], const nt_decode_linear_args &args,
                            int first_row, int k) const {
        uint32_t x[X_TILES][PAIRS];
#pragma unroll
        for (int i = 0; i < X_TILES * 4; i++) {
            const int64_t row = first_row + i / 4 * 8 + threadIdx.x % 32 / 4;
            const int at = k + quarter::place(i % 4);
            eight values = {};
            if (row < args.rows && (K % STEP == 0 || at < K))
                values = eight::load((const T *)args.x + row * K + at);
            memcpy(x[i / 4] + i % 4 * 4, &values, sizeof values);
        }
#pragma unroll
        for (int p = 0; p < PAIRS; p += 2) {
            const uint32_t a[4] = {upper.pair(p), lower.pair(p), upper.pair(p + 1),
                                   lower.pair(p + 1)};
#pragma unroll
            for (int n = 0; n < X_TILES; n++)
                mma<T>(sums[n], a, quarter::partner(x[n], p), quarter::partner(x[n], p + 1));
        }
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, MIN_BLOCKS)
    decode_linear_mma(const nt_decode_linear_args args) {
    allow_next_kernel();
    const int groups = (args.rows + BATCH - 1) / BATCH, warp = threadIdx.x / 32;
    const int first = blockIdx.x / groups * OUTPUTS, first_row = blockIdx.x % groups * BATCH;
    constexpr int STRIDE = WARPS * STEP;
    // Whether the warp has a step this far along. It is a constant where all warps agree.
    const auto reaches = [&](int k) {
        return k + STRIDE - STEP < K || (k < K && k + warp * STEP < K);
    };
    step steps[DEPTH];
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
        if (reaches(d * STRIDE)) steps[d].load(args, first, d * STRIDE + warp * STEP);
    const int own = threadIdx.x % OUTPUTS;
    const ending last_touch(args, first + own);
    await_previous_kernel();

    float sums[X_TILES][4] = {};
#pragma unroll 1
    for (int base = 0; base < K; base += DEPTH * STRIDE) {
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            const int k = base + d * STRIDE, next = k + DEPTH * STRIDE;
            if (reaches(k)) steps[d].multiply(sums, args, first_row, k + warp * STEP);
            if (reaches(next)) steps[d].load(args, first, next + warp * STEP);
        }
    }

    __shared__ float of_warp[WARPS][BATCH][LINES + 4]; // padded, so that stores meet no bank twice
#pragma unroll
    for (int i = 0; i < X_TILES * 4; i++) {
        const int row = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        of_warp[warp][row][i / 2 % 2 * 8 + threadIdx.x % 32 / 4] = sums[i / 4][i % 4];
    }
    __syncthreads();
    if (first + own >= args.outputs) return;
    for (int row = threadIdx.x / OUTPUTS; row < min(BATCH, args.rows - first_row);
         row += 32 * WARPS / OUTPUTS)
        last_touch.write(args, first_row + row, [&](int half) {
            float sum = 0;
#pragma unroll
            for (int w = 0; w < WARPS; w++) sum += of_warp[w][row][half * OUTPUTS + own];
            return sum;
        });
}
