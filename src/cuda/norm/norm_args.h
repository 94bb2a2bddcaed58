/* The arguments of norm.cu and norm_backward.cu. This file is C and CUDA. Absent operands are null.
 */
#ifndef NT_CUDA_NORM_NORM_ARGS_H
#define NT_CUDA_NORM_NORM_ARGS_H

#include "cuda/device/row_args.h"
#include "cuda/device/stage_args.h"

#define NT_NORM_FINISH_THREADS 512

typedef struct {
    nt_row_shape shape;
    const void *x, *weight, *bias;
    void *mean, *rstd;
    double eps;
    nt_stage_args prologue, epilogue;
} nt_norm_arguments;

typedef struct {
    int64_t rows, width;
    const void *x, *weight, *bias, *mean, *rstd;
    void *dweight, *dbias, *column_sums; /* the last is the epilogue's summed result */
    void *partials;                      /* wide [3, groups, width]: shares of those three */
    void *row_sums; /* wide [rows, 2], where a row is spread over several blocks */
    int groups, wants_dx;
    nt_stage_args prologue, epilogue;
} nt_norm_backward_arguments;

#endif
