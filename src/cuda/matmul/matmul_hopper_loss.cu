// matmul_hopper, storing exp(logit - shift) and each row's share of its sum. matmul_loss_args.h has
// the method.
// Assumes: bfloat16, one matrix and one split; results leave by TMA.
// Why:     the exponentials are taken of packed results, during the next tile's wgmmas. The sums
//          are of the rounded values, so that each row of the gradient adds up to zero.
#include "cuda/device/ptx_hopper.cuh"
#include "cuda/matmul/matmul_args.h"
#include "cuda/matmul/matmul_loss_args.h"

#define HAS_PAIR_FILTER

// A lane has a part of two rows, which are 8 apart.
struct pair_filter {
    float shifts[2];
    nt_loss_share shares[2];

    static NT_DEVICE bool has_work(const nt_matmul_args &args) {
        const int *repeat = (const int *)args.epilogue.words[NT_LOSS_REPEAT];
        return !repeat || *repeat;
    }

    static NT_DEVICE int row_of(int first_row, int half) {
        return first_row + threadIdx.x % 32 / 4 + 8 * half;
    }

    NT_DEVICE void begin(const nt_matmul_args &args, float *sums, int first_row, int column) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = row_of(first_row, half);
            shifts[half] =
                row < args.m ? ((const float *)args.epilogue.words[NT_LOSS_SHIFTS])[row] : 0;
            shares[half] = {0.0f, -INFINITY};
        }
        if (column + TILE_COLUMNS <= args.n) return;
        const int columns = (int)args.n - column - threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < TILE_COLUMNS / 2; i++)
            if (i / 4 * 8 + i % 2 >= columns) sums[i] = -INFINITY;
    }

    NT_DEVICE uint32_t apply(uint32_t pair, int half) {
        // Pinned, or the work on all pairs would be hoisted out of the wgmmas' loop, and spill.
        uint32_t pinned[] = {pair};
        pin_registers(pinned);
        float low, high;
        unpack_pair<bfloat16>(pinned[0], low, high);
        shares[half].top = fmaxf(shares[half].top, fmaxf(low, high));
        pair = pack_bfloat16(fast_exp2((low - shifts[half]) * LOG2_E),
                             fast_exp2((high - shifts[half]) * LOG2_E));
        unpack_pair<bfloat16>(pair, low, high);
        shares[half].sum += low + high;
        return pair;
    }

    NT_DEVICE void end(const nt_matmul_args &args, int first_row, int column) {
        nt_loss_share *of_tile =
            (nt_loss_share *)args.epilogue.words[NT_LOSS_SHARES] + column / TILE_COLUMNS * args.m;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const nt_loss_share share = {
                warp_sum<4>(shares[half].sum),
                warp_reduce<4>(shares[half].top, [](float a, float b) { return fmaxf(a, b); })};
            const int row = row_of(first_row, half);
            if (threadIdx.x % 4 == 0 && row < args.m) of_tile[row] = share;
        }
    }
};

#include "cuda/matmul/matmul_hopper.cu"
