// The main loop of a tiled matmul by mma.sync, over any source of operands.
// Tiling:  a block takes TILE_ROWS x TILE_COLUMNS, and each warp WARP_ROWS x 64 of it. Operands
//          pass through a ring of STAGES buffers, each with 128 bytes of k, as swizzled lines.
//          One that is not A_K_MAJOR or B_K_MAJOR lies in panels, one line wide and DEPTH long.
// Why:     copies run STAGES - 1 steps ahead of the matmuls, and fragments one slice of k ahead.
#pragma once

#include "cuda/device/mma_float8.cuh"
#include "cuda/matmul/matmul_tile.cuh"

constexpr int THREADS = 32 * (TILE_ROWS / WARP_ROWS) * (TILE_COLUMNS / 64);
constexpr int DEPTH = NT_LINE_BYTES / sizeof(operand), RUN = 16 / sizeof(operand), SLICES = 4;
constexpr int A_BYTES = TILE_ROWS * NT_LINE_BYTES,
              STAGE_BYTES = A_BYTES + TILE_COLUMNS * NT_LINE_BYTES;
static_assert(STAGES >= 2);

// Where this warp's sums start within the tile.
NT_DEVICE int warp_row() { return threadIdx.x / 32 / (TILE_COLUMNS / 64) * WARP_ROWS; }
NT_DEVICE int warp_column() { return threadIdx.x / 32 % (TILE_COLUMNS / 64) * 64; }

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

NT_DEVICE void multiply_fragments(uint32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                  uint32_t b1) {
    mma_int8(sums, a, b0, b1);
}

NT_DEVICE void multiply_fragments(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                  uint32_t b1) {
    if constexpr (sizeof(operand) == 1) return multiply_float8(sums, a, b0, b1);
    mma<operand>(sums, a, b0, b1);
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

    NT_DEVICE void multiply(accumulator (&sums)[WARP_ROWS / 16][8][4]) {
        round(a);
        round(b);
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 16; i++)
#pragma unroll
            for (int j = 0; j < 8; j++)
                multiply_fragments(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
};

// Two copiers and the ring that they fill. A copier's start(tile, depth) begins its next step, of
// which `depth` values of k exist, and complete(tile) ends it if the data waits in registers.
template <class A, class B> struct pipeline {
    A a;
    B b;
    int depth_left;
    int filling = STAGES - 1, reading = STAGES - 1;

    static NT_DEVICE char *stage(int index) { return dynamic_shared() + index * STAGE_BYTES; }
    static NT_DEVICE int after(int index) { return index + 1 == STAGES ? 0 : index + 1; }

    // A step past the end still commits a group, so that the count of groups in flight holds.
    NT_DEVICE void start_copies() {
        filling = after(filling);
        if (depth_left > 0) {
            a.start(stage(filling), min(depth_left, DEPTH));
            b.start(stage(filling) + A_BYTES, min(depth_left, DEPTH));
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

template <class Ring>
NT_DEVICE void multiply_tiles(Ring &ring, accumulator (&sums)[WARP_ROWS / 16][8][4]) {
#pragma unroll
    for (int step = 0; step < STAGES - 1; step++) ring.start_copies();
    ring.await_next_stage();
    fragments held[2];
    held[0].load(ring.stage(ring.reading), warp_row(), warp_column(), 0);
    while (ring.depth_left > -(STAGES - 1) * DEPTH) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice == SLICES - 1) ring.await_next_stage();
            held[(slice + 1) % 2].load(ring.stage(ring.reading), warp_row(), warp_column(),
                                       (slice + 1) % SLICES);
            if (slice == 0) ring.start_copies();
            held[slice % 2].multiply(sums);
        }
    }
}
