/* Dense jobs through cuSOLVER, and triangular systems through the cuBLAS that it comes with. */
#ifndef NT_CUDA_LINALG_CUSOLVER_H
#define NT_CUDA_LINALG_CUSOLVER_H

#include "dispatch/attrs/linalg.h"

/* Whether the library is there and allowed, and can take these sizes. The first call loads it. */
bool nt_cusolver_takes(const nt_dense_job *job);
/* The same, and whether it then takes all matrices in one call. */
bool nt_cusolver_batches(const nt_dense_job *job);
size_t nt_cusolver_workspace_bytes(const nt_call *call, const nt_dense_job *job);
void nt_cusolver_run(const nt_call *call, const nt_dense_job *job);

#endif
