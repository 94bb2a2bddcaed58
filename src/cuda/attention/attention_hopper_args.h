/* The arguments of the Hopper attention kernels. This file is C and CUDA. */
#ifndef NT_CUDA_ATTENTION_ATTENTION_HOPPER_ARGS_H
#define NT_CUDA_ATTENTION_ATTENTION_HOPPER_ARGS_H

#include "cuda/attention/attention_args.h"
#include "cuda/device/tensor_map.h"

/* The rows and the columns of every box, and the rows that one warpgroup owns. */
enum { NT_ATTENTION_BOX = 64 };

enum { NT_MAKES_DQ = 1, NT_MAKES_DK = 2, NT_MAKES_DV = 4, NT_MAKES_DMASK = 8 };

/* The side that a kernel owns is cut into tiles, which are handed out in units. */
typedef struct {
    int32_t heads, strips, tiles; /* strips and tiles of one head */
    /* If fewer than `tiles`, a unit is a long causal tile and a short one, so all cost the same. */
    int32_t units_per_head;
    int32_t units;
} nt_attention_schedule;

/* A map cannot repeat memory, so a dimension that does has one entry in it, and a step of 0. */
typedef struct {
    nt_tensor_map map;
    int32_t batch_step, head_step;
} nt_head_map;

typedef struct {
    nt_head_map q, k, v, o, d_o; /* the last two only in the backward pass */
    nt_attention_args common;
    nt_attention_schedule schedule;
} nt_hopper_attention_args;

#endif
