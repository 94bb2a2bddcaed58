#include "cuda/cuda.h"

#include "cuda/families.h"
#include "cuda/runtime/device.h"

void nt_cuda_register(void) {
    nt_gpu = &nt_cuda_backend;
    nt_cuda_register_elementwise();
    nt_cuda_register_indexing();
    nt_cuda_register_reduce();
    nt_cuda_register_scan();
    nt_cuda_register_softmax();
    nt_cuda_register_norm();
    nt_cuda_register_packed();
    nt_cuda_register_spatial();
    nt_cuda_register_channel_norm();
    nt_cuda_register_matmul();
    nt_cuda_register_matmul_loss();
    nt_cuda_register_float8_cast();
    nt_cuda_register_attention();
    nt_cuda_register_conv();
    nt_cuda_register_decode();
    nt_cuda_register_custom();
}
