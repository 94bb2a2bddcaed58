/* What ops hand over when an operand is complex. */
#ifndef NT_OPS_COMPOSITE_COMPLEX_H
#define NT_OPS_COMPOSITE_COMPLEX_H

#include "novatorch/pointwise.h"

/* As nt_pointwise. A primitive that has no complex form is NT_ERROR_UNSUPPORTED, and names `op`. */
nt_tensor *nt_complex_pointwise(const char *op, nt_primitive primitive, nt_tensors operands,
                                nt_tensor *out);

/* nt_evaluate_as, one primitive at a time. */
nt_tensor *nt_complex_evaluate(nt_dtype compute, nt_dtype result, const char *text,
                               const char *names, nt_tensors operands);

typedef nt_tensor *nt_linear_reduction(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);

/* nt_sum or nt_mean of each part. */
nt_tensor *nt_complex_reduce(nt_linear_reduction *reduce, nt_tensor *x, nt_ints dims, bool keepdim,
                             nt_dtype dtype);
nt_tensor *nt_complex_prod(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype);
/* Running sums, or running products. */
nt_tensor *nt_complex_scan(nt_tensor *x, int64_t dim, nt_dtype dtype, bool multiplies);
nt_tensor *nt_complex_matmul(nt_tensor *a, nt_tensor *b);

#endif
