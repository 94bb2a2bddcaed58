/* The arithmetic of the ops on boxes. This file is C and CUDA, and its includer defines `real`.
 * A function that takes `channel` and `lanes` serves that many channels from that one on. */
#ifndef NT_DISPATCH_BOTH_BOXES_H
#define NT_DISPATCH_BOTH_BOXES_H

#include "dispatch/both/regions.h"

#define NT_FARTHEST_PIXEL (1 << 29)

/* NaN becomes `low`. */
NT_BOTH real nt_held_within(real x, real low, real high) {
    return x > low ? (x < high ? x : high) : low;
}

NT_BOTH bool nt_boxes_overlap(const real *a, const real *b, double threshold) {
    real shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        const real low = a[axis] > b[axis] ? a[axis] : b[axis];
        const real high = a[axis + 2] < b[axis + 2] ? a[axis + 2] : b[axis + 2];
        shared *= high > low ? high - low : 0;
    }
    const real areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return (double)(shared / (areas - shared)) > threshold;
}

/* A box along one axis. */
typedef struct {
    real start, bin_length;
    int samples, pixels; /* in a bin; in the image */
} nt_box_side;

NT_BOTH nt_box_side nt_side_of(const nt_regions_arguments *a, int64_t box, int axis) {
    const nt_regions *regions = &a->regions;
    const real *ends = (const real *)a->boxes + 4 * box + axis, scale = (real)regions->scale;
    const real shift = regions->aligned ? (real)0.5 : 0;
    nt_box_side side;
    side.start = ends[0] * scale - shift;
    const real length = ends[2] * scale - shift - side.start;
    side.bin_length = (regions->aligned || length > 1 ? length : 1) / (real)regions->bins[axis];
    side.samples = regions->sampling_ratio;
    if (!side.samples)
        side.samples = (int)ceil((double)nt_held_within(side.bin_length, 0, NT_FARTHEST_PIXEL));
    side.pixels = regions->pixels[axis];
    return side;
}

/* The samples of a bin that may lie from `low` to `high`, so that a huge box takes no longer than
 * one that just covers the image. */
typedef struct {
    int begin, end;
} nt_sample_range;

NT_BOTH nt_sample_range nt_samples_between(const nt_box_side *side, int bin, int low, int high) {
    nt_sample_range range = {0, side->samples};
    if (side->samples > 4 && side->bin_length > 0) {
        const real start = side->start + (real)bin * side->bin_length, most = (real)side->samples;
        const real density = most / side->bin_length;
        range.begin = (int)nt_held_within(((real)low - start) * density - 1, 0, most);
        range.end = (int)nt_held_within(((real)high - start) * density + 2, 0, most);
    }
    return range;
}

/* The two pixels that a sample lies between. More than a pixel outside the image it is absent. */
typedef struct {
    bool present;
    int pixels[2];
    real weights[2];
} nt_bilinear_tap;

NT_BOTH nt_bilinear_tap nt_tap_of(const nt_box_side *side, int bin, int sample) {
    const real at = side->start + (real)bin * side->bin_length +
                    ((real)sample + (real)0.5) * side->bin_length / (real)side->samples;
    const real inside = nt_held_within(at, 0, (real)(side->pixels - 1));
    nt_bilinear_tap tap;
    tap.present = at >= -1 && at <= (real)side->pixels;
    tap.pixels[0] = (int)inside < side->pixels ? (int)inside : side->pixels - 1;
    tap.pixels[1] = tap.pixels[0] + (tap.pixels[0] + 1 < side->pixels);
    tap.weights[1] = (inside - (real)tap.pixels[0]) / (real)side->samples;
    tap.weights[0] = 1 / (real)side->samples - tap.weights[1];
    return tap;
}

NT_BOTH bool nt_has_owner(const nt_regions_arguments *a, int64_t box) {
    return a->owners[box] >= 0 && a->owners[box] < a->regions.images;
}

NT_BOTH void nt_add_lanes(real *__restrict to, const real *from, real weight, int64_t lanes) {
    for (int64_t lane = 0; lane < lanes; lane++) to[lane] += weight * from[lane];
}

/* `item` counts the bins of all boxes. `sums` starts as zeros. */
NT_BOTH void nt_align_bin(const nt_regions_arguments *a, int64_t item, int64_t channel,
                          int64_t lanes, real *sums) {
    const int columns = a->regions.bins[0], rows = a->regions.bins[1];
    const int column = (int)(item % columns), row = (int)(item / columns % rows);
    const int64_t box = item / columns / rows;
    if (!nt_has_owner(a, box)) return;
    const nt_box_side across = nt_side_of(a, box, 0), down = nt_side_of(a, box, 1);
    const nt_sample_range xs = nt_samples_between(&across, column, -1, across.pixels);
    const nt_sample_range ys = nt_samples_between(&down, row, -1, down.pixels);
    const real *source = (const real *)a->source + channel;
    for (int j = ys.begin; j < ys.end; j++) {
        const nt_bilinear_tap y = nt_tap_of(&down, row, j);
        for (int i = xs.begin; y.present && i < xs.end; i++) {
            const nt_bilinear_tap x = nt_tap_of(&across, column, i);
            if (!x.present) continue;
            for (int corner = 0; corner < 4; corner++) {
                const int64_t line = a->owners[box] * down.pixels + y.pixels[corner / 2];
                const int64_t pixel = line * across.pixels + x.pixels[corner % 2];
                nt_add_lanes(sums, source + pixel * a->channels,
                             y.weights[corner / 2] * x.weights[corner % 2], lanes);
            }
        }
    }
}

