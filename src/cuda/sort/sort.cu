// sort: a stable sort of rows that fit in one tile.
// Defines: DTYPE; WIDE_ENTRIES, unless a key fits in 32 bits.
// Tiling:  a bitonic network in shared memory. Short rows share a tile.
// Assumes: contiguous rows; `run` is the power of two that a row is padded to.
// Why:     an entry is a key with its position. No two are equal, so any order of comparisons is
//          stable.
#include "cuda/sort/keys.cuh"

struct alignas(2 * sizeof(word)) entry {
    word position, key;
    NT_DEVICE bool operator<(const entry &other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
};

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
    sort_tiles(const __grid_constant__ nt_sort_arguments args) {
    __shared__ entry tile[NT_SORT_TILE];
    const nt_sorted_rows &rows = args.rows;
    const int run = args.run, shift = __ffs(run) - 1;
    const int64_t first_row = (int64_t)blockIdx.x * (NT_SORT_TILE >> shift);
    const int64_t left = (args.row_count - first_row) << shift;
    const int count = left < NT_SORT_TILE ? (int)left : NT_SORT_TILE;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const int64_t row = first_row + (i >> shift), at = i & (run - 1);
        tile[i] = {~(word)0, ~(word)0}; // the padding sorts last
        if (at >= rows.length) continue;
        const int64_t position = rows.picked ? rows.picked[row * rows.length + at] : at;
        tile[i] = {(word)position,
                   key_of(((const T *)rows.in)[row * rows.pitch + position], rows.descending)};
    }
    __syncthreads();
    sort_runs(tile, count, run);
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        write_result(rows, first_row + (i >> shift), i & (run - 1), tile[i].key, tile[i].position);
}
