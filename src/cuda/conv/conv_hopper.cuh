// What Hopper's convolution kernels share: rings of a length known at launch, and tile corners.
#pragma once

#include "cuda/conv/conv_hopper_args.h"
#include "cuda/device/ptx_hopper.cuh"

using T = element<DTYPE>;

// One thread's place in a ring of slots in shared memory, each with a full and an empty barrier.
struct slot_ring {
    uint32_t slots, slot_bytes, barriers, length;
    uint32_t index = 0, parity = 0;

    NT_DEVICE uint32_t slot() const { return slots + index * slot_bytes; }
    NT_DEVICE uint32_t full() const { return barriers + 16 * index; }
    NT_DEVICE uint32_t empty() const { return full() + 8; }
    NT_DEVICE uint32_t end() const { return slots + length * slot_bytes; }

    NT_DEVICE void init(int reading_warps) const {
#pragma unroll 1
        for (uint32_t i = 0; i < length; i++) {
            barrier_init(barriers + 16 * i, 1);
            barrier_init(barriers + 16 * i + 8, reading_warps);
        }
    }

    NT_DEVICE void advance() {
        if (++index == length) index = 0, parity ^= 1;
    }

    NT_DEVICE void begin_filling(uint32_t bytes) const {
        barrier_wait(empty(), parity ^ 1);
        barrier_arrive_expecting(full(), bytes);
    }

    NT_DEVICE void await_filled() const { barrier_wait(full(), parity); }
};

// This warp has done with a slot. 0 stands for none.
NT_DEVICE void release(uint32_t empty_barrier) {
    if (empty_barrier != 0 && threadIdx.x % 32 == 0) barrier_arrive(empty_barrier);
}

// The first pixel of a tile, at channel 0.
NT_DEVICE box_corner corner_of(const nt_conv_tiles &tiles, uint32_t tile) {
    const int column = take_coordinate(tile, tiles.column_tiles) * tiles.tile.columns;
    const int row = take_coordinate(tile, tiles.row_tiles) * tiles.tile.rows;
    return {0, column, (int)tile * tiles.tile.images, row};
}

NT_DEVICE box_corner shifted(box_corner corner, int channel, const nt_conv_box &box) {
    return {channel, corner.y + box.column, corner.z, corner.w + box.row};
}
