/* The least that a call must move and compute, from its shapes. */
#ifndef NT_PROFILE_COST_H
#define NT_PROFILE_COST_H

#include "dispatch/kernel.h"

typedef struct {
    double bytes, flops;
    double limit_seconds; /* at the peak rates of its GPU; 0 on the CPU */
} nt_cost;

nt_cost nt_cost_of(nt_op_id op, const nt_call *call, const nt_gpu_peaks *gpu);

#endif
