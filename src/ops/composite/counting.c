/* Finding and counting equal values. */
#include <float.h>
#include <math.h>

#include "ops/ops.h"
#include "tensor/layout.h"

static nt_options positions_on(const nt_tensor *x) {
    return (nt_options){NT_INT64, nt_device_of(x)};
}

nt_tensor *nt_isin(nt_tensor *x, nt_tensor *candidates) {
    if (!nt_inputs_ok("isin", x, candidates)) return NULL;
    const int64_t count = nt_numel(candidates);
    if (nt_ndim(candidates) == 0) return nt_eq(x, candidates);
    if (count == 0) return nt_zeros(nt_shape(x), (nt_options){NT_BOOL, nt_device_of(x)});
    const nt_scope scope = nt_scope_begin();
    nt_tensor *sorted = nt_sort(nt_flatten(nt_detach(candidates), 0, -1), 0, false).values;
    /* Leaving out the last candidate keeps every position in range. */
    nt_tensor *nearest =
        nt_take(sorted, nt_searchsorted(nt_narrow(sorted, 0, 0, count - 1), x, false));
    return nt_scope_end_keeping(scope, nt_eq(nearest, x));
}

/* Stable sorts from the last column to the first order the rows as a dictionary does. */
static nt_tensor *order_of_rows(nt_tensor *rows, bool keep_order) {
    nt_tensor *order = NULL;
    for (int64_t column = nt_size(rows, 1) - 1; column >= 0 && !keep_order; column--) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *keys = nt_select(rows, 1, column);
        nt_tensor *moves =
            nt_sort(order ? nt_index_select(keys, 0, order) : keys, 0, false).indices;
        order = nt_scope_end_keeping(scope, order ? nt_index_select(order, 0, moves) : moves);
    }
    return order ? order : nt_arange(0, nt_size(rows, 0), 1, positions_on(rows));
}

/* For the rows in that order, whether each differs from the one before. */
static nt_tensor *group_starts(nt_tensor *rows, nt_tensor *order) {
    const nt_scope scope = nt_scope_begin();
    rows = nt_index_select(rows, 0, order);
    nt_tensor *starts = nt_ones(nt_shape(order), (nt_options){NT_BOOL, nt_device_of(rows)});
    nt_tensor *differences = nt_ne(nt_slice(rows, 0, 1, INT64_MAX, 1), nt_slice(rows, 0, 0, -1, 1));
    nt_copy_(nt_slice(starts, 0, 1, INT64_MAX, 1), nt_any(differences, NT_INTS(1), false), false);
    return nt_scope_end_keeping(scope, starts);
}

nt_tensors nt_unique(nt_tensor *x, int64_t dim, bool consecutive) {
    if (!nt_inputs_ok("unique", x)) return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = nt_flatten(nt_unsqueeze(nt_movedim(nt_detach(x), dim, 0), 1), 1, -1);
    nt_tensor *order = order_of_rows(rows, consecutive);
    nt_tensor *groups =
        nt_sub_(nt_cumsum(group_starts(rows, order), 0, NT_DTYPE_DEFAULT), nt_integer(1));
    const int64_t count = nt_numel(groups) ? nt_item_integer(nt_select(groups, 0, -1)) + 1 : 0;
    nt_tensor *bounds = nt_searchsorted(groups, nt_arange(0, count + 1, 1, positions_on(x)), false);
    nt_tensor *distinct =
        nt_index_select(x, dim, nt_index_select(order, 0, nt_narrow(bounds, 0, 0, count)));
    nt_tensor *inverse = nt_scatter_(nt_empty(nt_shape(order), positions_on(x)), 0, order, groups);
    return nt_scope_end_keeping_all(scope, NT_LIST(distinct, inverse, nt_diff(bounds, 1, 0)));
}

nt_tensor *nt_bincount(nt_tensor *x, nt_tensor *weights, int64_t min_length) {
    if (!nt_inputs_ok("bincount", x) || !nt_check_real("bincount", x) ||
        !nt_check_real("bincount", weights))
        return NULL;
    if (nt_ndim(x) != 1 || nt_dtype_is_float(nt_dtype_of(x)) ||
        (weights && !nt_same_shape(x, weights)))
        return nt_fail(
            NT_ERROR_SHAPE,
            "bincount: got %s %s; pass a vector of integers, and as many weights or none",
            nt_dtype_name(nt_dtype_of(x)), nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    int64_t length = 0;
    if (nt_numel(x) > 0) {
        if (nt_item_integer(nt_amin(x, NT_NO_INTS, false)) < 0)
            nt_fail(NT_ERROR_RUNTIME, "bincount: got a negative value; pass only 0 or more");
        length = nt_item_integer(nt_amax(x, NT_NO_INTS, false)) + 1;
    }
    if (!weights || nt_numel(x) == 0) weights = nt_ones(NT_NO_INTS, positions_on(x));
    else if (nt_dtype_of(weights) != NT_FLOAT32) weights = nt_cast(weights, NT_FLOAT64);
    nt_tensor *totals =
        nt_zeros(NT_SHAPE(length > min_length ? length : min_length), nt_options_of(weights));
    return nt_scope_end_keeping(scope, nt_scatter_add_(totals, 0, nt_cast(x, NT_INT64), weights));
}

nt_tensor *nt_histc(nt_tensor *x, int64_t bins, double low, double high) {
    if (!nt_inputs_ok("histc", x) || !nt_check_real("histc", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *values = nt_flatten(nt_detach(x), 0, -1);
    if (low == high && nt_numel(x) > 0) {
        low = nt_item(nt_amin(values, NT_NO_INTS, false));
        high = nt_item(nt_amax(values, NT_NO_INTS, false));
    }
    if (low == high) {
        low -= 1;
        high += 1;
    }
    if (bins < 1 || !isfinite(high - low) || high < low)
        nt_fail(NT_ERROR_RUNTIME,
                "histc: got %lld bins from %g to %g; pass a finite range and a bin or more",
                (long long)bins, low, high);
    /* The float32 nearest to 0.7 is below it, and reaches the bin from 0.7 only in float32.
     * Float64 is for the ranges that would overflow there, or whose bins it cannot tell apart. */
    const double extent = fmax(fabs(low), fabs(high)) * (double)bins;
    const bool fits_float32 = nt_compute_dtype(nt_dtype_of(x)) == NT_FLOAT32 &&
                              2 * extent < (double)FLT_MAX &&
                              high - low > extent * (double)FLT_EPSILON;
    values = nt_cast(values, fits_float32 ? NT_FLOAT32 : NT_FLOAT64);
    /* What lies outside goes to one more bin, which is dropped. */
    nt_tensor *bin = nt_evaluate(
        "x >= low && x <= high ? minimum(floor((x - low) * bins / span), bins - 1) : bins",
        "x low high span bins",
        NT_LIST(values, nt_number(low), nt_number(high), nt_number(high - low), nt_integer(bins)));
    nt_tensor *counts = nt_narrow(nt_bincount(nt_cast(bin, NT_INT64), NULL, bins), 0, 0, bins);
    return nt_scope_end_keeping(scope, nt_cast(counts, nt_dtype_of(x)));
}
