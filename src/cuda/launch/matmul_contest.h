/* Finds the fastest of several plans by timing them, and keeps the answer on disk. */
#ifndef NT_CUDA_LAUNCH_MATMUL_CONTEST_H
#define NT_CUDA_LAUNCH_MATMUL_CONTEST_H

#include "cuda/launch/matmul.h"

#define NT_MAX_RIVALS 5

/* Our own come first, by their estimates, and libraries last. */
typedef struct {
    nt_matmul_plan plans[NT_MAX_RIVALS];
    int count;
} nt_rivals;

/* Shapes that are alike enough to share a winner give the same class. */
nt_product_shape nt_class_of(nt_product_shape shape);

/* The winner for the product's class. It may write the product's result many times, and wait. */
const nt_matmul_candidate *nt_matmul_winner(const nt_product *product, const nt_rivals *rivals);

#endif
