// A part of matmul_hopper.cu: with SUMS_A, idle warps beside the producer sum the rows of a.
// Tiling:  a warp for each panel of 64 rows; a lane has 8 rows, and every fourth k. The tiles of
//          a row all see the same a, so they take its steps in turn and each writes a share.
// Assumes: one matrix, of a 16-bit T, and not k-major.
#pragma once

template <class T> NT_DEVICE void add_panel(float (&totals)[8], const char *panel) {
    const int lane = threadIdx.x % 32;
#pragma unroll 2
    for (int k = lane / 8; k < DEPTH + lane / 8; k += 4) {
        float values[8];
        packet<T, 8>::load((const T *)(panel + swizzled(k, lane % 8 * 16))).unpack(values);
#pragma unroll
        for (int i = 0; i < 8; i++) totals[i] += values[i];
    }
}

template <class T> NT_DEVICE void sum_rows_of_a(const nt_matmul_hopper_args &args, int panel) {
    const nt_matmul_args &common = args.common;
    const int lane = threadIdx.x % 32;
    tma_ring ring = stage_ring();
    for (schedule work(args); work.index < work.end; work.index += work.stride) {
        const work_item item = work.item(args);
        const uint32_t tile = (uint32_t)item.column / TILE_COLUMNS;
        const uint32_t share = item.matrix * common.column_tiles + tile;
        const int row = (int)item.row + 64 * panel;
        float totals[8] = {};
#pragma unroll 1
        for (int left = steps_of(item), skip = tile; left > 0; left--) {
            const uint32_t stage = ring.receive();
            if (skip-- == 0) {
                add_panel<T>(totals, dynamic_shared() + stage * STAGE_BYTES + panel * PANEL_BYTES);
                skip = common.column_tiles - 1;
            }
            __syncwarp();
            ring.release(stage);
        }
        float *to = args.a_sums + share * common.m + row + 8 * lane;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            totals[i] += __shfl_xor_sync(ALL_LANES, totals[i], 8);
            totals[i] += __shfl_xor_sync(ALL_LANES, totals[i], 16);
            if (lane < 8 && row + 8 * lane + i < common.m) to[i] = totals[i];
        }
    }
}
