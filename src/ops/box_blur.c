/* The box blur. */
#include "ops/spatial.h"

static nt_tensor *sum_down_columns(nt_tensor *x, int64_t radius);

static void box_sum_gradient(nt_gradient *g) {
    g->input_gradients[0] =
        sum_down_columns(g->output_gradients[0], ((const nt_box_sum_attrs *)g->attrs)->radius);
}

const nt_op nt_op_box_sum = {.name = "box_blur",
                             .inputs = "x",
                             .outputs = "y",
                             NT_ATTRS(nt_box_sum_attrs, outer, length, inner, radius),
                             .infer = nt_infer_like_first,
                             .gradient = box_sum_gradient,
                             NT_KERNELS(box_sum)};

static nt_tensor *sum_down_columns(nt_tensor *x, int64_t radius) {
    if (!x) return NULL;
    const int64_t length = nt_size(x, -2), inner = nt_size(x, -1);
    const nt_box_sum_attrs attrs = {nt_numel(x) / (length * inner), length, inner,
                                    nt_min64(radius, length - 1)};
    return nt_apply_one(&nt_op_box_sum, &attrs, NT_LIST(nt_contiguous(x)));
}

/* Averages down the columns, and transposes. Sums along rows would not coalesce or vectorise. */
static nt_tensor *blur_and_transpose(nt_tensor *x, int64_t radius) {
    nt_tensor *counts =
        sum_down_columns(nt_ones(NT_SHAPE(nt_size(x, -2), 1), nt_options_of(x)), radius);
    return nt_transpose(nt_div(sum_down_columns(x, radius), counts), -1, -2);
}

nt_tensor *nt_box_blur(nt_tensor *images, int64_t radius) {
    if (!nt_inputs_ok("box_blur", images) || !nt_takes_floats("box_blur", images, true))
        return NULL;
    if (nt_ndim(images) < 2)
        return nt_fail(NT_ERROR_SHAPE, "box_blur: got images %s; pass [..., height, width]",
                       nt_shape_text(images).str);
    if (radius < 0)
        return nt_fail(NT_ERROR_VALUE, "box_blur: got radius %lld; pass 0 or more",
                       (long long)radius);
    if (nt_numel(images) == 0) return nt_clone(images, NT_PRESERVE_FORMAT);
    const nt_scope scope = nt_scope_begin();
    const nt_dtype dtype = nt_dtype_of(images);
    const nt_options wide = {.dtype = dtype == NT_FLOAT64 ? NT_FLOAT64 : NT_FLOAT32};
    nt_tensor *y = nt_to(images, wide, NT_CONTIGUOUS_FORMAT, false);
    y = blur_and_transpose(blur_and_transpose(y, radius), radius);
    if (dtype == NT_UINT8) y = nt_round(y);
    return nt_scope_end_keeping(
        scope, nt_to(y, (nt_options){.dtype = dtype}, nt_nearest_format(images), false));
}
