/* The plug-in that NOVATORCH_CUTLASS names, as a candidate for matrix products. The functions are
 * those of nt_matmul_candidate. */
#ifndef NT_CUDA_MATMUL_CUTLASS_H
#define NT_CUDA_MATMUL_CUTLASS_H

#include "cuda/matmul/matmul.h"

bool nt_cutlass_plan(const nt_product *product, nt_matmul_plan *plan);
bool nt_cutlass_run(const nt_product *product, const nt_matmul_plan *plan);
bool nt_cutlass_load(void);

#endif
