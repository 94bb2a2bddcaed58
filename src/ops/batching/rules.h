/* What the batching rules share. ops.h declares the rules themselves. */
#ifndef NT_OPS_BATCHING_RULES_H
#define NT_OPS_BATCHING_RULES_H

#include "dispatch/transforms.h"
#include "ops/ops.h"

/* `count` of them, one after the other, and the same for new output i and all the samples. */
nt_layout nt_repeated_layout(nt_layout layout, int64_t count);
nt_layout nt_batch_result(const nt_mapped *b, int i);

/* Input i for each sample: one that is not mapped is expanded. NULL if it is absent. */
nt_tensor *nt_each_sample(const nt_mapped *b, int i);
/* The same, with the samples and the first dimension as one. */
nt_tensor *nt_stacked_samples(const nt_mapped *b, int i);
/* The same, with the samples and the second dimension as one, where the channels are. */
nt_tensor *nt_samples_side_by_side(const nt_mapped *b, int i);
/* Takes the samples of a result out of its second dimension. */
nt_tensor *nt_samples_from_channels(const nt_mapped *b, nt_tensor *x);

/* Runs the op on `b->in` as the rule has left it, and with these attributes. With `is_stacked` the
 * samples are part of the first dimension of the results, and otherwise a new one. False if it
 * cannot. */
bool nt_apply_batch(nt_mapped *b, const void *attrs, bool is_stacked);

#endif
