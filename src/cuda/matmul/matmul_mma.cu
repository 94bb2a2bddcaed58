// matmul_mma: out = a b + bias in int8, float8, float16, bfloat16 or TF32, by mma.sync.
// Tiling:  a block takes TILE_ROWS x TILE_COLUMNS, as mma_ring.cuh describes.
// Assumes: each line of an operand is whole runs of 16 aligned bytes; those of one byte are
//          k-major.
// Why:     sm_75 has no asynchronous copy, so with THROUGH_REGISTERS a step's data waits there.
#define WIDENS THROUGH_REGISTERS
#include "cuda/device/mma_ring.cuh"

// Moves one operand's tiles to shared memory. Eight threads take a line.
template <bool K_MAJOR, int EXTENT> struct tile_copier {
    static constexpr int PASS_LINES = THREADS / 8, PASSES = EXTENT / PASS_LINES;
    static_assert((K_MAJOR || DEPTH % PASS_LINES == 0) && (!THROUGH_REGISTERS || STAGES == 2));

    const operand *from; // this thread's first run of the next step
    int64_t pitch;
    int extent_left;
    packet<uint32_t, 4> held[THROUGH_REGISTERS ? PASSES : 1];

    static NT_DEVICE int own_line() { return threadIdx.x / 8; }
    static NT_DEVICE int own_place() { return threadIdx.x % 8 * RUN; }
    static NT_DEVICE int offset_of(int pass) {
        return swizzled(own_line(), threadIdx.x % 8 * 16) + pass * PASS_LINES * NT_LINE_BYTES;
    }

    NT_DEVICE tile_copier(const nt_matmul_operand &matrix, const work_item &item, int64_t index,
                          int64_t extent)
        : from(corner_of<K_MAJOR>(matrix, item, index) + own_line() * matrix.pitch + own_place()),
          pitch(matrix.pitch),
          extent_left(inside(extent - index, EXTENT) - (K_MAJOR ? own_line() : own_place())) {}

    // `depth` is how much of this step's k exists.
    NT_DEVICE void start(char *tile, int depth) {
        const int depth_left = depth - (K_MAJOR ? own_place() : own_line());
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int line = K_MAJOR ? pass * PASS_LINES : pass * PASS_LINES % DEPTH;
            const int place = K_MAJOR ? 0 : pass * PASS_LINES / DEPTH * DEPTH;
            const bool valid =
                (K_MAJOR ? line : place) < extent_left && (K_MAJOR ? 0 : line) < depth_left;
            const operand *run = from + line * pitch + place;
            if constexpr (THROUGH_REGISTERS)
                held[pass] = load_some<4, true>((const uint32_t *)run, valid);
            else copy_async(shared_address(tile) + offset_of(pass), run, valid);
        }
        from += K_MAJOR ? DEPTH : DEPTH * pitch;
    }

    NT_DEVICE void complete(char *tile) const {
#pragma unroll
        for (int pass = 0; THROUGH_REGISTERS && pass < PASSES; pass++)
            held[pass].store((uint32_t *)(tile + offset_of(pass)));
    }
};

NT_DEVICE void write_tile(const nt_matmul_args &args, accumulator (&sums)[WARP_ROWS / 16][8][4],
                          uint32_t matrix, int64_t row, int64_t column) {
    char *chunk = dynamic_shared() + threadIdx.x / 32 * NT_CHUNK_BYTES;
    lane_bias<64> bias;
    bias.load(args, column);
    __syncthreads(); // the ring becomes the place of the chunks
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 16; i++) {
        accumulator *rows = &sums[i][0][0];
#pragma unroll
        for (int j = 0; SUM_FACTOR != 1 && j < 32; j++) rows[j] *= SUM_FACTOR;
        warp_scales<64> scales;
        scales.load(args, row + 16 * i, column);
        scales.multiply(rows);
        if (has_bias(args)) bias.add_to(rows);
#pragma unroll
        for (int j = 0; j < 64 / CHUNK_COLUMNS; j++) {
            stage_chunk(chunk, rows + j * CHUNK_SUMS);
            deliver_chunk(args, chunk, matrix, row + 16 * i, column + j * CHUNK_COLUMNS);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) matmul_mma(const nt_matmul_args args) {
    if (GROUPING && blockIdx.x >= count_items(args)) return;
    const work_item item = find_item<TILE_ROWS, TILE_COLUMNS>(args, blockIdx.x);
    pipeline<tile_copier<A_K_MAJOR, TILE_ROWS>, tile_copier<B_K_MAJOR, TILE_COLUMNS>> ring = {
        {args.a, item, item.row, item.row_end},
        {args.b, item, item.column, args.n},
        (int)item.depth};
    accumulator sums[WARP_ROWS / 16][8][4] = {};
    multiply_tiles(ring, sums);
    write_tile(within_group(args, item), sums, item.matrix, item.row + warp_row(),
               item.column + warp_column());
}
