/* The arguments of conv_hopper.cu and conv_hopper_weight.cu. This file is C and CUDA.
 *
 * With a stride, x is seen as "planes", one for each remainder of its row and column. Each tap
 * then pairs y with one plane at a fixed shift, so that a box of the TMA, whose zero fill is the
 * padding, fetches the operand of a whole tile.
 *
 * A box lies in shared memory as lines of 64 channels, ordered by row, then image, then column. So
 * taps that differ only in their row share one slightly taller box, each starting further down.
 *
 * With groups, each 64 output channels read only a "window" of the input channels, which holds
 * their groups. The weights of a window are spread into a dense matrix, with zeros between the
 * groups. */
#ifndef NT_CUDA_CONV_CONV_HOPPER_ARGS_H
#define NT_CUDA_CONV_CONV_HOPPER_ARGS_H

#include "cuda/device/stage_args.h"
#include "cuda/device/tensor_map.h"

enum {
    NT_CONV_LINE_CHANNELS = 64,
    NT_CONV_LINE_BYTES = 128,
    NT_CONV_PANEL_BYTES = 64 * NT_CONV_LINE_BYTES,
    NT_CONV_MAX_PLANES = 4,
    NT_CONV_MAX_BOXES = 32,
    NT_CONV_BOX_TAPS = 3,
    NT_CONV_MAX_SLOTS = 12, /* of a ring */
    NT_CONV_BARRIER_BYTES = 2 * 16 * NT_CONV_MAX_SLOTS,
    NT_CONV_THREADS = 2 * 128 + 32,
    NT_CONV_WEIGHT_JOBS = 3,
    NT_CONV_WEIGHT_THREADS = NT_CONV_WEIGHT_JOBS * 128 + 32,
    NT_CONV_WEIGHT_PIXELS = 64
};

typedef struct {
    int16_t column, row; /* its corner, from that of the tile */
    int16_t first_tap;
    uint8_t plane, taps;
} nt_conv_box;

typedef struct {
    uint8_t plane, first_box, end_box;
} nt_conv_plane_boxes;

typedef struct {
    int columns, images, rows;
} nt_conv_extent;

/* The channels of a group, on the side that is tiled and on the side that has the windows. */
typedef struct {
    nt_divisor outs;
    int ins;
} nt_conv_group;

typedef struct {
    const uint16_t *w;
    uint16_t *spread; /* as w, but with the channels of a window on the input's side */
    nt_conv_group group;
    nt_divisor inner, taps; /* its last two sizes */
    uint32_t count;
} nt_conv_spread_arguments;

typedef struct {
    nt_tensor_map planes[NT_CONV_MAX_PLANES], y; /* as channel, column, image, row */
    nt_divisor column_tiles, row_tiles;
    nt_conv_box boxes[NT_CONV_MAX_BOXES]; /* by plane */
    int box_count;
    uint32_t box_bytes;
    int tap_step, tap_bytes; /* from one tap of a box to the next: in w, and in the box */
    nt_conv_extent tile;
    nt_conv_group group;
    uint32_t slots; /* of the ring of boxes */
} nt_conv_tiles;

typedef struct {
    nt_conv_tiles tiles;
    nt_tensor_map w; /* as channel, tap, filter */
    const void *bias;
    int out_channels, in_lines; /* the lines that hold the window of a pixel */
    nt_divisor channel_tiles, pixel_tiles;
    uint32_t items;
    /* The transposed pass writes one plane at a time, from that plane's boxes alone. */
    nt_conv_plane_boxes phases[NT_CONV_MAX_PLANES];
    nt_conv_extent second_half; /* where two warpgroups halve a tile's pixels: its corner */
    uint32_t weight_slots;
    int weights_stay; /* all fit in their ring, and every tile uses the same ones */
    /* Only for an epilogue: the result's size, how far apart a plane's pixels lie in it, and the
     * size of a warpgroup's part of a tile. */
    nt_conv_extent out_size, out_step;
    nt_divisor part_columns, part_images;
    nt_stage_args epilogue;
} nt_conv_hopper_arguments;

typedef struct {
    nt_conv_tiles tiles;
    float *partials;   /* [splits, filters, taps, channels] */
    int filters, taps; /* the filters of all groups */
    int jobs, pixel_tiles;
} nt_conv_hopper_weight_arguments;

#endif
