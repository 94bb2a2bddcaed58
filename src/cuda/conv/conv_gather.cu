// conv_gather: any pass of any convolution, as a tiled matmul whose operand is gathered from the
// source on its way to shared memory. A "term" is a tap with a channel of the source.
//     forward, transposed:  out[pixel, channel]  = windows[pixel, term] weights[term, channel]
//     weight's gradient:    out[filter, term]    = y[pixel, filter] windows[pixel, term]
// Tiling:  that of mma_ring.cuh. Blocks go along x through columns, rows and groups, and along y
//          through phases, or through splits of the pixels. Without TENSOR_CORES, each thread makes
//          the same sums by plain multiply-adds.
// Assumes: with SOURCE_RUNS, OTHER_RUNS or ALIGNED_OUT, a group's channels in that array are whole
//          runs of 16 aligned bytes. Otherwise they move one by one, which suits an image's three.
#include "cuda/conv/conv_window.cuh"

#define A_K_MAJOR (!IS_WEIGHT_GRADIENT)
#define B_K_MAJOR (PASS == 0)
#include "cuda/device/mma_ring.cuh"

// Each operand is a matrix of "lines" and "places", with neighbouring places side by side in
// memory. line_at and place_at do the work that depends on only one of the two.
struct element_address {
    const operand *address;
    bool exists;
};

// Lines are pixels and places are terms.
struct windows {
    static constexpr bool RUNS = SOURCE_RUNS;
    const nt_conv_arguments &args;
    const operand *data;

    struct term {
        window_offset tap;
        uint32_t channel;
    };

    NT_DEVICE window_offset line_at(uint32_t pixel) const {
        return window_of_pixel(phase_of_block(args), pixel);
    }
    NT_DEVICE term place_at(uint32_t index) const {
        const uint32_t channel = take_coordinate(index, args.source_channels);
        return {offset_of_tap(phase_of_block(args), index), channel};
    }
    NT_DEVICE element_address at(const window_offset &pixel, const term &place) const {
        const window_offset position = pixel + place.tap;
        const uint32_t pitch = args.groups * (uint32_t)args.source_channels.value;
        return {data + (uint64_t)position.pixels * pitch + place.channel,
                position.is_inside(phase_of_block(args))};
    }
};

struct plain_matrix {
    static constexpr bool RUNS = OTHER_RUNS;
    const operand *data;
    uint32_t lines, places, pitch;

    NT_DEVICE uint32_t line_at(uint32_t line) const { return line; }
    NT_DEVICE uint32_t place_at(uint32_t place) const { return place; }
    NT_DEVICE element_address at(uint32_t line, uint32_t place) const {
        return {data + (uint64_t)line * pitch + place, line < lines && place < places};
    }
};

// Lines are the terms of a phase, which pick rows of w seen as [filters * taps, channels].
struct weights_by_term : plain_matrix {
    const nt_conv_arguments &args;

    NT_DEVICE uint32_t line_at(uint32_t tap) const {
        const nt_conv_phase &phase = phase_of_block(args);
        const uint32_t filter = take_coordinate(tap, args.source_channels);
        return tap < (uint32_t)phase.taps ? filter * args.taps + tap_in_weight(phase, tap) : lines;
    }
};

