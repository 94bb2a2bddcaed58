/* The arguments of foreach_norm.cu. This file is C and CUDA. */
#ifndef NT_CUDA_POINTWISE_FOREACH_NORM_ARGS_H
#define NT_CUDA_POINTWISE_FOREACH_NORM_ARGS_H

#include "cuda/device/group_table.h"

#define NT_FOREACH_NORM_THREADS 256
#define NT_FOREACH_NORM_BLOCK_BYTES 32768

typedef enum { NT_ORDER_TWO, NT_ORDER_ONE, NT_ORDER_INFINITE, NT_ORDER_OTHER } nt_order_kind;

/* Each group is one tensor. */
typedef struct {
    void *partials; /* one for each block */
    void *norms;    /* one for each group */
    double order;
    nt_group_table table;
} nt_foreach_norm_arguments;

#endif
