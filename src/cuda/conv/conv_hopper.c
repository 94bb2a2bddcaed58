/* Tiles and launches Hopper's convolution kernels. conv_hopper_args.h explains the terms. */
#include "cuda/conv/conv_hopper_args.h"

#include "base/compiler.h"
#include "cuda/conv/conv.h"
#include "cuda/runtime/tensor_map.h"

enum {
    HEIGHT = 1,
    WIDTH = 2,
    LEAST_CHANNELS = 16,  /* with fewer, most of each line would be zeros */
    MOST_REACH = 1 << 14, /* shifts and taps must fit in a box's 16 bits */
    SWIZZLE_LINES = 8,
    SPLIT_OVERHEAD = 6 /* steps */
};

typedef struct {
    nt_conv_tiles tiles;
    int halo;     /* the rows that a box has beyond its tile */
    int row_step; /* from one tap of a box to the next */
    int plane_count;
    nt_conv_extent pixels; /* what the tiles cover: y, or the largest plane */
    int64_t pixel_tiles;
} tiling;

/* ---- Groups ---- */

/* The weight's gradient tiles the filters, as the forward pass does. */
static nt_conv_group group_of(const nt_conv_shape *shape) {
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    return (nt_conv_group){nt_divisor_of(transposed ? shape->channels : shape->filters),
                           transposed ? shape->filters : shape->channels};
}

/* The lines of the widest window. */
static int window_lines(const nt_conv_shape *shape) {
    const nt_conv_group group = group_of(shape);
    const int outs = (int)group.outs.value, all_outs = shape->groups * outs;
    int64_t widest = 0;
    for (int out = 0; out < all_outs; out += 64) {
        const int64_t end = ((nt_min64(out + 64, all_outs) - 1) / outs + 1) * group.ins;
        widest = nt_max64(widest, end - out / outs * group.ins / 8 * 8);
    }
    return (int)nt_ceil_div(widest, NT_CONV_LINE_CHANNELS);
}

static int64_t spread_count(const nt_conv *conv) {
    const nt_conv_shape *shape = &conv->shape;
    if (shape->groups == 1) return 0;
    return (int64_t)shape->groups * group_of(shape).outs.value * conv->taps * window_lines(shape) *
           NT_CONV_LINE_CHANNELS;
}

static bool suits(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    if (!job->device->has_wgmma || !job->aligned || nt_dtype_size(shape->dtype) != 2 ||
        (shape->groups > 1 && shape->channels % 2) || !nt_conv_is_flat(shape))
        return false;
    for (int a = HEIGHT; a <= WIDTH; a++) {
        const nt_conv_axis *axis = &shape->axes[a];
        if (axis->stride > NT_CONV_MAX_PLANES || axis->x < axis->stride ||
            axis->padding > MOST_REACH || (int64_t)axis->taps * axis->dilation > MOST_REACH)
            return false;
    }
    const int channels = shape->groups * shape->channels, filters = shape->groups * shape->filters;
    return shape->axes[HEIGHT].stride * shape->axes[WIDTH].stride <= NT_CONV_MAX_PLANES &&
           channels % 8 == 0 && filters % 8 == 0 && nt_min64(channels, filters) >= LEAST_CHANNELS &&
           spread_count(&job->conv) <= INT32_MAX && nt_cuda_has_tensor_maps();
}

/* ---- Boxes and tiles ---- */

/* Adds the boxes of one plane. Their taps go down the rows of the source, and so, in the transposed
 * pass, up those of w. False if they are too many. */
static bool add_boxes(const nt_conv_shape *shape, int plane, tiling *cut) {
    const nt_conv_axis *height = &shape->axes[HEIGHT], *width = &shape->axes[WIDTH];
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    const int period = nt_conv_tap_period(height), sign = transposed ? -1 : 1;
    const int most_taps = cut->row_step <= 2 ? NT_CONV_BOX_TAPS : 1;
    for (int column = 0; column < width->taps; column++) {
        const nt_conv_reach across = nt_conv_reach_of(width, column);
        for (int row = 0; row < height->taps && across.remainder == plane % width->stride; row++) {
            if (nt_conv_reach_of(height, row).remainder != plane / width->stride ||
                row / period % most_taps != 0)
                continue;
            if (cut->tiles.box_count == NT_CONV_MAX_BOXES) return false;
            const int taps = (int)nt_min64(most_taps, nt_ceil_div(height->taps - row, period));
            const int first_row = transposed ? row + (taps - 1) * period : row;
            cut->tiles.boxes[cut->tiles.box_count++] =
                (nt_conv_box){.column = (int16_t)(sign * across.shift),
                              .row = (int16_t)(sign * nt_conv_reach_of(height, first_row).shift),
                              .first_tap = (int16_t)(first_row * width->taps + column),
                              .plane = (uint8_t)plane,
                              .taps = (uint8_t)taps};
            cut->halo = (int)nt_max64(cut->halo, (int64_t)(taps - 1) * cut->row_step);
        }
    }
    cut->tiles.tap_step = sign * period * width->taps;
    return true;
}

