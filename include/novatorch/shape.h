/* Views, copies and joining. Names and meanings are PyTorch's; dimensions may count from
 * the end. */
#ifndef NOVATORCH_SHAPE_H
#define NOVATORCH_SHAPE_H

#include "novatorch/tensor.h"

/* Views share x's memory. One size of a new shape may be -1. */
NT_API nt_tensor *nt_view(nt_tensor *x, nt_ints shape);
NT_API nt_tensor *nt_reshape(nt_tensor *x, nt_ints shape); /* copies where nt_view would fail */
NT_API nt_tensor *nt_flatten(nt_tensor *x, int64_t start_dim, int64_t end_dim);
NT_API nt_tensor *nt_unflatten(nt_tensor *x, int64_t dim, nt_ints sizes);
NT_API nt_tensor *nt_squeeze(nt_tensor *x, nt_ints dims); /* no dims: all of size 1 */
NT_API nt_tensor *nt_unsqueeze(nt_tensor *x, int64_t dim);
NT_API nt_tensor *nt_permute(nt_tensor *x, nt_ints dims);
NT_API nt_tensor *nt_transpose(nt_tensor *x, int64_t dim0, int64_t dim1);
NT_API nt_tensor *nt_movedim(nt_tensor *x, int64_t source, int64_t destination);
NT_API nt_tensor *nt_expand(nt_tensor *x, nt_ints shape); /* -1 keeps a size */
/* x[start:end:step] along `dim`, clamped as Python does. `step` is positive. */
NT_API nt_tensor *nt_slice(nt_tensor *x, int64_t dim, int64_t start, int64_t end, int64_t step);
NT_API nt_tensor *nt_narrow(nt_tensor *x, int64_t dim, int64_t start, int64_t length);
NT_API nt_tensor *nt_select(nt_tensor *x, int64_t dim, int64_t index);
NT_API nt_tensor *nt_diagonal(nt_tensor *x, int64_t offset, int64_t dim1, int64_t dim2);
NT_API nt_tensor *nt_unfold(nt_tensor *x, int64_t dim, int64_t size, int64_t step);
/* `offset` counts elements from the start of the storage. */
NT_API nt_tensor *nt_as_strided(nt_tensor *x, nt_ints shape, nt_ints strides, int64_t offset);
/* The same bytes as another dtype, with no gradient. The last size scales with the item size. */
NT_API nt_tensor *nt_view_dtype(nt_tensor *x, nt_dtype dtype);
NT_API nt_tensor *nt_view_as_real(nt_tensor *x);
NT_API nt_tensor *nt_view_as_complex(nt_tensor *x);

NT_API nt_tensors nt_split(nt_tensor *x, int64_t size, int64_t dim);
NT_API nt_tensors nt_split_with_sizes(nt_tensor *x, nt_ints sizes, int64_t dim);
NT_API nt_tensors nt_chunk(nt_tensor *x, int64_t chunks, int64_t dim);
NT_API nt_tensors nt_unbind(nt_tensor *x, int64_t dim);

NT_API nt_tensor *nt_movedims(nt_tensor *x, nt_ints sources, nt_ints destinations);
/* x with at least 1, 2 or 3 dimensions, as NumPy adds them. */
NT_API nt_tensor *nt_atleast(nt_tensor *x, int ndim);
NT_API nt_tensors nt_broadcast_tensors(nt_tensors tensors);
/* Each vector, expanded to the grid of them all. `xy` swaps the grid's first two dimensions. */
NT_API nt_tensors nt_meshgrid(nt_tensors vectors, bool xy);
/* Exactly `sections` parts, whose sizes differ by at most 1. */
NT_API nt_tensors nt_tensor_split(nt_tensor *x, int64_t sections, int64_t dim);
NT_API nt_tensors nt_tensor_split_at(nt_tensor *x, nt_ints indices, int64_t dim);

/* The shape that the tensors broadcast to; it belongs to the current scope. */
NT_API nt_ints nt_broadcast_shape(nt_tensors tensors);

NT_API nt_tensor *nt_clone(nt_tensor *x, nt_memory_format format);
/* These return x itself if it is already as asked. */
NT_API nt_tensor *nt_contiguous(nt_tensor *x);
NT_API nt_tensor *nt_cast(nt_tensor *x, nt_dtype dtype);
/* Defaults in `options` keep x's. With `non_blocking`, a copy to or from pinned memory does not
 * wait: synchronise before the host touches that memory. */
NT_API nt_tensor *nt_to(nt_tensor *x, nt_options options, nt_memory_format format,
                        bool non_blocking);
NT_API nt_tensor *nt_pin_memory(nt_tensor *x);
/* Writes `source`, broadcast and converted, from any device, into x. Returns x. */
NT_API nt_tensor *nt_copy_(nt_tensor *x, nt_tensor *source, bool non_blocking);
NT_API nt_tensor *nt_fill_(nt_tensor *x, double value);
/* `value` is a 0-d tensor, or a number that fits x's dtype. */
NT_API nt_tensor *nt_fill_with_(nt_tensor *x, nt_tensor *value);

NT_API nt_tensor *nt_cat(nt_tensors tensors, int64_t dim);
NT_API nt_tensor *nt_stack(nt_tensors tensors, int64_t dim);
NT_API nt_tensor *nt_repeat(nt_tensor *x, nt_ints repeats);
/* Each slice along `dim`, `repeats` times in a row. */
NT_API nt_tensor *nt_repeat_interleave(nt_tensor *x, int64_t repeats, int64_t dim);
NT_API nt_tensor *nt_flip(nt_tensor *x, nt_ints dims);
NT_API nt_tensor *nt_tril(nt_tensor *x, int64_t diagonal);
NT_API nt_tensor *nt_triu(nt_tensor *x, int64_t diagonal);

/* With no `dims`, nt_roll shifts the values in row-major order. */
NT_API nt_tensor *nt_roll(nt_tensor *x, nt_ints shifts, nt_ints dims);
NT_API nt_tensor *nt_rot90(nt_tensor *x, int64_t turns, nt_ints dims);
NT_API nt_tensor *nt_tile(nt_tensor *x, nt_ints repeats);
/* Slice i along `dim`, counts[i] times in a row. It waits for the device. */
NT_API nt_tensor *nt_repeat_by_counts(nt_tensor *x, nt_tensor *counts, int64_t dim);
/* The same without the wait, where the counts add up to `total`. A negative one is unknown. */
NT_API nt_tensor *nt_repeat_to_size(nt_tensor *x, nt_tensor *counts, int64_t dim, int64_t total);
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
