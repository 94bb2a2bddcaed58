// put_ordered: writes or combines slices of DTYPE as a serial loop would, and rounds once.
// Tiling:  one thread for each sorted entry and element of a slice. Of the entries with one target,
//          the first does the work of all.
// Assumes: slices with different targets are apart.
// Why:     atomics leave the order open. Here an index that repeats n times costs n serial steps.
#include "cuda/index/combine.cuh"

using T = element<DTYPE>;

NT_DEVICE int64_t target_at(const nt_ordered_arguments &arguments, int64_t entry) {
    return arguments.targets[arguments.order[entry]];
}

// Doubles its step and then halves it, since most runs are short.
NT_DEVICE int64_t last_with_target(const nt_ordered_arguments &arguments, int64_t entry,
                                   int64_t target) {
    const auto reaches = [&](int64_t step) {
        return entry + step < arguments.count && target_at(arguments, entry + step) == target;
    };
    int64_t step = 1;
    for (; reaches(step); step *= 2) entry += step;
    while (step /= 2)
        if (reaches(step)) entry += step;
    return entry;
}

extern "C" __global__ void __launch_bounds__(NT_INDEX_THREADS)
    put_ordered(const __grid_constant__ nt_ordered_arguments arguments) {
    const int64_t thread = (int64_t)blockIdx.x * NT_INDEX_THREADS + threadIdx.x;
    const int64_t first = thread / arguments.slice.count;
    if (first >= arguments.count) return;
    const int64_t target = target_at(arguments, first);
    if (target < 0 || (first > 0 && target_at(arguments, first - 1) == target)) return;
    const int64_t last = last_with_target(arguments, first, target);

    uint64_t position[1] = {(uint64_t)(thread - first * arguments.slice.count)};
    uint64_t offsets[1][NT_INDEX_FIRST] = {};
    locate(arguments.slice, arguments.operands, 0, position, offsets);
    const T *values =
        (const T *)arguments.operands[NT_INDEX_VALUES].word + offsets[0][NT_INDEX_VALUES];
    T *to = (T *)arguments.operands[NT_INDEX_ARRAY].word + offsets[0][NT_INDEX_ARRAY] + target;
    const auto value_at = [&](int64_t entry) {
        return values[arguments.sources[arguments.order[entry]]];
    };
    if (COMBINE == NT_COMBINE_REPLACE) {
        *to = value_at(last);
        return;
    }
    wide<T> total = widen(*to);
#pragma unroll 16
    for (int64_t entry = first; entry <= last; entry++)
        total = combine(total, widen(value_at(entry)));
    *to = narrow<T>(total);
}
