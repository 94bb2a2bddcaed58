/* Sliding windows of images as columns, and back. Each of the two ops is the other's gradient. */
#include "dispatch/attrs/fold.h"
#include "ops/spatial.h"

enum { PLANES, TAP_ROW, TAP_COLUMN, WINDOW_ROW, WINDOW_COLUMN };

static nt_tensor *padded_zeros(const nt_fold_attrs *a, nt_tensor *images, nt_dtype dtype) {
    const int64_t planes = nt_numel(images) / ((int64_t)a->sides[0] * a->sides[1]);
    return nt_zeros(
        NT_SHAPE(planes, a->sides[0] + 2 * a->padding[0], a->sides[1] + 2 * a->padding[1]),
        (nt_options){dtype, nt_device_of(images)});
}

static nt_tensor *without_padding(const nt_fold_attrs *a, nt_tensor *padded, nt_tensor *images) {
    nt_tensor *rows = nt_narrow(padded, 1, a->padding[0], a->sides[0]);
    return nt_view(nt_narrow(rows, 2, a->padding[1], a->sides[1]), nt_shape(images));
}

/* A view with the dimensions that the enum above names. */
static nt_tensor *windows_of(const nt_fold_attrs *a, nt_tensor *padded) {
    const int64_t pitch = nt_size(padded, 2);
    return nt_as_strided(
        padded,
        NT_SHAPE(nt_size(padded, 0), a->kernel[0], a->kernel[1], a->windows[0], a->windows[1]),
        NT_INTS(nt_size(padded, 1) * pitch, a->dilation[0] * pitch, a->dilation[1],
                a->stride[0] * pitch, a->stride[1]),
        0);
}

static void decompose_im2col(const nt_invocation *call) {
    nt_tensor *images = call->in.items[0],
              *padded = padded_zeros(call->attrs, images, nt_dtype_of(images));
    nt_copy_(without_padding(call->attrs, padded, images), images, false);
    nt_tensor *windows = windows_of(call->attrs, padded);
    nt_unwritten(nt_copy_(nt_view(call->out[0], nt_shape(windows)), windows, false));
}

/* The pixels of one tap are distinct, and so are those of one window. It adds whichever are fewer.
 */
static void decompose_col2im(const nt_invocation *call) {
    nt_tensor *images = call->out[0],
              *padded = padded_zeros(call->attrs, images, nt_compute_dtype(nt_dtype_of(images)));
    nt_tensor *windows = windows_of(call->attrs, padded),
              *terms = nt_view(call->in.items[0], nt_shape(windows));
    const bool by_taps = nt_size(terms, TAP_ROW) * nt_size(terms, TAP_COLUMN) <=
                         nt_size(terms, WINDOW_ROW) * nt_size(terms, WINDOW_COLUMN);
    const int dim = by_taps ? TAP_ROW : WINDOW_ROW;
    for (int64_t i = 0; i < nt_size(terms, dim); i++) {
        for (int64_t j = 0; j < nt_size(terms, dim + 1); j++) {
            const nt_scope scope = nt_scope_begin();
            nt_add_(nt_select(nt_select(windows, dim, i), dim, j),
                    nt_select(nt_select(terms, dim, i), dim, j));
            nt_scope_end(scope);
        }
    }
    nt_unwritten(nt_copy_(images, without_padding(call->attrs, padded, images), false));
}

static nt_tensor *run(const nt_op *op, const nt_fold_attrs *attrs, nt_tensor *x, nt_ints shape) {
    if (nt_is_complex(x))
        return nt_complex(run(op, attrs, nt_real(x), shape), run(op, attrs, nt_imag(x), shape));
    nt_layout result;
    if (nt_failed() || !nt_layout_init(&result, op->name, nt_dtype_of(x), shape)) return NULL;
    return nt_apply_as(op, attrs, NT_LIST(nt_contiguous(x)), &result);
}

static void gradient_by(const nt_op *adjoint, nt_gradient *g) {
    g->input_gradients[0] =
        run(adjoint, g->attrs, g->output_gradients[0], nt_layout_shape(&g->in_ports->layout));
}

static void im2col_gradient(nt_gradient *g) { gradient_by(&nt_op_col2im, g); }
static void col2im_gradient(nt_gradient *g) { gradient_by(&nt_op_im2col, g); }

