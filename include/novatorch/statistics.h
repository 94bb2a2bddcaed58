/* Order statistics, counting and searching, built on reduce.h. */
#ifndef NOVATORCH_STATISTICS_H
#define NOVATORCH_STATISTICS_H

#include "novatorch/reduce.h"

/* These take NaN for absent. */
NT_API nt_tensor *nt_nansum(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);
NT_API nt_tensor *nt_nanmean(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);
NT_API nt_tensor *nt_count_nonzero(nt_tensor *x, nt_ints dims);
/* The differences between neighbours, taken `times` times. */
NT_API nt_tensor *nt_diff(nt_tensor *x, int64_t times, int64_t dim);

/* log(cumsum(exp(x))), computed stably. */
NT_API nt_tensor *nt_logcumsumexp(nt_tensor *x, int64_t dim);
/* The area under y by the trapezoid rule. `widths` is a number, or broadcasts to nt_diff of y. */
NT_API nt_tensor *nt_trapezoid(nt_tensor *y, nt_tensor *widths, int64_t dim);
/* x [variables, observations], or one vector of observations -> [variables, variables]. */
NT_API nt_tensor *nt_cov(nt_tensor *x, double correction);
NT_API nt_tensor *nt_corrcoef(nt_tensor *x);
/* Scales down each slice along `dim` whose norm exceeds `max_norm`. */
NT_API nt_tensor *nt_renorm(nt_tensor *x, double order, int64_t dim, double max_norm);

/* The most frequent value, the smallest of several, and its last position. */
NT_API nt_ranked nt_mode(nt_tensor *x, int64_t dim, bool keepdim);
/* The k-th smallest, counting from 1. */
NT_API nt_ranked nt_kthvalue(nt_tensor *x, int64_t k, int64_t dim, bool keepdim);
/* The lower of two middle values; NaN if there is one. */
NT_API nt_ranked nt_median(nt_tensor *x, int64_t dim, bool keepdim);
/* The running extreme, and its last position. */
NT_API nt_ranked nt_cummax(nt_tensor *x, int64_t dim);
NT_API nt_ranked nt_cummin(nt_tensor *x, int64_t dim);

typedef enum {
    NT_QUANTILE_LINEAR,
    NT_QUANTILE_LOWER,
    NT_QUANTILE_HIGHER,
    NT_QUANTILE_NEAREST,
    NT_QUANTILE_MIDPOINT
} nt_quantile_method;

/* `q` is a number or a vector, from 0 to 1. A vector gives the result a new first dimension. */
NT_API nt_tensor *nt_quantile(nt_tensor *x, nt_tensor *q, int64_t dim, bool keepdim,
                              nt_quantile_method method);

/* Where each of `values` would go in `sorted`: before its equals, or with `right` after them.
 * `sorted` is a vector, or has the leading dimensions of `values`. */
NT_API nt_tensor *nt_searchsorted(nt_tensor *sorted, nt_tensor *values, bool right);
NT_API nt_tensor *nt_isin(nt_tensor *x, nt_tensor *candidates);

/* The size of the remaining results depends on the data, so they wait for the device. */

/* The distinct slices along `dim`, in order; the position among them of each of x's; and their
 * counts. With `consecutive`, only neighbours merge and nothing is sorted. */
NT_API nt_tensors nt_unique(nt_tensor *x, int64_t dim, bool consecutive);
/* The first and the last of those, which take less time. */
NT_API nt_tensors nt_unique_counts(nt_tensor *x, int64_t dim, bool consecutive);
/* How often each integer from 0 occurs in the vector x, or the sum of its `weights`, if given. */
NT_API nt_tensor *nt_bincount(nt_tensor *x, nt_tensor *weights, int64_t min_length);
/* Counts in equal bins. If `low` equals `high`, the range is that of x. */
NT_API nt_tensor *nt_histc(nt_tensor *x, int64_t bins, double low, double high);

#endif
