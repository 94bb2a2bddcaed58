/* Fourier transforms along one dimension, of any length. */
#include "dispatch/attrs/fft.h"

#include <math.h>

#include "ops/ops.h"

enum { ALONG = 1 }; /* of [outer, length, inner] */

static nt_tensor *run(const char *name, nt_tensor *x, nt_fft_attrs attrs, int64_t kept,
                      nt_dtype dtype);

static void gradient(nt_gradient *g) {
    nt_fft_attrs attrs = *(const nt_fft_attrs *)g->attrs;
    attrs.inverse = !attrs.inverse;
    const nt_layout *x = &g->in_ports->layout;
    g->input_gradients[0] = run(g->name, g->output_gradients[0], attrs, x->shape[ALONG], x->dtype);
}

const nt_op nt_op_fft = {.name = "fft",
                         .inputs = "x",
                         .outputs = "y",
                         NT_ATTRS(nt_fft_attrs, length, scale, inverse, doubles),
                         .batch = nt_batch_rows,
                         .gradient = gradient,
                         NT_KERNELS(fft)};

static bool has_small_factors(int64_t length) {
    for (int radix; (radix = nt_fft_radix(length, 2)) > 1;) length /= radix;
    return length == 1;
}

/* exp(sign * pi i k^2 / length) for the integers k, as a column. With `doubles`, twice that for
 * those that have a mirror image. */
static nt_tensor *chirp(nt_tensor *k, int64_t length, double sign, bool doubles, nt_dtype dtype) {
    nt_tensor *n = nt_integer(length),
              *squares = nt_evaluate("k * k % (2 * n)", "k n", NT_LIST(k, n));
    const nt_tensors operands = NT_LIST(k, n, squares, nt_number(sign * acos(-1) / (double)length),
                                        nt_integer(1 + doubles));
    const char *formulas[] = {"cos(s * step) * (k > 0 && 2 * k < n ? w : 1)",
                              "sin(s * step) * (k > 0 && 2 * k < n ? w : 1)"};
    nt_tensor *parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] =
            nt_evaluate_as(NT_FLOAT64, nt_real_dtype(dtype), formulas[i], "k n s step w", operands);
    return nt_unsqueeze(nt_complex(parts[0], parts[1]), 1);
}

/* Bluestein's algorithm: since 2jk = j^2 + k^2 - (j - k)^2, the transform is a convolution with a
 * chirp, which transforms of a longer and more convenient length can do. */
static void by_convolution(const nt_invocation *call) {
    const nt_fft_attrs *attrs = call->attrs;
    nt_tensor *x = call->in.items[0], *out = call->out[0];
    const int64_t n = attrs->length, given = nt_size(x, ALONG), kept = nt_size(out, ALONG);
    const nt_dtype dtype = nt_complex_dtype(nt_real_dtype(nt_dtype_of(x)));
    const double sign = attrs->inverse ? 1 : -1;
    const nt_options integers = {NT_INT64, nt_device_of(x)};
    nt_fft_attrs longer = {.length = 1, .scale = 1};
    while (longer.length < given + kept) longer.length *= 2;
    const int64_t size = longer.length;
    nt_tensor *lags =
        nt_evaluate("i < kept ? i : size - i", "i kept size",
                    NT_LIST(nt_arange(0, size, 1, integers), nt_integer(kept), nt_integer(size)));
    nt_tensor *filter =
        run(call->name, nt_unsqueeze(chirp(lags, n, -sign, false, dtype), 0), longer, size, dtype);
    x = nt_mul(x, chirp(nt_arange(0, given, 1, integers), n, sign, attrs->doubles && attrs->inverse,
                        dtype));
    x = nt_mul(run(call->name, x, longer, size, dtype), filter);
    longer.inverse = true;
    longer.scale = attrs->scale / (double)size;
    x = nt_mul(
        run(call->name, x, longer, kept, dtype),
        chirp(nt_arange(0, kept, 1, integers), n, sign, attrs->doubles && !attrs->inverse, dtype));
    nt_unwritten(nt_copy_(out, nt_is_complex(out) ? x : nt_real(x), false));
}

static const nt_op any_length_op = {.name = "fft",
                                    .inputs = "x",
                                    .outputs = "y",
                                    NT_ATTRS(nt_fft_attrs, length, scale, inverse, doubles),
                                    .decompose = by_convolution,
                                    .gradient = gradient};

static nt_tensor *run(const char *name, nt_tensor *x, nt_fft_attrs attrs, int64_t kept,
                      nt_dtype dtype) {
    nt_layout result;
    if (!nt_inputs_ok(name, x) ||
        !nt_layout_init(&result, name, dtype, NT_SHAPE(nt_size(x, 0), kept, nt_size(x, 2))))
        return NULL;
    return nt_apply_as(has_small_factors(attrs.length) ? &nt_op_fft : &any_length_op, &attrs,
                       NT_LIST(nt_contiguous(x)), &result);
}

/* Reads `given` values at most. */
static nt_tensor *transform(const char *op, nt_tensor *x, int64_t dim, nt_fft_attrs attrs,
                            int64_t given, int64_t kept, bool gives_complex) {
    if (!nt_inputs_ok(op, x)) return NULL;
    if (attrs.length < 1 || attrs.length > INT32_MAX / 2 || nt_ndim(x) == 0)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: got the length %lld for input %s; pass 1 to 2^30 - 1, and a dimension",
                       op, (long long)attrs.length, nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const int along = nt_dim_index(op, dim, nt_ndim(x));
    nt_layout shape = x->layout;
    if (shape.shape[along] > given) x = nt_narrow(x, along, 0, shape.shape[along] = given);
    int64_t sizes[3] = {1, 1, 1};
    for (int d = 0; d < shape.ndim; d++) sizes[(d >= along) + (d > along)] *= shape.shape[d];
    const nt_options options = {.dtype = nt_promote_types(nt_dtype_of(x), NT_FLOAT32)};
    x = nt_view(nt_to(x, options, NT_CONTIGUOUS_FORMAT, false), (nt_ints){sizes, 3});
    shape.shape[along] = kept;
    const nt_dtype part = nt_real_dtype(options.dtype),
                   dtype = gives_complex ? nt_complex_dtype(part) : part;
    return nt_scope_end_keeping(
        scope, nt_reshape_result(run(op, x, attrs, kept, dtype), nt_layout_shape(&shape)));
}

nt_tensor *nt_fft(nt_tensor *x, int64_t length, int64_t dim, double scale) {
    return transform("fft", x, dim, (nt_fft_attrs){.length = length, .scale = scale}, length,
                     length, true);
}

nt_tensor *nt_ifft(nt_tensor *x, int64_t length, int64_t dim, double scale) {
    const nt_fft_attrs attrs = {.length = length, .scale = scale, .inverse = true};
    return transform("ifft", x, dim, attrs, length, length, true);
}

nt_tensor *nt_rfft(nt_tensor *x, int64_t length, int64_t dim, double scale) {
    if (nt_is_complex(x))
        return nt_fail(NT_ERROR_DTYPE, "rfft: got %s; pass a real tensor",
                       nt_dtype_name(nt_dtype_of(x)));
    return transform("rfft", x, dim, (nt_fft_attrs){.length = length, .scale = scale}, length,
                     length / 2 + 1, true);
}

nt_tensor *nt_irfft(nt_tensor *x, int64_t length, int64_t dim, double scale) {
    const nt_fft_attrs attrs = {.length = length, .scale = scale, .inverse = true, .doubles = true};
    return transform("irfft", x, dim, attrs, length / 2 + 1, length, false);
}
