/* Order statistics and other summaries that are made of reductions and sort. */
#include "novatorch/statistics.h"

#include <math.h>

#include "ops/ops.h"

nt_tensor *nt_nansum(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *present = nt_masked_fill(x, nt_isnan(x), nt_integer(0));
    return nt_scope_end_keeping(scope, nt_sum(present, dims, keepdim, dtype));
}

nt_tensor *nt_nanmean(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype) {
    if (!nt_check_mean_dtype("nanmean", dtype)) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (dtype == NT_DTYPE_DEFAULT) dtype = nt_dtype_of(x);
    nt_tensor *count = nt_sum(nt_eq(x, x), dims, keepdim, NT_INT64);
    nt_tensor *sum = nt_nansum(x, dims, keepdim, nt_promote_types(dtype, NT_FLOAT32));
    nt_tensor *mean = nt_div(sum, count);
    return nt_scope_end_keeping(scope, nt_dtype_is_float(dtype) ? nt_cast(mean, dtype) : mean);
}

nt_tensor *nt_count_nonzero(nt_tensor *x, nt_ints dims) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_sum(nt_ne(x, nt_integer(0)), dims, false, NT_INT64));
}

nt_tensor *nt_diff(nt_tensor *x, int64_t times, int64_t dim) {
    if (times < 0)
        return nt_fail(NT_ERROR_RUNTIME, "diff: got n=%lld; pass 0 or more", (long long)times);
    const nt_scope scope = nt_scope_begin();
    nt_dim_index("diff", dim, nt_ndim(x));
    for (int64_t i = 0; i < times && nt_size(x, dim) > 0; i++) {
        nt_tensor *later = nt_slice(x, dim, 1, INT64_MAX, 1), *earlier = nt_slice(x, dim, 0, -1, 1);
        x = nt_dtype_of(x) == NT_BOOL ? nt_ne(later, earlier) : nt_sub(later, earlier);
    }
    return nt_scope_end_keeping(scope, x);
}

