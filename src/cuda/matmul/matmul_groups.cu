// plan_groups: turns the ends of a grouped matmul's groups into its table of parts, and clears the
// rows of the result that belong to no group.
// Tiling:  a block for each group. Each of its warps counts the parts of the groups before it.
// Why:     the ends stay on the GPU, so nothing waits for them. Bad ones are reported, and are
//          clamped so that no kernel leaves its arrays.
#include "cuda/matmul/matmul_args.h"

NT_DEVICE nt_group_part rows_of(const nt_group_plan_args &args, int group) {
    const auto end_of = [&](int index) {
        return index < 0 ? 0 : ((const element<DTYPE> *)args.ends)[index];
    };
    const int64_t begin = end_of(group - 1), end = end_of(group);
    if (begin < 0 || end < begin || end > args.total) {
        report_bad_index(args.sink, 0, NT_FAULT_IS_MESSAGE);
        return {group, 0, 0};
    }
    return {group, (int32_t)begin, (int32_t)end};
}

NT_DEVICE int count_parts(const nt_group_plan_args &args, nt_group_part rows) {
    return args.part_rows ? (rows.end - rows.begin + args.part_rows - 1) / args.part_rows : 1;
}

extern "C" __global__ void __launch_bounds__(NT_GROUP_PLAN_THREADS)
    plan_groups(const nt_group_plan_args args) {
    int before = 0;
    for (int group = threadIdx.x % 32; group < blockIdx.x; group += 32)
        before = min(before + count_parts(args, rows_of(args, group)), args.room);
    before = warp_reduce(before, [&](int a, int b) { return min(a + b, args.room); });
    const nt_group_part own = rows_of(args, blockIdx.x);
    const int count = min(count_parts(args, own), args.room - before);
    for (int i = threadIdx.x; i < count; i += NT_GROUP_PLAN_THREADS)
        args.parts[before + i] = {own.group, own.begin + i * args.part_rows, own.end};
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) args.parts[args.room].end = before + count;

    const int64_t first = rows_of(args, gridDim.x - 1).end * args.row_words;
    for (int64_t i = first + (int64_t)blockIdx.x * NT_GROUP_PLAN_THREADS + threadIdx.x;
         i < args.total * args.row_words; i += (int64_t)gridDim.x * NT_GROUP_PLAN_THREADS)
        args.out[i] = 0;
}
