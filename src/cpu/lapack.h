/* Dense jobs through the LAPACK in OpenBLAS. */
#ifndef NT_CPU_LAPACK_H
#define NT_CPU_LAPACK_H

#include "dispatch/attrs/linalg.h"

/* False if LAPACK is absent, or the matrices are so small that a call costs more than it saves.
 * After true, call nt_lapack_end. */
bool nt_lapack_begin(const nt_dense_job *job);
void nt_lapack_end(void);
/* Does one matrix of that job, on any thread. False, with nothing done, if memory is short. */
bool nt_lapack_run(const nt_dense_job *job);

/* A whole job of complex128, whose eigenvalues and singular values are float64. Only LAPACK can do
 * one, so it fails without it. */
void nt_lapack_run_complex(const nt_dense_job *job);

#endif
