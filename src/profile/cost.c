#include "profile/cost.h"

#include <math.h>

#include "dispatch/attrs/conv.h"
#include "dispatch/attrs/products.h"

/* The backward pass of attention has five products to the forward's two. */
#define ATTENTION_BACKWARD_RATIO 2.5

/* A dimension that is broadcast counts once. */
static double bytes_of(const nt_array *arrays, int count) {
    double total = 0;
    for (const nt_array *array = arrays; array < arrays + count; array++) {
        if (!nt_array_present(array) || array->on_host) continue;
        double bytes = (double)nt_dtype_size(array->dtype);
        for (int d = 0; d < array->ndim; d++)
            if (array->strides[d] != 0 || array->shape[d] == 0) bytes *= (double)array->shape[d];
        total += bytes;
    }
    return total;
}

static double attention_flops(const nt_call *call) {
    const double queries = (double)call->in[0].shape[2], keys = (double)call->in[1].shape[2];
    const double diagonal = fmin(queries, keys);
    const bool causal = ((const nt_attention_attrs *)call->attrs)->causal;
    const double scores =
        causal ? diagonal * diagonal / 2 + (queries - diagonal) * keys : queries * keys;
    return 4 * scores * (double)nt_array_count(&call->in[0]) / queries;
}

static double flops_of(nt_op_id op, const nt_call *call) {
    switch (op) {
    case NT_OP_MATMUL:
    case NT_OP_SCALED_MATMUL:
    case NT_OP_MATMUL_POINTWISE:
    case NT_OP_MATMUL_AND_SUMS:
    case NT_OP_MATMUL_CROSS_ENTROPY:
        return 2 * (double)nt_array_count(&call->in[0]) *
               (double)call->in[1].shape[call->in[1].ndim - 1];
    case NT_OP_ATTENTION: return attention_flops(call);
    case NT_OP_ATTENTION_BACKWARD: return ATTENTION_BACKWARD_RATIO * attention_flops(call);
    case NT_OP_CONV: {
        const nt_conv conv = nt_conv_of(call);
        return 2.0 * conv.y_pixels * conv.shape.groups * conv.shape.filters * conv.shape.channels *
               conv.taps;
    }
    default: return 0;
    }
}

/* Dense operations for each clock and processor, from NVIDIA's data sheets. */
static double flops_per_clock(const nt_gpu_peaks *gpu, nt_dtype dtype, bool tf32) {
    const bool for_servers = gpu->capability % 10 == 0 && gpu->capability <= 100;
    const double of_half = for_servers ? 2048 << (gpu->capability / 10 - 8) : 1024;
    if (dtype == NT_FLOAT64) return !for_servers ? 4 : gpu->capability == 90 ? 256 : 128;
    if (dtype == NT_INT8 || (nt_dtype_is_float8(dtype) && gpu->capability >= 89))
        return 2 * of_half;
    if (dtype != NT_FLOAT32) return of_half;
    if (tf32 && gpu->capability >= 80) return of_half / 2;
    return gpu->capability <= 80 ? 128 : 256;
}

static bool may_use_tf32(nt_op_id op, const nt_call *call) {
    if (op == NT_OP_CONV) return ((const nt_conv_attrs *)call->attrs)->tf32;
    if (op == NT_OP_ATTENTION || op == NT_OP_ATTENTION_BACKWARD) return true;
    return call->in[0].dtype == NT_FLOAT32 && ((const nt_matmul_attrs *)call->attrs)->tf32;
}

nt_cost nt_cost_of(nt_op_id op, const nt_call *call, const nt_gpu_peaks *gpu) {
    const double written = bytes_of(call->out, call->out_count);
    /* A look-up reads only as much of its table as it writes. */
    const bool looks_up = op == NT_OP_INDEX || op == NT_OP_EMBEDDING;
    const double read = looks_up ? written + bytes_of(call->in + 1, call->in_count - 1)
                                 : bytes_of(call->in, call->in_count);
    nt_cost cost = {read + written, flops_of(op, call), 0};
    if (op == NT_OP_TRANSFER) return (nt_cost){.bytes = written}; /* the bus is its limit */
    if (!gpu || gpu->bytes_per_second == 0 || gpu->processor_clocks_per_second == 0) return cost;
    cost.limit_seconds = cost.bytes / gpu->bytes_per_second;
    if (cost.flops == 0) return cost;
    const double rate = gpu->processor_clocks_per_second *
                        flops_per_clock(gpu, call->in[0].dtype, may_use_tf32(op, call));
    cost.limit_seconds = fmax(cost.limit_seconds, cost.flops / rate);
    return cost;
}
