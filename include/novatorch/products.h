/* Products that are built on nt_matmul. Names and meanings are PyTorch's. */
#ifndef NOVATORCH_PRODUCTS_H
#define NOVATORCH_PRODUCTS_H

#include "novatorch/tensor.h"

/* nt_matmul for operands of exactly these ranks, with no broadcasting. */
NT_API nt_tensor *nt_dot(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_mv(nt_tensor *matrix, nt_tensor *vector);
NT_API nt_tensor *nt_mm(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_bmm(nt_tensor *a, nt_tensor *b);
/* beta * x + alpha * (nt_mm, nt_bmm, nt_mv or nt_outer of the two operands), rounded once. x
 * broadcasts to the product, and its values are ignored if beta is 0. */
NT_API nt_tensor *nt_addmm(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha);
NT_API nt_tensor *nt_baddbmm(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha);
NT_API nt_tensor *nt_addmv(nt_tensor *x, nt_tensor *matrix, nt_tensor *vector, double beta,
                           double alpha);
NT_API nt_tensor *nt_addr(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha);
/* The same for a product that has been made already, in its dtype. */
NT_API nt_tensor *nt_add_product(nt_tensor *x, nt_tensor *product, double beta, double alpha);

NT_API nt_tensor *nt_outer(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_inner(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_tensordot(nt_tensor *a, nt_tensor *b, nt_ints a_dims, nt_ints b_dims);
NT_API nt_tensor *nt_kron(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_cross(nt_tensor *a, nt_tensor *b, int64_t dim);
NT_API nt_tensor *nt_trace(nt_tensor *matrix);
/* a [..., m, width], b [..., n, width] -> the distances [..., m, n]. Unless `exact`, large
 * Euclidean ones come from a product, which is faster but loses small distances to rounding. */
NT_API nt_tensor *nt_cdist(nt_tensor *a, nt_tensor *b, double order, bool exact);
/* x [m, width] -> the distances between its rows, in the order of a matrix's upper triangle. */
NT_API nt_tensor *nt_pdist(nt_tensor *x, double order);

/* Einstein summation, such as "bij,bjk->bik", with `...` and broadcasting. It contracts the
 * operands pair by pair, in an order that keeps the results between small. */
NT_API nt_tensor *nt_einsum(const char *text, nt_tensors operands);

#endif
