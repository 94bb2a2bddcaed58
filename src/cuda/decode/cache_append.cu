// cache_append: the queries of new tokens, and their keys and values in the cache.
// Tiling:  a block for each token, whose warps take turns over its heads.
#include "cuda/decode/fresh_heads.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"

extern "C" __global__ void __launch_bounds__(NT_DECODE_THREADS)
    cache_append(const nt_paged_attention_args args) {
    allow_next_kernel();
    const int64_t row = blockIdx.x;
    const nt_batch_token token = args.tokens[row];
    fresh_heads heads(args, token);
    heads.find_rotation(args, token);
    await_previous_kernel();
    for (int head = threadIdx.x / 32; head < args.heads + 2 * args.kv_heads;
         head += NT_DECODE_THREADS / 32) {
        T *to = head < args.heads
                    ? (T *)args.result + (row * args.heads + head) * PADDED
                    : (T *)args.cache +
                          place_in_cache(args, token.table, head - args.heads, token.position);
        heads.prepare(args, row, head, [&](int f, float value) { to[f] = narrow<T>(value); });
    }
}
