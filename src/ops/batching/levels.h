/* The levels of vmap, and tensors that are mapped in them.
 *
 * A mapped tensor is an ordinary one whose storage has `samples` in place of memory. So views,
 * composites and autograd need to know nothing of vmap, and only ops with kernels have rules. */
#ifndef NT_OPS_BATCHING_LEVELS_H
#define NT_OPS_BATCHING_LEVELS_H

#include "dispatch/apply.h"

typedef struct {
    int count;
    nt_level items[NT_MAX_LEVELS];
} nt_levels;

bool nt_is_in_vmap(void);
bool nt_has_level(const nt_tensor *x, nt_level level);
/* Adds those of x, which may be NULL, that are not there yet. */
void nt_add_levels(nt_levels *levels, const nt_tensor *x);

/* x with the level's samples along a new first dimension, and the reverse. Both have gradients. */
nt_tensor *nt_expose_level(nt_tensor *x, nt_level level);
nt_tensor *nt_hide_level(nt_tensor *x, nt_level level);
/* x, which was computed again and so may be mapped in newer levels, in its original ones. */
nt_tensor *nt_mapped_as(nt_tensor *x, const nt_levels *levels);
/* Gives each sample of these levels its own copy of x's storage, for all its views at once. */
bool nt_map_storage(const char *op, nt_tensor *x, const nt_levels *levels, bool keeps_values);

/* Fails unless all the samples of every open level are to draw the same numbers. */
bool nt_check_shared_draws(void);
/* An empty tensor like x, mapped in the levels whose samples draw different numbers. Its
 * nt_all_samples is contiguous. */
nt_tensor *nt_empty_draws(const nt_tensor *x);

/* Whether `gradient` is mapped in a level that has ended, and whose samples all shared the operand.
 * The operand's gradient is then the sum over that level. */
bool nt_find_shared_level(const nt_port *operand, const nt_tensor *gradient, nt_level *level);
/* For an operand whose gradient is a product of a and b that sums over these dimensions: makes that
 * sum take in the shared levels too, so that no gradient is stored for each sample. */
void nt_fold_shared_levels(const nt_port *operand, nt_tensor **a, int a_dim, nt_tensor **b,
                           int b_dim);

/* In place of making the outputs and running the kernel. False if no operand is mapped, or the
 * op decomposes. */
bool nt_run_batched(const nt_invocation *call);

#endif
