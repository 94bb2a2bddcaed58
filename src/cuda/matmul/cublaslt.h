/* cuBLASLt as a candidate for matrix products. The functions are those of nt_matmul_candidate. */
#ifndef NT_CUDA_MATMUL_CUBLASLT_H
#define NT_CUDA_MATMUL_CUBLASLT_H

#include "cuda/matmul/matmul.h"

bool nt_cublaslt_plan(const nt_product *product, nt_matmul_plan *plan);
bool nt_cublaslt_run(const nt_product *product, const nt_matmul_plan *plan);
bool nt_cublaslt_load(void);

#endif
