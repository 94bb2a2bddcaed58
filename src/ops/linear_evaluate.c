/* A linear layer and a formula of its result, as one op where a GPU can fuse them. */
#include "dispatch/attrs/matmul.h"
#include "expr/builder.h"
#include "ops/ops.h"

#define NAME "linear_evaluate"

typedef struct {
    nt_tensor *x, *weight, *bias;
    const char *text, *names;
    nt_tensors operands;
} request;

static nt_tensor *in_two_steps(const request *asked) {
    const int count = asked->operands.count + 1;
    nt_tensor **all = nt_scope_alloc((size_t)count, sizeof(nt_tensor *));
    if (!all) return NULL;
    all[0] = nt_linear(asked->x, asked->weight, asked->bias);
    for (int i = 1; i < count; i++) all[i] = asked->operands.items[i - 1];
    return nt_evaluate(asked->text, asked->names, (nt_tensors){all, count});
}

static bool is_beside(const nt_tensor *other, const nt_tensor *x) {
    return !other || nt_same_device(nt_device_of(other), nt_device_of(x));
}

/* Fills the result's shape. Anything amiss is left for nt_linear to report, and recorded ops for
 * the compiler to fuse. */
static bool can_fuse(const request *asked, nt_layout *result) {
    const nt_tensor *x = asked->x, *weight = asked->weight, *bias = asked->bias;
    if (nt_failed() || nt_recording || nt_is_in_vmap() || nt_device_of(x).type != NT_DEVICE_CUDA ||
        nt_numel(weight) == 0 || !is_beside(weight, x) || !is_beside(bias, x) || nt_ndim(x) < 1 ||
        nt_ndim(weight) != 2 || nt_numel(x) == 0 || nt_size(x, -1) != nt_size(weight, 1) ||
        !nt_dtype_is_float(nt_dtype_of(x)) || nt_dtype_is_float8(nt_dtype_of(x)) ||
        nt_dtype_of(weight) != nt_dtype_of(x) || asked->operands.count > NT_MATMUL_MAX_OPERANDS)
        return false;
    if (bias && (nt_dtype_of(bias) != nt_dtype_of(x) ||
                 !nt_same_ints(nt_shape(bias), NT_SHAPE(nt_size(weight, 0)))))
        return false;
    *result = x->layout;
    result->shape[result->ndim - 1] = nt_size(weight, 0);
    for (int i = 0; i < asked->operands.count; i++) {
        const nt_tensor *operand = asked->operands.items[i];
        if (nt_is_differentiated(operand) ||
            !(nt_is_host_scalar(operand) || is_beside(operand, x)) ||
            !nt_broadcasts_to(nt_shape(operand), nt_layout_shape(result)))
            return false;
    }
    return !nt_is_differentiated(x) && !nt_is_differentiated(weight) && !nt_is_differentiated(bias);
}

static const nt_expr *parse(const request *asked) {
    nt_names names;
    if (!nt_names_init(&names, NAME, asked->names, asked->operands.count + 1)) return NULL;
    nt_builder builder;
    nt_builder_init(&builder, NAME);
    nt_builder_input(&builder, nt_dtype_of(asked->x), NT_RANK_TENSOR);
    for (int i = 0; i < asked->operands.count; i++)
        nt_builder_input(&builder, nt_dtype_of(asked->operands.items[i]),
                         nt_rank_of(asked->operands.items[i]));
    int result = nt_parse_formula(&builder, asked->text, &names);
    result = nt_builder_cast(&builder, result, nt_builder_dtype(&builder, result));
    return nt_builder_finish(&builder, &result, 1, NULL);
}

static nt_tensor *as_matrix(nt_tensor *x) {
    return x && nt_matrix_of(x->layout.shape, x->layout.strides, 2).valid ? x : nt_contiguous(x);
}

static nt_tensor *fused(const request *asked, nt_ints shape) {
    const int64_t depth = nt_size(asked->x, -1), rows = nt_numel(asked->x) / depth;
    const nt_ints flat = NT_SHAPE(rows, nt_size(asked->weight, 0));
    const nt_expr *expr = parse(asked);
    if (!expr) return NULL;
    const nt_invocation use = {.op = &nt_op_matmul, .device = nt_device_of(asked->x)};
    nt_tensor *y = nt_empty(flat, (nt_options){expr->nodes[expr->results[0]].dtype, use.device});
    const nt_array in[] = {
        nt_array_of(as_matrix(nt_reshape(asked->x, NT_SHAPE(rows, depth))), false, &use),
        nt_array_of(as_matrix(nt_transpose(asked->weight, 0, 1)), false, &use),
        nt_array_of(asked->bias ? nt_contiguous(asked->bias) : NULL, false, &use)};
    const nt_array result = nt_array_of(y, true, &use);
    nt_array inputs[1 + NT_MATMUL_MAX_OPERANDS] = {
        {NULL, result.shape, result.strides, 2, in->dtype, false}};
    for (int i = 0; i < asked->operands.count; i++) {
        nt_tensor *x = asked->operands.items[i];
        inputs[1 + i] = nt_array_of(
            nt_is_host_scalar(x) ? x : nt_reshape(nt_expand(x, shape), flat), false, &use);
    }
    nt_call call = {.name = NAME,
                    .attrs = &(nt_matmul_attrs){.tf32 = nt_flag_get(NT_FLAG_MATMUL_TF32)},
                    .in = in,
                    .out = inputs,
                    .in_count = NT_COUNT_OF(in),
                    .out_count = 1,
                    .epilogue = {expr, inputs, &result},
                    .device = use.device,
                    .stream = nt_stream_for(use.device)};
    if (nt_failed() || use.op->kernels[NT_DEVICE_CUDA]->fit(&call) == NT_CANNOT_RUN)
        return in_two_steps(asked);
    nt_run_kernel(use.op, &call);
    return nt_reshape_result(y, shape);
}

nt_tensor *nt_linear_evaluate(nt_tensor *x, nt_tensor *weight, nt_tensor *bias, const char *text,
                              const char *names, nt_tensors operands) {
    if (!nt_inputs_ok(NAME, x, weight) || !nt_all_present(NAME, operands)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const request asked = {nt_autocast_input(x, NT_AUTOCAST_LOWER),
                           nt_autocast_input(weight, NT_AUTOCAST_LOWER),
                           nt_autocast_input(bias, NT_AUTOCAST_LOWER),
                           text,
                           names,
                           operands};
    nt_layout result;
    return nt_scope_end_keeping(scope, can_fuse(&asked, &result)
                                           ? fused(&asked, nt_layout_shape(&result))
                                           : in_two_steps(&asked));
}
