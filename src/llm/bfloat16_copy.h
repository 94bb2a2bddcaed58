/* Most checkpoints are bfloat16, and a CPU loads them as float32. A decoding step is bound by
 * reading its weights, and reads such a weight twice as fast from a bfloat16 copy, with the same
 * result to the bit. */
#ifndef NT_LLM_BFLOAT16_COPY_H
#define NT_LLM_BFLOAT16_COPY_H

#include "novatorch/tensor.h"

/* That copy if it loses nothing and memory is ample, and otherwise the weight itself. The weight's
 * storage keeps the copy for later calls. No copy is made within a context, whose budget it would
 * use up, or under NOVATORCH_NARROW_WEIGHTS=0. */
nt_tensor *nt_weight_for_decoding(nt_tensor *weight);

#endif
