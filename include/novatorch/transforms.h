/* Forward-mode derivatives and vmap. Both work in levels, which belong to the thread, nest up to
 * eight deep. They combine with each other and with backward passes. */
#ifndef NOVATORCH_TRANSFORMS_H
#define NOVATORCH_TRANSFORMS_H

#include "novatorch/tensor.h"

/* ---- Forward mode ---- */

/* Opens a level, in which every op also computes the tangents of its results, whatever the gradient
 * mode. Returns its number, which counts from 0. */
NT_API int nt_dual_level_begin(void);
NT_API void nt_dual_level_end(void); /* drops the level's tangents; it runs after an error too */
/* A view of x with this tangent, which has x's shape. Writing to the view changes both. */
NT_API nt_tensor *nt_make_dual(nt_tensor *x, nt_tensor *tangent, int level);
NT_API nt_tensor *nt_tangent_of(nt_tensor *x, int level); /* NULL if it has none */
NT_API nt_tensor *nt_primal_of(nt_tensor *x, int level);  /* a view without that tangent */
NT_API bool nt_has_tangent(const nt_tensor *x);           /* in any level that is on */
/* Turns levels on and off, with a bit for each. Returns the old bits. */
NT_API uint32_t nt_set_dual_levels(uint32_t levels);
/* Whether computing a tangent is recorded for a backward pass. Returns the old setting. */
typedef enum { NT_RECORD_AS_OPS, NT_RECORD_ALWAYS, NT_RECORD_NEVER } nt_tangent_recording;
NT_API nt_tangent_recording nt_set_tangent_recording(nt_tangent_recording setting);
/* Like nt_detach, but the result keeps x's tangents. */
NT_API nt_tensor *nt_without_history(nt_tensor *x);

/* ---- vmap ---- */

/* What a random op does: fail, give all samples the same values, or give each its own. */
typedef enum { NT_RANDOMNESS_ERROR, NT_RANDOMNESS_SAME, NT_RANDOMNESS_DIFFERENT } nt_randomness;

typedef struct {
    uint64_t id; /* rises with time, from 1 */
    int64_t size;
} nt_level;

/* Opens a level with `size` samples. A mapped tensor has the shape of one sample and the values of
 * all, and so has the result of any op on it. Its values cannot be read. Writing it into a tensor
 * that was made in the level makes that one mapped too; any other target is an error. */
NT_API nt_level nt_vmap_begin(int64_t size, nt_randomness randomness);
NT_API void nt_vmap_end(void); /* it runs after an error too */
/* A mapped tensor over x's memory, whose samples lie along `dim`. Gradients flow through it. */
NT_API nt_tensor *nt_vmap_in(nt_tensor *x, nt_level level, int64_t dim);
/* The reverse. If x is not mapped in that level, it is expanded. */
NT_API nt_tensor *nt_vmap_out(nt_tensor *x, nt_level level, int64_t dim);
/* The newest level that x is mapped in. Its id is 0 if there is none. */
NT_API nt_level nt_newest_level(const nt_tensor *x);
/* x's values with a leading dimension for each level that it is mapped in, and with no history. It
 * serves checks that must hold for every sample. */
NT_API nt_tensor *nt_all_samples(nt_tensor *x);

#endif
