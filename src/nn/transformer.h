/* Parts of attention that the paged cache shares. Results go to the caller's scope. */
#ifndef NT_NN_TRANSFORMER_H
#define NT_NN_TRANSFORMER_H

#include "novatorch/nn.h"

/* How many features of a head turn. */
static inline int64_t nt_turned_width(int64_t depth, const nt_rotary *rotary) {
    return rotary->fraction != 0 ? (int64_t)((double)depth * rotary->fraction) : depth;
}

/* The length past which a text turns differently, or 0. */
static inline int64_t nt_long_text_length(const nt_rotary *rotary) {
    return rotary->pair_factors[0][0] != 0 ? (int64_t)rotary->original_length : 0;
}

/* float32 [ceil(width / 2)]: the angle by which each pair turns from one position to the next. */
nt_tensor *nt_rotary_frequencies(int64_t width, const nt_rotary *rotary, bool is_long,
                                 nt_device device);
bool nt_rotary_ok(int64_t depth, const nt_rotary *rotary);
/* The head size of qkv [batch, length, (heads + 2 * kv_heads) * depth], or 0 with an error. */
int64_t nt_depth_of_qkv(nt_tensor *qkv, const nt_attention_design *design);
/* cap * tanh(x / cap), or x if the cap is 0. */
nt_tensor *nt_soft_cap(nt_tensor *x, double cap);
/* x [..., 2 * width] -> a formula of its halves, "gate" and "up". */
nt_tensor *nt_gated(const char *op, nt_tensor *x, const char *formula);

#endif
