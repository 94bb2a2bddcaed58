/* The time that a call would take at a GPU's peak rates. */
#ifndef NT_PROFILE_ROOFLINE_H
#define NT_PROFILE_ROOFLINE_H

#include "dispatch/op.h"

/* `dtype` is that of the operands that are multiplied. 0 if the limit is not known. */
double nt_limit_seconds(nt_cost cost, nt_dtype dtype, const nt_gpu_peaks *gpu);

#endif
