/* The forward pass of a depthwise convolution. It reads x where it lies, and keeps the sums of a
 * few vectors of channels in registers over all the taps. */
#include "cpu/conv.h"
#include "cpu/parallel.h"
#include "cpu/vector/real.h"

#define MOST_VECTORS 4

typedef struct {
    const nt_conv *conv;
    const real *weights; /* [taps, groups] */
} job;

/* Along one axis, the taps that lie within x. Tap 0 would be at `origin`. */
typedef struct {
    int begin, end, origin;
} reach;

static reach reach_of(const nt_conv_axis *axis, int position) {
    reach r = {0, axis->taps, position * axis->stride - axis->padding};
    while (r.begin < r.end && r.origin + r.begin * axis->dilation < 0) r.begin++;
    while (r.begin < r.end && r.origin + (r.end - 1) * axis->dilation >= axis->x) r.end--;
    return r;
}

/* `x` is the image, and `y` the pixel. */
static NT_ALWAYS_INLINE void sum_window(const job *j, const reach window[3], const real *x, real *y,
                                        int64_t channel, int vectors) {
    const nt_conv_axis *depth = j->conv->shape.axes, *height = depth + 1, *width = depth + 2;
    const int64_t groups = j->conv->shape.groups;
    const real *bias = j->conv->bias;
    real_vector sums[MOST_VECTORS] = {0};
    for (int v = 0; v < vectors && bias; v++)
        sums[v] = nt_load_vector(bias + channel + v * NT_LANES);
    for (int64_t d = window[0].begin; d < window[0].end; d++) {
        for (int64_t h = window[1].begin; h < window[1].end; h++) {
            const int64_t row = (window[0].origin + d * depth->dilation) * height->x +
                                window[1].origin + h * height->dilation;
            for (int64_t t = window[2].begin; t < window[2].end; t++) {
                const int64_t pixel = row * width->x + window[2].origin + t * width->dilation;
                const int64_t tap = (d * height->taps + h) * width->taps + t;
                const real *values = x + pixel * groups + channel;
                const real *weights = j->weights + tap * groups + channel;
                NT_UNROLLED
                for (int v = 0; v < vectors; v++)
                    sums[v] += nt_load_vector(values + v * NT_LANES) *
                               nt_load_vector(weights + v * NT_LANES);
            }
        }
    }
    for (int v = 0; v < vectors; v++) nt_store_vector(y + channel + v * NT_LANES, sums[v]);
}

/* An item is a pixel of y. The last vector of its channels may overlap the one before it. */
static void sum_pixels(const void *context, nt_share share) {
    const job *j = context;
    const nt_conv_axis *depth = j->conv->shape.axes, *height = depth + 1, *width = depth + 2;
    const int64_t groups = j->conv->shape.groups;
    const int64_t image_values = (int64_t)depth->x * height->x * width->x * groups;
    for (int64_t pixel = share.begin; pixel < share.end;) {
        const int row = (int)(pixel / width->y), layer = row / height->y;
        const real *x = (const real *)j->conv->x + layer / depth->y * image_values;
        reach window[3] = {reach_of(depth, layer % depth->y), reach_of(height, row % height->y)};
        for (int column = (int)(pixel % width->y); column < width->y && pixel < share.end;
             column++, pixel++) {
            real *y = (real *)j->conv->y + pixel * groups;
            window[2] = reach_of(width, column);
            int64_t c = 0;
            for (; c + MOST_VECTORS * NT_LANES <= groups; c += MOST_VECTORS * NT_LANES)
                sum_window(j, window, x, y, c, MOST_VECTORS);
            for (; c + 2 * NT_LANES <= groups; c += 2 * NT_LANES) sum_window(j, window, x, y, c, 2);
            for (; c < groups; c += NT_LANES)
                sum_window(j, window, x, y, nt_min64(c, groups - NT_LANES), 1);
        }
    }
}

void NT_VARIANT(nt_cpu_depthwise)(const nt_conv *conv, void *workspace) {
    const int64_t pixel_cost = nt_ceil_div((int64_t)conv->taps * conv->shape.groups, 2);
    nt_parallel_for((nt_work){conv->y_pixels, pixel_cost, 0}, sum_pixels, &(job){conv, workspace});
}
