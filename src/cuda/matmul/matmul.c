/* Turns a call into a product, and hands that to the choice of kernel. */
#include "dispatch/attrs/matmul.h"
#include "base/compiler.h"
#include "cuda/matmul/matmul_choice.h"

static bool is_aligned(uintptr_t address, int64_t stride, size_t item_bytes) {
    return (address | (uintptr_t)stride * item_bytes) % 16 == 0;
}

/* `k_dim` is the dimension of `array` that is summed over, and `other_dim` its neighbour. */
static nt_matmul_operand operand_of(const nt_array *array, int k_dim, int other_dim,
                                    nt_operand_form *form) {
    const int64_t k = array->shape[k_dim], extent = array->shape[other_dim];
    const int64_t along_k = array->strides[k_dim], across = array->strides[other_dim];
    const size_t item_bytes = nt_dtype_size(array->dtype);
    const int64_t batch_stride = array->ndim == 3 && array->shape[0] > 1 ? array->strides[0] : 0;
    /* The same test as nt_matrix_of's, but a vector counts as k-major whenever it can. */
    form->k_major = (k == 1 || along_k == 1) && (extent == 1 || across >= k) &&
                    !(k == 1 && extent > 1 && across == 1);
    const int64_t lines = form->k_major ? extent : k, length = form->k_major ? k : extent;
    const int64_t pitch = lines == 1 ? nt_round_up(length, 16) : form->k_major ? across : along_k;
    form->aligned = is_aligned((uintptr_t)array->data, pitch | batch_stride, item_bytes);
    form->same_matrix = batch_stride == 0;
    return (nt_matmul_operand){array->data, pitch, batch_stride};
}

static bool results_are_aligned(const nt_product *product) {
    uintptr_t addresses = (uintptr_t)product->bias;
    for (int j = 0; j < product->call->out_count; j++)
        addresses |= (uintptr_t)product->call->out[j].data;
    return is_aligned(addresses, product->shape.n, nt_dtype_size(product->shape.result_dtype));
}

static nt_matmul_scale scale_of(const nt_array *array) {
    return (nt_matmul_scale){array->data, nt_array_count(array) > 1};
}

static void read_scales(nt_product *product) {
    const nt_array *in = product->call->in;
    if (nt_dtype_size(in->dtype) > 1 || !nt_array_present(&in[NT_MATMUL_A_SCALE])) return;
    product->a_scale = scale_of(&in[NT_MATMUL_A_SCALE]);
    product->b_scale = scale_of(&in[NT_MATMUL_B_SCALE]);
    product->shape.scaling =
        product->a_scale.stride || product->b_scale.stride ? NT_SCALED_BY_LINE : NT_SCALED_WHOLE;
}

bool nt_product_of(const nt_call *call, const nt_expr *epilogue, nt_product *product) {
    const nt_array *a = &call->in[0], *b = &call->in[1];
    const bool has_bias = call->in_count > 2 && nt_array_present(&call->in[2]);
    const nt_matmul_attrs *attrs = call->attrs;
    const int last = a->ndim - 1;
    *product = (nt_product){.call = call,
                            .device = nt_cuda_device_of(call),
                            .bias = has_bias ? call->in[2].data : NULL,
                            .out = call->out[0].data,
                            .epilogue = epilogue};
    nt_product_shape *shape = &product->shape;
    shape->batch = a->ndim == 3 ? a->shape[0] : 1;
    shape->m = a->shape[last - 1];
    shape->n = b->shape[last];
    shape->k = a->shape[last];
    shape->dtype = a->dtype;
    shape->b_dtype = b->dtype;
    shape->result_dtype = epilogue ? epilogue->nodes[0].dtype : call->out[0].dtype;
    shape->tf32 = a->dtype == NT_FLOAT32 && attrs->tf32;
    shape->promotes = nt_dtype_is_float8(a->dtype) && !attrs->fast_sums;
    shape->has_bias = has_bias;
    shape->has_epilogue = epilogue != NULL;
    shape->sums_a = !epilogue && call->out_count == 2;
    shape->aligned_out = results_are_aligned(product);
    product->a = operand_of(a, last, last - 1, &shape->a);
    product->b = operand_of(b, last - 1, last, &shape->b);
    read_scales(product);
    return product->device != NULL;
}

static size_t workspace_with(const nt_call *call, const nt_expr *epilogue) {
    nt_product product;
    return nt_product_of(call, epilogue, &product) ? nt_matmul_workspace(&product) : 0;
}

static void run_with(const nt_call *call, const nt_expr *epilogue) {
    nt_product product;
    if (nt_product_of(call, epilogue, &product)) nt_matmul_run_best(&product);
}

static const nt_expr *expr_of(const nt_call *call) {
    return ((const nt_matmul_pointwise_attrs *)call->attrs)->expr;
}

static size_t matmul_workspace(const nt_call *call) { return workspace_with(call, NULL); }
static void matmul(const nt_call *call) { run_with(call, NULL); }
static size_t fused_workspace(const nt_call *call) { return workspace_with(call, expr_of(call)); }
static void fused(const nt_call *call) { run_with(call, expr_of(call)); }

const nt_kernel nt_cuda_matmul = {.run = matmul, .workspace_bytes = matmul_workspace};
const nt_kernel nt_cuda_scaled_matmul = {.run = matmul, .workspace_bytes = matmul_workspace};
const nt_kernel nt_cuda_matmul_pointwise = {.run = fused, .workspace_bytes = fused_workspace};
const nt_kernel nt_cuda_matmul_and_sums = {.run = matmul, .workspace_bytes = matmul_workspace};