static bool find_boxes(const nt_conv_shape *shape, tiling *cut) {
    const nt_conv_axis *height = &shape->axes[HEIGHT], *width = &shape->axes[WIDTH];
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    cut->row_step = height->dilation * nt_conv_tap_period(height) / height->stride;
    cut->plane_count = height->stride * width->stride;
    cut->pixels = (nt_conv_extent){
        transposed ? (int)nt_ceil_div(width->x, width->stride) : width->y, shape->batch,
        transposed ? (int)nt_ceil_div(height->x, height->stride) : height->y};
    for (int plane = 0; plane < cut->plane_count; plane++)
        if (!add_boxes(shape, plane, cut)) return false;
    return true;
}

static int64_t tiles_over(nt_conv_extent pixels, nt_conv_extent tile) {
    return nt_ceil_div(pixels.columns, tile.columns) * nt_ceil_div(pixels.images, tile.images) *
           nt_ceil_div(pixels.rows, tile.rows);
}

/* The tile of `count` pixels that wastes least on the edges and the halo; of equals, the widest. A
 * row of it has whole groups of swizzled lines, and its halo is at most half of it. */
static void choose_tile(tiling *cut, int count) {
    nt_conv_tiles *tiles = &cut->tiles;
    tiles->tile = (nt_conv_extent){SWIZZLE_LINES, 1, count / SWIZZLE_LINES};
    int64_t least = INT64_MAX;
    for (int row_lines = SWIZZLE_LINES; row_lines <= count && 2 * cut->halo <= count / row_lines;
         row_lines *= 2) {
        for (int columns = row_lines; columns > 0; columns /= 2) {
            const nt_conv_extent tile = {columns, row_lines / columns, count / row_lines};
            /* A line that is only loaded costs about an eighth of one that is multiplied too. */
            const int64_t cost =
                tiles_over(cut->pixels, tile) * (8 * count + cut->halo * row_lines);
            const bool better = cost < least || (cost == least && columns > tiles->tile.columns);
            if (better) tiles->tile = tile;
            least = nt_min64(least, cost);
        }
    }
    const int row_bytes = tiles->tile.columns * tiles->tile.images * NT_CONV_LINE_BYTES;
    tiles->box_bytes = (tiles->tile.rows + cut->halo) * row_bytes;
    tiles->tap_bytes = cut->halo > 0 ? cut->row_step * row_bytes : 0;
    tiles->column_tiles = nt_divisor_of(nt_ceil_div(cut->pixels.columns, tiles->tile.columns));
    tiles->row_tiles = nt_divisor_of(nt_ceil_div(cut->pixels.rows, tiles->tile.rows));
    cut->pixel_tiles = tiles_over(cut->pixels, tiles->tile);
}

static void describe_pixels(nt_tensor_map *map, nt_tensor_layout layout, nt_conv_extent box) {
    layout.box[0] = NT_CONV_LINE_CHANNELS;
    layout.box[1] = box.columns;
    layout.box[2] = box.images;
    layout.box[3] = box.rows;
    nt_cuda_tensor_map(map, &layout);
}

