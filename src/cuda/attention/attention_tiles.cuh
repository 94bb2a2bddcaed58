// The tiles of the portable attention kernels, and a warp's two matmuls on them.
// A block owns ROWS rows of one side and streams the other side past them, COLUMNS rows a step.
// Each warp takes STRIPS strips of 16 rows. Where accumulators of the whole depth would not fit
// in registers, SLICES warps share their strips, and each makes a slice of the result's columns.
//
// Defines: ROW_WARPS, STRIPS, SLICES, COLUMNS, STAGES.
#pragma once

#include "cuda/attention/attention_softmax.cuh"

constexpr int THREADS = 32 * ROW_WARPS * SLICES, WARP_ROWS = 16 * STRIPS;
constexpr int ROWS = ROW_WARPS * WARP_ROWS, SLICE = DEPTH / SLICES;
// The extra chunk puts eight consecutive rows in different banks.
constexpr int PITCH = DEPTH + CHUNK;
static_assert(SLICE % 16 == 0 && COLUMNS % CHUNK == 0 && (STAGES == 1 || STAGES == 2));
static_assert(!PACKED || (STRIPS == 1 && ROWS <= NT_MASK_BLOCK));

using score_strips = float[STRIPS][COLUMNS / 2];
using result_strips = float[STRIPS][SLICE / 2];

NT_DEVICE int warp_row() { return threadIdx.x / 32 % ROW_WARPS * WARP_ROWS; }
NT_DEVICE int warp_slice() { return SLICES == 1 ? 0 : threadIdx.x / 32 / ROW_WARPS * SLICE; }

struct block_place {
    int batch, head, row;
};

// Blocks of one head are neighbours, so that they meet in L2.
NT_DEVICE block_place place_block(int heads, int length, bool last_rows_first) {
    const int tiles = (length + ROWS - 1) / ROWS;
    const int tile = blockIdx.x % tiles, flat_head = blockIdx.x / tiles;
    return {flat_head / heads, flat_head % heads,
            (last_rows_first ? tiles - 1 - tile : tile) * ROWS};
}

template <int HEIGHT> struct tile {
    T at[HEIGHT][PITCH];

    // Starts to copy rows from.row and on. What lies past `length` or the head size becomes zero.
    NT_DEVICE void fetch(const nt_head_array &array, block_place from, int length, int depth) {
        constexpr int ACROSS = DEPTH / CHUNK, CHUNKS = HEIGHT * ACROSS;
        const T *first = row_of(array, from.batch, from.head, from.row);
#pragma unroll 8
        for (int done = 0; done < CHUNKS; done += THREADS) {
            const int chunk = done + threadIdx.x;
            if (CHUNKS % THREADS != 0 && chunk >= CHUNKS) break;
            const int row = chunk / ACROSS, column = chunk % ACROSS * CHUNK;
            const bool valid = from.row + row < length && column < depth;
            copy_async(shared_address(&at[row][column]),
                       valid ? first + row * array.row_stride + column : first, valid);
        }
    }
};

// Calls use(step, stage) for each step, once what fetch(step, stage) started has arrived.
template <class Fetch, class Use> NT_DEVICE void stream_steps(int steps, Fetch fetch, Use use) {
    if (STAGES == 2 && steps > 0) fetch(0, 0);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        if constexpr (STAGES == 1) {
            __syncthreads();
            fetch(step, 0);
        }
        copy_commit();
        copy_wait<0>();
        __syncthreads();
        if (STAGES == 2 && step + 1 < steps) fetch(step + 1, (step + 1) % STAGES);
        use(step, step % STAGES);
    }
}

