// packed_linear_hopper: out = x weight^T + bias for many rows of x, with codes of FORMAT and a
// 16-bit DTYPE. packed_hopper_order runs before it, and packed_hopper_sum after it if k is split.
// Tiling:  a block takes 128 rows of the weight, BATCH rows of x and one split of k, four runs at a
//          step. One thread brings x by TMA into a ring of STAGES slots. Each of two warpgroups has
//          64 rows of the weight, and lane (g, t) has run t of rows g and g + 8 of its warp.
// Assumes: contiguous matrices of whole runs, aligned to 16 bytes. Unless GROUPED, a row has one
//          scale, which is applied at the end.
// Why:     the weights are operand A, which wgmma takes from registers, so they are unpacked once
//          and never stored. One warpgroup unpacks while the other multiplies. A lane multiplies
//          just the codes that it loaded, so x is first copied into that order of k.
#include "cuda/device/tma_pipeline.cuh"
#include "cuda/quantized/packed_pairs.cuh"

using T = element<DTYPE>;
using run = packed_run<FORMAT>;
using pairs = packed_pairs<T, FORMAT>;
constexpr int STEP_RUNS = NT_PACKED_STEP_RUNS, SLICES = STEP_RUNS * NT_RUN_CODES / 16;
constexpr int PANEL_BYTES = BATCH * 128, STAGE_BYTES = 2 * PANEL_BYTES;
constexpr int AHEAD = BATCH > 128 ? 2 : 3; // steps of codes that are on their way
static_assert(STEP_RUNS == 4 && NT_PACKED_HOPPER_ROWS == 128);

// A thread for each run of x, with zeros up to a whole step.
extern "C" __global__ void __launch_bounds__(NT_PACKED_THREADS)
    packed_hopper_order(const __grid_constant__ nt_packed_hopper_arguments args) {
    follow_previous_kernel();
    const int64_t index = (int64_t)blockIdx.x * NT_PACKED_THREADS + threadIdx.x;
    const int64_t row = index / (args.steps * STEP_RUNS), own = index % (args.steps * STEP_RUNS);
    if (row >= args.common.batch) return;
    packet<T, NT_RUN_CODES> x = {};
    if (own < args.common.runs)
        x = ((const decltype(x) *)args.common.values)[row * args.common.runs + own];
    uint32_t *step = args.ordered + index / STEP_RUNS * STEP_RUNS * pairs::COUNT;
#pragma unroll
    for (int p = 0; p < pairs::COUNT; p++)
        step[p * STEP_RUNS + index % STEP_RUNS] = pairs::partners(x.parts, p);
}

NT_DEVICE void finish(const nt_packed_arguments &args, int64_t of_x, int64_t row, float sum) {
    if (!GROUPED) sum *= widen(((const T *)args.scales)[row]);
    if (args.bias) sum += widen(((const T *)args.bias)[row]);
    ((T *)args.out)[of_x * args.rows + row] = narrow<T>(sum);
}

// A thread for each result, and a row of the grid for each row of x.
extern "C" __global__ void __launch_bounds__(NT_PACKED_THREADS)
    packed_hopper_sum(const __grid_constant__ nt_packed_hopper_arguments args) {
    follow_previous_kernel();
    const nt_packed_arguments &common = args.common;
    const int64_t row = (int64_t)blockIdx.x * NT_PACKED_THREADS + threadIdx.x;
    if (row >= common.rows) return;
    float sum = 0.0f;
#pragma unroll 4
    for (int split = 0; split < args.splits; split++)
        sum += args.partials[((int64_t)split * common.batch + blockIdx.y) * common.rows + row];
    finish(common, blockIdx.y, row, sum);
}

// What a lane holds for one step. Rows past the end repeat the last one, and their sums are
// dropped. Runs past the end repeat the last one, and meet zeros.
struct step_codes {
    run codes[2];
    uint16_t scales[2];

