// index: moves or combines values between a strided array and the positions that INDICES tensors
// pick. Tiling:  a thread takes 4 positions, and loads all their indices, then all their values. A
//          position is a packet of VECTOR elements of DTYPE, the unit in which strides count.
// Assumes: for NT_INDEX_COMBINE, VECTOR is 1.
// Why:     each value waits for its index, so bandwidth comes only from many such chains at once.
//          A sum that is rounded to 16 bits after each term stops growing, so those go to a table
//          of floats, which add_table then adds to the array.
#include "cuda/device/atomic.cuh"
#include "cuda/index/combine.cuh"

using T = element<DTYPE>;
using unit = packet<T, VECTOR>;
using offset = offset_type<WIDE_OFFSETS>;
constexpr int UNROLL = NT_INDEX_UNROLL, OPERANDS = NT_INDEX_FIRST + INDICES;

// Moves `at` along one indexed dimension. False if the position is to be left out.
NT_DEVICE bool follow(const nt_index_arguments &arguments, int k, int64_t index, offset &at) {
    const nt_indexed_dimension &dimension = arguments.dimensions[k];
    const int64_t wrapped = arguments.wrap && index < 0 ? index + dimension.size : index;
    if ((uint64_t)wrapped >= (uint64_t)dimension.size) {
        if (arguments.sink.fault) report_bad_index(arguments.sink, index, dimension.size);
        return false;
    }
    at += (offset)wrapped * (offset)dimension.stride;
    return wrapped != arguments.skipped;
}

NT_DEVICE void follow_all(const nt_index_arguments &arguments, offset (&offsets)[UNROLL][OPERANDS],
                          bool (&found)[UNROLL]) {
    int64_t indices[UNROLL][OPERANDS];
#pragma unroll
    for (int n = 0; n < UNROLL; n++)
#pragma unroll
        for (int o = NT_INDEX_FIRST; o < OPERANDS; o++)
            indices[n][o] = ((const int64_t *)arguments.operands[o].word)[offsets[n][o]];
#pragma unroll
    for (int n = 0; n < UNROLL; n++) {
        found[n] = true;
#pragma unroll
        for (int o = NT_INDEX_FIRST; o < OPERANDS; o++)
            found[n] &=
                follow(arguments, o - NT_INDEX_FIRST, indices[n][o], offsets[n][NT_INDEX_ARRAY]);
    }
}

#if ACTION == NT_INDEX_COMBINE
constexpr bool USES_TABLE = same_type<T, float16> || same_type<T, bfloat16>;

NT_DEVICE int64_t claim_slot(const nt_sum_table &table, int64_t at) {
    if (!table.keys) return at;
    for (int64_t slot = nt_first_slot(&table, at);; slot = nt_next_slot(&table, slot)) {
        const uint64_t holder = atomicCAS((uint64_t *)table.keys + slot, 0ull, (uint64_t)at + 1);
        if (holder == 0 || holder == (uint64_t)at + 1) return slot;
    }
}

template <class E>
NT_DEVICE void combine_at(const nt_sum_table &table, E *array, offset at, wide<E> value) {
    if constexpr (USES_TABLE) atomicAdd(table.sums + claim_slot(table, at), (float)value);
    else if constexpr (COMBINE == NT_COMBINE_ADD) atomic_add(array + at, value);
    else atomic_update(array + at, [&](wide<E> held) { return combine(held, value); });
}

extern "C" __global__ void __launch_bounds__(NT_INDEX_THREADS)
    add_table(const nt_table_arguments arguments) {
    const nt_sum_table &table = arguments.table;
    const int64_t slot = (int64_t)blockIdx.x * NT_INDEX_THREADS + threadIdx.x;
    if (!USES_TABLE || slot >= table.capacity || table.sums[slot] == 0) return;
    T *to = (T *)arguments.array + (table.keys ? table.keys[slot] - 1 : slot);
    *to = narrow<T>(widen(*to) + table.sums[slot]);
}
#endif

extern "C" __global__ void __launch_bounds__(NT_INDEX_THREADS)
    visit_indexed(const __grid_constant__ nt_index_arguments arguments) {
    offset positions[UNROLL], rest[UNROLL], offsets[UNROLL][OPERANDS] = {};
    bool valid[UNROLL], found[UNROLL];
    claim_positions<NT_INDEX_THREADS>((offset)blockIdx.x, (offset)arguments.walk.count, positions,
                                      valid);
#pragma unroll
    for (int n = 0; n < UNROLL; n++) rest[n] = positions[n];
    locate(arguments.walk, arguments.operands, 0, rest, offsets);
    follow_all(arguments, offsets, found);

    constexpr int FROM = ACTION == NT_INDEX_READ ? NT_INDEX_ARRAY : NT_INDEX_VALUES;
    constexpr int TO = ACTION == NT_INDEX_READ ? NT_INDEX_VALUES : NT_INDEX_ARRAY;
    const unit *from = (const unit *)arguments.operands[FROM].word;
    [[maybe_unused]] unit *to = (unit *)arguments.operands[TO].word, moved[UNROLL] = {};
#pragma unroll
    for (int n = 0; n < UNROLL; n++)
        if (ACTION != NT_INDEX_LIST && found[n]) moved[n] = from[offsets[n][FROM]];
#pragma unroll
    for (int n = 0; n < UNROLL; n++) {
        if (!valid[n]) return;
#if ACTION == NT_INDEX_LIST
        arguments.targets[positions[n]] = found[n] ? (int64_t)offsets[n][TO] : -1;
        arguments.sources[positions[n]] = offsets[n][FROM];
#elif ACTION == NT_INDEX_COMBINE
        if (found[n])
            combine_at(arguments.table, (T *)to, offsets[n][TO], widen(moved[n].parts[0]));
#else
        if (found[n] || ACTION == NT_INDEX_READ) to[offsets[n][TO]] = moved[n];
#endif
    }
}
