/* Max and average pooling, over fixed or adaptive windows. */
#include <math.h>

#include "ops/spatial.h"

#define NAMES(STEM) \
    { STEM, STEM "1d", STEM "2d", STEM "3d" }
static const char *const MAX_POOL[] = NAMES("max_pool");
static const char *const AVG_POOL[] = NAMES("avg_pool");
static const char *const ADAPTIVE_MAX_POOL[] = NAMES("adaptive_max_pool");
static const char *const ADAPTIVE_AVG_POOL[] = NAMES("adaptive_avg_pool");

static const char *name_for(const char *const *names, int rank) {
    return names[rank >= 1 && rank <= NT_MAX_AXES ? rank : 0];
}

/* ---- Windows ---- */

/* A dilation beyond the input's length can step from the padding on one side to the other. */
static bool windows_touch_inputs(const nt_axis *axis) {
    for (int32_t o = 0; axis->dilation > axis->inputs && o < axis->outputs; o++) {
        const nt_span window = nt_window_of(axis, o);
        if (window.begin >= window.end) return false;
    }
    return true;
}

static bool count_windows(const char *op, const nt_tensor *x, nt_axis *axis, bool ceil_mode) {
    if (2 * axis->padding > axis->kernel)
        return nt_fail(
            NT_ERROR_RUNTIME,
            "%s: got padding %d for a kernel of %d; pad should be at most half of the kernel size",
            op, axis->padding, axis->kernel);
    const int64_t reach = (int64_t)(axis->kernel - 1) * axis->dilation + 1;
    const int64_t room =
        axis->inputs + 2 * axis->padding - reach + (ceil_mode ? axis->stride - 1 : 0);
    if (room >= 0 && reach <= NT_MAX_AXIS_LENGTH) {
        axis->outputs = (int32_t)(room / axis->stride + 1);
        /* The window that ceil_mode adds must start before the padding. */
        axis->outputs -= (axis->outputs - 1) * axis->stride >= axis->inputs + axis->padding;
        return true;
    }
    return nt_fail(NT_ERROR_SHAPE,
                   "%s: input %s is too small for a kernel of %d with dilation %d and padding %d; "
                   "pass a larger input or a smaller kernel",
                   op, nt_shape_text(x).str, axis->kernel, axis->dilation, axis->padding);
}

static bool describe_windows(nt_spatial_attrs *attrs, const char *op, nt_tensor *x, int rank,
                             const nt_pool_options *options) {
    if (!nt_inputs_ok(op, x) || !nt_describe_axes(attrs, op, x, rank) ||
        !nt_has_channels(op, x, rank))
        return false;
    if (!options)
        return nt_fail(NT_ERROR_VALUE, "%s: got no options; give at least the kernel", op);
    for (int a = 0; a < rank; a++) {
        nt_axis *axis = nt_real_axis(attrs, a);
        if (!nt_read_setting((nt_axis_setting){op, "kernel_size", options->kernel, 1, 0}, rank, a,
                             &axis->kernel) ||
            !nt_read_setting((nt_axis_setting){op, "stride", options->stride, 1, axis->kernel},
                             rank, a, &axis->stride) ||
            !nt_read_setting((nt_axis_setting){op, "padding", options->padding, 0, 0}, rank, a,
                             &axis->padding) ||
            !nt_read_setting((nt_axis_setting){op, "dilation", options->dilation, 1, 1}, rank, a,
                             &axis->dilation) ||
            !count_windows(op, x, axis, options->ceil_mode))
            return false;
    }
    return true;
}

static bool describe_adaptive(nt_spatial_attrs *attrs, const char *op, nt_tensor *x, nt_ints size) {
    if (!nt_inputs_ok(op, x) || !nt_describe_axes(attrs, op, x, size.count)) return false;
    for (int a = 0; a < size.count; a++) {
        const nt_axis_setting setting = {op, "output_size", size, 0, 0};
        if (size.items[a] != -1 &&
            !nt_read_setting(setting, size.count, a, &nt_real_axis(attrs, a)->outputs))
            return false;
    }
    return true;
}

