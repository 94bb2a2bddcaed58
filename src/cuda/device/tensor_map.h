/* What the tensor memory accelerator (TMA) knows of an array. This file is C and CUDA. */
#ifndef NT_CUDA_DEVICE_TENSOR_MAP_H
#define NT_CUDA_DEVICE_TENSOR_MAP_H

#ifndef __CUDACC_RTC__
#include <stdalign.h>
#include <stdint.h>
#endif

/* Made by runtime/tensor_map.h. A kernel whose arguments hold one takes them as
 * `const __grid_constant__`, so that it has an address. */
typedef struct {
    alignas(64) uint64_t opaque[16];
} nt_tensor_map;

#endif
