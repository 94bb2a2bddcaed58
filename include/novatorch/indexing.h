/* Reading and writing by index. An index out of range is NT_ERROR_INDEX: at once on the CPU, and at
 * the next wait on a GPU. A name that ends in `_` writes into x and returns it. */
#ifndef NOVATORCH_INDEXING_H
#define NOVATORCH_INDEXING_H

#include "novatorch/tensor.h"

typedef enum {
    NT_INDEX_INTEGER,  /* start */
    NT_INDEX_SLICE,    /* start:end:step; an open end is INT64_MAX */
    NT_INDEX_NEW_AXIS, /* None */
    NT_INDEX_ELLIPSIS,
    NT_INDEX_TENSOR /* integers, or a bool mask */
} nt_index_kind;

/* One item between the commas of a Python subscript. */
typedef struct {
    nt_index_kind kind;
    int64_t start, end, step;
    nt_tensor *tensor;
} nt_subscript;

/* x[items]: a view unless an item is a tensor. */
NT_API nt_tensor *nt_index(nt_tensor *x, const nt_subscript *items, int count);
/* x[items] = values, or += with `accumulate`, which counts repeated indices each time. */
NT_API nt_tensor *nt_index_put_(nt_tensor *x, const nt_subscript *items, int count,
                                nt_tensor *values, bool accumulate);

NT_API nt_tensor *nt_gather(nt_tensor *x, int64_t dim, nt_tensor *index);
/* `source` may be a number. */
NT_API nt_tensor *nt_scatter_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source);
NT_API nt_tensor *nt_scatter_add_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source);
NT_API nt_tensor *nt_index_select(nt_tensor *x, int64_t dim, nt_tensor *index);
NT_API nt_tensor *nt_index_add_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source);
NT_API nt_tensor *nt_index_copy_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source);

/* `value` has one element. */
NT_API nt_tensor *nt_masked_fill(nt_tensor *x, nt_tensor *mask, nt_tensor *value);
NT_API nt_tensor *nt_masked_fill_(nt_tensor *x, nt_tensor *mask, nt_tensor *value);
/* The size of these results depends on the data, so they wait for the device. */
NT_API nt_tensor *nt_masked_select(nt_tensor *x, nt_tensor *mask);
NT_API nt_tensor *nt_nonzero(nt_tensor *x); /* int64 [found, ndim] */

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

#define NT_NO_PADDING_INDEX INT64_MIN
/* ids [...] of int64 or int32, weight [rows, width] -> [..., width]. The row `padding_index` gets
 * no gradient. */
NT_API nt_tensor *nt_embedding(nt_tensor *ids, nt_tensor *weight, int64_t padding_index);

typedef enum { NT_BAG_SUM, NT_BAG_MEAN, NT_BAG_MAX } nt_bag_mode;

typedef struct {
    nt_bag_mode mode;
    nt_tensor *offsets;       /* where each bag starts in 1-d ids; NULL for a bag in each row */
    bool include_last_offset; /* the last offset only ends the bag before it */
    nt_tensor *per_sample_weights; /* shaped like the ids, for a sum; or NULL */
    int64_t padding_index;         /* that id counts in no bag */
} nt_bag_options;

#define NT_BAG_DEFAULTS ((nt_bag_options){NT_BAG_MEAN, NULL, false, NULL, NT_NO_PADDING_INDEX})

/* [bags, width]: the rows of `weight` that each bag of ids names, reduced. An empty bag gives
 * zeros. NULL `options` are the defaults. */
NT_API nt_tensor *nt_embedding_bag(nt_tensor *ids, nt_tensor *weight,
                                   const nt_bag_options *options);
/* int64 ids [...] -> int64 [..., classes]. With `classes` -1 it waits, to find the largest id. */
NT_API nt_tensor *nt_one_hot(nt_tensor *ids, int64_t classes);

#endif
