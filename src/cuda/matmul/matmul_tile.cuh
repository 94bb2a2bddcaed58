// What the matmul kernels share: finding a work item, and delivering its results.
// Defines: DTYPE of the operands; RESULT_DTYPE, which is wider for partial sums; ALIGNED_OUT if the
//          bias and each row of the result are whole runs of 16 aligned bytes. For operands of one
//          byte also B_DTYPE, SCALING, and PROMOTES if sums of float8 must keep a float's accuracy.
//          GROUPING is as in matmul_args.h.
#pragma once

#include "cuda/matmul/matmul_args.h"

#ifndef B_DTYPE
#define B_DTYPE DTYPE
#define SCALING NT_UNSCALED
#define PROMOTES false
#define GROUPING NT_NO_GROUPS
#endif

using operand = element<DTYPE>;
using b_operand = element<B_DTYPE>;
using result = element<RESULT_DTYPE>;
using sum = wide<result>;
constexpr bool INTEGER_RESULT = same_type<result, int32_t>;

constexpr int CHUNK_COLUMNS = NT_LINE_BYTES / sizeof(result);
constexpr int CHUNK_SUMS = 16 * CHUNK_COLUMNS / 32; // of each lane

struct work_item {
    uint32_t batch;
    uint32_t matrix; // of the result, counting through the splits
    int64_t row, column, first_k, depth;
    int64_t row_end; // of its matrix or its group
};

NT_DEVICE uint32_t count_items(const nt_matmul_args &args) {
    if (GROUPING == NT_GROUPS_OF_ROWS) return args.parts[args.row_tiles].end * args.column_tiles;
    return args.row_tiles * args.column_tiles * args.batch * args.splits;
}

// Items go down the columns of a band, and every other band backwards, so that it starts on the
// part of b that the last one left in L2.
template <int ROWS, int COLUMNS>
NT_DEVICE work_item find_item(const nt_matmul_args &args, uint32_t index) {
    if constexpr (GROUPING == NT_GROUPS_OF_ROWS) {
        const nt_group_part part = args.parts[min(index / args.column_tiles, args.row_tiles)];
        [[maybe_unused]] const int64_t column = (int64_t)(index % args.column_tiles) * COLUMNS;
        return {(uint32_t)part.group, 0, part.begin, column, 0, args.k, part.end};
    }
    const uint32_t tiles = args.row_tiles * args.column_tiles;
    const uint32_t matrix = index / tiles, tile = index % tiles;
    const uint32_t band = tile / (args.band * args.column_tiles), first_row = band * args.band;
    const uint32_t height = min(args.band, args.row_tiles - first_row);
    const uint32_t place = tile - first_row * args.column_tiles;
    const uint32_t column = band % 2 ? args.column_tiles - 1 - place / height : place / height;
    const int64_t first_k = matrix / args.batch * args.split_depth;
    work_item item = {matrix % args.batch,
                      matrix,
                      (int64_t)(first_row + place % height) * ROWS,
                      (int64_t)column * COLUMNS,
                      first_k,
                      min(args.split_depth, args.k - first_k),
                      args.m};
    if constexpr (GROUPING == NT_GROUPS_OF_K) {
        const nt_group_part part = args.parts[item.batch];
        item.first_k = part.begin, item.depth = part.end - part.begin;
    }
    return item;
}

// The arguments for delivering an item, under which the matrix ends where its group does.
NT_DEVICE decltype(auto) within_group(const nt_matmul_args &args, const work_item &item) {
    if constexpr (GROUPING == NT_GROUPS_OF_ROWS) {
        [[maybe_unused]] nt_matmul_args own = args;
        own.m = item.row_end;
        return own;
    } else {
        return (args);
    }
}

// The address of element (`index`, the item's first k) of an operand.
template <bool K_MAJOR>
NT_DEVICE const operand *corner_of(const nt_matmul_operand &matrix, const work_item &item,
                                   int64_t index) {
    const int64_t offset =
        K_MAJOR ? index * matrix.pitch + item.first_k : item.first_k * matrix.pitch + index;
    return (const operand *)matrix.data + item.batch * matrix.batch_stride + offset;
}

// How much of a tile's side lies inside the matrix.
NT_DEVICE int inside(int64_t left, int side) { return (int)min(left, (int64_t)side); }

