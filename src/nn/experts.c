/* A mixture of experts: the rows are sorted by expert, so that each expert is one matmul. */
#include "novatorch/novatorch.h"

static bool operands_ok(nt_tensor *x, nt_tensor *router, nt_tensor *up, nt_tensor *down,
                        int64_t chosen) {
    if (!nt_inputs_ok("mixture_of_experts", x, router, up, down)) return false;
    if (nt_ndim(x) >= 1 && nt_ndim(router) == 2 && nt_ndim(up) == 3 && nt_ndim(down) == 3 &&
        chosen >= 1 && chosen <= nt_size(router, 0))
        return true;
    return nt_fail(NT_ERROR_SHAPE,
                   "mixture_of_experts: got router %s, up %s and down %s, and %lld to choose; pass "
                   "[experts, width], [experts, 2 * hidden, width] and [experts, width, hidden], "
                   "and choose from 1 to all",
                   nt_shape_text(router).str, nt_shape_text(up).str, nt_shape_text(down).str,
                   (long long)chosen);
}

static nt_tensor *by_experts(nt_tensor *x, nt_tensor *weights, nt_tensor *ends) {
    return nt_grouped_mm(x, nt_transpose(nt_cast(weights, nt_dtype_of(x)), 1, 2), ends, NULL,
                         NT_DTYPE_DEFAULT);
}

nt_tensor *nt_mixture_of_experts(nt_tensor *x, nt_tensor *router, nt_tensor *up, nt_tensor *down,
                                 int64_t chosen, bool normalize) {
    if (!operands_ok(x, router, up, down, chosen)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = nt_reshape(x, NT_SHAPE(-1, nt_size(x, -1)));
    nt_tensor *logits = nt_linear(rows, router, NULL);
    rows = nt_cast(rows, nt_dtype_of(logits)); /* which autocast may have narrowed */
    nt_tensor *all_shares =
        nt_softmax(nt_cast(logits, nt_promote_types(nt_dtype_of(logits), NT_FLOAT32)), -1);
    const nt_ranked best = nt_topk(all_shares, chosen, -1, true);
    nt_tensor *shares = best.values;
    if (normalize) shares = nt_div(shares, nt_sum(shares, NT_INTS(-1), true, NT_DTYPE_DEFAULT));

    const nt_ranked sorted = nt_sort(nt_flatten(best.indices, 0, 1), 0, false);
    nt_tensor *experts = nt_arange(0, nt_size(router, 0), 1, nt_options_of(best.indices));
    nt_tensor *ends = nt_searchsorted(sorted.values, experts, true);
    nt_tensor *y = nt_index_select(rows, 0, nt_floor_divide(sorted.indices, nt_integer(chosen)));
    y = by_experts(nt_swiglu(by_experts(y, up, ends)), down, ends);
    y = nt_index_select(y, 0, nt_sort(sorted.indices, 0, false).indices);
    y = nt_mul(nt_unflatten(y, 0, NT_INTS(-1, chosen)), nt_unsqueeze(shares, -1));
    y = nt_cast(nt_sum(y, NT_INTS(1), false, NT_DTYPE_DEFAULT), nt_dtype_of(rows));
    return nt_scope_end_keeping(scope, nt_reshape(y, nt_shape(x)));
}
