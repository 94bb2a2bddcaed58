/* A call of an op of attrs/ctc.h, as both back ends take it. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_CTC_JOB_H
#define NT_DISPATCH_BOTH_CTC_JOB_H

#include "dispatch/philox.h" /* NT_BOTH */

typedef struct {
    int64_t steps, labels, first_label;
} nt_ctc_sequence;

typedef struct {
    const void *scores, *dlosses;
    const int64_t *labels;
    const nt_ctc_sequence *sequences;
    void *losses, *tables, *dscores;
    int64_t steps, batch, classes, blank;
    int64_t directions, table_size;
} nt_ctc_job;

#endif