/* ---- Maxima ---- */

static nt_tensor *flatten_axes(nt_tensor *x, const nt_spatial_attrs *attrs) {
    return nt_flatten(x, -attrs->rank, -1);
}

static bool infer_backward(nt_invocation *call) { return nt_infer_spatial(call, true); }

static void backward_gradient(nt_gradient *g) {
    nt_tensor *points = flatten_axes(nt_cast(g->in[1], NT_INT64), g->attrs);
    nt_tensor *picked = nt_gather(flatten_axes(g->output_gradients[0], g->attrs), -1, points);
    g->input_gradients[0] = nt_reshape(picked, nt_shape(g->in[1]));
}

const nt_op nt_op_max_pool_backward = {.name = "max_pool_backward",
                                       .inputs = "dy points",
                                       .outputs = "dx",
                                       NT_ATTRS(nt_spatial_attrs, outer, inner, axes, rank),
                                       .infer = infer_backward,
                                       .batch = nt_batch_spatial,
                                       .gradient = backward_gradient,
                                       .saved = {.in = NT_BIT(1)},
                                       .images = {~0U, ~0U},
                                       .to_channels_last = nt_axes_to_channels_last,
                                       NT_KERNELS(max_pool_backward)};

static void max_pool_gradient(nt_gradient *g) {
    nt_tensor *dy = nt_packed_as(g->output_gradients[0], nt_format_of_axes(g->attrs));
    g->input_gradients[0] =
        nt_numel(dy) ? nt_apply_one(&nt_op_max_pool_backward, g->attrs, NT_LIST(dy, g->out[1]))
                     : nt_zeros_for(g->in_ports);
}

static bool infer_values_and_points(nt_invocation *call) {
    if (!nt_infer_spatial(call, false)) return false;
    if (call->out_count == 1) return true; /* in inference the points would be most of the bytes */
    call->results[1] = call->results[0];
    call->results[1].dtype = NT_INT32;
    return true;
}

const nt_op nt_op_max_pool = {.name = "max_pool",
                              .inputs = "x",
                              .outputs = "y points?",
                              NT_ATTRS(nt_spatial_attrs, outer, inner, axes, rank),
                              .infer = infer_values_and_points,
                              .batch = nt_batch_spatial,
                              .gradient = max_pool_gradient,
                              .saved = {.out = NT_BIT(1)},
                              .images = {~0U, ~0U},
                              .to_channels_last = nt_axes_to_channels_last,
                              NT_KERNELS(max_pool)};

/* Integers go through float64, which holds them up to 2^53. */
static nt_ranked pool_maxima(const char *op, nt_tensor *x, const nt_spatial_attrs *attrs,
                             bool with_indices) {
    const nt_dtype dtype = nt_dtype_of(x);
    if (nt_kind_of(dtype) == NT_KIND_COMPLEX) nt_takes_floats(op, x, false);
    const nt_scope scope = nt_scope_begin();
    const bool needs_points = with_indices || nt_is_differentiated(x);
    nt_tensor *real = nt_dtype_is_float(dtype) ? x : nt_cast(x, NT_FLOAT64), *out[2] = {0};
    nt_apply((nt_invocation){.op = &nt_op_max_pool,
                             .name = op,
                             .attrs = attrs,
                             .in = NT_LIST(nt_packed_as(real, nt_format_of_axes(attrs))),
                             .out = out,
                             .out_count = 1 + needs_points});
    nt_tensor *values = nt_cast(out[0], dtype);
    if (!with_indices) return (nt_ranked){nt_scope_end_keeping(scope, values), NULL};
    return nt_scope_end_keeping_ranked(scope, values, nt_cast(out[1], NT_INT64));
}

