/* Running sums, products and extremes. The gradients are scans from the other end. */
#include "dispatch/attrs/scan.h"

#include "ops/composite/complex.h"
#include "ops/ops.h"

enum { ALONG = 1 }; /* of [outer, length, inner] */
enum { X, FACTORS };

static nt_tensor *run(const char *name, nt_scan_attrs attrs, nt_tensor *x, nt_tensor *factors) {
    if (!nt_inputs_ok(name, x)) return NULL;
    const bool gives_floats = nt_dtype_is_float(nt_dtype_of(x)) && attrs.kind != NT_SCAN_ARGMAX &&
                              attrs.kind != NT_SCAN_ARGMIN;
    nt_tensor *out = NULL;
    nt_layout result;
    nt_layout_init(&result, name, gives_floats ? nt_dtype_of(x) : NT_INT64, nt_shape(x));
    const nt_invocation call = {
        .op = &nt_op_scan,
        .name = name,
        .attrs = &attrs,
        .in = NT_LIST(nt_contiguous(x), factors ? nt_contiguous(factors) : NULL),
        .out = &out,
        .out_count = 1,
        .results = &result};
    return nt_apply(call) ? out : NULL;
}

static nt_tensor *recur(const nt_gradient *g, nt_tensor *x, nt_tensor *factors, bool reverse) {
    return run(g->name, (nt_scan_attrs){NT_SCAN_RECURRENCE, reverse}, x, factors);
}

/* Each line moved one position on, with `first` before it. */
static nt_tensor *delayed(nt_tensor *x, double first) {
    if (nt_size(x, ALONG) == 0) return x;
    return nt_pad(nt_slice(x, ALONG, 0, -1, 1), NT_INTS(0, 0, 1, 0), NT_PAD_CONSTANT, first);
}

static nt_tensor *widened(nt_tensor *x) { return nt_cast(x, nt_compute_dtype(nt_dtype_of(x))); }

/* The product before each value, times what the later ones make of it. Nothing is divided. */
static nt_tensor *product_gradient(const nt_gradient *g) {
    nt_tensor *x = widened(g->in[X]);
    nt_tensor *y = x == g->in[X] ? g->out[0] : nt_cumprod(x, ALONG, NT_DTYPE_DEFAULT);
    nt_tensor *after = recur(g, widened(g->output_gradients[0]), x, true);
    return nt_evaluate("before * (before == 0 && isinf(after) ? 0 : after)", "before after",
                       NT_LIST(delayed(y, 1), after));
}

/* Far from zero the result has rounded away the logarithm of the sum, so the weights are made anew,
 * relative to the running maximum. */
static nt_tensor *logsumexp_gradient(const nt_gradient *g) {
    const char *ratio = "exp(isinf(a) && a == b ? 0 : a - b)";
    nt_tensor *x = widened(g->in[X]), *peaks = nt_cummax(nt_detach(x), ALONG).values;
    nt_tensor *terms = nt_evaluate(ratio, "a b", NT_LIST(x, peaks));
    nt_tensor *decays = nt_evaluate(ratio, "a b", NT_LIST(delayed(peaks, 0), peaks));
    nt_tensor *shares = nt_div(g->output_gradients[0], recur(g, terms, decays, false));
    return nt_mul(terms, recur(g, shares, decays, true));
}

static void gradient(nt_gradient *g) {
    const nt_scan_attrs *attrs = g->attrs;
    nt_tensor **dx = &g->input_gradients[X];
    if (attrs->kind == NT_SCAN_PRODUCT) *dx = product_gradient(g);
    else if (attrs->kind == NT_SCAN_LOGSUMEXP) *dx = logsumexp_gradient(g);
    else
        *dx = run(g->name, (nt_scan_attrs){attrs->kind, !attrs->reverse}, g->output_gradients[0],
                  g->in[FACTORS]);
    if (!g->needed[FACTORS]) return;
    g->input_gradients[FACTORS] =
        attrs->reverse ? nt_mul(g->out[0], delayed(*dx, 0)) : nt_mul(*dx, delayed(g->out[0], 0));
}