/* Each round doubles the stretch that a position has summed. */
nt_tensor *nt_logcumsumexp(nt_tensor *x, int64_t dim) {
    if (!nt_inputs_ok("logcumsumexp", x) || !nt_check_real("logcumsumexp", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int64_t length = nt_size(nt_atleast(x, 1), nt_dim_index("logcumsumexp", dim, nt_ndim(x)));
    nt_tensor *y =
        nt_clone(nt_cast(x, nt_promote_types(nt_dtype_of(x), NT_FLOAT32)), NT_PRESERVE_FORMAT);
    for (int64_t reach = 1; reach < length; reach *= 2) {
        nt_tensor *later =
            nt_logaddexp(nt_slice(y, dim, reach, length, 1), nt_slice(y, dim, 0, -reach, 1));
        y = nt_cat(NT_LIST(nt_slice(y, dim, 0, reach, 1), later), dim);
    }
    return nt_scope_end_keeping(scope,
                                nt_dtype_is_float(nt_dtype_of(x)) ? nt_cast(y, nt_dtype_of(x)) : y);
}

nt_tensor *nt_trapezoid(nt_tensor *y, nt_tensor *widths, int64_t dim) {
    if (!nt_inputs_ok("trapezoid", y)) return NULL;
    const nt_scope scope = nt_scope_begin();
    /* The sum of two sides would wrap in a narrow integer. */
    if (nt_kind_of(nt_dtype_of(y)) == NT_KIND_INTEGER) y = nt_cast(y, NT_INT64);
    const nt_tensors sides =
        NT_LIST(nt_slice(y, dim, 0, -1, 1), nt_slice(y, dim, 1, INT64_MAX, 1), widths);
    nt_tensor *areas = nt_evaluate("(left + right) / 2 * width", "left right width", sides);
    return nt_scope_end_keeping(scope, nt_sum(areas, NT_INTS(dim), false, NT_DTYPE_DEFAULT));
}

nt_tensor *nt_cov(nt_tensor *x, double correction) {
    if (!nt_inputs_ok("cov", x) || !nt_check_real("cov", x)) return NULL;
    if (nt_ndim(x) > 2)
        return nt_fail(NT_ERROR_SHAPE, "cov: got %s; pass [variables, observations]",
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    x = nt_atleast(nt_dtype_is_float(nt_dtype_of(x)) ? x : nt_cast(x, nt_default_dtype()), 2);
    nt_tensor *centred = nt_sub(x, nt_mean(x, NT_INTS(1), true, NT_DTYPE_DEFAULT));
    nt_tensor *divisor = nt_number(fmax((double)nt_size(x, 1) - correction, 0));
    nt_tensor *y = nt_div(nt_matmul(centred, nt_transpose(centred, 0, 1)), divisor);
    return nt_scope_end_keeping(scope, nt_squeeze(y, NT_NO_INTS));
}

nt_tensor *nt_corrcoef(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *covariances = nt_atleast(nt_cov(x, 1), 2);
    nt_tensor *variances = nt_diagonal(covariances, 0, 0, 1);
    nt_tensor *y = nt_evaluate("clamp(c / sqrt(a) / sqrt(b), -1, 1)", "c a b",
                               NT_LIST(covariances, variances, nt_unsqueeze(variances, 1)));
    return nt_scope_end_keeping(scope, nt_squeeze(y, NT_NO_INTS));
}

nt_tensor *nt_renorm(nt_tensor *x, double order, int64_t dim, double max_norm) {
    if (nt_inputs_ok("renorm", x) && nt_ndim(x) < 2)
        return nt_fail(NT_ERROR_SHAPE, "renorm: got %s; pass at least 2 dimensions",
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const int along = nt_dim_index("renorm", dim, nt_ndim(x));
    int64_t others[NT_MAX_DIMS];
    for (int i = 0; i + 1 < nt_ndim(x); i++) others[i] = i + (i >= along);
    nt_tensor *norms = nt_vector_norm(x, order, (nt_ints){others, nt_ndim(x) - 1}, true);
    return nt_scope_end_keeping(scope, nt_evaluate("norm > limit ? x * limit / (norm + 1e-7) : x",
                                                   "x norm limit",
                                                   NT_LIST(x, norms, nt_number(max_norm))));
}

/* Ends the scope, keeping the values of x at `indices` along `dim`, and those. */
static nt_ranked keep_ranked(nt_scope scope, nt_tensor *x, int64_t dim, nt_tensor *indices,
                             bool keepdim) {
    if (nt_ndim(x) == 0) indices = nt_view(indices, NT_NO_INTS);
    nt_tensor *values = nt_gather(x, dim, indices);
    indices = nt_contiguous(indices);
    if (!keepdim) {
        values = nt_squeeze(values, NT_INTS(dim));
        indices = nt_squeeze(indices, NT_INTS(dim));
    }
    return nt_scope_end_keeping_ranked(scope, values, indices);
}

static nt_ranked sort_for(const char *op, nt_tensor *x, int64_t dim) {
    if (nt_inputs_ok(op, x) && nt_ndim(x) > 0 && nt_size(x, nt_dim_index(op, dim, nt_ndim(x))) == 0)
        nt_fail(NT_ERROR_INDEX, "%s: dimension %lld of %s is empty", op, (long long)dim,
                nt_shape_text(x).str);
    return nt_sort(nt_atleast(nt_detach(x), 1), dim, false);
}

nt_ranked nt_mode(nt_tensor *x, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    const nt_ranked sorted = sort_for("mode", x, dim);
    nt_tensor *rows = nt_movedim(sorted.values, dim, -1);
    nt_tensor *positions = nt_arange(0, nt_size(rows, -1), 1, nt_options_of(sorted.indices));
    nt_tensor *equals_before =
        nt_movedim(nt_sub(positions, nt_searchsorted(rows, rows, false)), -1, dim);
    nt_tensor *end_of_longest_run = nt_argmax(equals_before, NT_INTS(dim), true);
    return keep_ranked(scope, x, dim, nt_gather(sorted.indices, dim, end_of_longest_run), keepdim);
}

nt_ranked nt_kthvalue(nt_tensor *x, int64_t k, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *order = sort_for("kthvalue", x, dim).indices;
    if (k < 1 || k > nt_size(order, dim))
        nt_fail(NT_ERROR_RUNTIME, "kthvalue: got k=%lld; pass 1 to %lld", (long long)k,
                (long long)nt_size(order, dim));
    return keep_ranked(scope, x, dim, nt_narrow(order, dim, k - 1, 1), keepdim);
}

nt_ranked nt_median(nt_tensor *x, int64_t dim, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    const nt_ranked sorted = sort_for("median", x, dim);
    nt_tensor *middle = nt_narrow(sorted.indices, dim, (nt_size(sorted.values, dim) - 1) / 2, 1);
    nt_tensor *has_nan = nt_isnan(nt_narrow(sorted.values, dim, -1, 1));
    return keep_ranked(scope, x, dim,
                       nt_where(has_nan, nt_narrow(sorted.indices, dim, -1, 1), middle), keepdim);
}

/* Each round doubles the stretch that a position has looked back over. */
static nt_ranked running_extreme(const char *op, nt_tensor *x, int64_t dim, const char *keeps_own) {
    const nt_scope scope = nt_scope_begin();
    nt_dim_index(op, dim, nt_ndim(x));
    nt_tensor *values = nt_movedim(nt_atleast(nt_detach(x), 1), dim, -1);
    const int64_t length = nt_size(values, -1);
    nt_tensor *positions = nt_arange(0, length, 1, (nt_options){NT_INT64, nt_device_of(x)});
    nt_tensor *best = nt_expand(positions, nt_shape(values));
    for (int64_t reach = 1; reach < length; reach *= 2) {
        nt_tensor *back = nt_clamp_min(nt_sub(positions, nt_integer(reach)), nt_integer(0));
        nt_tensor *rival = nt_index_select(best, -1, back);
        const nt_tensors pair = NT_LIST(nt_gather(values, -1, best), nt_gather(values, -1, rival));
        best = nt_where(nt_evaluate(keeps_own, "own rival", pair), best, rival);
    }
    return keep_ranked(scope, x, dim, nt_movedim(best, -1, dim), true);
}

nt_ranked nt_cummax(nt_tensor *x, int64_t dim) {
    return running_extreme("cummax", x, dim, "own >= rival || isnan(own)");
}

nt_ranked nt_cummin(nt_tensor *x, int64_t dim) {
    return running_extreme("cummin", x, dim, "own <= rival || isnan(own)");
}

/* The positions [count] of the quantiles among `length` sorted values, in float64 on the host. */
static nt_tensor *quantile_ranks(nt_tensor *q, int64_t length, nt_quantile_method method) {
    static const char *const formulas[] = {"r", "floor(r)", "ceil(r)", "round(r)",
                                           "(floor(r) + ceil(r)) / 2"};
    q = nt_atleast(nt_to(q, (nt_options){NT_FLOAT64, NT_CPU}, NT_PRESERVE_FORMAT, false), 1);
    nt_tensor *valid = nt_all(nt_evaluate("q >= 0 && q <= 1", "q", NT_LIST(q)), NT_NO_INTS, false);
    if (!nt_item_integer(valid) || nt_ndim(q) > 1)
        return nt_fail(NT_ERROR_RUNTIME, "quantile: q must be a number or a vector, from 0 to 1");
    return nt_evaluate(formulas[method], "r", NT_LIST(nt_mul(q, nt_integer(length - 1))));
}

nt_tensor *nt_quantile(nt_tensor *x, nt_tensor *q, int64_t dim, bool keepdim,
                       nt_quantile_method method) {
    if (!nt_inputs_ok("quantile", x, q)) return NULL;
    if (!nt_dtype_is_float(nt_dtype_of(x)) || nt_numel(x) == 0)
        return nt_fail(NT_ERROR_DTYPE, "quantile: got %s %s; pass at least one float",
                       nt_dtype_name(nt_dtype_of(x)), nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *sorted = nt_sort(nt_movedim(nt_atleast(x, 1), dim, -1), -1, false).values;
    nt_tensor *ranks = quantile_ranks(q, nt_size(sorted, -1), method);
    const nt_options positions = {NT_INT64, nt_device_of(x)};
    nt_tensor *below = nt_to(nt_floor(ranks), positions, NT_PRESERVE_FORMAT, false);
    nt_tensor *above = nt_to(nt_ceil(ranks), positions, NT_PRESERVE_FORMAT, false);
    nt_tensor *weight = nt_to(nt_frac(ranks), nt_options_of(x), NT_PRESERVE_FORMAT, false);
    nt_tensor *y =
        nt_lerp(nt_index_select(sorted, -1, below), nt_index_select(sorted, -1, above), weight);
    y = nt_masked_fill(y, nt_isnan(nt_narrow(sorted, -1, -1, 1)), nt_number((double)NAN));
    y = nt_movedim(y, -1, 0);
    if (keepdim && nt_ndim(x) > 0)
        y = nt_unsqueeze(y, nt_dim_index("quantile", dim, nt_ndim(x)) + 1);
    return nt_scope_end_keeping(scope, nt_ndim(q) == 0 ? nt_select(y, 0, 0) : y);
}