/* The weight of a row of pixels in a row of bins. */
NT_BOTH real nt_weight_of_row(const nt_box_side *down, int bin, int row) {
    const nt_sample_range ys = nt_samples_between(down, bin, row - 1, row + 1);
    real weight = 0;
    for (int j = ys.begin; j < ys.end; j++) {
        const nt_bilinear_tap y = nt_tap_of(down, bin, j);
        for (int end = 0; end < 2; end++)
            if (y.present && y.pixels[end] == row) weight += y.weights[end];
    }
    return weight;
}

/* Adds to one row of dx, among those of all images, what each box gives it. Nothing else writes
 * that row, so the order of the sum is fixed. */
NT_BOTH void nt_align_row_backward(const nt_regions_arguments *a, int64_t line, int64_t channel,
                                   int64_t lanes) {
    const nt_regions *regions = &a->regions;
    const int columns = regions->bins[0], rows = regions->bins[1];
    const int row = (int)(line % regions->pixels[1]);
    const int64_t image = line / regions->pixels[1];
    real *dx = (real *)a->destination + line * regions->pixels[0] * a->channels + channel;
    for (int64_t box = 0; box < a->count; box++) {
        if (a->owners[box] != image) continue;
        const nt_box_side down = nt_side_of(a, box, 1);
        const real above = (real)row - down.start, below = down.bin_length * (real)rows - above;
        if (down.bin_length > 0 && (above < -2 || below < -2)) continue;
        const nt_box_side across = nt_side_of(a, box, 0);
        for (int bin = 0; bin < rows; bin++) {
            const real weight = nt_weight_of_row(&down, bin, row);
            for (int column = 0; weight != 0 && column < columns; column++) {
                const int64_t item = (box * rows + bin) * columns + column;
                const real *dy = (const real *)a->source + item * a->channels + channel;
                const nt_sample_range xs = nt_samples_between(&across, column, -1, across.pixels);
                for (int i = xs.begin; i < xs.end; i++) {
                    const nt_bilinear_tap x = nt_tap_of(&across, column, i);
                    for (int end = 0; end < 2; end++)
                        if (x.present)
                            nt_add_lanes(dx + x.pixels[end] * a->channels, dy,
                                         weight * x.weights[end], lanes);
                }
            }
        }
    }
}

/* The whole pixels of a bin, when a box's ends are rounded and both belong to it. */
NT_BOTH nt_sample_range nt_pixels_of_bin(const nt_regions_arguments *a, int64_t box, int axis,
                                         int bin) {
    int ends[2];
    for (int end = 0; end < 2; end++) {
        const real at = ((const real *)a->boxes)[4 * box + 2 * end + axis] * (real)a->regions.scale;
        ends[end] = (int)round((double)nt_held_within(at, -NT_FARTHEST_PIXEL, NT_FARTHEST_PIXEL));
    }
    const int length = ends[1] > ends[0] ? ends[1] - ends[0] + 1 : 1;
    const real bin_length = (real)length / (real)a->regions.bins[axis];
    const int begin = ends[0] + (int)floor((double)((real)bin * bin_length));
    const int end = ends[0] + (int)ceil((double)((real)(bin + 1) * bin_length));
    const nt_sample_range range = {begin > 0 ? begin : 0,
                                   end < a->regions.pixels[axis] ? end : a->regions.pixels[axis]};
    return range;
}

/* The first greatest pixel of a bin, or a NaN. */
NT_BOTH int64_t nt_argmax_of_bin(const nt_regions_arguments *a, int64_t item, int64_t channel) {
    const int columns = a->regions.bins[0], rows = a->regions.bins[1];
    const int64_t box = item / columns / rows;
    if (!nt_has_owner(a, box)) return -1;
    const nt_sample_range xs = nt_pixels_of_bin(a, box, 0, (int)(item % columns));
    const nt_sample_range ys = nt_pixels_of_bin(a, box, 1, (int)(item / columns % rows));
    int64_t winner = -1;
    real greatest = 0;
    for (int y = ys.begin; y < ys.end; y++)
        for (int x = xs.begin; x < xs.end; x++) {
            const int64_t line = a->owners[box] * a->regions.pixels[1] + y;
            const int64_t pixel = line * a->regions.pixels[0] + x;
            const real value = ((const real *)a->source)[pixel * a->channels + channel];
            if (winner < 0 || value > greatest || value != value) winner = pixel, greatest = value;
        }
    return winner;
}

#endif
