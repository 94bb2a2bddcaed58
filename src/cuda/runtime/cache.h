/* Compiled kernels on disk, shared by processes without a lock. Trouble with the disk only costs
 * time: none of these sets an error. */
#ifndef NT_CUDA_RUNTIME_CACHE_H
#define NT_CUDA_RUNTIME_CACHE_H

#include "cuda/runtime/nvrtc.h"

/* Looks among the exported kernels, then in the cache. A damaged entry counts as absent. */
nt_image nt_cache_find(nt_digest digest, const nt_target *target);
/* Counts a miss, keeps the image, and evicts what is over the limits. */
void nt_cache_store(nt_digest digest, const nt_target *target, nt_image image);

/* Below the cache's folder: which kernels were the fastest. Clearing empties it too. */
#define NT_CACHE_CHOICES "choices"

/* The cache's folder, which may not exist yet, or NULL. Files of other names are safe there. */
const char *nt_cache_folder(void);
/* The folder of exported kernels that NOVATORCH_KERNELS or nt_use_kernels names, or NULL. */
const char *nt_cache_exported_folder(void);
/* Launchers choose kernels by the number of multiprocessors. A bundle of `novatorch deploy` has an
 * empty file TARGET-NUMBER.card for each number that it was made for. Without NVRTC, a card must
 * plan with the greatest of those that it has; otherwise this gives its own. */
int nt_cache_processors_for(const nt_target *target, int own);
/* Whether a card plans so. The bundle then has the kernels of planned graphs, and no others. */
bool nt_cache_is_bundle(void);

#endif
