/* Which inputs along one axis make each output, and with what weights, for pooling and
 * interpolation. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_WINDOWS_H
#define NT_DISPATCH_BOTH_WINDOWS_H

#include "dispatch/philox.h" /* NT_BOTH */

#define NT_MAX_AXES 3

typedef enum {
    NT_FILTER_MEAN,        /* of a window's inputs */
    NT_FILTER_PADDED_MEAN, /* the same, but its padding counts too */
    NT_FILTER_SCALED_SUM,  /* their sum times `scale` */
    NT_FILTER_NEAREST,
    NT_FILTER_NEAREST_EXACT,
    NT_FILTER_LINEAR,
    NT_FILTER_CUBIC,
    NT_FILTER_LANCZOS
} nt_filter;

/* Every output has at least one input. The members leave no padding between them. */
typedef struct {
    int32_t inputs, outputs;
    int32_t kernel; /* 0: adaptive, so that the windows share out the inputs */
    int32_t stride, padding, dilation;
    int32_t filter;                   /* nt_filter; max pooling ignores it and all that follows */
    int16_t align_corners, antialias; /* for the linear filter and those after it */
    double scale;                     /* when interpolating, the inputs for each output */
} nt_axis;

typedef struct {
    int32_t begin, end;
} nt_span;

NT_BOTH int32_t nt_clamp32(int32_t x, int32_t low, int32_t high) {
    return x < low ? low : x > high ? high : x;
}

/* The inputs of a window are begin, begin + dilation, ... short of end. */
NT_BOTH nt_span nt_window_of(const nt_axis *axis, int32_t output) {
    nt_span span;
    if (axis->kernel == 0) {
        const int64_t scaled = (int64_t)output * axis->inputs;
        span.begin = (int32_t)(scaled / axis->outputs);
        span.end = (int32_t)((scaled + axis->inputs - 1) / axis->outputs + 1);
        return span;
    }
    span.begin = output * axis->stride - axis->padding;
    span.end = nt_clamp32(span.begin + (axis->kernel - 1) * axis->dilation + 1, 0, axis->inputs);
    while (span.begin < 0) span.begin += axis->dilation;
    return span;
}

/* Where an output lies among the inputs, of which input i lies at i. */
NT_BOTH double nt_centre_of(const nt_axis *axis, int32_t output) {
    if (axis->align_corners && !axis->antialias) return axis->scale * output;
    return axis->scale * (output + 0.5) - 0.5;
}

/* Against aliasing, a filter is widened by the factor by which the axis shrinks. */
NT_BOTH double nt_filter_stretch(const nt_axis *axis) {
    return axis->antialias && axis->scale > 1 ? axis->scale : 1;
}

NT_BOTH double nt_filter_radius(const nt_axis *axis) {
    const int lobes = axis->filter == NT_FILTER_LANCZOS ? 3
                      : axis->filter == NT_FILTER_CUBIC ? 2
                                                        : 1;
    return lobes * nt_filter_stretch(axis);
}

/* The inputs under a smooth filter, as if the axis had no ends. */
NT_BOTH nt_span nt_support_of(const nt_axis *axis, int32_t output) {
    const double centre = nt_centre_of(axis, output), radius = nt_filter_radius(axis);
    const nt_span span = {(int32_t)floor(centre - radius) + 1, (int32_t)floor(centre + radius) + 1};
    return span;
}

/* The inputs that have a weight in an output. Neither end ever falls as the output rises. */
NT_BOTH nt_span nt_taps_of(const nt_axis *axis, int32_t output) {
    if (axis->filter < NT_FILTER_NEAREST) return nt_window_of(axis, output);
    nt_span span;
    if (axis->filter >= NT_FILTER_LINEAR) {
        span = nt_support_of(axis, output);
    } else {
        /* In float, as PyTorch does it, since the rounding decides which input is taken. */
        const float shift = axis->filter == NT_FILTER_NEAREST_EXACT ? 0.5F : 0.0F;
        span.begin = (int32_t)(((float)output + shift) * (float)axis->scale);
        span.end = span.begin + 1;
    }
    span.begin = nt_clamp32(span.begin, 0, axis->inputs - 1);
    span.end = nt_clamp32(span.end, 1, axis->inputs);
    return span;
}

/* A bound on the length of nt_taps_of. */
NT_BOTH int32_t nt_most_taps(const nt_axis *axis) {
    if (axis->filter >= NT_FILTER_LINEAR) return (int32_t)(2 * nt_filter_radius(axis)) + 2;
    if (axis->filter >= NT_FILTER_NEAREST) return 1;
    return nt_clamp32(axis->kernel ? axis->kernel : axis->inputs / axis->outputs + 2, 1,
                      axis->inputs);
}

