/* Ops that give values with their positions. The values are gathered, and so have a gradient. */
#include "dispatch/attrs/reduce.h"
#include "ops/ops.h"

const nt_op nt_op_sort = {.name = "sort",
                          .inputs = "x",
                          .outputs = "positions",
                          NT_ATTRS(nt_sort_attrs, descending, wanted),
                          NT_KERNELS(sort)};

static nt_ranked extreme(nt_tensor *x, int64_t dim, bool keepdim,
                         nt_tensor *(*find)(nt_tensor *, nt_ints, bool)) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *indices = find(x, NT_INTS(dim), true), *values = nt_gather(x, dim, indices);
    if (values && !keepdim && x->layout.ndim) {
        indices = nt_squeeze(indices, NT_INTS(dim));
        values = nt_reshape_result(values, nt_shape(indices));
    }
    return nt_scope_end_keeping_ranked(scope, values, indices);
}

nt_ranked nt_max(nt_tensor *x, int64_t dim, bool keepdim) {
    return extreme(x, dim, keepdim, nt_argmax);
}
nt_ranked nt_min(nt_tensor *x, int64_t dim, bool keepdim) {
    return extreme(x, dim, keepdim, nt_argmin);
}

/* The first `count` along `dim`, or with a negative count, all. */
static nt_ranked first_in_order(const char *op, nt_tensor *x, int64_t dim, bool descending,
                                int64_t count) {
    if (!nt_inputs_ok(op, x) || !nt_check_real(op, x)) return (nt_ranked){0};
    const nt_scope scope = nt_scope_begin();
    const int along = nt_dim_index(op, dim, x->layout.ndim);
    const int64_t length = x->layout.ndim ? x->layout.shape[along] : 1;
    if (count > length)
        nt_fail(NT_ERROR_RUNTIME, "%s: k is %lld, but the dimension has only %lld elements", op,
                (long long)count, (long long)length);
    nt_tensor *lines = nt_contiguous(nt_movedim(nt_detach(x), along, -1));
    const nt_ints flat = NT_SHAPE(length ? nt_numel(x) / length : 0, length);
    const nt_sort_attrs attrs = {.descending = descending, .wanted = count};
    nt_layout result;
    nt_layout_init(&result, op, NT_INT64, flat);
    nt_tensor *order = nt_apply_as(&nt_op_sort, &attrs, NT_LIST(nt_view(lines, flat)), &result);
    order = nt_movedim(nt_view(order, nt_shape(lines)), -1, along);
    if (count >= 0 && count < length)
        order = nt_clone(nt_narrow(order, along, 0, count), NT_CONTIGUOUS_FORMAT);
    order = nt_contiguous(order);
    return nt_scope_end_keeping_ranked(scope, nt_gather(x, along, order), order);
}

nt_ranked nt_sort(nt_tensor *x, int64_t dim, bool descending) {
    return first_in_order("sort", x, dim, descending, -1);
}

nt_ranked nt_topk(nt_tensor *x, int64_t k, int64_t dim, bool largest) {
    if (k < 0) nt_fail(NT_ERROR_RUNTIME, "topk: got k = %lld; pass 0 or more", (long long)k);
    return first_in_order("topk", x, dim, largest, k);
}
