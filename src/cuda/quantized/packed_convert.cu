// pack, unpack: between values of DTYPE and codes of FORMAT, with scales of SCALE_DTYPE.
// Tiling:  pack gives a thread a run of 32. unpack gives it a quarter of one, so that its stores,
//          which are most of the traffic, coalesce.
// Assumes: contiguous matrices of whole runs, aligned to 16 bytes.
#include "cuda/quantized/packed_run.cuh"

using T = element<DTYPE>;
using run = packed_run<FORMAT>;
using quarter = packed_quarter<FORMAT>;
constexpr int QUARTER = quarter::COUNT;

NT_DEVICE float scale_of(const nt_packed_arguments &args, int64_t index) {
    const int64_t row = index >> 32 ? index / args.runs : (uint32_t)index / (uint32_t)args.runs;
    const int group = (int)(index - row * args.runs) >> args.group_shift;
    return widen(((const element<SCALE_DTYPE> *)args.scales)[row * args.groups + group]);
}

extern "C" __global__ void __launch_bounds__(NT_PACKED_THREADS)
    pack(const nt_packed_arguments args) {
    const int64_t index = (int64_t)blockIdx.x * NT_PACKED_THREADS + threadIdx.x;
    if (index >= args.rows * args.runs) return;
    const float scale = scale_of(args, index);
    float values[NT_RUN_CODES];
    packet<T, NT_RUN_CODES>::load((const T *)args.values + index * NT_RUN_CODES).unpack(values);
    run codes = {};
#pragma unroll
    for (int i = 0; i < NT_RUN_CODES; i++)
        nt_put_in_run(FORMAT, codes.words, i, nt_code_of_value(FORMAT, values[i] / scale));
    ((run *)args.codes)[index] = codes;
}

extern "C" __global__ void __launch_bounds__(NT_PACKED_THREADS)
    unpack(const nt_packed_arguments args) {
    const int64_t index = (int64_t)blockIdx.x * NT_PACKED_THREADS + threadIdx.x;
    if (index >= args.rows * args.runs * 4) return;
    quarter codes;
    codes.load(args.codes, index);
    const float scale = scale_of(args, index / 4);
    float values[QUARTER];
#pragma unroll
    for (int i = 0; i < QUARTER; i++) values[i] = codes[i] * scale;
    packet<T, QUARTER>::pack(values).store_global((T *)args.values + index * QUARTER);
}
