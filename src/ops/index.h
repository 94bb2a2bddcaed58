/* The two ops behind all indexing by tensors. dispatch/attrs/indexing.h explains the map. */
#ifndef NT_OPS_INDEX_H
#define NT_OPS_INDEX_H

#include "dispatch/attrs/indexing.h"
#include "ops/ops.h"

typedef struct {
    const char *op; /* a literal */
    nt_index_attrs map;
    nt_layout picked;                /* only its shape counts */
    nt_tensor *indices[NT_MAX_DIMS]; /* int64, on the array's device, with the rank of `picked` */
} nt_selection;

/* The map for picked values with one more first dimension, the samples of vmap. */
nt_index_attrs nt_with_samples(nt_index_attrs map, bool array_has_samples);

nt_tensor *nt_pick(nt_tensor *x, nt_selection selection);
/* `values` have x's dtype and device, and broadcast to the picked shape. Returns x. */
nt_tensor *nt_place(nt_tensor *x, nt_selection selection, nt_tensor *values);
/* Scatters into x. Only NT_COMBINE_REPLACE and NT_COMBINE_ADD may need a gradient. */
nt_tensor *nt_scatter_combining(const char *op, nt_tensor *x, int64_t dim, nt_tensor *index,
                                nt_tensor *source, nt_combine combine);

/* An index tensor of any integer dtype, as int64 on x's device. One on the CPU may index a GPU. */
nt_tensor *nt_index_for(const char *op, const nt_tensor *x, nt_tensor *index);
/* A number, or values of x's dtype, as nt_place wants them. */
nt_tensor *nt_values_for(const char *op, const nt_tensor *x, nt_tensor *values);

#endif
