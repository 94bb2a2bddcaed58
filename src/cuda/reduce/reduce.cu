// reduce: a sum, norm, product, extreme or position of one, over any dimensions of any strides. It
// reads through a prologue and writes through an epilogue.
// Defines: DTYPE and KIND; TOTAL_DTYPE, what it accumulates in; VECTOR, the elements of a packet;
//          BATCH, the packets that a thread loads at once; NESTED, whether the reduced dimensions
//          are more than one loop; and ACROSS.
// Tiling:  threadIdx.x always goes along memory. With ACROSS that is a kept dimension: a thread has
//          VECTOR neighbouring outputs, and threadIdx.y goes along the reduced elements. Otherwise
//          a team along x makes one output. Where outputs are too few to fill the GPU, `splits`
//          blocks along y share each, and reduce_partials combines what they leave.
// Assumes: where VECTOR > 1, the innermost loop has stride 1. With ACROSS or NESTED, it also holds
//          whole packets, and all packets are aligned.
// Why:     no atomics, so that the order, and with it the rounding, is the same in every run.
#include "cuda/device/stage_args.h"

enum {
    NT_REDUCE_MAX_DIMS = 12,
    NT_REDUCE_THREADS = 256,
    NT_REDUCE_BLOCKS_PER_PROCESSOR = 4,
    NT_REDUCE_PARTIAL_BYTES = 16 /* the most that a partial result takes */
};

/* Nested loops, the innermost first. */
typedef struct {
    int64_t count;
    int ndim;
    int64_t shape[NT_REDUCE_MAX_DIMS], strides[NT_REDUCE_MAX_DIMS];
} nt_reduce_loops;

typedef struct {
    nt_stage_args prologue, epilogue;
    int misalignment; /* of the input, in elements */
    void *partials;   /* [splits, kept.count] */
    int splits;
    double divisor;
    nt_reduce_loops kept, reduced; /* their strides are those of `in` */
    int64_t out_strides[NT_REDUCE_MAX_DIMS];
} nt_reduce_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/team.cuh"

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

template <class V> NT_DEVICE void deliver(const nt_reduce_arguments &args, int64_t at, V result) {
    epilogue<1> after;
    V own[] = {result};
    after.load(args.epilogue, at);
    after.apply(args.epilogue, at, own);
}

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
        if constexpr (KIND == NORM) deliver(args, at, sqrt(value / args.divisor));
        else if constexpr (KIND == SUM && !same_type<W, int64_t>)
            deliver(args, at, value / (W)args.divisor);
        else deliver(args, at, value);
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
        deliver(args, at, position);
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
template <int N, int COUNT, class F>
NT_DEVICE void read_packets(const nt_reduce_arguments &args, int64_t start, int64_t first,
                            int64_t step, int64_t end, F use) {
#pragma unroll 1
    for (; first < end; first += COUNT * step) {
        prologue<N> loaded[COUNT];
        const auto at = [&](int b) { return start + reduced_offset(args, first + b * step); };
#pragma unroll
        for (int b = 0; b < COUNT; b++)
            if (first + b * step < end) loaded[b].load(args.prologue, at(b));
#pragma unroll
        for (int b = 0; b < COUNT; b++) {
            // A plain sum may add the zeros of what was not loaded, which saves a branch.
            if ((!ADDS || HAS_PROLOGUE) && first + b * step >= end) break;
            wide<T> values[N];
            loaded[b].apply(args.prologue, at(b), values);
            use(values, first + b * step);
        }
    }
}

#if ACROSS

extern "C" __global__ void __launch_bounds__(NT_REDUCE_THREADS, KIND == SUM ? 4 : 2)
    reduce(const __grid_constant__ nt_reduce_arguments args) {
    follow_previous_kernel();
    const int64_t output = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * VECTOR;
    const bool exists = output < args.kept.count;
    const int64_t start = offset_of(output, args.kept, args.kept.strides);
    total totals[VECTOR];
#pragma unroll
    for (total &each : totals) each = total::none();
    read_packets<VECTOR, BATCH>(args, start, blockIdx.y * blockDim.y + threadIdx.y,
                                gridDim.y * blockDim.y, exists ? args.reduced.count : 0,
                                [&](const wide<T> *values, int64_t position) {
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
    reduce(const __grid_constant__ nt_reduce_arguments args) {
    follow_previous_kernel();
    const int64_t output = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    const bool exists = output < args.kept.count;
    const int64_t start = offset_of(output, args.kept, args.kept.strides);
    const packet_run<VECTOR> run((const T *)((args.misalignment + start) * sizeof(T)),
                                 exists ? args.reduced.count : 0);
    const int lane = blockIdx.y * blockDim.x + threadIdx.x, lanes = gridDim.y * blockDim.x;
    total result = total::none();
    read_packets<VECTOR, BATCH>(args, start, run.packet_position(lane), lanes * VECTOR,
                                run.packet_position(run.packets),
                                [&](const wide<T> *values, int64_t position) {
                                    total part = total::of(values[0], position);
#pragma unroll
                                    for (int i = 1; i < VECTOR; i++)
                                        part = part + total::of(values[i], position + i);
                                    result = result + part;
                                });
#pragma unroll 1
    for (int stray = lane; stray < run.strays; stray += lanes) {
        const int64_t position = run.stray_position(stray);
        read_packets<1, 1>(
            args, start, position, 1, position + 1,
            [&](const wide<T> *value, int64_t) { result = result + total::of(*value, position); });
    }
    result = combine_along_x(result);
    if (threadIdx.x != 0 || !exists) return;
    if (args.splits == 1) result.store(args, offset_of(output, args.kept, args.out_strides));
    else ((total *)args.partials)[blockIdx.y * args.kept.count + output] = result;
}

#endif

// x goes along outputs and y along splits.
extern "C" __global__ void __launch_bounds__(NT_REDUCE_THREADS)
    reduce_partials(const __grid_constant__ nt_reduce_arguments args) {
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
#endif
