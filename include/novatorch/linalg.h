/* Factorisations and solvers, with gradients, for matrices [..., rows, columns] of float32 or
 * float64. Large matrices go to LAPACK or cuSOLVER where that is found, and the others to our own
 * kernels. The matrices that they return are column-major. Those that can fail on the values wait
 * for the GPU. Complex matrices need LAPACK, and for them ^T below is the conjugate transpose. */
#ifndef NOVATORCH_LINALG_H
#define NOVATORCH_LINALG_H

#include "novatorch/tensor.h"

/* X with A X = B. The batch dimensions broadcast. A singular A is an error. */
NT_API nt_tensor *nt_solve(nt_tensor *a, nt_tensor *b);
/* The same for one triangle of A; with `unit_diagonal`, its diagonal counts as ones. */
NT_API nt_tensor *nt_solve_triangular(nt_tensor *a, nt_tensor *b, bool upper, bool unit_diagonal);
/* L and U in one matrix, the int32 rows that were swapped, which count from 1, and the int32 number
 * of the first pivot that is zero, or 0. These two have no gradient. */
NT_API nt_tensors nt_lu_factor(nt_tensor *a);
NT_API nt_tensor *nt_lu_solve(nt_tensor *factors, nt_tensor *pivots, nt_tensor *b);
NT_API nt_tensor *nt_inverse(nt_tensor *a);
/* Singular values up to max(atol, rtol * the largest) count as zero. */
NT_API nt_tensor *nt_pinv(nt_tensor *a, double atol, double rtol);
NT_API nt_tensor *nt_det(nt_tensor *a);
/* The determinant's sign, and the logarithm of its size. */
NT_API nt_tensors nt_slogdet(nt_tensor *a);
NT_API nt_tensor *nt_matrix_power(nt_tensor *a, int64_t exponent);
NT_API nt_tensor *nt_matrix_exp(nt_tensor *a);

/* The lower L with L L^T = A, from A's lower triangle. An A that is not positive-definite is an
 * error. */
NT_API nt_tensor *nt_cholesky(nt_tensor *a);
/* L, and in place of that error the int32 order of the first leading minor that is not positive, or
 * 0. It does not wait. */
NT_API nt_tensors nt_cholesky_ex(nt_tensor *a);
/* Ascending eigenvalues, and eigenvectors as columns, of the symmetric matrix with A's lower
 * triangle. */
NT_API nt_tensors nt_eigh(nt_tensor *a);
/* Q and R, with LAPACK's signs. `complete` makes Q square, which for a tall A has no gradient. */
NT_API nt_tensors nt_qr(nt_tensor *a, bool complete);
/* U, descending S and V^T. `full` makes U and V^T square; the added vectors have no gradient. */
NT_API nt_tensors nt_svd(nt_tensor *a, bool full);
/* The values alone of nt_eigh and nt_svd, which take much less time unless they need a gradient. */
NT_API nt_tensor *nt_eigvalsh(nt_tensor *a);
NT_API nt_tensor *nt_svdvals(nt_tensor *a);

#endif
