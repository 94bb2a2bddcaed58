/* Optimizers treat a complex number as two real ones. */
#ifndef NT_OPTIM_PARTS_H
#define NT_OPTIM_PARTS_H

#include "novatorch/tensor.h"

/* The list, with `convert` of each complex tensor in its place. It belongs to the current scope. */
nt_tensors nt_without_complex(nt_tensors tensors, nt_tensor *(*convert)(nt_tensor *));

#endif