#define FOLD_OP(NAME)                                                                      \
    .name = #NAME, .inputs = "x", .outputs = "y",                                          \
    NT_ATTRS(nt_fold_attrs, sides, windows, kernel, stride, padding, dilation),            \
    .batch = nt_batch_leading, .decompose = decompose_##NAME, .gradient = NAME##_gradient, \
    NT_CUDA_KERNEL(NAME)

const nt_op nt_op_im2col = {FOLD_OP(im2col)};
const nt_op nt_op_col2im = {FOLD_OP(col2im)};

static bool describe(nt_fold_attrs *attrs, const char *op, nt_ints sides,
                     const nt_window_options *options) {
    if (!options || !options->kernel.count || !sides.count)
        return nt_fail(NT_ERROR_VALUE, "%s: pass the sizes of the kernel and of the image", op);
    for (int a = 0; a < 2; a++) {
        if (!nt_read_setting((nt_axis_setting){op, "the image's size", sides, 1, 1}, 2, a,
                             &attrs->sides[a]) ||
            !nt_read_setting((nt_axis_setting){op, "kernel_size", options->kernel, 1, 1}, 2, a,
                             &attrs->kernel[a]) ||
            !nt_read_setting((nt_axis_setting){op, "stride", options->stride, 1, 1}, 2, a,
                             &attrs->stride[a]) ||
            !nt_read_setting((nt_axis_setting){op, "padding", options->padding, 0, 0}, 2, a,
                             &attrs->padding[a]) ||
            !nt_read_setting((nt_axis_setting){op, "dilation", options->dilation, 1, 1}, 2, a,
                             &attrs->dilation[a]))
            return false;
        const int64_t room = attrs->sides[a] + 2 * (int64_t)attrs->padding[a] -
                             (int64_t)attrs->dilation[a] * (attrs->kernel[a] - 1);
        attrs->windows[a] = room > 0 ? (int)((room - 1) / attrs->stride[a] + 1) : 0;
    }
    const int64_t windows = (int64_t)attrs->windows[0] * attrs->windows[1],
                  taps = (int64_t)attrs->kernel[0] * attrs->kernel[1];
    return (windows > 0 && nt_max64(nt_max64(windows, taps),
                                    (int64_t)attrs->sides[0] * attrs->sides[1]) <= INT32_MAX) ||
           nt_fail(NT_ERROR_SHAPE,
                   "%s: an image of %s has no room for the kernel %s, or has 2^31 pixels or more",
                   op, nt_ints_text(sides).str, nt_ints_text(options->kernel).str);
}

nt_tensor *nt_im2col(nt_tensor *x, const nt_window_options *options) {
    if (!nt_inputs_ok("unfold", x)) return NULL;
    if (nt_ndim(x) != 3 && nt_ndim(x) != 4)
        return nt_fail(NT_ERROR_SHAPE, "unfold: got input %s; pass one image or a batch",
                       nt_shape_text(x).str);
    nt_fold_attrs a;
    if (!nt_has_channels("unfold", x, 2) ||
        !describe(&a, "unfold", NT_INTS(nt_size(x, -2), nt_size(x, -1)), options))
        return NULL;
    int64_t shape[] = {nt_size(x, 0), -1, (int64_t)a.windows[0] * a.windows[1]};
    nt_multiply_checked(nt_size(x, -3), (int64_t)a.kernel[0] * a.kernel[1], &shape[1]);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, run(&nt_op_im2col, &a, x, (nt_ints){shape + 4 - nt_ndim(x), nt_ndim(x) - 1}));
}

nt_tensor *nt_col2im(nt_tensor *x, nt_ints size, const nt_window_options *options) {
    nt_fold_attrs a;
    if (!nt_inputs_ok("fold", x) || !describe(&a, "fold", size, options)) return NULL;
    const int64_t taps = (int64_t)a.kernel[0] * a.kernel[1],
                  windows = (int64_t)a.windows[0] * a.windows[1];
    if ((nt_ndim(x) != 2 && nt_ndim(x) != 3) || nt_size(x, -1) != windows || nt_size(x, -2) % taps)
        return nt_fail(NT_ERROR_SHAPE, "fold: got input %s; pass [batch, channels * %lld, %lld]",
                       nt_shape_text(x).str, (long long)taps, (long long)windows);
    const int64_t shape[] = {nt_size(x, 0), nt_size(x, -2) / taps, a.sides[0], a.sides[1]};
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, run(&nt_op_col2im, &a, x, (nt_ints){shape + 3 - nt_ndim(x), nt_ndim(x) + 1}));
}
