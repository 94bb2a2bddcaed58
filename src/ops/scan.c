/* Running sums and products. */
#include "dispatch/attrs/reduce.h"
#include "ops/ops.h"

enum { ALONG = 1 }; /* of [outer, length, inner] */

static nt_tensor *sum_from_end(nt_tensor *x) {
    return nt_flip(nt_cumsum(nt_flip(x, NT_INTS(ALONG)), ALONG, NT_DTYPE_DEFAULT), NT_INTS(ALONG));
}

static void cumsum_gradient(nt_gradient *g) {
    g->input_gradients[0] = sum_from_end(g->output_gradients[0]);
}

/* Before the first zero, dividing by x is safe. At it, the products are taken with it left out.
 * After it, every product is zero. */
static void cumprod_gradient(nt_gradient *g) {
    nt_tensor *x = g->in[0], *dy = g->output_gradients[0];
    nt_tensor *is_zero = nt_eq(x, nt_integer(0)),
              *zeros = nt_cumsum(is_zero, ALONG, NT_DTYPE_DEFAULT);
    if (nt_grad_enabled() && nt_item(nt_any(is_zero, NT_NO_INTS, false)) != 0)
        nt_fail(NT_ERROR_UNSUPPORTED,
                "cumprod: its gradient cannot be differentiated again where the input has zeros");
    nt_tensor *is_first =
        nt_evaluate("is_zero && zeros == 1", "is_zero zeros", NT_LIST(is_zero, zeros));
    nt_tensor *without = nt_cumprod(nt_where(is_first, nt_integer(1), x), ALONG, NT_DTYPE_DEFAULT);
    g->input_gradients[0] =
        nt_evaluate("zeros == 0 ? before / x : is_first ? at : 0", "x zeros is_first before at",
                    NT_LIST(x, zeros, is_first, sum_from_end(nt_mul(dy, g->out[0])),
                            sum_from_end(nt_mul(dy, without))));
}

static bool is_sum(const nt_scan_attrs *attrs) { return attrs->kind == NT_REDUCE_SUM; }

static void gradient(nt_gradient *g) { (is_sum(g->attrs) ? cumsum_gradient : cumprod_gradient)(g); }

static nt_operand_set saves(const void *attrs, uint32_t needed) {
    (void)needed;
    return is_sum(attrs) ? (nt_operand_set){0} : (nt_operand_set){NT_BIT(0), NT_BIT(0)};
}

const nt_op nt_op_scan = {.name = "scan",
                          .inputs = "x",
                          .outputs = "y",
                          NT_ATTRS(nt_scan_attrs, kind),
                          .infer = nt_infer_like_first,
                          .gradient = gradient,
                          .saves = saves,
                          NT_KERNELS(scan)};

static nt_tensor *scan(const char *op, nt_reduce_kind kind, nt_tensor *x, int64_t dim,
                       nt_dtype dtype) {
    if (!nt_inputs_ok(op, x) || !nt_check_real(op, x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int along = nt_dim_index(op, dim, x->layout.ndim);
    int64_t sizes[3] = {1, 1, 1};
    for (int d = 0; d < x->layout.ndim; d++)
        sizes[(d >= along) + (d > along)] *= x->layout.shape[d];
    if (!dtype && nt_autocast_widens(x, NT_AUTOCAST_GPU_FLOAT32)) dtype = NT_FLOAT32;
    if (!dtype) dtype = nt_dtype_is_float(x->layout.dtype) ? x->layout.dtype : NT_INT64;
    nt_tensor *in = nt_to(x, (nt_options){.dtype = dtype}, NT_CONTIGUOUS_FORMAT, false);
    if (!nt_dtype_is_float(dtype)) in = nt_cast(in, NT_INT64);
    nt_tensor *out = NULL;
    nt_apply((nt_invocation){.op = &nt_op_scan,
                             .name = op,
                             .attrs = &(nt_scan_attrs){kind},
                             .in = NT_LIST(nt_view(in, (nt_ints){sizes, 3})),
                             .out = &out,
                             .out_count = 1});
    return nt_scope_end_keeping(scope, nt_reshape_result(nt_cast(out, dtype), nt_shape(x)));
}

nt_tensor *nt_cumsum(nt_tensor *x, int64_t dim, nt_dtype dtype) {
    return scan("cumsum", NT_REDUCE_SUM, x, dim, dtype);
}
nt_tensor *nt_cumprod(nt_tensor *x, int64_t dim, nt_dtype dtype) {
    return scan("cumprod", NT_REDUCE_PROD, x, dim, dtype);
}
