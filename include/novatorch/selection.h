/* More ways to read and write by index, built on indexing.h. */
#ifndef NOVATORCH_SELECTION_H
#define NOVATORCH_SELECTION_H

#include "novatorch/tensor.h"

/* `index` counts x's values in row-major order. */
NT_API nt_tensor *nt_take(nt_tensor *x, nt_tensor *index);
/* The coordinates in `shape`, a tensor for each dimension, of positions in row-major order. */
NT_API nt_tensors nt_unravel_index(nt_tensor *index, nt_ints shape);
/* nt_gather, with x and `index` broadcast in the other dimensions. */
NT_API nt_tensor *nt_take_along_dim(nt_tensor *x, nt_tensor *index, int64_t dim);
NT_API nt_tensor *nt_index_fill(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *value);
/* x with the first values of `source` where the mask is true. It waits for the device. */
NT_API nt_tensor *nt_masked_scatter(nt_tensor *x, nt_tensor *mask, nt_tensor *source);

typedef enum {
    NT_SCATTER_SUM,
    NT_SCATTER_MEAN,
    NT_SCATTER_AMAX,
    NT_SCATTER_AMIN,
    NT_SCATTER_PROD
} nt_scatter_kind;

/* Reduces the values that `index` sends to each position, with x's own if `include_self`. A
 * position that gets none keeps x's. */
NT_API nt_tensor *nt_scatter_reduce(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source,
                                    nt_scatter_kind kind, bool include_self);

#endif
