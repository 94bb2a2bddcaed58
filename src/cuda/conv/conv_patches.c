/* Which depthwise convolutions conv_patches.cu takes, and the size of their patches. */
#include "cuda/conv/conv_patches.cu"

#include "cuda/conv/conv.h"
#include "cuda/runtime/teams.h"

enum {
    HEIGHT = 1,
    WIDTH = 2,
    MOST_TAPS = 49,       /* and for two channels to a thread: */
    MOST_PAIRED_TAPS = 9, /* more would not leave registers for the patch */
    MOST_LINE = 1 << 26, /* the elements of a row of pixels, since a patch's offsets have 32 bits */
    BLOCKS = 8           /* for each SM */
};

typedef struct {
    int vector, rows, columns;
    nt_conv_patch_arguments args;
    nt_cuda_grid grid;
} tiling;

static bool suits(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    bool fits = nt_conv_is_depthwise(shape) && shape->filters == 1 && nt_conv_is_flat(shape) &&
                shape->dtype != NT_FLOAT64 && job->conv.taps <= MOST_TAPS;
    for (const nt_conv_axis *axis = &shape->axes[HEIGHT]; axis <= &shape->axes[WIDTH]; axis++)
        fits &= axis->dilation == 1 &&
                axis->stride <= (shape->pass == NT_CONV_TRANSPOSED ? 1 : 2) &&
                nt_max64(axis->x, axis->y) * shape->groups <= MOST_LINE;
    return fits;
}

/* Many networks' images are 7 times a power of two. */
static tiling cut_into_patches(const nt_conv_job *job) {
    const nt_conv *conv = &job->conv;
    const nt_conv_shape *shape = &conv->shape;
    const nt_conv_axis *height = &shape->axes[HEIGHT], *width = &shape->axes[WIDTH];
    const bool transposed = shape->pass == NT_CONV_TRANSPOSED;
    tiling cut = {.args = {.source = transposed ? conv->y : conv->x,
                           .other = shape->pass == NT_CONV_WEIGHT ? conv->y : conv->w,
                           .bias = conv->bias,
                           .partials = job->call->workspace,
                           .channels = shape->groups,
                           .is_reversed = transposed,
                           .source_rows = transposed ? height->y : height->x,
                           .source_columns = transposed ? width->y : width->x,
                           .rows = transposed ? height->x : height->y,
                           .columns = transposed ? width->x : width->y,
                           .top = transposed ? height->taps - 1 - height->padding : height->padding,
                           .left = transposed ? width->taps - 1 - width->padding : width->padding,
                           .epilogue = job->epilogue.args}};
    nt_conv_patch_arguments *args = &cut.args;
    const bool pairs = job->aligned && shape->groups % 2 == 0 && conv->taps <= MOST_PAIRED_TAPS;
    cut.vector = pairs && nt_dtype_size(shape->dtype) == 2 ? 2 : 1;
    cut.columns = args->rows == 1 ? 16 : args->columns % 7 == 0 ? 7 : 8;
    cut.rows = args->rows == 1                                           ? 1
               : args->rows % 7 == 0 && cut.vector * height->stride == 1 ? 7
                                                                         : 4;
    args->row_patches = nt_divisor_of(nt_ceil_div(args->rows, cut.rows));
    args->column_patches = nt_divisor_of(nt_ceil_div(args->columns, cut.columns));
    args->patches = (uint32_t)(shape->batch * args->row_patches.value * args->column_patches.value);

    const int slots = shape->groups / cut.vector;
    const int across = nt_power_of_two_for(slots, slots % 32 > 16 || slots % 32 == 0 ? 32 : 16);
    const int64_t tiles = nt_ceil_div(slots, across);
    const int64_t rounds = nt_ceil_div(args->patches, NT_PATCH_THREADS / across);
    const int64_t turns =
        nt_ceil_div(rounds, nt_ceil_div(BLOCKS * (int64_t)job->device->processors, tiles));
    cut.grid = (nt_cuda_grid){.blocks = {tiles, nt_ceil_div(rounds, turns)},
                              .threads = {across, NT_PATCH_THREADS / across}};
    return cut;
}

static bool accepts(const nt_conv_job *job, size_t *workspace_bytes) {
    if (!suits(job)) return false;
    const int splits = (int)cut_into_patches(job).grid.blocks[1];
    *workspace_bytes =
        job->conv.shape.pass == NT_CONV_WEIGHT ? nt_conv_partial_bytes(&job->conv, splits) : 0;
    return true;
}

static bool run(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    const nt_conv_axis *height = &shape->axes[HEIGHT], *width = &shape->axes[WIDTH];
    const bool is_weight = shape->pass == NT_CONV_WEIGHT;
    const tiling cut = cut_into_patches(job);
    const nt_defines defines = NT_DEFINES(
        {"DTYPE", shape->dtype}, {"IS_WEIGHT_GRADIENT", is_weight}, {"VECTOR", cut.vector},
        {"TAP_ROWS", height->taps}, {"TAP_COLUMNS", width->taps}, {"ROW_STRIDE", height->stride},
        {"COLUMN_STRIDE", width->stride}, {"ROWS", cut.rows}, {"COLUMNS", cut.columns});
    nt_cuda_launch_dependent(job->call,
                             nt_conv_kernel(job, "conv/conv_patches.cu", "conv_patches", defines),
                             cut.grid, &cut.args, sizeof cut.args);
    if (is_weight) nt_conv_sum_partials(job, (int)cut.grid.blocks[1]);
    return true;
}

const nt_conv_candidate nt_conv_patches = {"patches", accepts, run, NULL};
