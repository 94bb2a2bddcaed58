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

/* exp(sign * pi i k^2 / length) for the first k, as [1, count, 1]. The angles are reduced exactly.
 */
static nt_tensor *chirp(const nt_fft_attrs *attrs, int64_t count, nt_options options) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *k = nt_arange(0, count, 1, (nt_options){NT_INT64, options.device});
    const nt_dtype part = nt_real_dtype(options.dtype);
    nt_tensor *angles =
        nt_mul_(nt_cast(nt_evaluate("(k * k + n) % (2 * n) - n", "k n",
                                    NT_LIST(k, nt_integer(attrs->length))),
                        part),
                nt_number((attrs->inverse ? 1 : -1) * acos(-1) / (double)attrs->length));
    return nt_scope_end_keeping(
        scope, nt_view(nt_complex(nt_cos(angles), nt_sin(angles)), NT_SHAPE(1, count, 1)));
}

/* The spectrum of the conjugate chirp at the lags from 1 - given to kept - 1. */
static nt_tensor *filter_for(const nt_invocation *call, nt_tensor *turns, nt_fft_attrs longer) {
    const nt_scope scope = nt_scope_begin();
    const int64_t before = nt_max64(nt_size(call->in.items[0], ALONG) - 1, 0),
                  kept = nt_size(call->out[0], ALONG);
    nt_tensor *lags = nt_zeros(NT_SHAPE(1, longer.length, 1), nt_options_of(turns));
    nt_copy_(nt_narrow(lags, ALONG, 0, kept), nt_narrow(turns, ALONG, 0, kept), false);
    nt_copy_(nt_narrow(lags, ALONG, longer.length - before, before),
             nt_flip(nt_narrow(turns, ALONG, 1, before), NT_INTS(ALONG)), false);
    nt_neg_(nt_imag(lags));
    return nt_scope_end_keeping(scope,
                                run(call->name, lags, longer, longer.length, nt_dtype_of(turns)));
}

/* Ends the scope, keeping x times the first of `factors`, and with `mirrored` twice that for those
 * of a spectrum of that length which have a mirror image. */
static nt_tensor *keep_product(nt_scope scope, nt_tensor *x, nt_tensor *factors, int64_t mirrored) {
    x = nt_mul(x, nt_narrow(factors, ALONG, 0, nt_size(x, ALONG)));
    if (mirrored)
        nt_mul_(nt_view_as_real(nt_slice(x, ALONG, 1, (mirrored + 1) / 2, 1)), nt_integer(2));
    return nt_scope_end_keeping(scope, x);
}

/* Bluestein's algorithm: since 2jk = j^2 + k^2 - (j - k)^2, the transform is a convolution with a
 * chirp, which transforms of a longer and more convenient length can do. */
static void by_convolution(const nt_invocation *call) {
    const nt_fft_attrs *attrs = call->attrs;
    nt_tensor *x = call->in.items[0], *out = call->out[0];
    const int64_t given = nt_size(x, ALONG), kept = nt_size(out, ALONG),
                  mirrored = attrs->doubles ? attrs->length : 0;
    const nt_dtype dtype = nt_complex_dtype(nt_real_dtype(nt_dtype_of(x)));
    nt_fft_attrs longer = {.length = 1, .scale = 1};
    while (longer.length < given + kept) longer.length *= 2;
    if (longer.length / 4 * 3 >= given + kept) longer.length = longer.length / 4 * 3;
    nt_tensor *turns = chirp(attrs, nt_max64(given, kept), (nt_options){dtype, call->device});
    const nt_scope scope = nt_scope_begin();
    nt_tensor *filter = filter_for(call, turns, longer);
    const nt_scope forward = nt_scope_begin();
    x = keep_product(nt_scope_begin(), x, turns, attrs->inverse ? mirrored : 0);
    x = keep_product(forward, run(call->name, x, longer, longer.length, dtype), filter, 0);
    longer.inverse = true;
    longer.scale = attrs->scale / (double)longer.length;
    x = keep_product(scope, run(call->name, x, longer, kept, dtype), turns,
                     attrs->inverse ? 0 : mirrored);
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
