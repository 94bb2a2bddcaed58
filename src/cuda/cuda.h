/* The CUDA back end. */
#ifndef NT_CUDA_CUDA_H
#define NT_CUDA_CUDA_H

/* Registers the device interface and the kernels. It does not open the driver. */
void nt_cuda_register(void);

#endif
