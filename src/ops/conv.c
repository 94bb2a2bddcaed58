/* Convolutions: their arguments, their layouts and their gradients. */
#include "dispatch/attrs/conv.h"

#include "ops/ops.h"

/* UNCAST is the float32 weight that autocast narrowed, on a GPU. The gradient goes straight to it,
 * which saves rounding it and a pass to widen it again. */
enum { FIRST, SECOND, BIAS, UNCAST, INPUTS };

static void conv_gradient(nt_gradient *g);

static void conv_cost(const nt_call *call, nt_cost *cost) {
    const nt_conv conv = nt_conv_of(call);
    cost->flops = 2.0 * conv.y_pixels * conv.shape.groups * conv.shape.filters *
                  conv.shape.channels * conv.taps;
    cost->tf32 = conv.shape.tf32;
}

const nt_op nt_op_conv = {.name = "convolution",
                          .inputs = "source other bias? saved?",
                          .outputs = "result",
                          NT_ATTRS(nt_conv_attrs, pass, stride, padding, dilation, groups, tf32),
                          .tangents = nt_tangents_of_product,
                          .batch = nt_batch_conv,
                          .gradient = conv_gradient,
                          .saves = nt_saves_other_factor,
                          .cost = conv_cost,
                          .takes_epilogue = true,
                          .images = {NT_BIT(FIRST), NT_BIT(0)},
                          NT_KERNELS(conv)};

/* x as the kernels want it. A kernel has no use for the strides of a size of 1. */
static nt_tensor *channels_last(nt_tensor *x) {
    if (!x) return NULL;
    nt_layout packed = x->layout;
    nt_layout_pack_channels_last(&packed);
    if (nt_same_strides(&packed, &x->layout)) return x;
    return nt_movedim(nt_contiguous(nt_movedim(x, 1, -1)), -1, 1);
}

/* `in` has an item for each input, and `result` the shape and dtype. */
static nt_tensor *apply_pass(nt_conv_attrs attrs, nt_conv_pass pass, nt_tensor *const *in,
                             nt_layout result) {
    attrs.pass = pass;
    nt_layout_pack_channels_last(&result);
    if (pass == NT_CONV_WEIGHT && nt_numel(in[FIRST]) == 0)
        return nt_zeros_for(&(nt_port){.layout = result, .device = nt_device_of(in[FIRST])});
    return nt_apply_as(
        &nt_op_conv, &attrs,
        NT_LIST(channels_last(in[FIRST]), channels_last(in[SECOND]), in[BIAS], in[UNCAST]),
        &result);
}

/* The gradient takes the place of the output among x, w and y, and each input is then what the
 * other two give. */
static void conv_gradient(nt_gradient *g) {
    static const nt_conv_pass makers[][2] = {
        [NT_CONV_FORWARD] = {NT_CONV_TRANSPOSED, NT_CONV_WEIGHT},
        [NT_CONV_TRANSPOSED] = {NT_CONV_FORWARD, NT_CONV_WEIGHT},
        [NT_CONV_WEIGHT] = {NT_CONV_TRANSPOSED, NT_CONV_FORWARD}};
    static const int64_t all_but_channels[] = {0, 2, 3, 4};
    const nt_conv_attrs *attrs = g->attrs;
    nt_tensor *gradient = channels_last(g->output_gradients[0]);
    nt_tensor *x = attrs->pass == NT_CONV_TRANSPOSED ? gradient : g->in[FIRST];
    nt_tensor *w = attrs->pass == NT_CONV_WEIGHT ? gradient : g->in[SECOND];
    nt_tensor *y = attrs->pass == NT_CONV_FORWARD ? gradient : g->in[attrs->pass == NT_CONV_WEIGHT];
    if (g->needed[BIAS])
        g->input_gradients[BIAS] = nt_sum(
            gradient, (nt_ints){all_but_channels, nt_ndim(gradient) - 1}, false, NT_DTYPE_DEFAULT);
    /* The first input's comes last, so that the next op finds it in cache. */
    for (int i = SECOND; i >= FIRST; i--) {
        if (!g->needed[i]) continue;
        const nt_conv_pass pass = makers[attrs->pass][i];
        const int to = i == SECOND && g->needed[UNCAST] && !nt_grad_enabled() ? UNCAST : i;
        nt_tensor *in[INPUTS] = {pass == NT_CONV_TRANSPOSED ? y : x,
                                 pass == NT_CONV_WEIGHT ? y : w};
        if (pass == NT_CONV_WEIGHT)
            nt_fold_shared_levels(&g->in_ports[to], &in[FIRST], 0, &in[SECOND], 0);
        g->input_gradients[to] = apply_pass(*attrs, pass, in, g->in_ports[to].layout);
    }
}

