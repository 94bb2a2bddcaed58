/* More ways to rearrange values, built on shape.h. Names and meanings are PyTorch's. */
#ifndef NOVATORCH_ARRANGE_H
#define NOVATORCH_ARRANGE_H

#include "novatorch/tensor.h"

/* Views. */
NT_API nt_tensor *nt_movedims(nt_tensor *x, nt_ints sources, nt_ints destinations);
/* x with at least 1, 2 or 3 dimensions, as NumPy adds them. */
NT_API nt_tensor *nt_atleast(nt_tensor *x, int ndim);
NT_API nt_tensors nt_broadcast_tensors(nt_tensors tensors);
/* Each vector, expanded to the grid of them all. `xy` swaps the grid's first two dimensions. */
NT_API nt_tensors nt_meshgrid(nt_tensors vectors, bool xy);
/* Exactly `sections` parts, whose sizes differ by at most 1. */
NT_API nt_tensors nt_tensor_split(nt_tensor *x, int64_t sections, int64_t dim);
NT_API nt_tensors nt_tensor_split_at(nt_tensor *x, nt_ints indices, int64_t dim);

/* Copies. With no `dims`, nt_roll shifts the values in row-major order. */
NT_API nt_tensor *nt_roll(nt_tensor *x, nt_ints shifts, nt_ints dims);
NT_API nt_tensor *nt_rot90(nt_tensor *x, int64_t turns, nt_ints dims);
NT_API nt_tensor *nt_tile(nt_tensor *x, nt_ints repeats);
/* Slice i along `dim`, counts[i] times in a row. It waits for the device. */
NT_API nt_tensor *nt_repeat_by_counts(nt_tensor *x, nt_tensor *counts, int64_t dim);
NT_API nt_tensor *nt_hstack(nt_tensors tensors);
NT_API nt_tensor *nt_vstack(nt_tensors tensors);
NT_API nt_tensor *nt_dstack(nt_tensors tensors);
NT_API nt_tensor *nt_column_stack(nt_tensors tensors);
NT_API nt_tensor *nt_cartesian_prod(nt_tensors vectors);

/* A vector gives a matrix with it on a diagonal; a matrix gives that diagonal. */
NT_API nt_tensor *nt_diag(nt_tensor *x, int64_t diagonal);
NT_API nt_tensor *nt_diag_embed(nt_tensor *x, int64_t offset, int64_t dim1, int64_t dim2);
NT_API nt_tensor *nt_block_diag(nt_tensors blocks);
/* [2, count]: the rows and columns of the upper or lower triangle. The default dtype is int64. */
NT_API nt_tensor *nt_triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool upper,
                                      nt_options options);

#endif
