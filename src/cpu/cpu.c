/* Registers the CPU's kernels. */
#include "cpu/cpu.h"

#include "base/compiler.h"
#include "cpu/conv.h"
#include "cpu/kernels.h"
#include "dispatch/attrs/spatial.h"

/* Defines the kernel that hands a call to the variant for one of its operands' dtype. */
#define BY_DTYPE(name, variant_for, operand) \
    static void name(const nt_call *call) { variant_for(nt_cpu_##name, call->operand.dtype)(call); }

BY_DTYPE(foreach_norm, NT_FLOAT_VARIANT, out[0])
BY_DTYPE(dropout, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(scan, NT_ANY_VARIANT, in[0])
BY_DTYPE(embedding_backward, NT_FLOAT_VARIANT, out[0])
BY_DTYPE(softmax, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(softmax_backward, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(norm, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(norm_backward, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(max_pool, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(max_pool_backward, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(resample, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(box_sum, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(channel_norm, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(channel_norm_backward, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(cross_entropy, NT_FLOAT_VARIANT, in[0])
BY_DTYPE(cross_entropy_backward, NT_FLOAT_VARIANT, out[0])

static void pack(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_pack)(call); }
static void unpack(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_unpack)(call); }
static void packed_linear(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_packed_linear)(call); }

static void draw(const nt_call *call) { NT_FLOAT_VARIANT(nt_cpu_random, call->out->dtype)(call); }

static void reduce(const nt_call *call) {
    const nt_dtype dtype = call->out->dtype == NT_FLOAT64 ? NT_FLOAT64 : call->in->dtype;
    NT_ANY_VARIANT(nt_cpu_reduce, dtype)(call);
}

static void attention(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_attention)(call); }

static void attention_backward(const nt_call *call) {
    NT_FLOAT32_VARIANT(nt_cpu_attention_backward)(call);
}

static void decode_embed(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_decode_embed)(call); }
static void decode_linear(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_decode_linear)(call); }
static void sample(const nt_call *call) { NT_FLOAT32_VARIANT(nt_cpu_sample)(call); }

static void decode_attention(const nt_call *call) {
    NT_FLOAT32_VARIANT(nt_cpu_decode_attention)(call);
}

static const struct {
    nt_op_id op;
    nt_kernel_function *run;
} kernels[] = {
    {NT_OP_POINTWISE, nt_cpu_pointwise},
    {NT_OP_FOREACH, nt_cpu_foreach},
    {NT_OP_FOREACH_NORM, foreach_norm},
    {NT_OP_ARANGE, nt_cpu_arange},
    {NT_OP_RANDOM, draw},
    {NT_OP_DROPOUT, dropout},
    {NT_OP_REDUCE, reduce},
    {NT_OP_SCAN, scan},
    {NT_OP_SORT, nt_cpu_sort},
    {NT_OP_INDEX, nt_cpu_index},
    {NT_OP_INDEX_PUT, nt_cpu_index_put},
    {NT_OP_EMBEDDING, nt_cpu_embedding},
    {NT_OP_EMBEDDING_BACKWARD, embedding_backward},
    {NT_OP_PACK, pack},
    {NT_OP_UNPACK, unpack},
    {NT_OP_PACKED_LINEAR, packed_linear},
    {NT_OP_SOFTMAX, softmax},
    {NT_OP_SOFTMAX_BACKWARD, softmax_backward},
    {NT_OP_NORM, norm},
    {NT_OP_NORM_BACKWARD, norm_backward},
    {NT_OP_MAX_POOL, max_pool},
    {NT_OP_MAX_POOL_BACKWARD, max_pool_backward},
    {NT_OP_BOX_SUM, box_sum},
    {NT_OP_CHANNEL_NORM, channel_norm},
    {NT_OP_CHANNEL_NORM_BACKWARD, channel_norm_backward},
    {NT_OP_CROSS_ENTROPY, cross_entropy},
    {NT_OP_CROSS_ENTROPY_BACKWARD, cross_entropy_backward},
    {NT_OP_MATMUL, nt_cpu_matmul},
    {NT_OP_ATTENTION, attention},
    {NT_OP_ATTENTION_BACKWARD, attention_backward},
    {NT_OP_DECODE_EMBED, decode_embed},
    {NT_OP_DECODE_LINEAR, decode_linear},
    {NT_OP_DECODE_ATTENTION, decode_attention},
    {NT_OP_SAMPLE, sample},
};

void nt_cpu_register(void) {
    nt_cpu_isa = nt_cpu_best_isa();
    for (int i = 0; i < NT_COUNT_OF(kernels); i++)
        nt_register_kernel(NT_DEVICE_CPU, kernels[i].op, (nt_kernel){kernels[i].run, NULL});
    nt_register_kernel(NT_DEVICE_CPU, NT_OP_RESAMPLE, (nt_kernel){resample, nt_tap_table_bytes});
    nt_register_kernel(NT_DEVICE_CPU, NT_OP_CONV, nt_cpu_conv);
}