/* The array that is gathered moves in tiles with their halo, and the other in boxes of `other`. */
static void describe_arrays(const nt_conv *conv, const tiling *cut, nt_conv_extent other,
                            nt_conv_tiles *tiles) {
    const nt_conv_shape *shape = &conv->shape;
    const nt_conv_axis *height = &shape->axes[HEIGHT], *width = &shape->axes[WIDTH];
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    const nt_conv_extent gathered = {tiles->tile.columns, tiles->tile.images,
                                     tiles->tile.rows + cut->halo};
    const int channels = shape->groups * shape->channels, filters = shape->groups * shape->filters;
    tiles->group = group_of(shape);
    const int64_t x_row = (int64_t)width->x * channels, y_row = (int64_t)width->y * filters;
    describe_pixels(&tiles->y,
                    (nt_tensor_layout){.data = conv->y,
                                       .dtype = shape->dtype,
                                       .sizes = {filters, width->y, shape->batch, height->y},
                                       .strides = {1, filters, height->y * y_row, y_row}},
                    transposed ? gathered : other);
    for (int plane = 0; plane < cut->plane_count; plane++) {
        const int row = plane / width->stride, column = plane % width->stride;
        describe_pixels(
            &tiles->planes[plane],
            (nt_tensor_layout){
                .data = (const uint16_t *)conv->x + row * x_row + (int64_t)column * channels,
                .dtype = shape->dtype,
                .sizes = {channels, nt_ceil_div(width->x - column, width->stride), shape->batch,
                          nt_ceil_div(height->x - row, height->stride)},
                .strides = {1, (int64_t)width->stride * channels, height->x * x_row,
                            height->stride * x_row}},
            transposed ? other : gathered);
    }
}

/* ---- The forward and transposed passes ---- */

typedef struct {
    int channels, group_pixels;
} tile_kind;

/* Tiles have 256 pixels, or fewer if those would leave many SMs without one. */
static tile_kind choose_kind(const nt_conv_job *job, const tiling *cut, int out_channels) {
    const nt_conv_extent *pixels = &cut->pixels;
    const int phases = job->conv.shape.pass == NT_CONV_TRANSPOSED ? cut->plane_count : 1;
    const int64_t large_items =
        nt_ceil_div((int64_t)pixels->columns * pixels->images * pixels->rows, 256) *
        nt_ceil_div(out_channels, 128) * phases;
    const bool wide = 4 * nt_round_up(out_channels, 128) <= 5 * nt_round_up(out_channels, 64);
    if (!wide || job->conv.shape.groups > 1) return (tile_kind){64, 128};
    return (tile_kind){128, 2 * large_items > job->device->processors ? 256 : 128};
}

/* Halves the tile along its slowest dimension that can be halved, and returns the half. */
static nt_conv_extent halve(nt_conv_extent tile, nt_conv_extent *second_corner) {
    if (tile.rows > 1) second_corner->rows = tile.rows /= 2;
    else if (tile.images > 1) second_corner->images = tile.images /= 2;
    else second_corner->columns = tile.columns /= 2;
    return tile;
}

/* The transposed pass has a phase for each plane, those with more taps first. */
static int list_phases(const tiling *cut, bool transposed, nt_conv_hopper_arguments *args) {
    args->phases[0].end_box = (uint8_t)cut->tiles.box_count;
    if (!transposed) return 1;
    int taps[NT_CONV_MAX_PLANES] = {0}, ends[NT_CONV_MAX_PLANES + 1] = {0};
    for (int b = 0; b < cut->tiles.box_count; b++) {
        const nt_conv_box *box = &cut->tiles.boxes[b];
        taps[box->plane] += box->taps;
        for (int later = box->plane; later < cut->plane_count; later++) ends[later + 1] = b + 1;
    }
    for (int phase = 0; phase < cut->plane_count; phase++) {
        int plane = 0;
        for (int other = 1; other < cut->plane_count; other++)
            if (taps[other] > taps[plane]) plane = other;
        args->phases[phase] =
            (nt_conv_plane_boxes){(uint8_t)plane, (uint8_t)ends[plane], (uint8_t)ends[plane + 1]};
        taps[plane] = -1;
    }
    return cut->plane_count;
}