/* ---- Arguments ---- */

typedef struct {
    const char *name;
    int axes;
    bool transposed;
    nt_tensor *x, *weight, *bias; /* x has its batch dimension */
    nt_conv_options options;
} request;

static bool read_list(const request *r, const char *argument, nt_ints list, int least,
                      int *values) {
    bool valid = list.count <= 1 || list.count == r->axes;
    for (int a = 0; valid && a < r->axes; a++) {
        const int64_t value = list.count == 0 ? least : list.items[list.count == 1 ? 0 : a];
        valid = value >= least && value <= NT_CONV_LIMIT;
        values[a] = (int)value;
    }
    return valid ||
           nt_fail(NT_ERROR_RUNTIME, "%s: got %s %s; pass one number, or %d, from %d to 2^30",
                   r->name, argument, nt_ints_text(list).str, r->axes, least);
}

static bool check_channels(const request *r, int64_t *filters) {
    const int64_t groups = r->options.groups, first = nt_size(r->weight, 0),
                  second = nt_size(r->weight, 1);
    if (groups < 1 || nt_numel(r->weight) == 0 || first % groups != 0)
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got weight %s and groups %lld; pass a weight with elements, and a "
                       "positive divisor of its first size",
                       r->name, nt_shape_text(r->weight).str, (long long)groups);
    const int64_t channels = r->transposed ? first : second * groups;
    *filters = r->transposed ? second * groups : first;
    if (nt_size(r->x, 1) != channels)
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got input %s for weight %s and groups %lld; expected it to have %lld "
                       "channels, but got %lld",
                       r->name, nt_shape_text(r->x).str, nt_shape_text(r->weight).str,
                       (long long)groups, (long long)channels, (long long)nt_size(r->x, 1));
    if (r->bias && !nt_same_ints(nt_shape(r->bias), NT_SHAPE(*filters)))
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got bias %s for weight %s; pass [%lld], one value an output channel",
                       r->name, nt_shape_text(r->bias).str, nt_shape_text(r->weight).str,
                       (long long)*filters);
    return true;
}

static bool too_large(const request *r) {
    return nt_fail(
        NT_ERROR_UNSUPPORTED,
        "%s: got input %s and weight %s; a padded axis, the pixels of a batch and the weights "
        "of a channel must each be at most 2^30, so split the work",
        r->name, nt_shape_text(r->x).str, nt_shape_text(r->weight).str);
}

/* The result's size along an axis, or 0 after an error. Also sets the padding for `same`. */
static int64_t size_along(const request *r, int a, int extra, nt_conv_attrs *attrs) {
    const int64_t size = nt_size(r->x, 2 + a), taps = nt_size(r->weight, 2 + a),
                  stride = attrs->stride[a];
    if (size > NT_CONV_LIMIT || taps > NT_CONV_LIMIT) return too_large(r);
    const int64_t reach = (taps - 1) * attrs->dilation[a];
    const int64_t padding = r->options.same ? reach : 2 * (int64_t)attrs->padding[a];
    const int64_t padded = r->transposed ? (size - 1) * stride + reach + extra + 1 : size + padding;
    if (padded > NT_CONV_LIMIT) return too_large(r);
    attrs->padding[a] = (int)(padding / 2);
    if (r->options.same && (stride != 1 || r->transposed))
        nt_fail(NT_ERROR_RUNTIME,
                "%s: padding 'same' is not supported for strided or transposed convolutions; pass "
                "numbers",
                r->name);
    if (extra > 0 && (!r->transposed || extra >= nt_max64(stride, attrs->dilation[a])))
        nt_fail(NT_ERROR_RUNTIME,
                "%s: got output_padding %d; it is for transposed convolutions, and must be smaller "
                "than the stride or the dilation",
                r->name, extra);
    if (size == 0 || padded <= (r->transposed ? padding : reach))
        nt_fail(NT_ERROR_SHAPE,
                "%s: input %s is too small for weight %s with this padding and dilation; the "
                "result would have no pixels",
                r->name, nt_shape_text(r->x).str, nt_shape_text(r->weight).str);
    if (nt_failed()) return 0;
    return r->transposed ? padded - padding : (padded - reach - 1) / stride + 1;
}

