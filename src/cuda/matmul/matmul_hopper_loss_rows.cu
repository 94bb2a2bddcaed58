// The work on each row before and after matmul_hopper_loss.cu: see matmul_loss_args.h.
// Tiling: a warp for each row before, and a thread for each row after.
#include "cuda/matmul/matmul_loss_args.h"

// Between these, dividing the layer's input by the sum stays far inside bfloat16's range.
constexpr float LEAST_SUM = 0x1p-32f, GREATEST_SUM = 0x1p64f;
constexpr float LEAST_NORMAL = 0x1p-126f;

NT_DEVICE bool counts(const nt_matmul_loss_args &args, int64_t target) {
    return target != args.ignore_index && target >= 0 && target < args.width;
}

extern "C" __global__ void __launch_bounds__(NT_LOSS_THREADS)
    target_logits(const nt_matmul_loss_args args) {
    const int64_t row = ((int64_t)blockIdx.x * NT_LOSS_THREADS + threadIdx.x) / 32;
    if (row >= args.rows) return;
    const int64_t target = args.targets[row];
    float logit = INFINITY; // which makes an ignored row all zeros
    if (counts(args, target)) {
        const bfloat16 *a = (const bfloat16 *)args.a + row * args.a_strides[0];
        const bfloat16 *b = (const bfloat16 *)args.b + target * args.b_strides[1];
        float sum = 0.0f;
#pragma unroll 8
        for (int64_t k = threadIdx.x % 32; k < args.depth; k += 32)
            sum += widen(a[k * args.a_strides[1]]) * widen(b[k * args.b_strides[0]]);
        const float bias = args.bias ? widen(((const bfloat16 *)args.bias)[target]) : 0.0f;
        logit = widen(narrow<bfloat16>(warp_sum(sum) + bias));
    } else if (target != args.ignore_index) {
        report_bad_index(args.sink, target, args.width);
    }
    if (threadIdx.x % 32 != 0) return;
    args.target_logits[row] = args.shifts[row] = logit;
    if (row == 0) *args.repeat = 0;
}

extern "C" __global__ void __launch_bounds__(NT_LOSS_THREADS)
    finish_losses(const nt_matmul_loss_args args) {
    const int64_t row = (int64_t)blockIdx.x * NT_LOSS_THREADS + threadIdx.x;
    if (row >= args.rows || (args.is_repeat && !*args.repeat)) return;
    const int64_t target = args.targets[row];
    if (!counts(args, target)) {
        args.loss[row] = args.scale[row] = 0.0f;
        return;
    }
    float sum = 0.0f, top = -INFINITY;
#pragma unroll 16
    for (int tile = 0; tile < args.tiles; tile++) {
        const nt_loss_share share = args.shares[tile * args.rows + row];
        sum += share.sum;
        top = fmaxf(top, share.top);
    }
    if (!args.is_repeat && (sum < LEAST_SUM || sum > GREATEST_SUM)) {
        args.shifts[row] = top;
        *args.repeat = 1;
        return;
    }
    bfloat16 &at_target = ((bfloat16 *)args.excess)[row * args.pitch + target];
    const float own = widen(at_target);
    const float below_shift =
        own >= LEAST_NORMAL ? -logf(own) : args.shifts[row] - args.target_logits[row];
    args.loss[row] = logf(sum) + below_shift;
    args.scale[row] = 1.0f / sum;
    at_target = narrow<bfloat16>(own - sum);
}
