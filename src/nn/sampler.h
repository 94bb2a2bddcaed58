/* From the settings of sampling to the rule for one row of nt_op_sample. */
#ifndef NT_NN_SAMPLER_H
#define NT_NN_SAMPLER_H

#include "dispatch/attrs/decode.h"
#include "novatorch/nn.h"

/* Checks the settings, and takes the generator's offsets for all `draws` at once. */
nt_sample_rule nt_sample_rule_for(const nt_sampling *sampling, int64_t vocabulary, nt_device device,
                                  int64_t draws);
/* Room for `rows` rows of each output of nt_op_sample. */
nt_tensor *nt_sample_outcomes(int64_t rows, nt_device device);
nt_tensor *nt_sample_scratch_for(int64_t rows, nt_device device);
/* Does not wait. Gradients must be off. */
void nt_draw_tokens(nt_tensor *logits, nt_tensor *rules, nt_sample_attrs attrs, nt_tensor *outcomes,
                    nt_tensor *scratch);
/* The error for a draw from logits that are not numbers. */
void nt_fail_drawing(void);

#endif
