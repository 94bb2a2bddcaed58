/* nt_op_packed_linear on Hopper, for many rows of 16 bits. */
#ifndef NT_CUDA_QUANTIZED_PACKED_HOPPER_H
#define NT_CUDA_QUANTIZED_PACKED_HOPPER_H

#include "cuda/runtime/launch.h"

#include "cuda/quantized/packed_args.h"

/* Whether it is the fastest way for these sizes. */
bool nt_packed_hopper_takes(const nt_cuda_device *device, const nt_packed_arguments *args);
size_t nt_packed_hopper_workspace(const nt_cuda_device *device, const nt_packed_arguments *args);
void nt_packed_hopper_run(const nt_call *call, const nt_cuda_device *device,
                          const nt_packed_arguments *common, int format);

#endif
