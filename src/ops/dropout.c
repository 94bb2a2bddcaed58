/* Dropout. */
#include <math.h>

#include "dispatch/attrs/elementwise.h"
#include "ops/ops.h"

bool nt_dropout_terms(const char *op, double p, uint32_t *threshold, double *scale) {
    if (!(p >= 0 && p <= 1))
        return nt_fail(NT_ERROR_VALUE, "%s: the probability has to be between 0 and 1, but got %g",
                       op, p);
    *threshold = (uint32_t)lround(p * 65536);
    *scale = p < 1 ? 1 / (1 - p) : 0;
    return true;
}

static void dropout_gradient(nt_gradient *g);

const nt_op nt_op_dropout = {.name = "dropout",
                             .inputs = "x",
                             .outputs = "y",
                             .attrs_bytes = sizeof(nt_dropout_attrs),
                             .infer = nt_infer_like_first,
                             .tangents = nt_tangents_of_linear,
                             .batch = nt_batch_dropout,
                             .gradient = dropout_gradient,
                             NT_KERNELS(dropout)};

/* The mask is not saved: the same seed and offset give it again. */
static void dropout_gradient(nt_gradient *g) {
    g->input_gradients[0] =
        nt_apply_one(&nt_op_dropout, g->attrs, NT_LIST(nt_contiguous(g->output_gradients[0])));
}

/* The result keeps the order of x's dimensions in memory, which spares a copy. */
static nt_tensor *drop_in_memory_order(nt_tensor *x, const nt_dropout_attrs *attrs) {
    if (nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT))
        return nt_apply_one(&nt_op_dropout, attrs, NT_LIST(x));
    nt_layout dense;
    if (!nt_layout_like(&dense, "dropout", &x->layout, x->layout.dtype, NT_PRESERVE_FORMAT))
        return NULL;
    int64_t order[NT_MAX_DIMS], places[NT_MAX_DIMS] = {0};
    for (int d = 0; d < dense.ndim; d++) {
        for (int other = 0; other < dense.ndim; other++)
            places[d] += dense.strides[other] > dense.strides[d] ||
                         (dense.strides[other] == dense.strides[d] && other < d);
        order[places[d]] = d;
    }
    nt_tensor *ordered = nt_contiguous(nt_permute(x, (nt_ints){order, dense.ndim}));
    return nt_permute(nt_apply_one(&nt_op_dropout, attrs, NT_LIST(ordered)),
                      (nt_ints){places, dense.ndim});
}

nt_tensor *nt_dropout(nt_tensor *x, double p, bool training) {
    nt_dropout_attrs attrs = {0};
    if (!nt_inputs_ok("dropout", x) ||
        !nt_dropout_terms("dropout", p, &attrs.threshold, &attrs.scale))
        return NULL;
    if (!training || p == 0) return nt_scope_hold(x);
    if (!nt_check_float("dropout", "an input", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (nt_is_in_vmap()) { /* a draw knows what the samples are to get */
        nt_tensor *draws = nt_rand(nt_shape(x), (nt_options){NT_FLOAT32, nt_device_of(x)}, NULL);
        const nt_tensors operands = NT_LIST(x, draws, nt_number(p), nt_number(attrs.scale));
        return nt_scope_end_keeping(scope, nt_evaluate("u < p ? 0 : x * s", "x u p s", operands));
    }
    attrs.random = nt_next_random(NULL, nt_device_of(x));
    return nt_scope_end_keeping(scope, drop_in_memory_order(x, &attrs));
}
