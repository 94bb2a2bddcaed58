/* The ops that only rewrites make. */
#include "graph/program.h"

const nt_op nt_op_pointwise_sum = {.name = "pointwise_sum", NT_CUDA_KERNEL(pointwise_sum)};
const nt_op nt_op_row_formula = {.name = "row_formula", NT_CUDA_KERNEL(row_formula)};
const nt_op nt_op_add_norm = {.name = "add_norm", NT_CUDA_KERNEL(add_norm)};
const nt_op nt_op_add_norm_backward = {.name = "add_norm_backward",
                                       NT_CUDA_KERNEL(add_norm_backward)};
const nt_op nt_op_cross_entropy_both = {.name = "cross_entropy_both",
                                        .may_coincide = {NT_BIT(1), NT_BIT(0)},
                                        NT_CUDA_KERNEL(cross_entropy_both)};
const nt_op nt_op_matmul_cross_entropy = {.name = "matmul_cross_entropy",
                                          .cost = nt_cost_of_matmul,
                                          NT_CUDA_KERNEL(matmul_cross_entropy)};
const nt_op nt_op_matmul_and_sums = {
    .name = "matmul_and_sums", .cost = nt_cost_of_matmul, NT_CUDA_KERNEL(matmul_and_sums)};
const nt_op nt_op_channel_norm_add = {.name = "channel_norm_add", NT_CUDA_KERNEL(channel_norm_add)};
const nt_op nt_op_channel_norm_relu = {.name = "channel_norm_relu",
                                       NT_CUDA_KERNEL(channel_norm_relu)};
const nt_op nt_op_channel_norm_relu_backward = {.name = "channel_norm_relu_backward",
                                                NT_CUDA_KERNEL(channel_norm_relu_backward)};
