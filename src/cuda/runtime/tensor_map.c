#include "cuda/runtime/tensor_map.h"

#include "cuda/runtime/driver.h"

/* CUtensorMapDataType, and the values that we use of the call's other enums. */
enum {
    MAP_BYTE = 0,
    MAP_INT32 = 3,
    MAP_FLOAT16 = 6,
    MAP_FLOAT32 = 7,
    MAP_BFLOAT16 = 9,
    MAP_TF32 = 11
};
enum { NO_INTERLEAVE = 0, SWIZZLE_128 = 3, PROMOTE_TO_L2_256 = 3, FILL_WITH_ZEROS = 0 };

typedef int encode_call(nt_tensor_map *map, int type, uint32_t rank, const void *data,
                        const uint64_t *sizes, const uint64_t *stride_bytes, const uint32_t *box,
                        const uint32_t *steps, int interleave, int swizzle, int promotion,
                        int fill);

static encode_call *encode;

static void find_encode(void) {
    encode = (encode_call *)nt_driver_symbol("cuTensorMapEncodeTiled");
}

bool nt_cuda_has_tensor_maps(void) {
    static nt_once once;
    nt_run_once(&once, find_encode);
    return encode != NULL;
}

static int type_of(const nt_tensor_layout *layout) {
    if (layout->dtype == NT_FLOAT32) return layout->tf32 ? MAP_TF32 : MAP_FLOAT32;
    if (layout->dtype == NT_INT32) return MAP_INT32;
    if (nt_dtype_size(layout->dtype) == 1) return MAP_BYTE;
    return layout->dtype == NT_FLOAT16 ? MAP_FLOAT16 : MAP_BFLOAT16;
}

void nt_cuda_tensor_map(nt_tensor_map *map, const nt_tensor_layout *layout) {
    if (nt_failed()) return;
    if (!nt_cuda_has_tensor_maps()) {
        nt_fail(NT_ERROR_DEVICE, "this kernel needs a driver for CUDA 12 or later; update it");
        return;
    }
    uint64_t sizes[NT_MAP_DIMS], stride_bytes[NT_MAP_DIMS];
    uint32_t box[NT_MAP_DIMS], steps[NT_MAP_DIMS];
    for (int d = 0; d < NT_MAP_DIMS; d++) {
        sizes[d] = layout->sizes[d] ? (uint64_t)layout->sizes[d] : 1;
        stride_bytes[d] =
            sizes[d] > 1 ? (uint64_t)layout->strides[d] * nt_dtype_size(layout->dtype) : 16;
        box[d] = layout->box[d] ? (uint32_t)layout->box[d] : 1;
        steps[d] = 1;
    }
    nt_driver_ok(encode(map, type_of(layout), NT_MAP_DIMS, layout->data, sizes, stride_bytes + 1,
                        box, steps, NO_INTERLEAVE, SWIZZLE_128, PROMOTE_TO_L2_256, FILL_WITH_ZEROS),
                 "describing an array to the GPU");
}
