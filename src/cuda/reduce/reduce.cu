// reduce: a sum, norm, product, extreme or position of an extreme, over any dimensions of any
// strides. Defines: DTYPE and KIND; TOTAL_DTYPE, what it accumulates in; VECTOR, the elements of a
// packet;
//          NESTED, whether the reduced dimensions are more than one loop; and ACROSS.
// Tiling:  threadIdx.x always goes along memory. With ACROSS that is a kept dimension: a thread has
//          VECTOR neighbouring outputs, and threadIdx.y goes along the reduced elements. Otherwise
//          a team along x makes one output. Where outputs are too few to fill the GPU, `splits`
//          blocks along y share each, and reduce_partials combines what they leave.
// Assumes: where VECTOR > 1, the innermost loop has stride 1. With ACROSS or NESTED, it also holds
//          whole packets, and all packets are aligned.
// Why:     no atomics, so that the order, and with it the rounding, is the same in every run.
#include "cuda/device/team.cuh"
#include "cuda/reduce/reduce_args.h"

using T = element<DTYPE>;
using W = element<TOTAL_DTYPE>;

// nt_reduce_kind.
enum { SUM, PRODUCT, MAXIMUM, MINIMUM, MAXIMUM_POSITION, MINIMUM_POSITION, NORM };
constexpr bool ADDS = KIND == SUM || KIND == NORM;
constexpr bool SEEKS_LARGEST = KIND == MAXIMUM || KIND == MAXIMUM_POSITION;
constexpr int64_t LARGEST_INTEGER = 0x7fffffffffffffffLL;

NT_DEVICE W worst_value() {
    if constexpr (same_type<W, int64_t>)
        return SEEKS_LARGEST ? -LARGEST_INTEGER - 1 : LARGEST_INTEGER;
    else return (W)(SEEKS_LARGEST ? -INFINITY : INFINITY);
}

// NaN beats every number.
NT_DEVICE bool beats(W a, W b) { return (SEEKS_LARGEST ? !(a <= b) : !(a >= b)) && b == b; }

struct plain_total {
    W value;
    static NT_DEVICE plain_total none() { return {ADDS ? 0 : KIND == PRODUCT ? 1 : worst_value()}; }
    static NT_DEVICE plain_total of(W value, int64_t) {
        return {KIND == NORM ? value * value : value};
    }
    NT_DEVICE plain_total operator+(plain_total other) const {
        if constexpr (ADDS) return {value + other.value};
        else if constexpr (KIND == PRODUCT) return {value * other.value};
        else return {beats(other.value, value) ? other.value : value};
    }
    NT_DEVICE void store(const nt_reduce_arguments &args, int64_t at) const {
        if constexpr (KIND == NORM) store_float(args, at, (W)sqrt((double)value / args.divisor));
        else if constexpr (KIND != SUM && KIND != PRODUCT) ((T *)args.out)[at] = narrow<T>(value);
        else if constexpr (same_type<W, int64_t>) ((int64_t *)args.out)[at] = value;
        else store_float(args, at, KIND == SUM ? value / (W)args.divisor : value);
    }
    // The dtype is a run-time value because it is rarely worth another compile.
    static NT_DEVICE void store_float(const nt_reduce_arguments &args, int64_t at, W result) {
        if (args.out_dtype == 7) ((element<7> *)args.out)[at] = narrow<element<7>>(result);
        else if (args.out_dtype == 8) ((element<8> *)args.out)[at] = narrow<element<8>>(result);
        else if (args.out_dtype == 9) ((element<9> *)args.out)[at] = narrow<element<9>>(result);
        else ((double *)args.out)[at] = (double)result;
    }
};

struct placed_total {
    W value;
    int64_t position;
    static NT_DEVICE placed_total none() { return {worst_value(), LARGEST_INTEGER}; }
    static NT_DEVICE placed_total of(W value, int64_t position) { return {value, position}; }
    NT_DEVICE placed_total operator+(placed_total other) const {
        const bool wins =
            other.position < position ? !beats(value, other.value) : beats(other.value, value);
        return {wins ? other.value : value, wins ? other.position : position};
    }
    NT_DEVICE void store(const nt_reduce_arguments &args, int64_t at) const {
        ((int64_t *)args.out)[at] = position;
    }
};

// `+` is the reduction.
using total =
    choose<KIND == MAXIMUM_POSITION || KIND == MINIMUM_POSITION, placed_total, plain_total>::type;
static_assert(sizeof(total) <= NT_REDUCE_PARTIAL_BYTES, "the workspace is too small");

NT_DEVICE int64_t offset_of(uint64_t index, const nt_reduce_loops &loops, const int64_t *strides) {
    int64_t offset = 0;
#pragma unroll 1
    for (int d = 0; d < loops.ndim - 1; d++) {
        const uint64_t rest = index / (uint64_t)loops.shape[d];
        offset += (index - rest * loops.shape[d]) * strides[d];
        index = rest;
    }
    return offset + index * strides[loops.ndim - 1];
}

