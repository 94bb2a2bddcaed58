// What Hopper's convolution kernels share: the corners of tiles and boxes.
#pragma once

#include "cuda/conv/conv_hopper_args.h"
#include "cuda/device/tma_pipeline.cuh"

using T = element<DTYPE>;

// The first pixel of a tile, at channel 0.
NT_DEVICE box_corner corner_of(const nt_conv_tiles &tiles, uint32_t tile) {
    const int column = take_coordinate(tile, tiles.column_tiles) * tiles.tile.columns;
    const int row = take_coordinate(tile, tiles.row_tiles) * tiles.tile.rows;
    return {0, column, (int)tile * tiles.tile.images, row};
}

NT_DEVICE int group_of(const nt_conv_group &group, uint32_t out) {
    take_coordinate(out, group.outs);
    return out;
}

// The first input channel of the window of the 64 output channels that include this one.
NT_DEVICE int window_of(const nt_conv_group &group, uint32_t out) {
    return group_of(group, out / 64 * 64) * group.ins / 8 * 8;
}

NT_DEVICE box_corner shifted(box_corner corner, int channel, const nt_conv_box &box) {
    return {channel, corner.y + box.column, corner.z, corner.w + box.row};
}
