/* The steps of attention, for callers that put a cache between them. Results go to their scope. */
#ifndef NT_NN_TRANSFORMER_H
#define NT_NN_TRANSFORMER_H

#include "novatorch/nn.h"

/* [batch, length, heads * depth] -> [batch, heads, length, depth] */
nt_tensor *nt_split_heads(nt_tensor *x, int64_t depth);

/* The two columns of each pair's rotation matrix. Both results of a pair then come from one
 * formula, by broadcasting along `pair_dim`. */
typedef struct {
    nt_tensor *from_first, *from_second;
    int pair_dim;
} nt_rotation;

/* For x [..., depth] whose leading dimensions `positions` broadcasts to. */
nt_rotation nt_rotation_at(nt_tensor *positions, int64_t depth, const nt_rotary *rotary);
nt_tensor *nt_rotate(nt_tensor *x, nt_rotation rotation);

#endif
