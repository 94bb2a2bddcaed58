// What comes before and after a pass over keys that makes dq too; see attention_shared_dq.cuh.
// attention_prepare_sums clears the sums and leaves the statistics; attention_finish_sums makes dq.
// Tiling:  a block of 128 threads for each 64 queries of each head, padding included.
#include "cuda/attention/attention_shared_dq.cuh"

struct strip_place {
    int batch, head, row;
};

NT_DEVICE strip_place place_strip(const nt_attention_args &args) {
    const uint32_t strips = args.padded_queries / BOX, flat_head = blockIdx.x / strips;
    return {(int)(flat_head / args.heads), (int)(flat_head % args.heads),
            (int)(blockIdx.x % strips * BOX)};
}

extern "C" __global__ void __launch_bounds__(128)
    attention_prepare_sums(const nt_attention_args args) {
    const strip_place strip = place_strip(args);
    const head_scores<false> head(args, strip.batch, strip.head);
    const int row = strip.row + threadIdx.x / 32 * 16;
    query_statistics known;
    known.gather(head, row);
    known.publish(head, row);
    float4 *sums = dq_sums_at(args, head.flat_head(), strip.row);
#pragma unroll
    for (int i = 0; i < DEPTH / 8; i++) sums[128 * i] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
}

extern "C" __global__ void __launch_bounds__(128)
    attention_finish_sums(const nt_attention_args args) {
    const strip_place strip = place_strip(args);
    const int warp_row = threadIdx.x / 32 * 16, row = strip.row + warp_row;
    const float4 *sums =
        dq_sums_at(args, (int64_t)strip.batch * args.heads + strip.head, strip.row);
    result_fragment dq;
#pragma unroll
    for (int i = 0; i < DEPTH / 8; i++)
        packet<float, 4>::load((const float *)&sums[128 * i]).unpack(&dq[4 * i]);
    scale_rows(dq, {args.scale, args.scale});
    store_rows(row_of(args.dq, strip.batch, strip.head, row), args.dq.row_stride,
               args.queries - row, args.depth, dq, {shared_address(dynamic_shared())}, warp_row);
}
