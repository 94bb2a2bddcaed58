/* The kernel of NT_OP_SORT, for launchers that sort as one of their steps. */
#ifndef NT_CUDA_SORT_SORT_H
#define NT_CUDA_SORT_SORT_H

#include "dispatch/kernel.h"

extern const nt_kernel nt_cuda_sort;

#endif
