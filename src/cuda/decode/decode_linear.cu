// decode_linear: y = ending(norm(x) weight^T + bias), for a few rows of x.
// Tiling:  a block takes LINES lines of the weight and ROWS rows of x. Its THREADS lie along k,
//          each with STEPS runs of every line at a time, and go over k in PASSES. Blocks that share
//          lines are neighbours.
// Assumes: k is whole runs. With EXPERTS, ROWS is 1.
// Why:     the time is that of reading the weight, and between two small kernels memory would idle.
//          So a block fills its registers with weights before it waits for the kernel that makes x,
//          and blocks are small, to take the place of those that end. A norm's scale is a factor of
//          the whole sum, so its squares are added up beside the products, in a fixed order.
#include "cuda/decode/decode_ending.cuh"
#include "cuda/decode/decode_weights.cuh"
#include "cuda/device/team.cuh"

using weight_run = choose<FORMAT != 0, packed_weights<T, FORMAT, GROUPED>, float_weights<T>>::type;
constexpr int RUN = weight_run::COUNT, WARPS = THREADS / 32;
constexpr int OUTPUTS = GATED ? LINES / 2 : LINES;
using run = packet<T, RUN>;

// Line i of the block that starts at output `first`. Those past the end repeat the last one.
NT_DEVICE int line_of(const nt_decode_linear_args &args, int first, int i) {
    return min(first + i % OUTPUTS, args.outputs - 1) + i / OUTPUTS * args.outputs;
}

NT_DEVICE int start_of_run(int pass, int step) {
    return ((pass * STEPS + step) * THREADS + threadIdx.x) * RUN;
}

// A thread's part of the parameters, for one pass.
struct slice {
    weight_run weights[STEPS][LINES];
    run norm_weight[STEPS], norm_bias[STEPS];

    NT_DEVICE void load(const nt_decode_linear_args &args, int matrix, int first, int pass) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const int k = min(start_of_run(pass, step), args.k - RUN);
#pragma unroll
            for (int i = 0; i < LINES; i++)
                weights[step][i].load(args, matrix + line_of(args, first, i), k);
            if (NORM) norm_weight[step] = run::load((const T *)args.norm_weight + k);
            if (NORM_BIAS) norm_bias[step] = run::load((const T *)args.norm_bias + k);
        }
    }
};

struct moments {
    float mean = 0, scale = 1;
};

// A layer norm needs these before its products.
NT_DEVICE moments moments_of(const float *x, int count, float eps) {
    float sum = 0, squares = 0;
    for (int k = threadIdx.x; k < count; k += THREADS) sum += x[k];
    const float mean = combine_along_x(sum) / count;
    for (int k = threadIdx.x; k < count; k += THREADS) squares += (x[k] - mean) * (x[k] - mean);
    return {mean, rsqrtf(combine_along_x(squares) / count + eps)};
}

// Adds one run of one row to its sums: a product for each line, and then its squares.
NT_DEVICE void add_run(float (&sums)[LINES + 1], const slice &part, int step, const float *from,
                       moments layer) {
    float x[RUN], factors[RUN];
    packet<float, RUN>::load(from).unpack(x);
    if (NORM) part.norm_weight[step].unpack(factors);
#pragma unroll
    for (int j = 0; j < RUN; j++) {
        if (NORM == NT_DECODE_RMS_NORM) sums[LINES] += x[j] * x[j];
        if (NORM == NT_DECODE_LAYER_NORM) x[j] = (x[j] - layer.mean) * layer.scale;
        if (NORM) x[j] *= OFFSET ? 1 + factors[j] : factors[j];
    }
    if (NORM_BIAS) {
        part.norm_bias[step].unpack(factors);
#pragma unroll
        for (int j = 0; j < RUN; j++) x[j] += factors[j];
    }
#pragma unroll
    for (int i = 0; i < LINES; i++) sums[i] = part.weights[step][i].add_products(sums[i], x);
}

// The warp's total of sums[lane / (32 / COUNT)]. Each exchange halves what a lane still holds.
template <int COUNT, int HOP = 16> NT_DEVICE float sum_and_scatter(float *sums) {
    if constexpr (COUNT == 1) {
        return warp_sum<2 * HOP>(sums[0]);
    } else {
        const bool upper = threadIdx.x & HOP;
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            const float low = sums[i], high = sums[i + COUNT / 2];
            sums[i] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, HOP);
        }
        return sum_and_scatter<COUNT / 2, HOP / 2>(sums);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    decode_linear(const nt_decode_linear_args args) {
    allow_next_kernel();
    const int groups = ROWS == 1 ? args.rows : (args.rows + ROWS - 1) / ROWS;
    const int first = blockIdx.x / groups * OUTPUTS, first_row = blockIdx.x % groups * ROWS;
    int matrix = 0; // its first line
    if (EXPERTS) {
        await_previous_kernel();
        matrix = args.experts[first_row] * args.outputs * (1 + GATED);
    }
    slice part;
    part.load(args, matrix, first, 0);

    // Each of the first threads finishes one output.
    const int own_row = threadIdx.x / OUTPUTS, own = threadIdx.x % OUTPUTS;
    const bool writes =
        own_row < ROWS && first_row + own_row < args.rows && first + own < args.outputs;
    const ending last_touch(args, writes ? first + own : args.outputs);
    await_previous_kernel();

    const float *x[ROWS];
    moments layer[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const int64_t from = EXPERTS ? first_row / args.uses : min(first_row + row, args.rows - 1);
        x[row] = (const float *)args.x + from * args.k;
        if (NORM == NT_DECODE_LAYER_NORM) layer[row] = moments_of(x[row], args.k, args.eps);
    }
    float sums[ROWS][LINES + 1] = {};
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass++) {
        if (pass > 0) part.load(args, matrix, first, pass);
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const int k = start_of_run(pass, step);
            if (RAGGED && k >= args.k) break;
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                add_run(sums[row], part, step, x[row] + k, layer[row]);
        }
    }

    __shared__ float of_warp[WARPS][ROWS][LINES + 1];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const float product = sum_and_scatter<LINES>(sums[row]);
        if (lane % (32 / LINES) == 0) of_warp[warp][row][lane / (32 / LINES)] = product;
        if (NORM != NT_DECODE_RMS_NORM) continue;
        const float squares = warp_sum(sums[row][LINES]);
        if (lane == 0) of_warp[warp][row][LINES] = squares;
    }
    __syncthreads();
    if (!writes) return;
    const auto total = [&](int i) {
        float sum = 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++) sum += of_warp[w][own_row][i];
        return sum;
    };
    const float scale = NORM == NT_DECODE_RMS_NORM ? rsqrtf(total(LINES) / args.k + args.eps) : 1;
    last_touch.write(args, first_row + own_row,
                     [&](int half) { return scale * total(half * OUTPUTS + own); });
}
