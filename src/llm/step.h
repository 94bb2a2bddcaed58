/* The step from one token to the next as a fixed list of fused ops, five for each layer. On a GPU
 * the list is one graph. */
#ifndef NT_LLM_STEP_H
#define NT_LLM_STEP_H

#include "llm/cache.h"
#include "nn/sampler.h"

typedef struct nt_decode_step nt_decode_step;

/* NULL with no error if the fused ops do not take such a model, or so many rows. The step holds the
 * memory that the parameters have now. `sampler` must outlive it. */
nt_decode_step *nt_decode_step_new(const nt_kv_cache *cache, const nt_sampler *sampler);
/* Reads the sampler's tokens and draws the next. It does not wait. Gradients must be off. */
void nt_decode_step_run(nt_decode_step *step);

#endif
