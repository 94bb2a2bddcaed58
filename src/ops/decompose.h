/* Decompositions, for a caller that has a kernel's arguments and no tensors. */
#ifndef NT_OPS_DECOMPOSE_H
#define NT_OPS_DECOMPOSE_H

#include "dispatch/op.h"

/* Runs the call's stages apart from its op or, if it has none, the op's `decompose`. */
void nt_run_decomposed(const nt_op *op, const nt_call *call);

#endif
