/* Ranges that Nsight shows. They do nothing if NVIDIA's library for them is missing. */
#ifndef NT_CUDA_RUNTIME_NVTX_H
#define NT_CUDA_RUNTIME_NVTX_H

void nt_nvtx_begin(const char *name);
void nt_nvtx_end(void);

#endif
