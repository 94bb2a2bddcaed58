/* Finding and counting true values, equal ones, and those in a range. */
#include "dispatch/attrs/counting.h"

#include <float.h>
#include <math.h>

#include "ops/ops.h"

const nt_op nt_op_count_true = {
    .name = "count_true", .inputs = "mask", .outputs = "counts", NT_KERNELS(count_true)};
const nt_op nt_op_list_true = {
    .name = "nonzero", .inputs = "mask ends", .outputs = "coordinates", NT_KERNELS(list_true)};
const nt_op nt_op_histogram = {.name = "histogram",
                               .inputs = "x",
                               .outputs = "counts",
                               NT_ATTRS(nt_bins, kind),
                               NT_KERNELS(histogram)};

static nt_tensor *integers_from(const nt_op *op, const void *attrs, nt_tensors in, nt_ints shape) {
    nt_layout result;
    if (nt_failed() || !nt_layout_init(&result, op->name, NT_INT64, shape)) return NULL;
    return nt_apply_as(op, attrs, in, &result);
}

nt_tensor *nt_nonzero(nt_tensor *x) {
    if (!nt_inputs_ok("nonzero", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *mask =
        nt_to(nt_detach(x), (nt_options){.dtype = NT_BOOL}, NT_CONTIGUOUS_FORMAT, false);
    const int64_t tiles = nt_ceil_div(nt_numel(x), NT_MASK_TILE);
    nt_tensor *ends = integers_from(&nt_op_count_true, NULL, NT_LIST(mask), NT_SHAPE(tiles));
    if (tiles > 1) ends = nt_cumsum(ends, 0, NT_DTYPE_DEFAULT);
    const int64_t found = tiles ? nt_item_integer(nt_select(ends, 0, -1)) : 0;
    return nt_scope_end_keeping(scope, integers_from(&nt_op_list_true, NULL, NT_LIST(mask, ends),
                                                     NT_SHAPE(found, nt_ndim(x))));
}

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

/* For each row, whether it differs from the one before. */
static nt_tensor *group_starts(nt_tensor *rows) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *starts =
        nt_ones(NT_SHAPE(nt_size(rows, 0)), (nt_options){NT_BOOL, nt_device_of(rows)});
    nt_tensor *differences = nt_ne(nt_slice(rows, 0, 1, INT64_MAX, 1), nt_slice(rows, 0, 0, -1, 1));
    nt_copy_(nt_slice(starts, 0, 1, INT64_MAX, 1),
             nt_size(rows, 1) == 1 ? nt_select(differences, 1, 0)
                                   : nt_any(differences, NT_INTS(1), false),
             false);
    return nt_scope_end_keeping(scope, starts);
}

/* Stable sorts from the last column to the first order the rows as a dictionary does. */
static nt_tensor *order_of_rows(nt_tensor *rows) {
    nt_tensor *order = NULL;
    for (int64_t column = nt_size(rows, 1) - 1; column >= 0; column--) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *keys = nt_select(rows, 1, column);
        nt_tensor *moves =
            nt_sort(order ? nt_index_select(keys, 0, order) : keys, 0, false).indices;
        order = nt_scope_end_keeping(scope, order ? nt_index_select(order, 0, moves) : moves);
    }
    return order;
}

/* The first columns often tell all distinct rows apart, so the others are taken as needed. */
static nt_ranked sort_rows(nt_tensor *rows) {
    enum { GROWTH = 8 };
    if (nt_size(rows, 1) == 1) {
        const nt_ranked sorted = nt_sort(nt_select(rows, 1, 0), 0, false);
        return (nt_ranked){nt_unsqueeze(sorted.values, 1), sorted.indices};
    }
    for (int64_t width = GROWTH;; width *= GROWTH) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *order = order_of_rows(nt_slice(rows, 1, 0, width, 1));
        nt_tensor *sorted = nt_index_select(rows, 0, order);
        if (width >= nt_size(rows, 1) || nt_failed() ||
            nt_item_integer(
                nt_all(nt_eq(group_starts(sorted), group_starts(nt_slice(sorted, 1, 0, width, 1))),
                       NT_NO_INTS, false)))
            return nt_scope_end_keeping_ranked(scope, sorted, order);
        nt_scope_end(scope);
    }
}