/* Divides `room` between the rings, so that the shallower reaches as many taps ahead as it can. */
static void divide_rings(nt_conv_hopper_arguments *args, int room, int weight_bytes, int taps,
                         bool may_stay) {
    const int box_bytes = args->tiles.box_bytes, all_weights = taps * args->in_lines;
    args->weights_stay = may_stay && all_weights <= NT_CONV_MAX_SLOTS &&
                         all_weights * weight_bytes + 3 * box_bytes <= room;
    if (args->weights_stay) {
        args->weight_slots = all_weights;
        args->tiles.slots =
            (int)nt_min64(NT_CONV_MAX_SLOTS, (room - all_weights * weight_bytes) / box_bytes);
        return;
    }
    int deepest = -1;
    for (int slots = 2; slots <= NT_CONV_MAX_SLOTS && slots * box_bytes + 2 * weight_bytes <= room;
         slots++) {
        const int weight_slots =
            (int)nt_min64(NT_CONV_MAX_SLOTS, (room - slots * box_bytes) / weight_bytes);
        const int depth = (int)nt_min64((int64_t)(slots - 1) * taps,
                                        (int64_t)(weight_slots - 1) * args->tiles.box_count);
        if (depth <= deepest) continue;
        deepest = depth;
        args->tiles.slots = slots;
        args->weight_slots = weight_slots;
    }
}

static void describe_epilogue(const nt_conv_job *job, nt_conv_extent part,
                              nt_conv_hopper_arguments *args) {
    const nt_conv_shape *shape = &job->conv.shape;
    const nt_conv_axis *height = &shape->axes[HEIGHT], *width = &shape->axes[WIDTH];
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    args->out_size = transposed ? (nt_conv_extent){width->x, shape->batch, height->x}
                                : (nt_conv_extent){width->y, shape->batch, height->y};
    args->out_step = (nt_conv_extent){width->stride, 1, height->stride};
    args->part_columns = nt_divisor_of(part.columns);
    args->part_images = nt_divisor_of(part.images);
    args->epilogue = job->epilogue.args;
}

/* Those of groups are spread into the workspace first. */
static void describe_weights(const nt_conv_job *job, nt_defines defines,
                             nt_conv_hopper_arguments *args) {
    const nt_conv *conv = &job->conv;
    const void *data = conv->w;
    int channels = conv->shape.channels, filters = conv->shape.filters;
    if (conv->shape.groups > 1) {
        const bool transposed = conv->shape.pass == NT_CONV_TRANSPOSED;
        const int window = args->in_lines * NT_CONV_LINE_CHANNELS;
        channels = transposed ? args->out_channels : window;
        filters = transposed ? window : args->out_channels;
        const nt_conv_spread_arguments spreading = {.w = conv->w,
                                                    .spread = job->call->workspace,
                                                    .group = args->tiles.group,
                                                    .inner = nt_divisor_of(channels),
                                                    .taps = nt_divisor_of(conv->taps),
                                                    .count = (uint32_t)spread_count(conv)};
        nt_cuda_launch_dependent(
            job->call, nt_conv_kernel(job, "conv/conv_hopper.cu", "conv_hopper_spread", defines),
            (nt_cuda_grid){.blocks = {nt_ceil_div(spreading.count, 256)}, .threads = {256}},
            &spreading, sizeof spreading);
        data = spreading.spread;
    }
    nt_cuda_tensor_map(&args->w,
                       &(nt_tensor_layout){.data = data,
                                           .dtype = conv->shape.dtype,
                                           .sizes = {channels, conv->taps, filters},
                                           .strides = {1, channels, (int64_t)conv->taps * channels},
                                           .box = {NT_CONV_LINE_CHANNELS, 1, 64}});
}

static void launch_gathering(const nt_conv_job *job, tiling *cut) {
    const nt_conv *conv = &job->conv;
    const nt_conv_shape *shape = &conv->shape;
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    const int outs = shape->groups * (transposed ? shape->channels : shape->filters);
    const tile_kind kind = choose_kind(job, cut, outs);
    const bool halved = kind.channels == 64;
    choose_tile(cut, halved ? 2 * kind.group_pixels : kind.group_pixels);
    nt_conv_hopper_arguments args = {.tiles = cut->tiles,
                                     .bias = conv->bias,
                                     .out_channels = outs,
                                     .in_lines = window_lines(shape),
                                     .channel_tiles =
                                         nt_divisor_of(nt_ceil_div(outs, kind.channels)),
                                     .pixel_tiles = nt_divisor_of(cut->pixel_tiles)};
    const int phases = list_phases(cut, transposed, &args);
    args.items = (uint32_t)(args.channel_tiles.value * cut->pixel_tiles * phases);
    const int fixed_bytes = 2 * kind.group_pixels * NT_CONV_LINE_BYTES + NT_CONV_BARRIER_BYTES;
    divide_rings(&args, (int)job->device->shared_bytes - fixed_bytes,
                 kind.channels * NT_CONV_LINE_BYTES, conv->taps,
                 phases == 1 && outs <= kind.channels);
    const nt_conv_extent part =
        halved ? halve(args.tiles.tile, &args.second_half) : args.tiles.tile;
    describe_arrays(conv, cut, part, &args.tiles);
    if (job->call->epilogue.expr) describe_epilogue(job, part, &args);
    const nt_defines defines =
        NT_DEFINES({"DTYPE", shape->dtype}, {"TRANSPOSED", transposed},
                   {"TILE_CHANNELS", kind.channels}, {"GROUP_PIXELS", kind.group_pixels});
    describe_weights(job, defines, &args);
    nt_cuda_function *kernel = nt_conv_kernel(job, "conv/conv_hopper.cu", "conv_hopper", defines);
    const nt_cuda_grid grid = {.blocks = {nt_min64(args.items, job->device->processors)},
                               .threads = {NT_CONV_THREADS},
                               .shared_bytes = job->device->shared_bytes,
                               .is_dependent = true};
    nt_cuda_launch(job->call, kernel, grid, &args, sizeof args);
}

