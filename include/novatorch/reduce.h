/* Reductions, running totals and sorting. No `dims` (NT_NO_INTS) means all of them. NaN wins every
 * maximum and minimum, and sorts last. 16-bit floats accumulate in float32. */
#ifndef NOVATORCH_REDUCE_H
#define NOVATORCH_REDUCE_H

#include "novatorch/tensor.h"

/* By default integers and bool give int64, and floats their own dtype. */
NT_API nt_tensor *nt_sum(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);
NT_API nt_tensor *nt_prod(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);
NT_API nt_tensor *nt_mean(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);
/* Undoes a broadcast from `shape`. Returns x itself if it has that shape. */
NT_API nt_tensor *nt_sum_to_size(nt_tensor *x, nt_ints shape);
/* Ties share the gradient equally. */
NT_API nt_tensor *nt_amax(nt_tensor *x, nt_ints dims, bool keepdim);
NT_API nt_tensor *nt_amin(nt_tensor *x, nt_ints dims, bool keepdim);
/* The first such position, counted row-major over `dims`. */
NT_API nt_tensor *nt_argmax(nt_tensor *x, nt_ints dims, bool keepdim);
NT_API nt_tensor *nt_argmin(nt_tensor *x, nt_ints dims, bool keepdim);
NT_API nt_tensor *nt_any(nt_tensor *x, nt_ints dims, bool keepdim);
NT_API nt_tensor *nt_all(nt_tensor *x, nt_ints dims, bool keepdim);
/* The divisor is the count less `correction`; PyTorch's default is 1. */
NT_API nt_tensor *nt_var(nt_tensor *x, nt_ints dims, double correction, bool keepdim);
NT_API nt_tensor *nt_std(nt_tensor *x, nt_ints dims, double correction, bool keepdim);
NT_API nt_tensor *nt_vector_norm(nt_tensor *x, double order, nt_ints dims, bool keepdim);
NT_API nt_tensor *nt_logsumexp(nt_tensor *x, nt_ints dims, bool keepdim);

NT_API nt_tensor *nt_softmax(nt_tensor *x, int64_t dim);
NT_API nt_tensor *nt_log_softmax(nt_tensor *x, int64_t dim);

NT_API nt_tensor *nt_cumsum(nt_tensor *x, int64_t dim, nt_dtype dtype);
NT_API nt_tensor *nt_cumprod(nt_tensor *x, int64_t dim, nt_dtype dtype);

typedef struct {
    nt_tensor *values, *indices;
} nt_ranked;

NT_API nt_ranked nt_max(nt_tensor *x, int64_t dim, bool keepdim);
NT_API nt_ranked nt_min(nt_tensor *x, int64_t dim, bool keepdim);
NT_API nt_ranked nt_sort(nt_tensor *x, int64_t dim, bool descending); /* stable */
NT_API nt_ranked nt_topk(nt_tensor *x, int64_t k, int64_t dim, bool largest);

#endif
