// matmul_mma: out = a b + bias in float16, bfloat16 or TF32, by mma.sync.
// Tiling:  a block takes TILE_ROWS x TILE_COLUMNS, and each warp WARP_ROWS x 64 of it. Operands
// pass
//          through a ring of STAGES buffers, each with 128 bytes of k, laid out as swizzled lines.
//          An operand that is not k-major lies in panels, each one line wide and DEPTH lines long.
// Assumes: each line of an operand is whole runs of 16 aligned bytes.
// Why:     copies run STAGES - 1 steps ahead of the products, and fragments one slice of k ahead.
//          sm_75 has no asynchronous copy, so with THROUGH_REGISTERS a step's data waits there.
#include "cuda/kernels/matmul_tile.cuh"

constexpr int THREADS = 32 * (TILE_ROWS / WARP_ROWS) * (TILE_COLUMNS / 64);
constexpr int DEPTH = NT_LINE_BYTES / sizeof(operand), RUN = 16 / sizeof(operand), SLICES = 4;
constexpr int A_BYTES = TILE_ROWS * NT_LINE_BYTES,
              STAGE_BYTES = A_BYTES + TILE_COLUMNS * NT_LINE_BYTES;
static_assert(STAGES >= 2 && (!THROUGH_REGISTERS || STAGES == 2));

// Moves one operand's tiles to shared memory. Eight threads take a line.
template <bool K_MAJOR, int EXTENT> struct tile_copier {
    static constexpr int PASS_LINES = THREADS / 8, PASSES = EXTENT / PASS_LINES;
    static_assert(K_MAJOR || DEPTH % PASS_LINES == 0);

    const operand *from; // this thread's first run of the next step
    int64_t pitch;
    int extent_left;
    packet<operand, RUN> held[THROUGH_REGISTERS ? PASSES : 1];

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
            if constexpr (THROUGH_REGISTERS) held[pass] = load_some<RUN, true>(run, valid);
            else copy_async(shared_address(tile) + offset_of(pass), run, valid);
        }
        from += K_MAJOR ? DEPTH : DEPTH * pitch;
    }

    NT_DEVICE void complete(char *tile) const {
#pragma unroll
        for (int pass = 0; THROUGH_REGISTERS && pass < PASSES; pass++)
            held[pass].store((operand *)(tile + offset_of(pass)));
    }
};

// 16 rows of a, or twice 8 columns of b, from `index` on, over one slice of 32 bytes of k.
template <bool K_MAJOR, bool IS_A>
NT_DEVICE void load_fragment(uint32_t (&fragment)[4], const char *tile, int index, int slice) {
    const int lane = threadIdx.x % 32;
    const auto index_of = [&](int block) { return index + 8 * (IS_A ? block % 2 : block / 2); };
    const auto k_of = [&](int block) { return (2 * slice + (IS_A ? block / 2 : block % 2)) * RUN; };
    const auto offset_of = [](int at, int k) {
        return K_MAJOR ? swizzled(at, k * sizeof(operand))
                       : swizzled(at / DEPTH * DEPTH + k, at % DEPTH * sizeof(operand));
    };
    if constexpr (K_MAJOR) {
        load_matrices<false>(fragment,
                             shared_address(tile) +
                                 offset_of(index_of(lane / 8) + lane % 8, k_of(lane / 8)));
    } else if constexpr (sizeof(operand) == 2) {
        load_matrices<true>(fragment, shared_address(tile) +
                                          offset_of(index_of(lane / 8), k_of(lane / 8) + lane % 8));
    } else { // ldmatrix cannot transpose 32-bit values
#pragma unroll
        for (int block = 0; block < 4; block++)
            fragment[block] = *(const uint32_t *)(tile + offset_of(index_of(block) + lane / 4,
                                                                   k_of(block) + lane % 4));
    }
}

NT_DEVICE void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    if constexpr (same_type<operand, float>) return mma_tf32(sums, a, b0, b1);
    if constexpr (same_type<operand, bfloat16>) return mma_bfloat16(sums, a, b0, b1);
#endif
    mma_float16(sums, a, b0, b1);
}

// A warp's operands for one slice of k.
struct fragments {
    uint32_t a[WARP_ROWS / 16][4], b[4][4];