/* Fills the attributes and the result's layout. */
static bool plan(const request *r, nt_conv_attrs *attrs, nt_layout *result) {
    const nt_conv_options *options = &r->options;
    int extra[NT_CONV_AXES] = {0};
    int64_t shape[2 + NT_CONV_AXES] = {nt_size(r->x, 0)};
    if (!read_list(r, "stride", options->stride, 1, attrs->stride) ||
        !read_list(r, "padding", options->padding, 0, attrs->padding) ||
        !read_list(r, "dilation", options->dilation, 1, attrs->dilation) ||
        !read_list(r, "output_padding", options->output_padding, 0, extra) ||
        !check_channels(r, &shape[1]))
        return false;
    for (int a = 0; a < r->axes; a++) shape[2 + a] = size_along(r, a, extra[a], attrs);
    if (nt_failed() ||
        !nt_layout_init(result, r->name, nt_dtype_of(r->x), (nt_ints){shape, 2 + r->axes}))
        return false;
    const int64_t channels = nt_size(r->x, 1),
                  taps = nt_numel(r->weight) / nt_size(r->weight, 0) / nt_size(r->weight, 1);
    if (nt_max64(nt_numel(r->x) / channels, nt_layout_count(result) / shape[1]) > NT_CONV_LIMIT ||
        nt_max64(channels, shape[1]) > NT_CONV_LIMIT / taps)
        return too_large(r);
    attrs->groups = (int)options->groups;
    attrs->tf32 = nt_flag_get(NT_FLAG_CONV_TF32);
    return true;
}

/* By the strides, as in PyTorch, so that a weight with one channel can ask for it too. */
static bool looks_channels_last(const nt_tensor *x) {
    return nt_ndim(x) >= 4 && nt_stride(x, 1) > 0 && nt_stride(x, 1) < nt_stride(x, 2);
}

static nt_tensor *convolve_batch(request r) {
    const bool keeps_layout = looks_channels_last(r.x) || looks_channels_last(r.weight);
    nt_tensor *given_weight = r.weight;
    r.x = nt_autocast_input(r.x, NT_AUTOCAST_LOWER);
    r.weight = nt_autocast_input(r.weight, NT_AUTOCAST_LOWER);
    r.bias = nt_autocast_input(r.bias, NT_AUTOCAST_LOWER);
    nt_conv_attrs attrs = {0};
    nt_layout result;
    if (nt_failed() || !nt_check_same_dtype(r.name, "input", r.x, "weight", r.weight) ||
        !nt_check_same_dtype(r.name, "input", r.x, "bias", r.bias) ||
        !nt_check_float(r.name, "input", r.x) || !plan(&r, &attrs, &result))
        return NULL;
    const nt_dtype dtype = result.dtype;
    const bool on_cpu = nt_device_of(r.x).type == NT_DEVICE_CPU;
    const bool narrowed =
        !on_cpu && r.weight != given_weight && nt_dtype_of(given_weight) == NT_FLOAT32;
    if (on_cpu) result.dtype = nt_compute_dtype(dtype);
    nt_tensor *in[INPUTS] = {nt_cast(r.x, result.dtype), nt_cast(r.weight, result.dtype),
                             r.bias ? nt_contiguous(nt_cast(r.bias, result.dtype)) : NULL,
                             narrowed ? given_weight : NULL};
    nt_tensor *y =
        apply_pass(attrs, r.transposed ? NT_CONV_TRANSPOSED : NT_CONV_FORWARD, in, result);
    return nt_cast(keeps_layout ? y : nt_contiguous(y), dtype);
}

