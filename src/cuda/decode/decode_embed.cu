// decode_embed: the embedding of each row's token, plus that of its position.
// Tiling:  a thread for each feature; rows along x.
// Assumes: it is the first kernel of a step, and starts only when all earlier work has ended.
#include "cuda/decode/decode_args.h"
#include "cuda/device/ptx_dependent_launch.cuh"

using T = element<DTYPE>;

NT_DEVICE float look_up(const void *table, int64_t index, int64_t count, int64_t width, int64_t i) {
    return widen(((const T *)table)[max(min(index, count - 1), (int64_t)0) * width + i]);
}

extern "C" __global__ void __launch_bounds__(NT_DECODE_THREADS)
    decode_embed(const nt_decode_embed_args args) {
    allow_next_kernel();
    const int64_t row = blockIdx.x, i = (int64_t)blockIdx.y * NT_DECODE_THREADS + threadIdx.x;
    if (i >= args.width) return;
    const nt_batch_token token = args.tokens[row];
    const int id = token.id < 0 ? args.outcomes[-1 - token.id].token : token.id;
    float value = args.scale * look_up(args.table, id, args.vocabulary, args.width, i);
    if (args.position_table)
        value += look_up(args.position_table, token.position, args.positions, args.width, i);
    ((element<X_DTYPE> *)args.x)[row * args.width + i] = narrow<element<X_DTYPE>>(value);
}
