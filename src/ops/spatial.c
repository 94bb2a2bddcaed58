/* Axes and their layouts, and resampling, the linear map behind averages and interpolation. */
#include "ops/spatial.h"

nt_memory_format nt_nearest_format(const nt_tensor *x) {
    const int ndim = nt_ndim(x);
    if (ndim != 4 && ndim != 5) return NT_CONTIGUOUS_FORMAT;
    const bool first = nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT);
    const bool last = nt_is_contiguous(x, NT_CHANNELS_LAST);
    if (first != last) return last ? NT_CHANNELS_LAST : NT_CONTIGUOUS_FORMAT;
    const bool fastest =
        nt_size(x, 1) > 1 && nt_stride(x, 1) > 0 && nt_stride(x, 1) < nt_stride(x, -1);
    return fastest ? NT_CHANNELS_LAST : NT_CONTIGUOUS_FORMAT;
}

bool nt_takes_floats(const char *op, const nt_tensor *x, bool pixels) {
    const nt_dtype dtype = nt_dtype_of(x);
    if (nt_dtype_is_float(dtype) || (pixels && dtype == NT_UINT8)) return true;
    return nt_fail(NT_ERROR_DTYPE, "%s: got a tensor of %s; pass a floating-point%s one", op,
                   nt_dtype_name(dtype), pixels ? " or uint8" : "");
}

bool nt_has_channels(const char *op, const nt_tensor *x, int rank) {
    return nt_ndim(x) <= rank || nt_size(x, -rank - 1) > 0 ||
           nt_fail(NT_ERROR_SHAPE,
                   "%s: got input %s, which has no channels; only its batch may be empty", op,
                   nt_shape_text(x).str);
}

bool nt_describe_axes(nt_spatial_attrs *attrs, const char *op, const nt_tensor *x, int rank) {
    if (rank < 1 || rank > NT_MAX_AXES)
        return nt_fail(NT_ERROR_VALUE, "%s: got %d axes; it works over 1, 2 or 3", op, rank);
    const int leading = nt_ndim(x) - rank;
    if (leading != 1 && leading != 2)
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got input %s; pass [batch, channels] or [channels], and then %d more "
                       "dimension%s",
                       op, nt_shape_text(x).str, rank, rank > 1 ? "s" : "");
    const bool channels_last = leading == 2 && nt_nearest_format(x) == NT_CHANNELS_LAST;
    const int64_t channels = leading == 2 ? nt_size(x, 1) : 1;
    *attrs = (nt_spatial_attrs){.outer = nt_size(x, 0) * (channels_last ? 1 : channels),
                                .inner = channels_last ? channels : 1,
                                .rank = rank};
    for (int a = 0; a < NT_MAX_AXES; a++) {
        const int64_t length = a < NT_MAX_AXES - rank ? 1 : nt_size(x, a - NT_MAX_AXES);
        if (length < 1 || length > NT_MAX_AXIS_LENGTH)
            return nt_fail(NT_ERROR_SHAPE,
                           "%s: got input %s; each of its last %d sizes must be from 1 to %d", op,
                           nt_shape_text(x).str, rank, NT_MAX_AXIS_LENGTH);
        attrs->axes[a] = (nt_axis){
            .inputs = (int32_t)length, .outputs = (int32_t)length, .stride = 1, .dilation = 1};
    }
    return true;
}

bool nt_axes_to_channels_last(void *attrs, const nt_layout *image) {
    nt_spatial_attrs *axes = attrs;
    if (image->ndim != axes->rank + 2) return false;
    axes->outer = image->shape[0];
    axes->inner = image->shape[1];
    return true;
}

bool nt_read_setting(nt_axis_setting setting, int rank, int a, int32_t *value) {
    const nt_ints values = setting.values;
    if (values.count > 1 && values.count != rank)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: got %s %s; pass one number, or one for each of the %d axes", setting.op,
                       setting.name, nt_ints_text(values).str, rank);
    const int64_t chosen = values.count ? values.items[values.count > 1 ? a : 0] : setting.fallback;
    if (chosen < setting.least || chosen > NT_MAX_AXIS_LENGTH)
        return nt_fail(NT_ERROR_RUNTIME, "%s: got %s %s; pass numbers from %lld to %d", setting.op,
                       setting.name, nt_ints_text(values).str, (long long)setting.least,
                       NT_MAX_AXIS_LENGTH);
    *value = (int32_t)chosen;
    return true;
}

bool nt_infer_spatial(nt_invocation *call, bool backward) {
    const nt_spatial_attrs *attrs = call->attrs;
    nt_layout model = call->in.items[0]->layout;
    double inputs = 1, outputs = 1;
    for (int a = NT_MAX_AXES - attrs->rank; a < NT_MAX_AXES; a++) {
        const nt_axis *axis = &attrs->axes[a];
        model.shape[model.ndim - NT_MAX_AXES + a] = backward ? axis->inputs : axis->outputs;
        inputs *= axis->inputs;
        outputs *= axis->outputs;
    }
    if (inputs > INT32_MAX || outputs > INT32_MAX)
        return nt_fail(
            NT_ERROR_SHAPE,
            "%s: from %s to %s, an image has 2^31 positions or more; work on it in parts",
            call->name, nt_shape_text(call->in.items[0]).str,
            nt_ints_text(nt_layout_shape(&model)).str);
    return nt_layout_like(&call->results[0], call->name, &model, model.dtype,
                          nt_format_of_axes(attrs));
}

static bool infer_resample(nt_invocation *call) {
    return nt_infer_spatial(call, ((const nt_spatial_attrs *)call->attrs)->adjoint);
}

static void resample_gradient(nt_gradient *g) {
    nt_spatial_attrs attrs = *(const nt_spatial_attrs *)g->attrs;
    attrs.adjoint = !attrs.adjoint;
    nt_tensor *dy = g->output_gradients[0];
    g->input_gradients[0] =
        nt_numel(dy) ? nt_resample(g->name, dy, &attrs, false) : nt_zeros_for(g->in_ports);
}

const nt_op nt_op_resample = {.name = "resample",
                              .inputs = "x",
                              .outputs = "y",
                              NT_ATTRS(nt_spatial_attrs, outer, inner, axes, rank, adjoint),
                              .infer = infer_resample,
                              .tangents = nt_tangents_of_linear,
                              .batch = nt_batch_spatial,
                              .gradient = resample_gradient,
                              .images = {~0U, ~0U},
                              .to_channels_last = nt_axes_to_channels_last,
                              NT_KERNELS(resample)};

nt_tensor *nt_resample(const char *op, nt_tensor *x, const nt_spatial_attrs *attrs,
                       bool interpolates) {
    nt_tensor *y = NULL;
    if (interpolates) x = nt_autocast_input(x, NT_AUTOCAST_GPU_FLOAT32);
    nt_apply((nt_invocation){.op = &nt_op_resample,
                             .name = op,
                             .attrs = attrs,
                             .in = NT_LIST(nt_packed_as(x, nt_format_of_axes(attrs))),
                             .out = &y,
                             .out_count = 1});
    return y;
}