    NT_DEVICE void load(const char *stage, int row, int column, int slice) {
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 16; i++)
            load_fragment<A_K_MAJOR, true>(a[i], stage, row + 16 * i, slice);
#pragma unroll
        for (int j = 0; j < 4; j++)
            load_fragment<B_K_MAJOR, false>(b[j], stage + A_BYTES, column + 16 * j, slice);
    }

    // The tensor core alone would cut TF32 towards zero, and so shrink every sum.
    template <int COUNT> static NT_DEVICE void round(uint32_t (&values)[COUNT][4]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
        for (int i = 0; same_type<operand, float> && i < 4 * COUNT; i++)
            values[i / 4][i % 4] = round_tf32(__uint_as_float(values[i / 4][i % 4]));
#endif
    }

    NT_DEVICE void multiply(float (&sums)[WARP_ROWS / 16][8][4]) {
        round(a);
        round(b);
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 16; i++)
#pragma unroll
            for (int j = 0; j < 8; j++)
                mma(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
};

// Both copiers and the ring that they fill.
struct pipeline {
    tile_copier<A_K_MAJOR, TILE_ROWS> a;
    tile_copier<B_K_MAJOR, TILE_COLUMNS> b;
    int64_t depth_left;
    int filling = STAGES - 1, reading = STAGES - 1;

    static NT_DEVICE char *stage(int index) { return dynamic_shared() + index * STAGE_BYTES; }
    static NT_DEVICE int after(int index) { return index + 1 == STAGES ? 0 : index + 1; }

    // A step past the end still commits a group, so that the count of groups in flight holds.
    NT_DEVICE void start_copies() {
        filling = after(filling);
        if (depth_left > 0) {
            a.start(stage(filling), inside(depth_left, DEPTH));
            b.start(stage(filling) + A_BYTES, inside(depth_left, DEPTH));
        }
        depth_left -= DEPTH;
        copy_commit();
    }

    NT_DEVICE void await_next_stage() {
        reading = after(reading);
        a.complete(stage(reading));
        b.complete(stage(reading) + A_BYTES);
        copy_wait<STAGES - 2>();
        __syncthreads();
    }
};

NT_DEVICE void write_tile(const nt_matmul_args &args, float (&sums)[WARP_ROWS / 16][8][4],
                          uint32_t matrix, int64_t row, int64_t column) {
    char *chunk = dynamic_shared() + threadIdx.x / 32 * NT_CHUNK_BYTES;
    lane_bias<64> bias;
    if (args.bias) bias.load(args, column);
    __syncthreads(); // the ring becomes the place of the chunks
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 16; i++) {
        float *rows = &sums[i][0][0];
        if (args.bias) bias.add_to(rows);
#pragma unroll
        for (int j = 0; j < 64 / CHUNK_COLUMNS; j++) {
            stage_chunk(chunk, rows + j * CHUNK_SUMS);
            deliver_chunk(args, chunk, matrix, row + 16 * i, column + j * CHUNK_COLUMNS);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) matmul_mma(const nt_matmul_args args) {
    const work_item item = find_item<TILE_ROWS, TILE_COLUMNS>(args, blockIdx.x);
    const int warp = threadIdx.x / 32;
    const int row = warp / (TILE_COLUMNS / 64) * WARP_ROWS,
              column = warp % (TILE_COLUMNS / 64) * 64;
    pipeline ring = {
        {args.a, item, item.row, args.m}, {args.b, item, item.column, args.n}, item.depth};
#pragma unroll
    for (int step = 0; step < STAGES - 1; step++) ring.start_copies();
    ring.await_next_stage();

    float sums[WARP_ROWS / 16][8][4] = {};
    fragments held[2];
    held[0].load(ring.stage(ring.reading), row, column, 0);
    while (ring.depth_left > -(STAGES - 1) * DEPTH) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice == SLICES - 1) ring.await_next_stage();
            held[(slice + 1) % 2].load(ring.stage(ring.reading), row, column, (slice + 1) % SLICES);
            if (slice == 0) ring.start_copies();
            held[slice % 2].multiply(sums);
        }
    }
    write_tile(args, sums, item.matrix, item.row + row, item.column + column);
}