static nt_tensors unique(nt_tensor *x, int64_t dim, bool consecutive, bool gives_inverse) {
    if (!nt_inputs_ok("unique", x)) return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    nt_ranked rows = {nt_flatten(nt_unsqueeze(nt_movedim(nt_detach(x), dim, 0), 1), 1, -1), NULL};
    if (!consecutive && nt_numel(x) > 0) rows = sort_rows(rows.values);
    nt_tensor *starts = group_starts(rows.values), *order = rows.indices;
    nt_tensor *firsts = nt_select(nt_nonzero(starts), 1, 0);
    nt_tensor *distinct =
        nt_index_select(x, dim, order ? nt_index_select(order, 0, firsts) : firsts);
    nt_tensor *end = nt_full(NT_SHAPE(1), nt_integer(nt_numel(starts)), positions_on(x));
    nt_tensor *counts = nt_diff(nt_cat(NT_LIST(firsts, end), 0), 1, 0);
    if (!gives_inverse) return nt_scope_end_keeping_all(scope, NT_LIST(distinct, counts));
    nt_tensor *inverse = nt_sub_(nt_cumsum(starts, 0, NT_DTYPE_DEFAULT), nt_integer(1));
    if (order) inverse = nt_scatter_(nt_empty(nt_shape(order), positions_on(x)), 0, order, inverse);
    return nt_scope_end_keeping_all(scope, NT_LIST(distinct, nt_unwritten(inverse), counts));
}

nt_tensors nt_unique(nt_tensor *x, int64_t dim, bool consecutive) {
    return unique(x, dim, consecutive, true);
}

nt_tensors nt_unique_counts(nt_tensor *x, int64_t dim, bool consecutive) {
    return unique(x, dim, consecutive, false);
}

static nt_tensor *histogram(nt_tensor *x, nt_bins bins, int64_t count) {
    return integers_from(&nt_op_histogram, &bins, NT_LIST(nt_contiguous(nt_detach(x))),
                         NT_SHAPE(count));
}

/* The least and the greatest of x, as `dtype`, with one wait for both. */
static void read_range(nt_tensor *x, nt_dtype dtype, void *range) {
    nt_tensor *ends =
        nt_stack(NT_LIST(nt_amin(x, NT_NO_INTS, false), nt_amax(x, NT_NO_INTS, false)), 0);
    nt_read(nt_cast(ends, dtype), range, 2 * nt_dtype_size(dtype));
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
    if (min_length < 0) return nt_fail(NT_ERROR_RUNTIME, "bincount: minlength should be >= 0");
    const nt_scope scope = nt_scope_begin();
    int64_t range[2] = {0, -1};
    if (nt_numel(x) > 0) read_range(x, NT_INT64, range);
    if (range[0] < 0 || range[1] == INT64_MAX)
        nt_fail(NT_ERROR_RUNTIME,
                "bincount: got a negative value, or too large a one; pass only 0 or more");
    const int64_t length = nt_failed() ? 0 : nt_max64(range[1] + 1, min_length);
    if (!weights || nt_numel(x) == 0)
        return nt_scope_end_keeping(scope,
                                    histogram(x, (nt_bins){.kind = NT_BINS_BY_VALUE}, length));
    if (nt_dtype_of(weights) != NT_FLOAT32) weights = nt_cast(weights, NT_FLOAT64);
    nt_tensor *totals = nt_zeros(NT_SHAPE(length), nt_options_of(weights));
    return nt_scope_end_keeping(scope, nt_scatter_add_(totals, 0, nt_cast(x, NT_INT64), weights));
}

nt_tensor *nt_histc(nt_tensor *x, int64_t bins, double low, double high) {
    if (!nt_inputs_ok("histc", x) || !nt_check_real("histc", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (low == high && nt_numel(x) > 0) {
        double range[2] = {0};
        read_range(nt_detach(x), NT_FLOAT64, range);
        low = range[0], high = range[1];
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
    nt_tensor *counts = histogram(
        x, (nt_bins){fits_float32 ? NT_BINS_IN_FLOAT32 : NT_BINS_IN_FLOAT64, low, high}, bins);
    return nt_scope_end_keeping(scope, nt_cast(counts, nt_dtype_of(x)));
}
