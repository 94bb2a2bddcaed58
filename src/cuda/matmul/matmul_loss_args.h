/* The arguments of matmul_hopper_loss.cu and matmul_hopper_loss_rows.cu. This file is C and CUDA.
 *
 * The matmul stores e = exp(logit - shift) in place of the logits. With the row's sum taken off
 * the target's e, that is the gradient but for a factor for each row, so no pass over it is needed.
 * The shift is the target's logit, which can be had beforehand. If a row's sum then leaves the safe
 * range, as when its loss passes 44, the matmul runs again with that row's largest logit. */
#ifndef NT_CUDA_MATMUL_MATMUL_LOSS_ARGS_H
#define NT_CUDA_MATMUL_MATMUL_LOSS_ARGS_H

#include "cuda/device/fault.h"

#define NT_LOSS_THREADS 128

/* The addresses that the matmul finds in the words of its epilogue. */
enum { NT_LOSS_SHIFTS, NT_LOSS_REPEAT, NT_LOSS_SHARES };

/* Of one row of one tile. */
typedef struct {
    float sum, top;
} nt_loss_share;

typedef struct {
    int64_t rows, width, depth;
    const void *a, *b, *bias;
    int64_t a_strides[2], b_strides[2];
    const int64_t *targets;
    int64_t ignore_index;
    void *excess;
    int64_t pitch;
    float *loss, *scale, *target_logits, *shifts;
    nt_loss_share *shares; /* [tiles, rows] */
    int *repeat;           /* whether the matmul must run again */
    int tiles, is_repeat;
    nt_fault_sink sink;
} nt_matmul_loss_args;

#endif
