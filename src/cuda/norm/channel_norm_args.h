/* The arguments of channel_norm.cu. This file is C and CUDA. */
#ifndef NT_CUDA_NORM_CHANNEL_NORM_ARGS_H
#define NT_CUDA_NORM_CHANNEL_NORM_ARGS_H

#include "cuda/device/stage_args.h"

#define NT_CHANNEL_NORM_THREADS 256
/* The values of the wide type in a partial sum, and in a channel's factors. */
#define NT_CHANNEL_ENTRY_VALUES 4

/* Pointers are NULL for what is absent. */
typedef struct {
    const void *x; /* of the backward pass; the forward pass reads x through its prologue */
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
    int32_t first_pass; /* no launch has yet stored the prologue's results */
    double eps, momentum;
    nt_stage_args prologue, epilogue;
} nt_channel_norm_arguments;

#endif
