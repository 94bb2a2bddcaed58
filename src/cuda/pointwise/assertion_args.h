/* The arguments of assertion.cu. This file is C and CUDA. */
#ifndef NT_CUDA_POINTWISE_ASSERTION_ARGS_H
#define NT_CUDA_POINTWISE_ASSERTION_ARGS_H

#include "cuda/device/fault.h"

typedef struct {
    nt_fault_sink sink;
    const uint8_t *holds;
} nt_assertion_arguments;

#endif