/* ---- The weight's gradient ---- */

static int count_jobs(const nt_conv_shape *shape, const tiling *cut) {
    return cut->tiles.box_count * window_lines(shape);
}

static nt_cuda_grid weight_grid(const nt_conv_job *job, tiling *cut) {
    const nt_conv_shape *shape = &job->conv.shape;
    choose_tile(cut, NT_CONV_WEIGHT_PIXELS);
    const int64_t across = nt_ceil_div(count_jobs(shape, cut), NT_CONV_WEIGHT_JOBS),
                  down = nt_ceil_div((int64_t)shape->groups * shape->filters, 64);
    return (nt_cuda_grid){.blocks = {across, down,
                                     nt_conv_splits(across * down, cut->pixel_tiles,
                                                    job->device->processors, SPLIT_OVERHEAD)},
                          .threads = {NT_CONV_WEIGHT_THREADS},
                          .shared_bytes = job->device->shared_bytes,
                          .is_dependent = true};
}

static void launch_weight_gradient(const nt_conv_job *job, tiling *cut) {
    const nt_conv_shape *shape = &job->conv.shape;
    const nt_cuda_grid grid = weight_grid(job, cut);
    nt_conv_hopper_weight_arguments args = {.tiles = cut->tiles,
                                            .partials = job->call->workspace,
                                            .filters = shape->groups * shape->filters,
                                            .taps = job->conv.taps,
                                            .jobs = count_jobs(shape, cut),
                                            .pixel_tiles = (int)cut->pixel_tiles};
    const int slot_bytes =
        NT_CONV_WEIGHT_PIXELS * NT_CONV_LINE_BYTES + NT_CONV_WEIGHT_JOBS * args.tiles.box_bytes;
    args.tiles.slots = ((int)grid.shared_bytes - NT_CONV_BARRIER_BYTES) / slot_bytes;
    describe_arrays(&job->conv, cut, args.tiles.tile, &args.tiles);
    nt_cuda_launch(job->call,
                   nt_cuda_kernel(job->call, "conv/conv_hopper_weight.cu", "conv_hopper_weight",
                                  NT_DEFINES({"DTYPE", shape->dtype})),
                   grid, &args, sizeof args);
    nt_conv_sum_partials(job, (int)grid.blocks[2]);
}

static bool hopper_accepts(const nt_conv_job *job, size_t *workspace_bytes) {
    tiling cut = {0};
    if (!suits(job) || !find_boxes(&job->conv.shape, &cut)) return false;
    const bool weight = job->conv.shape.pass == NT_CONV_WEIGHT;
    *workspace_bytes =
        weight ? nt_conv_partial_bytes(&job->conv, (int)weight_grid(job, &cut).blocks[2])
               : (size_t)spread_count(&job->conv) * sizeof(uint16_t);
    return true;
}

static bool run_hopper(const nt_conv_job *job) {
    tiling cut = {0};
    find_boxes(&job->conv.shape, &cut);
    if (job->conv.shape.pass == NT_CONV_WEIGHT) launch_weight_gradient(job, &cut);
    else launch_gathering(job, &cut);
    return true;
}

const nt_conv_candidate nt_conv_hopper = {"hopper", hopper_accepts, run_hopper, NULL};
