/* Chooses among the candidates for a matrix product.
 *
 * Each shape starts on the kernel of ours that should be fastest, which needs no library and no
 * timing. Once a process has done enough products to repay it, each class of shapes that matters is
 * settled: from the cache, or by timing the close rivals and the libraries. That timing waits for
 * the GPU. Under NT_FLAG_DETERMINISTIC the first choice stands. */
#ifndef NT_CUDA_MATMUL_MATMUL_CHOICE_H
#define NT_CUDA_MATMUL_MATMUL_CHOICE_H

#include "cuda/matmul/matmul.h"

/* Enough for whichever candidate runs. */
size_t nt_matmul_workspace(const nt_product *product);
void nt_matmul_run_best(const nt_product *product);

#endif
