/* Interpolation. */
#include <math.h>

#include "ops/spatial.h"

static const char INTERPOLATE[] = "interpolate";

static bool size_axis(nt_axis *axis, const nt_interpolate_options *options, int rank, int a) {
    if (options->size.count)
        return nt_read_setting((nt_axis_setting){INTERPOLATE, "size", options->size, 1, 0}, rank, a,
                               &axis->outputs);
    const double factor = options->scale_factors[a], outputs = floor(axis->inputs * factor);
    if (!(outputs >= 1 && outputs <= NT_MAX_AXIS_LENGTH))
        return nt_fail(NT_ERROR_RUNTIME,
                       "interpolate: a scale factor of %g takes a size of %d to %g; the result "
                       "must be from 1 to %d",
                       factor, axis->inputs, outputs, NT_MAX_AXIS_LENGTH);
    axis->outputs = (int32_t)outputs;
    return true;
}

static double scale_of(const nt_axis *axis, const nt_interpolate_options *options, int a) {
    if (options->align_corners)
        return axis->outputs > 1 ? (double)(axis->inputs - 1) / (axis->outputs - 1) : 0;
    /* In these modes PyTorch leaves an axis alone if the factor is too small to change its size. */
    const bool skips = options->mode == NT_INTERPOLATE_NEAREST ||
                       (options->mode == NT_INTERPOLATE_LINEAR && !options->antialias);
    const bool by_sizes = options->size.count || options->recompute_scale_factor ||
                          (skips && axis->inputs == axis->outputs);
    return by_sizes ? (double)axis->inputs / axis->outputs : 1 / options->scale_factors[a];
}

static bool is_smooth(nt_interpolate_mode mode) {
    return mode == NT_INTERPOLATE_LINEAR || mode == NT_INTERPOLATE_CUBIC ||
           mode == NT_INTERPOLATE_LANCZOS;
}

static bool options_agree(const nt_interpolate_options *options) {
    if (!options || (unsigned)options->mode > NT_INTERPOLATE_LANCZOS)
        return nt_fail(NT_ERROR_VALUE, "interpolate: pass options, with a known mode");
    if (options->mode == NT_INTERPOLATE_LANCZOS && (options->align_corners || !options->antialias))
        return nt_fail(NT_ERROR_VALUE,
                       "interpolate: lanczos needs antialias, and no align_corners");
    if (is_smooth(options->mode) || !(options->align_corners || options->antialias)) return true;
    return nt_fail(
        NT_ERROR_VALUE,
        "interpolate: align_corners and antialias go only with the linear and cubic modes");
}

const nt_op nt_op_resize_bytes = {.name = "resize_bytes",
                                  .inputs = "x",
                                  .outputs = "y",
                                  NT_ATTRS(nt_resize_bytes_attrs, axis),
                                  .kernels = {[NT_DEVICE_CPU] = &nt_cpu_resize_bytes}};

/* Across and then down, with a rounding after each, which gives PyTorch's bytes on the CPU. */
static nt_tensor *resize_bytes(nt_tensor *x, const nt_spatial_attrs *attrs) {
    const bool channels_last = nt_format_of_axes(attrs) == NT_CHANNELS_LAST;
    const nt_axis *down = &attrs->axes[1], *across = &attrs->axes[2];
    const int64_t batch = nt_size(x, 0), channels = nt_size(x, 1);
    const int64_t outers[] = {attrs->outer * down->inputs, attrs->outer};
    const int64_t inners[] = {attrs->inner, attrs->inner * across->outputs};
    nt_tensor *y = nt_contiguous(channels_last ? nt_permute(x, NT_INTS(0, 2, 3, 1)) : x);
    for (int step = 0; step < 2; step++) {
        const nt_resize_bytes_attrs along = {step ? *down : *across};
        nt_layout result;
        if (!nt_layout_init(&result, INTERPOLATE, NT_UINT8,
                            NT_SHAPE(outers[step], along.axis.outputs, inners[step])))
            return NULL;
        y = nt_view(y, NT_SHAPE(outers[step], along.axis.inputs, inners[step]));
        y = nt_apply_as(&nt_op_resize_bytes, &along, NT_LIST(y), &result);
    }
    if (!channels_last)
        return nt_view(y, NT_SHAPE(batch, channels, down->outputs, across->outputs));
    y = nt_view(y, NT_SHAPE(batch, down->outputs, across->outputs, channels));
    return nt_permute(y, NT_INTS(0, 3, 1, 2));
}

nt_tensor *nt_interpolate(nt_tensor *x, const nt_interpolate_options *options) {
    static const nt_filter filters[] = {[NT_INTERPOLATE_NEAREST] = NT_FILTER_NEAREST,
                                        [NT_INTERPOLATE_NEAREST_EXACT] = NT_FILTER_NEAREST_EXACT,
                                        [NT_INTERPOLATE_LINEAR] = NT_FILTER_LINEAR,
                                        [NT_INTERPOLATE_CUBIC] = NT_FILTER_CUBIC,
                                        [NT_INTERPOLATE_AREA] = NT_FILTER_MEAN,
                                        [NT_INTERPOLATE_LANCZOS] = NT_FILTER_LANCZOS};
    if (!nt_inputs_ok(INTERPOLATE, x) || !options_agree(options) ||
        !nt_takes_floats(INTERPOLATE, x, true))
        return NULL;
    const int rank = nt_ndim(x) - 2;
    if (rank < 1 || rank > NT_MAX_AXES)
        return nt_fail(
            NT_ERROR_SHAPE,
            "interpolate: got input %s; pass [batch, channels] and 1 to 3 more dimensions",
            nt_shape_text(x).str);
    nt_spatial_attrs attrs;
    if (!nt_describe_axes(&attrs, INTERPOLATE, x, rank)) return NULL;
    for (int a = 0; a < rank; a++) {
        nt_axis *axis = nt_real_axis(&attrs, a);
        if (!size_axis(axis, options, rank, a)) return NULL;
        axis->filter = filters[options->mode];
        axis->align_corners = options->align_corners;
        axis->antialias = options->antialias;
        axis->scale = scale_of(axis, options, a);
    }
    const nt_scope scope = nt_scope_begin();
    const bool pixels = nt_dtype_of(x) == NT_UINT8;
    if (pixels && rank == 2 && is_smooth(options->mode) && nt_device_of(x).type == NT_DEVICE_CPU)
        return nt_scope_end_keeping(scope, resize_bytes(x, &attrs));
    nt_tensor *y = nt_resample(INTERPOLATE, pixels ? nt_cast(x, NT_FLOAT32) : x, &attrs,
                               options->mode != NT_INTERPOLATE_AREA);
    /* A cubic overshoots. */
    if (pixels) y = nt_cast(nt_evaluate("clamp(round(y), 0, 255)", "y", NT_LIST(y)), NT_UINT8);
    return nt_scope_end_keeping(scope, y);
}
