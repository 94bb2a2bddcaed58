/* What kernels are compiled for. A capability is 10 * major + minor. */
#ifndef NT_CUDA_RUNTIME_TARGET_H
#define NT_CUDA_RUNTIME_TARGET_H

#include "novatorch/core.h"

#define NT_OLDEST_SM 75
#define NT_MAX_TARGETS 20

typedef struct {
    char name[24]; /* as NVRTC spells it: "sm_90a", "sm_86" or "compute_80" */
    int sm;
    bool is_ptx, has_wgmma;
} nt_target;

typedef struct {
    nt_target items[NT_MAX_TARGETS];
    int count;
} nt_targets;

/* The targets that NVRTC knows and a GPU of `capability` can run, none newer than `newest`, the
 * best first. Without NVRTC, all for which kernels may have been exported. */
nt_targets nt_targets_for(int capability, int newest);

#endif
