/* Norms over the last dimensions. Those over channels are in spatial.h. */
#ifndef NOVATORCH_NORM_H
#define NOVATORCH_NORM_H

#include "novatorch/tensor.h"

/* Normalise over x's last dimensions, which are `shape`, as are weight and bias (or NULL). */
NT_API nt_tensor *nt_layer_norm(nt_tensor *x, nt_ints shape, nt_tensor *weight, nt_tensor *bias,
                                double eps);
NT_API nt_tensor *nt_rms_norm(nt_tensor *x, nt_ints shape, nt_tensor *weight, double eps);
/* x divided by its norm over `dims`, or by `eps` if that is larger. */
NT_API nt_tensor *nt_normalize(nt_tensor *x, double order, nt_ints dims, double eps);

#endif
