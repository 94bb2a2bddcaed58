/* Tells a thread's counter of the arithmetic of each op that is called, whether or not it runs. */
#ifndef NT_DISPATCH_FLOPS_H
#define NT_DISPATCH_FLOPS_H

#include "dispatch/op.h"

/* For a call whose outputs exist. */
void nt_count_flops(const nt_invocation *call);

#endif
