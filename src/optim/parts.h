/* Optimizers treat a complex number as two real ones, and a sparse tensor as its values. */
#ifndef NT_OPTIM_PARTS_H
#define NT_OPTIM_PARTS_H

#include "novatorch/tensor.h"

/* The list, with `convert` of each complex tensor in its place, and with the stored values of each
 * sparse one, which is coalesced in place. It belongs to the current scope. */
nt_tensors nt_real_values(nt_tensors tensors, nt_tensor *(*convert)(nt_tensor *));

#endif
