/* Sparse tensors: a shape, and the values at some of its positions. An op reads one as its dense
 * form, which it must first make, and fails to write to it. A gradient may be sparse: the backward
 * pass, clipping and the optimizers then work on the stored values alone where they can. */
#ifndef NOVATORCH_SPARSE_H
#define NOVATORCH_SPARSE_H

#include "novatorch/tensor.h"

/* What is known of the order of the entries. */
typedef enum {
    NT_SPARSE_COO,       /* nothing; the values of a repeated position add up */
    NT_SPARSE_COALESCED, /* the positions are distinct, and in row-major order */
    NT_SPARSE_CSR,       /* a matrix, row by row */
    NT_SPARSE_CSC        /* a matrix, column by column */
} nt_sparse_format;

typedef struct nt_sparse_parts {
    nt_sparse_format format;
    nt_tensor *indices; /* int64 [k, entries]: positions in the first k dimensions */
    nt_tensor *values;  /* [entries, the other dimensions] */
    nt_tensor *starts;  /* NULL, or for CSR and CSC each line's first entry, and then their count */
} nt_sparse_parts;

/* A tensor that shares the memory of these parts, and has no history. */
NT_API nt_tensor *nt_sparse_new(nt_sparse_parts parts, nt_ints shape);
NT_API bool nt_is_sparse(const nt_tensor *x);
NT_API nt_sparse_parts nt_sparse_parts_of(const nt_tensor *x); /* borrowed; zero for a dense x */
/* x, and whatever was detached from it, takes the parts of `source`, which has its shape, dtype and
 * device. It records no gradient. Returns x. */
NT_API nt_tensor *nt_sparse_assign_(nt_tensor *x, nt_tensor *source);
/* Drops all of a sparse tensor's entries. Returns x. */
NT_API nt_tensor *nt_sparse_clear_(nt_tensor *x);

/* These pass a gradient on as it is. A dense x is returned itself. */
NT_API nt_tensor *nt_to_dense(nt_tensor *x);
/* The sum of each position's values, in row-major order. It waits for the device. */
NT_API nt_tensor *nt_coalesce(nt_tensor *x);
/* Of one shape and dtype, and at least one is sparse. The sum is sparse if both are. */
NT_API nt_tensor *nt_sparse_add(nt_tensor *a, nt_tensor *b);
/* Adds the sparse b to a, which may be either, and returns a. It records no gradient. */
NT_API nt_tensor *nt_sparse_add_(nt_tensor *a, nt_tensor *b);

#endif