/* The cubic is Keys's, with PyTorch's two choices of its parameter. */
NT_BOTH double nt_filter_at(const nt_axis *axis, double distance) {
    const double x = fabs(distance) / nt_filter_stretch(axis), a = axis->antialias ? -0.5 : -0.75;
    if (axis->filter == NT_FILTER_LINEAR) return x < 1 ? 1 - x : 0;
    if (axis->filter == NT_FILTER_LANCZOS) {
        const double angle = 3.14159265358979323846 * x;
        return x == 0 ? 1 : x < 3 ? 3 * sin(angle) * sin(angle / 3) / (angle * angle) : 0;
    }
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* Before it is divided by nt_weight_divisor. Without antialiasing, the inputs at the ends also
 * stand for those beyond. */
NT_BOTH double nt_raw_weight(const nt_axis *axis, int32_t output, int32_t input) {
    if (axis->filter < NT_FILTER_LINEAR)
        return axis->filter == NT_FILTER_SCALED_SUM ? axis->scale : 1;
    const double centre = nt_centre_of(axis, output);
    if (axis->antialias) return nt_filter_at(axis, input - centre);
    const nt_span support = nt_support_of(axis, output);
    double weight = 0;
    for (int32_t i = support.begin; i < support.end; i++)
        if (nt_clamp32(i, 0, axis->inputs - 1) == input) weight += nt_filter_at(axis, i - centre);
    return weight;
}

NT_BOTH double nt_weight_divisor(const nt_axis *axis, int32_t output, nt_span taps) {
    if (axis->filter == NT_FILTER_MEAN) return taps.end - taps.begin;
    if (axis->filter == NT_FILTER_PADDED_MEAN)
        return nt_clamp32(axis->inputs + 2 * axis->padding - output * axis->stride, 1,
                          axis->kernel);
    if (!axis->antialias) return 1;
    double sum = 0;
    for (int32_t i = taps.begin; i < taps.end; i++) sum += nt_raw_weight(axis, output, i);
    return sum != 0 ? sum : 1;
}

/* The first output whose taps end, or else begin, after `input`. */
NT_BOTH int32_t nt_first_output_past(const nt_axis *axis, int32_t input, bool by_end) {
    int32_t low = 0, high = axis->outputs;
    while (low < high) {
        const int32_t middle = low + (high - low) / 2;
        const nt_span taps = nt_taps_of(axis, middle);
        if ((by_end ? taps.end : taps.begin) > input) high = middle;
        else low = middle + 1;
    }
    return low;
}

/* One axis of a linear map, worked out once so that kernels need not know the filters. */
typedef struct {
    nt_span *taps;    /* of each output */
    nt_span *reaches; /* for the adjoint: of each input, the outputs that it has a weight in */
    void *weights;    /* [outputs, pitch], from the first tap on, and then zeros */
    int32_t pitch;
} nt_tap_table;

/* Fills the entries at `index`, which runs to the greater of the axis's two lengths. */
NT_BOTH void nt_fill_taps(const nt_axis *axis, const nt_tap_table *table, int32_t index,
                          bool doubles) {
    if (table->reaches && index < axis->inputs) {
        table->reaches[index].begin = nt_first_output_past(axis, index, true);
        table->reaches[index].end = nt_first_output_past(axis, index, false);
    }
    if (index >= axis->outputs) return;
    const nt_span taps = table->taps[index] = nt_taps_of(axis, index);
    const double divisor = nt_weight_divisor(axis, index, taps);
    for (int32_t tap = 0; tap < table->pitch; tap++) {
        const int32_t input = taps.begin + tap;
        const double weight = input < taps.end ? nt_raw_weight(axis, index, input) / divisor : 0;
        const int64_t at = (int64_t)index * table->pitch + tap;
        if (doubles) ((double *)table->weights)[at] = weight;
        else ((float *)table->weights)[at] = (float)weight;
    }
}

/* Where the weight between a destination and one of its sources is. An input that rounding put
 * just outside an output's taps gets the last weight of the row, which is then zero. */
NT_BOTH int64_t nt_weight_index(const nt_tap_table *table, bool adjoint, int32_t destination,
                                int32_t source) {
    const int32_t output = adjoint ? source : destination, input = adjoint ? destination : source;
    const int32_t tap = input - table->taps[output].begin;
    return (int64_t)output * table->pitch + (adjoint && tap < 0 ? table->pitch - 1 : tap);
}

#endif
