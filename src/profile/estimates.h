/* Lets a profiler that stays on time only some of a GPU's kernels. The others are given the mean
 * time of like calls: those with the same row, bytes and arithmetic. The caller holds a lock. */
#ifndef NT_PROFILE_ESTIMATES_H
#define NT_PROFILE_ESTIMATES_H

#include "dispatch/op.h"

/* Counts a call. Returns its estimated seconds, or 0 if it is to be timed. */
double nt_estimate_seconds(const void *row, nt_cost cost);
void nt_estimates_learn(const void *row, nt_cost cost, double seconds);
void nt_estimates_reset(void);

#endif