/* The kernels want an input in every window, so here the padding is written out. */
static nt_tensor *pool_padded(const char *op, nt_tensor *x, nt_spatial_attrs *attrs) {
    int64_t pad[2 * NT_MAX_AXES];
    for (int a = 0; a < attrs->rank; a++) {
        nt_axis *axis = nt_real_axis(attrs, attrs->rank - 1 - a);
        pad[2 * (size_t)a] = pad[2 * (size_t)a + 1] = axis->padding;
        axis->inputs += 2 * axis->padding;
        axis->padding = 0;
    }
    const nt_scope scope = nt_scope_begin();
    x = nt_pad(x, (nt_ints){pad, 2 * attrs->rank}, NT_PAD_CONSTANT, -(double)INFINITY);
    return nt_scope_end_keeping(scope, pool_maxima(op, x, attrs, false).values);
}

static nt_ranked max_pool(nt_tensor *x, int rank, const nt_pool_options *options,
                          bool with_indices) {
    const char *op = name_for(MAX_POOL, rank);
    nt_spatial_attrs attrs;
    if (!describe_windows(&attrs, op, x, rank, options)) return (nt_ranked){0};
    for (int a = 0; a < rank; a++) {
        if (windows_touch_inputs(nt_real_axis(&attrs, a))) continue;
        if (!with_indices) return (nt_ranked){pool_padded(op, x, &attrs), NULL};
        nt_fail(NT_ERROR_SHAPE,
                "%s: a dilated window over %s holds only padding, and so has no index; pass a "
                "larger input",
                op, nt_shape_text(x).str);
    }
    return pool_maxima(op, x, &attrs, with_indices);
}

nt_tensor *nt_max_pool(nt_tensor *x, int rank, const nt_pool_options *options) {
    return max_pool(x, rank, options, false).values;
}

nt_ranked nt_max_pool_with_indices(nt_tensor *x, int rank, const nt_pool_options *options) {
    return max_pool(x, rank, options, true);
}

static nt_ranked adaptive_max_pool(nt_tensor *x, nt_ints size, bool with_indices) {
    const char *op = name_for(ADAPTIVE_MAX_POOL, size.count);
    nt_spatial_attrs attrs;
    if (!describe_adaptive(&attrs, op, x, size) || !nt_has_channels(op, x, size.count))
        return (nt_ranked){0};
    return pool_maxima(op, x, &attrs, with_indices);
}

nt_tensor *nt_adaptive_max_pool(nt_tensor *x, nt_ints size) {
    return adaptive_max_pool(x, size, false).values;
}

nt_ranked nt_adaptive_max_pool_with_indices(nt_tensor *x, nt_ints size) {
    return adaptive_max_pool(x, size, true);
}

/* ---- Averages ---- */

nt_tensor *nt_avg_pool(nt_tensor *x, int rank, const nt_pool_options *options) {
    const char *op = name_for(AVG_POOL, rank);
    nt_spatial_attrs attrs;
    if (!describe_windows(&attrs, op, x, rank, options) || !nt_takes_floats(op, x, false))
        return NULL;
    for (int a = 0; a < rank; a++) {
        nt_axis *axis = nt_real_axis(&attrs, a);
        if (axis->dilation != 1)
            return nt_fail(NT_ERROR_VALUE, "%s: got dilation %d; only max pooling takes one", op,
                           axis->dilation);
        if (options->divisor) {
            axis->filter = NT_FILTER_SCALED_SUM;
            axis->scale = a == 0 ? 1 / (double)options->divisor : 1;
        } else {
            axis->filter = options->exclude_padding ? NT_FILTER_MEAN : NT_FILTER_PADDED_MEAN;
        }
    }
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_resample(op, x, &attrs, false));
}

nt_tensor *nt_adaptive_avg_pool(nt_tensor *x, nt_ints size) {
    const char *op = name_for(ADAPTIVE_AVG_POOL, size.count);
    nt_spatial_attrs attrs;
    if (!describe_adaptive(&attrs, op, x, size) || !nt_takes_floats(op, x, false)) return NULL;
    /* A reduction shares one window among many threads, which a single large one needs. */
    const bool is_global =
        attrs.axes[0].outputs == 1 && attrs.axes[1].outputs == 1 && attrs.axes[2].outputs == 1;
    if (is_global)
        return nt_mean(x, (nt_ints){(const int64_t[]){-1, -2, -3}, size.count}, true,
                       NT_DTYPE_DEFAULT);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_resample(op, x, &attrs, false));
}
