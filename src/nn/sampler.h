/* Draws a token for each row, step after step, without waiting for the device. */
#ifndef NT_NN_SAMPLER_H
#define NT_NN_SAMPLER_H

#include "dispatch/attrs/decode.h"
#include "novatorch/nn.h"

typedef struct {
    nt_sample_rule rule;
    nt_tensor *state[NT_SAMPLE_OUTPUTS]; /* the outputs of nt_op_sample */
} nt_sampler;

/* Its tensors go to the current scope, and its columns start at `column`. It takes the generator's
 * offsets for all `draws` at once. */
nt_sampler nt_sampler_new(const nt_sampling *sampling, nt_ints logits_shape, nt_device device,
                          int64_t column, int64_t draws);
/* Writes state[NT_SAMPLE_TOKENS]. Gradients must be off. */
void nt_sampler_draw(const nt_sampler *sampler, nt_tensor *logits);
/* False, with an error, for what a draw gives from logits that are not numbers. */
bool nt_drawn_token_ok(int64_t token);

#endif
