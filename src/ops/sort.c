/* Ops that give values with their positions. */
#include "dispatch/attrs/sort.h"

#include "ops/ops.h"

enum { POSITIONS, VALUES };

static void gradient(nt_gradient *g) {
    g->input_gradients[0] =
        nt_scatter_(nt_zeros_for(g->in_ports), 1, g->out[POSITIONS], g->output_gradients[VALUES]);
}

const nt_op nt_op_sort = {.name = "sort",
                          .inputs = "x",
                          .outputs = "positions values?",
                          NT_ATTRS(nt_sort_attrs, descending, first),
                          .batch = nt_batch_rows,
                          .gradient = gradient,
                          .saved = {.out = NT_BIT(POSITIONS)},
                          NT_KERNELS(sort)};

const nt_op nt_op_search = {.name = "searchsorted",
                            .inputs = "sorted values",
                            .outputs = "positions",
                            NT_ATTRS(nt_search_attrs, right),
                            .batch = nt_batch_rows,
                            NT_KERNELS(search)};

/* Ends the scope, keeping the values of x at `indices` along `dim`, and those. */
static nt_ranked keep_ranked(nt_scope scope, nt_tensor *x, int64_t dim, nt_tensor *indices,
                             bool keepdim) {
    indices = nt_contiguous(indices);
    nt_tensor *values = nt_gather(x, dim, indices);
    if (values && !keepdim && x->layout.ndim) {
        indices = nt_squeeze(indices, NT_INTS(dim));
        values = nt_reshape_result(values, nt_shape(indices));
    }
    return nt_scope_end_keeping_ranked(scope, values, indices);
}

nt_ranked nt_max(nt_tensor *x, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    return keep_ranked(scope, x, dim, nt_argmax(x, NT_INTS(dim), true), keepdim);
}

nt_ranked nt_min(nt_tensor *x, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    return keep_ranked(scope, x, dim, nt_argmin(x, NT_INTS(dim), true), keepdim);
}

static int64_t length_along(const char *op, nt_tensor *x, int64_t dim) {
    if (!nt_inputs_ok(op, x) || !nt_check_real(op, x)) return 0;
    const int along = nt_dim_index(op, dim, x->layout.ndim);
    return x->layout.ndim ? x->layout.shape[along] : 1;
}

static int64_t filled_length_along(const char *op, nt_tensor *x, int64_t dim) {
    const int64_t length = length_along(op, x, dim);
    if (length == 0)
        nt_fail(NT_ERROR_INDEX, "%s: dimension %lld of %s is empty", op, (long long)dim,
                nt_shape_text(x).str);
    return length;
}

/* The positions along `dim` of `count` values in sorted order, and if asked, those values. */
static nt_ranked in_order(const char *op, nt_tensor *x, int64_t dim, nt_sort_attrs attrs,
                          int64_t count, bool gives_values) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *lines =
        nt_contiguous(nt_movedim(nt_atleast(gives_values ? x : nt_detach(x), 1), dim, -1));
    if (!lines) return nt_scope_end_keeping_ranked(scope, NULL, NULL);
    const int64_t length = nt_size(lines, -1), rows = length ? nt_numel(x) / length : 0;
    nt_layout shape = lines->layout, results[2];
    shape.shape[shape.ndim - 1] = count;
    shape.ndim = nt_ndim(x);
    nt_layout_init(&results[POSITIONS], op, NT_INT64, NT_SHAPE(rows, count));
    nt_layout_init(&results[VALUES], op, nt_dtype_of(x), NT_SHAPE(rows, count));
    nt_tensor *out[2] = {0};
    const nt_invocation call = {.op = &nt_op_sort,
                                .name = op,
                                .attrs = &attrs,
                                .in = NT_LIST(nt_view(lines, NT_SHAPE(rows, length))),
                                .out = out,
                                .out_count = gives_values ? 2 : 1,
                                .results = results};
    nt_apply(call);
    const bool is_last = nt_dim_index(op, dim, shape.ndim) >= shape.ndim - 1;
    for (int i = 0; i < call.out_count; i++) {
        out[i] = nt_reshape_result(out[i], nt_layout_shape(&shape));
        if (!is_last) out[i] = nt_clone(nt_movedim(out[i], -1, dim), NT_CONTIGUOUS_FORMAT);
    }
    return nt_scope_end_keeping_ranked(scope, out[VALUES], out[POSITIONS]);
}

nt_ranked nt_sort(nt_tensor *x, int64_t dim, bool descending) {
    if (nt_dtype_of(x) == NT_UINT64) { /* with the first bit flipped, int64 has the same order */
        const nt_scope scope = nt_scope_begin();
        nt_tensor *keys = nt_bitwise_xor(nt_cast(x, NT_INT64), nt_integer(INT64_MIN));
        nt_tensor *order = nt_sort(keys, dim, descending).indices;
        return nt_scope_end_keeping_ranked(scope, nt_gather(x, dim, order), order);
    }
    const nt_sort_attrs attrs = {.descending = descending};
    return in_order("sort", x, dim, attrs, length_along("sort", x, dim), true);
}

