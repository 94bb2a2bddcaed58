/* Convolution as matrix products. For a block of y's pixels, the windows of x are laid out as the
 * rows of a matrix small enough to stay in cache, each of "terms": taps by channels. A depthwise
 * convolution takes all its groups as one, and multiplies term by term. */
#include "cpu/conv.h"

#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "cpu/vector/real.h"

typedef struct {
    nt_conv conv;
    nt_conv_blocks blocks;
    real *workspace;
} job;

typedef enum { GATHER, SCATTER } direction;

/* A NULL `x` lies in the padding. */
static NT_ALWAYS_INLINE void move_run(direction way, real *terms, real *x, int64_t count) {
    if (way == GATHER && !x) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) terms[i] = 0;
    } else if (x) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) {
            if (way == GATHER) terms[i] = x[i];
            else x[i] += terms[i];
        }
    }
}

/* The taps of one row of a window, which starts at column `first` of that row of x. */
static NT_ALWAYS_INLINE void move_row(direction way, const job *j, real *terms, real *row,
                                      int first, int64_t channels) {
    const nt_conv_axis *width = &j->conv.shape.axes[2];
    const int64_t pitch = channels * j->blocks.groups;
    const bool one_run =
        width->dilation == 1 && pitch == channels && first >= 0 && first + width->taps <= width->x;
    if (!row || one_run) {
        move_run(way, terms, row ? row + first * pitch : NULL, width->taps * channels);
        return;
    }
    for (int t = 0, column = first; t < width->taps; t++, column += width->dilation)
        move_run(way, terms + t * channels,
                 column >= 0 && column < width->x ? row + column * pitch : NULL, channels);
}

static NT_ALWAYS_INLINE void move_windows_of(direction way, const job *j, real *terms, int group,
                                             int pixel, int count, int64_t channels) {
    const nt_conv_axis *depth = &j->conv.shape.axes[0], *height = depth + 1, *width = depth + 2;
    const int64_t row_pitch = width->x * channels * j->blocks.groups;
    real *x = (real *)j->conv.x + group * channels;
    for (const int end = pixel + count; pixel < end; pixel++) {
        const int row = pixel / width->y, layer = row / height->y, image = layer / depth->y;
        const int first_column = pixel % width->y * width->stride - width->padding;
        for (int d = 0; d < depth->taps; d++) {
            const int at_layer =
                layer % depth->y * depth->stride - depth->padding + d * depth->dilation;
            for (int h = 0; h < height->taps; h++, terms += width->taps * channels) {
                const int at_row =
                    row % height->y * height->stride - height->padding + h * height->dilation;
                const bool inside =
                    at_layer >= 0 && at_layer < depth->x && at_row >= 0 && at_row < height->x;
                const int64_t rows_before =
                    ((int64_t)image * depth->x + at_layer) * height->x + at_row;
                move_row(way, j, terms, inside ? x + rows_before * row_pitch : NULL, first_column,
                         channels);
            }
        }
    }
}

/* Copies the windows of `count` pixels to `terms`, or adds them to x. The few channels of a group
 * move as one short vector if their number is a constant. */
static NT_ALWAYS_INLINE void move_windows(direction way, const job *j, real *terms, int group,
                                          int pixel, int count) {
    switch (j->blocks.channels) {
    case 4: move_windows_of(way, j, terms, group, pixel, count, 4); break;
    case 8: move_windows_of(way, j, terms, group, pixel, count, 8); break;
    default: move_windows_of(way, j, terms, group, pixel, count, j->blocks.channels);
    }
}

static void gather_windows(const job *j, real *terms, int group, int pixel, int count) {
    move_windows(GATHER, j, terms, group, pixel, count);
}

static void start_pixels(real *out, int64_t pixels, int64_t pitch, const real *bias,
                         int64_t channels) {
    for (int64_t p = 0; p < pixels; p++, out += pitch) {
        if (bias) memcpy(out, bias, (size_t)channels * sizeof *out);
        else memset(out, 0, (size_t)channels * sizeof *out);
    }
}

static void add_products(real *sums, const real *a, const real *b, int64_t count) {
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) sums[i] += a[i] * b[i];
}

static int64_t y_pitch(const job *j) { return (int64_t)j->blocks.groups * j->blocks.filters; }

static real *y_at(const job *j, int group, int64_t pixel) {
    return (real *)j->conv.y + pixel * y_pitch(j) + (int64_t)group * j->blocks.filters;
}

static real *weights_of(const job *j, int group) {
    return (real *)j->conv.w + (int64_t)group * j->blocks.filters * j->blocks.terms;
}

static const real *bias_of(const job *j, int64_t channel) {
    return j->conv.bias ? (const real *)j->conv.bias + channel : NULL;
}