/* The real convolution of one part of x with one part of the weight. */
static nt_tensor *convolve_parts(request r, nt_tensor *x, nt_tensor *weight, nt_tensor *bias) {
    r.x = x, r.weight = weight, r.bias = bias;
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    nt_tensor *y = nt_failed() ? NULL : convolve_batch(r);
    nt_thread_modes = modes;
    return y;
}

static nt_tensor *convolve_complex(request r) {
    nt_tensor *a = nt_real(r.x), *b = nt_imag(r.x), *c = nt_real(r.weight), *d = nt_imag(r.weight);
    return nt_complex(nt_sub(convolve_parts(r, a, c, r.bias ? nt_real(r.bias) : NULL),
                             convolve_parts(r, b, d, NULL)),
                      nt_add(convolve_parts(r, a, d, r.bias ? nt_imag(r.bias) : NULL),
                             convolve_parts(r, b, c, NULL)));
}

/* In float64, which is exact as long as the sizes of a sum's terms add up to less than 2^53. */
static nt_tensor *convolve_integers(request r) {
    nt_tensor *x = nt_cast(r.x, NT_FLOAT64), *weight = nt_cast(r.weight, NT_FLOAT64);
    nt_tensor *bias = r.bias ? nt_cast(r.bias, NT_FLOAT64) : NULL;
    nt_tensor *bounds = convolve_parts(r, nt_abs(x), nt_abs(weight), bias ? nt_abs(bias) : NULL);
    if (nt_device_of(x).type != NT_DEVICE_META &&
        nt_item_integer(nt_any(nt_ge(bounds, nt_number(0x1p53)), NT_NO_INTS, false)))
        return nt_fail(NT_ERROR_UNSUPPORTED,
                       "%s: a sum of these integers reaches 2^53, past which it would not be "
                       "exact; pass floats",
                       r.name);
    return nt_cast(nt_cast(convolve_parts(r, x, weight, bias), NT_INT64), nt_dtype_of(r.x));
}

static nt_tensor *convolve_any_dtype(request r) {
    const nt_dtype_kind kind = nt_kind_of(nt_dtype_of(r.x));
    if (kind != NT_KIND_COMPLEX && kind != NT_KIND_INTEGER) return convolve_batch(r);
    if (!nt_check_same_dtype(r.name, "input", r.x, "weight", r.weight) ||
        !nt_check_same_dtype(r.name, "input", r.x, "bias", r.bias))
        return NULL;
    return kind == NT_KIND_COMPLEX ? convolve_complex(r) : convolve_integers(r);
}

static nt_tensor *convolve(request r, const nt_conv_options *options) {
    if (!nt_inputs_ok(r.name, r.x, r.weight)) return NULL;
    const bool batched = nt_ndim(r.x) == r.axes + 2;
    if ((!batched && nt_ndim(r.x) != r.axes + 1) || nt_ndim(r.weight) != r.axes + 2)
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got input %s and weight %s; expected a %dD (unbatched) or %dD "
                       "(batched) input, and a %dD weight",
                       r.name, nt_shape_text(r.x).str, nt_shape_text(r.weight).str, r.axes + 1,
                       r.axes + 2, r.axes + 2);
    if (options) r.options = *options;
    if (r.options.groups == 0) r.options.groups = 1;
    const nt_scope scope = nt_scope_begin();
    if (!batched) r.x = nt_unsqueeze(r.x, 0);
    nt_tensor *y = convolve_any_dtype(r);
    return nt_scope_end_keeping(scope, batched ? y : nt_select(y, 0, 0));
}

#define CONVOLUTION(function, axis_count, is_transposed)                                     \
    nt_tensor *nt_##function(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,               \
                             const nt_conv_options *options) {                               \
        return convolve(                                                                     \
            (request){#function, axis_count, is_transposed, x, weight, bias, {.groups = 1}}, \
            options);                                                                        \
    }

CONVOLUTION(conv1d, 1, false)
CONVOLUTION(conv2d, 2, false)
CONVOLUTION(conv3d, 3, false)
CONVOLUTION(conv_transpose1d, 1, true)
CONVOLUTION(conv_transpose2d, 2, true)
CONVOLUTION(conv_transpose3d, 3, true)
