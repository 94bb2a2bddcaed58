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

nt_tensor *nt_trapezoid(nt_tensor *y, nt_tensor *widths, int64_t dim) {
    if (!nt_inputs_ok("trapezoid", y)) return NULL;
    const nt_scope scope = nt_scope_begin();
    /* The sum of two sides would wrap in a narrow integer. */
    if (nt_kind_of(nt_dtype_of(y)) == NT_KIND_INTEGER) y = nt_cast(y, NT_INT64);
    const nt_tensors sides =
        NT_LIST(nt_slice(y, dim, 0, -1, 1), nt_slice(y, dim, 1, INT64_MAX, 1), widths);
    const nt_dtype dtype = nt_failed() ? NT_DTYPE_DEFAULT : nt_result_type(sides);
    const nt_dtype wide = nt_dtype_is_half(dtype) ? NT_FLOAT32 : NT_DTYPE_DEFAULT;
    nt_tensor *areas =
        nt_evaluate_as(wide, wide, "(left + right) / 2 * width", "left right width", sides);
    nt_tensor *area = nt_sum(areas, NT_INTS(dim), false, NT_DTYPE_DEFAULT);
    return nt_scope_end_keeping(scope, wide ? nt_cast(area, dtype) : area);
}

static nt_dtype float_dtype_of(const nt_tensor *x) {
    return nt_kind_of(nt_dtype_of(x)) >= NT_KIND_FLOAT ? nt_dtype_of(x) : nt_default_dtype();
}

/* [variables, observations] less their means, in the compute dtype. */
static nt_tensor *deviations(const char *op, nt_tensor *x) {
    if (!nt_inputs_ok(op, x)) return NULL;
    if (nt_ndim(x) > 2)
        return nt_fail(NT_ERROR_SHAPE, "%s: got %s; pass [variables, observations]", op,
                       nt_shape_text(x).str);
    x = nt_atleast(nt_cast(x, nt_promote_types(float_dtype_of(x), NT_FLOAT32)), 2);
    return nt_sub(x, nt_mean(x, NT_INTS(1), true, NT_DTYPE_DEFAULT));
}

static nt_tensor *products_of_rows(nt_tensor *x) {
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    nt_tensor *products = nt_matmul(x, nt_transpose(nt_conj(x), 0, 1));
    nt_thread_modes = modes;
    return nt_squeeze(products, NT_NO_INTS);
}

nt_tensor *nt_cov(nt_tensor *x, double correction) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *centred = deviations("cov", x);
    nt_tensor *divisor = nt_number(fmax((double)nt_size(centred, 1) - correction, 0));
    return nt_scope_end_keeping(
        scope, nt_cast(nt_div(products_of_rows(centred), divisor), float_dtype_of(x)));
}

nt_tensor *nt_corrcoef(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *centred = deviations("corrcoef", x);
    nt_tensor *cosines =
        products_of_rows(nt_div(centred, nt_wide_norm(centred, 2, NT_INTS(1), true)));
    if (nt_numel(x) == 0) cosines = nt_mul(cosines, nt_number((double)NAN)); /* no observations */
    if (!nt_is_complex(x)) cosines = nt_clamp(cosines, nt_number(-1), nt_number(1));
    return nt_scope_end_keeping(scope, nt_cast(cosines, float_dtype_of(x)));
}

nt_tensor *nt_renorm(nt_tensor *x, double order, int64_t dim, double max_norm) {
    if (nt_inputs_ok("renorm", x) && nt_ndim(x) < 2)
        return nt_fail(NT_ERROR_SHAPE, "renorm: got %s; pass at least 2 dimensions",
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const int along = nt_dim_index("renorm", dim, nt_ndim(x));
    int64_t others[NT_MAX_DIMS];
    for (int i = 0; i + 1 < nt_ndim(x); i++) others[i] = i + (i >= along);
    nt_tensor *norms = nt_wide_norm(x, order, (nt_ints){others, nt_ndim(x) - 1}, true);
    return nt_scope_end_keeping(
        scope, nt_evaluate_as(nt_dtype_of(norms), nt_dtype_of(x),
                              "norm > limit ? x / (norm + 1e-7) * limit : x", "x norm limit",
                              NT_LIST(x, norms, nt_number(max_norm))));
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
    const nt_options wide = {nt_compute_dtype(nt_dtype_of(x)), nt_device_of(x)};
    const nt_tensors operands =
        NT_LIST(nt_index_select(sorted, -1, below), nt_index_select(sorted, -1, above),
                nt_to(nt_frac(ranks), wide, NT_PRESERVE_FORMAT, false));
    nt_tensor *y = nt_evaluate_as(wide.dtype, nt_dtype_of(x),
                                  "a == b && isinf(a) ? a : lerp(a, b, w)", "a b w", operands);
    nt_tensor *last = nt_narrow(sorted, -1, -1, 1); /* NaN, if any value is */
    y = nt_where(nt_isnan(last), last, y);
    y = nt_movedim(y, -1, 0);
    if (keepdim && nt_ndim(x) > 0)
        y = nt_unsqueeze(y, nt_dim_index("quantile", dim, nt_ndim(x)) + 1);
    return nt_scope_end_keeping(scope, nt_ndim(q) == 0 ? nt_select(y, 0, 0) : y);
}
