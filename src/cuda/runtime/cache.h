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
/* The folder of exported kernels that NOVATORCH_KERNELS names, or NULL. */
const char *nt_cache_exported_folder(void);

#endif
