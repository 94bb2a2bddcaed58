/* Runs the decoder on a batch. A few rows take fused ops that read each weight once, and more take
 * the ordinary matmuls. On a GPU, each size of a decoding step becomes a CUDA graph. */
#ifndef NT_LLM_STEP_H
#define NT_LLM_STEP_H

#include "llm/cache.h"

/* Fill the first five fields, which it borrows, and leave the rest zero. */
typedef struct {
    const nt_decoder *decoder;
    nt_kv_cache *cache;
    nt_tensor *outcomes, *scratch; /* of nt_op_sample */
    int64_t max_rows;              /* of a decoding step */
    uint64_t places, writes;       /* a hash of where the parameters lie, and their writes */
    bool can_fuse;
    int capability; /* of a GPU, as 10 * major + minor */
    nt_map tensors, graphs;
} nt_stepper;

/* Call it before each step. True if a parameter has changed since the last, or whether results
 * must be invariant. */
bool nt_stepper_refresh(nt_stepper *stepper, bool is_invariant);
/* Ends with the draws, and waits only for what the decoder's ops wait for. Gradients and autocast
 * must be off. */
void nt_stepper_run(nt_stepper *stepper, const nt_batch *batch);
void nt_stepper_free(nt_stepper *stepper);

#endif
