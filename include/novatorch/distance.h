/* Distances and similarities between vectors. */
#ifndef NOVATORCH_DISTANCE_H
#define NOVATORCH_DISTANCE_H

#include "novatorch/tensor.h"

/* a [..., m, width], b [..., n, width] -> the distances [..., m, n]. Unless `exact`, large
 * Euclidean ones come from a matmul, which is faster but loses small distances to rounding. */
NT_API nt_tensor *nt_cdist(nt_tensor *a, nt_tensor *b, double order, bool exact);
/* x [m, width] -> the distances between its rows, in the order of a matrix's upper triangle. */
NT_API nt_tensor *nt_pdist(nt_tensor *x, double order);
/* a and b broadcast. */
NT_API nt_tensor *nt_cosine_similarity(nt_tensor *a, nt_tensor *b, int64_t dim, double eps);

#endif
