/* Each family of launchers registers its kernels. */
#ifndef NT_CUDA_FAMILIES_H
#define NT_CUDA_FAMILIES_H

void nt_cuda_register_elementwise(void);
void nt_cuda_register_indexing(void);
void nt_cuda_register_reduce(void);
void nt_cuda_register_scan(void);
void nt_cuda_register_softmax(void);
void nt_cuda_register_norm(void);
void nt_cuda_register_packed(void);
void nt_cuda_register_spatial(void);
void nt_cuda_register_channel_norm(void);
void nt_cuda_register_matmul(void);
void nt_cuda_register_matmul_loss(void);
void nt_cuda_register_float8_cast(void);
void nt_cuda_register_attention(void);
void nt_cuda_register_conv(void);
void nt_cuda_register_decode(void);
void nt_cuda_register_custom(void);

#endif
