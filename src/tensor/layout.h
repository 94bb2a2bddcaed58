/* Where a tensor's elements lie in its storage, and the arithmetic of shapes. */
#ifndef NT_TENSOR_LAYOUT_H
#define NT_TENSOR_LAYOUT_H

#include "tensor/dtype.h"

typedef struct {
    nt_dtype dtype;
    int ndim;
    int64_t offset; /* in elements, as the strides are */
    int64_t shape[NT_MAX_DIMS], strides[NT_MAX_DIMS];
} nt_layout;

static inline nt_ints nt_layout_shape(const nt_layout *layout) {
    return (nt_ints){layout->shape, layout->ndim};
}

static inline nt_ints nt_layout_strides(const nt_layout *layout) {
    return (nt_ints){layout->strides, layout->ndim};
}

/* A row-major layout. False, with an error that names `op`, if the shape is negative or
 * too large. */
bool nt_layout_init(nt_layout *layout, const char *op, nt_dtype dtype, nt_ints shape);
/* The same with the caller's strides. */
bool nt_layout_init_strided(nt_layout *layout, const char *op, nt_dtype dtype, nt_ints shape,
                            nt_ints strides);
/* Packs the dimensions with no gaps, order[0] outermost. */
void nt_layout_pack(nt_layout *layout, const int *order);
/* The same at offset 0, with dimension 1 varying fastest. */
void nt_layout_pack_channels_last(nt_layout *layout);
/* Packs them in the order that `models` have in memory; the first model with a view on a pair of
 * dimensions decides. The models broadcast to the layout. */
void nt_layout_pack_like(nt_layout *layout, const nt_layout *const *models, int count);
/* x's shape, packed in that format. False, with an error, if it has the wrong rank for it. */
bool nt_layout_like(nt_layout *layout, const char *op, const nt_layout *x, nt_dtype dtype,
                    nt_memory_format format);

int64_t nt_layout_count(const nt_layout *layout);
int64_t nt_layout_span(const nt_layout *layout); /* from the first element to past the last */
bool nt_layout_is_contiguous(const nt_layout *layout, nt_memory_format format);
bool nt_layout_is_dense(const nt_layout *layout);    /* contiguous in some order of dimensions */
bool nt_layout_may_overlap(const nt_layout *layout); /* false proves that elements are distinct */
bool nt_layout_is_expanded(const nt_layout *layout); /* true proves that they are not */
bool nt_same_ints(nt_ints a, nt_ints b);
bool nt_same_strides(const nt_layout *a, const nt_layout *b); /* and shapes; sizes of 1 aside */

/* Makes `view`, a row-major layout with as many elements as `old`, address the same elements in
 * the same order. False, with no error set, if no strides can. */
bool nt_layout_reshape(nt_layout *view, const nt_layout *old);

/* Inserts a dimension of size 1, or removes a dimension. */
bool nt_layout_insert_dim(nt_layout *layout, const char *op, int dim);
void nt_layout_remove_dim(nt_layout *layout, int dim);

/* Widens the layout's shape so that `shape` broadcasts to it too. Leaves the strides unset.
 * False, with no error set, if they do not fit. */
bool nt_layout_broadcast(nt_layout *layout, nt_ints shape);
bool nt_broadcasts_to(nt_ints shape, nt_ints target);

/* `dim` counted from the front, or 0 after an error. A 0-d tensor has the dimensions 0 and -1. */
int nt_dim_index(const char *op, int64_t dim, int ndim);
/* A bit for each of `dims`, or for every dimension if there are none. Repeats are an error. */
uint32_t nt_dim_mask(const char *op, nt_ints dims, int ndim);

nt_label nt_ints_text(nt_ints values);

#endif