nt_ranked nt_topk(nt_tensor *x, int64_t k, int64_t dim, bool largest) {
    const int64_t length = length_along("topk", x, dim);
    if (k < 0) nt_fail(NT_ERROR_RUNTIME, "topk: got k = %lld; pass 0 or more", (long long)k);
    if (k > length)
        nt_fail(NT_ERROR_RUNTIME, "topk: k is %lld, but the dimension has only %lld elements",
                (long long)k, (long long)length);
    return in_order("topk", x, dim, (nt_sort_attrs){.descending = largest}, nt_ndim(x) ? k : 1,
                    true);
}

nt_ranked nt_kthvalue(nt_tensor *x, int64_t k, int64_t dim, bool keepdim) {
    const int64_t length = filled_length_along("kthvalue", x, dim);
    if (k < 1 || k > length)
        nt_fail(NT_ERROR_RUNTIME, "kthvalue: got k=%lld; pass 1 to %lld", (long long)k,
                (long long)length);
    const nt_scope scope = nt_scope_begin();
    const nt_sort_attrs attrs = {.first = nt_max64(k, 1) - 1};
    return keep_ranked(scope, x, dim, in_order("kthvalue", x, dim, attrs, 1, false).indices,
                       keepdim);
}

/* A NaN is the median of its line. */
static void prefer_nan(nt_tensor *positions, nt_tensor *x, int64_t dim) {
    const nt_scope scope = nt_scope_begin();
    const nt_ranked greatest = nt_max(nt_detach(x), dim, true);
    nt_pointwise(NT_PRIMITIVE_where,
                 NT_LIST(nt_isnan(greatest.values), greatest.indices, positions), positions);
    nt_scope_end(scope);
    nt_unwritten(positions);
}

nt_ranked nt_median(nt_tensor *x, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    const nt_sort_attrs attrs = {.first = (filled_length_along("median", x, dim) - 1) / 2};
    nt_tensor *middle = in_order("median", x, dim, attrs, 1, false).indices;
    if (nt_dtype_is_float(nt_dtype_of(x))) prefer_nan(middle, x, dim);
    return keep_ranked(scope, x, dim, middle, keepdim);
}

nt_ranked nt_mode(nt_tensor *x, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    const int64_t length = filled_length_along("mode", x, dim);
    const nt_scope sorting = nt_scope_begin();
    nt_ranked sorted = nt_sort(nt_movedim(nt_atleast(nt_detach(x), 1), dim, -1), -1, false);
    sorted = nt_scope_end_keeping_ranked(
        sorting, nt_searchsorted(sorted.values, sorted.values, false), sorted.indices);
    /* Each value's count of the equals before it, negated. It is least where a longest run ends. */
    nt_tensor *firsts =
        nt_sub_(sorted.values, nt_arange(0, length, 1, nt_options_of(sorted.values)));
    nt_tensor *found = nt_gather(sorted.indices, -1, nt_argmin(firsts, NT_INTS(-1), true));
    return keep_ranked(scope, x, dim,
                       nt_ndim(x) ? nt_movedim(found, -1, dim) : nt_view(found, NT_NO_INTS),
                       keepdim);
}

nt_tensor *nt_searchsorted(nt_tensor *sorted, nt_tensor *values, bool right) {
    const char *op = nt_op_search.name;
    if (!nt_inputs_ok(op, sorted, values) || !nt_check_real(op, sorted) ||
        !nt_check_real(op, values))
        return NULL;
    const int batch_dims = nt_ndim(sorted) - 1;
    if (batch_dims < 0 ||
        (batch_dims > 0 && !nt_same_ints((nt_ints){nt_shape(sorted).items, batch_dims},
                                         (nt_ints){nt_shape(values).items, nt_ndim(values) - 1})))
        return nt_fail(NT_ERROR_SHAPE,
                       "searchsorted: got a sequence %s and values %s; pass a vector, or the same "
                       "leading dimensions",
                       nt_shape_text(sorted).str, nt_shape_text(values).str);
    const nt_scope scope = nt_scope_begin();
    nt_options common = {nt_result_type(NT_LIST(sorted, values)),
                         nt_device_of(nt_is_host_scalar(values) ? sorted : values)};
    if (!nt_dtype_is_float(common.dtype))
        common.dtype = nt_promote_types(nt_dtype_of(sorted), nt_dtype_of(values));
    const int64_t width = batch_dims ? nt_size(values, -1) : nt_numel(values);
    int64_t rows = 1;
    for (int d = 0; d < batch_dims; d++) rows *= nt_size(sorted, d);
    nt_tensor *keys = nt_contiguous(
        nt_cast(nt_cast(nt_detach(sorted), common.dtype), nt_compute_dtype(common.dtype)));
    nt_tensor *sought = nt_to(nt_detach(values), common, NT_CONTIGUOUS_FORMAT, false);
    nt_layout result;
    nt_layout_init(&result, op, NT_INT64, NT_SHAPE(rows, width));
    const nt_tensors in = NT_LIST(nt_view(keys, NT_SHAPE(rows, nt_size(sorted, -1))),
                                  nt_view(sought, NT_SHAPE(rows, width)));
    nt_tensor *positions = nt_apply_as(&nt_op_search, &(nt_search_attrs){right}, in, &result);
    return nt_scope_end_keeping(scope, nt_reshape_result(positions, nt_shape(values)));
}
