/* Factorisations of one row-major matrix of doubles. Large ones go to LAPACK where it is there. */
#ifndef NT_OPS_LINALG_DENSE_H
#define NT_OPS_LINALG_DENSE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    double *values;
    int64_t rows, columns;
} nt_dense;

/* Replaces b by the solution of the system, and leaves the pivots of the elimination on the
 * diagonal of `a`. Returns the sign of their permutation. */
int nt_dense_solve(nt_dense a, nt_dense b);
/* Replaces b by the solution of the triangular system. */
void nt_dense_substitute(nt_dense a, nt_dense b, bool upper, bool unit_diagonal);
/* Replaces `a` by its factor. Returns 0, or the order of a leading minor that is not positive. */
int64_t nt_dense_cholesky(nt_dense a);
/* For an A that is not wide. Works on transposes, so that vectors are contiguous: the rows of
 * `columns` are A's columns, and become R's. The rows of `basis` become Q's first columns. `scales`
 * has room for A's columns. */
void nt_dense_qr(nt_dense columns, nt_dense basis, double *scales);
/* The eigenvalues of the symmetric `a`, unsorted, and its eigenvectors as the rows of `vectors`,
 * which may have none.
 * It destroys `a`. `scratch` has room for 3 rows. False if the iteration does not converge. */
bool nt_dense_eigh(nt_dense a, double *values, nt_dense vectors, double *scratch);
/* The singular values, unsorted, of an A [m, n] with m >= n, whose columns are the rows of
 * `columns`, which it destroys. The singular vectors become the rows of `left`, [n or m, m], and of
 * `right`, unless both have none. `scratch` has room for n (n + 3) + m values. False if A is not
 * finite, the iteration does not converge, or the user interrupts it. */
bool nt_dense_svd(nt_dense columns, nt_dense left, double *values, nt_dense right, double *scratch);

#endif
