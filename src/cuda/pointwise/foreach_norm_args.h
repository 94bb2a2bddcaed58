/* The arguments of foreach_norm.cu. This file is C and CUDA. */
#ifndef NT_CUDA_POINTWISE_FOREACH_NORM_ARGS_H
#define NT_CUDA_POINTWISE_FOREACH_NORM_ARGS_H

#include "cuda/device/group_table.h"
#include "dispatch/both/distance.h"

#define NT_FOREACH_NORM_THREADS 256
#define NT_FOREACH_NORM_BLOCK_BYTES 32768

/* Each group is one tensor. */
typedef struct {
    double *partials; /* one for each block */
    void *norms;      /* one for each group */
    double order;
    nt_group_table table;
} nt_foreach_norm_arguments;

#endif
