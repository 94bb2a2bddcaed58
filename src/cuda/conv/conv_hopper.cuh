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

NT_DEVICE box_corner shifted(box_corner corner, int channel, const nt_conv_box &box) {
    return {channel, corner.y + box.column, corner.z, corner.w + box.row};
}
