/* The CPU's kernel for each op. Their contracts are in dispatch/attrs/. */
#ifndef NT_CPU_KERNELS_H
#define NT_CPU_KERNELS_H

#include "cpu/variant.h"
#include "dispatch/kernel.h"

typedef void nt_kernel_function(const nt_call *call);

/* Kernels with one build, for every dtype. */
nt_kernel_function nt_cpu_pointwise, nt_cpu_foreach, nt_cpu_arange, nt_cpu_sort, nt_cpu_index,
    nt_cpu_index_put, nt_cpu_embedding, nt_cpu_matmul;

/* Kernels in vector/. */
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_foreach_norm);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_random);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_dropout);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_reduce);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_scan);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_embedding_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_pack);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_unpack);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_packed_linear);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_softmax);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_softmax_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_norm);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_norm_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_max_pool);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_max_pool_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_resample);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_box_sum);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_channel_norm);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_channel_norm_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_cross_entropy);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_cross_entropy_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_attention);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_attention_backward);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_decode_embed);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_decode_linear);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_decode_attention);
NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_sample);

#endif
