/* What the solvers and the factorisations share: batches of float64 matrices on the host. */
#ifndef NT_OPS_LINALG_HOST_H
#define NT_OPS_LINALG_HOST_H

#include "novatorch/novatorch.h"
#include "ops/linalg/dense.h"

/* Checks x and brings it to the host as float64, with its history. */
nt_tensor *nt_matrices_on_host(const char *op, nt_tensor *x, bool square);
/* Ends the scope, keeping up to three results with the dtype and device of `like`. */
nt_tensors nt_matrices_back(nt_scope scope, nt_tensors results, const nt_tensor *like);

/* A contiguous copy with no history, for an algorithm to work in. */
nt_tensor *nt_matrices_copy(nt_tensor *x);
/* Zeros, [..., rows, columns] with the batch dimensions of `like`. */
nt_tensor *nt_matrices_new(const nt_tensor *like, int64_t rows, int64_t columns);
/* How many there are to work on: none after an error, or on the meta device. */
int64_t nt_matrices_count(const nt_tensor *x);
nt_dense nt_matrix_at(nt_tensor *x, int64_t index);

static inline nt_tensor *nt_transposed(nt_tensor *x) { return nt_transpose(x, -2, -1); }

#endif
