/* What the solvers and the factorisations share. Each is an op with a gradient, which decomposes
 * into copies and the kernels of dispatch/attrs/linalg.h. */
#ifndef NT_OPS_LINALG_MATRICES_H
#define NT_OPS_LINALG_MATRICES_H

#include "dispatch/attrs/linalg.h"
#include "ops/ops.h"

bool nt_check_matrices(const char *op, nt_tensor *x, bool square);

/* Layouts with the dtype and batch dimensions of `like`: column-major matrices, and vectors. */
nt_layout nt_matrices_like(const nt_tensor *like, int64_t rows, int64_t columns);
nt_layout nt_vectors_like(const nt_tensor *like, nt_dtype dtype, int64_t length);
nt_layout nt_scalars_like(const nt_tensor *like, nt_dtype dtype);
nt_tensor *nt_empty_beside(const nt_tensor *like, nt_layout layout);
/* A column-major copy, for a kernel to work in. */
nt_tensor *nt_matrices_copy(nt_tensor *x);

/* Applies an op whose `count` new results, at most three, have these layouts. */
nt_tensors nt_apply_to_matrices(const nt_op *op, const void *attrs, nt_tensors in,
                                nt_layout *results, int count);

/* Runs nt_op_factor in `operands`, on the host if their GPU cannot. It makes the status if that is
 * NULL, and returns it. */
nt_tensor *nt_factor_(const char *op, nt_dense_attrs attrs, nt_tensor *operands[NT_FACTOR_OUTPUTS]);
/* Runs nt_op_substitute in b. `a` and `pivots` have batch dimensions that broadcast to b's. */
void nt_substitute_(const char *op, nt_dense_attrs attrs, nt_tensor *b, nt_tensor *a,
                    nt_tensor *pivots);
/* The position of the first of `status` that is not 0, or -1. It waits for the device. */
int64_t nt_first_failure(nt_tensor *status);

static inline nt_tensor *nt_adjoint(nt_tensor *x) { return nt_transposed(nt_conj(x)); }
static inline nt_dtype nt_real_dtype_of(const nt_tensor *x) {
    return nt_real_dtype(nt_dtype_of(x));
}
/* nt_matmul, which autocast leaves alone. */
nt_tensor *nt_exact_matmul(nt_tensor *a, nt_tensor *b);

static inline nt_tensor *nt_tensor_at(nt_tensors list, int index) {
    return index < list.count ? list.items[index] : NULL;
}

#endif
