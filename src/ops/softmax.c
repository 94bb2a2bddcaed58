/* Softmax and its logarithm. */
#include "dispatch/attrs/softmax.h"
#include "ops/ops.h"

const nt_op nt_op_softmax_backward = {.name = "softmax_backward",
                                      .inputs = "dy y",
                                      .outputs = "dx",
                                      NT_ATTRS(nt_softmax_attrs, log),
                                      .infer = nt_infer_like_first,
                                      NT_KERNELS(softmax_backward)};

static void gradient(nt_gradient *g) {
    nt_tensor *dy = g->output_gradients[0], *y = g->out[0];
    if (!nt_grad_enabled()) {
        g->input_gradients[0] =
            nt_apply_one(&nt_op_softmax_backward, g->attrs, NT_LIST(nt_contiguous(dy), y));
        return;
    }
    /* The same in ops that have gradients of their own. */
    const bool log = ((const nt_softmax_attrs *)g->attrs)->log;
    nt_tensor *sum = nt_sum(log ? dy : nt_mul(dy, y), NT_INTS(-1), true, NT_DTYPE_DEFAULT);
    g->input_gradients[0] =
        nt_evaluate(log ? "dy - exp(y) * sum" : "y * (dy - sum)", "dy y sum", NT_LIST(dy, y, sum));
}

const nt_op nt_op_softmax = {.name = "softmax",
                             .inputs = "x",
                             .outputs = "y",
                             NT_ATTRS(nt_softmax_attrs, log),
                             .autocast = NT_AUTOCAST_GPU_FLOAT32,
                             .infer = nt_infer_like_first,
                             .batch = nt_batch_leading,
                             .gradient = gradient,
                             .saved = {.out = NT_BIT(0)},
                             NT_KERNELS(softmax)};

static nt_tensor *softmax(const char *op, nt_tensor *x, int64_t dim, bool log) {
    if (!nt_inputs_ok(op, x) || !nt_check_float(op, "an input", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int ndim = x->layout.ndim, along = nt_dim_index(op, dim, ndim);
    const bool is_last = along == ndim - 1;
    nt_tensor *rows = is_last ? x : ndim ? nt_transpose(x, along, -1) : nt_unsqueeze(x, 0);
    nt_tensor *y =
        nt_apply_one(&nt_op_softmax, &(nt_softmax_attrs){log}, NT_LIST(nt_contiguous(rows)));
    if (!is_last)
        y = ndim ? nt_contiguous(nt_transpose(y, along, -1)) : nt_reshape_result(y, NT_NO_INTS);
    return nt_scope_end_keeping(scope, y);
}

nt_tensor *nt_softmax(nt_tensor *x, int64_t dim) { return softmax("softmax", x, dim, false); }
nt_tensor *nt_log_softmax(nt_tensor *x, int64_t dim) {
    return softmax("log_softmax", x, dim, true);
}
