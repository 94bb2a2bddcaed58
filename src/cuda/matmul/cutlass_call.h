/* What the library passes to the CUTLASS plug-in. This file is C and C++.
 *
 * The plug-in exports one function for each kind of matmul that it was built for, named
 * nt_cutlass_<dtype>_<a><b>, where <a> and <b> are "k" for a k-major operand and "m" otherwise. It
 * returns 0 once it has launched. A change to the struct must change those names. */
#ifndef NT_CUDA_MATMUL_CUTLASS_CALL_H
#define NT_CUDA_MATMUL_CUTLASS_CALL_H

#include <stddef.h>

#include "cuda/matmul/matmul_args.h"

typedef struct {
    nt_matmul_operand a, b;
    const void *bias; /* may be NULL */
    void *out;
    int batch, m, n, k;
    int device, processors;
    void *stream, *workspace;
    size_t workspace_bytes;
} nt_cutlass_call;

#endif