// N neighbours of which the first `count` exist; the others are zero. If WHOLE, all or none do.
template <int N, bool WHOLE, class T> NT_DEVICE packet<T, N> load_some(const T *from, int count) {
    if constexpr (WHOLE) {
        return count > 0 ? packet<T, N>::load(from) : packet<T, N>{};
    } else {
        wide<T> values[N];
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = i < count ? widen(from[i]) : 0;
        return packet<T, N>::pack(values);
    }
}

NT_DEVICE int64_t offset_of(const nt_matmul_args &args, uint32_t matrix, int64_t row,
                            int64_t column) {
    return (matrix * args.m + row) * args.n + column;
}

// Every result leaves through a delivery of N neighbouring columns, which lie inside the matrix.
#if HAS_EPILOGUE
constexpr int MAX_DELIVERIES = 4; // at once, for a lane; each has its own copy of the expression

template <int N> struct delivery : epilogue<N> {
    NT_DEVICE void fetch(const nt_matmul_args &args, int64_t at) { this->load(args.epilogue, at); }

    NT_DEVICE void send(const nt_matmul_args &args, int64_t at, packet<result, N> values) {
        this->apply(args.epilogue, at, values);
    }
};
#else
constexpr int MAX_DELIVERIES = 16;

template <int N> struct delivery {
    NT_DEVICE void fetch(const nt_matmul_args &, int64_t) {}

    NT_DEVICE void send(const nt_matmul_args &args, int64_t at, packet<result, N> values) {
        values.store_global((result *)args.out + at);
    }
};
#endif

// Adds the bias to the sums of N neighbouring columns, and delivers those that exist.
template <int N>
NT_DEVICE void finish(const nt_matmul_args &args, uint32_t matrix, int64_t row, int64_t column,
                      const sum *sums) {
    constexpr int RUN = ALIGNED_OUT ? (N * sizeof(result) > 16 ? 16 / sizeof(result) : N) : 1;
#pragma unroll
    for (int i = 0; i < N; i += RUN) {
        if (row >= args.m || column + i >= args.n) return;
        sum values[RUN] = {};
        if (args.bias)
            packet<result, RUN>::load((const result *)args.bias + column + i).unpack(values);
#pragma unroll
        for (int j = 0; j < RUN; j++) values[j] += sums[i + j];
        delivery<RUN> out;
        const int64_t at = offset_of(args, matrix, row, column + i);
        out.fetch(args, at);
        out.send(args, at, packet<result, RUN>::pack(values));
    }
}

// ---- Results of tensor cores ----
// A warp holds 16 rows, each lane pairs of columns: sums[i] is row lane / 4 + 8 (i / 2 % 2), column
// 8 (i / 4) + 2 (lane % 4) + i % 2. They pass through shared memory to leave as whole lines.

// Sums of int8 are integers. Scaling leaves the bits of floats in the same registers, since there
// are too few for a second set.
using accumulator = choose<same_type<operand, int8_t>, uint32_t, float>::type;

template <class T> NT_DEVICE T value_of(T held) { return held; }
NT_DEVICE void set_value(float &held, float value) { held = value; }
NT_DEVICE void set_value(uint32_t &held, float value) { held = __float_as_uint(value); }

NT_DEVICE sum value_of(uint32_t held) {
    return INTEGER_RESULT ? (sum)(int32_t)held : (sum)__uint_as_float(held);
}

// Where a byte of a line lies. The exchange of 16-byte pieces puts those of one column in different
// banks, and is the one that the TMA and wgmma know as the 128-byte swizzle.
NT_DEVICE int swizzled(int line, int byte) { return line * NT_LINE_BYTES + (byte ^ line % 8 * 16); }

// The scales of a warp's 16 rows and its columns. Each lane holds every 32nd column's, and the
// lanes exchange them. Loading is apart from using, so that the wait can be hidden.
template <int COLUMNS> struct warp_scales {
    static constexpr bool BY_LINE = SCALING == NT_SCALED_BY_LINE;
    float rows[2], columns[COLUMNS / 32];

    static NT_DEVICE float scale_at(const nt_matmul_scale &scale, int64_t line, int64_t lines) {
        return scale.data[BY_LINE ? min(line, lines - 1) * scale.stride : 0];
    }

    NT_DEVICE void load(const nt_matmul_args &args, int64_t row, int64_t column) {
        if constexpr (SCALING == NT_UNSCALED) return;
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2; i++)
            rows[i] = scale_at(args.a_scale, row + lane / 4 + 8 * i, args.m);
#pragma unroll
        for (int j = 0; j < COLUMNS / 32; j++)
            columns[j] = scale_at(args.b_scale, column + 32 * j + lane, args.n);
    }

    NT_DEVICE void multiply(accumulator *sums) const {
#pragma unroll
        for (int i = 0; SCALING != NT_UNSCALED && i < COLUMNS / 2; i++) {
            if (i / 2 % 2) continue; // the lower row goes with the upper
            const int holder = i / 4 % 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
            const float across = BY_LINE ? __shfl_sync(ALL_LANES, columns[i / 16], holder) : 0;
#pragma unroll
            for (int row = 0; row < 2; row++) {
                accumulator &held = sums[i + 2 * row];
                const float value =
                    same_type<accumulator, float> ? (float)held : (float)(int32_t)held;
                set_value(held,
                          BY_LINE ? value * rows[row] * across : value * (rows[0] * columns[0]));
            }
        }
    }
};