    NT_DEVICE void load(const nt_packed_arguments &args, int64_t first_row, int step) {
        const int own = min(step * STEP_RUNS + (int)threadIdx.x % 4, args.runs - 1);
#pragma unroll
        for (int j = 0; j < 2; j++) {
            const int64_t row = min(first_row + 8 * j, args.rows - 1);
            codes[j] = ((const run *)args.codes)[row * args.runs + own];
            if (GROUPED)
                scales[j] =
                    ((const T *)args.scales)[row * args.groups + (own >> args.group_shift)].bits;
        }
    }

    NT_DEVICE void unpack(uint32_t (&a)[SLICES][4]) const {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                a[slice][i] = pairs::values(codes[i % 2], 2 * slice + i / 2);
                if (GROUPED)
                    a[slice][i] = pairs::multiply(a[slice][i], scales[i % 2] * pairs::BOTH);
            }
            pin_registers(a[slice]);
        }
    }
};

NT_DEVICE void write_results(const nt_packed_hopper_arguments &args, const float (&sums)[BATCH / 2],
                             int64_t first_row, int first_x) {
    const nt_packed_arguments &common = args.common;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int64_t row = first_row + 8 * half;
        if (row >= common.rows) return;
        const float scale = GROUPED ? 1.0f : widen(((const T *)common.scales)[row]);
        const float bias = common.bias ? widen(((const T *)common.bias)[row]) : 0.0f;
        const int64_t first = ((int64_t)blockIdx.z * common.batch + first_x) * common.rows + row;
#pragma unroll
        for (int j = 0; j < BATCH / 4; j++) {
            const int of_x = j / 2 * 8 + j % 2;
            const float sum = sums[j / 2 * 4 + 2 * half + j % 2];
            if (first_x + of_x >= common.batch) continue;
            if (args.splits > 1) args.partials[first + of_x * common.rows] = sum;
            else ((T *)common.out)[first + of_x * common.rows] = narrow<T>(sum * scale + bias);
        }
    }
}

// Launch a grid of [tiles of x, tiles of the weight, splits], so that neighbours share weights.
extern "C" __global__ void __launch_bounds__(3 * 128, 1)
    packed_linear_hopper(const __grid_constant__ nt_packed_hopper_arguments args) {
    const uint32_t base = shared_address(dynamic_shared());
    tma_ring ring = {base, STAGE_BYTES, STAGES, base + STAGES * STAGE_BYTES};
    start_pipeline([&] { prefetch_map(args.x), ring.initialize(8); });
    const int first_x = blockIdx.x * BATCH, begin = blockIdx.z * args.split_steps;
    const int end = min(begin + args.split_steps, args.steps);
    const auto produce = [&](int warp) {
        if (warp != 0 || !elect_one()) return;
#pragma unroll 1
        for (int step = begin; step < end; step++) {
            const uint32_t stage = ring.claim(STAGE_BYTES);
            for (int panel = 0; panel < 2; panel++)
                load_box(ring.slot(stage) + panel * PANEL_BYTES, args.x,
                         {128 * step + 64 * panel, first_x, 0, 0}, ring.full(stage));
        }
    };
    specialize_warps<2, 24>(produce, [&](int group, int warp) {
        const int64_t row = blockIdx.y * 128LL + group * 64 + warp * 16 + threadIdx.x % 32 / 4;
        step_codes coming[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; i++) coming[i].load(args.common, row, min(begin + i, end - 1));
        float sums[BATCH / 2];
        define_sums(sums);
#pragma unroll 1
        for (int step = begin; step < end; step += AHEAD) {
#pragma unroll
            for (int i = 0; i < AHEAD; i++) {
                if (step + i >= end) break;
                uint32_t a[SLICES][4];
                coming[i].unpack(a);
                coming[i].load(args.common, row, min(step + i + AHEAD, end - 1));
                const uint32_t stage = ring.receive();
                const wgmma_tile x(ring.slot(stage));
                wgmma_begin();
#pragma unroll
                for (int slice = 0; slice < SLICES; slice++)
                    wgmma_from_registers<T>(sums, a[slice],
                                            x + (slice / 4 * PANEL_BYTES + slice % 4 * 32), true);
                wgmma_commit();
                await<0>(sums);
                ring.release(stage);
            }
        }
        write_results(args, sums, row, first_x + threadIdx.x % 4 * 2);
    });
}
