/* OpenBLAS, if there is one, used as a kernel for one thread: our threads divide the work. */
#ifndef NT_CPU_BLAS_H
#define NT_CPU_BLAS_H

#include "base/system.h"
#include "cpu/gemm.h"

/* Opens the library at first use. False if there is none, or NOVATORCH_BLAS is 0. After true, and
 * until nt_blas_end, the library starts no threads of its own. Pairs nest, on any threads. */
bool nt_blas_begin(void);
void nt_blas_end(void);

/* nt_blas_begin for a factorisation, which the library itself must share among threads. It gets
 * them unless another call is under way. */
bool nt_blas_begin_with(int threads);
/* After either has returned true: a routine by its Fortran name, such as "dgetrf_", or NULL; and
 * whether its integers have 64 bits. */
nt_symbol nt_blas_routine(const char *name);
bool nt_blas_has_wide_integers(void);

/* A float32 or float64 product. False, with nothing done, if BLAS cannot describe its operands. */
bool nt_blas_multiply(const nt_gemm *product);

#endif
