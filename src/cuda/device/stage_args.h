/* The operands of a prologue or an epilogue, as a kernel gets them. This file is C and CUDA. */
#ifndef NT_CUDA_DEVICE_STAGE_ARGS_H
#define NT_CUDA_DEVICE_STAGE_ARGS_H

#include "cuda/device/divisor.h"

#define NT_STAGE_OPERANDS 10
#define NT_STAGE_DIMS 4

/* Where an operand has the values that go with a packet of the op's own. */
typedef enum {
    NT_STAGE_OWN,    /* they are the op's own */
    NT_STAGE_HOST,   /* the operand's word is the value */
    NT_STAGE_ALIKE,  /* in a packet at the same offset */
    NT_STAGE_PACKET, /* in a packet that its strides lead to */
    NT_STAGE_REPEAT, /* in one element that its strides lead to */
    NT_STAGE_SUMMED  /* the kernel adds them up */
} nt_stage_access;

/* The inputs come before the results. Dimension 0 is the innermost. */
typedef struct {
    uint64_t words[NT_STAGE_OPERANDS];
    nt_divisor sizes[NT_STAGE_DIMS - 1];
    uint32_t strides[NT_STAGE_OPERANDS][NT_STAGE_DIMS];
} nt_stage_args;

#endif