/* A window's depthwise product, `span` terms at a time. `y` has that many values. */
static NT_ALWAYS_INLINE void multiply_window(const job *j, real *terms, real *weights, real *y,
                                             int64_t span) {
    const nt_conv_pass pass = j->conv.shape.pass;
    for (int64_t at = 0; at < j->blocks.terms; at += span) {
        const int64_t count = nt_min64(span, j->blocks.terms - at);
        if (pass == NT_CONV_FORWARD) add_products(y, terms + at, weights + at, count);
        else if (pass == NT_CONV_TRANSPOSED) add_products(terms + at, y, weights + at, count);
        else add_products(weights + at, terms + at, y, count);
    }
}

/* Makes each pass's depthwise product, over `count` pixels. `weights` is [taps, groups]. The few
 * channels of an image would not fill a vector, so there y's pixel is repeated for several taps. */
static void multiply_depthwise(const job *j, real *terms, real *weights, real *y, int count) {
    enum { REPEATS = 8, FEW_GROUPS = 7 };
    const int64_t groups = j->blocks.channels;
    const bool is_forward = j->conv.shape.pass == NT_CONV_FORWARD;
    if (j->conv.shape.pass == NT_CONV_TRANSPOSED)
        memset(terms, 0, (size_t)(count * j->blocks.terms) * sizeof *terms);
    for (int p = 0; p < count; p++, y += groups, terms += j->blocks.terms) {
        if (groups > FEW_GROUPS || j->conv.taps < 3 * REPEATS) {
            multiply_window(j, terms, weights, y, groups);
            continue;
        }
        real repeated[REPEATS * FEW_GROUPS] = {0};
        for (int64_t r = 0; r < REPEATS && !is_forward; r++)
            for (int64_t g = 0; g < groups; g++) repeated[r * groups + g] = y[g];
        multiply_window(j, terms, weights, repeated, REPEATS * groups);
        for (int64_t r = 0; r < REPEATS && is_forward; r++)
            for (int64_t g = 0; g < groups; g++) y[g] += repeated[r * groups + g];
    }
}

/* Whether each window is one pixel, and the next window the next pixel. */
static bool is_pointwise(const job *j) {
    bool is = j->conv.taps == 1 && !j->blocks.depthwise;
    for (const nt_conv_axis *axis = j->conv.shape.axes; axis < j->conv.shape.axes + 3; axis++)
        is &= axis->stride == 1 && axis->padding == 0 && axis->x == axis->y;
    return is;
}

/* An item is a block of pixels of a group. */
static void forward_items(const void *context, nt_share share) {
    const job *j = context;
    const nt_conv_blocks *blocks = &j->blocks;
    for (int64_t item = share.begin; item < share.end; item++) {
        const int group = (int)(item % blocks->groups),
                  pixel = (int)(item / blocks->groups * blocks->pixels);
        const int count = (int)nt_min64(blocks->pixels, j->conv.y_pixels - pixel);
        const bool started = j->conv.bias || blocks->depthwise;
        real *y = y_at(j, group, pixel);
        if (started)
            start_pixels(y, count, y_pitch(j), bias_of(j, (int64_t)group * blocks->filters),
                         blocks->filters);
        nt_tile windows = {share.scratch, blocks->terms, 1};
        if (is_pointwise(j)) {
            windows.down *= blocks->groups;
            windows.data = (real *)j->conv.x + pixel * windows.down + group * blocks->terms;
        } else {
            gather_windows(j, share.scratch, group, pixel, count);
        }
        if (blocks->depthwise) multiply_depthwise(j, share.scratch, j->workspace, y, count);
        else
            nt_cpu_gemm(&(nt_gemm){NT_REAL,
                                   count,
                                   blocks->filters,
                                   blocks->terms,
                                   windows,
                                   {weights_of(j, group), 1, blocks->terms},
                                   y,
                                   y_pitch(j),
                                   started});
    }
}

