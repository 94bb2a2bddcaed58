/* Softmax and its logarithm. */
#include "dispatch/attrs/softmax.h"
#include "ops/ops.h"

const nt_op nt_op_softmax_backward = {.name = "softmax_backward",
                                      .inputs = "dy y",
                                      .outputs = "dx",
                                      NT_ATTRS(nt_softmax_attrs, log),
                                      .infer = nt_infer_like_first,
                                      .takes_prologue = true,
                                      .takes_epilogue = true,
                                      NT_KERNELS(softmax_backward)};

static void gradient_along(nt_gradient *g, const nt_op *backward, int64_t dim) {
    nt_tensor *dy = g->output_gradients[0], *y = g->out[0];
    if (!nt_grad_enabled()) {
        g->input_gradients[0] = nt_apply_one(backward, g->attrs, NT_LIST(nt_contiguous(dy), y));
        return;
    }
    /* The same in ops that have gradients of their own. */
    const bool log = ((const nt_softmax_attrs *)g->attrs)->log;
    nt_tensor *sum = nt_sum(log ? dy : nt_mul(dy, y), NT_INTS(dim), true, NT_DTYPE_DEFAULT);
    g->input_gradients[0] =
        nt_evaluate(log ? "dy - exp(y) * sum" : "y * (dy - sum)", "dy y sum", NT_LIST(dy, y, sum));
}

static void gradient(nt_gradient *g) { gradient_along(g, &nt_op_softmax_backward, -1); }

const nt_op nt_op_softmax = {.name = "softmax",
                             .inputs = "x",
                             .outputs = "y",
                             NT_ATTRS(nt_softmax_attrs, log),
                             .autocast = NT_AUTOCAST_GPU_FLOAT32,
                             .infer = nt_infer_like_first,
                             .batch = nt_batch_leading,
                             .gradient = gradient,
                             .saved = {.out = NT_BIT(0)},
                             .takes_prologue = true,
                             .takes_epilogue = true,
                             NT_KERNELS(softmax)};

const nt_op nt_op_softmax_columns_backward = {.name = "softmax_backward",
                                              .inputs = "dy y",
                                              .outputs = "dx",
                                              NT_ATTRS(nt_softmax_attrs, log),
                                              .infer = nt_infer_like_first,
                                              NT_KERNELS(softmax_columns_backward)};

static void columns_gradient(nt_gradient *g) {
    gradient_along(g, &nt_op_softmax_columns_backward, 1);
}

const nt_op nt_op_softmax_columns = {.name = "softmax",
                                     .inputs = "x",
                                     .outputs = "y",
                                     NT_ATTRS(nt_softmax_attrs, log),
                                     .autocast = NT_AUTOCAST_GPU_FLOAT32,
                                     .infer = nt_infer_like_first,
                                     .batch = nt_batch_rows,
                                     .gradient = columns_gradient,
                                     .saved = {.out = NT_BIT(0)},
                                     NT_KERNELS(softmax_columns)};

/* A contiguous x as [outer, length, inner], or NULL if its lines are so few that rows are faster.
 */
static nt_tensor *as_columns(nt_tensor *x, int along) {
    enum { LEAST_INNER = 8, LONGEST = 4096, LINES_PER_VALUE = 4 };
    int64_t sizes[3] = {1, 1, 1};
    for (int d = 0; d < nt_ndim(x); d++) sizes[(d >= along) + (d > along)] *= nt_size(x, d);
    const bool suits = sizes[2] >= LEAST_INNER && sizes[1] <= LONGEST &&
                       sizes[0] * sizes[2] >= LINES_PER_VALUE * sizes[1];
    return suits && nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) ? nt_view(x, (nt_ints){sizes, 3})
                                                              : NULL;
}

static nt_tensor *softmax(const char *op, nt_tensor *x, int64_t dim, bool log) {
    if (!nt_inputs_ok(op, x) || !nt_check_float(op, "an input", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int ndim = x->layout.ndim, along = nt_dim_index(op, dim, ndim);
    const bool is_last = along == ndim - 1;
    nt_tensor *columns = is_last ? NULL : as_columns(x, along);
    if (columns) {
        columns = nt_apply_one(&nt_op_softmax_columns, &(nt_softmax_attrs){log}, NT_LIST(columns));
        return nt_scope_end_keeping(scope, nt_reshape_result(columns, nt_shape(x)));
    }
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
