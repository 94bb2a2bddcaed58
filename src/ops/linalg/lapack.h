/* The work of dense.h through the LAPACK in OpenBLAS. Each function returns false, with nothing
 * done, if that is absent or the matrix is so small that the call would cost more than it saves. */
#ifndef NT_OPS_LINALG_LAPACK_H
#define NT_OPS_LINALG_LAPACK_H

#include "ops/linalg/dense.h"

bool nt_lapack_solve(nt_dense a, nt_dense b, int *sign);
bool nt_lapack_substitute(nt_dense a, nt_dense b, bool upper, bool unit_diagonal);
/* It leaves the upper triangle as it was. */
bool nt_lapack_cholesky(nt_dense a, int64_t *failed_order);
/* It leaves the reflections below R. */
bool nt_lapack_qr(nt_dense columns, nt_dense basis, double *scales);
/* These two take only finite matrices. */
bool nt_lapack_eigh(nt_dense a, double *values, nt_dense vectors, bool *converged);
bool nt_lapack_svd(nt_dense columns, nt_dense left, double *values, nt_dense right,
                   bool *converged);

#endif