/* An item is whole images of a group, since the windows within an image overlap. */
static void transposed_items(const void *context, nt_share share) {
    const job *j = context;
    const nt_conv_blocks *blocks = &j->blocks;
    const int batch = j->conv.shape.batch, x_area = j->conv.x_pixels / batch,
              y_area = j->conv.y_pixels / batch;
    const int64_t pitch = (int64_t)blocks->groups * blocks->channels;
    for (int64_t item = share.begin; item < share.end; item++) {
        const int group = (int)(item % blocks->groups),
                  image = (int)(item / blocks->groups * blocks->images);
        const int images = (int)nt_min64(blocks->images, batch - image),
                  end = (image + images) * y_area;
        const int64_t channel = (int64_t)group * blocks->channels;
        start_pixels((real *)j->conv.x + (int64_t)image * x_area * pitch + channel,
                     (int64_t)images * x_area, pitch, bias_of(j, channel), blocks->channels);
        for (int pixel = image * y_area; pixel < end; pixel += blocks->pixels) {
            const int count = (int)nt_min64(blocks->pixels, end - pixel);
            real *y = y_at(j, group, pixel);
            if (blocks->depthwise) multiply_depthwise(j, share.scratch, j->workspace, y, count);
            else
                nt_cpu_gemm(&(nt_gemm){NT_REAL,
                                       count,
                                       blocks->terms,
                                       blocks->filters,
                                       {y, y_pitch(j), 1},
                                       {weights_of(j, group), blocks->terms, 1},
                                       share.scratch,
                                       blocks->terms,
                                       false});
            move_windows(SCATTER, j, share.scratch, group, pixel, count);
        }
    }
}

/* An item is a split of the pixels of a group. It sums into its own part of the workspace. */
static void weight_items(const void *context, nt_share share) {
    const job *j = context;
    const nt_conv_blocks *blocks = &j->blocks;
    const int64_t group_weights = blocks->weights / blocks->groups;
    for (int64_t item = share.begin; item < share.end; item++) {
        const int group = (int)(item % blocks->groups);
        const int64_t split = item / blocks->groups, pixels = j->conv.y_pixels;
        const int end = (int)(pixels * (split + 1) / blocks->splits);
        real *sums = j->workspace + item * group_weights;
        memset(sums, 0, (size_t)group_weights * sizeof *sums);
        for (int pixel = (int)(pixels * split / blocks->splits); pixel < end;
             pixel += blocks->pixels) {
            const int count = (int)nt_min64(blocks->pixels, end - pixel);
            real *y = y_at(j, group, pixel);
            gather_windows(j, share.scratch, group, pixel, count);
            if (blocks->depthwise) multiply_depthwise(j, share.scratch, sums, y, count);
            else
                nt_cpu_gemm(&(nt_gemm){NT_REAL,
                                       blocks->filters,
                                       blocks->terms,
                                       count,
                                       {y, 1, y_pitch(j)},
                                       {share.scratch, blocks->terms, 1},
                                       sums,
                                       blocks->terms,
                                       true});
        }
    }
}

/* Leaves the total in the first split, and in w unless that needs transposing. */
static void sum_splits(const void *context, nt_share share) {
    const job *j = context;
    real *total = j->workspace + share.begin;
    const int64_t count = share.end - share.begin;
    for (int split = 1; split < j->blocks.splits; split++)
        move_run(SCATTER, total + split * j->blocks.weights, total, count);
    if (!j->blocks.depthwise)
        memcpy((real *)j->conv.w + share.begin, total, (size_t)count * sizeof *total);
}

/* `parts` are the items of one group. */
static void run_items(const job *j, int64_t parts, nt_share_function *body) {
    const nt_conv_blocks *blocks = &j->blocks;
    const int64_t pixel_cost = blocks->terms * (1 + (blocks->depthwise ? 1 : blocks->filters / 16));
    nt_parallel_for((nt_work){parts * blocks->groups,
                              nt_ceil_div(j->conv.y_pixels, parts) * pixel_cost,
                              (size_t)(blocks->pixels * blocks->terms) * sizeof(real)},
                    body, j);
}

void NT_VARIANT(nt_cpu_convolve)(const nt_conv *conv, void *workspace) {
    const job j = {*conv, nt_conv_blocks_of(conv), workspace};
    const nt_tile by_group = {conv->w, conv->taps, 1}, by_tap = {workspace, 1, conv->shape.groups};
    if (conv->shape.pass == NT_CONV_WEIGHT) {
        run_items(&j, j.blocks.splits, weight_items);
        nt_parallel_for((nt_work){j.blocks.weights, j.blocks.splits, 0}, sum_splits, &j);
        if (j.blocks.depthwise)
            NT_VARIANT(nt_cpu_copy)(by_group, by_tap, conv->shape.groups, conv->taps);
        return;
    }
    if (j.blocks.depthwise)
        NT_VARIANT(nt_cpu_copy)(by_tap, by_group, conv->shape.groups, conv->taps);
    if (conv->shape.pass == NT_CONV_FORWARD && j.blocks.depthwise && conv->shape.groups >= NT_LANES)
        NT_VARIANT(nt_cpu_depthwise)(conv, workspace);
    else if (conv->shape.pass == NT_CONV_FORWARD)
        run_items(&j, nt_ceil_div(conv->y_pixels, j.blocks.pixels), forward_items);
    else run_items(&j, nt_ceil_div(conv->shape.batch, j.blocks.images), transposed_items);
}
