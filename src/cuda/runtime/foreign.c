/* Memory and streams that another library has made. */
#include "cuda/runtime/device.h"

#define LEGACY_STREAM ((void *)1)

nt_device nt_cuda_device_of_address(const void *address) {
    int index = 0;
    if (!nt_card_at(0)) return NT_CPU;
    if (nt_cu.cuPointerGetAttribute(&index, NT_CU_POINTER_DEVICE, address) != NT_CU_SUCCESS)
        nt_fail(NT_ERROR_VALUE, "the address %p is not in the memory of a GPU", address);
    return NT_CUDA(index);
}

void nt_cuda_synchronize_handle(nt_device device, void *stream) {
    if (!nt_card_enter(nt_device_resolve(device).index)) return;
    nt_blocking_begin();
    const int result = nt_cu.cuStreamSynchronize(stream == LEGACY_STREAM ? NULL : stream);
    nt_blocking_end();
    nt_driver_ok(result, "waiting for another library's stream");
}
