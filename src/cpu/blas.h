/* OpenBLAS, if there is one, used as a kernel for one thread: our threads divide the work. */
#ifndef NT_CPU_BLAS_H
#define NT_CPU_BLAS_H

#include "cpu/gemm.h"

/* Opens the library at first use. False if there is none, or NOVATORCH_BLAS is 0. After true, and
 * until nt_blas_end, the library starts no threads of its own. Pairs nest, on any threads. */
bool nt_blas_begin(void);
void nt_blas_end(void);

/* A float32 or float64 product. False, with nothing done, if BLAS cannot describe its operands. */
bool nt_blas_multiply(const nt_gemm *product);

#endif
