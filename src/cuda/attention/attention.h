/* What the launchers of the portable and the Hopper attention kernels share. */
#ifndef NT_CUDA_ATTENTION_ATTENTION_H
#define NT_CUDA_ATTENTION_ATTENTION_H

#include "cuda/attention/attention_args.h"
#include "cuda/runtime/launch.h"

/* One call of either attention op. */
typedef struct {
    const nt_call *call;
    const nt_cuda_device *device;
    nt_attention_args args;
    int64_t batch;
    nt_dtype dtype;
    nt_dtype mask;           /* 0 if there is none */
    bool fold_scale, packed; /* see attention_scores.cuh */
} nt_attention_job;

/* The defines of attention_scores.cuh. */
#define NT_SCORE_DEFINES(job)                                                    \
    {"ELEMENT", (job)->dtype}, {"MASK", (job)->mask}, {"PACKED", (job)->packed}, \
        {"FOLD_SCALE", (job)->fold_scale}, {                                     \
        "DROPOUT", (job)->args.dropout_threshold != 0                            \
    }

/* Whether the Hopper kernels can do this job, whose inputs are filled in. */
bool nt_hopper_attention_takes(const nt_attention_job *job);
/* How many floats of dq_sums their backward pass needs. */
size_t nt_hopper_attention_sum_count(const nt_attention_job *job);
void nt_hopper_attention_forward(const nt_attention_job *job);
void nt_hopper_attention_backward(const nt_attention_job *job);

#endif
