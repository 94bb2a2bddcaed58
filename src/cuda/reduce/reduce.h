/* Reductions, for launchers that end with one. */
#ifndef NT_CUDA_REDUCE_REDUCE_H
#define NT_CUDA_REDUCE_REDUCE_H

#include "dispatch/kernel.h"

/* Sums the columns of the call's workspace, which starts with [rows, columns] of `dtype`, into its
 * first output, which is dense. It takes one launch, so the rows should be hundreds at most. */
void nt_cuda_sum_workspace(const nt_call *call, int64_t rows, nt_dtype dtype);

#endif
