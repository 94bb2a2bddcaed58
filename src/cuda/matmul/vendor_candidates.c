#include "cuda/matmul/cublaslt.h"
#include "cuda/matmul/cutlass.h"

const nt_matmul_candidate nt_library_candidates[] = {
    {"cublaslt", nt_cublaslt_plan, nt_cublaslt_run, nt_cublaslt_load, NULL},
    {"cutlass", nt_cutlass_plan, nt_cutlass_run, nt_cutlass_load, NULL},
    {0},
};
