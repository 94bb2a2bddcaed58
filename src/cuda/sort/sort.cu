// sort: the positions of each row's values in sorted order.
// Defines: DTYPE; WIDE_ENTRIES, unless a key and a position fit in 32 bits each.
// Tiling:  sort_tiles sorts runs of up to a tile by a bitonic network in shared memory; short rows
//          share a tile. Each launch of sort_merge then doubles the runs, a tile of output a block.
// Assumes: contiguous rows; `run` is a power of two, and for sort_merge at least a tile.
// Why:     an entry is a key with its position. No two are equal, so any order of comparisons is
//          stable.
#include "cuda/sort/keys.cuh"
#include "cuda/sort/partition_point.cuh"

struct alignas(2 * sizeof(word)) entry {
    word position, key;
    NT_DEVICE bool operator<(const entry &other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
};

NT_DEVICE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

NT_DEVICE void put(const nt_sort_arguments &args, int64_t row, int64_t rank, entry value) {
    if (args.entries) ((entry *)args.entries)[row * args.length + rank] = value;
    else if (rank >= args.first && rank < args.first + args.count)
        args.positions[row * args.count + rank - args.first] = (int64_t)value.position;
}

// Sorts each aligned group of `run` among the first `count` entries.
NT_DEVICE void sort_runs(entry *tile, int count, int run) {
    for (int size = 2; size <= run; size *= 2) {
        for (int gap = size / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
                const int low = 2 * pair - (pair & (gap - 1));
                // Mirroring the first step of a size lets every comparison point the same way.
                const int high = gap == size / 2 ? low ^ (size - 1) : low + gap;
                const entry a = tile[low], b = tile[high];
                if (b < a) tile[low] = b, tile[high] = a;
            }
            __syncthreads();
        }
    }
}

extern "C" __global__ void __launch_bounds__(NT_SORT_THREADS)
    sort_tiles(const nt_sort_arguments args) {
    __shared__ entry tile[NT_SORT_TILE];
    const int run = (int)args.run;
    // Rows are padded to whole runs, with entries that sort last.
    const int64_t padded = (args.length + run - 1) / run * run;
    const int64_t first = (int64_t)blockIdx.x * NT_SORT_TILE;
    const int count = (int)smaller(NT_SORT_TILE, args.rows * padded - first);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const int64_t row = (first + i) / padded, position = (first + i) % padded;
        tile[i] = {~(word)0, ~(word)0};
        if (position >= args.length) continue;
        const int64_t source = args.picked ? args.picked[row * args.length + position] : position;
        tile[i] = {(word)source,
                   key_of(((const T *)args.in)[row * args.pitch + source], args.descending)};
    }
    __syncthreads();
    sort_runs(tile, count, run);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const int64_t row = (first + i) / padded, position = (first + i) % padded;
        if (position < args.length) put(args, row, position, tile[i]);
    }
}

extern "C" __global__ void __launch_bounds__(NT_SORT_THREADS)
    sort_merge(const nt_sort_arguments args) {
    __shared__ entry tile[NT_SORT_TILE];
    __shared__ int64_t taken_from_left[2]; // before this tile of output, and before the next
    const int64_t tiles = (args.length + NT_SORT_TILE - 1) / NT_SORT_TILE;
    const int64_t row = blockIdx.x / tiles;
    const int64_t position = blockIdx.x % tiles * NT_SORT_TILE;
    const int64_t merged = position & (2 * args.run - 1), pair_start = position - merged;
    const int64_t left_length = smaller(args.run, args.length - pair_start);
    const int64_t right_length = smaller(args.run, args.length - pair_start - left_length);
    const entry *left = (const entry *)args.in + row * args.length + pair_start,
                *right = left + left_length;
    const int count = (int)smaller(NT_SORT_TILE, args.length - position);

    if (threadIdx.x < 2) {
        const int64_t taken = merged + threadIdx.x * count;
        taken_from_left[threadIdx.x] =
            partition_point(taken - smaller(taken, right_length), smaller(taken, left_length),
                            [&](int64_t i) { return left[i] < right[taken - 1 - i]; });
    }
    __syncthreads();
    const int64_t skipped = taken_from_left[0];
    const int lefts = (int)(taken_from_left[1] - skipped);
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        tile[i] = i < lefts ? left[skipped + i] : right[merged - skipped + i - lefts];
    __syncthreads();
    // An entry's place is its index on its own side plus its rank on the other.
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const entry own = tile[i];
        const int other = partition_point(i < lefts ? lefts : 0, i < lefts ? count : lefts,
                                          [&](int j) { return tile[j] < own; });
        put(args, row, position + i + other - lefts, own);
    }
}
