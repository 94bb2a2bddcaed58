/* The arguments of channel_norm.cu. This file is C and CUDA. */
#ifndef NT_CUDA_NORM_CHANNEL_NORM_ARGS_H
#define NT_CUDA_NORM_CHANNEL_NORM_ARGS_H

#include "cuda/device/divisor.h"

#define NT_CHANNEL_NORM_THREADS 256
/* The values of the wide type in a partial sum, and in a channel's factors. */
#define NT_CHANNEL_RECORD_VALUES 4

/* A ReLU after the norm. Forward, only the first two occur. */
#define NT_GATE_NONE 0
#define NT_GATE_COMPUTED 1 /* from x */
#define NT_GATE_READ 2     /* from y; sum_channels stores the gated dy for a plain apply_factors */

/* The blocks on each SM, which bound the registers, and the packets that a thread loads at once
 * from each operand. */
#define NT_CHANNEL_NORM_BLOCKS(BACKWARD, GATE) ((BACKWARD) && (GATE) ? 3 : 4)
#define NT_CHANNEL_NORM_UNROLL(VECTOR, BACKWARD, ADDS) \
    (((VECTOR) < 4 ? 8 : 4) / ((BACKWARD) || (ADDS) ? 2 : 1))

/* Pointers are NULL for what is absent. */
typedef struct {
    const void *x, *dy, *y;
    const void *addend; /* to the result, or backward to dy */
    void *gated_dy;
    void *result; /* y or dx */
    const void *weight, *bias;
    void *running_mean, *running_var;
    int64_t *batches;
    void *mean, *rstd, *dweight, *dbias;
    void *partials; /* [batch, channels, splits] */
    void *factors;  /* [batch, channels] */
    int64_t batch, outer, channels, inner, groups;
    int64_t positions;  /* the packets that hold one channel of one sample */
    nt_divisor packets; /* in `inner` */
    nt_divisor group_channels;
    uint32_t tiles;  /* the teams that share out the channels */
    uint32_t splits; /* and those that share out the positions */
    int32_t frozen;
    double eps, momentum;
} nt_channel_norm_arguments;

#endif
