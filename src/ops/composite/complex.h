/* What the pointwise ops hand over when an operand is complex. */
#ifndef NT_OPS_COMPOSITE_COMPLEX_H
#define NT_OPS_COMPOSITE_COMPLEX_H

#include "novatorch/pointwise.h"

/* As nt_pointwise. A row that has no complex form is NT_ERROR_UNSUPPORTED, and names `op`. */
nt_tensor *nt_complex_pointwise(const char *op, nt_row row, nt_tensors operands, nt_tensor *out);

#endif