// Streams the keys and values that a block of queries sees. A warp that sees some of a step's keys
// calls use(first key, stage).
template <class Use>
NT_DEVICE void stream_keys(const nt_attention_args &args, block_place block, tile<COLUMNS> *k,
                           tile<COLUMNS> *v, Use use) {
    const int kv_head = block.head / args.group, row = block.row + warp_row();
    const int warp_key_end = row < args.queries ? key_end_of(args, row + WARP_ROWS) : 0;
    const nt_row_span seen = keys_seen(args, block.batch, block.head, block.row, ROWS);
    const int first = seen.begin / COLUMNS * COLUMNS;
    const auto fetch = [&](int step, int stage) {
        const block_place from = {block.batch, kv_head, first + step * COLUMNS};
        k[stage].fetch(args.k, from, args.keys, args.depth);
        v[stage].fetch(args.v, from, args.keys, args.depth);
    };
    stream_steps((seen.end - first + COLUMNS - 1) / COLUMNS, fetch, [&](int step, int stage) {
        if (first + step * COLUMNS < warp_key_end) use(first + step * COLUMNS, stage);
    });
}

// Writes a strip of the warp's slice, from row to.row on.
NT_DEVICE void store_strip(const nt_head_array &array, block_place to, int length, int depth,
                           const float (&values)[SLICE / 2]) {
    const int column = warp_slice() + lane_column();
#pragma unroll
    for (int i = 0; i < SLICE / 2; i += 2) {
        const int row = to.row + lane_row() + 8 * half_of(i);
        if (row < length && column + column_of(i) < depth)
            packet<T, 2>::pack(&values[i])
                .store(row_of(array, to.batch, to.head, row) + column + column_of(i));
    }
}

// Each of the three arithmetics below has these, for the warp's strips and slice:
//   add_scores(scores, own, streamed):       scores += own streamed^T
//   add_weighted(result, weights, streamed): result += weights streamed
// TRANSPOSED scores, of keys by queries, have the same bits as those of queries by keys.

template <int COUNT> NT_DEVICE float (&eight_columns(float (&values)[COUNT], int group))[4] {
    return *(float(*)[4]) & values[4 * group];
}

// 32 bytes of the depth of one of the warp's strips, as the left operand of a matmul.
NT_DEVICE void load_strip(uint32_t (&operand)[4], const tile<ROWS> &own, int strip, int column) {
    const int lane = threadIdx.x % 32, row = warp_row() + 16 * strip + lane % 16;
    load_matrices<false>(operand, shared_address(&own.at[row][column + lane / 16 * CHUNK]));
}

#define NT_IS_FLOAT16 (ELEMENT == 7)
#define NT_IS_FLOAT32 (ELEMENT == 9)

#if NT_IS_FLOAT16 || (!NT_IS_FLOAT32 && __CUDA_ARCH__ >= 800) // 16-bit tensor cores

// Adds a matmul of 16 columns to groups `group` and the next.
template <int COUNT>
NT_DEVICE void multiply(float (&sums)[COUNT], int group, const uint32_t (&a)[4],
                        const uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 2; i++) mma<T>(eight_columns(sums, group + i), a, b[2 * i], b[2 * i + 1]);
}

template <bool TRANSPOSED = false>
NT_DEVICE void add_scores(score_strips &scores, const tile<ROWS> &own,
                          const tile<COLUMNS> &streamed) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16) {
        uint32_t a[STRIPS][4], b[4];
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) load_strip(a[strip], own, strip, k);
#pragma unroll
        for (int n = 0; n < COLUMNS; n += 16) {
            const T *line = streamed.at[n + lane / 16 * 8 + lane % 8];
            load_matrices<false>(b, shared_address(line + k + lane / 8 % 2 * 8));
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++)
                multiply(scores[strip], n / 8, a[strip], b);
        }
    }
}

NT_DEVICE void add_weighted(result_strips &result, const score_strips &weights,
                            const tile<COLUMNS> &streamed) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < COLUMNS; k += 16) {
        uint32_t a[STRIPS][4], b[4];
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) pack_operand(a[strip], weights[strip], k / 16);
#pragma unroll
        for (int n = 0; n < SLICE; n += 16) {
            const T *line = streamed.at[k + lane % 16];
            load_matrices<true>(b, shared_address(line + warp_slice() + n + lane / 16 * 8));
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++)
                multiply(result[strip], n / 8, a[strip], b);
        }
    }
}

#elif __CUDA_ARCH__ >= 800 // float32, as three TF32 matmuls

static_assert(STRIPS == 1);

