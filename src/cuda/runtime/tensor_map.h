/* Describes arrays to Hopper's tensor memory accelerator. */
#ifndef NT_CUDA_RUNTIME_TENSOR_MAP_H
#define NT_CUDA_RUNTIME_TENSOR_MAP_H

#include "cuda/device/tensor_map.h"
#include "novatorch/tensor.h"

#define NT_MAP_DIMS 4

/* Dimension 0 is the innermost, and is contiguous. A size or a box side of 0 stands for 1. */
typedef struct {
    const void *data; /* aligned to 16 bytes */
    nt_dtype dtype;   /* one of a byte, float16, bfloat16, float32 or int32 */
    bool tf32;        /* loads round float32 to TF32 */
    int64_t sizes[NT_MAP_DIMS];
    /* In elements; whole multiples of 16 bytes. Those of dimension 0 and of size 1 are ignored. */
    int64_t strides[NT_MAP_DIMS];
    /* What one load or store moves: sides of at most 256, and side 0 of 128 bytes. In shared memory
     * a box has the swizzle that wgmma_tile describes. */
    int box[NT_MAP_DIMS];
} nt_tensor_layout;

/* False on drivers from before CUDA 12. */
bool nt_cuda_has_tensor_maps(void);

/* Cheap enough for every launch. Does nothing after an error. */
void nt_cuda_tensor_map(nt_tensor_map *map, const nt_tensor_layout *layout);

#endif
