#include "dispatch/attrs/assertion.h"

#include "cuda/pointwise/assertion.cu"
#include "cuda/runtime/launch.h"

static void run(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_assertion_arguments args = {{device->fault, call->name}, call->in->data};
    nt_cuda_launch(call, nt_cuda_kernel(call, "pointwise/assertion.cu", "assertion", NT_NO_DEFINES),
                   (nt_cuda_grid){.blocks = {1}, .threads = {1}}, &args, sizeof args);
}

const nt_kernel nt_cuda_assertion = {.run = run};
