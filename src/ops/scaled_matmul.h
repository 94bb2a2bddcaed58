/* The matmul of 8-bit operands, for the ops that are built on it. */
#ifndef NT_OPS_SCALED_MATMUL_H
#define NT_OPS_SCALED_MATMUL_H

#include "ops/ops.h"

/* Operands that nt_op_scaled_matmul takes, but with any strides, any k, and a bias of any dtype. */
typedef struct {
    const char *name;
    nt_tensor *a, *b, *bias, *a_scale, *b_scale;
    nt_dtype dtype;
    bool fast_sums;
} nt_scaled_product;

nt_tensor *nt_multiply_scaled(nt_scaled_product product);

#endif
