/* Which pixels a point of a grid reads, and their weights. This file is C and CUDA. The file that
 * includes it defines the type `real`. */
#ifndef NT_DISPATCH_BOTH_GRID_H
#define NT_DISPATCH_BOTH_GRID_H

#include "dispatch/both/grid_job.h"

/* The weight of a tap is a polynomial in the distance t from the pixel below. This is its
 * derivative of that order. The cubic is Keys's filter with the parameter -0.75. */
NT_BOTH real nt_tap_weight(int taps, int tap, real t, int order) {
    const float cubic[4][4] = {{0, -0.75F, 1.5F, -0.75F},
                               {1, 0, -2.25F, 1.25F},
                               {0, 0.75F, 1.5F, -1.25F},
                               {0, 0, -0.75F, 0.75F}};
    if (taps == 1) return order == 0;
    if (taps == 2) return order == 0 ? (tap ? t : 1 - t) : order > 1 ? 0 : tap ? 1 : -1;
    real sum = 0;
    for (int power = 3; power >= order; power--) {
        real term = (real)cubic[tap][power];
        for (int k = 0; k < order; k++) term *= (real)(power - k);
        sum = sum * t + term;
    }
    return sum;
}

/* Brings a place into an axis of `side` pixels as the padding says, and updates its slope. NaN
 * stays. */
NT_BOTH real nt_place_inside(const nt_grid_attrs *attrs, real place, int side, real *slope) {
    const real first = attrs->align_corners ? 0 : (real)-0.5, last = (real)(side - 1),
               span = attrs->align_corners ? last : (real)side;
    if (attrs->padding == NT_OUTSIDE_ZEROS) return place;
    if (attrs->padding == NT_OUTSIDE_REFLECTION && span > 0) {
        const real folded = fmod(fabs(place - first), 2 * span);
        if ((place < first) != (folded >= span)) *slope = -*slope;
        place = first + (folded < span ? folded : 2 * span - folded);
    }
    if (place <= 0 || place >= last) *slope = 0;
    return place <= 0 ? 0 : place >= last ? last : place;
}

/* The pixels along one axis, or -1 for those outside, and the derivative of their weights. A NaN
 * reads the first pixel with a weight of NaN. */
NT_BOTH void nt_axis_taps(const nt_grid_attrs *attrs, int taps, real coordinate, int side,
                          int order, int32_t *pixels, real *weights) {
    real slope = (real)(attrs->align_corners ? side - 1 : side) / 2, factor = 1;
    real place =
        attrs->align_corners ? (coordinate + 1) * slope : ((coordinate + 1) * (real)side - 1) / 2;
    if (taps < 4) place = nt_place_inside(attrs, place, side, &slope);
    const real below = taps == 1 ? rint(place) : floor(place);
    for (int k = 0; k < order; k++) factor *= slope;
    for (int tap = 0; tap < taps; tap++) {
        real at = below + (real)(taps == 4 ? tap - 1 : tap);
        if (taps == 4) at = nt_place_inside(attrs, at, side, &slope);
        pixels[tap] = at >= 0 && at < (real)side ? (int32_t)at : at != at && taps > 1 ? 0 : -1;
        weights[tap] = factor * nt_tap_weight(taps, tap, place - below, order);
    }
}

/* The taps^rank offsets in a plane, or -1, that `point` reads, and their weights. Those are
 * derived as the attributes say, and once more along `axis` unless that is -1. */
NT_BOTH void nt_grid_corners(const nt_grid_job *job, int rank, int taps, int64_t point, int axis,
                             int32_t *offsets, real *weights) {
    offsets[0] = 0, weights[0] = 1;
    NT_GRID_UNROLLED
    for (int a = 0, count = 1, stride = 1; a < rank; count *= taps, stride *= job->sides[a], a++) {
        int32_t pixels[4];
        real shares[4];
        nt_axis_taps(&job->attrs, taps, ((const real *)job->grid)[point * rank + a], job->sides[a],
                     job->attrs.orders[a] + (a == axis), pixels, shares);
        NT_GRID_UNROLLED
        for (int i = count * taps - 1; i >= 0; i--) {
            const int32_t pixel = pixels[i / count], earlier = offsets[i % count];
            offsets[i] = pixel < 0 || earlier < 0 ? -1 : earlier + pixel * stride;
            weights[i] = offsets[i] < 0 ? 0 : weights[i % count] * shares[i / count];
        }
    }
}

/* Writes a point's gradient. `sums` has for each corner the sum over the channels of dy x. */
NT_BOTH void nt_write_grid_gradient(const nt_grid_job *job, int rank, int taps, int64_t point,
                                    const real *sums, int32_t *offsets, real *weights) {
    NT_GRID_UNROLLED
    for (int axis = 0; axis < rank; axis++) {
        real total = 0;
        nt_grid_corners(job, rank, taps, point, axis, offsets, weights);
        NT_GRID_UNROLLED
        for (int i = 0; i < NT_GRID_CORNERS(rank, taps); i++)
            if (taps > 1) total += weights[i] * sums[i];
        ((real *)job->dgrid)[point * rank + axis] = total;
    }
}

#endif