// Integers never have one.
NT_DEVICE bool has_bias(const nt_matmul_args &args) { return !INTEGER_RESULT && args.bias; }

// The bias of a lane's columns, in the same two steps.
template <int COLUMNS> struct lane_bias {
    packet<result, 2> pairs[COLUMNS / 8];

    NT_DEVICE void load(const nt_matmul_args &args, int64_t first_column) {
        const int64_t column = first_column + threadIdx.x % 4 * 2;
        const int count = has_bias(args) ? inside(args.n - column, COLUMNS) : 0;
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j++)
            pairs[j] = load_some<2, ALIGNED_OUT>((const result *)args.bias + column + 8 * j,
                                                 count - 8 * j);
    }

    NT_DEVICE void add_to(accumulator *sums) const {
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j++) {
            sum pair[2];
            pairs[j].unpack(pair);
#pragma unroll
            for (int i = 0; i < 4; i++)
                set_value(sums[4 * j + i], value_of(sums[4 * j + i]) + pair[i % 2]);
        }
    }
};

template <class T> NT_DEVICE void stage_chunk(char *chunk, const T *sums) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < CHUNK_SUMS; i += 2) {
        const int line = lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2;
        const sum pair[] = {(sum)value_of(sums[i]), (sum)value_of(sums[i + 1])};
        packet<result, 2>::pack(pair).store(
            (result *)(chunk + swizzled(line, column * sizeof(result))));
    }
}

// The warp delivers eight lines of a chunk that it has staged. Rows that are not aligned go element
// by element, with the lanes side by side so that their stores still coalesce.
NT_DEVICE void deliver_half_chunk(const nt_matmul_args &args, const char *half, uint32_t matrix,
                                  int64_t row, int64_t column) {
    constexpr int RUN = ALIGNED_OUT ? 16 / sizeof(result) : 1, RUNS = CHUNK_COLUMNS / RUN;
    constexpr int PASSES = 8 * RUNS / 32,
                  TOGETHER = PASSES < MAX_DELIVERIES ? PASSES : MAX_DELIVERIES;
    if (row >= args.m || column >= args.n) return;
    const int lane = threadIdx.x % 32, own_line = lane / RUNS, own_place = lane % RUNS * RUN;
    const int lines = inside(args.m - row, 8) - own_line,
              columns = inside(args.n - column, CHUNK_COLUMNS) - own_place;
    const int64_t own = offset_of(args, matrix, row + own_line, column + own_place);
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < PASSES; first += TOGETHER) {
        delivery<RUN> out[TOGETHER] = {};
        packet<result, RUN> values[TOGETHER];
        int64_t at[TOGETHER];
        bool exists[TOGETHER];
#pragma unroll
        for (int i = 0; i < TOGETHER; i++) {
            const int line = 32 * (first + i) / RUNS, place = 32 * i % RUNS * RUN;
            const int staged = swizzled(own_line + line, (own_place + place) * sizeof(result));
            values[i] = packet<result, RUN>::load((const result *)(half + staged));
            at[i] = own + line * args.n + place;
            exists[i] = line < lines && place < columns;
            if (exists[i]) out[i].fetch(args, at[i]);
        }
#pragma unroll
        for (int i = 0; i < TOGETHER; i++)
            if (exists[i]) out[i].send(args, at[i], values[i]);
    }
    __syncwarp();
}

NT_DEVICE void deliver_chunk(const nt_matmul_args &args, const char *chunk, uint32_t matrix,
                             int64_t row, int64_t column) {
#pragma unroll 1
    for (int half = 0; half < 2; half++)
        deliver_half_chunk(args, chunk + half * NT_CHUNK_BYTES / 2, matrix, row + 8 * half, column);
}