// Moves one operand's tiles to the ring. Eight threads take a line. Steps go along places if
// K_MAJOR, and along lines otherwise, so the other of the two is worked out only once.
template <class Matrix, bool K_MAJOR, int EXTENT> struct gatherer {
    static constexpr int PASS_LINES = THREADS / 8, PASS_BYTES = PASS_LINES * NT_LINE_BYTES;
    static constexpr int PASSES = (K_MAJOR ? EXTENT : DEPTH) / PASS_LINES;
    static constexpr int PANELS = K_MAJOR ? 1 : EXTENT / DEPTH;
    static_assert(DEPTH % PASS_LINES == 0);
    Matrix matrix;
    uint32_t line, place; // this thread's first of the next step
    decltype(matrix.line_at(0)) lines[PASSES];
    decltype(matrix.place_at(0)) places[PANELS];

    NT_DEVICE gatherer(Matrix source, uint32_t first_line, uint32_t first_place)
        : matrix(source), line(first_line + threadIdx.x / 8),
          place(first_place + threadIdx.x % 8 * RUN) {
        K_MAJOR ? find_lines() : find_places();
    }

    NT_DEVICE void find_lines() {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            lines[pass] = matrix.line_at(line + pass * PASS_LINES);
    }

    NT_DEVICE void find_places() {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++)
            places[panel] = matrix.place_at(place + panel * DEPTH);
    }

    NT_DEVICE void start(char *tile, int) {
        K_MAJOR ? find_places() : find_lines();
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            char *to = tile + panel * DEPTH * NT_LINE_BYTES +
                       swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
            if constexpr (Matrix::RUNS) copy_runs(shared_address(to), panel);
            else copy_elements(to, place + panel * DEPTH);
        }
        (K_MAJOR ? place : line) += DEPTH;
    }

    NT_DEVICE void complete(char *) const {}

    NT_DEVICE void copy_runs(uint32_t to, int panel) const {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const element_address from = matrix.at(lines[pass], places[panel]);
            copy_async(to + pass * PASS_BYTES, from.address, from.exists);
        }
    }

    // Two places at a time: more would cost the registers that let other blocks hide the waits.
    NT_DEVICE void copy_elements(char *to, uint32_t first) const {
#pragma unroll 1
        for (int done = 0; done < RUN; done += 2) {
            operand values[PASSES][2];
#pragma unroll
            for (int i = 0; i < 2; i++) {
                const auto at = matrix.place_at(first + done + i);
#pragma unroll
                for (int pass = 0; pass < PASSES; pass++) {
                    const element_address from = matrix.at(lines[pass], at);
                    values[pass][i] = from.exists ? *from.address : operand{};
                }
            }
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++) {
                packet<operand, 2> pair;
                memcpy(&pair, values[pass], sizeof pair);
                pair.store((operand *)(to + pass * PASS_BYTES) + done);
            }
        }
    }
};

using tile_sums = sum[WARP_ROWS / 16][8][4];

template <bool K_MAJOR> NT_DEVICE sum staged_value(const char *tile, int index, int k) {
    const int offset = K_MAJOR
                           ? swizzled(index, k * sizeof(operand))
                           : swizzled(index / DEPTH * DEPTH + k, index % DEPTH * sizeof(operand));
    return widen(*(const operand *)(tile + offset));
}

template <class Ring> NT_DEVICE void multiply_without_tensor_cores(Ring &ring, tile_sums &sums) {
    const int row = warp_row() + threadIdx.x % 32 / 4, column = warp_column() + threadIdx.x % 4 * 2;
    int depth = ring.depth_left;
    for (int step = 0; step < STAGES - 1; step++) ring.start_copies();
    for (; depth > 0; depth -= DEPTH) {
        ring.await_next_stage();
        ring.start_copies();
        const char *a = ring.stage(ring.reading), *b = a + A_BYTES;
#pragma unroll 2
        for (int k = 0; k < min(depth, DEPTH); k++) {
#pragma unroll
            for (int i = 0; i < WARP_ROWS / 8; i++)
#pragma unroll
                for (int j = 0; j < 16; j++)
                    sums[i / 2][j / 2][i % 2 * 2 + j % 2] +=
                        staged_value<A_K_MAJOR>(a, row + 8 * i, k) *
                        staged_value<B_K_MAJOR>(b, column + j / 2 * 8 + j % 2, k);
        }
    }
}

template <class A, class B> NT_DEVICE void multiply(A a, B b, int depth, tile_sums &sums) {
    pipeline<A, B> ring = {a, b, depth};
    if constexpr (TENSOR_CORES) multiply_tiles(ring, sums);
    else multiply_without_tensor_cores(ring, sums);
}

// Where the result goes: row r starts at the offset first + pitch * pixel_in_output(r).
struct destination {
    int64_t first;
    const operand *bias;
    uint32_t rows, columns, pitch;
};

NT_DEVICE void add_bias(const destination &to, uint32_t first_column, tile_sums &sums) {
#pragma unroll
    for (int j = 0; j < 16; j++) {
        const uint32_t column = first_column + threadIdx.x % 4 * 2 + j / 2 * 8 + j % 2;
        const sum bias = column < to.columns ? widen(to.bias[column]) : 0;
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 8; i++) sums[i / 2][j / 2][i % 2 * 2 + j % 2] += bias;
    }
}