// Each value as the sum of two TF32 numbers, which together hold 21 bits or more.
template <int COUNT> struct split_operand {
    uint32_t high[COUNT], low[COUNT];

    NT_DEVICE void set(int i, float value) {
        high[i] = round_tf32(value);
        low[i] = __float_as_uint(value - __uint_as_float(high[i]));
    }
};

// Tensor cores truncate their sums, which would bias a long one. So each matmul starts from
// zero, and is added with rounding.
template <bool TRANSPOSED = false>
NT_DEVICE void multiply(float (&sums)[4], const split_operand<4> &a, float first, float second) {
    split_operand<2> b;
    b.set(0, first);
    b.set(1, second);
    float part[4] = {};
    if (!TRANSPOSED) mma_tf32(part, a.low, b.high[0], b.high[1]);
    mma_tf32(part, a.high, b.low[0], b.low[1]);
    if (TRANSPOSED) mma_tf32(part, a.low, b.high[0], b.high[1]);
    mma_tf32(part, a.high, b.high[0], b.high[1]);
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] += part[i];
}

template <bool TRANSPOSED = false>
NT_DEVICE void add_scores(score_strips &scores, const tile<ROWS> &own,
                          const tile<COLUMNS> &streamed) {
#pragma unroll 2
    for (int k = 0; k < DEPTH; k += 8) {
        uint32_t bits[4];
        load_strip(bits, own, 0, k);
        split_operand<4> a;
#pragma unroll
        for (int i = 0; i < 4; i++) a.set(i, __uint_as_float(bits[i]));
#pragma unroll
        for (int n = 0; n < COLUMNS; n += 8) {
            const float *b = &streamed.at[n + lane_row()][k + threadIdx.x % 4];
            multiply<TRANSPOSED>(eight_columns(scores[0], n / 8), a, b[0], b[4]);
        }
    }
}

// The order along k is free, so the two columns that a lane holds stand for k = t and t + 4.
NT_DEVICE void add_weighted(result_strips &result, const score_strips &weights,
                            const tile<COLUMNS> &streamed) {
#pragma unroll
    for (int k = 0; k < COLUMNS; k += 8) {
        split_operand<4> a;
#pragma unroll
        for (int i = 0; i < 4; i++) a.set(i, weights[0][k / 2 + i % 2 * 2 + i / 2]);
#pragma unroll
        for (int n = 0; n < SLICE; n += 8) {
            const float *b = &streamed.at[k + lane_column()][warp_slice() + n + lane_row()];
            multiply(eight_columns(result[0], n / 8), a, b[0], b[PITCH]);
        }
    }
}

#else // float32 and bfloat16 on sm_75, whose tensor cores take neither

static_assert(STRIPS == 1);

template <bool TRANSPOSED = false>
NT_DEVICE void add_scores(score_strips &scores, const tile<ROWS> &own,
                          const tile<COLUMNS> &streamed) {
#pragma unroll 1
    for (int k = 0; k < DEPTH; k += 4) {
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i++) {
            float a[4], b[4];
            packet<T, 4>::load(&own.at[warp_row() + lane_row() + 8 * half_of(i)][k]).unpack(a);
            packet<T, 4>::load(&streamed.at[lane_column() + column_of(i)][k]).unpack(b);
#pragma unroll
            for (int j = 0; j < 4; j++) scores[0][i] = fmaf(a[j], b[j], scores[0][i]);
        }
    }
}

NT_DEVICE void add_weighted(result_strips &result, const score_strips &weights,
                            const tile<COLUMNS> &streamed) {
#pragma unroll 1
    for (int holder = 0; holder < 4; holder++) {
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i++) {
            const float weight = __shfl_sync(ALL_LANES, weights[0][i], lane_row() * 4 + holder);
            const T *line = &streamed.at[2 * holder + column_of(i)][warp_slice() + lane_column()];
#pragma unroll
            for (int n = 0; n < SLICE; n += 8) {
                float b[2], *sums = &result[0][n / 2 + 2 * half_of(i)];
                packet<T, 2>::load(line + n).unpack(b);
                sums[0] = fmaf(weight, b[0], sums[0]);
                sums[1] = fmaf(weight, b[1], sums[1]);
            }
        }
    }
}

#endif
