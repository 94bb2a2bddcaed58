/* Chooses among the candidates for a matmul. A shape starts on the kernel of ours with the best
 * estimate. The autotuner may later replace it by one whose estimate is close, or by a library. */
#ifndef NT_CUDA_MATMUL_MATMUL_CHOICE_H
#define NT_CUDA_MATMUL_MATMUL_CHOICE_H

#include "cuda/matmul/matmul.h"

/* Enough for whichever candidate runs. */
size_t nt_matmul_workspace(const nt_product *product);
void nt_matmul_run_best(const nt_product *product);

#endif
