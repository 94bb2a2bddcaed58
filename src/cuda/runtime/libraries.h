/* Finds NVIDIA's libraries: in their wheels, then in a toolkit, then on the loader's path. */
#ifndef NT_CUDA_RUNTIME_LIBRARIES_H
#define NT_CUDA_RUNTIME_LIBRARIES_H

#include "base/files.h"

/* `name` is as in "cublasLt", and `wheel` the folder of its own wheel below nvidia/, as in
 * "cublas". It takes a build that the driver can run, the newest first, and writes its path. NULL,
 * with no error set, if there is none. */
void *nt_cuda_open_library(const char *name, const char *wheel, char path[NT_PATH_BYTES]);
/* The same for a library whose versions are not CUDA's. The caller checks it against the driver. */
void *nt_cuda_open_library_version(const char *name, const char *wheel, int major,
                                   char path[NT_PATH_BYTES]);

/* The same for "cusolver" or "cufft", whose major version is one less than their CUDA's. */
void *nt_cuda_open_math_library(const char *name, char path[NT_PATH_BYTES]);

/* False under NOVATORCH_VENDOR=0, which leaves only our own kernels. */
bool nt_cuda_vendor_allowed(void);

#endif