// The warp writes out the chunks that it has staged, 16 rows of 64 columns, lane beside lane.
NT_DEVICE void write_rows(const nt_conv_arguments &args, const destination &to, const char *chunks,
                          uint32_t row, uint32_t column) {
    constexpr int COUNT = ALIGNED_OUT ? 16 / sizeof(result) : 1, PER_ROW = 64 / COUNT;
    __syncwarp();
    store_packets<result, COUNT, 16 * PER_ROW / 32, 4>(args.epilogue, [&](uint32_t turn) {
        const uint32_t i = 32 * turn + threadIdx.x % 32, line = i / PER_ROW,
                       place = i % PER_ROW * COUNT;
        const int64_t pixel = pixel_in_output(phase_of_block(args), row + line);
        return staged_packet{chunks + place / CHUNK_COLUMNS * NT_CHUNK_BYTES +
                                 swizzled(line, place % CHUNK_COLUMNS * sizeof(result)),
                             to.first + pixel * to.pitch + column + place,
                             row + line < to.rows && column + place < to.columns};
    });
    __syncwarp();
}

NT_DEVICE void write_tile(const nt_conv_arguments &args, const destination &to, uint32_t row,
                          uint32_t column, tile_sums &sums) {
    constexpr int CHUNKS = 64 / CHUNK_COLUMNS;
    static_assert(THREADS / 32 * CHUNKS * NT_CHUNK_BYTES <= STAGES * STAGE_BYTES);
    row += warp_row(), column += warp_column();
    if (to.bias) add_bias(to, column, sums);
    char *chunks = dynamic_shared() + threadIdx.x / 32 * CHUNKS * NT_CHUNK_BYTES;
    __syncthreads(); // the ring becomes the place of the chunks
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 16; i++) {
#pragma unroll
        for (int j = 0; j < CHUNKS; j++)
            stage_chunk(chunks + j * NT_CHUNK_BYTES, &sums[i][0][0] + j * CHUNK_SUMS);
        write_rows(args, to, chunks, row + 16 * i, column);
    }
}

// Elements arrive with no copy in flight, so their waits need other blocks to hide them.
extern "C" __global__ void __launch_bounds__(THREADS, TENSOR_CORES && !SOURCE_RUNS ? 4 : 1)
    conv_gather(const nt_conv_arguments args) {
    follow_previous_kernel();
    const nt_conv_phase &phase = phase_of_block(args);
    uint32_t group = blockIdx.x;
    const uint32_t column = take_coordinate(group, args.column_tiles) * TILE_COLUMNS;
    const uint32_t row = take_coordinate(group, args.row_tiles) * TILE_ROWS;
    const uint32_t ins = args.source_channels.value, outs = args.out_channels,
                   out_pitch = args.groups * outs;
    const uint32_t terms = phase.taps * ins, pixels = phase.pixels;
    const windows source = {args, (const operand *)args.source + group * ins};
    tile_sums sums = {};
#if IS_WEIGHT_GRADIENT
    const uint32_t first = blockIdx.y * args.split_pixels;
    const plain_matrix y = {(const operand *)args.other + group * outs, pixels, outs, out_pitch};
    multiply(gatherer<plain_matrix, false, TILE_ROWS>{y, first, row},
             gatherer<windows, false, TILE_COLUMNS>{source, first, column},
             min(args.split_pixels, (int)(pixels - first)), sums);
    const int64_t out = ((int64_t)blockIdx.y * out_pitch + group * outs) * terms;
    write_tile(args, {out, nullptr, outs, terms, terms}, row, column, sums);
#else
    const gatherer<windows, true, TILE_ROWS> a = {source, row, 0};
    const operand *w = (const operand *)args.other + (uint64_t)group * outs * ins * args.taps;
#if IS_TRANSPOSED
    const weights_by_term weights = {{w, ins * args.taps, outs, outs}, args};
    multiply(a, gatherer<weights_by_term, false, TILE_COLUMNS>{weights, 0, column}, terms, sums);
#else
    multiply(a, gatherer<plain_matrix, true, TILE_COLUMNS>{{w, outs, terms, terms}, column, 0},
             terms, sums);
#endif
    const operand *bias = args.bias ? (const operand *)args.bias + group * outs : nullptr;
    write_tile(args, {group * outs, bias, pixels, outs, out_pitch}, row, column, sums);
#endif
}
