/* Dense factorisations and the solvers that use them, in LAPACK's forms. A matrix operand is
 * [..., rows, columns] of float32 or float64, column-major and with no gaps. The CPU also takes
 * complex128. */
#ifndef NT_DISPATCH_ATTRS_LINALG_H
#define NT_DISPATCH_ATTRS_LINALG_H

#include "dispatch/both/dense_job.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(factor);
NT_DECLARE_OP(substitute);

/* nt_op_factor: works in `a`.
 * in:  a.
 * out: a; int32 status [...], 0 for success; values? [..., min(rows, columns)]; left?; right?.
 *   LU        a becomes L and U, and `values` are the int32 pivots, which count from 1. The status
 *             is the number of the first pivot that is zero.
 *   CHOLESKY  the lower triangle of a becomes L. The status is the order of the first leading minor
 *             that is not positive.
 *   QR        the upper triangle of a becomes R, `values` are the scales of the reflections, and
 *             `left` gets the first columns of Q, at least as many as a has.
 *   EIGH      `values` ascend. It reads the lower triangle. With `has_vectors`, a becomes those.
 *   SVD       `values` descend. With `has_vectors`, `left` is U, reduced or square, and `right` V.
 * The last three take no wide matrix, and the last two only finite ones.
 *
 * nt_op_substitute: replaces b by the solution of a x = b.
 * in:  b; a, with b's batch; for SOLVE_LU the pivots, with the factors as a.
 * out: b. */
typedef struct {
    nt_dense_kind kind;
    bool has_vectors, unit_diagonal;
} nt_dense_attrs;

enum { NT_FACTOR_A, NT_FACTOR_STATUS, NT_FACTOR_VALUES, NT_FACTOR_LEFT, NT_FACTOR_RIGHT };
enum { NT_FACTOR_OUTPUTS = NT_FACTOR_RIGHT + 1 };

nt_dense_job nt_dense_job_of(const nt_call *call);
/* Whether nt_cuda_factor takes a job of this kind and these sizes. */
bool nt_cuda_can_factor(const nt_dense_job *job);

#endif