static nt_operand_set saves(const void *attrs, uint32_t needed) {
    (void)needed;
    switch (((const nt_scan_attrs *)attrs)->kind) {
    case NT_SCAN_PRODUCT: return (nt_operand_set){NT_BIT(X), NT_BIT(0)};
    case NT_SCAN_LOGSUMEXP: return (nt_operand_set){NT_BIT(X), 0};
    case NT_SCAN_RECURRENCE: return (nt_operand_set){NT_BIT(FACTORS), NT_BIT(0)};
    default: return (nt_operand_set){0};
    }
}

const nt_op nt_op_scan = {.name = "scan",
                          .inputs = "x factors?",
                          .outputs = "y",
                          NT_ATTRS(nt_scan_attrs, kind, reverse),
                          .saves = saves,
                          .batch = nt_batch_rows,
                          .gradient = gradient,
                          NT_KERNELS(scan)};

/* Of x converted to `dtype`, in x's shape. */
static nt_tensor *scan(const char *op, nt_scan_kind kind, nt_tensor *x, int64_t dim,
                       nt_dtype dtype) {
    if (!nt_inputs_ok(op, x) || !nt_check_real(op, x)) return NULL;
    const int along = nt_dim_index(op, dim, x->layout.ndim);
    int64_t sizes[3] = {1, 1, 1};
    for (int d = 0; d < x->layout.ndim; d++)
        sizes[(d >= along) + (d > along)] *= x->layout.shape[d];
    nt_tensor *in = nt_to(x, (nt_options){.dtype = dtype}, NT_CONTIGUOUS_FORMAT, false);
    nt_tensor *out = run(op, (nt_scan_attrs){.kind = kind}, nt_view(in, (nt_ints){sizes, 3}), NULL);
    return nt_reshape_result(out, nt_shape(x));
}

static nt_tensor *accumulate(const char *op, nt_scan_kind kind, nt_tensor *x, int64_t dim,
                             nt_dtype dtype) {
    if (nt_is_complex(x) || nt_dtype_is_complex(dtype))
        return nt_complex_scan(x, dim, dtype, kind == NT_SCAN_PRODUCT);
    if (nt_dtype_of(x) == NT_UINT64 && !dtype) dtype = NT_INT64;
    const nt_scope scope = nt_scope_begin();
    if (!dtype && nt_autocast_widens(x, NT_AUTOCAST_GPU_FLOAT32)) dtype = NT_FLOAT32;
    return nt_scope_end_keeping(scope, nt_cast(scan(op, kind, x, dim, dtype), dtype));
}

nt_tensor *nt_cumsum(nt_tensor *x, int64_t dim, nt_dtype dtype) {
    return accumulate("cumsum", NT_SCAN_SUM, x, dim, dtype);
}
nt_tensor *nt_cumprod(nt_tensor *x, int64_t dim, nt_dtype dtype) {
    return accumulate("cumprod", NT_SCAN_PRODUCT, x, dim, dtype);
}

nt_tensor *nt_logcumsumexp(nt_tensor *x, int64_t dim) {
    const nt_scope scope = nt_scope_begin();
    const nt_dtype dtype = nt_dtype_is_float(nt_dtype_of(x)) ? nt_dtype_of(x) : nt_default_dtype();
    return nt_scope_end_keeping(scope, scan("logcumsumexp", NT_SCAN_LOGSUMEXP, x, dim, dtype));
}

static nt_ranked running_extreme(const char *op, nt_scan_kind kind, nt_tensor *x, int64_t dim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *positions = scan(op, kind, nt_detach(x), dim, NT_DTYPE_DEFAULT);
    return nt_scope_end_keeping_ranked(scope, nt_gather(x, dim, positions), positions);
}

nt_ranked nt_cummax(nt_tensor *x, int64_t dim) {
    return running_extreme("cummax", NT_SCAN_ARGMAX, x, dim);
}
nt_ranked nt_cummin(nt_tensor *x, int64_t dim) {
    return running_extreme("cummin", NT_SCAN_ARGMIN, x, dim);
}
