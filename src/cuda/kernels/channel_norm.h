/* The arguments of channel_norm.cu. This file is C and CUDA. */
#ifndef NT_CUDA_KERNELS_CHANNEL_NORM_H
#define NT_CUDA_KERNELS_CHANNEL_NORM_H

#include "cuda/kernels/divisor.h"

#define NT_CHANNEL_NORM_THREADS 256
#define NT_CHANNEL_NORM_BLOCKS 4 /* on each SM */
#define NT_CHANNEL_RECORD_VALUES \
    4 /* of the wide type, in a partial sum and in a channel's factors */

/* The packets that a thread loads at once, from each operand. */
#define NT_CHANNEL_NORM_UNROLL(VECTOR, BACKWARD) (((VECTOR) < 4 ? 8 : 4) / ((BACKWARD) ? 2 : 1))

/* Pointers are NULL for what is absent. */
typedef struct {
    const void *x, *dy;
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
    uint32_t tiles;     /* the teams that share out the channels */
    uint32_t splits;    /* and those that share out the positions */
    int32_t frozen;
    double eps, momentum;
} nt_channel_norm_arguments;

#endif
