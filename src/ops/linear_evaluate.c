/* A linear layer and a formula of its result, as one op where a GPU can fuse them. */
#include "dispatch/attrs/matmul.h"
#include "expr/builder.h"
#include "ops/ops.h"

#define NAME "linear_evaluate"

const nt_op nt_op_matmul_pointwise = {.name = NAME,
                                      .inputs = "inputs...",
                                      .outputs = "results...",
                                      .attrs_bytes = sizeof(nt_matmul_pointwise_attrs),
                                      .host_scalars = true,
                                      .cost = nt_cost_of_matmul,
                                      NT_CUDA_KERNEL(matmul_pointwise)};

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

static bool needs_gradient(const nt_tensor *x) {
    return nt_needs_grad(x) && !nt_thread_modes.no_grad;
}

/* Fills the product's shape. Anything amiss is left for nt_linear to report. */
static bool can_fuse(const request *asked, nt_layout *product) {
    const nt_tensor *x = asked->x, *weight = asked->weight, *bias = asked->bias;
    if (nt_failed() || nt_device_of(x).type != NT_DEVICE_CUDA || nt_ndim(x) < 1 ||
        nt_ndim(weight) != 2 || nt_numel(x) == 0 || nt_size(x, -1) != nt_size(weight, 1) ||
        !nt_dtype_is_float(nt_dtype_of(x)) || nt_dtype_of(weight) != nt_dtype_of(x) ||
        asked->operands.count > NT_MATMUL_MAX_OPERANDS)
        return false;
    if (bias && (nt_dtype_of(bias) != nt_dtype_of(x) ||
                 !nt_same_ints(nt_shape(bias), NT_SHAPE(nt_size(weight, 0)))))
        return false;
    *product = x->layout;
    product->shape[product->ndim - 1] = nt_size(weight, 0);
    for (int i = 0; i < asked->operands.count; i++) {
        const nt_tensor *operand = asked->operands.items[i];
        if (needs_gradient(operand) ||
            !nt_broadcasts_to(nt_shape(operand), nt_layout_shape(product)))
            return false;
    }
    return !needs_gradient(x) && !needs_gradient(weight) && !needs_gradient(bias);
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
    const nt_matmul_pointwise_attrs attrs = {{.tf32 = nt_flag_get(NT_FLAG_MATMUL_TF32)},
                                             parse(asked)};
    nt_tensor *in[3 + NT_MATMUL_MAX_OPERANDS] = {
        as_matrix(nt_reshape(asked->x, NT_SHAPE(rows, depth))),
        as_matrix(nt_transpose(asked->weight, 0, 1)),
        asked->bias ? nt_contiguous(asked->bias) : NULL};
    for (int i = 0; i < asked->operands.count; i++) {
        nt_tensor *operand = asked->operands.items[i];
        in[3 + i] = nt_ndim(operand) < 2 ? operand : nt_reshape(nt_expand(operand, shape), flat);
    }
    nt_layout result;
    if (nt_failed() ||
        !nt_layout_init(&result, NAME, attrs.expr->nodes[attrs.expr->results[0]].dtype, flat))
        return NULL;
    const nt_tensors inputs = {in, 3 + asked->operands.count};
    return nt_reshape_result(nt_apply_as(&nt_op_matmul_pointwise, &attrs, inputs, &result), shape);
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
    nt_layout product;
    return nt_scope_end_keeping(scope, can_fuse(&asked, &product)
                                           ? fused(&asked, nt_layout_shape(&product))
                                           : in_two_steps(&asked));
}
