/* The driver of a dry run. It describes GPUs that are not there, and runs nothing, so that the
 * launchers compile the kernels that those GPUs would need. */
#ifndef NT_CUDA_RUNTIME_DRY_DRIVER_H
#define NT_CUDA_RUNTIME_DRY_DRIVER_H

#include "cuda/runtime/driver.h"

#define NT_DRY_DRIVER_VERSION 13000

bool nt_is_dry_run(void);
nt_driver_calls nt_dry_driver_calls(void);
nt_symbol nt_dry_driver_symbol(const char *name);

#endif