NT_DEVICE int64_t reduced_offset(const nt_reduce_arguments &args, int64_t position) {
    if (NESTED) return offset_of(position, args.reduced, args.reduced.strides);
    return !ACROSS && VECTOR > 1 ? position : position * args.reduced.strides[0];
}

// Calls use(values, position) for the packets at reduced positions first, first + step, ... < end.
template <class F>
NT_DEVICE void read_packets(const nt_reduce_arguments &args, const T *in, int64_t first,
                            int64_t step, int64_t end, F use) {
#pragma unroll 1
    for (; first < end; first += NT_REDUCE_BATCH * step) {
        packet<T, VECTOR> packets[NT_REDUCE_BATCH] = {};
#pragma unroll
        for (int b = 0; b < NT_REDUCE_BATCH; b++)
            if (first + b * step < end)
                packets[b] = packet<T, VECTOR>::load(in + reduced_offset(args, first + b * step));
#pragma unroll
        for (int b = 0; b < NT_REDUCE_BATCH; b++) {
            wide<T> values[VECTOR];
            packets[b].unpack(values);
            // A sum may add the zeros of what was not loaded, which saves a branch.
            if (ADDS || first + b * step < end) use(values, first + b * step);
        }
    }
}

#if ACROSS

extern "C" __global__ void __launch_bounds__(NT_REDUCE_THREADS, KIND == SUM ? 4 : 2)
    reduce(const nt_reduce_arguments args) {
    follow_previous_kernel();
    const int64_t output = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * VECTOR;
    const bool exists = output < args.kept.count;
    const T *in = (const T *)args.in + offset_of(output, args.kept, args.kept.strides);
    total totals[VECTOR];
#pragma unroll
    for (total &each : totals) each = total::none();
    read_packets(args, in, blockIdx.y * blockDim.y + threadIdx.y, gridDim.y * blockDim.y,
                 exists ? args.reduced.count : 0, [&](const wide<T> *values, int64_t position) {
#pragma unroll
                     for (int i = 0; i < VECTOR; i++)
                         totals[i] = totals[i] + total::of(values[i], position);
                 });
    combine_along_y<NT_REDUCE_THREADS>(totals);
    if (threadIdx.y != 0 || !exists) return;
    const int64_t at = offset_of(output, args.kept, args.out_strides);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
        if (args.splits == 1) totals[i].store(args, at + i * args.out_strides[0]);
        else ((total *)args.partials)[blockIdx.y * args.kept.count + output + i] = totals[i];
    }
}

#else

extern "C" __global__ void __launch_bounds__(NT_REDUCE_THREADS, KIND == SUM ? 4 : 2)
    reduce(const nt_reduce_arguments args) {
    follow_previous_kernel();
    const int64_t output = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    const bool exists = output < args.kept.count;
    const T *in = (const T *)args.in + offset_of(output, args.kept, args.kept.strides);
    const packet_run<VECTOR> run(in, exists ? args.reduced.count : 0);
    const int lane = blockIdx.y * blockDim.x + threadIdx.x, lanes = gridDim.y * blockDim.x;
    total result = total::none();
    read_packets(args, in, run.packet_position(lane), lanes * VECTOR,
                 run.packet_position(run.packets), [&](const wide<T> *values, int64_t position) {
                     total part = total::of(values[0], position);
#pragma unroll
                     for (int i = 1; i < VECTOR; i++)
                         part = part + total::of(values[i], position + i);
                     result = result + part;
                 });
#pragma unroll 1
    for (int stray = lane; stray < run.strays; stray += lanes) {
        const int64_t position = run.stray_position(stray);
        result = result + total::of(widen(in[position]), position);
    }
    result = combine_along_x(result);
    if (threadIdx.x != 0 || !exists) return;
    if (args.splits == 1) result.store(args, offset_of(output, args.kept, args.out_strides));
    else ((total *)args.partials)[blockIdx.y * args.kept.count + output] = result;
}

#endif

// x goes along outputs and y along splits.
extern "C" __global__ void __launch_bounds__(NT_REDUCE_THREADS)
    reduce_partials(const nt_reduce_arguments args) {
    follow_previous_kernel();
    const int64_t output = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    const bool exists = output < args.kept.count;
    total result[1] = {total::none()};
    if (exists) {
#pragma unroll 4
        for (int split = threadIdx.y; split < args.splits; split += blockDim.y)
            result[0] =
                result[0] + ((const total *)args.partials)[split * args.kept.count + output];
    }
    combine_along_y<NT_REDUCE_THREADS>(result);
    if (threadIdx.y == 0 && exists)
        result[0].store(args, offset_of(output, args.kept, args.out_strides));
}
