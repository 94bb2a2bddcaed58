/* The Box-Muller transform, in the order that PyTorch's CPU generator uses. */
#ifndef NT_CPU_NORMAL_PAIRS_H
#define NT_CPU_NORMAL_PAIRS_H

#include "cpu/variant.h"

#define NT_BLOCK_PAIRS 8

/* Turns blocks of uniform values from 0 up to 1 into normal ones, in place. A block has
 * NT_BLOCK_PAIRS values for the radii, and then as many for the angles. */
typedef void nt_normal_pairs_function(void *values, int64_t blocks, double mean, double deviation);
NT_DECLARE_VARIANTS(nt_normal_pairs_function, nt_cpu_normal_pairs);

#endif
